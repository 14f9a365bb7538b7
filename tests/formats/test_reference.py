"""The reference's metadata and orientation reach the output, and calibration follows the sensor's pixels."""

from itertools import product

import cv2
import numpy as np
import pytest
import tifffile
from formats.files import (
    SAMPLE_DIRECTORY,
    encode_rationals,
    make_mosaic,
    make_random_array,
    needs_samples,
    read_all_frames,
    read_single_frame,
    save_image,
    write_dng,
)
from PIL import Image, ImageOps

import burstsharp
from burstsharp.errors import InputError
from burstsharp.formats import open_burst
from burstsharp.geometry import Box

ORIENTATION_TAG, DATE_TIME_TAG, AS_SHOT_NEUTRAL_TAG = 274, 306, 50728
FAST_OPTIONS = {"scale": 1, "method": "average", "psf": 0.5, "motion": "shift"}


def render_frames(count, shape=(48, 64)):
    """Return 8-bit crops of one texture, each shifted one pixel further in x."""
    texture = cv2.GaussianBlur(make_random_array((shape[0], shape[1] + count), np.float32), (0, 0), 1.5)
    texture = cv2.normalize(texture, None, 30, 200, cv2.NORM_MINMAX).astype(np.uint8)
    return [texture[:, index : index + shape[1]] for index in range(count)]


def write_tagged_image(path, pixels, orientation, date="2024:01:01 00:00:00"):
    exif = Image.Exif()
    exif.update({ORIENTATION_TAG: orientation, DATE_TIME_TAG: date})
    Image.fromarray(pixels).save(path, exif=exif.tobytes())
    return path


def apply_orientation(pixels, orientation):
    """Apply an EXIF orientation with Pillow, independently of the package."""
    image = Image.fromarray(pixels)
    image.getexif()[ORIENTATION_TAG] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("reference", [None, 2])
def test_every_entry_point_reports_the_references_exif(tmp_path, reference):
    paths = [
        write_tagged_image(tmp_path / f"{index}.png", pixels, 1, f"2024:01:01 00:00:0{index}")
        for index, pixels in enumerate(render_frames(4))
    ]
    options = {"reference": reference, "exclude": [0]}
    result = burstsharp.super_resolve(paths, **FAST_OPTIONS, **options)
    burstsharp.pack(paths, tmp_path / "a.burst", **options)
    all_metadata = [
        result.metadata,
        burstsharp.OpenedBurst(paths).resolve(**FAST_OPTIONS, **options).metadata,
        burstsharp.Zoom(paths, **FAST_OPTIONS, **options)._reconstructor.model.metadata,
        open_burst(tmp_path / "a.burst").metadata,
    ]
    dates = [metadata.tags["exif"]["main"][DATE_TIME_TAG] for metadata in all_metadata]
    assert dates == [f"2024:01:01 00:00:0{result.reference}"] * 4


def test_raw_white_balance_is_the_references(tmp_path):
    for index, pixels in enumerate(render_frames(3)):
        path = write_dng(tmp_path / f"{index}.dng", make_mosaic(np.dstack([pixels] * 3)) * np.uint16(4))
        if index == 2:
            with tifffile.TiffFile(path, mode="r+") as tiff:
                tiff.pages.first.tags[AS_SHOT_NEUTRAL_TAG].overwrite(encode_rationals([0.25, 1, 0.8]))
    result = burstsharp.super_resolve(tmp_path, reference=2, **FAST_OPTIONS)
    assert result.metadata.white_balance == pytest.approx((4, 1, 1.25))


def test_fits_cards_are_the_references(tmp_path):
    fits = pytest.importorskip("astropy.io.fits")
    for index, pixels in enumerate(render_frames(3)):
        cards = {"CRPIX1": 30.0 - index, "DATE-OBS": f"2024-01-01T00:00:0{index}"}
        fits.writeto(tmp_path / f"{index}.fits", pixels, fits.Header(cards))
    burstsharp.super_resolve(tmp_path, reference=2, **FAST_OPTIONS).save(tmp_path / "out.fits")
    header = fits.getheader(tmp_path / "out.fits")
    assert (header["CRPIX1"], header["DATE-OBS"]) == (28, "2024-01-01T00:00:02")


