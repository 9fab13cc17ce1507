"""The names of classes, in one spelling wherever they come from."""

import re
import unicodedata
from pathlib import Path

from sdkdiff._cases.files import read_limited_text
from sdkdiff._core.errors import CaseError

_AS_FLOAT = re.compile(r"[0-9]+([.,][0-9]*([eE][-+][0-9]+)?|[eE][-+][0-9]+)")


def class_name(label: str) -> str:
    """A class as it was meant: spreadsheets and numpy.savetxt write 7 as 7.0, 7,0 or 7.000e+00."""
    text = unicodedata.normalize("NFKC", label).strip()
    number = float(text.replace(",", ".")) if _AS_FLOAT.fullmatch(text) else None
    return str(int(number)) if number is not None and number.is_integer() else text


def read_classes(path: Path) -> tuple[str, ...]:
    """The classes' names, one a line, in the order of the model's scores."""
    names = tuple(map(class_name, read_limited_text(path).strip().split("\n")))
    if not all(names):
        raise CaseError(f"{path}: is empty or has an empty line, which would shift the classes after it. Name each.")
    return names
