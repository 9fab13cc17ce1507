"""Subgraphs that share no node go side by side in one model, so that one compile and one judgement cover them all.

The layer-wise comparison of `compare` and the searches of `explain` both measure a subgraph here.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Outcome
from sdkdiff._graph.cut import Region, region_of
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import in_real_values
from sdkdiff._verdict.error_size import ErrorSize, error_size, paired
from sdkdiff._verdict.judge import Judge
from sdkdiff._verdict.layers import Subgraph
from sdkdiff._verdict.operators import AVERAGING, FUSED_ACTIVATIONS, WITH_WEIGHTS
from sdkdiff._verdict.parts import Parts, find_parts
from sdkdiff._verdict.precisions import coarsest
from sdkdiff._verdict.subgraphs import Subgraphs
from sdkdiff._verdict.verdict import Finding

Nodes = tuple[int, ...]

_VALUES_THAT_HIDE_A_BIAS = 16
"""A mean of more has less noise than the bias of an SDK that rounds twice, as many do. No simulation has that bias."""

_THREE_ROUNDINGS = 2 * math.sqrt(3)
"""As a multiple of a range, of whose rounding error half is always allowed."""

_TELLING_ERROR = 0.25
"""Half the error of the reference halved. A run that is nearer would pass a budget that tells the two apart."""


@dataclass(frozen=True)
class _Cut:
    labels: tuple[str, ...]
    outputs: tuple[str, ...]
    averages: bool
    bias_widenings: Mapping[str, float]
    """By tensor, how much larger than the noise a bias can be, after the means that are taken on the way to it."""


@dataclass(frozen=True)
class SideBySide:
    case: Case
    """With the right outputs stored."""
    cuts: Mapping[Nodes, _Cut]
    parts: Parts
    """Of those outputs that are the whole model's too."""

    @classmethod
    def of(cls, subgraphs: Subgraphs, regions: Mapping[Nodes, Region]) -> "SideBySide":
        """Raises CaseError if the reference cannot give a tensor on a cut."""
        index = subgraphs.index
        means = (index.nodes[node] for nodes in regions if len(nodes) > 1 for node in nodes)
        sized = [name for node in means if node.op_type in AVERAGING for name in (node.input[0], node.output[0])]
        subgraphs.fetch([*sized, *(name for each in regions.values() for name in (*each.inputs, *each.outputs))])
        case = subgraphs.joined(list(regions.values()))
        cuts = {nodes: _cut(subgraphs, nodes, region.outputs) for nodes, region in regions.items()}
        names = case.model.output_names
        final = subgraphs.samples([name for name in subgraphs.case.model.output_names if name in names])
        parts = find_parts(subgraphs.case, final, subgraphs.reference)
        return cls(dataclasses.replace(case, expected=subgraphs.samples(names)), cuts, parts)

    @classmethod
    def of_groups(cls, subgraphs: Subgraphs, groups: Sequence[Sequence[int]]) -> "SideBySide":
        return cls.of(subgraphs, {tuple(sorted(group)): region_of(subgraphs.index, group) for group in groups})

    @classmethod
    def alone(cls, subgraphs: Subgraphs) -> "SideBySide":
        """A model that is cut out already, and has its right outputs stored."""
        case, nodes = subgraphs.case, tuple(subgraphs.index.live_nodes or range(len(subgraphs.index.nodes)))
        cut = _cut(subgraphs, nodes, tuple(case.model.output_names))
        return cls(case, {nodes: cut}, find_parts(case, case.expected, subgraphs.reference))

    def outputs(self, nodes: Sequence[int]) -> tuple[str, ...]:
        return self.cuts[tuple(nodes)].outputs

    def output_with(self, part: str) -> str:
        """The output of that name, or that has a part of that name."""
        return next((name for name, own in self.parts.items() if any(each.name == part for each in own)), part)

    def findings(self, judge: Judge, run: Outcome, widening: float = 1.0) -> Mapping[str, Finding]:
        """Each output held to its noise budget. Raises CaseError."""
        widenings = {
            name: widening * cut.bias_widenings.get(name, 1.0) for cut in self.cuts.values() for name in cut.outputs
        }
        return judge.findings(self.case, run, widenings)

    def measured(self, run: Outcome, findings: Mapping[str, Finding], whole: Outcome) -> dict[Nodes, Subgraph]:
        """What `run` did with each subgraph. `whole` is the same toolchain's run of the whole model."""
        return {nodes: self._measured(cut, run, findings, whole) for nodes, cut in self.cuts.items()}

    def _measured(self, cut: _Cut, run: Outcome, findings: Mapping[str, Finding], whole: Outcome) -> Subgraph:
        precisions = tuple(map(run.numerics.precision_of, cut.labels))
        stored_as = coarsest(*precisions).activations
        errors, parts = {}, {}
        actual, expected = (
            in_real_values(self.case.model, side, cut.outputs) for side in (run.outputs, self.case.expected)
        )
        for name in cut.outputs:
            if pair := paired(name, actual, expected):
                spans = (
                    (self._least_span(name), self.case.model.span_of_codes(name)) if stored_as.is_fixed_point else ()
                )
                errors[name] = error_size(*pair, stored_as, max(spans, default=0.0))
                for part in (part for part in self.parts.get(name, ()) if part.masks):
                    parts[part.name] = error_size(part.of(pair[0]), part.of(pair[1]), stored_as)
        own, offloaded = [findings[name] for name in cut.outputs if name in findings], _offloaded(cut.labels, run)
        return Subgraph(
            cut.labels,
            errors,
            precisions,
            offloaded,
            failure=max((each for each in own if each.failed), key=lambda each: each.gravity, default=None),
            averages=cut.averages,
            bias_widening=max(cut.bias_widenings.values(), default=1.0),
            insensitive=any(each.insensitive and not _is_near(errors.get(each.output)) for each in own),
            parts=parts,
            fell_back=bool(run.placement and not offloaded and _offloaded(cut.labels, whole)),
        )

    def _least_span(self, output: str) -> float:
        """For a lone layer with no weights, the range whose rounding is always allowed. Else 0.

        Its inputs and output can happen to have the same steps on A, so that only one of three roundings shows.
        """
        index = self.case.model.index
        if output not in index.producer or not _is_lone_and_weightless(index, index.producer[output]):
            return 0.0
        node, arrays = index.nodes[index.producer[output]], [sample[output] for sample in self.case.expected]
        if node.op_type in (*AVERAGING, *FUSED_ACTIVATIONS):
            arrays += [sample[node.input[0]] for sample in self.case.inputs if node.input[0] in sample]
        ends = [float(end(initial=0)) for array in arrays if array.dtype.kind == "f" for end in (array.min, array.max)]
        return _THREE_ROUNDINGS * (max(ends) - min(ends)) if ends and math.isfinite(sum(ends)) else 0.0


