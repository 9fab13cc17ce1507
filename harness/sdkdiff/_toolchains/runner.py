"""Running one case on one toolchain."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, Self

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest
from sdkdiff._core.numerics import numerics_from_data
from sdkdiff._core.outcome import Failure, NodePlacement, Outcome
from sdkdiff._core.status import Status
from sdkdiff._toolchains import recorded
from sdkdiff._toolchains.artefacts import Artefact, read_deployed
from sdkdiff._toolchains.forms import request_for, with_importer
from sdkdiff._toolchains.held import Held
from sdkdiff._toolchains.identity import identity_of, may_be_cached, remembered
from sdkdiff._toolchains.launch import Prepared, examine, start_worker, worker_spec
from sdkdiff._toolchains.pool import WorkerPool
from sdkdiff._toolchains.quantiser import Quantiser
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import NotSent, Reply, Request, Worker
from sdkdiff._worker.job import REPORTED

DEFAULT_TIMEOUT = 300.0
_MOST_IDLE_WORKERS = max(48, 12 * (os.cpu_count() or 1))
"""Each thread goes round every toolchain for each case, so with too few every run would start a worker."""


@dataclasses.dataclass(frozen=True)
class _Sent:
    """A job's reply, with its worker while that is still borrowed. There is none if the job ended before it."""

    reply: Reply
    worker: Worker | None = None
    request: Request | None = None


