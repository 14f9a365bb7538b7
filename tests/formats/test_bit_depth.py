"""`bit_depth`: the sample types and values of each format."""

import cv2
import numpy as np
import pytest
import tifffile
from astropy.io import fits

from burstsharp import InputError
from burstsharp.formats import check_output_image, write_image
from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box

RAMP = np.linspace(0.1, 0.9, 4096, dtype=np.float32).reshape(64, 64)
READERS = {
    "tif": tifffile.imread,
    "png": lambda path: cv2.imread(path, cv2.IMREAD_UNCHANGED),
    "fits": fits.getdata,
}


def write_and_read(directory, suffix, dtype, bit_depth, image=RAMP, **tags):
    metadata, path = BurstMetadata((64, 64), 1, np.dtype(dtype), tags=tags), directory / f"out.{suffix}"
    write_image(path, image, metadata, scale=1, region=Box(0, 0, 64, 64), bit_depth=bit_depth)
    return READERS[suffix](str(path))


@pytest.mark.parametrize(
    ("suffix", "input_dtype", "bit_depth", "expected_dtype", "expected_white"),
    [
        *((suffix, "uint8", None, "uint8", 255) for suffix in READERS),
        *((suffix, "uint8", 16, "uint16", 65535) for suffix in READERS),
        *((suffix, "uint16", 8, "uint8", 255) for suffix in READERS),
        ("tif", "uint8", 32, "float32", 1),
        ("tif", "float32", 16, "uint16", 65535),
        ("tif", "int16", 16, "int16", 32767),
        ("png", "float32", 8, "uint8", 255),
        ("fits", "uint16", 32, "float32", 65535),
    ],
)
def test_samples_have_the_depth_and_its_precision(
    tmp_path, suffix, input_dtype, bit_depth, expected_dtype, expected_white
):
    pixels = write_and_read(tmp_path, suffix, input_dtype, bit_depth)
    assert pixels.dtype.name == expected_dtype
    tolerance = 1e-6 * expected_white if bit_depth == 32 else 0.51
    np.testing.assert_allclose(pixels, RAMP * expected_white, rtol=0, atol=tolerance)


def test_12_bit_counts_are_kept_in_16_bits_and_fill_8_bits(tmp_path):
    assert write_and_read(tmp_path, "tif", "uint16", 16, levels=(0, 4095)).max() == round(0.9 * 4095)
    assert write_and_read(tmp_path, "png", "uint16", 8, levels=(0, 4095)).max() == pytest.approx(229.5, abs=1)


def test_float_tiff_of_raw_is_linear_and_unclipped(tmp_path):
    pixels = write_and_read(tmp_path, "tif", "uint16", 32, 3 * RAMP, camera_from_xyz=np.eye(3))
    np.testing.assert_array_equal(pixels, 3 * RAMP)


@pytest.mark.parametrize(
    ("name", "dtype", "bit_depth"),
    [
        ("a.png", "uint8", 32),
        ("a.jpg", "uint8", 16),
        ("a.dng", "uint16", 8),
        ("a.fits", "float32", 16),
        ("a.tif", "uint8", 12),
    ],
)
def test_depth_that_the_format_cannot_hold_is_rejected(tmp_path, name, dtype, bit_depth):
    metadata = BurstMetadata((64, 64), 1, np.dtype(dtype), tags={"camera_from_xyz": np.eye(3)})
    with pytest.raises(InputError, match=f"--bit-depth {bit_depth}"):
        check_output_image(tmp_path / name, metadata=metadata, bit_depth=bit_depth)
