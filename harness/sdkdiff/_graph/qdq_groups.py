"""Which quantisers of a QDQ model belong with which operator.

An SDK compiles DequantizeLinear, an operator, perhaps its activation, and QuantizeLinear as one integer kernel. A cut
through such a group would have it compile a float or hybrid form that the model does not contain.
"""

from collections.abc import Iterable
from functools import cached_property

from sdkdiff._graph.cut import Region, region_of
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.topology import consumers, producers

QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
_FOLDED_INTO_A_RANGE = ("Clip", "Relu")


class QdqGroups:
    def __init__(self, index: GraphIndex) -> None:
        self._index = index

    @cached_property
    def attached(self) -> frozenset[int]:
        """The nodes that are no layer of their own. A float model has none."""
        index = self._index
        quantisers = {node for node in index.live_nodes if index.nodes[node].op_type in QUANTISERS}

        def is_folded(node: int) -> bool:
            before, after = producers(index, node), consumers(index, node)
            follows_a_layer = len(before) == 1 and before[0] not in quantisers and len(consumers(index, before[0])) == 1
            return follows_a_layer and bool(after) and quantisers.issuperset(after)

        activations = (node for node in index.live_nodes if index.nodes[node].op_type in _FOLDED_INTO_A_RANGE)
        return frozenset(quantisers.union(filter(is_folded, activations)) if quantisers else ())

    def region(self, layers: Iterable[int]) -> Region:
        """The layers with the quantisers on both sides, so neighbouring regions share those between them."""
        index, own = self._index, list(layers)
        for node in own:
            own += [after for after in consumers(index, node) if after in self.attached and after not in own]
        nodes = list(own)
        for node in nodes:
            nodes += [
                before
                for before in producers(index, node)
                if index.nodes[before].op_type in QUANTISERS and before not in nodes
            ]
        outputs = [name for name in region_of(index, nodes).outputs if index.producer[name] in own]
        return region_of(index, nodes, outputs)


def with_quantisers(index: GraphIndex, nodes: Iterable[int]) -> list[int]:
    """With just the DequantizeLinear before and the QuantizeLinear after each: the least that is an integer kernel."""
    chosen = set(nodes)
    before = {index.producer[name] for node in chosen for name in index.reads[node] if name in index.producer}
    after = {reader for node in chosen for reader in consumers(index, node)}
    chosen.update(node for node in before if index.nodes[node].op_type == "DequantizeLinear")
    chosen.update(node for node in after if index.nodes[node].op_type == "QuantizeLinear")
    return sorted(chosen)
