"""The unit of work: one case on every toolchain of a plan. It needs nothing but its arguments, so it runs anywhere."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from sdkdiff._cases.case import Case, CaseRef, Recording
from sdkdiff._check.checked import NOT_ABOUT_THE_SDK, Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.pair import CaseRuns, run_case
from sdkdiff._check.reproduction import is_recorded_release, reproduction
from sdkdiff._check.root_cause import root_cause
from sdkdiff._check.sequences.stepping import cause_over_steps, steps_left_out
from sdkdiff._core.digest import code_digest, digest
from sdkdiff._core.errors import OUR_BUG, CaseError, SetupError, UsageError
from sdkdiff._core.outcome import Outcome, Sample
from sdkdiff._core.status import Status
from sdkdiff._graph.static import draws_random_numbers
from sdkdiff._runs.decision import RunStep, steps_of
from sdkdiff._runs.details import flipped_pictures, with_scenes
from sdkdiff._runs.folder import case_from_json, case_to_json, pack_outcome
from sdkdiff._runs.plan import Plan, Slot
from sdkdiff._runs.records import CaseRecord, Explained, RunRecord
from sdkdiff._toolchains.forms import takes_rewrites
from sdkdiff._toolchains.options import option_text
from sdkdiff._verdict import workers
from sdkdiff._verdict.layers import Layers
from sdkdiff._verdict.verdict import Verdict

_LOG = logging.getLogger(__name__)
_DIGEST_LENGTH = 32


@dataclass(frozen=True)
class CaseDone:
    record: CaseRecord
    files: Mapping[str, bytes]
    """Kept outcomes, by their path in the run folder."""
    sdk_versions: Mapping[int, str]


@dataclass(frozen=True)
class Given:
    """An outcome to be judged instead of run."""

    outcome: Outcome
    earlier: RunRecord | None = None
    """Its record in an earlier run, which has what only more runs could show again."""


@dataclass(frozen=True)
class CaseWork:
    plan: Plan
    position: int
    ref: CaseRef
    keep_all: bool = False
    explain: bool = False
    given: Mapping[tuple[str, int], Given] = field(default_factory=dict)
    """By variant and side."""
    strict: bool = False

    def __call__(self, checker: Checker) -> CaseDone:
        record = CaseRecord(self.position, self.ref.name, self.ref.argument, (), builtin=self.ref.builtin)
        try:
            return self._recall_or_run(checker, record)
        except SetupError:
            raise
        except UsageError as error:
            reason = str(error)
        except Exception as error:
            # It keeps its traceback and fails the run, but does not cost the results of all the other cases.
            _LOG.exception("%s was not judged; %s.", self.ref.name, OUR_BUG)
            reason = f"{type(error).__name__}: {error}; {OUR_BUG}"
        return CaseDone(not_judged(self.plan, self.position, self.ref, reason), {}, {})

    @property
    def _keeps_all(self) -> bool:
        """A toolchain that runs apart is compared with its neighbours by `merge`, from the outputs."""
        return self.keep_all or self.plan.is_apart

    def _recall_or_run(self, checker: Checker, record: CaseRecord) -> CaseDone:
        past = None if self._keeps_all or self.given else _PastPass(checker, self.plan, self.ref, self.strict)
        if past and (recalled := past.recall(self.position)):
            return CaseDone(recalled[0], {}, recalled[1])
        case = self.ref.load()
        done = dataclasses.replace(self, plan=self.plan.for_case(case.options))._run(checker, case, record)
        if past:
            past.remember(done.record, done.sdk_versions)
        return done

    def _run(self, checker: Checker, case: Case, record: CaseRecord) -> CaseDone:
        plan, made = self.plan, self._runs(checker, case)
        settled = made.with_layers if plan.is_apart else functools.partial(made.settled, strict=self.strict)
        rows = made.cores.map(settled, [[made.wholes[at] for at in row] for row in plan.rows])
        checks = list(itertools.chain.from_iterable(rows))
        files: dict[str, bytes] = {}
        runs = [
            self._record(checker, slot, checked, made.case, files)
            for slot, checked in zip(plan.slots, checks, strict=True)
        ]
        index = case.model.index
        record = dataclasses.replace(
            record,
            runs=tuple(runs),
            digest=case.run_digest,
            description=case.description,
            tags=case.tags,
            takes_flags=self.ref.takes_flags,
            idle_shapes=case.idle_shapes,
            notes=(
                *made.case.notes,
                *(() if made.stepped else steps_left_out(case)),
                *plan.unused_options(case.options),
            ),
            options=case.options,
            samples=made.numbers,
            operators={index.labels[at]: index.nodes[at].op_type for at in index.live_nodes},
        )
        if case.recording:
            record = self._with_reproductions(checker, case.recording, made, record, checks)
        if marks := next((checked.marks for checked in made.wholes if checked.marks), None):
            record = dataclasses.replace(
                record,
                metric=marks.metric,
                float_score=made.float_score,
                pictures=flipped_pictures(case.flattened, runs),
            )
        record = with_scenes(
            checker, dataclasses.replace(made.case, task=case.task) if made.numbers else made.case, record, checks
        )
        if not self.ref.builtin:
            record = dataclasses.replace(record, runs=tuple(self._with_root_causes(checker, made, record, checks)))
        if self.explain:
            troubles = [step for step in steps_of(record, self.plan.sides) if step.trouble]
            record = dataclasses.replace(record, explained=tuple(self._explain(checker, case, s) for s in troubles))
        versions = {
            slot.side: each.outcome.sdk_version for slot, each in zip(plan.distinct_slots, made.wholes, strict=True)
        }
        return CaseDone(record, files, versions)

    def _with_reproductions(
        self, checker: Checker, recording: Recording, made: CaseRuns, record: CaseRecord, checks: Sequence[Checked]
    ) -> CaseRecord:
        runs = []
        for step, checked in zip(steps_of(record, self.plan.sides), checks, strict=True):
            run, given = step.run, self.given.get((step.run.variant, step.run.side))
            if given and given.earlier:
                run = dataclasses.replace(run, reproduction=given.earlier.reproduction)
            elif is_recorded_release(recording, checked, is_first=run.side == 0):
                run = dataclasses.replace(run, reproduction=reproduction(checker, recording, made, checked))
            runs.append(run)
        release = "@".join(filter(None, (recording.toolchain, recording.release)))
        if recording.replaced_by:
            unproved = f"{recording.replaced_by} makes it another"
        elif not any(recording.outputs.values()):
            unproved = "your run got no outputs to hold it to"
        elif draws_random_numbers(made.case.model.index):
            unproved = "the model draws random numbers"
        else:
            unproved = f"it was recorded on {release}, which is not in this run"
        return dataclasses.replace(record, runs=tuple(runs), unproved=unproved, not_replayed=recording.not_replayed)

    def _with_root_causes(
        self, checker: Checker, made: CaseRuns, record: CaseRecord, checks: Sequence[Checked]
    ) -> Iterator[RunRecord]:
        """Of the runs that are already wrong, or that `merge` may find to be."""
        for step, checked in zip(steps_of(record, self.plan.sides), checks, strict=True):
            may_be = self.plan.is_apart and not checked.verdict.is_right and checked.status is not Status.BROKEN
            given = self.given.get((step.run.variant, step.run.side))
            if not (step.is_already_wrong or may_be):
                yield step.run
            elif given and given.earlier and given.earlier.root_cause:
                yield dataclasses.replace(step.run, root_cause=given.earlier.root_cause)
            elif made.stepped and made.stepped.is_right_in_one_step(checked):
                yield dataclasses.replace(step.run, root_cause=cause_over_steps(checked))
            else:
                found = root_cause(checker, made.case, checked, functools.partial(made.layers_of, checked))
                yield dataclasses.replace(step.run, root_cause=found)

    def _runs(self, checker: Checker, case: Case) -> CaseRuns:
        slots, rows = self.plan.distinct_slots, self.plan.rows
        toolchains = [slot.swept for slot in slots]
        if self.given or self.plan.is_apart:  # Their outputs are compared whole, so no sample can be left out.
            return run_case(
                checker, case, toolchains, rows, fetch=lambda at, held: self._whole(checker, slots[at], held)
            )
        return run_case(checker, case, toolchains, rows)

    def _whole(self, checker: Checker, slot: Slot, case: Case) -> Checked:
        given = self.given.get((slot.variant, slot.side))
        if given is None:
            return checker.whole(slot.swept, case)
        checked, earlier = checker.judged(slot.swept, case, given.outcome), given.earlier
        if earlier is None:
            return checked
        flaky = earlier.status is Status.FLAKY and checked.status is not Status.BROKEN
        layers = earlier.layers or Layers(obstacle="the run that is judged again had no need to")
        verdict = earlier.verdict if flaky else checked.verdict
        return dataclasses.replace(checked, verdict=verdict, layers=layers, cache_key=earlier.cache_key)

    def _record(self, checker: Checker, slot: Slot, checked: Checked, case: Case, files: dict[str, bytes]) -> RunRecord:
        outcome, outcome_file = checked.outcome, ""
        if self._keeps_all or not checked.verdict.is_right or (checked.difference and checked.difference.losses):
            outcome_file = f"outcomes/{digest(case.name, slot.side, slot.swept.name)[:16]}.npz"
            if outcome_file not in files:
                files[outcome_file] = pack_outcome(
                    outcome, _expected(checker, case) if outcome.outputs else (), checked.marks
                )
        options = slot.swept.pinned.items()
        return RunRecord(
            variant=slot.variant,
            side=slot.side,
            verdict=checked.verdict,
            stage=outcome.failure.stage if outcome.failure else "",
            precision=str(outcome.numerics.precision),
            options={key: option_text(value) for key, value in options if key not in NOT_ABOUT_THE_SDK},
            placement=outcome.placement,
            facts=outcome.facts,
            notes=(*outcome.notes, *slot.swept.unused),
            cache_key=checked.cache_key,
            outcome_file=outcome_file,
            cached=checked.cached,
            outputs_digest=outcome.outputs_digest[:_DIGEST_LENGTH] if outcome.outputs else "",
            offload=checked.offload,
            layers=checked.layers,
            difference=checked.difference,
            score=checked.marks.score if checked.marks else None,
            setup=checked.setup,
            rewritable=takes_rewrites(slot.swept, case),
        )

    def _explain(self, checker: Checker, case: Case, step: RunStep) -> Explained:
        from sdkdiff._diagnose.explain import QUICK, explain_failure
        from sdkdiff._repair.ranking import ranked_repair

        variant, side = step.run.variant, step.run.side
        before = self.plan.swept(variant, step.before.side) if step.before else None
        try:
            oracle = Oracle(checker, observe(checker, before, self.plan.swept(variant, side), case, confirm=False))
            found = explain_failure(oracle, QUICK)
            ranked = ranked_repair(oracle, found)
        except UsageError as error:
            return Explained(variant, side, f"not explained: {error}")
        repair = ", ".join(ranked.repair.rewrites) if ranked else ""
        return Explained(variant, side, found.cause, tuple(found.nodes), found.pattern, found.workaround, repair)


def not_judged(plan: Plan, position: int, ref: CaseRef, reason: str) -> CaseRecord:
    runs = tuple(RunRecord(slot.variant, slot.side, Verdict(Status.BROKEN, reason)) for slot in plan.slots)
    return CaseRecord(position, ref.name, ref.argument, runs, builtin=ref.builtin)


def _expected(checker: Checker, case: Case) -> tuple[Sample, ...]:
    try:
        return checker.reference.outputs(case)
    except CaseError:
        return ()


class _PastPass:
    """The cache's note that a case passed everywhere, so that while nothing changes it need not even be read."""

    def __init__(self, checker: Checker, plan: Plan, ref: CaseRef, strict: bool) -> None:
        self._cache = checker.cache
        self._outcomes = checker.outcomes
        self._ref = ref
        rules = _rules(checker, plan) if ref.fingerprint else None
        self._content = ref.fingerprint() if rules and ref.fingerprint else None
        self._key = self._content and digest(f"passed {rules} {self._content.digest} {strict}")

    def recall(self, position: int) -> tuple[CaseRecord, dict[int, str]] | None:
        """The record, and the version that each side's SDK reported."""
        stored = self._cache.get(self._key) if self._key else None
        if stored is None:
            return None
        record = dataclasses.replace(case_from_json(stored["record"]), position=position, argument=self._ref.argument)
        if any(self._outcomes.distrusted(run.cache_key) for run in record.runs):
            return None
        return record, dict(stored["versions"])

    def remember(self, record: CaseRecord, versions: Mapping[int, str]) -> None:
        if not (self._key and all(run.cache_key and not (run.faults or run.verdict.lost) for run in record.runs)):
            return
        if self._content and self._content.still_holds():  # Or else its files changed while it ran.
            runs = tuple(dataclasses.replace(run, cached=True) for run in record.runs)
            text = case_to_json(dataclasses.replace(record, runs=runs))
            self._cache.put(self._key, {"record": text, "versions": list(versions.items())})


def _rules(checker: Checker, plan: Plan) -> str | None:
    """All that decides a record besides the case. None if that cannot be known."""
    settings, policy = checker.settings, checker.settings.policy
    if not checker.cache.enabled or settings.repeat > 1:
        return None
    toolchains = [*(slot.swept for slot in plan.slots), *filter(None, [policy.reference])]
    identities = [checker.runner.identity(toolchain) for toolchain in toolchains]
    slots = [(slot.variant, slot.side, plan.sides[slot.side].group, slot.swept.unused) for slot in plan.slots]
    rules = (identities, slots, policy.exact, sorted(policy.tolerances.items()), settings.timeout, _own_code())
    return repr(rules) if all(identities) else None


@functools.cache
def _own_code() -> str:
    return digest(workers.identity(), version("numpy"), code_digest("_cases", "_check", "_core", "_runs"))
