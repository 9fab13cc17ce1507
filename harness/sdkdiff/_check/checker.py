"""Running a case on one toolchain and judging it whole, with the cache and the confirmation of failures."""

import copy
import dataclasses
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Self, TypeVar

from sdkdiff._cases.case import Case
from sdkdiff._cases.sample_set import is_long, size_of
from sdkdiff._check.checked import Checked, Setup
from sdkdiff._check.failure import gravity_of
from sdkdiff._check.offload import offload_of
from sdkdiff._check.scoring import Scores
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import UsageError
from sdkdiff._core.machine import default_jobs
from sdkdiff._core.numerics import RangeRule
from sdkdiff._core.outcome import Outcome, Sample, outcome_from_data, outcome_to_data
from sdkdiff._core.progress import stage
from sdkdiff._core.status import Status
from sdkdiff._core.threads import Cores
from sdkdiff._toolchains.forms import converter_for
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT, Runner
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.judge import Judge
from sdkdiff._verdict.reference import NoReference
from sdkdiff._verdict.verdict import Policy, Symptom, Verdict

_REPEATS_ONCE_DISTRUSTED = 4
_LARGE_MODEL_BYTES = 1 << 20
_LARGE_MODEL_NODES = 100
_WORTH_CACHING_PER_SECOND = 16 << 20
"""In bytes. Activations that come faster would fill the cache, and save next to no time."""
_ONE_AT_A_TIME_BYTES = 128 << 20
"""Each toolchain takes some times the size of its model, so a larger one is loaded by one at a time."""
_SESSIONS = 4
"""In one process. Three failures in a row after the first are seldom chance."""
_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Stored:
    outcome: Outcome
    confirmed: bool = False
    """A second run, in a fresh process, had the same status."""