def build_wcs_cards(system):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 80.0, "CRVAL2": 20.0}
    return {f"{key}{system}": value for key, value in cards.items()}


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize("row_order", ["TOP-DOWN", "BOTTOM-UP"])
@pytest.mark.parametrize("system", ["", "A"])
@pytest.mark.parametrize(
    "grid_cards",
    [
        {"CRPIX1": 4.0, "CRPIX2": 9.0, "CD1_1": -0.01, "CD1_2": 0.002, "CD2_1": 0.003, "CD2_2": 0.01},
        {"CRPIX1": 4.0, "CRPIX2": 9.0, "CDELT1": -0.01, "CDELT2": 0.02, "PC1_2": 0.3},
        {"PC1_1": -0.01, "PC1_2": 0.002, "PC2_2": 0.01},
    ],
)
@pytest.mark.parametrize("has_sip", [False, True])
def test_fits_world_coordinates_agree_with_astropy(tmp_path, grid_cards, system, row_order, has_sip):
    fits, wcs = pytest.importorskip("astropy.io.fits"), pytest.importorskip("astropy.wcs")
    cards = build_wcs_cards("") | build_wcs_cards(system) | {"ROWORDER": row_order}
    cards |= {f"{key}{system}": value for key, value in grid_cards.items()}
    if has_sip:
        cards = {f"CRPIX1{system}": 0.0, f"CRPIX2{system}": 0.0} | cards  # SIP requires them.
        cards |= {f"CTYPE1{system}": "RA---TAN-SIP", f"CTYPE2{system}": "DEC--TAN-SIP"}
        cards |= {"A_ORDER": 2, "B_ORDER": 2, "A_2_0": 0.004, "A_1_1": -0.002, "B_0_2": 0.003}
    fits.writeto(tmp_path / "a.fits", make_random_array((20, 20)), fits.Header(cards))
    metadata = open_burst(tmp_path).metadata
    header = fits.getheader(
        save_image(tmp_path / "out.fits", np.zeros((30, 30)), metadata, 3, Box(2, 3, 10, 10))
    )
    points_hr = np.array([[1.0, 4.0], [28.0, 16.0]])
    points_lr = (points_hr - 1) / 3 + (2, 3 if row_order == "TOP-DOWN" else 7)
    expected = wcs.WCS(fits.Header(cards), key=system or " ").all_pix2world(points_lr, 0)
    assert np.allclose(wcs.WCS(header, key=system or " ").all_pix2world(points_hr, 0), expected, 0, 1e-8)


@pytest.mark.parametrize("shape", [(6, 8), (6, 6)])
def test_calibration_matches_stored_pixels_for_all_tags(tmp_path, shape):
    signal, dark = make_random_array(shape) // 4, make_random_array(shape, seed=1) // 4
    for light_tag, dark_tag in product(range(1, 9), repeat=2):
        light_path = write_tagged_image(tmp_path / "light.png", signal + dark, light_tag)
        frame = read_single_frame(light_path, dark=write_tagged_image(tmp_path / "dark.png", dark, dark_tag))[
            1
        ]
        assert np.allclose(frame.get_values()[..., 0] * 255, apply_orientation(signal, light_tag), atol=1e-3)


@pytest.mark.parametrize("suffix", ["png", "heic"])
def test_flats_with_mixed_tags_are_averaged_on_stored_pixels(tmp_path, suffix):
    if suffix == "heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    flat = render_frames(1)[0]
    paths = [write_tagged_image(tmp_path / f"{tag}.{suffix}", flat, tag) for tag in (6, 8, 1, 3)]
    values = read_single_frame(paths[0], flat=paths[1:])[1].get_values()
    assert values.shape[:2] == (64, 48)
    assert np.ptp(values) < 1e-5


def test_a_master_dark_that_was_saved_upright_still_matches(tmp_path):
    dark = make_random_array((6, 8)) // 4
    frame = read_single_frame(
        write_tagged_image(tmp_path / "a.png", dark, 6), dark=apply_orientation(dark, 6)
    )[1]
    assert np.allclose(frame.get_values(), 0)


