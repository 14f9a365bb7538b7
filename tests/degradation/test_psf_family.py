"""Detection of defocus and of a shared motion blur, and the `psf` values that name them."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from degradation.blurred_bursts import apply_disk_blur, apply_line_blur, register_frames
from scenes.synthetic import BurstSimulator, composite, compute_psnr, compute_psnr_gain, make_dead_leaves

from burstsharp import InputError, super_resolve
from burstsharp.degradation.psf_family import select_psf_family
from burstsharp.imaging.psf import BlurGeometry, Psf, compute_grid_taps
from burstsharp.pipeline.config import load_psf

SIZE = (128, 128)


@pytest.fixture(scope="module")
def scene():
    return BurstSimulator(SIZE).make_scene(grey=True)


def render_frames(scene, count=6, size=SIZE):
    simulator = BurstSimulator(size, count=count, psf=0.35)
    return simulator.render_frames(simulator.render_views(scene))


def detect_blur(scene, family="auto", roi=None, count=6):
    return select_psf_family(register_frames(render_frames(scene, count), roi), family)


def draw_plate(thickness):
    scene = np.full((304, 304), 200, np.uint8)
    cv2.putText(scene, "K7R2M9", (92, 164), cv2.FONT_HERSHEY_SIMPLEX, 1.0, 40, thickness, cv2.LINE_AA)
    return scene / np.float32(255)


@pytest.mark.parametrize(("radius_lr", "count"), [(1.8, 6), (3.0, 1), (7.5, 6)])
def test_disk_radius_is_estimated(scene, radius_lr, count):
    model = detect_blur(apply_disk_blur(scene, radius_lr), count=count)
    assert [finding.kind for finding in model.findings] == ["defocus"]
    assert model.is_psf_known
    assert model.psf.size == pytest.approx(radius_lr, abs=0.12)


@pytest.mark.parametrize(("length_lr", "degrees"), [(4, 120), (15, 25)])
def test_line_length_and_angle_are_estimated(scene, length_lr, degrees):
    model = detect_blur(apply_line_blur(scene, length_lr, degrees))
    assert [finding.kind for finding in model.findings] == ["motion-blur"]
    assert model.psf.size == pytest.approx(length_lr, abs=0.3)
    assert model.psf.angle_degrees == pytest.approx(degrees, abs=3)


def test_defocus_in_linear_light_is_found_on_a_small_jpeg_plate(tmp_path):
    blurred = apply_disk_blur(draw_plate(2) ** 2.2, 2.5) ** (1 / 2.2)
    for index, frame in enumerate(render_frames(blurred, 10)):
        cv2.imwrite(str(tmp_path / f"{index}.jpg"), frame, [cv2.IMWRITE_JPEG_QUALITY, 90])
    psf = select_psf_family(register_frames(tmp_path, (33, 55, 60, 20)), "auto").psf
    assert (psf.kind, psf.size) == ("disk", pytest.approx(2.5, abs=0.2))


def test_disk_is_found_in_a_mosaic(scene):
    model = register_frames(render_frames(apply_disk_blur(scene, 3)))
    pattern = np.array([[0, 1], [1, 2]])
    frames = tuple(replace(each, frame=replace(each.frame, cfa_pattern=pattern)) for each in model.frames)
    assert select_psf_family(replace(model, frames=frames), "auto").psf.size == pytest.approx(3, abs=0.12)


@pytest.mark.parametrize("content", ["sharp", "gaussian", "bold-text", "bars"])
def test_no_finding_without_a_disk_or_a_line(scene, content):
    y, x = np.indices(scene.shape)
    scenes = {
        "sharp": scene,
        "gaussian": cv2.GaussianBlur(scene, (0, 0), 3),
        "bold-text": cv2.erode(draw_plate(2), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))),
        "bars": (0.5 * scene + 0.4 * ((x + y / 5) % 30 < 10)).astype(np.float32),
    }
    assert not detect_blur(scenes[content]).findings


@pytest.mark.parametrize("speed_hr", [0, 9])
def test_sharp_subject_before_defocused_background_keeps_the_gaussian(scene, speed_hr):
    simulator = BurstSimulator((256, 256), count=6, psf=0.35)
    views = simulator.render_views(apply_disk_blur(simulator.make_scene(grey=True), 3))
    subject = make_dead_leaves(simulator.size_hr, seed=1, grey=True)
    for index, (dx, dy) in enumerate(simulator.shifts):
        dx += speed_hr * index
        alpha = 30 - np.hypot(simulator.x + dx - 350, simulator.y + dy - 170)
        views[index] = composite(views[index], simulator.render_view(subject, dx, dy), alpha)
    frames = simulator.render_frames(views)
    assert not select_psf_family(register_frames(frames), "auto").findings
    assert select_psf_family(register_frames(frames, (10, 130, 110, 110)), "auto").psf.kind == "disk"


@pytest.mark.parametrize("family", ["disk", "line"])
def test_forced_family_is_adopted_with_a_small_size_on_sharp_frames(scene, family):
    psf = detect_blur(scene, family).psf
    assert psf.kind == family
    assert psf.sigma < 0.65


@pytest.mark.parametrize("family", ["auto", "disk", "line"])
@pytest.mark.parametrize("side", [8, 40])
def test_constant_single_frame_gives_a_finite_psf(family, side):
    model = select_psf_family(register_frames([np.zeros((side, side), np.uint8)]), family)
    assert np.isfinite(model.psf.sigma)
    assert bool(model.findings) == (family != "auto")


def test_defocus_is_deconvolved_unless_the_gaussian_family_is_forced(scene):
    simulator = BurstSimulator((72, 72), count=6, psf=0.35)
    frames = simulator.render_frames(simulator.render_views(apply_disk_blur(scene, 4)))
    truth = simulator.render_view(scene, 0, 0)
    result, gaussian_result = (super_resolve(frames, reference=0, psf=psf) for psf in ("auto", "gaussian"))
    assert ([finding.kind for finding in result.findings], gaussian_result.findings) == (["defocus"], ())
    assert compute_psnr_gain(result, truth) > 2
    assert compute_psnr(result.image, truth) > compute_psnr(gaussian_result.image, truth) + 2


def test_line_option_rises_to_the_right_at_a_positive_angle():
    psf = load_psf("line:12,30")
    moments = cv2.moments(compute_grid_taps(psf, BlurGeometry(), 2))
    angle = np.degrees(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2)
    assert angle == pytest.approx(-30, abs=0.2)  # y points down


@pytest.mark.parametrize("psf", [load_psf("line:6,100"), load_psf("disk:3"), Psf("disk", 2, base_sigma=0.5)])
def test_sigma_matches_the_second_moment_of_the_taps(psf):
    moments = cv2.moments(compute_grid_taps(psf, BlurGeometry(), 4))
    assert np.sqrt((moments["mu20"] + moments["mu02"]) / 2) / 4 == pytest.approx(psf.sigma, rel=0.02)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("line:5", "LENGTH,DEGREES"),
        ("line:5,5,30", "decimal points"),
        ("line:5,inf", "LENGTH,DEGREES"),
        ("line:17,0", "from 0.5 to 16"),
    ],
)
def test_invalid_line_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        load_psf(text)
