"""Synthetic content that is rare in photographs: flat shapes, text, periodic patterns and sparse scenes.

Scenes are (size, size, 3) float32 display values in [0, 1]. The parameters of the distributions were chosen.
"""

import string
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.training.sampling import sample_bernoulli, sample_log_uniform

_SUPERSAMPLING = 3  # canvas pixels per scene pixel, for antialiasing; chosen


def draw_dead_leaves(size: int, rng: Generator) -> FloatArray:
    """Draw a dead-leaves scene: overlapping disks, triangles and lines with power-law sizes."""
    canvas_size, min_radius = size * _SUPERSAMPLING, sample_log_uniform(rng, 4, 40)
    canvas = np.full((canvas_size, canvas_size, 3), 128, np.uint8)
    color_sigma = sample_log_uniform(rng, 4, 60)
    shape_count = int((canvas_size / min_radius) ** 2 / 8)
    for radius in np.sort(min_radius / np.sqrt(rng.uniform(0.002, 1, shape_count)))[::-1]:
        center = rng.uniform(0, canvas_size, 2)
        color = (rng.uniform(20, 235) + rng.normal(0, color_sigma, 3)).tolist()
        vertices = (center + rng.normal(0, 1.5 * radius, (3, 2))).astype(np.int32)
        if (shape_selector := rng.random()) < 0.4:
            cv2.circle(canvas, center.astype(int).tolist(), int(radius), color, -1)
        elif shape_selector < 0.75:
            cv2.fillConvexPoly(canvas, vertices, color)
        else:
            cv2.polylines(canvas, [vertices], False, color, int(radius * rng.uniform(0.05, 0.5)) + 1)
    return np.asarray(cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA) / np.float32(255))


