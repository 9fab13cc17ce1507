"""What a recorder leaves for `sdkdiff record`: a folder for each build, with `build.json` and its samples.

Everything is written as it happens, since a script may end by a signal or by `os._exit`.
"""

import atexit
import hashlib
import json
import mmap
import os
import random
import re
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from typing import Any, Callable, Dict, Iterable, List, Mapping, Optional, Tuple, Union

import numpy as np

from ..values import to_arrays
from ..wire import encode_message
from .hook import HOME
from .loops import LoopFinder, glance_at
from .watching import Observation

MOST_BYTES = 256 << 20
"""Of the calls that are kept of one build, unless that leaves fewer than FEWEST_CALLS."""
FEWEST_CALLS = 4
_PAUSE = 50
"""Calls go unseen for so many times as long as the last look took, so that looking costs a long run 2% at most."""
_HASHED_WHOLE = 4 << 20
"""A small file can be written anew within one tick of the clock, so its date does not tell."""
_EXTERNAL_DATA = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")
_Glance = Tuple[Tuple[Any, ...], Tuple[bytes, ...]]

with open(os.path.join(HOME, "most_calls")) as _file:
    _MOST_CALLS = int(_file.read())
_builds: Dict[str, "BuildWriter"] = {}


def digest(*contents: Union[str, bytes]) -> str:
    """By which a later script's build is known to follow from an earlier one. Texts are paths of files."""
    hasher = hashlib.sha256()
    for content in contents:
        if isinstance(content, str):
            with open(content, "rb") as file:
                for chunk in iter(lambda: file.read(1 << 20), b""):
                    hasher.update(chunk)
        else:
            hasher.update(content)
    return hasher.hexdigest()


def kept_model(source: Any, file_name: str = "model.onnx") -> Dict[str, str]:
    """A copy of a model that is given as a path or as bytes, since the script may delete or overwrite it."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        path, key = "", digest(bytes(source))
    else:
        path = os.path.abspath(os.fspath(source))
        status = os.stat(path)
        stamp = repr((path, status.st_ino, status.st_size, status.st_mtime_ns)).encode()
        key = digest(stamp, path if status.st_size <= _HASHED_WHOLE else b"")
    folder = os.path.join(HOME, "model-" + key[:32])
    if not os.path.exists(folder):
        staging = tempfile.mkdtemp(dir=HOME)
        if path:
            shutil.copyfile(path, os.path.join(staging, file_name))
            _copy_external_data(path, staging)
        else:
            with open(os.path.join(staging, file_name), "wb") as file:
                file.write(source)
        try:
            os.rename(staging, folder)
        except OSError:  # Another process was first.
            shutil.rmtree(staging)
    return {"model": os.path.join(folder, file_name), "path": path}


def is_tflite(source: Any) -> bool:
    if isinstance(source, bytes):
        return source[4:8] == b"TFL3"
    with open(source, "rb") as file:
        return is_tflite(file.read(8))


def _copy_external_data(path: str, folder: str) -> None:
    """The user's Python need not have `onnx`, so the entries that name such files are found by their bytes."""
    names = set()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for found in _EXTERNAL_DATA.finditer(content):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found.group(1)))
            names.add(os.path.normpath(content[found.end() : found.end() + length].decode("utf-8", "replace")))
    for name in names:
        source = os.path.join(os.path.dirname(path), name)
        if not os.path.isabs(name) and not name.startswith(os.pardir) and os.path.isfile(source):
            os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
            shutil.copyfile(source, os.path.join(folder, name))


def plain(value: Any) -> Any:
    """As TOML can hold it. Raises TypeError."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, (bool, float, str)) or type(value) is int:
        return value
    if isinstance(value, (list, tuple, set, frozenset)):
        items = sorted(value) if isinstance(value, (set, frozenset)) else value
        return [[] if item is None else plain(item) for item in items]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError("it is a " + type(value).__name__)


def plain_arguments(call: str, arguments: Mapping[str, Any], not_replayed: List[str]) -> Dict[str, Any]:
    """Those that have a value and can be written down. The others are named."""
    kept = {}
    for key, value in arguments.items():
        try:
            kept.update(plain({key: value}))
        except TypeError as error:
            not_replayed.append("{} of {}: {}".format(key, call, error))
    return kept


def shared_build(toolchain: str, release: str, **facts: Any) -> "BuildWriter":
    """One for all that are described alike, as a test suite's many sessions of one model are."""
    key = json.dumps([toolchain, release, facts], sort_keys=True)
    if key not in _builds:
        _builds[key] = BuildWriter(toolchain, release, **facts)
    return _builds[key]


