"""The shape of a fault in a graph: enough to recognise it in another model without explaining that one too."""

from collections.abc import Collection
from dataclasses import dataclass

from onnx import TensorProto

from sdkdiff._fuzz.bystanders import STAND_INS
from sdkdiff._graph.model import Model
from sdkdiff._graph.qdq_groups import QUANTISERS

_WIDE_CODES = (TensorProto.INT16, TensorProto.UINT16)


@dataclass(frozen=True)
class Footprint:
    operators: frozenset[str]
    edges: frozenset[tuple[str, str]]
    """Pairs of operators of which the second reads the first."""
    wide_codes: bool = False
    """It quantises to 16 bits, for which toolchains have other code than for 8."""

    @classmethod
    def of(cls, model: Model, labels: Collection[str] = ()) -> "Footprint":
        """Of the nodes with these labels, or of all."""
        index = model.index
        if not set(index.labels).isdisjoint(STAND_INS):
            labels = set(index.labels).difference(STAND_INS)
        chosen = {
            at: node.op_type
            for at, node in enumerate(index.nodes)
            if node.op_type != "Constant" and (not labels or index.labels[at] in labels)
        }
        sources = ((index.producer.get(name, -1), op) for at, op in chosen.items() for name in index.reads[at])
        edges = frozenset((chosen[at], op) for at, op in sources if at in chosen)
        types = {name: tensor.data_type for name, tensor in index.initializers.items()}
        types.update(
            (node.output[0], node.attribute[0].t.data_type) for node in index.nodes if node.op_type == "Constant"
        )
        operands = (name for at, op in chosen.items() if op in QUANTISERS for name in index.reads[at])
        return cls(frozenset(chosen.values()), edges, any(types.get(name) in _WIDE_CODES for name in operands))

    def within(self, other: "Footprint") -> bool:
        return self.operators <= other.operators and self.edges <= other.edges and self.wide_codes <= other.wide_codes
