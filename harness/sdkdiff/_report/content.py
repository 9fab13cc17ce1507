"""What the reports say, in words and text tables. Each format only lays it out."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sdkdiff._cases.case import NOT_USED
from sdkdiff._core.status import Change, Status
from sdkdiff._report.costs import cost_notices, costs_by_case, measuring_flags
from sdkdiff._report.formats import ACCURACY_HEADINGS, TextTable, accuracy_cells, command_line, counted, number
from sdkdiff._report.scores import scores_by_case
from sdkdiff._runs.causes import Cause, causes, urgency
from sdkdiff._runs.records import Side
from sdkdiff._runs.run import Run, Step
from sdkdiff._runs.tables import WITHIN, Tables
from sdkdiff._verdict.metrics import Metrics

EMULATED_NOTICE = "emulated: a model of documented behaviour and reported faults, not the vendor's SDK"


@dataclass(frozen=True)
class Content:
    tables: Tables

    @property
    def run(self) -> Run:
        return self.tables.run

    @cached_property
    def causes(self) -> list[Cause]:
        return causes(self.run)

    @property
    def title(self) -> str:
        header = self.run.header
        groups = [[side.label for side in header.sides if side.group == group] for group in range(len(header.variants))]
        return "; ".join(" → ".join(group) for group in groups)

    @cached_property
    def conclusion(self) -> str:
        """The whole run in a sentence."""
        run, header = self.run, self.run.header
        cases = counted(len(run.cases), "case")
        if header.only is not None:
            return f"Ran {cases} on {header.sides[header.only].label}; `sdkdiff merge` compares it with the others."
        compared = any(step.before for step in run.steps)
        noun = "regression" if compared else "failure"
        new = sum(step.new_trouble for step in run.troubles)
        known, hit = len(run.troubles) - new, len({step.case.position for step in run.troubles})
        left_out = {step.case.position for step in run.tested_steps if step.not_judged or not step.gave_outputs}
        if new:
            sentence = f"{counted(new, f'new {noun}')}{f' and {known:,} known' * bool(known)}, in {hit:,} of {cases}"
        elif known:
            sentence = f"Nothing new: {counted(known, f'known {noun}')}, in {hit:,} of {cases}"
        elif run.nothing_ran:
            sentence = f"No case {'gave outputs on both sides' if compared else 'ran'}, of {len(run.cases):,}"
        else:
            sentence = f"No {noun} in {f'{len(run.cases) - len(left_out):,} of ' * bool(left_out)}{cases}"
        asides = {"could not be judged": len(run.unjudged), "not really compared": len(run.uncompared)}
        return "; ".join([sentence, *(f"{counted(n, 'run')} {text}" for text, n in asides.items() if n)]) + "."

    @property
    def tally(self) -> str:
        changes = Counter(step.change for step in self.run.steps if step.change)
        statuses = Counter(step.run.status for step in self.run.steps)
        counts = [f"{changes[change]:,} {change}" for change in Change if changes[change]]
        counts = counts or [f"{statuses[status]:,} {status}" for status in Status if statuses[status]]
        shard = self.run.header.shard
        return ", ".join(counts) + f" (shard {shard[0]}/{shard[1]})" * (shard[1] > 1)

    @property
    def notices(self) -> list[str]:
        """What a reader must know about the toolchains before trusting the result."""
        sides = self.run.header.sides
        emulated = list(dict.fromkeys(side.name for side in sides if side.emulated))
        notices = [f"{', '.join(emulated)} {'are' if len(emulated) > 1 else 'is'} {EMULATED_NOTICE}."] * bool(emulated)
        for caveat in dict.fromkeys(side.caveat for side in sides if side.caveat and not side.emulated):
            notices.append(f"{', '.join(side.name for side in sides if side.caveat == caveat)}: {caveat}")
        if cached := sum(step.run.cached for step in self.run.steps):
            notices.append(f"{cached:,} of {counted(len(self.run.steps), 'result')} came from the cache.")
        return notices + cost_notices(self.run)

    @property
    def notes(self) -> list[str]:
        """Each note once, with where it applies, the commonest first."""
        noted: dict[str, list[Step]] = {}
        for step in self.run.steps:
            for note in step.notes:
                noted.setdefault(note, []).append(step)
        ranked = sorted(noted.items(), key=lambda item: (not item[0].startswith(NOT_USED), -len(item[1])))
        return [f"{self._whom(steps)}: {note}" for note, steps in ranked]

    @property
    def unused(self) -> list[str]:
        """The notes about what the user gave that had no effect."""
        return [note for note in self.notes if f": {NOT_USED}" in note]

    @property
    def unjudged(self) -> list[str]:
        return list(dict.fromkeys(f"{step.case.name}: {step.not_judged}" for step in self.run.unjudged))

    @property
    def uncompared(self) -> list[str]:
        return list(dict.fromkeys(f"{step.case.name}: {step.not_compared}" for step in self.run.uncompared))

    @property
    def no_longer_failing(self) -> list[str]:
        return [
            f"{step.case.name} on {self.run.side(step.run).label} is listed as known but no longer fails."
            for step in self.run.no_longer_failing
        ]

    @cached_property
    def focus(self) -> Step | None:
        """The trouble to show first: if there is one, a new one with numbers to show."""
        return min(self.run.troubles, key=lambda step: (*urgency(step), not step.run.verdict.metrics), default=None)

    def findings(self) -> TextTable:
        """The rows of the case-by-version table in which something changed or fails alone."""
        order = [Change.REGRESSED, Change.FIXED, Change.STILL_FAILING, Change.DRIFTED]
        steps = [step for step in self.run.steps if step.trouble or step.change in order]
        steps.sort(key=lambda step: (*urgency(step), order.index(step.change or Change.REGRESSED)))
        two_sides = len(self.run.header.sides) == 2 and len(self.run.header.variants) == 1
        rows = []
        for step in steps:
            statuses = [
                str(run.status) if two_sides else f"{self.run.side(run).name}: {run.status}"
                for run in filter(None, (step.before, step.run))
            ]
            change = f"{step.change or 'fails'}{' (known)' * step.run.known}"
            rows.append([step.case.name, step.run.variant, *[""] * (2 - len(statuses)), *statuses, change, step.remark])
        names = [side.name for side in self.run.header.sides] if two_sides else ["from", "on"]
        return _without_empty_columns(
            TextTable("Case by version", ["case", "variant", *names, "change", "why"], rows, 6)
        )

    def accuracy(self, case: str | None = None, sides: Sequence[int] = ()) -> TextTable:
        rows = [
            [self.run.header.sides[row["side"]].name, row["variant"], *accuracy_cells(_metrics(row))]
            for row in self.tables.accuracy(case).to_dict("records")
            if not sides or row["side"] in sides
        ]
        title = f"Share of elements within a margin of the reference: {case or 'all cases'}"
        pooled = case is None and len(self.run.cases) > 1
        footnote = "Pearson, cosine and SQNR are medians over the cases." * pooled
        return _without_empty_columns(TextTable(title, ["toolchain", "variant", *ACCURACY_HEADINGS], rows, 2, footnote))

    def common(self, most_per_toolchain: int, least: float = 0.1, only: Sequence[Side] = ()) -> TextTable:
        table = self.tables.common
        table = table[table["correlation"] >= least]
        table = table[table["toolchain"].isin([side.name for side in only])] if only else table
        rows = [
            [
                *(row["toolchain"], row["factor"], number(row["correlation"], ".2f")),
                *(f"{row['failed_with']} of {row['runs_with']}", f"{row['failed_without']} of {row['runs_without']}"),
            ]
            for row in table.groupby("toolchain", sort=False).head(most_per_toolchain).to_dict("records")
        ]
        headings = ["toolchain", "factor", "correlation", "fail with it", "fail without"]
        return TextTable("What the failures have in common", headings, rows, 2)

    def moves(self) -> TextTable:
        rows = [
            [
                *(row["operator"], f"{row['a']}: {row['core_a']}", f"{row['b']}: {row['core_b']}", row["example"]),
                *(row["reason"], str(row["nodes"]), str(row["cases"])),
            ]
            for row in self.tables.moves.to_dict("records")
        ]
        headings = ["operator", "from", "to", "for example in", "why on the host", "nodes", "cases"]
        return _without_empty_columns(TextTable("Operators that moved between cores", headings, rows, 5))

    def costs(self) -> TextTable:
        return _without_empty_columns(costs_by_case(self.run))

    def scores(self) -> TextTable:
        return _without_empty_columns(scores_by_case(self.run))

    def by_cause(self) -> TextTable:
        rows = []
        for cause in self.causes:
            first = cause.steps[0]
            workaround = (first.explained and first.explained.workaround) or ""
            cases = len({step.case.position for step in cause.steps})
            rows.append([self.run.header.sides[cause.side].name, cause.title, first.case.name, workaround, str(cases)])
        headings = ["toolchain", "cause", "for example", "workaround", "cases"]
        return _without_empty_columns(TextTable("Failures by cause", headings, rows, 4))

    def commands(self, step: Step) -> list[str]:
        """What to type next about one failure."""
        names = [self.run.side(run).name for run in filter(None, (step.before, step.run))]
        variant = ["--variant", step.run.variant] if step.run.variant else []
        words = [*names, step.case.argument, *variant, *self.run.header.repeat_flags, *measuring_flags(self.run, step)]
        if step.before is None:
            return [command_line("reduce", *words)]
        return [command_line("explain", *words), command_line("bundle", *words, "--out", "reproducer.zip")]

    def _whom(self, steps: Sequence[Step]) -> str:
        cases = list(dict.fromkeys(step.case.name for step in steps))
        sides = list(dict.fromkeys(self.run.side(step.run).name for step in steps))
        who = cases[0] + (f" and {len(cases) - 1} more" if len(cases) > 1 else "")
        return who if len(sides) == len(self.run.header.sides) else f"{who} on {', '.join(sides)}"


def _metrics(row: Mapping[Hashable, float]) -> Metrics:
    within = tuple(row[name] for name in WITHIN)
    return Metrics(int(row["elements"]), within, row["max_error"], 0, row["pearson"], row["cosine"], row["sqnr_db"])


def _without_empty_columns(table: TextTable) -> TextTable:
    kept = [column for column in range(len(table.headings)) if any(row[column] for row in table.rows)]
    return dataclasses.replace(
        table,
        headings=[table.headings[column] for column in kept],
        rows=[[row[column] for column in kept] for row in table.rows],
        text_columns=sum(column < table.text_columns for column in kept),
    )
