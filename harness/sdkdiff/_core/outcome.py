"""What a toolchain did with a case, before anyone judges it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sdkdiff._core.digest import digest
from sdkdiff._core.numerics import Numerics, numerics_from_data
from sdkdiff._core.status import Status

Array = np.ndarray[Any, np.dtype[Any]]
Sample = Mapping[str, Array]
"""One array per tensor name."""

_HOST_CORE = re.compile(r"arm(?![a-z])|cpu|host", re.IGNORECASE)
"""How their names start, as in onnxruntime's CPUExecutionProvider."""


@dataclass(frozen=True)
class NodePlacement:
    core: str
    """`ARM` or `CPU` for the host; anything else (`DSP`, `NPU`, ...) is an accelerator."""
    reason: str = ""

    @property
    def offloaded(self) -> bool:
        return not _HOST_CORE.match(self.core.strip())


@dataclass(frozen=True)
class Failure:
    status: Status
    """One of unsupported, error, crash, timeout and broken."""
    stage: str
    message: str
    transient: bool = False
    """It may say more about this machine at this moment than about the toolchain, so it is never cached."""


@dataclass(frozen=True)
class Outcome:
    outputs: tuple[Sample, ...] = ()
    """One per input sample; empty after a failure."""
    failure: Failure | None = None
    numerics: Numerics = field(default_factory=Numerics)
    placement: Mapping[str, NodePlacement] = field(default_factory=dict)
    """By node label; empty when the toolchain does not say."""
    facts: tuple[str, ...] = ()
    """Short, general statements about how the model was run, such as `ARM-side input conversion`.

    The tables correlate them with failure. They describe the run and never name a fault.
    """
    notes: tuple[str, ...] = ()
    log: str = ""
    sdk_version: str = ""
    fresh: bool = True
    """No earlier case ran in the process that produced it."""
    estimates: Mapping[str, float] = field(default_factory=dict)
    """The compiler's own `cycles`, `latency_seconds` or `memory_bytes`. They are computed, not measured."""
    passes: tuple[str, ...] = ()
    """The optimiser passes that fired, in order, where the compiler names them."""
    widened: tuple[str, ...] = ()
    """The nodes that the compiler says it ran in a wider format. Their results may be narrow, so no budget knows."""
    widened_as: tuple[str, ...] = ()
    """The list that the SDK was given for that, if its names are not the model's."""
    compile_only: bool = False
    """The toolchain runs nothing, so there are no outputs even without a failure."""

    @cached_property
    def outputs_digest(self) -> str:
        return digest(self.outputs)

    def on(self, samples: Sequence[int]) -> "Outcome":
        """With the outputs of the inputs of those numbers alone."""
        return replace(self, outputs=tuple(self.outputs[number] for number in samples))

    @property
    def offloaded_share(self) -> float | None:
        if not self.placement:
            return None
        return sum(place.offloaded for place in self.placement.values()) / len(self.placement)


def array_shapes(sample: Sample) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in sample.items()}


def outcome_to_data(outcome: Outcome) -> dict[str, Any]:
    """As plain data and arrays, for the cache, run folders and the wire."""
    return {
        **{name: getattr(outcome, name) for name in outcome.__dataclass_fields__},
        "outputs": [dict(sample) for sample in outcome.outputs],
        "failure": vars(outcome.failure) if outcome.failure else None,
        "numerics": vars(outcome.numerics),
        "placement": {node: (place.core, place.reason) for node, place in outcome.placement.items()},
    }


def outcome_from_data(data: Mapping[str, Any]) -> Outcome:
    failure = data["failure"]
    return Outcome(
        outputs=tuple(data["outputs"]),
        failure=Failure(**{**failure, "status": Status(failure["status"])}) if failure else None,
        numerics=numerics_from_data(data["numerics"], Numerics()),
        placement={node: NodePlacement(*place) for node, place in data["placement"].items()},
        facts=tuple(data["facts"]),
        notes=tuple(data["notes"]),
        log=data["log"],
        sdk_version=data["sdk_version"],
        fresh=data["fresh"],
        estimates=data.get("estimates", {}),
        passes=tuple(data.get("passes", ())),
        widened=tuple(data.get("widened", ())),
        widened_as=tuple(data.get("widened_as", ())),
        compile_only=data.get("compile_only", False),
    )
