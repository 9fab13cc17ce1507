"""Quantising float models for SDKs that take only QDQ graphs. It is done once, so every version gets the same bytes."""

import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sdkdiff._cases.case import Case
from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import Failure, Outcome
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._graph.static import describe_nodes, static_model
from sdkdiff._toolchains.profile import Profile
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import NotSent

_PROFILE = Profile(name="quantiser", driver="_quantise", reads_nodes=False, open_options=True)
_MOST_BYTES_KEPT = 256 << 20


class Quantised(NamedTuple):
    model: Model
    precisions: Mapping[str, str]
    """By node label."""
    notes: tuple[str, ...]


class Quantiser:
    """Runs onnxruntime's quantiser, at the release that sdkdiff pins, in a worker of our own interpreter."""

    def __init__(self, run: Callable[[Toolchain, Case], Outcome]) -> None:
        self._run = run
        self._recent: OrderedDict[str, Quantised] = OrderedDict()
        self._turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def quantise(self, case: Case, options: Mapping[str, Any]) -> Quantised:
        """Raises NotSent."""
        key = digest(case.run_digest, options)
        with self._lock:
            turn = self._turns.setdefault(key, threading.Lock())
        with turn:  # A and B may ask at once.
            return self._quantise(case, options, key)

    def _quantise(self, case: Case, options: Mapping[str, Any], key: str) -> Quantised:
        with self._lock:
            if key in self._recent:
                self._recent.move_to_end(key)
                return self._recent[key]
        toolchain = Toolchain(_PROFILE.name, _PROFILE, {**options, "python": sys.executable})
        model = static_model(case.onnx, (*case.inputs, *case.calibration))
        outcome = self._run(toolchain, Case(case.name, model, case.inputs, case.calibration, encodings=case.encodings))
        if failure := outcome.failure:
            # Whatever went wrong, the SDK had no part in it.
            status = Status.BROKEN if failure.transient else Status.UNSUPPORTED
            message = f"onnxruntime's quantiser cannot take the model: {failure.message}"
            raise NotSent(Failure(status, "quantise", message, transient=failure.transient))
        (result,) = outcome.outputs
        by_name = dict(zip(result["nodes"], result["precisions"], strict=True))
        nodes = [node for node in describe_nodes(case.model) if node["name"] in by_name]
        precisions = {node["label"]: by_name[node["name"]] for node in nodes if not node["constant"]}
        answer = Quantised(Model(result["model"].tobytes()), precisions, outcome.notes)
        self._keep(key, answer)
        return answer

    def _keep(self, key: str, answer: Quantised) -> None:
        with self._lock:
            self._recent[key] = answer
            while sum(max(len(kept.model.serialised), 1 << 20) for kept in self._recent.values()) > _MOST_BYTES_KEPT:
                self._recent.popitem(last=False)
