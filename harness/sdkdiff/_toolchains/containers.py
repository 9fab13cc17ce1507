"""Workers in Docker containers: no network, a read-only file system, a memory limit, and never left behind.

Nothing needs mounting. The worker's source, models and samples all go in through the container's standard input, so
the engine may be on another machine. The engine removes the container when that stream closes, however sdkdiff ends.
"""

import contextlib
import functools
import io
import os
import socket
import threading
import time
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.utils.socket import STDOUT, SocketError, frames_iter

from sdkdiff._core.errors import SetupError, suggest
from sdkdiff._toolchains.hosts import SECONDS_TO_EXIT, WORKER_DIR, Process

LABEL = "sdkdiff.worker"
_ENGINE_ERRORS = (DockerException, OSError)  # The errors of `requests` are OSErrors.
_SHARED_MEMORY = "4g"  # TIDL keeps its buffers in /dev/shm.
_MEMORY_HEADROOM = 512 << 20  # The worker's own limit should act first, since it can say what happened.
_SECONDS_UNTIL_ABANDONED = 600
_PIPE_BYTES = 1 << 16
_BOOTSTRAP = """
import io, os, runpy, sys, zipfile
data = b""
while len(data) < {size}:
    data += os.read(0, {size} - len(data)) or sys.exit(1)
zipfile.ZipFile(io.BytesIO(data)).extractall("/tmp/.sdkdiff")
runpy.run_path("/tmp/.sdkdiff/__main__.py", run_name="__main__")
"""


@dataclass(frozen=True)
class ContainerHost:
    image_id: str
    python: str
    mounts: tuple[Path, ...]
    shares_files = False

    @classmethod
    def of(cls, image: str, python: str, mounts: tuple[Path, ...]) -> "ContainerHost":
        with contextlib.closing(_engine()) as api:
            try:
                found = api.inspect_image(image)  # type: ignore[no-untyped-call]
            except _ENGINE_ERRORS as error:
                local = [tag for entry in api.images() for tag in entry["RepoTags"] or ()]
                near = suggest(image, [tag.removesuffix(":latest") for tag in local]) if local else ""
                raise SetupError(f"Docker has no image {image!r}: pull or build it first. {near}".strip()) from error
            _remove_abandoned(api)
        return cls(found["Id"], python, mounts)

    def start(self, environment: Mapping[str, str], memory_limit: int) -> Process:
        api = _engine()
        try:
            return _Container(api, self._create(api, environment, memory_limit + _MEMORY_HEADROOM))
        except _ENGINE_ERRORS as error:
            api.close()
            reason = str(error.explanation if isinstance(error, APIError) else error).strip()
            advice = " Name the image's interpreter with python=." if self.python in reason else ""
            raise SetupError(f"Docker cannot start the container: {reason.rpartition('exec: ')[2]}.{advice}") from error

    def _create(self, api: docker.APIClient, environment: Mapping[str, str], memory_limit: int) -> str:
        limits = api.create_host_config(
            auto_remove=True,
            network_mode="none",
            read_only=True,
            tmpfs={"/tmp": "exec,mode=1777"},
            mounts=[docker.types.Mount(str(path), str(path), type="bind", read_only=True) for path in self.mounts],
            mem_limit=memory_limit,
            memswap_limit=memory_limit,
            shm_size=_SHARED_MEMORY,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            log_config=docker.types.LogConfig(type="none"),  # The stream holds users' models.
        )
        created = api.create_container(
            self.image_id,
            entrypoint=[self.python, "-c", _BOOTSTRAP.format(size=len(_worker_archive()))],
            stdin_open=True,
            user=f"{os.getuid()}:{os.getgid()}",
            working_dir="/tmp",
            environment={"HOME": "/tmp", **environment},
            labels={LABEL: str(os.getpid())},
            host_config=limits,
        )
        return str(created["Id"])


class _Container:
    """Threads carry the engine's one multiplexed stream to and from three ordinary pipes."""

    def __init__(self, api: docker.APIClient, container: str) -> None:
        self._api, self._id = api, container
        self._code: int | None = None
        self._stopped = False
        try:
            self._stream: Any = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            self._socket = getattr(self._stream, "_sock", self._stream)
            self._socket.settimeout(None)
            api.start(container)
        except BaseException:
            self._remove()
            raise
        (incoming, self.stdin), (self.stdout, output), (self.stderr, log) = os.pipe(), os.pipe(), os.pipe()
        self._waiter = _in_background(self._await_removal)
        _in_background(lambda: self._carry_input(incoming))
        _in_background(lambda: self._carry_output(output, log))

    def stop(self) -> int:
        if not self._stopped:
            self._stopped = True
            for stream in (self.stdin, self.stdout, self.stderr):
                os.close(stream)
            self._waiter.join(SECONDS_TO_EXIT)
            if self._code is None:
                self._remove()
                self._waiter.join(SECONDS_TO_EXIT)
            self._socket.close()
            self._stream.close()
            self._api.close()
        return self._code or 0

    def interrupt(self) -> None:
        with contextlib.suppress(*_ENGINE_ERRORS):
            self._api.kill(self._id, "SIGTERM")

    def _remove(self) -> None:
        with contextlib.suppress(*_ENGINE_ERRORS):
            self._api.remove_container(self._id, force=True)

    def _await_removal(self) -> None:
        with contextlib.suppress(*_ENGINE_ERRORS):
            self._code = self._api.wait(self._id, condition="removed")["StatusCode"]

    def _carry_input(self, incoming: int) -> None:
        with contextlib.suppress(OSError), open(incoming, "rb", buffering=0) as pipe:
            self._socket.sendall(_worker_archive())
            while data := pipe.read(_PIPE_BYTES):
                self._socket.sendall(data)
            self._socket.shutdown(socket.SHUT_WR)

    def _carry_output(self, output: int, log: int) -> None:
        # It reads on after our pipes close: the engine does not end a container whose output is not taken.
        with contextlib.suppress(OSError, ValueError, SocketError):
            for kind, data in frames_iter(self._stream, tty=False):  # type: ignore[no-untyped-call]
                with contextlib.suppress(BrokenPipeError):
                    while data:
                        data = data[os.write(output if kind == STDOUT else log, data) :]
        os.close(log)
        os.close(output)


def _engine() -> docker.APIClient:
    try:
        return docker.from_env().api
    except _ENGINE_ERRORS as error:
        address = os.environ.get("DOCKER_HOST") or "Docker's default socket"
        fix = "Join the docker group" if "Permission denied" in str(error) else "Start one or set DOCKER_HOST"
        raise SetupError(f"image= needs a Docker engine, and none answers at {address}. {fix}.") from error


def _remove_abandoned(api: docker.APIClient) -> None:
    """Removing itself starts only once a container runs, so a kill just before that leaves one behind."""
    for container in api.containers(all=True, filters={"label": LABEL, "status": "created"}):
        if time.time() - container["Created"] > _SECONDS_UNTIL_ABANDONED:
            with contextlib.suppress(APIError, NotFound):
                api.remove_container(container["Id"])


@functools.cache
def _worker_archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(path for path in WORKER_DIR.rglob("*") if path.suffix in (".py", ".c")):
            archive.writestr(path.relative_to(WORKER_DIR).as_posix(), path.read_bytes())
    return buffer.getvalue()


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
