"""Runs a command, and prints its seconds, its CPU-seconds, and the peak kilobytes of all its processes together.

That is the sum of their resident sizes, in which a page that two of them share counts twice.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

_SECONDS_BETWEEN_LOOKS = 0.02


def resident_kilobytes(process: int) -> int:
    """With its descendants."""
    total = 0
    with contextlib.suppress(OSError):
        total += int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(resident_kilobytes(int(child)) for child in children.read_text().split())
    return total


if __name__ == "__main__":
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, resident_kilobytes(process.pid))
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    _, status, usage = ended  # It covers the descendants that the command waited for.
    process.returncode = os.waitstatus_to_exitcode(status)
    print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss))
    sys.exit(process.returncode)
