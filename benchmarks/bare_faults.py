"""Whether a fault shows with no sdkdiff between the model and the SDK. The truth is ONNX's own reference."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
from onnx.reference import ReferenceEvaluator

from benchmarks import faulty_sdk
from benchmarks.sign_offs import tools
from benchmarks.sign_offs.samples import load_samples, save_samples
from sdkdiff._cases.case import Case
from sdkdiff._core.paths import home_dir
from sdkdiff._toolchains.toolchain import Toolchain

_WRONG = {"int8": 0.1, "": 0.01}
"""As a share of an output's largest value: 25 steps of a quantised one, and 10 roundings of float16."""
_SECONDS = 40
_FIRST_COMPLETE_OPSET = 19
"""Before it, ONNX's reference has no DequantizeLinear."""


def on_the_bare_sdk(case: Case, toolchain: Toolchain) -> str:
    """How it fails; empty if it does not. The toolchain must be installed."""
    model = onnx.load_from_string(case.model.to_bytes())
    expected = _agreed_outputs(model, case)
    if expected is None:
        return ""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            done = _run(folder, model, case, toolchain)
        except subprocess.TimeoutExpired:
            return f"no answer in {_SECONDS} s"
        if done.returncode:
            last = [line for line in done.stdout.splitlines() if "Error" in line or "xception" in line][-1:]
            return ": ".join([f"exit code {done.returncode}", *(line.strip()[:160] for line in last)])
        outputs = load_samples(folder)
    worst = 0.0
    for got, wanted in zip(outputs, expected, strict=True):
        for name, right in wanted.items():
            if got[name].shape != right.shape:
                return f"shape {list(got[name].shape)} for {list(right.shape)}"
            errors = np.nan_to_num(np.abs(got[name].astype(float) - right), nan=np.inf, posinf=np.inf)
            worst = max(worst, errors.max(initial=0) / (np.abs(right.astype(float)).max(initial=0) or 1))
    return f"{worst:.0%} off" if worst > _WRONG.get(str(toolchain.options.get("precision")), _WRONG[""]) else ""


def _agreed_outputs(model: onnx.ModelProto, case: Case) -> list[faulty_sdk.Sample] | None:
    """None if the model is not valid, or if ONNX's reference and onnxruntime differ."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return None
    expected = faulty_sdk.run(model, [dict(sample) for sample in case.inputs])
    is_old = model.opset_import[0].version < _FIRST_COMPLETE_OPSET
    evaluator = ReferenceEvaluator(
        onnx.version_converter.convert_version(model, _FIRST_COMPLETE_OPSET) if is_old else model
    )
    for sample, wanted in zip(case.inputs, expected, strict=True):
        for got, right in zip(evaluator.run(list(wanted), dict(sample)), wanted.values(), strict=True):
            if got.shape != right.shape or not np.allclose(got, right, rtol=2e-3, atol=2e-3):
                return None
    return expected


def _run(folder: Path, model: onnx.ModelProto, case: Case, toolchain: Toolchain) -> "subprocess.CompletedProcess[str]":
    sdk, _, release = toolchain.base.partition("@")
    if sdk != "openvino":  # The others compile for one size.
        for value in model.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, case.inputs[0][value.name].shape, strict=True):
                dim.dim_value = size
    onnx.save(model, folder / "model.onnx")
    save_samples(folder / "inputs", case.inputs)
    save_samples(folder / "calibration", case.calibration or case.inputs)
    job = {"sdk": sdk, "case": ".", "model": "model.onnx", "inputs": list(case.model.input_names)}
    job |= {
        "outputs": list(case.model.output_names),
        **({"soc_model": "57"} if (sdk, toolchain.options.get("precision")) == ("qnn", "float16") else {}),
        **{name: str(value) for name, value in toolchain.options.items() if name in ("precision", "soc_model")},
    }
    if sdk == "rknn":
        job["torch"] = str(next(tools.environment("torch").glob("lib/*/site-packages")))
    (folder / "job.json").write_text(json.dumps(job))
    environments = home_dir() / "envs"
    variables = {**os.environ, **tools.QUIET, **toolchain.profile.environment}
    if sdk == "nncase":
        variables["DOTNET_ROOT"] = str(next(environments.glob("dotnet-runtime-*/lib/dotnet")))
    python = next(environments.glob(f"{sdk}-{release}-*/bin/python"))
    command = [python, "-I", Path(__file__).with_name("bare_compilers.py"), folder]
    return subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=variables,
        timeout=_SECONDS,
        check=False,
    )
