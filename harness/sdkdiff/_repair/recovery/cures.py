"""The changes that widen no layer: rewrites that keep the function, and the options that a profile offers."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Precision
from sdkdiff._diagnose.option_search import precision_settings
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.recovery.trials import RecoveryPlan
from sdkdiff._repair.result import REWRITES, NodePlace, RecipeStep
from sdkdiff._repair.rewrite import applied, compatible
from sdkdiff._toolchains.option_sets import parse_options
from sdkdiff._toolchains.options import OptionValue

Settings = dict[str, OptionValue]

_FOLDING = ("fold-batchnorm", "fold-scale-or-bias")
_EQUALISING = ("equalise-weights", "equalise-activations")


def free_cures(oracle: Oracle) -> Iterator[Callable[[RecoveryPlan], RecoveryPlan | None]]:
    """Each gives the plan with one more change, or None where that does not apply."""
    knobs = oracle.b.profile.diagnosis
    if oracle.case.has_onnx:
        if not knobs.widening.folds:
            yield partial(_rewritten, oracle, _FOLDING, ())
        for name in _EQUALISING:  # Pairs of layers overlap, so it takes two rounds.
            yield partial(_rewritten, oracle, (name, name), _FOLDING)
        yield partial(_rewritten, oracle, ("balance-concat",), ())
    ways = _open(oracle, knobs.calibration)
    for settings in ways:
        yield partial(_calibrated, {name for way in ways for name in way}, settings)


def swept_settings(oracle: Oracle) -> list[Settings]:
    """An option that the profile sweeps is one that the user has left open."""
    precision = {name for each in precision_settings(oracle.b) for name in each}
    sweep = oracle.b.profile.sweep
    return _open(oracle, ({name: value} for name in sweep if name not in precision for value in sweep[name]))


def wider_precisions(oracle: Oracle) -> Iterator[Settings]:
    """For the whole model, the narrowest first. float32 is a mode for debugging, which runs on the host."""
    for settings in _open(oracle, reversed(precision_settings(oracle.b))):
        precision = oracle.b.with_options(settings).numerics.precision
        if precision is not Precision.FLOAT32 and oracle.seen.b.outcome.numerics.precision.coarser_than(precision):
            yield settings


def _open(oracle: Oracle, offered: Iterable[Mapping[str, object]]) -> list[Settings]:
    """Those that change something, and that a case can set: an option in the toolchain's name would win."""
    b, found = oracle.b, []
    for settings in offered:
        try:
            changed = {name for name, value in b.with_options(settings).options.items() if b.options.get(name) != value}
        except UsageError:
            continue
        if changed and changed.isdisjoint(b.typed.keys() - oracle.variant.by_default):
            found.append(parse_options(b.profile, settings))
    return found


def _calibrated(of_calibration: set[str], settings: Settings, plan: RecoveryPlan) -> RecoveryPlan:
    """They are other ways to do one thing, so each takes the place of the last."""
    others = {name: value for name, value in plan.settings.items() if name not in of_calibration}
    return dataclasses.replace(plan, settings={**others, **settings})


def _rewritten(
    oracle: Oracle, rewrites: Sequence[str], preparation: Sequence[str], plan: RecoveryPlan
) -> RecoveryPlan | None:
    """Wherever they apply. `preparation` only makes room for them."""
    case, steps = plan.case, list(plan.steps)
    for name in (*preparation, *rewrites):
        graph = ModelFacts(case, oracle.reference)
        if sites := compatible(filter(None, (REWRITES[name].at(graph, at) for at in graph.index.live_nodes))):
            steps.append(RecipeStep(rewrite=name, at=tuple(NodePlace.at(graph.index, site.position) for site in sites)))
            case = applied(case, sites)
    if not any(step.rewrite in rewrites for step in steps[len(plan.steps) :]):
        return None
    return dataclasses.replace(plan, case=case, steps=tuple(steps))
