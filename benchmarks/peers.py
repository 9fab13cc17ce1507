"""Other tools to measure against, each in an environment of its own under SDKDIFF_HOME."""

import subprocess
from importlib.metadata import version
from pathlib import Path

from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.profile import Install, Profile

POLYGRAPHY_VERSION = "0.53.6"


def polygraphy_python(onnxruntime: str | None = None) -> Path:
    """An interpreter that has Polygraphy and that release of onnxruntime (default: ours). Installed on first use."""
    shared = [f"{name}=={version(name)}" for name in ("onnx", "ml-dtypes")]
    shared.append(f"onnxruntime=={onnxruntime or version('onnxruntime')}")
    install = Install(packages=("polygraphy=={version}", "onnx-graphsurgeon", *shared))
    environment = Environment.of(Profile(name="polygraphy", version=POLYGRAPHY_VERSION, driver="", install=install))
    return environment.ensure(lambda python: subprocess.run([python, "-c", "import polygraphy"], check=True))


def polygraphy_command() -> list[str]:
    python = polygraphy_python()
    return [str(python), str(python.with_name("polygraphy"))]
