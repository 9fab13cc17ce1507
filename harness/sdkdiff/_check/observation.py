"""What B did with a case, beside what A did: the one reading of a pair that every search starts from."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.records import CostComparison
from sdkdiff._check.difference import Difference
from sdkdiff._check.pair import CaseRuns, run_case
from sdkdiff._check.sequences.stepping import Stepped
from sdkdiff._check.settle import change_between
from sdkdiff._check.signature import Signature
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Change, Status, Worse
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.verdict import Symptom

LOST = "lost"


@dataclass(frozen=True)
class Observation:
    """With no A, or where the two were not compared, `change` and `difference` are None."""

    case: Case
    b: Checked
    a: Checked | None = None
    change: Change | None = None
    difference: Difference | None = None
    long_case: Case | None = field(default=None, kw_only=True)
    """If `case` holds only samples chosen from a long set, that set."""
    numbers: tuple[int, ...] = field(default=(), kw_only=True)
    """Then, their numbers in it."""
    strict: bool = field(default=False, kw_only=True)
    """It was seen as `compare --strict` sees it."""
    stepped: Stepped | None = field(default=None, kw_only=True)
    """If it has sequences. `case` then holds single steps, and the sequences only if the failure needs them."""

    @property
    def is_about_a_score(self) -> bool:
        return Worse.TASK in self.worse or self.b.verdict.symptom is Symptom.TASK

    @property
    def regressed(self) -> bool:
        return self.change is Change.REGRESSED

    @property
    def fails(self) -> bool:
        return self.regressed or self.b.status.faulty

    @property
    def ran_on_both(self) -> bool:
        return self.a is not None and not self.a.outcome.failure and not self.b.outcome.failure

    @property
    def costs(self) -> CostComparison:
        """Empty unless they were measured."""
        return (self.difference and self.difference.costs) or CostComparison()

    def with_costs(self, costs: CostComparison) -> "Observation":
        """As `compare --measure` sees it."""
        difference = (self.difference or Difference()).with_costs(costs)
        return dataclasses.replace(self, change=Change.REGRESSED if costs.worse else self.change, difference=difference)

    @cached_property
    def worse(self) -> tuple[Worse, ...]:
        """How B is worse than A, if that shows only side by side: B passes, cannot be judged, or fails as A does."""
        if not (self.regressed and self.a and self.difference):
            return ()
        alike = Signature.of(self.case, self.b).matches(Signature.of(self.case, self.a))
        return self.difference.worse if alike or self.b.status.passing or self.b.status is Status.BROKEN else ()

    @cached_property
    def signature(self) -> Signature:
        return dataclasses.replace(Signature.of(self.case, self.b), worse=self.worse)

    @property
    def reason(self) -> str:
        if self.difference and self.worse:
            return self.difference.reason
        if self.difference and self.change is Change.DRIFTED:
            size, output = self.difference.size, self.difference.output
            return f"{output} differs from A's by {size:.2g} of its RMS" if size else "nodes moved between cores"
        return self.b.verdict.problem

    @property
    def headline(self) -> str:
        """B's status, or the change where the status says nothing: `mismatch`, `regressed (offload)`, `drifted`."""
        if self.worse:
            return f"{Change.REGRESSED} ({'+'.join(self.worse)})"
        if self.b.status.passing and self.b.verdict.lost:
            return LOST
        return Change.DRIFTED if self.change is Change.DRIFTED else self.b.status

    @property
    def nodes(self) -> tuple[str, ...]:
        """Where a layer-wise comparison has already seen the failure."""
        return self.difference.nodes if self.difference and self.worse else self.b.verdict.piece

    @property
    def lost_samples(self) -> tuple[int, ...]:
        """If the score fell, the numbers of a few samples that B newly gets wrong."""
        score = self.difference.score if self.difference and Worse.TASK in self.worse else None
        lost = dict.fromkeys(score.lost_samples if score else ())
        return tuple(self.numbers.index(at) for at in lost if at in self.numbers) if self.long_case else tuple(lost)

    def has(self, signature: Signature) -> bool:
        """Whether B fails in that way here. It does not ask whether A does too."""
        if not signature.worse:
            return signature.matches(Signature.of(self.case, self.b))
        # B's status may differ, since an excess over A's error can be beyond the budget too in a smaller model.
        return not self.b.outcome.failure and self.is_worse_in(*signature.worse)

    def is_worse_in(self, *ways: Worse) -> bool:
        """A subgraph has no task of its own: what spoils the task shows there as wrong values."""
        wanted = {*ways, Worse.VALUES} if Worse.TASK in ways else set(ways)
        return bool(self.difference and not wanted.isdisjoint(self.difference.worse))


def observe(
    checker: Checker,
    a: Toolchain | None,
    b: Toolchain,
    case: Case,
    *,
    confirm: bool = True,
    layerwise: bool = True,
    strict: bool = False,
) -> Observation:
    """By default just what `compare` sees, repeats included, so that no command disagrees with it.

    Where the outputs alone show B to fail and A to pass, a layer-wise comparison could only add where. That is the
    searches' own job, so it is left out.
    """
    sides = [side for side in (a, b) if side]
    row = range(len(sides))
    runs = run_case(checker, case, sides, [row], confirm=confirm)
    plain = not runs.wholes[-1].status.passing and all(side.status.passing for side in runs.wholes[:-1])
    settled = runs.settled(runs.wholes, layerwise=layerwise and not plain, strict=strict)
    seen = _observation(runs.case, settled)
    seen = dataclasses.replace(seen, long_case=case if runs.numbers else None, numbers=runs.numbers, strict=strict)
    if runs.stepped:
        sequences = case.sequences if runs.stepped.needs_steps(seen.b) or seen.is_about_a_score else None
        held = dataclasses.replace(runs.case, sequences=sequences) if sequences else runs.case
        return dataclasses.replace(seen, case=held, stepped=runs.stepped)
    if runs.numbers and seen.is_about_a_score:  # Only then, as the worst samples have a far lower score than the set.
        return dataclasses.replace(seen, case=case.with_samples(runs.numbers))
    return seen


def observe_outcomes(checker: Checker, case: Case, *sides: tuple[Toolchain, Outcome]) -> Observation:
    """Of B alone, or of A and then B, from outcomes that are at hand. Nothing is run, so nothing goes layer-wise."""
    judged = [checker.judged(toolchain, case, outcome) for toolchain, outcome in sides]
    return _observation(case, CaseRuns(checker, case).settled(judged, layerwise=False))


def _observation(case: Case, settled: Sequence[Checked]) -> Observation:
    *before, after = settled
    if not (before and after.difference):
        return Observation(case, after)
    return Observation(case, after, before[0], change_between(before[0], after, after.difference), after.difference)


def looked_into(checker: Checker, seen: Observation) -> Observation:
    """`compare` stops at outputs that agree. Whoever asks about one case wants a fault that A shares, too."""
    b = seen.b
    if not (seen.a and seen.change is Change.SAME and (seen.long_case or (b.verdict.hides_layers and not b.layers))):
        return seen
    closer = observe(checker, seen.a.toolchain, b.toolchain, seen.long_case or seen.case, strict=True)
    return dataclasses.replace(closer, b=dataclasses.replace(closer.b, runs=closer.b.runs + b.runs))


def run_unjudged(
    checker: Checker, toolchain: Toolchain, case: Case, *, fresh: bool = False, within: float | None = None
) -> Outcome:
    """For tensors and logs to look at. Whether anything fails is never read from this."""
    timeout = None if within is None else min(checker.runner.timeout, within)
    return checker.runner.run(toolchain, case, fresh=fresh, timeout=timeout)
