"""Labels as sdkdiff writes them with a case: already matched to its samples, in one `.npz` file."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sdkdiff._cases.arrays import npz_bytes
from sdkdiff._cases.case import LabelKind, Labels
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.textfiles import check_format

LABELS_FILE = "labels.npz"
FORMAT_KEY = "sdkdiff_labels_format"
_FORMAT = 1
_LAYOUTS = {
    LabelKind.CLASSES: (1, "O"),
    LabelKind.TEXT: (1, "O"),
    LabelKind.MASKS: (3, "iu"),
    LabelKind.BOXES: (2, "f"),
}


def labels_bytes(labels: Labels) -> bytes:
    head = {
        FORMAT_KEY: np.array(_FORMAT),
        "kind": np.array(labels.kind.value),
        "classes": np.array(labels.classes, str),
        "pictures": np.array(labels.of_pictures),
    }
    return npz_bytes({**head, **{str(at): array for at, array in enumerate(labels.samples) if array is not None}})


def stored_labels(held: Mapping[str, Array], path: Path, count: int) -> Labels:
    try:
        check_format(path, held[FORMAT_KEY].item(), _FORMAT)
        kind, samples = LabelKind(held["kind"].item()), {int(key): held[key] for key in held if key.isdecimal()}
        labels = Labels(kind, tuple(map(samples.get, range(count))), tuple(held["classes"]), bool(held["pictures"]))
    except (KeyError, ValueError, TypeError) as error:
        raise CaseError(f"{path}: is damaged. Export the case again.") from error
    rank, kinds = _LAYOUTS[kind]
    if max(samples, default=count) >= count or any(
        a.ndim != rank or a.dtype.kind not in kinds for a in samples.values()
    ):
        raise CaseError(f"{path}: does not fit the case's {count} sample(s). Export the case again.")
    return labels
