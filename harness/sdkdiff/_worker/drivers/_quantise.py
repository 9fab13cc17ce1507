"""Not an SDK: onnxruntime's quantiser, set up for Qualcomm's DSP. It runs only in sdkdiff's own interpreter.

Its one output sample holds `model`, the bytes of a QDQ graph, and the `precisions` of its `nodes`.
"""

import logging
import os
from typing import Any, Dict, List, Mapping, Optional

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, QuantType
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

from ..job import NOT_USED, Job, Sample
from ..messages import one_line
from ._quantise_indexed import Calibrator, IndexedModel

_UNSIGNED = {4: QuantType.QUInt4, 8: QuantType.QUInt8, 16: QuantType.QUInt16}
_SIGNED = {4: QuantType.QInt4, 8: QuantType.QInt8, 16: QuantType.QInt16}
_WITH_FLOAT_GEOMETRY = ("Upsample", "Range", "OneHot")
"""The quantiser would round the operands that set these operators' shapes."""
_LARGEST_CODES = {4: 7, 16: 0x7F7F}
"""Of symmetric weights, by width. The DSP saturates 16-bit weights above 0x7F7F."""
_FIRST_OPSET_WITH_AXES, _FIRST_OPSET_WITH_OTHER_WIDTHS = 13, 21
_Overrides = Dict[str, List[Dict[str, Any]]]
FLOAT = 32
"""The width that stands for a tensor left in float, so that it counts as the widest."""
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

