"""Marks the slow tests by path, so that `pytest -m "not slow"` runs the quick subset."""

from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parent
SLOW_PATHS = (
    # A browser or a server process.
    "web/test_page.py",
    "web/test_serve_command.py",
    # Training and ONNX export.
    "phone",
    "training",
    # Subprocesses.
    "batch/test_execution.py",
    "batch/test_resume.py",
    "cli/test_batch.py",
    "cli/test_interrupts.py",
    "cli/test_process.py",
    "cli/test_telemetry.py",
    "formats/test_write_failures.py",
    # End-to-end reconstructions.
    "cli/test_capture.py",
    "cli/test_clip.py",
    "cli/test_demo.py",
    "cli/test_extra_outputs.py",
    "cli/test_verify.py",
    "scenes",
    "simulation/test_paper_recipe.py",
    "simulation/test_public_datasets.py",
)
"""Files and directories, relative to `TESTS_DIRECTORY`."""


@pytest.hookimpl(tryfirst=True)  # before pytest deselects by `-m`
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Add the `slow` marker to each test under one of `SLOW_PATHS`."""
    slow_paths = [TESTS_DIRECTORY / name for name in SLOW_PATHS]
    for item in items:
        if any(item.path.is_relative_to(path) for path in slow_paths):
            item.add_marker(pytest.mark.slow)
