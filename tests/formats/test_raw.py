"""RAW input (CFA patterns, levels, geometry, lens shading) and output (development, linear DNG)."""

import struct

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
from formats.files import (
    CAMERA_FROM_SRGB,
    RGGB,
    WHITE_BALANCE_GAINS,
    X_TRANS,
    encode_opcode_list,
    encode_rationals,
    make_mosaic,
    make_random_array,
    read_all_frames,
    read_single_frame,
    save_image,
    tile_cfa_pattern,
    write_dng,
)
from PIL import Image, ImageOps

from burstsharp.errors import InputError
from burstsharp.formats import open_burst, render_for_display
from burstsharp.frames import UnreadableFrame
from burstsharp.geometry import Box
from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.registration import register_burst

BAYER_PATTERNS = [np.roll(RGGB, (y, x), (0, 1)) for y in (0, 1) for x in (0, 1)]
SHAPE = 47, 62


def quantize(values, black=64, white=1023):
    """Convert fractions of full scale to uint16 sensor counts."""
    return np.rint(np.clip(values, 0, 1) * (white - black) + black).astype(np.uint16)


def make_scene():
    """Return uniform RGB noise in [0, 1]."""
    return make_random_array((*SHAPE, 3)) / 255


@pytest.mark.parametrize("pattern", [*BAYER_PATTERNS, X_TRANS])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_sample_keeps_its_color_after_crop_and_orientation(tmp_path, pattern, orientation):
    """The active area and default crop start on odd pixels, and Pillow gives the expected orientation."""
    stored = np.pad(quantize(make_mosaic(make_scene(), pattern)), ((3, 2), (5, 0)))
    geometry = [(50829, "I", 4, (3, 5, 50, 67)), (50719, "I", 2, (1, 3)), (50720, "I", 2, (57, 40))]
    write_dng(tmp_path / "a.dng", stored, pattern, tags=geometry, main_tags=[(274, "H", 1, orientation)])
    cropped = Image.fromarray(make_random_array((*SHAPE, 3))[3:43, 1:58])
    cropped.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(cropped)) / 255
    metadata, frame = read_single_frame(tmp_path)
    assert metadata.size == expected.shape[1::-1] and frame.origin == (0, 0)
    assert np.allclose(
        frame.get_values(), np.take_along_axis(expected, frame.get_color_indices()[..., None], 2), atol=1e-3
    )


@pytest.mark.parametrize("black", [[60, 64, 64, 70], [60.5, 63.25, 66.75, 70]])
@pytest.mark.parametrize("sub_ifd", [False, True])
def test_black_levels_apply_by_position(tmp_path, black, sub_ifd):
    black_map, counts = (
        tile_cfa_pattern(np.reshape(black, (2, 2)), SHAPE),
        make_random_array(SHAPE, np.uint16) % 970 + 54,
    )
    write_dng(tmp_path / "a.dng", counts, black=black, tags=[(50713, "H", 2, (2, 2))], sub_ifd=sub_ifd)
    values = read_single_frame(tmp_path)[1].get_values()[..., 0]
    assert np.allclose(values, (counts - black_map) / (1023 - black_map), atol=2e-5)


def test_white_level_defaults_to_the_bit_depth(tmp_path):
    write_dng(tmp_path / "a.dng", make_random_array(SHAPE, np.uint16), black=0, white=None)
    frame = read_single_frame(tmp_path)[1]
    assert np.allclose(frame.get_values()[..., 0], make_random_array(SHAPE, np.uint16) / 65535)
    assert frame.noise is None


def test_linearization_table_and_noise_profile_are_read(tmp_path):
    table = np.arange(256) ** 2
    tags = [(50712, "H", 256, table.tolist()), (51041, "d", 2, (2e-4, 3e-6))]
    write_dng(tmp_path / "a.dng", make_random_array(SHAPE), black=0, white=65025, tags=tags)
    frame = read_single_frame(tmp_path)[1]
    assert np.allclose(frame.get_values()[..., 0], (make_random_array(SHAPE) / 255) ** 2)
    assert frame.noise == pytest.approx((2e-4, 3e-6))


