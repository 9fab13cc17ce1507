"""Recording OpenVINO: from the ONNX model that it reads, through any IR, to its infer requests."""

import copy
import importlib
import os
import sys
import weakref
from typing import Any, Dict, List

import numpy as np

from .builds import BuildWriter, by_position, digest, kept_model, shared_build
from .watching import Observation, watched

_PRECISIONS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_CHANGE_NO_RESULT = ("CACHE_DIR", "CACHE_MODE", "LOG_LEVEL", "PERF_COUNT", "ENABLE_MMAP")
_NO_SAMPLE_COMES_BACK_THROUGH = ("resize", "crop", "pad", "custom", "clamp")
_NOT_FROM_ONNX = "a model that OpenVINO did not get from an ONNX file while it was recorded into this folder"

_models: "weakref.WeakKeyDictionary[Any, Dict[str, Any]]" = weakref.WeakKeyDictionary()
"""The facts of each model's build so far."""
_properties: "weakref.WeakKeyDictionary[Any, Dict[str, Dict[str, Any]]]" = weakref.WeakKeyDictionary()
_builds: "weakref.WeakKeyDictionary[Any, BuildWriter]" = weakref.WeakKeyDictionary()
"""Of compiled models, their requests and their queues."""
_started: "weakref.WeakKeyDictionary[Any, Dict[int, bool]]" = weakref.WeakKeyDictionary()
"""By request or queue, the calls to keep once they have finished."""
_being_processed: List[Dict[str, Any]] = [{}]


def watch(sdk: Any) -> None:
    """Releases have their API in different modules, so it is called for each that there is."""

    @watched(sdk, "convert_model")
    def converted(input_model: Any, *arguments: Any, output: Any = None, **keywords: Any) -> Observation:
        model = yield
        _models[model] = facts = _source(input_model)
        if output is not None and "model" in facts:
            facts["cut"] = {"outputs": [output] if isinstance(output, str) else list(output)}

    if not hasattr(sdk, "Core"):
        return

    @watched(sdk.Core, "read_model")
    def read(core: Any, model: Any, *arguments: Any, **keywords: Any) -> Observation:
        _models[(yield)] = _source(model)

    @watched(sdk, "save_model", "serialize")
    def saved(model: Any, *arguments: Any, **keywords: Any) -> Observation:
        yield
        path = os.fspath(arguments[0] if arguments else keywords.get("output_model", keywords.get("xml_path", "")))
        facts = _described(model)
        if _is_compressed(path):
            facts["options"]["compress_to_fp16"] = 1
        BuildWriter("openvino", _release(), made=[_digest_of_ir(path)], **facts)

    @watched(sdk.Core, "set_property")
    def configured(core: Any, *arguments: Any, **keywords: Any) -> None:
        *device, properties = (*arguments, *keywords.values())
        pairs = [properties] if isinstance(properties, tuple) else properties.items()
        _properties.setdefault(core, {}).setdefault("".join(device), {}).update(pairs)

    watched(sdk.Core, "compile_model")(_compiled)
    watched(sdk, "compile_model")(lambda *arguments, **keywords: _compiled(None, *arguments, **keywords))
    _watch_requests(sdk)
    _watch_preprocessing(importlib.import_module("openvino._pyopenvino").preprocess)


def _compiled(core: Any, model: Any, device_name: Any = None, config: Any = None, **keywords: Any) -> Observation:
    device, of_core = device_name or "AUTO", _properties.get(core, {}) if core else {}
    compiled = yield
    facts = _described(model) if hasattr(model, "inputs") else _source(model)
    facts["options"].update(_options(device, {**of_core.get("", {}), **of_core.get(device, {}), **(config or {})}))
    for link in facts.get("follows", ()):
        link["options"] = facts["options"]
    _builds[compiled] = shared_build("openvino", _release(), **facts)


