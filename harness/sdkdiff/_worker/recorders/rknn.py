"""Recording Rockchip's rknn-toolkit2."""

import importlib
import inspect
import os
import weakref
from typing import Any, Dict, Iterator, List, Optional, Sequence

import numpy as np

from ..drivers import _npu, _rknn_hybrid
from .builds import BuildWriter, by_position, digest, kept_model, plain_arguments
from .hook import note
from .watching import Observation, as_converter, watched

_OWN_OPTIONS = ("target_platform", "quantized_algorithm", "quantized_method", "optimization_level", "disable_rules")
_OLD_NAMES_OF_INT8 = ("asymmetric_quantized-8", "asymmetric_quantized-u8")
_TFLITE = "model.tflite"
_OTHER_FORMS = ("load_tensorflow", "load_caffe", "load_darknet", "load_pytorch", "load_rknn")

_states: "weakref.WeakKeyDictionary[Any, Dict[str, Any]]" = weakref.WeakKeyDictionary()


def watch(module: Any) -> None:
    api, release = module.RKNN, _npu.installed_version("rknn-toolkit2")
    as_converter(api, [name for name in vars(api) if name.islower() and not name.startswith("_")])

    def state(sdk: Any) -> Dict[str, Any]:
        return _states.setdefault(sdk, {"config": {}, "not_replayed": []})

    def given(method: str, arguments: Sequence[Any], keywords: Dict[str, Any]) -> Dict[str, Any]:
        code = inspect.unwrap(getattr(api, method)).__code__
        return dict(zip(code.co_varnames[1 : code.co_argcount], arguments), **keywords)

    @watched(api, "config")
    def configured(sdk: Any, *arguments: Any, **keywords: Any) -> None:
        own = state(sdk)
        own["config"] = plain_arguments("config", given("config", arguments, keywords), own["not_replayed"])

    @watched(api, "load_onnx")
    def loaded(sdk: Any, *arguments: Any, **keywords: Any) -> None:
        own, load = state(sdk), given("load_onnx", arguments, keywords)
        own["model"] = kept_model(load.pop("model"))
        own["load"] = plain_arguments("load_onnx", load, own["not_replayed"])

    @watched(api, "load_tflite")
    def loaded_tflite(sdk: Any, model: Any, input_is_nchw: bool = False) -> None:
        state(sdk).update(model=kept_model(model, _TFLITE), load={}, input_is_nchw=input_is_nchw)

    @watched(api, "build")
    def built(sdk: Any, *arguments: Any, **keywords: Any) -> Observation:
        if (yield) == 0 and "model" in state(sdk):
            _add_build(state(sdk), release, given("build", arguments, keywords), {})

    @watched(api, "hybrid_quantization_step1")
    def proposed(sdk: Any, *arguments: Any, **keywords: Any) -> Observation:
        if (yield) == 0 and "model" in state(sdk):
            step = {
                "dataset": "dataset.txt",
                "proposal": False,
                **given("hybrid_quantization_step1", arguments, keywords),
            }
            of_build: Dict[str, Any] = {key: step.pop(key) for key in ("dataset", "rknn_batch_size") if key in step}
            build = _add_build(state(sdk), release, of_build, step)
            stem = os.path.splitext(os.path.basename(build.facts["path"]))[0]
            build.update(made=_hybrid_digests(stem + ".model", _npu.read_log(stem + ".quantization.cfg")))

    @watched(api, "hybrid_quantization_step2")
    def finished(sdk: Any, model_input: Any, data_input: Any, model_quantization_cfg: Any) -> Observation:
        text = _npu.read_log(model_quantization_cfg)
        unedited, same_scales, same_model = _hybrid_digests(os.fspath(model_input), text)
        widened = _rknn_hybrid.widened(text).items()
        layers = [name if dtype == _rknn_hybrid.WIDE else "{}={}".format(name, dtype) for name, dtype in widened]
        on_one = {"hybrid_on_one_object": int("model" in state(sdk))}
        listed = {**on_one, "hybrid": {"proposal": False}, "custom_quantize_layers": layers}
        follows = [
            {"made": unedited, "options": on_one},
            {"made": same_scales, "options": listed},
            {"made": same_model, "options": listed, "not_replayed": ["the edits under quantize_parameters"]},
        ]
        if (yield) == 0:
            alone = "hybrid_quantization_step2, whose first step was not recorded into the same folder"
            state(sdk)["build"] = BuildWriter("rknn", release, follows=follows, if_alone=alone)

    @watched(api, "init_runtime")
    def started(sdk: Any, target: Any = None, *arguments: Any, **keywords: Any) -> None:
        state(sdk)["is_on_a_board"] = target not in (None, "simulator")

    @watched(api, "inference")
    def inferred(
        sdk: Any, inputs: Any, data_format: Any = None, inputs_pass_through: Any = None, *rest: Any, **more: Any
    ) -> Optional[Observation]:
        own = state(sdk)
        build: Optional[BuildWriter] = own.get("build")
        if build is None or not build.is_due():
            return None
        if any(inputs_pass_through or ()):
            build.cannot_replay("inference with inputs_pass_through")
            return None
        arrays = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        formats = data_format if isinstance(data_format, (list, tuple)) else [data_format] * len(arrays)
        # Which of them are pictures shows only beside the model, which a second step does not have.
        build.update(channels_last=["#{}".format(at) for at, it in enumerate(formats) if str(it).lower() != "nchw"])
        if own.get("is_on_a_board"):
            note("rknn's outputs came from a board, so the simulator is not held to them")
        return build.observed(by_position(arrays), lambda got: by_position(() if own.get("is_on_a_board") else got))

    @watched(api, "reg_custom_op")
    def registered(sdk: Any, *arguments: Any, **keywords: Any) -> None:
        state(sdk)["not_replayed"].append("reg_custom_op")

    for method in _OTHER_FORMS:
        text = "RKNN.{}: sdkdiff gives rknn only ONNX and TFLite models".format(method)
        watched(api, method)(lambda *_, text=text, **__: note(text))


