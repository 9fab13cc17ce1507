"""The paired test of a score, made as much stricter as the run has scores that changed."""

import dataclasses
from collections.abc import Sequence

from sdkdiff._core.status import Worse
from sdkdiff._runs.records import CaseRecord, RunRecord


def with_scores_tested_together(cases: Sequence[CaseRecord]) -> list[CaseRecord]:
    """Else twenty labelled models whose results changed harmlessly would fail two runs in five."""
    count = sum(_was_tested(run) for case in cases for run in case.runs)
    return [
        dataclasses.replace(case, runs=tuple(_among(run, count) for run in case.runs)) if case.metric else case
        for case in cases
    ]


def _was_tested(run: RunRecord) -> bool:
    score = run.difference and run.difference.score
    return bool(score and score.max_drop is None and score.lost_count + score.gained_count)


def _among(run: RunRecord, count: int) -> RunRecord:
    if not (run.difference and (alone := run.difference.score) and _was_tested(run)):
        return run
    difference = dataclasses.replace(run.difference, score=(score := dataclasses.replace(alone, comparisons=count)))
    if score.regressed or not alone.regressed or score.metric in run.verdict.lost:
        return dataclasses.replace(run, difference=difference)
    losses = tuple(loss for loss in difference.losses if loss.kind is not Worse.TASK)
    note = f"{alone.summary}. Among {count} scores that changed, that can be chance: more labels would settle it"
    return dataclasses.replace(run, difference=dataclasses.replace(difference, losses=losses), notes=(*run.notes, note))
