"""Starts Python programs in a fork of this process, which has their imports already: a tenth of a real start's cost."""

import os
import runpy
import subprocess
import sys
import traceback

_real_call = subprocess.call


def install():
    if not os.environ.get("STAND_IN_REAL_PROCESSES"):
        subprocess.call = _call


def _call(command, *, stdin, stdout=None, stderr=None, cwd=None, env=None):
    script = command[1:] if command[0] == sys.executable else command
    with open(script[0], "rb") as file:
        if script is command and b"python" not in file.readline():
            return _real_call(command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd, env=env)
    sys.stdout.flush()
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    code = 1
    try:
        for descriptor in (1, 2) if stdout else ():
            os.dup2(stdout.fileno(), descriptor)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        sys.argv = list(script)
        runpy.run_path(script[0], run_name="__main__")
        code = 0
    except SystemExit as leaving:
        code = leaving.code if isinstance(leaving.code, int) else print(leaving.code, file=sys.stderr) or 1
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
