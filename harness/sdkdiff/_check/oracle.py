"""The one answer to "does this model still show this failure?", for explain, bisect, reduce, fuzz, replay and repair.

An oracle is about one failure, and a question changes the model, B or both. These hold for every answer:

- Only the *same* failure counts: the same signature, and on the same case an error that points the same way.
- A is the control. If the failure is a regression, what A does just as badly is put down to the question, not to B.
- Repeats are the checker's, so what `compare` calls flaky is flaky here. Searches leave them out and confirm their
  result. Only a flaky failure is repeated at every question, as one run cannot show it.
- Every compile on B, or on what stands in for it, is counted, whether or not the cache had it. A's are not.
- The failure may be a cost. Then each trial counts as a run, and is made afresh: a time is never cached.
"""

import copy
import dataclasses
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sdkdiff._cases.case import Case
from sdkdiff._check.agreement import FEW_SAMPLES, furthest_apart
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.measure import measure, with_few_samples
from sdkdiff._check.costs.records import CostComparison, Figure, Standing
from sdkdiff._check.costs.statistics import MOST_TRIALS
from sdkdiff._check.discrepancy import discrepancy_in, errors_agree
from sdkdiff._check.observation import Observation, looked_into, observe, observe_outcomes, run_unjudged
from sdkdiff._check.signature import Signature
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Change, Status, Worse
from sdkdiff._core.threads import Cores
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.verdict import Policy

_TRIALS_OF_A_GLIMPSE = 2
"""A search needs the size of a gap, and no proof that there is one."""


@dataclass(frozen=True)
class Answer(Observation):
    """If it neither `shows` nor is `gone`, B fails in another way, A fails too, or nothing can be told."""

    shows: bool = False
    gone: bool = False
    control_holds: bool = True
    """A does as well as it did on the original, or was not needed."""


@dataclass
class Progress:
    """The runs so far, and what a search tells its caller on the way: on a vendor's compiler it takes minutes."""

    runs: int
    stage: str = ""
    """What the runs now being made are for."""
    on_run: Callable[[int], None] = lambda runs: None
    on_finding: Callable[[str], None] = lambda sentence: None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, runs: int = 1) -> None:
        with self._lock:
            self.runs += runs
            self.on_run(self.runs)


