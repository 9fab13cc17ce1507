"""Following a model that is called in a loop: an input that equals an output of the call before is state.

Only a sequence's first step holds state, since the rest can be computed again. A step holds the inputs that changed.
"""

import os
import shutil
from typing import Any, Dict, Mapping, Optional, Tuple

import numpy as np

from ..wire import encode_message

MOST_STEPS = 1000
_MOST_BYTES = 256 << 20
_CALLS_PROBED = 8
"""Silence can leave a state at zero for a while, and that equals too much."""
_VALUES_GLANCED_AT = 256
_Glance = Tuple[Tuple[int, ...], bytes]


def glance_at(array: Any) -> _Glance:
    return array.shape, array.flat[:: array.size // _VALUES_GLANCED_AT | 1].tobytes()


class LoopFinder:
    def __init__(self, folder: str, most_sequences: int) -> None:
        self.links: Dict[str, str] = {}
        self.keeps_its_state = False
        """The runtime does, so every call goes on from the one before, until `restart`."""
        self._folder, self._sequences_left = folder, most_sequences
        self._probes_left, self._steps_left, self._bytes_left = _CALLS_PROBED, MOST_STEPS, _MOST_BYTES
        self._outputs: Dict[str, _Glance] = {}
        self._inputs: Dict[str, Any] = {}
        self._file = self._last_call = ""

    @property
    def is_found(self) -> bool:
        return bool(self.links) or self.keeps_its_state

    @property
    def wants_every_call(self) -> bool:
        return min(self._steps_left, self._bytes_left) > 0 if self.is_found else self._probes_left > 0

    def restart(self) -> None:
        self._file = ""

    def step_for(self, inputs: Mapping[str, Any]) -> Optional[Dict[str, Any]]:
        """Before a call: copies of the inputs that its step is to hold. None if it is no step."""
        if not self.wants_every_call or not (self.is_found or self._finds_links(inputs)):
            return None
        if any(
            name not in inputs or glance_at(inputs[name]) != self._outputs.get(it) for name, it in self.links.items()
        ):
            self.restart()
        if not self._file:
            if not self._start():
                return None
        elif self.links:
            inputs = {name: array for name, array in inputs.items() if name not in self.links}
            inputs = {
                name: it for name, it in inputs.items() if not np.array_equal(it, self._inputs.get(name, ()))
            } or inputs
        step = {name: array.copy() for name, array in inputs.items()}
        self._inputs.update(step)
        return step

    def add(self, step: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """An empty output leaves the state as it was."""
        state = set(self.links.values())
        self._outputs.update({name: glance_at(it) for name, it in outputs.items() if name in state and it.size})
        results = {name: array for name, array in outputs.items() if name not in state}
        content = b"".join(encode_message({"inputs": step, "outputs": results}))
        with open(self._file, "ab", buffering=0) as file:
            file.write(content)
        self._steps_left, self._bytes_left = self._steps_left - 1, self._bytes_left - len(content)

    def probe(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], kept_in: str) -> None:
        """After a call that was no step. `kept_in` is its file, if it has one."""
        if self._probes_left > 0:
            self._probes_left -= 1
            self._outputs = {name: glance_at(array) for name, array in outputs.items()}
            self._inputs, self._last_call = dict(inputs) if self._probes_left else {}, kept_in

    def _finds_links(self, inputs: Mapping[str, Any]) -> bool:
        sources = {glance: name for name, glance in reversed(list(self._outputs.items()))}
        for name, array in inputs.items():
            glance = glance_at(array)
            if glance in sources and glance[1] != glance[1][: array.itemsize] * (len(glance[1]) // array.itemsize):
                self.links[name] = sources[glance]
        # Where all that a model takes is its own last result, a script is more likely applying it twice.
        if len(self.links) == len(inputs):
            self.links = {}
        if self.links and self._last_call and self._start():
            shutil.copyfile(self._last_call, self._file)
        return bool(self.links)

    def _start(self) -> bool:
        if not self._sequences_left:
            self._steps_left = 0
            return False
        self._sequences_left -= 1
        number = len([name for name in os.listdir(self._folder) if name.startswith("sequence-")])
        self._file = os.path.join(self._folder, "sequence-{:09}-{}".format(number, os.getpid()))
        open(self._file, "wb").close()
        return True
