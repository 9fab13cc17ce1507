"""The right answer for a case, and for any tensor inside it."""

import dataclasses
import functools
import math
import sys
import weakref
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import code_digest, digest
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Failure, Outcome, Sample, outcome_from_data, outcome_to_data
from sdkdiff._core.status import Status
from sdkdiff._core.threads import Once
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.cut import with_outputs
from sdkdiff._graph.edit import SHAPE, shape_nodes
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._graph.value_types import special_values
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT, Runner
from sdkdiff._toolchains.toolchain import Toolchain, parse_toolchain
from sdkdiff._verdict import workers
from sdkdiff._verdict.latitude import may_draw, with_seed, without_shortcuts
from sdkdiff._worker import values

_SECONDS_FOR_A_SECOND_OPINION = 10
_LARGEST_MODEL_FOR_A_SECOND_OPINION = 128 << 20
_LARGEST_CACHED = 32 << 20
_SEEDS = (1, 2, 3)
"""Three, since a model that draws a few yes-or-no values may draw the same twice."""
_TFLITE_REFERENCE, _TFLITE_FALLBACK = "litert:kernels=reference", "litert:kernels=xnnpack"
"""Only the second has MediaPipe's own operators, such as Convolution2DTransposeBias."""
_MADE_UP = " Its inputs were made up, and may not suit it: give real ones with --inputs, or their sizes with --shape."


class NoReference(CaseError):
    """`refused` tells a model that is beyond the reference, such as one with a vendor's layer, from a faulty one."""

    def __init__(self, who: str, failure: Failure, *, made_up_inputs: bool = False) -> None:
        self.refused = failure.status is Status.UNSUPPORTED
        message = f"{who} cannot run the model: {failure.message}"
        blames_inputs = made_up_inputs and failure.stage == "run" and not self.refused
        super().__init__(f"{message.rstrip('. ')}.{_MADE_UP}" if blames_inputs else message)


