"""What is learnt about a toolchain once, from the first worker that starts for it."""

from dataclasses import dataclass

from sdkdiff._core.digest import digest
from sdkdiff._core.errors import SetupError
from sdkdiff._toolchains.launch import check_release
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import Worker, WorkerSpec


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
