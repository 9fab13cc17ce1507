"""What results may depend on in the machine that produced them."""

import functools
import os
import platform
from pathlib import Path

# Kernels are chosen by these, and some answers change with them.
_VECTOR_FLAGS = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_int8", "asimddp", "i8mm", "sve")


@functools.cache
def cpu_description() -> str:
    """Such as `AMD EPYC (x86_64; avx2 avx512f)`."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    vector_flags = " ".join(flag for flag in _VECTOR_FLAGS if flag in flags)
    name = fields.get("model name") or platform.processor() or "unknown CPU"
    return f"{name} ({platform.machine()}{f'; {vector_flags}' if vector_flags else ''})"


def default_jobs() -> int:
    """One per core, up to the number that one coordinating process can keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)
