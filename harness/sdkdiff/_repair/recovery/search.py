"""The search for lost accuracy, from the cures that cost nothing on the device to those that cost most.

1. A scale that an output's parts share yields to nothing else, so that Concat is widened at once.
2. Rewrites that keep the function, and B's other ways to calibrate, each stay if they lower the error.
3. The simulation ranks the layers, and B's own compiler says how many of them must be wide.

All of that sees half of the samples. What meets the goal there must then do so on the other half, and pass `compare`.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from sdkdiff._check.accuracy_goal import (
    COMFORTABLE,
    Quality,
    Yardstick,
    allowed_drop,
    float_marks,
    quality_of,
    split_samples,
)
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import Observation
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.root_cause import can_requantise
from sdkdiff._core.errors import CaseError
from sdkdiff._core.search import fewest
from sdkdiff._core.status import Status
from sdkdiff._repair.proof import Proof, on_all_samples, whole_case
from sdkdiff._repair.recovery.cures import free_cures, swept_settings, wider_precisions
from sdkdiff._repair.recovery.faults import with_fault_rewritten, with_other_options
from sdkdiff._repair.recovery.ladder import AFFORDABLE, Rung, ladder_for, simulated_error
from sdkdiff._repair.recovery.record import Recovery, Trail, TrialBuild
from sdkdiff._repair.recovery.shared_scale import nodes_to_widen, shared_output, with_separate_outputs
from sdkdiff._repair.recovery.trials import RecoveryPlan, Trials, table_for, with_options
from sdkdiff._repair.result import Repair
from sdkdiff._repair.search import can_be_repaired, mend_nodes
from sdkdiff._verdict.health import LOST
from sdkdiff._verdict.tasks.marks import Marks
from sdkdiff._verdict.verdict import Verdict

_A_GAIN = 0.85
"""A change stays if it leaves less than this share of the error. Less is the luck of rounding."""
_INPUT = "input"
_GOOD_ENOUGH_FOR_FREE = 0.4
"""The damage up to which no layer is widened just for a margin."""
_RUNS_FOR_A_MARGIN = 20
"""After so many, a healthy build that is affordable will do."""
_RUNS_FOR_FAULTY_NODES = 30
_PLAINLY_A_FAULT = 3.0
"""Times the noise budget. A lost output that is less far beyond it may come right with its accuracy."""
_MOST_SIGN_OFFS = 4
_MOST_OPERATORS_REFUSED = 3


def _is_lost_anyway(checker: Checker, seen: Observation) -> bool:
    """A correct toolchain would lose it too, or nearly so while B's loss is of the same order."""
    run = seen.b
    if not (run.verdict.lost and can_requantise(seen.case, run)):
        return False
    with contextlib.suppress(CaseError):
        widening = run.toolchain.profile.diagnosis.widening
        error = simulated_error(checker, seen.case, run.outcome.numerics, widening)
        return error >= LOST or error > max(COMFORTABLE, max(it.size for it in run.verdict.lost.values()) / 10)
    return False


