"""What the user's own run got, as `sdkdiff record` stored it in a case's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sdkdiff._cases import unread
from sdkdiff._cases.arrays import read_npz
from sdkdiff._cases.case import Recording
from sdkdiff._cases.files import listing
from sdkdiff._cases.settings import RecordingTable
from sdkdiff._core.settings import SETTINGS, UserSettings

RECORDED_FOLDER = "recorded"
"""It has the outputs of a file in `inputs/` under that file's name, so samples can be added and deleted."""
_MAKE_ANOTHER_BUILD = ("inputs", "prompts", "state", "calibration", "encodings", "cut_inputs", "cut_outputs")


def read_recording(
    table: RecordingTable, entries: Mapping[str, Path], origins: Sequence[Path], flags: UserSettings
) -> Recording:
    """`origins` are the files of the case's input samples."""
    files = listing(entries[RECORDED_FOLDER]) if RECORDED_FOLDER in entries else {}
    for name in [name for name, path in files.items() if path.is_dir()]:
        files.update({f"{name}/{step}": path for step, path in listing(files.pop(name)).items()})
    for path in files.values():
        unread.record(path)
    replaced_by = next((f"--{SETTINGS[name].flag}" for name in _MAKE_ANOTHER_BUILD if name in flags.given), "")
    names = [(f"{path.parent.name}/{path.name}", path.name) for path in (() if replaced_by else origins)]
    outputs = {number: read_npz(files[name]) for number, own in enumerate(names) for name in own if name in files}
    toolchain, _, release = table.toolchain.partition("@")
    return Recording(toolchain, release, table.cpu, outputs, table.not_replayed, replaced_by)
