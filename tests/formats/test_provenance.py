"""Outputs saved among their frames are not read as frames."""

from dataclasses import replace

import numpy as np
import pytest
from formats.files import make_random_array, read_all_frames, save_image, write_video
from PIL import Image

from burstsharp.formats import open_burst
from burstsharp.frames import BurstMetadata

METADATA = BurstMetadata((32, 24), 3, np.dtype(np.uint8), rgb=True)
SUFFIXES = "png", "jpg", "JPEG", "tif", "dng", "fits"


def write_output(path):
    if path.suffix == ".fits":
        pytest.importorskip("astropy")
    raw_metadata = replace(METADATA, dtype=np.dtype(np.uint16), tags={"camera_from_xyz": np.eye(3)})
    return save_image(
        path, make_random_array((24, 32, 3)) / 255, raw_metadata if path.suffix == ".dng" else METADATA
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("stem", ["out", "0"])
def test_output_among_frames_is_not_a_frame(tmp_path, suffix, stem):
    expected_names = ["0.bmp", "1.png", "2.png"]
    for name in expected_names:
        Image.fromarray(make_random_array((24, 32, 3))).save(tmp_path / name)
    output_path = write_output(tmp_path / f"{stem}.{suffix}")
    for source in (tmp_path, list(tmp_path.iterdir())):
        assert [frame.name for frame in read_all_frames(source)[1]] == expected_names
    assert output_path not in open_burst(tmp_path).paths  # Otherwise --force could not replace it.


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_directory_of_only_outputs_is_a_burst(tmp_path, suffix):
    paths = [write_output(tmp_path / f"{index}.{suffix}") for index in range(3)]
    assert len(open_burst(tmp_path)) == len(open_burst(paths)) == 3


def test_outputs_beside_a_video_do_not_replace_it(tmp_path):
    write_video(tmp_path / "clip.mp4", [make_random_array((24, 32, 3))] * 3)
    for name in ("a.png", "b.png"):
        write_output(tmp_path / name)
    assert open_burst(tmp_path).metadata.video
