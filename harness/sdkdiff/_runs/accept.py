"""Adding a run's failures to a known-issues file, whose own text and comments stay as they are."""

import glob
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from sdkdiff._check.difference import Loss
from sdkdiff._check.failure import symptom_of
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Worse
from sdkdiff._core.textfiles import read_text
from sdkdiff._runs.decision import RunStep, gaps
from sdkdiff._runs.known import KNOWN_FORMAT, Issue, KnownIssues, read_known_file
from sdkdiff._runs.records import wrong_outputs
from sdkdiff._runs.run import Run
from sdkdiff._verdict.health import lost_in_words

_LEAST_SIZE = 1e-5
"""Beside a few NaNs the other values may be right but for float32 rounding, which differs between processors."""

_NEW_FILE = f"format = {KNOWN_FORMAT}\ninclude_builtin = true\n"


def accept(run: Run, path: Path, reason: str, link: str) -> int:
    """Append an entry for all that stands in the way of `run` and is not there yet. Returns how many were added."""
    listed = read_known_file(path).issue if path.exists() else ()
    have = [issue.model_dump(exclude={"reason", "link"}) for issue in listed]
    text, added = read_text(path) if path.exists() else _NEW_FILE, 0
    for step, decision in run.decided:
        for entry, reported in _entries(run, step) if decision.rating.blocks else ():
            entry = {"case": glob.escape(step.case.name), "toolchain": run.side(step.run).name, **entry}
            if (key := Issue(**entry).model_dump(exclude={"reason", "link"})) not in have:
                have.append(key)
                entry.update(reason=reason or reported, link=link)
                text, added = text.rstrip("\n") + "\n\n[[issue]]\n" + tomli_w.dumps(entry), added + 1
    if added:
        _replace_if_valid(path.resolve(), text)
    return added


def _entries(run: Run, step: RunStep) -> Iterator[tuple[dict[str, Any], str]]:
    """Each with what the run reported."""
    record, variant = step.run, {"variant": step.run.variant}
    if (step.trouble or step.is_already_wrong) and not record.known:
        for fault in record.faults:
            yield variant | _of_fault(step, fault), fault.reason
    if step.is_already_wrong and record.status.passing and not step.listing_of_lost:
        for name, damage in record.verdict.lost.items():
            yield variant | {"lost": name} | _of_size(damage.size), lost_in_words({name: damage})
    # What a run did not get to is no property of the model.
    for gap, reason in () if run.header.stopped else gaps(step):
        if not step.listing_of_gap(gap):
            yield variant | {"unchecked": str(gap)}, reason


def _of_fault(step: RunStep, fault: Loss) -> dict[str, Any]:
    """Narrow enough that a graver or much larger fault in the same place is new."""
    record, verdict = step.run, step.run.verdict
    entry: dict[str, Any] = {}
    if fault.kind is not Worse.VALUES or record.status.passing:
        entry["worse"] = str(fault.kind)
    if fault.kind is Worse.VALUES:
        outputs = wrong_outputs(verdict)
        entry["status"] = ["pass", "inconclusive"] if record.status.passing else str(record.status)
        found = {
            "symptom": symptom_of(verdict) or record.stage,
            "outputs": outputs,
            "nodes": not outputs and fault.nodes,
            "samples": verdict.wrong_samples,
            "nans": verdict.nans,
        }
        entry.update({key: value for key, value in found.items() if value})
    return entry | _of_size(fault.size)


def _of_size(size: float | None) -> dict[str, float]:
    return {"size": float(f"{max(size, _LEAST_SIZE):.3g}")} if size is not None and math.isfinite(size) else {}


def _replace_if_valid(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        KnownIssues(partial)
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written ({error.strerror}). Choose another --known.") from error
    except UsageError as error:
        raise UsageError(f"{path}: cannot be added to. Write its entries as [[issue]] tables. ({error})") from error
    finally:
        partial.unlink(missing_ok=True)
