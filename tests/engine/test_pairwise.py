"""Pairwise registration, against known homographies.

Both images are evaluated from one closed-form scene, so no resampling error enters the ground truth.
"""

from dataclasses import replace

import numpy as np
import pytest

from burstsharp.geometry import Box, compute_max_corner_distance, make_translation, transform_points
from burstsharp.registration.pairwise import find_candidate_shifts, refine_pair, register_pair
from burstsharp.registration.pyramid import RegistrationImage

BOX = Box(0, 0, 128, 112)
IDENTITY = np.eye(3)
NOISE_SIGMA = 0.002


def render_image(homography=IDENTITY, scene_seed=0, noise_seed=1, to_display=IDENTITY):
    """Render a sum of plane waves, as a frame whose display positions `homography` maps to the scene."""
    rng, wave_count = np.random.default_rng(scene_seed), 120
    frequencies = np.geomspace(0.05, 1, wave_count)  # radians per pixel
    directions, phases = rng.uniform(0, 2 * np.pi, (2, wave_count))
    wave_vectors = frequencies * np.array([np.cos(directions), np.sin(directions)])
    pixels = np.indices((BOX.height, BOX.width))[::-1].transpose(1, 2, 0)
    angles = transform_points(homography @ to_display, pixels) @ wave_vectors + phases
    gray = 0.5 + 0.015 * np.cos(angles.astype(np.float32)).sum(2)
    gray += np.random.default_rng(noise_seed).normal(0, NOISE_SIGMA, gray.shape)
    return RegistrationImage(gray[..., None], np.ones_like(gray), to_display, False, NOISE_SIGMA)


def make_homography(shift=(0, 0), roll_degrees=0, zoom=1, stretch=0, shear=0, tilt=(0, 0)):
    """Return a homography about the image's center. `tilt` is the change in depth per pixel."""
    cos, sin = zoom * np.cos(np.radians(roll_degrees)), zoom * np.sin(np.radians(roll_degrees))
    centered = np.array([[cos + stretch, shear - sin, 0], [shear + sin, cos - stretch, 0], [*tilt, 1]])
    return make_translation(*BOX.center + shift) @ centered @ make_translation(*-BOX.center)


def assert_match(match, expected_homography, tolerance_lr, box=BOX):
    assert compute_max_corner_distance(match.homography, expected_homography, box) < tolerance_lr
    assert match.score > 0.9


@pytest.fixture(scope="module")
def fixed():
    return render_image(noise_seed=0)


@pytest.mark.parametrize("shift", [(0.3, -0.2), (-4.6, 2.5), (31.25, -22.7)])
def test_shift_is_recovered(fixed, shift):
    expected = make_translation(*shift)
    match = register_pair(render_image(expected), fixed, [IDENTITY], 2)
    assert_match(match, expected, 0.02)
    np.testing.assert_allclose(match.homography[:, :2], IDENTITY[:, :2], atol=1e-12)


@pytest.mark.parametrize(
    ("motion", "dof_count", "tolerance_lr"),
    [
        ({"roll_degrees": 2}, 6, 0.05),
        ({"roll_degrees": -17}, 6, 0.05),
        ({"roll_degrees": 50}, 6, 0.05),
        ({"zoom": 1.04}, 6, 0.05),
        ({"zoom": 0.8}, 6, 0.05),
        ({"stretch": 0.01, "shear": -0.015}, 6, 0.05),
        ({"roll_degrees": 1, "tilt": (3e-4, -2e-4)}, 8, 0.05),
    ],
    ids=str,
)
def test_rotation_zoom_and_projective_motion_are_recovered(fixed, motion, dof_count, tolerance_lr):
    expected = make_homography(shift=(1.7, -2.4), **motion)
    assert_match(register_pair(render_image(expected), fixed, [IDENTITY], dof_count), expected, tolerance_lr)


@pytest.mark.parametrize("roll_degrees", [90, 180, 270])
@pytest.mark.parametrize("has_keypoints", [True, False])
def test_quarter_turns_are_recovered(fixed, roll_degrees, has_keypoints, monkeypatch):
    if not has_keypoints:
        monkeypatch.setattr(
            "burstsharp.registration.pairwise._estimate_similarity_from_keypoints", lambda *_: None
        )
    expected = make_homography(shift=(3.3, 1.6), roll_degrees=roll_degrees)
    assert_match(register_pair(render_image(expected), fixed, [IDENTITY], 6), expected, 0.05)


def test_no_motion_is_recovered_from_a_wrong_start(fixed):
    start = make_homography(shift=(5.4, -3.3), roll_degrees=1)
    assert_match(register_pair(render_image(), fixed, [start], 8), IDENTITY, 0.05)


def test_gain_and_offset_do_not_affect_the_result(fixed):
    expected = make_translation(2.4, -1.3)
    moving = render_image(expected)
    darker = replace(moving, color=0.3 * moving.color + 0.1, noise_sigma=0.3 * NOISE_SIGMA)
    assert_match(register_pair(darker, fixed, [IDENTITY], 2), expected, 0.02)


def test_homography_is_in_display_pixels():
    to_display = make_translation(40, 25) @ np.diag([1.5, 1.5, 1])
    expected = make_translation(6.3, -3.8)
    moving, fixed = render_image(expected, to_display=to_display), render_image(IDENTITY, 0, 0, to_display)
    assert_match(register_pair(moving, fixed, [IDENTITY], 2), expected, 0.03)


@pytest.mark.parametrize("scene_seed", [1, 2])
def test_unrelated_images_get_a_low_score(fixed, scene_seed):
    # -1 would mean that no start was evaluated.
    assert -1 < register_pair(render_image(scene_seed=scene_seed), fixed, [IDENTITY], 8).score < 0.35


@pytest.mark.parametrize("masked_image", ["moving", "fixed"])
def test_invalid_pixels_are_ignored(fixed, masked_image):
    expected = make_translation(6.4, -3.7)
    images = {"moving": render_image(expected), "fixed": fixed}
    # The left 60% of one image becomes a copy of the other, which suggests that nothing moved.
    is_valid = np.broadcast_to(np.arange(BOX.width) >= 0.6 * BOX.width, fixed.valid.shape)
    other = images["fixed" if masked_image == "moving" else "moving"]
    color = np.where(is_valid[..., None], images[masked_image].color, other.color)
    corrupted = replace(images[masked_image], color=color)

    def register_with(image):
        return register_pair(**images | {masked_image: image}, starts=[IDENTITY], dof_count=2)

    assert compute_max_corner_distance(register_with(corrupted).homography, IDENTITY, BOX) < 0.1
    assert_match(register_with(replace(corrupted, valid=is_valid.astype(np.float32))), expected, 0.03)


def test_refinement_corrects_a_nearby_start(fixed):
    expected = make_homography(shift=(12.3, -7.6), roll_degrees=4, tilt=(1e-4, 2e-4))
    start = make_homography(shift=(1.2, -0.8), roll_degrees=0.5) @ expected
    assert_match(refine_pair(render_image(expected), fixed, start, 8), expected, 0.05)


def test_best_candidate_is_the_nearest_integer_shift(fixed):
    moving = render_image(make_translation(-17.2, 9.1))
    best_shift, _ = find_candidate_shifts(moving.levels[0], fixed.levels[0])[0]
    assert best_shift.tolist() == [-17, 9]
