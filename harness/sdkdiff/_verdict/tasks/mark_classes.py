"""Marking predicted classes, and predicted text."""

import re
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Labels
from sdkdiff._cases.labels.table import class_name
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.tasks.agreement import class_rows
from sdkdiff._verdict.tasks.settings import TopK
from sdkdiff._worker import values

_NUMBER = re.compile(r"\+?([0-9]{1,9})")


def class_output(sample: Sample, task: TopK) -> str:
    """Of a classifier's outputs, its own decision if it gives one, as scikit-learn's do, and else its scores."""
    names = [name for name in sample if values.owner(name) == name]
    decisions = [name for name in names if sample[name].dtype.kind != "f" and _is_column(sample[name])]
    scores = [name for name in names if sample[name].dtype.kind == "f"]
    chosen = [task.output] if task.output else (decisions if task.k == 1 else []) or scores or names
    if len(chosen) != 1:
        raise CaseError(
            f'say which output holds the classes: in [task], kind = "top-k" and output = one of {", ".join(chosen)}.'
        )
    return chosen[0]


def _is_column(array: Array) -> bool:
    return array.size == (len(array) if array.ndim else 1)


class Classifier:
    """Marks one output against labels that are classes' numbers or names."""

    def __init__(self, labels: Labels, task: TopK, name: str) -> None:
        self._task, self._name, self._given = task, name, labels.classes
        self._distinct = sorted({label for own in labels.samples if own is not None for label in own})
        # All numbers are read the same way: as names if each is one, as in a list of digits, and else as positions.
        numbers = {label for label in self._distinct if _NUMBER.fullmatch(label)}
        self._numbers_are_names = numbers <= set(self._given)
        self._numbers: dict[tuple[object, ...], dict[str, int]] = {}
        self.class_count = len(self._distinct)

    def rows(self, sample: Sample) -> Array:
        """For each row of the batch, its scores or its decision."""
        output = sample[self._name]
        if output.dtype.kind != "f" and _is_column(output):
            return output.reshape(-1)
        if output.dtype.kind in "OUS" or not output.size or (_is_column(output) and output.ndim != 1):
            shape = list(output.shape)
            raise CaseError(f"{self._name}, of shape {shape}, has no score for each class. Give [task] a postprocess.")
        rows = class_rows(output, self._task)
        return rows.reshape(-1, rows.shape[-1])

    def hits(self, rows: Array, truth: Sequence[str], sample: Sample) -> Array:
        if rows.dtype.kind in "OUS":
            return np.array([class_name(str(got)) == self.shown(label) for got, label in zip(rows, truth, strict=True)])
        keys = tuple(map(str, sample.get(self._name + values.KEYS, ())))
        width = rows.shape[1] if rows.ndim > 1 else None
        if (keys, width) not in self._numbers:
            self._numbers[keys, width] = self._numbering(keys, width)
        wanted = np.array([self._numbers[keys, width][label] for label in truth])
        if width is None:
            return np.asarray(rows == wanted)
        if width <= self._task.k:
            raise CaseError(f"{self._name} has {width} score(s), so its top {self._task.k} can never be wrong.")
        self.class_count = width
        own = rows[np.arange(len(rows)), wanted][:, None]
        # Of equal scores the first wins, as with argmax. A NaN anywhere is no answer.
        ahead = (rows > own) | ((rows == own) & (np.arange(width) < wanted[:, None]))
        return np.asarray((ahead.sum(axis=1) < self._task.k) & ~np.isnan(rows).any(axis=1))

    def shown(self, label: str) -> str:
        if not (match := _NUMBER.fullmatch(label)) or (self._numbers_are_names and label in self._given):
            return label
        return self._given[int(match[1])] if int(match[1]) < len(self._given) else match[1]

    def _numbering(self, keys: Sequence[str], width: int | None) -> dict[str, int]:
        if keys:
            return self._positions([self.shown(class_name(key)) for key in keys])
        matches = [_NUMBER.fullmatch(label) for label in self._distinct]
        if self._given and width not in (None, len(self._given)):
            raise CaseError(f"the list of classes has {len(self._given)}, and {self._name} has {width} scores.")
        if self._given:
            return self._positions(self._given)
        if all(matches):
            numbers = {label: int(match[1]) for label, match in zip(self._distinct, matches, strict=True) if match}
            if width is not None and (highest := max(numbers.values())) >= width:
                raise CaseError(f"a label is {highest}, and {self._name} has scores for the classes 0 to {width - 1}.")
            return numbers
        if any(matches) or width not in (None, len(self._distinct)):
            odd = next(label for label, match in zip(self._distinct, matches, strict=True) if not match)
            problem = "among numbers" if any(matches) else f"one of {len(self._distinct)}, for {width} scores"
            raise CaseError(
                f"the label {odd!r} is a name, {problem}, so nothing says which class each is. "
                "Give numbers, or the names in order with --classes."
            )
        # As torchvision and Keras number the folders of a data set.
        return {label: number for number, label in enumerate(self._distinct)}

    def _positions(self, names: Sequence[str]) -> dict[str, int]:
        """A line of ImageNet's list, such as `n01440764 tench`, also answers to its first word."""
        first_words = {name.split()[0]: at for at, name in enumerate(names) if name.split()}
        known = {**first_words, **{name: at for at, name in reversed(list(enumerate(names)))}}
        positions = {}
        for label in self._distinct:
            shown, number = self.shown(label), _NUMBER.fullmatch(label)
            if number and int(number[1]) < len(names) and shown == names[int(number[1])]:
                positions[label] = int(number[1])  # Two classes may have one name.
            elif shown in known and not (number and shown not in names):
                positions[label] = known[shown]
            else:
                by_position = number and names is self._given
                advice = f"They are numbered from 0 to {len(names) - 1}." if by_position else suggest(label, names)
                raise CaseError(f"the label {label!r} is not one of the classes. {advice}")
        return positions


def edit_distance(first: str, second: str) -> int:
    """The fewest characters to insert, delete or replace."""
    codes, steps = np.array(list(map(ord, second)), np.int64), np.arange(len(second) + 1)
    row = steps
    for count, character in enumerate(first, start=1):
        row = np.append(count, np.minimum(row[:-1] + (codes != ord(character)), row[1:] + 1))
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])
