"""When two faults count as one finding: when they share a guilty pass, or have the same operators at fault."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._core.status import Status
from sdkdiff._diagnose.explanation import Explanation
from sdkdiff._fuzz.bystanders import STAND_INS
from sdkdiff._fuzz.footprint import Footprint
from sdkdiff._fuzz.trial import Suspect
from sdkdiff._graph.qdq_groups import QUANTISERS


@dataclass(frozen=True)
class Cause:
    text: str
    culprits: frozenset[str]

    @classmethod
    def of(cls, suspect: Suspect, explanation: Explanation | None) -> "Cause":
        status, model = suspect.failed.status, suspect.case.model
        if not explanation:
            return cls(f"unexplained {status}", frozenset([status]))
        if not blames_operators(explanation):
            return cls(explanation.cause, frozenset(explanation.passes or [explanation.cause]))
        index = model.index
        row = [node.op_type for node in index.nodes if node.op_type != "Constant" and node.name not in STAND_INS]
        if set(row).issubset(QUANTISERS):
            words = "16-bit " * Footprint.of(model).wide_codes + " + ".join(row)
            failure = "wrong result from" if status is Status.MISMATCH else f"{status} in"
            return cls(f"{failure} {words}", frozenset([words]))
        return cls(explanation.cause, frozenset(_group(fault.operators) for fault in explanation.faults))

    def overlaps(self, other: "Cause") -> bool:
        return not self.culprits.isdisjoint(other.culprits)


def blames_operators(explanation: Explanation) -> bool:
    """Rather than an optimiser pass, or a border between cores."""
    return bool(explanation.faults and not (explanation.passes or explanation.facts or explanation.border))


def _group(operators: Sequence[str]) -> str:
    return " + ".join(sorted(set(operators).difference(QUANTISERS) or set(operators)))
