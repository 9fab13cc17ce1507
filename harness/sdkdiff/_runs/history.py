"""Trends over the runs in a folder: what is new, fixed and flaky, and whose error creeps up."""

import itertools
import logging
from pathlib import Path

import pandas as pd

from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Change, Status
from sdkdiff._runs.folder import HEADER_FILE, read_run
from sdkdiff._runs.tables import RATIO_COLUMNS

KEYS = ["case", "variant", "toolchain"]
_COLUMNS = ["run", "started", *KEYS, "emulated", "status", "known", "rms_error", "budget_ratio", "above_float_noise"]
_COLUMNS += ["change", "worse", "outputs", "difference", *RATIO_COLUMNS.values()]
_DRIFT_FACTOR = 1.5
_FLIPS_OF_A_FLAKY_CASE = 3
_LOG = logging.getLogger(__name__)


def read_history(folder: Path, last: int) -> pd.DataFrame:
    """One row per run, case, variant and toolchain, oldest first. Parts of runs that await merging are left out."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: no such folder. Give the one that holds your run folders, such as reports.")
    runs = []
    for header_file in sorted(folder.rglob(HEADER_FILE)):
        try:
            run = read_run(header_file.parent)
        except UsageError as error:
            _LOG.warning("Left out: %s", error)
            continue
        if run.header.shard[1] == 1 and run.header.only is None:
            name, started = header_file.parent.relative_to(folder).as_posix(), run.header.started
            rows = [
                (
                    *(name, started, step.case.name, step.run.variant, side.name, side.emulated, str(verdict.status)),
                    *(step.run.known, verdict.metrics and verdict.metrics.rms_error, verdict.budget_ratio),
                    *(verdict.above_float_noise, str(step.change or ""), "+".join(step.difference.worse)),
                    *(str(step.difference.outputs or ""), step.difference.size, *map(step.costs.ratio, RATIO_COLUMNS)),
                )
                for step in run.steps
                for side, verdict in [(run.side(step.run), step.run.verdict)]
            ]
            runs.append((started, name, pd.DataFrame(rows, columns=_COLUMNS).drop_duplicates(KEYS)))
            runs = sorted(runs, key=lambda item: item[:2])[-last:]
    if not runs:
        raise UsageError(f"{folder}: holds no whole run. Write runs into it with --out {folder}/NAME.")
    table = pd.concat([rows for _, _, rows in runs], ignore_index=True)
    return table.astype(dict.fromkeys(["rms_error", "budget_ratio", "difference", *RATIO_COLUMNS.values()], float))


def trends(history: pd.DataFrame) -> pd.DataFrame:
    """For each row of the latest run: its `trend`, and its statuses and errors over time."""
    latest = history["run"].iloc[-1] if len(history) else None
    columns = ["run", "emulated", "status", "change", "rms_error", "above_float_noise"]
    rows = []
    for key, runs, emulated, statuses, changes, errors, noisy in (
        history.groupby(KEYS, sort=False)[columns].agg(list).itertuples()
    ):
        if runs[-1] == latest:
            standing = list(map(_standing, statuses, changes))
            regressed = [change == Change.REGRESSED for change in changes]
            rows.append((*key, emulated[-1], _trend(standing, errors, noisy[-1]), statuses, errors, regressed))
    return pd.DataFrame(rows, columns=[*KEYS, "emulated", "trend", "statuses", "errors", "regressed"])


def _standing(status: str, change: str) -> Status:
    """A run that is worse than A, or lost, counts as failing, and one that only A vouches for as passing."""
    if change == Change.REGRESSED and not Status(status).faulty and status != Status.UNSUPPORTED:
        return Status.MISMATCH
    if change == Change.STILL_FAILING and Status(status).passing:
        return Status.MISMATCH
    return Status.PASS if change in (Change.SAME, Change.DRIFTED) else Status(status)


def _trend(statuses: list[Status], errors: list[float], above_float_noise: bool) -> str:
    now, earlier = statuses[-1], [status for status in statuses[:-1] if status is not Status.BROKEN]
    if now is Status.BROKEN:
        return "not judged"
    flips = sum(first.passing != second.passing for first, second in itertools.pairwise([*earlier, now]))
    if now is Status.FLAKY or flips >= _FLIPS_OF_A_FLAKY_CASE or (now.passing and earlier[-1:] == [Status.FLAKY]):
        return "flaky"
    if not now.passing:
        was_no_worse = earlier and (earlier[-1].passing or (now.faulty and not earlier[-1].faulty))
        return "new" if was_no_worse or (not earlier and now.faulty) else "still failing"
    if earlier and not earlier[-1].passing:
        return "fixed"
    first_error = next(error for status, error in zip(statuses, errors, strict=True) if status.passing)
    return "drifting" if above_float_noise and errors[-1] > _DRIFT_FACTOR * first_error else "steady"