class Oracle:
    """Questions that do not depend on each other may be asked side by side, on `cores`, unless they measure."""

    def __init__(
        self,
        checker: Checker,
        seen: Observation,
        progress: Progress | None = None,
        variant: Variant | None = None,
        limits: CostLimits | None = None,
    ) -> None:
        """`progress` is given if more was spent than `seen` took, and `limits` if its costs were measured."""
        self.checker = self._as_given = checker
        self.seen = seen
        """The case as `compare` saw it."""
        self.failure = seen
        """What the questions are about. It differs from `seen` only if A is the reference."""
        self.case, self.b = seen.case, seen.b.toolchain
        self.a = seen.a.toolchain if seen.a else None
        self.variant = variant or Variant({}, tuple(filter(None, [self.a, self.b])))
        self.progress = progress or Progress(seen.b.runs)
        self._limits = limits or CostLimits()
        if limits:
            self.case = with_few_samples(seen.long_case or seen.case)
        elif seen.a and _only_a_can_vouch(seen):
            self._take_as_reference(seen.a)

    @classmethod
    def about(cls, checker: Checker, a: Toolchain | None, b: Toolchain, case: Case) -> "Oracle":
        return cls(checker, observe(checker, a, b, case))

    @classmethod
    def about_costs(
        cls, checker: Checker, seen: Observation, variant: Variant, limits: CostLimits, found: CostComparison
    ) -> "Oracle":
        """`found` is what was measured of the case that `seen` shows."""
        return cls(checker, seen.with_costs(found), Progress(found.trials), variant, limits)

    @property
    def dearer(self) -> Figure:
        """If a cost is worse, the first such: the one that the questions are about."""
        return next(figure for figure in self.seen.costs.figures if figure.standing is Standing.WORSE)

    @property
    def signature(self) -> Signature:
        return self.failure.signature

    @property
    def reference(self) -> Reference:
        return self.checker.reference

    @property
    def a_is_reference(self) -> bool:
        return self.failure is not self.seen

    @property
    def runs(self) -> int:
        return self.progress.runs

    @property
    def cores(self) -> Cores:
        return self.checker.cores_for(self.case, filter(None, [self.a, self.b]))

    @property
    def control(self) -> Toolchain | None:
        """A, if it is better than B on the case and can run other models."""
        return self.a if self.a and self.failure.regressed and self.a.profile.takes_any_model else None

    @property
    def few_samples(self) -> tuple[int, ...]:
        """The numbers of the inputs that show the failure best, for a search to start with. Empty if all are needed."""
        failure, count = self.failure, len(self.case.inputs)
        if failure.nodes and failure.b.layers:
            return failure.b.layers.samples if len(failure.b.layers.samples) < count else ()
        if count <= FEW_SAMPLES or not failure.b.outcome.outputs:
            return ()
        before = failure.a.outcome.outputs if failure.a and failure.change in (Change.REGRESSED, Change.DRIFTED) else ()
        try:
            return furthest_apart(before or self.reference.outputs(self.case), failure.b.outcome.outputs)
        except CaseError:
            return ()

    def ask(
        self,
        case: Case | None = None,
        *,
        b: Toolchain | None = None,
        a: Toolchain | None = None,
        confirm: bool = False,
        layerwise: bool = False,
    ) -> Answer:
        """What is not given stays as it was. It takes one compile on B, unless it is to confirm or go layer-wise."""
        case, b = case or self.case, b or self.b
        if self.seen.costs.worse:
            return self._about_the_cost(case, a or self.a, b)
        a = (a or (self.a if case is self.case else self.control)) if self.failure.regressed else None
        confirm = confirm or self.signature.status is Status.FLAKY
        side_by_side = bool(self.signature.worse) or (layerwise and confirm)
        # A score is that of all the samples, and not of those that were chosen for being wrong.
        asked = self.seen.long_case or case if case is self.case and self.seen.is_about_a_score else case
        beside, strict = a if side_by_side else None, self.seen.strict and layerwise
        seen = observe(self.checker, beside, b, asked, confirm=confirm, layerwise=layerwise, strict=strict)
        self.progress.add(seen.b.runs)
        if a and not seen.a and case is not self.case and not seen.b.status.passing:
            seen = dataclasses.replace(seen, a=self.checker.whole(a, case, confirm=confirm))
        holds = self._control_holds(seen)
        shows = holds and seen.has(self.signature) and not self._is_another_error(seen) and self._still_regresses(seen)
        found = seen.case, seen.b, seen.a, seen.change, seen.difference
        return Answer(*found, shows, self._is_gone(seen), holds, stepped=seen.stepped)

    def measure(
        self, case: Case | None = None, *, b: Toolchain | None = None, a: Toolchain | None = None, quick: bool = False
    ) -> CostComparison:
        """The cost alone, with no look at the values. Unless `quick`, as thoroughly as `compare` would."""
        a, trials = a or self.variant.sides[0], _TRIALS_OF_A_GLIMPSE if quick else MOST_TRIALS
        runner, costs = self.checker.runner, [self.dearer.cost]
        found = measure(runner, a, b or self.b, case or self.case, self._limits, costs=costs, most_trials=trials)
        self.progress.add(found.trials)
        return found

    def keeps_values(self, b: Toolchain) -> bool:
        """Options that win a cost back must not make B worse in another way."""
        self.progress.add()
        seen = observe(self.checker, self.a, b, self.case)
        return not seen.regressed and not seen.b.outcome.failure

    def for_subgraphs(self) -> "Oracle":
        """The same oracle, holding models to the noise budget: tolerances and tasks speak only of the whole."""
        policy, view = self.checker.settings.policy, copy.copy(self)
        reference = policy.reference or self._better_reference()
        view.checker = self.checker.with_policy(Policy(reference, policy.exact and bool(policy.reference)))
        return view

    def run(self, toolchain: Toolchain, case: Case, *, fresh: bool = False, within: float | None = None) -> Outcome:
        """For tensors and logs to look at. It is given up after `within` seconds, or the usual timeout if sooner."""
        if toolchain is not self.a or toolchain is self.b:
            self.progress.add()
        return run_unjudged(self.checker, toolchain, case, fresh=fresh, within=within)

    def judged(self, toolchain: Toolchain, case: Case, outcome: Outcome) -> Checked:
        """For outputs that are at hand, such as a board's."""
        return self.checker.judged(toolchain, case, outcome)

    def output_ratios(self, case: Case, outcome: Outcome) -> dict[str, float]:
        """Each output's error as a multiple of its budget. Raises CaseError."""
        return {name: found.excess for name, found in self.checker.judge.findings(case, outcome).items()}

    def status_on(self, other: Toolchain, case: Case | None = None) -> Status:
        """Of the whole case, or of another, on A with other options, or on the reference. It is no run of B."""
        return self.checker.whole(other, case or self.case, confirm=False).status

    def _about_the_cost(self, case: Case, a: Toolchain | None, b: Toolchain) -> Answer:
        """It shows if this cost regressed, and nothing else did."""
        seen = observe(self.checker, a, b, case)
        self.progress.add(seen.b.runs)
        if seen.ran_on_both:
            seen = seen.with_costs(self.measure(case, a=a, b=b))
        shows = seen.worse == (Worse(self.dearer.cost),)
        gone = bool(seen.costs.figures) and not seen.costs.reason and not seen.regressed
        return Answer(seen.case, seen.b, seen.a, seen.change, seen.difference, shows, gone)

    def _control_holds(self, seen: Observation) -> bool:
        before, now = self.failure.a, seen.a
        if not (before and now):
            return True
        if before.status.passing:
            return now.status.passing
        return bool(self.signature.worse) or not self.signature.matches(Signature.of(seen.case, now))

    def _is_gone(self, seen: Observation) -> bool:
        if seen.is_worse_in(Worse.VALUES, *self.signature.worse):
            return False
        if (
            (seen.stepped.rollouts.given if seen.stepped else seen.case) is self.case
            and seen.b.verdict.lost
            and not self.failure.regressed
        ):
            return False
        # Where both failed alike, the regression is gone once B is no worse than A.
        return seen.b.status.passing or (bool(self.signature.worse) and seen.change is Change.STILL_FAILING)

    def _is_another_error(self, seen: Observation) -> bool:
        """All wrong values have one signature, but on one case two faults give unrelated errors."""
        first, now = self.failure.b, seen.b
        if seen.case is not self.case or not (first.status is now.status is Status.MISMATCH):
            return False
        if first.verdict.piece or now.verdict.piece:
            return False  # The outputs hold mostly rounding noise.
        discrepancy = (
            discrepancy_in(self.reference, self.case, side.outcome, first.verdict.output) for side in (first, now)
        )
        return not errors_agree(*discrepancy)

    def _still_regresses(self, seen: Observation) -> bool:
        """With A as the reference every difference is B's fault, even one that `compare` would call a drift."""
        if not (self.a_is_reference and seen.a):
            return True
        sides = ((side.toolchain, side.outcome) for side in (seen.a, seen.b))
        return observe_outcomes(self._as_given, seen.case, *sides).is_worse_in(Worse.VALUES)

    def _take_as_reference(self, a: Checked) -> None:
        checker = self.checker.with_policy(dataclasses.replace(self.checker.settings.policy, reference=a.toolchain))
        before, after = (checker.judged(side.toolchain, self.case, side.outcome) for side in (a, self.seen.b))
        if before.status.passing and after.status.faulty:
            self.checker, self.failure = checker, dataclasses.replace(self.seen, a=before, b=after)

    def _better_reference(self) -> Toolchain | None:
        """A, if it gives the stored outputs in float and the usual reference does not: that has bugs too."""
        a = self.failure.a
        if not (a and a.status is Status.PASS and self.case.expected and a.toolchain.profile.takes_any_model):
            return None
        if a.outcome.numerics.precision is not Precision.FLOAT32:
            return None
        return a.toolchain if self.status_on(self.reference.toolchain).faulty else None