class Recoverer:
    """Raises CaseError if the reference cannot run the case."""

    def __init__(self, oracle: Oracle, most_runs: int) -> None:
        self.trail = Trail()
        self._on_trial: Callable[[str], None] = lambda change: None
        self.oracle, self._most_runs = oracle, most_runs
        self._case, self._knobs = whole_case(oracle), oracle.b.profile.diagnosis
        self._trials, self._proof = Trials(oracle), Proof(oracle.checker, self._case)
        self._signed: list[Observation] = []
        self._whole_was_refuted = False
        self._refused: list[str] = []
        """Operators that B does not take widened."""

    @cached_property
    def shortfall(self) -> str:
        """The accuracy that B loses as it quantises the model. Empty if it meets the goal, or does no such thing."""
        run = self.oracle.seen.b
        if run.status in (Status.FLAKY, Status.BROKEN) or not can_requantise(self._case, run):
            return ""
        if _is_sdk_fault(run):  # That alone is for the rewrites.
            run = dataclasses.replace(run, verdict=Verdict(Status.PASS, health=run.verdict.health))
        return quality_of(run, self._in_float, allowed_drop(self._case)).miss

    @property
    def comes_first(self) -> bool:
        """Before the search for a rewrite round a fault: no correct toolchain is known to do better."""
        seen = self.oracle.seen
        is_only_on_b = seen.regressed and seen.a and seen.a.verdict.is_right
        return not (is_only_on_b or _is_sdk_fault(seen.b)) or _is_lost_anyway(self.oracle.checker, seen)

    def run(self, on_trial: Callable[[str], None] = lambda change: None) -> Repair | None:
        """`most_runs` is for the oracle's count; a proof that has begun is finished."""
        self._on_trial = on_trial
        plan = RecoveryPlan(self._case)
        self._choose_samples(plan)
        plan = self._with_shared_scale_widened(plan)
        given = self.oracle.seen.b
        is_slight = not given.verdict.piece and (given.verdict.budget_ratio or math.inf) < _PLAINLY_A_FAULT
        if _is_sdk_fault(given) and not is_slight and can_be_repaired(self.oracle):
            plan = self._without_the_fault(plan)
        for candidate in self._candidates(plan):
            if found := self._wholly_wide_for_less(candidate) or self._confirmed(candidate):
                return found
            if self._signed and (_is_sdk_fault(self._signed[-1].b) or self._signed[-1].regressed):
                return self._round_the_fault(candidate, self._signed[-1])
            if len(self._signed) == _MOST_SIGN_OFFS or not self._may_run():
                break
        return None

    def prove(self, plan: RecoveryPlan) -> Repair | None:
        """On all the samples. If it does not hold, the trail's last note says why."""
        build, seen = self._trials.sign_off(plan, self._in_float)
        self._signed.append(seen)
        if build.quality.miss:
            self.trail.notes.append(f"With {plan.text}, on all the samples: {build.quality.miss}")
            return None
        b = self.oracle.b
        # A sweep would run the case with values that it was not proved for.
        options = {**self.oracle.variant.values, **plan.options(b)}
        recovery = Recovery(options, table_for(b, plan.case), build)
        nodes = tuple(dict.fromkeys((*(place.node for step in plan.steps for place in step.at), *build.widened)))
        case = with_options(plan.case, recovery.options_of, options)
        return Repair(case, plan.steps, nodes, self._proof.samples if plan.steps else 0, seen.b, recovery)

    def _choose_samples(self, start: RecoveryPlan) -> None:
        """If only one half shows the loss, that is the one to search on."""
        for swapped in (False, True):
            search, held_out = split_samples(self._case, swapped=swapped)
            self._search = Yardstick(self.oracle.checker, search)
            self._held_out = held_out and Yardstick(self.oracle.checker, held_out)
            self.trail.builds.clear()
            if self._try(start).quality.miss or len(self._case.inputs) == 1:
                break
        self.trail.samples, self.trail.held_out_samples = len(search.inputs), len(held_out.inputs) if held_out else 0
        self.trail.borrowed = sum(each is own for each in search.inputs for own in self._case.calibration)

    def _without_the_fault(self, plan: RecoveryPlan) -> RecoveryPlan:
        """Or else every step would be measured with it. What a wide node gets round, more wide nodes may bring back."""
        if self._try(plan).quality.is_comfortable and (changed := self._with_other_options(plan, self.oracle.seen)):
            return changed
        found = mend_nodes(self.oracle, min(self.oracle.runs + _RUNS_FOR_FAULTY_NODES, self._most_runs), self._on_trial)
        if not found:
            return plan
        return dataclasses.replace(plan, case=on_all_samples(self.oracle, found.case), steps=found.steps)

    def _with_other_options(self, plan: RecoveryPlan, seen: Observation) -> RecoveryPlan | None:
        return with_other_options(self.oracle, plan, seen, swept_settings(self.oracle), can_widen=self._can_widen)

    def _candidates(self, best: RecoveryPlan) -> Iterator[RecoveryPlan]:
        """Those that meet the goal on the search's samples, the cheapest first."""
        if (best.steps or best.wide or best.settings) and self._try(best).quality.is_comfortable:
            yield best
        for cure in free_cures(self.oracle):
            if not (self._may_run() and (plan := cure(best))):
                continue
            before, quality = self._try(best).quality, self._try(plan, is_a_long_shot=True).quality
            is_a_gain = quality.error < _A_GAIN * before.error or (quality.is_comfortable and not before.is_comfortable)
            if is_a_gain and (plan.steps == best.steps or not self._proof.objection(plan.case.onnx)):
                best = plan
                if quality.is_comfortable:
                    yield best
        quality = self._try(best).quality
        is_only_healthy = not (quality.miss or quality.is_comfortable)
        if is_only_healthy and quality.damage <= _GOOD_ENOUGH_FOR_FREE:
            yield best
        yield from self._climb(best)
        if is_only_healthy and quality.damage > _GOOD_ENOUGH_FOR_FREE:
            yield best
        yield from self._wholly_wide(best)

    def _wholly_wide(self, base: RecoveryPlan) -> Iterator[RecoveryPlan]:
        for settings in wider_precisions(self.oracle):
            plan = RecoveryPlan(base.case, base.steps, settings)
            if self._may_run() and not self._try(plan).quality.miss:
                yield plan

    def _wholly_wide_for_less(self, mixed: RecoveryPlan) -> Repair | None:
        """By the compiler's estimate, changing between formats can cost more than the narrow layers save."""
        given, cycles = self.trail.builds[0].cycles, self._try(mixed).cycles
        if self._whole_was_refuted or not (mixed.wide and given and cycles and cycles > given):
            return None
        whole = next(self._wholly_wide(mixed), None)
        if not whole or (self._try(whole).cycles or math.inf) > cycles:
            return None
        signed, found = len(self._signed), self._confirmed(whole)
        del self._signed[signed:]  # A fault of that build says nothing about the mixed ones.
        self._whole_was_refuted = not found
        return found

    def _confirmed(self, plan: RecoveryPlan) -> Repair | None:
        if self._held_out:
            self._on_trial("the held-out samples")
            self.trail.held_out.append(build := self._trials.build(plan, self._held_out))
            if build.quality.miss:
                return None
        self._on_trial("all the samples")
        return self.prove(plan)

    def _round_the_fault(self, plan: RecoveryPlan, seen: Observation) -> Repair | None:
        self._on_trial("to get round a fault of the SDK")
        changed = self._with_other_options(plan, seen)
        if changed and (found := self._confirmed(changed)):
            return found
        rewritten = with_fault_rewritten(self.oracle, plan, seen, self._most_runs) if self._may_run() else None
        return self._confirmed(rewritten) if rewritten else None

    def _try(self, plan: RecoveryPlan, *, is_a_long_shot: bool = False) -> TrialBuild:
        self._on_trial(plan.text)
        build = self._trials.build(plan, self._search, is_a_long_shot=is_a_long_shot)
        if not any(build is earlier for earlier in self.trail.builds):
            self.trail.builds.append(build)
        return build

    def _may_run(self) -> bool:
        return self.oracle.runs < self._most_runs

    @cached_property
    def _in_float(self) -> Marks | None:
        return float_marks(self.oracle.checker, self._case)

    @property
    def _can_widen(self) -> bool:
        precision = self.oracle.seen.b.outcome.numerics.precision
        return bool(self._knobs.widen_nodes) and precision.coarser_than(self._knobs.widening.to)

    def _with_shared_scale_widened(self, plan: RecoveryPlan) -> RecoveryPlan:
        if not (shared := shared_output(self.oracle)):
            return plan
        self.trail.separate_outputs = with_separate_outputs(self.oracle, self._search.case, *shared)
        return dataclasses.replace(plan, wide=nodes_to_widen(self.oracle, shared[1])) if self._can_widen else plan

    def _climb(self, base: RecoveryPlan) -> Iterator[RecoveryPlan]:
        """The lowest rung that is good enough, and then ever higher ones."""
        ladder = self._ladder(base) if self._can_widen and self._may_run() else []
        tried: dict[int, Quality] = {}

        def is_enough(rung: int) -> bool:
            quality = tried[rung] = self._try(self._widened(base, ladder[rung])).quality
            is_last_affordable = rung + 1 == len(ladder) or ladder[rung + 1].work > AFFORDABLE
            return quality.is_comfortable or (not quality.miss and is_last_affordable)

        def affordable() -> list[int]:
            return [rung for rung, quality in tried.items() if not quality.miss and ladder[rung].work <= AFFORDABLE]

        def may_ask() -> bool:
            return self._may_run() and not (self.oracle.runs >= _RUNS_FOR_A_MARGIN and affordable())

        # It starts where the simulation expects enough, or else at the dearest rung that is affordable.
        likely = (
            at for at, rung in enumerate(ladder[:-1]) if rung.error <= COMFORTABLE or ladder[at + 1].work > AFFORDABLE
        )
        rung, stride = lowest(max(len(ladder) - 1, 0), next(likely, 0), is_enough, may_ask), 1
        if affordable() and not (rung in affordable() and tried[rung].is_comfortable):
            rung = min(affordable(), key=lambda at: tried[at].damage)  # More layers are not always better.
        while rung < len(ladder):
            if not self._try(plan := self._widened(base, ladder[rung])).quality.miss:
                yield plan
            if rung == len(ladder) - 1 or not self._may_run():
                return
            rung, stride = min(rung + stride, len(ladder) - 1), 2 * stride

    def _ladder(self, plan: RecoveryPlan) -> list[Rung]:
        self._on_trial("the simulation")
        given = self.oracle.seen.b.outcome
        try:
            return ladder_for(self.oracle.checker, plan.on(self._search.case), given.numerics, self._knobs.widening)
        except CaseError as error:
            self.trail.notes.append(f"No layer was widened: {error}")
            return []

    def _widened(self, base: RecoveryPlan, rung: Rung) -> RecoveryPlan:
        """An operator that B cannot build wide would spoil every higher rung, so it is found and left narrow."""
        operators = {node.output[0]: node.op_type for node in base.case.model.index.nodes}

        def with_only(kinds: Sequence[str]) -> RecoveryPlan:
            wide = {name for name in rung.nodes if operators.get(name, _INPUT) in kinds}
            return dataclasses.replace(base, wide=base.wide | wide)

        def breaks(kinds: list[str]) -> bool:
            return self._may_run() and math.isinf(self._try(with_only(kinds)).quality.error)

        kinds = sorted({operators.get(name, _INPUT) for name in rung.nodes}.difference(self._refused))
        while kinds and len(self._refused) < _MOST_OPERATORS_REFUSED and breaks(kinds):
            self._refused.append(kind := fewest(kinds, breaks, most=1)[0])
            self.trail.notes.append(f"Every {kind} is left as it was: B fails, or offloads less, with it widened.")
            kinds.remove(kind)
        return with_only(kinds)


def _is_sdk_fault(run: Checked) -> bool:
    return run.status.faulty and not run.verdict.misses_own_limit


def lowest(count: int, start: int, is_enough: Callable[[int], bool], may_ask: Callable[[], bool]) -> int:
    """The first of `count` rungs that is enough, or `count`: in growing strides from `start`, and then by halves."""
    too_low, enough, stride = -1, count, 1
    while enough - too_low > 1 and may_ask():
        if enough == count:
            rung = start if too_low < 0 else min(too_low + stride, count - 1)
        else:
            rung = max(enough - stride, (too_low + enough) // 2) if too_low < 0 else (too_low + enough) // 2
        too_low, enough = (too_low, rung) if is_enough(rung) else (rung, enough)
        stride *= 2
    return enough
