"""What the sequences add to the difference between A's single steps and B's."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from sdkdiff._check.agreement import agreement, rank
from sdkdiff._check.checked import Checked
from sdkdiff._check.difference import Difference, Loss, OverSteps
from sdkdiff._check.sequences.departure import Curves, Departure, departure, error_curves
from sdkdiff._check.sequences.rollout import Step
from sdkdiff._check.sequences.rollouts import Rollouts
from sdkdiff._check.sequences.tokens import predictions
from sdkdiff._check.worse import MODEL_FACTOR, is_as_fine, newly_lost
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.status import Agreement, Worse
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.error_size import relative_error, rounding_error
from sdkdiff._verdict.precisions import coarsest_of
from sdkdiff._worker.sequences import SKETCH

LEAST_ERROR = 1e-4
"""Sums in another order move float32's results by a tenth of this at each step, and a state remembers many."""
LEAST_NOISE = 1e-6
_ROUNDINGS_WITHOUT_TWINS = 8
"""Nothing can be added to a state inside the runtime, so nothing shows how far one flipped code carries."""
_TWINS = 3
_TWIN_NOISE = 0.5
"""As a share of one step's error. A twin has A's own error as well."""
_POINTS_PLOTTED = 200


class StepComparison:
    """Of two toolchains whose rollouts are whole. `limited` are the outputs that the user has a tolerance for."""

    def __init__(self, rollouts: Rollouts, a: Toolchain, b: Toolchain, limited: Collection[str]) -> None:
        self._rollouts, self._a, self._limited = rollouts, a, limited
        self._before, self._after = rollouts.of(a), rollouts.of(b)
        self._is_identical = self._before.digest == self._after.digest
        self.suspect = None if self._is_identical else self._departure(self._least_floors())
        """Where B looks worse, before chance is allowed for."""

    def difference(
        self, a: Checked, b: Checked, single: Sequence[Step], right: Sequence[Sample], *, by_steps: bool
    ) -> Difference:
        """`right` are the outputs of the `single` steps, if known. `by_steps` says that B is right on those alone."""
        found = b.difference or Difference()
        apart = max(found, self._apart(len(self._rollouts.given.model.index.nodes)), key=rank)
        found = dataclasses.replace(found, outputs=apart.outputs, size=apart.size, output=apart.output)
        known = next((loss for loss in found.losses if loss.kind is Worse.VALUES), None)
        loss, departed = known or (None if self._is_identical else newly_lost(a, b)), self.suspect
        if departed and not loss:
            departed = self._beyond_chance(a, b, right) if is_as_fine(a.outcome, b.outcome) else None
        if departed:
            reason = self._in_words(departed)
            loss = loss and dataclasses.replace(loss, reason=f"{reason}; {loss.reason}")
            loss = loss or Loss(Worse.VALUES, reason, departed.b)
        elif loss and (first := min(_worse_steps(a, b, single, right), default=None)):
            loss = dataclasses.replace(loss, reason=f"at {first.place_in(self._rollouts.sequences)}, {loss.reason}")
        needs_steps = bool(loss) and (not known or (by_steps and not known.nodes))
        return dataclasses.replace(found.with_losses(loss), steps=self._over_steps(departed, needs_steps))

    def _apart(self, nodes: int) -> Difference:
        if self._is_identical:
            return Difference(Agreement.IDENTICAL, 0.0)
        curves = error_curves(self._after, self._before.__getitem__)
        changed = [name for name in curves.errors if name != SKETCH and curves.size(name)]
        output = max(changed or curves.errors, key=curves.size)
        worst = curves.steps[int(curves.errors[output].argmax())]
        how = agreement([self._before[worst]], [self._after[worst]], nodes).outputs
        return Difference(Agreement.CLOSE if how is Agreement.IDENTICAL else how, curves.size(output), output)

    def _least_floors(self) -> dict[str, float]:
        """A tolerance overrules every other limit, and then the state matters only through the outputs."""
        rollouts, stored_as = self._rollouts, coarsest_of(self._before.outcome.numerics).activations
        curves, left_out = rollouts.errors(self._before), (*self._limited, SKETCH) if self._limited else ()
        roundings = 1 if rollouts.sequences.links and rollouts.is_vouched else _ROUNDINGS_WITHOUT_TWINS
        return {
            name: max(roundings * rounding_error(stored_as, curves.spans.get(name, 0), 1), LEAST_ERROR)
            for name in curves.errors
            if name not in left_out
        }

    def _departure(self, floors: Mapping[str, float], twins: Sequence[Curves] = ()) -> Departure | None:
        return departure(self._rollouts.errors(self._after), self._rollouts.errors(self._before), twins, floors)

    def _beyond_chance(self, a: Checked, b: Checked, right: Sequence[Sample]) -> Departure | None:
        """In float32 a model may allow shortcuts, such as 8-bit products. Then B's single steps show its noise."""
        rollouts, least = self._rollouts, self._least_floors()
        noisy = b if coarsest_of(b.outcome.numerics) is Precision.FLOAT32 else a
        one_step = _errors_of_one_step(noisy.outcome.outputs, right, set(rollouts.sequences.links.values()))
        floors = {name: max(floor, one_step.get(name, 0)) for name, floor in least.items()}
        noise = max(_TWIN_NOISE * one_step.get(SKETCH, least.get(SKETCH, 0)), LEAST_NOISE)
        found, twins = self._departure(floors), []
        for seed in range(_TWINS if rollouts.sequences.links else 0):
            if found and (twin := rollouts.of(self._a, noise, seed)).is_whole:
                twins.append(rollouts.errors(twin))
                found = self._departure(floors, twins)
        return found

    def _in_words(self, departed: Departure) -> str:
        place = departed.step.place_in(self._rollouts.sequences)
        text = f"from {place}, {departed.output} has {_beside_a(departed.a, departed.b)}"
        before, after = map(self._rollouts.errors, (self._before, self._after))
        outputs = [name for name in after.errors if name != SKETCH and after.size(name) > before.size(name)]
        if departed.output != SKETCH or not outputs:
            return text
        output = max(outputs, key=after.size)
        return f"{text}; over all steps, {output} has {_beside_a(before.size(output), after.size(output))}"

    def _over_steps(self, departed: Departure | None, needs_steps: bool) -> OverSteps:
        rollouts, sequences = self._rollouts, self._rollouts.sequences
        before, after = rollouts.errors(self._before), rollouts.errors(self._after)
        outputs = [name for name in after.errors if name != SKETCH] or [SKETCH]
        output = departed.output if departed else max(outputs, key=after.size)
        sequence = (departed.step if departed else after.steps[int(after.errors[output].argmax())]).sequence
        part, tokens = after.of(sequence), None
        if sequences.decoder:
            source = rollouts.of_source()
            right = source.__getitem__ if source else rollouts.right
            tokens = predictions(sequences, self._before, self._after, right, of_source=source is not None)
        return OverSteps(
            sequences=len(sequences.steps),
            steps=len(after.steps),
            output=output,
            sequence=sequence,
            name=sequences.names[sequence],
            length=part.stop - part.start,
            a=_plotted(before.errors[output][part]),
            b=_plotted(after.errors[output][part]),
            worse_from=departed.step.number if departed else None,
            needs_steps=needs_steps,
            predictions=tokens,
        )


