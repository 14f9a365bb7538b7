"""Running long work on its own thread, so that the calling thread handles Ctrl-C at once and can clean up."""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event

from burstsharp.parallel import use_thread_pool
from burstsharp.pipeline.progress import Progress


def run_in_worker_thread[Output](
    work: Callable[[Progress], Output], progress: Progress | None, thread_count: int | None
) -> Output:
    """Run `work` with a pool of `thread_count` threads, wait for it, and return its output.

    If the wait is interrupted, the work is cancelled at its next progress report. On the main thread, the
    signal handler would wait for compiled code to return, and numba's compiler can swallow its exception.
    """
    cancel_event, executor = Event(), ThreadPoolExecutor(1, "burstsharp-worker")

    def report_progress(stage: str, fraction: float) -> None:
        if cancel_event.is_set():
            raise CancelledError
        if progress:
            progress(stage, fraction)

    def run_with_pool() -> Output:
        with use_thread_pool(thread_count):
            return work(report_progress)

    try:
        return executor.submit(run_with_pool).result()
    finally:
        cancel_event.set()
        executor.shutdown(wait=False)
