"""The library. A rewrite's docstring says what it does, and each `require` or `known` in it is a precondition."""

from sdkdiff._repair.rewrite import LIBRARY
from sdkdiff._repair.rewrites import (  # noqa: F401
    activations,
    arithmetic,
    barriers,
    batchnorm,
    channels,
    contractions,
    contrib,
    convolutions,
    deconvolutions,
    equalise,
    functions,
    movement,
    pooling,
    products,
    quantised,
    ranks,
    recurrent,
    reductions,
    resampling,
    scale_and_bias,
    selection,
    simplify,
    squares,
    taps,
    types,
)

__all__ = ["LIBRARY"]
