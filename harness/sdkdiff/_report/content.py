"""What the reports say, in words and text tables. Each format only lays it out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sdkdiff._cases.case import FROM_METADATA, MADE_UP_INPUTS, NOT_CHECKED, NOT_USED
from sdkdiff._core.status import Change
from sdkdiff._core.textfiles import first_and_more
from sdkdiff._report import answer
from sdkdiff._report.advice import CauseText, cause_text, wrong_text
from sdkdiff._report.answer import Rated, rated_models, rated_pairs
from sdkdiff._report.formats import Sides, TextTable, counted, number
from sdkdiff._report.model_table import costs_by_case, margin_table, model_table, scores_by_case
from sdkdiff._report.steps import step_lines
from sdkdiff._runs.causes import CauseGroup, causes, urgency
from sdkdiff._runs.decision import Rating, RunStep, case_names
from sdkdiff._runs.run import Run, ShipAnswer
from sdkdiff._runs.tables import Tables


@dataclass(frozen=True)
class Content:
    tables: Tables

    @property
    def run(self) -> Run:
        return self.tables.run

    @property
    def sides(self) -> Sides:
        return Sides(self.run.header)

    @cached_property
    def models(self) -> list[Rated]:
        return rated_models(self.run)

    @cached_property
    def pairs(self) -> list[Rated]:
        return rated_pairs(self.run) if self.sides.is_matrix else self.models

    @cached_property
    def causes(self) -> list[CauseGroup]:
        return causes(self.run)

    @cached_property
    def conclusion(self) -> str:
        return answer.conclusion(self.run, self.models)

    @property
    def light(self) -> str:
        return {ShipAnswer.DO_NOT_SHIP: "red", ShipAnswer.OK: "green"}.get(self.run.answer, "yellow")

    @property
    def tallies(self) -> list[str]:
        return answer.tallies(self.pairs, self.sides)

    @cached_property
    def context(self) -> list[str]:
        """What the counts do not show: the cases that are left out, how the sides differ, and changed text."""
        about_sides = (answer.precisions, answer.fallbacks, answer.reproductions, step_lines)
        lines = (line for about in about_sides for line in about(self.run, self.sides))
        return [*answer.counted_apart(self.models, self.sides), *lines]

    @cached_property
    def already_wrong(self) -> list[CauseText]:
        """By root cause, the new first."""
        groups: dict[tuple[Rating, str], list[Rated]] = defaultdict(list)
        for each in self.pairs:
            if each.rating in (Rating.WRONG, Rating.KNOWN_WRONG):
                cause = each.lead.run.root_cause
                groups[each.rating, cause.title if cause else each.decision.reason].append(each)
        return [wrong_text(self.run, groups[key]) for key in sorted(groups, key=lambda it: (it[0], -len(groups[it])))]

    @cached_property
    def not_checked(self) -> list[str]:
        return answer.not_checked(self.run, self.pairs, self.sides)

    @property
    def causes_title(self) -> str:
        return f"{'Regressions' if any(step.before for step in self.run.troubles) else 'Failures'} by cause"

    def cause_texts(self, most: int) -> list[CauseText]:
        return [cause_text(self.run, cause) for cause in self.causes[:most]]

    @property
    def from_cache(self) -> list[str]:
        cached = sum(step.run.cached for step in self.run.steps)
        return [f"{cached:,} of {counted(len(self.run.steps), 'result')} came from the cache."] if cached else []

    @property
    def provenance(self) -> str:
        header = self.run.header
        versions = [
            f"{mark} reported version {side.sdk_version}. "
            for mark, side in zip(self.sides.marks, header.sides, strict=True)
            if side.sdk_version and not side.emulated
        ]
        return f"{''.join(versions)}Reference: stored outputs, else {header.reference}. CPU: {header.cpu}."

    @cached_property
    def notes(self) -> list[str]:
        """Each note once, with where it applies: what was given in vain, what was assumed, then the commonest."""
        noted: dict[str, list[RunStep]] = {}
        for step in self.run.steps:
            for note in step.notes:
                if note != MADE_UP_INPUTS and not note.startswith(NOT_CHECKED):  # `not_checked` has those.
                    noted.setdefault(note, []).append(step)
        ranked = sorted(noted, key=lambda it: (not it.startswith(NOT_USED), FROM_METADATA not in it, -len(noted[it])))
        return [f"{self._whom(noted[note])}: {note}" for note in ranked]

    @property
    def unused(self) -> list[str]:
        """The notes about what the user gave that had no effect."""
        return [note for note in self.notes if f": {NOT_USED}" in note]

    @property
    def gaps(self) -> list[str]:
        """Every model that was not compared in some variant, with the reason, unless `not_checked` has that."""
        untold = ((step, each) for step, each in self.run.decided if each.gap or each.rating is Rating.APART)
        lines = dict.fromkeys(f"{step.case.name}: {each.reason}" for step, each in untold)
        return [line for line in lines if line not in self.not_checked]

    @property
    def fixed(self) -> list[str]:
        steps = (step for step in self.run.steps if step.change is Change.FIXED)
        return list(dict.fromkeys(f"{self._whom([step], sides=self.sides.is_matrix)} {step.remark}" for step in steps))

    @property
    def no_longer_failing(self) -> list[str]:
        return [f"{self._whom([step])} is listed as known but no longer fails." for step in self.run.no_longer_failing]

    @cached_property
    def focus(self) -> RunStep | None:
        """The trouble to show first: if there is one, a new one with numbers to show."""
        return min(self.run.troubles, key=lambda step: (*urgency(step), not step.run.verdict.metrics), default=None)

    @cached_property
    def model_table(self) -> TextTable:
        return model_table(self.models, self.sides)

    def margins(self) -> TextTable:
        """Of the first trouble, with B's other variants, of which one may be a way round it. Else of a lone model."""
        focus, cases = self.focus, self.run.cases
        if focus and focus.run.verdict.metrics and len(focus.run.faults) > len(focus.costs.worse):
            others = [run for run in focus.case.runs if run.side == focus.run.side and run is not focus.run]
            return margin_table(focus.case.name, [*focus.sides, *others], self.sides)
        return margin_table(cases[0].name, cases[0].runs, self.sides) if len(cases) == 1 else TextTable("", [], [])

    def common(self, most: int, least: float = 0.1) -> TextTable:
        """For the toolchain of the first trouble."""
        if self.focus is None:
            return TextTable("", [], [])
        table = self.tables.common
        table = table[(table["correlation"] >= least) & (table["toolchain"] == self.run.side(self.focus.run).name)]
        # One failure goes with every operator that is peculiar to its model.
        table = table[(table["failed_with"] > 1) | (table["kind"] != "operator")]
        rows = [
            [
                *(row["factor"], number(row["correlation"], ".2f")),
                *(f"{row['failed_with']} of {row['runs_with']}", f"{row['failed_without']} of {row['runs_without']}"),
            ]
            for row in table.head(most).to_dict("records")
        ]
        title = f"What the failures on {self.sides.mark(self.focus.run)} have in common"
        return TextTable(title, ["factor", "correlation", "fail with it", "fail without"], rows, wraps=True)

    def moves(self) -> TextTable:
        marks = {side.name: mark for mark, side in zip(self.sides.marks, self.run.header.sides, strict=True)}
        rows = [
            [
                *(row["operator"], f"{marks[row['a']]} → {marks[row['b']]}" if self.sides.is_matrix else ""),
                *(f"{row['core_a']} → {row['core_b']}", row["example"], row["reason"]),
                *(str(row["nodes"]), str(row["cases"])),
            ]
            for row in self.tables.moves.to_dict("records")
        ]
        headings = ["operator", "pair", "moved", "for example in", "why on the host", "nodes", "models"]
        return TextTable("Operators that moved between cores", headings, rows, 5, wraps=True).without_empty_columns()

    def costs(self) -> TextTable:
        return costs_by_case(self.run).without_empty_columns()

    def scores(self) -> TextTable:
        return scores_by_case(self.run).without_empty_columns()

    def _whom(self, steps: Sequence[RunStep], *, sides: bool = True) -> str:
        who = first_and_more(case_names(steps))
        marks = list(dict.fromkeys(self.sides.mark(step.run) for step in steps))
        return f"{who} on {', '.join(marks)}" if sides and len(marks) < len(self.run.header.sides) else who
