"""Still-image readers return the samples and metadata that independent writers stored."""

import struct
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from formats.files import make_random_array, read_all_frames, read_single_frame, write_video
from PIL import Image, ImageOps

from burstsharp.errors import InputError
from burstsharp.formats import limits, open_burst

SHAPE = 18, 26
MODEL_TAG, ORIENTATION_TAG, EXIF_IFD_TAG = 272, 274, 0x8769
DATE_TIME_ORIGINAL_TAG, SUBSEC_TIME_ORIGINAL_TAG = 36867, 37521


def write_with_opencv(path, pixels):
    cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)


def write_with_tifffile(path, pixels):
    tifffile.imwrite(path, pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack")


def write_with_pillow(path, pixels):
    Image.fromarray(pixels).save(path, lossless=True)


@pytest.mark.parametrize("channel_shape", [(), (3,)])
@pytest.mark.parametrize(
    ("suffix", "dtype", "writer"),
    [
        *[(suffix, dtype, write_with_opencv) for suffix in ("png", "tif", "pnm") for dtype in ("u1", "u2")],
        ("bmp", "u1", write_with_pillow),
        ("jp2", "u1", write_with_pillow),
        *[("tif", dtype, write_with_tifffile) for dtype in ("i2", "f4", "f2")],
    ],
)
def test_lossless_formats_round_trip(tmp_path, suffix, dtype, writer, channel_shape):
    pixels = make_random_array(SHAPE + channel_shape, dtype)
    writer(tmp_path / f"a.{suffix}", pixels)
    metadata, frame = read_single_frame(tmp_path)
    assert np.array_equal(frame.pixels.squeeze(), pixels)
    assert (metadata.size, metadata.rgb, metadata.compressed) == (SHAPE[::-1], bool(channel_shape), False)
    assert metadata.dtype == ("f4" if "f" in dtype else dtype)
    assert frame.can_saturate == ("f" not in dtype)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[ORIENTATION_TAG] = orientation
    Image.fromarray(make_random_array((*SHAPE, 3))).save(path, exif=exif)
    with Image.open(path) as image:
        expected = ImageOps.exif_transpose(image)
    metadata, frame = read_single_frame(path)
    assert np.array_equal(frame.pixels, expected)
    assert (metadata.size, frame.origin) == (expected.size, (0, 0))


def test_chroma_step_is_transposed_with_the_image(tmp_path):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    Image.fromarray(make_random_array((*SHAPE, 3))).save(tmp_path / "a.jpg", exif=exif, subsampling="4:2:2")
    metadata = open_burst(tmp_path).metadata
    assert (metadata.chroma_step, metadata.compressed) == ((1, 2), True)


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_is_converted_to_rgb(tmp_path, suffix):
    Image.new("CMYK", (16, 16), (0, 255, 255, 0)).save(tmp_path / f"a.{suffix}")
    assert np.allclose(read_single_frame(tmp_path)[1].get_values(), (1, 0, 0), atol=0.02)


def test_additional_mpo_images_are_ignored(tmp_path):
    first, second = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
    first.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[second])
    assert np.allclose(read_single_frame(tmp_path)[1].get_values(), (1, 0, 0), atol=0.02)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize("is_gray", [False, True])
def test_palette_indices_are_expanded(tmp_path, suffix, is_gray):
    indices, palette = make_random_array(SHAPE), make_random_array((256, 1 if is_gray else 3), seed=1)
    image = Image.fromarray(indices)
    image.putpalette(np.broadcast_to(palette, (256, 3)).tobytes())
    image.save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_single_frame(tmp_path)[1].pixels, palette[indices])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_bilevel_images_are_read_as_zero_and_one(tmp_path, suffix):
    bits = make_random_array(SHAPE) > 127
    Image.fromarray(bits).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_single_frame(tmp_path)[1].get_values()[..., 0], bits)


def test_miniswhite_tiff_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_random_array(SHAPE), photometric="miniswhite")
    assert np.array_equal(read_single_frame(tmp_path)[1].pixels[..., 0], 255 - make_random_array(SHAPE))


@pytest.mark.parametrize(
    ("suffix", "mode"), [("png", "LA"), ("png", "RGBA"), ("tif", "RGBA"), ("webp", "RGBA")]
)
def test_alpha_becomes_the_validity_mask(tmp_path, suffix, mode):
    pixels, is_opaque = make_random_array((*SHAPE, len(mode))), make_random_array(SHAPE, seed=1) > 60
    pixels[..., -1] = 255 * is_opaque
    write_with_pillow(tmp_path / f"a.{suffix}", pixels)
    metadata, frame = read_single_frame(tmp_path)
    assert metadata.channels == len(mode) - 1
    assert np.array_equal(frame.valid, is_opaque)
    assert np.array_equal(frame.pixels[is_opaque], pixels[is_opaque][:, :-1])