@pytest.mark.parametrize("odd_tag", [8, 1])
@pytest.mark.parametrize("reference", [0, 1, None])
def test_mixed_tags_on_the_same_sensor_pixels(tmp_path, odd_tag, reference):
    frames, tags = render_frames(4), [6, odd_tag, 6, 6]
    paths = [write_tagged_image(tmp_path / f"{index}.png", frames[index], tags[index]) for index in range(4)]
    result = burstsharp.super_resolve(paths, reference=reference, **FAST_OPTIONS)
    expected = apply_orientation(frames[result.reference], tags[result.reference])
    assert np.allclose(result.before * 255, expected, atol=0.01)
    assert np.abs(result.image * 255 - expected).mean() < 4
    assert all(frame.used for frame in result.frames)
    for frame in result.frames:
        assert np.allclose(np.array(frame.homography)[:2, :2], np.eye(2), atol=0.05)
    assert burstsharp.OpenedBurst(paths).preview(result.reference).shape[:2] == expected.shape


def test_files_that_are_stored_rotated_are_all_upright(tmp_path):
    frames = render_frames(8)
    for tag, upright in enumerate(frames, 1):
        stored = apply_orientation(upright, {6: 8, 8: 6}.get(tag, tag))
        write_tagged_image(tmp_path / f"{tag}.png", stored, tag)
    assert np.array_equal([frame.pixels[..., 0] for frame in read_all_frames(tmp_path)[1]], frames)


@needs_samples
def test_the_landscape_samples_are_all_upright():
    paths = [SAMPLE_DIRECTORY / f"jpeg/Landscape_{tag}.jpg" for tag in range(1, 9)]
    for path, frame in zip(paths, read_all_frames(paths)[1], strict=True):
        with Image.open(path) as image:
            assert np.array_equal(frame.pixels, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("shape", [(3, 32, 48), (1, 32, 200), (6, 32, 48)])
def test_channels_first_arrays_are_named_as_the_cause(shape):
    for source in (make_random_array((5, *shape)), list(make_random_array((5, *shape)))):
        with pytest.raises(InputError, match="channels first"):
            open_burst(source)


@pytest.mark.parametrize("source", [None, [None], [np.zeros((8, 8)), None], ["a.png", None]])
def test_a_source_of_none_is_named_as_the_cause(source):
    with pytest.raises(InputError, match="is None"):
        burstsharp.super_resolve(source)


def test_wildcards_are_expanded_and_literal_brackets_are_not(tmp_path):
    (directory := tmp_path / "shoot [1]").mkdir()
    for name, level in {"f1": 10, "f2": 20, "f10": 30, "f[1]": 40, "dark1": 2, "dark2": 4}.items():
        Image.new("L", (8, 8), level).save(directory / f"{name}.png")

    def read_levels(pattern, **options):
        return [
            round(frame.get_values().max() * 255) for frame in read_all_frames(str(pattern), **options)[1]
        ]

    assert read_levels(directory / "f?.png", dark=directory / "dark*.png") == [7, 17]
    assert read_levels(directory / "f[1].png") == [40]
    assert read_levels(tmp_path / "shoot*" / "f[12].png") == [10, 20]
    with pytest.raises(InputError, match="no file matches"):
        open_burst(directory / "*.dng")


def test_roi_and_mask_are_in_the_upright_pixels_of_a_transposed_reference(tmp_path):
    frames, tags = render_frames(3), [1, 6, 1]
    paths = [write_tagged_image(tmp_path / f"{index}.png", frames[index], tags[index]) for index in range(3)]
    mask = np.zeros((64, 48), bool)
    mask[:4] = True
    result = burstsharp.super_resolve(paths, reference=1, roi=(4, 36, 30, 26), mask=mask, **FAST_OPTIONS)
    assert np.allclose(result.before * 255, apply_orientation(frames[1], 6)[36:62, 4:34], atol=0.01)


def test_a_pack_is_calibrated_with_an_upright_dark(tmp_path):
    frames, dark = render_frames(3), make_random_array((48, 64)) // 16
    paths = [write_tagged_image(tmp_path / f"{index}.png", frames[index] + dark, 3) for index in range(3)]
    burstsharp.pack(paths, tmp_path / "a.burst", reference=0)
    frame = read_all_frames(tmp_path / "a.burst", dark=write_tagged_image(tmp_path / "dark.png", dark, 3))[1][
        0
    ]
    assert np.allclose(frame.get_values()[..., 0] * 255, apply_orientation(frames[0], 3), atol=0.01)