class BuildWriter:
    """`facts` are the fields of `sdkdiff._record.spool.Build`. Tensors go by name, or by position as `#0`."""

    def __init__(self, toolchain: str, release: str, **facts: Any) -> None:
        self.folder = tempfile.mkdtemp(prefix="build-{:020.0f}-".format(time.time() * 1e6), dir=HOME)
        script = os.path.splitext(os.path.basename((getattr(sys, "argv", None) or [""])[0]))[0]
        self.facts: Dict[str, Any] = {"toolchain": toolchain, "release": release, "script": script}
        self.facts["python"] = sys.executable
        self._calibrated, self._room = 0, _MOST_CALLS
        self._start_counting()
        self.update(**facts)
        atexit.register(self._write_count)

    def update(self, **facts: Any) -> None:
        self.facts.update(facts)
        self._write("build.json", [json.dumps(self.facts).encode()])

    def cannot_replay(self, what: str) -> None:
        if what not in self.facts.get("not_replayed", ()):
            self.update(not_replayed=[*self.facts.get("not_replayed", ()), what])

    def calibrates_on(self, sample: Mapping[str, Any]) -> None:
        self._calibrated += 1
        self._write("calibration-{:09}".format(self._calibrated), encode_message({"inputs": to_arrays(sample)}))

    def is_due(self) -> bool:
        """Counts a call, and says whether to look at it."""
        self._calls += 1
        if self.loop.is_found or self.loop.wants_every_call:
            return self.loop.wants_every_call
        return len(self._kept) < self._room or time.monotonic() >= self._next_look

    def _place_for(self, inputs: Iterable[Any]) -> Optional[int]:
        """Where to keep a call that is due, if at all. The first are all kept, and later ones take their places."""
        self._look_started = time.monotonic()
        glance, place = _glance_at(inputs), len(self._kept)
        if place < self._room:
            self._kept.append(glance)
            return place
        replaced = self._to_replace(glance)
        if replaced is not None:
            self._kept[replaced] = glance
        self._pause()
        return replaced

    def _keep(self, place: int, inputs: Mapping[str, Any], outputs: Mapping[str, Any], seconds: float) -> str:
        """`seconds` went into the call itself, and so were no cost of looking. Returns its file."""
        name = "call-{}-{:09}".format(self._process, place)
        size = self._write(name, encode_message({"inputs": inputs, "outputs": outputs, "number": self._calls}))
        self._room = max(min(self._room, MOST_BYTES // size), min(FEWEST_CALLS, _MOST_CALLS), len(self._kept))
        self._look_started += seconds
        self._pause()
        return os.path.join(self.folder, name)

    def observed(self, inputs: Mapping[str, Any], outputs_of: Callable[[Any], Mapping[str, Any]]) -> Observation:
        """The rest of an observation of a call that is due. `outputs_of` takes the call's result."""
        if self._process != os.getpid():
            self._start_counting(calls=1)
        arrays, loop = to_arrays(inputs), self.loop
        step = loop.step_for(arrays)
        if step is not None:
            if loop.links and "links" not in self.facts:
                self.update(links=loop.links)
            loop.add(step, to_arrays(outputs_of((yield))))
            return
        place = None if loop.is_found else self._place_for(inputs.values())
        if place is not None:
            copies = {name: array.copy() for name, array in arrays.items()}  # An output may overwrite one.
            start = time.monotonic()
            result = yield
            seconds, outputs = time.monotonic() - start, to_arrays(outputs_of(result))
            loop.probe(copies, outputs, self._keep(place, copies, outputs, seconds))
        elif loop.wants_every_call:
            loop.probe({}, to_arrays(outputs_of((yield))), "")

    def _to_replace(self, glance: _Glance) -> Optional[int]:
        """A repeat goes first, and then one of the commonest shape. Else each call seen has the same chance to stay."""
        if glance in self._kept:
            return None
        self._seen += 1
        ((repeated, times),) = Counter(self._kept).most_common(1)
        if times > 1:
            return self._kept.index(repeated)
        shapes = Counter(kept[0] for kept in self._kept)
        ((commonest, count),) = shapes.most_common(1)
        is_wanted = count > shapes[glance[0]] + 1
        if not is_wanted and self._dice.random() * (self._seen + self._room) > self._room:
            return None
        shape = glance[0] if glance[0] in shapes and not is_wanted else commonest
        return self._dice.choice([place for place, kept in enumerate(self._kept) if kept[0] == shape])

    def _pause(self) -> None:
        now = time.monotonic()
        self._next_look = now + _PAUSE * (now - self._look_started)

    def _start_counting(self, calls: int = 0) -> None:
        """A fork keeps its own calls."""
        self._process, self._calls, self._seen = os.getpid(), calls, 0
        self._room = _MOST_CALLS
        earlier, self.loop = getattr(self, "loop", None), LoopFinder(self.folder, _MOST_CALLS)
        self.loop.keeps_its_state = bool(earlier and earlier.keeps_its_state)
        self._kept: List[_Glance] = []
        self._next_look = self._look_started = time.monotonic()
        self._dice = random.Random(0)  # The script's own random numbers stay as they were.

    def _write_count(self) -> None:
        if self._process == os.getpid() and os.path.isdir(self.folder):
            self._write("count-{}".format(self._process), encode_message({"number": self._calls}))

    def _write(self, name: str, chunks: List[Any]) -> int:
        staging = os.path.join(self.folder, ".{}-{}".format(os.getpid(), threading.get_ident()))
        with open(staging, "wb") as file:
            file.writelines(chunks)
            size = file.tell()
        os.replace(staging, os.path.join(self.folder, name))
        return size


def by_position(arrays: Iterable[Any]) -> Dict[str, Any]:
    return {"#{}".format(position): array for position, array in enumerate(arrays)}


def _glance_at(inputs: Iterable[Any]) -> _Glance:
    glances = [glance_at(value) for value in inputs if isinstance(value, np.ndarray)]
    return tuple(shape for shape, _ in glances), tuple(values for _, values in glances)
