"""Discovery of the bursts in a directory tree."""

import os

import numpy as np
import pytest
import tifffile
from formats.files import make_random_array, write_video
from PIL import Image
from PIL.ExifTags import IFD, Base

from burstsharp.batch.discovery import find_bursts


def write_photo(path, time, subseconds=None, model="A"):
    exif = Image.Exif()
    exif[Base.Model] = model
    photo_tags = exif.get_ifd(IFD.Exif)
    photo_tags[Base.DateTimeOriginal] = f"2024:05:01 12:{time}"
    if subseconds:
        photo_tags[Base.SubsecTimeOriginal] = subseconds
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (16, 16)).save(path, exif=exif)


def list_bursts(root, gap_seconds=2):
    """Return the source names of each burst, or "lone" for a single image, by burst name."""
    bursts = find_bursts(root, gap_seconds, root / "out")
    assert len({burst.name for burst in bursts}) == len(bursts)
    return {
        burst.name.as_posix(): "lone"
        if burst.is_single_image
        else " ".join(path.name for path in burst.sources)
        for burst in bursts
    }


@pytest.mark.parametrize("prefix", ["", "DCIM/100CANON/", "101_FUJI/"])
def test_card_images_are_grouped_by_capture_time_and_camera(tmp_path, prefix):
    card = tmp_path / prefix
    times = {9998: "00:58", 9999: "00:59", 1: "01:01", 2: "01:04", 3: "01:04", 4: "09:00", 5: "20:00"}
    for index, time in times.items():
        write_photo(card / f"{index}.jpg", time)
    write_photo(card / "other.jpg", "01:04", model="B")
    (card / "5.mov").write_bytes(b"video")
    (card / "6.jpg").write_bytes(b"truncated")
    expected = {"9998": "9998.jpg 9999.jpg 1.jpg", "2": "2.jpg 3.jpg", "5": "5.mov 5.jpg", "6": "6.jpg"}
    expected |= {"4": "lone", "other": "lone"}
    assert list_bursts(tmp_path) == {prefix + name: files for name, files in expected.items()}


def test_gap_comparison_uses_subseconds(tmp_path):
    for name, subseconds in zip("abcd", ("10", "20", "80", "90"), strict=True):
        write_photo(tmp_path / f"{name}.jpg", "00:00", subseconds)
    assert list_bursts(tmp_path, 0.5) == {"a": "a.jpg b.jpg", "c": "c.jpg d.jpg"}


def test_subdirectory_is_one_burst_regardless_of_capture_times(tmp_path):
    for index in range(3):
        write_photo(tmp_path / "trip" / "moon" / f"{index}.jpg", f"{index}0:00")
    assert list_bursts(tmp_path) == {"trip/moon": "moon"}


def test_videos_packs_and_stacks_are_bursts_with_unique_names(tmp_path, add_burst):
    for name in ("a", "mixed", "out/earlier", ".hidden"):
        add_burst(name)
    for name in ("a.mp4", "A.mov", "b.v2.burst", "mixed/c.mkv", "notes.txt"):
        (tmp_path / name).write_bytes(b"data")
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 16, 16), np.uint8))
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list_bursts(tmp_path) == {
        "a-folder": "a",
        "a-mp4": "a.mp4",
        "A-mov": "A.mov",
        "b.v2": "b.v2.burst",
        "stack": "stack.tif",
        "mixed": "0.png 1.png 2.png 3.png",
        "mixed/c": "c.mkv",
    }


def test_subdirectory_is_discovered_when_stat_is_denied(tmp_path, add_burst, monkeypatch):
    locked_directory, original_stat = add_burst("locked"), os.stat

    def stat_with_denied_directory(path, **options):
        if str(path) == str(locked_directory):
            raise PermissionError
        return original_stat(path, **options)

    monkeypatch.setattr(os, "stat", stat_with_denied_directory)
    assert list_bursts(tmp_path) == {"locked": "locked"}


def test_single_motion_photo_is_a_burst(tmp_path):
    video_path = write_video(tmp_path / ".embedded.mp4", [make_random_array((16, 16, 3))] * 3)
    write_photo(tmp_path / "still.jpg", "00:00")
    write_photo(tmp_path / "motion.jpg", "30:00")
    with (tmp_path / "motion.jpg").open("ab") as file:
        file.write(b"MotionPhoto_Data" + video_path.read_bytes())  # as Samsung appends it
    assert list_bursts(tmp_path) == {"motion": "motion.jpg", "still": "lone"}
