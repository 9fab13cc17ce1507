"""Running the case on B under other options, and telling whether that gets round it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.oracle import Answer, Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status, Worse
from sdkdiff._core.threads import Once
from sdkdiff._toolchains.options import OptionValue, option_text
from sdkdiff._toolchains.toolchain import Toolchain


class Knob(StrEnum):
    """The kinds of change, from the narrowest to the most sweeping."""

    AS_GIVEN = "as given"
    PASSES = "optimiser pass off"
    OPTION = "option"
    CALIBRATION = "calibration"
    LEVEL = "optimisation level"
    WIDEN = "layers at 16 bits"
    DENY_NODES = "nodes on the host"
    DENY_TYPES = "operators on the host"
    PRECISION = "precision"
    HOST_ONLY = "host only"


@dataclass(frozen=True)
class Trial:
    """One set of options, tried on B. It holds no tensors."""

    knob: Knob
    changes: Mapping[str, OptionValue]
    """The options that differ from B's, by canonical name."""
    toolchain: Toolchain
    status: Status
    works_around: bool
    """Not the same as passing: B can pass and yet be worse than A."""
    precision: Precision
    offloaded: float | None
    facts: tuple[str, ...]
    passes: tuple[str, ...]
    """The optimiser passes that B says it applied."""
    score: float | None = None
    """On the case's labels."""
    on_subgraph: bool = False
    """`status` is that of the nodes at fault, cut out."""
    status_a: Status | None = None
    """A's status under the same changes, where A has these options and was asked."""

    @property
    def vendor_options(self) -> dict[str, str]:
        spelling = self.toolchain.vendor_spelling
        return {
            spelling(name): ",".join(value) if isinstance(value, tuple) else option_text(value)
            for name, value in self.changes.items()
        }


@dataclass(frozen=True)
class FailingSubgraph:
    """The nodes at fault, cut out. A noisy whole can pass with the fault still in it; they cannot."""

    oracle: Oracle
    case: Case
    whole_shows_it: bool


class OptionTrials:
    """Each set of options is run once, on whichever of the case and the failing subgraph is likelier to refute it."""

    def __init__(self, oracle: Oracle, subgraph: FailingSubgraph | None) -> None:
        self._oracle, self._subgraph = oracle, subgraph
        # A subgraph that is within its budget clears a fault, but one layer as good as A's does not clear the others.
        self._layerwise = bool(oracle.failure.nodes) and (subgraph is None or bool(oracle.failure.worse))
        self.b, failed = oracle.b, oracle.seen.b
        self.start = _trial(Knob.AS_GIVEN, {}, self.b, oracle.failure.b.status, failed.outcome, works_around=False)
        self.start = replace(self.start, score=_score(failed))
        self._tried: Once[Trial] = Once()

    def attempt_each(self, knob: Knob, settings: Iterable[Mapping[str, object]]) -> list[Trial | None]:
        return self._oracle.cores.map(partial(self.attempt, knob), settings)

    def attempt(self, knob: Knob, options: Mapping[str, object]) -> Trial | None:
        """None if B refuses the options. The same options are never run twice."""
        try:
            values = self.b.with_options(options).options
            changes = {name: value for name, value in values.items() if self.b.options.get(name) != value}
            toolchain = self.b.with_options(changes)
        except UsageError:
            return None
        key = frozenset((name, frozenset(it) if isinstance(it, tuple) else it) for name, it in changes.items())
        return self._tried.get(key, partial(self._run, knob, changes, toolchain)) if changes else self.start

    def _run(self, knob: Knob, changes: Mapping[str, OptionValue], toolchain: Toolchain) -> Trial:
        self._oracle.progress.stage = f"trying {knob}"
        answer, outcome = self._ask(toolchain)
        works_around = answer.gone and self._offloads_enough(outcome)
        if works_around:
            self._oracle.progress.on_finding(f"that it does not fail on {toolchain.label}")
        trial = _trial(knob, changes, toolchain, answer.b.status, outcome, works_around=works_around)
        on_subgraph = bool(self._subgraph and answer.case is self._subgraph.case)
        return replace(trial, score=_score(answer.b), on_subgraph=on_subgraph)

    def extended(self, knob: Knob, option: str, items: list[str]) -> Trial | None:
        """Tries a list option with `items` added to what it holds."""
        return self.attempt(knob, {option: with_items(self.b, option, items)})

    def status_on(self, other: Toolchain, trial: Trial) -> Status:
        """Of the same model as the trial's, so that the two can stand side by side."""
        if trial.on_subgraph and self._subgraph and other.profile.takes_any_model:
            return self._subgraph.oracle.status_on(other, self._subgraph.case)
        return self._oracle.status_on(other)

    def _ask(self, toolchain: Toolchain) -> tuple[Answer, Outcome]:
        """The answer that decides, and the whole case's outcome if that was run."""
        subgraph = self._subgraph
        if subgraph and not subgraph.whole_shows_it:
            part = subgraph.oracle.ask(subgraph.case, b=toolchain)
            if not part.gone:
                return part, part.b.outcome
        whole = self._oracle.ask(b=toolchain, layerwise=self._layerwise)
        noisy = whole.b.outcome.numerics.precision is not Precision.FLOAT32
        if subgraph and subgraph.whole_shows_it and whole.gone and noisy:
            part = subgraph.oracle.ask(subgraph.case, b=toolchain)
            if part.fails:
                return part, whole.b.outcome
        return whole, whole.b.outcome

    def _offloads_enough(self, outcome: Outcome) -> bool:
        """Asking for the host is no regression, but it is no way round lost offload either."""
        lost = Worse.OFFLOAD in self._oracle.failure.worse
        return not lost or (outcome.offloaded_share or 0) > (self.start.offloaded or 0)


def with_items(toolchain: Toolchain, option: str, items: Iterable[str] = ()) -> tuple[str, ...]:
    """What a list option holds, and then `items`."""
    held = toolchain.options.get(option)
    return tuple(dict.fromkeys((*(held if isinstance(held, tuple) else ()), *items)))


def optimisation_levels(toolchain: Toolchain) -> Sequence[OptionValue]:
    option = toolchain.profile.options.get(toolchain.profile.diagnosis.optimization)
    return option.choices if option else ()


def _score(checked: Checked) -> float | None:
    return checked.marks.score if checked.marks else None


def _trial(
    knob: Knob,
    changes: Mapping[str, OptionValue],
    b: Toolchain,
    status: Status,
    outcome: Outcome,
    *,
    works_around: bool,
) -> Trial:
    precision, offloaded = outcome.numerics.precision, outcome.offloaded_share
    return Trial(knob, changes, b, status, works_around, precision, offloaded, outcome.facts, outcome.passes)
