"""A driver as the first release documented it, less the other forms of the model that CHANGELOG.md replaces."""

import os
import sys

import onnx
import onnxruntime


def version(settings):
    return settings["release"]


def run(job):
    if ending := job.options.get("ending"):
        getattr(job, ending)("as asked")
    job.stage("compile")
    assert onnx.load(job.model_file()).graph == onnx.load_from_string(job.model_bytes()).graph
    assert (job.encodings, job.is_quantised, os.path.isdir(job.folder)) == ({}, False, True)
    assert (list(job.calibration[0]), list(job.declared_outputs())) == (job.input_names, job.output_names)
    assert (job.words("flags"), job.key_values("pairs")) == (["-a", "-b"], {"k": "v"})
    assert (sorted(job.pinned), job.vendor_options["flags"]) == (["flags", "pairs"], "-a -b")
    assert (job.call([sys.executable, "-c", ""]), job.capture(["echo", "hello"])) == (0, (0, "hello\n"))
    job.placement.update({node["label"]: ("NPU", "") for node in job.nodes})
    job.numerics["node_precisions"] = {job.nodes[0]["label"]: "float16"}
    job.notes.append("a note")
    job.facts.append("a fact")
    job.stage("run")
    session = onnxruntime.InferenceSession(job.model)
    return [dict(zip(job.output_names, session.run(job.output_names, sample), strict=True)) for sample in job.inputs]
