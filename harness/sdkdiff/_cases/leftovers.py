"""Notes on the files and settings of a case that had no effect on it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from sdkdiff._cases import headerless, images, input_list
from sdkdiff._cases.files import folded, walk
from sdkdiff._cases.location import MODEL_FILE, MODEL_SUFFIXES, TFLITE_FILE, Location
from sdkdiff._cases.sample_files import SUFFIXES
from sdkdiff._cases.samples import DATA_SET
from sdkdiff._cases.search import is_own_output
from sdkdiff._cases.settings import CASE_FILE
from sdkdiff._cases.unread import Ledger, not_used
from sdkdiff._core.settings import UserSettings

AIMET_TWIN = "_torch.encodings"
"""Written beside the file for ONNX, and keyed by PyTorch's names."""
_DATA = (*SUFFIXES, ".encodings", ".csv", ".wav", ".dat", ".list", ".lst", "_list.txt")
"""What in a case's folder was most likely meant to be read. In a folder of samples, everything but prose was."""
_PROSE = ("readme", "licen", "notice")
_SAMPLE_KEYS = ("inputs", "calibration", "outputs")


def leftovers(
    location: Location, paths: Mapping[str, Path], settings: UserSettings, options: UserSettings, ledger: Ledger
) -> list[str]:
    """`paths` says where the case's parts were taken from."""
    given = [paths[key] for key in _SAMPLE_KEYS if key in paths and paths[key].is_dir()]
    among_samples = ledger.unread(path for folder in given for path in _all_but_prose(folder))
    notes = not_used(among_samples, f"Samples end in {', '.join(SUFFIXES)}, and one folder holds them in one way.")
    # With --inputs, the folder's own samples were set aside on purpose.
    unread = [] if options.inputs else [*location.stray_parts(), *ledger.unread(_data_in_folder(location))]
    named = set(among_samples)
    why = f"No part of the case is read from there: name it in a {CASE_FILE} beside a {MODEL_FILE}, or with a flag."
    notes += not_used([path for path in unread if path not in named], why)
    if "images" in settings.as_keys() and not ledger.any_ending_in(images.SUFFIXES):
        notes += not_used(["the settings for pictures"], "No sample is a picture, and arrays are fed as they are.")
    is_raw = ledger.any_ending_in((*headerless.SUFFIXES, *input_list.SUFFIXES))
    if (settings.raw_layout == "nhwc" or settings.raw_type) and not is_raw:
        notes += not_used(["the settings for .raw files"], "No sample is one, and arrays are fed as they are.")
    return notes


def _all_but_prose(folder: Path) -> Iterator[Path]:
    for listed in walk(folder, lambda inner: not is_own_output(inner)):
        names = ((path, folded(path.name)) for path in listed.files)
        yield from (path for path, name in names if not (name.startswith(_PROSE) or name.endswith(MODEL_SUFFIXES)))


def _data_in_folder(location: Location) -> Iterator[Path]:
    """Other models are cases of their own, except in an archive."""
    if not location.owns_folder:
        return
    top = location.model.parent
    kinds = (*_DATA, *MODEL_SUFFIXES) if location.confined else _DATA
    for listed in walk(top, lambda inner: not (is_own_output(inner) or _is_another_case(inner, location))):
        others = {
            path.stem for path in listed.files if path.suffix.lower() in MODEL_SUFFIXES and path != location.model
        }
        for path in listed.files:
            name = folded(path.name)
            is_theirs = not location.confined and path.stem in others - {location.model.stem}
            is_misnamed = listed.folder == top and name.startswith("case") and ".toml" in name
            is_data = DATA_SET.fullmatch(listed.folder.name) or (name.endswith(kinds) and not is_theirs)
            if (is_data or is_misnamed) and not name.endswith(AIMET_TWIN):
                yield path


def _is_another_case(folder: Path, location: Location) -> bool:
    names = (MODEL_FILE, TFLITE_FILE, CASE_FILE)
    return not location.confined and any(os.access(f"{folder}/{name}", os.F_OK) for name in names)
