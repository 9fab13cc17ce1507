"""A driver made of onnxruntime with a planted fault, chosen by the option `fault`. A worker keeps it loaded."""

import getpass
import os
import signal
import socket
import time

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def version(settings):
    return "1.0"


def run(job):
    model = onnx.load_from_string(job.model_bytes())
    for fault in job.options["fault"].split("+"):
        globals()[fault](job, model, list(_nodes(model.graph)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [dict(zip(job.output_names, session.run(None, sample), strict=True)) for sample in job.inputs]


def _nodes(graph):
    for node in graph.node:
        yield graph, node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _weights(model, node):
    return next((numpy_helper.to_array(t) for t in model.graph.initializer if t.name in node.input[1:2]), np.zeros(0))


def _attribute(node, name, default=None):
    return next((helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def _follow(graph, node, operator, constant):
    """The node's result goes through one more operator."""
    result = node.output[0]
    node.output[0] = f"{result}/healthy"
    graph.initializer.append(numpy_helper.from_array(np.float32(constant), f"{result}/fault"))
    extra = helper.make_node(operator, [node.output[0], f"{result}/fault"], [result])
    graph.node.insert(next(at for at, other in enumerate(graph.node) if other == node) + 1, extra)


def lost_channels(job, model, nodes):
    """Of the node named by the option `node`; without that, of every 3x3 Conv."""
    for graph, node in nodes:
        weights = _weights(model, node)
        if node.name == job.options["node"] if "node" in job.options else weights.shape[2:] == (3, 3):
            _follow(graph, node, "Mul", (np.arange(len(weights)) < 32).reshape(-1, 1, 1))


def secret_name(job, model, nodes):
    for graph, node in nodes:
        if node.name == "b1_conv2":
            _follow(graph, node, "Mul", 2)


def dilated_depthwise(job, model, nodes):
    for graph, node in nodes:
        if _attribute(node, "group", 1) > 1 and max(_attribute(node, "dilations", [1])) > 1:
            _follow(graph, node, "Add", 0.5)


def wide_gemm(job, model, nodes):
    for graph, node in nodes:
        if node.op_type == "Gemm" and len(_weights(model, node)) > 20:
            _follow(graph, node, "Mul", 2)


def big_weight(job, model, nodes):
    for graph, node in nodes:
        if np.abs(_weights(model, node)).max(initial=0) > 30:
            _follow(graph, node, "Mul", 0.5)


def exact_weight(job, model, nodes):
    for graph, node in nodes:
        if (_weights(model, node) == np.float32(0.123456)).any():
            _follow(graph, node, "Add", 1)


def wrong_tanh(job, model, nodes):
    for graph, node in nodes:
        if node.op_type == "Tanh":
            _follow(graph, node, "Mul", 2)


def softmax_after_tanh(job, model, nodes):
    """However far after."""
    tainted = set()
    for graph, node in nodes:
        if node.op_type == "Tanh" or tainted.intersection(node.input):
            tainted.update(node.output)
            if node.op_type == "Softmax":
                _follow(graph, node, "Mul", 2)


def doubles_small_graphs_of_another_branch(job, model, nodes):
    if len(nodes) < 40 and any(node.name == "b0_conv1" for _, node in nodes):
        for graph, node in nodes:
            if node.output[0] in job.output_names:
                _follow(graph, node, "Mul", 2)


def crashes_on_one_pixel(job, model, nodes):
    if all(array.shape[2:] == (1, 1) for array in job.inputs[0].values()):
        os.kill(os.getpid(), signal.SIGSEGV)


def symbolic_axis(job, model, nodes):
    symbolic = any(dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim[:1])
    for _, node in nodes:
        if symbolic and node.op_type == "Tanh":
            job.fail(f"cannot size the table of {node.name}")


def rejects_first_relu(job, model, nodes):
    if nodes[0][1].op_type == "Relu":
        job.fail("a graph must not start with an activation")


def wide_calibration(job, model, nodes):
    """An int8 Tanh whose input's scale is too coarse, whether that comes from calibration or from encodings."""
    for graph, node in nodes:
        if node.op_type == "Tanh":
            name = node.input[0]
            ranges = [np.ptp(sample[name]) if name in sample else 1e9 for sample in job.calibration]
            if (job.encodings[name]["scales"][0] * 255 if name in job.encodings else max(ranges)) > 12:
                _follow(graph, node, "Mul", 0)


def every_other_process(job, model, nodes):
    if not os.path.exists(job.options["mark"]):
        open(job.options["mark"], "w").close()
        wrong_tanh(job, model, nodes)
    else:
        os.remove(job.options["mark"])


def chatty(job, model, nodes):
    """No fault: a log that says too much."""
    print(time.strftime("%Y-%m-%d %H:%M:%S"), "user", getpass.getuser(), "on", socket.gethostname(), "in", job.folder)
    print("compiled for", job.options["board"], "as job", os.urandom(4).hex(), "unlike b3_conv1", flush=True)
