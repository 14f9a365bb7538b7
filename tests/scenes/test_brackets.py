"""Exposure brackets: their detection, their radiance, ghosts, and the files that they are written to."""

import io
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
from formats.files import RGGB, WHITE_BALANCE_GAINS, write_dng
from PIL import ExifTags, Image, ImageCms
from scenes.synthetic import make_dead_leaves

from burstsharp import InputError, Zoom, super_resolve, write_aligned_frames
from burstsharp.develop.color import DISPLAY_P3, encode_srgb
from burstsharp.formats import check_output_image, render_for_display
from burstsharp.formats.naming import get_default_suffix
from burstsharp.formats.profiles import build_color_tags, build_linear_profile
from burstsharp.frames import BurstMetadata
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.simulation.bracket import simulate_bracket
from burstsharp.simulation.camera import quantize

TEXTURE = make_dead_leaves((224, 160), seed=1)
TOLERANCE = 0.05  # of the radiance
BLACK_LEVEL, WHITE_LEVEL = 256, 16383


@cache
def simulate_exposures(stops=(0, -2, 2), **options):
    return simulate_bracket(TEXTURE, stops, **options)


def encode_frames(bracket):
    return [quantize(encode_srgb(frame)) for frame in bracket.frames]


def measure_error(image, bracket, mask):
    """Return the 90th percentile of the relative error in `mask`, after a blur of 1.5 input pixels."""
    blurred, truth = (cv2.GaussianBlur(part.mean(2), (0, 0), 3) for part in (image, bracket.radiance))
    return np.quantile(np.abs(blurred / truth - 1)[mask], 0.9)


def assert_true_radiance(image, bracket):
    assert measure_error(image, bracket, bracket.highlights) < TOLERANCE
    assert measure_error(image, bracket, bracket.shadows) < TOLERANCE


def is_bracket(frames):
    return any(finding.kind == "bracket" for finding in open_inputs(frames, InputOptions()).findings)


@pytest.fixture(scope="module")
def srgb_result():
    return super_resolve(encode_frames(simulate_exposures()), reference=0)


def test_srgb_bracket_gives_the_true_radiance(srgb_result):
    assert_true_radiance(srgb_result.image, simulate_exposures())
    assert [frame.gain for frame in srgb_result.frames] == pytest.approx([1, 1 / 4, 4], rel=0.03)
    assert all(frame.used for frame in srgb_result.frames)
    assert "-2.0 to +2.0 EV" in srgb_result.findings[0].summary
    assert "exposures were merged" in srgb_result.advice
    assert srgb_result.before.max() == pytest.approx(1)


def test_tiff_is_linear_and_png_and_jpeg_show_the_whole_range(srgb_result, tmp_path):
    bracket = simulate_exposures()
    for name in ("out.tif", "out.png", "out.jpg"):
        srgb_result.save(tmp_path / name)
    np.testing.assert_allclose(tifffile.imread(tmp_path / "out.tif"), srgb_result.image, rtol=1e-6)
    assert get_default_suffix(srgb_result.metadata, bayer=False) == ".png"
    for name in ("out.png", "out.jpg"):
        gray = cv2.imread(str(tmp_path / name)).mean(2) / 255
        for mask in (bracket.highlights, bracket.shadows):
            assert 0.12 < gray[mask].mean() < 0.95
            assert np.corrcoef(gray[mask], TEXTURE.mean(2)[mask])[0, 1] > 0.8


@pytest.mark.parametrize("adjustment", [{"denoise": 0}, {"denoise": 2, "sharpness": 1.2}])
def test_adjusted_bracket_is_still_radiance(srgb_result, adjustment):
    adjusted = srgb_result.render(**adjustment).image
    assert not np.array_equal(adjusted, srgb_result.image)
    assert_true_radiance(adjusted, simulate_exposures())


def test_integer_tiff_is_tone_mapped_like_a_png(srgb_result, tmp_path):
    for name in ("out.tif", "out.png"):
        srgb_result.save(tmp_path / name, bit_depth=8)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), Image.open(tmp_path / "out.png"))


