"""Small copies of pictures, such as those whose results changed, for the report to show."""

import base64
import contextlib
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sdkdiff._cases import images
from sdkdiff._cases.case import Case
from sdkdiff._cases.picture_file import pages
from sdkdiff._core.errors import CaseError
from sdkdiff._runs.records import RunRecord

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDE = 112
_MOST_EACH_WAY = 12


def flipped_pictures(case: Case, runs: Iterable[RunRecord]) -> dict[str, str]:
    """By the item's name."""
    pictures = {}
    for score in (run.difference.score for run in runs if run.difference and run.difference.score):
        for names, numbers in ((score.lost, score.lost_samples), (score.gained, score.gained_samples)):
            for name, number in list(zip(names, numbers, strict=True))[:_MOST_EACH_WAY]:
                if name not in pictures and case.origins and case.origins[number].suffix.lower() in images.SUFFIXES:
                    with contextlib.suppress(CaseError):  # It was read once already; the score does not depend on it.
                        pictures[name] = thumbnail(next(pages(case.origins[number])).for_display(), _SIDE)
    return pictures


def thumbnail(picture: "Image", side: int) -> str:
    """A JPEG file in base 64."""
    small = picture.convert("RGB")
    small.thumbnail((side, side))
    small.save(file := io.BytesIO(), "JPEG")
    return base64.b64encode(file.getvalue()).decode()