def _cut(subgraphs: Subgraphs, nodes: Nodes, outputs: tuple[str, ...]) -> _Cut:
    index, counts = subgraphs.index, dict[str, float]()
    for position in sorted(nodes):
        node, before = index.nodes[position], [counts[name] for name in index.reads[position] if name in counts]
        count = max(before, default=1.0)
        if before and node.op_type in AVERAGING:
            read, written = (subgraphs.values(name)[0].size for name in (node.input[0], node.output[0]))
            count = max(count, read / (written or 1))
        counts.update(dict.fromkeys(node.output, count))
    return _Cut(
        tuple(index.labels[node] for node in nodes),
        outputs,
        any(index.nodes[node].op_type in AVERAGING for node in nodes),
        {name: math.sqrt(max(count / _VALUES_THAT_HIDE_A_BIAS, 1)) for name, count in counts.items()},
    )


def _is_lone_and_weightless(index: GraphIndex, position: int) -> bool:
    node = index.nodes[position]
    computed = (name for name in node.input if name in index.producer and name not in index.constants)
    return node.op_type not in WITH_WEIGHTS and not any(computed)


def _is_near(error: ErrorSize | None) -> bool:
    return error is not None and error.rms < _TELLING_ERROR


def _offloaded(labels: Sequence[str], run: Outcome) -> tuple[str, ...]:
    return tuple(label for label in labels if (place := run.placement.get(label)) and place.offloaded)
