"""The shape of a fault in a graph: enough to recognise it in another model without explaining that one too."""

from collections.abc import Collection
from dataclasses import dataclass

from sdkdiff._graph.model import Model


@dataclass(frozen=True)
class Footprint:
    operators: frozenset[str]
    edges: frozenset[tuple[str, str]]
    """Pairs of operators of which the second reads the first."""

    @classmethod
    def of(cls, model: Model, labels: Collection[str] = ()) -> "Footprint":
        """Of the nodes with these labels, or of all."""
        index = model.index
        chosen = {
            at: node.op_type
            for at, node in enumerate(index.nodes)
            if node.op_type != "Constant" and (not labels or index.labels[at] in labels)
        }
        sources = ((index.producer.get(name, -1), op) for at, op in chosen.items() for name in index.reads[at])
        return cls(frozenset(chosen.values()), frozenset((chosen[at], op) for at, op in sources if at in chosen))

    def within(self, other: "Footprint") -> bool:
        return self.operators <= other.operators and self.edges <= other.edges
