"""Execution of batch jobs in local processes.

A worker imports this module before its thread limits are set, so it must import no numerical library.
"""

import logging
import multiprocessing
import os
import signal
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from threading import Thread
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from burstsharp.batch.jobs import JobFunction, JobResult

WORKER_DIED_MESSAGE = "its process was killed or crashed; if memory ran out, lower --jobs"
_THREAD_COUNT_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"
_logger = logging.getLogger("burstsharp")


def run_in_processes(
    jobs: Sequence[JobFunction], worker_count: int, thread_count: int
) -> Generator[tuple[int, JobResult]]:
    """Run `job(thread_count)` for each job, and yield (job index, result) as each completes.

    At most `worker_count` processes run at once. A job whose process dies has `WORKER_DIED_MESSAGE` as its
    result, and does not affect the others. Closing the generator terminates the processes immediately.
    """
    context = multiprocessing.get_context("spawn")  # A fork would copy locks that other threads hold.
    parent_pipe, write_end = context.Pipe(duplex=False)
    pending = list(enumerate(jobs))[::-1]
    running: dict[Future[JobResult], tuple[int, ProcessPoolExecutor]] = {}
    idle_pools: list[ProcessPoolExecutor] = []
    # write_end closes first, which makes the workers exit, so the pools' shutdown does not wait for jobs.
    with parent_pipe, ExitStack() as pools, write_end:
        while pending or running:
            while pending and len(running) < worker_count:
                index, job = pending.pop()
                if not idle_pools:
                    # One pool per process, because the death of a process breaks its whole pool.
                    arguments = parent_pipe, thread_count, _get_worker_log_level(is_first_worker=index == 0)
                    new_pool = ProcessPoolExecutor(1, context, _initialize_worker, arguments)
                    idle_pools.append(pools.enter_context(new_pool))
                pool = idle_pools.pop()
                try:
                    with _block_sigint():
                        running[pool.submit(job, thread_count)] = index, pool
                except BrokenProcessPool:  # The process died while it was idle.
                    pending.append((index, job))
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, pool = running.pop(future)
                if isinstance(future.exception(), BrokenProcessPool):
                    yield index, WORKER_DIED_MESSAGE
                else:
                    idle_pools.append(pool)
                    yield index, future.result()


def _get_worker_log_level(*, is_first_worker: bool) -> int | None:
    """Return the level from which a worker prints log records to standard error, or None to print none."""
    if _logger.isEnabledFor(logging.DEBUG):
        return logging.DEBUG
    # Every worker would log the same INFO records.
    return logging.INFO if is_first_worker and _logger.isEnabledFor(logging.INFO) else None


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT on this thread within the block, where the system has signal masks.

    A process spawned there inherits the mask, so Ctrl-C during its start-up prints no traceback.
    """
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def _initialize_worker(parent_pipe: Connection, thread_count: int, log_level: int | None) -> None:
    """Make this worker ignore SIGINT, limit its libraries' threads, and exit when `parent_pipe` closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)))
    if log_level is not None:
        _logger.setLevel(log_level)
        _logger.addHandler(logging.StreamHandler())
    Thread(target=_exit_when_closed, args=[parent_pipe], daemon=True).start()


def _exit_when_closed(parent_pipe: Connection) -> None:
    """Wait until the parent closes its end of `parent_pipe` or dies, then terminate this process."""
    try:
        parent_pipe.poll(None)
    finally:
        os._exit(0)
