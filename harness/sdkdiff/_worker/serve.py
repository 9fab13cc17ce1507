"""The request loop of a worker's serving process."""

import errno
import os
import shutil
import sys
import traceback
from typing import Any, Dict, List

import numpy as np

from . import wire
from .job import Job, JobEnded, Sample
from .processes import flush_c_streams, resident_bytes

_MACHINE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.EROFS)


class Channel:
    """Unbuffered, so that a serving process can hand over to the next between two messages."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming = incoming
        self.outgoing = outgoing

    def receive(self) -> Any:
        return wire.read_message(self._read)

    def send(self, message: object) -> None:
        for chunk in wire.encode_message(message):
            self.write(chunk)

    def ask(self, question: Dict[str, Any]) -> Any:
        self.send(question)
        return self.receive()

    def write(self, data: Any) -> None:
        view = memoryview(data)
        while len(view):
            view = view[os.write(self.outgoing, view) :]

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        view = memoryview(data)
        while len(view):
            count = os.readv(self.incoming, [view])
            if not count:
                raise EOFError
            view = view[count:]
        return data


def serve(channel: Channel, driver: Any, scratch: str) -> None:
    """Answer jobs until asked to make way for a fresh process."""
    settings: Dict[str, Any] = {}  # They can be big, so each table is sent to a process only once.
    while True:
        request = channel.receive()
        if request.get("renew"):
            return
        request["settings"] = settings.setdefault(request["settings_key"], request.get("settings"))
        reply = _answer(driver, Job(request, scratch, lambda stage: channel.send({"stage": stage}), channel.ask))
        del request
        sys.stdout.flush()
        sys.stderr.flush()
        flush_c_streams()
        channel.send(reply)
        del reply


def _answer(driver: Any, job: Job) -> Dict[str, Any]:
    reply: Dict[str, Any] = {"outputs": [], "failure": None}
    try:
        reply["outputs"] = _as_samples(job, driver.run(job))
    except JobEnded as ended:
        reply["failure"] = {"status": ended.status, "message": str(ended)}
    except MemoryError:
        reply["failure"] = {"status": "crash", "message": "ran out of memory", "transient": True}
    except SystemExit as quitting:
        reply["failure"] = {"status": "error", "message": "the SDK called exit({!r})".format(quitting.code)}
    except Exception as error:
        traceback.print_exc()
        # An operating system error, such as a full disk, says nothing about the SDK.
        machine = isinstance(error, OSError) and error.errno in _MACHINE_ERRORS
        message = "{}: {}".format(type(error).__name__, str(error).strip())
        reply["failure"] = {"status": "broken" if machine else "error", "message": message}
    finally:
        if job.used_folder:
            shutil.rmtree(job.used_folder, ignore_errors=True)
    reply.update(placement=job.placement, numerics=job.numerics, facts=job.facts, notes=job.notes)
    reply["resident_bytes"] = resident_bytes(os.getpid())
    return reply


def _as_samples(job: Job, rows: Any) -> List[Sample]:
    if not isinstance(rows, (list, tuple)) or not all(isinstance(row, dict) for row in rows):
        job.give_up("the driver's run() must return a list with one dict of outputs for each input sample")
    return [{str(name): _as_array(job, value) for name, value in row.items()} for row in rows]


def _as_array(job: Job, value: Any) -> Any:
    if value is None or isinstance(value, dict) or (isinstance(value, list) and not _is_plain(value)):
        job.give_up("an output is a sequence, map or optional; sdkdiff compares tensors only")
    return np.asarray(value)


def _is_plain(items: Any) -> bool:
    return not any(isinstance(item, (dict, np.ndarray)) for item in items)
