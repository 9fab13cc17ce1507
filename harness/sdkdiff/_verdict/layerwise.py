"""The layer-wise comparison: a network is run as short subgraphs, each fed the reference's activations.

Rounding errors grow from layer to layer, and faults do not grow faster. In a subgraph the noise starts from nothing.
"""

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.progress import stage
from sdkdiff._core.status import Status
from sdkdiff._core.threads import Cores
from sdkdiff._verdict.budget import Budgets
from sdkdiff._verdict.comparison import Comparison, Standard
from sdkdiff._verdict.error_size import ErrorSize, error_size, paired
from sdkdiff._verdict.finding import Finding
from sdkdiff._verdict.layers import Layers, Subgraph
from sdkdiff._verdict.precisions import coarsest
from sdkdiff._verdict.tiling import Nodes, SideBySide, Tiling

RunSubgraphs = Callable[[Case], Outcome]
_Tried = tuple[SideBySide, Outcome, Mapping[str, Finding]]

_WIDENING_FOR_LONG_SUBGRAPHS = 4 / 3
"""A network has hundreds of them, and each is a chance of a false alarm. The noise of one node varies far less."""
_FEW_SUBGRAPHS = 8
"""Within TIDL's limit of 16 on subgraphs, even if each is split in two."""
_MOST_RETRIES = 24
"""Bounds the compiles that are spent on an SDK that refuses nearly everything."""
_MOST_REFUTATIONS = 12
"""Each costs a run of the reference. An SDK that fails in more places than this is taken at its word."""
_TELLING_ERROR = 0.25
"""Half the error of the reference halved. A run that is nearer would pass a budget that tells the two apart."""
_FAR_MORE = 4.0
_MOST_ERROR_THAT_REFUTES = 0.1
"""Later layers saturate, so an output that is further off than this may hide an error of any size."""
_ENOUGH_VALUES, _FEWEST_VALUES = 8, 3
"""A fault and the noise of the other layers can cancel in fewer, but the less so the larger the fault is."""


class _Outage(Exception):
    """The toolchain could not be reached."""


