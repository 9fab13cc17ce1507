"""The YAML files from which Rockchip's converters build a model, as a case or as options.

`rknn_convert` has everything under `models:`. The model zoo's has it at the top, with `graph:` for the inputs.
Both keep the arguments of `RKNN.config` under `configs:`.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sdkdiff._cases.files import locate
from sdkdiff._cases.images import SUFFIXES as PICTURE_SUFFIXES
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.textfiles import read_text, read_yaml
from sdkdiff._graph.model import AnyModel

SUFFIXES = (".yml", ".yaml")
_OF_THE_CASE = ("model_file_path", "dataset", "subgraphs")
_SAY_NOTHING_OF_THE_BUILD = ("name", "model_name", "platform", "model_platform", "model_framework", "rk_device_id")
_READ = ("configs", "graph", "quantize", "rk_device_platform", *_OF_THE_CASE, *_SAY_NOTHING_OF_THE_BUILD)
_OLD_NAMES_OF_INT8 = ("asymmetric_quantized-8", "asymmetric_quantized-u8")
_NO = ("false", "no", "off", "0")


def is_conversion_file(table: Mapping[str, Any]) -> bool:
    return not {"models", "configs", "model_file_path"}.isdisjoint(map(str.lower, table))


def model_file(path: Path) -> Path:
    """Raises UsageError."""
    written = _Conversion.read(path).keys.get("model_file_path")
    if not isinstance(written, str) or not written.lower().endswith((".onnx", ".tflite")):
        raise UsageError(f"{path}: its model_file_path must name an .onnx file, as in Rockchip's model_config.yml.")
    return locate(written, path.parent)


def options_in(table: Mapping[str, Any], path: Path) -> tuple[dict[str, Any], list[str]]:
    """The options of `rknn`, and the keys that are none."""
    conversion = _Conversion(table, path)
    if "subgraphs" in conversion.keys:
        raise UsageError(f"{path}: its subgraphs cut the model, which no option does. Give the file to --cases.")
    return conversion.options(), [key for key in conversion.keys if key in _OF_THE_CASE or key not in _READ]


def case_table(path: Path, model: AnyModel, notes: list[str]) -> dict[str, Any]:
    """The keys of a `case.toml` for the same build."""
    conversion = _Conversion.read(path)
    notes.extend(not_used([key for key in conversion.keys if key not in _READ], f"{path} has it, and RKNN does not."))
    options, subgraphs = conversion.options(), conversion.section("subgraphs")
    cut = {end: subgraphs[end] for end in ("inputs", "outputs") if subgraphs.get(end)}
    table: dict[str, Any] = {"options": {"rknn": options}, "cut": cut}
    sizes = subgraphs.get("input_size_list") or subgraphs.get("input-size-list") or []
    if sizes := sizes or [each["shape"] for each in conversion.inputs if "shape" in each]:
        names = cut.get("inputs", model.input_names)
        if not isinstance(sizes, list) or len(sizes) != len(names):
            raise CaseError(f"{path}: must list one size for each input, such as 1,3,224,224: {', '.join(names)}.")
        shapes = ([int(size) for size in conversion.numbers(each)] for each in sizes)
        # Both converters take three sizes for a picture without its batch.
        table["shapes"] = {name: [1, *it] if len(it) == 3 else it for name, it in zip(names, shapes, strict=True)}
    if isinstance(dataset := conversion.keys.get("dataset"), str) and dataset:
        listed = locate(dataset, path.parent)
        if listed.is_file() and not read_text(listed).rstrip().lower().endswith(PICTURE_SUFFIXES):
            if "mean_values" in options or "std_values" in options:
                raise CaseError(f"{path}: its dataset lists arrays that RKNN normalises. Use `sdkdiff record`.")
            return {**table, "inputs": dataset, "calibration": dataset}
        table.update(inputs=dataset, calibration=dataset, images=_as_rknn_reads_pictures(options))
    return table


def _as_rknn_reads_pictures(options: Mapping[str, Any]) -> dict[str, Any]:
    (mean, *_), (deviation, *_) = options.get("mean_values", [[0]]), options.get("std_values", [[1]])
    order = {"channels": "bgr"} if options.get("quant_img_RGB2BGR") else {}
    order |= {"resize": "stretch", "interpolation": "opencv"}
    return {"mean": mean, "scale": [f"1/{each}" for each in deviation], **order}


class _Conversion:
    def __init__(self, table: Mapping[str, Any], path: Path) -> None:
        self._path = path
        self.keys = {key.strip().lower(): value for key, value in table.items()}
        if "models" in self.keys:
            self.keys = {key.strip().lower(): value for key, value in self.section("models").items()}
        graph = self.section("graph")
        self.inputs = [each for name, each in graph.items() if name.startswith("in_") and isinstance(each, dict)]

    @classmethod
    def read(cls, path: Path) -> "_Conversion":
        table = read_yaml(path)
        return cls(table if isinstance(table, dict) else {}, path)

    def section(self, key: str) -> dict[str, Any]:
        if not isinstance(found := self.keys.get(key) or {}, dict):
            raise UsageError(f"{self._path}: {key} must hold `name: value` lines, indented under it.")
        return found

    def options(self) -> dict[str, Any]:
        options = dict(self.section("configs"))
        if packed := options.pop("channel_mean_value", None):  # The means, and then one deviation.
            *means, deviation = self.numbers(packed)
            options = {**({} if means == [-1] else {"mean_values": means, "std_values": [deviation]}), **options}
        for key, neutral in (("mean_values", 0), ("std_values", 1)):
            if any(key in each for each in self.inputs):
                options[key] = [self.numbers(each.get(key, neutral)) for each in self.inputs]
            elif key in options:
                is_nested = isinstance(options[key], list) and all(isinstance(row, list) for row in options[key])
                options[key] = list(map(self.numbers, options[key] if is_nested else [options[key]]))
        is_bgr = any(str(each.get("img_type")).upper() == "BGR" for each in self.inputs)
        if str(options.pop("quant_img_RGB2BGR", is_bgr)).lower() not in _NO:
            options["quant_img_RGB2BGR"] = True
        if chip := self.keys.get("rk_device_platform"):
            options["target_platform"] = str(chip).lower()
        if options.get("quantized_dtype") in _OLD_NAMES_OF_INT8:
            options["quantized_dtype"] = "w8a8"
        if str(self.keys.get("quantize")).lower() in _NO:
            options = {key: value for key, value in options.items() if not key.startswith("quantized_")}
            options["precision"] = "float16"
        return options

    def numbers(self, written: object) -> list[float]:
        """From `0`, `1,3,640,640`, `0 0 0 255` or a list."""
        try:
            return [float(word) for word in re.findall(r"[^\s,\[\]']+", str(written)) or [""]]
        except ValueError:
            raise UsageError(f"{self._path}: {written!r} is not a list of numbers, such as 0,0,0.") from None
