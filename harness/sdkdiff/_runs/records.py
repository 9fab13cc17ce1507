"""What is stored of a run. These types are the run folder's format: add fields with defaults, and remove none."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from sdkdiff._cases.case import OptionTables
from sdkdiff._check.checked import Setup
from sdkdiff._check.costs.records import Cost
from sdkdiff._check.difference import Difference, Loss
from sdkdiff._check.failure import symptom_of
from sdkdiff._check.offload import Offload
from sdkdiff._check.reproduction import Reproduction
from sdkdiff._check.root_cause import RootCause
from sdkdiff._core.outcome import NodePlacement
from sdkdiff._core.status import Status, Worse
from sdkdiff._verdict.health import Damage
from sdkdiff._verdict.layers import Layers
from sdkdiff._verdict.verdict import Verdict

_ROOM = 2.0
"""A fault's size moves with the inputs and the release. At twice the accepted size it is taken for another."""
_ROOM_FOR_COUNTS = 1.1
"""Of many wrong samples, a few lie near the limit, and come and go with the processor."""

_ROOM_FOR_OFFLOAD = 0.1
"""As a share of all the work: as much again as makes a regression."""
RUN_FORMAT = 3

_GAVE_OUTPUTS = (Status.PASS, Status.MISMATCH, Status.FLAKY)
"""An `inconclusive` run may be a compile that ran nothing."""


class EvidenceGap(StrEnum):
    """The kinds of evidence that can be missing."""

    RESULT = "result"
    OFFLOAD = "offload"
    PLACEMENT = "placement"
    LABELS = "labels"
    COST = "cost"
    RECORDING = "recording"


@dataclass(frozen=True, slots=True)
class Listing:
    """An entry of a known-issues file, kept with the run so that `merge` can apply it.

    It covers the fault that was accepted, and none that is graver, larger or elsewhere.
    """

    entry: str
    """Tells entries, and the case patterns of one entry, apart."""
    reason: str
    link: str = ""
    statuses: tuple[Status, ...] = ()
    """Empty, like `symptoms`, `outputs` and `nodes`, allows any."""
    worse: tuple[Worse, ...] = (Worse.VALUES,)
    symptoms: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    size: float | None = None
    expects_failure: bool = False
    """A pass of this run would show that the issue is fixed."""
    workaround: str = ""
    lost: tuple[str, ...] = ()
    """The parts of outputs, and the scores, that may be lost. `*` is any, and an output's name any part of it."""
    unchecked: tuple[EvidenceGap, ...] = ()
    samples: int | None = None
    nans: int | None = None

    def covers_lost(self, name: str, damage: Damage) -> bool:
        is_named = not {"*", name, damage.output}.isdisjoint(self.lost)
        return is_named and (self.size is None or damage.size <= _ROOM * self.size)

    def covers(self, fault: Loss, verdict: Verdict, stage: str) -> bool:
        if fault.kind not in self.worse or (self.statuses and verdict.status not in self.statuses):
            return False
        if self.size is not None and fault.size is not None and fault.size > _largest_covered(fault.kind, self.size):
            return False
        return fault.kind is not Worse.VALUES or (
            (not self.symptoms or (symptom_of(verdict) or stage) in self.symptoms)
            and (self.samples is None or verdict.wrong_samples <= _ROOM_FOR_COUNTS * self.samples)
            and (self.nans is None or verdict.nans <= _ROOM_FOR_COUNTS * self.nans)
            and (not self.outputs or set(self.outputs).issuperset(wrong_outputs(verdict)))
            and (not self.nodes or (set(self.nodes).issuperset(fault.nodes) and not wrong_outputs(verdict)))
        )


def _largest_covered(kind: Worse, size: float) -> float:
    if kind in map(Worse, Cost):
        return 1 + (size - 1) * _ROOM  # It is a ratio, of which only the rise may double.
    return size + _ROOM_FOR_OFFLOAD if kind is Worse.OFFLOAD else size * _ROOM


def wrong_outputs(verdict: Verdict) -> list[str]:
    return [name for name, output in verdict.outputs.items() if output.symptom]


@dataclass(frozen=True)
class RunSide:
    """One of a run's toolchains."""

    name: str
    group: int = 0
    """Changes are between neighbours of one group."""
    emulated: bool = False
    caveat: str = ""
    sdk_version: str = field(default="", compare=False)
    choices: tuple[str, ...] = field(default=(), compare=False)
    """What was chosen for the user and is not in the name, such as the chip."""

    @property
    def label(self) -> str:
        return f"{self.name} (emulated)" if self.emulated else self.name


@dataclass(frozen=True)
class Header:
    """What was asked for, and where and when it ran."""

    sides: tuple[RunSide, ...]
    variants: tuple[tuple[str, ...], ...]
    """For each group."""
    case_count: int
    """Of the whole run, even in a shard."""
    plan_digest: str
    """Equal in all the parts of one run."""
    started: str
    sdkdiff_version: str
    reference: str
    cpu: str
    shard: tuple[int, int] = (1, 1)
    only: int | None = None
    """The one side that this part ran."""
    strict: bool = False
    case_arguments: tuple[str, ...] = ()
    input_flags: Mapping[str, object] = field(default_factory=dict)
    repeat_flags: tuple[str, ...] = ()
    """The flags that another command needs to see the same inputs and verdicts."""
    known_file: str = ""
    """Empty for the built-in list."""
    content_digest: str = ""
    """In a part: of the cases' files, and the user's own drivers and scripts."""
    run_id: str = ""
    replaces: str = ""
    """When the run that this one overwrote had started."""
    cost_limits: Mapping[str, float | None] | None = None
    """The ratios that the user set, by cost. None if costs were not measured."""
    stopped: str = ""
    """Why it ended before all its work was done, if it did."""
    format: int = RUN_FORMAT