@pytest.mark.parametrize("suffix", ["png", "webp", "gif", "tif"])
def test_animations_and_pages_can_be_read_backward(tmp_path, suffix):
    first, *other_images = (Image.new("RGB", (16, 12), (40 * index, 10, 200)) for index in range(5))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=other_images, lossless=True)
    frames = open_burst(tmp_path).read([4, 2, 1])
    assert [(frame.index, *frame.pixels[0, 0]) for frame in frames] == [
        (index, 40 * index, 10, 200) for index in (4, 2, 1)
    ]


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3), (3, 32, 32, 3)])
def test_ten_bit_avif_keeps_its_precision(tmp_path, shape):
    counts = make_random_array(shape, np.uint16) >> 6
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(counts, 100, bitspersample=10, speed=10))
    metadata, frames = read_all_frames(tmp_path)
    assert metadata.dtype == np.uint16
    assert np.allclose(np.squeeze([frame.get_values() for frame in frames]), counts / 1023, atol=0.002)


def test_ten_bit_heic_keeps_its_precision(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    ramp = np.linspace(0, 65535, 64 * 64 * 3).astype(np.uint16).reshape(64, 64, 3)
    pillow_heif.from_bytes("RGB;16", (64, 64), ramp.tobytes()).save(
        tmp_path / "a.heic", quality=-1, chroma=444
    )
    metadata, frame = read_single_frame(tmp_path)
    assert metadata.dtype == np.uint16
    assert np.allclose(frame.get_values(), ramp / 65535, atol=0.002)


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(InputError, match=r"pip install 'burstsharp\[heic\]'"):
        open_burst(tmp_path)


def test_signature_overrides_the_suffix(tmp_path):
    tifffile.imwrite(tmp_path / "a.jpg", make_random_array(SHAPE))
    assert np.array_equal(read_single_frame(tmp_path)[1].pixels[..., 0], make_random_array(SHAPE))


def test_mixed_bit_depths_normalize_to_equal_values(tmp_path):
    write_with_opencv(tmp_path / "0.png", make_random_array(SHAPE))
    write_with_opencv(tmp_path / "1.png", make_random_array(SHAPE) * np.uint16(257))
    metadata, (frame_8_bit, frame_16_bit) = read_all_frames(tmp_path)
    assert metadata.dtype == np.uint16
    assert np.allclose(frame_8_bit.get_values(), frame_16_bit.get_values())


def test_times_come_from_exif_sub_seconds(tmp_path):
    for frame_index, (second, fraction) in enumerate([(58, "95"), (59, "075")]):
        exif = Image.Exif()
        exif.get_ifd(EXIF_IFD_TAG).update(
            {DATE_TIME_ORIGINAL_TAG: f"2024:05:01 10:00:{second}", SUBSEC_TIME_ORIGINAL_TAG: fraction}
        )
        Image.new("L", (8, 8)).save(tmp_path / f"{frame_index}.jpg", exif=exif)
    first, second = read_all_frames(tmp_path)[1]
    assert second.time - first.time == pytest.approx(0.125, abs=1e-6)


def test_motion_photo_opens_as_video_only_when_it_is_the_sole_input(tmp_path):
    clip = write_video(
        tmp_path / "clip.mp4", [make_random_array((32, 48, 3), seed=index) for index in range(5)]
    )
    video = clip.read_bytes()
    clip.unlink()
    for name in ("a.MP.jpg", "b.MP.jpg"):
        Image.new("RGB", (96, 64)).save(tmp_path / name, xmp=b'GCamera:MotionPhoto="1"')
        with (tmp_path / name).open("ab") as file:
            file.write(video)
    single_file_burst, directory_burst = open_burst(tmp_path / "a.MP.jpg"), open_burst(tmp_path)
    assert (
        len(single_file_burst),
        single_file_burst.metadata.size,
        len(directory_burst),
        directory_burst.metadata.size,
    ) == (5, (48, 32), 2, (96, 64))
    assert "96x64 still" in single_file_burst.metadata.tags["notes"][0]


def test_live_photo_opens_as_video_with_the_exif_of_its_still(tmp_path):
    exif = Image.Exif()
    exif[MODEL_TAG] = "Phone"
    Image.new("RGB", (96, 64)).save(tmp_path / "IMG_1.JPG", exif=exif)
    write_video(tmp_path / "IMG_1.mov", [make_random_array((32, 48, 3), seed=index) for index in range(5)])
    for source in (tmp_path, sorted(tmp_path.iterdir())):
        burst = open_burst(source)
        assert (len(burst), len(burst.paths), burst.metadata.tags["exif"]["main"][MODEL_TAG]) == (
            5,
            2,
            "Phone",
        )


def write_empty_png(path, side_length):
    """Write a PNG that declares a square RGB image but has no pixel data."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side_length, side_length, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    body = [
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    ]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    return path


def test_size_limits_are_checked_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "get_memory_limit_bytes", lambda: 8e9)
    assert open_burst(write_empty_png(tmp_path / "real.png", 14_200)).metadata.size == (14_200, 14_200)
    for side_length in (25_000, 100_000):
        with pytest.raises(InputError, match=r"huge\.png.*limit of 500 megapixels"):
            open_burst(write_empty_png(tmp_path / "huge.png", side_length))
    monkeypatch.setattr(limits, "get_memory_limit_bytes", lambda: 1e9)
    with pytest.raises(InputError, match=r"needs 2\.4 GB"):
        open_burst(tmp_path / "real.png")