@pytest.mark.parametrize(
    "codec_options",
    [
        {},
        {"compression": "zlib"},
        {"compression": 52546, "compressionargs": {"lossless": True}},
        {
            "compression": "jpeg",
            "compressionargs": {"lossless": True, "bitspersample": 16},
            "bitspersample": 16,
        },
    ],
    ids=["uncompressed", "deflate", "jpeg-xl", "lossless-jpeg"],
)
@pytest.mark.parametrize("layout", ["mosaic", "linear", "mono"])
def test_each_codec_decodes_mosaic_linear_and_monochrome_dng(tmp_path, layout, codec_options):
    counts = quantize(make_scene() if layout == "linear" else make_scene()[..., 0])
    black = [64] * 3 if layout == "linear" else 64
    write_dng(
        tmp_path / "a.dng",
        counts,
        RGGB if layout == "mosaic" else None,
        black,
        tile=(32, 32),
        **codec_options,
    )
    metadata, frame = read_single_frame(tmp_path)
    assert np.array_equal(frame.pixels.squeeze(), counts)
    assert (metadata.channels, metadata.linear, frame.black, frame.white) == (
        1 if layout == "mono" else 3,
        True,
        64,
        1023,
    )
    assert metadata.white_balance == pytest.approx((1, 1, 1) if layout == "mono" else WHITE_BALANCE_GAINS)


def test_truncated_dng_and_non_rgb_filters_are_reported(tmp_path):
    paths = [write_dng(tmp_path / f"{index}.dng", quantize(make_mosaic(make_scene()))) for index in range(3)]
    paths[0].write_bytes(paths[0].read_bytes()[:-500])
    assert [isinstance(frame, UnreadableFrame) for frame in read_all_frames(tmp_path)[1]] == [
        True,
        False,
        False,
    ]
    with pytest.raises(InputError, match="not red, green and blue"):
        open_burst(write_dng(paths[0], make_random_array(SHAPE, np.uint16), np.array([[3, 4], [5, 1]])))


def test_libraw_reader_agrees_with_dng_reader(tmp_path):
    """A DNG with a proprietary suffix is decoded by the LibRaw reader."""
    stored = np.pad(quantize(make_mosaic(make_scene(), BAYER_PATTERNS[1])), ((2, 1), (4, 0)))
    tags = [(50829, "I", 4, (2, 4, 48, 66)), (50713, "H", 2, (2, 2))]
    for name in ("a.dng", "a.pef"):
        write_dng(
            tmp_path / name,
            stored,
            BAYER_PATTERNS[1],
            [60, 62, 64, 66],
            tags=tags,
            main_tags=[(274, "H", 1, 6)],
        )
    dng_metadata, dng_frame = read_single_frame(tmp_path / "a.dng")
    metadata, frame = read_single_frame(tmp_path / "a.pef")
    assert np.array_equal(dng_frame.get_color_indices(), frame.get_color_indices())
    assert np.allclose(dng_frame.get_values(), frame.get_values())
    assert np.allclose(metadata.tags["camera_from_xyz"], dng_metadata.tags["camera_from_xyz"], atol=0.01)
    assert metadata.white_balance == pytest.approx(WHITE_BALANCE_GAINS, rel=1e-3)


def test_hot_pixels_are_masked_but_stars_are_not(tmp_path):
    y, x = np.indices(SHAPE)
    for frame_index in range(4):
        irradiance = (
            0.05
            + make_random_array(SHAPE, seed=frame_index) / 255e2
            + 0.8 * np.exp(-((x - 40) ** 2 + (y - 30) ** 2) / 0.5)
        )
        irradiance[10, 11] = 0.7
        irradiance[20, 5 + frame_index] = 0.9
        write_dng(tmp_path / f"{frame_index}.dng", quantize(irradiance))
    model = register_burst(open_inputs(tmp_path, InputOptions()), parse_run_config()).model
    assert [finding.description for finding in model.findings] == ["1 hot pixel, masked"]
    for frame in (registered.frame for registered in model.frames):
        assert np.argwhere(~frame.valid).tolist() == [[10, 11]]
        assert frame.get_values()[10, 11] < 0.07


def test_declared_bad_pixels_are_masked(tmp_path):
    opcodes = encode_opcode_list((5, struct.pack(">9I", 0, 1, 1, 4, 7, 10, 20, 11, 22)))
    write_dng(
        tmp_path / "a.dng", quantize(make_mosaic(make_scene())), tags=[(51008, 7, len(opcodes), opcodes)]
    )
    assert np.argwhere(~read_single_frame(tmp_path)[1].valid).tolist() == [[4, 7], [10, 20], [10, 21]]


