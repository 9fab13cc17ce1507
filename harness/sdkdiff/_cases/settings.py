"""What `case.toml` and the command line say about a case."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt, ValidationError

from sdkdiff._cases.case import Tolerance
from sdkdiff._cases.files import read_limited_text
from sdkdiff._cases.shapes import EVERY_INPUT, Shape, applicable, parse_shape
from sdkdiff._core.arguments import on_disk
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.textfiles import Schema, check_format, parse_toml, validate
from sdkdiff._graph.model import Model

CASE_FILE = "case.toml"
CASE_FORMAT = 1
PLUGIN_KEY = "postprocess"
"""The key of `[task]` that names the user's own code."""
PATH_KEYS = ("inputs", "calibration", "outputs", "encodings", "source_model", "labels", "classes")
_QUOTED_PATH = re.compile(rf'^[ \t]*({"|".join((*PATH_KEYS, PLUGIN_KEY))})[ \t]*=[ \t]*"[^"\n]*"', re.MULTILINE)


def _shape(value: object) -> object:
    return parse_shape(value) if isinstance(value, str) else [value] if isinstance(value, int) else value


def _size(value: object) -> object:
    sizes = _shape(value)
    return [sizes[0]] * 2 if isinstance(sizes, list | tuple) and len(sizes) == 1 else sizes


def _numbers(value: object) -> object:
    """One number or several, where text may hold fractions such as `1/255`."""
    items = value.strip("[]() ").replace(",", " ").split() if isinstance(value, str) else value
    return [_fraction(item) for item in items] if isinstance(items, list | tuple) else [items]


def _fraction(item: object) -> object:
    if not isinstance(item, str):
        return item
    numerator, _, denominator = item.partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{item!r} is not a number or a fraction such as 1/255") from None


def _share(value: object) -> object:
    """`0.01` or `1%`. A bare 1 would allow any drop at all, and most likely means one point."""
    if isinstance(value, str) and value.strip().endswith("%"):
        return float(value.strip().removesuffix("%")) / 100
    if isinstance(value, str | int | float) and float(value) >= 1:
        raise ValueError(f"scores run from 0 to 1, so write {value} point(s) as {value}%")
    return value


_Lowered = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Layout = Annotated[Literal["nchw", "nhwc"], _Lowered]
_PerChannel = Annotated[tuple[FiniteFloat, ...], BeforeValidator(_numbers), Field(min_length=1)]
_Limit = Annotated[float, Field(ge=0)]


class ImageSettings(Schema):
    """How a picture becomes a tensor: (pixel - mean) * scale, with pixels as the file stores them."""

    size: Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_size)] | None = None
    """Height and width."""
    mean: _PerChannel | None = None
    scale: _PerChannel | None = None
    channels: Annotated[Literal["rgb", "bgr", "gray"], _Lowered] | None = None
    layout: Layout | None = None
    resize: Annotated[Literal["stretch", "crop", "pad"], _Lowered] = "stretch"


class _Limits(Schema):
    atol: _Limit | None = None
    rtol: _Limit | None = None


class ToleranceTable(_Limits):
    outputs: dict[str, _Limits] = {}

    def for_outputs(self, names: Sequence[str], subject: object) -> dict[str, Tolerance]:
        for name in self.outputs:
            if name not in names:
                raise CaseError(
                    f"{subject}: has a tolerance for {name}, which is not an output. {suggest(name, names)}"
                )
        return self.by_output()

    def by_output(self) -> dict[str, Tolerance]:
        whole = Tolerance(self.atol or 0.0, self.rtol or 0.0)
        named = {
            name: Tolerance(whole.atol if own.atol is None else own.atol, whole.rtol if own.rtol is None else own.rtol)
            for name, own in self.outputs.items()
        }
        return named if self.atol is None and self.rtol is None else {"*": whole, **named}


def tolerance_table(tolerances: Mapping[str, Tolerance]) -> dict[str, Any]:
    """The inverse of `ToleranceTable.by_output`."""
    tables = {name: {"atol": limit.atol, "rtol": limit.rtol} for name, limit in sorted(tolerances.items())}
    whole = tables.pop("*", {})
    return {**whole, "outputs": tables} if tables else whole


