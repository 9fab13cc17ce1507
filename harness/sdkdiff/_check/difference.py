"""What an upgrade did to one case. These types are stored in run folders: add fields with defaults, and remove none."""

import dataclasses
from dataclasses import dataclass

from sdkdiff._check.costs.records import CostComparison, Standing
from sdkdiff._core.status import Agreement, Worse
from sdkdiff._verdict.tasks.paired import ScoreChange


@dataclass(frozen=True, slots=True)
class Loss:
    """One way in which B is worse than A."""

    kind: Worse
    reason: str
    size: float | None = None
    """For values, B's relative error where it is worse. For offload, the share of the work that was lost.
    For a cost, B over A."""
    nodes: tuple[str, ...] = ()
    """The worst first, where they are known."""


@dataclass(frozen=True, slots=True)
class ChangedText:
    """Where greedy decoding on B would first leave A's text."""

    sequence: str
    token: int
    """Counted from 1, after the prompt."""
    before: str
    a: str
    b: str


@dataclass(frozen=True, slots=True)
class Predictions:
    """Of a language model's next token, with the same tokens forced on both sides."""

    tokens: int
    of_source: bool
    """They are held to the float model that it was converted from, and not to the reference."""
    kl_a: float
    kl_b: float
    margin: float
    """Of B's mean KL divergence less A's, at 95%, paired token by token."""
    top_a: float
    top_b: float
    """The share of positions at which the top token is the right one."""
    changed: int
    texts: tuple[ChangedText, ...]
    """The first few of the sequences that changed."""


@dataclass(frozen=True, slots=True)
class OverSteps:
    """Of a case with sequences. The curves are of one output in one sequence: where B is worse, or furthest off."""

    sequences: int
    steps: int
    output: str
    sequence: int
    name: str
    length: int
    a: tuple[float, ...]
    b: tuple[float, ...]
    """Relative RMS errors, over equal stretches of its steps."""
    worse_from: int | None = None
    needs_steps: bool = False
    """B is worse, and no single step shows that."""
    predictions: Predictions | None = None


@dataclass(frozen=True, slots=True)
class Difference:
    outputs: Agreement | None = None
    """None if a side gave none."""
    size: float | None = None
    """The RMS of B - A over the RMS of A, for the worst output. None if their shapes differ."""
    output: str = ""
    losses: tuple[Loss, ...] = ()
    """At most one of each kind."""
    settled_by_a: bool = False
    """Nothing can vouch for either side, but B's outputs are A's to within their precision."""
    costs: CostComparison | None = None
    """None unless they were measured."""
    score: ScoreChange | None = None
    """On labelled data."""
    held_to_a_good_run: bool = False
    """A is flaky, and B was compared with a run in which it passed too."""
    steps: OverSteps | None = None

    @property
    def worse(self) -> tuple[Worse, ...]:
        return tuple(loss.kind for loss in self.losses)

    @property
    def reason(self) -> str:
        return "; ".join(loss.reason for loss in self.losses)

    @property
    def nodes(self) -> tuple[str, ...]:
        """Where the layer-wise comparison shows B's values to be worse."""
        return next((loss.nodes for loss in self.losses if loss.kind is Worse.VALUES), ())

    def with_costs(self, costs: CostComparison) -> "Difference":
        dearer = [figure for figure in costs.figures if figure.standing is Standing.WORSE]
        losses = [Loss(Worse(figure.cost), figure.text, figure.ratio) for figure in dearer]
        return dataclasses.replace(self, costs=costs).with_losses(*losses)

    def with_losses(self, *losses: Loss | None) -> "Difference":
        if not any(losses):
            return self
        by_kind = {loss.kind: loss for loss in (*self.losses, *losses) if loss}
        return dataclasses.replace(self, losses=tuple(by_kind[kind] for kind in Worse if kind in by_kind))