def _only_a_can_vouch(seen: Observation) -> bool:
    """B's values regressed, though the reference cannot judge them, or is no nearer to A than to B."""
    if (
        Worse.VALUES not in seen.worse
        or seen.case.sequences
        or not seen.a
        or seen.a.outcome.failure
        or seen.b.outcome.failure
    ):
        return False
    before, after = seen.a.verdict.metrics, seen.b.verdict.metrics
    nearer_to_b = before and after and after.rms_error <= before.rms_error and not seen.nodes
    return seen.b.status is Status.BROKEN or bool(nearer_to_b)


def choose_variant(checker: Checker, variants: Sequence[Variant], case: Case) -> Oracle:
    """The first variant that regressed; else the first in which B is at fault, does not pass, or drifted.

    The oracle's runs cover the variants that were passed over, too. There may be no failure for it to be about.
    """
    seen: list[Observation] = []
    for variant in variants:
        *others, b = variant.sides
        seen.append(observe(checker, others[0] if others else None, b, case))
        if seen[-1].regressed or (seen[-1].fails and not others):
            break
    for number in range(len(seen)):
        if not any(any(_interest(each)) for each in seen):
            seen[number] = looked_into(checker, seen[number])
    best = max(range(len(seen)), key=lambda number: _interest(seen[number]))
    return Oracle(checker, seen[best], Progress(sum(each.b.runs for each in seen)), variants[best])


def _interest(seen: Observation) -> tuple[bool, ...]:
    return seen.regressed, seen.fails, not seen.b.verdict.is_right, seen.change is Change.DRIFTED


def choose_by_cost(checker: Checker, variants: Sequence[Variant], case: Case, limits: CostLimits) -> Oracle | None:
    """The first variant in which a cost regressed, else the last one measured.

    None if the case regressed in another way, which matters more, or if no variant runs on both sides.
    """
    running, oracle = [], None
    for variant in variants:
        seen = observe(checker, variant.sides[0], variant.sides[-1], case)
        if seen.regressed:
            return None
        if seen.ran_on_both:
            running.append((variant, seen))
    for variant, seen in running:
        found = measure(checker.runner, variant.sides[0], variant.sides[-1], case, limits)
        oracle = Oracle.about_costs(checker, seen, variant, limits, found)
        if found.worse:
            break
    return oracle
