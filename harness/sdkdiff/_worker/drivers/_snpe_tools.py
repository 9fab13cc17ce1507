"""Finding and calling SNPE's programs, and telling from what they print how they ended."""

import functools
import os
import re
import shutil
import subprocess
import sys
from typing import Any, Dict, List, Mapping, Optional, Tuple

from ..job import Job, JobEnded
from ._fingerprint import fingerprint

CONVERTER, QUANTISER, RUNNER, DESCRIBER = "snpe-onnx-to-dlc", "snpe-dlc-quantize", "snpe-net-run", "snpe-dlc-info"

_HOST = "x86_64-linux-clang"
_REFUSAL = re.compile(r"No translation registered|[Nn]ot supported|[Uu]nsupported|error_code=1102")
_NO_RUNTIME = re.compile(r"runtime is not available|Selected runtime not present|error_code=500", re.IGNORECASE)
# What a shell prints when its child dies. The quantiser is a shell script, which then exits with 0.
_DEATH = re.compile(r"Segmentation fault|Aborted|Illegal instruction|Floating point exception|Bus error|\bKilled\b")
# Of a script that reaches a device: sysexits' "try again later", and ssh's own failure.
_UNREACHABLE = (75, 255)


def identify(options: Mapping[str, Any]) -> Tuple[str, str]:
    """The SDK's version, and a fingerprint of its programs and libraries."""
    programs = list(filter(None, (find(name, options) for name in (CONVERTER, QUANTISER, RUNNER))))
    roots = sorted({os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(path)))) for path in programs})
    folders = [os.path.join(root, part, _HOST) for root in roots for part in ("bin", "lib")]
    version = re.search(r"\d+(\.\d+)+", printed_by(RUNNER, "--version", options))
    return version.group() if version else "", fingerprint([*programs, *folders])


def find(program: str, options: Mapping[str, Any]) -> Optional[str]:
    path = shutil.which(program, path=_environment(options.get("sdk"))["PATH"])
    return path and os.path.abspath(path)


def printed_by(program: str, flag: str, options: Mapping[str, Any]) -> str:
    """What it answers to `--help` or `--version`. Empty if it is missing."""
    path = find(program, options)
    return _printed_by(path, flag, options.get("sdk")) if path else ""


@functools.lru_cache(maxsize=None)
def _printed_by(path: str, flag: str, sdk: Optional[str]) -> str:
    try:
        done = subprocess.run(
            [path, flag],
            env=_environment(sdk),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        return done.stdout.decode("utf-8", "replace")
    except OSError:
        return ""


def capture(job: Job, command: List[str]) -> Tuple[int, str]:
    program = find(command[0], job.options)
    if program is None:
        job.give_up("{} is not on PATH. Give the SDK's folder with sdk=, or source its envsetup.sh".format(command[0]))
    return job.capture([program, *command[1:]], cwd=job.folder, env=_environment(job.options.get("sdk")))


def call(job: Job, command: List[str], makes: str) -> None:
    """Ends the job unless the program succeeds and leaves `makes` in the job's folder."""
    code, printed = capture(job, command)
    name = os.path.basename(command[0])
    # Some programs say this and then go on with the CPU.
    if _NO_RUNTIME.search(printed):
        job.give_up("runtime={} needs a device; reach one with net_run=".format(job.options["runtime"]))
    death = _DEATH.search(printed)
    if death:
        raise JobEnded("crash", "{} died: {}".format(name, death.group()))
    if code or not os.path.exists(os.path.join(job.folder, makes)):
        errors = [line.strip() for line in printed.splitlines() if re.search("error|fail", line, re.IGNORECASE)]
        reason = (errors or printed.strip().splitlines() or ["exit code {}, and no {}".format(code, makes)])[-1]
        message = "{}: {}".format(name, reason)
        if code in _UNREACHABLE and name not in (CONVERTER, QUANTISER, RUNNER):
            job.give_up("the device could not be reached: " + message)
        if "ModuleNotFoundError" in printed or "error while loading shared libraries" in printed:
            job.give_up(message + ". Give python= the interpreter that the SDK was set up with")
        (job.refuse if _REFUSAL.search(reason) else job.fail)(message)


def _environment(sdk: Optional[str]) -> Dict[str, str]:
    """What the SDK's envsetup.sh would set. The converter is a script, and should start in the worker's Python."""
    first = {"PATH": [os.path.dirname(sys.executable)]}
    if sdk:
        root = os.path.abspath(os.path.expanduser(sdk))
        first["PATH"].insert(0, os.path.join(root, "bin", _HOST))
        first.update(
            PYTHONPATH=[os.path.join(root, "lib", "python")], LD_LIBRARY_PATH=[os.path.join(root, "lib", _HOST)]
        )
    joined = {name: os.pathsep.join(filter(None, [*paths, os.environ.get(name)])) for name, paths in first.items()}
    return {**os.environ, **joined}
