"""onnxruntime, posing as an accelerator that treats operators as its options say."""

import os
import signal

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def run(job):
    model = onnx.load_from_string(job.model_bytes())
    listed = {name: str(job.options.get(name, "")).split("+") for name in ("wrong", "crash", "refuse", "host")}
    nodes = []
    for node in model.graph.node:
        if node.op_type in listed["crash"]:
            os.kill(os.getpid(), signal.SIGSEGV)
        if node.op_type in listed["refuse"]:
            job.refuse(f"no kernel for {node.op_type}")
        job.placement[node.name or node.output[0]] = ("CPU" if node.op_type in listed["host"] else "NPU", "")
        nodes.append(node)
        if node.op_type in listed["wrong"]:
            result, node.output[0] = node.output[0], f"{node.output[0]}/healthy"
            model.graph.initializer.append(numpy_helper.from_array(np.float32(1.5), f"{result}/fault"))
            nodes.append(helper.make_node("Mul", [node.output[0], f"{result}/fault"], [result]))
    graph = helper.make_graph(nodes, "g", model.graph.input, model.graph.output, model.graph.initializer)
    model.graph.CopyFrom(graph)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def outputs(sample):
        is_lost = any(array.max() > float(job.options.get("above", "inf")) for array in sample.values())
        return [np.zeros_like(array) if is_lost else array for array in session.run(None, sample)]

    return [dict(zip(job.output_names, outputs(sample), strict=True)) for sample in job.inputs]