class Reference:
    """Raises CaseError when the reference cannot run a model."""

    def __init__(self, runner: Runner, cache: Cache | None = None, chosen: Toolchain | None = None) -> None:
        self._runner = runner
        self._cache = cache or Cache(None)
        self._chosen = chosen
        own = parse_toolchain("onnxruntime").with_options({"optimization": "none", "python": sys.executable})
        self.toolchain = dataclasses.replace(own, profile=own.profile.model_copy(update={"form": "linked-onnx"}))
        self._second = workers.own_toolchain(
            "onnx.reference", "second_opinion.py", {"seconds": _SECONDS_FOR_A_SECOND_OPINION}
        )
        self._outcomes: weakref.WeakKeyDictionary[Case, Once[Outcome]] = weakref.WeakKeyDictionary()
        self._repeats: weakref.WeakKeyDictionary[Case, bool] = weakref.WeakKeyDictionary()

    def outputs(self, case: Case) -> tuple[Sample, ...]:
        """What the case's outputs should be, one per input sample: those stored, and the reference's for the rest."""
        if self._chosen:
            return self.outcome_on(self._chosen.for_case(case.options), case).outputs
        if not case.expected:
            return self.computed(case)
        if not case.unanswered or self.unvouched(case):
            return tuple(case.expected)
        return tuple(
            {**own, **values.select(ours, (name for name in case.model.output_names if name not in own))}
            for own, ours in zip(case.expected, self.computed(case), strict=True)
        )

    def unvouched(self, case: Case) -> list[str]:
        """The outputs that `outputs` leaves out: some are stored, and the reference cannot supply these others."""
        if case.expected and case.unanswered and not self._chosen:
            try:
                self.computed(case)
            except NoReference:
                return case.unanswered
        return []

    def repeats(self, case: Case) -> bool:
        """Whether the outputs are the same from run to run, as when a model's random noise is scaled by zero."""
        if case not in self._repeats:
            self._repeats[case] = not may_draw(case.model) or self._ignores_its_seeds(case)
        return self._repeats[case]

    def _ignores_its_seeds(self, case: Case) -> bool:
        runs = (self.run(with_seed(case.onnx, seed), case.inputs) for seed in _SEEDS)
        try:
            first = next(runs)
            return all(all(map(_equal, first, other)) for other in runs)
        except NoReference:
            return False

    def computed(self, case: Case) -> tuple[Sample, ...]:
        """The model's outputs on the CPU, whatever the case has stored."""
        if not case.has_onnx:
            return self.outcome_on(self.for_tflite(case), case).outputs
        outcome = self._once(self.toolchain, case)
        if outcome.failure and outcome.failure.status is Status.UNSUPPORTED:
            second = self.second_opinion(case)
            outcome = outcome if second.failure else second
        return _outputs(outcome, made_up_inputs=case.made_up_inputs)

    def for_tflite(self, case: Case) -> Toolchain:
        plain, fallback = map(parse_toolchain, (_TFLITE_REFERENCE, _TFLITE_FALLBACK))
        is_refused = (failure := self._once(plain, case).failure) and failure.status is Status.UNSUPPORTED
        return fallback if is_refused and not self._once(fallback, case).failure else plain

    def stepping(self, case: Case) -> tuple[Toolchain, Case]:
        """What gives the right answer for a loop that someone else drives."""
        if self._chosen:
            return self._chosen.for_case(case.options), case
        if not case.has_onnx:
            return parse_toolchain(_TFLITE_REFERENCE), case
        return self.toolchain, Case(case.name, cpu_form(without_shortcuts(case.onnx)), case.inputs[:1])

    def second_opinion(self, case: Case) -> Outcome:
        """What `onnx.reference` makes of the case."""
        if not case.has_onnx:
            return Outcome(failure=Failure(Status.UNSUPPORTED, "load", "the model is not ONNX"))
        if case.model.size > _LARGEST_MODEL_FOR_A_SECOND_OPINION:
            return Outcome(failure=Failure(Status.UNSUPPORTED, "load", "the model is too big for it"))
        return self._once(self._second, case)

    def outcome_on(self, toolchain: Toolchain, case: Case) -> Outcome:
        """The run of a toolchain that serves as the reference."""
        outcome = self._once(toolchain, case)
        if outcome.failure:
            raise NoReference(f"the reference, {toolchain.label},", outcome.failure, made_up_inputs=case.made_up_inputs)
        return outcome

    def activations(self, model: AnyModel, tensors: Sequence[str], samples: Sequence[Sample]) -> tuple[Sample, ...]:
        """The values of `tensors`, which nodes produce, for each sample."""
        return self.run(with_outputs(model, tensors), samples)

    def sizes(self, model: AnyModel, tensors: Sequence[str], sample: Sample) -> dict[str, int]:
        """How many values each has, without holding them all. A sequence or a map counts as one."""
        if isinstance(model, TfliteModel):
            return {name: math.prod(model.shapes[name]) for name in tensors}
        proto, special = with_outputs(model, tensors).copy(), special_values(model)
        plain = [name for name in dict.fromkeys(tensors) if name not in special]
        # onnxruntime starts from the last node, and can free each tensor once its shape is taken.
        proto.graph.node.extend(shape_nodes(reversed(plain)))
        (shapes,) = (
            self.activations(Model.from_proto(proto), [name + SHAPE for name in plain], [sample]) if plain else [{}]
        )
        return {name: int(np.prod(shapes.get(name + SHAPE, 1))) for name in tensors}

    def run(self, model: AnyModel, samples: Sequence[Sample]) -> tuple[Sample, ...]:
        case = Case("reference", model, tuple(samples))
        return _outputs(self._cached(self.toolchain, case)) if case.has_onnx else self.computed(case)

    def _once(self, toolchain: Toolchain, case: Case) -> Outcome:
        return self._outcomes.setdefault(case, Once()).get(toolchain.name, lambda: self._cached(toolchain, case))

    def _cached(self, toolchain: Toolchain, case: Case) -> Outcome:
        key = self._key(toolchain, case)
        if key and (stored := self._cache.get(key)):
            return outcome_from_data(stored)
        outcome = self._run(toolchain, case)
        # An error may be a full memory or a board that is down, so only a refusal is taken to last.
        lasting = not outcome.failure or (
            outcome.failure.status is Status.UNSUPPORTED and not outcome.failure.transient
        )
        if key and lasting and sum(a.nbytes for sample in outcome.outputs for a in sample.values()) < _LARGEST_CACHED:
            self._cache.put(key, outcome_to_data(outcome))
        return outcome

    def _key(self, toolchain: Toolchain, case: Case) -> str | None:
        if not self._cache.enabled:
            return None
        own = toolchain in (self.toolchain, self._second)
        identity = _own_identity() if own else self._runner.identity(toolchain)
        return identity and digest("reference", toolchain.profile.name, identity, case.run_digest)

    def _run(self, toolchain: Toolchain, case: Case) -> Outcome:
        if toolchain not in (self.toolchain, self._second):
            return self._runner.run(toolchain, case)
        model = cpu_form(without_shortcuts(case.onnx)) if toolchain is self.toolchain else case.onnx
        # A short --timeout is meant for the toolchains under test.
        timeout = max(self._runner.timeout, DEFAULT_TIMEOUT)
        return self._runner.run(toolchain, Case(case.name, model, case.inputs), timeout=timeout)


@functools.cache
def _own_identity() -> str:
    """The second opinion's kernels are numpy's, and a worker's own code converts what goes in and out."""
    return digest(workers.identity(), np.__version__, code_digest("_worker", "_toolchains"))


def _equal(first: Sample, second: Sample) -> bool:
    """By value, not by bits: noise times zero is 0 or -0."""
    return first.keys() == second.keys() and all(
        np.array_equal(array, second[name], equal_nan=array.dtype.kind == "f") for name, array in first.items()
    )


def _outputs(outcome: Outcome, *, made_up_inputs: bool = False) -> tuple[Sample, ...]:
    if outcome.failure:
        raise NoReference("the reference", outcome.failure, made_up_inputs=made_up_inputs)
    return outcome.outputs