def _release() -> str:
    return str(sys.modules["openvino._pyopenvino"].get_version()).partition("-")[0]


def _source(model: Any) -> Dict[str, Any]:
    facts: Dict[str, Any] = {"options": {}, "not_replayed": [], "if_alone": _NOT_FROM_ONNX}
    content = model.getvalue() if hasattr(model, "getvalue") else model
    path = os.fspath(content) if isinstance(content, (str, os.PathLike)) else ""
    if path.lower().endswith(".xml"):
        facts["follows"] = [{"made": _digest_of_ir(path)}]
    elif path.lower().endswith(".onnx") or (isinstance(content, bytes) and not content.lstrip().startswith(b"<")):
        facts.update(kept_model(content), if_alone="")
    return facts


def _described(model: Any) -> Dict[str, Any]:
    """With the shapes that it has by now, in the layout of the ONNX model."""
    facts = copy.deepcopy(_models.get(model)) or _source(None)
    facts.pop("colour", None)
    shapes = by_position(port.get_partial_shape() for port in model.inputs)
    facts["shapes"] = {key: list(shape.to_shape()) for key, shape in shapes.items() if shape.is_static}
    steps = facts["options"].get("preprocess", {})
    if "#0" in facts["shapes"] and "layout" in steps:
        facts["shapes"]["#0"] = [facts["shapes"]["#0"][steps["layout"].index(axis)] for axis in steps["model_layout"]]
    return facts


def _digest_of_ir(path: str) -> str:
    return digest(path, *filter(os.path.exists, [os.path.splitext(path)[0] + ".bin"]))


def _is_compressed(path: str) -> bool:
    with open(path, "rb") as file:
        return b'"decompression"' in file.read()


def _options(device: str, properties: Dict[Any, Any]) -> Dict[str, Any]:
    texts = {str(key): _text(value) for key, value in properties.items() if str(key) not in _CHANGE_NO_RESULT}
    options: Dict[str, Any] = {"device": device}
    if texts.get("INFERENCE_PRECISION_HINT") in _PRECISIONS:
        options["precision"] = _PRECISIONS[texts.pop("INFERENCE_PRECISION_HINT")]
    if device == "CPU":
        options["threads"] = int(texts.pop("INFERENCE_NUM_THREADS", 0))
    return dict(options, properties=texts) if texts else options


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "YES" if value else "NO"
    for method in ("get_type_name", "to_integer"):
        if hasattr(value, method):
            return str(getattr(value, method)())
    return str(getattr(value, "name", value))


def _watch_requests(sdk: Any) -> None:
    """A request still holds its inputs when it has run, converted as the SDK does it."""

    def keep(build: BuildWriter, request: Any) -> None:
        inputs = by_position(tensor.data for tensor in request.input_tensors)
        list(build.observed(inputs, lambda _: by_position(tensor.data for tensor in request.output_tensors)))

    def is_due(holder: Any) -> bool:
        return holder in _builds and _builds[holder].is_due()

    @watched(sdk.CompiledModel, "create_infer_request")
    def created(compiled: Any) -> Observation:
        request = yield
        if compiled in _builds:
            _builds[request] = _builds[compiled]

    @watched(sdk.InferRequest, "infer")
    def inferred(request: Any, *arguments: Any, **keywords: Any) -> Observation:
        if is_due(request):
            yield
            keep(_builds[request], request)

    @watched(sdk.InferRequest, "start_async")
    def started(request: Any, *arguments: Any, **keywords: Any) -> None:
        _started[request] = {0: is_due(request)}

    @watched(sdk.InferRequest, "wait", "wait_for")
    def waited(request: Any, *arguments: Any, **keywords: Any) -> Observation:
        if (yield) is not False and _started.pop(request, {}).get(0):
            keep(_builds[request], request)

    @watched(sdk.AsyncInferQueue, "__init__")
    def queued(queue: Any, model: Any, *arguments: Any, **keywords: Any) -> Observation:
        yield
        if model in _builds:
            _builds[queue] = _builds[model]

    @watched(sdk.AsyncInferQueue, "start_async")
    def enqueued(queue: Any, *arguments: Any, **keywords: Any) -> None:
        running, idle = _started.setdefault(queue, {}), queue.get_idle_request_id()
        if running.get(idle):
            keep(_builds[queue], queue[idle])
        running[idle] = is_due(queue)

    @watched(sdk.AsyncInferQueue, "wait_all")
    def drained(queue: Any) -> Observation:
        yield
        for number, is_wanted in _started.pop(queue, {}).items():
            if is_wanted:
                keep(_builds[queue], queue[number])


