"""The library. A rewrite's docstring says what it does, and each `require` or `known` in it is a precondition."""

from sdkdiff._repair.rewrite import LIBRARY
from sdkdiff._repair.rewrites import (  # noqa: F401
    activations,
    barriers,
    batchnorm,
    channels,
    contractions,
    convolutions,
    equalise,
    functions,
    movement,
    pooling,
    quantised,
    resampling,
    scale_and_bias,
    simplify,
)

__all__ = ["LIBRARY"]
