"""The second phase of a run: the costs of each case that ran on both sides, one case at a time."""

import dataclasses
import logging
from dataclasses import dataclass

from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.measure import measure, with_few_samples
from sdkdiff._check.costs.records import CostComparison
from sdkdiff._check.observation import observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import OUR_BUG, UsageError
from sdkdiff._runs.decision import RunStep, steps_of
from sdkdiff._runs.plan import Plan
from sdkdiff._runs.records import CaseRecord, Explained, RunRecord
from sdkdiff._toolchains.sweeps import Variant

_LOG = logging.getLogger(__name__)
_RUNS_TO_EXPLAIN = 30


def check_measurable(plan: Plan) -> None:
    if plan.only is not None:
        raise UsageError(
            "costs are measured side by side, so --only cannot measure them. Split the run with --shard instead."
        )
    if all(len(group.toolchains) == 1 for group in plan.groups):
        raise UsageError("costs are compared between two toolchains. Name another, or the same one twice.")


def pairs_per_case(plan: Plan) -> int:
    return sum((len(group.toolchains) - 1) * len(group.variants) for group in plan.groups)


@dataclass(frozen=True)
class CostWork:
    """Like CaseWork, it runs anywhere. Nothing that it finds is cached."""

    plan: Plan
    ref: CaseRef
    record: CaseRecord
    limits: CostLimits
    pairs_in_run: int
    explain: bool = False

    def __call__(self, checker: Checker) -> CaseRecord:
        runs, explained = [], list(self.record.explained)
        for step in steps_of(self.record, self.plan.sides):
            if step.before is None or not all(map(_ran, step.sides)):
                runs.append(step.run)
                continue
            costs, explanation = self._measured(checker, step, self._variant_of(step))
            runs.append(dataclasses.replace(step.run, difference=step.difference.with_costs(costs)))
            explained += filter(None, [explanation])
        return dataclasses.replace(self.record, runs=tuple(runs), explained=tuple(explained))

    def _variant_of(self, step: RunStep) -> Variant:
        plan = self.plan.for_case(self.record.options)
        group = plan.groups[plan.sides[step.run.side].group]
        whole = next(variant for variant in group.variants if variant.name == step.run.variant)
        return Variant(whole.values, tuple(plan.swept(run.variant, run.side) for run in step.sides))

    def _measured(self, checker: Checker, step: RunStep, variant: Variant) -> tuple[CostComparison, Explained | None]:
        costs = None
        try:
            case, (a, b) = self.ref.load(), variant.sides
            costs = measure(checker.runner, a, b, case, self.limits, self.pairs_in_run)
            if self.explain and costs.worse and not step.explained:
                return costs, self._explained(checker, step, variant, case, costs)
            return costs, None
        except UsageError as error:
            failure = str(error)
        except Exception as error:
            _LOG.exception("The costs of %s are missing; %s.", self.ref.name, OUR_BUG)
            failure = f"{type(error).__name__}: {error}; {OUR_BUG}"
        return dataclasses.replace(costs or CostComparison(), failure=failure), None

    def _explained(
        self, checker: Checker, step: RunStep, variant: Variant, case: Case, costs: CostComparison
    ) -> Explained:
        from sdkdiff._diagnose.costs import explain_cost

        a, b = variant.sides
        seen = observe(checker, a, b, with_few_samples(case), confirm=False, layerwise=False)
        found = explain_cost(Oracle.about_costs(checker, seen, variant, self.limits, costs), _RUNS_TO_EXPLAIN, {})
        nodes = tuple(node for node, _ in found.nodes)
        workaround = found.workaround.toolchain.name if found.workaround else None
        return Explained(step.run.variant, step.run.side, found.location.cause, nodes, workaround=workaround)


def _ran(run: RunRecord) -> bool:
    """To the end. A toolchain that only compiles passes without outputs."""
    return not run.stage and bool(run.outputs_digest or run.status.passing)
