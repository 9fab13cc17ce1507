"""What kind of failure a run shows, and which of two is the graver."""

from dataclasses import dataclass

from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._verdict.verdict import Symptom, Verdict

COLLAPSED = "collapsed"
"""Wrong values that are all zeros or constant."""

_FROM_MILDEST = (
    (Symptom.VALUES, Symptom.TASK),
    (COLLAPSED, Symptom.SHAPE, Symptom.TYPE),
    (Symptom.NOT_FINITE,),
    (Symptom.MISSING,),
    (Status.UNSUPPORTED, Status.ERROR),
    (Status.CRASH, Status.TIMEOUT),
)
_GRAVITY: dict[str, int] = {kind: rank for rank, kinds in enumerate(_FROM_MILDEST, 1) for kind in kinds}


@dataclass(frozen=True)
class FailureKind:
    """Two failures are of one kind if these are equal."""

    status: Status
    kind: str = ""
    """The symptom of a mismatch, or else the stage at which the run ended."""

    @classmethod
    def of(cls, verdict: Verdict, stage: str) -> "FailureKind":
        return cls(verdict.status, str(verdict.symptom or stage))

    def __str__(self) -> str:
        return f"{self.status} ({self.kind})" if self.kind else str(self.status)


def symptom_of(verdict: Verdict) -> str:
    """The gravest among all outputs. Empty unless it is a mismatch."""
    kinds = [output_symptom(verdict, name) for name in verdict.outputs]
    return max((str(verdict.symptom), *kinds), key=gravity) if verdict.symptom else ""


def output_symptom(verdict: Verdict, name: str) -> str:
    output = verdict.outputs.get(name)
    if output is None or output.symptom is None:
        return ""
    return COLLAPSED if output.collapsed and output.symptom is Symptom.VALUES else str(output.symptom)


def gravity_of(verdict: Verdict, outcome: Outcome) -> int:
    return gravity(outcome.failure.status if outcome.failure else symptom_of(verdict))


def gravity(kind: str) -> int:
    """Of a symptom, or of the status of a run that gave no outputs. 0 for anything else."""
    return _GRAVITY.get(kind, 0)
