"""Recording Canaan's nncase. Its users compile in one script, and often simulate in another."""

import weakref
from typing import Any, Dict, Optional

from ..drivers import _npu
from .builds import BuildWriter, by_position, digest, is_tflite, kept_model, plain_arguments, shared_build
from .hook import note
from .watching import Observation, watched

_OWN_OPTIONS = ("quant_type", "w_quant_type", "calibrate_method", "finetune_weights_method")
_READ_ONLY_TO_PREPROCESS = (
    *("swapRB", "input_type", "input_shape", "input_range", "mean", "std", "input_layout", "output_layout"),
    "letterbox_value",
)
_CHANGE_NO_CODE = ("dump_", "export_", "input_file", "cali_data", "samples_count")
_NEVER_READ = ("use_mse_quant_w", "input_mean", "input_std")

_states: "weakref.WeakKeyDictionary[Any, Dict[str, Any]]" = weakref.WeakKeyDictionary()


def watch(sdk: Any) -> None:
    release = _npu.installed_version("nncase")

    @watched(sdk.Compiler, "__init__")
    def made(compiler: Any, compile_options: Any) -> None:
        fields = _changed(compile_options, sdk.CompileOptions())
        unread = () if fields.get("preprocess") else _READ_ONLY_TO_PREPROCESS
        fields = {key: value for key, value in fields.items() if key not in (*unread, "target")}
        _states[compiler] = {"target": compile_options.target, "fields": fields}

    @watched(sdk.Compiler, "import_onnx", "import_tflite")
    def imported(compiler: Any, model_content: Any, options: Any) -> None:
        state, not_replayed = _states[compiler], []  # type: ignore[var-annotated]
        fields = plain_arguments("CompileOptions", state["fields"], not_replayed)
        chosen = {"target": state["target"], "precision": "float32", **({"compile_options": fields} if fields else {})}
        source = model_content if isinstance(model_content, bytes) else model_content.name
        model = kept_model(source, "model.tflite" if is_tflite(source) else "model.onnx")
        state["build"] = BuildWriter("nncase", release, options=chosen, not_replayed=not_replayed, **model)

    @watched(sdk.Compiler, "use_ptq")
    def quantised(compiler: Any, ptq_dataset_options: Any) -> None:
        ptq, build = ptq_dataset_options, _states[compiler].get("build")
        if build is None:
            return
        options = dict(build.facts["options"], precision="w8a16" if ptq.quant_type == "int16" else "int8")
        options.update({key: getattr(ptq, key) for key in _OWN_OPTIONS if hasattr(ptq, key)})
        fields = {key: it for key, it in _changed(ptq, sdk.PTQTensorOptions()).items() if key not in _OWN_OPTIONS}
        if fields.pop("quant_scheme", None):
            build.cannot_replay("quant_scheme of PTQTensorOptions")
        build.update(options=dict(options, ptq_options=fields) if fields else options)
        count = len(compiler.module.entry.parameters)
        for start in range(0, len(ptq.cali_data), count):
            build.calibrates_on(by_position(tensor.to_numpy() for tensor in ptq.cali_data[start : start + count]))

    @watched(sdk.Compiler, "gencode_tobytes", "gencode")
    def generated(compiler: Any, stream: Any = None) -> Observation:
        kmodel = yield
        if stream is not None:
            stream.flush()
            kmodel = stream.getvalue() if hasattr(stream, "getvalue") else stream.name
        if "build" in _states[compiler]:
            _states[compiler]["build"].update(made=[digest(kmodel)])

    @watched(sdk.Compiler, "import_ncnn")
    def imported_another_form(compiler: Any, *arguments: Any, **keywords: Any) -> None:
        note("nncase's import_ncnn: sdkdiff gives nncase only ONNX and TFLite models")

    @watched(sdk.Simulator, "load_model")
    def loaded(simulator: Any, kmodel: bytes) -> None:
        alone = "a .kmodel whose compile was not recorded into the same folder"
        build = shared_build("nncase", release, follows=[{"made": digest(bytes(kmodel))}], if_alone=alone)
        _states[simulator] = {"build": build}

    @watched(sdk.Simulator, "run")
    def ran(simulator: Any) -> Optional[Observation]:
        def tensors(read: Any, count: int) -> Dict[str, Any]:
            return by_position(read(position).to_numpy() for position in range(count))

        build: BuildWriter = _states[simulator]["build"]
        if not build.is_due():
            return None
        inputs = tensors(simulator.get_input_tensor, simulator.inputs_size)
        return build.observed(inputs, lambda _: tensors(simulator.get_output_tensor, simulator.outputs_size))


def _changed(options: Any, usual: Any) -> Dict[str, Any]:
    """A script may set any attribute, and the SDK reads only its own."""
    fields = (key for key in vars(usual) if not key.startswith(_CHANGE_NO_CODE) and key not in _NEVER_READ)
    return {key: getattr(options, key) for key in fields if repr(getattr(options, key)) != repr(getattr(usual, key))}
