"""How big a case may be. Each limit is checked from a header or a file's size, before the memory is taken."""

import math
from collections.abc import Iterable

from sdkdiff._core.errors import CaseError

MODEL_BYTES = 64 << 30
"""With its external data. Its own file, like a `.tflite` file, holds under 2 GiB."""
TENSOR_BYTES = 1 << 30
SAMPLES_BYTES = 4 << 30
"""Of one set of samples: the inputs, the calibration samples or the outputs."""
TEXT_BYTES = 256 << 20
ARCHIVE_BYTES = 8 << 30
ARCHIVE_FILES = 50_000
PIXELS = 1 << 28
"""Of one picture. The largest that a phone takes has 200 million."""
PIXELS_OF_ALL_PAGES = 1 << 32
NODES = 500_000
"""With each call of a function counted as its body. An unrolled decoder has some tens of thousands."""
NESTED_CALLS = 64
NESTED_GRAPHS = 30
"""Protocol buffers parse 100 messages deep, and each graph within a node takes three."""
RANK = 32
FOLDER_DEPTH = 64
"""Of a folder of samples."""


def check_size(subject: object, size: int, limit: int, what: str) -> None:
    if size > limit:
        raise CaseError(f"{subject}: needs {_readable(size)}, and the limit for {what} is {_readable(limit)}.")


def check_tensor_size(subject: object, shape: Iterable[int], item_bytes: int) -> None:
    sizes = list(shape)
    if len(sizes) > RANK or any(size < 0 for size in sizes):
        raise CaseError(f"{subject}: declares the impossible shape {sizes[: RANK + 1]}.")
    # An empty axis must not excuse the others: numpy refuses those too.
    check_size(f"{subject}, of shape {sizes}", math.prod(filter(None, sizes)) * item_bytes, TENSOR_BYTES, "one tensor")


def _readable(size: int) -> str:
    return f"{size / (1 << 30):.3g} GiB" if size >= 1 << 29 else f"{size / (1 << 20):.3g} MiB"
