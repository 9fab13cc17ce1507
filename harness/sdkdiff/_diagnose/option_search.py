"""Which options to try, in what order, and which workaround is best. Only the profile says what knobs there are."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import NumberFormat, Precision
from sdkdiff._core.search import fewest
from sdkdiff._diagnose.trials import Knob, OptionTrials, Trial, optimisation_levels
from sdkdiff._toolchains.options import OptionValue
from sdkdiff._toolchains.toolchain import Toolchain

_PRECISIONS = list(Precision)
_MOST_PASSES = 3
_MOST_ITEMS_PROVED_NEEDED = 5
_MOST_ROUNDS = 4
"""Of turning off whatever took the place of the last ones."""
_MOST_TRIED_ALONE = 6
_WORDS_IN_PASS_NAMES = {
    "QuantizeLinear": ("qdq", "quant"),
    "DequantizeLinear": ("qdq", "quant"),
    "AveragePool": ("averagepool", "avgpool"),
    "BatchNormalization": ("batchnorm", "bn"),
    "LayerNormalization": ("layernorm",),
    "Erf": ("gelu",),
}

_Without = Callable[[list[str]], Trial | None]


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


def search_options(runs: OptionTrials, leads: Leads, *, try_all: bool) -> list[Trial]:
    """The trials that are worth showing. Without `try_all`, those that cannot beat a workaround are left out."""
    return _OptionSearch(runs, leads, try_all).run()


def best_workaround(trials: Sequence[Trial]) -> Trial | None:
    """By precision kept, then most offloaded, fewest options changed, narrowest change and lowest value."""
    start = trials[0]

    def rank(trial: Trial) -> tuple[object, ...]:
        # Where an accelerator computes in integers, float is a debugging mode that runs on the host.
        on_host = trial.knob is Knob.HOST_ONLY or (
            start.precision.is_fixed_point and trial.precision is Precision.FLOAT32
        )
        offloaded = 0 if on_host else 1 if trial.offloaded is None else trial.offloaded
        values = [_size(trial.toolchain, name, value) for name, value in trial.changes.items()]
        changed = on_host or trial.precision is not start.precision
        debugging = on_host and trial.knob is not Knob.HOST_ONLY
        return changed, -offloaded, debugging, len(trial.changes), list(Knob).index(trial.knob), values

    # Fewer bits can only hide a fault in more noise.
    precise = [trial for trial in trials if not trial.precision.coarser_than(start.precision)]
    return min((trial for trial in precise if trial.works_around), key=rank, default=None)


def _size(toolchain: Toolchain, name: str, value: OptionValue) -> float:
    if isinstance(value, tuple):
        return len(value)
    choices = [str(choice) for choice in getattr(toolchain.profile.options.get(name), "choices", ())]
    position = choices.index(str(value)) if str(value) in choices else 0
    if name == toolchain.profile.diagnosis.optimization:
        return -position  # The level nearest to B's is the smallest change.
    return position if isinstance(value, str) else value


def precision_settings(toolchain: Toolchain) -> list[dict[str, object]]:
    """From most to least precise. On `command`, `precision` only describes the program, so it is not a knob.

    The noise of 4-bit weights hides nearly any fault, so they are tried only if the toolchain has them already.
    """
    profile = toolchain.profile
    if selector := profile.precision_option:
        name, values = selector.name, dict(selector.values)
    elif "precision" in profile.options and not profile.open_options:
        name, values = "precision", {it.value: it for it in Precision if it in profile.options["precision"].choices}
    else:
        return []
    left_out = {NumberFormat.INT4} - {toolchain.numerics.precision.weights}
    ordered = sorted(values, key=lambda value: _PRECISIONS.index(values[value]))
    return [{name: value} for value in ordered if values[value].weights not in left_out]


class _OptionSearch:
    """Goes from the narrowest kind of change to the most sweeping, and stops where no later one could rank higher.

    `_trials` starts with B as given and holds what is worth showing. Of a search through lists of passes or nodes,
    that is only the result.
    """

    def __init__(self, runs: OptionTrials, leads: Leads, try_all: bool) -> None:
        self._runs, self._leads, self._try_all = runs, leads, try_all
        self._profile = runs.b.profile
        self._knobs = runs.b.profile.diagnosis
        self._trials = [runs.start]

    def run(self) -> list[Trial]:
        knobs = self._knobs
        self._try_options()
        if self._try_all or not self._has_free_workaround:
            self._try_optimiser()
        # Another calibration may shrink a fault in a node, but never mends it.
        if not self._has_free_workaround and self._runs.start.precision.is_fixed_point and not self._leads.nodes:
            self._try_each(Knob.CALIBRATION, knobs.calibration)
        if not self._has_free_workaround:
            self._try_single_layers()
        if self._try_all or not self._has_workaround_at_same_precision:
            self._try_each(Knob.HOST_ONLY, [knobs.host_only] if knobs.host_only else [])
            self._try_each(Knob.PRECISION, precision_settings(self._runs.b))
        return self._trials

    @property
    def _has_workaround_at_same_precision(self) -> bool:
        return any(trial.works_around and trial.precision is self._runs.start.precision for trial in self._trials)

    @property
    def _has_free_workaround(self) -> bool:
        start = self._runs.start
        same = [trial for trial in self._trials if trial.works_around and trial.precision is start.precision]
        return any((trial.offloaded or 0) >= (start.offloaded or 0) for trial in same)

    def _show(self, trial: Trial | None) -> None:
        if trial and trial not in self._trials:
            self._trials.append(trial)

    def _try_each(self, knob: Knob, settings: Iterable[Mapping[str, object]]) -> None:
        for trial in self._runs.attempt_each(knob, settings):
            self._show(trial)

    def _try_options(self) -> None:
        precision = {name for options in precision_settings(self._runs.b) for name in options}
        swept = {name: values for name, values in self._profile.sweep.items() if name not in self._knobs.host_only}
        suggested = {
            name: values for name, values in {**swept, **self._knobs.worth_trying}.items() if name not in precision
        }
        for name, values in (*self._leads.extra_options.items(), *suggested.items()):
            if self._try_all or not self._has_free_workaround:
                self._try_each(Knob.OPTION, ({name: value} for value in values))

    def _try_optimiser(self) -> None:
        knobs, levels = self._knobs, optimisation_levels(self._runs.b)
        tried = []
        if self._try_all:
            self._try_each(Knob.LEVEL, ({knobs.optimization: level} for level in levels))
        for level in levels:
            tried.append(trial := self._runs.attempt(Knob.LEVEL, {knobs.optimization: level}))
            self._show(trial)
            if not self._try_all and not (trial and trial.works_around):
                break
        # A listed pass belongs to some level. One that B says it applied may be applied at every level.
        if knobs.disable_passes and (
            self._runs.start.passes or not tried or any(each and each.works_around for each in tried)
        ):
            self._try_passes()

    def _try_passes(self) -> None:
        def without(names: list[str]) -> Trial | None:
            return self._runs.extended(Knob.PASSES, self._knobs.disable_passes, names)

        passes = _curing_passes(self._runs.start, self._knobs.passes, self._leads.operators, without)
        self._try_fewest(passes, without, _MOST_PASSES)

    def _try_single_layers(self) -> None:
        knobs, leads = self._knobs, self._leads
        widen = knobs.widen_nodes if self._runs.start.precision is Precision.INT8 else ""
        for knob, option, items in (
            (Knob.WIDEN, widen, leads.noisiest_tensors),
            (Knob.DENY_NODES, knobs.deny_nodes, leads.nodes),
            (Knob.DENY_TYPES, knobs.deny_types, leads.operators),
        ):

            def adding(names: list[str], knob: Knob = knob, option: str = option) -> Trial | None:
                return self._runs.extended(knob, option, names)

            if option and self._try_fewest(list(dict.fromkeys(items)), adding, _MOST_ITEMS_PROVED_NEEDED):
                return

    def _try_fewest(self, items: list[str], attempt: Callable[[list[str]], Trial | None], most: int) -> bool:
        """Shows the fewest of `items` that get round it, if all of them do."""

        def works_around(chosen: list[str]) -> bool:
            trial = attempt(chosen)
            return bool(trial and trial.works_around)

        if not items or not works_around(items):
            return False
        self._show(attempt(sorted(fewest(items, works_around, most), key=items.index)))
        return True


def _curing_passes(start: Trial, listed: Sequence[str], operators: Collection[str], without: _Without) -> list[str]:
    """Optimiser passes whose turning off gets round it, the likeliest first, or none. `operators` are those at fault.

    Candidates are those that the profile lists and those that B says it applied. Two things keep this from being one
    bisection: with a pass off another may take its place with the same fault, and B may need some to compile at all.
    """
    words = [_WORDS_IN_PASS_NAMES.get(operator, (operator.lower(),)) for operator in set(operators)]

    def affinity(name: str) -> int:
        return sum(any(word in name.lower() for word in choices) for choices in words)

    passes = sorted(dict.fromkeys((*start.passes, *listed)), key=affinity, reverse=True)
    for names in ([name for name in passes if affinity(name)], passes):
        if names and (found := _with_successors(names, start, without)):
            return found
    all_off = without(passes) if passes else None
    if all_off and all_off.status is not start.status:
        alone = (_with_successors([name], start, without) for name in passes[:_MOST_TRIED_ALONE])
        return next(filter(None, alone), [])
    return []


def _with_successors(names: list[str], start: Trial, without: _Without) -> list[str]:
    for _ in range(_MOST_ROUNDS):
        trial = without(names)
        if trial and trial.works_around:
            return names
        successors = [name for name in trial.passes if name not in (*names, *start.passes)] if trial else []
        if not successors:
            break
        names = [*names, *successors]
    return []
