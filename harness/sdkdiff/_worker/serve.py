"""The request loop of a worker's serving process."""

import importlib
import os
import sys
import traceback
from typing import Any, Dict, Optional

from . import steps, wire
from .files import OutputFile, SharedFiles, read_folder
from .job import Job
from .processes import flush_c_streams, give_back_memory, holds_more_than
from .wire import packets

_RESIDENT_BYTES_PER_PROCESS = 600 << 20
"""Beyond this a process is renewed, since SDKs leak."""


class Channel:
    """Unbuffered, so that a serving process can hand over to the next between two messages."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming = incoming
        self.outgoing = outgoing

    def receive(self) -> Any:
        return wire.read_message(self._read)

    def send(self, message: object) -> None:
        for chunk in packets(message):
            self.write(chunk)

    def write(self, data: Any) -> None:
        view = memoryview(data)
        while len(view):
            view = view[os.write(self.outgoing, view) :]

    def _read(self, size: int) -> memoryview:
        view = data = wire.empty_buffer(size)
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
        if "identify" in request:
            _identify(channel, driver, request["identify"])
            continue
        request["settings"] = settings.setdefault(request["settings_key"], request.get("settings"))
        _serve_job(channel, driver, request, scratch)
        del request


def _identify(channel: Channel, driver: Any, options: Dict[str, Any]) -> None:
    """The version and a fingerprint of tools that the options or the environment point to."""
    reply: Dict[str, Any] = {}
    with steps.ending_as_data(reply):
        reply["version"], reply["fingerprint"] = map(str, driver.identify(options))
    _send(channel, reply)


def _serve_job(channel: Channel, driver: Any, request: Dict[str, Any], scratch: str) -> None:
    job = Job(request, scratch, lambda stage: channel.send({"stage": stage}))
    reply: Dict[str, Any] = {"outputs": []}
    held: Optional[steps.Loaded] = None
    file = OutputFile(scratch)
    with steps.ending_as_data(reply):
        _open_shared(request, job, file)
        if job.input_types:
            steps.convert_inputs(job)
        if job.exports:
            reply["artefact"] = read_folder(steps.compile_model(driver, job))
        else:
            loaded = steps.Loaded(driver, job, request.get("artefact"))
            reply["outputs"] = loaded.run_all(file.keep) if request.get("shares_files") else loaded.run_all()
            held = loaded if job.measuring or job.streaming else None
            del loaded
    reply.update(job.report(), output_file=file.path, held=held is not None)
    if held is None:
        _close(job)
    _send(channel, reply)
    if held is not None:
        del reply
        _serve_calls(channel, held)
        _close(job)
        _send(channel, {"failure": None})


def _open_shared(request: Dict[str, Any], job: Job, outputs: OutputFile) -> None:
    files = SharedFiles()
    try:
        for sample in request["inputs"] + request["calibration"]:
            files.fill_in(sample)
        outputs.known = [files.array(**place) for place in request.pop("known_outputs", ())]
    except OSError as error:
        job.give_up("a temporary file of activations cannot be read: {}".format(error))


def _serve_calls(channel: Channel, loaded: steps.Loaded) -> None:
    """While sdkdiff holds a loaded model, it calls functions of this package on it."""
    for call in iter(channel.receive, {"release": True}):
        module, _, function = call["function"].rpartition(".")
        reply: Dict[str, Any] = {}
        with steps.ending_as_data(reply):
            called = getattr(importlib.import_module("." + module, __package__), function)
            reply["result"] = called(loaded, **call["arguments"])
        _send(channel, reply)
        del call, reply  # A batch of samples is not kept while the next one arrives.


def _close(job: Job) -> None:
    try:
        job.close()
    except Exception:
        traceback.print_exc()  # The answer stands, whatever becomes of the clean-up.
    give_back_memory()


def _send(channel: Channel, reply: Dict[str, Any]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    flush_c_streams()
    channel.send(dict(reply, bloated=holds_more_than(_RESIDENT_BYTES_PER_PROCESS)))
