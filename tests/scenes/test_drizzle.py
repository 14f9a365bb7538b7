"""Drizzle and the uncertainty maps, against planted star fields and the `drizzle` package."""

import numpy as np
import pytest
from drizzle.resample import Drizzle

from burstsharp import InputError, super_resolve
from burstsharp.geometry import transform_points
from burstsharp.imaging.drops import DropSums
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.simulation.star_field import add_detector_noise, add_transients, draw_star_field

SIZE = 64


def expose_stars(seed=0, count=12, sigma=0.42, seeing=0.0, flux_factor=1.0):
    """Return a star field, its frames without noise, and their shifts. A sigma of 0.42 is a FWHM of 1."""
    rng = np.random.default_rng(seed)
    field = draw_star_field(SIZE, rng)
    field = field._replace(fluxes=flux_factor * field.fluxes)
    shifts = np.vstack([(0, 0), rng.uniform(-2, 2, (count - 1, 2))])
    frames = [field.render_frame(shift, sigma * rng.lognormal(0, seeing)) for shift in shifts]
    return field, np.array(frames), shifts


def run_drizzle(frames, **options):
    return super_resolve(list(frames), method="drizzle", reference=0, threads=1, **options)


@pytest.mark.parametrize(("degrees", "pixfrac"), [(0, 1.0), (0, 0.5), (31, 0.7), (90, 0.6), (178, 1.0)])
def test_drops_match_the_drizzle_package(degrees, pixfrac):
    values = np.random.default_rng(0).random((12, 14), np.float32)
    cosine, sine = 2.3 * np.cos(np.radians(degrees)), 2.3 * np.sin(np.radians(degrees))
    to_grid = np.array([[cosine, -sine, 50.3], [sine, cosine, 49.6], [0, 0, 1]])
    expected = Drizzle(out_shape=(100, 100), fillval=0)
    pixmap = transform_points(to_grid, np.stack(np.indices(values.shape)[::-1], 2))
    expected.add_image(values, exptime=1, pixmap=pixmap, pixfrac=pixfrac)

    sums, planes = DropSums.allocate(1, (100, 100)), values[..., None]
    coordinates = SampleCoordinates.from_homography(to_grid, values.shape)
    sums.accumulate(coordinates, to_grid, (pixfrac, pixfrac), planes, planes, np.ones_like(values))

    np.testing.assert_allclose(sums.weight[0], expected.out_wht, atol=2e-4)
    np.testing.assert_allclose(sums.weighted_value[0], expected.out_wht * expected.out_img, atol=2e-4)


def test_image_and_weights_match_the_drizzle_package_on_known_shifts():
    _, clean_frames, shifts = expose_stars(sigma=0.7)
    frames = add_detector_noise(clean_frames, np.random.default_rng(1))
    expected = Drizzle(out_shape=(2 * SIZE, 2 * SIZE))
    for frame, shift in zip(frames, shifts, strict=True):
        pixmap = (np.stack(np.indices(frame.shape)[::-1], 2) - shift + 0.5) * 2 - 0.5
        expected.add_image(frame, exptime=1, pixmap=pixmap, pixfrac=0.6)

    result = run_drizzle(frames, pixfrac=0.6, save_weights=True)

    inner = np.s_[8:-8, 8:-8]
    assert np.abs(result.image - expected.out_img)[inner].max() < 0.005 * result.image.max()
    np.testing.assert_allclose(result.weights[inner], 4 * expected.out_wht[inner], rtol=0.03)
    assert (result.settings["pixfrac"], result.variance) == (0.6, None)


@pytest.mark.parametrize(("scale", "sigma", "seeing"), [(2, 0.42, 0), (1, 0.8, 0.15), (1.5, 0.42, 0)])
def test_fluxes_are_conserved_under_changing_transparency(scale, sigma, seeing):
    field, frames, _ = expose_stars(sigma=sigma, seeing=seeing, flux_factor=4)
    rng = np.random.default_rng(1)
    frames[1:] *= rng.uniform(0.7, 1.1, (len(frames) - 1, 1, 1))

    result = run_drizzle(add_detector_noise(frames, rng), scale=scale)

    np.testing.assert_allclose(field.measure_fluxes(result.image), field.fluxes, rtol=0.005)


def test_transients_are_removed_and_peaks_are_kept():
    field, clean_frames, _ = expose_stars(flux_factor=4)
    rng = np.random.default_rng(1)
    frames = add_detector_noise(clean_frames, rng)
    damaged_frames = add_transients(frames, rng, ray_count=3)

    result, clean_result = run_drizzle(damaged_frames, sensor_defects="off"), run_drizzle(frames)

    is_sky = np.ones_like(result.image, bool)
    for x, y in np.rint(2 * field.positions + 0.5).astype(int):
        is_sky[y - 7 : y + 8, x - 7 : x + 8] = False
    assert np.abs(result.image - field.sky)[is_sky].max() < 60
    np.testing.assert_allclose(field.measure_fluxes(result.image), field.fluxes, rtol=0.005)
    assert clean_result.coverage[12:-12, 12:-12].min() > len(frames) - 0.1


def test_pixels_without_a_drop_are_filled_and_have_no_weight():
    frames = add_detector_noise(expose_stars(count=2)[1], np.random.default_rng(1))

    result = run_drizzle(frames, scale=4, pixfrac=0.2, save_weights=True, save_variance=True)

    is_empty = result.weights == 0
    assert is_empty.mean() > 0.5
    assert np.median(result.image[is_empty]) == pytest.approx(200, abs=3)
    assert np.isfinite(result.variance).all()


@pytest.mark.parametrize("enlargement", [1, 2])
def test_variance_matches_the_scatter_of_repeated_bursts(enlargement):
    _, stars, shifts = expose_stars(count=6, sigma=0.8, flux_factor=0.03)
    frames = stars + 40 * (np.arange(SIZE) + 2 - shifts[:, :1, None])  # shot noise varies along this ramp
    rng = np.random.default_rng(1)

    results = [
        run_drizzle(
            add_detector_noise(frames, rng).repeat(enlargement, 1).repeat(enlargement, 2),
            native_scale=enlargement,
            scale=2 / enlargement,
            save_variance=not index,
        )
        for index in range(3)
    ]

    scatter = np.var([result.image for result in results], 0, ddof=1)
    for half in (np.s_[:, :SIZE], np.s_[:, SIZE:]):
        assert results[0].variance[half].mean() == pytest.approx(scatter[half].mean(), rel=0.2)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"pixfrac": 0.5}, "pixfrac"),
        ({"method": "drizzle", "pixfrac": 0}, "pixfrac"),
        ({"method": "drizzle", "pixfrac": "0,5"}, "pixfrac"),
        ({"method": "drizzle", "motion": "local"}, "motion"),
        ({"save_variance": True}, "save_variance"),
        ({"method": "drizzle", "save_variance": True, "sharpness": 2}, "sharpness"),
        ({"method": "drizzle", "save_variance": True, "keep": "20%"}, "save_variance"),
        ({"keep": "0%"}, "keep"),
        ({"keep": "101%"}, "keep"),
        ({"keep": "20%", "motion": "shift"}, "motion"),
        ({"keep": "20%", "extras": ["aligned"]}, "save_aligned"),
    ],
)
def test_invalid_options_are_refused_before_the_input_is_opened(options, name):
    with pytest.raises(InputError) as error:
        super_resolve("no-such-directory", **options)
    assert error.value.option == name
