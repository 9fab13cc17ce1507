"""From a long case to a short one that is judged in its place.

Each batch goes through all the toolchains before the next is read, and only the outputs of shortlisted samples are
kept. Those very outputs are judged, so a fault that shows only after thousands of inferences is seen too.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from sdkdiff._cases.case import NOT_CHECKED, Case
from sdkdiff._cases.sample_set import evenly_spread, is_long, size_of
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.scoring import Scores
from sdkdiff._check.streaming.feed import Feed, Samples
from sdkdiff._check.streaming.screening import Pair, Screening, Sides
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample
from sdkdiff._core.progress import stage
from sdkdiff._core.status import Agreement
from sdkdiff._core.threads import Cores
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.reference import NoReference
from sdkdiff._verdict.tasks.paired import score_change

_FEWEST_ORDINARY, _MOST_ORDINARY = 16, 256
_ORDINARY_BYTES = 4 << 20
"""Of inputs and outputs. Average errors are taken from these samples, which are spread evenly over the set."""
_FIRST_BATCH = 8
"""It shows how large the outputs are, and whether the model runs at all."""
_BATCH_BYTES = 16 << 20
_BOARD_BATCH_BYTES = 128 << 20
"""Of inputs and outputs. A program that takes a batch at a time connects, and perhaps compiles, for each."""
_LONGEST_BATCH = 1000


@dataclass(frozen=True)
class Streamed:
    case: Case
    """The chosen samples. It has no labels and no task, since those were scored on all the samples."""
    numbers: tuple[int, ...]
    """Theirs in the long case."""
    wholes: list[Checked]
    float_score: float | None
    differences: Mapping[tuple[str, str], float]
    """By the names of two toolchains."""

    def with_differences(self, settled: Sequence[Checked]) -> list[Checked]:
        """Their size is that over all the samples, and not over the worst."""
        checks = list(settled)
        for at, (a, b) in enumerate(itertools.pairwise(settled), start=1):
            if (found := b.difference) and found.size and found.outputs is not Agreement.IDENTICAL:
                found = dataclasses.replace(found, size=self.differences[a.toolchain.name, b.toolchain.name])
                checks[at] = dataclasses.replace(b, difference=found)
        return checks


def streams(case: Case, toolchains: Sequence[Toolchain]) -> bool:
    """Recorded outputs are numbered as the whole set is, and read whole."""
    return is_long(case.inputs) and not any(map(is_recorded, toolchains))


def stream(
    checker: Checker,
    case: Case,
    toolchains: Sequence[Toolchain],
    rows: Sequence[Sequence[int]],
    *,
    confirm: bool = True,
) -> Streamed:
    """`rows` are positions in `toolchains`, each to be compared with the one before it. Raises CaseError."""
    pairs = list(dict.fromkeys(pair for row in rows for pair in itertools.pairwise(row)))
    case, afresh = case.with_calibration_chosen(), set[int]()
    while True:
        with contextlib.ExitStack() as loaded:
            run = _Stream(checker, case, toolchains, pairs, afresh)
            for feed in run.feeds:
                loaded.enter_context(feed)
            try:
                run.run()
                break
            except _CutShort as cut_short:
                afresh.update(cut_short.feeds)
    return run.judged(confirm)


class _CutShort(Exception):
    """The cache has only the first batches of these feeds, so they must run every sample again."""

    def __init__(self, feeds: Sequence[int]) -> None:
        self.feeds = feeds


class _Stream:
    """`feeds` are the toolchains' and then, if the user named one, the reference's."""

    def __init__(
        self,
        checker: Checker,
        case: Case,
        toolchains: Sequence[Toolchain],
        pairs: Sequence[Pair],
        afresh: Set[int],
    ) -> None:
        policy = checker.settings.policy
        self._checker, self._case, self._pairs = checker, case, pairs
        self._samples = Samples(case)
        everyone = [*toolchains, *filter(None, [policy.reference])]
        self.feeds = [
            Feed(checker, each, self._samples, from_cache=at not in afresh) for at, each in enumerate(everyone)
        ]
        self._sides = self.feeds[: len(toolchains)]
        self._cores: Cores = checker.cores_for(case, everyone)
        self._has_a_board = any(map(checker.runner.takes_batches, everyone))
        self._screening = Screening(case, policy, pairs)
        self._scores = [Scores(checker.runner, case) for _ in toolchains]
        self._float_scores = Scores(checker.runner, case)
        self._ordinary: list[int] = []
        self._kept: dict[int, Sides] = {}
        self._reference_runs = True
        self._unanswered = 0

    def run(self) -> None:
        count = len(self._case.inputs)
        batch, most = range(_FIRST_BATCH), 0
        with stage(f"{self._case.name}: running every sample", count) as update:
            update(0, f"0 of {count:,}")
            while batch and any(feed.running for feed in self._sides):
                outputs = self._outputs(batch)
                most = most or self._plan(outputs)
                self._look_at(batch, outputs)
                # The first batch has the compile in it, and would spoil the estimate.
                update(batch.start and batch.stop, f"{batch.stop:,} of {count:,}")
                # On a slow simulator a full batch takes minutes, in which nothing could be shown or kept.
                size = most if self._has_a_board else min(most, max(batch.stop // 2, _FIRST_BATCH))
                batch = range(batch.stop, min(batch.stop + size, count))

    def _plan(self, first: Mapping[int, Sequence[Sample]]) -> int:
        """Chooses the ordinary samples, and returns the most that a batch may have."""
        inputs = self._case.inputs
        each = size_of(inputs) // len(inputs) + max(map(size_of, first.values()), default=0) // _FIRST_BATCH + 1
        most = min(_MOST_ORDINARY, len(inputs) // 10)
        self._ordinary = evenly_spread(max(min(_ORDINARY_BYTES // each, most), _FEWEST_ORDINARY), len(inputs))
        room = _BOARD_BATCH_BYTES if self._has_a_board else _BATCH_BYTES
        return min(max(room // each, 1), _LONGEST_BATCH)

    def _outputs(self, batch: range) -> dict[int, Sequence[Sample]]:
        """Of the feeds that still give any."""
        running = {at: feed for at, feed in enumerate(self.feeds) if feed.running}
        outcomes = {at: outcome for at, feed in running.items() if (outcome := feed.recall(batch))}
        if missing := [at for at in running if at not in outcomes]:
            if late := [at for at in missing if not running[at].can_start_at(batch)]:
                raise _CutShort(late)
            inputs = self._samples.read(batch)
            ran = self._cores.map(lambda at: running[at].run(batch, inputs), missing)
            outcomes.update(zip(missing, ran, strict=True))
        return {at: outputs for at, feed in running.items() if (outputs := feed.take_in(batch, outcomes[at]))}

    def _look_at(self, batch: range, outputs: dict[int, Sequence[Sample]]) -> None:
        named_reference = outputs.pop(len(self._sides), ())
        by_sample = {number: {at: side[row] for at, side in outputs.items()} for row, number in enumerate(batch)}
        for number, sides in by_sample.items():
            self._screening.compare(number, sides)
        right = named_reference if len(self.feeds) > len(self._sides) else self._right(batch)
        for number, sample in zip(batch, right, strict=False):
            self._screening.hold_to(sample, number, by_sample[number])
        self._score(batch, outputs, right)
        wanted = {*self._screening.candidates, *self._ordinary, *self._failing(), *self._samples.of_varying_axes}
        self._kept = {number: sides for number, sides in {**self._kept, **by_sample}.items() if number in wanted}

    def _right(self, batch: range) -> Sequence[Sample]:
        """Nothing if the reference cannot run them."""
        case = self._case
        if self._reference_runs:
            expected = tuple(case.expected[number] for number in batch if case.expected)
            part = dataclasses.replace(case, inputs=tuple(self._samples.read(batch)), expected=expected, calibration=())
            try:
                return self._checker.reference.outputs(part)
            except NoReference as error:
                self._reference_runs = not error.refused
        self._unanswered += len(batch)
        return ()

    def _score(self, batch: range, outputs: Mapping[int, Sequence[Sample]], right: Sequence[Sample]) -> None:
        self._screening.note_marks({at: self._scores[at].mark(batch, side) for at, side in outputs.items()})
        if right:
            self._float_scores.mark(batch, right)
            for at, side in outputs.items():
                self._scores[at].score_task(side, right)

    def _failing(self) -> Iterator[int]:
        return (number for feed in self.feeds for number in feed.failed_on)

    def judged(self, confirm: bool) -> Streamed:
        picked = [*self._failing(), *self._screening.suspects(), *self._lost(), *self._samples.of_varying_axes]
        numbers = tuple(dict.fromkeys([*picked, *self._ordinary]))
        notes, ordinary = (*self._case.notes, *self._notes(len(numbers))), len(numbers) - len(set(picked))
        short = self._case.with_samples(numbers)
        short = dataclasses.replace(short, labels=None, task={}, notes=notes, ordinary=ordinary)

        def whole(at: int) -> Checked:
            feed = self._sides[at]
            outputs = tuple(self._kept[number][at] for number in numbers) if feed.running else ()
            ran = dataclasses.replace(feed.outcome, outputs=outputs)
            checked = self._checker.whole(feed.toolchain, short, confirm=confirm, ran=ran)
            # A run that was right on the few samples alone says nothing of the others, nor of the score.
            verdict = self._screening.with_counts(at, checked.verdict)
            checked = dataclasses.replace(checked, verdict=verdict, at_its_best=None)
            return self._scores[at].applied_to(checked, self._float_scores) if outputs else checked

        wholes = self._cores.map(whole, range(len(self._sides)))
        names = [feed.toolchain.name for feed in self._sides]
        differences = {(names[a], names[b]): self._screening.difference((a, b)) for a, b in self._pairs}
        return Streamed(short, numbers, wholes, self._float_scores.score, differences)

    def _lost(self) -> Iterator[int]:
        """Where the score fell, samples that B newly gets wrong."""
        for pair in self._pairs:
            with contextlib.suppress(CaseError):
                change = score_change(*(self._scores[at].marks() for at in pair))
                yield from self._screening.lost(pair) if change and change.regressed else ()

    def _notes(self, chosen: int) -> Iterator[str]:
        case, screening = self._case, self._screening
        for feed in self._sides:
            if (failure := feed.outcome.failure) and failure.stage == "run" and failure.status.faulty:
                first, last = (case.sample_name(feed.failed_on[end]) for end in (0, -1))
                samples = first if first == last else f"{first} to {last}"
                yield f"{feed.toolchain.label} fails on {samples}, and ran no further."
        for pair in (pair for pair in self._pairs if screening.changed[pair]):
            a, b = (self._sides[at].toolchain.label for at in pair)
            worst = case.sample_name(screening.most_different(pair)[0])
            yield f"{a} and {b} differ on {screening.changed[pair]:,} of {len(case.inputs):,} samples, most on {worst}."
        if self._unanswered and self._reference_runs:
            some = f"{self._unanswered:,} of {len(case.inputs):,} samples"
            yield f"{NOT_CHECKED}{some} were not held to the float model, which fails on their batches."
        if any(feed.running for feed in self._sides):
            yield f"All {len(case.inputs):,} samples were run. The errors shown are of {chosen}, the worst included."
