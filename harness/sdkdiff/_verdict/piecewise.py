"""Judging a noisy network in short, overlapping pieces, each fed the reference's activations.

Rounding errors grow from layer to layer, and faults do not grow faster. In a piece the noise starts from nothing.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Outcome
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.topology import branch_by_branch, windows
from sdkdiff._verdict.budget import Budgets
from sdkdiff._verdict.comparison import Comparison, Standard
from sdkdiff._verdict.finding import Finding
from sdkdiff._verdict.operators import signal_tensors
from sdkdiff._verdict.pieces import Pieces
from sdkdiff._verdict.reference import Reference

RunPiece = Callable[[Case], Outcome]
Piece = tuple[int, ...]

_LENGTH = 6
_SLACK_OF_LONG_PIECES = 4 / 3
"""A network has hundreds of pieces, and each is a chance of a false alarm. The noise of one node varies far less."""
_MOST_SAMPLES = 4
_SMALL_NETWORK = 6 << 20
"""In bytes of activations for one sample. Larger tensors show a fault in fewer samples."""
_BYTES_PER_RUN = 96 << 20
_MOST_PIECES_PER_RUN = 500
"""onnxruntime takes time in the square of the number of inputs."""
_FEW_PIECES = 8
_MOST_RETRIES = 24


@dataclass
class Tally:
    passed: set[Piece] = field(default_factory=set)
    blind: set[Piece] = field(default_factory=set)
    """As noisy as the whole."""
    failed: dict[Piece, Finding] = field(default_factory=dict)
    unchecked: list[int] = field(default_factory=list)
    """The nodes that are in no piece that passed."""


def computing_nodes(index: GraphIndex) -> list[int]:
    """Branch by branch, the nodes that compute on the inputs' values."""
    signal = signal_tensors(index)
    return [node for node in branch_by_branch(index) if not signal.isdisjoint(index.nodes[node].output)]


class Piecewise:
    """Pieces that share no node go side by side in one model, so a whole network takes about three runs."""

    def __init__(self, case: Case, whole: Outcome, reference: Reference, budgets: Budgets, run: RunPiece) -> None:
        self._case = case
        self._whole = whole
        self._reference = reference
        self._budgets = budgets
        self._run = run
        self._index = case.model.index
        self._retries = 0
        self._tally = Tally()

    def tally(self) -> Tally:
        """Stops after the first run in which a piece fails. Raises CaseError if the reference cannot cut the model."""
        order = computing_nodes(self._index)
        sizes = self._sizes(order)
        total = sum(sizes.values()) or 1
        samples = _MOST_SAMPLES if total <= _SMALL_NETWORK else 2 if 2 * total <= _BYTES_PER_RUN else 1
        # Calibrated on the very samples that it is judged on, a piece clips nothing, and its budget is at its tightest.
        case = dataclasses.replace(self._case, inputs=self._case.inputs[:samples], calibration=())
        costs = {node: self._weight_bytes(node) + size * len(case.inputs) for node, size in sizes.items()}
        seen: set[Piece] = set()
        for tiling in _tilings(order):
            for batch in _batches([piece for piece in tiling if piece not in seen], costs):
                self._judge(Pieces(case, self._reference), batch)
                if self._tally.failed:
                    return self._tally
            seen.update(tiling)
        covered = {node for piece in self._tally.passed for node in piece}
        self._tally.unchecked = [node for node in order if node not in covered]
        return self._tally

    def _sizes(self, order: Sequence[int]) -> dict[int, int]:
        written = {node: next(filter(None, self._index.nodes[node].output)) for node in order}
        (values,) = self._reference.activations(self._case.model, list(written.values()), self._case.inputs[:1])
        return {node: values[name].nbytes for node, name in written.items()}

    def _weight_bytes(self, node: int) -> int:
        stored = self._index.initializers
        return sum(4 * math.prod(stored[name].dims) for name in self._index.reads[node] if name in stored)

    def _judge(self, maker: Pieces, batch: Sequence[Piece]) -> None:
        joined, outputs = maker.side_by_side(batch)
        outcome = self._run(joined)
        missed = [piece for piece in batch if outcome.failure or self._fell_back(piece, outcome)]
        if not outcome.failure:
            slack = _SLACK_OF_LONG_PIECES if any(len(piece) > 1 for piece in batch) else 1.0
            standard = Standard(self._reference.computed(joined), outcome.numerics, slack)
            findings = {
                found.output: found for found in Comparison(self._budgets, joined, outcome.outputs, standard).findings
            }
            for piece, names in zip(batch, outputs, strict=True):
                self._record(piece, [findings[name] for name in names], counts=piece not in missed)
        # If not one of a few pieces was offloaded, it is not their number that is refused.
        if outcome.failure or not len(missed) == len(batch) <= _FEW_PIECES:
            self._retry(maker, missed, len(batch))

    def _record(self, piece: Piece, findings: Sequence[Finding], *, counts: bool) -> None:
        if failed := [finding for finding in findings if finding.failed]:
            self._tally.failed[piece] = max(failed, key=lambda finding: finding.gravity)
        elif counts:
            (self._tally.blind if any(finding.blind for finding in findings) else self._tally.passed).add(piece)

    def _retry(self, maker: Pieces, missed: Sequence[Piece], tried_together: int) -> None:
        """SDKs limit a model's inputs and subgraphs, so what did not run beside many others may run beside a few."""
        size = _FEW_PIECES if tried_together > _FEW_PIECES else tried_together // 2
        for start in range(0, len(missed), size) if size else ():
            if self._retries < _MOST_RETRIES and not self._tally.failed:
                self._retries += 1
                self._judge(maker, missed[start : start + size])

    def _fell_back(self, piece: Piece, outcome: Outcome) -> bool:
        """It ran on the host, though the whole model had it on the accelerator, so it shows nothing."""

        def offloaded(run: Outcome) -> bool:
            return any(place.offloaded for node in piece if (place := run.placement.get(self._index.labels[node])))

        return bool(outcome.placement) and offloaded(self._whole) and not offloaded(outcome)


def _tilings(order: Sequence[int]) -> list[list[Piece]]:
    """Single nodes show the smallest faults. Longer pieces, staggered, show the faults of fused nodes."""
    parts = [[[node] for node in order], windows(order, _LENGTH, 0), windows(order, _LENGTH, _LENGTH // 2)]
    return [[tuple(piece) for piece in tiling if 0 < len(piece) < len(order)] for tiling in parts]


def _batches(pieces: Sequence[Piece], costs: dict[int, int]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    total = 0
    for piece in pieces:
        cost = sum(costs[node] for node in piece)
        if batch and (total + cost > _BYTES_PER_RUN or len(batch) == _MOST_PIECES_PER_RUN):
            yield batch
            batch, total = [], 0
        batch.append(piece)
        total += cost
    if batch:
        yield batch
