"""Whose fault it is when B computes the graph as well as its precision allows, and yet the case fails."""

import dataclasses
from collections.abc import Sequence

from sdkdiff._check.oracle import Oracle
from sdkdiff._core.numerics import Precision
from sdkdiff._diagnose.explanation import Blame
from sdkdiff._diagnose.layers import LayerError
from sdkdiff._diagnose.trials import Knob, Trial

_NOISIEST_NAMED = 3


def blame_without_a_fault(oracle: Oracle, trials: Sequence[Trial], *, may_run: bool) -> tuple[Blame, tuple[str, ...]]:
    """With the notes that go with it."""
    if any(trial.works_around and trial.knob is Knob.CALIBRATION for trial in trials):
        return Blame.CALIBRATION, ()
    calibrates = trials[0].precision.is_fixed_point and oracle.b.profile.takes_any_model and oracle.case.calibration
    if may_run and calibrates and oracle.ask(dataclasses.replace(oracle.case, calibration=())).gone:
        return Blame.CALIBRATION, (
            "It passes when calibrated on its own inputs: use calibration samples more like them.",
        )
    on_cpu = oracle.checker.settings.policy.reference or oracle.reference.toolchain
    return Blame.PRECISION if oracle.status_on(on_cpu).passing else Blame.MODEL, ()


def layers_to_widen(
    layers: Sequence[LayerError], start: Trial, best: Trial | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The nodes whose move to 16 bits was seen to get round it, or else a note on those to try first."""
    if best and best.knob is Knob.WIDEN:
        names = best.changes[start.toolchain.profile.diagnosis.widen_nodes]
        return tuple(layer.node for layer in layers if isinstance(names, tuple) and layer.tensor in names), ()
    listed = ", ".join(layer.node for layer in noisiest_first(layers)[:_NOISIEST_NAMED])
    if listed and start.precision is Precision.INT8:
        return (), (f"The layers that add most noise, and so the first to try at 16 bits: {listed}.",)
    return (), ()


def noisiest_first(layers: Sequence[LayerError]) -> list[LayerError]:
    return sorted((layer for layer in layers if layer.own), key=lambda layer: -(layer.own or 0))
