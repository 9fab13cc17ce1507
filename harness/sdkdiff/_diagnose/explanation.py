"""What `explain` finds: where a failure or a drift comes from, whose fault it is, and its form in explain.json."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Change, Status, Worse
from sdkdiff._diagnose.layers import LayerDifference, LayerError
from sdkdiff._diagnose.patterns import Pattern
from sdkdiff._diagnose.trials import Knob, Trial, with_items
from sdkdiff._toolchains.toolchain import Toolchain

Border = Literal["input", "output", "inner"]

CLEARLY_WRONG = 1.5
"""As a multiple of the budget. Among hundreds of healthy layers, one may just miss it."""
EXPLAIN_FORMAT = 1


@dataclass(frozen=True)
class Fault:
    positions: tuple[int, ...]
    pattern: Pattern
    confirmed: bool = True
    """These nodes fail when cut out and run on the reference's activations."""


@dataclass(frozen=True)
class Location:
    faults: tuple[Fault, ...] = ()
    border: Border | None = None
    """The partition boundary on which tensors are damaged: on their way in, out, or from one core to another."""
    layers: tuple[LayerError, ...] = ()
    notes: tuple[str, ...] = ()
    harmless_facts: frozenset[str] = frozenset()
    """What B said about runs of subgraphs that passed."""
    fused_away: tuple[int, ...] = ()
    """Nodes that fail when cut out, but that B does not run as such in the model."""
    differences: tuple[LayerDifference, ...] = ()

    def noted(self, *notes: str) -> "Location":
        return replace(self, notes=(*self.notes, *notes))


def faults_in_place(layers: Sequence[LayerError]) -> list[Fault]:
    """The layers whose own error is too large, where cutting them out is not possible or does not show it."""
    threshold = threshold_among([layer.own_ratio or 0 for layer in layers])
    return [
        Fault(layer.positions, layer.pattern, confirmed=False)
        for layer in layers
        if layer.pattern and (layer.own_ratio or 0) >= threshold
    ]


def threshold_among(ratios: Sequence[float]) -> float:
    """Where something must be at fault and nothing is clearly wrong, the worst is taken."""
    return min(CLEARLY_WRONG, max(ratios, default=0))


class NothingFails(UsageError):
    """There is no failure to explain or to bisect."""


class Blame(StrEnum):
    MODEL = "model"
    CALIBRATION = "calibration"
    PRECISION = "precision"
    SDK = "SDK"
    NONE = "none"
    """A drift: B differs from A, and is no worse."""


@dataclass(frozen=True)
class NamedFault:
    """Nodes that fail together, and no longer if any one of them is taken away."""

    nodes: tuple[str, ...]
    operators: tuple[str, ...]
    pattern: Pattern
    confirmed: bool
    """By running these nodes cut out. If not, they only look wrong where they stand."""


@dataclass(frozen=True)
class Explanation:
    """It holds no tensors."""

    case: str
    a: Toolchain | None
    b: Toolchain
    status: Status
    reason: str
    blame: Blame
    cause: str
    """A few words that are the same for all cases with the same cause: no node names, sizes or values."""
    pattern: str
    runs: int
    faults: tuple[NamedFault, ...] = ()
    border: str | None = None
    """`input`, `output` or `inner`, when tensors are damaged on their way in, out, or from one core to another."""
    facts: tuple[str, ...] = ()
    """What B says about its run when it fails, and no longer says when it is mended."""
    best_trial: Trial | None = None
    """The workaround."""
    trials: tuple[Trial, ...] = ()
    """B as given comes first."""
    widen: tuple[str, ...] = ()
    """The nodes to move to 16 bits, when precision is to blame."""
    layers: tuple[LayerError, ...] = ()
    notes: tuple[str, ...] = ()
    headline: str = ""
    """B's status, or the change where that says more."""
    change: Change | None = None
    worse: tuple[Worse, ...] = ()
    difference: float | None = None
    """The RMS of B - A over the RMS of A, for the worst output."""
    differences: tuple[LayerDifference, ...] = ()

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node for fault in self.faults for node in fault.nodes)) or self.widen

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(operator for fault in self.faults for operator in fault.operators))

    @property
    def workaround(self) -> str | None:
        """The name of a toolchain that was seen to pass the case."""
        return self.best_trial.toolchain.name if self.best_trial else None

    @property
    def passes(self) -> tuple[str, ...]:
        """The optimiser passes whose turning off gets round it."""
        return guilty_passes(self.b, self.best_trial)

    def to_data(self) -> dict[str, Any]:
        return {
            "format": EXPLAIN_FORMAT,
            "case": self.case,
            "a": self.a and self.a.name,
            "b": self.b.name,
            "emulated": self.b.emulated,
            "status": self.status,
            "change": self.change,
            "worse": self.worse,
            "difference": _rounded(self.difference),
            "reason": self.reason,
            "blame": self.blame,
            "cause": self.cause,
            "nodes": self.nodes,
            "operators": self.operators,
            "pattern": self.pattern,
            "workaround": self.workaround,
            "workaround_options": self.best_trial and self.best_trial.vendor_options,
            "runs": self.runs,
            "faults": [_fault_data(fault) for fault in self.faults],
            "border": self.border,
            "facts": self.facts,
            "passes": self.passes,
            "widen": self.widen,
            "ladder": [_trial_data(trial) for trial in self.trials],
            "layers": [_layer_data(layer) for layer in self.layers],
            "differences": [{**vars(row), "difference": _rounded(row.difference)} for row in self.differences],
            "notes": self.notes,
        }


def guilty_passes(b: Toolchain, workaround: Trial | None) -> tuple[str, ...]:
    if not workaround or workaround.knob is not Knob.PASSES:
        return ()
    ((option, names),) = workaround.changes.items()
    return (
        tuple(sorted(name for name in names if name not in with_items(b, option))) if isinstance(names, tuple) else ()
    )


def _fault_data(fault: NamedFault) -> dict[str, Any]:
    return {
        "nodes": fault.nodes,
        "operators": fault.operators,
        "pattern": fault.pattern.text,
        "kind": fault.pattern.kind,
        "confirmed": fault.confirmed,
    }


def _trial_data(trial: Trial) -> dict[str, Any]:
    return {
        "step": trial.knob,
        "options": trial.vendor_options,
        "toolchain": trial.toolchain.name,
        "status_a": trial.status_a,
        "status_b": trial.status,
        "cures": trial.works_around,
        "offloaded": trial.offloaded,
        "score": trial.score,
    }


def _layer_data(layer: LayerError) -> dict[str, Any]:
    numbers = {"accumulated": layer.accumulated, "own": layer.own, "own_ratio": layer.own_ratio}
    names = {"node": layer.node, "operator": layer.operator, "tensor": layer.tensor, "core": layer.core}
    return {**names, **{key: _rounded(value) for key, value in numbers.items()}, "suspect": layer.suspect}


def _rounded(number: float | None) -> float | None:
    """JSON has no infinity."""
    return float(f"{number:.4g}") if number is not None and math.isfinite(number) else None
