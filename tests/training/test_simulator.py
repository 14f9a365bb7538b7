"""The training simulator's degradations and sparse scenes, against planted values."""

import numpy as np
import pytest

from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.psf import SHARPENING_SIGMA_LR, Psf
from burstsharp.simulation.camera import quantize
from burstsharp.training.compression import (
    VideoEncoding,
    round_trip_jpeg,
    round_trip_video,
    sample_low_bitrate_encoding,
)
from burstsharp.training.degraded_cameras import LowBitrateCamera, LowLightCamera
from burstsharp.training.drawings import draw_dead_leaves, draw_diagram, draw_star_field, overlay_sky
from burstsharp.training.effective_blur import measure_processing_sigma
from burstsharp.training.rendering import MARGIN_HR, SceneLayer, render_frames
from burstsharp.training.sampling import create_rng
from burstsharp.training.spikes import add_spikes


@pytest.fixture(scope="module")
def images():
    """Twelve 64x64 frames of a panning camera."""
    scene = draw_dead_leaves(96, create_rng(1))
    return [scene[index : index + 64, 2 * index : 2 * index + 64].copy() for index in range(12)]


def test_video_frames_carry_planted_quantizer_steps_and_picture_types(images):
    options = {"g": "6", "bf": "0", "aq-mode": "0", "x264-params": "scenecut=0:zones=0,5,q=22/6,11,q=40"}
    burst = round_trip_video([quantize(image) for image in images], VideoEncoding("libx264", options))
    assert "".join(frame.picture_type for frame in burst.frames) == "IPPPPPIPPPPP"
    assert burst.frames[9].quantizer_step == pytest.approx(8 * burst.frames[3].quantizer_step, rel=0.3)
    assert burst.frames[9].quality < 0.3 * burst.frames[3].quality


def test_sampled_encodings_cover_all_codecs_and_keep_every_frame(images):
    encodings = [sample_low_bitrate_encoding(len(images), create_rng(seed)) for seed in range(60)]
    by_kind = {(encoding.encoder, "x264-params" in encoding.options): encoding for encoding in encodings}
    assert len(by_kind) == 4
    for encoding in by_kind.values():
        burst = round_trip_video([quantize(image) for image in images], encoding)
        assert burst.metadata.compressed
        assert (burst.frames[0].quantizer_step is None) == (encoding.encoder == "libx265")
        assert np.abs(np.array([frame.get_values() for frame in burst.frames]) - images).mean() < 0.1


@pytest.mark.parametrize("channel_count", [1, 3])
def test_jpeg_frames_carry_quantizer_step_and_keep_their_order(images, channel_count):
    images = np.array(images)[..., :channel_count]
    burst = round_trip_jpeg(list(quantize(images)), 50)
    # The 3x3 lowest frequencies of the luminance table in ITU-T T.81, annex K, sum to 118.
    assert burst.frames[0].quantizer_step == pytest.approx(118 / 9 / 255)
    assert np.abs(np.array([frame.get_values() for frame in burst.frames]) - images).mean() < 0.06


@pytest.mark.parametrize(("sigma", "sharpening_amount"), [(0.01, 0), (0.7, 0), (0.7, 0.8)])
def test_processing_sigma_recovers_planted_blur_under_noise(images, sigma, sharpening_amount):
    rng, processed = create_rng(0), []
    for image in images:
        blurred = blur_gaussian(image, sigma)
        sharpened = blurred + sharpening_amount * (blurred - blur_gaussian(blurred, SHARPENING_SIGMA_LR))
        processed.append(sharpened + rng.normal(0, 0.05, image.shape))
    assert measure_processing_sigma(images, processed, sharpening_amount) == pytest.approx(sigma, abs=0.05)


@pytest.mark.parametrize("camera_type", [LowBitrateCamera, LowLightCamera])
def test_degraded_camera_blurs_and_keeps_color(images, camera_type):
    sigmas = []
    for seed in range(4):
        camera = camera_type(create_rng(seed))
        irradiances = [camera.compute_irradiance(image * np.float32([0.9, 0.7, 0.5])) for image in images]
        clean = [camera.apply_response(irradiance) for irradiance in irradiances]
        decoded = [frame.get_values() for frame in camera.capture_burst(irradiances).frames]
        np.testing.assert_allclose(np.mean(decoded, (0, 1, 2)), np.mean(clean, (0, 1, 2)), atol=0.04)
        sigmas.append(measure_processing_sigma(clean, decoded, camera.sharpening_amount))
    assert 0.15 < np.mean(sigmas) < 0.9


def test_shake_adds_stated_variance_to_point_image():
    irradiance, frame_count = np.zeros((64 + 2 * MARGIN_HR + 1,) * 2 + (2,), np.float32), 200
    irradiance[..., 1] = irradiance[MARGIN_HR + 32, MARGIN_HR + 32, 0] = 1
    layers, variances = [SceneLayer(irradiance, np.zeros((frame_count, 2)))], []
    for shake_sigma_lr in (0, 2):
        arguments = layers, np.zeros((frame_count, 2)), 32, 2, Psf("gaussian", 0.8), 0, create_rng(2)
        frames = render_frames(*arguments, allow_large_zoom=False, shake_sigma_lr=shake_sigma_lr)
        profiles = [frame.irradiance.sum((axis, 2)) for frame in frames for axis in (0, 1)]
        variances.append(np.mean([np.cov(np.arange(32), aweights=row, ddof=0) for row in profiles]))
    assert variances[1] - variances[0] == pytest.approx(2**2 / 12, rel=0.25)


def test_spikes_are_sparse_always_hit_reference_and_leave_input_unchanged():
    frames = np.zeros((4, 40, 40, 3), np.float32)
    hit_counts = np.array(
        [np.count_nonzero(add_spikes(frames, 2, create_rng(seed)), (1, 2, 3)) for seed in range(8)]
    )
    assert not frames.any()
    assert hit_counts[:, 2].all()
    assert 0 < np.count_nonzero(hit_counts[:, 0]) < 8
    assert hit_counts.max() < 0.05 * frames[0].size


@pytest.mark.parametrize(
    "draw_scene",
    [draw_star_field, draw_diagram, lambda size, rng: overlay_sky(draw_dead_leaves(size, rng), rng)],
)
def test_sparse_scene_has_detail_and_large_flat_areas(draw_scene):
    scene = draw_scene(250, create_rng(3))
    gradient = np.abs(np.diff(scene, axis=1)).max(2)
    assert (scene.shape, scene.dtype) == ((250, 250, 3), np.float32)
    assert 0 <= scene.min() <= scene.max() <= 1
    assert gradient.max() > 0.1
    assert np.mean(gradient < 0.003) > 0.35
