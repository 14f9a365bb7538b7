"""Clip output of the default command: a video or a numbered image sequence."""

from pathlib import Path

import av
import pytest
from PIL import Image

FAST_OPTIONS = "--method", "average", "--psf", "0.4", "--window", "3"


def test_images_are_named_by_frame_index_and_replaced_only_with_force(run_cli, run_expecting_error, burst):
    Path("burst/3.png").write_bytes(b"truncated")
    status, stdout, stderr = run_cli(
        "burst", "-o", "out/%03d.png", "--frames", "1:6", "--exclude", "4", *FAST_OPTIONS
    )
    assert status == 0
    assert "3 frames of 96x72" in stdout
    assert "3.png" in stderr
    assert sorted(path.name for path in Path("out").iterdir()) == ["001.png", "002.png", "005.png"]
    assert "001.png: it already exists" in run_expecting_error("burst", "-o", "out/%03d.png", *FAST_OPTIONS)
    assert (
        run_cli(
            "burst", "-o", "out/%03d.png", "--frames", "1:2", "--scale", "3", "--force", *FAST_OPTIONS
        ).status
        == 0
    )
    assert Image.open("out/001.png").size == (144, 108)


def test_video_from_stills_has_even_dimensions_and_the_requested_rate(run_cli, burst):
    assert (
        run_cli(
            "burst", "-o", "a.mov", "--roi", "0,0,21,20", "--scale", "3", "--fps", "12", *FAST_OPTIONS
        ).status
        == 0
    )
    with av.open("a.mov") as file:
        assert file.streams.video[0].average_rate == 12
        assert [(frame.width, frame.height) for frame in file.decode()] == [(64, 60)] * 6


def test_percent_sign_without_an_index_field_is_not_a_pattern(run_cli, burst):
    assert run_cli("burst", "-o", "50%done%20dog.png", *FAST_OPTIONS[:4]).status == 0
    assert Path("50%done%20dog.png").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-o", "clip.avi"], "use .mp4"),
        (["-o", "out/%d-%d.png"], "one number"),
        (["-o", "out/%d.gif"], "no output format"),
        (["-o", "burst/%d.png", "--force"], "one of the inputs"),
        (["-o", "clip.mp4", "--reference", "0"], "--reference: it applies to a single image"),
        (["-o", "clip.mp4", "--window", "0"], "--window 0"),
        (["-o", "clip.mp4", "--fps", "0"], "--fps 0"),
        (["-o", "clip.mp4", "--exclude", "0:6"], "no frame is left"),
        (["-o", "one.png", "--window", "3"], "--window: it applies to clips"),
    ],
)
def test_invalid_clip_option_is_rejected(run_expecting_error, burst, arguments, expected_message):
    assert expected_message in run_expecting_error("burst", "--method", "average", *arguments)
