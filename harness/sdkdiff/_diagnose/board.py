"""Explaining a run that was recorded on a board. Nothing can be run again, so layer dumps are all there is."""

import dataclasses

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._diagnose.dumps import read_dump
from sdkdiff._diagnose.layers import errors_in
from sdkdiff._diagnose.locate import CLEARLY_WRONG, Location, faults_in_place
from sdkdiff._toolchains import recorded
from sdkdiff._verdict.pieces import Pieces
from sdkdiff._verdict.verdict import Symptom, Verdict


def locate_in_dumps(checker: Checker, pieces: Pieces, checked: Checked) -> Location:
    toolchain, case = checked.toolchain, pieces.case
    folder = recorded.folder_of(toolchain) / case.name if recorded.is_recorded(toolchain) else None
    dump = read_dump(folder, pieces.slicer) if folder else None
    if not dump:
        return Location(notes=("To name the layer, put the board's layer dumps beside its outputs.",))
    dumped = Pieces(dump.case, checker.reference)
    layers = errors_in(checker, dumped, Outcome(dump.tensors, numerics=checked.outcome.numerics))
    faults = faults_in_place(dumped, layers)
    if not checked.status.faulty or checked.verdict.symptom is Symptom.MISSING:
        faults = faults if any((layer.own_ratio or 0) >= CLEARLY_WRONG for layer in layers) else []
    return Location(tuple(faults), None, tuple(layers), dump.notes)


def judged_by_layers(checked: Checked, case: Case, location: Location) -> Checked:
    """A wrong layer is a failure even if the outputs were not brought back, or are too noisy to show it."""
    outputs_tell = checked.status is not Status.BROKEN and checked.verdict.symptom is not Symptom.MISSING
    if location.faults and not (outputs_tell and checked.status.faulty):
        first = case.model.index.labels[location.faults[0].positions[-1]]
        verdict = Verdict(Status.MISMATCH, f"the dump of {first} is further off than rounding can explain")
        return dataclasses.replace(checked, verdict=verdict, outcome=dataclasses.replace(checked.outcome, failure=None))
    if location.layers and checked.status is Status.BROKEN:
        return dataclasses.replace(checked, verdict=Verdict(Status.PASS))
    return checked
