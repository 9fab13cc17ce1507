"""Whether two failures are the same one. A search that follows any failure ends up reporting the easiest."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.failure import FailureKind
from sdkdiff._core.status import Status, Worse
from sdkdiff._graph.index import subgraphs
from sdkdiff._verdict.verdict import Symptom

_LEAST_LIKENESS = 0.75
"""Of two messages' words. One bug's varies by an operator or a type; two bugs' share only a preamble."""
_EXIT_CODE = re.compile(r"exited with (-?\d+)")
_SIGNAL = re.compile(r"\bSIG[A-Z]+\b")
_VARYING = re.compile(r"\S*[/\\\d]\S*|'[^'\s]*'|\"[^\"\s]*\"")


@dataclass(frozen=True)
class Signature:
    """What stays of a failure whatever the size of the model and the names in it: its `FailureKind`, refined."""

    status: Status
    kind: str = ""
    """The symptom of a mismatch; else the stage, with the signal or exit code."""
    words: tuple[str, ...] = ()
    """Of an error's message."""
    worse: tuple[Worse, ...] = ()
    """How B is worse than A, where B's status alone does not show the failure."""

    @classmethod
    def of(cls, case: Case, checked: Checked) -> "Signature":
        """Of one side by itself."""
        if checked.status is Status.FLAKY:
            return cls(Status.FLAKY)  # Which of its faces was seen last is chance.
        failure = checked.outcome.failure
        kind = FailureKind.of(checked.verdict, failure.stage if failure else "").kind
        if failure is None:
            # A subgraph has no task of its own: what spoils the task shows there as wrong values.
            return cls(checked.status, Symptom.VALUES if kind == Symptom.TASK else kind)
        codes = _EXIT_CODE.findall(failure.message)
        kind = " ".join([kind, *_SIGNAL.findall(failure.message)[:1], *codes[:1]])
        if checked.status in (Status.CRASH, Status.TIMEOUT):
            return cls(checked.status, kind)
        # A program's exit code says little, and its last words say the rest.
        last_words = checked.outcome.log.strip().rpartition("\n")[2] if codes else ""
        return cls(checked.status, kind, _lasting_words(last_words or failure.message, case))

    def matches(self, other: "Signature") -> bool:
        if self.worse or other.worse:
            return not set(self.worse).isdisjoint(other.worse)
        if (self.status, self.kind) != (other.status, other.kind):
            return False
        return difflib.SequenceMatcher(None, self.words, other.words, autojunk=False).ratio() >= _LEAST_LIKENESS


def _lasting_words(message: str, case: Case) -> tuple[str, ...]:
    names = set(_names_in(case.model.index.graph))
    words = re.findall(r"[A-Za-z_]\w*", _VARYING.sub(" ", re.sub(r"[()\[\]{},:;=]", " ", message)))
    # A message may list the nodes, or name whichever comes first.
    return tuple(dict.fromkeys(word for word in words if word not in names))


def _names_in(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield from (node.name, *node.input, *node.output)
        for inner in subgraphs(node):
            yield from _names_in(inner)
