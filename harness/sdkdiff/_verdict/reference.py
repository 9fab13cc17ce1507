"""The right answer for a case, and for any tensor inside it."""

import sys
import weakref
from collections.abc import Sequence

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample
from sdkdiff._graph.cut import with_outputs
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain


class Reference:
    """Raises CaseError when the reference cannot run a model."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.toolchain = parse_toolchain("onnxruntime").with_options({"optimization": "none", "python": sys.executable})
        self._outputs: weakref.WeakKeyDictionary[Case, tuple[Sample, ...]] = weakref.WeakKeyDictionary()

    def outputs(self, case: Case) -> tuple[Sample, ...]:
        """What the case's outputs should be, one per input sample."""
        if case not in self._outputs:
            self._outputs[case] = case.expected or self.run(case.model, case.inputs)
        return self._outputs[case]

    def activations(self, model: Model, tensors: Sequence[str], samples: Sequence[Sample]) -> tuple[Sample, ...]:
        """The values of `tensors`, which nodes produce, for each sample."""
        return self.run(with_outputs(model, tensors), samples)

    def run(self, model: Model, samples: Sequence[Sample]) -> tuple[Sample, ...]:
        outcome = self._runner.run(self.toolchain, Case("reference", model, tuple(samples)))
        if outcome.failure:
            raise CaseError(f"the reference cannot run the model: {outcome.failure.message}")
        return outcome.outputs
