"""The one owner of the best case so far, of the budget, and of the rule for what counts as the same fault."""

import dataclasses
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.status import Status
from sdkdiff._reduce.imprint import Imprint
from sdkdiff._reduce.privacy import private_values
from sdkdiff._reduce.sameness import Signature
from sdkdiff._reduce.validity import Validity
from sdkdiff._toolchains.toolchain import Toolchain

_MOST_OTHER_FAILURES = 8
_MOST_STEPS_KEPT = 12


class BudgetSpent(Exception):
    """Ends the passes, wherever they are. The message says which budget it was."""


@dataclass(frozen=True)
class Failing:
    """A case, and how B failed on it."""

    case: Case
    checked: Checked
    real: frozenset[str] = frozenset()
    """The weights and inputs whose values still come from the original's."""


@dataclass(frozen=True)
class Budget:
    checks: int
    seconds: float | None = None


class Search:
    def __init__(
        self,
        checker: Checker,
        a: Toolchain | None,
        original: Failing,
        budget: Budget,
        on_check: Callable[["Search"], None] = lambda search: None,
    ) -> None:
        """`a` must pass on every candidate. Raises CaseError if the reference cannot run the original."""
        self.reference = checker.reference
        self.steps = [original]
        """The original, and the last few improvements on it."""
        self.others: list[Failing] = []
        self.checks = 0
        self._checker = checker
        self._a = a
        self._budget = budget
        self._started = time.monotonic()
        self._on_check = on_check
        self._signature = Signature.of(original.case, original.checked)
        self._validity = Validity(original.case, checker)
        self._anchor = self._imprint(original)
        self._tried = {_key(original.case)}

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
        imprint = self._imprint(found)
        if self._anchor.contradicts(imprint):
            if self._anchor.is_clear:
                self._set_aside(found)
            return False
        # A pattern that is easy to name is worth a few more elements, but not the user's values.
        blurred = self._anchor.is_clear and imprint.kind != self._anchor.kind
        if (blurred and not replaced) or not self._anchor.is_as_plain_in(imprint) or not self._accept(found):
            return False
        if replaced:
            self._anchor = dataclasses.replace(self._anchor, kind=imprint.kind)
        return True

    def attempt_graph(self, candidate: Case, explains: Callable[[Failing], bool] | None = None) -> bool:
        """Try a case with other nodes. Its error may look different, since later layers blur an error's pattern.

        If it does look different, `explains` is asked whether it is the cause of the best case's error.
        """
        found = self._failing(candidate, (), must_stay_finite=False)
        if found is None:
            return False
        imprint = self._imprint(found)
        if explains and imprint.kind != self._anchor.kind and not explains(found):
            self._set_aside(found)
            return False
        if accepted := self._accept(found):
            self._anchor = imprint
        return accepted

    def is_valid(self, candidate: Case) -> bool:
        return self._validity.admit(candidate) is not None

    def confirm(self) -> None:
        """Run the best case in a fresh worker, and step back for as long as that does not show the fault."""
        while len(self.steps) > 1:
            last = self.steps[-1]
            checked = self._checker.check(last.checked.toolchain, last.case, pieces=False)
            self.checks += checked.runs
            if self._signature.matches(Signature.of(last.case, checked)):
                return
            self.steps.pop()

    def _failing(self, candidate: Case, replaced: Collection[str], *, must_stay_finite: bool) -> Failing | None:
        if self._budget.seconds is not None and time.monotonic() - self._started > self._budget.seconds:
            raise BudgetSpent("the time was up")
        if _key(candidate) in self._tried:
            return None
        self._tried.add(_key(candidate))
        case = self._validity.admit(candidate)
        if case is None or _key(case) == _key(self.best):
            return None
        if must_stay_finite and not self._validity.is_finite(case) and self._validity.is_finite(self.best):
            return None
        if self.checks >= self._budget.checks:
            raise BudgetSpent("the checks were used up")
        checked = self._checker.check(self.checked.toolchain, case, confirm=False, pieces=False)
        self.checks += checked.runs
        self._on_check(self)
        same = self._signature.matches(Signature.of(case, checked))
        if not (same or checked.status.faulty):
            return None
        found = Failing(case, checked, self._still_real(case).difference(replaced))
        if not same:
            self._set_aside(found)
        return found if same else None

    def _still_real(self, case: Case) -> frozenset[str]:
        """A tensor that a cut has just made is as private as what it was computed from."""
        before, now = stored_tensors(self.best), stored_tensors(case)
        made = now - before
        return (self.real & now) | (made if made and private_values(self.best, self.real) else frozenset())

    def _a_passes(self, case: Case) -> bool:
        return self._a is None or self._checker.check(self._a, case, confirm=False, pieces=False).status.passing

    def _accept(self, found: Failing) -> bool:
        if not self._a_passes(found.case):
            return False
        self.steps.append(found)
        del self.steps[1:-_MOST_STEPS_KEPT]
        return True

    def _set_aside(self, found: Failing) -> None:
        """Keep the smallest case met of each other way to fail."""
        signature, kind = Signature.of(found.case, found.checked), self._imprint(found).kind
        for position, other in enumerate(self.others):
            if signature.matches(Signature.of(other.case, other.checked)) and kind == self._imprint(other).kind:
                if _size(found.case) < _size(other.case) and self._a_passes(found.case):
                    self.others[position] = found
                return
        if len(self.others) < _MOST_OTHER_FAILURES and self._a_passes(found.case):
            self.others.append(found)

    def _imprint(self, found: Failing) -> Imprint:
        if found.checked.status is not Status.MISMATCH:
            return Imprint()
        return Imprint.of(found.checked, self.reference.outputs(found.case))


def stored_tensors(case: Case) -> frozenset[str]:
    """The names of the inputs and initializers."""
    return frozenset({*case.model.input_names, *case.model.index.initializers})


def _key(case: Case) -> str:
    return case.run_digest


def _size(case: Case) -> tuple[int, int]:
    return len(case.model.index.nodes), len(case.model.to_bytes())
