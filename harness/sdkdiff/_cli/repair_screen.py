"""What `repair` prints, and what `explain` says of a repair."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from sdkdiff._cases.case import Case
from sdkdiff._cases.location import MODEL_FILE
from sdkdiff._cases.settings import CASE_FILE
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.status import Status
from sdkdiff._core.textfiles import first_and_more
from sdkdiff._repair.recovery.ladder import AFFORDABLE
from sdkdiff._repair.recovery.record import Recovery, Trail, TrialBuild
from sdkdiff._repair.result import ENCODINGS_FILE, SCRIPT_FILE, SUMMARY_FILE, RecipeStep, Repair
from sdkdiff._report.formats import TextTable, counted, shorten
from sdkdiff._report.terminal import console, print_lines, print_table
from sdkdiff._verdict.health import LOST

_NODES_NAMED = 3
_NOT_RUN = "Note: it was not run on a toolchain. Name B before the case to prove it there too."
_ITEMS_SHOWN = 6
_WIDEST_CHANGE = 70


def repair_lines(original: Case, repair: Repair, oracle: Oracle | None, folder: Path) -> Iterator[str]:
    yield from (f"Rewrote: {step_text(step)}" for step in repair.steps)
    if repair.recovery:
        yield from _recovery_lines(repair, repair.recovery, oracle, folder)
        return
    before, after = (len(case.model.index.live_nodes) for case in (original, repair.case))
    yield _equals_text(repair)
    if oracle and repair.checked:
        yield f"         it passes on {oracle.b.label}, with no option changed, after {counted(oracle.runs, 'run')}"
    yield f"Cost:    {counted(after, 'node')} for {before}{_offload_text(repair, oracle)}"
    if not repair.checked:
        yield _NOT_RUN
    elif repair.checked.status is Status.INCONCLUSIVE:
        yield f"Note: that pass is inconclusive: {repair.checked.verdict.reason}"
    beside = f"{ENCODINGS_FILE} and {SUMMARY_FILE}" if repair.case.encodings else SUMMARY_FILE
    yield f"Model:   {folder / MODEL_FILE}, beside {beside}"


def _recovery_lines(repair: Repair, recovery: Recovery, oracle: Oracle | None, folder: Path) -> Iterator[str]:
    build = recovery.build
    listed = {name: value for name, value in recovery.options.items() if isinstance(value, tuple)}
    settings = [f"{name}={value}" for name, value in recovery.options.items() if name not in listed]
    settings += [f"{name} with {counted(len(value), 'tensor')}" for name, value in listed.items()]
    yield f"Options: {', '.join(settings) or 'none'}"
    if build and build.widened:
        said = "" if build.is_confirmed else " (as asked for: this toolchain does not say what it did)"
        nodes = first_and_more([shorten(node, _WIDEST_CHANGE) for node in build.widened], _NODES_NAMED)
        yield f"Widened: {counted(len(build.widened), 'node')}{said}: {nodes}"
    if repair.steps:
        yield _equals_text(repair)
    if not (oracle and build):
        yield _NOT_RUN
    else:
        quality, samples = build.quality, counted(len(repair.case.inputs), "sample")
        score = f", with {_score_text(build)}" if quality.score is not None else ""
        lead = "        " if repair.steps else "Proved: "
        yield f"{lead} it is healthy on {oracle.b.label} on all {samples}{score}, after {counted(oracle.runs, 'run')}"
        widened = f"{_share(build.widened_work)} of the work is widened" if build.widened else "nothing is widened"
        yield f"Cost:    {widened}{_cycles_text(build, oracle)}{_offload_text(repair, oracle)}"
        for name in recovery.options.keys() & oracle.b.typed.keys() - oracle.variant.values.keys():
            yield f"Note: leave {name} out of the toolchain's name from now on, where it would overrule the case's."
    yield f"Case:    {folder}, for `sdkdiff compare --cases`, with the options in {CASE_FILE}"
    if script := repair.script:
        yield f"Script:  add these lines to yours. They are also in {folder / SCRIPT_FILE}."
        yield from (f"    {line}" for line in _without_long_lists(script))


def _equals_text(repair: Repair) -> str:
    samples = counted(repair.samples, "sample")
    return f"Proved:  it equals the original in float on {samples}: all yours, and random ones"


def _without_long_lists(lines: Sequence[str]) -> Iterator[str]:
    for is_item, group in itertools.groupby(lines, lambda line: line.endswith(",")):
        items = list(group)
        is_long = is_item and len(items) > _ITEMS_SHOWN + 1
        yield from (
            [*items[:_ITEMS_SHOWN], f"    ... {len(items) - _ITEMS_SHOWN} more in the file"] if is_long else items
        )


def _score_text(build: TrialBuild) -> str:
    return f"{build.quality.metric} {build.quality.score:.2%} for float's {build.quality.float_score:.2%}"


def _cycles_text(build: TrialBuild, oracle: Oracle) -> str:
    before = oracle.seen.b.outcome.estimates.get("cycles")
    if not (before and build.cycles):
        return ""
    return f", the compiler estimates {build.cycles:,.0f} cycles ({build.cycles / before - 1:+.1%})"


def _share(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def print_trail(trail: Trail, found: Repair | None) -> None:
    """Accuracy against cost, for each step on the way."""
    screen = console()
    borrowed = f", {trail.borrowed} of them from the calibration set" if trail.borrowed else ""
    for title, builds in (
        (f"Accuracy against cost, on {counted(trail.samples, 'sample')} to search on{borrowed}", trail.builds),
        (f"On {counted(trail.held_out_samples, 'sample')} that the search did not use", trail.held_out),
    ):
        if builds:
            print_table(screen, _steps_table(title, builds), len(builds), SUMMARY_FILE)
    if trail.builds:
        screen.print()
    print_lines(screen, [f"Note: {note}" for note in (*trail.notes, *_remarks(trail, found))])


def _remarks(trail: Trail, found: Repair | None) -> Iterator[str]:
    result = found.recovery.build if found and found.recovery else None
    if result and trail.builds and not trail.held_out_samples:
        yield "With one input, none could be held out, so the result may not hold on others. Give more."
    if result and any(build.quality.miss for build in trail.held_out):
        yield f"The held-out samples chose among {len(trail.held_out)} builds, so their figure is a little kind."
    if apart := trail.separate_outputs:
        cycles = f", in {apart.cycles:,.0f} cycles" if apart.cycles else ""
        yield (
            f"With {first_and_more(apart.tensors, _NODES_NAMED)} as separate outputs in place of {apart.output}, it is "
            f"healthy with nothing widened{cycles}. That changes the model's interface, so it was not done."
        )
    drops = _affordable_drops(trail)
    if drops and (not found or (result and result.widened_work > AFFORDABLE)):
        change = min(drops, key=drops.__getitem__)
        yield (
            f"The best step with at most a quarter of the work widened ({change}) is up to {100 * drops[change]:.1f} "
            f"points under float. --max-score-drop {math.ceil(100 * drops[change])}% aims for that."
        )


def _affordable_drops(trail: Trail) -> dict[str, float]:
    """Of the healthy steps that miss the score, on the worse of the two sets. Those that ran on both say more."""
    drops: dict[str, float] = {}
    for build in (*trail.builds, *trail.held_out):
        score, in_float = build.quality.score, build.quality.float_score
        if score is not None and in_float and build.quality.damage < LOST and build.widened_work <= AFFORDABLE:
            drops[build.change] = max(drops.get(build.change, 0.0), in_float - score)
    on_both = drops.keys() & {build.change for build in trail.held_out}
    return {change: drop for change, drop in drops.items() if drop and (change in on_both or not on_both)}


def _steps_table(title: str, builds: Sequence[TrialBuild]) -> TextTable:
    scored = next((build.quality for build in builds if build.quality.score is not None), None)
    rows = [
        [
            shorten(build.change, _WIDEST_CHANGE),
            "fails" if math.isinf(build.quality.error) else "missed" if build.quality.miss else "met",
            "" if math.isinf(build.quality.error) else f"{build.quality.error:.3f}",
            "" if build.quality.score is None else f"{build.quality.score:.2%}",
            str(len(build.widened)),
            f"{build.widened_work:.1%}",
            f"{build.cycles:,.0f}" if build.cycles else "",
        ]
        for build in builds
    ]
    title += f" ({scored.metric} is {scored.float_score:.2%} in float)" if scored else ""
    headings = ("change", "goal", "error", "score", "nodes wide", "work wide", "cycles")
    return TextTable(title, headings, rows, 2).without_empty_columns()


def repair_answers(repair: Repair) -> Iterator[tuple[str, str]]:
    """As rows of `explain`'s screen."""
    yield from (("Repair", step_text(step)) for step in repair.steps)
    yield "Repair", "a model that computes the same, proved by a run of B with no option changed"
    offloaded = "" if repair.offloaded is None else f", and {repair.offloaded:.0%} of the work is offloaded"
    yield "Cost", f"a changed model at the same precision{offloaded}"


def step_text(step: RecipeStep) -> str:
    return f"{step.rewrite} at {first_and_more([place.node for place in step.at], _NODES_NAMED)}"


def _offload_text(repair: Repair, oracle: Oracle | None) -> str:
    if oracle is None or repair.offloaded is None:
        return ""
    earlier = oracle.seen.b.offload
    was = f" (before: {earlier.share:.0%})" if earlier and f"{earlier.share:.0%}" != f"{repair.offloaded:.0%}" else ""
    return f", and {repair.offloaded:.0%} of the work is offloaded{was}"
