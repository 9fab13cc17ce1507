"""A driver that computes Relu, after misbehaving in the ways that its `fault` option lists."""

import ctypes
import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np

damaged = []


def run(job):
    gain = 2 if damaged else 1
    job.stage("compile")
    print("about to misbehave")
    record(job, os.getppid(), os.getpid())
    for fault in job.options["fault"]:
        gain *= FAULTS[fault](job) or 1
    return [{"y": np.maximum(sample["x"], 0) * gain} for sample in job.inputs]


def record(job, *pids):
    with open(job.options["pids"], "a") as file:
        print(*pids, file=file)


def throw(error):
    raise error


def eat_memory(job):
    kept = [b"x" * (20 << 20) for _ in range(20)]
    time.sleep(600)
    return kept


def child_eats_memory(job):
    job.call([sys.executable, "-c", "import time; kept = b'x' * (400 << 20); time.sleep(600)"])


def flood(job):
    for _ in range(300):
        os.write(1, b"noise " * 10_000)
    ctypes.CDLL(None).printf(b"last words from C\n")


def endless_flood(job):
    while True:
        flood(job)


def children(job):
    daemon = subprocess.check_output(["sh", "-c", "sleep 600 >/dev/null & echo $!"], start_new_session=True)
    record(job, subprocess.Popen(["sleep", "600"]).pid, int(daemon))


def every_other_run(job):
    with open(job.options["pids"]) as file:
        runs = len(file.readlines())
    return 1 if runs % 2 == 0 else 2


FAULTS = {
    "none": lambda job: None,
    "segfault": lambda job: ctypes.string_at(0),
    "abort": lambda job: os.abort(),
    "killed": lambda job: os.kill(os.getpid(), signal.SIGKILL),
    "raise": lambda job: throw(RuntimeError("no luck")),
    "full_disk": lambda job: throw(OSError(errno.ENOSPC, "No space left on device")),
    "exit": lambda job: sys.exit(1),
    "quit": lambda job: os._exit(0),
    "hang": lambda job: time.sleep(600),
    "damage_heap": damaged.append,
    **{
        fault.__name__: fault
        for fault in (eat_memory, child_eats_memory, flood, endless_flood, children, every_other_run)
    },
}
