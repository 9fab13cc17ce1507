"""Operators that slide a window over spatial axes: convolutions and pools."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from sdkdiff._fuzz.draft import F32, I32, I64, U8, ModelDraft, Shape, Tensor, Unfit
from sdkdiff._fuzz.rules import quantised

_SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """A window's way along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def steps(self, *, ceil: bool = False) -> int:
        room = self.size + self.before + self.after - self.span
        return (room + (self.stride - 1) * ceil) // self.stride + 1 if room >= 0 else 0

    def sees_data(self, step: int) -> bool:
        start = step * self.stride - self.before
        return any(0 <= at < self.size for at in range(start, start + self.span, self.dilation))


def _per_axis(d: ModelDraft, what: str, count: int, usual: int, *unusual: int) -> list[int]:
    first = d.choose(what, usual, *unusual)
    return [first, *(first if d.chance(0.75) else d.dice.choice((usual, *unusual)) for _ in range(count - 1))]


def _slides(d: ModelDraft, sizes: Shape, auto_pad: str | None, *, shrink: bool = True) -> list[Slide]:
    count = len(sizes)
    kernels = _per_axis(d, "kernel_shape", count, d.dice.choice((1, 2, 3, 3)), 1, 2, 3, 4, 5, 7)
    strides = _per_axis(d, "strides", count, 1, 2, 2, 3)
    dilations = _per_axis(d, "dilations", count, 1, 1, 2, 3) if d.has("dilations") else [1] * count
    padding = "none" if auto_pad else d.choose("padding", d.dice.choice(("none", "even")), "before", "after", "any")
    slides = []
    for size, kernel, stride, dilation in zip(sizes, kernels, strides, dilations, strict=True):
        if auto_pad in _SAME:
            # Runtimes refuse dilation here, and a stride beyond the kernel would call for negative padding.
            dilation, stride = 1, min(stride, kernel)
        elif shrink:
            kernel = min(kernel, (size - 1) // dilation + (2 if padding == "even" and kernel % 2 and size > 1 else 1))
        some, more = d.dice.randrange(kernel), d.dice.randrange(kernel)
        pads = {"none": (0, 0), "even": (kernel // 2,) * 2, "before": (some, 0), "after": (0, some)}
        slides.append(Slide(size, kernel, stride, dilation, *pads.get(padding, (some, more))))
    return slides


def _attributes(d: ModelDraft, slides: list[Slide], auto_pad: str | None) -> dict[str, Any]:
    """Exporters differ on whether they write attributes that have their default value."""
    spelt_out = d.chance(0.5)
    strides, dilations = [slide.stride for slide in slides], [slide.dilation for slide in slides]
    pads = [slide.before for slide in slides] + [slide.after for slide in slides]
    return {
        "kernel_shape": [slide.kernel for slide in slides],
        "strides": strides if spelt_out or max(strides) > 1 else None,
        "dilations": dilations if d.has("dilations") and (spelt_out or max(dilations) > 1) else None,
        "pads": pads if not auto_pad and (spelt_out or any(pads)) else None,
        "auto_pad": auto_pad,
    }


def _auto_pad(d: ModelDraft) -> str | None:
    return d.choose("auto_pad", None, "VALID", *_SAME) if d.chance(0.5) else None


def _output_sizes(slides: list[Slide], auto_pad: str | None, *, ceil: bool = False) -> list[int]:
    if auto_pad in _SAME:
        return [math.ceil(slide.size / slide.stride) for slide in slides]
    return [slide.steps(ceil=ceil) for slide in slides]


def _groups(d: ModelDraft, channels: int) -> tuple[int, int]:
    """The number of groups, and of output channels."""
    divisors = [count for count in range(2, channels) if channels % count == 0] or [1]
    group = {"one": 1, "depthwise": channels, "some": d.dice.choice(divisors)}[
        d.choose("grouping", "one", "depthwise", "some")
    ]
    return group, d.size() if group == 1 else group * d.dice.choice((1, 1, 2, 3))


def _conv_layout(d: ModelDraft, x: Tensor) -> tuple[Shape, Tensor, dict[str, Any]]:
    """The weights' shape, the result and the attributes."""
    auto_pad = _auto_pad(d)
    slides = _slides(d, x.shape[2:], auto_pad)
    group, channels = _groups(d, x.shape[1])
    attributes = {**_attributes(d, slides, auto_pad), "group": group if group > 1 or d.chance(0.5) else None}
    kernel = attributes["kernel_shape"] if d.chance(0.8) else attributes.pop("kernel_shape")
    result = x.shaped([x.shape[0], channels, *_output_sizes(slides, auto_pad)]).computed(-x.peak - 1, x.peak + 1)
    return (channels, x.shape[1] // group, *kernel), result, attributes


def unit_gain(fan_in: int) -> float:
    """The limit of uniform weights under which a layer's output is about as large as its input."""
    return math.sqrt(2 / fan_in)


def conv(d: ModelDraft, x: Tensor) -> Tensor:
    shape, result, attributes = _conv_layout(d, x)
    weights, scales = quantised.weights(d, shape, x.dtype, unit_gain(math.prod(shape[1:])), 0)
    bias = quantised.bias(d, shape[:1], x, scales) if d.chance(0.6) else None
    return d.emit("Conv", [x, weights, bias], result, **attributes)


def integer_conv(d: ModelDraft, x: Tensor) -> Tensor:
    """QLinearConv and ConvInteger, between the nodes that lead from float and back."""
    shape, result, attributes = _conv_layout(d, x)
    inner, outer = quantised.grid_for(d, x, plain=True), quantised.grid_for(d, result, plain=True)
    if d.op == "ConvInteger" and inner.zero_point.dtype != U8:
        raise Unfit
    limit, axis = unit_gain(math.prod(shape[1:])), 0 if d.op == "QLinearConv" else None
    grid = quantised.weight_grid(d, shape, limit, axis, inner.zero_point.dtype)
    if grid.axis:
        raise Unfit
    codes, weights = quantised.quantise(d, x, inner), quantised.weight_codes(d, shape, grid)
    if d.op == "ConvInteger":
        sums = d.emit(d.op, [codes, weights, inner.zero_point, grid.zero_point], result.typed(I32), **attributes)
        return d.emit("Mul", [d.emit("Cast", [sums], result, to=1), (inner.scale * grid.scale)[...]], result)
    bias = d.random_constant(shape[:1], I32, -500, 500) if d.chance(0.6) else None
    operands = [codes, *inner.operands, weights, *grid.operands, *outer.operands, bias]
    made = d.emit(d.op, operands, quantised.codes_like(result, outer.zero_point.dtype), **attributes)
    return quantised.dequantise(d, made, outer, result)


def conv_transpose(d: ModelDraft, x: Tensor) -> Tensor:
    auto_pad = _auto_pad(d)
    slides = _slides(d, x.shape[2:], auto_pad, shrink=False)
    group, channels = _groups(d, x.shape[1])
    extra = (
        [d.dice.randrange(slide.stride) for slide in slides]
        if auto_pad not in _SAME and d.flag("output_padding")
        else None
    )
    sizes = [
        slide.size * slide.stride
        if auto_pad in _SAME
        else slide.stride * (slide.size - 1) + more + slide.span - slide.before - slide.after
        for slide, more in zip(slides, extra or [0] * len(slides), strict=True)
    ]
    if min(sizes) < 1:
        raise Unfit
    shape = (x.shape[1], channels // group, *(slide.kernel for slide in slides))
    weights, scales = quantised.weights(d, shape, x.dtype, unit_gain(math.prod(shape[2:]) * shape[0] // group), 1)
    bias = quantised.bias(d, (channels,), x, scales) if d.chance(0.6) else None
    result = x.shaped([x.shape[0], channels, *sizes]).computed(-x.peak - 1, x.peak + 1)
    attributes = _attributes(d, slides, auto_pad)
    if auto_pad in _SAME and d.flag("output_shape"):
        attributes["output_shape"] = sizes
    return d.emit(d.op, [x, weights, bias], result, group=group, output_padding=extra, **attributes)


def pool(d: ModelDraft, x: Tensor) -> Tensor:
    auto_pad = _auto_pad(d)
    slides = _slides(d, x.shape[2:], auto_pad)
    ceil = not auto_pad and d.has("ceil_mode") and d.flag("ceil_mode")
    sizes = _output_sizes(slides, auto_pad, ceil=ceil)
    # Since opset 22 the text says that a last window which starts in the padding is dropped.
    kept = [
        steps - (ceil and (steps - 1) * slide.stride >= slide.size + slide.before)
        for slide, steps in zip(slides, sizes, strict=True)
    ]
    if not auto_pad and not all(slide.sees_data(at) for slide, n in zip(slides, kept, strict=True) for at in range(n)):
        raise Unfit
    attributes = {**_attributes(d, slides, auto_pad), "ceil_mode": 1 if ceil else None}
    result = dataclasses.replace(x.shaped([*x.shape[:2], *kept]), final=kept != sizes)
    if d.op == "AveragePool":
        attributes["count_include_pad"] = d.dice.choice((None, 0, 1, 1))
        result = result.computed(min(x.low, 0), max(x.high, 0))
    elif d.op == "LpPool":
        attributes["p"] = d.choose("p", None, 1, 3)
        result = result.computed(0, x.peak * 3)
    elif x.dtype == F32 and x.exact and x.name == d.inputs[0][0].name and d.chance(0.15):
        # Only a model's input is sure to have no ties, for which the index is not defined.
        results = [result, result.typed(I64).within(0, x.size)]
        result, indices = d.emit_many(d.op, [x], results, storage_order=d.choose("order", None, 0), **attributes)
        d.side_outputs.append(indices)
        return result
    return d.emit(d.op, [x], result, **attributes)


def global_pool(d: ModelDraft, x: Tensor) -> Tensor:
    result = x.shaped(x.shape[:2] + (1,) * (x.rank - 2))
    return d.emit(d.op, [x], result if d.op == "GlobalMaxPool" else result.computed(x.low, x.high))
