"""A list of steps over named values, run so that each value is dropped after its last use."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.host import HostSession

Watcher = Callable[[str, Array], None]


@dataclass(frozen=True)
class ProgramStep:
    reads: Sequence[str]
    writes: Sequence[str]
    compute: Callable[..., Sequence[Array]]

    @classmethod
    def on_host(cls, session: HostSession) -> "ProgramStep":
        def compute(*arrays: Array) -> list[Array]:
            return list(session(dict(zip(session.reads, arrays, strict=True))).values())

        return cls(session.reads, session.writes, compute)


class StepProgram:
    """Steps over named values, run so that each value is dropped after its last use."""

    def __init__(self, steps: Sequence[ProgramStep], keep: Collection[str] = ()) -> None:
        self._steps = steps
        last_use = {name: number for number, step in enumerate(steps) for name in (*step.reads, *step.writes)}
        self._finished: list[list[str]] = [[] for _ in steps]
        for name, number in last_use.items():
            if name not in keep:
                self._finished[number].append(name)

    def run(self, sample: Mapping[str, Array], watch: Watcher | None = None) -> dict[str, Array]:
        """`watch` is shown every value as it is written."""
        values = dict(sample)
        for step, finished in zip(self._steps, self._finished, strict=True):
            for name, value in zip(step.writes, step.compute(*(values[name] for name in step.reads)), strict=True):
                values[name] = np.asarray(value) if isinstance(value, np.generic) else value
                if watch:
                    watch(name, values[name])
            for name in finished:
                del values[name]
        return values
