"""The verdict's own workers, and what identifies their answers in the cache."""

import functools
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path

from sdkdiff._core.digest import code_digest, digest
from sdkdiff._core.machine import cpu_description
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.options import Form, OptionValue
from sdkdiff._toolchains.profile import Profile
from sdkdiff._toolchains.toolchain import Toolchain

NO_MODEL = Model(b"")
"""For a job that needs only samples."""


def own_toolchain(name: str, driver: str, options: Mapping[str, OptionValue], form: Form = "onnx") -> Toolchain:
    """A driver file of this package, run by sdkdiff's own interpreter."""
    return Toolchain(
        name, Profile(name=name, driver=str(Path(__file__).parent / driver), form=form, reads_nodes=False), options
    )


@functools.cache
def identity() -> str:
    """Known without starting a worker, so that a run that finds everything cached starts none."""
    versions = [importlib.metadata.version(package) for package in ("onnx", "onnxruntime")]
    return digest(versions, code_digest("_verdict", "_graph"), cpu_description())
