"""What is said of a case with sequences: its steps, and a language model's predictions and text."""

from collections.abc import Iterator

from sdkdiff._check.difference import ChangedText, Predictions
from sdkdiff._core.textfiles import printable
from sdkdiff._report.formats import Sides, counted
from sdkdiff._runs.decision import RunStep
from sdkdiff._runs.run import Run

_MOST_MODELS, _MOST_TEXTS = 5, 8


def step_lines(run: Run, sides: Sides) -> list[str]:
    """A changed text is always said, whatever the answer."""
    looped = [step for step in run.steps if step.difference.steps]
    looped.sort(key=lambda step: not ((found := predictions_of(step)) and found.changed))
    lines = [line for step in looped[:_MOST_MODELS] for line in _lines(step, sides)]
    if others := looped[_MOST_MODELS:]:
        changed = sum(bool(found.changed) for found in filter(None, map(predictions_of, others)))
        lines.append(f"{len(others):,} more ran in steps, and the text changes in {changed:,}: see changes.csv.")
    return lines


def predictions_of(step: RunStep) -> Predictions | None:
    return step.difference.steps.predictions if step.difference.steps else None


def _lines(step: RunStep, sides: Sides) -> Iterator[str]:
    steps = step.difference.steps
    assert steps
    who = ", ".join(filter(None, (step.case.name, sides.pair(step), step.run.variant)))
    extent = f"{counted(steps.steps, 'step')} in {counted(steps.sequences, 'sequence')}"
    yield f"{who}: {extent}, each side with its own state."
    if found := steps.predictions:
        yield divergence_text(found)
        yield f"The text changes in {found.changed:,} of {steps.sequences:,}:" if found.changed else "No text changes."
        yield from (f"- {changed_text(each)}" for each in found.texts[:_MOST_TEXTS])
        if found.changed > _MOST_TEXTS:
            yield f"- and {found.changed - _MOST_TEXTS:,} more"


def divergence_text(found: Predictions) -> str:
    right = "the float model" if found.of_source else "the reference"
    change = f"{found.kl_b - found.kl_a:+.2g} ± {found.margin:.2g}"
    return (
        f"KL divergence from {right}: {found.kl_a:.3g} → {found.kl_b:.3g} ({change}). "
        f"Same top token: {found.top_a:.1%} → {found.top_b:.1%}."
    )


def changed_text(text: ChangedText) -> str:
    return printable(f"{text.sequence}, at token {text.token}: after {text.before!r}, {text.a!r} → {text.b!r}")
