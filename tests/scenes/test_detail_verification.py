"""The result keeps the detail that the frames reproduce, and the reference's own where the scene moves."""

import cv2
import numpy as np
import pytest
from scenes.synthetic import BurstSimulator, compute_psnr, compute_psnr_gain

from burstsharp import super_resolve
from burstsharp.estimation import detail_verification


@pytest.fixture
def resolve_with_and_without_removal(monkeypatch):
    """Return a function that gives the images of a run with and without `remove_unreproduced_detail`."""

    def resolve_both(frames, **options):
        verified = super_resolve(frames, reference=0, **options).image
        with monkeypatch.context() as patch:
            patch.setattr(detail_verification, "remove_unreproduced_detail", lambda model, tile: None)
            return verified, super_resolve(frames, reference=0, **options).image

    return resolve_both


def test_empty_sky_is_quiet_and_stars_keep_their_flux(resolve):
    simulator, sky_level, noise_sigma = BurstSimulator(count=12, psf=0.5), 0.02, 3e-4
    scene = np.zeros((176, 176), np.float32)
    scene[*simulator.random.integers(36, 140, (2, 8))] = simulator.random.uniform(1, 6, 8)
    views = simulator.render_views(cv2.GaussianBlur(scene, (0, 0), 1.2))
    frames = [
        simulator.random.normal(sky_level + simulator.downsample_view(view), noise_sigma) for view in views
    ]

    result = resolve([np.rint(65535 * frame).astype(np.uint16) for frame in frames])
    image = result.image - sky_level

    is_sky = cv2.dilate(np.uint8(views[0] > 1e-4), np.ones((9, 9))) == 0
    assert 1.4826 * np.median(np.abs(image[is_sky])) < 0.5 * noise_sigma
    assert image[~is_sky].sum() == pytest.approx(views[0].sum(), rel=0.01)
    # The Huber prior flattens a peak, to 0.68 of its height even under the true PSF.
    min_peak_fraction = 0.9 if result.method == "learned" else 0.6
    assert min_peak_fraction < image.max() / views[0].max() < 1.1


def test_unsaturated_star_keeps_its_flux_when_clipped_to_full_scale():
    simulator = BurstSimulator((32, 32), count=10, psf=0.6, noise=0.001)
    scene = np.zeros((112, 112), np.float32)
    scene[[40, 44, 70, 66], [42, 70, 44, 68]] = [10, 4, 3, 5]
    views = simulator.render_views(cv2.GaussianBlur(scene, (0, 0), 1))
    frames = simulator.render_frames([view + 0.04 for view in views])
    assert np.max(frames) < 250
    assert views[0].max() > 1.5

    image = super_resolve(frames, reference=0, psf=0.6).image.clip(0, 1) - 0.04

    assert image[8:25, 10:27].sum() == pytest.approx(10, rel=0.02)


def test_slow_change_of_the_scene_does_not_become_speckle(resolve_with_and_without_removal):
    simulator = BurstSimulator((40, 40), scale=4, count=32, noise=0.003, psf=0.3)
    times = np.linspace(0, 1, 32)
    simulator.shifts = 4 * np.stack([2.2 * times, 1.5 * times**2], 1)
    scene = cv2.GaussianBlur(simulator.make_scene(grey=True), (0, 0), 2)
    change = cv2.GaussianBlur(simulator.random.normal(0, 0.3, scene.shape).astype(np.float32), (0, 0), 4)
    views = [
        simulator.render_view(scene + time * change, *shift)
        for time, shift in zip(times, simulator.shifts, strict=True)
    ]

    images = resolve_with_and_without_removal(
        simulator.render_frames(views), scale=4, psf=0.3, method="joint"
    )

    errors = [image - views[0] for image in images]
    verified, unverified = (
        np.std((error - cv2.GaussianBlur(error, (0, 0), 1))[8:-8, 8:-8]) for error in errors
    )
    assert verified < 0.65 * unverified


@pytest.mark.parametrize(
    "shifts_lr",
    [[(0, 0), (0.5, 0), (0.5, 0.5), (0, 0.5)], [(index / 11, index / 13) for index in range(12)]],
    ids=["pixel-shift", "drift"],
)
def test_detail_is_kept_when_each_half_has_only_some_phases(shifts_lr, resolve_with_and_without_removal):
    simulator = BurstSimulator(noise=0.003, psf=0.35)
    simulator.shifts = 2 * np.array(shifts_lr)
    scene = simulator.make_scene(grey=True)
    scene[60:110, 60:110] = 0.5 + 0.15 * np.cos(2 * np.pi * 0.3 * np.arange(50))[:, None]
    views = simulator.render_views(scene)

    verified, unverified = resolve_with_and_without_removal(simulator.render_frames(views), psf=0.35)

    assert compute_psnr(verified, views[0]) > compute_psnr(unverified, views[0]) - 0.1


def render_rippling_water(simulator, amplitude):
    """Render views of a static shore above a reflection whose waves travel at their dispersive speeds."""
    scene = simulator.make_scene(grey=True)
    rows, columns = np.indices(scene.shape, np.float32)
    frequency = 16 * np.hypot(np.fft.fftfreq(scene.shape[0])[:, None], 2.5 * np.fft.fftfreq(scene.shape[1]))
    spectrum = np.fft.fft2(simulator.random.normal(size=scene.shape)) * frequency / (1 + frequency**3)
    views = []
    for index, shift in enumerate(simulator.shifts):
        waves = np.fft.ifft2(spectrum * np.exp(1.5j * index * np.sqrt(frequency))).real.astype(np.float32)
        waves /= waves.std()
        reflection = cv2.remap(
            scene, columns + waves, rows + 4 * waves, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
        )
        water = 0.2 + 0.6 * cv2.GaussianBlur(reflection, (0, 0), 2) + amplitude * waves
        views.append(simulator.render_view(np.where(rows > 0.3 * len(scene), water, scene), *shift))
    return views


@pytest.mark.parametrize(
    "method", ["learned", "draft", "joint", "map", "joint+marginal", "marginal", "m3cam"]
)
def test_lake_scene_beats_bicubic_and_keeps_its_ripples(method):
    simulator = BurstSimulator(count=8, noise=0.004, psf=0.35)
    views = render_rippling_water(simulator, amplitude=0.03)

    result = super_resolve(simulator.render_frames(views), reference=0, method=method)

    assert compute_psnr_gain(result, views[0]) > 0
    # The water alone is so smooth that bicubic is nearly exact on it. Without the restoration, methods lose
    # several decibels there.
    assert compute_psnr_gain(result, views[0], np.s_[40:-8, 8:-8]) > (-1.6 if method == "m3cam" else -0.6)
