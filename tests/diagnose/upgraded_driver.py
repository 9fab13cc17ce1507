"""An SDK made of onnxruntime, with a planted change for each option that is set. Most name the node affected."""

import pathlib

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def run(job):
    model, options = onnx.load_from_string(job.model_bytes()), job.options
    graph = model.graph
    factors = _factors(job, graph)
    if options.get("raises") in [node.name for node in graph.node]:
        raise RuntimeError("internal compiler error")
    if "raises" in options and not job.input_names:
        raise IndexError("list index out of range")
    if "alternates" in options:
        _alternate(pathlib.Path(options["alternates"]))
    if options["precision"] == "int8":
        _round_weights(graph, options.get("coarse") if options["calibrator"] == "new" else None)
    _place(job, graph)
    right, healthy = model.SerializeToString(), int(options.get("from_inference", 0))
    for name, factor in factors.items():
        _follow(graph, name, "Mul", factor)
    if "saturates" in options:
        _follow(graph, options["saturates"], "Min", float(options["at"]))
    return _infer(job, right, job.inputs[:healthy]) + _infer(job, model.SerializeToString(), job.inputs[healthy:])


def _infer(job, model, samples):
    if not samples:
        return []
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, settings)
    return [dict(zip(job.output_names, session.run(None, sample), strict=True)) for sample in samples]


def _factors(job, graph):
    """By node, what its result is multiplied by."""
    options, outputs = job.options, {value.name for value in graph.output}
    factors = {name: float(options.get("by", 2)) for name in options.get("scales", ())}
    factors.update(dict.fromkeys(options.get("halves", ()), 0.5))
    factors.update(dict.fromkeys(options.get("first_channel", ()), np.array([3, 1, 1, 1]).reshape(4, 1, 1)))
    for node in graph.node:
        readers = [other.op_type for other in graph.node if node.output[0] in other.input]
        fused = readers == ["Div"] and node.output[0] not in outputs
        if node.op_type == "Sqrt" and "lone_sqrt" in options and not fused:
            factors[node.name] = float(options["lone_sqrt"])
    if "folds" in options and not any(node.name == options["folds"] for node in graph.node):
        return {}
    # Each of two rules makes the same fault, and the second is applied only where the first is off.
    for rule in [rule for rule in options.get("rules", ()) if rule not in options.get("disable", ())][:1]:
        job.passes.extend(["lower", rule])
        factors[options["rule_at"]] = 2.0
    if "lower" in options.get("disable", ()):
        raise RuntimeError("cannot lower the graph")
    return factors


def _alternate(mark):
    """Raises on every other run."""
    if mark.exists():
        mark.unlink()
        raise RuntimeError("the device is busy")
    mark.touch()


def _round_weights(graph, coarse):
    for node in graph.node:
        for tensor in (each for each in graph.initializer if node.op_type == "Conv" and each.name == node.input[1]):
            weights = numpy_helper.to_array(tensor)
            step = np.abs(weights).max() / (45 if node.name == coarse else 127)
            tensor.CopyFrom(numpy_helper.from_array((np.round(weights / step) * step).astype(np.float32), tensor.name))


def _place(job, graph):
    """An operator that it does not take sends every node that is joined to it to the host."""
    refused = [node for node in graph.node if node.op_type == job.options.get("refuses")]
    hosted = list(refused) if job.options["partitioner"] == "new" else []
    for node in hosted:
        tensors = {*node.input, *node.output}
        hosted.extend(other for other in graph.node if other not in hosted and tensors & {*other.input, *other.output})
    for node in graph.node:
        reason = "no kernel" if node in refused else "its partition is on the host"
        job.placement[node.name] = ("CPU", reason) if node in hosted else ("NPU", "")


def _follow(graph, name, operator, operand):
    for at, node in enumerate(graph.node):
        if node.name == name:
            result, node.output[0] = node.output[0], f"{name}/right"
            graph.initializer.append(numpy_helper.from_array(np.float32(operand), f"{name}/operand"))
            graph.node.insert(at + 1, helper.make_node(operator, [node.output[0], f"{name}/operand"], [result]))
            return