def write_shaded_dng(path):
    """Write a flat gray field with a per-color falloff to the right; return its metadata and upright RGB."""
    height, width = SHAPE
    slopes, opcodes = np.array([1.5, 1.0, 0.5]), []
    for top, left in np.ndindex(2, 2):
        header = struct.pack(">10I4dI", top, left, height, width, 0, 1, 2, 2, 2, 2, 1, 1, 0, 0, 1)
        opcodes.append((9, header + struct.pack(">4f", *[1, 1 + slopes[RGGB[top, left]]] * 2)))
    flat_field = np.tile(
        0.4 / WHITE_BALANCE_GAINS / (1 + slopes * (np.arange(width)[:, None] + 0.5) / width), (height, 1, 1)
    )
    tags = [(51009, 7, len(encode_opcode_list(*opcodes)), encode_opcode_list(*opcodes))]
    write_dng(path, quantize(make_mosaic(flat_field)), tags=tags, main_tags=[(274, "H", 1, 6)])
    return open_burst(path).metadata, np.rot90(flat_field, -1)


def test_gain_maps_flatten_a_rotated_and_cropped_result(tmp_path):
    metadata, flat_field = write_shaded_dng(tmp_path / "a.dng")
    region = Box(5, 30, 20, 25)
    with rawpy.imread(
        str(
            save_image(
                tmp_path / "out.dng", flat_field[region.slices].repeat(2, 0).repeat(2, 1), metadata, 2, region
            )
        )
    ) as raw:
        assert np.allclose(
            raw.raw_image_visible[..., :3] / raw.white_level, 0.4 / WHITE_BALANCE_GAINS, rtol=0.01
        )
    assert np.ptp(render_for_display(flat_field, metadata)) <= 2


def test_clipped_highlights_develop_white(tmp_path):
    metadata, flat_field = write_shaded_dng(tmp_path / "a.dng")
    flat_field = flat_field.copy()
    flat_field[:8], flat_field[-8:] = (0.7, 1, 0.9), (1, 0.98, 1)
    preview = render_for_display(flat_field, metadata)
    assert (preview[:8] == 255).all() and (preview[-8:] == 255).all()


def test_development_matches_libraw(tmp_path):
    patches = np.random.default_rng(0).uniform(0.02, 0.2, (4, 4, 3)).repeat(24, 0).repeat(24, 1)
    camera_rgb = patches @ CAMERA_FROM_SRGB.T / WHITE_BALANCE_GAINS
    path = write_dng(tmp_path / "a.dng", quantize(make_mosaic(camera_rgb), 0, 65535), black=0, white=65535)
    with rawpy.imread(str(path)) as raw:
        expected = raw.postprocess(use_camera_wb=True).astype(int)
    actual = cv2.imread(str(save_image(tmp_path / "out.jpg", camera_rgb, open_burst(path).metadata)))[
        ..., ::-1
    ]
    assert np.abs(actual - expected)[12::24, 12::24].max() <= 8


@pytest.mark.parametrize("is_monochrome", [False, True])
def test_linear_dng_keeps_exposure_color_and_tags(tmp_path, is_monochrome):
    baseline_exposure = [(50730, "2i", 1, encode_rationals(1.5))]
    path = write_dng(
        tmp_path / "a.dng",
        quantize(make_scene()[..., 0]),
        None if is_monochrome else RGGB,
        main_tags=baseline_exposure,
    )
    image = make_scene()[..., : 1 if is_monochrome else 3]
    output = save_image(tmp_path / "out.dng", image, open_burst(path).metadata)
    with rawpy.imread(str(output)) as actual, rawpy.imread(str(path)) as expected:
        values = np.atleast_3d(actual.raw_image_visible)[..., :3] - actual.black_level_per_channel[0]
        assert np.allclose(values / actual.white_level, image, atol=1e-5)
        assert np.allclose(actual.camera_whitebalance, expected.camera_whitebalance)
        assert np.allclose(actual.color_matrix, expected.color_matrix)
    with tifffile.TiffFile(output) as tiff:
        tags = tiff.pages.first.tags
        assert (tags["Model"].value, tags["BaselineExposure"].value) == ("Model", (15000, 10000))
