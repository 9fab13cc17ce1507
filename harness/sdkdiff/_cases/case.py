"""A case: a model, its samples, and whatever else is known about the right answer."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from onnx import ValueInfoProto

from sdkdiff._cases.sample_set import OnDemand, digests_of, evenly_spread, in_memory, is_long, shapes_of, size_of
from sdkdiff._core.digest import Stamp, digest, stamp_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.textfiles import printable
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._worker.job import NOT_USED as NOT_USED

if TYPE_CHECKING:
    from sdkdiff._cases.sequences.language import Decoder

NOT_CHECKED = "Not checked: "
"""Opens each note of a case that belongs in the reports' section of that name."""
MADE_UP_INPUTS = "No inputs were given, so seeded random ones were made. Real ones (--inputs) test more."
FROM_METADATA = "From its Ultralytics metadata: "
UNLABELLED_PIXEL = 255
_CALIBRATION_BYTES = 16 << 20
_FEWEST_TO_CALIBRATE, _MOST_TO_CALIBRATE = 32, 512

OptionTables = Mapping[str, Mapping[str, Any]]
"""By toolchain, as `case.toml` has them."""
Steps = tuple[Sample, ...]
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Encoding:
    """A tensor's quantisation grid: x = (q - zero_point) * scale, with unsigned codes q from 0 to 2**bits - 1.

    Several scales mean one per output channel. None means that only the width is fixed and calibration does the rest.
    """

    bits: int
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    symmetric: bool = False
    is_float: bool = False


@dataclass(frozen=True)
class Tolerance:
    """An explicit limit that replaces the noise budget: |actual - expected| <= atol + rtol * |expected|."""

    atol: float = 0.0
    rtol: float = 0.0


class LabelKind(StrEnum):
    CLASSES = "classes"
    TEXT = "text"
    MASKS = "masks"
    BOXES = "boxes"


@dataclass(frozen=True, eq=False)
class Labels:
    """The truth about a case's inputs."""

    kind: LabelKind
    samples: Sequence[Array | None]
    """For each input sample, None or: a string for each row of its batch; masks as [rows, height, width]; or a row
    for each box, of x1, y1, x2, y2 in the input's pixels, its class, and 1 for a crowd or 2 if it is difficult.
    Masks from a folder are read `OnDemand`."""
    classes: tuple[str, ...] = ()
    """Their names in the model's order, if known."""
    of_pictures: bool = False
    max_drop: float | None = None
    """The user's own limit on how far the score may fall, in place of the paired test."""
    folders: tuple[str, ...] = ()
    """Class folders that are named by numbers, in their order as text, until it is known which the model follows."""

    @property
    def digest(self) -> str:
        return digest(replace(self, samples=()), [digest(own) for own in self.samples])

    def of_samples(self, numbers: Sequence[int]) -> "Labels":
        if isinstance(self.samples, OnDemand):
            return replace(self, samples=self.samples.only(numbers))
        return replace(self, samples=tuple(self.samples[number] for number in numbers))


@dataclass(frozen=True, eq=False)
class Recording:
    """The user's own run, of which `sdkdiff record` made the case."""

    toolchain: str
    release: str
    """Empty if the SDK does not tell."""
    cpu: str
    outputs: Mapping[int, Sample]
    """What that run got, by the number of the input sample."""
    not_replayed: tuple[str, ...]
    replaced_by: str = ""
    """The flag that made the case another than the recorded one."""


