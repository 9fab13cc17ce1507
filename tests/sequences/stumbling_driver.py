"""The benchmark's driver, which can also give out after many calls, or be slow on single tokens."""

import itertools
import time

from benchmarks.sequences import looping_driver


def load(job, artefact):
    infer, calls, settings = looping_driver.load(job, artefact), itertools.count(), job.settings

    def stumbling(sample):
        if next(calls) == settings.get("gives_out_at"):
            raise RuntimeError("out of handles")
        if "decode_seconds" in settings:
            until = time.thread_time() + (settings["decode_seconds"] if sample["input_ids"].size == 1 else 0.02)
            while time.thread_time() < until:
                pass
        return infer(sample)

    return stumbling