def _watch_preprocessing(api: Any) -> None:
    """Its steps are set through objects that do not tell whose they are, so they count for the last model named."""

    def steps() -> Dict[str, Any]:
        found: Dict[str, Any] = _being_processed[0]["options"].setdefault("preprocess", {"model_layout": "NCHW"})
        return found

    def cannot_replay(owner: Any, *methods: str) -> None:
        for method in methods:
            text = "{} of PrePostProcessor's {}".format(method, owner.__name__)
            watched(owner, method)(lambda *_, text=text, **__: _being_processed[0]["not_replayed"].append(text))

    def axes(layout: Any) -> str:
        return "".join(filter(str.isalpha, str(layout)))

    def reverse(*arguments: Any, **keywords: Any) -> None:
        reversed_so_far: Dict[str, Any] = {key: steps()[key][::-1] for key in ("mean", "scale") if key in steps()}
        steps().update(reversed_so_far, reverse_channels=not steps().get("reverse_channels"))

    @watched(api.PrePostProcessor, "__init__")
    def begun(processor: Any, model: Any) -> Observation:
        yield
        _models[processor] = _being_processed[0] = _models.setdefault(model, _source(None))
        if len(model.inputs) > 1:
            _being_processed[0]["not_replayed"].append("PrePostProcessor on any input but the first")

    @watched(api.PrePostProcessor, "build")
    def built(processor: Any) -> Observation:
        _models[(yield)] = _models[processor]

    @watched(api.PreProcessSteps, "mean")
    def centred(own: Any, values: Any) -> None:
        steps()["mean"] = np.ravel(np.multiply(values, steps().get("scale", 1)) + steps().get("mean", 0)).tolist()

    @watched(api.PreProcessSteps, "scale")
    def scaled(own: Any, values: Any) -> None:
        steps()["scale"] = np.ravel(np.multiply(values, steps().get("scale", 1))).tolist()

    @watched(api.InputTensorInfo, "set_color_format")
    def coloured(own: Any, colour: Any, *arguments: Any) -> None:
        _being_processed[0]["colour"] = colour.name

    @watched(api.PreProcessSteps, "convert_color")
    def recoloured(own: Any, colour: Any) -> None:
        both = {_being_processed[0].get("colour"), colour.name}
        if both == {"RGB", "BGR"}:
            reverse()
        elif len(both) > 1:
            _being_processed[0]["not_replayed"].append("convert_color of PrePostProcessor")

    watched(api.PreProcessSteps, "reverse_channels")(reverse)
    watched(api.InputTensorInfo, "set_element_type")(lambda _, kind: steps().update(type=kind.to_dtype().name))
    watched(api.InputTensorInfo, "set_layout")(lambda _, layout: steps().update(layout=axes(layout)))
    watched(api.InputModelInfo, "set_layout")(lambda _, layout: steps().update(model_layout=axes(layout)))
    cannot_replay(api.PreProcessSteps, *_NO_SAMPLE_COMES_BACK_THROUGH)
    cannot_replay(api.InputTensorInfo, "set_from")
    cannot_replay(api.PostProcessSteps, "convert_layout", "custom")
    cannot_replay(api.OutputTensorInfo, "set_layout")
