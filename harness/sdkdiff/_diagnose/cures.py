"""Which options to try, in what order, and which cure is best. Only the profile says what knobs there are."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Precision
from sdkdiff._diagnose.ladder import Ladder, Rung, Step
from sdkdiff._diagnose.search import answer_alone, smallest_subset
from sdkdiff._toolchains.options import OptionValue
from sdkdiff._toolchains.toolchain import Toolchain

_PRECISIONS = list(Precision)
_INTEGERS = (Precision.INT16, Precision.INT8)
_MOST_PASSES = 3
_MOST_ITEMS_PROVED_NEEDED = 5
_WORDS_IN_PASS_NAMES = {
    "QuantizeLinear": ("qdq", "quant"),
    "DequantizeLinear": ("qdq", "quant"),
    "BatchNormalization": ("batchnorm", "bn"),
    "LayerNormalization": ("layernorm",),
    "Erf": ("gelu",),
}


@dataclass(frozen=True)
class Leads:
    """What the search for the nodes at fault found out."""

    nodes: Sequence[str] = ()
    operators: Sequence[str] = ()
    noisiest_tensors: Sequence[str] = ()
    """Empty when a fault is to blame, and not rounding."""
    extra_options: Mapping[str, Sequence[OptionValue]] = field(default_factory=dict)


def options_to_try(b: Toolchain, typed: Iterable[str]) -> dict[str, list[OptionValue]]:
    """Each item is `key=a,b`. Raises UsageError for an option or a value that B does not take."""
    options: dict[str, list[OptionValue]] = {}
    for item in typed:
        key, _, listed = (part.strip() for part in item.partition("="))
        values = [value.strip() for value in listed.split(",") if value.strip()]
        if not key or not values:
            raise UsageError(f"--try {item}: give an option and its values, such as accuracy_level=0,9.")
        try:
            name = b.canonical_option(key) or key
            options.setdefault(name, []).extend(b.with_options({key: value}).typed[name] for value in values)
        except UsageError as error:
            raise UsageError(f"--try {item}: {error}") from error
    return options


def climb(ladder: Ladder, leads: Leads, *, every_rung: bool) -> list[Rung]:
    """The rungs that are worth showing. Without `every_rung`, those that cannot beat a cure in hand are left out."""
    return _Climb(ladder, leads, every_rung).run()


def best_cure(rungs: Sequence[Rung]) -> Rung | None:
    """By precision kept, then most offloaded, fewest options changed, narrowest change and lowest value."""
    start = rungs[0]

    def rank(rung: Rung) -> tuple[object, ...]:
        # Where an accelerator computes in integers, float is a debugging mode that runs on the host.
        on_host = rung.step is Step.HOST_ONLY or (start.precision in _INTEGERS and rung.precision is Precision.FLOAT32)
        offloaded = 0 if on_host else 1 if rung.offloaded is None else rung.offloaded
        values = [_size(rung.toolchain, name, value) for name, value in rung.changes.items()]
        changed = on_host or rung.precision is not start.precision
        debugging = on_host and rung.step is not Step.HOST_ONLY
        return changed, -offloaded, debugging, len(rung.changes), list(Step).index(rung.step), values

    # Fewer bits can only hide a fault in more noise.
    precise = [rung for rung in rungs if _PRECISIONS.index(rung.precision) <= _PRECISIONS.index(start.precision)]
    return min((rung for rung in precise if rung.cures), key=rank, default=None)


def _size(toolchain: Toolchain, name: str, value: OptionValue) -> float:
    if isinstance(value, tuple):
        return len(value)
    choices = [str(choice) for choice in getattr(toolchain.profile.options.get(name), "choices", ())]
    position = choices.index(str(value)) if str(value) in choices else 0
    if name == toolchain.profile.diagnosis.optimization:
        return -position  # The level nearest to B's is the smallest change.
    return position if isinstance(value, str) else value


def precision_settings(toolchain: Toolchain) -> list[dict[str, object]]:
    """From most to least precise. On `command`, `precision` only describes the program, so it is not a knob."""
    profile = toolchain.profile
    if selector := profile.precision_option:
        ordered = sorted(selector.values, key=lambda value: _PRECISIONS.index(selector.values[value]))
        return [{selector.name: value} for value in ordered]
    if "precision" in profile.options and not profile.open_options:
        return [{"precision": value.value} for value in Precision if value in profile.options["precision"].choices]
    return []


class _Climb:
    def __init__(self, ladder: Ladder, leads: Leads, every_rung: bool) -> None:
        self._ladder, self._leads, self._every_rung = ladder, leads, every_rung
        self._profile = ladder.b.profile
        self._knobs = ladder.b.profile.diagnosis
        self._rungs = [ladder.start]

    def run(self) -> list[Rung]:
        knobs = self._knobs
        self._try_options()
        if self._every_rung or not self._cured_for_free:
            self._try_optimiser()
        # Another calibration may shrink a fault in a node, but never mends it.
        if not self._cured_for_free and self._ladder.start.precision in _INTEGERS and not self._leads.nodes:
            self._try_each(Step.CALIBRATION, knobs.calibration)
        if not self._cured_for_free:
            self._try_single_layers()
        if self._every_rung or not self._cured_at_same_precision:
            self._try_each(Step.HOST_ONLY, [knobs.host_only] if knobs.host_only else [])
            self._try_each(Step.PRECISION, precision_settings(self._ladder.b))
        return self._rungs

    @property
    def _cured_at_same_precision(self) -> bool:
        return any(rung.cures and rung.precision is self._ladder.start.precision for rung in self._rungs)

    @property
    def _cured_for_free(self) -> bool:
        start = self._ladder.start
        same = [rung for rung in self._rungs if rung.cures and rung.precision is start.precision]
        return any((rung.offloaded or 0) >= (start.offloaded or 0) for rung in same)

    def _show(self, rung: Rung | None) -> None:
        if rung and rung not in self._rungs:
            self._rungs.append(rung)

    def _try_each(self, step: Step, settings: Iterable[Mapping[str, object]]) -> None:
        for options in settings:
            self._show(self._ladder.attempt(step, options))

    def _try_options(self) -> None:
        precision = {name for options in precision_settings(self._ladder.b) for name in options}
        swept = {name: values for name, values in self._profile.sweep.items() if name not in self._knobs.host_only}
        suggested = {
            name: values for name, values in {**swept, **self._knobs.worth_trying}.items() if name not in precision
        }
        for name, values in (*self._leads.extra_options.items(), *suggested.items()):
            if self._every_rung or not self._cured_for_free:
                self._try_each(Step.OPTION, ({name: value} for value in values))

    def _try_optimiser(self) -> None:
        knobs = self._knobs
        levels = (
            self._profile.options[knobs.optimization].choices if knobs.optimization in self._profile.options else ()
        )
        tried = []
        for level in levels:
            tried.append(rung := self._ladder.attempt(Step.LEVEL, {knobs.optimization: level}))
            self._show(rung)
            if not self._every_rung and not (rung and rung.cures):
                break
        if knobs.disable_passes and (not tried or any(rung and rung.cures for rung in tried)):
            self._try_passes()

    def _try_passes(self) -> None:
        words = [_WORDS_IN_PASS_NAMES.get(operator, (operator.lower(),)) for operator in set(self._leads.operators)]

        def affinity(name: str) -> int:
            return sum(any(word in name.lower() for word in choices) for choices in words)

        def without(names: list[str]) -> Rung | None:
            return self._ladder.extended(Step.PASSES, self._knobs.disable_passes, names)

        passes = sorted(self._knobs.passes, key=affinity, reverse=True)
        likely = [name for name in passes if affinity(name)]
        if not self._try_fewest(likely, without, _MOST_PASSES):
            self._try_fewest(passes, without, _MOST_PASSES)

    def _try_single_layers(self) -> None:
        knobs, leads = self._knobs, self._leads
        for step, option, items in (
            (Step.WIDEN, knobs.widen_nodes * (self._ladder.start.precision is Precision.INT8), leads.noisiest_tensors),
            (Step.DENY_NODES, knobs.deny_nodes, leads.nodes),
            (Step.DENY_TYPES, knobs.deny_types, leads.operators),
        ):

            def adding(names: list[str], step: Step = step, option: str = option) -> Rung | None:
                return self._ladder.extended(step, option, names)

            if option and self._try_fewest(list(dict.fromkeys(items)), adding, _MOST_ITEMS_PROVED_NEEDED):
                return

    def _try_fewest(self, items: list[str], attempt: Callable[[list[str]], Rung | None], most: int) -> bool:
        """Shows the fewest of `items` that cure it, if all of them do."""

        def cures(chosen: list[str]) -> bool:
            rung = attempt(chosen)
            return bool(rung and rung.cures)

        if not items or not cures(items):
            return False
        fewest = answer_alone(smallest_subset(items, most=most), cures)
        self._show(attempt(sorted(fewest, key=items.index)))
        return True
