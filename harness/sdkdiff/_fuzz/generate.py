"""Seeded models that are valid by construction: plan a few operators, then let each one's rule add its nodes."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from sdkdiff._cases.case import Case
from sdkdiff._fuzz.draft import F16, F32, Coverage, DType, ModelDraft, Shape, Style, Tensor, Unfit, assemble
from sdkdiff._fuzz.operators import FUSED, NEIGHBOURS, OPERATORS, SEE_THROUGH, Family, Operator
from sdkdiff._fuzz.rules import movement, quantised
from sdkdiff._fuzz.rules.elementwise import cast
from sdkdiff._fuzz.rules.operands import fitted
from sdkdiff._fuzz.scope import OLDEST_OPSET, Scope

T = TypeVar("T")

_LENGTHS = (1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6)
_FUSED_SHARE = 0.35
_RANK_WEIGHTS = (0.2, 1, 5, 6, 10, 1.5, 0)
_MOST_INPUT_ELEMENTS = 3000
_MOST_LIKE_ELEMENTS = 12_000
_LARGEST_VALUE = 2000
_KEEPS_GRID = (Family.LAYOUT, Family.TRANSPOSE, Family.SELECT, Family.POOL, Family.PAD, Family.RESIZE, Family.REDUCE)


class Generator:
    """The same seed and scope give the same models, in the same order."""

    def __init__(self, seed: int, scope: Scope) -> None:
        self.coverage = Coverage()
        self._dice = random.Random(f"sdkdiff {seed}")
        self._scope = scope
        self._numbers = itertools.count(1)
        self._pools: dict[tuple[int, Family | None], tuple[list[str], list[float]]] = {}

    def next_case(self) -> Case:
        while True:
            draft = ModelDraft(self._style(), self._dice, self.coverage)
            try:
                last = self._grow(draft, self._plan(draft.opset))
            except Unfit:
                continue
            return assemble(draft, last, f"model-{next(self._numbers)}")

    def _style(self) -> Style:
        dice, scope = self._dice, self._scope
        newest = scope.newest_opset
        theirs = [min(max(opset, OLDEST_OPSET), newest) for opset in scope.like.opsets]
        opset = dice.choice(
            theirs or [newest, dice.randint(min(13, newest), newest), dice.randint(OLDEST_OPSET, newest)]
        )
        quantised_share = 0.7 if scope.like.quantised else 0.05 if scope.like.operators else 0.3
        return Style(
            opset=opset,
            plainness=dice.choice((0.35, 0.6, 0.85)),
            quantised=dice.choice((1.0, 1.0, 0.75)) if dice.random() < quantised_share else 0.0,
            code_type=dice.choice(quantised.code_types(opset)),
            constant_nodes=dice.random() < 0.08,
            exact_floats=scope.exact_floats,
            sizes=scope.like.sizes,
            habits=scope.like.habits,
        )

    def _plan(self, opset: int) -> list[Operator]:
        # Steering spreads models over thousands of pairs, so the few where most rules lie get a share of their own.
        if not self._scope.like.operators and self._dice.random() < _FUSED_SHARE:
            return self._fused_plan(opset)
        plan = [self._follower(opset, None)]
        for _ in range(self._dice.choice(_LENGTHS) - 1):
            follower = self._follower(opset, plan[-1])
            if not self._scope.like.operators and self._dice.random() < 0.15:
                plan.append(OPERATORS[self._dice.choice(SEE_THROUGH)])
            plan.append(follower)
        return plan

    def _fused_plan(self, opset: int) -> list[Operator]:
        dice = self._dice
        places = [[OPERATORS[name] for name in place.split("|")] for place in dice.choice(FUSED).split()]
        plan = [dice.choice([row for row in place if row.types_at(opset)]) for place in places]
        follower = self._follower(opset, plan[-1])
        return [*plan, follower] if dice.random() < 0.3 else plan

    def _follower(self, opset: int, before: Operator | None) -> Operator:
        dice, like = self._dice, self._scope.like
        theirs = like.followers.get(before.name) if before and dice.random() < 0.7 else None
        names, weights = _weighted(theirs or like.operators, opset)
        if not names:
            family = dice.choice(NEIGHBOURS[before.family]) if before and dice.random() < 0.65 else None
            names, weights = self._pool(opset, family)
        candidates = dice.choices(names, weights, k=3)
        return OPERATORS[self.coverage.fresher_follower(before.name if before else "", candidates)]

    def _pool(self, opset: int, family: Family | None) -> tuple[list[str], list[float]]:
        if (opset, family) not in self._pools:
            rows = [row for row in OPERATORS.values() if family in (None, row.family) and row.types_at(opset)]
            self._pools[opset, family] = [row.name for row in rows], [row.weight for row in rows]
        return self._pools[opset, family]

    def _grow(self, d: ModelDraft, plan: Sequence[Operator]) -> Tensor:
        """Returns the last tensor."""
        x, grid = self._start(d, plan)
        applied = [""]
        for row, upcoming in itertools.zip_longest(plan, plan[1:]):
            mark = d.mark()
            d.previous_op = applied[-1]
            d.wanted_types = upcoming.types_at(d.opset) if upcoming else ()
            try:
                x, grid = _apply(d, row, _source(d, x), grid)
            except Unfit:
                d.take_back(mark)
                continue
            applied.append(row.name)
            if x.final or (x.peak > _LARGEST_VALUE and x.dtype.itemsize > 1):
                break
        if len(applied) == 1:
            raise Unfit
        self.coverage.pairs.update(itertools.pairwise(applied))
        return x

    def _start(self, d: ModelDraft, plan: Sequence[Operator]) -> tuple[Tensor, quantised.QdqGrid | None]:
        d.op = "input"
        shape, dtype = self._input_shape(d, plan), _input_type(d, plan)
        low, high = plan[0].domain.value
        if dtype.kind != "f":
            low, high = (-9, 9) if dtype.itemsize > 1 else (-100, 100)
        grid = None
        if dtype == F32 and d.chance(d.style.quantised * 0.5):
            x, grid = quantised.quantised_input(d, shape, low, high)
        else:
            x = d.input(shape, dtype, low, high)
            if dtype == F32 and d.chance(d.style.quantised):
                grid = quantised.grid_for(d, x)
                x = quantised.round_trip(d, x, grid)
        d.trail.append(x)
        return x, grid

    def _input_shape(self, d: ModelDraft, plan: Sequence[Operator]) -> Shape:
        theirs = [shape for shape in self._scope.like.shapes.get(plan[0].name, ()) if len(shape) in plan[0].ranks]
        if theirs and d.chance(0.7):
            return _shrunk([size or d.dice.randint(1, 9) for size in d.dice.choice(theirs)], _MOST_LIKE_ELEMENTS)
        ranks = _narrowed(row.ranks for row in plan)
        rank = d.dice.choices(ranks, [_RANK_WEIGHTS[rank] for rank in ranks])[0]
        sizes = [d.size() for _ in range(rank)]
        if rank > 2 and any(row.family in (Family.CONV, Family.POOL, Family.RESIZE) for row in plan):
            sizes = [d.dice.choice((1, 1, 2)), sizes[1], *(max(size, d.dice.randint(1, 9)) for size in sizes[2:])]
        return _shrunk(sizes, _MOST_INPUT_ELEMENTS)


def _weighted(counts: Counter[str], opset: int) -> tuple[list[str], list[float]]:
    """By the square root of the count, so that a network's one Resize is not lost among its hundred Convs."""
    names = [name for name in counts if OPERATORS[name].types_at(opset)]
    return names, [math.sqrt(counts[name]) for name in names]


