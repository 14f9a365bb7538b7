"""Progress reporting, and the timing of stages for `--verbose`."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

type Progress = Callable[[str, float], None]
"""Called with the name of the current stage and the completed fraction. It may raise to cancel the work."""

_logger = logging.getLogger("burstsharp.pipeline")


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard a progress report."""


def scale_progress(
    progress: Progress | None, start: float, stop: float, stage: str | None = None
) -> Progress:
    """Return a callback that maps fractions in [0, 1] to [start, stop] of `progress`.

    If `stage` is given, it replaces the reported stage name.
    """
    report = progress or ignore_progress
    return lambda inner_stage, fraction: report(stage or inner_stage, start + (stop - start) * fraction)


@contextmanager
def log_duration(stage: str) -> Iterator[None]:
    """Log the wall-clock time of the enclosed block at the DEBUG level, if it completes."""
    start_seconds = time.perf_counter()
    yield
    _logger.debug("%s: %.3f s", stage, time.perf_counter() - start_seconds)
