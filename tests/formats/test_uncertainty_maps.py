"""The files of `--save-weights` and `--save-variance`."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits

from burstsharp import InputError, super_resolve
from burstsharp.simulation.star_field import add_detector_noise, draw_star_field


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Eight bottom-up, 16-bit FITS frames of stars, with world coordinates."""
    path, rng = tmp_path_factory.mktemp("stars"), np.random.default_rng(0)
    field = draw_star_field(48, rng)
    header = fits.Header({"ROWORDER": "BOTTOM-UP", "CTYPE1": "RA---TAN", "CRPIX1": 10.0, "OBJECT": "M13"})
    for index in range(8):
        frame = add_detector_noise(field.render_frame(rng.uniform(-2, 2, 2), 1.5), rng)
        fits.writeto(path / f"{index}.fits", frame.astype(np.uint16), header)
    return path


@pytest.fixture(scope="module")
def result(directory):
    return super_resolve(directory, method="drizzle", save_weights=True, save_variance=True)


def test_fits_extensions_share_the_orientation_units_and_coordinates(result, tmp_path):
    result.save(tmp_path / "out.fits")

    with fits.open(tmp_path / "out.fits") as hdus:
        np.testing.assert_array_equal(hdus["WHT"].data, result.weights[::-1])
        np.testing.assert_allclose(hdus["VAR"].data, result.variance[::-1] * 65535**2, rtol=1e-5)
        assert hdus["VAR"].header["CRPIX1"] == hdus[0].header["CRPIX1"] == 19.5
        assert "OBJECT" not in hdus["VAR"].header
    assert [path.name for path in tmp_path.iterdir()] == ["out.fits"]


@pytest.mark.parametrize("bit_depth", [None, 8, 32])
def test_variance_file_has_the_squared_units_of_the_image_file(result, tmp_path, bit_depth):
    result.save(tmp_path / "out.tif", bit_depth=bit_depth)

    unit = tifffile.imread(tmp_path / "out.tif").max() / result.image.max()
    variance = tifffile.imread(tmp_path / "out-variance.tif")
    np.testing.assert_allclose(variance, result.variance * unit**2, rtol=0.03)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out-weights.tif"), result.weights)


def test_existing_map_is_kept_and_nothing_is_written(result, tmp_path):
    (tmp_path / "out-variance.tif").write_text("earlier")

    with pytest.raises(InputError, match="already exists"):
        result.save(tmp_path / "out.png")

    assert [path.name for path in tmp_path.iterdir()] == ["out-variance.tif"]
