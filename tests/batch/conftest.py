import pytest
from PIL import Image

from burstsharp.simulation import draw_chart, simulate_burst


@pytest.fixture(scope="session")
def frames():
    """Return four 8-bit gray frames of 40 x 32 pixels."""
    return simulate_burst(
        draw_chart((192, 144), grey=True)[20:84, :80], frames=4, motion="shift"
    ).quantize_frames()


@pytest.fixture
def add_burst(tmp_path, frames):
    """Return a function that saves `frames` in a new directory under `tmp_path`, and returns its path."""

    def add_burst(name):
        (directory := tmp_path / name).mkdir(parents=True)
        for frame_index, frame in enumerate(frames):
            Image.fromarray(frame).save(directory / f"{frame_index}.png")
        return directory

    return add_burst
