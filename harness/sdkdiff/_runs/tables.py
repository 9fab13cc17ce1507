"""A run as pandas tables. Their columns are a promise to users: add freely, and rename or remove none."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import pandas as pd

from sdkdiff._check.costs.records import Cost
from sdkdiff._check.settle import moved_nodes
from sdkdiff._core.status import Change, Status
from sdkdiff._runs.causes import factor_members, judged_steps, rank_factors
from sdkdiff._runs.decision import RunStep, decide
from sdkdiff._runs.records import Listing
from sdkdiff._runs.run import Run
from sdkdiff._verdict.metrics import MARGINS

RATIO_COLUMNS = {cost: f"{cost.replace('-', '_')}_ratio" for cost in Cost}
_COST_COLUMNS = [
    *("case", "variant", "a", "b", "cost", "value_a", "value_b", "ratio"),
    *("unit", "source", "result", "limit", "noise", "trials", "shape"),
]
WITHIN = [f"within_{margin:g}" for margin in MARGINS]
_SIMILARITY = ["pearson", "cosine", "sqnr_db"]
_ERRORS = [*_SIMILARITY, "max_error", "rms_error"]
_MEASURES = ["elements", *WITHIN, *_ERRORS]
_RUN_COLUMNS = [
    *("case", "variant", "side", "toolchain", "status", "known", "reason", "budget_ratio", "steps", *_MEASURES),
    *("symptom", "stage", "output", "precision", "offloaded_share", "emulated", "sdk_version", "notes"),
    *("task_metric", "task_score", "offloaded_work", "outputs_digest", "metric", "score", "float_score"),
    "health",
]
_SCORE_COLUMNS = ["score_a", "score_b", "score_change_low", "score_change_high"]
_STEP_COLUMNS = ["worse_from_step", "kl_a", "kl_b", "kl_margin", "top_token_a", "top_token_b", "changed_texts"]
_CHANGE_COLUMNS = [
    *("case", "variant", "a", "b", "status_a", "status_b", "change", "known", "detail", "known_reason", "link"),
    *("cause", "nodes", "workaround", "outputs", "difference", "worse"),
    *RATIO_COLUMNS.values(),
    *_SCORE_COLUMNS,
    *_STEP_COLUMNS,
]
_FACTOR_COLUMNS = ["kind", "correlation", "failed_with", "runs_with", "failed_without", "runs_without"]
_MOVE_COLUMNS = ["a", "b", "operator", "core_a", "core_b", "nodes", "cases", "example", "reason"]


@dataclass(frozen=True)
class Tables:
    run: Run

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row per case, variant and toolchain."""
        table = pd.DataFrame([self._run_row(step) for step in self.run.steps], columns=_RUN_COLUMNS)
        numbers = ["budget_ratio", "steps", "offloaded_share", "task_score", "offloaded_work", "score", "float_score"]
        return table.astype(dict.fromkeys(numbers, float) | {"elements": "Int64"})

    @cached_property
    def changes(self) -> pd.DataFrame:
        """One row per case, variant and pair of neighbouring toolchains."""
        rows = [self._change_row(step) for step in self.run.steps if step.before]
        return pd.DataFrame(rows, columns=_CHANGE_COLUMNS).astype(
            dict.fromkeys(["difference", *RATIO_COLUMNS.values(), *_SCORE_COLUMNS, *_STEP_COLUMNS], float)
        )

    @cached_property
    def costs(self) -> pd.DataFrame:
        """One row for each measured cost of each comparison."""
        run = self.run
        rows = [
            (
                *(step.case.name, step.run.variant, run.side(step.before).name, run.side(step.run).name),
                *(str(figure.cost), figure.a, figure.b, figure.ratio, str(figure.unit), str(figure.source)),
                *(str(figure.standing), figure.limit, figure.noise, figure.trials, figure.shape),
            )
            for step in run.steps
            if step.before
            for figure in step.costs.figures
        ]
        numbers = dict.fromkeys(("value_a", "value_b", "ratio", "limit", "noise"), float)
        return pd.DataFrame(rows, columns=_COST_COLUMNS).astype({**numbers, "trials": int})

    @cached_property
    def side_columns(self) -> list[str]:
        """The toolchains' names, numbered where one is given twice."""
        names = [side.name for side in self.run.header.sides]
        taken = [*names, "case", "variant", "version_specific"]
        return [name if taken.count(name) == 1 else f"{name} [{side}]" for side, name in enumerate(names)]

    @cached_property
    def versions(self) -> pd.DataFrame:
        """Case by version. `version_specific` flags regressions, and a pass beside a comparable failure."""
        keys = ["case", "variant"]
        runs = self.runs
        statuses = runs.pivot(index=keys, columns="side", values="status")
        order = pd.MultiIndex.from_frame(runs[keys].drop_duplicates())
        statuses = statuses.reindex(index=order, columns=range(len(self.side_columns))).fillna("")
        groups = pd.Series([side.group for side in self.run.header.sides])
        passes = statuses.isin([status for status in Status if status.passing])
        fails = ~passes & ~statuses.isin(["", Status.BROKEN])
        specific = pd.Series(False, index=statuses.index)
        for _, sides in groups.groupby(groups):
            specific |= passes[sides.index].any(axis=1) & fails[sides.index].any(axis=1)
        regressed = self.changes.loc[self.changes["change"] == Change.REGRESSED, keys]
        specific |= statuses.index.isin(list(regressed.itertuples(index=False, name=None)))
        return statuses.set_axis(self.side_columns, axis=1).assign(version_specific=specific).reset_index()

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """One row per toolchain and variant. Over several cases, shares count elements and similarities are medians."""
        runs = self.runs[self.runs["elements"].notna()]
        counts = runs[WITHIN].astype(float).mul(runs["elements"].astype(float), axis=0)
        grouped = runs.assign(**{name: counts[name] for name in WITHIN}).groupby(
            ["side", "toolchain", "variant"], sort=False
        )
        rules = {
            "case": "count",
            "elements": "sum",
            **dict.fromkeys(WITHIN, "sum"),
            **dict.fromkeys(_SIMILARITY, "median"),
        }
        table = grouped.agg({**rules, "max_error": "max"}).rename(columns={"case": "cases"})
        table[WITHIN] = table[WITHIN].div(table["elements"].astype(float), axis=0)
        return table.reset_index().sort_values("side", kind="stable", ignore_index=True)

    @cached_property
    def common(self) -> pd.DataFrame:
        """For each toolchain that has failures, how strongly each factor goes with them."""
        rows = []
        for position, side in enumerate(self.run.header.sides):
            steps = judged_steps(self.run.steps, position)
            failed = {at for at, step in enumerate(steps) if step.run.status.faulty}
            factors = rank_factors(factor_members(steps), failed, set(range(len(steps)))) if failed else []
            rows += [(side.name, factor.name, *attrgetter(*_FACTOR_COLUMNS)(factor)) for factor in factors]
        return pd.DataFrame(rows, columns=["toolchain", "factor", *_FACTOR_COLUMNS])

    @cached_property
    def moves(self) -> pd.DataFrame:
        """The operators that changed core between neighbouring toolchains."""
        moved: dict[tuple[str, ...], dict[tuple[str, str], str]] = defaultdict(dict)
        for step in self.run.steps:
            for node in moved_nodes(step.before.placement, step.run.placement) if step.before else ():
                assert step.before
                was, now = step.before.placement[node], step.run.placement[node]
                names = self.run.side(step.before).name, self.run.side(step.run).name
                key = (*names, step.case.operators.get(node, "(constant)"), was.core, now.core)
                moved[key].setdefault((step.case.name, node), (now if was.offloaded else was).reason)
        rows = [
            (*key, len(nodes), len({case for case, _ in nodes}), next(iter(nodes))[0], next(iter(nodes.values())))
            for key, nodes in moved.items()
        ]
        table = pd.DataFrame(rows, columns=_MOVE_COLUMNS)
        return table.sort_values("nodes", ascending=False, kind="stable", ignore_index=True)

    @staticmethod
    def _listing(step: RunStep) -> Listing | None:
        return step.run.listing or (decide(step).listing if step.run.listings else None)

    def _run_row(self, step: RunStep) -> tuple[Any, ...]:
        run, side = step.run, self.run.side(step.run)
        verdict, found = run.verdict, run.verdict.metrics
        unmeasured = (None, *[math.nan] * (len(_MEASURES) - 1))
        measures = (found.elements, *found.within, *attrgetter(*_ERRORS)(found)) if found else unmeasured
        known = self._listing(step) is not None
        return (
            *(step.case.name, run.variant, run.side, side.name, str(run.status), known, verdict.problem),
            *(verdict.budget_ratio, verdict.steps, *measures, str(verdict.symptom or ""), run.stage, verdict.output),
            *(run.precision, run.offloaded_share, side.emulated, side.sdk_version, "; ".join(step.notes)),
            *(verdict.task_metric, verdict.task_score, run.offload and run.offload.share, run.outputs_digest),
            *(step.case.metric, run.score, step.case.float_score, run.health),
        )

    def _change_row(self, step: RunStep) -> tuple[Any, ...]:
        assert step.before
        run, explained, found, listing = step.run, step.explained, step.difference, self._listing(step)
        tokens = found.steps and found.steps.predictions
        root = run.root_cause if not step.trouble else None
        nodes = (explained and explained.nodes) or found.nodes or (root.nodes if root else ())
        cause = explained.cause if explained else root.text if root else ""
        return (
            *(step.case.name, run.variant, self.run.side(step.before).name, self.run.side(run).name),
            *(str(step.before.status), str(run.status), str(step.change), listing is not None, step.remark),
            *((listing.reason, listing.link) if listing else ("", "")),
            *(cause, " ".join(nodes), (explained and explained.workaround) or ""),
            *(str(found.outputs or ""), found.size, "+".join(found.worse)),
            *map(step.costs.ratio, Cost),
            *(step.before.score, run.score, found.score and found.score.low, found.score and found.score.high),
            found.steps and found.steps.worse_from,
            *(getattr(tokens, name, None) for name in ("kl_a", "kl_b", "margin", "top_a", "top_b", "changed")),
        )
