"""Second operands, and keeping a tensor where a function of it is well conditioned."""

from enum import Enum

import numpy as np

from sdkdiff._fuzz.draft import F16, F32, DType, ModelDraft, Shape, Tensor, Unfit
from sdkdiff._fuzz.rules.quantised import round_trip, weight_grid


class Domain(Enum):
    """Each with the range that a model's input is drawn from."""

    ANY = (-2.0, 2.0)
    SMALL = (-3.0, 3.0)
    POSITIVE = (0.25, 3.0)
    UNIT = (-0.9, 0.9)


def scalar(x: Tensor, value: float) -> np.ndarray[tuple[int, ...], DType]:
    return np.array(value, x.dtype)


def fitted(d: ModelDraft, x: Tensor, domain: Domain) -> Tensor:
    """`x`, through whatever nodes it takes to bring it into the domain."""
    low, high = domain.value
    if domain is Domain.ANY or (x.low >= low and (domain is Domain.POSITIVE or x.high <= high)):
        return x
    if not x.is_float:
        raise Unfit
    if domain is Domain.POSITIVE:
        if x.low < 0:
            x = d.emit("Abs", [x], x.within(0, x.peak))
        return d.emit("Add", [x, scalar(x, 0.5)], x.computed(x.low + 0.5, x.high + 0.5))
    if x.peak > 2 * high:
        factor = high / x.peak
        x = d.emit("Mul", [x, scalar(x, factor)], x.computed(x.low * factor, x.high * factor))
    if domain is Domain.SMALL:
        return x
    return d.emit("Clip", [x, scalar(x, low), scalar(x, high)], x.computed(low, high))


def broadcast_shape(d: ModelDraft, shape: Shape) -> Shape:
    """A shape that broadcasts with `shape`, sometimes making it larger."""
    rank = len(shape)
    form = d.dice.choice(("same", "same", "scalar", "scalar", "channel", "last", "ones", "some", "larger"))
    if form == "scalar":
        return ()
    if form == "channel" and rank > 2:
        return (1,) * d.dice.randint(0, 1) + (shape[1],) + (1,) * (rank - 2)
    if form in ("channel", "last"):
        return shape[-1:]
    if form == "ones":
        return (1,) * d.dice.randint(1, rank + 1)
    if form == "some":
        return tuple(size if d.chance(0.5) else 1 for size in shape[d.dice.randint(0, rank) // 2 :])
    if form == "larger":
        return (2,) * d.dice.randint(0, 1) + tuple(3 if size == 1 else size if d.chance(0.7) else 1 for size in shape)
    return shape


def operand(
    d: ModelDraft,
    shape: Shape,
    dtype: DType,
    low: float = -2,
    high: float = 2,
    *,
    constant: float = 0.6,
    factor: bool = False,
) -> Tensor:
    """A new constant or input, at times behind a node that an optimiser might absorb.

    A `factor` of a matrix product is quantised as weights are, or the product could saturate.
    """
    make = d.random_constant if d.chance(constant) else d.input
    if len(shape) > 1 and d.chance(0.1):
        stored = make((*shape[:-2], shape[-1], shape[-2]), dtype, low, high)
        perm = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        made = d.emit("Transpose", [stored], stored.shaped(shape), perm=perm)
    elif dtype == F32 and d.style.exact_floats and d.chance(0.03):
        stored = make(shape, F16, low, high)
        made = d.emit("Cast", [stored], stored.typed(F32), to=1)
    else:
        made = make(shape, dtype, low, high)
    if not (dtype == F32 and low <= 0 and d.chance(d.style.quantised)):
        return made
    return round_trip(d, made, weight_grid(d, shape, high, None) if factor else None)


def partner(d: ModelDraft, x: Tensor) -> Tensor:
    """Something to combine with `x` element by element: an earlier tensor, a telling number, or a new operand."""
    earlier = [other for other in d.trail if other.shape == x.shape and other.dtype == x.dtype and not other.final]
    if earlier and d.chance(0.25 if len(earlier) > 1 else 0.08):
        return d.dice.choice(earlier)
    shape = broadcast_shape(d, x.shape)
    if x.dtype.kind in "fi" and d.chance(0.2):
        # Optimisers drop or rewrite arithmetic with these.
        return d.constant(np.full(shape, d.dice.choice((0, 1, 1, -1, 2, 0.5)), x.dtype))
    return operand(d, shape, x.dtype)


def joint_shape(*tensors: Tensor) -> Shape:
    return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
