"""What kinds of node lie before each output. That settles which limits can be put on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdkdiff._core.numerics import NumberFormat, Numerics
from sdkdiff._core.outcome import Array
from sdkdiff._graph.index import subgraphs
from sdkdiff._verdict import operators
from sdkdiff._verdict.precisions import RELATIVE_NOISE
from sdkdiff._verdict.quantsim.calibration import FloatPass
from sdkdiff._verdict.quantsim.float_noise import format_of
from sdkdiff._verdict.quantsim.network import Network

_FLOAT32_NOISE = RELATIVE_NOISE[NumberFormat.FLOAT32]


@dataclass(frozen=True)
class Lineage:
    step_functions: int = 0
    """The most that lie on one path. A body counts as two, since it may hold or repeat any number."""
    chosen: bool = False
    """A node picks positions or classes."""
    quantised: bool = False
    """The toolchain quantises a node, or the model lets it."""
    requantised: bool = False
    """The model itself quantises a tensor."""
    rounding: float = _FLOAT32_NOISE
    """The relative noise of the shortest float."""
    shared_out: bool = False

    def traits(self, output: Array) -> dict[str, Any]:
        """The fields of `Noise` that follow."""
        in_float32 = not self.quantised and self.rounding == _FLOAT32_NOISE
        # Quantisation noise is too unlike from one correct quantiser to the next to be held value by value, unless a
        # tie would else excuse everything. And an accelerator requantises in integers, so its ties are not ours.
        by_value = in_float32 or not (self.requantised or (self.quantised and not self.step_functions))
        return {
            "labels": output.dtype.kind in "bOUS" or (self.chosen and output.dtype.kind != "f"),
            "quantised": self.quantised,
            "shared_out": self.shared_out,
            "discontinuous": self.step_functions > 0,
            "rounding": self.rounding if by_value else 0.0,
            # Simulated float32 noise is many times the real noise, so it tips every tie that the real noise does.
            "all_ties_seen": in_float32 and self.step_functions <= 1,
        }


def lineages(network: Network, seen: FloatPass, numerics: Numerics) -> dict[str, Lineage]:
    """By output name."""
    index, found = network.index, dict[str, Lineage]()
    for node, label, reads in zip(index.nodes, index.labels, index.reads, strict=True):
        if network.activations.isdisjoint(node.output):
            continue
        before, precision = [found.get(name, Lineage()) for name in reads], numerics.precision_of(label)
        floats = [name for name in (*reads, *node.output) if name in seen.dtypes and name in network.activations]
        steps = operators.can_jump(node) and not set(floats).isdisjoint(reads)  # Integers have no noise to tip them.
        own = NumberFormat.FLOAT32 if precision.activations.is_quantised else precision.activations
        lineage = Lineage(
            max(each.step_functions for each in before) + steps * (2 if any(subgraphs(node)) else 1),
            any(each.chosen for each in before) or (node.op_type in operators.CHOOSING and operators.can_jump(node)),
            any(each.quantised for each in before) or precision.is_quantised or node.output[0] in network.shortcuts,
            any(each.requantised for each in before) or node.op_type in operators.QUANTISING,
            max([each.rounding for each in before] + [_noise(seen.dtypes[name], own) for name in floats]),
            any(each.shared_out for each in before) or node.op_type == "Softmax",
        )
        found.update(dict.fromkeys(node.output, lineage))
    return {name: found.get(name, Lineage()) for name in network.outputs}


def _noise(dtype: np.dtype[Any], declared: NumberFormat) -> float:
    return RELATIVE_NOISE[format_of(dtype, declared)]
