"""Running one case on one toolchain."""

import dataclasses
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from sdkdiff._cases.case import Case
from sdkdiff._core.digest import code_digest, digest
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.numerics import numerics_from_data
from sdkdiff._core.outcome import Failure, NodePlacement, Outcome
from sdkdiff._core.status import Status
from sdkdiff._toolchains import recorded
from sdkdiff._toolchains.deployable import deployable, describe_nodes, describe_outputs, with_inner_shapes
from sdkdiff._toolchains.launch import check_release, start_worker, worker_spec
from sdkdiff._toolchains.pool import WorkerPool
from sdkdiff._toolchains.quantiser import Quantiser
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import Reply, Request, Worker, WorkerSpec

DEFAULT_TIMEOUT = 300.0
_MOST_IDLE_WORKERS = max(48, 12 * (os.cpu_count() or 1))
"""Each thread goes round every toolchain for each case, so with too few every run would start a worker."""


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A toolchain that is installed and has been seen to start."""

    spec: WorkerSpec
    sdk_version: str
    fingerprint: str
    settings_key: str
    options_key: str


class Runner:
    """Owns the workers. Safe to share between threads: each run borrows a worker of its own."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.timeout = timeout
        self._pool = WorkerPool(_MOST_IDLE_WORKERS)
        self._prepared: dict[str, Prepared] = {}
        self._identities: dict[str, str] = {}
        self._quantiser = Quantiser(self.run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def prepare(self, toolchain: Toolchain) -> str:
        """Install and start the toolchain now, and return the version that its SDK reports. Raises SetupError."""
        if recorded.is_recorded(toolchain):
            return recorded.check_folder(toolchain)
        return self._prepare(toolchain).sdk_version

    def identity(self, toolchain: Toolchain) -> str | None:
        """A digest of all that decides its answers, or None when that cannot be known and nothing may be cached."""
        profile = toolchain.profile
        versioned = profile.version or toolchain.options.get("version")
        if recorded.is_recorded(toolchain) or not (profile.cacheable or versioned):
            return None
        if toolchain.name not in self._identities:
            prepared = self._prepare(toolchain)
            code = code_digest("_worker", "_toolchains", "_graph", *["_emulator"] * profile.emulated)
            parts = (
                profile.model_dump_json(),
                toolchain.options,
                sorted(toolchain.pinned),
                prepared.spec.driver_source,
            )
            place = (prepared.sdk_version, prepared.fingerprint, cpu_description())
            self._identities[toolchain.name] = digest(*parts, *place, code)
        return self._identities[toolchain.name]

    def run(self, toolchain: Toolchain, case: Case, *, fresh: bool = False, timeout: float | None = None) -> Outcome:
        """One compile, and one inference per input sample. With `fresh`, in a process that has run nothing else."""
        if recorded.is_recorded(toolchain):
            return recorded.read_outcome(toolchain, case)
        prepared = self._prepare(toolchain)
        body = _request(toolchain, case, by_path=prepared.spec.host.shares_files)
        answer = partial(self._answer, case)
        request = Request(body, toolchain.profile.settings, prepared.settings_key, prepared.options_key, answer)
        with self._pool.borrow(prepared.spec, lambda: start_worker(toolchain, prepared.spec)) as worker:
            reply = worker.run(request, timeout or self.timeout, fresh=fresh)
        return _outcome(toolchain, reply, prepared.sdk_version)

    def _answer(self, case: Case, question: Mapping[str, Any]) -> object:
        if question["ask"] == "nodes":
            return describe_nodes(case.model)
        if question["ask"] == "outputs":
            return describe_outputs(with_inner_shapes(deployable(case.model, case.inputs)))
        if question["ask"] == "deployable":
            model = deployable(case.model, (*case.inputs, *case.calibration))
            return (with_inner_shapes(model) if question["inner_shapes"] else model).to_bytes()
        return self._quantiser.quantise(case, question["options"])

    def _prepare(self, toolchain: Toolchain) -> Prepared:
        if toolchain.name not in self._prepared:
            spec = worker_spec(toolchain)

            def start() -> Worker:
                return start_worker(toolchain, spec)

            with self._pool.borrow(spec, start) as worker:
                check_release(toolchain, worker)
                version = toolchain.version if toolchain.emulated else worker.sdk_version or toolchain.version
            settings_key = digest(toolchain.profile.model_dump_json(include={"settings"}))
            fingerprint = spec.host.fingerprint(worker.libraries)
            self._prepared[toolchain.name] = Prepared(spec, version, fingerprint, settings_key, _options_key(toolchain))
        return self._prepared[toolchain.name]


def _options_key(toolchain: Toolchain) -> str:
    """An SDK may keep an option for the life of its process: Qualcomm's goes on compiling for the last chip named."""
    profile = toolchain.profile
    is_an_sdk = profile.options and not profile.emulated
    return digest(toolchain.options) if is_an_sdk and not profile.isolated else ""


def _request(toolchain: Toolchain, case: Case, *, by_path: bool) -> Mapping[str, Any]:
    source = case.model.source
    return {
        "model": str(source.absolute()) if isinstance(source, Path) and by_path else case.model.to_bytes(),
        "tflite": case.tflite,
        "inputs": [dict(sample) for sample in case.inputs],
        "calibration": [dict(sample) for sample in case.calibration],
        "input_names": case.model.input_names,
        "output_names": case.model.output_names,
        "encodings": {name: dataclasses.asdict(encoding) for name, encoding in case.encodings.items()},
        "options": toolchain.options,
        "vendor_options": toolchain.vendor_options,
        "pinned": sorted(toolchain.pinned),
    }


def _outcome(toolchain: Toolchain, reply: Reply, sdk_version: str) -> Outcome:
    body, failure = reply.body, reply.failure
    if toolchain.emulated and failure and failure.status in (Status.ERROR, Status.CRASH):
        # No erratum raises or crashes, so this is our fault and no finding against the version emulated.
        failure = Failure(Status.BROKEN, failure.stage, f"sdkdiff's emulator failed: {failure.message}", transient=True)
    return Outcome(
        outputs=tuple(body.get("outputs", ())),
        failure=failure,
        numerics=numerics_from_data(body.get("numerics", {}), toolchain.numerics),
        placement={node: NodePlacement(*place) for node, place in body.get("placement", {}).items()},
        facts=tuple(body.get("facts", ())),
        notes=tuple(body.get("notes", ())),
        log=reply.log,
        sdk_version=sdk_version,
        fresh=reply.fresh or toolchain.profile.isolated,
    )
