"""Scoring each run of a labelled case, with the float model beside it."""

import dataclasses
import weakref
from collections.abc import Callable
from functools import partial

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._core.errors import CaseError
from sdkdiff._core.status import Status
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.reference import NoReference, Reference
from sdkdiff._verdict.tasks.marking import marks_of
from sdkdiff._verdict.tasks.marks import Marks
from sdkdiff._verdict.verdict import Verdict


class Scorer:
    def __init__(self, runner: Runner, reference: Reference) -> None:
        self._runner = runner
        self._reference = reference
        self._of_reference: weakref.WeakKeyDictionary[Case, Marks | None] = weakref.WeakKeyDictionary()

    def scored(self, case: Case, checked: Checked) -> Checked:
        if not (case.labels and checked.outcome.outputs):
            return checked
        own = partial(marks_of, self._runner, case, checked.outcome.outputs)
        return with_marks(checked, own, partial(self.of_reference, case))

    def of_reference(self, case: Case) -> Marks | None:
        """None if the reference has no outputs. Raises CaseError if the labels do not fit them."""
        if case.labels and case not in self._of_reference:
            try:
                self._of_reference[case] = marks_of(self._runner, case, self._reference.outputs(case))
            except NoReference:
                self._of_reference[case] = None
        return self._of_reference.get(case)


def with_marks(checked: Checked, own: Callable[[], Marks | None], of_reference: Callable[[], Marks | None]) -> Checked:
    """Labels that do not fit the model make the run `broken`: a score that was asked for never goes missing."""
    try:
        right = of_reference()
        try:
            return dataclasses.replace(checked, marks=own())
        except CaseError as error:
            if right is None:
                raise
            # They fit the reference's outputs, so the fault is in the run's.
            verdict = checked.verdict.noted(f"it scores 0: {error}")
            return dataclasses.replace(checked, verdict=verdict, marks=right.all_wrong())
    except CaseError as error:
        return dataclasses.replace(checked, verdict=Verdict(Status.BROKEN, str(error)))