def _narrowed(choices: Iterable[Sequence[T]]) -> list[T]:
    """What the first allows, and as many of the others as can be pleased too."""
    common: list[T] = []
    for allowed in choices:
        common = [item for item in common if item in allowed] or common or list(allowed)
    return common


def _shrunk(sizes: list[int], most: int) -> Shape:
    """Shrinks the later axes of an image first, as its channel count matters most."""
    while math.prod(sizes) > most:
        axis = max(range(len(sizes)), key=lambda at: sizes[at] ** (0.4 if at == 1 and len(sizes) > 3 else 1))
        sizes[axis] = (sizes[axis] + 1) // 2
    return tuple(sizes)


def _input_type(d: ModelDraft, plan: Sequence[Operator]) -> DType:
    casts = [at for at, row in enumerate(plan) if row.family is Family.CAST]
    types = _narrowed(row.types_at(d.opset) for row in plan[: casts[0] + 1 if casts else None])
    if not d.style.exact_floats:
        # A toolchain that rounds floats can be held to a step function only on integers.
        integers = [dtype for dtype in types if dtype.kind != "f"]
        return F32 if F32 in types and not (plan[0].jumps and integers) else d.dice.choice(integers)
    if F32 in types and (d.style.quantised or d.chance(0.35 if casts else 0.7)):
        return F32
    return F16 if F16 in types and d.chance(0.3) else d.dice.choice(types)


def _source(d: ModelDraft, last: Tensor) -> Tensor:
    """Mostly the last tensor. Reading an earlier one gives it two readers, which a fusion must notice."""
    if len(d.trail) < 2 or not d.chance(0.08):
        return last
    d.side_outputs.append(last)
    return d.dice.choice(d.trail[:-1])


def _apply(
    d: ModelDraft, row: Operator, x: Tensor, grid: quantised.QdqGrid | None
) -> tuple[Tensor, quantised.QdqGrid | None]:
    """Add the operator, after whatever makes `x` fit it, and in a quantised model the pair that follows it."""
    x = fitted(d, _adapted(d, row, x), row.domain)
    if row.jumps and not x.exact:
        raise Unfit
    d.op = row.name
    result = row.rule(d, x)
    if result.dtype == F16 and result.peak > _LARGEST_VALUE:
        raise Unfit
    if result.dtype == F32 and not result.final and row.family is not Family.QUANTISE and d.chance(d.style.quantised):
        # Quantisers give an operator that only moves values the grid of its input.
        kept = grid and row.family in _KEEPS_GRID and d.chance(0.75) and (grid.axis is None or result.shape == x.shape)
        grid = grid if grid and kept and _fits(grid, result) else quantised.grid_for(d, result)
        result = quantised.round_trip(d, result, grid)
    d.trail.append(result)
    return result, grid


def _fits(grid: quantised.QdqGrid, x: Tensor) -> bool:
    return grid.axis is None or (-x.rank <= grid.axis < x.rank and x.shape[grid.axis] == grid.scale.size)


def _adapted(d: ModelDraft, row: Operator, x: Tensor) -> Tensor:
    types = row.types_at(d.opset)
    if x.dtype not in types:
        wanted, d.wanted_types, d.op = d.wanted_types, types, "Cast"
        x, d.wanted_types = cast(d, x), wanted
        if x.dtype not in types:
            raise Unfit
    if x.rank not in row.ranks:
        d.op = "Reshape"
        x = movement.reshape(d, x, min(row.ranks, key=lambda rank: abs(rank - x.rank)))
    return x
