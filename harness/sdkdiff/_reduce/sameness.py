"""Whether two failures are the same one. A reducer that follows any failure ends up reporting the easiest."""

import difflib
import re
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked
from sdkdiff._core.status import Status
from sdkdiff._reduce.operands import all_nodes
from sdkdiff._verdict.verdict import Symptom

_LEAST_LIKENESS = 0.75
_EXIT_CODE = re.compile(r"exited with (-?\d+)")
_SIGNAL = re.compile(r"\bSIG[A-Z]+\b")
_VARYING = re.compile(r"\S*[/\\\d]\S*|'[^'\s]*'|\"[^\"\s]*\"")


@dataclass(frozen=True)
class Signature:
    """What stays of a failure whatever the size of the model and the names in it."""

    status: Status
    kind: str = ""
    """The symptom of a mismatch; else the stage, with the signal or exit code."""
    words: tuple[str, ...] = ()
    """Of an error's message."""

    @classmethod
    def of(cls, case: Case, checked: Checked) -> "Signature":
        failure, symptom = checked.outcome.failure, checked.verdict.symptom
        if failure is None:
            # A piece has no task of its own: what spoils the task shows there as wrong values.
            return cls(checked.status, (Symptom.VALUES if symptom is Symptom.TASK else symptom) or "")
        codes = _EXIT_CODE.findall(failure.message)
        kind = " ".join([failure.stage, *_SIGNAL.findall(failure.message)[:1], *codes[:1]])
        if checked.status in (Status.CRASH, Status.TIMEOUT):
            return cls(checked.status, kind)
        # A program's exit code says little, and its last words say the rest.
        last_words = checked.outcome.log.strip().rpartition("\n")[2] if codes else ""
        return cls(checked.status, kind, _lasting_words(last_words or failure.message, case))

    def matches(self, other: "Signature") -> bool:
        if (self.status, self.kind) != (other.status, other.kind):
            return False
        return difflib.SequenceMatcher(None, self.words, other.words, autojunk=False).ratio() >= _LEAST_LIKENESS


def _lasting_words(message: str, case: Case) -> tuple[str, ...]:
    nodes = all_nodes(case.model.proto.graph)
    names = {name for node in nodes for name in (node.name, *node.input, *node.output)}
    words = re.findall(r"[A-Za-z_]\w*", _VARYING.sub(" ", re.sub(r"[()\[\]{},:;=]", " ", message)))
    # A message may list the nodes, or name whichever comes first.
    return tuple(dict.fromkeys(word for word in words if word not in names))
