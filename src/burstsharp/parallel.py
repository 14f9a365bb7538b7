"""Ordered parallel maps on one thread pool per run. The kernels release the GIL, so threads scale."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

# The active executor and its worker count. Worker threads do not inherit the value, so a nested map runs
# serially and cannot deadlock the pool.
_active_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("active_pool", default=None)


def get_core_count() -> int:
    """Return the number of logical CPUs that this process may run on, at least 1."""
    return os.process_cpu_count() or 1


@contextmanager
def use_thread_pool(thread_count: int | None) -> Iterator[None]:
    """Run the parallel maps called within the block on `thread_count` threads, or one per core if None.

    On exit, pending calls are canceled and running calls are not awaited.
    """
    worker_count = thread_count or get_core_count()
    executor = ThreadPoolExecutor(worker_count, "burstsharp")
    token = _active_pool.set((executor, worker_count) if worker_count > 1 else None)
    try:
        yield
    finally:
        _active_pool.reset(token)
        executor.shutdown(wait=False, cancel_futures=True)


def get_worker_count() -> int:
    """Return the worker count of the calling thread's pool: 1 outside a pool, and on a worker thread."""
    pool = _active_pool.get()
    return pool[1] if pool else 1


def imap_parallel[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item]
) -> Iterator[Output]:
    """Yield `function(item)` for each of `items`, lazily and in order, on the active pool if there is one.

    At most worker count + 1 calls are submitted ahead of the result that is being yielded.
    """
    pool = _active_pool.get()
    if pool is None:
        yield from map(function, items)
    else:
        executor, worker_count = pool
        yield from executor.map(function, items, buffersize=worker_count + 1)


def submit_call[Output](function: Callable[[], Output]) -> Callable[[], Output]:
    """Start `function` on the active pool, and return a function that waits for its result.

    Without a pool, `function` runs only when the result is requested.
    """
    pool = _active_pool.get()
    return pool[0].submit(function).result if pool else function


def map_parallel[Item, Output](function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """Return the list of `function(item)` for each of `items`, in order, computed on the active pool.

    A single item is processed on the calling thread, so that `function` can use the pool itself.
    """
    arguments = list(items)
    return [function(arguments[0])] if len(arguments) == 1 else list(imap_parallel(function, arguments))
