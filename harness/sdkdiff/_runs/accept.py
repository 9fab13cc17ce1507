"""Adding a run's failures to a known-issues file, whose own text and comments stay as they are."""

import glob
import math
import os
from pathlib import Path
from typing import Any

import tomli_w

from sdkdiff._check.difference import Loss
from sdkdiff._check.failure import symptom_of
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Worse
from sdkdiff._core.textfiles import read_text
from sdkdiff._runs.known import KNOWN_FORMAT, Issue, KnownIssues, read_known_file
from sdkdiff._runs.listing import wrong_outputs
from sdkdiff._runs.run import Run, Step

_NEW_FILE = f"format = {KNOWN_FORMAT}\ninclude_builtin = true\n"


def accept(run: Run, path: Path, reason: str, link: str) -> int:
    """Append an entry for each new trouble of `run` that is not there yet. Returns how many were added."""
    listed = read_known_file(path).issue if path.exists() else ()
    have = [issue.model_dump(exclude={"reason", "link"}) for issue in listed]
    text, added = read_text(path) if path.exists() else _NEW_FILE, 0
    for step in filter(lambda step: step.new_trouble, run.troubles):
        for fault in step.run.faults:
            entry = _entry(run, step, fault)
            if (key := Issue(**entry).model_dump(exclude={"reason", "link"})) not in have:
                have.append(key)
                entry.update(reason=reason or fault.reason, link=link)
                text, added = text.rstrip("\n") + "\n\n[[issue]]\n" + tomli_w.dumps(entry), added + 1
    if added:
        _replace_if_valid(path.resolve(), text)
    return added


def _entry(run: Run, step: Step, fault: Loss) -> dict[str, Any]:
    """Narrow enough that a graver or much larger fault in the same place is new."""
    record, verdict = step.run, step.run.verdict
    entry: dict[str, Any] = {"case": glob.escape(step.case.name), "toolchain": run.side(record).name}
    entry["variant"] = record.variant
    if fault.kind is not Worse.VALUES or record.status.passing:
        entry["worse"] = str(fault.kind)
    if fault.kind is Worse.VALUES:
        outputs = wrong_outputs(verdict)
        entry["status"] = ["pass", "inconclusive"] if record.status.passing else str(record.status)
        found = {
            "symptom": symptom_of(verdict) or record.stage,
            "outputs": outputs,
            "nodes": not outputs and fault.nodes,
        }
        entry.update({key: value for key, value in found.items() if value})
    if fault.size is not None and math.isfinite(fault.size):
        entry["size"] = float(f"{fault.size:.3g}")
    return entry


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
