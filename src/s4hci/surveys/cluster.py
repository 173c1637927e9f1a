"""Dask: the cluster, and the handing out of stars to its workers."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, get_worker, wait
from distributed.comm import resolve_address
from distributed.utils import silence_logging_cmgr

from s4hci.errors import InputError
from s4hci.pipeline.memory import GIGABYTE
from s4hci.surveys.star import Star, Task

LOOPBACK = "127.0.0.1"
CONTACT = 10  # seconds for a scheduler to answer
GLANCE = 0.5  # seconds between looks at which workers there are
PATIENCE = 60  # seconds without any worker, after which a star that lost one is not tried again
PAUSE = 15  # seconds for which every worker may be paused
PAUSED = "Dask has paused every worker for want of memory; give them more, or restart them."
TRIES = 2  # a star's first worker may have died of something else
KILLED = "Its worker died while running it, perhaps for want of memory; give it more, or run it by itself."
# Ctrl-C reaches the workers too, and it is for the command to stop them.
_DEAF = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
_BRISK = "import atexit, gc; atexit.register(gc.freeze)"  # no search for garbage at the exit
_LOCAL = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.pre-spawn-environ": {},  # Dask's would stay in the caller's environment
}


@contextmanager
def local(workers: int, threads: int) -> Iterator[Client]:
    """A cluster of processes that listens on loopback alone. A worker that dies is started again."""
    with (
        dask.config.set(_LOCAL),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},  # it opens this port all the same
            worker_dashboard_address=f"{LOOPBACK}:0",
            memory_limit=0,  # each search keeps to its own
            preload=[_DEAF, _BRISK],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def remote(scheduler: Any) -> Iterator[Client]:
    """A client of a cluster that is already running, and is left running."""
    try:
        if isinstance(scheduler, str):
            resolve_address(scheduler)  # a client that fails on this takes long to go
        client = Client(scheduler, timeout=CONTACT, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"The scheduler {scheduler} cannot be reached ({error}); give the address that `dask scheduler` "
            "printed, or leave it out to use this machine."
        ) from error
    with silence_logging_cmgr(logging.CRITICAL), client:
        yield client


@dataclass
class Dispatch:
    """Gives each worker one star at a time.

    Dask's own queue would blame a worker's death on every star that waited there, and hand the culprit
    straight to the next worker. Here it alone is blamed, and is tried again only after all the others.

    Attributes:
        threads, memory: The most for one star, if less than its worker has.
        idle: Told whether the stars are waiting for any worker at all, whenever that changes.
    """

    client: Client
    threads: int | None
    memory: float | None
    idle: Callable[[bool], None]

    def stars(self, tasks: Iterable[Task]) -> Iterator[Star]:
        """Each task's outcome, as it comes."""
        queue, deaths = deque(tasks), Counter[str]()
        busy: dict[str, tuple[Task, Future]] = {}
        manned, since = True, monotonic()
        while queue or busy:
            workers, paused = self._workers()
            if bool(workers) != manned:
                manned, since = bool(workers), monotonic()
                self.idle(not manned)
            for worker, (task, future) in list(busy.items()):
                star = self._outcome(task, future) if future.done() else None
                if star is None and worker in workers:
                    continue
                del busy[worker]
                future.release()
                deaths[task.name] += star is None and worker not in paused
                if star is None and deaths[task.name] < TRIES:
                    queue.append(task)
                else:
                    yield star or task.broken(KILLED)
            if not manned and monotonic() - since > PATIENCE and all(deaths[task.name] for task in queue):
                yield from (task.broken(KILLED) for task in queue)
                return
            if not manned and paused and monotonic() - since > PAUSE:
                yield from (task.broken(PAUSED) for task in queue)
                return
            for worker in sorted(workers - busy.keys())[: len(queue)]:
                busy[worker] = (task := queue.popleft()), self._submit(task, worker)
            if busy:
                with suppress(TimeoutError, CancelledError):  # the next round tells why
                    self._await_any([future for _, future in busy.values()])
            elif queue:
                sleep(GLANCE)

    def _workers(self) -> tuple[set[str], set[str]]:
        """Those that can work; and those that Dask has paused for their memory, which start no task."""
        if self.client.status == "running":
            with suppress(OSError, RuntimeError, CancelledError):
                workers = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
                paused = {
                    address
                    for address, worker in workers.items()
                    if worker["status"] == "paused"
                    and not worker["metrics"].get("task_counts", {}).get("executing")
                }
                return set(workers) - paused, paused
        raise _lost()

    def _submit(self, task: Task, worker: str) -> Future:
        return self.client.submit(_survey_star, task, self.threads, self.memory, workers=[worker], pure=False)

    def _await_any(self, futures: list[Future]) -> None:
        with self.client.as_current():
            if not any(future.done() for future in futures):
                wait(futures, GLANCE, "FIRST_COMPLETED")

    def _outcome(self, task: Task, future: Future) -> Star | None:
        """None if it cannot be fetched, as when the worker dies just after it has finished."""

        async def fetched() -> Star:
            return await future

        if future.cancelled():
            raise _lost()
        try:
            return self.client.sync(fetched, callback_timeout=CONTACT)
        except (TimeoutError, CancelledError):
            return None
        except KilledWorker:  # a worker that comes back at the same address is given its task again
            return task.broken(KILLED)
        except Exception as error:
            return task.broken(f"The cluster could not run it ({error!r}); install this s4hci all over it.")


def _lost() -> InputError:
    return InputError("The scheduler stopped answering; start it and run again. Finished stars are kept.")


def _survey_star(task: Task, threads: int | None, memory: float | None) -> Star:
    """Within what this worker has."""
    worker = get_worker()
    limits = [limit for limit in (memory, (worker.memory_manager.memory_limit or 0) / GIGABYTE) if limit]
    return task.run(min(threads or worker.state.nthreads, worker.state.nthreads), min(limits, default=None))
