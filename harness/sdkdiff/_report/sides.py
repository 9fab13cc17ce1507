"""Toolchains' names can be a line long, so a report gives each once and then calls it by a mark."""

from dataclasses import dataclass

from sdkdiff._runs.records import Header, RunRecord
from sdkdiff._runs.steps import Step


@dataclass(frozen=True)
class Sides:
    header: Header

    @property
    def is_pair(self) -> bool:
        return len(self.header.sides) == 2 and len(self.header.variants) == 1

    @property
    def is_matrix(self) -> bool:
        return len(self.header.sides) > 1 and not self.is_pair

    @property
    def marks(self) -> list[str]:
        """A matrix has numbers, since the reasons call the two sides of any pair A and B."""
        count = len(self.header.sides)
        return [f"({number + 1})" for number in range(count)] if self.is_matrix else ["A", "B"][-count:]

    @property
    def named(self) -> list[tuple[str, str]]:
        return [
            (mark, f"{side.label} with {', '.join(side.choices)}" if side.choices else side.label)
            for mark, side in zip(self.marks, self.header.sides, strict=True)
        ]

    def mark(self, run: RunRecord) -> str:
        return self.marks[run.side]

    def pair(self, step: Step) -> str:
        """Empty where there is only one."""
        return " → ".join(map(self.mark, step.sides)) if self.is_matrix else ""
