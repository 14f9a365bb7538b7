"""Opening of directories with irregular contents, and of arrays."""

import subprocess
import sys

import numpy as np
import pytest
from formats.files import make_random_array, read_all_frames, write_dng, write_video
from PIL import Image

from burstsharp import parallel
from burstsharp.errors import InputError
from burstsharp.formats import open_burst
from burstsharp.frames import UnreadableFrame


def write_images(directory, *names, shape=(24, 32)):
    for name in names:
        Image.fromarray(make_random_array(shape)).save(directory / name)


@pytest.mark.parametrize(
    "names",
    [
        ["img1.png", "IMG2.PNG", "Img10.png"],
        ["IMG_0101_BURST000_COVER.jpg", "IMG_0101_BURST001.jpg", "IMG_0101_BURST010.jpg"],
        ["кадр 2.png", "КАДР 10.png"],
        ["写真\uff12.png", "写真\uff11\uff10.png"],
        ["a.png", "a (2).png", "a (10).png"],
    ],
)
def test_frames_are_in_natural_order(tmp_path, names):
    write_images(tmp_path, *names)
    for source in (tmp_path, [tmp_path / name for name in reversed(names)]):
        assert [frame.name for frame in read_all_frames(source)[1]] == names


def test_sidecars_hidden_files_and_paired_jpegs_are_ignored(tmp_path):
    write_images(tmp_path, "A.JPG", "b.RAW-01.COVER.jpg", ".hidden.png")
    for name in ("a.DNG", "b.RAW-02.ORIGINAL.dng"):
        write_dng(tmp_path / name, np.full((24, 32), 100, np.uint16))
    for name in ("a.xmp", "Thumbs.db", "._a.DNG", "notes.txt"):
        (tmp_path / name).write_text("text")
    (tmp_path / "more.png").mkdir()
    assert [frame.name for frame in read_all_frames(tmp_path)[1]] == ["a.DNG", "b.RAW-02.ORIGINAL.dng"]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_mismatched_truncated_and_empty_files_keep_their_indices(tmp_path, suffix):
    paths = [tmp_path / f"{index}.{suffix}" for index in range(5)]
    write_images(tmp_path, *paths[1:], shape=(64, 64))
    write_images(tmp_path, paths[0], shape=(64, 60))
    paths[2].write_bytes(paths[2].read_bytes()[:-700])
    paths[3].write_bytes(b"")
    with parallel.use_thread_pool(2):
        metadata, frames = read_all_frames(tmp_path)
    reasons = {frame.index: frame.reason for frame in frames if isinstance(frame, UnreadableFrame)}
    assert metadata.size == (64, 64)
    assert [frame.name for frame in frames] == [path.name for path in paths]
    assert reasons.keys() == {0, 2, 3}
    assert "60x64" in reasons[0] and "copy it again" in reasons[2] and "empty" in reasons[3]


def test_inconsistent_orientation_tags_follow_the_majority(tmp_path):
    for index, orientation in enumerate((1, 6, 6)):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(make_random_array((24, 32))).save(tmp_path / f"{index}.png", exif=exif)
    for frame in read_all_frames(tmp_path)[1]:
        assert np.array_equal(frame.pixels[..., 0], np.rot90(make_random_array((24, 32)), -1))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images or video"),
        (["a.mp4", "b.mov"], "2 videos"),
        (["a.mp4"], "not an image or video"),
        (["a.png", "b.png"], "no frame can be used. a.png"),
        (["a.nef"], "convert it to DNG"),
    ],
)
def test_directory_without_a_burst_is_rejected(tmp_path, names, message):
    for name in names:
        (tmp_path / name).write_text("not what it claims " * 40)
    with pytest.raises(InputError, match=message):
        open_burst(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
@pytest.mark.parametrize("suffix", ["png", "tif", "dng", "pef", "mp4"])
@pytest.mark.parametrize("stem", ["http:%03d é", "latin\udce9"])
def test_file_names_with_special_characters_open(tmp_path, monkeypatch, stem, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix == "mp4":
        write_video(path, [make_random_array((24, 32, 3))])
    elif suffix in ("dng", "pef"):
        write_dng(path, np.full((24, 32), 100, np.uint16))
    else:
        write_images(tmp_path, path)
    monkeypatch.chdir(tmp_path)
    assert read_all_frames(path.rename(f"{stem}.{suffix}"))[1][0].pixels.shape[:2] == (24, 32)


def test_missing_and_text_files_are_rejected(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        open_burst(tmp_path / "notes.txt")
    (tmp_path / "notes.txt").write_text("FFmpeg would draw this as a video.\n" * 99)
    with pytest.raises(InputError, match="not an image or video"):
        open_burst(tmp_path / "notes.txt")


@pytest.mark.parametrize("shape", [(3, 8, 9), (3, 8, 9, 3), (3, 8, 9, 5)])
def test_stacked_and_listed_arrays_open(shape):
    stack = make_random_array(shape, np.uint16)
    for source in (stack, list(stack), stack.astype(">u2")):
        metadata, frames = read_all_frames(source)
        assert (metadata.size, metadata.rgb) == ((9, 8), shape[3:] == (3,))
        assert all(frame.pixels.dtype.isnative for frame in frames)
        assert np.array_equal(np.squeeze([frame.pixels for frame in frames]), stack)


def test_nan_is_marked_invalid_without_modifying_the_array():
    array = np.full((6, 7), 300.0, np.float32)
    array[2, 3] = np.nan
    (frame,) = read_all_frames([array])[1]
    assert np.array_equal(frame.valid, np.isfinite(array)) and not frame.valid.all()
    assert (frame.get_values() == 300).all()


@pytest.mark.parametrize(
    "source", [[], np.zeros((9, 9)), np.zeros((9, 9, 3)), [np.zeros(4)], [np.zeros((4, 4), complex)]]
)
def test_invalid_arrays_are_rejected(source):
    with pytest.raises(InputError):
        open_burst(source)


def test_format_libraries_are_imported_lazily():
    code = "import sys, burstsharp.formats; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert not {"av", "rawpy", "tifffile", "astropy", "pillow_heif"} & set(module_names.split())
