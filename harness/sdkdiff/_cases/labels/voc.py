"""PASCAL VOC's XML, as labelImg, CVAT and Roboflow also write it: a file for each picture."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from sdkdiff._cases import images
from sdkdiff._cases.files import read_limited_text
from sdkdiff._cases.labels.boxes import DIFFICULT, Annotation, Boxes, finite_number
from sdkdiff._cases.labels.table import class_name
from sdkdiff._cases.picture_file import upright_size
from sdkdiff._core.errors import CaseError

SUFFIX = ".xml"
_FLAGS = {"": 0, "0": 0, "false": 0, "no": 0, "unspecified": 0, "1": DIFFICULT, "true": DIFFICULT, "yes": DIFFICULT}
_Object = tuple[tuple[float, ...], str, int]
"""Its corners, its class, and its kind."""


def read_boxes(path: Path, files: Sequence[Path | None], origins: Sequence[Path]) -> Boxes:
    """`files` has one for each sample. The classes are in alphabetical order, as VOC's own are."""
    read = [_read(file, origin) if file else None for file, origin in zip(files, origins, strict=True)]
    names = sorted({name for each in read if each for _, name, _ in each[0]})
    numbers = {name: number for number, name in enumerate(names)}
    annotations = [
        Annotation([(*corners, numbers[name], kind) for corners, name, kind in each[0]], each[1]) if each else None
        for each in read
    ]
    return Boxes(path, annotations, tuple(names))


class _Builder(ElementTree.TreeBuilder):
    """Whatever their case and namespace, tags are the same."""

    def start(self, tag: str, attributes: dict[str, str], /) -> ElementTree.Element:
        return super().start(tag.rpartition("}")[2].lower(), attributes)

    def end(self, tag: str, /) -> ElementTree.Element:
        return super().end(tag.rpartition("}")[2].lower())


def _read(file: Path, origin: Path) -> tuple[list[_Object], tuple[float, float]]:
    text = read_limited_text(file).strip()
    try:
        if "<!ENTITY" in text:  # A few can stand for gigabytes, or for another file.
            raise ValueError("declares entities, which no labelling tool does. Write their text out")
        root = ElementTree.fromstring(text, ElementTree.XMLParser(target=_Builder()))
        if root.tag != "annotation":
            raise ValueError(f"starts with <{root.tag}>, and VOC's files with <annotation>. Export it as PASCAL VOC")
        found = root.findall("object")
        if len(found) < len(root.findall(".//object")):
            raise ValueError("has an <object> inside another tag. Put each directly in <annotation>")
        return [_object(each, f"object {at}") for at, each in enumerate(found, start=1)], _size(root, origin)
    except ElementTree.ParseError as error:
        raise CaseError(f"{file}: is not valid XML: {error}. Mend it there, or export it again.") from error
    except ValueError as error:
        raise CaseError(f"{file}: {error}.") from error


def _size(root: ElementTree.Element, origin: Path) -> tuple[float, float]:
    """labelImg writes zeros for a picture that it could not measure."""
    tags = ("size/height", "size/width")
    height, width = (_number(root, tag, "it") if _text(root, tag) else 0 for tag in tags)
    if height > 0 and width > 0:
        return height, width
    if origin.suffix.lower() not in images.SUFFIXES:
        raise ValueError(f"gives no size, and {origin} is not a picture. Add <size> with <width> and <height>")
    return upright_size(origin)


def _object(element: ElementTree.Element, where: str) -> _Object:
    """Its parts, such as a person's hands, have boxes that are no objects."""
    if not (name := class_name(_text(element, "name"))):
        raise ValueError(f"{where} has no <name>. Give its class")
    if len(element.findall("bndbox")) > 1:
        raise ValueError(f"{where} has several <bndbox>. Give each an <object> of its own")
    x1, y1, x2, y2 = (_number(element, f"bndbox/{tag}", where) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if (flag := class_name(_text(element, "difficult")).lower()) not in _FLAGS:
        raise ValueError(f"{where} has {flag!r} for <difficult>. Write 0 or 1")
    return (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), name, _FLAGS[flag]


def _text(element: ElementTree.Element, tag: str) -> str:
    return " ".join(element.findtext(tag, "").split())


def _number(element: ElementTree.Element, tag: str, where: str) -> float:
    text = _text(element, tag)
    complaint = f"{where} has {text[:40]!r} for {tag}. Write a number, such as 12 or 12.5"
    return finite_number(text.replace("\N{MINUS SIGN}", "-"), complaint)
