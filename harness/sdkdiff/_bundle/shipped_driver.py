"""The driver that ran B and the job that it was given, as files from which repro.py runs them."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._bundle.disclosure import Disclosure
from sdkdiff._cases.archive import BUNDLE_CASE
from sdkdiff._cases.case import Case
from sdkdiff._core.errors import UsageError
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.forms import with_importer
from sdkdiff._toolchains.hosts import WORKER_DIR, WORKER_ENVIRONMENT
from sdkdiff._toolchains.profile import Install
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import NotSent

DRIVER_FOLDER = "driver"
ARTEFACT_FOLDER = "artefact"
PREPARED_MODEL = "model-for-sdk"
_JOB_FILE = f"{DRIVER_FOLDER}/job.json"
_NOT_IN_THE_JOB_FILE = ("model", "tflite_beside", "inputs", "calibration", "options")
_RELATIVE_IMPORT = re.compile(r"^\s*from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_QUOTED_FILE = re.compile(r"""["']([\w.]+)["']""")


@dataclass(frozen=True)
class ShippedDriver:
    name: str
    model: str
    """The path of the model in the form that the driver takes."""
    options: Mapping[str, object]
    environment: Mapping[str, str]
    install: Install
    """With its release filled in."""
    files: Mapping[str, bytes]

    @property
    def install_lines(self) -> list[str]:
        """What builds the environment in which the fault was seen, as shell commands and comments."""
        install = self.install
        lines = [f"# Python {install.python}"]
        lines += [
            f"# Needs conda-forge's {program.package}, with {program.variable}=PREFIX/{program.folder}"
            for program in install.programs
        ]
        for flags, packages in (((), install.packages), (("--no-deps",), install.packages_without_dependencies)):
            if packages:
                lines.append(shlex.join(["pip", "install", *flags, *packages]))
        return lines


def shipped_driver(runner: Runner, b: Toolchain, public: Disclosure, case: Case, release: str) -> ShippedDriver | None:
    """None unless B's driver is sdkdiff's own, for an SDK that anyone can install. A user's driver is theirs."""
    toolchain = _public_toolchain(b, public, release)
    toolchain = toolchain and with_importer(toolchain, case)
    if toolchain is None or toolchain.profile.install is None or b.runs_deployed_artefact:
        return None
    profile = toolchain.profile
    try:
        request = runner.request(toolchain, case)
    except NotSent:
        return None
    files = _sources(profile.driver, "sequences.py" if case.sequences else "steps.py")
    if b.compiler:
        artefact = runner.compile(b, case)
        if artefact.outcome.failure:
            return None
        files.update((f"{ARTEFACT_FOLDER}/{name}", content) for name, content in sorted(artefact.files.items()))
    suffix = ".tflite" if request["form"] == "tflite" else ".onnx"
    model = f"{BUNDLE_CASE}/model{suffix}"
    if request["model"] not in (case.model.to_bytes(), case.tflite):
        model = PREPARED_MODEL + suffix
        files[model] = request["model"]
    job = {key: value for key, value in request.items() if key not in _NOT_IN_THE_JOB_FILE}
    job["vendor_options"] = {name: toolchain.vendor_spelling(name) for name in profile.options}
    files[_JOB_FILE] = json.dumps({**job, "settings": profile.settings}, indent=1, sort_keys=True).encode()
    return ShippedDriver(
        name=profile.driver,
        model=model,
        options=json.loads(json.dumps(toolchain.options, sort_keys=True)),
        environment={**WORKER_ENVIRONMENT, **profile.environment},
        install=Install.model_validate_json(toolchain.profile.install.model_dump_json().replace("{version}", release)),
        files=files,
    )


def _public_toolchain(b: Toolchain, public: Disclosure, release: str) -> Toolchain | None:
    """The shipped profile, so that nothing comes from the user's but the options that may be shown."""
    name = b.profile.driver
    if name not in catalogue.names():
        return None
    try:
        profile = catalogue.shipped_profile(name, release)
    except UsageError:
        profile = catalogue.shipped_profile(name, None)
    return Toolchain(name, profile, {key: value for key, value in public.options.items() if key in b.pinned})


def _sources(driver: str, loop: str) -> dict[str, bytes]:
    """The driver, the sample loop, and whatever of the worker's they import or name."""
    found: dict[Path, bytes] = {}
    pending = [WORKER_DIR / loop, WORKER_DIR / "drivers" / f"{driver}.py"]
    while pending:
        if (path := pending.pop()) not in found and path.is_file():
            found[path] = path.read_bytes()
            pending += [path.with_name("__init__.py"), *_named_in(path, found[path].decode(errors="replace"))]
    return {f"{DRIVER_FOLDER}/{path.relative_to(WORKER_DIR)}": found[path] for path in sorted(found)}


def _named_in(path: Path, source: str) -> list[Path]:
    named = []
    for dots, module, names in _RELATIVE_IMPORT.findall(source):
        base = path.parents[len(dots) - 1].joinpath(*module.split("."))
        named += [base.with_suffix(".py"), *(base / f"{name}.py" for name in re.findall(r"\w+", names))]
    # Such as a C file that it builds, or a module that it starts as a program.
    for word in (word for word in _QUOTED_FILE.findall(source) if "." in word):
        named += [path.parent / word, WORKER_DIR / word, WORKER_DIR / f"{word.replace('.', '/')}.py"]
    return [each for each in named if each.is_relative_to(WORKER_DIR)]
