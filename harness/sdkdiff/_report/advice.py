"""What to do about a regression: what is known of its cause, and the commands to type next."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._check.root_cause import Kind
from sdkdiff._core.arguments import flag_words
from sdkdiff._core.status import Worse
from sdkdiff._core.textfiles import first_and_more
from sdkdiff._report.answer import Rated
from sdkdiff._report.formats import Sides, command_line, counted
from sdkdiff._runs.causes import Basis, CauseGroup
from sdkdiff._runs.decision import RunStep, case_names, failure_kind
from sdkdiff._runs.records import CaseRecord, Header
from sdkdiff._runs.run import Run

ALREADY_WRONG = "Already wrong, by cause"
_REPAIRABLE = (Worse.VALUES, Worse.OFFLOAD)


@dataclass(frozen=True)
class CauseText:
    heading: str
    lines: list[str]
    command: str
    known: bool
    example: RunStep


def cause_text(run: Run, cause: CauseGroup) -> CauseText:
    first, known = cause.steps[0], cause.basis is Basis.KNOWN_ISSUE
    about = ", ".join(filter(None, (counted(len(cause.cases), "model"), Sides(run.header).pair(first))))
    heading = f"{'Known' if known else 'New'}, in {about}: {cause.title}"
    others = f"Also in {first_and_more(cause.cases[1:], 3)}." if len(cause.cases) > 1 else ""
    # Whoever signs for a known issue of their own model must see what it is.
    is_shown = not (known and first.case.builtin)
    evidence = [f"{first.case.name}: {first.remark}", *filter(None, [others])] if is_shown else []
    if first.is_already_wrong and first.run.root_cause:
        evidence.append(f"It was wrong on A already, from {first.run.root_cause.title}.")
    remedies = [f"{label}: {text}" for label, text in ways_round(first)]
    return CauseText(heading, evidence + remedies, next_commands(run, first)[0], known, first)


def wrong_text(run: Run, models: Sequence[Rated]) -> CauseText:
    """Of models that are already wrong for one cause."""
    first, decision = models[0].lead, models[0].decision
    names, cause = case_names(each.lead for each in models), first.run.root_cause
    about = ", ".join(filter(None, (counted(len(names), "model"), Sides(run.header).pair(first))))
    title = decision.listing.reason if decision.listing else cause.title if cause else failure_kind(first.run)
    lines = [f"{first.case.name}: {decision.reason}"]
    if len(names) > 1:
        lines.append(f"Also in {first_and_more(names[1:], 3)}.")
    if cause and cause.evidence != decision.reason:
        lines.append(f"Why: {cause.text if decision.listing else cause.evidence}.")
    lines += [f"{label}: {text}" for label, text in ways_round(first)]
    heading = f"{'Known, in' if decision.listing else 'In'} {about}: {title}"
    return CauseText(heading, lines, next_commands(run, first)[0], bool(decision.listing), first)


def ways_round(step: RunStep) -> list[tuple[str, str]]:
    explained, listing = step.explained, step.run.listing
    found = {
        "Workaround": (explained and explained.workaround) or (listing and listing.workaround),
        "Repair": explained and explained.repair and f"rewrite the model with {explained.repair}",
        "Remedy": step.run.root_cause and step.run.root_cause.remedy,
    }
    return [(label, text) for label, text in found.items() if text]


def next_commands(run: Run, step: RunStep) -> list[str]:
    """The most useful first."""
    names = [run.side(side).name for side in step.sides]
    variant = ["--variant", step.run.variant] if step.run.variant else []
    words = [*names, step.case.argument, *variant, *_flags_for(run.header, step.case), *_measuring_flags(run, step)]
    bundle = command_line("bundle", *words, "--out", "reproducer.zip")
    can_repair = not step.costs.worse and any(fault.kind in _REPAIRABLE for fault in step.run.faults)
    repair = [command_line("repair", *words, "--out", "repaired")] if can_repair and step.run.rewritable else []
    if _is_recoverable(step):
        return [command_line("repair", *words, "--out", "repaired"), command_line("explain", *words)]
    if not (step.trouble or (step.run.root_cause and step.run.root_cause.kind is Kind.SDK)):
        return [command_line("explain", *words)]  # There is nothing to send the vendor.
    if step.explained is None:
        return [command_line("explain", *words), *repair, bundle]
    return [*repair, bundle] if step.explained.repair or not step.explained.workaround else [bundle, *repair]


def _is_recoverable(step: RunStep) -> bool:
    cause = step.run.root_cause
    return bool(cause and cause.repairable and not step.trouble)


def _flags_for(header: Header, case: CaseRecord) -> tuple[str, ...]:
    """With which a command about one case sees it as the run did. It would refuse those that were for other cases."""
    rules = header.repeat_flags[len(flag_words(header.input_flags)) :]
    inputs = dict(header.input_flags) if case.takes_flags else {}
    if isinstance(shapes := inputs.get("shape"), list):
        inputs["shape"] = [text for text in shapes if text not in case.idle_shapes]
    return (*flag_words(inputs), *rules)


def _measuring_flags(run: Run, step: RunStep) -> list[str]:
    """What another command needs to see the same cost regression."""
    if not step.costs.worse:
        return []
    limits = [f"{cost}={f'{ratio:g}x' if ratio else 'off'}" for cost, ratio in (run.header.cost_limits or {}).items()]
    return ["--measure", *(word for limit in limits for word in ("--cost-limit", limit))]