def test_raw_bracket_gives_the_true_radiance_in_a_dng(tmp_path):
    bracket = simulate_exposures(mosaic="RGGB", sensitivities=tuple(1 / WHITE_BALANCE_GAINS))
    for index, frame in enumerate(bracket.frames):
        counts = np.rint(BLACK_LEVEL + frame * (WHITE_LEVEL - BLACK_LEVEL)).astype(np.uint16)
        write_dng(tmp_path / f"{index}.dng", counts, RGGB, BLACK_LEVEL, WHITE_LEVEL)
    super_resolve(tmp_path, reference=0).save(tmp_path / "out.dng")
    with tifffile.TiffFile(tmp_path / "out.dng") as tiff:
        numerator, denominator = tiff.pages.first.tags["BaselineExposure"].value
    with rawpy.imread(str(tmp_path / "out.dng")) as raw:
        radiance = raw.raw_image[..., :3] / raw.white_level * 2 ** (numerator / denominator)
    assert_true_radiance(radiance, bracket)


def test_moving_object_leaves_no_ghost():
    """The frames are linear and untagged. The darkest shows the object in the window, where the rest clip."""
    bracket = simulate_exposures(has_moving_object=True)
    image = super_resolve([quantize(frame, np.uint16) for frame in bracket.frames], reference=0).image
    assert measure_error(image, bracket, bracket.shadows) < TOLERANCE
    ratios = (image.mean(2) / bracket.radiance.mean(2))[bracket.ghosts]
    assert np.quantile(ratios, 0.01) > 0.6  # the object has under half the radiance of its surroundings
    assert np.median(ratios) == pytest.approx(1, abs=2 * TOLERANCE)
    assert image[76:84, 135:143].mean() == pytest.approx(0.08, rel=0.15)


@pytest.mark.parametrize("stated_stops", [(0, -2, 2), (0, 1, 0.5)], ids=["true", "wrong"])
def test_exif_exposures_fix_the_contrast_of_an_unknown_response_only_if_consistent(stated_stops, tmp_path):
    for index, (frame, stop) in enumerate(zip(simulate_exposures().frames, stated_stops, strict=True)):
        encoded, exif = encode_srgb(frame), Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ExposureTime] = 2.0**stop / 64
        s_curve = encoded + 0.5 * encoded * (1 - encoded) * (2 * encoded - 1)
        Image.fromarray(quantize(s_curve)).save(tmp_path / f"{index}.jpg", quality=98, exif=exif)
    result = super_resolve(tmp_path, reference=0, method="draft")
    stops = np.log2([frame.gain for frame in result.frames])
    assert stops[1] == pytest.approx(-stops[2], abs=0.1)
    if stated_stops == (0, -2, 2):
        assert stops[2] == pytest.approx(2, abs=0.05)
        assert (
            measure_error(result.image, simulate_exposures(), simulate_exposures().highlights) < 2 * TOLERANCE
        )
    else:
        assert stops[2] > 2


def test_tone_map_off_keeps_the_exposure_of_the_reference():
    result = super_resolve(encode_frames(simulate_exposures()), reference=0, method="average", tone_map="off")
    assert result.image[simulate_exposures().highlights].mean() == pytest.approx(1, abs=0.03)
    assert (result.metadata.dtype, result.findings, result.settings["tone_map"]) == (np.uint8, (), "off")


def test_drizzle_never_merges_on_the_logarithmic_scale():
    frames = encode_frames(simulate_exposures())
    assert not super_resolve(frames, method="drizzle", reference=0, roi=(8, 8, 32, 32)).findings
    with pytest.raises(InputError, match="cannot be combined with --method drizzle"):
        super_resolve(frames, method="drizzle", tone_map="on")


