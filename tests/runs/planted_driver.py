"""onnxruntime, with a fault planted in the models that hold the operator `on`."""

import os
import time

import onnx
import onnxruntime


def version(settings):
    return "1"


def run(job):
    if job.measuring:
        job.stage("run")
    options = job.options
    if "journal" in options:
        with open(options["journal"].removeprefix(">"), "a") as journal:
            journal.write(f"{os.getpid()}\n")
    time.sleep(options["delay"])
    nodes = onnx.load_from_string(job.model_bytes()).graph.node
    job.placement = {node.name or node.output[0]: (options["core"], "") for node in nodes}
    fault = options["fault"] if any(node.op_type == options["on"] for node in nodes) else "none"
    if fault == "refuse":
        job.refuse("no such operator")
    if fault == "raise":
        print("<img src=x onerror=alert(1)> in the log")
        raise ValueError("the compiler gave up")
    session = onnxruntime.InferenceSession(job.model)
    gain = options["gain"] if fault == "scale" else 1
    return [
        {
            name: value * gain
            for name, value in zip(job.output_names, session.run(job.output_names, sample), strict=True)
        }
        for sample in job.inputs
    ]
