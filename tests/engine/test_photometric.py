"""Photometric registration, against known gains, offsets and tone curves."""

import numpy as np
import pytest

from burstsharp.imaging.filters import blur_gaussian
from burstsharp.registration.photometric import PhotometricModel, ToneCurve, fit_photometric_model
from burstsharp.registration.pyramid import RegistrationImage

SHAPE = 96, 128
NOISE_SIGMA = 0.002


@pytest.fixture(scope="module")
def scene():
    """Return a smooth RGB texture with values from 0.05 to 0.9."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(*SHAPE, 1)) + 0.3 * rng.normal(size=(*SHAPE, 3))
    texture = blur_gaussian(noise.astype(np.float32), 5)
    return 0.05 + 0.85 * (texture - texture.min()) / np.ptp(texture)


def fit_model(frame_values, reference_values, saturation_level=np.inf, allows_curve=False, is_valid=True):
    """Add noise to both images, and fit the frame to the reference. `is_valid` is the frame's mask."""
    rng = np.random.default_rng(1)

    def make_image(values, is_valid):
        color = (values + rng.normal(0, NOISE_SIGMA, values.shape)).astype(np.float32)
        return RegistrationImage(color, np.full(SHAPE, is_valid, np.float32), np.eye(3), False, NOISE_SIGMA)

    frame, reference = make_image(frame_values, is_valid), make_image(reference_values, True)
    return fit_photometric_model(frame, reference, saturation_level, allows_curve)


@pytest.mark.parametrize(("gain", "offset"), [(1.05, 0), (1, 0.02), (0.25, 0.03), (3, -0.1)])
@pytest.mark.parametrize("allows_curve", [False, True])
def test_gain_and_offset_are_recovered_without_a_curve(scene, gain, offset, allows_curve):
    frame_values = gain * scene + offset
    model = fit_model(frame_values, scene, allows_curve=allows_curve)
    assert model.gain == pytest.approx(gain, rel=1e-3)
    assert model.offset == pytest.approx(offset, abs=1e-3)
    assert model.curve is None
    np.testing.assert_allclose(model.apply_inverse(frame_values), scene, atol=1e-3)


@pytest.mark.parametrize(("frame_exposure", "reference_exposure"), [(2, 1), (1, 2)])
def test_clipped_highlights_are_excluded(scene, frame_exposure, reference_exposure):
    images = [np.minimum(exposure * scene, 1) for exposure in (frame_exposure, reference_exposure)]
    expected_gain = frame_exposure / reference_exposure
    model = fit_model(*images, saturation_level=1)
    assert model.gain == pytest.approx(expected_gain, rel=2e-3)
    assert model.offset == pytest.approx(0, abs=1e-3)
    # The robust weights alone do not remove this much clipping.
    assert fit_model(*images).gain != pytest.approx(expected_gain, rel=0.05)


def test_fully_clipped_frame_falls_back_to_the_identity(scene):
    frame_values = 1 + 2 * scene
    assert fit_model(frame_values, scene).gain == pytest.approx(2, rel=1e-3)
    assert fit_model(frame_values, scene, saturation_level=1) == PhotometricModel(1, 0, None)


# The Cauchy weights start from the unweighted fit, so a very bright occluder leaves a bias of about 3%.
@pytest.mark.parametrize(("occluder_value", "tolerance"), [(0, 0.01), (1.5, 0.04)])
def test_occluder_is_downweighted(scene, occluder_value, tolerance):
    frame_values = 1.3 * scene + 0.02
    frame_values[20:50, 30:70] = occluder_value  # 10% of the pixels
    unweighted_gain = frame_values.std() / scene.std()
    assert unweighted_gain != pytest.approx(1.3, rel=0.2)
    model = fit_model(frame_values, scene)
    assert model.gain == pytest.approx(1.3, rel=tolerance)
    assert model.offset == pytest.approx(0.02, abs=tolerance / 2)


def test_invalid_pixels_are_ignored(scene):
    is_valid = np.broadcast_to(np.arange(SHAPE[1]) >= 80, SHAPE)
    frame_values = np.where(is_valid[..., None], 1.3 * scene, 0.5 * scene)
    assert fit_model(frame_values, scene, is_valid=is_valid).gain == pytest.approx(1.3, rel=0.01)


def test_tone_curve_is_recovered_for_each_channel_only_if_allowed(scene):
    frame_values = scene ** np.array([0.5, 0.6, 0.7], np.float32)
    model = fit_model(frame_values, scene, allows_curve=True)
    linear_model = fit_model(frame_values, scene)
    assert model.curve is not None
    assert linear_model.curve is None
    assert np.quantile(np.abs(model.apply_inverse(frame_values) - scene), 0.99) < 0.003
    assert np.quantile(np.abs(linear_model.apply_inverse(frame_values) - scene), 0.99) > 0.03


def test_tone_curve_extrapolates_and_lowers_the_precision_where_it_is_steep():
    # The slope is 0.5 below 0.4, and 2 above.
    curve = ToneCurve(np.array([[0.2, 0.3, 0.4, 0.5, 0.6]]), np.array([[0.1, 0.15, 0.2, 0.4, 0.6]]))
    mapped, precision_factor = curve.apply(np.array([0, 0.25, 0.55, 0.8], np.float32).reshape(1, 4, 1))
    assert mapped.ravel() == pytest.approx([0, 0.125, 0.5, 1], abs=1e-6)
    assert precision_factor.ravel() == pytest.approx([1, 1, 0.25, 0.25])