@dataclass(frozen=True, eq=False)
class Sequences:
    """For a model that runs in a loop. Each side feeds back its own state, and all else is the same for both."""

    links: Mapping[str, str]
    """By input, the output of the step before. Empty if the state is inside the runtime."""
    steps: tuple[Steps, ...]
    """A sequence's first step has every input. An input that a later one leaves out keeps its value."""
    names: tuple[str, ...]
    calibration: "Sequences | None" = None
    decoder: "Decoder | None" = None
    """If the model predicts tokens."""
    new_tokens: int = 0
    """How many it is to predict after the steps given."""
    expected: Sequence[Sample] = ()
    labels: Labels | None = None
    origins: tuple[Path, ...] = ()
    task: Mapping[str, Any] = field(default_factory=dict)
    """These four are as in a case whose samples are all the steps."""

    @property
    def are_samples(self) -> bool:
        """The steps given can be run one after another, with nothing fed back."""
        return not self.links or all(len(steps) == 1 for steps in self.steps)

    @cached_property
    def digest(self) -> str:
        steps = [[*map(digest, steps)] for steps in self.steps]
        return digest(self.links, steps, self.new_tokens, self.calibration and self.calibration.digest)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    model: AnyModel
    """ONNX, if the case has that form."""
    inputs: Sequence[Sample]
    """A tuple, or for a large set a `SampleSet`, which reads each from its file. So may `expected` be."""
    calibration: tuple[Sample, ...] = ()
    """Empty when the inputs serve; `calibration_samples` resolves that."""
    expected: Sequence[Sample] = ()
    """Stored outputs, one per input sample, or empty."""
    encodings: Mapping[str, Encoding] = field(default_factory=dict)
    source_model: Model | bytes | None = None
    """The float model that `model` was converted from: ONNX, or the bytes of a `.tflite` file."""
    tflite: bytes | None = None
    """The same network as a `.tflite` file, if `model` is ONNX."""
    task: Mapping[str, Any] = field(default_factory=dict)
    """The `[task]` table of `case.toml`, which the verdict checks and reads."""
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    """By output name; the key `*` covers the outputs not named."""
    description: str = ""
    tags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What the reader wants the user to know, such as that the inputs were made up."""
    folder: Path | None = None
    builtin: bool = False
    link: str = ""
    """A public report of the fault that the case shows."""
    made_up_inputs: bool = False
    labels: Labels | None = None
    origins: tuple[Path, ...] = ()
    """The file or folder that each input sample came from, if the case has labels or is long."""
    ordinary: int = 0
    """If not 0, only so many inputs, the last, are ordinary. The others were picked from a long set as its worst, so
    they count towards the largest error and towards no average."""
    idle_shapes: tuple[str, ...] = ()
    """The values of `--shape` that are for other models."""
    dynamic_inputs: tuple[ValueInfoProto, ...] = ()
    """As the user's file declares them, if sizes were given for them. `model` has those sizes."""
    sample_settings: Mapping[str, Any] = field(default_factory=dict)
    """The keys of a `case.toml` that reads the same samples from the user's files. Empty if none could."""
    options: OptionTables = field(default_factory=dict)
    """They take effect through `Toolchain.for_case`, and so hold for the case's parts too."""
    recording: Recording | None = None
    as_given: bool = False
    """The user named it, so an option that names what it lacks is a mistake. A part of it may well lack that."""
    sequences: Sequences | None = None
    """If it has any, `inputs` are a few whole steps, for whatever runs no loop."""

    def with_sequences(self, sequences: Sequences, single_steps: tuple[Sample, ...]) -> "Case":
        """From a case whose samples are all their steps."""
        sequences = replace(sequences, expected=self.expected, labels=self.labels, origins=self.origins, task=self.task)
        return replace(self, inputs=single_steps, expected=(), labels=None, origins=(), task={}, sequences=sequences)

    @property
    def flattened(self) -> "Case":
        """The reverse. It can be scored, and run only if the steps `are_samples`."""
        if not (own := self.sequences):
            return self
        steps = tuple(step for steps in own.steps for step in steps)
        parts: dict[str, Any] = {name: getattr(own, name) for name in ("expected", "labels", "origins", "task")}
        return replace(self, inputs=steps, sequences=None, **parts)

    def sample_name(self, number: int) -> str:
        return self._sample_names[number]

    @cached_property
    def _sample_names(self) -> list[str]:
        """By their files, from the folder that holds them all."""
        if len(self.origins) != len(self.inputs):
            return [f"sample {number}" for number in range(len(self.inputs))]
        top = os.path.commonpath([os.path.abspath(path.parent) for path in self.origins])
        names = [printable(os.path.relpath(path, top)) for path in self.origins]
        counts, seen = Counter(names), Counter[str]()
        for at, name in enumerate(names):
            names[at] += f"[{seen[name]}]" if counts[name] > 1 else ""
            seen[name] += 1
        return names

    def with_samples(self, numbers: Sequence[int]) -> "Case":
        """Only those input samples, with their stored outputs and labels. Calibration stays as it was."""

        def chosen(items: Sequence[_Item]) -> tuple[_Item, ...]:
            return tuple(items[number] for number in numbers) if len(items) == len(self.inputs) else ()

        labels = self.labels
        return replace(
            self,
            inputs=in_memory(chosen(self.inputs)),
            calibration=self.calibration_samples,
            expected=in_memory(chosen(self.expected)),
            labels=labels and labels.of_samples(numbers if len(labels.samples) == len(self.inputs) else ()),
            origins=chosen(self.origins),
            recording=None,
            ordinary=0,
            sequences=None,
        )

    def with_calibration_chosen(self) -> "Case":
        """A compiler holds all its calibration samples at once, so of a long set of inputs only some can serve."""
        if self.calibration or not is_long(self.inputs):
            return self
        fitting = _CALIBRATION_BYTES * len(self.inputs) // max(size_of(self.inputs), 1)
        numbers = evenly_spread(min(max(fitting, _FEWEST_TO_CALIBRATE), _MOST_TO_CALIBRATE), len(self.inputs))
        note = f"A toolchain that quantises calibrates on {len(numbers)} of the inputs. --calibration chooses others."
        calibration = in_memory([self.inputs[number] for number in numbers])
        return replace(self, calibration=calibration, notes=(*self.notes, note))

    def in_memory(self) -> "Case":
        """Raises CaseError if its samples are too large for that."""
        if isinstance(self.inputs, tuple) and isinstance(self.expected, tuple):
            return self
        return replace(self, inputs=in_memory(self.inputs), expected=in_memory(self.expected))

    def without_files(self) -> "Case":
        """Its masks are in memory too. Raises CaseError if they or its samples are too large for that."""
        if self.labels and isinstance(self.labels.samples, OnDemand):
            return replace(self.in_memory(), labels=replace(self.labels, samples=self.labels.samples.in_memory()))
        return self.in_memory()

    @property
    def has_onnx(self) -> bool:
        return isinstance(self.model, Model)

    @property
    def flatbuffer(self) -> bytes | None:
        """Its `.tflite` form, if it has one."""
        return self.tflite if self.has_onnx else self.model.to_bytes()

    @property
    def onnx(self) -> Model:
        """For whatever knows only ONNX's operators. Raises CaseError for a lone `.tflite` file."""
        if not isinstance(self.model, Model):
            raise CaseError(f"{self.name} is a .tflite model, and this needs ONNX. Put its ONNX form beside it.")
        return self.model

    @property
    def unanswered(self) -> list[str]:
        """The outputs that lack a stored answer in some sample."""
        rows = shapes_of(self.expected) or [{}]
        return [name for name in self.model.output_names if any(name not in row for row in rows)]

    @property
    def calibration_samples(self) -> tuple[Sample, ...]:
        return self.calibration or tuple(self.inputs)

    @cached_property
    def run_digest(self) -> str:
        """Covers everything that a toolchain is given."""
        inputs = digests_of(self.inputs) if is_long(self.inputs) else self.inputs
        steps = [self.sequences.digest] if self.sequences else []
        return digest(self.model.digest, inputs, self.calibration, self.encodings, self.flatbuffer, *steps)


@dataclass(frozen=True)
class Fingerprint:
    """A quick digest of a case's content."""

    digest: str
    stamps: Mapping[str, Stamp] = field(compare=False)
    """Of each file and folder that it was taken from."""

    def still_holds(self) -> bool:
        return all(stamp_of(path) == stamp for path, stamp in self.stamps.items())


@dataclass(frozen=True)
class CaseRef:
    """A case that was found but not yet read, so that ten thousand of them cost no memory."""

    name: str
    load: Callable[[], Case]
    """Raises CaseError."""
    argument: str
    """What to give `--cases` to get this case again."""
    builtin: bool = False
    description: str = ""
    tags: tuple[str, ...] = ()
    """Both are known before loading only for cases written as text."""
    fingerprint: Callable[[], Fingerprint | None] | None = None
    """Where one can be had without loading it."""
    takes_flags: bool = False
    """Those such as `--inputs`, which are for the user's own models."""
