"""The one owner of the best case so far, and of the budget."""

import dataclasses
import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.discrepancy import comparable, error_of
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.signature import Signature
from sdkdiff._core.outcome import Sample
from sdkdiff._core.status import Status, Worse
from sdkdiff._diagnose.patterns import find_pattern
from sdkdiff._graph.model import AnyModel, in_real_values
from sdkdiff._reduce.privacy import private_values
from sdkdiff._reduce.validity import Validity

_VAGUE_KINDS = ("", "localised", "noise", "scattered")
# One fault passes for any of a family, depending on the sizes and values that it meets.
_FAMILIES = {
    **dict.fromkeys(("zero", "constant", "saturated"), "flat"),
    **dict.fromkeys(("scaled", "channel-scale"), "scaled"),
    **dict.fromkeys(("offset", "channel-offset"), "offset"),
    **dict.fromkeys(("layout", "permuted", "reversed", "shifted"), "moved"),
}
_FEWEST_ELEMENTS_FOR_A_PATTERN = 8
_FEWEST_ELEMENTS_BESIDE_A = 64
"""Among fewer, two sound roundings can be twice as far off as each other by chance, and a search would find them."""
_PLAIN_ERROR = 0.05
_PLAIN_BUDGET_RATIO = 3.0
_MOST_OTHER_FAILURES = 8
_MOST_STEPS_KEPT = 12

OnCheck = Callable[[int, Case], None]
"""Called after each check with the number of checks so far, and the best case."""


@dataclass(frozen=True)
class ErrorSignature:
    """How wrong values look, for telling one numerical fault from another and from noise. Empty for other failures."""

    kind: str = ""
    elements: int = 0
    relative_error: float = 0.0
    budget_ratio: float | None = None
    beside_a: bool = False
    """The failure is that the error is larger than A's."""

    @classmethod
    def of(cls, model: AnyModel, checked: Checked, expected: Sequence[Sample], *, beside_a: bool) -> "ErrorSignature":
        name = checked.verdict.output or next(iter(expected[0]))
        pairs = comparable(in_real_values(model, checked.outcome.outputs), in_real_values(model, expected), name)
        if not pairs:
            return cls()
        error = max(float(np.abs(error_of(got, want)).max()) for got, want in pairs)
        peak = max(float(np.abs(error_of(want, np.zeros_like(want))).max()) for _, want in pairs)
        kind = find_pattern(pairs).kind
        ratio = checked.verdict.budget_ratio
        return cls(_FAMILIES.get(kind, kind), pairs[0][1].size, error / (peak or 1), ratio, beside_a)

    def contradicts(self, other: "ErrorSignature") -> bool:
        """`other` has a clear pattern, and it is not this one's."""
        return other.is_clear and self.kind not in ("", other.kind) and other.elements >= _FEWEST_ELEMENTS_FOR_A_PATTERN

    def is_cleared_up_by(self, other: "ErrorSignature") -> bool:
        """Real values can blur a pattern that made-up ones bring out. The error then stays about as large."""
        return not self.is_clear and self.relative_error / 2 < other.relative_error < 2 * self.relative_error

    @property
    def is_clear(self) -> bool:
        return self.kind not in _VAGUE_KINDS

    def is_as_plain_in(self, other: "ErrorSignature") -> bool:
        """The error has not faded towards the noise."""
        if self.beside_a and other.elements < min(self.elements, _FEWEST_ELEMENTS_BESIDE_A):
            return False
        if other.relative_error < min(self.relative_error / 4, _PLAIN_ERROR):
            return False
        if self.budget_ratio is None or other.budget_ratio is None:
            return True
        return other.budget_ratio >= min(self.budget_ratio * 0.75, _PLAIN_BUDGET_RATIO)


class BudgetSpent(Exception):
    """Ends the passes, wherever they are. The message says which budget it was."""


@dataclass(frozen=True)
class Failing:
    """A case, and how B failed on it."""

    case: Case
    checked: Checked
    reason: str
    real: frozenset[str] = frozenset()
    """The weights and inputs whose values still come from the original's."""


