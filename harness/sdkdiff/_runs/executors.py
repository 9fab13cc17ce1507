"""Where work is done: threads of this process, each driving worker processes, or a Dask cluster."""

import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Protocol, TypeVar, cast

from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.costs.records import CostComparison
from sdkdiff._core.errors import SetupError, UsageError
from sdkdiff._core.progress import stopped_by
from sdkdiff._runs.decision import steps_of
from sdkdiff._runs.details import DetailWork
from sdkdiff._runs.measuring import CostWork
from sdkdiff._runs.records import CaseRecord, Detail
from sdkdiff._runs.work import CaseDone, CaseWork, not_judged
from sdkdiff._toolchains.pool import PoolClosed

Result = TypeVar("Result")
_TASKS_PER_THREAD = 4
_CONNECT_SECONDS = 20
_SHORTEST_WAIT_SECONDS = 0.001
_WAIT_FOR_WORKER_SECONDS = 120


class Executor(Protocol):
    @property
    def remote(self) -> bool:
        """Tasks are pickled, and cannot read this machine's files."""

    def results(self, tasks: Iterable[Callable[[Checker], Result]]) -> Iterator[Result]:
        """In any order. `tasks` is drawn on only as there is room, so memory stays flat.

        Raises PoolClosed at the time limit.
        """

    def close(self) -> None: ...


class LocalExecutor:
    remote = False

    def __init__(self, settings: Settings) -> None:
        self._checker = Checker(settings)
        jobs = self._checker.cores.count
        self._threads = ThreadPoolExecutor(jobs)
        self._room = jobs * _TASKS_PER_THREAD

    def results(self, tasks: Iterable[Callable[[Checker], Result]]) -> Iterator[Result]:
        submitted = map(self._submit, tasks)
        pending = set(itertools.islice(submitted, self._room))
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            pending.update(itertools.islice(submitted, len(done)))
            yield from (future.result() for future in sorted(done, key=lambda future: bool(future.exception())))

    def _submit(self, task: Callable[[Checker], Result]) -> Future[Result]:
        self._checker.cores.claim()
        return self._threads.submit(self._carry_out, task)

    def _carry_out(self, task: Callable[[Checker], Result]) -> Result:
        try:
            with stopped_by(self._checker.runner.check_open):
                return task(self._checker)
        finally:
            self._checker.cores.claim(-1)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._checker.close()  # Wakes the threads that wait on workers.
        self._threads.shutdown()


class DaskExecutor:
    """Dask does the scheduling, and reruns the work of a worker that it loses."""

    remote = True

    def __init__(self, settings: Settings, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise UsageError("--scheduler needs Dask. Install sdkdiff with its `dask` extra.") from error
        self._distributed: Any = distributed
        self._settings = dataclasses.replace(settings, jobs=1, time_limit=None)  # Dask has the cores, and we the clock.
        self._deadline = settings.time_limit and time.monotonic() + settings.time_limit
        try:
            self._client = self._distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"--scheduler {address}: no Dask scheduler answers there ({error}).") from error
        try:
            self._client.wait_for_workers(1, timeout=_WAIT_FOR_WORKER_SECONDS)
        except TimeoutError as error:
            self._client.close()
            raise UsageError(
                f"--scheduler {address}: the cluster has no workers. Start some with `dask worker`."
            ) from error

    def results(self, tasks: Iterable[Callable[[Checker], Result]]) -> Iterator[Result]:
        suspects: list[Callable[[Checker], Result]] = []
        yield from self._results(tasks, suspects)
        # Dask blames every task that a dying worker held, so each is tried once more with no neighbours.
        for task in suspects:
            guilty: list[Callable[[Checker], Result]] = []
            yield from self._results([task], guilty)
            if guilty:
                yield cast(Result, _lost_result(task, "every Dask worker that ran it died, perhaps for lack of memory"))

    def _results(
        self, tasks: Iterable[Callable[[Checker], Result]], killed: list[Callable[[Checker], Result]]
    ) -> Iterator[Result]:
        """The tasks that Dask gives up on are added to `killed`."""
        client = self._client
        submitted = (
            (client.submit(_run_on_cluster, client.id, self._settings, task, pure=False), task) for task in tasks
        )
        room = max(sum(client.nthreads().values()), 1) * _TASKS_PER_THREAD
        pending = dict(itertools.islice(submitted, room))
        while pending:
            left = self._deadline and max(self._deadline - time.monotonic(), _SHORTEST_WAIT_SECONDS)
            try:
                with client.as_current():
                    done, _ = self._distributed.wait(list(pending), left, return_when="FIRST_COMPLETED")
            except TimeoutError:
                raise PoolClosed from None
            pending.update(itertools.islice(submitted, len(done)))
            for future in done:
                task = pending.pop(future)
                try:
                    yield future.result()
                except self._distributed.KilledWorker:
                    killed.append(task)

    def close(self) -> None:
        try:
            self._client.run(_close_on_cluster, self._client.id, on_error="ignore")
        finally:
            self._client.close()


def executor_for(settings: Settings, scheduler: str | None = None) -> Executor:
    return DaskExecutor(settings, scheduler) if scheduler else LocalExecutor(settings)


_cluster_checkers: dict[str, Checker] = {}
_cluster_lock = threading.Lock()


def _run_on_cluster(run_id: str, settings: Settings, task: Callable[[Checker], Result]) -> Result:
    with _cluster_lock:
        if run_id not in _cluster_checkers:
            _cluster_checkers[run_id] = Checker(settings)
    return task(_cluster_checkers[run_id])


def _close_on_cluster(run_id: str) -> None:
    if checker := _cluster_checkers.pop(run_id, None):
        checker.close()


def _lost_result(task: object, reason: str) -> object:
    """What stands for a task that a cluster gave up on, so that one case does not cost the results of the others.

    It is of the type that the task returns. Raises SetupError for one that is not about a case.
    """
    match task:
        case CaseWork():
            return CaseDone(not_judged(task.plan, task.position, task.ref, f"not judged: {reason}"), {}, {})
        case CostWork():
            return _not_measured(task, CostComparison(failure=f"costs were not measured: {reason}"))
        case DetailWork():
            return task.position, Detail(task.run.variant, task.run.side)
    raise SetupError(f"a toolchain could not be started: {reason}.")


def _not_measured(task: CostWork, costs: CostComparison) -> CaseRecord:
    runs = [
        dataclasses.replace(step.run, difference=step.difference.with_costs(costs)) if step.before else step.run
        for step in steps_of(task.record, task.plan.sides)
    ]
    return dataclasses.replace(task.record, runs=tuple(runs))
