"""What Linux tells of a worker and all that its SDK starts. Elsewhere these do less."""

import contextlib
import ctypes
import os
import resource
import signal
import sys
import time
from typing import Iterable, List

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_WORTH_TRIMMING = 80 << 20


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes our child, so not even a daemon gets out of sight."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def become_expendable() -> None:
    """End when the parent does, and be the kernel's first choice when memory runs out."""
    end_with_parent()
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def flush_c_streams() -> None:
    """So that what an SDK printed lands in the log of the job that it belongs to."""
    _LIBC.fflush(None)


def kill_descendants(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    doomed = _children(os.getpid()) or [group]
    while doomed:
        for pid in doomed:
            # Asking first proves that the number is still our child's, and nobody else's.
            with contextlib.suppress(OSError):
                if not os.waitpid(pid, os.WNOHANG)[0]:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
        doomed = [pid for pid in _children(os.getpid()) if pid not in doomed]


def loaded_files() -> List[str]:
    """The path, size and date of each native library and module in this process: they change with the SDK."""
    others = [module for name, module in list(sys.modules.items()) if not name.startswith(("sdkdiff_", "__main__"))]
    # Not getattr, which would make a lazy module import itself.
    paths = {str(vars(module).get("__file__")) for module in others if type(module) is type(sys)}
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as file:
        paths.update(line[line.index("/") :].rstrip() for line in file if "/" in line and ".so" in line)
    return described(sorted(paths))


def described(paths: Iterable[str]) -> List[str]:
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            found.append("{} {} {}".format(path, status.st_size, status.st_mtime))
    return found


def resident_bytes(pid: int) -> int:
    """0 where the system does not say."""
    try:
        with open("/proc/{}/statm".format(pid), "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except (OSError, IndexError):
        return 0


def give_back_memory() -> None:
    """glibc keeps what a large model freed, and there are many idle workers."""
    if holds_more_than(_WORTH_TRIMMING) and hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def holds_more_than(limit: int) -> bool:
    """Asks first for this process's peak, which is far quicker to get."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 > limit and resident_bytes(os.getpid()) > limit


def descendants_resident_bytes(pid: int) -> int:
    return sum(resident_bytes(child) + descendants_resident_bytes(child) for child in _children(pid))


def _children(pid: int) -> List[int]:
    found: List[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir("/proc/{}/task".format(pid)):
            with contextlib.suppress(OSError), open("/proc/{}/task/{}/children".format(pid, thread)) as file:
                found.extend(map(int, file.read().split()))
    return found


def _prctl(option: int, value: int) -> None:
    if hasattr(_LIBC, "prctl"):
        _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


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