def test_aligned_frames_are_the_recorded_exposures(tmp_path):
    frames, (x, y, width, height) = encode_frames(simulate_exposures()), (20, 10, 80, 60)
    result = super_resolve(
        frames, reference=0, method="average", roi=(x, y, width, height), extras=["aligned"]
    )
    np.testing.assert_allclose(result.aligned_frames[0].render(), result.before, atol=1e-3)
    normal, dark, bright = (cv2.imread(str(path)) for path in write_aligned_frames(result, tmp_path))
    assert np.abs(normal[..., ::-1] - frames[0][y : y + height, x : x + width].astype(int)).mean() < 3
    window = np.s_[10:34, 44:70]
    assert bright[window].min() >= 254 and normal[window].mean() > 250 > dark[window].mean()


def test_format_that_cannot_hold_radiance_is_rejected_before_the_solve(tmp_path):
    def check_output(metadata, size, _inputs):
        check_output_image(tmp_path / "out.fits", metadata=metadata, size=size, bit_depth=16)

    with pytest.raises(InputError, match="--bit-depth 16"):
        super_resolve(encode_frames(simulate_exposures()), reference=0, check=check_output)


def test_zoom_returns_radiance():
    image = Zoom(encode_frames(simulate_exposures()), reference=0)((64, 16, 32, 24))
    assert image.mean() == pytest.approx(simulate_exposures().radiance[32:80, 128:192].mean(), rel=TOLERANCE)


@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        ((-1, 0, 1), True),
        ((0, 0, 0, -2, -2, -2, 2, 2, 2), True),
        (tuple(np.linspace(-1.5, 1.5, 9)), False),
        ((0, 0.9, -0.5, 0.4, -1.1, 0.1, 1.2, -0.7), False),
        ((0, 0, 0, 0, 0, 0, 0, -2), False),
    ],
    ids=["narrow", "grouped", "drift", "flicker", "one-dark-frame"],
)
def test_only_deliberate_exposure_steps_are_a_bracket(stops, expected):
    assert is_bracket(encode_frames(simulate_exposures(stops))) == expected


def test_blank_and_unrelated_frames_are_left_out_of_a_bracket():
    frames = encode_frames(simulate_exposures())
    frames += [np.zeros_like(frames[0]), quantize(make_dead_leaves((112, 80), seed=2))]
    result = super_resolve(frames, reference=0, method="draft")
    assert [frame.used for frame in result.frames] == [True, True, True, False, False]
    assert_true_radiance(result.image, simulate_exposures())


def test_tone_map_on_forces_a_bracket_or_names_the_unsupported_input():
    frames = encode_frames(simulate_exposures((0, -0.5, 0.5)))
    result = super_resolve(frames, reference=0, method="average", tone_map="on")
    assert result.frames[1].gain == pytest.approx(2**-0.5, rel=0.05)
    with pytest.raises(InputError, match="frame count of 1"):
        super_resolve(frames[:1], tone_map="on")


def test_tone_mapping_leaves_no_halo_and_no_seam():
    """Flat areas 10 stops apart stay flat up to their edge, in an image of several strips."""
    radiance = np.full((400, 900, 3), 0.02, np.float32)
    radiance[120:280, 500:800] = 20
    metadata = BurstMetadata((900, 400), 3, np.dtype(np.float32), rgb=True)
    rendered = render_for_display(radiance, replace(metadata, tags={"radiance_range": (1 / 16, 64)}))[..., 1]
    for area in (rendered[200, 380:498], rendered[200, 502:798], rendered[:118, 650], rendered[122:278, 650]):
        assert np.ptp(area) <= 12
    assert 40 < rendered[200, 400] < rendered[200, 650] < 255


def test_linear_profile_keeps_the_primaries():
    tags = build_color_tags(DISPLAY_P3, 13, True)
    original, linear = (
        ImageCms.ImageCmsProfile(io.BytesIO(data)).profile
        for data in (tags["icc"], build_linear_profile(tags, True))
    )
    assert linear.red_colorant[0] == pytest.approx(original.red_colorant[0], abs=2e-3)
