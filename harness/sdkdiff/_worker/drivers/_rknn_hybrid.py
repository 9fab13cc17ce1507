"""The file that RKNN's hybrid quantisation is steered by. It is edited as text: the SDK refuses respelt scales."""

import re
from collections import defaultdict
from typing import Dict, Iterable, List, Mapping, Tuple

_PARAMETERS = re.compile(r"^quantize_parameters:", re.MULTILINE)
_TENSOR = re.compile(r"^    (?! )(.+):$", re.MULTILINE)
_WIDENED = re.compile(r"""("[^"\n]*"|'[^'\n]*'|[^\s{,#][^\s,]*) *: +['"]?(\w+)""")
_LONG_KEY = re.compile(r"^    \? (.+)\n    :", re.MULTILINE)
_LONGEST_NAME, _KEPT_OF_A_LONG_NAME = 127, 123
_COMMENT = re.compile(r"(^|\s)#.*")
_ADDED_BY_A_RULE = re.compile(r"([-_][a-z]+(#\d+)?)*")
WIDE = "float16"


def sections(text: str) -> Tuple[str, str]:
    """The layers to widen, and the ranges and scales."""
    found = _PARAMETERS.search(text)
    start = found.start() if found else len(text)
    return text[:start], text[start:]


def widened(text: str) -> Dict[str, str]:
    """The type of each tensor under `custom_quantize_layers`."""
    listed = _COMMENT.sub("", _LONG_KEY.sub(r"    \1:", sections(text)[0])).partition(":")[2]
    return {name.strip("'\""): dtype for name, dtype in _WIDENED.findall(listed)}


def tensors(text: str) -> List[str]:
    return [name.strip("'\"") for name in _TENSOR.findall(_LONG_KEY.sub(r"    \1:\n     ", sections(text)[1]))]


def with_widened(text: str, layers: Mapping[str, str]) -> str:
    lines = ["    '{}': {}\n".format(name.replace("'", "''"), dtype) for name, dtype in layers.items()]
    return "custom_quantize_layers:" + ("\n" if lines else " {}\n") + "".join(lines) + sections(text)[1]


def from_items(items: Iterable[str]) -> Dict[str, str]:
    """`TENSOR` or `TENSOR=TYPE`."""
    return {name: dtype or WIDE for name, _, dtype in (item.partition("=") for item in items)}


def as_items(layers: Mapping[str, str]) -> List[str]:
    return [name if dtype == WIDE else "{}={}".format(name, dtype) for name, dtype in layers.items()]


def shortened(in_order: Iterable[str]) -> Dict[str, str]:
    """What the SDK calls each tensor of a model before its rules run. It cuts long names, and numbers those alike."""
    names: Dict[str, str] = {}
    counts: Dict[str, int] = defaultdict(int)
    for name in in_order:
        start = name[:_KEPT_OF_A_LONG_NAME]
        names[name] = "{}__{}".format(start, counts[start]) if len(name) > _LONGEST_NAME else name
        counts[start] += len(name) > _LONGEST_NAME
    return names


def in_a_part(layers: Mapping[str, str], in_model: Iterable[str], optimised: Iterable[str]) -> Dict[str, str]:
    """Rules add endings such as `-rs` to a tensor's name, and other rules fire in a part than in the whole."""
    longest_first = sorted(in_model, key=len, reverse=True)

    def origin(name: str) -> str:
        stems = (stem for stem in longest_first if name.startswith(stem))
        return next((stem for stem in stems if _ADDED_BY_A_RULE.fullmatch(name[len(stem) :])), "")

    types = {origin(name): dtype for name, dtype in layers.items()}
    return {name: types[origin(name)] for name in optimised if origin(name) and origin(name) in types}
