"""Running the case under other options: the rungs of a vendor's debugging ladder."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._diagnose.probes import RunCounter
from sdkdiff._toolchains.options import OptionValue, option_text
from sdkdiff._toolchains.toolchain import Toolchain


class Step(StrEnum):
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
class Rung:
    """One set of options, tried on B. It holds no tensors."""

    step: Step
    changes: Mapping[str, OptionValue]
    """The options that differ from B's, by canonical name."""
    toolchain: Toolchain
    status: Status
    precision: Precision
    offloaded: float | None
    facts: tuple[str, ...]
    status_a: Status | None = None
    """A's status under the same changes, where A has these options and was asked."""

    @property
    def cures(self) -> bool:
        return self.status.passing

    @property
    def vendor_options(self) -> dict[str, str]:
        spelling = self.toolchain.vendor_spelling
        return {
            spelling(name): ",".join(value) if isinstance(value, tuple) else option_text(value)
            for name, value in self.changes.items()
        }


@dataclass(frozen=True)
class Witness:
    """The nodes at fault, cut out. A noisy whole can pass with the fault still in it; they cannot."""

    checker: Checker
    case: Case
    whole_shows_it: bool


class Ladder:
    def __init__(
        self, checker: Checker, case: Case, failed: Checked, witness: Witness | None, counter: RunCounter
    ) -> None:
        self._checker, self._case, self._witness, self._counter = checker, case, witness, counter
        self._in_pieces = bool(failed.verdict.piece) and witness is None
        self.b = failed.toolchain
        self.start = _rung(Step.AS_GIVEN, {}, self.b, failed.status, failed.outcome)
        self._tried: dict[frozenset[object], Rung] = {frozenset(): self.start}

    def attempt(self, step: Step, options: Mapping[str, object]) -> Rung | None:
        """None if B refuses the options. The same options are never run twice."""
        try:
            values = self.b.with_options(options).options
            changes = {name: value for name, value in values.items() if self.b.options.get(name) != value}
            toolchain = self.b.with_options(changes)
        except UsageError:
            return None
        key: frozenset[object] = frozenset(
            (name, frozenset(value) if isinstance(value, tuple) else value) for name, value in changes.items()
        )
        if key not in self._tried:
            self._counter.stage = f"trying {step}"
            self._tried[key] = _rung(step, changes, toolchain, *self._judged(toolchain))
        return self._tried[key]

    def extended(self, step: Step, option: str, items: list[str]) -> Rung | None:
        """Tries a list option with `items` added to what it holds."""
        present = self.b.options.get(option)
        held = present if isinstance(present, tuple) else ()
        return self.attempt(step, {option: tuple(dict.fromkeys((*held, *items)))})

    def _judged(self, toolchain: Toolchain) -> tuple[Status, Outcome]:
        witness = self._witness
        if witness and not witness.whole_shows_it:
            part = self._check(witness.checker, toolchain, witness.case)
            if not part.status.passing:
                return part.status, part.outcome
        whole = self._check(self._checker, toolchain, self._case)
        noisy = whole.outcome.numerics.precision is not Precision.FLOAT32
        if witness and witness.whole_shows_it and whole.status.passing and noisy:
            part = self._check(witness.checker, toolchain, witness.case)
            if part.status.faulty:
                return part.status, whole.outcome
        return whole.status, whole.outcome

    def _check(self, checker: Checker, toolchain: Toolchain, case: Case) -> Checked:
        checked = checker.check(toolchain, case, confirm=False, pieces=self._in_pieces)
        self._counter.add(checked.runs)
        return checked


def _rung(
    step: Step, changes: Mapping[str, OptionValue], toolchain: Toolchain, status: Status, outcome: Outcome
) -> Rung:
    return Rung(step, changes, toolchain, status, outcome.numerics.precision, outcome.offloaded_share, outcome.facts)
