"""`rectify`: the geometry of the output, its detail, and invalid corners."""

from functools import cache

import cv2
import numpy as np
import pytest
from scenes.synthetic import compute_psnr, make_dead_leaves

from burstsharp import InputError, Zoom, super_resolve
from burstsharp.develop.camera import interpolate_shading
from burstsharp.frames import BurstMetadata
from burstsharp.imaging.psf import BlurGeometry, Psf, compute_grid_taps
from burstsharp.pipeline.rectification import estimate_aspect, parse_quadrilateral
from burstsharp.simulation import simulate_burst

ASPECT, TEXTURE_SIZE, TEXTURE_MARGIN = 2, (256, 128), 192
FRAME_SIZE, SCENE_SCALE = (64, 56), 6


def project_rectangle(aspect, height, rotation_degrees, focal_length, frame_size, offset=(0, 0)):
    """Return the (4, 2) corners of a rotated rectangle that is `height` pixels high when seen square-on."""
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * (aspect, 1, 0) * height / 2
    for axis, angle in zip((1, 0, 2), np.radians(rotation_degrees), strict=True):
        corners = corners @ cv2.Rodrigues(angle * np.eye(3)[axis])[0].T
    corners += (*offset, focal_length)
    return focal_length * corners[:, :2] / corners[:, 2:] + (np.array(frame_size) - 1) / 2


CORNERS = project_rectangle(ASPECT, 26, (45, 10, 30), 150, FRAME_SIZE)


def get_outer_corners(size):
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size - 0.5


