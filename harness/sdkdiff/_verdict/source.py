"""A case's source model: checking the conversion on the CPU, before any toolchain is blamed for it."""

import dataclasses
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError, SetupError
from sdkdiff._core.numerics import Numerics
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._graph.qlinear import expanded
from sdkdiff._graph.value_types import precision_of_constants
from sdkdiff._graph.weights import to_array
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.precisions import coarsest
from sdkdiff._verdict.reference import Reference
from sdkdiff._worker import layout


@dataclass(frozen=True)
class Source:
    """The source model's answers, and the means to put the converted model's in the same terms."""

    case: Case
    """Whose simulations give the budget: the source, or the converted model when the source is not ONNX."""
    outputs: Sequence[Sample]
    numerics: Numerics
    """Of the conversion."""
    names: Mapping[str, str]
    """By the converted model's name for an output, the source's."""
    grids: Mapping[str, tuple[float, float]]
    """The scale and zero point of the converted model's quantised inputs and outputs."""

    def translated(self, samples: Sequence[Sample]) -> list[Sample]:
        return [
            {
                self.names[name]: _like(
                    array, right[self.names[name]].dtype, right[self.names[name]].shape, self.grids.get(name)
                )
                for name, array in sample.items()
                if name in self.names
            }
            for sample, right in zip(samples, self.outputs, strict=False)
        ]


class Sources:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._known: weakref.WeakKeyDictionary[Case, Source] = weakref.WeakKeyDictionary()

    def of(self, case: Case) -> Source:
        """Raises CaseError if the source model cannot be run."""
        if case not in self._known:
            source = case.source_model
            assert source is not None
            try:
                self._known[case] = (
                    self._onnx(case, source) if isinstance(source, Model) else self._tflite(case, source)
                )
            except (CaseError, SetupError) as error:
                raise CaseError(f"the source model cannot be used: {error}") from error
        return self._known[case]

    def _onnx(self, case: Case, source: Model) -> Source:
        inputs = _paired(case.model.input_names, source.input_names, "inputs")
        declared, grids = (
            {value.name: value.type.tensor_type for value in source.index.inputs},
            _border_grids(case.model),
        )

        def fed(sample: Sample) -> Sample:
            return {
                theirs: _as_declared(sample[ours], declared[theirs], grids.get(ours)) for ours, theirs in inputs.items()
            }

        original = Case(case.name, source, tuple(map(fed, case.inputs)), tuple(map(fed, case.calibration)))
        names = _paired(case.model.output_names, source.output_names, "outputs")
        outputs = [{name: sample[name] for name in names.values()} for sample in self._reference.computed(original)]
        return Source(original, outputs, Numerics(precision_of_constants(case.model)), names, grids)

    def _tflite(self, case: Case, source: bytes) -> Source:
        """The `litert` toolchain answers in the ONNX model's names, layouts and types."""
        original = dataclasses.replace(case, tflite=source, source_model=None)
        outcome = self._reference.outcome_on(parse_toolchain("litert:kernels=builtin"), original)
        numerics = Numerics(coarsest(outcome.numerics.precision, precision_of_constants(case.model)))
        return Source(original, outcome.outputs, numerics, {name: name for name in case.model.output_names}, {})


def _paired(ours: Sequence[str], theirs: Sequence[str], kind: str) -> dict[str, str]:
    """By name, and what is left by position. A conversion may drop outputs."""
    pairs = {name: name for name in ours if name in theirs}
    ours, theirs = ([name for name in names if name not in pairs] for names in (ours, theirs))
    if len(ours) != len(theirs) and (ours or kind == "inputs"):
        raise CaseError(
            f"its {kind} ({', '.join(theirs) or 'none'}) do not pair with the model's ({', '.join(ours) or 'none'})."
        )
    return {**pairs, **dict(zip(ours, theirs, strict=False))}


def _border_grids(model: AnyModel) -> dict[str, tuple[float, float]]:
    index, grids = (expanded(model) if isinstance(model, Model) else model).index, {}
    casts = {node.output[0]: node.input[0] for node in index.nodes if node.op_type == "Cast"}
    for node in index.nodes:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            stored = [index.initializers.get(casts.get(name, name)) for name in node.input[1:] if name]
            values = [to_array(tensor).ravel() for tensor in stored if tensor is not None]
            if len(values) == len(stored) and all(array.size == 1 for array in values):
                codes = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
                grids[codes] = (float(values[0][0]), float(values[1][0]) if len(values) > 1 else 0.0)
    return grids


def _as_declared(array: Array, declared: onnx.TypeProto.Tensor, grid: tuple[float, float] | None) -> Array:
    shape = [dim.dim_value or None for dim in declared.shape.dim] if declared.HasField("shape") else None
    return _like(array, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type), shape, grid)


def _like(
    array: Array, dtype: np.dtype[np.generic], shape: Sequence[int | None] | None, grid: tuple[float, float] | None
) -> Array:
    """Dequantised, and with its channels moved, where that is what it takes to fit."""
    if grid and dtype.kind == "f" and array.dtype.kind in "iu":
        array = (array.astype(np.float64) - grid[1]) * grid[0]
    if array.ndim in layout.IMAGE_RANKS:
        layouts = (array, layout.to_channels_first(array), layout.to_channels_last(array))
        array = next((each for each in layouts if layout.fits(each.shape, shape)), array)
    return array.astype(dtype)
