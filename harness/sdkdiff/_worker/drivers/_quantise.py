"""Not an SDK: onnxruntime's quantiser, set up for Qualcomm's DSP. It runs only in sdkdiff's own interpreter.

Its one output sample holds `model`, the bytes of a QDQ graph, and `float_nodes`, the nodes that it left in float.
"""

import logging
import os
from typing import Any, Dict, List, Optional

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, QuantType, create_calibrator
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

from ..job import Job, Sample

_UNSIGNED = {8: QuantType.QUInt8, 16: QuantType.QUInt16}
_SIGNED = {8: QuantType.QInt8, 16: QuantType.QInt16}
_WITH_FLOAT_GEOMETRY = ("Upsample", "Range", "OneHot")
"""The quantiser would round the operands that set these operators' shapes."""
_Overrides = Dict[str, List[Dict[str, Any]]]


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
    _lift_constants(model.graph)
    model = onnx.shape_inference.infer_shapes(model)
    names = {node.name for node in model.graph.node}
    if any(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT for value in _values(model.graph)):
        model = _quantised(job, model)
    result = np.frombuffer(model.SerializeToString(deterministic=True), np.uint8)
    return [{"model": result, "float_nodes": np.array(sorted(_float_nodes(model.graph) & names), dtype=object)}]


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


def _quantised(job: Job, model: onnx.ModelProto) -> onnx.ModelProto:
    """The steps of `quantize_static`, less its change of opset, which can change what a model computes."""
    bits, per_channel = job.options["bits"], bool(job.options["per_channel"])
    config = get_qnn_qdq_config(
        model,
        None,
        activation_type=_UNSIGNED[bits],
        weight_type=_SIGNED[bits] if per_channel or bits == 16 else _UNSIGNED[bits],
        per_channel=per_channel,
        init_overrides=_overrides(job, model.graph),
    )
    config.op_types_to_quantize = [kind for kind in config.op_types_to_quantize if kind not in _WITH_FLOAT_GEOMETRY]
    if any(entry.domain in ("", "ai.onnx") and entry.version < 13 for entry in model.opset_import):
        config.extra_options["UseQDQContribOps"] = True  # These opsets have no Q and DQ, or none per channel.
    path = os.path.join(job.folder, "float.onnx")
    onnx.save(model, path)
    augmented = os.path.join(job.folder, "augmented.onnx")
    calibrator = create_calibrator(path, config.op_types_to_quantize, augmented_model_path=augmented)
    calibrator.collect_data(_Samples(job.calibration))
    quantiser = QDQQuantizer(
        model,
        per_channel,
        False,
        config.weight_type,
        config.activation_type,
        calibrator.compute_data(),
        [],
        [],
        config.op_types_to_quantize,
        config.extra_options,
    )
    quantiser.quantize_model()
    quantiser.model.topological_sort()
    result: onnx.ModelProto = quantiser.model.model
    return result


def _overrides(job: Job, graph: onnx.GraphProto) -> _Overrides:
    weights = {tensor.name for tensor in graph.initializer}
    known = weights.union(value.name for value in _values(graph))
    overrides: _Overrides = {name: [{"quant_type": _UNSIGNED[16]}] for name in job.options["widen"] if name in known}
    if job.options["bits"] == 16:
        overrides.update(_wide_weights(graph, bool(job.options["per_channel"])))
    for name, encoding in job.encodings.items():
        # Wider ones are biases, whose scale follows from the input's and the weight's.
        if name in known and not encoding["is_float"] and encoding["bits"] <= 16:
            overrides[name] = _override(encoding, name in weights, _channel_axis(graph, name))
    return overrides


def _wide_weights(graph: onnx.GraphProto, per_channel: bool) -> _Overrides:
    """The DSP saturates 16-bit weights above 0x7F7F, so their grids leave the codes beyond that unused."""
    layers = {node.input[1] for node in graph.node if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")}
    convolutions = {node.input[1] for node in graph.node if node.op_type.startswith("Conv")}
    overrides = {}
    for tensor in graph.initializer:
        if tensor.name in layers and tensor.data_type == onnx.TensorProto.FLOAT:
            sizes, axis = np.abs(onnx.numpy_helper.to_array(tensor)), _channel_axis(graph, tensor.name)
            rows = np.moveaxis(sizes, axis, 0) if per_channel and tensor.name in convolutions else [sizes]
            scales = [(float(row.max(initial=0)) or 1.0) / 0x7F7F for row in rows]
            encoding = {"bits": 16, "symmetric": True, "scales": scales, "zero_points": [2**15] * len(scales)}
            overrides[tensor.name] = _override(encoding, True, axis)
    return overrides


def _override(encoding: Dict[str, Any], is_weight: bool, axis: int) -> List[Dict[str, Any]]:
    bits = 8 if encoding["bits"] <= 8 else 16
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
