"""What the reports say about scores on labelled data."""

from sdkdiff._report.formats import TextTable, number
from sdkdiff._report.sides import Sides
from sdkdiff._runs.run import Run
from sdkdiff._runs.steps import Step


def scored_steps(run: Run) -> list[Step]:
    """The comparisons that have two scores, the largest drop first."""
    steps = [step for step in run.steps if step.difference.score]
    return sorted(steps, key=lambda step: -step.difference.score.drop if step.difference.score else 0)


def scores_matter(run: Run) -> bool:
    """A score regressed, or most models have one. Otherwise a short summary has better things to say."""
    fell = any(step.difference.score and step.difference.score.regressed for step in run.steps)
    return fell or 2 * sum(bool(case.metric) for case in run.cases) >= len(run.cases)


def scores_by_case(run: Run) -> TextTable:
    rows = []
    alone = [step for step in run.steps if step.run.score is not None and len(run.header.sides) == 1]
    for step in (*scored_steps(run), *alone):
        score = step.difference.score
        on = Sides(run.header).pair(step)
        start = [step.case.name, step.run.variant, on, step.case.metric, number(step.case.float_score, ".2%")]
        if score is None:
            rows.append([*start, number(step.run.score, ".2%"), *[""] * 5])
            continue
        interval = f"{score.low * 100:+.2f} to {score.high * 100:+.2f}"
        counts = (f"{count:,}" for count in (score.lost_count, score.gained_count, score.items))
        rows.append([*start, "", f"{score.score_a:.2%} → {score.score_b:.2%}", interval, *counts])
    headings = [
        "model",
        "variant",
        "pair",
        "metric",
        "float",
        "score",
        "A → B",
        "95% interval",
        "worse",
        "better",
        "of",
    ]
    return TextTable("Scores on labelled data", headings, rows, 4, "The interval is of B - A, in points.", 3)