class Box(NamedTuple):
    """Its edges are in fractions of the picture."""

    left: float
    top: float
    right: float
    bottom: float
    label: float
    score: float


@dataclass(frozen=True, slots=True)
class Scene:
    """One of a detector's pictures."""

    name: str
    picture: str
    """A small JPEG file in base 64."""
    aspect: float
    """Its width over its height."""
    boxes: tuple[Box, ...]
    """The reference's."""


@dataclass(frozen=True, slots=True)
class RunRecord:
    """One case on one toolchain in one variant."""

    variant: str
    side: int
    verdict: Verdict
    stage: str = ""
    precision: str = ""
    options: Mapping[str, str] = field(default_factory=dict)
    """Those that were swept or pinned."""
    placement: Mapping[str, NodePlacement] = field(default_factory=dict)
    facts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    listings: tuple[Listing, ...] = ()
    """The known issues of this case, toolchain and variant, whether or not they cover what happened."""
    cache_key: str = ""
    outcome_file: str = ""
    cached: bool = False
    outputs_digest: str = ""
    offload: Offload | None = None
    layers: Layers | None = None
    difference: Difference | None = None
    """From the run of the toolchain before it."""
    score: float | None = None
    """On the case's labels."""
    setup: Setup = field(default_factory=Setup)
    root_cause: RootCause | None = None
    """Of a user's model that is already wrong."""
    boxes: tuple[tuple[Box, ...], ...] = ()
    """In each of the case's scenes."""
    reproduction: Reproduction | None = None
    """If it is the release that the case was recorded on."""
    rewritable: bool = True
    """The model is ONNX, and the toolchain can be given another."""

    @property
    def status(self) -> Status:
        return self.verdict.status

    @property
    def gave_outputs(self) -> bool:
        return bool(self.outputs_digest or self.verdict.metrics or self.status in _GAVE_OUTPUTS)

    @property
    def health(self) -> str:
        """Empty where there was nothing to measure."""
        return "" if self.verdict.health is None else "lost" if self.verdict.lost else "ok"

    @property
    def shows_a_fault(self) -> bool:
        return self.status.faulty or bool(self.verdict.lost)

    @property
    def faults(self) -> tuple[Loss, ...]:
        """Its own failure, and the ways in which it is worse than the run before it."""
        losses = self.difference.losses if self.difference else ()
        if self.status.passing or any(loss.kind is Worse.VALUES for loss in losses):
            return losses
        return Loss(Worse.VALUES, self.verdict.reason, self.verdict.fault_size, self.verdict.piece), *losses

    @property
    def listing(self) -> Listing | None:
        """The first of the known issues that together cover all its faults."""
        found = [
            next((each for each in self.listings if each.covers(fault, self.verdict, self.stage)), None)
            for fault in (self.faults if self.listings else ())
        ]
        return found[0] if found and all(found) else None

    @property
    def known(self) -> bool:
        return self.listing is not None

    @property
    def offloaded_share(self) -> float | None:
        places = self.placement.values()
        return sum(place.offloaded for place in places) / len(places) if places else None


@dataclass(frozen=True, slots=True)
class Explained:
    variant: str
    side: int
    cause: str
    nodes: tuple[str, ...] = ()
    pattern: str = ""
    workaround: str | None = None
    repair: str = ""
    """The rewrites that were seen to make it pass."""


@dataclass(frozen=True, slots=True)
class Detail:
    """What the HTML report draws for one failure."""

    variant: str
    side: int
    log: str = ""
    pattern: str = ""
    shape: tuple[int, ...] = ()
    expected: tuple[float, ...] = ()
    """A stretch of the worst output, flattened, that starts at `start`."""
    actual: tuple[float, ...] = ()
    start: int = 0
    channels: int = 0
    by_channel: tuple[float, ...] = ()
    by_position: tuple[tuple[float, ...], ...] = ()
    by_layer: tuple[tuple[str, float], ...] = ()
    """Each layer's relative error with what it inherits, unless the run has the layers' own errors."""
    by_layer_before: tuple[tuple[str, float], ...] = ()
    """The same on A."""


@dataclass(frozen=True, slots=True)
class CaseRecord:
    position: int
    """Among all the run's cases, even in a shard."""
    name: str
    argument: str
    runs: tuple[RunRecord, ...]
    digest: str = ""
    builtin: bool = False
    description: str = ""
    tags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    operators: Mapping[str, str] = field(default_factory=dict)
    """By node label, for the nodes that constant folding leaves."""
    explained: tuple[Explained, ...] = ()
    details: tuple[Detail, ...] = ()
    metric: str = ""
    float_score: float | None = None
    """The reference's score on the case's labels."""
    pictures: Mapping[str, str] = field(default_factory=dict)
    """Of the labelled items whose results changed, by name: small JPEG files in base 64."""
    samples: tuple[int, ...] = ()
    """If it is a long set, the numbers of the samples that were judged, in the order of the kept outputs."""
    scenes: tuple[Scene, ...] = ()
    takes_flags: bool = True
    idle_shapes: tuple[str, ...] = ()
    """With `takes_flags`, which of the run's input flags were for this case."""
    options: OptionTables = field(default_factory=dict)
    unproved: str = ""
    """Of a recorded case: why no run has a `reproduction`, should none have."""
    not_replayed: tuple[str, ...] = ()
    """What its script did, and the case cannot."""

    @property
    def is_reproduced(self) -> bool:
        return any(run.reproduction and run.reproduction.holds for run in self.runs)
