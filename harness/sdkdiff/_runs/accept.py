"""Adding a run's failures to a known-issues file, whose own text and comments stay as they are."""

import glob
import os
from collections import defaultdict
from pathlib import Path

import tomli_w

from sdkdiff._core.errors import UsageError
from sdkdiff._core.textfiles import read_text
from sdkdiff._runs.known import KNOWN_FORMAT, KnownIssues, read_known_file
from sdkdiff._runs.run import Run

_NEW_FILE = f"format = {KNOWN_FORMAT}\ninclude_builtin = true\n"


def accept(run: Run, path: Path, reason: str, link: str) -> int:
    """Append an entry for each new trouble of `run` that is not there yet. Returns how many were added."""
    listed = read_known_file(path).issue if path.exists() else ()
    have = {(issue.case, issue.toolchain, issue.variant, issue.status) for issue in listed}
    entries = defaultdict(list)
    for step in run.troubles:
        key = glob.escape(step.case.name), run.side(step.run).name, step.run.variant, str(step.run.status)
        if step.new_trouble and key not in have:
            entries[key].append(step.run.verdict.reason)
    text = read_text(path) if path.exists() else _NEW_FILE
    for (case, toolchain, variant, status), reasons in entries.items():
        entry = {"case": case, "toolchain": toolchain, "variant": variant, "status": status}
        text = (
            text.rstrip("\n")
            + "\n\n[[issue]]\n"
            + tomli_w.dumps({**entry, "reason": reason or reasons[0], "link": link})
        )
    if entries:
        _replace_if_valid(path.resolve(), text)
    return len(entries)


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
