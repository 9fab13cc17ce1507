"""The right answer for a case, and for any tensor inside it."""

import sys
import weakref
from collections.abc import Sequence

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Failure, Outcome, Sample
from sdkdiff._core.outcome_codec import outcome_from_data, outcome_to_data
from sdkdiff._core.status import Status
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.cut import with_outputs
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT, Runner
from sdkdiff._toolchains.toolchain import Toolchain, parse_toolchain
from sdkdiff._verdict import workers

_SECONDS_FOR_A_SECOND_OPINION = 10
_LARGEST_MODEL_FOR_A_SECOND_OPINION = 128 << 20
_LARGEST_CACHED = 128 << 20


class NoReference(CaseError):
    """`refused` tells a model that is beyond the reference, such as one with a vendor's layer, from a faulty one."""

    def __init__(self, who: str, failure: Failure) -> None:
        super().__init__(f"{who} cannot run the model: {failure.message}")
        self.refused = failure.status is Status.UNSUPPORTED


class Reference:
    """Raises CaseError when the reference cannot run a model."""

    def __init__(self, runner: Runner, cache: Cache | None = None, chosen: Toolchain | None = None) -> None:
        self._runner = runner
        self._cache = cache or Cache(None)
        self._chosen = chosen
        self.toolchain = parse_toolchain("onnxruntime").with_options({"optimization": "none", "python": sys.executable})
        self._second = workers.own_toolchain(
            "onnx.reference", "second_opinion.py", {"seconds": _SECONDS_FOR_A_SECOND_OPINION}
        )
        self._outcomes: weakref.WeakKeyDictionary[Case, dict[str, Outcome]] = weakref.WeakKeyDictionary()

    def outputs(self, case: Case) -> tuple[Sample, ...]:
        """What the case's outputs should be, one per input sample."""
        if self._chosen:
            return self.outcome_on(self._chosen, case).outputs
        return case.expected or self.computed(case)

    def computed(self, case: Case) -> tuple[Sample, ...]:
        """The model's outputs on the CPU, whatever the case has stored."""
        outcome = self._once(self.toolchain, case)
        if outcome.failure and outcome.failure.status is Status.UNSUPPORTED:
            second = self.second_opinion(case)
            outcome = outcome if second.failure else second
        return _outputs(outcome)

    def second_opinion(self, case: Case) -> Outcome:
        """What `onnx.reference` makes of the case."""
        source = case.model.source
        if (len(source) if isinstance(source, bytes) else source.stat().st_size) > _LARGEST_MODEL_FOR_A_SECOND_OPINION:
            return Outcome(failure=Failure(Status.UNSUPPORTED, "load", "the model is too big for it"))
        return self._once(self._second, case)

    def outcome_on(self, toolchain: Toolchain, case: Case) -> Outcome:
        """The run of a toolchain that serves as the reference."""
        outcome = self._once(toolchain, case)
        if outcome.failure:
            raise NoReference(f"the reference, {toolchain.label},", outcome.failure)
        return outcome

    def activations(self, model: Model, tensors: Sequence[str], samples: Sequence[Sample]) -> tuple[Sample, ...]:
        """The values of `tensors`, which nodes produce, for each sample."""
        return self.run(with_outputs(model, tensors), samples)

    def run(self, model: Model, samples: Sequence[Sample]) -> tuple[Sample, ...]:
        return _outputs(self._cached(self.toolchain, Case("reference", model, tuple(samples))))

    def _once(self, toolchain: Toolchain, case: Case) -> Outcome:
        known = self._outcomes.setdefault(case, {})
        if toolchain.name not in known:
            known[toolchain.name] = self._cached(toolchain, case)
        return known[toolchain.name]

    def _cached(self, toolchain: Toolchain, case: Case) -> Outcome:
        key = self._key(toolchain, case)
        if key and (stored := self._cache.get(key)):
            return outcome_from_data(stored)
        outcome = self._run(toolchain, case)
        lasting = not outcome.failure or outcome.failure.status in (Status.UNSUPPORTED, Status.ERROR)
        if key and lasting and sum(a.nbytes for sample in outcome.outputs for a in sample.values()) < _LARGEST_CACHED:
            self._cache.put(key, outcome_to_data(outcome))
        return outcome

    def _key(self, toolchain: Toolchain, case: Case) -> str | None:
        if not self._cache.enabled:
            return None
        own = toolchain in (self.toolchain, self._second)
        identity = workers.identity() if own else self._runner.identity(toolchain)
        return identity and digest("reference", toolchain.profile.name, identity, case.run_digest)

    def _run(self, toolchain: Toolchain, case: Case) -> Outcome:
        if toolchain not in (self.toolchain, self._second):
            return self._runner.run(toolchain, case)
        model = cpu_form(case.model) if toolchain is self.toolchain else case.model
        # A short --timeout is meant for the toolchains under test.
        timeout = max(self._runner.timeout, DEFAULT_TIMEOUT)
        return self._runner.run(toolchain, Case(case.name, model, case.inputs), timeout=timeout)


def _outputs(outcome: Outcome) -> tuple[Sample, ...]:
    if outcome.failure:
        raise NoReference("the reference", outcome.failure)
    return outcome.outputs
