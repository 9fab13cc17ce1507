"""Preprocessing that an SDK builds into the compiled model.

A sample is always what the float model takes. A driver undoes these steps, so that the SDK can do them again.
"""

from typing import Any, Dict, Mapping, NamedTuple, Optional, Sequence

import numpy as np

from .job import Job

_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_FAITHFUL = 1e-4
"""As a share of a sample's largest value: well under the noise of float16, the finest that an NPU computes in."""
_AS_IT_IS, _TO_CHANNELS_FIRST, _TO_CHANNELS_LAST = (0, 1, 2, 3), (0, 3, 1, 2), (0, 2, 3, 1)


class BuiltIn(NamedTuple):
    """The steps from what the SDK takes to one input of the float model, in order."""

    dtype: str = "float32"
    permutation: Sequence[int] = ()
    reverses_channels: bool = False
    mean: Sequence[float] = (0.0,)
    deviation: Sequence[float] = (1.0,)
    channel_axis: int = 1

    def fits(self, shape: Sequence[int]) -> bool:
        channels = shape[self.channel_axis] if len(shape) > abs(self.channel_axis) else 1
        return len(self.permutation) in (0, len(shape)) and {len(self.mean), len(self.deviation)} <= {1, channels}

    def for_channels_last(self) -> "BuiltIn":
        """The same steps, before a model that is NHWC. An SDK that is told of no layout takes the model's."""
        is_nchw = tuple(self.permutation) == _AS_IT_IS
        return self._replace(channel_axis=3, permutation=_TO_CHANNELS_LAST if is_nchw else ())

    def to_model(self, taken: Any) -> Any:
        array = np.transpose(taken, self.permutation) if self.permutation else np.asarray(taken)
        return self._normalised(np.flip(array, self.channel_axis) if self.reverses_channels else array)

    def to_sdk(self, sample: Any) -> Any:
        mean, deviation = self._along_channels(self.mean, sample), self._along_channels(self.deviation, sample)
        exact = sample.astype(np.float64) * deviation + mean
        if np.dtype(self.dtype).kind != "f":
            array = np.clip(np.rint(exact), np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        else:
            # The user's own script gave whole pixels, and a last bit can tip a quantiser's rounding.
            is_whole = np.abs(exact - np.rint(exact)) <= _ROUNDING * (np.abs(exact) + np.abs(mean))
            array = np.where(is_whole, np.rint(exact), exact).astype(np.float32)
            for neighbour in (np.nextafter(array, np.float32(way)) for way in (np.inf, -np.inf)):
                is_better = ~is_whole & (self._normalised(neighbour) == sample) & (self._normalised(array) != sample)
                array = np.where(is_better, neighbour, array)
        array = np.flip(array, self.channel_axis) if self.reverses_channels else array
        array = np.transpose(array, np.argsort(self.permutation)) if self.permutation else array
        return np.ascontiguousarray(array, self.dtype)

    def can_give(self, sample: Any) -> bool:
        if not (sample.dtype.kind == "f" and self.fits(sample.shape)):
            return False
        slack = _FAITHFUL * float(np.abs(sample[np.isfinite(sample)]).max(initial=0))
        return bool(np.allclose(self.to_model(self.to_sdk(sample)), sample, 0, slack, equal_nan=True))

    def _normalised(self, array: Any) -> Any:
        centred = array.astype(np.float32) - self._along_channels(self.mean, array)
        return np.ascontiguousarray(centred / self._along_channels(self.deviation, array))

    def _along_channels(self, numbers: Sequence[float], array: Any) -> Any:
        after = array.ndim - 1 - self.channel_axis % array.ndim if len(numbers) > 1 else 0
        return np.array(numbers, np.float32).reshape([len(numbers)] * (len(numbers) > 1) + [1] * after)


def of_rknn(config: Mapping[str, Any], position: int, shape: Sequence[int]) -> Optional[BuiltIn]:
    """RKNN normalises only inputs of four axes."""
    mean, deviation = (rows_of(config.get(key))[position:][:1] for key in ("mean_values", "std_values"))
    if len(shape) != 4 or not any(mean + deviation):
        return None
    return BuiltIn(mean=(mean and mean[0]) or (0.0,), deviation=(deviation and deviation[0]) or (1.0,))


def rows_of(numbers: Any) -> Any:
    """One list of numbers for each input, from `255`, `[1, 2, 3]` or `[[1, 2, 3], None]`. Raises ValueError."""
    if numbers is None:
        return []
    if not isinstance(numbers, (list, tuple)):
        return [[float(numbers)]]
    is_nested = any(row is None or isinstance(row, (list, tuple)) for row in numbers)
    return [[float(number) for number in row or ()] for row in (numbers if is_nested else [numbers])]


def of_nncase(options: Mapping[str, Any], position: int, shape: Sequence[int]) -> Optional[BuiltIn]:
    """Bytes are first spread over `input_range`, which is folded into the mean and deviation here."""
    if not options.get("preprocess"):
        return None
    dtype, step, zero = options.get("input_type", "float32"), 1.0, 0.0
    if dtype != "float32":
        low, high = options.get("input_range") or (0, 255)
        step = (max(high, 0) - min(low, 0)) / 255
        zero = round(-min(low, 0) / step)
    (mean,), (deviation,) = rows_of(options.get("mean", 0)), rows_of(options.get("std", 1))
    count = 3 if len(mean) == 3 and len(shape) == 4 else 1
    reverses = bool(options.get("swapRB")) and len(shape) == 4
    mean, deviation = [each / step + zero for each in mean[:count]], [each / step for each in deviation[:count]]
    permutation = _nncase_permutation(options.get("input_layout"), _TO_CHANNELS_FIRST)
    permutation = _AS_IT_IS if options.get("input_layout") == "NCHW" and len(shape) == 4 else permutation
    return BuiltIn(dtype, permutation, reverses, mean, deviation)


def nncase_output(options: Mapping[str, Any], array: Any, channels_last: bool = False) -> Any:
    """Back in the model's layout."""
    layout = options.get("preprocess") and options.get("output_layout")
    permutation = _nncase_permutation(layout, _TO_CHANNELS_LAST)
    if channels_last and layout in ("NCHW", "NHWC"):
        permutation = _TO_CHANNELS_FIRST if layout == "NCHW" else ()
    return np.transpose(array, np.argsort(permutation)) if permutation and len(permutation) == array.ndim else array


def _nncase_permutation(layout: Any, of_nhwc: Sequence[int]) -> Sequence[int]:
    if not layout or layout == "NCHW":
        return ()
    return (
        of_nhwc
        if layout == "NHWC"
        else [int(axis) for axis in (layout.split(",") if isinstance(layout, str) else layout)]
    )


def of_openvino(steps: Mapping[str, Any], position: int, shape: Sequence[int]) -> Optional[BuiltIn]:
    if not steps or position:
        return None
    model_layout = steps.get("model_layout", "NCHW")
    layout = steps.get("layout", model_layout)
    (mean,), (scale,) = rows_of(steps.get("mean", 0)), rows_of(steps.get("scale", 1))
    permutation = [layout.index(axis) for axis in model_layout] if layout != model_layout else []
    reverses = bool(steps.get("reverse_channels"))
    return BuiltIn(steps.get("type", "float32"), permutation, reverses, mean, scale, model_layout.index("C"))


BY_TOOLCHAIN = {
    "rknn": ("config", of_rknn),
    "nncase": ("compile_options", of_nncase),
    "openvino": ("preprocess", of_openvino),
}
"""The table option that sets it, and how to read that for the input at a position, of a shape."""


def built_in(job: Job, toolchain: str, channels_last: bool = False) -> Dict[str, BuiltIn]:
    """By input. Nothing for a part of the model whose inputs cannot have come through those steps."""
    option, read = BY_TOOLCHAIN[toolchain]
    arguments, found = job.keyword_arguments(option), {}
    for position, name in enumerate(job.input_names):
        samples = [sample[name] for sample in (*job.inputs, *job.calibration)]
        try:
            steps = read(arguments, position, np.shape(samples[0]))
        except (TypeError, ValueError, ZeroDivisionError) as error:
            job.give_up("the preprocessing in {}= cannot be read: {}".format(option, error))
        if steps is None or (toolchain == "rknn" and name in job.codes):  # RKNN applies none to codes.
            continue
        found[name] = steps = steps.for_channels_last() if channels_last and samples[0].ndim == 4 else steps
        if all(map(steps.can_give, samples)):
            continue
        if job.is_part:
            return {}
        if not steps.fits(samples[0].shape):
            job.give_up("the preprocessing in {}= does not fit {}, of shape {}".format(option, name, samples[0].shape))
        job.give_up(
            "no {} input gives the samples of {} after the preprocessing in {}=. Samples are what the float model "
            "takes: give real ones, and for pictures the same --mean and --scale".format(steps.dtype, name, option)
        )
    return found


def as_codes(values: Any, scale: Any, zero_point: Any, dtype: Any) -> Any:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.rint(values / np.float32(scale)) + zero_point, limits.min, limits.max), dtype)


def as_taken(steps: Mapping[str, BuiltIn], sample: Mapping[str, Any], name: str) -> Any:
    """A copy, since an SDK may write to its inputs."""
    return steps[name].to_sdk(sample[name]) if name in steps else np.array(sample[name])
