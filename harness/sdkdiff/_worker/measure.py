"""What a loaded model costs, taken inside the process that holds it. The main process calls these by name."""

import contextlib
import ctypes
import math
import os
import resource
import time
from typing import Any, Dict, Iterator, List, Optional, Tuple

from .processes import busy_clock
from .steps import Loaded

_LIBC = ctypes.CDLL(None)
_SECONDS_PER_ROUND = 0.001
"""Long beside a reading of the clock, and short beside a time slice, so that most rounds are not interrupted."""
_LONGEST_PASS_TO_REWARM = 0.005
"""The other side's round empties the caches. Only a short pass notices."""
_SECONDS_PER_TICK = 0.005
"""The kernel books a running thread's time about this often."""
_MOST_TICKS_TO_FALL_QUIET = 50
"""OpenMP spins for 200 ms by default."""


def own_figures(loaded: Loaded) -> Dict[str, Any]:
    """What is known without running the model again."""
    compile_seconds = None if loaded.artefact is None else loaded.compile_seconds
    return {"reported": loaded.job.measurements, "compile_seconds": compile_seconds}


def warm_up(loaded: Loaded) -> Dict[str, Any]:
    """All but the latency, and how many passes over the samples a round should make."""
    compile_seconds = (loaded.compile_seconds or 0) + loaded.load_seconds
    if loaded.infer is not None:
        _infer_passes(loaded, 1)  # Runtimes plan their buffers during the first run, and allocate them in the second.
        memory = _peak_memory()
        seconds = _infer_passes(loaded, 1)
        passes = math.ceil(_SECONDS_PER_ROUND / seconds)
    else:
        memory = _peak_memory()
        before_running, seconds = _call_once(loaded, 1)
        passes = 1
        if loaded.artefact is None:
            compile_seconds = before_running
    _wait_for_other_threads()
    alone = not _has_other_threads() and not resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return dict(memory, compile_seconds=compile_seconds, pass_seconds=seconds, passes=passes, single_threaded=alone)


def time_round(loaded: Loaded, passes: int, pass_seconds: float, core: Optional[int]) -> Dict[str, Any]:
    """The seconds per inference, on `core` if one is named, and the core that it ended on."""
    with _pinned(core):
        if loaded.infer is None:
            seconds = _call_once(loaded, passes)[1]
        else:
            if pass_seconds < _LONGEST_PASS_TO_REWARM:
                _infer_passes(loaded, 1)
            seconds = _infer_passes(loaded, passes)
        ended_on = _LIBC.sched_getcpu()
    _wait_for_other_threads()
    return {"seconds": seconds / passes / len(loaded.job.inputs), "core": ended_on}


def _infer_passes(loaded: Loaded, passes: int) -> float:
    infer, samples = loaded.infer, loaded.job.inputs * passes
    assert infer is not None
    start = busy_clock()
    for sample in samples:
        infer(sample)
    return busy_clock() - start


def _call_once(loaded: Loaded, passes: int) -> Tuple[float, float]:
    """For a driver that takes all samples at once: the seconds before the stage `run`, and after."""
    job, samples, announce = loaded.job, loaded.job.inputs, loaded.job.stage
    began_running: List[float] = []

    def stage(name: str) -> None:
        if name == "run" and not began_running:
            began_running.append(busy_clock())

    job.inputs, job.stage = samples * passes, stage
    try:
        start = busy_clock()
        loaded.run_all()
        end = busy_clock()
    finally:
        job.inputs, job.stage = samples, announce
    if not began_running:
        job.give_up('to be timed, a driver with run(job) must call job.stage("run") before its first inference')
    return began_running[0] - start, end - began_running[0]


def _peak_memory() -> Dict[str, int]:
    """A fork starts with its peaks at its present size, so these are the peaks of this model alone."""
    with open("/proc/self/status", "rb") as file:
        kib = {line.split(b":")[0]: int(line.split()[1]) for line in file if line.startswith(b"Vm")}
    largest_child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return {"memory_bytes": max(kib[b"VmHWM"], largest_child) << 10, "reserved_bytes": kib[b"VmPeak"] << 10}


@contextlib.contextmanager
def _pinned(core: Optional[int]) -> Iterator[None]:
    """Cores differ in speed, by design or by their neighbours' load, so the sides of a round share one."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed & {core} or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _wait_for_other_threads() -> None:
    """A thread pool spins for a while after its work, which would be charged to the other side."""
    for _ in range(_MOST_TICKS_TO_FALL_QUIET if _has_other_threads() else 0):
        before = _cpu_seconds_of_other_threads()
        time.sleep(_SECONDS_PER_TICK)
        if _cpu_seconds_of_other_threads() - before < _SECONDS_PER_TICK / 10:
            return


def _has_other_threads() -> bool:
    return len(os.listdir("/proc/self/task")) > 1


def _cpu_seconds_of_other_threads() -> float:
    return time.process_time() - time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
