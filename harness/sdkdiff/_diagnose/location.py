"""Where in a model a failure or a drift comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sdkdiff._diagnose.layers import LayerDifference, LayerError
from sdkdiff._diagnose.patterns import Pattern

Border = Literal["input", "output", "inner"]

CLEARLY_WRONG = 1.5
"""As a multiple of the budget. Among hundreds of healthy layers, one may just miss it."""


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
