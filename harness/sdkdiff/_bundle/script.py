"""repro.py, which needs only numpy and the SDK, and the files that it reads."""

import math
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from sdkdiff._bundle.disclosure import Disclosure
from sdkdiff._bundle.specimen import Specimen
from sdkdiff._cases.archive import BUNDLE_CASE
from sdkdiff._cases.write import write_files
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.status import Status
from sdkdiff._graph.static import static_model
from sdkdiff._reduce.imprint import comparable, difference
from sdkdiff._toolchains.hosts import PythonHost
from sdkdiff._toolchains.launch import worker_spec
from sdkdiff._toolchains.options import OptionValue
from sdkdiff._toolchains.quantiser import Quantiser
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.verdict import Symptom

SCRIPT_FILE = "repro.py"
PREPARED_MODEL = "model-for-sdk.onnx"
_CASE_MODEL = f"{BUNDLE_CASE}/model.onnx"
_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_ORT_REFUSAL = "NOT_IMPLEMENTED|Unsupported model IR version|official support for domain|is under development"
_OPENVINO_REFUSAL = "No conversion rule found|does not support the following ONNX operations"
_QNN_PROVIDER_OPTIONS = (
    "htp_arch",
    "htp_graph_finalization_optimization_mode",
    "offload_graph_io_quantization",
    "soc_model",
    "vtcm_mb",
)
_QNN_BITS = {"int8": 8, "int16": 16}
_FIRST_HTP_WITH_16_BIT_WEIGHTS = "73"
_LARGEST_MARGIN = 1e6
_MARGIN_WITHOUT_A_BUDGET = 4.0
_SECONDS_TO_START = 60
_Options = Mapping[str, OptionValue]


@dataclass(frozen=True)
class Script:
    files: Mapping[str, bytes]
    packages: tuple[str, ...] = ()
    """What to install so that it runs the SDK. Empty if it only compares a file."""


@dataclass(frozen=True)
class _Driver:
    packages: tuple[str, ...]
    values: Mapping[str, Any]
    """For the template."""
    files: Mapping[str, bytes] = field(default_factory=dict)


def running_script(checker: Checker, specimen: Specimen, b: Disclosure) -> Script | None:
    """One that calls the SDK, or None if there is none for B's driver."""
    toolchain = specimen.b.toolchain
    describe = {"onnxruntime": _onnxruntime, "openvino": _openvino, "qnn": _qnn}.get(toolchain.profile.driver)
    if describe is None:
        return None
    driver = describe(checker, specimen, b.options)
    values = {
        "driver": toolchain.profile.driver,
        "needs": ", ".join(["numpy", *(package.partition("==")[0] for package in driver.packages)]),
        "model": PREPARED_MODEL if driver.files else _CASE_MODEL,
        "seconds": f"{checker.settings.timeout:g}",
        **driver.values,
    }
    if specimen.b.status is Status.UNSUPPORTED:
        values["refusal"] = "(?!)"  # Here the refusal is the fault.
    return Script({SCRIPT_FILE: _render(checker, specimen, values), **driver.files}, driver.packages)


def comparing_script(checker: Checker, specimen: Specimen) -> Script:
    return Script({SCRIPT_FILE: _render(checker, specimen, {"driver": "", "model": _CASE_MODEL})})


def exit_code(files: Mapping[str, bytes], toolchain: Toolchain, timeout: float) -> int | None:
    """What the script returns in the toolchain's own interpreter. None if that is in a container."""
    host = worker_spec(toolchain).host
    if not isinstance(host, PythonHost):
        return None
    with tempfile.TemporaryDirectory(prefix="sdkdiff-bundle-") as folder:
        write_files(iter(files.items()), Path(folder))
        environment = {**os.environ, **toolchain.profile.environment}
        command = [str(host.python), *["-E"] * host.built, SCRIPT_FILE]
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, timeout=timeout + _SECONDS_TO_START
            )
        except subprocess.TimeoutExpired:
            return None
    # Python also exits with 1 when the script itself is at fault.
    return 2 if done.returncode == 1 and b"The fault shows." not in done.stdout else done.returncode


def _render(checker: Checker, specimen: Specimen, values: Mapping[str, Any]) -> bytes:
    case, verdict = specimen.case, specimen.b.verdict
    expected = checker.reference.outputs(case)
    output = verdict.output if verdict.output in expected[0] else next(iter(expected[0]))
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["literal"] = ascii
    template = environment.from_string(Path(__file__).with_name("repro.py.j2").read_text())
    return template.render(
        emulated=specimen.b.toolchain.emulated,
        samples=len(case.inputs),
        output=output,
        tolerance=_tolerance(checker, specimen, output),
        checks_type=verdict.symptom is Symptom.TYPE,
        is_text=expected[0][output].dtype.kind in "OUS",
        **values,
    ).encode()


