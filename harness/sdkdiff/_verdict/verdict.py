"""What judging one outcome yields."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from sdkdiff._cases.case import Case, Tolerance
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.error_size import ErrorSize
from sdkdiff._verdict.health import Damage, Health, lost_in_words
from sdkdiff._verdict.metrics import Metrics


class Symptom(StrEnum):
    """The kind of a mismatch."""

    VALUES = "values"
    SHAPE = "shape"
    TYPE = "type"
    MISSING = "missing-output"
    NOT_FINITE = "not-finite"
    TASK = "task"


class Unvouched(StrEnum):
    """Why a run that gave outputs has no right answer to be held to. Its neighbour's outputs may still settle it."""

    NO_REFERENCE = "no-reference"
    REFERENCES_DISAGREE = "references-disagree"
    RANDOM = "random"


@dataclass(frozen=True, slots=True)
class OutputVerdict:
    error: ErrorSize
    symptom: Symptom | None = None
    """None if it passes."""
    collapsed: bool = False
    """It is wrong, and all zeros, constant or NaN."""
    own_limit: bool = False
    """It was held to the user's tolerance, which overrides every other limit."""
    parts: Mapping[str, ErrorSize] = field(default_factory=dict)
    """By name, if it has several."""
    limit: float = 0.0
    """If it fails, about the largest error that a sample may have."""

    def is_wrong_at(self, largest_error: float) -> bool:
        return bool(self.symptom) and (largest_error > self.limit or math.isinf(largest_error))


@dataclass(frozen=True)
class Verdict:
    """Small, and free of tensors."""

    status: Status
    reason: str = ""
    """One line for a person. May be empty for a plain pass."""
    symptom: Symptom | None = None
    output: str = ""
    """The output that is worst."""
    metrics: Metrics | None = None
    """Over all outputs and samples whose shapes fit."""
    budget_ratio: float | None = None
    """The error as a multiple of the limit that it was held to: above 1 fails."""
    steps: float | None = None
    """The largest error in quantisation steps of the output, where there are any."""
    above_float_noise: bool = False
    notes: tuple[str, ...] = ()
    piece: tuple[str, ...] = ()
    """The labels of the nodes in the subgraph that failed layer-wise, when the whole model did not."""
    model_at_fault: bool = False
    """It is `broken` because the model is already wrong on the CPU, against the one it was converted from."""
    task_metric: str = ""
    task_score: float | None = None
    outputs: Mapping[str, OutputVerdict] = field(default_factory=dict)
    """By name. Empty if all are right to within float32 rounding."""
    fault_size: float | None = None
    """The relative RMS error of the worst output or subgraph whose values are wrong, apart from NaN and Inf."""
    given_reference: bool = False
    """It was held to stored outputs or to another toolchain's, and not to the float model."""
    unvouched: Unvouched | None = None
    hides_layers: bool = False
    """The model is so noisy as a whole that the fault of one layer could pass."""
    sometimes_passes: bool = False
    """It is `flaky`, and at least one run was right."""
    health: Health | None = None
    """None if there was nothing to measure."""
    task_items: int = 0
    """How many results `task_score` rests on."""
    unchecked: tuple[str, ...] = ()
    """The outputs for which there is no right answer, where others have a stored one."""
    wrong_samples: int = 0
    nans: int = 0
    """In a mismatch, how many samples are wrong, and how many values are NaN or Inf on one side only."""

    @property
    def lost(self) -> dict[str, Damage]:
        """The parts of outputs, and the scores, whose error has overtaken their signal."""
        return {name: damage for name, damage in (self.health or {}).items() if damage.lost}

    @property
    def is_right(self) -> bool:
        return self.status.passing and not self.lost

    @property
    def misses_own_limit(self) -> bool:
        """The user's tolerance, or their task's minimum."""
        return self.symptom is Symptom.TASK or any(it.own_limit for it in self.outputs.values() if it.symptom)

    @property
    def problem(self) -> str:
        """Why it is not right, in one line."""
        if self.status.passing and self.lost:
            return lost_in_words(self.lost)
        return self.reason

    def with_damage(self, name: str, damage: Damage) -> "Verdict":
        return replace(self, health={**(self.health or {}), name: damage}) if damage.size else self

    def noted(self, *notes: str) -> "Verdict":
        return replace(self, notes=(*self.notes, *notes)) if notes else self


@dataclass(frozen=True)
class Policy:
    """The user's overrides of how outcomes are judged."""

    reference: Toolchain | None = None
    exact: bool = False
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    """By output name, with `*` for the rest. A case's own tolerances come first."""

    def tolerances_for(self, case: Case) -> Mapping[str, Tolerance]:
        return case.tolerances if "*" in case.tolerances else {**self.tolerances, **case.tolerances}


@dataclass(frozen=True)
class Finding:
    output: str
    ratio: float | None = None
    """The error as a multiple of its limit, where it has one."""
    symptom: Symptom | None = None
    """None if the output passes."""
    problem: str = ""
    """Reads on from the output's name."""
    steps: float | None = None
    insensitive: bool = False
    """It passes, but so would the reference halved."""
    noise_share: float = 0.0
    """The limit on the RMS error, as a share of the output's own RMS."""
    noisy: bool = False
    """The error is more than float32 rounding."""
    certain: bool = True
    """More simulations would not change it."""

    @property
    def failed(self) -> bool:
        return self.symptom is not None

    @property
    def excess(self) -> float:
        """The error as a multiple of its limit: above 1 for any failure."""
        return math.inf if self.failed and (self.ratio or 0) <= 1 else self.ratio or 0.0

    @property
    def gravity(self) -> tuple[bool, bool, float]:
        """Orders findings from the most harmless."""
        return self.failed, self.failed and self.ratio is None, self.ratio or 0.0
