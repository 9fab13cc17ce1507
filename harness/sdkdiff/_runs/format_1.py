"""Reading the results of format 1, which judged each side alone and kept one known issue for each run."""

from typing import Any

from sdkdiff._check.difference import Difference, Loss
from sdkdiff._check.worse import is_new_failure
from sdkdiff._core.status import Agreement, Status, Worse
from sdkdiff._runs.records import RunRecord

_DRIFT_FACTOR = 2


def migrated_case(case: dict[str, Any]) -> dict[str, Any]:
    for run in case["runs"]:
        verdict = run["verdict"]
        if listing := run.pop("listing", None):
            run["listings"] = [{**listing, "expects_failure": True}]
        if nodes := verdict.get("piece"):
            failure = {"output": verdict.get("output", ""), "symptom": verdict["symptom"], "problem": "is wrong"}
            subgraph = {"nodes": nodes, "errors": {}, "precisions": [run["precision"]] * len(nodes), "failure": failure}
            run["layers"] = {"nodes": nodes, "subgraphs": [subgraph]}
    return case


def difference_of_verdicts(before: RunRecord, run: RunRecord) -> Difference:
    """All that can be said of two runs whose outputs were never compared."""
    if Status.BROKEN not in (before.status, run.status) and is_new_failure(before.status, run.status):
        return Difference(losses=(Loss(Worse.VALUES, run.verdict.reason),))
    old, new = before.verdict.metrics, run.verdict.metrics
    grew = old and new and run.verdict.above_float_noise and new.rms_error > _DRIFT_FACTOR * old.rms_error
    return Difference(Agreement.CHANGED if grew else None)
