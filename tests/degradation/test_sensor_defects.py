"""Errors fixed to the sensor, against planted truth. Most tests give the detector the true motion."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

import burstsharp
from burstsharp.degradation.sensor import moving_pattern
from burstsharp.degradation.sensor.defects import SensorContext, estimate_sensor_defects
from burstsharp.degradation.sensor.offsets import OffsetClass, OffsetPattern
from burstsharp.degradation.sensor.views import SensorView
from burstsharp.frames import Frame
from burstsharp.geometry import Box, make_translation
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.noise import NoiseModel
from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.registration import register_burst
from burstsharp.registration.photometric import PhotometricModel

SIDE, SUPERSAMPLING, MARGIN = 80, 4, 8
NOISE_SIGMA = 0.004
HANDHELD = np.random.default_rng(0).integers(-16, 17, (12, 2)) / SUPERSAMPLING * (np.arange(12) > 0)[:, None]
TRIPOD = np.zeros_like(HANDHELD)
BAYER = np.array([[0, 1], [1, 2]])
DEFECT_POSITIONS = [(1, 30), (12, 20), (40, 61), (55, 9), (70, 44), (77, 77)]  # (row, column)


@cache
def draw_scene(contrast=1.0):
    """Draw overlapping disks, at `SUPERSAMPLING` times the frames' resolution."""
    rng, side = np.random.default_rng(1), SUPERSAMPLING * (SIDE + 2 * MARGIN)
    scene = np.zeros((side, side), np.float32)
    for radius in np.geomspace(90, 6, 50):
        cv2.circle(scene, rng.integers(0, side, 2).tolist(), int(radius), rng.uniform(-0.15, 0.15), -1)
    return 0.4 + contrast * scene


def render_images(shifts, scene=None):
    """Render (frames, SIDE, SIDE), with noise, of a sharp and therefore aliasing camera."""
    blurred = cv2.GaussianBlur(draw_scene() if scene is None else scene, (0, 0), 0.8)
    length, corners = SUPERSAMPLING * SIDE, (SUPERSAMPLING * (shifts + MARGIN)).astype(int)
    crops = [blurred[y : y + length, x : x + length] for x, y in corners]
    images = [cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for crop in crops]
    return np.random.default_rng(2).normal(images, NOISE_SIGMA).astype(np.float32)


def draw_pattern(column_sigma=0.0, row_sigma=0.0, pixel_sigma=0.0):
    rng = np.random.default_rng(3)
    parts = (column_sigma, (1, SIDE)), (row_sigma, (SIDE, 1)), (pixel_sigma, (SIDE, SIDE))
    return sum(rng.normal(0, sigma, shape) for sigma, shape in parts).astype(np.float32)


def add_spikes(images, value=0.95):
    images = images.copy()
    images[:, *np.transpose(DEFECT_POSITIONS)] = value
    return images


def build_views(images, shifts, **frame_fields):
    return [
        SensorView(
            Frame(str(index), index, np.atleast_3d(image), **frame_fields),
            make_translation(*shift),
            PhotometricModel(),
        )
        for index, (image, shift) in enumerate(zip(images, shifts, strict=True))
    ]


def estimate_defects(views, *, is_forced=False):
    context = SensorContext(IntensityScale(0, 1), NoiseModel(0, NOISE_SIGMA**2), is_forced)
    return estimate_sensor_defects(views, context)


def list_descriptions(defects):
    return [finding.description for finding in defects.list_findings()]


def list_masked_positions(defects, view):
    return [tuple(position) for position in np.argwhere(~defects.correct_frame(view.frame).valid).tolist()]


def compute_remaining_fraction(frame, clean_image, pattern):
    """Compute the RMS error of a corrected frame over that of `pattern`."""
    return np.std(frame.pixels - np.atleast_3d(clean_image)) / pattern.std()


def register_images(images, sensor_defects="auto", **input_options):
    inputs = open_inputs(list(images), InputOptions(reference=0, **input_options))
    return register_burst(inputs, parse_run_config(sensor_defects=sensor_defects)).model


@pytest.mark.parametrize(
    ("sigmas", "expected_names"),
    [
        ((0.003, 0, 0), ["column"]),
        ((0, 0.01, 0), ["row"]),
        ((0, 0, 0.01), ["fixed-pattern"]),
        ((0.015, 0.01, 0.008), ["column", "row", "fixed-pattern"]),
    ],
)
def test_motion_separates_exactly_the_planted_classes(sigmas, expected_names):
    images, pattern = render_images(HANDHELD), draw_pattern(*sigmas)
    views = build_views(images + pattern, HANDHELD)
    defects = estimate_defects(views)
    assert [description.split()[0] for description in list_descriptions(defects)] == expected_names
    assert compute_remaining_fraction(defects.correct_frame(views[0].frame), images[0], pattern) < 0.4


