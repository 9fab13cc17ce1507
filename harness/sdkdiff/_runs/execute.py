"""Carrying out a plan."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._cases.discover import find_cases
from sdkdiff._check.asked import check_tolerances, checker_settings, cost_limits
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.progress import activity
from sdkdiff._core.settings import INPUTS, RULES, UserSettings
from sdkdiff._graph.model import Model
from sdkdiff._runs.causes import worth_drawing
from sdkdiff._runs.decision import RunStep
from sdkdiff._runs.details import DetailWork
from sdkdiff._runs.executors import Executor
from sdkdiff._runs.known import KnownIssues
from sdkdiff._runs.measuring import CostWork, check_measurable, pairs_per_case
from sdkdiff._runs.merge import content_digest
from sdkdiff._runs.plan import Plan
from sdkdiff._runs.records import CaseRecord, Header
from sdkdiff._runs.run import Run, with_scores_tested_together
from sdkdiff._runs.work import CaseWork, Given, not_judged
from sdkdiff._toolchains import recorded
from sdkdiff._toolchains.pool import PoolClosed
from sdkdiff._toolchains.toolchain import Toolchain

INTERRUPTED = "it was interrupted"

GivenOutcomes = Callable[[CaseRef], Mapping[tuple[str, int], Given]]


@dataclass(frozen=True)
class RunRequest:
    """Everything that the user asked of a run."""

    plan: Plan
    asked: UserSettings = field(default_factory=UserSettings)
    given: GivenOutcomes | None = None
    """Supplies every outcome, so that no toolchain runs."""
    lost: Mapping[str, tuple[int, CaseRef]] = field(default_factory=dict)
    """By name, the position and stand-in of each case that must be in the run even if it is not found."""
    run_id: str = ""
    replaces: str = ""

    @functools.cached_property
    def settings(self) -> Settings:
        return checker_settings(self.asked)

    @functools.cached_property
    def known(self) -> KnownIssues:
        return KnownIssues(self.asked.known)

    @functools.cached_property
    def cost_limits(self) -> CostLimits | None:
        return cost_limits(self.asked)

    @functools.cached_property
    def refs(self) -> list[CaseRef]:
        refs = find_cases(self.asked.cases, self.asked)
        found = {ref.name for ref in refs}
        for position, stand_in in (place for name, place in self.lost.items() if name not in found):
            refs.insert(position, stand_in)
        return refs


def execute(request: RunRequest, executor: Executor, folder: Path | None) -> Run:
    """Run every case. With a `folder`, the outcomes worth keeping go there, and failures get their details.

    After Ctrl-C or the time limit it returns what has finished, and the header says so.
    """
    request.known.check_options(request.plan)
    check_tolerances(request.asked, request.refs)
    if request.cost_limits:
        check_measurable(request.plan)
    header = _header(request)
    refs = {position: ref for position, ref in enumerate(request.refs) if request.plan.takes(position)}
    cases: dict[int, CaseRecord] = {}
    versions: dict[int, str] = {}

    def so_far(stopped: str = "") -> Run:
        tables = {repr(case.options): case.options for case in cases.values() if case.digest} or {"": {}}
        plans = [request.plan.for_case(each) for _, each in sorted(tables.items())]
        sides = [
            dataclasses.replace(
                side,
                sdk_version=versions.get(at, ""),
                choices=tuple(dict.fromkeys(choice for plan in plans for choice in plan.sides[at].choices)),
            )
            for at, side in enumerate(header.sides)
        ]
        unfinished = f"not finished: {stopped}"
        records = [cases.get(at) or not_judged(request.plan, at, ref, unfinished) for at, ref in refs.items()]
        return Run(
            dataclasses.replace(header, sides=tuple(sides), stopped=stopped), with_scores_tested_together(records)
        )

    try:
        if request.given is None:
            _prepare(request, executor)
        with activity("Running", total=len(refs)) as update:
            update(0, f"0 of {len(refs)} cases")
            for done in executor.results(_case_work(request, *item, executor.remote) for item in refs.items()):
                versions.update({side: found for side, found in done.sdk_versions.items() if found})
                for name, content in done.files.items() if folder else ():
                    assert folder
                    (folder / name).parent.mkdir(exist_ok=True)
                    (folder / name).write_bytes(content)
                cases[done.record.position] = request.known.applied_to(done.record, request.plan)
                update(len(cases), f"{len(cases)} of {len(refs)} cases")
        if request.cost_limits:
            _add_costs(cases, request, request.cost_limits, executor)
        run = so_far()
        if not folder or not (steps := list(worth_drawing(run))):
            return run
        with contextlib.suppress(PoolClosed):  # Every verdict is in, and only pictures would be missing.
            _add_details(cases, steps, request, executor, folder)
    except KeyboardInterrupt:
        return so_far(INTERRUPTED)
    except PoolClosed:
        return so_far(f"the time limit of {request.settings.time_limit:g} s was reached")
    return so_far()


def _header(request: RunRequest) -> Header:
    plan, policy = request.plan, request.settings.policy
    variants = tuple(tuple(variant.name for variant in group.variants) for group in plan.groups)
    own = f"onnxruntime {version('onnxruntime')}, unoptimised, or LiteRT's reference kernels for a .tflite model"
    reference = policy.reference.label if policy.reference else own
    names = [ref.name for ref in request.refs]
    is_part = plan.shard[1] > 1 or plan.only is not None
    toolchains = [toolchain for group in plan.groups for toolchain in group.toolchains]
    rules = (reference, policy.exact, policy.tolerances, request.asked.strict)
    costs = request.cost_limits
    limits = {str(cost): ratio for cost, ratio in costs.ratios.items()} if costs else None
    return Header(
        sides=plan.sides,
        variants=variants,
        case_count=len(names),
        plan_digest=digest(plan.sides, variants, names, *rules, limits),
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        sdkdiff_version=version("sdkdiff"),
        reference=reference,
        cpu=cpu_description(),
        shard=plan.shard,
        only=plan.only,
        strict=request.asked.strict,
        known_file=str(request.asked.known or ""),
        case_arguments=request.asked.cases,
        input_flags=request.asked.as_flags(INPUTS),
        repeat_flags=request.asked.words(INPUTS, RULES),
        content_digest=content_digest(request.refs, toolchains) if is_part else "",
        run_id=request.run_id,
        replaces=request.replaces,
        cost_limits=limits,
    )


def _prepare(request: RunRequest, executor: Executor) -> None:
    """Install and start every toolchain first, so that a set-up fault is one line and not a thousand rows."""
    toolchains = {slot.side: slot.swept for slot in request.plan.slots}
    tasks = []
    for toolchain in filter(None, (*toolchains.values(), request.settings.policy.reference)):
        if recorded.is_recorded(toolchain):
            recorded.check_folder(toolchain)
        else:
            tasks.append(functools.partial(_prepare_one, toolchain))
    list(executor.results(tasks))


def _prepare_one(toolchain: Toolchain, checker: Checker) -> None:
    checker.runner.prepare(toolchain)


def _case_work(request: RunRequest, position: int, ref: CaseRef, remote: bool) -> CaseWork:
    given = dict(request.given(ref)) if request.given else {}
    if remote:
        ref, case = _portable(ref)
        for slot in request.plan.slots:
            if case and recorded.is_recorded(slot.swept):
                given[slot.variant, slot.side] = Given(recorded.read_outcome(slot.swept, case))
    asked = request.asked
    return CaseWork(request.plan, position, ref, asked.keep_tensors, asked.explain, given, asked.strict)


def _portable(ref: CaseRef) -> tuple[CaseRef, Case | None]:
    """The case read into memory, for a machine that does not have its files."""
    try:
        case = ref.load().without_files()
    except UsageError as error:
        return dataclasses.replace(ref, load=functools.partial(_loaded, CaseError(str(error))), fingerprint=None), None
    source = case.source_model
    source = source.in_memory() if isinstance(source, Model) else source
    in_memory = dataclasses.replace(case, model=case.model.in_memory(), source_model=source)
    return dataclasses.replace(ref, load=functools.partial(_loaded, in_memory), fingerprint=None), case


def _chosen(ref: CaseRef, numbers: Sequence[int]) -> Case:
    return dataclasses.replace(ref.load().with_samples(numbers), labels=None, task={})


def _loaded(case: Case | CaseError) -> Case:
    if isinstance(case, CaseError):
        raise case
    return case


def _add_costs(cases: dict[int, CaseRecord], request: RunRequest, limits: CostLimits, executor: Executor) -> None:
    pairs = len(request.refs) * pairs_per_case(request.plan)
    with activity("Measuring", total=len(cases)) as update:
        for count, position in enumerate(sorted(cases), start=1):
            ref = _portable(request.refs[position])[0] if executor.remote else request.refs[position]
            # One task at a time, so that nothing else of ours is running.
            work = CostWork(request.plan, ref, cases[position], limits, pairs, request.asked.explain)
            (cases[position],) = executor.results([work])
            update(count, f"{count} of {len(cases)} cases")


def _add_details(
    cases: dict[int, CaseRecord], steps: Sequence[RunStep], request: RunRequest, executor: Executor, folder: Path
) -> None:
    def tasks() -> Iterator[DetailWork]:
        for step in steps:
            ref = request.refs[step.case.position]
            if numbers := step.case.samples:
                ref = dataclasses.replace(ref, load=functools.partial(_chosen, ref, numbers))
            ref = _portable(ref)[0] if executor.remote else ref
            yield DetailWork.of(step, ref, folder, request.plan if request.given is None else None)

    with activity("Drawing the failures", total=len(steps)) as update:
        for count, (position, detail) in enumerate(executor.results(tasks()), start=1):
            details = sorted((*cases[position].details, detail), key=lambda item: (item.variant, item.side))
            cases[position] = dataclasses.replace(cases[position], details=tuple(details))
            update(count, f"{count} of {len(steps)}")