class Search:
    """Passes propose candidates, and this decides which become the best case.

    - Every entry of `steps` is valid, and the oracle said that it shows the failure. The first is the original.
    - The oracle takes all wrong values for one failure. So that the search does not slip from one numerical fault to
      another, or into noise, a candidate's error must also look like `_anchor`, which changes only with the nodes.
    - No candidate is run twice, and an invalid one is not run at all.
    """

    def __init__(self, oracle: Oracle, most_checks: int, seconds: float | None, on_check: OnCheck) -> None:
        """Raises CaseError if the reference cannot run the original."""
        original = Failing(oracle.case, oracle.failure.b, oracle.failure.reason, stored_tensors(oracle.case))
        self.reference = oracle.reference
        self.named_nodes = oracle.failure.nodes
        """Where a layer-wise comparison saw the failure in the original."""
        self.layer_by_layer = bool(oracle.signature.worse)
        """Each of `named_nodes` is worse than A's by itself. Otherwise they are one subgraph."""
        self.few_samples = oracle.failure.lost_samples or (() if self.named_nodes else oracle.few_samples)
        """Those that show the failure best. Named nodes need none, as they are cut out before anything is run."""
        self.steps = [original]
        """The original, and the last few improvements on it."""
        self.others: list[Failing] = []
        self._oracle = oracle
        self._most_checks = most_checks
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds
        self._on_check = on_check
        self._validity = Validity(oracle)
        self._anchor = self._error_in(original)
        self._tried = {original.case.run_digest}

    @property
    def best(self) -> Case:
        return self.steps[-1].case

    @property
    def checked(self) -> Checked:
        """What B did with the best case."""
        return self.steps[-1].checked

    @property
    def real(self) -> frozenset[str]:
        return self.steps[-1].real

    def attempt(self, candidate: Case, *, replaced: Collection[str] = ()) -> bool:
        """Try a case with the same nodes as the best. `replaced` names the tensors that now hold made-up values.

        Its error must look as it did, and stay well clear of noise: tiny tensors make for doubtful verdicts.
        """
        found = self._failing(candidate, replaced, must_stay_finite=True)
        if found is None:
            return False
        error = self._error_in(found)
        if self._anchor.contradicts(error) and not (replaced and self._anchor.is_cleared_up_by(error)):
            if self._anchor.is_clear:
                self._set_aside(found)
            return False
        # A pattern that is easy to name is worth a few more elements, but not the user's values.
        blurred = self._anchor.is_clear and error.kind != self._anchor.kind
        if (blurred and not replaced) or not self._anchor.is_as_plain_in(error):
            return False
        self._accept(found)
        if replaced:
            self._anchor = dataclasses.replace(self._anchor, kind=error.kind)
        return True

    def attempt_graph(self, candidate: Case, explains: Callable[[Failing], bool] | None = None) -> bool:
        """Try a case with other nodes. Its error may look different, since later layers blur an error's pattern.

        If it does look different, `explains` is asked whether it is the cause of the best case's error.
        """
        found = self._failing(candidate, (), must_stay_finite=False)
        if found is None:
            return False
        error = self._error_in(found)
        if explains and error.kind != self._anchor.kind and not explains(found):
            self._set_aside(found)
            return False
        self._accept(found)
        self._anchor = error
        return True

    def is_valid(self, candidate: Case) -> bool:
        return self._validity.admit(candidate) is not None

    def confirm(self) -> None:
        """Run the best case in a fresh worker, and step back for as long as that does not show the fault."""
        while len(self.steps) > 1 and not self._oracle.ask(self.best, confirm=True).shows:
            self.steps.pop()

    def _failing(self, candidate: Case, replaced: Collection[str], *, must_stay_finite: bool) -> Failing | None:
        if time.monotonic() > self._deadline:
            raise BudgetSpent("the time was up")
        if candidate.run_digest in self._tried:
            return None
        self._tried.add(candidate.run_digest)
        case = self._validity.admit(candidate)
        if case is None or case.run_digest == self.best.run_digest:
            return None
        if must_stay_finite and not self._validity.is_finite(case) and self._validity.is_finite(self.best):
            return None
        if self._oracle.runs >= self._most_checks:
            raise BudgetSpent("the checks were used up")
        answer = self._oracle.ask(case)
        self._on_check(self._oracle.runs, self.best)
        if not (answer.shows or (answer.b.status.faulty and answer.control_holds)):
            return None
        found = Failing(case, answer.b, answer.reason, self._still_real(case).difference(replaced))
        if not answer.shows and not answer.has(Signature.of(self._oracle.case, self._oracle.failure.b)):
            self._set_aside(found)
        return found if answer.shows else None

    def _still_real(self, case: Case) -> frozenset[str]:
        """A tensor that a cut has just made is as private as what it was computed from."""
        before, now = stored_tensors(self.best), stored_tensors(case)
        made = now - before
        return (self.real & now) | (made if made and private_values(self.best, self.real) else frozenset())

    def _accept(self, found: Failing) -> None:
        self.steps.append(found)
        del self.steps[1:-_MOST_STEPS_KEPT]

    def _set_aside(self, found: Failing) -> None:
        """Keep the smallest case met of each other way to fail."""
        signature, kind = Signature.of(found.case, found.checked), self._error_in(found).kind
        for position, other in enumerate(self.others):
            if signature.matches(Signature.of(other.case, other.checked)) and kind == self._error_in(other).kind:
                if _size(found.case) < _size(other.case):
                    self.others[position] = found
                return
        if len(self.others) < _MOST_OTHER_FAILURES:
            self.others.append(found)

    def _error_in(self, found: Failing) -> ErrorSignature:
        beside_a = not {Worse.VALUES, Worse.TASK}.isdisjoint(self._oracle.signature.worse)
        if found.checked.outcome.failure or not (beside_a or found.checked.status is Status.MISMATCH):
            return ErrorSignature()
        return ErrorSignature.of(found.case.model, found.checked, self.reference.outputs(found.case), beside_a=beside_a)


def stored_tensors(case: Case) -> frozenset[str]:
    """The names of the inputs and initializers."""
    return frozenset({*case.model.input_names, *case.model.index.initializers})


def _size(case: Case) -> tuple[int, int]:
    return len(case.model.index.nodes), case.model.size