class CaseSettings(Schema):
    format: int = CASE_FORMAT
    description: str = ""
    tags: tuple[str, ...] = ()
    link: str = ""
    inputs: str | None = None
    calibration: str | None = None
    outputs: str | None = None
    encodings: str | None = None
    source_model: str | None = None
    labels: str | None = None
    classes: str | None = None
    max_score_drop: Annotated[float, BeforeValidator(_share), Field(ge=0, le=1)] | None = None
    raw_layout: Layout = "nchw"
    raw_type: Annotated[Literal["native", "float32"], _Lowered] | None = None
    shapes: dict[str, Annotated[tuple[PositiveInt, ...], BeforeValidator(_shape)]] = {}
    images: ImageSettings = Field(default_factory=ImageSettings)
    task: dict[str, Any] = {}
    tolerance: ToleranceTable = Field(default_factory=ToleranceTable)


def read_settings(path: Path) -> CaseSettings:
    # TOML takes the backslashes of a Windows path in double quotes for escapes, which nobody means there.
    text = _QUOTED_PATH.sub(lambda match: re.sub(r"\\+", "/", match[0]), read_limited_text(path))
    data = parse_toml(text, path)
    check_format(path, data.get("format", CASE_FORMAT), CASE_FORMAT)
    return validate(CaseSettings, data, path)


@dataclass(frozen=True)
class InputOptions:
    """What the command line says about users' models and samples, as typed. It overrides `case.toml`."""

    shapes: tuple[str, ...] = ()
    inputs: Path | None = None
    calibration: Path | None = None
    outputs: Path | None = None
    encodings: Path | None = None
    source_model: Path | None = None
    raw_layout: str | None = None
    image_size: str | None = None
    mean: str | None = None
    scale: str | None = None
    channels: str | None = None
    layout: str | None = None
    resize: str | None = None
    labels: Path | None = None
    classes: Path | None = None
    max_score_drop: str | float | None = None

    def paths(self) -> dict[str, Path]:
        return {key: Path(on_disk(path)) for key in PATH_KEYS if (path := getattr(self, key)) is not None}

    def parsed_shapes(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        for text in self.shapes:
            name, _, sizes = text.rpartition("=" if "=" in text else ":")
            try:
                shape = parse_shape(sizes)
            except ValueError as error:
                raise UsageError(f"--shape {text}: {error}.") from error
            if shapes.setdefault(name.strip() or EVERY_INPUT, shape) != shape:
                advice = "Give one." if name.strip() else "Name each input, as in --shape image=1x3x224x224."
                raise UsageError(f"--shape {text}: an earlier --shape gives another. {advice}")
        return shapes

    def shapes_not_for(self, model: Model) -> tuple[str, ...]:
        return tuple(text for text in self.shapes if not applicable(InputOptions((text,)).parsed_shapes(), model))

    def over(self, settings: CaseSettings) -> CaseSettings:
        """`settings` with the preprocessing flags applied. Raises UsageError for a flag that makes no sense."""
        typed = {key: getattr(self, "image_size" if key == "size" else key) for key in ImageSettings.model_fields}
        images = {key: value for key, value in typed.items() if value is not None}
        if not images and self.raw_layout is None and self.max_score_drop is None:
            return settings
        changes = {
            "images": {**settings.images.model_dump(), **images},
            "raw_layout": self.raw_layout or settings.raw_layout,
            "max_score_drop": settings.max_score_drop if self.max_score_drop is None else self.max_score_drop,
        }
        try:
            checked = CaseSettings.model_validate(changes)
        except ValidationError as error:
            problem = error.errors()[0]
            key = [part for part in problem["loc"] if isinstance(part, str)][-1]
            flag = "image-size" if key == "size" else key.replace("_", "-")
            reason = "give HEIGHTxWIDTH" if key == "size" else problem["msg"].removeprefix("Value error, ")
            raise UsageError(f"--{flag} {images[key] if key in images else getattr(self, key)}: {reason}.") from error
        return settings.model_copy(update={key: getattr(checked, key) for key in changes})
