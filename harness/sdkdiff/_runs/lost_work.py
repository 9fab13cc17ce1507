"""What stands for a task that a cluster gave up on, so that one case does not cost the results of the others."""

import dataclasses

from sdkdiff._check.costs.records import CostComparison
from sdkdiff._core.errors import SetupError
from sdkdiff._runs.details import DetailWork
from sdkdiff._runs.measuring import CostWork
from sdkdiff._runs.records import CaseRecord, Detail
from sdkdiff._runs.steps import steps_of
from sdkdiff._runs.work import CaseDone, CaseWork, not_judged


def lost_result(task: object, reason: str) -> object:
    """Of the type that the task returns. Raises SetupError for one that is not about a case."""
    match task:
        case CaseWork():
            return CaseDone(not_judged(task.plan, task.position, task.ref, f"not judged: {reason}"), {}, {})
        case CostWork():
            return _not_measured(task, CostComparison(failure=f"costs were not measured: {reason}"))
        case DetailWork():
            return task.position, Detail(task.run.variant, task.run.side)
    raise SetupError(f"a toolchain could not be started: {reason}.")


def _not_measured(task: CostWork, costs: CostComparison) -> CaseRecord:
    runs = [
        dataclasses.replace(step.run, difference=step.difference.with_costs(costs)) if step.before else step.run
        for step in steps_of(task.record, task.plan.sides)
    ]
    return dataclasses.replace(task.record, runs=tuple(runs))
