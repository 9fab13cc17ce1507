"""Doubles its input, but does what the options say to the samples whose first value is in `on`."""

import os
import time

import numpy as np


def compile(job):
    _note(job, "compile")
    job.compiled = True


def load(job, artefact):
    options, count = job.options, 0
    on = {int(number) for number in options.get("on", "").split("+") if number}
    noise, seed = float(options.get("noise", 0)), int(options.get("seed", 0))

    def infer(sample):
        nonlocal count
        x, count = sample["x"], count + 1
        number, y = round(float(x.flat[0]) * 1e4), 2 * x
        _note(job, options.get("name", "infer"))
        time.sleep(float(options.get("pause", 0)))
        if noise:
            y = y + np.random.default_rng([seed, number]).uniform(-noise, noise, y.shape).astype(y.dtype)
        if (number in on and options["does"] == "crash") or count == int(options.get("dies_at", 0)):
            os.abort()
        if number in on and options["does"] == "outage" and os.path.exists(options["while"].lstrip(">")):
            job.give_up("the board is away")
        if (number in on and options["does"] == "scale") or count == int(options.get("tires_at", 0)):
            y[..., -1] *= np.float32(options.get("by", 1.01))
        if number in on and options["does"] == "reverse":
            y[..., 1:] = y[..., :0:-1].copy()
        return {"y": y}

    return infer


def _note(job, word):
    if "journal" in job.options:
        with open(job.options["journal"].lstrip(">"), "a") as journal:
            journal.write(word + "\n")
