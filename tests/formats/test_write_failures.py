"""A write that fails at any offset is reported, and leaves the previous file intact."""

import signal
from contextlib import contextmanager

import numpy as np
import pytest

from burstsharp import InputError, pack, resolve_clip, super_resolve
from burstsharp.formats import write_image
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box
from burstsharp.report import write_reports
from burstsharp.simulation import draw_chart, simulate_burst

resource = pytest.importorskip("resource")

FAST_OPTIONS = {"method": "average", "psf": 0.4, "threads": 1}
MISSING_BYTE_COUNTS = 1, 100, 1000, 2900, 5000


@contextmanager
def limit_file_size(limit_bytes):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    previous_handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
        signal.signal(signal.SIGXFSZ, previous_handler)


def assert_failed_writes_keep_file(path, write):
    """Call `write` once, and then again under file size limits just below the size of its output."""
    write()
    expected = path.read_bytes()
    for missing_bytes in (*MISSING_BYTE_COUNTS, len(expected) // 2):
        limit_bytes = max(len(expected) - missing_bytes, 1)
        with pytest.raises(InputError, match=r"cannot (be )?writ"), limit_file_size(limit_bytes):
            write()
        assert path.read_bytes() == expected
        assert list(path.parent.iterdir()) == [path]


@pytest.fixture(scope="module")
def frames():
    chart = draw_chart((192, 144), grey=True)[20:84, :80]
    return simulate_burst(chart, frames=4, motion="shift").quantize_frames()


@pytest.mark.parametrize("suffix", ["tif", "dng", "fits", "png", "jpg"])
@pytest.mark.parametrize("has_exif", [False, True])
def test_failed_image_write_keeps_previous_file(tmp_path, suffix, has_exif):
    if suffix == "fits":
        pytest.importorskip("astropy")
    # The pixels fill whole 2880-byte FITS blocks, so no padding is written after them.
    width, height = 120, 100
    tags = {"camera_from_xyz": np.eye(3)} | ({"exif": {"photo": {34855: 400}}} if has_exif else {})
    metadata = BurstMetadata((width, height), 3, np.dtype("u2"), rgb=True, tags=tags)
    image = np.random.default_rng(0).random((height, width, 3), np.float32)
    path, region = tmp_path / f"a.{suffix}", Box(0, 0, width, height)
    assert_failed_writes_keep_file(
        path, lambda: write_image(path, image, metadata, scale=1, region=region, force=True)
    )


def test_failed_pack_write_keeps_previous_file(tmp_path, frames):
    path = tmp_path / "a.burst"
    assert_failed_writes_keep_file(path, lambda: pack(frames, path, force=True, threads=1))


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_failed_video_write_keeps_previous_file(tmp_path, frames, suffix):
    path = tmp_path / f"a.{suffix}"
    assert_failed_writes_keep_file(
        path, lambda: resolve_clip(frames, path, window=2, frames="0:2", force=True, **FAST_OPTIONS)
    )


@pytest.mark.parametrize("suffix", ["json", "html"])
def test_failed_report_write_keeps_previous_file(tmp_path, frames, suffix):
    path, result = tmp_path / f"a.{suffix}", super_resolve(frames, **FAST_OPTIONS)
    assert_failed_writes_keep_file(path, lambda: write_reports(result, path, force=True))
