"""`faulty_sdk` as a driver, which spares it a new process for each subgraph, with faults in outputs too.

Its settings are the options of `faulty_sdk`, and `part`, which names one of `PART_FAULTS`. It shares no code with
sdkdiff.
"""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime.quantization  # noqa: F401  Each forked worker would otherwise import it anew.
from filelock import FileLock

from benchmarks import faulty_sdk
from benchmarks.faulty_sdk import Sample
from benchmarks.planted_faults import NotApplicable
from benchmarks.sign_offs.part_faults import PART_FAULTS

UNTOUCHED = "none"
"""In place of a quantiser, for a model with operators outside ONNX's own, which `faulty_sdk` cannot prepare."""


def run(job: Any) -> list[Sample]:
    return outputs(job.model_bytes(), job.calibration, job.inputs, job.settings)


def outputs(
    source: bytes, calibration: Sequence[Sample], inputs: Sequence[Sample], options: Mapping[str, str]
) -> list[Sample]:
    if options["quantiser"] == UNTOUCHED:
        model = onnx.ModelProto.FromString(source)
    else:
        folded, model = healthy(source, calibration, options)
        if layer := folded_name(folded, options.get("layer", "")):
            right = faulty_sdk.healthy_layer(folded, layer, inputs[0])
            # As a stray Relu is, on a sample for which the layer gives nothing negative.
            with contextlib.suppress(NotApplicable):
                model = faulty_sdk.with_fault(model, layer, right, options["fault"], float(options["size"]))
    results = faulty_sdk.run(model, inputs)
    return list(map(PART_FAULTS[options["part"]].applied_to, results)) if "part" in options else results


def healthy(
    source: bytes, calibration: Sequence[Sample], options: Mapping[str, str]
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The float and the quantised model."""
    # A and B may compile at once, and share the store.
    with FileLock(Path(options["store"], "lock")):
        return faulty_sdk.compiled(source, calibration, (), {**options, "layer": ""})


def folded_name(folded: onnx.ModelProto, layer: str) -> str | None:
    """A MatMul that is fused with its bias gets a suffix, in the whole model or only in a subgraph."""
    return next((name for name in faulty_sdk.layers(folded) if layer in (name, name.partition("/MatMulAdd")[0])), None)
