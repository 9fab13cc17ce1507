"""A case's inputs paired with its stored outputs. If it has no inputs, they are made up."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from sdkdiff._cases.case import MADE_UP_INPUTS, Labels
from sdkdiff._cases.guessed_shapes import GuessedShapes
from sdkdiff._cases.labels.classes import read_classes
from sdkdiff._cases.labels.reading import LabelReader
from sdkdiff._cases.noise_scales import noise_scales
from sdkdiff._cases.sample_set import SampleSet, in_memory, origins_of, shapes_of
from sdkdiff._cases.samples import SampleReader
from sdkdiff._cases.seeded import seeded_inputs
from sdkdiff._cases.signature import UNNAMED, input_ports, output_ports
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample
from sdkdiff._core.settings import UserSettings
from sdkdiff._graph.model import Model

_MOST_GUESSES_NOTED = 4
"""A decoder has two dynamic inputs for each layer."""


class CaseSamples:
    def __init__(
        self, model: Model, settings: UserSettings, notes: list[str], subject: Path, within: Path | None
    ) -> None:
        self._model, self._settings, self._notes, self._subject = model, settings, notes, subject
        self.made_up = False
        self.origins: tuple[Path, ...] = ()
        self.inputs = SampleReader(input_ports(model), "input", settings, notes, within, model.output_names)
        ports = output_ports(model)
        if any(port.shape is None for port in self.inputs.ports):
            # Exporters leave the sizes of their trace in the outputs of a dynamic model.
            ports = [dataclasses.replace(port, dims=port.dims and (UNNAMED,) * len(port.dims)) for port in ports]
        self._outputs = SampleReader(ports, "output", settings, notes, within, model.input_names)

    def inputs_and_outputs(
        self, paths: Mapping[str, Path], data_sets: Sequence[Path]
    ) -> tuple[Sequence[Sample], Sequence[Sample]]:
        inputs = self.inputs.read_data_sets(data_sets)
        if not inputs and "inputs" in paths:
            inputs = self.inputs.read(paths["inputs"])
        self.origins = origins_of(inputs)
        outputs_at = paths.get("outputs")
        expected = self._outputs.read(outputs_at) if outputs_at else self._outputs.read_data_sets(data_sets)
        if not self.inputs.ports:
            inputs = ({},) * (len(expected) or 1)
        if expected and len(expected) != len(inputs):
            where = outputs_at or self._subject.parent
            raise CaseError(
                f"{where}: has outputs for {len(expected)} sample(s), and the case has {len(inputs)} input(s)."
            )
        stored = shapes_of(expected)
        if lacking := [name for name in self._model.output_names if any(name not in row for row in stored)]:
            self._notes.append(f"No answer is stored for {', '.join(lacking)}, so the reference has to give it.")
        return _plain(inputs) or self._made_up(), _plain(expected)

    def labels(self, paths: Mapping[str, Path], inputs: Sequence[Sample]) -> Labels | None:
        limit = self._settings.max_score_drop
        if "labels" not in paths:
            idle = [str(paths["classes"])] if "classes" in paths else []
            if limit is not None:
                idle.append("the limit on the score")
            self._notes.extend(not_used(idle, "There are no labels."))
            return None
        if not self.origins:
            raise CaseError(f"{paths['labels']}: labels need the samples that they describe. Give --inputs.")
        classes = read_classes(paths["classes"]) if "classes" in paths else ()
        first = [shapes[self._model.input_names[0]] for shapes in shapes_of(inputs)]
        labels = LabelReader(paths["labels"], first, self.origins, self._settings, classes, self._notes).read()
        return dataclasses.replace(labels, max_drop=limit)

    def _made_up(self) -> tuple[Sample, ...]:
        try:
            inputs = seeded_inputs(self._model)
        except CaseError as error:
            raise CaseError(f"{self._subject}: {error}") from error
        self.made_up = True
        self._notes.append(MADE_UP_INPUTS)
        for name, position in noise_scales(self._model):
            for sample in inputs:
                np.put(sample[name], position, 0, mode="wrap")
            self._notes.append(f"{name}[{position}] scales the model's random noise, so it was set to 0.")
        shapes = GuessedShapes(self.inputs.ports)
        dynamic = [port for port in self.inputs.ports if port.shape is None]
        for port in dynamic[:_MOST_GUESSES_NOTED]:
            guess = "x".join(map(str, shapes.of(port)))
            self._notes.append(f"The shape of {port.name} is dynamic, and {guess} was guessed. Set it with --shape.")
        if more := dynamic[_MOST_GUESSES_NOTED:]:
            self._notes.append(f"So were {len(more)} more shapes. --shape AXIS=SIZE sets an axis in all that have it.")
        return inputs


def _plain(samples: Sequence[Sample]) -> Sequence[Sample]:
    return samples if isinstance(samples, SampleSet) else in_memory(samples)
