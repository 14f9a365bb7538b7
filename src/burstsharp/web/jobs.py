"""Long-running jobs on worker threads, with responses streamed as newline-delimited JSON.

A response is any number of `{"stage", "fraction"}` lines, then one `{"result"}` or `{"error"}` line.
Closing the connection cancels the job, so closing a browser tab cancels its jobs.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from starlette.responses import StreamingResponse

type JsonObject = dict[str, Any]
type ProgressCallback = Callable[[str, float], None]
type JobFunction = Callable[[ProgressCallback], JsonObject]
type ErrorFormatter = Callable[[Exception], str]
type QueueName = Literal["read", "resolve", "export"]

# Chosen to bound memory. With two "resolve" workers, a job can start while a canceled one is still exiting.
_WORKER_COUNTS: dict[QueueName, int] = {"read": 2, "resolve": 2, "export": 1}
_POLL_INTERVAL_SECONDS = 0.1  # Time between progress lines; chosen.


class JobCanceledError(Exception):
    """Raised inside a canceled job by its next progress report."""


@dataclass
class _Job:
    """A job function, with the state that its worker thread shares with the event loop.

    Attributes:
        stage: Name of the current stage, shown to the user.
        fraction: Completed fraction, in [0, 1].
        is_canceled: Set by the event loop when the response has ended.
    """

    function: JobFunction
    format_error: ErrorFormatter
    stage: str = "Waiting"
    fraction: float = 0.0
    is_canceled: bool = False

    def run(self) -> JsonObject:
        """Call the job function and return `{"result": ...}`, `{"error": message}`, or `{}` if canceled."""
        try:
            self.report_progress("Starting", 0)
            return {"result": self.function(self.report_progress)}
        except Exception as error:
            # A canceled job may also fail because its session was deleted, which is not worth logging.
            return {} if self.is_canceled else {"error": self.format_error(error)}

    def report_progress(self, stage: str, fraction: float) -> None:
        """Record the job's progress, or raise `JobCanceledError` if it has been canceled."""
        if self.is_canceled:
            raise JobCanceledError
        self.stage, self.fraction = stage, float(fraction)


class JobRunner:
    """Runs jobs in one fixed-size thread pool per queue."""

    def __init__(self) -> None:
        self._executors = {
            queue_name: ThreadPoolExecutor(worker_count, thread_name_prefix=queue_name)
            for queue_name, worker_count in _WORKER_COUNTS.items()
        }
        self._is_closed = False

    def close(self) -> None:
        """End all responses, which cancels their jobs, and shut down the pools without waiting."""
        self._is_closed = True
        for executor in self._executors.values():
            executor.shutdown(wait=False)

    def stream_job(
        self, queue_name: QueueName, function: JobFunction, format_error: ErrorFormatter
    ) -> StreamingResponse:
        """Return a response that runs `function` on a queue and streams its progress and its result.

        Args:
            queue_name: Selects the thread pool.
            function: Receives a progress callback, and returns the JSON result.
            format_error: Converts an exception from `function` into the message for the page.
        """
        lines = self._iter_response_lines(queue_name, _Job(function, format_error))
        return StreamingResponse(lines, media_type="application/x-ndjson")

    async def _iter_response_lines(self, queue_name: QueueName, job: _Job) -> AsyncIterator[str]:
        """Submit `job`, and yield progress lines and then its final line. Cancel the job on exit."""
        if self._is_closed:
            return
        try:
            future = asyncio.wrap_future(self._executors[queue_name].submit(job.run))
            while not self._is_closed:
                await asyncio.wait([future], timeout=_POLL_INTERVAL_SECONDS)
                if future.done():
                    yield json.dumps(future.result()) + "\n"
                    return
                yield json.dumps({"stage": job.stage, "fraction": job.fraction}) + "\n"
        finally:
            job.is_canceled = True