class OutcomeCache:
    """An empty key stands for an outcome that may not be cached."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def get(self, key: str) -> Stored | None:
        stored = self._cache.get(key) if key else None
        return Stored(outcome_from_data(stored["outcome"]), stored["confirmed"]) if stored else None

    def put(self, key: str, stored: Stored) -> None:
        failure = stored.outcome.failure
        if key and not (failure and failure.transient):
            self._cache.put(key, {"outcome": outcome_to_data(stored.outcome), "confirmed": stored.confirmed})

    def distrust(self, key: str, reason: str) -> None:
        """From now on this case is run every time, so that a lucky pass is not served for ever."""
        if key:
            self._cache.put(f"{key}.distrusted", reason)
            self._cache.drop(key)

    def distrusted(self, key: str) -> str:
        """The failure that was seen, or nothing."""
        return str((key and self._cache.get(f"{key}.distrusted")) or "")


@dataclass(frozen=True)
class Settings:
    timeout: float = DEFAULT_TIMEOUT
    use_cache: bool = True
    repeat: int = 1
    """Run every case this many times, to find toolchains that fail only now and then."""
    policy: Policy = field(default_factory=Policy)
    jobs: int | None = None
    """None for one on each core."""
    time_limit: float | None = None
    """In seconds, for all the work. After it, whatever needs a worker raises PoolClosed."""

    def __post_init__(self) -> None:
        if self.time_limit is not None and not 0 < self.time_limit < threading.TIMEOUT_MAX:
            raise UsageError(f"the time limit must be a positive number of seconds, not {self.time_limit:g}.")


class Checker:
    """Use it as a context manager. Safe to share between threads."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.cache = Cache.in_home() if self.settings.use_cache else Cache(None)
        self.outcomes = OutcomeCache(self.cache)
        self.runner = Runner(self.settings.timeout, self.cache)
        self.judge = Judge(self.runner, self.cache, self.settings.policy)
        self.reference = self.judge.reference
        self._float_scores: weakref.WeakKeyDictionary[Case, Scores] = weakref.WeakKeyDictionary()
        self._latest: dict[Hashable, Any] = {}
        self.cores = Cores(self.settings.jobs or default_jobs())
        self._timer = threading.Timer(self.settings.time_limit or 0, self.runner.close)
        if self.settings.time_limit:
            self._timer.daemon = True
            self._timer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._timer.cancel()
        self.runner.close()
        self.cache.prune()

    def with_policy(self, policy: Policy) -> "Checker":
        """A view that judges by other rules. It shares this checker's workers, so close only the original."""
        view = copy.copy(self)
        view.settings = dataclasses.replace(self.settings, policy=policy)
        view.judge = self.judge.with_policy(policy)
        view.reference = view.judge.reference
        view._float_scores = weakref.WeakKeyDictionary()
        return view

    def latest(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        """Kept until another is asked for, since a search asks about one case again and again."""
        made: _Made = self._latest.get(key) or make()
        self._latest.clear()
        self._latest[key] = made
        return made

    def cores_for(self, case: Case, toolchains: Iterable[Toolchain]) -> Cores:
        """Those that the parts of this case may be spread over.

        A small case is done before another worker has started. And one board may be behind both sides, so the user's
        own programs and drivers run side by side only if `--jobs` says so.
        """
        if case.model.size > _ONE_AT_A_TIME_BYTES:
            return Cores()
        is_large = case.model.size > _LARGE_MODEL_BYTES or len(case.model.index.nodes) > _LARGE_MODEL_NODES
        if (is_large or is_long(case.inputs)) and (
            self.settings.jobs or all(each.emulated or _is_installed(each) for each in toolchains)
        ):
            return self.cores
        return Cores()

    def judged(self, toolchain: Toolchain, case: Case, outcome: Outcome) -> Checked:
        """An outcome that was had elsewhere, judged whole."""
        checked = Checked(
            toolchain=toolchain,
            outcome=outcome,
            verdict=self.judge.judge(case, outcome),
            setup=Setup.of(toolchain, case, outcome),
            offload=offload_of(toolchain, case, outcome),
        )
        if not (outcome.outputs and (case.labels or case.task)):
            return checked
        scores = Scores(self.runner, case)
        scores.mark(range(len(case.inputs)), outcome.outputs)
        scores.score_task(outcome.outputs, self._right(case))
        return scores.applied_to(checked, self.float_scores(case))

    def float_scores(self, case: Case) -> Scores:
        """The reference's, on the case's labels."""
        if case not in self._float_scores:
            scores = Scores(self.runner, dataclasses.replace(case))  # A copy, or it would keep its own key alive.
            scores.mark(range(len(case.inputs)), self._right(case) if case.labels else ())
            self._float_scores[case] = scores
        return self._float_scores[case]

    def _right(self, case: Case) -> Sequence[Sample]:
        try:
            return self.reference.outputs(case)
        except NoReference:
            return ()

    def whole(self, toolchain: Toolchain, case: Case, *, confirm: bool = True, ran: Outcome | None = None) -> Checked:
        """One run, judged by the model's outputs alone. `ran` is its outcome, if it has been made already.

        Raises SetupError if the toolchain cannot be installed or started; all else is in the result. Searches turn
        `confirm` off, so that one check is one run.
        """
        key = self._key(toolchain, case)
        if seen := self.outcomes.distrusted(key):
            repeats = max(self.settings.repeat - 1, _REPEATS_ONCE_DISTRUSTED)
            result = self._run(toolchain, case, None, repeats, confirm, ran)
            note = f"an earlier run failed, so it is never cached: {seen}"
            return dataclasses.replace(result, verdict=result.verdict.noted(note)) if result.status.passing else result
        stored, repeats = self.outcomes.get(key), self.settings.repeat - 1
        is_stale = stored and ran and _gist(ran) != _gist(stored.outcome)
        result = self._run(toolchain, case, None if repeats or is_stale else stored, repeats, confirm, ran)
        if result.cached:
            return dataclasses.replace(result, cache_key=key)
        refutes = stored and result.status.faulty and self.judge.judge(case, stored.outcome).status.passing
        # Under --repeat, a pass may also be remembered by a run that has outlived its outcome in the cache.
        if result.status is Status.FLAKY or refutes or (repeats and result.status.faulty and not stored):
            self.outcomes.distrust(key, result.verdict.reason)
            return result
        if result.status is not Status.BROKEN or result.verdict.unvouched:
            self.outcomes.put(key, Stored(result.outcome, confirmed=result.runs > 1))
        return dataclasses.replace(result, cache_key=key)

    def _run(
        self, toolchain: Toolchain, case: Case, stored: Stored | None, repeats: int, confirm: bool, ran: Outcome | None
    ) -> Checked:
        def judged(outcome: Outcome) -> Checked:
            run = self._with_clipping_excused(self.judged(toolchain, case, outcome), case)
            return self._with_converter_blamed(run, case)

        with stage(f"{case.name} on {toolchain.label}: compiling and running"):
            outcome = stored.outcome if stored else ran or self.runner.run(toolchain, case)
        first = judged(outcome)
        # Recorded outputs cannot be run again, and the emulator gives the same bits every time.
        if first.status.faulty and not ((stored and stored.confirmed) or is_recorded(toolchain) or toolchain.emulated):
            repeats = max(repeats, 1)
            if not stored:
                self.runner.retire(toolchain)
        if confirm and repeats:
            with stage(f"{case.name} on {toolchain.label}: running it again"):
                return _repeated(self.runner, first, case, repeats, judged)
        return dataclasses.replace(first, cached=stored is not None)

    def _with_clipping_excused(self, run: Checked, case: Case) -> Checked:
        """What is right once calibration clips nothing is no fault of the SDK's. It is still held to A's error."""
        verdict, unclipped = run.verdict, _unclipped(run)
        if verdict.symptom is not Symptom.VALUES or unclipped is run.toolchain:
            return run
        if not self.whole(unclipped, case, confirm=False).status.passing:
            return run
        reason = f"its calibration clips: {verdict.reason}, and not on {unclipped.label}"
        outputs = {name: dataclasses.replace(output, symptom=None) for name, output in verdict.outputs.items()}
        excused = dataclasses.replace(
            verdict, status=Status.INCONCLUSIVE, reason=reason, symptom=None, outputs=outputs, wrong_samples=0
        )
        return dataclasses.replace(run, verdict=excused)

    def _with_converter_blamed(self, run: Checked, case: Case) -> Checked:
        """A file that is wrong on LiteRT's plainest kernels too says nothing of the toolchain that was given it."""
        if not (run.status.faulty and (converter := converter_for(run.toolchain, case))):
            return run
        if not (alone := self.on_plain_kernels(converter, case)).status.faulty:
            return run
        reason = f"the conversion by {converter.base} is at fault, not {run.toolchain.base}: {alone.verdict.reason}"
        return dataclasses.replace(run, verdict=Verdict(Status.BROKEN, reason, model_at_fault=True))

    def on_plain_kernels(self, converter: Toolchain, case: Case) -> Checked:
        """The plainest lack some operators."""
        run = self.whole(converter.with_options({"kernels": "reference"}), case, confirm=False)
        is_refused = run.status is Status.UNSUPPORTED
        return self.whole(converter.with_options({"kernels": "builtin"}), case, confirm=False) if is_refused else run

    def _key(self, toolchain: Toolchain, case: Case) -> str:
        identity = self.runner.identity(toolchain) if self.cache.enabled else None
        return digest(f"outcome {identity} {case.run_digest}") if identity else ""

    def run_part(self, whole: Checked, subgraphs: Case) -> Outcome:
        """Subgraphs of a model, on the toolchain that ran it whole. They are cached if that run is.

        Their inputs can be gigabytes, so those are digested only to keep an outcome or to find one that was kept.
        """
        toolchain = _widened_as_the_whole(_unclipped(whole), whole.outcome, subgraphs)
        fed = dataclasses.replace(subgraphs, calibration=({},))  # Their inputs are their calibration samples too.
        mark = whole.cache_key and f"{self._key(toolchain, dataclasses.replace(fed, inputs=({},)))}.kept"
        was_kept = mark and self.settings.repeat == 1 and self.cache.get(mark)
        if was_kept and (stored := self.outcomes.get(self._key(toolchain, fed))):
            return stored.outcome
        start = time.monotonic()
        outcome = self.runner.run(toolchain, subgraphs)
        if not mark or size_of(outcome.outputs) > _WORTH_CACHING_PER_SECOND * max(time.monotonic() - start, 1):
            return outcome
        if not outcome.failure or outcome.failure.status is Status.UNSUPPORTED:  # Nothing confirms any other failure.
            self.outcomes.put(self._key(toolchain, fed), Stored(outcome))
            self.cache.put(mark, True)
        return outcome


def _unclipped(run: Checked) -> Toolchain:
    options = run.toolchain.profile.diagnosis.unclipped
    clips = RangeRule.PERCENTILE in run.outcome.numerics.ranges
    is_set = all(run.toolchain.options.get(name) == value for name, value in options.items())
    return run.toolchain.with_options(options) if clips and not is_set else run.toolchain


def _widened_as_the_whole(toolchain: Toolchain, whole: Outcome, subgraphs: Case) -> Toolchain:
    """An SDK that chooses for itself which layers to widen would choose others in a subgraph."""
    option, index = toolchain.profile.diagnosis.widen_nodes, subgraphs.model.index
    if not (option and whole.widened):
        return toolchain
    nodes = (node for node, label in zip(index.nodes, index.labels, strict=True) if label in whole.widened)
    # With none of them in it, the list must still be there to overrule the SDK.
    return toolchain.with_options({option: [name for node in nodes for name in node.output] or whole.widened[:1]})


def _gist(outcome: Outcome) -> tuple[object, str]:
    return outcome.failure, outcome.outputs_digest


def _is_installed(toolchain: Toolchain) -> bool:
    """By sdkdiff, to run on this machine's CPU."""
    profile = toolchain.profile
    is_own = profile.driver.endswith(".py") or not {"python", "image", "provider"}.isdisjoint(toolchain.pinned)
    return bool(profile.install) and not is_own


def _repeated(
    runner: Runner, first: Checked, case: Case, repeats: int, judged: Callable[[Outcome], Checked]
) -> Checked:
    """A failure once seen is never forgotten. Each repeat has its own process, since a case can damage the heap."""
    toolchain = first.toolchain
    tries = [first, *(judged(runner.run(toolchain, case, fresh=True)) for _ in range(repeats))]
    fresh_ones_pass = all(each.status.passing for each in tries if each.outcome.fresh)
    cause = ""
    # Several repeats that were asked for also look for state that outlives a session.
    if fresh_ones_pass and (first.status.faulty or repeats > 1) and not toolchain.profile.isolated:
        one_process = list(map(judged, runner.sessions(toolchain, case, _SESSIONS)))
        if one_process[0].status.passing and all(each.status.faulty for each in one_process[1:]):
            cause = "it is right only in a process's first session"
        elif all(each.status.passing for each in one_process):
            cause = "it failed only in a process that had run other models"
        tries += one_process
    return dataclasses.replace(_together(tries, cause), runs=len(tries))


def _together(tries: Sequence[Checked], cause: str) -> Checked:
    answered = [each for each in tries if each.status is not Status.BROKEN]
    failures = [each for each in answered if not each.status.passing]
    if not failures:
        return next((each for each in tries if each.status is Status.BROKEN), tries[0])
    gravest = max(failures, key=lambda each: (gravity_of(each.verdict, each.outcome), each.outcome.fresh))
    if all(each.status is gravest.status for each in answered):
        return gravest
    seen = ", ".join(f"{count} x {status}" for status, count in Counter(each.status for each in answered).items())
    reason = f"{cause or 'repeated runs disagree'} ({seen}): {gravest.verdict.reason}"
    passes = len(failures) < len(answered)
    verdict = dataclasses.replace(gravest.verdict, status=Status.FLAKY, reason=reason, sometimes_passes=passes)
    best = next((each for each in answered if each.status.passing), None)
    return dataclasses.replace(gravest, verdict=verdict, at_its_best=best)
