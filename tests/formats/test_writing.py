"""The samples and tags of output images, and the validation and atomicity of writes."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from formats.files import make_random_array, read_single_frame, save_image, write_video
from PIL import Image, ImageCms
from PIL.TiffImagePlugin import IFDRational

from burstsharp import parallel
from burstsharp.errors import InputError
from burstsharp.formats import check_output_image, open_burst, render_for_display, write_atomically
from burstsharp.formats.writers import png
from burstsharp.frames import BurstMetadata

GRAY_METADATA = BurstMetadata((8, 8), 1, np.dtype(np.uint8))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(37, 21), (37, 21, 3)])
def test_bit_depth_and_sample_values_are_preserved(tmp_path, monkeypatch, suffix, dtype, shape):
    monkeypatch.setattr(png, "STRIP_BYTES", 300)
    pixels = make_random_array(shape, dtype)
    metadata, frame = read_single_frame([pixels])
    values = frame.get_values()
    values[0, :2] = [[-0.2], [1.3]]
    pixels[0, 0], pixels[0, 1] = 0, frame.white
    with parallel.use_thread_pool(2):
        actual = cv2.imread(str(save_image(tmp_path / f"a.{suffix}", values, metadata)), cv2.IMREAD_UNCHANGED)
    assert actual.dtype == dtype
    assert np.array_equal(actual[..., ::-1] if metadata.rgb else actual, pixels)


def test_floats_keep_their_units_in_tiff_and_are_stretched_elsewhere(tmp_path):
    pixels = make_random_array((40, 40), np.float32) + 300
    metadata = open_burst([pixels]).metadata
    assert np.array_equal(tifffile.imread(save_image(tmp_path / "a.tif", pixels, metadata)), pixels)
    display_values = cv2.imread(str(save_image(tmp_path / "a.png", pixels, metadata)), cv2.IMREAD_UNCHANGED)
    assert (display_values.min(), display_values.max()) == (0, 65535) and np.corrcoef(
        display_values.flat, pixels.flat
    )[0, 1] > 0.999


def test_previews_stretch_a_narrow_range_and_share_their_levels():
    narrow_range = np.linspace(0.04, 0.05, 400, dtype=np.float32).reshape(20, 20)
    metadata_16_bit = replace(GRAY_METADATA, dtype=np.dtype(np.uint16))
    preview = render_for_display(narrow_range, metadata_16_bit)
    assert (preview.shape, preview.min(), preview.max()) == ((20, 20, 3), 0, 255)
    assert np.array_equal(
        render_for_display(narrow_range[:5], metadata_16_bit, exposure_reference=narrow_range), preview[:5]
    )
    assert render_for_display(narrow_range, GRAY_METADATA).max() == 13


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("keep_location", [False, True])
def test_tags_and_profile_are_preserved_and_location_is_opt_in(tmp_path, suffix, keep_location):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    photo_tags = {33434: IFDRational(1, 250), 34855: 400, 36867: "2024:05:01 10:00:58", 42036: "50mm f/2"}
    exif.update({271: "Maker", 272: "Model", 274: 6})
    exif.get_ifd(0x8769).update(photo_tags | {37500: b"maker note"})
    exif.get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 0.0)})
    Image.new("RGB", (8, 6)).save(tmp_path / "in.jpg", exif=exif, icc_profile=profile, dpi=(300, 300))
    metadata = open_burst(tmp_path).metadata
    path = save_image(
        tmp_path / f"out.{suffix}", np.zeros((16, 12, 3)), metadata, 2, keep_location=keep_location
    )
    with Image.open(path) as image:
        actual = image.getexif()
        assert (actual[271], actual[272], actual.get(274, 1)) == ("Maker", "Model", 1)
        assert photo_tags.items() <= actual.get_ifd(0x8769).items() and 37500 not in actual.get_ifd(0x8769)
        assert actual.get_ifd(0x8825).get(2) == ((51, 30, 0) if keep_location else None)
        assert image.info["icc_profile"] == profile
        assert image.info["dpi"] == pytest.approx((600, 600), abs=0.1)


def test_adobe_rgb_exif_marker_becomes_a_profile(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    Image.new("RGB", (8, 8)).save(tmp_path / "in.jpg", exif=exif)
    profile = ImageCms.ImageCmsProfile(io.BytesIO(open_burst(tmp_path).metadata.tags["icc"]))
    assert profile.profile.green_colorant[0] == pytest.approx((0.2053, 0.6257, 0.0609), abs=1e-3)


def test_wide_gamut_video_gets_a_profile(tmp_path):
    def set_p3_primaries(stream):
        stream.codec_context.color_primaries = 12

    metadata = open_burst(
        write_video(tmp_path / "a.mp4", [make_random_array((16, 16, 3))], configure_stream=set_p3_primaries)
    ).metadata
    with Image.open(save_image(tmp_path / "a.png", [[[0.7, 0.3, 0.2], [0.5, 0.5, 0.5]]], metadata)) as image:
        (tmp_path / "p3.icc").write_bytes(image.info["icc_profile"])
        srgb = ImageCms.profileToProfile(image, str(tmp_path / "p3.icc"), ImageCms.createProfile("sRGB"))
    assert np.allclose(srgb, [[[193, 68, 41], [128, 128, 128]]], atol=2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("old.png", {}, "already exists.*--force"),
        ("in.png", {"force": True}, "one of the inputs"),
        ("soft.png", {"force": True}, "one of the inputs"),
        ("hard.png", {"force": True}, "one of the inputs"),
        ("directory.png", {"force": True}, "is a directory"),
        ("missing/a.png", {}, "does not exist"),
        ("a.xyz", {}, "no output format"),
        ("a" * 300 + ".png", {}, "cannot be written"),
        ("a" * 300 + "/a.png", {}, "too long"),
        ("a.dng", {"metadata": GRAY_METADATA, "bayer": True}, "needs color RAW frames; omit it"),
        ("a.dng", {"metadata": GRAY_METADATA}, "only be made from camera RAW"),
        ("a.jpg", {"size": (70_000, 10)}, "65500"),
        ("a.tif", {"size": (100_000, 100_000)}, "over the limit.*--roi"),
    ],
)
def test_invalid_output_path_is_rejected_before_writing(tmp_path, name, options, message):
    for existing in ("in.png", "old.png"):
        (tmp_path / existing).write_text("existing")
    (tmp_path / "soft.png").symlink_to(tmp_path / "in.png")
    (tmp_path / "hard.png").hardlink_to(tmp_path / "in.png")
    (tmp_path / "directory.png").mkdir()
    with pytest.raises(InputError, match=message):
        check_output_image(tmp_path / name, inputs=[tmp_path / "in.png"], **options)
    assert len(list(tmp_path.iterdir())) == 5


def test_interrupted_write_keeps_the_existing_file(tmp_path):
    target = tmp_path / "a.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(target, force=True) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "old"


def test_concurrently_created_file_is_not_replaced(tmp_path):
    with pytest.raises(InputError, match="already exists"), write_atomically(tmp_path / "a.txt"):
        (tmp_path / "a.txt").write_text("concurrent")
    assert (tmp_path / "a.txt").read_text() == "concurrent"
