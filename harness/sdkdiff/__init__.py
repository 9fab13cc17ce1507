"""Find which ONNX models an edge-AI SDK upgrade broke. The names in `__all__` are the whole public API."""

from typing import TYPE_CHECKING

from sdkdiff._core.errors import UsageError

if TYPE_CHECKING:
    from sdkdiff._api import Comparison, compare

__all__ = ["Comparison", "UsageError", "compare"]


def __getattr__(name: str) -> object:
    # Imported on first use, since the command's --help and every pytest session import this package.
    if name in __all__:
        import importlib

        return getattr(importlib.import_module("sdkdiff._api"), name)
    raise AttributeError(f"module 'sdkdiff' has no attribute {name!r}")
