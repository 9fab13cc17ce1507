"""Telling whether the parts of a run belong together, or one is left from an earlier run."""

import contextlib
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from sdkdiff._cases.case import CaseRef
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import UsageError
from sdkdiff._runs.records import Header
from sdkdiff._toolchains.toolchain import Toolchain

_LONGEST_RUN = timedelta(hours=12)
"""Half the time between two nightly runs."""
_FAR_NEARER = 4
_LARGEST_SCRIPT = 1 << 20


def content_digest(refs: Iterable[CaseRef], toolchains: Iterable[Toolchain]) -> str:
    """Each part reads all the cases, and so notices an edit to one that fell to another part."""
    return digest([_case_digest(ref) for ref in refs], [list(_scripts(toolchain)) for toolchain in toolchains])


def _case_digest(ref: CaseRef) -> str:
    if ref.builtin:
        return ""
    try:
        if quick := ref.fingerprint and ref.fingerprint():
            return quick.digest
        case = ref.load()
        return digest(case.run_digest, case.labels.digest) if case.labels else case.run_digest
    except UsageError:
        return ""


def _scripts(toolchain: Toolchain) -> Iterator[bytes]:
    """Programs such as the interpreter are left out, since each machine has its own."""
    names = [toolchain.profile.driver]
    with contextlib.suppress(ValueError):
        names += shlex.split(str(toolchain.options.get("run", "")))
    for name in names:
        with contextlib.suppress(OSError, ValueError):
            path = Path(name)
            if path.is_file() and path.stat().st_size < _LARGEST_SCRIPT and b"\0" not in (text := path.read_bytes()):
                yield text


def refuse_leftovers(parts: Sequence[tuple[Path, Header]]) -> None:
    newest_folder, newest = max(parts, key=lambda part: part[1].started)
    for folder, header in parts:
        if why := _left_over(header, [other for _, other in parts], newest):
            raise UsageError(
                f"{folder} is left from an earlier run than {newest_folder}: {why}. Run it again. "
                "To merge parts that were made far apart, give them all the same --run-id."
            )


def _left_over(part: Header, all_parts: Sequence[Header], newest: Header) -> str:
    if part.content_digest != newest.content_digest:
        return "a case, a driver or a script has changed since"
    if part.run_id or newest.run_id:
        return f"its run id is {part.run_id!r}, not {newest.run_id!r}" if part.run_id != newest.run_id else ""
    started = datetime.fromisoformat(part.started)
    if datetime.fromisoformat(newest.started) - started > _LONGEST_RUN:
        return f"it started at {part.started[:16]} UTC, and the other at {newest.started[:16]}"
    for other in (other for other in all_parts if other.replaces and other.started > part.started):
        earlier, later = datetime.fromisoformat(other.replaces), datetime.fromisoformat(other.started)
        if not part.replaces or _FAR_NEARER * (started - earlier) < later - started:
            return "another part has been run again since, and this one has not"
    return ""
