"""Reading sequences from files or prompts, or making them up."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sdkdiff._cases import arrays, limits
from sdkdiff._cases.case import MADE_UP_INPUTS, Sequences, Steps
from sdkdiff._cases.files import check_within, entries_of, no_such_path, read_limited_text
from sdkdiff._cases.sample_set import Read, size_of
from sdkdiff._cases.samples import SUFFIXES, SampleReader
from sdkdiff._cases.seeded import InputMaker, generator
from sdkdiff._cases.sequences.language import Decoder
from sdkdiff._cases.sequences.state import Links, empty_state
from sdkdiff._cases.signature import Port, fit, input_ports
from sdkdiff._cases.tensor_files import match_names, tensor_files
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Sample
from sdkdiff._core.textfiles import printable
from sdkdiff._graph.model import AnyModel

_MADE_UP_SEQUENCES, _MADE_UP_STEPS, _MADE_UP_TOKENS = 2, 64, 8
_COMMON_TOKENS = 1000
"""Vocabularies begin with their commonest tokens."""
_LONGEST_NAME = 40
_SAME_AT_EVERY_STEP = re.compile(r"encoder|cross|logits_to_keep")

Named = dict[str, list[Sample]]
"""The steps of each sequence, by its name."""


def grouped(steps: Sequence[Sample], origins: Sequence[Path], top: Path, tokens: str = "") -> Named:
    """A subfolder is a sequence. Among loose files, one that holds several steps or several `tokens` starts one."""
    found: Named = {}
    loose = ""
    for origin, pairs in itertools.groupby(zip(steps, origins, strict=True), key=lambda pair: pair[1]):
        own = [step for step, _ in pairs]
        first, *inner = origin.relative_to(top).parts if top in origin.parents else [origin.name]
        if not inner and (len(own) > 1 or (tokens in own[0] and own[0][tokens].shape[1] > 1)):
            loose = first
        found.setdefault(printable(first if inner else loose or top.name), []).extend(own)
    return found


class SequenceReader:
    """A step need only hold the inputs that change. Raises CaseError."""

    def __init__(self, model: AnyModel, links: Links, decoder: Decoder | None, samples: SampleReader) -> None:
        self._model, self._links, self._decoder, self._samples = model, links, decoder, samples
        self._ports = {port.name: port for port in input_ports(model)}
        derived = decoder.by_position if decoder else ()
        self._fed = [port for port in self._ports.values() if port.name not in links and port not in derived]

    @property
    def can_generate(self) -> bool:
        """No input, such as a mask of the exporter's own, would have to change with each new token."""
        others = (port for port in self._fed if self._decoder and port != self._decoder.tokens)
        return self._decoder is not None and all(_SAME_AT_EVERY_STEP.search(port.name) for port in others)

    def read(self, path: Path) -> list[Read]:
        """Every step, in order."""
        if not path.exists():
            raise CaseError(no_such_path(path))
        steps, size = [], 0
        for step in self._steps_in(path, 0):
            steps.append(step)
            size += size_of([step])
            limits.check_size(f"{path}, by step {len(steps)}", size, limits.SAMPLES_BYTES, "a case's sequences")
        if not steps:
            raise CaseError(f"{path}: holds no steps. Expected files ending in {', '.join(SUFFIXES)}.")
        return steps

    def _steps_in(self, path: Path, depth: int) -> Iterator[Read]:
        check_within(path, self._samples.within)
        if not path.is_dir():
            yield from self._steps_of(self._columns_in(path), path)
            return
        files = tensor_files(path, SUFFIXES)
        plain = {stem: file for stem, file in files.items() if file.suffix.lower() != ".npz"}
        if depth > 1 or (depth and match_names(plain, list(self._ports), "")):
            keys = self._keys(files, path)
            yield from self._steps_of({name: self._rows(files[key], name) for name, key in keys.items()}, path)
            return
        for entry, is_folder in entries_of(path).items():
            if is_folder or entry.suffix.lower() in SUFFIXES:
                yield from self._steps_in(entry, depth + 1)

    def _columns_in(self, file: Path) -> dict[str, Sequence[Sample]]:
        if file.suffix.lower() == ".npz":
            held = arrays.read_npz(file)
            return {
                name: [{name: row} for row in fit(held[key], self._ports[name], f"{file}: {key}")]
                for name, key in self._keys(held, file).items()
            }
        changing = [port for port in self._fed if port.dims != ()] or self._fed
        if len(changing) != 1:
            names = ", ".join(port.name for port in self._fed)
            raise CaseError(f"{file}: holds one array, and a step has the inputs {names}. Save it as an .npz file.")
        return {changing[0].name: self._rows(file, changing[0].name)}

    def _rows(self, file: Path, name: str) -> Sequence[Sample]:
        return dataclasses.replace(self._samples, ports=[self._ports[name]]).read(file)

    def _keys(self, found: Mapping[str, object], subject: Path) -> dict[str, str]:
        """A misspelt input would keep its earlier value, so it is an error."""
        keys = match_names(found, list(self._ports), "input")
        for key in found:
            if key not in (*keys.values(), *self._model.output_names):
                raise CaseError(f"{subject}: holds {key}, which is not an input. {suggest(key, self._ports)}")
        return keys

    def _steps_of(self, columns: Mapping[str, Sequence[Sample]], origin: Path) -> Iterator[Read]:
        """What a file of several steps holds only once belongs to the first."""
        count = self._samples.count({name: rows for name, rows in columns.items() if len(rows) > 1}, origin)
        for number in range(count or 1):
            step = Read(item for rows in columns.values() if number < len(rows) for item in rows[number].items())
            step.origin = origin
            yield step

    def prompts(self, path: Path) -> Named:
        """One on each line, where `\\n` stands for a line break."""
        decoder = self._decoder
        if not decoder:
            raise CaseError(f"{path}: prompts need a model with input_ids, logits and past_key_values or [state].")
        if not decoder.tokenizer:
            raise CaseError(f"{path}: prompts need the model's tokenizer.json. Give it with --tokenizer.")
        found: Named = {}
        for number, line in enumerate(read_limited_text(path).splitlines(), start=1):
            if text := line.strip():
                shown = text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."
                tokens = decoder.tokenizer.tokens(text.replace("\\n", "\n"))
                found[f'line {number}, "{printable(shown)}"'] = decoder.prompt(tokens)
        if not found:
            raise CaseError(f"{path}: holds no prompts. Write one on each line.")
        return found

    def made_up(self) -> Named:
        self._samples.notes.append(MADE_UP_INPUTS)
        maker, decoder = InputMaker(self._model), self._decoder

        def drawn(ports: Sequence[Port], number: int) -> Sample:
            return {name: array for port in ports for name, array in maker.make(port, number).items()}

        found: Named = {}
        for number in range(_MADE_UP_SEQUENCES):
            if decoder:
                known = min(_COMMON_TOKENS, maker.bound_of(decoder.tokens) or _COMMON_TOKENS)
                steps = decoder.prompt(generator("prompt", number).randint(0, known, _MADE_UP_TOKENS).tolist())
                steps[0] = {**drawn([port for port in self._fed if port != decoder.tokens], 0), **steps[0]}
            else:
                steps = [drawn(self._fed, number * _MADE_UP_STEPS + step) for step in range(_MADE_UP_STEPS)]
            found[f"made-up sequence {number}"] = steps
        return found

    def sequences(self, named: Named) -> Sequences:
        return Sequences(self._links, tuple(self._completed(*item) for item in named.items()), tuple(named))

    def _completed(self, name: str, steps: Sequence[Sample]) -> Steps:
        """The first step has every input, and no other has state."""
        first, *rest = steps
        if missing := [port.name for port in self._fed if port.name not in first]:
            raise CaseError(f"{name}: its first step lacks the input {missing[0]}. Only later steps may leave one out.")
        if any(key in self._links for step in rest for key in step):
            why = "Each side carries its own. Start a sequence with a subfolder of its own."
            self._samples.notes.extend(not_used(["the state in steps after the first"], why))
        state = {key: empty_state(self._model, self._ports[key], first) for key in self._links if key not in first}
        steps = [
            {**state, **first},
            *({key: it for key, it in step.items() if key not in self._links} for step in rest),
        ]
        return tuple(self._decoder.completed(steps, self._past(steps[0])) if self._decoder else steps)

    def _past(self, first: Sample) -> int:
        """The tokens in a cache that the first step brings."""
        own = [first[name] for name in self._links if "encoder" not in name and first[name].ndim > 2]
        return int(own[0].shape[-2]) if own and np.any(own[0]) else 0

    def single_steps(self, sequences: Sequences) -> tuple[Sample, ...]:
        """Whole samples, for whatever runs no loop: the first step and, after a prompt, a stand-in for the next."""
        first, decoder = sequences.steps[0][0], self._decoder
        if not decoder:
            return (first,)
        tokens = first[decoder.tokens.name]
        length = self._past(first) + tokens.shape[1]
        empty = [name for name in self._links if not first[name].size]
        state = {name: empty_state(self._model, self._ports[name], first, length) for name in empty}
        return first, {**first, **state, **decoder.following(first, {decoder.tokens.name: tokens[:, -1:]}, length)}