def draw_diagram(size: int, rng: Generator) -> FloatArray:
    """Draw a few flat rectangles, disks, outlines and words on a uniform background, as on a sign."""
    canvas_size = size * _SUPERSAMPLING
    palette = (rng.uniform(5, 250, (5, 1)) + rng.normal(0, sample_log_uniform(rng, 3, 70), (5, 3))).tolist()
    canvas = np.full((canvas_size, canvas_size, 3), np.clip(palette[0], 0, 255), np.uint8)
    radii = canvas_size * np.exp(
        rng.uniform(np.log(0.015), np.log(0.3), round(sample_log_uniform(rng, 8, 70)))
    )
    for radius in np.sort(radii)[::-1]:
        center, color = rng.uniform(0, canvas_size, 2).astype(int), palette[rng.integers(len(palette))]
        thickness = round(sample_log_uniform(rng, 2, 14))
        outline_thickness = thickness if sample_bernoulli(rng, 0.5) else cv2.FILLED
        if (shape_selector := rng.random()) < 0.3:
            corner = (center + rng.normal(0, 1.5 * radius, 2)).astype(int)
            cv2.rectangle(canvas, center.tolist(), corner.tolist(), color, outline_thickness)
        elif shape_selector < 0.45:
            cv2.circle(canvas, center.tolist(), int(radius), color, outline_thickness)
        elif shape_selector < 0.6:
            vertices = (center + rng.normal(0, 2 * radius, (3, 2))).astype(np.int32)
            cv2.polylines(canvas, [vertices], False, color, thickness)
        else:
            font_size = sample_log_uniform(rng, 8, 50) * _SUPERSAMPLING
            origin = (center - (canvas_size // 6, 0)).tolist()
            _draw_random_text(canvas, origin, font_size, int(rng.integers(2, 12)), color, rng)
    rotation = cv2.getRotationMatrix2D((canvas_size / 2, canvas_size / 2), rng.normal(0, 5), 1)
    rotated = cv2.warpAffine(canvas, rotation, (canvas_size, canvas_size), borderMode=cv2.BORDER_REFLECT)
    return np.asarray(cv2.resize(rotated, (size, size), interpolation=cv2.INTER_AREA) / np.float32(255))


def draw_star_field(size: int, rng: Generator) -> FloatArray:
    """Draw small Gaussian spots with power-law brightness on a dark, almost uniform background."""
    scene = _draw_smooth_background(size, sample_log_uniform(rng, 0.02, 0.2), rng)
    star_count, positions = round(sample_log_uniform(rng, 15, 300)), np.arange(size)
    sigmas = sample_log_uniform(rng, 0.6, 2) * np.exp(rng.exponential(0.15, (star_count, 1)))
    profiles_y, profiles_x = np.exp(
        -0.5 * np.square((positions - rng.uniform(0, size, (2, star_count, 1))) / sigmas)
    )
    peaks = np.minimum(sample_log_uniform(rng, 0.04, 0.3) / rng.uniform(0.01, 1, (star_count, 1)), 0.9)
    for channel, tint in enumerate(rng.uniform(0.75, 1, (3, star_count, 1))):
        scene[..., channel] += (profiles_y * peaks * tint).T @ profiles_x
    return scene.clip(0, 1)


def overlay_sky(scene: FloatArray, rng: Generator) -> FloatArray:
    """Cover 40 to 85% of `scene` with a smooth gradient, up to an irregular horizon."""
    size = len(scene)
    knots = rng.normal(0, size * rng.uniform(0, 0.08), round(sample_log_uniform(rng, 2, 30)))
    horizon = size * rng.uniform(0.4, 0.85) + np.interp(
        np.arange(size), np.linspace(0, size, len(knots)), knots
    )
    # Dividing by the length of the horizon's normal antialiases steep parts too.
    distance = (horizon - np.arange(size)[:, None]) / np.hypot(1, np.gradient(horizon))
    sky = _draw_smooth_background(size, sample_log_uniform(rng, 0.05, 0.9), rng)
    return np.asarray(scene + np.clip(distance + 0.5, 0, 1)[..., None] * (sky - scene), np.float32)


def _draw_smooth_background(size: int, gray_level: float, rng: Generator) -> FloatArray:
    """Draw a tinted background near `gray_level` that varies only over tens of pixels."""
    knot_count = int(rng.integers(2, 7))
    knots = rng.normal(0, sample_log_uniform(rng, 0.003, 0.15), (knot_count, knot_count))
    shading = 1 + cv2.resize(knots, (size, size), interpolation=cv2.INTER_CUBIC)[..., None]
    return np.asarray(np.clip(gray_level * rng.uniform(0.75, 1.1, 3) * shading, 0, 1), np.float32)


def _draw_random_text(
    canvas: Array,
    origin: Sequence[int],
    font_size: float,
    length: int,
    color: Sequence[float],
    rng: Generator,
) -> None:
    """Draw `length` random letters, digits and spaces in place, with their baseline starting at `origin`."""
    text = "".join(rng.choice(list(string.ascii_letters + string.digits * 3 + " " * 9), length))
    font = int(rng.choice([cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_COMPLEX]))
    thickness = max(1, round(font_size * rng.uniform(0.05, 0.2)))
    cv2.putText(canvas, text, origin, font, font_size / 22, color, thickness, cv2.LINE_AA)


def overlay_grating(scene: FloatArray, rng: Generator) -> FloatArray:
    """Cover a random half-plane of `scene` with one or two crossed sine or bar gratings in perspective."""
    size = len(scene)
    positions = np.moveaxis(np.mgrid[: 2 * size, : 2 * size] / 2 - size / 2, 0, -1)
    positions = positions / (1 + positions @ rng.normal(0, 0.25 / size, 2)).clip(0.5)[..., None]
    base_angle, has_hard_edges = rng.uniform(0, np.pi), sample_bernoulli(rng, 0.6)
    grating = np.ones(positions.shape[:2])
    for angle in base_angle + np.array([0, rng.normal(np.pi / 2, 0.2)])[: rng.integers(1, 3)]:
        wave = np.sin(positions @ (np.cos(angle), np.sin(angle)) * 2 * np.pi / sample_log_uniform(rng, 4, 40))
        grating *= (
            np.clip(3 * (wave + rng.uniform(-0.7, 0.7)) + 0.5, 0, 1) if has_hard_edges else 0.5 + 0.5 * wave
        )
    grating = cv2.resize(grating, (size, size), interpolation=cv2.INTER_AREA)[..., None]
    gray_levels = rng.permutation([rng.uniform(0.05, 0.45), rng.uniform(0.5, 0.95)])
    background, foreground = gray_levels[:, None] + rng.normal(0, 0.04, (2, 3))
    shading = 1 + rng.uniform(0, 0.5) * (blur_gaussian(scene, sample_log_uniform(rng, 0.5, 12)) - 0.5)
    alpha = np.clip(positions[::2, ::2] @ rng.normal(0, 1, 2) + size * rng.uniform(-0.2, 1), 0, 1)[..., None]
    overlay = np.clip((background + grating * (foreground - background)) * shading, 0, 1)
    return np.asarray(scene + alpha * (overlay - scene), np.float32)


def overlay_text(scene: FloatArray, rng: Generator) -> FloatArray:
    """Cover parts of `scene` with one to three rotated panels of random text or parallel lines."""
    size = len(scene) * _SUPERSAMPLING
    for _ in range(rng.integers(1, 4)):
        panel_mask, stroke_mask = np.zeros((2, size, size), np.uint8)
        x, y = rng.integers(0, size * 2 // 3, 2).tolist()
        panel_mask[y : y + rng.integers(size // 6, size // 2), x : x + rng.integers(size // 4, size)] = 255
        font_size = sample_log_uniform(rng, 6, 36) * _SUPERSAMPLING
        is_text, thickness = sample_bernoulli(rng, 0.75), max(1, round(font_size * rng.uniform(0.08, 0.2)))
        for row in np.arange(y, size, font_size * (1.5 if is_text else 0.5)).astype(int).tolist():
            if is_text:
                _draw_random_text(stroke_mask, (x, row), font_size, 60, (255,), rng)
            else:
                cv2.line(stroke_mask, (0, row), (size, row), (255,), thickness)
        rotation = cv2.getRotationMatrix2D((size / 2, size / 2), rng.normal(0, 6 if is_text else 40), 1)
        gray_levels = rng.permutation([rng.uniform(0, 0.35), rng.uniform(0.55, 1)])
        for mask, gray_level in zip(
            (panel_mask, np.minimum(stroke_mask, panel_mask)), gray_levels, strict=True
        ):
            alpha = _downsample_mask(cv2.warpAffine(mask, rotation, (size, size)))
            color = np.clip(gray_level + rng.normal(0, 0.07, 3), 0, 1).astype(np.float32)
            scene = scene + alpha * (color - scene)
    return scene


def _downsample_mask(mask: Array) -> Array:
    """Convert a supersampled uint8 mask to (size, size, 1) opacities in [0, 1], by area averaging."""
    averaged = cv2.resize(
        mask, None, fx=1 / _SUPERSAMPLING, fy=1 / _SUPERSAMPLING, interpolation=cv2.INTER_AREA
    )
    return np.asarray(averaged[..., None] / np.float32(255))