_KEEP_THEIR_GRID = ("Flatten", "Identity", "MaxPool", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_PRECISIONS = {(16, 16): "int16", (8, 16): "w8a16", (4, 16): "w4a16", (4, 8): "w4a8"}
"""By the widths of weights and of activations. Any other pair counts as int8."""

Encodings = Mapping[str, Mapping[str, Any]]


class _Samples(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: List[Sample]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Optional[Sample]:
        return next(self._samples, None)


def version(settings: Dict[str, Any]) -> str:
    return str(onnxruntime.__version__)


def run(job: Job) -> List[Sample]:
    logging.disable(logging.WARNING)
    job.stage("quantise")
    model = onnx.load_from_string(job.model_bytes())
    # Encodings were made for the graph as it is, and name its inner tensors and weights.
    if job.options.get("preprocess") and job.encodings:
        job.override_option("qnn_preprocess", 0, "the case's encodings are for the graph as it is")
    elif job.options.get("preprocess"):
        model = preprocessed(model, job.folder, job.notes)
    _lift_constants(model.graph)
    model = onnx.shape_inference.infer_shapes(model)
    widths = _widths(job, model.graph)
    precisions = node_precisions(model.graph, widths, _weight_bits(job), job.options["bits"])
    in_float = [node.name for node in model.graph.node if FLOAT in map(widths.get, [*node.input, *node.output])]
    has_floats = any(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT for value in _values(model.graph))
    if has_floats and len(in_float) < len(model.graph.node):
        model = _quantised(job, model, widths, in_float)
    precisions.update(dict.fromkeys(precisions.keys() & {*in_float, *_float_nodes(model.graph)}, "float32"))
    return [
        {
            "model": np.frombuffer(model.SerializeToString(deterministic=True), np.uint8),
            "nodes": np.array(list(precisions), dtype=object),
            "precisions": np.array(list(precisions.values()), dtype=object),
        }
    ]


def _weight_bits(job: Job) -> int:
    return int(job.options.get("weight_bits", job.options["bits"]))


def _widths(job: Job, graph: onnx.GraphProto) -> Dict[str, int]:
    """Of the tensors whose width the user chose. A bias is left out: its scale follows from the other operands'."""
    weights = {tensor.name for tensor in graph.initializer}
    known = weights.union(value.name for value in _values(graph))
    biases = {name for node in graph.node if node.op_type in LAYERS for name in node.input[2:] if name in weights}
    encodings = {name: it for name, it in job.encodings.items() if name in known - biases}
    encodings = {name: it for name, it in encodings.items() if it["is_float"] or it["bits"] <= 16}
    unused = sorted(known.intersection(job.encodings).difference(encodings))
    if unused:
        more = " and {} more".format(len(unused) - 1) if unused[1:] else ""
        why = "A bias's scale follows from its layer's, and no other tensor can have over 16 bits."
        job.notes.append("{}the encoding of {}{}. {}".format(NOT_USED, unused[0], more, why))
    widths = {name: 16 for name in job.options["widen"] if name in known}
    widths.update((name, width_of(encoding)) for name, encoding in encodings.items() if name in weights)
    return {**widths, **activation_widths(graph, encodings)}


def _values(graph: onnx.GraphProto) -> List[onnx.ValueInfoProto]:
    return [*graph.input, *graph.value_info, *graph.output]


def _lift_constants(graph: onnx.GraphProto) -> None:
    """The quantiser takes only initializers for weights."""
    outputs = {value.name for value in graph.output}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if node.op_type == "Constant" and node.attribute[0].name == "value" and node.output[0] not in outputs:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[position]


def _quantised(job: Job, model: onnx.ModelProto, widths: Dict[str, int], in_float: List[str]) -> onnx.ModelProto:
    """The steps of `quantize_static`, less its change of opset, which can change what a model computes."""
    bits, per_channel = job.options["bits"], bool(job.options["per_channel"])
    stored_bits = max(_weight_bits(job), 8)  # Only layers' weights get 4 bits, through overrides.
    config = get_qnn_qdq_config(
        model,
        None,
        activation_type=_UNSIGNED[bits],
        weight_type=(_SIGNED if per_channel or bits == 16 else _UNSIGNED)[stored_bits],
        per_channel=per_channel,
        init_overrides=_overrides(job, model.graph, widths),
        nodes_to_exclude=in_float,
    )
    config.op_types_to_quantize = [kind for kind in config.op_types_to_quantize if kind not in _WITH_FLOAT_GEOMETRY]
    # Older opsets have no Q and DQ for these. onnxruntime's own check looks only at the first override.
    only_bytes = {bits, _weight_bits(job), *widths.values()} <= {8, FLOAT}
    needed = _FIRST_OPSET_WITH_AXES if only_bytes else _FIRST_OPSET_WITH_OTHER_WIDTHS
    if any(entry.domain in ("", "ai.onnx") and entry.version < needed for entry in model.opset_import):
        config.extra_options["UseQDQContribOps"] = True
    path = os.path.join(job.folder, "float.onnx")
    onnx.save(model, path)
    calibrator = Calibrator(path, config.op_types_to_quantize)
    calibrator.augment_graph()
    calibrator.create_inference_session()
    calibrator.collect_data(_Samples(job.calibration))
    quantiser = QDQQuantizer(
        model,
        per_channel,
        False,
        config.weight_type,
        config.activation_type,
        calibrator.compute_data(),
        [],
        in_float,
        config.op_types_to_quantize,
        config.extra_options,
    )
    quantiser.model = IndexedModel(quantiser.model.model)
    quantiser.quantize_model()
    quantiser.model.topological_sort()
    result: onnx.ModelProto = quantiser.model.model
    return result


def _overrides(job: Job, graph: onnx.GraphProto, widths: Dict[str, int]) -> _Overrides:
    weights = {tensor.name for tensor in graph.initializer}
    overrides = _symmetric_weights(graph, _weight_bits(job), bool(job.options["per_channel"]))
    for name, bits in widths.items():
        if bits == FLOAT:
            overrides.pop(name, None)
        elif name in job.encodings:
            overrides[name] = _override(job.encodings[name], name in weights, _channel_axis(graph, name))
        else:
            overrides[name] = [{"quant_type": _UNSIGNED[bits]}]
    return overrides


def _symmetric_weights(graph: onnx.GraphProto, bits: int, per_channel: bool) -> _Overrides:
    """The grids of layers' weights at the widths for which the quantiser's own will not do."""
    layers = {node.input[1] for node in graph.node if node.op_type in LAYERS and bits in _LARGEST_CODES}
    convolutions = {node.input[1] for node in graph.node if node.op_type.startswith("Conv")}
    overrides = {}
    for tensor in graph.initializer:
        if tensor.name in layers and tensor.data_type == onnx.TensorProto.FLOAT:
            sizes, axis = np.abs(onnx.numpy_helper.to_array(tensor)), _channel_axis(graph, tensor.name)
            rows = np.moveaxis(sizes, axis, 0) if per_channel and tensor.name in convolutions else [sizes]
            scales = [(float(row.max(initial=0)) or 1.0) / _LARGEST_CODES[bits] for row in rows]
            grid = {"scales": scales, "zero_points": [2 ** (bits - 1)] * len(scales)}
            overrides[tensor.name] = _override({"bits": bits, "symmetric": True, "is_float": False, **grid}, True, axis)
    return overrides


def _override(encoding: Dict[str, Any], is_weight: bool, axis: int) -> List[Dict[str, Any]]:
    # The DSP takes a 4-bit type only for weights with a scale per channel. Other 4-bit codes are stored in bytes.
    bits = width_of(encoding) if is_weight and len(encoding["scales"]) > 1 else max(width_of(encoding), 8)
    signed = is_weight and (encoding["symmetric"] or len(encoding["scales"]) > 1)
    kind = (_SIGNED if signed else _UNSIGNED)[bits]
    if not encoding["scales"]:
        return [{"quant_type": kind, "symmetric": encoding["symmetric"]}]
    shift = 2 ** (encoding["bits"] - 1) if signed else 0
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type)
    channels = [
        {"quant_type": kind, "scale": np.array(scale, np.float32), "zero_point": np.array(zero - shift, dtype)}
        for scale, zero in zip(encoding["scales"], encoding["zero_points"])
    ]
    if len(channels) > 1:
        channels[0]["axis"] = axis
    return channels


def _channel_axis(graph: onnx.GraphProto, weight: str) -> int:
    for node in graph.node:
        if weight in node.input[1:2]:
            transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
            return int(node.op_type in ("ConvTranspose", "MatMul") or (node.op_type == "Gemm" and not transposed))
    return 0


def _float_nodes(graph: onnx.GraphProto) -> Any:
    """The nodes that neither read a quantised tensor nor have their result quantised."""
    dequantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    quantised = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    return {
        node.name for node in graph.node if dequantised.isdisjoint(node.input) and quantised.isdisjoint(node.output)
    }


def preprocessed(model: onnx.ModelProto, folder: str, notes: List[str]) -> onnx.ModelProto:
    """The first step of Qualcomm's recipe, which fuses Gelu, LpNormalization and SpaceToDepth.

    As in the recipe, the model stays as it is if the step reports no change.
    """
    source, result = (os.path.join(folder, name) for name in ("source.onnx", "preprocessed.onnx"))
    del model.metadata_props[:]  # The step raises a TypeError on any, and every Ultralytics export has some.
    onnx.save(model, source)
    try:
        if not qnn_preprocess_model(source, result):
            return model
    except Exception as error:
        if "[ONNXRuntimeError]" not in str(error):
            raise
        # The optimiser that it runs first has faults of its own, and a user would then go on without it.
        notes.append("{}qnn_preprocess. It fails on this model: {}".format(NOT_USED, one_line(error)))
        return model
    fused = onnx.load(result)
    if not _gives_its_outputs(fused.graph):
        notes.append(NOT_USED + "qnn_preprocess. It fuses away one of the model's outputs.")
        return model
    _restore_names(fused.graph, model.graph)
    return fused


def _gives_its_outputs(graph: onnx.GraphProto) -> bool:
    """The fusions overlook that an inner tensor may be an output too, as it is when sdkdiff looks at layers."""
    given = {name for node in graph.node for name in node.output}
    given.update([value.name for value in graph.input], [tensor.name for tensor in graph.initializer])
    return all(value.name in given for value in graph.output)


def _restore_names(graph: onnx.GraphProto, original: onnx.GraphProto) -> None:
    """Placement goes by name, so a new node takes that of the one whose output it gives."""
    known, kept = ({node.name for node in each.node} for each in (original, graph))
    free = {node.output[0]: node.name for node in original.node if node.name not in kept}
    for node in graph.node:
        if node.name not in known:
            node.name = free.get(node.output[0], node.name)


def width_of(encoding: Mapping[str, Any]) -> int:
    """Of the narrowest ONNX type that holds its codes."""
    return FLOAT if encoding["is_float"] else next(bits for bits in (4, 8, 16, FLOAT) if encoding["bits"] <= bits)


def activation_widths(graph: Any, encodings: Encodings) -> Dict[str, int]:
    """Those that the encodings list, and those that they imply.

    AIMET lists nothing inside a fused group such as Conv and Relu, or after an operator that only moves values. Left to
    the default width, such a tensor would round a 16-bit or float model to 8 bits.
    """
    weights = {tensor.name for tensor in graph.initializer}
    listed = {name: max(width_of(encoding), 8) for name, encoding in encodings.items() if name not in weights}
    upstream = _spread(listed, [(node.input, node.output) for node in graph.node])
    downstream = _spread(listed, [(node.output, node.input) for node in reversed(graph.node)])
    widths = dict(listed)
    for node in graph.node:
        for name in node.output:
            if node.op_type in _KEEP_THEIR_GRID and node.input[0] in widths:
                widths.setdefault(name, widths[node.input[0]])
            elif name in upstream and upstream[name] == downstream.get(name) != 8:
                widths.setdefault(name, upstream[name])
    return widths


def _spread(listed: Dict[str, int], steps: List[Any]) -> Dict[str, int]:
    """For each tensor, the narrowest of the nearest listed ones in one direction."""
    found = dict(listed)
    for sources, targets in steps:
        known = [found[name] for name in sources if name in found]
        for name in targets if known else ():
            found[name] = listed.get(name) or min(found.get(name, FLOAT), *known)
    return found


def node_precisions(graph: Any, widths: Mapping[str, int], weight_bits: int, bits: int) -> Dict[str, str]:
    """By node name. `widths` has the weights and activations that differ from `weight_bits` and `bits`."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = {value.name for value in graph.input} - constants
    layers = [node for node in graph.node if node.op_type in LAYERS and node.input[1] in constants]
    of_layers = {node.name: widths.get(node.input[1], weight_bits) for node in layers}
    # A node with no weights of its own goes with the rest, so that a uniform model has one precision.
    others = min([*of_layers.values(), FLOAT if of_layers else weight_bits])
    found = {}
    for node in graph.node:
        rounded = [*node.output[:1], *inputs.intersection(node.input)]
        pair = (of_layers.get(node.name, others), min(widths.get(name, bits) for name in rounded))
        found[node.name] = _PRECISIONS.get((min(pair[0], 16), min(pair[1], 16)), "int8")
    return found
