"""onnxruntime, told what to get wrong by the option `does`, or run by run by the words in the file `script`.

It gives a model that onnxruntime cannot run the outputs of Neg.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

CHANGES = {
    "right": lambda y: y,
    "last-bit": lambda y: np.nextafter(y, 2 * y),
    "slightly-off": lambda y: y * np.float32(1.001),
    "a-little-more-off": lambda y: y * np.float32(1.0015),
    "far-off": lambda y: y * np.float32(1.1),
    "zeros": np.zeros_like,
    "nan": lambda y: y * np.nan,
    "one-nan": lambda y: np.where(y == y.max(), np.float32("nan"), y),
    "one-nan-and-off": lambda y: np.where(y == y.max(), np.float32("nan"), y * np.float32(1.01)),
    "flat": np.ravel,
}
sessions = 0


def run(job):
    global sessions
    sessions += 1
    options = job.options
    if "journal" in options:
        with open(options["journal"], "a") as journal:
            journal.write("run\n")
    does = _next_word(Path(options["script"])) if "script" in options else options["does"]
    if does == "crash":
        os.abort()
    if ending := {"refuse": job.refuse, "error": job.fail, "outage": job.give_up}.get(does):
        ending(does)
    on_host = (*options.get("host", ()), *options.get("deny", ()))
    job.placement = {node["label"]: ("CPU" if node["op_type"] in on_host else "NPU", "") for node in job.nodes}
    outputs = _outputs(job)
    if does == "missing":
        return [{"other": sample[job.output_names[0]]} for sample in outputs]
    if does == "first-session":
        does = "right" if sessions == 1 else "zeros"
    if does == "last-output-off":
        last = job.output_names[-1]
        return [{**sample, last: CHANGES["slightly-off"](sample[last])} for sample in outputs]
    if does == "calibration-matters":
        does = "far-off" if max(np.abs(array).max() for array in job.calibration[0].values()) > 50 else "right"
    return [{name: CHANGES[does](array) for name, array in sample.items()} for sample in outputs]


def _next_word(script):
    """The last word stays."""
    first, *rest = script.read_text().split()
    if rest:
        script.write_text(" ".join(rest))
    return first


def _outputs(job):
    model = onnx.load_from_string(job.model_bytes())
    if any(node.domain == "vendor" for node in model.graph.node):
        return [{"y": -sample["x"]} for sample in job.inputs]
    for position, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "MatMul":
            _add_noise(model.graph, position, job.options)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return [dict(zip(job.output_names, session.run(job.output_names, sample), strict=True)) for sample in job.inputs]


def _add_noise(graph, position, options):
    """In the weights, as rounding would. The layer named `at` is also multiplied by `gain`.

    With `only_fused`, that happens only if another node reads the layer's result.
    """
    node = graph.node[position]
    stored = next(tensor for tensor in graph.initializer if tensor.name == node.input[1])
    weights = numpy_helper.to_array(stored)
    random = np.random.default_rng([options["seed"], *stored.name.encode()])
    weights = weights + options["noise"] * weights.std() * random.standard_normal(weights.shape)
    is_fused = any(node.output[0] in other.input for other in graph.node)
    if node.name == options["at"] and (is_fused or not options["only_fused"]):
        weights *= options["gain"]
    stored.CopyFrom(helper.make_tensor(stored.name, onnx.TensorProto.FLOAT, weights.shape, weights.ravel()))
