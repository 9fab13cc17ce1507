"""A correct toolchain, which stores each node's result with one scale, or in float16.

The nodes `in_float` are left alone, with what follows them. The `rows` of the output y are multiplied by `times`.
"""

import numpy as np
import onnx
import onnxruntime


def run(job):
    options, precision = job.options, job.options["precision"]
    job.numerics["precision"] = precision
    model = onnx.load_from_string(job.model_bytes())
    samples, unrounded = [dict(sample) for sample in job.inputs], set()
    for node in model.graph.node:
        results = _run_alone(model, node, samples)
        if node.name in options.get("in_float", ()) or unrounded.intersection(node.input):
            unrounded.update(node.output)
        for name, arrays in results.items():
            stored = arrays if name in unrounded else _stored(arrays, precision, options["widen"])
            for sample, array in zip(samples, stored, strict=True):
                sample[name] = array
    if options["rows"] and "y" in job.output_names:
        for sample in samples:
            sample["y"][:, slice(*map(int, options["rows"].split(":")))] *= np.float32(options["times"])
    return [{name: sample[name] for name in job.output_names} for sample in samples]


def _run_alone(model, node, samples):
    fed = [name for name in dict.fromkeys(node.input) if name in samples[0]]
    inputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in fed]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    weights = [tensor for tensor in model.graph.initializer if tensor.name in node.input]
    graph = onnx.helper.make_graph([node], "node", inputs, outputs, weights)
    alone = onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
    session = onnxruntime.InferenceSession(alone.SerializeToString())
    results = [session.run(None, {name: sample[name] for name in fed}) for sample in samples]
    return dict(zip(node.output, zip(*results, strict=True), strict=True))


def _stored(arrays, precision, widen):
    if precision != "int8":
        with np.errstate(over="ignore"):
            return [array.astype(precision).astype(np.float32) for array in arrays]
    span = max(array.max(initial=0) for array in arrays) - min(array.min(initial=0) for array in arrays)
    step = np.float32(widen * span / 255 or 1)
    return [np.rint(array / step) * step for array in arrays]
