"""LiteRT (TensorFlow Lite). If the case has an ONNX model too, it takes and answers in that one's terms."""

import contextlib
import importlib
import re
from typing import Any, Callable, Collection, Dict, Iterator, List, Optional, Sequence, Set

import numpy as np

from .. import layout
from ..job import Infer, Job, Sample
from ..preprocessing import as_codes

try:
    from ai_edge_litert import interpreter as litert
except ImportError as error:
    try:
        litert = importlib.import_module("tflite_runtime.interpreter")  # What boards' images ship.
    except ImportError:
        raise error from None

Tensor = Dict[str, Any]
_RESOLVERS = {"xnnpack": "AUTO", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}
_REFUSAL = re.compile(r"Didn't find op for builtin opcode|unresolved custom op|Select TensorFlow op|out of range: \d")
_DECORATION = re.compile(r"^serving_default_|:\d+$")
Operator = Dict[str, Any]
_Turned = Callable[[str], bool]
"""Takes an ONNX name whose shape does not tell, such as 1x8x8x8. True if only its tensor is channels last."""
_RESET = "unlike the ONNX model, the .tflite file keeps its LSTM's state: call reset_all_variables between inferences"


def version(settings: Dict[str, Any]) -> str:
    return str(importlib.import_module(litert.__name__.partition(".")[0]).__version__)


def load(job: Job, artefact: str) -> Infer:
    return infer_with(job, job.model_bytes(), job.channels_last)


def infer_with(job: Job, flatbuffer: bytes, channels_last: Optional[Collection[str]]) -> Infer:
    """`channels_last` is given for a file that onnx2tf made."""
    with _reporting_refusals(job):
        interpreter = _open(job, flatbuffer)
    if not job.is_tflite:
        job.numerics["precision"] = _precision(interpreter.get_tensor_details())
    if "delegate" in job.options:
        _record_delegation(
            job, interpreter._get_ops_details()
        )  # XNNPACK takes the rest only when tensors are allocated.
    declared = job.declared_outputs()

    def turned(name: str) -> bool:
        if channels_last is not None:
            return name in channels_last
        return not job.is_tflite and layout.is_channels_first(job.nodes, name)

    has_state = channels_last is not None and any("LSTM" in each["op_name"] for each in interpreter._get_ops_details())
    if has_state and _RESET not in job.notes:
        job.notes.append(_RESET)

    def infer(sample: Sample) -> Sample:
        with _reporting_refusals(job):
            outputs = _infer(job, interpreter, sample, declared, turned)
        if has_state:
            interpreter.reset_all_variables()
        return outputs

    return infer


@contextlib.contextmanager
def _reporting_refusals(job: Job) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if _REFUSAL.search(str(error)):
            job.refuse(str(error).strip())
        raise


def _open(job: Job, flatbuffer: bytes) -> Any:
    if flatbuffer[4:8] != b"TFL3":
        job.give_up("the case's .tflite file is not a TFLite model")
    delegates = []
    if "delegate" in job.options:
        try:
            delegates.append(litert.load_delegate(job.options["delegate"], job.key_values("delegate_options")))
        except (OSError, AttributeError, ValueError) as error:  # No library, no delegate in it, or no device for it.
            job.give_up("cannot load the delegate: " + " ".join(str(error).split()))
    return litert.Interpreter(
        model_content=flatbuffer,
        num_threads=job.options.get("threads", 1),
        experimental_delegates=delegates,
        experimental_op_resolver_type=getattr(litert.OpResolverType, _RESOLVERS[job.options["kernels"]]),
    )


def _precision(tensors: Sequence[Tensor]) -> str:
    widths = {
        np.dtype(tensor["dtype"]).itemsize for tensor in tensors if len(tensor["quantization_parameters"]["scales"])
    }
    if 1 in widths:  # Even beside 16-bit activations, the weights have 8 bits.
        return "int8"
    if 2 in widths:
        return "int16"
    return "float16" if any(tensor["dtype"] == np.float16 for tensor in tensors) else "float32"


def _infer(job: Job, interpreter: Any, sample: Sample, declared: Dict[str, Tensor], turned: _Turned) -> Sample:
    def takes(name: str, tensor: Tensor) -> bool:
        return any(layout.fits(shape, tensor["shape_signature"]) for shape in _both_layouts(sample[name].shape))

    def gives(name: str, tensor: Tensor) -> bool:
        return any(layout.fits(tensor["shape"], shape) for shape in _both_layouts(declared[name]["shape"]))

    signature = _signature(interpreter)
    inputs = _pair(job, "inputs", job.input_names, interpreter.get_input_details(), signature, takes)
    feeds = {tensor["index"]: _as_input(job, name, sample[name], tensor, turned) for name, tensor in inputs.items()}
    for tensor in inputs.values():
        if tuple(tensor["shape"]) != feeds[tensor["index"]].shape:
            interpreter.resize_tensor_input(tensor["index"], feeds[tensor["index"]].shape)
    interpreter.allocate_tensors()
    for index, array in feeds.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    outputs = _pair(job, "outputs", job.output_names, interpreter.get_output_details(), signature, gives)
    return {
        name: _as_output(name, interpreter.get_tensor(tensor["index"]), tensor, declared[name], turned)
        for name, tensor in outputs.items()
    }


