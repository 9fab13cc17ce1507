"""Reading the outputs that a board wrote for a case."""

from pathlib import Path

import onnx

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample


def read_results(folder: Path, case: Case) -> tuple[Sample, ...]:
    """One sample per input sample. A missing sample raises CaseError; an output missing from one is left out."""
    samples = []
    for number in range(len(case.inputs)):
        data_set = folder / f"test_data_set_{number}"
        if not data_set.is_dir():
            raise CaseError(f"{data_set}: no such folder.")
        files = {name: data_set / f"output_{position}.pb" for position, name in enumerate(case.model.output_names)}
        samples.append(
            {name: onnx.numpy_helper.to_array(onnx.load_tensor(file)) for name, file in files.items() if file.exists()}
        )
    return tuple(samples)
