"""What the recorders left, as whole builds: one script may compile a model, and another run it."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sdkdiff._cases.files import listing, natural_key
from sdkdiff._cases.location import MODEL_FILE, TFLITE_FILE
from sdkdiff._cases.settings import CASE_FILE, read_case_file
from sdkdiff._core.digest import digest, file_digest
from sdkdiff._core.errors import UsageError
from sdkdiff._worker.wire import read_message


@dataclass(frozen=True)
class Build:
    """A model as one SDK was asked to compile or run it. The recorders write these fields to `build.json`."""

    toolchain: str
    release: str
    python: str = ""
    script: str = ""
    model: str = ""
    """Our copy. A second step has none."""
    path: str = ""
    """The user's file, unless the SDK was given bytes."""
    options: Mapping[str, Any] = field(default_factory=dict)
    in_name: Mapping[str, str] = field(default_factory=dict)
    """The options that say where the SDK is, which no case may hold."""
    files: Mapping[str, str] = field(default_factory=dict)
    """By option, our copy of the file that it names."""
    cut: Mapping[str, Sequence[str]] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    channels_last: Sequence[str] = ()
    """The inputs that its calls gave so, if they are pictures."""
    not_replayed: Sequence[str] = ()
    made: Sequence[str] = ()
    """Digests of what it was compiled to."""
    follows: Sequence[Mapping[str, Any]] = ()
    """The first of these whose `made` is another build's is added to that, with its `options` and `not_replayed`."""
    if_alone: str = ""
    """What is missing if it follows none."""
    is_only_a_step: bool = False
    """It is no case unless it was run."""
    links: Mapping[str, str] = field(default_factory=dict)
    """By input, the output of the call before that it was seen to be."""

    calibration: Sequence[Path] = ()
    calls: Sequence[Path] = ()
    sequences: Sequence[Path] = ()
    call_count: int = 0
    source_model: str = ""
    case_folder: Path | None = None
    """If it was recorded earlier. Its calibration samples are then as the float model takes them."""


def read_call(path: Path) -> dict[str, Any]:
    """`inputs`, and unless it calibrated, `outputs`."""
    with path.open("rb") as file:
        call: dict[str, Any] = read_message(file.read)
    return call


def read_steps(path: Path) -> Iterator[dict[str, Any]]:
    """Those of a sequence. The last may be cut short, if the script was killed."""
    with path.open("rb") as file, contextlib.suppress(EOFError):

        def read(size: int) -> bytes:
            if len(content := file.read(size)) < size:
                raise EOFError
            return content

        while True:
            yield read_message(read)


def read_builds(spool: Path, out: Path) -> tuple[list[Build], list[str]]:
    """In the order of their making, and what was done that no case can hold. `out` may have their first steps."""
    notes = (spool / "notes").read_text().splitlines() if (spool / "notes").exists() else []
    recorded = [_build_in(file.parent) for file in sorted(spool.glob("build-*/build.json"))]
    makers = {made: build for build in _recorded_earlier(out) for made in build.made}
    builds: list[Build] = []
    followed: list[Build] = []
    for build in recorded:
        first, build = _joined(build, makers)
        followed += filter(None, [first])
        if build.model:
            builds.append(build)
            makers.update(dict.fromkeys(build.made, build) if first is None else {})
        else:
            notes.append(build.if_alone)
    kept = (
        it
        for it in builds
        if it.calls or it.sequences or not (it.is_only_a_step or any(it is first for first in followed))
    )
    return _pooled(list(kept)), list(dict.fromkeys(notes))


def _build_in(folder: Path) -> Build:
    calls = sorted(folder.glob("call-*"), key=lambda path: path.stat().st_mtime_ns)
    counts: dict[str, Path] = {}
    for path in (*calls, *folder.glob("count-*")):
        counts[path.name.split("-")[1]] = path
    count = max(sum(read_call(latest)["number"] for latest in counts.values()), len(calls))
    facts = json.loads((folder / "build.json").read_text())
    calibration, sequences = sorted(folder.glob("calibration-*")), sorted(folder.glob("sequence-*"))
    return Build(**facts, calibration=calibration, calls=calls, sequences=sequences, call_count=count)


