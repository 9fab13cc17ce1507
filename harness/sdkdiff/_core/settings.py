"""Every setting, once. The flags, `sdkdiff.toml`, `case.toml`, pytest's options and `sdkdiff.compare` derive from it.

`--help` and every pytest session import this module, so it uses only the standard library.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sdkdiff._core.arguments import flag_words
from sdkdiff._core.errors import UsageError
from sdkdiff._core.setting_kinds import EVERY, ByName, FilePath, OneOf, Parsed, Repeated, Setting, Switch, Topic

INPUTS, RULES, WORK, COSTS, RUN, REPORT = Topic


def parse_shape(text: str) -> tuple[int, ...]:
    """`1x3x224x224`, `1,3,224,224` or `[1, 3, 224, 224]`; `[]` is a scalar's. Raises ValueError."""
    if text.strip() == "[]":
        return ()
    parts = re.split(r"\s*[xX,*\u00d7]\s*|\s+", text.strip().strip("[]()").strip().rstrip(","))
    if not all(re.fullmatch(r"[0-9]{1,18}", part) and int(part) > 0 for part in parts):
        raise ValueError(f"{text!r} is not a shape. Write whole numbers above 0, such as 1x3x224x224")
    return tuple(map(int, parts))


def _height_and_width(text: str) -> tuple[int, int]:
    if len(sizes := parse_shape(text)) not in (1, 2):
        raise ValueError("give HEIGHTxWIDTH")
    return sizes[0], sizes[-1]


def _side_or_size(text: str) -> tuple[int, ...]:
    if len(sizes := parse_shape(text)) not in (1, 2):
        raise ValueError("give the shorter side, or HEIGHTxWIDTH")
    return sizes


def _number(text: str) -> float:
    """NaN, which is in no range, if it is neither a number nor a fraction."""
    numerator, _, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return math.nan


def _per_channel(text: str) -> tuple[float, ...]:
    items = text.strip("[]() ").replace(",", " ").split() or [text]
    if wrong := [item for item in items if not math.isfinite(_number(item))]:
        raise ValueError(f"{wrong[0]!r} is not a number or a fraction such as 1/255")
    return tuple(map(_number, items))


def _colour(text: str) -> tuple[float, ...]:
    if not all(0 <= level <= 255 for level in _per_channel(text)):
        raise ValueError("give levels from 0 to 255")
    return _per_channel(text)


def _share(text: str) -> float:
    """`0.01` or `1%`. A bare 1 would allow any drop at all, and most likely means one point."""
    number, percent, rest = text.strip().partition("%")
    share = _number(number) / 100 if percent else _number(number)
    if share >= 1 and not percent:
        raise ValueError(f"scores run from 0 to 1, so write {text} point(s) as {text}%")
    if rest or not 0 <= share <= 1:
        raise ValueError("give a share of 0% to 100%")
    return share


def _seconds(text: str) -> float:
    if not (seconds := _number(text)) > 0:
        raise ValueError("must be a positive number of seconds")
    return seconds


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError("give a whole number of 1 or more")
    return int(text)


class _Function(FilePath):
    """A file's path, and after a colon a name in it."""

    def accept(self, written: object) -> Path:
        file, _, function = str(path := super().accept(written)).rpartition(":")
        if not file or not function.strip().isidentifier():
            raise ValueError(f"give {self.metavar}")
        return path


class _Shapes(ByName[tuple[int, ...]]):
    resets = EVERY

    def parse(self, value: object) -> tuple[int, ...]:
        return parse_shape(str(value))

    def split(self, text: str) -> list[tuple[str, str]]:
        return super().split(text if "=" in text else "=".join(text.rsplit(":", 1)))  # Other tools write INPUT:SHAPE.

    def check_repeated(self, name: str) -> None:
        advice = "Name each input, as in --shape image=1x3x224x224" if name == EVERY else "Give one"
        raise ValueError(f"an earlier --shape gives another. {advice}")


class _Tolerances(ByName[float]):
    resets = EVERY

    def parse(self, value: object) -> float:
        if not (limit := _number(str(value))) >= 0:
            raise ValueError("give a number of 0 or more, or OUTPUT=NUMBER")
        return limit

    def check_repeated(self, name: str) -> None:
        """The last holds."""


class _TaskKeys(ByName[Any]):
    resets = "kind"


class _Links(ByName[str]):
    def parse(self, value: object) -> str:
        if not isinstance(value, str) or not value.strip():
            raise ValueError("give the name of an output")
        return value.strip()

    def pairs(self, written: object) -> list[tuple[str, object]]:
        """TOML reads a bare key with dots as nested tables."""
        if not isinstance(written, Mapping):
            return super().pairs(written)
        inner = {key: self.pairs(it) if isinstance(it, Mapping) else [("", it)] for key, it in written.items()}
        return [(".".join(filter(None, (key, rest))), it) for key, pairs in inner.items() for rest, it in pairs]