def _tolerance(checker: Checker, specimen: Specimen, output: str) -> str:
    """As source code: the geometric mean of a healthy run's error and the fault's."""

    def error_of(checked: Checked | None) -> float:
        pairs = comparable(checked.outcome.outputs, checker.reference.outputs(specimen.case), output) if checked else []
        return max((float(np.abs(difference(*pair)).max()) for pair in pairs), default=0.0)

    verdict, wrong, healthy = specimen.b.verdict, error_of(specimen.b), error_of(specimen.a)
    if verdict.symptom not in (Symptom.VALUES, Symptom.TASK) or not wrong:
        return "1e300  # The fault is not one of finite values."
    ratio = verdict.budget_ratio if verdict.budget_ratio and verdict.budget_ratio > 1 else _MARGIN_WITHOUT_A_BUDGET
    noise = max(wrong / min(ratio, _LARGEST_MARGIN), healthy if healthy < wrong else 0)
    return f"{math.sqrt(noise * wrong):.3g}  # Above rounding, and below the fault's error of {wrong:.3g}."


def _onnxruntime(checker: Checker, specimen: Specimen, options: _Options) -> _Driver:
    provider = str(options.get("provider", "cpu")).lower().removesuffix("executionprovider")
    values = {**_session_values(options), "provider": "" if provider == "cpu" else f"{provider}executionprovider"}
    files = {} if provider == "cpu" else {PREPARED_MODEL: _deployable(specimen)}
    return _Driver((f"onnxruntime=={specimen.b.outcome.sdk_version}",), values, files)


def _qnn(checker: Checker, specimen: Specimen, options: _Options) -> _Driver:
    values = _session_values(options)
    chosen = {name: str(options[name]) for name in _QNN_PROVIDER_OPTIONS if name in options}
    if options["precision"] == "int16" and "soc_model" not in chosen:
        chosen.setdefault("htp_arch", _FIRST_HTP_WITH_16_BIT_WEIGHTS)
    values.update(provider="", on_dsp=options["runtime"] == "dsp", provider_options=chosen | values["provider_options"])
    if not values["on_dsp"]:
        values["session_config"]["session.disable_quant_qdq"] = "1"
    model, bits = _deployable(specimen), _QNN_BITS.get(str(options["precision"]))
    operators = [node.op_type for node in specimen.case.model.index.nodes]
    if bits and not any("uantize" in name or name.startswith("QLinear") for name in operators):
        recipe = {"bits": bits, "per_channel": bool(options["per_channel"]), "widen": options.get("tensors_16bit", ())}
        model = Quantiser(checker.runner.run).quantise(specimen.case, recipe).get("model", model)
    install = specimen.b.toolchain.profile.install
    version = specimen.b.outcome.sdk_version
    packages = [
        name.replace("{version}", version) for name in (install.packages_without_dependencies if install else ())
    ]
    return _Driver(tuple(packages), values, {PREPARED_MODEL: model})


def _openvino(checker: Checker, specimen: Specimen, options: _Options) -> _Driver:
    properties = {"INFERENCE_PRECISION_HINT": "f16" if options["precision"] == "float16" else "f32"}
    values = {
        "device": options.get("device", "CPU"),
        "properties": properties | _key_values(options, "properties"),
        "inputs": specimen.case.model.input_names,
        "outputs": specimen.case.model.output_names,
        "refusal": _OPENVINO_REFUSAL,
    }
    return _Driver((f"openvino=={specimen.b.outcome.sdk_version}",), values)


def _session_values(options: _Options) -> dict[str, Any]:
    disabled = options.get("disabled_optimizers")
    return {
        "level": f"ORT_{_LEVELS[str(options.get('optimization', 'all'))]}",
        "disabled": list(disabled) if isinstance(disabled, tuple) else [],
        "session_config": _key_values(options, "session_config"),
        "provider_options": _key_values(options, "provider_options"),
        "refusal": _ORT_REFUSAL,
    }


def _key_values(options: _Options, name: str) -> dict[str, str]:
    items = options.get(name)
    pairs = [item.partition("=") for item in items] if isinstance(items, tuple) else []
    return {key.strip(): value.strip() for key, _, value in pairs}


def _deployable(specimen: Specimen) -> bytes:
    case = specimen.case
    return static_model(case.model, (*case.inputs, *case.calibration)).to_bytes()
