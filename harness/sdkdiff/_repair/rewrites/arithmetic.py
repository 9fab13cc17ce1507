"""Arithmetic, elementary functions and logic, each in terms of others."""

import math

import numpy as np

from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Price, Site, require, rewrite
from sdkdiff._repair.rewrites._operators import cast, joined, times

Formula = tuple["str | float | Formula", ...]
"""An operator and its operands, among which "x" and "y" are the node's own."""

_ONE_MINUS_SQUARE: Formula = ("Mul", ("Sub", 1, "x"), ("Add", "x", 1))
_SOFTPLUS: Formula = ("Add", ("Relu", "x"), ("Log", ("Add", ("Exp", ("Neg", ("Abs", "x"))), 1)))
_IDENTITIES: dict[str, Formula] = {
    "Abs": ("Add", ("Relu", "x"), ("Relu", ("Neg", "x"))),
    "Acos": ("Sub", math.pi / 2, ("Asin", "x")),
    "Add": ("Sub", "x", ("Neg", "y")),
    "Asin": ("Mul", ("Atan", ("Div", "x", ("Add", ("Sqrt", _ONE_MINUS_SQUARE), 1))), 2),
    "Asinh": ("Mul", ("Sign", "x"), ("Log", ("Add", ("Abs", "x"), ("Sqrt", ("Add", ("Mul", "x", "x"), 1))))),
    "Atan": (
        "Mul",
        (
            "Asin",
            (
                "Div",
                "x",
                ("Sqrt", ("Add", ("Mul", "x", "x"), ("Pow", ("Add", ("Sqrt", ("Add", ("Mul", "x", "x"), 1)), 1), 2))),
            ),
        ),
        2,
    ),
    "Atanh": ("Mul", ("Log", ("Div", ("Add", "x", 1), ("Sub", 1, "x"))), 0.5),
    "Ceil": ("Neg", ("Floor", ("Neg", "x"))),
    "Cos": ("Sub", 1, ("Mul", ("Pow", ("Sin", ("Mul", "x", 0.5)), 2), 2)),
    "Cosh": ("Mul", ("Add", ("Exp", "x"), ("Exp", ("Neg", "x"))), 0.5),
    "Div": ("Mul", "x", ("Reciprocal", "y")),
    "Exp": ("Div", ("Exp", ("Mul", "x", 0.5)), ("Exp", ("Mul", "x", -0.5))),
    "Floor": ("Neg", ("Ceil", ("Neg", "x"))),
    "Log": ("Mul", ("Log", ("Sqrt", "x")), 2),
    "Mish": ("Mul", "x", ("Tanh", _SOFTPLUS)),
    "Neg": ("Mul", "x", -1),
    "Reciprocal": ("Div", 1, "x"),
    "Sin": ("Cos", ("Sub", "x", math.pi / 2)),
    "Sinh": ("Mul", ("Sub", ("Exp", "x"), ("Exp", ("Neg", "x"))), 0.5),
    "Softplus": _SOFTPLUS,
    "Softsign": ("Div", "x", ("Add", ("Abs", "x"), 1)),
    "Sqrt": ("Pow", "x", 0.5),
    "Sub": ("Add", "x", ("Mul", "y", -1)),
    "Tan": ("Div", ("Sin", "x"), ("Cos", "x")),
}
_LOGIC: dict[str, Formula] = {
    "And": ("Not", ("Or", ("Not", "x"), ("Not", "y"))),
    "Or": ("Not", ("And", ("Not", "x"), ("Not", "y"))),
    "Xor": ("And", ("Or", "x", "y"), ("Not", ("And", "x", "y"))),
    "Equal": ("Not", ("Or", ("Less", "x", "y"), ("Greater", "x", "y"))),
    "Less": ("Greater", "y", "x"),
    "Greater": ("Less", "y", "x"),
    "LessOrEqual": ("Or", ("Less", "x", "y"), ("Equal", "x", "y")),
    "GreaterOrEqual": ("Or", ("Greater", "x", "y"), ("Equal", "x", "y")),
}
_ERF_STEP, _ERF_SERIES = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
"""Abramowitz and Stegun's formula 7.1.26, whose error is under 1.5e-7."""


@rewrite("other-function", *_IDENTITIES)
def other_function(site: Site) -> str:
    """An elementary function becomes others, by an identity."""
    require(site.dtype(site.node.output[0]).kind == "f")
    return _written(site, _IDENTITIES[site.node.op_type])


@rewrite("other-logic", *_LOGIC)
def other_logic(site: Site) -> str:
    """A comparison or a logical operator becomes others."""
    # A NaN is neither less nor greater, and still not equal.
    require(site.node.op_type != "Equal" or (site.dtype(site.node.input[0]).kind == "i" and site.graph.opset >= 9))
    return _written(site, _LOGIC[site.node.op_type])


