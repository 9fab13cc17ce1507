"""Finding out which models the toolchains can take."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, defs, helper

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import run_unjudged
from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Precision
from sdkdiff._fuzz.generate import OLDEST_OPSET, Scope
from sdkdiff._fuzz.like import Likeness
from sdkdiff._graph.edit import make_model
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.toolchain import Toolchain

NEWEST_OPSET = 25
"""The last that the rules were checked against."""


def require_any_model(toolchains: Sequence[Toolchain]) -> None:
    for toolchain in toolchains:
        if not toolchain.profile.takes_any_model:
            raise UsageError(
                f"{toolchain.name} cannot run the ONNX models that fuzz makes. "
                "To fuzz a board or another converter, put it behind command:run=PROGRAM."
            )


def scope_of(checker: Checker, sides: Sequence[Toolchain], like: Likeness) -> Scope:
    """`sides` has every toolchain in every variant."""
    newest = min(NEWEST_OPSET, defs.onnx_opset_version(), *(side.profile.max_opset or NEWEST_OPSET for side in sides))
    if newest < OLDEST_OPSET:
        raise UsageError(f"fuzz makes models of opset {OLDEST_OPSET} or later, and a toolchain stops at {newest}.")
    for side in {side.base + str(side.options.get("run", "")): side for side in sides}.values():
        newest = _newest_that_runs(checker, side, newest)
    return Scope(newest, all(side.numerics.precision is Precision.FLOAT32 for side in sides), like)


def _newest_that_runs(checker: Checker, toolchain: Toolchain, at_most: int) -> int:
    """Even a declared ceiling is tried, so that a toolchain that runs nothing is not taken for one without faults."""
    for opset in range(at_most, OLDEST_OPSET - 1, -1):
        failure = run_unjudged(checker, toolchain, _probe(opset)).failure
        if failure is None:
            return opset
    assert failure is not None
    raise UsageError(
        f"{toolchain.name} cannot run even a single Relu at any opset from {OLDEST_OPSET} to {at_most}: "
        f"{failure.status}: {failure.message}"
    )


def _probe(opset: int) -> Case:
    shape = (1, 2, 4, 4)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    model = make_model(opset, "fuzz", node=[helper.make_node("Relu", ["x"], ["y"], "relu")], input=[x], output=[y])
    sample = {"x": np.linspace(-1, 1, 32, dtype=np.float32).reshape(shape)}
    return Case("probe", Model.from_proto(model), (sample, sample))