def _add_build(state: Dict[str, Any], release: str, arguments: Dict[str, Any], hybrid: Dict[str, Any]) -> BuildWriter:
    config, load, not_replayed = dict(state["config"]), dict(state["load"]), list(state["not_replayed"])
    quantises, dataset = arguments.pop("do_quantization", True), arguments.pop("dataset", None)
    options = {key: config.pop(key) for key in _OWN_OPTIONS if key in config}
    precision = config.pop("quantized_dtype", "w8a8")
    options["precision"] = "int8" if precision in ("w8a8", *_OLD_NAMES_OF_INT8) else precision
    if not quantises:
        options = {key: value for key, value in options.items() if not key.startswith("quantized_")}
        options["precision"] = "float16"
    if {str(core).lower() for core in config.get("op_target", {}).values()} == {"cpu"}:
        options["op_target"] = list(config.pop("op_target"))
    options.update({"input_is_nchw": 1} if state.get("input_is_nchw") else {})
    tables = {"config": config, "build": arguments, "hybrid": hybrid}
    tables = {name: plain_arguments(name, table, not_replayed) for name, table in tables.items()}
    tables["build"] = {key: value for key, value in tables["build"].items() if value}
    options.update({name: table for name, table in tables.items() if table})
    cut = {end: load.pop(end) for end in ("inputs", "outputs") if end in load}
    sizes = load.pop("input_size_list", [])
    not_replayed += ["{} of load_onnx".format(key) for key in load]
    facts = {"options": options, "cut": cut, "shapes": by_position(sizes), "not_replayed": not_replayed}
    state["build"] = build = BuildWriter("rknn", release, **state["model"], **facts)
    if quantises and dataset:
        largest = max(config.get("dynamic_input") or [sizes], key=lambda shapes: sum(map(np.prod, shapes)))
        shapes = largest or _input_shapes(build.facts["model"], bool(state.get("input_is_nchw")))
        for sample in _dataset(os.fspath(dataset), shapes, bool(config.get("quant_img_RGB2BGR"))):
            build.calibrates_on(by_position(sample))
    return build


def _input_shapes(path: str, is_nchw: bool) -> List[List[int]]:
    """Channels first, as the SDK reads its dataset."""
    if path.endswith(_TFLITE):
        interpreter = importlib.import_module("tensorflow").lite.Interpreter(path)  # The SDK needs it too.
        shapes = [tensor["shape"].tolist() for tensor in interpreter.get_input_details()]
        return [[it[0], it[3], it[1], it[2]] if len(it) == 4 and not is_nchw else it for it in shapes]
    import onnx  # The SDK needs it too.

    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = (value for value in graph.input if value.name not in weights)
    return [[dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in inputs]


def _dataset(path: str, shapes: Sequence[Sequence[int]], as_bgr: bool) -> Iterator[List[Any]]:
    """The samples as every release from 2.2.0 to 2.5.0 reads them."""
    with open(path, encoding="utf-8") as listing:
        rows = [line.split() for line in listing if line.strip()]
    for row in rows:
        files = (os.path.join(os.path.dirname(path), name) for name in row)
        yield [
            np.load(file).reshape(shape) if file.endswith(".npy") else _picture(file, shape, as_bgr)
            for file, shape in zip(files, shapes)
        ]


def _picture(path: str, shape: Sequence[int], as_bgr: bool) -> Any:
    import cv2  # type: ignore[import-not-found]

    _, channels, height, width = shape
    pixels = cv2.resize(cv2.imread(path), (width, height))
    if channels == 1:
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)[np.newaxis, np.newaxis]
    return (pixels if as_bgr else pixels[..., ::-1]).transpose(2, 0, 1)[np.newaxis]


def _hybrid_digests(model: str, settings: str) -> List[str]:
    """Of the first step's files: unedited, whatever the layers to widen, and whatever the settings."""
    parts = (settings, _rknn_hybrid.sections(settings)[1], "")
    of_model = digest(model).encode()
    return [digest(of_model, part.encode()) for part in parts]
