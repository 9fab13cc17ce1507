"""One trial: the model is loaded on A, on A again and on B, each in a fresh process, and they are timed in turns."""

import contextlib
import math
import statistics
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._check.costs.records import Cost, CostSource, Unit
from sdkdiff._core.errors import suggest
from sdkdiff._core.outcome import Failure
from sdkdiff._toolchains.held import Held, HeldFailed
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import Toolchain

_ORDERS = ((0, 1, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0), (0, 2, 1), (1, 0, 2))
"""In each half, every process takes every place once, so that a drift in the machine's speed favours none."""
_SECONDS_OF_ROUNDS = 0.3
"""Rounds that take longer than this are long enough for three to do."""
_MOST_ROUNDS = 24
_FIGURES = {
    "latency_seconds": (Cost.LATENCY, Unit.SECONDS),
    "cycles": (Cost.LATENCY, Unit.CYCLES),  # After seconds, so that it wins: it assumes no clock rate.
    "memory_bytes": (Cost.MEMORY, Unit.BYTES),
    "compile_seconds": (Cost.COMPILE_TIME, Unit.SECONDS),
    "artefact_bytes": (Cost.SIZE, Unit.BYTES),
}


class MeasuringFailed(Exception):
    @classmethod
    def on(cls, toolchain: Toolchain, failure: Failure) -> "MeasuringFailed":
        return cls(f"{toolchain.label} failed while its costs were measured ({failure.status}): {failure.message}")


@dataclass(frozen=True)
class Reading:
    value: float
    unit: Unit
    source: CostSource


@dataclass
class TimedProcess:
    """One of the three, and what it has given so far."""

    toolchain: Toolchain
    held: Held
    readings: dict[Cost, Reading] = field(default_factory=dict)
    warmed: Mapping[str, Any] = field(default_factory=dict)
    """Empty unless its own time and memory are the model's."""

    def call(self, function: str, **arguments: object) -> Any:
        try:
            return self.held.call(f"measure.{function}", **arguments)
        except HeldFailed as error:
            raise MeasuringFailed.on(self.toolchain, error.failure) from error


def run_trial(
    runner: Runner, a: Toolchain, b: Toolchain, case: Case, costs: Collection[Cost], number: int, *, new_workers: bool
) -> list[TimedProcess]:
    """A, A again, and B. Later trials take turns at going first, and time more rounds. Raises MeasuringFailed."""
    sides, loaded = (a, a, b), {}
    with contextlib.ExitStack() as stack:
        for position in _ORDERS[number % len(_ORDERS)]:
            held = stack.enter_context(runner.hold(sides[position], case, new_worker=new_workers))
            loaded[position] = TimedProcess(sides[position], held)
            _read(loaded[position])
        processes = [loaded[position] for position in range(len(sides))]
        if Cost.LATENCY in costs and (timed := [process for process in processes if process.warmed]):
            rounds = _time_rounds(timed, min(len(_ORDERS) * (number + 1), _MOST_ROUNDS))
            for process, seconds in zip(timed, _paired(rounds), strict=True):
                process.readings[Cost.LATENCY] = Reading(seconds, Unit.SECONDS, CostSource.MEASURED)
    return processes


def _read(process: TimedProcess) -> None:
    toolchain, own = process.toolchain, process.call("own_figures")
    outcome, measured = process.held.outcome, {}
    if own["reported"]:
        pass  # This process only talks to whatever runs the model.
    elif toolchain.simulated or outcome.compile_only:
        measured = {"compile_seconds": own["compile_seconds"]}
    else:
        process.warmed = process.call("warm_up")
        measured = {name: value for name, value in process.warmed.items() if name in _FIGURES}
    sources = {
        CostSource.ESTIMATED: outcome.estimates,
        CostSource.MEASURED: measured,
        CostSource.REPORTED: own["reported"],
    }
    for source, figures in sources.items():
        process.readings.update(_readings(toolchain, source, figures))


def _readings(toolchain: Toolchain, source: CostSource, figures: Mapping[str, Any]) -> dict[Cost, Reading]:
    if unknown := sorted(set(figures) - set(_FIGURES)):
        raise MeasuringFailed(
            f"{toolchain.label} reported an unknown cost, {unknown[0]}. {suggest(unknown[0], _FIGURES)}"
        )
    readings = {}
    for name, (cost, unit) in _FIGURES.items():
        given = figures.get(name)
        if given is None or (source is CostSource.ESTIMATED and not given):
            continue
        values = given if isinstance(given, list) else [given]
        if not values or not all(type(value) in (int, float) and 0 < value < math.inf for value in values):
            raise MeasuringFailed(
                f"{toolchain.label} reported {name} as {given!r:.60}. Give a number above 0, or a list of them"
            )
        readings[cost] = Reading(float(statistics.median(values)), unit, source)
    return readings


def _time_rounds(processes: Sequence[TimedProcess], most: int) -> list[list[float]]:
    """For each round, the seconds per inference of each process."""
    passes = min(process.warmed["passes"] for process in processes)
    pass_seconds = max(process.warmed["pass_seconds"] for process in processes)
    shares_a_core = all(process.warmed["single_threaded"] for process in processes)
    rounds: list[list[float]] = []
    deadline = time.monotonic() + _SECONDS_OF_ROUNDS
    while len(rounds) % 3 or not rounds or (len(rounds) < most and time.monotonic() < deadline):
        seconds, core = {}, None
        for position in _ORDERS[len(rounds) % len(_ORDERS)]:
            if position < len(processes):
                timed = processes[position].call("time_round", passes=passes, pass_seconds=pass_seconds, core=core)
                seconds[position], core = timed["seconds"], timed["core"] if shares_a_core else None
        rounds.append([seconds[position] for position in range(len(processes))])
    return rounds


def _paired(rounds: Sequence[Sequence[float]]) -> list[float]:
    """Each process's time as its typical ratio to the first's within a round, which cancels the machine's moods."""
    first = statistics.median(row[0] for row in rounds)
    return [first * statistics.median(row[at] / row[0] for row in rounds) for at in range(len(rounds[0]))]
