"""A runtime whose costs are planted through its options. It returns its input, whatever the model."""

import os
import time

import numpy as np


def compile(job):
    with open(os.path.join(job.artefact_folder, "model.bin"), "wb") as file:
        file.write(bytes(job.options["size"]))
    time.sleep(job.options["compile_ms"] / 1000)
    if job.options["cycles"]:
        job.estimates["cycles"] = job.options["cycles"]
    return job.artefact_folder


def load(job, artefact):
    held, calls = [np.ones(job.options["megabytes"] << 20, np.uint8)], []

    def infer(sample):
        calls.append(len(held))
        if len(calls) == job.options["dies_at"]:
            os.abort()
        time.sleep(job.options["ms"] / 1000)
        return {job.output_names[0]: sample[job.input_names[0]]}

    return infer
