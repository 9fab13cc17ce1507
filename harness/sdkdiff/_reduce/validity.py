"""Whether a candidate is a model that a vendor must accept. No toolchain is asked, so the answer is free."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.edit import attribute
from sdkdiff._graph.model import Model
from sdkdiff._reduce.axes import POOLS
from sdkdiff._reduce.draft import inferred_types, shape_of, with_true_outputs


class Validity:
    """Holds candidates to every standard that the original meets: real exports do not all pass ONNX's own checker."""

    def __init__(self, oracle: Oracle) -> None:
        original = oracle.case
        self._reference = reference = oracle.reference
        # Stored outputs that agree with the reference settle any dispute with the second opinion, for subgraphs too.
        self._vouched_for = bool(original.expected) and oracle.status_on(reference.toolchain).passing
        tests = (_well_formed, _well_typed, _windows_fit) if original.has_onnx else ()
        self._standards = [test for test in tests if test(original.onnx)]
        outputs = _arrays(reference.outputs(original))
        self._may_be_empty = any(array.size == 0 for array in outputs)
        self._needs_input = bool(original.model.input_names)

    def admit(self, case: Case) -> Case | None:
        """The case with its outputs truly declared, or None if it is not valid."""
        if not case.model.index.nodes or not case.model.output_names:
            return None
        if self._needs_input and not case.model.input_names:
            return None
        try:
            outputs = self._reference.outputs(case)
        except CaseError:
            return None
        if not all(isinstance(array, np.ndarray) and (array.size or self._may_be_empty) for array in _arrays(outputs)):
            return None
        case = with_true_outputs(case, outputs)
        if not all(test(case.onnx) for test in self._standards):
            return None
        return dataclasses.replace(case, expected=outputs) if self._vouched_for else case

    def is_finite(self, case: Case) -> bool:
        arrays = _arrays(self._reference.outputs(case))
        return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")


def _arrays(samples: Sequence[Sample]) -> list[Array]:
    return [array for sample in samples for array in sample.values()]


def _well_formed(model: Model, *, full_check: bool = False) -> bool:
    try:
        onnx.checker.check_model(model.to_bytes(), full_check=full_check)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
        return False
    return True


def _well_typed(model: Model) -> bool:
    return _well_formed(model, full_check=True)


def _windows_fit(model: Model) -> bool:
    """Neither the checker nor the reference refuses a pooling window that is larger than its padded input."""
    pools = [node for node in model.index.nodes if node.op_type in POOLS and not _pads_itself(node)]
    types = inferred_types(model.proto) if pools else {}
    for node in pools:
        kernel = attribute(node, "kernel_shape", [])
        pads = attribute(node, "pads", [0] * 2 * len(kernel))
        dilations = attribute(node, "dilations", [1] * len(kernel))
        sizes = (shape_of(types.get(node.input[0])) or ())[2:]
        for size, width, dilation, before, after in zip(
            sizes, kernel, dilations, pads, pads[len(kernel) :], strict=False
        ):
            if size is not None and before + size + after < (width - 1) * dilation + 1:
                return False
    return True


def _pads_itself(node: onnx.NodeProto) -> bool:
    return bool(attribute(node, "auto_pad", "").startswith("SAME"))
