"""What `record` says in the end: the cases, what they lack, and the command that compares them."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from sdkdiff._core.arguments import as_argument
from sdkdiff._core.errors import UsageError
from sdkdiff._record.cases import Written
from sdkdiff._record.spool import Build
from sdkdiff._report.formats import counted
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.options import escape

_NOTHING = (
    "sdkdiff recorded no model. It knows onnxruntime, RKNN, OpenVINO, LiteRT and nncase, as Python 3.6 or later calls "
    "them. It cannot see into a container, a Python started with -I, -E or -S, or a shell that sets PYTHONPATH anew."
)


def summary(written: Sequence[Written], notes: Sequence[str], out: Path, others: Sequence[Path]) -> Iterator[str]:
    """`others` are the folders that `out` held before, and still does."""
    yield f"sdkdiff recorded {counted(len(written), 'case')} in {out}:" if written else _NOTHING
    for each in written:
        yield f"  {each.folder.name}: {each.build.toolchain} {each.build.release}".rstrip() + f", {_contents(each)}"
        yield from (f"    Not replayed: {what}." for what in each.build.not_replayed)
    yield from (f"Not recorded: {note.rstrip('.')}." for note in notes)
    if written and others:
        yield f"Left as they were: {', '.join(path.name for path in others)}."
    by_sides = defaultdict(list)
    for each in written:
        by_sides[_sides(each.build)].append(each.folder)
    for sides, folders in by_sides.items():
        cases = [out] if len(by_sides) == 1 and not others else folders
        words = (word for path in cases for word in ("--cases", as_argument(path)))
        yield f"Next: {shlex.join(['sdkdiff', 'compare', *sides, *words])}"


def _contents(written: Written) -> str:
    made, kept = written.build.call_count, written.calls
    if not kept:
        calls = "built and not run, so " + (
            "its inputs are calibration samples" if written.calibration else "with no inputs"
        )
    elif written.sequences:
        some = counted(kept, "call") if kept >= made else f"{kept:,} of {made:,} calls"
        calls = f"{some}, as {counted(written.sequences, 'sequence')} whose state is fed back"
    elif kept >= made:
        calls = counted(made, "call")
    else:
        calls = f"{kept} of {made:,} calls: varied, and none twice"
    return calls + (f"; {counted(written.calibration, 'calibration sample')}" if written.calibration else "")


def _sides(build: Build) -> tuple[str, str]:
    """The recorded release and the newest or, if that is the one, the release before it."""
    name, version = build.toolchain, catalogue.parse_version(build.release)
    try:
        catalogue.named_profile(name, build.release or None)
        in_name = dict(build.in_name)
    except UsageError:  # It cannot be installed.
        in_name = {"python": build.python, **build.in_name}
    if "python" in in_name:
        upgraded = {
            key: f"NEW_{key.upper()}" if key in ("python", "tidl_tools_path") else it for key, it in in_name.items()
        }
        return _with_options(name, in_name), _with_options(name, upgraded)
    others = {each: release for release in catalogue.releases(name) if (each := catalogue.parse_version(release))}
    ordered = [others[each] for each in sorted(others) if each != version]
    if version is None:
        releases = ordered[-2:]
    else:
        releases = [build.release, ordered[-1]] if version < max(others) else [ordered[-1], build.release]
    a, b = (_with_options(f"{name}@{release}", in_name) for release in releases)
    return a, b


def _with_options(name: str, options: dict[str, str]) -> str:
    return ":".join(filter(None, (name, ",".join(f"{key}={escape(value)}" for key, value in options.items()))))
