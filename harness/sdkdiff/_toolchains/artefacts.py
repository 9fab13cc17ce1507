"""Compiled models that one release makes, or a user supplies, and another runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Failure, Outcome
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import NotSent
from sdkdiff._worker.files import read_folder


@dataclass(frozen=True)
class Artefact:
    files: Mapping[str, bytes]
    """By relative path. Empty if the compile failed."""
    report: Mapping[str, Any]
    """What the driver said of the compile, for the job that loads the files."""
    outcome: Outcome
    """The same for sdkdiff, with the log and any failure."""

    @property
    def size(self) -> int:
        return sum(map(len, self.files.values()))


def read_deployed(toolchain: Toolchain, case: Case) -> dict[str, bytes]:
    """The files that `artefact=` names, under the names that the driver loads. Raises NotSent."""
    path = Path(str(toolchain.options["artefact"]).replace("{case}", case.name)).expanduser()
    main, *companions = toolchain.profile.artefact_names
    try:
        if not path.is_dir():
            beside = {name: path.with_suffix(Path(name).suffix).read_bytes() for name in companions if path.exists()}
            return {main: path.read_bytes(), **beside}
        files = read_folder(str(path))
    except OSError as error:
        raise _unreadable(f"cannot read the artefact {error.filename}: {error.strerror}") from error
    if (path / main).exists():
        return files
    if Path(main).suffix:
        raise _unreadable(f"artefact={path} is a folder with no {main}. Name the compiled file itself")
    return {f"{main}/{name}": content for name, content in files.items()}


def _unreadable(message: str) -> NotSent:
    return NotSent(Failure(Status.BROKEN, "load", message, transient=True))
