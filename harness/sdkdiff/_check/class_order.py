"""Whether the class folder `10` is class 10, or comes before `2` as torchvision and Keras have it."""

import contextlib
import dataclasses

from sdkdiff._cases.case import NOT_CHECKED, Case
from sdkdiff._cases.sample_set import evenly_spread
from sdkdiff._check.checker import Checker
from sdkdiff._check.scoring import Scores
from sdkdiff._core.errors import CaseError

_MOST_SAMPLES = 64


def with_class_order(checker: Checker, case: Case) -> Case:
    """In the order by which the float model gets more samples right."""
    if not ((labels := case.labels) and labels.folders and len(labels.samples) == len(case.inputs)):
        return case
    moved = {name for at, name in enumerate(labels.folders) if int(name) != at}
    telling = [number for number, own in enumerate(labels.samples) if own is not None and own[0] in moved]
    chosen = [telling[at] for at in evenly_spread(min(_MOST_SAMPLES, len(telling)), len(telling))]
    orders = [dataclasses.replace(labels, classes=classes, folders=()) for classes in ((), labels.folders)]
    as_numbers = as_text = 0.0
    with contextlib.suppress(CaseError):
        few = case.with_samples(chosen)
        right = checker.reference.outputs(few) if chosen else ()
        scores = [Scores(checker.runner, dataclasses.replace(few, labels=it.of_samples(chosen))) for it in orders]
        for each in scores:
            each.mark(range(len(chosen)), right)
        as_numbers, as_text = (each.score or 0.0 for each in scores)
    if as_numbers == as_text:
        note = f"{NOT_CHECKED}whether its class folders are numbers, as was assumed, or sorted as text (add --classes)."
    else:
        how = "sorted as text, as torchvision does" if as_text > as_numbers else "read as numbers"
        note = f"The class folders are {how}, which the float model bears out."
    return dataclasses.replace(case, labels=orders[as_text > as_numbers], notes=(*case.notes, note))
