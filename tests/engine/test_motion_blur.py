"""`estimate_motion_blur` recovers a simulated blur vector, and finds none in sharp frames."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from engine.known_model import build_model_and_tile, build_problem
from scenes.synthetic import make_dead_leaves

from burstsharp.estimation.image_estimation import run_map_iterations
from burstsharp.estimation.motion_blur import estimate_motion_blur
from burstsharp.geometry import make_translation
from burstsharp.optimization.huber import Huber
from burstsharp.simulation import simulate_burst

FRAME_COUNT, NOISE_SIGMA = 10, 0.005
SOFT_FRAME_INDEX = 3


def build_tile_with_soft_frame(blur_vector_lr):
    """Return a model and a solved tile in which one frame is marked as soft and has this (x, y) blur."""
    shifts = np.random.default_rng(0).uniform(-1, 1, (FRAME_COUNT, 2))
    shifts[0] = 0
    trajectories = [[shift] for shift in shifts]
    exposure_times = (np.arange(16) + 0.5) / 16 - 0.5
    trajectories[SOFT_FRAME_INDEX] = shifts[SOFT_FRAME_INDEX] + np.outer(exposure_times, blur_vector_lr)
    warps = [[partial(np.add, shift) for shift in trajectory] for trajectory in trajectories]
    burst = simulate_burst(make_dead_leaves((128, 128)).mean(2), warps=warps, noise=NOISE_SIGMA)
    homographies = [make_translation(*shift) for shift in shifts]
    model, tile = build_model_and_tile(build_problem(burst, homographies=homographies, noise=NOISE_SIGMA))
    model = model.replace_frames({SOFT_FRAME_INDEX: replace(model.frames[SOFT_FRAME_INDEX], sharpness=0.6)})
    tile.frame_samples[SOFT_FRAME_INDEX].reset_state(model)  # Lowers its robust weight for that sharpness.
    run_map_iterations(model, tile, 20, Huber(100, 0.03), reinitialize=True)
    return model, tile


@pytest.mark.parametrize("true_vector_lr", [(3.2, 0), (1, 2), (-4, 2.5)])
def test_blur_vector_is_recovered_for_the_blurred_frame_only(true_vector_lr):
    model, tile = build_tile_with_soft_frame(true_vector_lr)
    blurred_model = estimate_motion_blur(model, [tile])
    geometries = [frame.blur_geometry for frame in blurred_model.frames]
    vector_lr = np.array(geometries.pop(SOFT_FRAME_INDEX).motion_blur_vector)
    # A vector and its negative describe the same blur.
    assert vector_lr * np.sign(vector_lr @ true_vector_lr) == pytest.approx(true_vector_lr, abs=0.3)
    assert geometries == [model.reference.blur_geometry] * (FRAME_COUNT - 1)
    assert tile.frame_samples[SOFT_FRAME_INDEX].valid_mask.any()


def test_no_blur_is_found_in_a_sharp_frame_that_is_marked_as_soft():
    model, tile = build_tile_with_soft_frame((0, 0))
    assert estimate_motion_blur(model, [tile]) is None


def test_frame_with_a_blur_over_8_pixels_is_excluded():
    model, tile = build_tile_with_soft_frame((11, 0))
    assert estimate_motion_blur(model, [tile]).frames[SOFT_FRAME_INDEX].has_excessive_blur
    excluded_indices = [samples.model_index for samples in tile.frame_samples if not samples.valid_mask.any()]
    assert excluded_indices == [SOFT_FRAME_INDEX]
