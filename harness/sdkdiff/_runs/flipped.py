"""Small copies of the pictures whose results changed, for the report to show."""

import base64
import contextlib
import io
from collections.abc import Iterable

from sdkdiff._cases import images
from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._runs.records import RunRecord

_SIDE = 112
_MOST_EACH_WAY = 12


def flipped_pictures(case: Case, runs: Iterable[RunRecord]) -> dict[str, str]:
    """By the item's name, a JPEG file in base 64."""
    pictures = {}
    for score in (run.difference.score for run in runs if run.difference and run.difference.score):
        for names, numbers in ((score.lost, score.lost_samples), (score.gained, score.gained_samples)):
            for name, number in list(zip(names, numbers, strict=True))[:_MOST_EACH_WAY]:
                if name not in pictures and case.origins and case.origins[number].suffix.lower() in images.SUFFIXES:
                    with contextlib.suppress(CaseError):  # It was read once already; the score does not depend on it.
                        picture = next(images.pages(case.origins[number])).convert("RGB")
                        picture.thumbnail((_SIDE, _SIDE))
                        picture.save(file := io.BytesIO(), "JPEG")
                        pictures[name] = base64.b64encode(file.getvalue()).decode()
    return pictures
