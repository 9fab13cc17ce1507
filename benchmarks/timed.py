"""Runs a command, and prints its seconds, its CPU-seconds and the peak kilobytes of its largest process.

Linux counts a parent's peak as that of its children, so the parent must be as small as this one.
"""

import os
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)  # It covers the descendants that the command waited for.
    process.returncode = os.waitstatus_to_exitcode(status)
    print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
    sys.exit(process.returncode)
