"""All that a family tells the engine."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from sdkdiff._emulator.features import OperatorTable
from sdkdiff._emulator.graph import Node
from sdkdiff._emulator.scheme import Scheme


@dataclass(frozen=True, kw_only=True)
class Target:
    host: str
    accelerator: str
    chip: str = ""
    scheme: Scheme
    operators: OperatorTable
    max_rank: int
    denial: Callable[[Node], str] = lambda node: ""
    """Why the user's options keep a node on the host, or nothing."""
    max_subgraphs: int | None = None
    lone_clip: bool = True
    """A Clip can be a layer of its own, and not only the limits of the layer before it."""
    host_converts_inputs: bool = True
    host_converts_outputs: bool = True
    in_float: bool = False
    """Nodes are placed as usual, but computed in float."""
    frames: int | None = None
    wide_outputs: Collection[str] = ()
    """The names of the layers that get 16-bit outputs and weights."""
    wide_weights: Collection[str] = ()
    latency_factor: float = 0.0
    """Above 1, layers are widened to 16 bits for as long as the estimated latency stays within this factor."""
    errata: Sequence[str] = ()
    """Names of mechanisms in `errata.py`."""
