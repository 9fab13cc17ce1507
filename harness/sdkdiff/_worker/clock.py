"""A clock that other programs on the machine cannot run up."""

import time


def busy_clock() -> float:
    """Wall seconds, less those that this thread spent ready to run while other programs had the cores.

    Unlike CPU time, it counts waiting for an accelerator or for other threads.
    """
    while True:
        queued = _seconds_queued()
        now = time.perf_counter()
        if _seconds_queued() == queued:  # Otherwise a wait fell between the readings, and only one of them has it.
            return now - queued


def _seconds_queued() -> float:
    """0 where the system does not say, which leaves plain wall time."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read().split()[1]) / 1e9
    except (OSError, IndexError):
        return 0.0
