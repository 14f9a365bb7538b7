"""OME and ImageJ stacks, FITS, SER, and calibration frames."""

import numpy as np
import pytest
import tifffile
from formats.files import (
    RGGB,
    make_mosaic,
    make_random_array,
    read_all_frames,
    read_single_frame,
    save_image,
    write_ser,
)

from burstsharp.errors import InputError
from burstsharp.formats import check_output_image, open_burst, read_mask, read_psf
from burstsharp.frames import UnreadableFrame
from burstsharp.geometry import Box


@pytest.fixture
def fits():
    """Return astropy.io.fits, skipping the test if the extra is not installed."""
    return pytest.importorskip("astropy.io.fits")


@pytest.mark.parametrize("channel_count", [2, 3, 5])
@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TCYX", {"imagej": True}),
        ("TCYX", {"imagej": True, "truncate": True}),
        ("TCYX", {"ome": True}),
        ("CTYX", {"ome": True, "compression": "lzw"}),
        ("TCYX", {}),
    ],
)
def test_stack_channel_axis_is_not_read_as_frames(tmp_path, axes, options, channel_count):
    stack = make_random_array((4, channel_count, 10, 12), np.uint16)
    stored = stack if axes == "TCYX" else stack.swapaxes(0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", metadata={"axes": axes}, **options)
    metadata, frames = read_all_frames(tmp_path)
    assert (metadata.channels, metadata.rgb) == (channel_count, False)
    assert np.array_equal([frame.pixels for frame in frames], np.moveaxis(stack, 1, 3))
    with pytest.raises(InputError, match=r"write a \.tif"):
        check_output_image(tmp_path / "out.png", metadata=metadata)


@pytest.mark.parametrize("tiff_dialect", ["imagej", "ome"])
@pytest.mark.parametrize(("axes", "shape"), [("ZYX", (5, 8, 8)), ("TZYX", (2, 5, 8, 8))])
def test_z_stack_is_rejected(tmp_path, tiff_dialect, axes, shape):
    tifffile.imwrite(
        tmp_path / "a.tif", make_random_array(shape), metadata={"axes": axes}, **{tiff_dialect: True}
    )
    with pytest.raises(InputError, match="z-stack of 5"):
        open_burst(tmp_path)


def test_ome_pixel_size_and_channel_names_reach_the_output(tmp_path):
    stack_metadata = {"axes": "TCYX", "PhysicalSizeX": 650, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    stack_metadata["Channel"] = {"Name": ["DAPI", "GFP <β>"]}
    tifffile.imwrite(
        tmp_path / "a.ome.tif", make_random_array((3, 2, 10, 12), np.uint16), metadata=stack_metadata
    )
    image = make_random_array((20, 24, 2), np.uint16)
    with tifffile.TiffFile(
        save_image(tmp_path / "out.tif", image / 65535, open_burst(tmp_path).metadata, 2)
    ) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert np.array_equal(tiff.asarray(), np.moveaxis(image, 2, 0))
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeY"]) == pytest.approx((0.325, 0.25))
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "GFP <β>"]


def test_imagej_pixel_size_is_divided_by_the_scale(tmp_path):
    stack_metadata = {"axes": "TYX", "unit": "micron"}
    tifffile.imwrite(
        tmp_path / "a.tif",
        make_random_array((5, 8, 8)),
        imagej=True,
        resolution=(2.5, 2.5),
        metadata=stack_metadata,
    )
    with tifffile.TiffFile(
        save_image(tmp_path / "out.tif", np.zeros((32, 32)), open_burst(tmp_path).metadata, 4)
    ) as tiff:
        assert (tiff.imagej_metadata["unit"], tiff.pages.first.resolution) == ("um", (10, 10))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4"])
def test_fits_cubes_round_trip(tmp_path, fits, dtype):
    cube = (make_random_array((4, 10, 12), np.uint16) // (1 if dtype != "u1" else 257)).astype(dtype)
    fits.writeto(tmp_path / "a.fits", cube)
    metadata, frames = read_all_frames(tmp_path)
    assert np.array_equal([frame.pixels[..., 0] for frame in frames], cube)
    written = fits.getdata(save_image(tmp_path / "out.fits", frames[2].get_values(), metadata))
    assert np.array_equal(written, cube[2]) and written.dtype.name == cube.dtype.name


def test_fits_nan_and_blank_pixels_are_invalid(tmp_path, fits):
    for name, plane, header in (("a", [[1.5, np.nan]], {}), ("b", np.int16([[7, -9]]), {"BLANK": -9})):
        fits.writeto(tmp_path / f"{name}.fits", np.array(plane), fits.Header(header))
        frame = read_single_frame(tmp_path / f"{name}.fits")[1]
        assert frame.valid.tolist() == [[True, False]] and frame.pixels[0, 0, 0] == plane[0][0]


@pytest.mark.parametrize(
    ("cards", "is_bottom_up"),
    [
        ({"BAYERPAT": "RGGB"}, False),
        ({"BAYERPAT": "GRBG", "XBAYROFF": 1, "ROWORDER": "TOP-DOWN"}, False),
        ({"BAYERPAT": "RGGB", "ROWORDER": "BOTTOM-UP"}, True),
        ({"BAYERPAT": "GBRG", "ROWORDER": "BOTTOM-UP"}, True),
    ],
)
def test_fits_bayer_pattern_is_correct_for_each_row_order_convention(tmp_path, fits, cards, is_bottom_up):
    mosaic = make_mosaic(np.full((32, 32, 3), (9000, 900, 300), np.uint16)) + make_random_array((32, 32))
    fits.writeto(tmp_path / "a.fits", mosaic[::-1] if is_bottom_up else mosaic, fits.Header(cards))
    metadata, frame = read_single_frame(tmp_path)
    assert np.array_equal(frame.pixels[..., 0], mosaic) and np.array_equal(frame.cfa_pattern, RGGB)
    assert (metadata.channels, metadata.rgb) == (3, True)


def test_fits_sky_coordinates_follow_the_crop_and_the_site_is_dropped(tmp_path, fits):
    from astropy.wcs import WCS

    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRPIX1": 4.0, "CRPIX2": 9.0, "CRVAL1": 80.0}
    cards |= {"CRVAL2": 20.0, "CDELT1": -0.01, "CDELT2": 0.01, "SITELAT": 51.5}
    fits.writeto(tmp_path / "a.fits", make_random_array((20, 20)), fits.Header(cards))
    header = fits.getheader(
        save_image(
            tmp_path / "out.fits", np.zeros((30, 30)), open_burst(tmp_path).metadata, 3, Box(2, 5, 10, 10)
        )
    )
    assert np.allclose(
        WCS(header).wcs_pix2world(1, 4, 0), WCS(fits.Header(cards)).wcs_pix2world(2, 6, 0), 0, 1e-8
    )
    assert "SITELAT" not in header


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("byte_order_flag", [0, 1])
def test_ser_byte_order_is_inferred_regardless_of_its_flag(tmp_path, byte_order, byte_order_flag):
    counts = make_random_array((3, 10, 12)) // 8 + np.uint16(2000)
    path = write_ser(
        tmp_path / "a.ser",
        counts.astype(byte_order + "u2"),
        9,
        12,
        byte_order_flag,
        6 * 10**17 + np.arange(3) * 50_000,
    )
    metadata, frames = read_all_frames(path)
    assert np.array_equal([frame.pixels[..., 0] for frame in frames], counts)
    assert (frames[2].time, frames[2].white, frames[2].cfa_pattern.tolist()) == (0.01, 4095, [[1, 0], [2, 1]])
    assert tifffile.imread(save_image(tmp_path / "out.tif", np.ones((10, 12, 3)), metadata)).max() == 4095


@pytest.mark.parametrize("shift", [4, 8])
def test_ser_with_high_aligned_samples_uses_the_16_bit_range(tmp_path, shift):
    counts = make_random_array((2, 10, 12), np.uint16) >> 12 << shift
    frame = read_all_frames(write_ser(tmp_path / "a.ser", counts, bit_depth=12))[1][1]
    assert np.allclose(frame.get_values()[..., 0], counts[1] / 65535)


def test_truncated_ser_loses_only_its_last_frame(tmp_path):
    path = write_ser(tmp_path / "a.ser", make_random_array((10_000, 4, 4)))
    path.write_bytes(path.read_bytes()[:-3])
    second_last, last = open_burst(path).read([9998, 9999])
    assert np.array_equal(second_last.pixels[..., 0], make_random_array((10_000, 4, 4))[9998])
    assert isinstance(last, UnreadableFrame)


@pytest.mark.parametrize("dark_dtype", [np.uint16, np.float32])
def test_dark_and_flat_invert_the_sensor_model(dark_dtype):
    rng = np.random.default_rng(0)
    scene, response, dark = (
        rng.uniform(0, 3e4, (9, 9)),
        rng.uniform(0.6, 1.4, (9, 9)),
        rng.integers(0, 900, (9, 9)),
    )
    response[4, 4] = 0
    light, flat = (np.rint(level * response + dark).astype(np.uint16) for level in (scene, 3e4))
    light[0, 0] = 65535
    frame = read_single_frame(
        [light], dark=dark.astype(dark_dtype), flat=[flat, flat] if dark_dtype is np.uint16 else response
    )[1]
    values, is_unsaturated_and_valid = frame.get_values()[..., 0], (response > 0) & (light < 65535)
    assert np.allclose(
        values[is_unsaturated_and_valid] * 65535, scene[is_unsaturated_and_valid] * response.mean(), atol=3
    )
    assert values[0, 0] >= 1 and frame.can_saturate
    assert np.array_equal(frame.valid, response > 0)


def test_flat_preserves_the_color_balance_of_a_mosaic(tmp_path):
    for name, color in (("light", (90, 60, 30)), ("flat", (50, 200, 100))):
        write_ser(tmp_path / f"{name}.ser", make_mosaic(np.full((8, 8, 3), color, np.uint8))[None], 8)
    burst = open_burst(tmp_path / "light.ser", flat=tmp_path / "flat.ser")
    assert np.allclose(next(burst.read([0])).get_values()[:2, :2, 0] * 255, [[90, 60], [60, 30]])
    assert tmp_path / "flat.ser" in burst.paths


def test_dark_of_another_size_is_rejected():
    with pytest.raises(InputError, match="--dark is 5x4x1 and the burst is 9x9x1"):
        open_burst([make_random_array((9, 9))], dark=make_random_array((4, 5)))


def test_mask_is_read_from_arrays_and_files_and_validated(tmp_path):
    expected = make_random_array((8, 10)) > 128
    tifffile.imwrite(tmp_path / "mask.tif", expected.astype(np.uint8))
    for source in (expected, tmp_path / "mask.tif", np.dstack([0 * expected, expected, expected])):
        assert np.array_equal(read_mask(source, (10, 8)), expected)
    with pytest.raises(InputError, match="10x8 and the frames are 8x10"):
        read_mask(expected, (8, 10))
    with pytest.raises(InputError, match="every pixel"):
        read_mask(np.ones((8, 10)), (10, 8))


def test_measured_psf_is_background_subtracted_and_centered():
    y, x = np.indices((31, 40))
    bead = 5000 * np.exp(-((x - 14.3) ** 2) / (2 * 2.0**2) - (y - 17.6) ** 2 / (2 * 1.2**2))
    kernel = read_psf((bead + np.random.default_rng(0).normal(800, 5, bead.shape)).astype(np.uint16))
    y, x = np.indices(kernel.shape) - len(kernel) // 2
    moments = [(kernel * term).sum() for term in (1, x, y, x**2, y**2)]
    assert moments == pytest.approx([1, 0, 0, 2.0**2, 1.2**2], abs=0.1)
    with pytest.raises(InputError, match="no bright spot"):
        read_psf(np.full((9, 9), 7.0))
