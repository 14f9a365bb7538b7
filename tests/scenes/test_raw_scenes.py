"""Color fidelity of RAW bursts: at edges, in saturated highlights and under chromatic aberration."""

import cv2
import numpy as np
import pytest
from formats.files import RGGB, WHITE_BALANCE_GAINS, X_TRANS, make_mosaic, write_dng
from scenes.synthetic import BurstSimulator, composite, compute_psnr, compute_psnr_gain, upsample_bicubic

BLACK_LEVEL, WHITE_LEVEL = 64, 4095
READ_NOISE_VARIANCE = 1e-6  # in units of full scale, squared


def write_raw_burst(directory, simulator, views, pattern=RGGB, shot_noise=2e-4):
    """Write each view as a 12-bit CFA DNG, with noise variance `shot_noise` * signal plus read noise.

    Returns:
        `directory`.
    """
    for index, view in enumerate(views):
        signal = np.maximum(make_mosaic(simulator.downsample_view(view.astype(np.float32)), pattern), 0)
        noisy_signal = simulator.random.normal(signal, np.sqrt(shot_noise * signal + READ_NOISE_VARIANCE))
        counts = np.rint(BLACK_LEVEL + (WHITE_LEVEL - BLACK_LEVEL) * noisy_signal).clip(0, WHITE_LEVEL)
        write_dng(directory / f"{index}.dng", counts.astype(np.uint16), pattern, BLACK_LEVEL, WHITE_LEVEL)
    return directory


def convert_gray_to_camera_rgb(gray):
    """Convert a grayscale image to the camera RGB values that are neutral after white balance."""
    return (gray[..., None] / WHITE_BALANCE_GAINS).astype(np.float32)


def compute_chroma(image):
    """Compute each channel's absolute deviation from the pixel's mean, after white balance."""
    balanced = image * WHITE_BALANCE_GAINS
    return np.abs(balanced - balanced.mean(2, keepdims=True))


@pytest.mark.parametrize("pattern", [RGGB, X_TRANS], ids=["bayer", "x-trans"])
def test_gray_scene_gains_detail_without_color_fringes(resolve, pattern, tmp_path):
    simulator = BurstSimulator((72, 72), shake=3)
    views = simulator.render_views(convert_gray_to_camera_rgb(simulator.make_scene(grey=True) ** 2))
    result = resolve(write_raw_burst(tmp_path, simulator, views, pattern))
    assert compute_psnr_gain(result, views[0]) > 6
    assert (
        compute_chroma(result.image)[8:-8, 8:-8].mean() < compute_chroma(upsample_bicubic(result)).mean() / 3
    )


@pytest.mark.parametrize("shot_noise", [1e-4, 4e-3])
def test_noise_is_estimated_without_a_noise_profile(resolve, shot_noise, tmp_path):
    simulator = BurstSimulator((72, 72))
    views = simulator.render_views(convert_gray_to_camera_rgb(simulator.make_scene(grey=True) ** 2))
    result = resolve(write_raw_burst(tmp_path, simulator, views, shot_noise=shot_noise))
    assert result.noise_sigma == pytest.approx(np.sqrt(shot_noise * views[0].mean()), rel=0.3)
    assert compute_psnr_gain(result, views[0]) > 4


def test_saturated_highlights_of_an_exposure_bracket_stay_neutral(resolve, tmp_path):
    simulator = BurstSimulator((72, 72), count=9)
    background = simulator.make_scene(grey=True) ** 2 / 3
    y, x = np.indices(background.shape) - 96
    highlight_alpha = 30 - np.maximum(abs(x + 0.1 * y), abs(y - 0.1 * x))
    views = simulator.render_views(convert_gray_to_camera_rgb(composite(background, 5, highlight_alpha)))
    bracketed_views = [view * 4.0 ** ((index + 1) % 3 - 1) for index, view in enumerate(views)]
    resolve(write_raw_burst(tmp_path, simulator, bracketed_views)).save(tmp_path / "out.png")
    rendered = cv2.imread(str(tmp_path / "out.png")) / 255
    assert rendered[52:92, 52:92].min() > 0.97
    assert np.quantile(np.ptp(rendered, axis=2)[36:108, 36:108], 0.99) < 0.12


def test_lateral_chromatic_aberration_is_corrected(resolve, tmp_path):
    simulator = BurstSimulator((112, 112), count=8)
    scene = simulator.make_scene(grey=True) ** 2
    views = [
        np.dstack([simulator.render_rotated_view(scene, 0, zoom, shift) for zoom in (1.012, 1, 0.99)])
        / WHITE_BALANCE_GAINS
        for shift in simulator.shifts
    ]
    image = resolve(write_raw_burst(tmp_path, simulator, views)).image
    truth = convert_gray_to_camera_rgb(simulator.render_view(scene, 0, 0))
    assert compute_chroma(image)[8:-8, 8:-8].mean() < 0.3 * compute_chroma(views[0]).mean()
    assert compute_psnr(image, truth) > compute_psnr(views[0], truth)
