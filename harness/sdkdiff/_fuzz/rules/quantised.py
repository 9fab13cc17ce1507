"""The forms that quantisers leave: quantising pairs around float operators, and integer operators."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._fuzz.draft import F32, I8, I16, I32, U8, U16, DType, ModelDraft, Shape, Tensor

_PER_AXIS_OPSET = 13
_WIDE_CODES_OPSET = 21
# Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits. That saturation is documented; 7 bits avoid it.
WEIGHT_CODE_LIMIT = 63


@dataclass(frozen=True)
class QdqGrid:
    scale: Array
    zero_point: Array
    axis: int | None = None
    implicit_zero: bool = False

    @property
    def operands(self) -> list[Array | None]:
        return [self.scale, None if self.implicit_zero else self.zero_point]

    @property
    def step(self) -> float | None:
        return float(self.scale) if self.axis is None else None


def code_types(opset: int) -> tuple[DType, ...]:
    return (U8, I8, U8, I8, U16, I16) if opset >= _WIDE_CODES_OPSET else (U8, I8)


def grid_for(d: ModelDraft, x: Tensor, *, plain: bool = False) -> QdqGrid:
    """A grid that about covers `x`. Scales are unrelated to each other, or requantising would be all ties."""
    dtype = d.style.code_type or U8
    if plain:
        dtype = dtype if dtype.itemsize == 1 else U8
    elif d.chance(0.1):
        dtype = d.dice.choice(code_types(d.opset))
    info = np.iinfo(dtype)
    low, high = min(x.low, 0), max(x.high, 0.01)
    form = "affine" if plain else d.choose("grid", "affine", "symmetric", "clipping", "implicit", "per-axis", "loose")
    if form == "symmetric":
        low, high = -max(-low, high), max(-low, high)
    scale = (high - low) / (info.max - info.min) * d.dice.uniform(*{"clipping": (0.3, 0.8)}.get(form, (1.0, 1.2)))
    zero = min(round(info.min - low / (high - low) * (info.max - info.min)), info.max)
    if form == "loose":
        scale, zero = scale * 2, d.dice.randint(info.min, info.min + (info.max - info.min) // 2)
    if form == "per-axis" and d.opset >= _PER_AXIS_OPSET and x.rank:
        axis = min(1, x.rank - 1) if d.chance(0.6) else d.dice.randrange(x.rank)
        scales = d.values((x.shape[axis],), F32, scale, 1.5 * scale)
        return QdqGrid(scales, np.full(scales.shape, zero, dtype), d.spell_axis(axis, x.rank))
    implicit = form == "implicit" and dtype == U8
    return QdqGrid(np.array(scale, F32), np.array(0 if implicit else zero, dtype), implicit_zero=implicit)


def codes_like(x: Tensor, dtype: DType) -> Tensor:
    return dataclasses.replace(x, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max, exact=False)


def quantise(d: ModelDraft, x: Tensor, grid: QdqGrid) -> Tensor:
    return d.emit("QuantizeLinear", [x, *grid.operands], codes_like(x, grid.zero_point.dtype), axis=grid.axis)


def dequantise(d: ModelDraft, codes: Tensor, grid: QdqGrid, like: Tensor) -> Tensor:
    real = dataclasses.replace(like.including(0), dtype=F32, exact=False)
    return dataclasses.replace(
        d.emit("DequantizeLinear", [codes, *grid.operands], real, axis=grid.axis), step=grid.step
    )


def round_trip(d: ModelDraft, x: Tensor, grid: QdqGrid | None = None) -> Tensor:
    grid = grid or grid_for(d, x)
    return dequantise(d, quantise(d, x, grid), grid, x)


def quantised_input(d: ModelDraft, shape: Shape, low: float, high: float) -> tuple[Tensor, QdqGrid]:
    like = Tensor("", shape, F32, low, high)
    grid = grid_for(d, like)
    info = np.iinfo(grid.zero_point.dtype)
    codes = d.input(shape, grid.zero_point.dtype, info.min, info.max)
    reach = float(grid.scale.max()) * (np.array([info.min, info.max]) - int(grid.zero_point.flat[0]))
    return dequantise(d, codes, grid, like.within(*map(float, reach))), grid


def weights(d: ModelDraft, shape: Shape, dtype: DType, limit: float, channel_axis: int) -> tuple[Tensor, Array | None]:
    """A layer's weights in the model's style, and their scales if they are quantised."""
    if not (dtype == F32 and d.chance(d.style.quantised)) or d.choose("weights", "", "", "", "float") == "float":
        make = d.input if d.chance(0.06) else d.random_constant
        return make(shape, dtype, -limit, limit), None
    grid = weight_grid(d, shape, limit, channel_axis)
    like = Tensor("", shape, F32, -limit, limit)
    if d.chance(0.2):
        return round_trip(d, d.random_constant(shape, F32, -limit, limit), grid), grid.scale
    return dequantise(d, weight_codes(d, shape, grid), grid, like), grid.scale


def weight_grid(
    d: ModelDraft, shape: Shape, limit: float, channel_axis: int | None, dtype: DType | None = None
) -> QdqGrid:
    dtype = dtype or d.choose("weight type", I8, U8)
    zero = (128 if dtype == U8 else 0) + d.choose("weight zero", 0, 0, 0, 3)
    scale = limit / WEIGHT_CODE_LIMIT * d.dice.uniform(1.05, 1.3)
    if channel_axis is None or d.opset < _PER_AXIS_OPSET or d.chance(0.5):
        return QdqGrid(np.array(scale, F32), np.array(zero, dtype))
    axis = d.dice.randrange(len(shape)) if d.chance(0.1) else channel_axis
    scales = d.values((shape[axis],), F32, scale, 1.5 * scale)
    return QdqGrid(scales, np.full(scales.shape, zero, dtype), axis)


def weight_codes(d: ModelDraft, shape: Shape, grid: QdqGrid) -> Tensor:
    dtype = grid.zero_point.dtype
    middle = 128 if dtype == U8 else 0
    return d.random_constant(shape, dtype, middle - WEIGHT_CODE_LIMIT, middle + WEIGHT_CODE_LIMIT)


def bias(d: ModelDraft, shape: Shape, x: Tensor, weight_scales: Array | None) -> Tensor:
    """Quantisers store a bias in int32, on the accumulator's scale."""
    fits = weight_scales is not None and weight_scales.shape in ((), shape)
    if x.step is None or weight_scales is None or not fits or d.choose("bias", "codes", "codes", "float") == "float":
        return d.random_constant(shape, x.dtype, -1, 1)
    scale = np.asarray(weight_scales * np.float32(x.step * d.choose("bias scale", 1, 1, 1, 2)), F32)
    grid = QdqGrid(scale, np.zeros(scale.shape, I32), 0 if scale.ndim else None, implicit_zero=d.chance(0.3))
    limit = min(1 / float(scale.max()), 1e6)
    return dequantise(d, d.random_constant(shape, I32, -limit, limit), grid, Tensor("", shape, F32, -1, 1))
