"""What a model's row in the page opens to."""

from dataclasses import dataclass

from sdkdiff._report.advice import next_commands, ways_round
from sdkdiff._report.figures import Figure, figures_of
from sdkdiff._report.formats import ACCURACY_HEADINGS, TextTable, accuracy_cells, number, shorten
from sdkdiff._report.ratings import Rated, rating_word
from sdkdiff._report.sides import Sides
from sdkdiff._runs.decision import Decision
from sdkdiff._runs.run import Run
from sdkdiff._runs.steps import Step

_MOST_SECTIONS = 4
_LONGEST_REASON = 600


@dataclass(frozen=True)
class Section:
    """One variant on one pair of toolchains."""

    step: Step
    title: str
    facts: list[tuple[str, str]]
    figures: list[Figure]
    commands: list[str]


@dataclass(frozen=True)
class ModelDetails:
    sections: list[Section]
    runs: TextTable
    remarks: list[str]
    """On the variants and pairs that have no section, and the notes."""


def model_details(run: Run, model: Rated, *, with_pictures: bool) -> ModelDetails:
    sides = Sides(run.header)
    others = [item for item in model.decided if item[0] is not model.lead]
    notable = (item for item in others if item[0].detail or item[1].rating.blocks)
    shown = [(model.lead, model.decision), *notable][:_MOST_SECTIONS]
    sections = [
        Section(
            step,
            _title(run, step, decision) if others or step.run.variant else "",
            _facts(step, decision),
            figures_of(step, sides) if with_pictures else [],
            next_commands(run, step) if step.trouble or step.run.root_cause else [],
        )
        for step, decision in shown
    ]
    rest = [item for item in others if not any(item is each for each in shown)]
    remarks = [
        f"{_title(run, step, each)}: {shorten(each.reason, _LONGEST_REASON)}" for step, each in rest if each.reason
    ]
    notes = dict.fromkeys(note for step, _ in model.decided for note in _notes(step))
    return ModelDetails(sections, _runs_table(model, sides), [*remarks, *(f"Note: {note}" for note in notes)])


def _title(run: Run, step: Step, decision: Decision) -> str:
    return ", ".join(filter(None, (Sides(run.header).pair(step), step.run.variant, rating_word(decision.rating, step))))


def _notes(step: Step) -> list[str]:
    of_a = (*step.before.verdict.notes, *step.before.notes) if step.before else ()
    return [*step.notes, *(f"on A, {note}" for note in of_a if note not in step.notes)]


def _facts(step: Step, decision: Decision) -> list[tuple[str, str]]:
    explained, listing, score = step.explained, decision.listing, step.difference.score
    nodes = (explained and explained.nodes) or step.difference.nodes
    found = {
        "Why": shorten(decision.reason, _LONGEST_REASON),
        "Known issue": listing and listing.reason,
        "Cause": (explained and explained.cause) or (step.run.root_cause and step.run.root_cause.text),
        "At fault" if explained and explained.nodes else "Worse layers": shorten(", ".join(nodes), _LONGEST_REASON),
        "Pattern": (explained and explained.pattern) or (step.detail and step.detail.pattern),
        "Score": score and not score.regressed and score.summary,
        "Costs": "; ".join(figure.text for figure in step.costs.figures),
    }
    return [*((label, text) for label, text in found.items() if text), *ways_round(step)]


def _runs_table(model: Rated, sides: Sides) -> TextTable:
    rows = [
        [
            *(sides.mark(run), run.variant, run.status, run.health, number(run.verdict.budget_ratio, ",.2f")),
            *(accuracy_cells(run.verdict.metrics) if run.verdict.metrics else [""] * len(ACCURACY_HEADINGS)),
        ]
        for run in model.lead.case.runs
    ]
    headings = ["", "variant", "status", "health", "error / budget", *ACCURACY_HEADINGS]
    return TextTable("", headings, rows, 4).without_empty_columns()
