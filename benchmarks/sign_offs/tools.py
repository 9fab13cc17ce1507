"""Programs that export published weights, or run them. They are large, so each set has an environment apart."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.real_models import _once

QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
"""For every process that the benchmark starts: no telemetry, and one thread."""

_PACKAGES = {
    "torch": ("torch==2.13.0", "transformers", "onnx", "onnx-ir", "onnxruntime-genai==0.18.0"),
    "tensorflow": ("tensorflow-cpu==2.15.1", "tf2onnx==1.16.1", "onnx==1.16.1"),
    "applications": ("rapidocr-onnxruntime==1.4.4", "magika==0.6.2", "onnxruntime==1.22.1"),
}


def run_tool(tools: str, *arguments: str | Path) -> None:
    """Calls Python with these arguments where that set of tools is installed."""
    subprocess.run([environment(tools) / "bin" / "python", *arguments], check=True, env=os.environ | QUIET)


def environment(tools: str) -> Path:
    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        # pip, since it alone reads the settings that lead to a CPU build of torch.
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "-q", *_PACKAGES[tools]], check=True)

    return _once(f"tools-{tools}", install)
