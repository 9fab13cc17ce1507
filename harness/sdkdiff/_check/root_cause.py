"""Why a model is wrong on a toolchain, and where its signal is lost, at the cost of few compiles or none.

What rounding alone would do is asked first, so the SDK is never blamed for what any correct toolchain would do.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._check.agreement import furthest_apart
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import NumberFormat
from sdkdiff._core.outcome import Array, Failure, Sample
from sdkdiff._core.status import Status
from sdkdiff._graph.index import node_label
from sdkdiff._toolchains.forms import why_only_whole
from sdkdiff._verdict.error_size import paired
from sdkdiff._verdict.health import health_of
from sdkdiff._verdict.layers import DEEP, Layers, named
from sdkdiff._verdict.operators import computing_nodes
from sdkdiff._verdict.parts import Part, find_parts, joining_node
from sdkdiff._verdict.precisions import coarsest_of
from sdkdiff._verdict.quantsim.schemes import Scheme
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.statistics import Target
from sdkdiff._verdict.subgraphs import Subgraphs

_MOST_SUSPECTS = 8
"""Each costs a run of the reference."""

_NOISIEST_NAMED = 3
_FLOAT16_LARGEST = float(np.finfo(np.float16).max)


class Kind(StrEnum):
    SHARED_SCALE = "a shared scale"
    WIDE_RANGE = "a range too wide for one scale"
    OVERFLOW = "an overflow of float16"
    NOISE = "rounding that adds up"
    SDK = "a fault of the SDK"
    REFUSAL = "a refusal"
    STORED_OUTPUTS = "stored outputs that the model does not give"
    OWN_LIMIT = "a limit that the case sets"


_OF_ROUNDING = (Kind.SHARED_SCALE, Kind.WIDE_RANGE, Kind.NOISE, Kind.OWN_LIMIT)


@dataclass(frozen=True, slots=True)
class RootCause:
    """Stored in run folders."""

    kind: Kind
    place: str = ""
    """Reads on from the kind, such as ` at head (Concat)`."""
    evidence: str = ""
    nodes: tuple[str, ...] = ()
    remedy: str = ""
    repairable: bool = False
    """`sdkdiff repair` has cures for it."""

    @property
    def title(self) -> str:
        return f"{self.kind}{self.place}"

    @property
    def text(self) -> str:
        return f"{self.title}: {self.evidence}" if self.evidence else self.title


def root_cause(checker: Checker, case: Case, run: Checked, layers_of: Callable[[bool], Layers]) -> RootCause:
    """Of a run that fails or is lost. `layers_of` compares it layer-wise, and takes `thorough`."""
    cause = _cause(checker, case, run, layers_of)
    return dataclasses.replace(cause, repairable=cause.kind in _OF_ROUNDING and can_requantise(case, run))


def can_requantise(case: Case, run: Checked) -> bool:
    """The toolchain quantised the model itself, and can be given another."""
    if not run.outcome.outputs or why_only_whole(run.toolchain, case):
        return False
    return run.outcome.numerics.precision.is_quantised and not case.model.is_quantised


def _cause(checker: Checker, case: Case, run: Checked, layers_of: Callable[[bool], Layers]) -> RootCause:
    verdict, precision = run.verdict, coarsest_of(run.outcome.numerics)
    if run.status is Status.FLAKY:
        return RootCause(Kind.SDK, evidence="its results differ from run to run")
    if run.outcome.failure:
        return _failure_to_run(case, run.outcome.failure, layers_of)
    if found := lost_to_rounding(case, run, checker.reference):
        return found
    if case.expected and checker.whole(checker.reference.toolchain, case, confirm=False).status is Status.MISMATCH:
        remedy = "check that the stored outputs are those of this model and these inputs"
        return RootCause(Kind.STORED_OUTPUTS, evidence="it misses them on the CPU too", remedy=remedy)

    is_beyond_budget = run.status.faulty and not verdict.misses_own_limit
    layers = layers_of(False)
    if is_beyond_budget and len(layers.nodes) > 1 and not any(each.failure for each in layers.subgraphs):
        layers = layers_of(True)
    failing = sorted((each for each in layers.subgraphs if each.failure), key=lambda each: len(each.nodes))
    if failing or is_beyond_budget:
        nodes = [each.nodes[0] for each in failing if len(each.nodes) == 1] or (failing[0].nodes if failing else ())
        nodes = nodes or (layers.nodes if len(layers.nodes) == 1 else ())
        evidence = f"it is further off than a correct toolchain could be in {precision}"
        return RootCause(Kind.SDK, _at(case, *nodes), evidence, tuple(nodes))

    own = {
        each.nodes[0]: max(error.rms for error in each.errors.values())
        for each in layers.singly.subgraphs
        if each.errors
    }
    noisiest = tuple(sorted(filter(own.get, own), key=lambda node: -own[node])[:_NOISIEST_NAMED])
    if not (verdict.lost or (verdict.above_float_noise and noisiest)):
        return RootCause(Kind.OWN_LIMIT, evidence=f"it is tighter than {precision} allows", remedy="widen the limit")
    evidence = f"no layer is further off than {precision} explains" if own else f"{precision} can do this to the model"
    remedy = "calibrate on samples like the inputs, or give the noisiest layers a wider format"
    return RootCause(Kind.NOISE, f", most{_at(case, *noisiest)}" if noisiest else "", evidence, noisiest, remedy)


def _failure_to_run(case: Case, failure: Failure, layers_of: Callable[[bool], Layers]) -> RootCause:
    """Each part that fails takes a compile of its own, so the nodes of a deep model are left to `explain`."""
    nodes: tuple[str, ...] = ()
    if failure.status is not Status.TIMEOUT and len(computing_nodes(case.model.index)) <= DEEP:
        layers = layers_of(False)
        if len(layers.nodes) == 1 or (layers.subgraphs and not (layers.obstacle or layers.outage)):
            nodes = layers.not_run
    kind = Kind.REFUSAL if failure.status is Status.UNSUPPORTED else Kind.SDK
    return RootCause(kind, _at(case, *nodes), failure.message, nodes)


def lost_to_rounding(case: Case, run: Checked, reference: Reference) -> RootCause | None:
    """A tensor that cannot be stored in its format, where that alone does to the outputs what the toolchain did."""
    if case.model.obstacle or not run.outcome.outputs:
        return None
    try:
        worst = furthest_apart(reference.outputs(case), run.outcome.outputs, 1)
        one = dataclasses.replace(case.with_samples(worst), calibration=(), expected=())
        return _Rounding(one, run, run.outcome.outputs[worst[0]], reference).cause()
    except CaseError:
        return None


class _Rounding:
    """Rounds each of the reference's activations by itself, on one sample, and follows those that it ruins."""

    def __init__(self, case: Case, run: Checked, actual: Sample, reference: Reference) -> None:
        self._case, self._index, self._run, self._actual = case, case.model.index, run, actual
        self._reference, self._subgraphs = reference, Subgraphs(case, reference)

    def cause(self) -> RootCause | None:
        index, outputs = self._index, self._case.model.output_names
        # An output is likeliest, and needs no other activation. After that, the first to be ruined explains the rest.
        inner = [name for node in computing_nodes(index) for name in index.nodes[node].output[:1]]
        for tensors in ([name for name in outputs if name in index.producer and joining_node(index, name)], inner):
            (right,) = self._subgraphs.samples(tensors)
            right = {name: right[name] for name in tensors if right[name].dtype.kind == "f" and right[name].size}
            stored = {name: _stored_as(self._format_of(name), array) for name, array in right.items()}
            parts = find_parts(self._case, [right], self._reference)
            health = health_of(index, [stored], [right], parts)
            ruined = {damage.output: name for name, damage in reversed(list(health.items())) if damage.lost}
            for tensor in [name for name in right if name in ruined][:_MOST_SUSPECTS]:
                if self._accounts_for_the_run(self._subgraphs.outputs_with({tensor: [stored[tensor]]})):
                    part = next(each for each in parts[tensor] if each.name == ruined[tensor])
                    return self._in_words(tensor, part, right[tensor])
        return None

    def _format_of(self, tensor: str) -> NumberFormat:
        return self._run.outcome.numerics.precision_of(self._index.labels[self._index.producer[tensor]]).activations

    def _accounts_for_the_run(self, implied: list[Sample]) -> bool:
        verdict, right = self._run.verdict, self._subgraphs.samples(list(implied[0]))
        lost = {damage.output for damage in verdict.lost.values() if damage.output and math.isfinite(damage.size)}
        if lost:
            health = health_of(self._index, implied, right, find_parts(self._case, right, self._reference))
            return any(damage.lost and damage.output in lost for damage in health.values())
        # What follows an overflow is each SDK's own affair, so it is enough that about as much is ruined.
        name = next((damage.output for damage in verdict.lost.values() if damage.output), verdict.output)
        pairs = [paired(name, outputs, right) for outputs in (implied, [self._actual])]
        would_be, seen = (_ruined(*pair) if pair else 0.0 for pair in pairs)
        return 2 * would_be > seen > 0

    def _in_words(self, tensor: str, part: Part, right: Array) -> RootCause:
        index, stored_as = self._index, self._format_of(tensor)
        whole, own = (float(np.abs(array[np.isfinite(array)]).max(initial=0)) for array in (right, *part.of([right])))
        label, any_toolchain = index.labels[index.producer[tensor]], "Any correct toolchain does this"
        if stored_as is NumberFormat.FLOAT16 and whole > _FLOAT16_LARGEST:
            evidence = f"its values reach {whole:,.0f}, and float16 ends at {_FLOAT16_LARGEST:,.0f}. {any_toolchain}"
            remedy = "scale the values down before that node, or keep it in float32"
            return RootCause(Kind.OVERFLOW, _at(self._case, label), evidence, (label,), remedy)
        if part.masks and (concat := joining_node(index, tensor)):
            label = node_label(concat)
            evidence = (
                f"it joins values of up to {own:.2g} to ones of up to {whole:.3g}, under one scale. {any_toolchain}"
            )
            remedy = "end the model before that node, with its inputs as separate outputs, or keep it in float16"
            return RootCause(Kind.SHARED_SCALE, _at(self._case, label), evidence, (label,), remedy)
        spread = float(np.std(part.of([right])[0]))
        evidence = f"its values reach {whole:.3g}, and {part.name} varies by only {spread:.2g}. {any_toolchain}"
        return RootCause(Kind.WIDE_RANGE, _at(self._case, label), evidence, (label,), "give that node a wider format")


def _ruined(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The size of an error in which no value, not even NaN, counts for more than the right values' own size."""
    target = Target(expected)
    return float(np.linalg.norm(np.minimum(target.error(actual), target.rms))) if target.is_float else 0.0


def _stored_as(number_format: NumberFormat, values: Array) -> Array:
    """With the kindest single scale, so what this ruins, every quantiser does."""
    if number_format is NumberFormat.FLOAT16:
        with np.errstate(over="ignore"):
            return values.astype(np.float16).astype(values.dtype)
    if number_format.is_fixed_point:
        return Scheme(symmetric=False).for_values(values, number_format.bits).snap(values.astype(np.float32))
    return values


def _at(case: Case, *labels: str) -> str:
    operators = {
        label: node.op_type for label, node in zip(case.model.index.labels, case.model.index.nodes, strict=True)
    }
    return f" at {named([f'{label} ({operators[label]})' for label in labels])}" if labels else ""
