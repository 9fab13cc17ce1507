"""Runs `python -m sdkdiff` in a fork of a process that has done its imports, which are most of a short run.

As a program, this file is that process.
"""

import importlib
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path

_MODULES = ("typer", "sdkdiff._runs.execute", "sdkdiff._report.files", "sdkdiff._report.terminal")
"""Not `sdkdiff._cli`, which notes the environment when it is imported."""
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
_HASH_SEEDS = 2
"""Runs take turns among processes, so that a test which compares two still meets two orders of a set."""


class WarmStarts:
    """Safe to share between threads."""

    def __init__(self):
        self._environment = dict(os.environ)
        self._idle = deque(self._start() for _ in range(_HASH_SEEDS))

    def _start(self):
        pipe, environment = subprocess.PIPE, {**self._environment, "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.Popen([sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, env=environment, text=True)

    def run(self, arguments, cwd, env):
        """As `subprocess.run` does, with the output captured as text."""
        command = [sys.executable, "-m", "sdkdiff", *arguments]
        if any(name.startswith(_READ_AT_START) for name, _ in env.items() ^ self._environment.items()):
            return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
        try:
            server = self._idle.popleft()
        except IndexError:
            server = self._start()
        with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
            request = [arguments, os.path.abspath(cwd), env, stdout.name, stderr.name]
            print(json.dumps(request, default=os.fspath), file=server.stdin, flush=True)
            code = int(server.stdout.readline())
            self._idle.append(server)
            return subprocess.CompletedProcess(command, code, *(Path(it.name).read_text() for it in (stdout, stderr)))

    def close(self):
        for server in self._idle:
            server.communicate()


def _become_sdkdiff(arguments, cwd, environment, stdout, stderr):
    for descriptor, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(opened := os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.argv[1:] = arguments
    runpy.run_module("sdkdiff", run_name="__main__", alter_sys=True)
    sys.exit()


if __name__ == "__main__":
    for module in _MODULES:
        importlib.import_module(module)
    for line in sys.stdin:
        if not (child := os.fork()):
            _become_sdkdiff(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
