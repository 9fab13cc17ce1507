"""Arm's Vela, which compiles a quantised TFLite model for an Ethos-U and runs nothing."""

import csv
import glob
import os
import re
import sys
from typing import Any, Dict, List

from ethosu.vela.tflite import Model  # type: ignore[import-not-found]

from ..job import Job
from . import _npu

_FLAGS = ("accelerator_config", "optimise", "config", "system_config", "memory_mode", "arena_cache_size")
_NPU_OPERATOR = b"ethos-u"
_REFUSAL = re.compile(r"not support|unsupport", re.IGNORECASE)
_USAGE_ERROR = re.compile(
    r"(?:^\S+: error: |Error: (?=Incorrect argument to CLI option|Invalid configuration of"
    r"|Reading input file '(?![^']*model\.tflite')))(.*)",
    re.MULTILINE,
)


def version(settings: Dict[str, Any]) -> str:
    return _npu.installed_version("ethos-u-vela")


def compile(job: Job) -> str:
    source = os.path.join(job.folder, "model.tflite")
    with open(source, "wb") as file:
        file.write(job.model_bytes())
    flags = ["--{}={}".format(name.replace("_", "-"), job.options[name]) for name in _FLAGS if name in job.options]
    command = [sys.executable, "-m", "ethosu.vela", source, "--output-dir", job.folder, *flags, *job.words("arguments")]
    code, printed = job.capture(command)
    compiled = os.path.join(job.folder, "model_vela.tflite")
    if code or not os.path.exists(compiled):
        for mistake in _USAGE_ERROR.findall(printed):
            job.give_up("Vela does not take its options: " + mistake.rstrip("'\""))
        reason = (printed.strip().splitlines() or ["vela exited with {}".format(code)])[-1]
        (job.refuse if _REFUSAL.search(reason) else job.fail)(reason)
    with open(compiled, "rb") as file:
        on_cpu = set(_operators(file.read()))
    # A converter can give an ONNX node's name to the Transpose after it, which must not count for that node's work.
    label = "{}" if job.is_tflite else "{} (.tflite)"
    cores = {name: "CPU" if name in on_cpu else "NPU" for name in _operators(job.model_bytes())}
    job.placement = {label.format(name): (core, "") for name, core in cores.items()}
    _read_estimates(job)
    os.replace(compiled, os.path.join(job.artefact_folder, os.path.basename(compiled)))
    return job.artefact_folder


def _operators(flatbuffer: bytes) -> List[str]:
    """Each by the name of its first output, which Vela keeps. Those that stand for a run on the NPU are left out."""
    model = Model.Model.GetRootAsModel(bytearray(flatbuffer), 0)
    names = []
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            if operator.OutputsLength() and model.OperatorCodes(operator.OpcodeIndex()).CustomCode() != _NPU_OPERATOR:
                names.append((graph.Tensors(operator.Outputs(0)).Name() or b"").decode("utf-8", "replace"))
    return names


def _read_estimates(job: Job) -> None:
    """They cover the NPU's operators alone."""
    for path in glob.glob(os.path.join(glob.escape(job.folder), "model_summary_*.csv")):
        with open(path, newline="") as file:
            summary = next(csv.DictReader(file))
        job.estimates["cycles"] = float(summary["cycles_total"])
        job.estimates["latency_seconds"] = float(summary["inference_time"])
        job.estimates["memory_bytes"] = _working_memory(summary)


def _working_memory(summary: Dict[str, str]) -> int:
    """The SRAM, and any DRAM that holds feature maps. Weights count in the size, and here would hide a rise."""
    used = float(summary["sram_memory_used"]) * 1024
    if summary["feature_map_storage_area"] == "DRAM":
        weights = float(summary["total_npu_encoded_weights"]) if summary["weights_storage_area"] == "DRAM" else 0
        used += max(float(summary["dram_memory_used"]) * 1024 - weights, 0)
    return round(used)