def _recorded_earlier(out: Path) -> Iterator[Build]:
    """The newest last."""
    for file in sorted(out.glob(f"*/{CASE_FILE}"), key=lambda path: path.stat().st_mtime_ns):
        try:
            heading, settings = read_case_file(file)
        except UsageError:
            continue
        if (table := heading.recording) and table.made:
            toolchain, _, release = table.toolchain.partition("@")
            options, folder = heading.options.get(toolchain, {}), file.parent
            samples = listing(folder / "calibration") if (folder / "calibration").is_dir() else {}
            yield Build(
                toolchain,
                release,
                model=str(folder / (MODEL_FILE if (folder / MODEL_FILE).exists() else TFLITE_FILE)),
                path=str(folder / folder.name),
                options=options,
                files={key: str(folder / it) for key, it in options.items() if (folder / str(it)).is_file()},
                cut={"inputs": settings.cut_inputs, "outputs": settings.cut_outputs},
                shapes=settings.shapes,
                not_replayed=table.not_replayed,
                made=table.made,
                calibration=[samples[name] for name in sorted(samples, key=natural_key)],
                case_folder=folder,
            )


def _joined(build: Build, makers: Mapping[str, Build]) -> tuple[Build | None, Build]:
    """The build that this one goes on from, if any, and the two as one."""
    links = list(build.follows)
    quantiser = makers.get(file_digest(Path(build.model))) if makers and build.model else None
    if quantiser and not build.follows:
        # Only onnxruntime's CPU has a release's own quantiser before it. Elsewhere the quantised model is the case.
        if build.toolchain != "onnxruntime" or "provider" in build.options or quantiser.not_replayed:
            again = [f"{what}: the model stays as it was quantised" for what in quantiser.not_replayed]
            not_replayed = [*build.not_replayed, *again] if build.toolchain == "onnxruntime" else build.not_replayed
            return quantiser, dataclasses.replace(build, source_model=quantiser.model, not_replayed=not_replayed)
        links = [{"made": quantiser.made[0], "options": build.options}]
    link = next((each for each in links if each["made"] in makers), None)
    if link is None:
        return None, dataclasses.replace(build, not_replayed=[*build.not_replayed, *filter(None, [build.if_alone])])
    first = makers[link["made"]]
    lacking = [*first.not_replayed, *link.get("not_replayed", ()), *build.not_replayed]
    return first, dataclasses.replace(
        first,
        release=build.release,
        python=build.python,
        in_name=build.in_name,
        options={**first.options, **link.get("options", {})},
        # An IR that preprocesses tells the shapes that it takes, and not the model's.
        shapes=first.shapes if "preprocess" in first.options else {**first.shapes, **build.shapes},
        channels_last=build.channels_last,
        not_replayed=list(dict.fromkeys(lacking)),
        is_only_a_step=build.is_only_a_step,
        links=build.links,
        calls=build.calls,
        sequences=build.sequences,
        call_count=build.call_count,
    )


def _pooled(builds: Sequence[Build]) -> list[Build]:
    """Those that differ only in their calls are one, though they were made in several processes or from copies."""
    digests = {model: file_digest(Path(model)) for model in {build.model for build in builds}}
    pooled: dict[str, Build] = {}
    for build in builds:
        # Weights in a file beside the model are not in its digest.
        model = build.model if len(listing(Path(build.model).parent)) > 1 else digests[build.model]
        described = (build.toolchain, build.release, build.options, build.in_name, build.cut, build.shapes)
        key = digest(model, repr(described), repr(build.calibration), repr(build.channels_last))
        if earlier := pooled.get(key):
            build = dataclasses.replace(
                earlier,
                links=earlier.links or build.links,
                calls=[*earlier.calls, *build.calls],
                sequences=[*earlier.sequences, *build.sequences],
                call_count=earlier.call_count + build.call_count,
                not_replayed=list(dict.fromkeys((*earlier.not_replayed, *build.not_replayed))),
            )
        pooled[key] = build
    return list(pooled.values())
