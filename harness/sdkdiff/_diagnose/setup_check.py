"""First contact with a toolchain: is it set up rightly, and if a tiny case fails, is the set-up or the SDK at fault?"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import SetupError
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.status import Status
from sdkdiff._diagnose.setup_probes import Probe, probes, slip_behind
from sdkdiff._toolchains.catalogue import parse_version
from sdkdiff._toolchains.toolchain import Toolchain

_FLOAT32_ERROR = 1e-6
"""The probes' outputs are near 1, so float32 rounding stays under this, and 16 bits are ten times above it."""


class Result(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    SETUP = "SET-UP"
    SDK = "SDK"


@dataclass(frozen=True)
class Finding:
    topic: str
    result: Result
    what: str = ""
    remedy: str = ""


def check_setup(checker: Checker, toolchain: Toolchain) -> Iterator[Finding]:
    """It stops early if nothing runs at all."""
    try:
        version = checker.runner.prepare(toolchain)
    except SetupError as error:
        yield Finding("start", Result.SETUP, str(error))
        return
    all_probes = probes()
    plainest = _check(checker, toolchain, all_probes[0])
    if plainest.status is Status.BROKEN:
        yield Finding("start", Result.SETUP, plainest.verdict.reason)
        return
    yield _release(toolchain, version)
    runs = [(all_probes[0], plainest), *((probe, _check(checker, toolchain, probe)) for probe in all_probes[1:])]
    something_works = any(checked.status.passing for _, checked in runs)
    for probe, checked in runs:
        yield _judged(checker, probe, checked, something_works=something_works)
    ran = [(probe, checked) for probe, checked in runs if checked.outcome.outputs]
    if ran:
        yield _accelerator(toolchain, ran)
        yield from _options(checker, toolchain, runs)


def _check(checker: Checker, toolchain: Toolchain, probe: Probe) -> Checked:
    return checker.whole(toolchain, probe.case, confirm=False)


def _release(toolchain: Toolchain, version: str) -> Finding:
    named, found = parse_version(toolchain.version), parse_version(version)
    if named and found and any(a != b for a, b in zip(named.release[:2], found.release, strict=False)):
        what = f"it is called {toolchain.version}, and its tools say {version}"
        return Finding("start", Result.SETUP, what, "Point it at that release's tools, or correct the name.")
    return Finding("start", Result.OK, f"version {version}" if version else "it does not say its version")


def _judged(checker: Checker, probe: Probe, checked: Checked, *, something_works: bool) -> Finding:
    toolchain, reason = checked.toolchain, checked.verdict.reason
    if checked.status.passing:
        return Finding(probe.topic, Result.OK)
    if checked.status is Status.UNSUPPORTED:
        return Finding(probe.topic, Result.SKIPPED, f"refused: {reason}")
    if checked.status is Status.BROKEN:
        return Finding(probe.topic, Result.SETUP, reason)
    if checked.status is Status.MISMATCH:
        layout_option = "nhwc" if "nhwc" in toolchain.profile.options else ""
        if slip := slip_behind(probe, checked.outcome.outputs, layout_option):
            return Finding(probe.topic, Result.SETUP, slip.what, slip.remedy)
        if coarser := _precision_that_explains(checker, probe, checked):
            what = f"its error is that of {coarser}, not {checked.outcome.numerics.precision}"
            remedy = f"Declare {coarser}, or see that {_precision_option(toolchain)} reaches the SDK."
            return Finding(probe.topic, Result.SETUP, what, remedy)
    on_host = toolchain.with_options(toolchain.profile.diagnosis.host_only)
    if on_host.options != toolchain.options and _check(checker, on_host, probe).status.passing:
        return Finding(probe.topic, Result.SDK, f"{reason}; it is right with nothing offloaded")
    if something_works:
        return Finding(probe.topic, Result.SDK, reason)
    log = checked.outcome.log.strip().splitlines()[-1:]
    remedy = " ".join(["Not even a Relu works, so look at the installation first.", *log])
    return Finding(probe.topic, Result.SETUP, reason, remedy)


def _precision_that_explains(checker: Checker, probe: Probe, checked: Checked) -> Precision | None:
    for precision in (Precision.FLOAT16, Precision.INT8):
        if precision.coarser_than(checked.outcome.numerics.precision):
            outcome = dataclasses.replace(checked.outcome, numerics=Numerics(precision))
            if checker.judged(checked.toolchain, probe.case, outcome).status is Status.PASS:
                return precision
    return None


def _precision_option(toolchain: Toolchain) -> str:
    selector = toolchain.profile.precision_option
    return selector.name if selector else "precision"


def _wants_accelerator(toolchain: Toolchain) -> bool:
    if toolchain.profile.open_options is True:  # Only what a script is told says what it should do.
        told = [str(value) for name, value in toolchain.pinned.items() if name not in toolchain.profile.options]
        return toolchain.numerics.precision is not Precision.FLOAT32 or any("cpu" not in it.lower() for it in told)
    host_only = toolchain.profile.diagnosis.host_only
    return not host_only or toolchain.with_options(host_only).options != toolchain.options


def _accelerator(toolchain: Toolchain, ran: list[tuple[Probe, Checked]]) -> Finding:
    remedy = (
        "See that the accelerator's provider or runtime is installed and chosen, and that no deny list is in the way."
    )
    shares = [checked.outcome.offloaded_share for _, checked in ran if checked.placement]
    if not _wants_accelerator(toolchain):
        return Finding("accelerator", Result.SKIPPED, "these options ask for none")
    if any(shares):
        return Finding("accelerator", Result.OK, f"it ran {sum(map(bool, shares))} of {len(ran)} cases")
    if shares:
        return Finding("accelerator", Result.SETUP, "everything fell back to the CPU", remedy)
    for probe, checked in ran:
        precision = checked.outcome.numerics.precision
        if precision.is_quantised and checked.status.passing and _is_float32(probe, checked):
            what = f"its results are exact in float32, not {precision}, so it fell back to the CPU or quantised nothing"
            return Finding("accelerator", Result.SETUP, what, remedy)
    return Finding("accelerator", Result.SKIPPED, "it does not say where nodes run")


def _is_float32(probe: Probe, checked: Checked) -> bool:
    """Only a Conv tells: an SDK may leave a lone Relu to the CPU."""
    pairs = zip(checked.outcome.outputs, map(probe.compute, probe.case.inputs), strict=True)
    errors = (np.abs(np.ravel(actual["y"]) - np.ravel(right["y"])).max() for actual, right in pairs)
    return probe.case.inputs[0]["x"].ndim == 4 and max(errors) < _FLOAT32_ERROR


def _options(checker: Checker, toolchain: Toolchain, runs: list[tuple[Probe, Checked]]) -> Iterator[Finding]:
    probe, checked = runs[1]
    notes = dict.fromkeys(note for _, run in runs for note in run.outcome.notes)
    # A warning about a layer or a tensor is about a model of the user's, and not about the probes.
    ignored = [
        note.removeprefix("warning: ") for note in notes if note.startswith("warning: ") and "model" not in note.split()
    ]
    found = [Finding("options", Result.SETUP, note, "Correct it, or leave it out.") for note in ignored]
    if checked.outcome.outputs and checked.outcome.offloaded_share != 0:
        found += _without_effect(checker, probe, checked)
    overridden = [note for note in checked.outcome.notes if note.startswith("it ran with ")]
    yield from found or [Finding("options", Result.OK, "; ".join(overridden))]


def _without_effect(checker: Checker, probe: Probe, checked: Checked) -> Iterator[Finding]:
    """Turns the options that must change a Conv's result or its place."""
    toolchain = checked.toolchain
    profile, name = toolchain.profile, _precision_option(toolchain)
    remedy = "The SDK does not read it. See that this release spells it so, and that no wrapper drops it."
    # A script's `precision` only declares what it does, and a deployed artefact is compiled already.
    if profile.open_options is True or toolchain.runs_deployed_artefact:
        return
    for value in profile.options[name].choices[:2] if name in profile.options else ():
        if value != toolchain.options.get(name):
            other = _check(checker, toolchain.with_options({name: value}), probe).outcome
            differs = other.numerics.precision is not checked.outcome.numerics.precision
            if differs and other.outputs_digest == checked.outcome.outputs_digest:
                what = f"{name} has no effect: {value} and {toolchain.options.get(name)} give the same bits"
                yield Finding("options", Result.SETUP, what, remedy)
            break
    deny = profile.diagnosis.deny_types if checked.placement else ""
    if deny and _check(checker, toolchain.with_options({deny: "Conv"}), probe).outcome.offloaded_share:
        yield Finding("options", Result.SETUP, f"{deny} has no effect: a Conv on it is offloaded still", remedy)