class Layerwise:
    """One model on one toolchain. It runs nothing until asked, and nothing twice. Safe to share between threads."""

    def __init__(
        self, tiling: Tiling, whole: Outcome, budgets: Budgets, run: RunSubgraphs, title: str, cores: Cores
    ) -> None:
        self._title, self._cores = title, cores
        self._lock = threading.Lock()
        self._tiling = tiling
        self._whole = whole
        self._budgets = budgets
        self._run = run
        self._compiles = 0
        self._retries = self._refutations = 0
        self._started: set[bool] = set()
        self._found: dict[Nodes, Subgraph] = {}
        self._layers = Layers(tiling.labels(tiling.order))

    def layers(self, *, thorough: bool) -> tuple[Layers, int]:
        """Single nodes show the smallest faults. `thorough` adds longer subgraphs, for the faults of fused nodes.

        Also returns the number of compiles that this call took.
        """
        with self._lock:
            before = self._compiles
            try:
                for fused in sorted({False, thorough} - self._started):
                    self._started.add(fused)
                    if not (self._layers.outage or self._layers.obstacle):
                        self._run_all(fused)
            except CaseError as error:
                self._layers = dataclasses.replace(self._layers, obstacle=str(error))
            except _Outage as outage:
                self._layers = dataclasses.replace(self._layers, outage=str(outage))
            layers = dataclasses.replace(self._layers, subgraphs=tuple(self._found.values()))
            return layers if thorough else layers.singly, self._compiles - before

    def _run_all(self, fused: bool) -> None:
        """Several may run at once. They are taken in in order, so the result does not depend on `--jobs`."""

        def tried_or_why_not(batch: Sequence[Nodes]) -> _Tried | CaseError:
            try:
                return self._tried(batch)
            except CaseError as error:  # What the batches before it found must still count.
                return error

        batches, what = list(self._tiling.batches(fused)), "groups of layers" if fused else "single layers"
        self._layers = dataclasses.replace(self._layers, samples=tuple(self._tiling.sample_numbers))
        with stage(f"{self._title}: comparing {what}", len(batches)) as update:
            for start in range(0, len(batches), self._cores.count):
                update(start, f"{start} of {len(batches)} compiles")
                together = batches[start : start + self._cores.count]
                for batch, tried in zip(together, self._cores.map(tried_or_why_not, together), strict=True):
                    if isinstance(tried, CaseError):
                        raise tried
                    self._take_in(batch, *tried)

    def _tried(self, batch: Sequence[Nodes]) -> _Tried:
        joined = self._tiling.side_by_side(batch)
        outcome = self._run(joined.for_toolchain)
        if outcome.failure:
            return joined, outcome, {}
        if not all(name in outcome.outputs[0] for names in joined.outputs for name in names):
            raise CaseError("the toolchain does not give the outputs of the model that it is sent")
        widening = 1.0 if all(len(nodes) == 1 for nodes in batch) else _WIDENING_FOR_LONG_SUBGRAPHS
        for_bias = {name: more for nodes in batch for name, more in self._tiling.bias_widenings(nodes).items()}
        standard = Standard(joined.expected, outcome.numerics, widening, further_widening=for_bias)
        comparison = Comparison(self._budgets, joined.case, outcome.outputs, standard)
        return joined, outcome, {each.output: each for each in comparison.findings}

    def _take_in(
        self, batch: Sequence[Nodes], joined: SideBySide, outcome: Outcome, findings: Mapping[str, Finding]
    ) -> None:
        self._compiles += 1
        if (failure := outcome.failure) and failure.status is Status.BROKEN and failure.transient:
            raise _Outage(failure.message)
        if failure:
            self._retry(batch, len(batch))
            return
        for nodes, names in zip(batch, joined.outputs, strict=True):
            self._found[nodes] = self._subgraph(nodes, [findings[name] for name in names], outcome, joined)
        missed = [nodes for nodes in batch if self._found[nodes].fell_back]
        # If not one of a few was offloaded, it is not their number that is refused.
        if not len(missed) == len(batch) <= _FEW_SUBGRAPHS:
            self._retry(missed, len(batch))

    def _subgraph(self, nodes: Nodes, findings: Sequence[Finding], run: Outcome, joined: SideBySide) -> Subgraph:
        labels = self._tiling.labels(nodes)
        precisions = tuple(map(run.numerics.precision_of, labels))
        stored_as = coarsest(*precisions).activations
        errors = {
            finding.output: error_size(*pairs, stored_as, joined.least_span(finding.output))
            for finding in findings
            if (pairs := paired(finding.output, run.outputs, joined.expected))
        }
        offloaded = _offloaded(labels, run)
        failure = max((each for each in findings if each.failed), key=lambda each: each.gravity, default=None)
        if failure and self._is_refuted([finding.output for finding in findings], run, joined):
            return Subgraph(labels, {}, precisions, offloaded, wrong_only_alone=True)
        return Subgraph(
            labels,
            errors,
            precisions,
            offloaded,
            failure,
            averages=self._tiling.averages(nodes),
            bias_widening=max(self._tiling.bias_widenings(nodes).values(), default=1.0),
            insensitive=any(finding.insensitive and not _is_near(errors.get(finding.output)) for finding in findings),
            fell_back=bool(run.placement and not offloaded and _offloaded(labels, self._whole)),
        )

    def _is_refuted(self, tensors: Sequence[str], run: Outcome, joined: SideBySide) -> bool:
        """An SDK can be wrong in a subgraph only when that is cut out. Then the whole model is far too right."""
        pairs = {name: paired(name, run.outputs, joined.expected) for name in tensors}
        self._refutations += 1
        if self._refutations > _MOST_REFUTATIONS or not all(pairs.values()):
            return False
        wrong = {
            name: [got.reshape(want.shape).astype(want.dtype) for got, want in zip(*pair, strict=True)]
            for name, pair in pairs.items()
            if pair
        }
        try:
            right, implied = self._tiling.outputs_with(wrong)
        except CaseError:
            return False
        whole = [self._whole.outputs[at] for at in self._tiling.sample_numbers if at < len(self._whole.outputs)]
        for name in implied[0]:
            seen, would_be = (paired(name, outputs, right) for outputs in (whole, implied))
            if seen and would_be and _rules_out(error_size(*seen), error_size(*would_be)):
                return True
        return False

    def _retry(self, missed: Sequence[Nodes], tried_together: int) -> None:
        """SDKs limit a model's inputs and subgraphs, so what did not run beside many others may run beside a few."""
        size = _FEW_SUBGRAPHS if tried_together > _FEW_SUBGRAPHS else tried_together // 2
        for start in range(0, len(missed), size) if size else ():
            if self._retries < _MOST_RETRIES:
                self._retries += 1
                batch = missed[start : start + size]
                self._take_in(batch, *self._tried(batch))


def _is_near(error: ErrorSize | None) -> bool:
    return error is not None and error.rms < _TELLING_ERROR


def _rules_out(seen: ErrorSize, implied: ErrorSize) -> bool:
    if seen.rms >= _MOST_ERROR_THAT_REFUTES or implied.count < _FEWEST_VALUES:
        return False
    return bool(implied.rms > _FAR_MORE ** max(_ENOUGH_VALUES / implied.count, 1) * seen.rms)


def _offloaded(labels: Sequence[str], run: Outcome) -> tuple[str, ...]:
    return tuple(label for label in labels if (place := run.placement.get(label)) and place.offloaded)
