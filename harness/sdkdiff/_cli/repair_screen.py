"""What `repair` prints, and what `explain` says of a repair."""

from collections.abc import Iterator
from pathlib import Path

from sdkdiff._cases.case import Case
from sdkdiff._cases.location import MODEL_FILE
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.status import Status
from sdkdiff._core.textfiles import first_and_more
from sdkdiff._repair.result import ENCODINGS_FILE, SUMMARY_FILE, RecipeStep, Repair
from sdkdiff._report.formats import counted

_NODES_NAMED = 3


def repair_lines(original: Case, repair: Repair, oracle: Oracle | None, folder: Path) -> Iterator[str]:
    yield from (f"Rewrote: {step_text(step)}" for step in repair.steps)
    before, after = (len(case.model.index.live_nodes) for case in (original, repair.case))
    yield f"Proved:  it equals the original in float on {counted(repair.samples, 'sample')}: all yours, and random ones"
    if oracle and repair.checked:
        yield f"         it passes on {oracle.b.label}, with no option changed, after {counted(oracle.runs, 'run')}"
    yield f"Cost:    {counted(after, 'node')} for {before}{_offload_text(repair, oracle)}"
    if not repair.checked:
        yield "Note: it was not run on a toolchain. Name B before the case to prove it there too."
    elif repair.checked.status is Status.INCONCLUSIVE:
        yield f"Note: that pass is inconclusive: {repair.checked.verdict.reason}"
    beside = f"{ENCODINGS_FILE} and {SUMMARY_FILE}" if repair.case.encodings else SUMMARY_FILE
    yield f"Model:   {folder / MODEL_FILE}, beside {beside}"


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
