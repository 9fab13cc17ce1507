"""A case: a model, its samples, and whatever else is known about the right answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import Sample
from sdkdiff._graph.model import Model

NOT_USED = "Not used: "
"""Opens each note on a file or setting that the user gave and that had no effect. Reports never leave these out."""
TFLITE_DOMAIN = "tflite"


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


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    model: Model
    inputs: tuple[Sample, ...]
    calibration: tuple[Sample, ...] = ()
    """Empty when the inputs serve; `calibration_samples` resolves that."""
    expected: tuple[Sample, ...] = ()
    """Stored outputs, one per input sample, or empty."""
    encodings: Mapping[str, Encoding] = field(default_factory=dict)
    source_model: Model | bytes | None = None
    """The float model that `model` was converted from: ONNX, or the bytes of a `.tflite` file."""
    tflite: bytes | None = None
    """The same network as a `.tflite` file, for toolchains that take no ONNX."""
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

    @property
    def has_onnx(self) -> bool:
        """False for a lone `.tflite` file. `model` then shows its interface and operators, and nothing can run that."""
        return self.tflite is None or all(entry.domain != TFLITE_DOMAIN for entry in self.model.proto.opset_import)

    @property
    def unanswered(self) -> list[str]:
        """The outputs that lack a stored answer in some sample."""
        return [name for name in self.model.output_names if any(name not in row for row in self.expected or [{}])]

    @property
    def calibration_samples(self) -> tuple[Sample, ...]:
        return self.calibration or self.inputs

    @cached_property
    def run_digest(self) -> str:
        """Covers everything that a toolchain is given."""
        return digest(self.model.digest, self.inputs, self.calibration, self.encodings, self.tflite)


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
    fingerprint: Callable[[], str | None] | None = None
    """A quick digest of its content, where one can be had without loading it."""
