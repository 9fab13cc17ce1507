"""What to do about a regression: what is known of its cause, and the commands to type next."""

from dataclasses import dataclass

from sdkdiff._core.status import Worse
from sdkdiff._report.costs import measuring_flags
from sdkdiff._report.formats import command_line, counted, first_and_more
from sdkdiff._report.sides import Sides
from sdkdiff._runs.causes import Basis, Cause
from sdkdiff._runs.run import Run, Step

_REPAIRABLE = (Worse.VALUES, Worse.OFFLOAD)


@dataclass(frozen=True)
class CauseText:
    heading: str
    lines: list[str]
    command: str
    known: bool
    example: Step


def cause_text(run: Run, cause: Cause) -> CauseText:
    first, known = cause.steps[0], cause.basis is Basis.KNOWN_ISSUE
    about = ", ".join(filter(None, (counted(len(cause.cases), "model"), Sides(run.header).pair(first))))
    heading = f"{'Known' if known else 'New'}, in {about}: {cause.title}"
    others = f"Also in {first_and_more(cause.cases[1:], 3)}." if len(cause.cases) > 1 else ""
    evidence = [] if known else [f"{first.case.name}: {first.remark}", *filter(None, [others])]
    remedies = [f"{label}: {text}" for label, text in ways_round(first)]
    return CauseText(heading, evidence + remedies, next_commands(run, first)[0], known, first)


def ways_round(step: Step) -> list[tuple[str, str]]:
    explained, listing = step.explained, step.run.listing
    found = {
        "Workaround": (explained and explained.workaround) or (listing and listing.workaround),
        "Repair": explained and explained.repair and f"rewrite the model with {explained.repair}",
    }
    return [(label, text) for label, text in found.items() if text]


def next_commands(run: Run, step: Step) -> list[str]:
    """The most useful first."""
    names = [run.side(side).name for side in step.sides]
    variant = ["--variant", step.run.variant] if step.run.variant else []
    words = [*names, step.case.argument, *variant, *run.header.repeat_flags, *measuring_flags(run, step)]
    bundle = command_line("bundle", *words, "--out", "reproducer.zip")
    can_repair = not step.costs.worse and any(fault.kind in _REPAIRABLE for fault in step.run.faults)
    repair = [command_line("repair", *words, "--out", "repaired")] * can_repair
    if step.explained is None:
        return [command_line("explain", *words), *repair, bundle]
    return [*repair, bundle] if step.explained.repair or not step.explained.workaround else [bundle, *repair]
