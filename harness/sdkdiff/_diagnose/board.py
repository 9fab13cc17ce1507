"""Explaining a run that was recorded on a board. Nothing can be run again, so layer dumps are all there is."""

import dataclasses

from sdkdiff._check.checked import Checked
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.prober import Prober
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._diagnose.dumps import Dump, read_dump
from sdkdiff._diagnose.layers import own_errors
from sdkdiff._diagnose.location import CLEARLY_WRONG, Location, faults_in_place
from sdkdiff._toolchains import recorded
from sdkdiff._verdict.subgraphs import Subgraphs
from sdkdiff._verdict.verdict import Symptom, Verdict


def examine(oracle: Oracle, prober: Prober) -> tuple[Checked, Location]:
    """The run judged again in the light of its dumps, and where they show it going wrong.

    A wrong layer is a failure even if the outputs were not brought back, or are too noisy to show it.
    """
    toolchain, checked = oracle.b, oracle.failure.b
    dump = read_dump(recorded.folder_of(toolchain) / oracle.case.name, prober.subgraphs)
    if not dump:
        return checked, Location(notes=("To name the layer, put the board's layer dumps beside its outputs.",))
    checked = _with_outputs_from(dump, oracle)
    dumped = Subgraphs(dump.case, prober.oracle.reference)
    layers = own_errors(prober.oracle, dumped, Outcome(dump.tensors, numerics=toolchain.numerics))
    location = Location(tuple(faults_in_place(layers)), None, tuple(layers), dump.notes)
    if checked.status.faulty and checked.verdict.symptom is not Symptom.MISSING:
        return checked, location
    if wrong := next((layer for layer in layers if (layer.own_ratio or 0) >= CLEARLY_WRONG), None):
        reason = f"the dump of {wrong.node} is further off than rounding can explain"
        outcome, verdict = Outcome(numerics=toolchain.numerics), Verdict(Status.MISMATCH, reason)
        return Checked(toolchain=toolchain, outcome=outcome, verdict=verdict), location
    if checked.status is Status.BROKEN and not checked.verdict.model_at_fault:
        return dataclasses.replace(checked, verdict=Verdict(Status.PASS)), location
    return checked, dataclasses.replace(location, faults=())


def _with_outputs_from(dump: Dump, oracle: Oracle) -> Checked:
    """The outputs are in the layout of the other tensors, which only the dump can tell."""
    case, checked = oracle.case, oracle.failure.b
    names = case.model.output_names
    if len(dump.tensors) < len(case.inputs) or not all(name in sample for sample in dump.tensors for name in names):
        return checked
    outputs = tuple({name: sample[name] for name in names} for sample in dump.tensors)
    outcome = Outcome(outputs, numerics=checked.toolchain.numerics)
    return oracle.judged(oracle.b, case, outcome) if dump.channels_last else checked
