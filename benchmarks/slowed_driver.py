"""A driver for onnxruntime that does `slowdown` times more work on every inference."""

import time

import onnxruntime


def load(job, artefact):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(job.model, options, providers=["CPUExecutionProvider"])
    slowdown = job.options["slowdown"]

    def infer(sample):
        start = time.thread_time()
        outputs = dict(zip(job.output_names, session.run(job.output_names, sample), strict=True))
        end = start + (1 + slowdown) * (time.thread_time() - start)
        while time.thread_time() < end:
            pass
        return outputs

    return infer