class _ByCost(ByName[object]):
    def split(self, text: str) -> list[tuple[str, str]]:
        return [pair for item in text.split(",") if item.strip() for pair in ByName.split(self, item)]

    def pairs(self, written: object) -> list[tuple[str, object]]:
        """A flag's `compile-time` must replace a file's `compile_time`."""
        return [(re.sub(r"[_\s]+", "-", name.strip().lower()), limit) for name, limit in super().pairs(written)]


@dataclass(frozen=True)
class UserSettings:
    """What a user said in one place, or in several that were laid `over` each other."""

    given: Mapping[str, Any] = field(default_factory=dict)
    """By name, what each setting's `accept` kept. One that was not given is absent."""

    cases = Repeated(
        RUN,
        "CASES",
        "Built-in names or globs, an .onnx or .tflite file, a case folder, or a folder of them. Repeatable. "
        "Default: the built-in corpus.",
    )
    vary = Repeated(RUN, "KEY=A,B", "Sweep an option. Repeatable.")
    known = FilePath(RUN, "FILE", "The known-issues file, in place of the built-in list.")
    strict = Switch(RUN, "Compare layer-wise even where the outputs are identical.")
    time_limit = Parsed(RUN, "SECONDS", "Stop after this long, write what has finished, and exit 1 or 2.", _seconds)
    explain = Switch(REPORT, "Find each regression's cause, and a way round it.")
    keep_tensors = Switch(REPORT, "Keep the outputs of passing runs too.")

    shapes = _Shapes(INPUTS, "[INPUT=]1x3xHxW", "Fix an input's dynamic shape.", flag="shape")
    cut_inputs = Repeated(INPUTS, "TENSOR", "Start the model at this tensor. Repeatable.", key="cut.inputs")
    cut_outputs = Repeated(INPUTS, "TENSOR", "End the model at this tensor. Repeatable.", key="cut.outputs")
    inputs = FilePath(INPUTS, "PATH", "Input samples: arrays, a folder of them or of images, or a list.")
    calibration = FilePath(INPUTS, "PATH", "Calibration samples, in the same forms. Default: the inputs.")
    outputs = FilePath(INPUTS, "PATH", "The right outputs, one sample per input.")
    encodings = FilePath(INPUTS, "FILE", "AIMET encodings that override calibration.")
    source_model = FilePath(INPUTS, "FILE", "The float .onnx or .tflite model that yours was converted from.")
    raw_layout = OneOf(INPUTS, "nchw|nhwc", "nhwc if .raw files are channels-last and the model is not.")
    raw_type = OneOf(INPUTS, "native|float32", "What .raw files hold, where their size does not tell.")
    image_size = Parsed(INPUTS, "HxW", "Images: the size. Default: the model's.", _height_and_width, "images.size")
    mean = Parsed(INPUTS, "X[,X,X]", "Images: subtracted from the stored pixels.", _per_channel, "images.mean")
    scale = Parsed(INPUTS, "X[,X,X]", "Images: multiplies pixel - mean, such as 1/255.", _per_channel, "images.scale")
    channels = OneOf(INPUTS, "rgb|bgr|gray", "Images: the channel order.", key="images.channels")
    layout = OneOf(INPUTS, "nchw|nhwc", "Images: the layout. Default: the model's.", key="images.layout")
    resize = OneOf(
        INPUTS, "stretch|crop|pad|letterbox", "Images: how to reach the size.", key="images.resize", default="stretch"
    )
    crop_from = Parsed(
        INPUTS, "256|HxW", "Images: resize the shorter side to this, then crop.", _side_or_size, "images.crop_from"
    )
    pad_colour = Parsed(
        INPUTS, "X[,X,X]", "Images: the padding. Default: 0, or 114 for letterbox.", _colour, "images.pad_colour"
    )
    interpolation = OneOf(
        INPUTS,
        "bilinear|bicubic|nearest|opencv",
        "Images: one of Pillow's filters, or cv2.resize's default.",
        key="images.interpolation",
        default="bilinear",
    )
    preprocess = _Function(
        INPUTS, "FILE.py:FUNCTION", "Images: your own function from a file's path to a tensor.", key="images.preprocess"
    )
    state = _Links(INPUTS, "INPUT=OUTPUT", "Feed this output to that input at the next step. Takes *. Repeatable.")
    prompts = FilePath(INPUTS, "FILE", "A language model's prompts, one on each line.")
    tokenizer = FilePath(INPUTS, "FILE", "Its tokenizer.json.")
    new_tokens = Parsed(INPUTS, "N", "How many tokens it is to generate after a prompt. Default: 48.", _count)
    labels = FilePath(INPUTS, "PATH", "True labels for the inputs: a CSV of file,label, COCO, YOLO, VOC, masks...")
    classes = FilePath(INPUTS, "FILE", "The classes' names, one a line, in the order of the model's scores.")
    max_score_drop = Parsed(
        INPUTS, "1%", "How far the score on labels may fall. Default: what sampling explains.", _share
    )
    task = _TaskKeys(INPUTS, "KEY=VALUE", "A key of the task, such as kind=top-k. Repeatable.")

    timeout = Parsed(RULES, "SECONDS", "The time allowed for one compile and its runs. Default: 300.", _seconds)
    reference = Parsed(RULES, "TOOLCHAIN", "Judge against this toolchain's outputs instead of float.", str)
    exact = Switch(RULES, "Demand outputs equal to the reference bit for bit.")
    atol = _Tolerances(RULES, "[OUTPUT=]X", "An absolute tolerance, in place of the noise budget.")
    rtol = _Tolerances(RULES, "[OUTPUT=]X", "A relative tolerance, in place of the noise budget.")

    jobs = Parsed(WORK, "N", "Runs made at once. Default: one per core.", _count)
    cache = Switch(WORK, "Whether to use and store cached results. Default: yes.", default=True)
    repeat = Parsed(WORK, "N", "Run every case this many times, to find flaky toolchains.", _count)

    measure = Switch(COSTS, "Also compare latency, peak memory, compile time and artefact size.")
    cost_limits = _ByCost(
        COSTS, "COST=LIMIT", "How much dearer B may be: latency=10%, compile-time=3x, size=off.", flag="cost-limit"
    )

    @classmethod
    def of(cls, flag_prefix: str = "--", /, **written: object) -> "UserSettings":
        """From values by name, as a command line gives them. Raises UsageError, which names the flag."""
        given = {}
        for name, value in written.items():
            try:
                if value is not None and (kept := SETTINGS[name].accept(value)) not in ((), {}):
                    given[name] = kept
            except ValueError as error:
                typed = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
                raise UsageError(f"{flag_prefix}{SETTINGS[name].flag} {typed}: {error}.") from error
        return cls(given)

    @classmethod
    def from_words(cls, words: Iterable[str]) -> "UserSettings":
        """The inverse of `words`, which is how a run folder stores its settings."""
        by_flag = {f"--{setting.flag}": setting for setting in SETTINGS.values()}
        written: dict[str, Any] = defaultdict(list)
        for flag in (unread := iter(words)):
            if (setting := by_flag.get(flag) or by_flag.get(flag.replace("--no-", "--"))) is None:
                raise UsageError(f"that run was made with {flag}, which this sdkdiff does not have. Upgrade sdkdiff.")
            if setting.repeatable:
                written[setting.name].append(next(unread, ""))
            else:
                written[setting.name] = flag in by_flag if isinstance(setting, Switch) else next(unread, "")
        return cls.of(**written)

    def over(self, earlier: "UserSettings") -> "UserSettings":
        """With what `earlier` says wherever these say nothing."""
        given = dict(earlier.given)
        if self.atol or self.rtol:
            given.pop("exact", None)  # A tolerance takes its place.
        if not (self.measure if "measure" in self.given else earlier.measure):
            given.pop("cost_limits", None)  # A file may hold them ready for the runs that measure.
        for name, kept in self.given.items():
            given[name] = SETTINGS[name].over(kept, given[name]) if name in given else kept
        return UserSettings(given)

    def about(self, *subjects: Topic | Setting[Any]) -> "UserSettings":
        names = [setting.name for setting in settings_about(*subjects)]
        return UserSettings({name: self.given[name] for name in names if name in self.given})

    def paths(self) -> dict[str, Path]:
        """The files and folders of data."""
        return {name: kept for name, kept in self.given.items() if type(SETTINGS[name]) is FilePath}

    def as_keys(self) -> dict[str, Any]:
        """As a TOML file has them, but for paths, which its writer must make relative."""
        keys: dict[str, Any] = {}
        for name, kept in self.given.items():
            table, _, key = SETTINGS[name].key.rpartition(".")
            (keys.setdefault(table, {}) if table else keys)[key] = kept
        return keys

    def as_flags(self, *subjects: Topic | Setting[Any]) -> dict[str, object]:
        chosen = ((SETTINGS[name], kept) for name, kept in self.about(*subjects).given.items())
        return {setting.flag.replace("-", "_"): setting.typed(kept) for setting, kept in chosen}

    def words(self, *subjects: Topic | Setting[Any]) -> tuple[str, ...]:
        """For a suggested next command."""
        return flag_words(self.as_flags(*subjects))


SETTINGS: Mapping[str, Setting[Any]] = {name: it for name, it in vars(UserSettings).items() if isinstance(it, Setting)}


def settings_about(*subjects: Topic | Setting[Any]) -> list[Setting[Any]]:
    return [setting for subject in subjects for setting in SETTINGS.values() if subject in (setting, setting.topic)]
