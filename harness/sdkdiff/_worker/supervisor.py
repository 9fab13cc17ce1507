"""A worker's first process: it imports the SDK once, then forks the processes that run it.

A fork of this untouched process is a fresh worker at a fraction of the cost of an import. And since it never calls
the SDK, it stays responsive: it ends the serving process, with all its children, when sdkdiff hangs up or is killed.
"""

import importlib
import mmap
import os
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
from typing import Any, List, Optional

from . import processes, wire
from .files import write_folder
from .job import JobEnded
from .serve import Channel, serve
from .steps import steps_of

EXIT_OVER_MEMORY = 99
EXIT_SDK_QUIT = 98
EXIT_SIGNAL_BASE = 128
SECONDS_TO_START = 180
_WATCH_INTERVAL_MS = 100


def main() -> None:
    # SDKs print to stdout at will, so the channel moves to descriptors of its own before any is imported.
    channel = Channel(os.dup(0), os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    channel.write(wire.GREETING)
    signal.alarm(SECONDS_TO_START + 5)  # Should the import hang after sdkdiff was killed, nothing else would end it.
    start = channel.receive()
    for name in start["not_inherited"]:  # The programs that a driver starts run as they do for the user.
        os.environ.pop(name, None)
    scratch = ""
    try:
        # Only when it is needed, since an import that crashes would leave it behind.
        scratch = tempfile.mkdtemp(prefix="sdkdiff-worker-") if start["driver_package"] else ""
        package = [write_folder(os.path.join(scratch, "driver"), start["driver_package"])] if scratch else []
        driver = _import_driver(start["driver"], start["driver_source"], package)
        version = str(driver.version(start["settings"])) if hasattr(driver, "version") else ""
        scratch = scratch or tempfile.mkdtemp(prefix="sdkdiff-worker-")
    except Exception as error:
        traceback.print_exc()
        shutil.rmtree(scratch, ignore_errors=True)
        channel.send({"error": _start_failure(error)})
        return
    signal.alarm(0)
    processes.adopt_orphans()
    code: Optional[int] = None
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))  # Unwinds through the clean-ups below.
    try:
        abilities = {"steps": steps_of(driver), "identifies": hasattr(driver, "identify")}
        channel.send(dict(abilities, version=version, loaded_files=processes.loaded_files()))
        while code is None:
            code = _supervise_one(channel, driver, scratch, start["memory_limit"])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(code)


def _start_failure(error: Exception) -> str:
    if isinstance(error, JobEnded):
        return str(error)
    advice = ". Its Python needs numpy and the SDK" if isinstance(error, ImportError) and error.name else ""
    return "{}: {}{}".format(type(error).__name__, " ".join(str(error).split()).rstrip("."), advice)


def _import_driver(name: str, source: Optional[str], package: List[str]) -> Any:
    if source is None:
        return importlib.import_module(".drivers." + name, __package__)
    # A user's driver arrives as text, so that it also reaches a container.
    module = type(sys)("sdkdiff_user_driver")
    sys.modules[module.__name__] = module
    module.__file__ = name
    module.__package__, module.__path__ = module.__name__, package
    exec(compile(source, name, "exec"), module.__dict__)
    steps = steps_of(module)
    if not steps:
        raise ImportError("{} defines no run(job), load(job, artefact) or compile(job)".format(name))
    if "run" in steps and len(steps) > 1:
        raise ImportError("{} has run(job), so its {} would never be called. Rename that".format(name, steps[0]))
    return module


def _supervise_one(channel: Channel, driver: Any, scratch: str, memory_limit: int) -> Optional[int]:
    """Run one serving process to its end. Returns the worker's exit code, or None if it should fork another."""
    renewed = mmap.mmap(-1, 1)
    alive_reader, alive_writer = os.pipe()
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        try:
            os.setpgid(0, 0)
            processes.become_expendable()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            serve(channel, driver, scratch)
            renewed[0] = 1
        except (EOFError, BrokenPipeError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(alive_writer)
    try:
        code = _watch(child, channel.incoming, alive_reader, memory_limit)
    finally:
        os.close(alive_reader)
        processes.kill_descendants(child)
    return None if renewed[0] else code


def _watch(child: int, incoming: int, alive: int, memory_limit: int) -> int:
    events = select.poll()
    events.register(incoming, select.POLLHUP)
    events.register(alive, select.POLLHUP)
    while True:
        hung_up = [descriptor for descriptor, _ in events.poll(_WATCH_INTERVAL_MS)]
        if incoming in hung_up:
            return 0
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return EXIT_SIGNAL_BASE + os.WTERMSIG(status) if os.WIFSIGNALED(status) else EXIT_SDK_QUIT
        if hung_up:
            time.sleep(0.001)  # It is about to end, or else the SDK closed the pipe.
        if (processes.descendants_resident_bytes(os.getpid()) or processes.resident_bytes(child)) > memory_limit:
            return EXIT_OVER_MEMORY
