"""The proof that a recorded case is the user's build: on the release that was recorded, it gives what their run got."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Recording
from sdkdiff._check.agreement import agreement
from sdkdiff._check.checked import NOT_ABOUT_THE_SDK, Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.pair import CaseRuns
from sdkdiff._core.errors import CaseError
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.status import Agreement
from sdkdiff._graph.static import draws_random_numbers
from sdkdiff._toolchains.catalogue import parse_version
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.error_size import relative_error
from sdkdiff._worker.values import select

_ALIKE = 1.5
"""Another processor rounds some sums the other way, and after a few quantised layers the noise is another draw of the
same size. A build that is quantised otherwise is seldom this near in size too."""


@dataclass(frozen=True, slots=True)
class Reproduction:
    holds: bool
    text: str
    """How nearly, or why not."""
    changed_by: tuple[str, ...] = ()
    """Options in the toolchain's name that make its build another. It holds without them."""


def is_recorded_release(recording: Recording, run: Checked, *, is_first: bool) -> bool:
    """Where the SDK does not tell its release, the user's is taken to be the one that they upgrade from."""
    profile, found = run.toolchain.profile, run.outcome.sdk_version or run.toolchain.version
    if profile.emulated or recording.toolchain not in profile.known_as:
        return False
    theirs, ours = parse_version(recording.release), parse_version(found)
    return parse_version(theirs.base_version) == parse_version(ours.base_version) if theirs and ours else is_first


def reproduction(checker: Checker, recording: Recording, runs: CaseRuns, run: Checked) -> Reproduction | None:
    """None if there is nothing to reproduce."""
    case, sequences = runs.case, runs.stepped and runs.stepped.rollouts.sequences
    numbers = runs.numbers or range(sum(map(len, sequences.steps)) if sequences else len(case.inputs))
    state = sequences.links.values() if sequences else ()
    held = (recording.outputs.get(number, {}) for number in numbers)
    recorded = [{name: array for name, array in sample.items() if name not in state} for sample in held]
    if not any(recorded) or draws_random_numbers(case.model.index):
        return None
    found = _compared(checker, runs, recorded, recording.cpu, run)
    toolchain = run.toolchain
    changed_by = tuple(name for name in toolchain.typed if name not in NOT_ABOUT_THE_SDK)
    if found.holds or not changed_by:
        return found
    host = {name: value for name, value in toolchain.typed.items() if name not in changed_by}
    as_recorded = Toolchain(toolchain.base, toolchain.profile, {}).with_options(host).for_case(case.options)
    without = _compared(checker, runs, recorded, recording.cpu, checker.whole(as_recorded, case, confirm=False))
    return dataclasses.replace(without, changed_by=changed_by) if without.holds else found


def _compared(checker: Checker, runs: CaseRuns, recorded: Sequence[Sample], cpu: str, run: Checked) -> Reproduction:
    outputs = runs.stepped.outputs(run.toolchain) if runs.stepped else run.outcome.outputs
    if not outputs:
        return Reproduction(False, f"your run got outputs, and it does not: {run.verdict.reason}")
    pairs = list(zip(recorded, outputs, strict=False))
    theirs = [{name: _like(own.get(name), array) for name, array in sample.items()} for sample, own in pairs]
    ours = [select(own, sample) for sample, own in pairs]
    found = agreement(theirs, ours, len(runs.case.model.index.nodes))
    if found.outputs is not Agreement.CHANGED:
        return Reproduction(True, "bit for bit" if found.outputs is Agreement.IDENTICAL else "to float32's rounding")
    how = f"{found.output} differs from what your run got" + (f" by {found.size:.3g} of its RMS" if found.size else "")
    if cpu in ("", cpu_description()):
        return Reproduction(False, how)
    if _are_as_noisy(checker, runs, theirs, ours):
        return Reproduction(True, "as nearly as another processor can")
    return Reproduction(False, f"{how}, on {cpu}")


def _like(ours: Array | None, theirs: Array) -> Array:
    """A driver gives an output the type that the model declares, where the bare SDK may not."""
    if ours is None or ours.size != theirs.size or {ours.dtype.kind, theirs.dtype.kind} - set("biuf"):
        return theirs
    return theirs.astype(ours.dtype).reshape(ours.shape)


def _are_as_noisy(checker: Checker, runs: CaseRuns, theirs: Sequence[Sample], ours: Sequence[Sample]) -> bool:
    try:
        reference = runs.stepped.outputs(None) if runs.stepped else checker.reference.outputs(runs.case)
    except CaseError:
        return False
    right = [select(each, sample) for sample, each in zip(theirs, reference, strict=False)]
    names = {name for sample in theirs for name in sample}
    errors = (sorted(relative_error(side, right, name) for side in (theirs, ours)) for name in names)
    return all(larger <= _ALIKE * smaller < float("inf") for smaller, larger in errors)
