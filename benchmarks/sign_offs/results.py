"""A row's truth beside sdkdiff's answer, the mistakes that follow, and the file that keeps them."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from benchmarks.sign_offs import answers, truth
from benchmarks.sign_offs.answers import Answer
from benchmarks.sign_offs.truth import Truth

PEER_COSINE = 0.99


@dataclass(frozen=True)
class Result:
    half: str
    network: str
    kind: str
    name: str
    truth: Truth
    answer: Answer | None
    """None if only the truth was asked for."""

    @property
    def accidental_pass(self) -> bool:
        return self.answer.exit_code == 0 and self.truth.verdict != truth.OK

    @property
    def false_alarm(self) -> bool:
        if self.answer.verdict == answers.DO_NOT_SHIP:
            return self.truth.verdict != truth.WORSE
        return self.answer.verdict == answers.ALREADY_WRONG and self.truth.verdict == truth.OK

    @property
    def needless_doubt(self) -> bool:
        both_ran = self.truth.a is not None and self.truth.b is not None
        return self.answer.verdict == answers.CANNOT_TELL and both_ran and self.answer.offloaded

    @property
    def right(self) -> bool:
        expected = {
            truth.OK: (answers.OK_TO_SHIP, 0),
            truth.WORSE: (answers.DO_NOT_SHIP, 1),
            truth.ALREADY_WRONG: (answers.ALREADY_WRONG, 2),
        }
        return (self.answer.verdict, self.answer.exit_code) == expected[self.truth.verdict]

    @property
    def peer_passes(self) -> bool:
        return self.truth.cosine is not None and self.truth.cosine >= PEER_COSINE


def append(path: Path, result: Result) -> None:
    with path.open("a") as file:
        print(json.dumps(dataclasses.asdict(result)), file=file)


def read(path: Path) -> dict[tuple[str, str], Result]:
    """By network and name. A row that was run again replaces the earlier one."""
    results = {}
    for fields in map(json.loads, path.read_text().splitlines() if path.exists() else ()):
        result = Result(**fields | {"truth": Truth(**fields["truth"]), "answer": Answer(**fields["answer"])})
        results[result.network, result.name] = result
    return results
