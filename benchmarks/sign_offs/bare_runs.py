"""The outputs of a case on a bare SDK and in float, kept on disk. sdkdiff only installs the SDK."""

import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx

from benchmarks import faulty_sdk
from benchmarks.faulty_sdk import Sample
from benchmarks.real_models import _once
from benchmarks.sign_offs import tools
from benchmarks.sign_offs.samples import load_samples, save_samples
from sdkdiff._core.paths import home_dir

_FAILED = "failed.txt"
_SECONDS = 900


@dataclass(frozen=True)
class Release:
    sdk: str
    version: str
    precision: str = ""
    """For the SDKs that have a choice."""

    @property
    def options(self) -> dict[str, str]:
        chosen = {"precision": self.precision} if self.precision else {}
        # Qualcomm's default chip has no float16.
        return chosen | ({"soc_model": "57"} if (self.sdk, self.precision) == ("qnn", "float16") else {})

    def __str__(self) -> str:
        options = ",".join(f"{name}={value}" for name, value in self.options.items())
        return f"{self.sdk}@{self.version}:{options}".rstrip(":")


def in_float(case: Path) -> list[Sample]:
    """On onnxruntime with no optimisation. Weights that the model stores at 4 bits stay so: they are no SDK's doing."""

    def build(folder: Path) -> None:
        model = onnx.load(case / "model.onnx")
        for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
            if attribute.name == "accuracy_level":
                attribute.i = 1
        save_samples(folder / "outputs", faulty_sdk.run(model, load_samples(case / "inputs")))

    return load_samples(_once(f"bare/{case.name}/float", build) / "outputs")


def on_release(case: Path, release: Release) -> list[Sample] | None:
    """None if the SDK refused the model or failed. Its log is kept beside the outputs."""
    # A dot in the name would be taken for a suffix.
    name = f"{release.sdk}-{release.version}-{release.precision}".replace(".", "_").rstrip("-")
    folder = _once(f"bare/{case.name}/{name}", partial(_run, case, release))
    return None if (folder / _FAILED).exists() else load_samples(folder)


def _run(case: Path, release: Release, folder: Path) -> None:
    graph = onnx.load(case / "model.onnx").graph
    job = {
        "sdk": release.sdk,
        "case": str(case),
        "model": str(_model_for(case, release)),
        "inputs": [value.name for value in graph.input],
        "outputs": [value.name for value in graph.output],
        **release.options,
    }
    if release.sdk == "rknn":
        job["torch"] = str(next(tools.environment("torch").glob("lib/*/site-packages")))
    (folder / "job.json").write_text(json.dumps(job))
    command = [_interpreter(release), "-I", Path(__file__).with_name("bare_sdk.py"), folder]
    with (folder / "log.txt").open("w") as log:
        done = subprocess.run(
            command, stdout=log, stderr=log, env=os.environ | tools.QUIET, timeout=_SECONDS, check=False
        )
    if done.returncode:
        (folder / _FAILED).write_text(f"exit code {done.returncode}\n")


def _interpreter(release: Release) -> Path:
    install = [sys.executable, "-m", "sdkdiff", "toolchains", "install", f"{release.sdk}@{release.version}"]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    return next((home_dir() / "envs").glob(f"{release.sdk}-{release.version}-*/bin/python"))


def _model_for(case: Path, release: Release) -> Path:
    if (release.sdk, release.precision) == ("qnn", "int8"):
        return _once(f"bare/{case.name}/qdq", partial(_quantise_for_qualcomm, case)) / "model.onnx"
    return _static(case) if release.sdk in ("rknn", "qnn") else case / "model.onnx"


def _static(case: Path) -> Path:
    def build(folder: Path) -> None:
        model = onnx.load(case / "model.onnx")
        arrays = load_samples(case / "inputs")[0] | in_float(case)[0]
        for value in (*model.graph.input, *model.graph.output):
            kind = value.type.tensor_type.elem_type
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, kind, arrays[value.name].shape))
        del model.graph.value_info[:]
        onnx.save(model, folder / "model.onnx")

    return _once(f"bare/{case.name}/static", build) / "model.onnx"


def _quantise_for_qualcomm(case: Path, folder: Path) -> None:
    """As onnxruntime's guide to the QNN provider does it."""
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

    class Reader(quantization.CalibrationDataReader):
        samples = iter(load_samples(case / "calibration"))

        def get_next(self) -> Sample | None:
            return next(self.samples, None)

    logging.disable(logging.WARNING)
    model, fused = onnx.load(_static(case)), folder / "fused.onnx"
    del model.metadata_props[:]  # The first step fails on any.
    source = fused if qnn_preprocess_model(model, fused) else _static(case)
    quantization.quantize(source, folder / "model.onnx", get_qnn_qdq_config(source, Reader()))
    logging.disable(logging.NOTSET)
