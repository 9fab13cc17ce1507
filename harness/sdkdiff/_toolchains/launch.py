"""From a toolchain to a worker that can run it: choosing its host, installing its SDK, and seeing that it starts."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._core.digest import digest
from sdkdiff._core.errors import SetupError, suggest
from sdkdiff._core.textfiles import read_text
from sdkdiff._toolchains import packages
from sdkdiff._toolchains.catalogue import parse_version
from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.hosts import WORKER_DIR, Host, PythonHost
from sdkdiff._toolchains.toolchain import Toolchain, names_one_release
from sdkdiff._toolchains.worker import Worker, WorkerSpec

_SHARE_OF_MEMORY = 0.5
_EMULATOR_DRIVER = "emulator"


def worker_spec(toolchain: Toolchain) -> WorkerSpec:
    """Raises SetupError."""
    if "image" in toolchain.options:
        return _spec_on(toolchain, _container_host(toolchain))
    if "python" in toolchain.options:
        return _spec_on(toolchain, PythonHost(_find_python(toolchain)))
    if environment := Environment.of(toolchain.profile, toolchain.pinned):
        variables = environment.variables()
        python = environment.ensure(lambda python: _prove(toolchain, python, variables))
        return _spec_on(toolchain, PythonHost(python, built=True), **variables)
    return _spec_on(toolchain, PythonHost(Path(sys.executable)))


def start_worker(toolchain: Toolchain, spec: WorkerSpec) -> Worker:
    return Worker(spec, toolchain.name, toolchain.profile.settings)


def check_release(toolchain: Toolchain, worker: Worker) -> None:
    """Raises SetupError unless the worker has shown, from inside, that it holds the release asked for."""
    own_host = "python" in toolchain.options or "image" in toolchain.options
    promised = toolchain.profile.install and (not own_host or names_one_release(toolchain.name))
    found, wanted = parse_version(worker.sdk_version), parse_version(toolchain.version)
    if promised and found and wanted and parse_version(found.base_version) != parse_version(wanted.base_version):
        raise SetupError(
            f"{toolchain.name}: its environment holds version {worker.sdk_version}, not {toolchain.version}. "
            + ("Leave the version out." if own_host else "Run `sdkdiff toolchains remove` on it and try again.")
        )


def _prove(toolchain: Toolchain, python: Path, variables: dict[str, str]) -> None:
    worker = start_worker(toolchain, _spec_on(toolchain, PythonHost(python, built=True), **variables))
    worker.stop()
    check_release(toolchain, worker)


def _spec_on(toolchain: Toolchain, host: Host, /, **variables: str) -> WorkerSpec:
    profile = toolchain.profile
    megabytes = toolchain.options.get("memory_mb")
    machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return WorkerSpec(
        host=host,
        driver=profile.driver,
        driver_source=_driver_source(toolchain),
        driver_package=tuple(packages.files_beside(profile.driver).items()),
        environment=tuple(sorted({**variables, **profile.environment}.items())),
        memory_limit=megabytes << 20 if isinstance(megabytes, int) else int(machine_bytes * _SHARE_OF_MEMORY),
    )


def _driver_source(toolchain: Toolchain) -> str | None:
    driver = toolchain.profile.driver
    if driver.endswith(".py"):
        return read_text(Path(driver))
    if driver == _EMULATOR_DRIVER:
        # Unlike a real SDK's driver, it is part of sdkdiff proper and runs in our own interpreter.
        return "from sdkdiff._emulator.driver import *"
    if not (WORKER_DIR / "drivers" / f"{driver}.py").is_file():
        built_in = sorted(path.stem for path in (WORKER_DIR / "drivers").glob("[!_]*.py"))
        raise SetupError(f"{toolchain.name}: no driver is called {driver!r}. {suggest(driver, built_in)}")
    return None


def _container_host(toolchain: Toolchain) -> Host:
    from sdkdiff._toolchains.containers import ContainerHost

    if toolchain.emulated:
        raise SetupError(f"{toolchain.base} is emulated by sdkdiff itself, so it takes no image=.")
    listed = toolchain.options.get("mounts", ())
    mounts = tuple(Path(path).expanduser().absolute() for path in listed) if isinstance(listed, tuple) else ()
    if missing := [path for path in mounts if not path.exists()]:
        raise SetupError(f"{toolchain.base}: mounts={missing[0]} does not exist.")
    return ContainerHost.of(str(toolchain.options["image"]), str(toolchain.options.get("python", "python3")), mounts)


def _find_python(toolchain: Toolchain) -> Path:
    given = Path(str(toolchain.options["python"])).expanduser()
    found = shutil.which(given / "bin" / "python" if given.is_dir() else str(toolchain.options["python"]))
    found = found or shutil.which(given)
    if found is None:
        raise SetupError(f"{toolchain.base}: python={given} is not an interpreter or a virtual environment.")
    return Path(found).absolute()


@dataclass(frozen=True)
class Prepared:
    """A toolchain that is installed and has been seen to start."""

    spec: WorkerSpec
    sdk_version: str
    steps: tuple[str, ...]
    """The functions that its driver has."""
    tools: str | None
    """A fingerprint of the tools that its options point to. Empty if that is unknown, and None if it has none."""
    loaded_files: tuple[str, ...]
    settings_key: str
    options_key: str


def examine(toolchain: Toolchain, worker: Worker, timeout: float) -> Prepared:
    """Raises SetupError."""
    check_release(toolchain, worker)
    _check_steps(toolchain, worker)
    found, tools = _identify(toolchain, worker, timeout)
    return Prepared(
        spec=worker.spec,
        sdk_version=toolchain.version if toolchain.emulated else found or toolchain.version,
        steps=tuple(worker.steps),
        tools=tools,
        loaded_files=tuple(worker.loaded_files),
        settings_key=digest(toolchain.profile.model_dump_json(include={"settings"})),
        options_key=_options_key(toolchain),
    )


def _check_steps(toolchain: Toolchain, worker: Worker) -> None:
    """Raises SetupError unless the driver can do what its profile and options promise."""
    profile = toolchain.profile
    if (worker.steps == ["compile"]) != profile.compile_only:
        raise SetupError(
            f"{toolchain.base}: a driver with compile(job) alone needs compile_only = true in its profile, "
            "and any other must not have it."
        )
    if "compile" not in worker.steps and (toolchain.compiler or toolchain.runs_deployed_artefact):
        raise SetupError(f"{toolchain.base}: its driver has no compile(job), so it takes no compiled_by= or artefact=.")


def _identify(toolchain: Toolchain, worker: Worker, timeout: float) -> tuple[str, str | None]:
    """The SDK's version, and a fingerprint of any tools that its driver finds by an option. Raises SetupError."""
    if not worker.identifies:
        return worker.sdk_version, None
    reply = worker.tell({"identify": toolchain.options}, timeout)
    if reply.failure:
        raise SetupError(f"{toolchain.name} cannot start: {reply.failure.message.rstrip('.')}.")
    return reply.body["version"] or worker.sdk_version, reply.body["fingerprint"]


def _options_key(toolchain: Toolchain) -> str:
    """An SDK may keep an option for the life of its process: Qualcomm's goes on compiling for the last chip named."""
    profile = toolchain.profile
    is_an_sdk = profile.options and not profile.emulated
    return digest(toolchain.options) if is_an_sdk and not profile.isolated else ""
