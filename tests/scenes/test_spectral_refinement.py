"""The spectral network, on planted gratings near the PSF's cutoff."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import BurstSimulator, compute_psnr_gain

from burstsharp import super_resolve
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.psf import BlurGeometry, Psf, compute_grid_taps
from burstsharp.methods import learned
from burstsharp.networks import spectral_inputs

PHOTO_PATH = Path(__file__).parents[3] / "shared" / "photos" / "test" / "urban-002.png"
FREQUENCY = 0.3  # cycles per output pixel, where a PSF of sigma 0.5 keeps about a sixth


def measure_grating_amplitude(planted_amplitude):
    simulator = BurstSimulator((48, 48), count=12, psf=0.5, noise=0.003)
    scene = 0.3 + 0.4 * simulator.make_scene(grey=True)
    scene += planted_amplitude * np.cos(2 * np.pi * FREQUENCY * np.arange(scene.shape[1], dtype=np.float32))
    image = super_resolve(simulator.render_frames(simulator.render_views(scene)), reference=0, psf=0.5).image
    phases = 2 * np.pi * FREQUENCY * (24 + np.arange(8, 88))
    return 2 * np.mean(image[8:88, 8:88] * np.cos(phases))


def test_weakly_transmitted_grating_is_restored(monkeypatch):
    refined = measure_grating_amplitude(0.1)
    monkeypatch.setattr(learned, "refine_spectra", lambda _, estimate: estimate)
    unrefined = measure_grating_amplitude(0.1)
    assert abs(refined - 0.1) < 0.75 * abs(unrefined - 0.1)


def test_absent_grating_is_not_invented():
    assert abs(measure_grating_amplitude(0)) < 0.002


@pytest.mark.skipif(not PHOTO_PATH.exists(), reason="needs the shared photographs")
def test_psf_beyond_the_training_range_does_not_degrade_a_photograph():
    simulator = BurstSimulator((96, 96), psf=3.5, seed=2)
    views = simulator.render_views(np.asarray(Image.open(PHOTO_PATH))[140:380, 140:380] / np.float32(255))
    result = super_resolve(simulator.render_frames(views), reference=0, psf=3.5)
    assert compute_psnr_gain(result, views[0]) > 0.5


@pytest.mark.parametrize("shape", [(8, 8), (24, 48), (40, 104)])
def test_synthesis_inverts_the_patch_transform(shape):
    plane = np.random.default_rng(0).random(shape, np.float32)
    patches = spectral_inputs.split_into_patches(spectral_inputs.pad_to_patches(plane[None]))[0]
    actual = spectral_inputs.synthesize_plane(spectral_inputs.transform_patches(patches), shape)
    np.testing.assert_allclose(actual, plane, atol=1e-5)


def test_transfer_function_matches_the_fft_of_an_oblique_kernel():
    kernel = compute_grid_taps(Psf("line", 4, angle_degrees=30, base_sigma=0.4), BlurGeometry(), 2)
    actual = spectral_inputs.compute_transfer_function(Blur.from_kernels([kernel]), (48, 72))
    np.testing.assert_allclose(np.abs(actual), np.abs(np.fft.rfft2(kernel, (48, 72))), atol=0.02)
