"""The `recorded` toolchain: nothing runs, and the outputs are read from files that a board wrote."""

import urllib.parse
from pathlib import Path

from sdkdiff._cases.case import Case
from sdkdiff._cases.results import read_results
from sdkdiff._core.errors import SetupError, UsageError, suggest
from sdkdiff._core.outcome import Failure, Outcome
from sdkdiff._core.status import Status
from sdkdiff._core.textfiles import printable
from sdkdiff._toolchains.forms import numerics_of
from sdkdiff._toolchains.toolchain import Toolchain


def is_recorded(toolchain: Toolchain) -> bool:
    return toolchain.profile.driver == "recorded"


def folder_of(toolchain: Toolchain) -> Path:
    return Path(str(toolchain.options["dir"])).expanduser()


def check_folder(toolchain: Toolchain) -> str:
    """Raises SetupError if there is no such folder. Returns the version, which only the user can know."""
    folder = folder_of(toolchain)
    if not folder.is_dir():
        nearby = [str(other) for other in sorted(folder.parent.glob("*")) if other.is_dir()]
        raise SetupError(f"{toolchain.base}: dir={folder} is not a folder. {suggest(str(folder), nearby)}")
    return toolchain.version


def read_outcome(toolchain: Toolchain, case: Case) -> Outcome:
    notes: list[str] = []
    try:
        channels_last = toolchain.options.get("layout") == "nhwc"
        outputs = read_results(_results_of(case, folder_of(toolchain)), case, channels_last=channels_last, notes=notes)
    except UsageError as error:
        return Outcome(failure=Failure(Status.BROKEN, "read", printable(str(error))), numerics=toolchain.numerics)
    return Outcome(outputs, numerics=numerics_of(toolchain, case), notes=tuple(notes), sdk_version=toolchain.version)


def _results_of(case: Case, folder: Path) -> Path:
    """A case's name has `%E9` for a byte that is not UTF-8, and the board's folder may have the byte itself."""
    restored = folder / urllib.parse.unquote(case.name, errors="surrogateescape")
    return folder / case.name if (folder / case.name).exists() or not restored.exists() else restored