@pytest.mark.parametrize("layout", ["mosaic", "rgb", "fields"])
def test_pattern_is_estimated_in_every_frame_layout(layout):
    images, pattern = render_images(HANDHELD), draw_pattern(0.015, 0, 0.01)
    if layout == "mosaic":
        images = images * np.tile(np.float32([[0.5, 1], [1, 0.7]]), (SIDE // 2, SIDE // 2))
        views = build_views(images + pattern, HANDHELD, cfa_pattern=BAYER)
    elif layout == "rgb":
        images = images[..., None] * np.float32([0.5, 1, 0.7])
        views = build_views(images + pattern[..., None], HANDHELD)
    else:
        views = [
            view
            for row in (1, 0)
            for view in build_views((images + pattern)[:, row::2], HANDHELD, pitch=(1, 2), origin=(0, row))
        ]
        images = images[:, 1::2]
    corrected = estimate_defects(views).correct_frame(views[0].frame)
    assert compute_remaining_fraction(corrected, images[0], pattern) < 0.4


@pytest.mark.parametrize("pixel_sigma", [0, 0.01])
def test_tiles_join_without_seams(monkeypatch, pixel_sigma):
    monkeypatch.setattr(moving_pattern, "_TILE_SIDE", 20)
    images, pattern = render_images(HANDHELD), draw_pattern(0.01, 0.01, pixel_sigma)
    views = build_views(images + pattern, HANDHELD)
    corrected = estimate_defects(views).correct_frame(views[0].frame)
    assert compute_remaining_fraction(corrected, images[0], pattern) < 0.4


@pytest.mark.parametrize("sigmas", [(0.02, 0, 0), (0, 0, 0.02)])
def test_white_pattern_is_attenuated_on_a_tripod(sigmas):
    images, pattern = render_images(TRIPOD), draw_pattern(*sigmas)
    views = build_views(images + pattern, TRIPOD)
    defects = estimate_defects(views)
    assert ["attenuated" in description for description in list_descriptions(defects)] == [True]
    assert compute_remaining_fraction(defects.correct_frame(views[0].frame), images[0], pattern) < 0.7


def test_star_keeps_its_peak_under_a_pattern_on_a_tripod():
    images = render_images(TRIPOD) + draw_pattern(pixel_sigma=0.02)
    images[:, 39:42, 39:42] += 0.4 * np.outer([0.2, 1, 0.2], [0.2, 1, 0.2])
    views = build_views(images, TRIPOD)
    assert estimate_defects(views).correct_frame(views[0].frame).pixels[40, 40] > images[0, 40, 40] - 0.02


@pytest.mark.parametrize("shifts", [TRIPOD, HANDHELD, HANDHELD * (0, 1), HANDHELD.round() / 4])
@pytest.mark.parametrize("content", ["disks", "fence", "barcode"])
def test_scene_is_no_defect(content, shifts):
    scene = draw_scene().copy()
    if content == "fence":
        scene[:, np.arange(scene.shape[1]) % 13 < 4] += 0.3
    elif content == "barcode":
        scene += 0.3 * np.repeat(np.random.default_rng(4).integers(0, 2, scene.shape[1] // 8), 8)
    assert estimate_defects(build_views(render_images(shifts, scene), shifts)) is None


@pytest.mark.parametrize("content", ["overlay", "static background", "black borders"])
def test_content_that_is_fixed_to_the_sensor_is_no_defect(content):
    images = render_images(HANDHELD)
    if content == "overlay":
        text = cv2.putText(np.zeros((SIDE, SIDE), np.uint8), "1:07.5 i", (4, 40), 0, 0.5, 255)
        images += (0.95 - images) * text / 255
    elif content == "static background":
        images[..., :36] += np.random.default_rng(4).laplace(0, 0.03, (SIDE, 36)) + 0.4 - images[..., :36]
    else:
        images[..., :10] = images[..., -10:] = 0.06
    assert estimate_defects(build_views(images, HANDHELD)) is None


@pytest.mark.parametrize(("value", "name"), [(0.95, "hot"), (0, "dead")])
def test_spikes_that_do_not_move_with_the_scene_are_masked(value, name):
    scene = draw_scene().copy()
    scene[200:202, 120:122] += 2  # a glint, which moves
    images = render_images(HANDHELD, scene)
    views = build_views(add_spikes(images, value), HANDHELD)
    defects = estimate_defects(views)
    assert list_descriptions(defects) == [f"6 {name} pixels, masked"]
    assert list_masked_positions(defects, views[0]) == DEFECT_POSITIONS
    assert np.abs(defects.correct_frame(views[0].frame).pixels[..., 0] - images[0]).max() < 0.2


def test_demosaiced_hot_pixel_is_masked_with_its_neighbors():
    spikes = add_spikes(np.zeros((1, SIDE, SIDE), np.float32), 0.5)[0]
    spread = cv2.filter2D(spikes, -1, np.outer([0.5, 1, 0.5], [0.5, 1, 0.5]), borderType=cv2.BORDER_CONSTANT)
    views = build_views(render_images(HANDHELD, draw_scene(0.5)) + spread, HANDHELD)
    assert np.array_equal(estimate_defects(views).correct_frame(views[0].frame).valid, spread == 0)


def test_spike_on_a_tripod_is_masked_only_in_a_mosaic_or_if_forced():
    images = add_spikes(render_images(TRIPOD, draw_scene(0.3)))
    images[:, 29:32, 39:42] += 0.5 * np.outer([0.15, 1, 0.15], [0.15, 1, 0.15])  # a star
    views = build_views(images, TRIPOD)
    assert estimate_defects(views) is None
    assert list_masked_positions(estimate_defects(views, is_forced=True), views[0]) == DEFECT_POSITIONS
    mosaics = build_views(images, TRIPOD, cfa_pattern=BAYER)
    assert list_masked_positions(estimate_defects(mosaics), mosaics[0]) == DEFECT_POSITIONS


@pytest.mark.parametrize(("shifts", "is_defective"), [(HANDHELD, True), (HANDHELD * (0, 1), False)])
def test_single_column_is_masked_only_if_the_scene_crosses_it(shifts, is_defective):
    images = render_images(shifts)
    images[..., 33] += 0.2
    views = build_views(images, shifts)
    defects = estimate_defects(views)
    assert (defects is not None) == is_defective
    if is_defective:
        assert list_descriptions(defects) == ["1 defective column, masked"]
        assert list_masked_positions(defects, views[0]) == [(row, 33) for row in range(SIDE)]


def test_integer_frames_are_corrected_without_bias_and_stay_saturated():
    frame = Frame("0", 0, np.full((64, 64, 1), 100, np.uint8), white=255.0)
    frame.pixels[0] = 255
    offsets = {OffsetClass.COLUMN: np.full((1, 64, 1), 0.3 / 255, np.float32)}
    pattern = OffsetPattern(frame.box, offsets, is_separated=True)
    corrected = pattern.subtract_from(frame).pixels
    assert corrected.dtype == np.uint8
    assert (corrected[0] == 255).all()
    assert corrected[1:].mean() == pytest.approx(99.7, abs=0.03)
    assert (frame.pixels[1:] == 100).all()
    assert pattern.subtract_from(outside := replace(frame, origin=(64.0, 0.0))) is outside


@pytest.mark.parametrize(("frame_count", "side"), [(1, SIDE), (2, 3), (4, 9), (5, 30)])
def test_forced_correction_accepts_tiny_bursts(frame_count, side):
    views = build_views(render_images(HANDHELD)[:frame_count, :side, :side], HANDHELD[:frame_count])
    if defects := estimate_defects(views, is_forced=True):
        assert np.abs(defects.correct_frame(views[0].frame).pixels - views[0].frame.pixels).max() < 0.02


@pytest.mark.parametrize("defect", ["pattern", "spikes"])
def test_registration_recovers_the_motion_that_defects_hide(defect):
    images = render_images(HANDHELD, draw_scene(0.15))
    if defect == "pattern":
        images += draw_pattern(0.03, 0, 0.02)
    else:
        rng = np.random.default_rng(4)
        images[:, *rng.integers(0, SIDE, (2, 45))] += rng.uniform(0.3, 0.55, 45)

    def measure_motion_error(model):
        center = np.r_[model.region.center, 1]
        errors = [
            frame.homography @ center - make_translation(*HANDHELD[frame.frame.index]) @ center
            for frame in model.frames
        ]
        return np.median(np.linalg.norm(errors, axis=1))

    uncorrected = register_images(images, "off")
    assert not uncorrected.findings
    assert measure_motion_error(uncorrected) > 1
    assert measure_motion_error(register_images(images)) < 0.25


def test_single_pixel_glints_on_a_tripod_are_unmasked_after_the_second_registration():
    model = register_images(add_spikes(render_images(TRIPOD)))
    assert not model.findings
    assert model.reference.frame.valid is None


def test_region_is_corrected_and_reported():
    images, region = render_images(HANDHELD), Box(36, 30, 32, 32)
    degraded = add_spikes(images + draw_pattern(0.015, 0, 0.008))
    clean, corrected = (
        burstsharp.super_resolve(list(burst), reference=0, roi=region, method="draft", threads=1)
        for burst in (images, degraded)
    )
    assert not clean.findings
    assert [finding.kind for finding in corrected.findings] == ["hot-pixels", "line-offsets", "fixed-pattern"]
    assert np.std(corrected.image - clean.image) < 0.008
