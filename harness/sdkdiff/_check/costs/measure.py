"""Measuring one case on A and B, for only as many trials as it takes to settle each cost."""

import dataclasses
import math
import time
from collections.abc import Collection, Sequence

from sdkdiff._cases.case import Case
from sdkdiff._cases.sample_set import evenly_spread, shapes_of
from sdkdiff._check.costs import statistics
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.records import Cost, CostComparison, CostSource, Figure, Standing, Unit
from sdkdiff._check.costs.statistics import TrialValues
from sdkdiff._check.costs.trial import MeasuringFailed, Reading, TimedProcess, run_trial
from sdkdiff._core.outcome import Sample
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import Toolchain

_MOST_SAMPLES = 4
"""Enough for a time that depends on the data, without timing a whole validation set."""
_RESERVED_WORTH_A_NOTE = 100e6
"""Each thread's stack and heap alone reserve some 70 MB."""


def measure(
    runner: Runner,
    a: Toolchain,
    b: Toolchain,
    case: Case,
    limits: CostLimits,
    cases_in_run: int = 1,
    *,
    costs: Collection[Cost] = tuple(Cost),
    most_trials: int = statistics.MOST_TRIALS,
) -> CostComparison:
    """For a case that both sides run. Call it while nothing else of sdkdiff's is running. Raises SetupError."""
    if is_recorded(a) or is_recorded(b):
        found = CostComparison(notes=("costs were not measured: recorded outputs have none",))
    elif a.emulated or b.emulated:
        found = CostComparison(notes=("costs were not measured: an emulation says nothing about the real SDK's",))
    else:
        case = with_few_samples(case)
        parts = _by_shape(case) if Cost.LATENCY in costs else {}
        of_all = [cost for cost in costs if cost is not Cost.LATENCY or not parts]
        found = _Measurement(runner, a, b, case, limits, cases_in_run).compared(of_all, most_trials)
        for shape, part in parts.items() if not found.failure else ():
            measurement = _Measurement(runner, a, b, part, limits, cases_in_run * len(parts))
            found = found.with_latency(shape, measurement.compared([Cost.LATENCY], most_trials))
    # No SDK gives every cost, so only a limit that the user set shows that one is wanted.
    wanted = [cost for cost in costs if limits.ratios.get(cost) and not found.figure(cost)]
    if wanted and not found.failure:
        why = "; ".join(found.notes)
        return dataclasses.replace(found, failure=f"the limit on {' and '.join(wanted)} could not be checked ({why})")
    return found


def with_few_samples(case: Case) -> Case:
    """Of several shapes, some from the smallest to the largest."""
    if len(case.inputs) <= _MOST_SAMPLES and not case.sequences:
        return case
    shapes = shapes_of(case.inputs)
    first_with = {tuple(shapes[number].values()): number for number in reversed(range(len(shapes)))}
    by_size = [first_with[key] for key in sorted(first_with, key=lambda key: sum(map(math.prod, key)))]
    among = by_size if len(by_size) > 1 else range(len(shapes))
    spread = tuple(case.inputs[among[at]] for at in evenly_spread(min(_MOST_SAMPLES, len(among)), len(among)))
    return dataclasses.replace(case, inputs=spread, calibration=case.calibration_samples, sequences=None)


def _by_shape(case: Case) -> dict[str, Case]:
    """A slow decoding step would hide beside a prefill that takes ten times as long. Empty if all have one shape."""
    groups: dict[tuple[tuple[int, ...], ...], list[Sample]] = {}
    names = case.model.input_names
    for sample in case.inputs:
        groups.setdefault(tuple(sample[name].shape if name in sample else () for name in names), []).append(sample)
    for count in range(1, len(names) + 1 if len(groups) > 1 else 0):
        varying = [at for at in range(len(names)) if len({key[at] for key in groups}) > 1][:count]
        titles = [", ".join(f"{names[at]} {'x'.join(map(str, key[at]))}" for at in varying) for key in groups]
        if len(set(titles)) == len(groups):
            parts = (
                dataclasses.replace(case, inputs=tuple(own), calibration=case.calibration_samples)
                for own in groups.values()
            )
            return dict(zip(titles, parts, strict=True))
    return {}


