"""Deterministic property tests and mutation tests of our own parsers."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tifffile
from formats.files import make_random_array, read_all_frames, save_image, write_dng, write_ser, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from burstsharp.errors import InputError
from burstsharp.formats import open_burst, select_frames
from burstsharp.formats.directories import sort_naturally
from burstsharp.frames import Frame

deterministic = settings(derandomize=True, database=None, deadline=None)
BURST = open_burst(make_random_array((30, 6, 6)))
slice_bounds = st.none() | st.integers(0, 40)


@deterministic
@given(slice_bounds, slice_bounds, st.none() | st.integers(1, 40))
def test_frame_range_matches_a_python_slice(start, stop, step):
    text = ":".join("" if bound is None else str(bound) for bound in (start, stop, step))
    if expected := range(30)[start:stop:step]:
        assert select_frames(BURST, text) == expected
    else:
        with pytest.raises(InputError, match="frames 0 to 29"):
            select_frames(BURST, text)


@pytest.fixture(scope="module")
def timestamped_burst(tmp_path_factory):
    """Return a two-hour burst at 2 frames per second."""
    path = tmp_path_factory.mktemp("ser") / "a.ser"
    return open_burst(
        write_ser(path, make_random_array((14_400, 1, 1)), ticks=np.arange(1, 14_401) * 5_000_000)
    )


@deterministic
@given(start=st.integers(0, 14_000), length=st.integers(1, 400))
def test_time_range_selects_the_frames_in_that_interval(timestamped_burst, start, length):
    start_seconds, end_seconds = start / 2, (start + length) / 2
    hours, minutes, seconds = start_seconds // 3600, start_seconds % 3600 // 60, start_seconds % 60
    text = f"{hours:.0f}:{minutes:02.0f}:{seconds:04.1f}-{end_seconds // 60:.0f}:{end_seconds % 60:04.1f}"
    assert (
        select_frames(timestamped_burst, text)
        == select_frames(timestamped_burst, f"{start_seconds}s-{end_seconds}s")
        == range(start, start + length)
    )


@deterministic
@given(text=st.text("0123456789:-.,s e\n", max_size=12) | st.text(max_size=6))
def test_any_text_selects_frames_or_raises_a_one_line_error(timestamped_burst, text):
    try:
        frame_indices = select_frames(timestamped_burst, text)
    except InputError as error:
        assert "--frames" in str(error) and "\n" not in str(error)
    else:
        assert 0 <= frame_indices[0] <= frame_indices[-1] < len(timestamped_burst)


@pytest.mark.parametrize(
    ("text", "message"), [("3-9", "frames or seconds"), ("1.5-2", "states no frame times")]
)
def test_ambiguous_range_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        select_frames(BURST, text)


@deterministic
@given(st.text(st.characters(categories=["L"]), max_size=5), st.lists(st.integers(0, 10**9), unique=True))
def test_file_names_sort_by_numeric_value(prefix, numbers):
    paths = {Path(f"{prefix}{number}.png"): number for number in numbers}
    assert [paths[path] for path in sort_naturally(paths)] == sorted(numbers)


WRITERS = {
    "png": lambda path: Image.fromarray(make_random_array((24, 24, 3))).save(path),
    "jpg": lambda path: Image.fromarray(make_random_array((24, 24, 3))).save(
        path, exif=b"Exif\0\0II*\0\x08\0\0\0\0\0"
    ),
    "tif": lambda path: tifffile.imwrite(
        path, make_random_array((3, 2, 9, 9)), imagej=True, metadata={"axes": "TCYX"}
    ),
    "dng": lambda path: write_dng(path, make_random_array((24, 24), np.uint16) >> 6),
    "ser": lambda path: write_ser(path, make_random_array((3, 9, 9))),
    "mp4": lambda path: write_video(path, make_random_array((3, 16, 16, 3))),
    "avi": lambda path: write_video(path, make_random_array((3, 16, 16, 3)), "mpeg4"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", WRITERS)
def test_corrupted_file_gives_valid_frames_or_an_input_error(tmp_path, suffix):
    path, rng, frame_count = tmp_path / f"a.{suffix}", np.random.default_rng(0), 0
    WRITERS[suffix](path)
    original = np.fromfile(path, np.uint8)
    for trial in range(80):
        data = original[: rng.integers(len(original)) if trial % 4 == 1 else None].copy()
        data[rng.integers(len(data), size=trial % 4)] = rng.integers(256, size=trial % 4)
        data.tofile(path)
        with suppress(InputError):
            metadata, frames = read_all_frames(path)
            for frame in (frame for frame in frames if isinstance(frame, Frame)):
                frame_count += 1
                assert np.isfinite(frame.get_values()).all()
                assert np.allclose(np.multiply(frame.pixels.shape[1::-1], frame.pitch), metadata.size, atol=1)
            save_image(tmp_path / "out.tif", np.zeros((4, 4, metadata.channels)), metadata, force=True)
    assert frame_count >= 20
