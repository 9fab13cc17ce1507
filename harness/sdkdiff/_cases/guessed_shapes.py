"""Sizes for the dynamic axes of made-up inputs, such that a transformer's tokens, mask and cache agree."""

import re
from collections.abc import Sequence

from sdkdiff._cases.signature import UNNAMED, Port, kind_of
from sdkdiff._core.errors import CaseError

Shape = tuple[int, ...]
_IMAGE_SIDE = 64  # A multiple of 32, which networks that halve and double their planes need.
_SEQUENCE_LENGTH = 16
_CACHE = re.compile(r"past|cache|(^|[._])(kv|pkv)([._0-9]|$)", re.IGNORECASE)
_ENCODER = re.compile(r"encoder|cross", re.IGNORECASE)
_FEWEST_AXES_OF_A_CACHE = 3


class GuessedShapes:
    """With a key-value cache, the inputs are one step of decoding: the only use that every export allows."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports = sorted((port for port in ports if port.dims), key=lambda port: len(port.dims or ()))
        self._caches = [port for port in self._ports if _is_cache(port) and not _ENCODER.search(port.name)]
        # Axes of one name get one size, that of the input with the highest rank.
        pairs = (pair for port in self._ports for pair in zip(port.dims or (), self._alone(port), strict=True))
        self._symbols = {dim: size for dim, size in pairs if isinstance(dim, str) and dim != UNNAMED}

    def of(self, port: Port) -> Shape:
        if port.dims is None:
            raise CaseError(f"input {port.name} declares no shape. Give it with --shape {port.name}=1x3x224x224.")
        sizes = [self._named(dim, size) for dim, size in zip(port.dims, self._alone(port), strict=True)]
        if self._caches and is_mask(port) and not _ENCODER.search(port.name) and isinstance(port.dims[-1], str):
            sizes[-1] = self.past + self.tokens
        return tuple(sizes)

    @property
    def past(self) -> int:
        """How many tokens the cache holds."""
        if not self._caches:
            return 0
        dims, shape = self._caches[0].dims or (), self.of(self._caches[0])
        dynamic = [size for dim, size in zip(dims, shape, strict=True) if isinstance(dim, str)]
        return max(dynamic) if dynamic and max(dynamic) > 1 else shape[-2]

    @property
    def tokens(self) -> int:
        """How many new tokens, or frames, a sample has."""
        fed = [port for port in self._ports if _holds_tokens(port)]
        whole = [port for port in fed if port.dtype is not None and kind_of(port.dtype) == "integer"]
        if not fed:
            return 1
        shape = self.of((whole or fed)[0])
        if whole or self._caches:
            return shape[1]
        dynamic = [size for dim, size in zip(fed[0].dims or (), shape, strict=True) if isinstance(dim, str)]
        return max(dynamic or shape)

    def _named(self, dim: int | str, default: int) -> int:
        """Exporters name some axes by a sum, such as `past_sequence_length + 1`."""
        terms = [term.strip() for term in str(dim).split("+")]
        if len(terms) > 1 and all(term.isdecimal() or term in self._symbols for term in terms):
            return sum(int(term) if term.isdecimal() else self._symbols[term] for term in terms)
        return self._symbols.get(str(dim), default) if isinstance(dim, str) else dim

    def _alone(self, port: Port) -> list[int]:
        dims = port.dims or ()
        if _is_cache(port):
            last = max((axis for axis, dim in enumerate(dims) if isinstance(dim, str)), default=0)
            sizes = [_SEQUENCE_LENGTH if axis == last > 0 else 1 for axis in range(len(dims))]
        elif self._caches and not _ENCODER.search(port.name):
            sizes = [1] * len(dims)
        elif len(dims) >= 4 and is_mask(port) and dims[1] == 1 and any(len(p.dims or ()) < 4 for p in self._ports):
            sizes = [1, *[_SEQUENCE_LENGTH] * len(dims)]
        elif len(dims) >= 4:
            sizes = [1, _IMAGE_SIDE if len(dims) == 4 and dims[3] in (1, 3, 4) else 3, *[_IMAGE_SIDE] * len(dims)]
        else:
            sizes = [_SEQUENCE_LENGTH] if len(dims) == 1 else [1, _SEQUENCE_LENGTH, _SEQUENCE_LENGTH]
        return [
            dim if isinstance(dim, int) else 1 if "batch" in dim.lower() else size
            for dim, size in zip(dims, sizes, strict=False)
        ]


def is_mask(port: Port) -> bool:
    return "mask" in port.name.lower() and bool(port.dims)


def _is_cache(port: Port) -> bool:
    return len(port.dims or ()) >= _FEWEST_AXES_OF_A_CACHE and bool(_CACHE.search(port.name))


def _holds_tokens(port: Port) -> bool:
    return len(port.dims or ()) > 1 and not (is_mask(port) or _is_cache(port) or _ENCODER.search(port.name))