def _worse_steps(a: Checked, b: Checked, single: Sequence[Step], right: Sequence[Sample]) -> Iterator[Step]:
    """Of those that were run by themselves."""
    for step, before, after, want in zip(single, a.outcome.outputs, b.outcome.outputs, right, strict=False):
        errors = ([relative_error([side], [want], name) for side in (before, after)] for name in want)
        if any(of_b > MODEL_FACTOR * max(of_a, LEAST_ERROR) for of_a, of_b in errors):
            yield step


def _beside_a(a: float, b: float) -> str:
    return f"{b / a:,.1f} times A's error" if a > LEAST_ERROR else f"a relative error of {b:.2g}, where A's is {a:.2g}"


def _errors_of_one_step(actual: Sequence[Sample], right: Sequence[Sample], state: Collection[str]) -> dict[str, float]:
    """That of a cache is its worst step's, since the entries that it only copies have none."""
    errors = {name: relative_error(actual, right, name) for sample in right[:1] for name in sample if name not in state}
    if state and right:
        pairs = zip(actual, right, strict=False)
        by_step = [math.hypot(*(relative_error([got], [want], name) for name in state)) for got, want in pairs]
        grows = any(sample[name].shape != right[0][name].shape for sample in right for name in state)
        errors[SKETCH] = (max(by_step) if grows else float(np.median(by_step))) / math.sqrt(len(state))
    return {name: error for name, error in errors.items() if math.isfinite(error)}


def _plotted(errors: Array) -> tuple[float, ...]:
    stretches = np.array_split(errors, min(len(errors), _POINTS_PLOTTED))
    return tuple(float(f"{math.sqrt(each.mean()):.3g}") for each in stretches)