def _signature(interpreter: Any) -> Dict[str, int]:
    """The names that the model's author chose, with their tensors. The tensors' own names are the converter's."""
    signatures = list(getattr(interpreter, "_get_full_signature_list", dict)().values())
    return {**signatures[0]["inputs"], **signatures[0]["outputs"]} if signatures else {}


def _both_layouts(shape: Optional[Sequence[Any]]) -> List[Any]:
    return [shape, layout.channels_last_shape(shape)] if shape and len(shape) in layout.IMAGE_RANKS else [shape]


def _pair(
    job: Job,
    kind: str,
    names: List[str],
    tensors: List[Tensor],
    signature: Dict[str, int],
    fits: Callable[[str, Tensor], bool],
) -> Dict[str, Tensor]:
    """Each ONNX name with its tensor: by name, then by shape, and among equals in order."""
    if len(tensors) < len(names) or (kind == "inputs" and len(tensors) > len(names)):
        job.give_up("the ONNX model has {} {} and the .tflite model {}".format(len(names), kind, len(tensors)))
    rules: List[Callable[[str, Tensor], bool]] = [
        lambda name, tensor: name == tensor["name"] or signature.get(name) == tensor["index"],
        lambda name, tensor: _DECORATION.sub("", name) == _DECORATION.sub("", tensor["name"]) and fits(name, tensor),
        fits,
        lambda name, tensor: True,
    ]
    pairs: Dict[str, Tensor] = {}
    left = list(tensors)
    for rule in rules:
        for name in names:
            matches = [position for position, tensor in enumerate(left) if name not in pairs and rule(name, tensor)]
            if matches:
                pairs[name] = left.pop(matches[0])
    return pairs


def _as_input(job: Job, name: str, array: Any, tensor: Tensor, turned: _Turned) -> Any:
    wanted = tensor["shape_signature"]
    array = array.reshape(1) if not array.ndim and list(wanted) == [1] else array
    fitting = [layout.fits(shape, wanted) for shape in _both_layouts(array.shape)]
    if not any(fitting):
        job.give_up("input {} is {} and the .tflite model takes {}".format(name, list(array.shape), wanted.tolist()))
    if len(fitting) > 1 and fitting[1] and (not fitting[0] or turned(name)):
        array = layout.to_channels_last(array)
    scale, zero_point = tensor["quantization"]
    if scale and array.dtype.kind == "f":
        array = as_codes(array, scale, zero_point, tensor["dtype"])
    return _cast(array, np.dtype(tensor["dtype"])).copy(order="C")


def _as_output(name: str, array: Any, tensor: Tensor, declared: Tensor, turned: _Turned) -> Any:
    fitting = [layout.fits(array.shape, shape) for shape in _both_layouts(declared["shape"])]
    # ONNX's own inference can be wrong about a size, and then neither fits.
    if array.ndim in layout.IMAGE_RANKS and (turned(name) if fitting[0] == fitting[-1] else fitting[-1]):
        array = layout.to_channels_first(array)
    dtype = np.dtype(declared["dtype"] or array.dtype)
    scale, zero_point = tensor["quantization"]
    if scale and dtype.kind == "f":
        array = (array.astype(np.float32) - zero_point) * np.float32(scale)
    return _cast(array, dtype)


def _cast(array: Any, dtype: Any) -> Any:
    """Converters swap int8 and uint8 by moving the zero point 128 steps."""
    if {array.dtype.name, dtype.name} == {"int8", "uint8"}:
        return (array.view(np.uint8) ^ np.uint8(128)).view(dtype)
    return np.asarray(array, dtype)


def _record_delegation(job: Job, details: List[Operator]) -> None:
    """Which operators a delegate took. LiteRT runs the rest on the CPU, and says nothing.

    `details` lists the model's operators, then one `DELEGATE` for each subgraph that replaces some of them.
    """
    operators = [each for each in details if each["op_name"] != "DELEGATE"]
    taken = _taken(operators, [each for each in details if each["op_name"] == "DELEGATE"])
    job.notes.append("the delegate took {} of {} operators".format(len(taken), len(operators)))
    # An ONNX model's nodes are not the file's operators, so of those only all or none can be placed.
    same_nodes = [node["op_type"] for node in job.nodes] == [each["op_name"] for each in operators]
    if same_nodes or len(taken) in (0, len(operators)):
        for position, node in enumerate(job.nodes):
            if not node["constant"]:
                is_taken = position in taken if same_nodes else bool(taken)
                job.placement[node["label"]] = ("delegate" if is_taken else "CPU", "")


def _taken(operators: List[Operator], subgraphs: List[Operator]) -> Set[int]:
    """The positions of the operators that lie between a subgraph's inputs and its outputs."""
    producers = {tensor: position for position, each in enumerate(operators) for tensor in each["outputs"]}
    taken: Set[int] = set()
    for subgraph in subgraphs:
        pending, border = list(subgraph["outputs"]), set(subgraph["inputs"])
        while pending:
            tensor = pending.pop()
            if tensor in producers and tensor not in border and producers[tensor] not in taken:
                taken.add(producers[tensor])
                pending.extend(operators[producers[tensor]]["inputs"])
    return taken