class _Measurement:
    def __init__(
        self, runner: Runner, a: Toolchain, b: Toolchain, case: Case, limits: CostLimits, cases_in_run: int
    ) -> None:
        self._runner, self._a, self._b, self._case = runner, a, b, case
        self._limits, self._cases_in_run = limits, cases_in_run
        self._figures: dict[Cost, Figure] = {}
        self._notes: list[str] = []
        self._not_measured: dict[str, list[Cost]] = {}
        """By the reason."""
        self._failure = ""

    def compared(self, costs: Collection[Cost], most_trials: int) -> CostComparison:
        try:
            self._run(costs, most_trials)
        except MeasuringFailed as error:
            self._failure = str(error)
        figures = tuple(self._figures[cost] for cost in Cost if cost in self._figures)
        missing = [f"{', '.join(names)} not measured: {why}" for why, names in self._not_measured.items()]
        return CostComparison(figures, (*self._notes, *missing), self._failure)

    def _run(self, costs: Collection[Cost], most_trials: int) -> None:
        deadline = time.monotonic() + self._runner.timeout
        unsettled: dict[Cost, list[TrialValues]] = {cost: [] for cost in costs}
        if Cost.SIZE in costs and self._compare_artefacts():
            del unsettled[Cost.SIZE]
        for number in range(most_trials):
            if not unsettled:
                return
            # Forks of one worker share its luck with memory layout, so an accusation needs workers of its own.
            suspects = any(self._is_suspect(cost, trials) for cost, trials in unsettled.items())
            new_workers = suspects and most_trials >= statistics.FEWEST_TRIALS_TO_ACCUSE
            processes = run_trial(
                self._runner, self._a, self._b, self._case, unsettled, number, new_workers=new_workers
            )
            if not number:
                unsettled = {cost: [] for cost in unsettled if self._is_given(cost, processes)}
                self._note_reserved_memory(processes)
            out_of_time = number + 1 >= statistics.FEWEST_TRIALS_TO_ACCUSE and time.monotonic() > deadline
            for cost, trials in list(unsettled.items()):
                if self._settle(cost, trials, processes, last=number + 1 == most_trials or out_of_time):
                    del unsettled[cost]

    def _settle(self, cost: Cost, trials: list[TrialValues], processes: Sequence[TimedProcess], *, last: bool) -> bool:
        if lacking := [process.toolchain.label for process in processes if cost not in process.readings]:
            raise MeasuringFailed(f"{lacking[0]} gave its {cost} at first, and then did not")
        a, _, b = readings = [process.readings[cost] for process in processes]
        trials.append(TrialValues(*(reading.value for reading in readings)))
        source = b.source if a.source is CostSource.MEASURED else a.source
        if source is CostSource.ESTIMATED or cost is Cost.SIZE:
            self._enter_exact(cost, dataclasses.replace(a, source=source), b.value)
            return True
        found = statistics.estimate(trials)
        limit = self._limits.allowed(cost, source, found.a)
        standing = statistics.decide(trials, limit, self._cases_in_run, last=last) if limit else Standing.WITHIN
        if limit and source is CostSource.REPORTED and len(trials) == 1 and not last:
            standing = None  # A board's runs are not interleaved, so one trial may owe all to the moment.
        self._figures[cost] = Figure(
            cost, found.a, found.b, a.unit, source, standing or Standing.UNRESOLVED, limit, found.noise, len(trials)
        )
        return standing is not None

    def _is_suspect(self, cost: Cost, trials: Sequence[TrialValues]) -> bool:
        figure = self._figures.get(cost)
        if not figure or not figure.limit or figure.source is not CostSource.MEASURED:
            return False
        return statistics.is_suspect(trials, figure.limit)

    def _enter_exact(self, cost: Cost, a: Reading, b: float) -> None:
        limit = self._limits.allowed(cost, a.source, a.value)
        standing = Standing.WORSE if limit and b > limit * a.value else Standing.WITHIN
        self._figures[cost] = Figure(cost, a.value, b, a.unit, a.source, standing, limit)

    def _compare_artefacts(self) -> bool:
        sizes = []
        for side in (self._a, self._b):
            artefact = self._runner.compile(side, self._case)
            if artefact.outcome.failure:
                # Running needs no file, so a model that an SDK cannot save may be in good order.
                self._notes.append(f"{side.label} saves no artefact: {artefact.outcome.failure.message}")
            if not artefact.size:
                return False
            sizes.append(artefact.size)
        self._enter_exact(Cost.SIZE, Reading(sizes[0], Unit.BYTES, CostSource.MEASURED), sizes[1])
        return True

    def _is_given(self, cost: Cost, processes: Sequence[TimedProcess]) -> bool:
        """Notes why, if the sides do not both give it, and in the same terms."""
        before, after = (process.readings.get(cost) for process in (processes[0], processes[-1]))
        if before and before.source is CostSource.REPORTED and not after:
            raise MeasuringFailed(f"{self._b.label} gave no {cost}, though A did")
        if lacking := next((process for process in processes if cost not in process.readings), None):
            self._not_measured.setdefault(_why_not(lacking, cost), []).append(cost)
            return False
        if cost is Cost.LATENCY and _estimates_cover_other_nodes(processes[0], processes[-1]):
            why = "the compiler's estimate leaves out the CPU, and A and B leave different nodes to it"
            if self._limits.ratio(cost):
                self._failure = f"latency is unknown: {why}"
            else:
                self._not_measured.setdefault(why, []).append(cost)
            return False
        kinds = {(item.readings[cost].unit, item.readings[cost].source is CostSource.ESTIMATED) for item in processes}
        if len(kinds) > 1:
            a, _, b = (f"{item.readings[cost].source} in {item.readings[cost].unit}" for item in processes)
            self._notes.append(f"{cost} was not compared: A's is {a}, and B's is {b}")
        return len(kinds) == 1

    def _note_reserved_memory(self, processes: Sequence[TimedProcess]) -> None:
        if not all(process.warmed for process in processes):
            return
        a, _, b = (process.warmed for process in processes)
        if (b["reserved_bytes"] - b["memory_bytes"]) - (
            a["reserved_bytes"] - a["memory_bytes"]
        ) > _RESERVED_WORTH_A_NOTE:
            before, after = (Unit.BYTES.text(side["reserved_bytes"]) for side in (a, b))
            self._notes.append(
                f"B reserves more memory than it touches: peak virtual memory {before} -> {after}. "
                "That matters only on a device that limits address space or does not overcommit"
            )


def _estimates_cover_other_nodes(a: TimedProcess, b: TimedProcess) -> bool:
    """A node that falls back takes no cycles, so the slower build would look the faster."""
    if any(process.readings[Cost.LATENCY].source is not CostSource.ESTIMATED for process in (a, b)):
        return False
    before, after = (
        {node for node, place in process.held.outcome.placement.items() if not place.offloaded} for process in (a, b)
    )
    return before != after


def _why_not(process: TimedProcess, cost: Cost) -> str:
    toolchain = process.toolchain
    if cost in (Cost.LATENCY, Cost.MEMORY) and (toolchain.simulated or process.held.outcome.compile_only):
        return f"{toolchain.base} does not run on the real device, and its compiler gives no estimate"
    if process.warmed or toolchain.simulated:
        return f"{toolchain.base} {'saves no artefact' if cost is Cost.SIZE else 'does not say when it has compiled'}"
    return f"{toolchain.base} did not report it"
