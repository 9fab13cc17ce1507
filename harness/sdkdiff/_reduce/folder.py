"""A reduction on disk: a case folder, with reduce.json and the other failures that were met."""

import dataclasses
import json
from pathlib import Path

from sdkdiff._cases.case import Case
from sdkdiff._cases.labels.stored import LABELS_FILE
from sdkdiff._cases.write import write_case
from sdkdiff._check.oracle import Oracle
from sdkdiff._reduce.reduce import Reduction
from sdkdiff._verdict.reference import Reference

REDUCE_FORMAT = 1
SUMMARY_FILE = "reduce.json"
OTHERS_FOLDER = "other-failures"
FILE_NAMES = (
    SUMMARY_FILE,
    OTHERS_FOLDER,
    LABELS_FILE,
    "model.onnx",
    "model.tflite",
    "model.encodings",
    "case.toml",
    "calibration",
    "inputs",
    "test_data_set_0",
)


def write_reduction(oracle: Oracle, reduction: Reduction, folder: Path) -> None:
    case, checked = reduction.case, reduction.checked
    options = oracle.case.options
    write_case(dataclasses.replace(with_expected(case, oracle.reference), options=options), folder)
    others = []
    for number, other in enumerate(reduction.others, 1):
        path = f"{OTHERS_FOLDER}/{number}-{other.checked.status}"
        write_case(dataclasses.replace(other.case, options=options), folder / path)
        others.append({"folder": path, "status": other.checked.status, "reason": other.checked.verdict.reason})
    summary = {
        "format": REDUCE_FORMAT,
        "case": oracle.case.name,
        "a": oracle.a and oracle.a.name,
        "b": oracle.b.name,
        "emulated": oracle.b.emulated,
        "variant": oracle.variant.name,
        "status": checked.status,
        "worse": oracle.signature.worse,
        "reason": reduction.reason,
        "checks": reduction.checks,
        **measurements(case),
        "operators": [node.op_type for node in case.model.index.nodes],
        "original": measurements(oracle.case),
        "real_values": reduction.private,
        "stopped": reduction.stopped or None,
        "other_failures": others,
        "notes": reduction.notes,
    }
    (folder / SUMMARY_FILE).write_text(json.dumps(summary, indent=2) + "\n")


def measurements(case: Case) -> dict[str, int]:
    return {
        "nodes": len(case.model.index.nodes),
        "model_bytes": case.model.size,
        "input_elements": sum(array.size for array in case.inputs[0].values()),
        "samples": len(case.flattened.inputs) + (0 if case.sequences else len(case.calibration)),
    }


def with_expected(case: Case, reference: Reference) -> Case:
    """With the reference's outputs stored, unless a source model says what is right or it runs in steps."""
    return case if case.source_model or case.sequences else dataclasses.replace(case, expected=reference.outputs(case))