class Runner:
    """Owns the workers. Safe to share between threads: each run borrows a worker of its own."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT, cache: Cache | None = None) -> None:
        """`cache` keeps what starting an SDK showed, and the artefacts that one release compiles for another."""
        self.timeout = timeout
        self._quantiser = Quantiser(self.run)
        self._cache = cache or Cache(None)
        self._pool = WorkerPool(_MOST_IDLE_WORKERS)
        self._prepared: dict[str, Prepared] = {}
        self._identities: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def check_open(self) -> None:
        """Raises PoolClosed."""
        self._pool.check_open()

    def prepare(self, toolchain: Toolchain) -> str:
        """Install the toolchain, see that it starts, and return the version that its SDK reports. Raises SetupError."""
        if recorded.is_recorded(toolchain):
            return recorded.check_folder(toolchain)
        if toolchain.compiler:
            self._prepare(toolchain.compiler)
        return self._prepare(toolchain).sdk_version

    def identity(self, toolchain: Toolchain) -> str | None:
        """A digest of all that decides its answers, or None when that cannot be known and nothing may be cached."""
        if toolchain.key not in self._identities:
            parts = [toolchain, *filter(None, [toolchain.compiler])]
            known = [identity_of(part, self._prepare(part)) if may_be_cached(part) else None for part in parts]
            self._identities[toolchain.key] = digest(known) if all(known) else None
        return self._identities[toolchain.key]

    def run(self, toolchain: Toolchain, case: Case, *, fresh: bool = False, timeout: float | None = None) -> Outcome:
        """One compile, and one inference per input sample. With `fresh`, in a process that has run nothing else."""
        if recorded.is_recorded(toolchain):
            return recorded.read_outcome(toolchain, case)
        with self._job(toolchain, case, {}, fresh=fresh, timeout=timeout) as sent:
            outcome = self._outcome(toolchain, sent.reply)
        case.model.check_files()
        return outcome

    def sessions(self, toolchain: Toolchain, case: Case, count: int) -> list[Outcome]:
        """The same job `count` times in one new process, or fewer if that dies or the job cannot be sent."""
        if recorded.is_recorded(toolchain):
            return [self.run(toolchain, case)]
        with self._job(toolchain, case, {}, fresh=True) as sent:
            replies = [sent.reply]
            while len(replies) < count and sent.request and sent.worker and sent.worker.alive:
                replies.append(sent.worker.run_again(sent.request, self.timeout))
        return [self._outcome(toolchain, reply) for reply in replies]

    def retire(self, toolchain: Toolchain) -> None:
        """No process that has run this toolchain is given another job."""
        for installed in (toolchain, *map(toolchain.with_importer, toolchain.profile.importers)):
            if prepared := self._prepared.get(installed.key):
                self._pool.retire(prepared.spec)

    def compile(self, toolchain: Toolchain, case: Case, *, fresh: bool = False) -> Artefact:
        """The files that `run` would load. With `fresh` they are not taken from the cache.

        There are none if the driver has no step that compiles.
        """
        if toolchain.runs_deployed_artefact:
            try:
                return Artefact(read_deployed(toolchain, case), {}, Outcome())
            except NotSent as ended:
                return Artefact({}, {}, Outcome(failure=ended.failure))
        compiler = toolchain.compiler or toolchain
        if recorded.is_recorded(compiler) or "compile" not in self._prepare(compiler).steps:
            return Artefact({}, {}, Outcome())
        identity = self.identity(compiler) if self._cache.enabled else None
        key = identity and digest("artefact", identity, case.run_digest)
        if key and not fresh and (stored := self._cache.get(key)):
            reply = Reply(stored["body"], None, stored["log"], fresh=False)
        else:
            with self._job(compiler, case, {"exports": True}, fresh=fresh) as sent:
                reply = sent.reply
            if key and not reply.failure:
                self._cache.put(key, {"body": reply.body, "log": reply.log})
        report = {name: reply.body[name] for name in REPORTED if name in reply.body}
        return Artefact(reply.body.get("artefact", {}), report, self._outcome(compiler, reply))

    def request(self, toolchain: Toolchain, case: Case, *, by_path: bool = False) -> dict[str, Any]:
        """What its worker is sent. Raises NotSent."""
        return request_for(toolchain, case, self._quantiser, self.compile, by_path=by_path)

    def hold(self, toolchain: Toolchain, case: Case, *, new_worker: bool = False) -> AbstractContextManager[Held]:
        """Like a fresh `run`, but the model stays loaded until the block ends, to be measured.

        Forks of one worker share its memory layout, and so its luck. With `new_worker` it has its own.
        """
        return self._held(toolchain, case, {"hold": True}, None, new_worker)

    def stream(self, toolchain: Toolchain, case: Case, timeout: float) -> AbstractContextManager[Held]:
        """The same, to run more samples."""
        return self._held(toolchain, case, {"streams": True}, timeout, False)

    def takes_batches(self, toolchain: Toolchain) -> bool:
        """Its driver is handed all the samples at once, and not one at a time."""
        return "load" not in self._prepare(toolchain).steps

    @contextlib.contextmanager
    def _held(
        self, toolchain: Toolchain, case: Case, task: Mapping[str, Any], timeout: float | None, new_worker: bool
    ) -> Iterator[Held]:
        with self._job(toolchain, case, task, fresh=True, timeout=timeout, new_worker=new_worker) as sent:
            worker = sent.worker if sent.reply.body.get("held") else None
            held = Held(sent.reply, functools.partial(self._outcome, toolchain), worker, self.timeout)
            try:
                case.model.check_files()
                yield held
            except KeyboardInterrupt:
                if worker:
                    worker.interrupt()  # It may be in the middle of a batch, for another thread.
                raise
            except BaseException:
                held.release()
                raise
            held.release()

    @contextlib.contextmanager
    def _job(
        self,
        toolchain: Toolchain,
        case: Case,
        task: Mapping[str, Any],
        *,
        fresh: bool,
        timeout: float | None = None,
        new_worker: bool = False,
    ) -> Iterator[_Sent]:
        toolchain = with_importer(toolchain, case)
        prepared = self._prepare(toolchain)
        compiled = None
        if toolchain.compiler or toolchain.runs_deployed_artefact:
            artefact = self.compile(toolchain, case, fresh=fresh)
            compiled = artefact.outcome
            if failure := compiled.failure:
                by = f"{toolchain.compiler.base}, which compiles it: " if toolchain.compiler else ""
                failure = dataclasses.replace(failure, message=by + failure.message)
                yield _Sent(Reply({}, failure, compiled.log, compiled.fresh))
                return
            task = {**task, "artefact": artefact.files, "report": artefact.report}
        try:
            body = self.request(toolchain, case, by_path=prepared.spec.host.shares_files)
        except NotSent as ended:
            yield _Sent(Reply({}, ended.failure, "", fresh=True))
            return
        request = Request({**body, **task}, toolchain.profile.settings, prepared.settings_key, prepared.options_key)
        spec = prepared.spec
        if "hold" in task:  # What is measured runs as it does for the user, with its inputs in memory.
            spec = dataclasses.replace(spec, huge_pages=False)
        elif spec.host.shares_files:
            request = request.through_files(case.expected)
        with self._pool.borrow(spec, functools.partial(start_worker, toolchain, spec), new=new_worker) as worker:
            reply = worker.run(request, timeout or self.timeout, fresh=fresh)
            if compiled:
                reply = Reply(reply.body, reply.failure, compiled.log + reply.log, compiled.fresh and reply.fresh)
            yield _Sent(reply, worker, request)

    def _outcome(self, toolchain: Toolchain, reply: Reply) -> Outcome:
        return outcome_of(reply, toolchain, self._prepare(toolchain).sdk_version)

    def _prepare(self, toolchain: Toolchain) -> Prepared:
        if toolchain.key not in self._prepared:
            spec = worker_spec(toolchain)

            def started() -> Prepared:
                with self._pool.borrow(spec, lambda: start_worker(toolchain, spec)) as worker:
                    return examine(toolchain, worker, self.timeout)

            self._prepared[toolchain.key] = remembered(self._cache, toolchain, spec, started)
        return self._prepared[toolchain.key]


def outcome_of(reply: Reply, toolchain: Toolchain, sdk_version: str) -> Outcome:
    body, failure = reply.body, reply.failure
    if toolchain.emulated and failure and failure.status in (Status.ERROR, Status.CRASH):
        # No erratum raises or crashes, so this is our fault and no finding against the version emulated.
        failure = Failure(Status.BROKEN, failure.stage, f"sdkdiff's emulator failed: {failure.message}", transient=True)
    try:
        numerics = numerics_from_data(body.get("numerics", {}), toolchain.numerics)
    except (TypeError, ValueError) as error:
        numerics = toolchain.numerics
        failure = Failure(Status.BROKEN, "run", f"the driver's job.numerics: {error}", transient=True)
    return Outcome(
        outputs=() if failure else tuple(body.get("outputs", ())),
        failure=failure,
        numerics=numerics,
        placement={node: NodePlacement(*place) for node, place in body.get("placement", {}).items()},
        facts=tuple(body.get("facts", ())),
        notes=(*body.get("notes", ()), *_unknown_options(toolchain)),
        log=reply.log,
        sdk_version=sdk_version,
        fresh=reply.fresh or toolchain.profile.isolated,
        estimates=body.get("estimates", {}),
        passes=tuple(body.get("passes", ())),
        widened=tuple(body.get("widened", ())),
        widened_as=tuple(body.get("widened_as", ())),
        compile_only=toolchain.profile.compile_only,
    )


def _unknown_options(toolchain: Toolchain) -> list[str]:
    return [
        f"warning: {name} is not an option that sdkdiff knows for this version. "
        "It was passed on as typed, and the SDK may ignore it"
        for name in toolchain.pinned
        if toolchain.profile.open_options == "warn" and name not in toolchain.profile.options
    ]
