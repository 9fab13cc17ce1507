"""Explaining a run that was recorded on a board. Nothing can be run again, so layer dumps are all there is."""

import dataclasses

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._diagnose.dumps import Dump, read_dump
from sdkdiff._diagnose.layers import errors_in
from sdkdiff._diagnose.locate import CLEARLY_WRONG, Location, faults_in_place
from sdkdiff._toolchains import recorded
from sdkdiff._verdict.pieces import Pieces
from sdkdiff._verdict.verdict import Symptom, Verdict


def examine(
    checker: Checker, by_noise: Checker, case: Case, pieces: Pieces, checked: Checked
) -> tuple[Checked, Location]:
    """The run judged again in the light of its dumps, and where they show it going wrong.

    A wrong layer is a failure even if the outputs were not brought back, or are too noisy to show it.
    """
    toolchain = checked.toolchain
    dump = recorded.is_recorded(toolchain) and read_dump(recorded.folder_of(toolchain) / case.name, pieces.slicer)
    if not dump:
        return checked, Location(notes=("To name the layer, put the board's layer dumps beside its outputs.",))
    checked = _with_outputs_from(dump, checker, case, checked)
    dumped = Pieces(dump.case, by_noise.reference)
    layers = errors_in(by_noise, dumped, Outcome(dump.tensors, numerics=toolchain.numerics))
    location = Location(tuple(faults_in_place(layers)), None, tuple(layers), dump.notes)
    if checked.status.faulty and checked.verdict.symptom is not Symptom.MISSING:
        return checked, location
    if wrong := next((layer for layer in layers if (layer.own_ratio or 0) >= CLEARLY_WRONG), None):
        reason = f"the dump of {wrong.node} is further off than rounding can explain"
        return Checked(toolchain, Outcome(numerics=toolchain.numerics), Verdict(Status.MISMATCH, reason)), location
    if checked.status is Status.BROKEN and not checked.verdict.model_at_fault:
        return dataclasses.replace(checked, verdict=Verdict(Status.PASS)), location
    return checked, dataclasses.replace(location, faults=())


def _with_outputs_from(dump: Dump, checker: Checker, case: Case, checked: Checked) -> Checked:
    """The outputs are in the layout of the other tensors, which only the dump can tell."""
    names = case.model.output_names
    if len(dump.tensors) < len(case.inputs) or not all(name in sample for sample in dump.tensors for name in names):
        return checked
    outputs = tuple({name: sample[name] for name in names} for sample in dump.tensors)
    outcome = Outcome(outputs, numerics=checked.toolchain.numerics)
    return Checked(checked.toolchain, outcome, checker.judge.judge(case, outcome)) if dump.channels_last else checked
