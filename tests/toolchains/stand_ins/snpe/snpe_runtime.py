"""What the stand-in's tools compute. Fixed point is the emulator's, and float is onnxruntime's."""

import sys

import numpy as np
import onnx
from onnx import numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._cases.encodings import parse_encodings
from sdkdiff._emulator import driver, host
from sdkdiff._emulator.families.snpe import tf_grid
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.model import Model
from tests.emulator.jobs import job_for

UNTRANSLATED = ("If", "Loop", "Scan", "NonZero", "Compress", "Unique", "DynamicQuantizeLinear")
SPATIAL = ("Conv", "Pool", "BatchNormalization", "InstanceNormalization", "LRN", "DepthToSpace", "SpaceToDepth")
IN_SOURCE_ORDER = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gemm", "MatMul", "Gather", "Einsum")


def converted(path, *, preserve):
    """Each input and output has its shape in the DLC, and whether it was turned to spatial-first order."""
    model = onnx.load(path)
    for node in model.graph.node:
        if node.domain or node.op_type in UNTRANSLATED or node.op_type.startswith(("QLinear", "Sequence")):
            sys.exit(f"ERROR - No translation registered for op type onnx_{node.op_type.lower()}.")
    shapes = _shapes(model)
    turned = {value.name for value in model.graph.input if 3 <= len(shapes[value.name]) <= 5}
    for node in model.graph.node:
        for name in filter(None, node.output):
            inherits = any(source in turned and len(shapes[source]) == len(shapes[name]) for source in node.input)
            spatial = any(word in node.op_type for word in SPATIAL)
            if 3 <= len(shapes[name]) <= 5 and (spatial or (inherits and node.op_type not in IN_SOURCE_ORDER)):
                turned.add(name)

    def port(name):
        shape, last = shapes[name] or (1,), name in turned and not preserve
        return ((shape[0], *shape[2:], shape[1]) if last else shape), last

    ports = {kind + "s": {v.name: port(v.name) for v in getattr(model.graph, kind)} for kind in ("input", "output")}
    return {"model": model.SerializeToString(), **ports}


def _shapes(model):
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    del probe.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    feed = {value.name: np.ones(*_declared(value)) for value in model.graph.input}
    arrays = {**feed, **dict(zip(names, _session(probe).run(None, feed), strict=True))}
    return {**{t.name: tuple(t.dims) for t in model.graph.initializer}, **{k: v.shape for k, v in arrays.items()}}


def _declared(value):
    tensor = value.type.tensor_type
    return [dim.dim_value for dim in tensor.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)


def _session(model):
    return host.load(cpu_form(Model.from_proto(model)).to_bytes())


def read_batch(dlc, lines):
    """One line for each element of the batch."""
    sample = {}
    for value in onnx.ModelProto.FromString(dlc["model"]).graph.input:
        named = len(dlc["inputs"]) > 1
        paths = [dict(item.split(":=") for item in line.split())[value.name] if named else line for line in lines]
        shape, last = dlc["inputs"][value.name]
        parts = [np.fromfile(path, "<f4") for path in paths]
        if any(part.size * len(parts) != np.prod(shape) for part in parts):
            sys.exit(f"Error: size of input {value.name} does not match the network.")
        array = np.concatenate(parts).reshape(shape)
        declared, dtype = _declared(value)
        sample[value.name] = (np.moveaxis(array, -1, 1) if last else array).reshape(declared).astype(dtype)
    return sample


def write_batch(dlc, outputs, folders):
    """Each folder gets an equal run of every output's values, whatever the output's first axis is."""
    for name, array in outputs.items():
        values = (np.moveaxis(array, 1, -1) if dlc["outputs"][name][1] else array).astype("<f4").ravel()
        share = values.size // len(folders)
        for at, folder in enumerate(folders):
            path = folder / f"{name.lstrip('/')}.raw"
            path.parent.mkdir(parents=True, exist_ok=True)
            values[at * share : (at + 1) * share].tofile(path)


def runner(dlc, runtime, batches):
    model, quantised = onnx.ModelProto.FromString(dlc["model"]), dlc["quantised"]
    overridden = bool(quantised and quantised["override_params"])
    has_own_scales = any(node.op_type.endswith("uantizeLinear") for node in model.graph.node)
    if not (overridden if runtime == "fixed" else dlc["keeps_quant_nodes"]):
        _strip_quant_nodes(model.graph)
    if runtime == "fixed" and not (has_own_scales and overridden):
        return _in_fixed_point(model, dlc, batches)
    if runtime == "gpu":
        _round_weights(model, _to_half)
    if quantised and not (overridden and has_own_scales):
        _round_weights(model, lambda weights: _dequantised(weights, quantised["widths"]["weights_bitwidth"]))
    session, names = _session(model), [value.name for value in model.graph.output]
    stored = _to_half if runtime == "gpu" else lambda array: array

    def infer(sample):
        outputs = session.run(names, {name: stored(array) for name, array in sample.items()})
        return dict(zip(names, map(stored, outputs), strict=True))

    return infer


def _in_fixed_point(model, dlc, batches):
    quantised = dlc["quantised"] or {"samples": batches, "widths": {}, "override_params": False}
    encodings = parse_encodings(dlc["overrides"], "") if dlc["overrides"] and quantised["override_params"] else {}
    options = "".join(f",{name}={bits}" for name, bits in quantised["widths"].items())
    case = Case("dlc", Model.from_proto(model), tuple(batches), tuple(quantised["samples"]), encodings=encodings)
    job = job_for(f"snpe-like@1.61:errata=off{options}", case)
    driver.compile(job)
    return driver.load(job, "")


def _strip_quant_nodes(graph):
    """An activation's Q and DQ pair is recorded as an override, and leaves the graph."""
    weights = {tensor.name for tensor in graph.initializer}
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and sources.get(node.input[0], "") not in {"", *weights}:
            node.CopyFrom(onnx.helper.make_node("Identity", [sources[node.input[0]]], node.output, node.name))


def _round_weights(model, rounding):
    read = {name for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul") for name in node.input[:2]}
    for tensor in model.graph.initializer:
        if tensor.name in read and tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(rounding(numpy_helper.to_array(tensor)), tensor.name))


def _dequantised(weights, bits):
    grid = tf_grid(float(weights.min()), float(weights.max()), bits)
    return grid.dequantise(grid.quantise(weights), np.dtype(np.float32))


def _to_half(array):
    return array.astype(np.float16).astype(array.dtype) if array.dtype == np.float32 else array
