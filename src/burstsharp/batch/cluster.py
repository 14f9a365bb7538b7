"""Execution of batch jobs on a dask.distributed cluster."""

from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError

from burstsharp.batch.jobs import JobFunction, JobResult
from burstsharp.errors import InputError

_CONNECT_TIMEOUT_SECONDS = 10  # chosen


def run_on_cluster(
    jobs: Sequence[JobFunction], address: str, thread_count: int
) -> Generator[tuple[int, JobResult]]:
    """Run `job(thread_count)` for each job on the cluster, and yield (job index, result) as each completes.

    The scheduler at `address` retries the jobs of a worker that dies. A job that the cluster cannot run has
    an error message as its result.

    Raises:
        InputError: If dask.distributed is not installed, or the scheduler is unreachable.
    """
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise InputError(
            "it needs an extra; install it with: pip install 'burstsharp[cluster]'", option="scheduler"
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot connect ({error}); give the address that 'dask scheduler' prints",
            option="scheduler",
            value=address,
        ) from None
    with client:
        job_indices = {client.submit(job, thread_count, pure=False): index for index, job in enumerate(jobs)}
        for future in as_completed(job_indices, loop=client.loop):
            try:
                result = future.result()
            except KilledWorker:
                result = "every worker that ran it died; give the workers more memory"
            except CancelledError:
                result = "the scheduler disconnected or canceled it; run the batch again"
            except Exception as error:
                result = f"the worker could not start it ({error}); install this version of burstsharp there"
            yield job_indices.pop(future), result
            future.release()  # Otherwise the scheduler would recompute it if its worker died later.
