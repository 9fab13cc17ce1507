"""What the layer-wise comparison found on one toolchain, and what that does to the verdict of the whole model."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from sdkdiff._core.numerics import Precision
from sdkdiff._core.status import Status
from sdkdiff._core.textfiles import first_and_more
from sdkdiff._verdict.error_size import ErrorSize
from sdkdiff._verdict.verdict import Finding, Verdict

DEEP = 24
"""In nodes. In a shorter model the noise of the other layers does little to hide the fault of one."""
LONGEST_SUBGRAPH = 6
"""In nodes. Staggered by half, it keeps together every chain of four, such as Pad, Conv, BatchNormalization, Relu."""

_MOST_NODES_NAMED = 3
_LONGEST_NAME_REPEATED = 32


@dataclass(frozen=True, slots=True)
class Subgraph:
    """A layer, or a few in a row, cut out and fed the reference's activations."""

    nodes: tuple[str, ...]
    errors: Mapping[str, ErrorSize]
    """By the name of each tensor that it gives."""
    precisions: tuple[Precision, ...]
    """Of each node."""
    offloaded: tuple[str, ...] = ()
    failure: Finding | None = None
    averages: bool = False
    """It holds an average, after which how the SDK rounds ties can decide the error."""
    bias_widening: float = 1.0
    """How much larger than the noise such a bias can be, for the number of values that are averaged."""
    insensitive: bool = False
    """So noisy that its pass means nothing."""
    fell_back: bool = False
    """It ran on the host, though the whole model had it on the accelerator."""
    wrong_only_alone: bool = False
    """It failed, by so much that the whole model's outputs could not be what they are if it did there too."""
    parts: Mapping[str, ErrorSize] = field(default_factory=dict)
    """By name, the errors of the parts of the model's outputs among its tensors."""

    @property
    def vouches(self) -> bool:
        return not (self.failure or self.insensitive or self.fell_back or self.wrong_only_alone)

    @property
    def place(self) -> str:
        return f"node {self.nodes[0]}" if len(self.nodes) == 1 else f"nodes {self.nodes[0]} to {self.nodes[-1]}"

    def tensor(self, name: str) -> str:
        """As it is called after `place`. TensorFlow's converter joins the names of all that it fused into one."""
        return "its output" if (name,) == self.nodes and len(name) > _LONGEST_NAME_REPEATED else name


@dataclass(frozen=True)
class Layers:
    nodes: tuple[str, ...] = ()
    """Those that were to be checked."""
    subgraphs: tuple[Subgraph, ...] = ()
    """Those that ran."""
    obstacle: str = ""
    """Why the model could not be cut up."""
    outage: str = ""
    """Why the toolchain stopped answering halfway."""
    samples: tuple[int, ...] = ()
    """The numbers of the inputs that were used."""

    @property
    def singly(self) -> "Layers":
        return dataclasses.replace(self, subgraphs=tuple(each for each in self.subgraphs if len(each.nodes) == 1))

    @property
    def not_run(self) -> tuple[str, ...]:
        ran = {node for each in self.subgraphs for node in each.nodes}
        return tuple(node for node in self.nodes if node not in ran)

    @property
    def failing_nodes(self) -> tuple[str, ...]:
        """Those that fail by themselves, the worst first."""
        failed = ((each.failure.gravity, each.nodes[0]) for each in self.singly.subgraphs if each.failure)
        return tuple(node for _, node in sorted(failed, key=lambda item: item[0], reverse=True))

    def applied_to(self, whole: Verdict) -> Verdict:
        """A pass of the whole model can become a mismatch, and an inconclusive one a pass."""
        if not whole.status.passing:
            return whole
        earlier = list(filter(None, [whole.reason]))
        if failed := [(each, each.failure) for each in self.subgraphs if each.failure]:
            subgraph, finding = max(failed, key=lambda item: (-len(item[0].nodes), item[1].gravity))
            error = subgraph.errors.get(finding.output)
            return dataclasses.replace(
                whole,
                status=Status.MISMATCH,
                reason=f"layer-wise, it fails at {subgraph.place}: {subgraph.tensor(finding.output)} {finding.problem}",
                above_float_noise=True,
                symptom=finding.symptom,
                budget_ratio=finding.ratio,
                steps=finding.steps,
                piece=subgraph.nodes,
                fault_size=error.rms if error else None,
            ).noted(*earlier)
        if self.outage:
            return Verdict(Status.BROKEN, f"the layer-wise comparison was cut short: {self.outage}")
        if self.obstacle:
            return whole.noted(f"it could not be compared layer-wise: {self.obstacle}")
        if apart := next((each for each in self.subgraphs if each.wrong_only_alone), None):
            whole = whole.noted(f"the SDK is wrong at {apart.place} when that is cut out, but not in the whole model")
        passed = [each for each in self.subgraphs if each.vouches]
        covered = {node for each in passed for node in each.nodes}
        if unchecked := [node for node in self.nodes if node not in covered]:
            return whole.noted(f"{len(passed)} subgraphs pass layer-wise, but these nodes {self._why_not(unchecked)}")
        reason = f"compared layer-wise in {len(passed)} subgraphs, which all pass"
        return dataclasses.replace(whole, status=Status.PASS, reason=reason).noted(*earlier)

    def _why_not(self, unchecked: list[str]) -> str:
        noisy = {node for each in self.subgraphs if each.insensitive for node in each.nodes}
        why = "are too noisy even alone" if noisy.issuperset(unchecked) else "could not be run alone"
        return f"{why}: {named(unchecked)}"


def named(nodes: list[str] | tuple[str, ...]) -> str:
    return first_and_more(nodes, _MOST_NODES_NAMED)
