"""Joining the parts of one run: its shards, its toolchains run one at a time, or both."""

import contextlib
import dataclasses
import itertools
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from sdkdiff._cases.case import CaseRef
from sdkdiff._check.checked import Judged
from sdkdiff._check.settle import settle
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import UsageError
from sdkdiff._core.outcome import Outcome
from sdkdiff._runs.folder import HEADER_FILE, read_marks, read_outcome, read_run
from sdkdiff._runs.records import CaseRecord, Header, RunRecord
from sdkdiff._runs.run import Run, with_scores_tested_together
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.layers import Layers

_LONGEST_RUN = timedelta(hours=12)
"""Half the time between two nightly runs."""
_FAR_NEARER = 4
_LARGEST_SCRIPT = 1 << 20


def merge_runs(folders: Sequence[Path], destination: Path) -> Run:
    """The whole run, with its kept outcomes copied to `destination`. Refuses parts that are missing or do not fit."""
    folders = [part for folder in folders for part in _parts_in(folder)]
    parts = [(folder, read_run(folder)) for folder in folders]
    for folder, part in parts[1:]:
        if difference := _difference(parts[0][1].header, part.header):
            raise UsageError(f"{folder} is not part of the same run as {folders[0]}: {difference}.")
    _check_complete(parts)
    refuse_leftovers([(folder, part.header) for folder, part in parts])
    of_parts: dict[int, list[CaseRecord]] = defaultdict(list)
    for folder, part in parts:
        for case in part.cases:
            of_parts[case.position].append(case)
        _copy_outcomes(part, folder, destination)
    header = _joined_header([part.header for _, part in parts])
    # Format 1 kept no outputs of passes, so its parts can be compared by their verdicts alone.
    can_compare = all(part.header.format > 1 for _, part in parts)
    cases = []
    for _, found in sorted(of_parts.items()):
        joined = _joined_case(found, header)
        cases.append(_compared(joined, header, destination) if len(found) > 1 and can_compare else joined)
    return Run(header, with_scores_tested_together(cases))


def _compared(case: CaseRecord, header: Header, folder: Path) -> CaseRecord:
    """With the differences between the toolchains that ran apart."""
    runs: list[RunRecord] = []
    for _, grouped in itertools.groupby(case.runs, lambda run: (header.sides[run.side].group, run.variant)):
        row = list(grouped)
        if len(row) > 1:
            judged = [_judged(run, folder) for run in row]
            settled = settle(judged, list(case.operators.values()), partial(_layers, row), strict=header.strict)
            row = [
                dataclasses.replace(run, verdict=found.verdict, layers=found.layers, difference=found.difference)
                for run, found in zip(row, settled, strict=True)
            ]
        runs += row
    return dataclasses.replace(case, runs=tuple(runs))


def _judged(run: RunRecord, folder: Path) -> Judged:
    outcome = read_outcome(folder / run.outcome_file) if run.outcome_file else Outcome()
    marks = None if run.score is None else read_marks(folder / run.outcome_file)
    return Judged(outcome=outcome, verdict=run.verdict, setup=run.setup, offload=run.offload, marks=marks)


def _layers(row: Sequence[RunRecord], at: int, thorough: bool) -> Layers | None:
    layers = row[at].layers
    return layers if thorough or not layers else layers.singly


def _parts_in(folder: Path) -> list[Path]:
    """A run folder itself, or else the run folders inside it."""
    inside = [] if (folder / HEADER_FILE).exists() else sorted(folder.glob(f"*/{HEADER_FILE}"))
    return [header.parent for header in inside] or [folder]


def _difference(first: Header, other: Header) -> str:
    if first.sides != other.sides:
        return f"its toolchains are {' '.join(side.name for side in other.sides)}"
    for mine, theirs in zip(first.sides, other.sides, strict=True):
        if mine.sdk_version and theirs.sdk_version and mine.sdk_version != theirs.sdk_version:
            return f"its {mine.name} was version {theirs.sdk_version}, not {mine.sdk_version}"
    differences = {
        f"it is a shard of {other.shard[1]}, not of {first.shard[1]}": first.shard[1] != other.shard[1],
        f"it was made by sdkdiff {other.sdkdiff_version}": first.sdkdiff_version != other.sdkdiff_version,
        f"it has format {other.format}, not {first.format}": first.format != other.format,
        "it swept other options": first.variants != other.variants,
        "it had other cases, or judged them by other rules": first.plan_digest != other.plan_digest,
    }
    return next((text for text, differs in differences.items() if differs), "")


def _check_complete(parts: Sequence[tuple[Path, Run]]) -> None:
    header = parts[0][1].header
    shards, sides = range(1, header.shard[1] + 1), range(len(header.sides))
    held: dict[tuple[int, int], Path] = {}
    for folder, part in parts:
        for side in sides if part.header.only is None else [part.header.only]:
            if (key := (part.header.shard[0], side)) in held:
                raise UsageError(f"{held[key]} and {folder} hold the same shard. Give each part once.")
            held[key] = folder
    by_toolchain = any(part.header.only is not None for _, part in parts)

    def name(shard: int, side: int) -> str:
        which = f"shard {shard}/{len(shards)}" if len(shards) > 1 else ""
        return " of ".join(filter(None, (which, header.sides[side].name if by_toolchain else "")))

    if missing := dict.fromkeys(name(*key) for key in itertools.product(shards, sides) if key not in held):
        raise UsageError(
            f"the run is not complete: missing {', '.join(missing)}. Run what is missing, and merge again."
        )


def _joined_header(headers: Sequence[Header]) -> Header:
    sides = tuple(
        next((side for side in same if side.sdk_version), same[0])
        for same in zip(*(header.sides for header in headers), strict=True)
    )
    started = min(header.started for header in headers)
    cpu = " and ".join(sorted({header.cpu for header in headers}))
    whole = dataclasses.replace(headers[0], shard=(1, 1), only=None, stopped=max(each.stopped for each in headers))
    return dataclasses.replace(whole, sides=sides, started=started, cpu=cpu)


def _joined_case(of_parts: Sequence[CaseRecord], header: Header) -> CaseRecord:
    if len({part.digest for part in of_parts if part.digest}) > 1:
        raise UsageError(f"the parts ran different models or inputs as the case {of_parts[0].name}. Run them again.")
    order: Mapping[tuple[int, str], int] = {
        (group, variant): at for group, variants in enumerate(header.variants) for at, variant in enumerate(variants)
    }

    def place(variant: str, side: int) -> tuple[int, int, str, int]:
        """A case that sets a swept option has variants of its own."""
        group = header.sides[side].group
        return group, order.get((group, variant), len(order)), variant, side

    runs = sorted((run for part in of_parts for run in part.runs), key=lambda run: place(run.variant, run.side))
    return dataclasses.replace(
        max(of_parts, key=lambda part: (bool(part.digest), bool(part.metric))),
        runs=tuple(runs),
        explained=tuple(item for part in of_parts for item in part.explained),
        details=tuple(item for part in of_parts for item in part.details),
    )


def _copy_outcomes(part: Run, folder: Path, destination: Path) -> None:
    for name in {Path(step.run.outcome_file).name for step in part.steps if step.run.outcome_file}:
        if (folder / "outcomes" / name).is_file():
            (destination / "outcomes").mkdir(exist_ok=True)
            shutil.copyfile(folder / "outcomes" / name, destination / "outcomes" / name)
        elif part.header.only is not None and part.header.format > 1:
            raise UsageError(f"{folder}: outcomes/{name} is missing. Copy the whole folder of each part.")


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
    """A part may be left from an earlier run."""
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
