"""Outcomes made by hand, for the verdict's tests."""

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.outcome import Outcome
from tests.helpers import case_of, model_from_text, normal


def outcome_of(samples, precision="float32", **numerics):
    return Outcome(tuple(samples), numerics=Numerics(Precision(precision), **numerics))


def changed(samples, change, name="y"):
    """The samples with one output replaced by `change` of a copy of it."""
    return [{**sample, name: np.asarray(change(sample[name].copy()))} for sample in samples]


def judged(checker, case, change=lambda y: y, precision="float32", name="y", **numerics):
    """The verdict on the right outputs after `change`."""
    samples = changed(checker.reference.computed(case), change, name)
    return checker.judge.judge(case, outcome_of(samples, precision, **numerics))


def with_value(index, value):
    def change(array):
        array[index] = value
        return array

    return change


def on_grid(array, bits=8):
    step = np.abs(array).max() / (2 ** (bits - 1) - 1)
    return (np.rint(array / step) * step).astype(array.dtype)


def conv_model(seed=0):
    return model_from_text(
        """net (float[1,3,8,8] x) => (float[1,8,8,8] y) {
        [first] a = Conv <pads = [1,1,1,1]> (x, w1, b1)
        [relu] b = Relu (a)
        [second] y = Conv (b, w2) }""",
        w1=normal(8, 3, 3, 3, seed=seed, scale=0.2),
        b1=normal(8, seed=seed + 1, scale=0.3),
        w2=normal(8, 8, 1, 1, seed=seed + 2, scale=0.4),
    )


def conv_case(**fields):
    return case_of(conv_model(), **fields)


def detector(ending="y = Identity (joined)", *, pixels=320, classes=3, anchors=64, samples=None, **constants):
    """Boxes and scores in one output, as most detectors have them. Few of the scores are high."""
    graph = f"""net (float[1,8,{anchors}] x) => (float[] y) {{
        [box] b = Conv (x, wb) [unit] u = Sigmoid (b) [stride] boxes = Mul (u, pixels)
        [class] c = Conv (x, wc, bias) [score] scores = Sigmoid (c)
        [head] joined = Concat <axis = 1> (boxes, scores) {ending} }}"""
    weights = {"wb": normal(4, 8, 1, seed=1, scale=0.5), "wc": normal(classes, 8, 1, seed=2, scale=0.7)}
    model = model_from_text(graph, pixels=np.float32(pixels), bias=np.full(classes, -3, "f"), **weights, **constants)
    return case_of(model, 4) if samples is None else Case("toy", model, samples)
