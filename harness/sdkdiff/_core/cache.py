"""A size-capped store of results by content key, one file each.

It is only ever an optimisation: a damaged, deleted, full or read-only cache costs time and nothing else.
"""

import contextlib
import io
import logging
import os
import secrets
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sdkdiff._core.errors import UsageError
from sdkdiff._core.paths import home_dir
from sdkdiff._worker import wire
from sdkdiff._worker.wire import packets

_LOG = logging.getLogger(__name__)
_DEFAULT_MEGABYTES = 2048
_CHECKSUM_BYTES = 4
_DISK_BLOCK = 4096
_KEPT_SHARE = 0.8


class Cache:
    """Values are JSON data with numpy arrays anywhere inside. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None, max_bytes: int = _DEFAULT_MEGABYTES << 20) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._unpruned_bytes = 0
        self._warned = False

    @classmethod
    def in_home(cls) -> "Cache":
        megabytes = os.environ.get("SDKDIFF_CACHE_MB", str(_DEFAULT_MEGABYTES))
        if not megabytes.isdecimal():
            raise UsageError(f"SDKDIFF_CACHE_MB is {megabytes!r}. Set it to a whole number of megabytes.")
        return cls(home_dir() / "cache", int(megabytes) << 20)

    @property
    def enabled(self) -> bool:
        return self._folder is not None

    def get(self, key: str) -> Any | None:
        if self._folder is None:
            return None
        path = f"{self._folder}/{key}"
        try:
            with open(path, "rb", buffering=0) as file:
                checksum, body = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        if not body or checksum != _checksum([body]):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # Pruning goes by last use.
        return wire.read_message(io.BytesIO(body).read)

    def put(self, key: str, value: object) -> None:
        if self._folder is None:
            return
        chunks = packets(value)
        size = sum(map(len, chunks))
        if size > self._max_bytes * (1 - _KEPT_SHARE):
            return
        try:
            _write_atomically(f"{self._folder}/{key}", _checksum(chunks), *chunks)
        except OSError as error:
            if not self._warned:
                self._warned = True
                _LOG.warning("Results are not being cached: %s: %s.", self._folder, error.strerror)
            return
        self._unpruned_bytes += max(size, _DISK_BLOCK)
        if self._unpruned_bytes > self._max_bytes * (1 - _KEPT_SHARE):
            self.prune()

    def drop(self, key: str) -> None:
        if self._folder is not None:
            with contextlib.suppress(OSError):
                (self._folder / key).unlink()

    def prune(self) -> None:
        """If anything was added and the cap is near, delete what was used longest ago."""
        if self._folder is None or not self._unpruned_bytes:
            return
        self._unpruned_bytes = 0
        entries = []
        with contextlib.suppress(OSError), os.scandir(self._folder) as listing:
            for entry in listing:
                with contextlib.suppress(OSError):
                    status = entry.stat()
                    entries.append((status.st_mtime, max(status.st_size, _DISK_BLOCK), entry.path))
        excess = sum(size for _, size, _ in entries) - self._max_bytes * _KEPT_SHARE
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            with contextlib.suppress(OSError):
                os.unlink(path)
            excess -= size


def _checksum(chunks: Iterable[bytes]) -> bytes:
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum.to_bytes(_CHECKSUM_BYTES)


def _write_atomically(path: str, *chunks: bytes) -> None:
    partial = f"{path}.{secrets.token_hex(4)}.partial"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(partial, flags, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(partial, flags, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
        os.replace(partial, path)
    except OSError:
        Path(partial).unlink(missing_ok=True)
        raise