@rewrite("erf-as-series", "Erf", price=Price.ARITHMETIC)
def erf_as_series(site: Site) -> str:
    """Erf becomes Exp and a polynomial that is as exact as float32."""
    x = site.node.input[0]
    t = _written(site, ("Div", 1, ("Add", ("Mul", ("Abs", "x"), _ERF_STEP), 1)))
    series = times(site, t, _ERF_SERIES[0])
    for coefficient in _ERF_SERIES[1:]:
        series = site.add("Mul", site.add("Add", series, site.typed(coefficient)), t)
    tail = site.add("Mul", series, _written(site, ("Exp", ("Neg", ("Mul", "x", "x")))))
    return site.add("Mul", site.add("Sign", x), site.add("Sub", site.typed(1), tail))


@rewrite("power-as-product", "Pow")
def power_as_product(site: Site) -> str:
    """A small power in steps of a half becomes Mul, Sqrt and Div."""
    x, exponent = site.node.input[0], site.constant(site.node.input[1])
    require(exponent.size == 1 and exponent.ndim <= len(site.shape(x)))
    power = float(exponent.item())
    require(0 < abs(power) <= 4 and (2 * power).is_integer())
    require(site.dtype(x).kind == "f" or (power > 0 and power.is_integer()))
    product = joined(site, "Mul", [x] * int(abs(power)) + ([] if power.is_integer() else [site.add("Sqrt", x)]))
    return product if power > 0 else site.add("Div", site.typed(1), product)


@rewrite("mod-as-division", "Mod")
def mod_as_division(site: Site) -> str:
    """Mod of integers becomes Div, Mul and Sub."""
    (x, y), dtype = site.node.input, site.dtype(site.node.output[0])
    require(dtype in (np.int32, np.int64))
    rest = site.add("Sub", x, site.add("Mul", site.add("Div", x, y), y))
    if attribute(site.node, "fmod"):
        return rest
    # Div rounds towards zero, and the result is to have the divisor's sign.
    is_opposite = site.add("Less", site.add("Mul", rest, site.add("Sign", y)), np.zeros((), dtype))
    return site.add("Add", rest, site.add("Mul", y, cast(site, is_opposite, dtype)))


@rewrite("square-as-power", "Mul")
def square_as_power(site: Site) -> str:
    """x * x becomes Pow."""
    x, other = site.node.input
    require(x == other)
    return site.add("Pow", x, site.typed(2))


@rewrite("swap-operands", "Add", "Mul", "Min", "Max", "And", "Or", "Xor", "Equal")
def swap_operands(site: Site) -> str:
    """The operands of a commutative operator change places."""
    inputs = list(site.node.input)
    require(inputs != inputs[::-1])
    return site.again(site.node, *reversed(inputs))


@rewrite("extreme-by-negation", "Min", "Max")
def extreme_by_negation(site: Site) -> str:
    """Min and Max become each other, of two negated operands at a time."""
    require(site.dtype(site.node.output[0]).kind == "f")
    negated = [times(site, name, -1) for name in site.node.input]
    return times(site, joined(site, "Min" if site.node.op_type == "Max" else "Max", negated), -1)


@rewrite("extreme-as-relu", "Min", "Max")
def extreme_as_relu(site: Site) -> str:
    """Min and Max become a Relu of the difference."""
    require(site.dtype(site.node.output[0]).kind == "f")
    x, *others = site.node.input
    for y in others:
        excess = site.add("Relu", site.add("Sub", x, y))
        x = site.add("Add", y, excess) if site.node.op_type == "Max" else site.add("Sub", x, excess)
    return x


@rewrite("where-as-arithmetic", "Where")
def where_as_arithmetic(site: Site) -> str:
    """Where becomes a sum of two masked tensors."""
    (condition, x, y), dtype = site.node.input, site.dtype(site.node.output[0])
    require(dtype.kind == "f" or dtype in (np.int32, np.int64))
    # Zero times infinity is no zero.
    require(all(np.isfinite(site.constant(name)).all() for name in (x, y) if name in site.graph.index.constants))
    is_fixed = condition in site.graph.index.constants
    mask = site.store(site.constant(condition).astype(dtype)) if is_fixed else cast(site, condition, dtype)
    return site.add("Add", site.add("Mul", x, mask), site.add("Mul", y, site.add("Sub", np.ones((), dtype), mask)))


@rewrite("step-as-comparison", "Sign", "ThresholdedRelu")
def step_as_comparison(site: Site) -> str:
    """Sign and ThresholdedRelu become comparisons and arithmetic."""
    x, dtype = site.node.input[0], site.dtype(site.node.input[0])
    if site.node.op_type == "ThresholdedRelu":
        threshold = site.typed(attribute(site.node, "alpha", 1.0))
        return site.add("Mul", x, cast(site, site.add("Greater", x, threshold), dtype))
    above, below = (cast(site, site.add(test, x, np.zeros((), dtype)), dtype) for test in ("Greater", "Less"))
    return site.add("Sub", above, below)


def _written(site: Site, formula: Formula) -> str:
    def operand(item: "str | float | Formula") -> Operand:
        if isinstance(item, tuple):
            return _written(site, item)
        return site.node.input["xy".index(item)] if isinstance(item, str) else site.typed(item)

    operator, *operands = formula
    require(operator != "Sign" or site.graph.opset >= 9)
    return site.add(str(operator), *map(operand, operands))