def warp_corners(image, source, target, size):
    matrix = cv2.getPerspectiveTransform(np.float32(source), np.float32(target))
    return cv2.warpPerspective(image, matrix, size, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


@cache
def simulate_slanted_plane():
    """Return the frames that show a texture at `CORNERS`, and that texture."""
    surface = make_dead_leaves(tuple(side + 2 * TEXTURE_MARGIN for side in TEXTURE_SIZE), grey=True)
    source, target = get_outer_corners(TEXTURE_SIZE) + TEXTURE_MARGIN, (CORNERS + 0.5) * SCENE_SCALE - 0.5
    scene = warp_corners(surface, source, target, tuple(SCENE_SCALE * side for side in FRAME_SIZE))
    frames = simulate_burst(scene, frames=10, scale=SCENE_SCALE, psf=0.45).quantize_frames()
    return frames, surface[TEXTURE_MARGIN:-TEXTURE_MARGIN, TEXTURE_MARGIN:-TEXTURE_MARGIN]


def resolve_plane(frames=None, **settings):
    """Return the rectified result, and the true texture at its size."""
    default_frames, texture = simulate_slanted_plane()
    defaults = {"rectify": CORNERS, "aspect": ASPECT, "reference": 0, "threads": 1, "psf": 0.45}
    result = super_resolve(frames or default_frames, **defaults | settings)
    return result, cv2.resize(texture, result.image.shape[::-1], interpolation=cv2.INTER_AREA)


def measure_corner_error(image, truth):
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 60, 1e-6
    start = np.eye(3, dtype=np.float32)
    matrix = cv2.findTransformECC(truth, image, start, cv2.MOTION_HOMOGRAPHY, criteria, None, 5)[1]
    corners = get_outer_corners(truth.shape[::-1])
    return np.linalg.norm(cv2.perspectiveTransform(corners[None], matrix)[0] - corners, axis=1).max()


def test_plane_at_45_degrees_is_square_on_and_as_detailed_as_a_warped_result():
    result, truth = resolve_plane(scale=3, extras=["aligned"])
    assert result.image.shape[1] == pytest.approx(ASPECT * len(result.image), abs=1)
    assert measure_corner_error(result.image, truth) < 0.3

    upright = super_resolve(simulate_slanted_plane()[0], roi=result.region, scale=3, reference=0, psf=0.45)
    size, corners = truth.shape[::-1], (CORNERS - upright.region[:2] + 0.5) * 3 - 0.5
    warped = warp_corners(upright.image, corners, get_outer_corners(size), size)
    assert compute_psnr(result.image, truth) > compute_psnr(warped, truth)

    assert result.before.shape == result.coverage.shape
    small_truth = cv2.resize(truth, result.before.shape[::-1], interpolation=cv2.INTER_AREA)
    for image in (result.before, result.aligned_frames[7].render()[..., 0]):
        assert measure_corner_error(image, small_truth) < 0.4


@pytest.mark.parametrize(
    "settings", [{"method": "marginal"}, {"scale": 1.5}, {"scale": 5, "method": "draft"}]
)
def test_geometry_holds_for_marginalization_and_for_a_resized_grid(settings):
    result, truth = resolve_plane(**settings)
    assert measure_corner_error(result.image, truth) < 0.1 * result.scale
    assert (
        compute_psnr(result.image, truth)
        > compute_psnr(cv2.resize(result.before, truth.shape[::-1]), truth) + 2
    )


def test_strong_stretch_of_a_wide_psf_stays_stable():
    scene = make_dead_leaves((96, 80))
    frames = simulate_burst(scene, frames=4, psf=1.1).quantize_frames()
    image = super_resolve(
        frames, rectify="9.5,9.5,37.5,9.5,37.5,29.5,9.5,29.5", aspect=4.2, psf=1.1, reference=0
    ).image
    assert image.shape == (40, 168, 3)
    upright = super_resolve(frames, roi=(10, 10, 28, 20), psf=1.1, reference=0).image
    assert np.abs(cv2.resize(image, (56, 40), interpolation=cv2.INTER_AREA) - upright).max() < 0.2


def test_tiled_calibration_gives_the_same_image(set_tiling):
    expected = resolve_plane(method="joint")[0].image
    set_tiling(max_untiled_samples=1000, max_tile_side=64)
    assert compute_psnr(resolve_plane(method="joint")[0].image, expected) > 33


def test_corners_are_in_the_pixels_of_enlarged_frames():
    frames = [
        cv2.resize(frame, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        for frame in simulate_slanted_plane()[0]
    ]
    result, truth = resolve_plane(
        frames, rectify=2 * CORNERS + 0.5, native_scale=2, scale=1.5, method="draft"
    )
    assert measure_corner_error(result.image, truth) < 0.4


def test_psf_covariance_follows_the_jacobian():
    jacobian = np.array([[1.2, -0.9], [0.5, 0.8]])
    taps = compute_grid_taps(Psf("gaussian", 0.6), BlurGeometry(jacobian=tuple(map(tuple, jacobian))), 4)
    offsets = np.indices(taps.shape)[::-1].reshape(2, -1) - len(taps) // 2
    covariance = offsets * taps.ravel() @ offsets.T + np.eye(2) / 6  # bilinear sampling adds 1/6
    np.testing.assert_allclose(covariance, (4 * 0.6) ** 2 * jacobian @ jacobian.T, atol=0.15)


def test_either_winding_order_gives_the_same_view():
    text = "10,12,50,10,52,40,11,30"
    assert parse_quadrilateral("10,12,11,30,52,40,50,10", None).format_corners() == text


@pytest.mark.parametrize("focal_length", [900, 1400, 3000])
def test_aspect_of_a_page_is_estimated_without_the_focal_length(focal_length):
    corners = project_rectangle(210 / 297, 700, (35, 30, 10), focal_length, (1600, 1200), (100, -50))
    assert estimate_aspect(corners, (1600, 1200)) == pytest.approx(210 / 297, rel=0.03)


def test_corner_errors_of_a_distant_plate_are_not_taken_for_perspective():
    corners = project_rectangle(4, 16, (0, 0, 0), 2000, (1920, 1080))
    corners[1, 1] += 0.5
    assert estimate_aspect(corners, (1920, 1080)) == pytest.approx(4, rel=0.05)


def test_lens_shading_follows_the_rectified_view():
    shading = np.broadcast_to(np.linspace(1, 2, 32, dtype=np.float32)[:, None], (32, 32, 1))
    metadata = BurstMetadata(
        (64, 64), 1, np.dtype(np.uint16), tags={"shading": shading, "fits": {"CRPIX1": 3}}
    )
    upside_down = parse_quadrilateral("56,56,8,56,8,8,56,8", 1)
    converted = upside_down.build_rectification((64, 64), 1).convert_metadata(
        metadata, upside_down.bounding_box
    )
    positions = np.array([16.0, 48.0])
    expected = interpolate_shading(metadata, 63.5 - positions, positions)
    np.testing.assert_allclose(interpolate_shading(converted, positions, positions), expected, atol=0.02)
    assert "fits" not in converted.tags


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"rectify": "1,2,3"}, "not eight numbers"),
        ({"rectify": "10,10,40,10,10,30,40,30"}, "crosses itself"),
        ({"rectify": "10,10,40,10,18,16,10,40"}, "concave"),
        ({"rectify": "10,10,25,10,40,11,10,30"}, "on a line"),
        ({"rectify": "10,10,10,10,40,30,10,30"}, "too small"),
        ({"rectify": "10,10,40,10,40,nan,10,30"}, "outside"),
        ({"rectify": "10,10,70,10,70,30,10,30"}, "--rectify 10,10,70,10,70,30,10,30: extends outside"),
        ({"aspect": 40}, "limit is 8"),
        ({"aspect": "4:0"}, "not a ratio"),
        ({"rectify": None}, "only with --rectify"),
        ({"roi": "0,0,20,20"}, "already selects"),
        ({"method": "m3cam"}, "m3cam"),
    ],
)
def test_invalid_rectification_is_rejected(settings, expected_message):
    with pytest.raises(InputError, match=expected_message):
        resolve_plane(**settings)


def test_zoom_rejects_rectification():
    with pytest.raises(InputError, match="upright"):
        Zoom(simulate_slanted_plane()[0], rectify=CORNERS)
