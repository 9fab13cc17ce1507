"""Whether a case runs in a loop, and if so, its sequences."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sdkdiff._cases.case import Case, LabelKind, Sequences
from sdkdiff._cases.sample_set import in_memory, origins_of, shapes_of
from sdkdiff._cases.samples import SampleReader
from sdkdiff._cases.sequences.language import Decoder, Tokenizer
from sdkdiff._cases.sequences.reading import Named, SequenceReader, grouped
from sdkdiff._cases.sequences.state import links_given, usual_links
from sdkdiff._cases.tflite_file import keeps_state
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample
from sdkdiff._core.settings import UserSettings
from sdkdiff._graph.model import AnyModel
from sdkdiff._graph.tflite.model import TfliteModel

_NEW_TOKENS, _NEW_TOKENS_IN_ALL = 48, 1024
_STEPS_IN_A_ROW = 256
"""Of a model that keeps its own state, only the start of a sequence can be run as plain samples."""


class Loop:
    """`steps` reads the inputs, and `applied_to` then completes the case that was made of them. Raises CaseError."""

    def __init__(
        self, model: AnyModel, settings: UserSettings, paths: Mapping[str, Path], samples: SampleReader, subject: Path
    ) -> None:
        self._model, self._settings, self._paths, self._samples = model, settings, paths, samples
        self._links = links_given(settings.state, model, subject) if settings.state else usual_links(model)
        tokenizer = Tokenizer.read(paths["tokenizer"]) if self._links and "tokenizer" in paths else None
        self._decoder = Decoder.of(model, tokenizer) if self._links else None
        self._reader = SequenceReader(model, self._links, self._decoder, samples)
        self._top = paths.get("inputs", subject.parent)
        self._named: Named = {}
        self._calibration: Named = {}
        self.made_up = self._are_whole_prompts = False

    def steps(self, whole_samples: Callable[[], Sequence[Sample]]) -> Sequence[Sample]:
        """All the inputs. `whole_samples` reads them as those of a model without state."""
        if "prompts" in self._paths:
            if "inputs" in self._paths:
                raise CaseError(f"{self._paths['prompts']}: the case has inputs too. Give either prompts or inputs.")
            return self._flat(self._reader.prompts(self._paths["prompts"]))
        try:
            samples = whole_samples()
        except CaseError:
            if not (self._links and "inputs" in self._paths):
                raise
            return self._in_sequences(self._reader.read(self._top))
        if not samples and (self._settings.state or self._reader.can_generate or self._keeps_its_state):
            self.made_up = True
            return self._flat(self._reader.made_up())
        if samples and (self._settings.state or self._keeps_its_state):
            return self._in_sequences(samples)
        if self._reader.can_generate and all(0 in shapes[next(iter(self._links))] for shapes in shapes_of(samples)):
            self._named = {f"sample {number}": [step] for number, step in enumerate(in_memory(samples))}
            self._are_whole_prompts = True
        return samples

    @property
    def implied(self) -> UserSettings:
        """The labels of a model that writes text are transcripts."""
        writes = self._named and self._decoder and self._decoder.tokenizer and "labels" in self._paths
        return UserSettings.of(task={"kind": "match", "metric": "wer"} if writes else None)

    @property
    def _keeps_its_state(self) -> bool:
        return isinstance(self._model, TfliteModel) and keeps_state(self._model.to_bytes())

    def _in_sequences(self, steps: Sequence[Sample]) -> Sequence[Sample]:
        self._named = self._grouped(steps, self._top)
        return steps

    def _grouped(self, steps: Sequence[Sample], top: Path) -> Named:
        return grouped(in_memory(steps), origins_of(steps), top, self._decoder.tokens.name if self._decoder else "")

    def _flat(self, named: Named) -> Sequence[Sample]:
        self._named = named
        return tuple(step for steps in named.values() for step in steps)

    def calibration(self, path: Path) -> tuple[Sample, ...]:
        """Nothing if they are sequences, whose state the reference has yet to give."""
        try:
            return in_memory(self._samples.read(path))
        except CaseError:
            if not (self._links and self._named):
                raise
        self._calibration = self._grouped(self._reader.read(path), path)
        return ()

    def applied_to(self, case: Case) -> Case:
        if self._are_whole_prompts and case.expected:  # Every one of them is to be held to its stored outputs.
            self._named = {}
        if not (self._named and self._decoder):
            idle = [
                f"--{name.replace('_', '-')}" for name in ("tokenizer", "new_tokens") if name in self._settings.given
            ]
            why = "It is for a model with input_ids, logits and a cache, whose samples leave the cache out."
            self._samples.notes.extend(not_used(idle, why))
        if not self._named:
            return case
        sequences = self._generating(self._named)
        if self._calibration:
            sequences = dataclasses.replace(sequences, calibration=self._generating(self._calibration))
        if not self._links:
            start = sequences.steps[0][:_STEPS_IN_A_ROW]
            return dataclasses.replace(case.with_sequences(sequences, start), expected=case.expected[: len(start)])
        if case.labels and case.labels.kind is LabelKind.TEXT and sequences.new_tokens:
            self._check_transcripts(sequences)
        return case.with_sequences(sequences, self._reader.single_steps(sequences))

    def _generating(self, named: Named) -> Sequences:
        sequences = self._reader.sequences(named)
        if not self._decoder:
            return sequences
        are_prompts = self.made_up or "prompts" in self._paths or all(len(steps) == 1 for steps in named.values())
        usual = (
            min(_NEW_TOKENS, max(_NEW_TOKENS_IN_ALL // len(named), 2))
            if are_prompts and self._reader.can_generate
            else 0
        )
        return dataclasses.replace(sequences, decoder=self._decoder, new_tokens=self._settings.new_tokens or usual)

    def _check_transcripts(self, sequences: Sequences) -> None:
        if not (self._decoder and self._decoder.tokenizer):
            raise CaseError(f"{self._paths['labels']}: to score the generated text, give --tokenizer.")
        if any(len(steps) > 1 for steps in sequences.steps):
            raise CaseError(f"{self._paths['labels']}: to score the generated text, give each prompt as one step.")
