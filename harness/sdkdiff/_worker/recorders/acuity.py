"""Recording VeriSilicon's acuitylite. An inference on the host and an export are two builds of one network."""

import inspect
import weakref
from typing import Any, Dict, Iterator, List, Optional

import numpy as np

from ..drivers import _npu
from .builds import BuildWriter, by_position, is_tflite, kept_model, plain_arguments
from .hook import note
from .watching import Observation, watched

_OWN_OPTIONS = ("quantizer", "qtype", "algorithm")
_OTHER_LOADERS = ("CaffeLoader", "DarknetLoader", "HuggingfaceLoader", "PytorchLoader", "TensorflowLoader")

_states: "weakref.WeakKeyDictionary[Any, Dict[str, Any]]" = weakref.WeakKeyDictionary()
"""By loader, network, quantiser, session or exporter. All of one network share one."""


def watch_importers(module: Any) -> None:
    for kind in (module.OnnxLoader, module.TFLiteLoader):
        _watch_loader(kind)
    for name in _OTHER_LOADERS:
        text = "acuitylite's {}: sdkdiff gives acuity only ONNX and TFLite models".format(name)
        watched(getattr(module, name, None), "load")(lambda *_, text=text, **__: note(text))


def _watch_loader(kind: Any) -> None:
    signature = inspect.signature(kind.load)

    @watched(kind, "__init__")
    def opened(loader: Any, model: Any) -> None:
        _states[loader] = kept_model(model, "model.tflite" if is_tflite(model) else "model.onnx")

    @watched(kind, "load")
    def loaded(loader: Any, *arguments: Any, **keywords: Any) -> Observation:
        network, not_replayed = (yield), []  # type: ignore[var-annotated]
        given = plain_arguments("load", _given(signature, loader, arguments, keywords), not_replayed)
        cut = {end: given.pop(end) for end in ("inputs", "outputs") if end in given}
        facts = {"cut": cut, "shapes": by_position(given.pop("input_size_list", ())), **_states[loader]}
        not_replayed += ["{} of load".format(key) for key, value in given.items() if value]
        _states[network] = {"facts": facts, "options": {"precision": "float16"}, "not_replayed": not_replayed}


def watch_quantiser(module: Any) -> None:
    _follow(module.Quantization)
    original, signature = module.Quantization.quantize, inspect.signature(module.Quantization.quantize)

    def quantize(quantiser: Any, *arguments: Any, **keywords: Any) -> Any:
        """The samples are seen as the SDK draws them, since a generator may not give the same ones twice."""
        generate, state = keywords.get("input_generator_func"), _states.get(quantiser)
        if generate and state is not None:
            samples = state["calibration"] = []

            def noted() -> Iterator[Any]:
                for sample in generate():
                    samples.append({name: np.array(array) for name, array in sample.items()})
                    yield sample

            keywords["input_generator_func"] = noted
        return original(quantiser, *arguments, **keywords)

    module.Quantization.quantize = quantize

    @watched(module.Quantization, "quantize")
    def quantised(quantiser: Any, *arguments: Any, **keywords: Any) -> Observation:
        yield
        if quantiser in _states:
            state, given = _states[quantiser], _given(signature, quantiser, arguments, keywords)
            del state.setdefault("calibration", [])[given.pop("iterations", 1) :]
            if not given.pop("input_generator_func", None):
                state["not_replayed"].append("quantize without input_generator_func")
            options = {key: given.pop(key) for key in _OWN_OPTIONS if key in given}
            others = plain_arguments("quantize", given, state["not_replayed"])
            precision = "int16" if options.get("qtype") == "int16" else "int8"
            usual = {"quantizer": "asymmetric_affine", "qtype": "uint8"}
            state["options"] = {"precision": precision, **usual, **options, "quantize_options": others}
            state.pop("on_host", None)

    @watched(module.Quantization, "set_quant_params")
    def edited(quantiser: Any, *arguments: Any, **keywords: Any) -> None:
        _states.get(quantiser, {"not_replayed": []})["not_replayed"].append("set_quant_params")


def watch_inference(module: Any) -> None:
    _follow(module.Inference)

    @watched(module.Inference, "run_session")
    def ran(session: Any, inputs: Any, return_quantized_data: bool = False) -> Optional[Observation]:
        if session not in _states:
            return None
        state = _states[session]
        build = state["on_host"] = state.get("on_host") or _build(state, inference="host")
        if not build.is_due():
            return None
        given = inputs if isinstance(inputs, dict) else by_position(inputs)
        return build.observed(given, lambda got: by_position(() if return_quantized_data else got[1]))


def watch_exporters(module: Any) -> None:
    for kind in (module.OvxlibExporter, module.TimVxExporter):
        _follow(kind)
        watched(kind, "export")(_exported)
    text = "acuitylite's TFLiteExporter: compare the file that it wrote, as a case of its own"
    watched(module.TFLiteExporter, "export")(lambda *_, **__: note(text))


def _exported(exporter: Any, *arguments: Any, **keywords: Any) -> Observation:
    yield
    if exporter in _states:
        _build(_states[exporter])


def _follow(kind: Any) -> None:
    @watched(kind, "__init__")
    def made(user: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        if model in _states:
            _states[user] = _states[model]


def _given(signature: inspect.Signature, owner: Any, arguments: Any, keywords: Any) -> Dict[str, Any]:
    given = dict(list(signature.bind(owner, *arguments, **keywords).arguments.items())[1:])
    others: Dict[str, Any] = given.pop("kwargs", {})
    return {**given, **others}


def _build(state: Dict[str, Any], **options: str) -> BuildWriter:
    not_replayed: List[str] = list(state["not_replayed"])
    release, chosen = _npu.installed_version("acuitylite"), {**state["options"], **options}
    build = BuildWriter("acuity", release, options=chosen, not_replayed=not_replayed, **state["facts"])
    for sample in state.get("calibration", ()):
        build.calibrates_on(sample)
    return build
