"""The measured resolution gain, the limiting factor and the verdict."""

import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest
from scenes.synthetic import BurstSimulator

from burstsharp import Zoom, super_resolve
from burstsharp.pipeline import reconstruction, tile_outputs
from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.registration import register_burst


def render_burst(**settings):
    """Render 12 gray frames of a dead-leaves scene with these `BurstSimulator` settings."""
    simulator = BurstSimulator(**{"count": 12, "scale": 4} | settings)
    return simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True)))


def test_benchmark_finds_the_true_gain_and_each_planted_cause(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "resolution_gain.py"))["run_benchmark"](
        count=5
    )
    assert [line.endswith("5 of 5") for line in capsys.readouterr().out.splitlines()[-2:]] == [True, True]


@pytest.mark.parametrize("method", ["learned", "joint", "average", "m3cam"])
def test_sharp_handheld_burst_gains_detail_under_every_kind_of_method(method):
    result = super_resolve(render_burst(), method=method)
    assert (result.verdict, result.limited_by) == ("detail", "none")
    assert 1.25 < result.resolution_gain < 2
    assert result.effective_frame_count == pytest.approx(result.coverage.mean())


def test_halves_have_independent_noise_and_show_the_scene_in_input_units():
    result = super_resolve(render_burst(noise=0.04), method="joint", roi="10,12,40,30")
    halves = result.halves
    assert halves.region == result.region
    assert halves.first.shape == halves.second.shape == result.image.shape
    assert np.abs((halves.first + halves.second) / 2 - result.image).mean() < 0.04
    assert np.std(halves.first - halves.second) > 0.02
    assert result.limited_by == "noise"


def test_blank_frames_gain_nothing():
    frames = np.random.default_rng(0).normal(128, 3, (8, 64, 64)).astype(np.uint8)
    result = super_resolve(list(frames))
    assert result.verdict != "detail"
    assert result.resolution_gain < 1.1


def test_digitally_shifted_copies_of_one_frame_gain_nothing():
    frame, shifts = render_burst(count=1)[0], np.random.default_rng(0).uniform(-2, 2, (12, 2))
    options = {"flags": cv2.INTER_LANCZOS4, "borderMode": cv2.BORDER_REFLECT}
    result = super_resolve(
        [cv2.warpAffine(frame, np.c_[np.eye(2), shift], (64, 64), **options) for shift in shifts]
    )
    assert (result.verdict, result.limited_by) == ("denoised", "no-motion")
    assert result.resolution_gain < 1.2


def test_rippling_scene_is_limited_by_scene_motion():
    simulator, rng = BurstSimulator(count=10, scale=4), np.random.default_rng(0)
    scene = simulator.make_scene(grey=True)
    ripples = [cv2.resize(rng.normal(0, 6, (7, 7, 2)), simulator.size_hr) for _ in simulator.shifts]
    views = [
        simulator.render_view(scene, *np.moveaxis(shift + ripple, 2, 0))
        for shift, ripple in zip(simulator.shifts, ripples, strict=True)
    ]
    result = super_resolve(simulator.render_frames(views))
    assert result.verdict != "detail"
    assert result.limited_by == "scene-motion"


def test_scale_1_shows_no_finer_detail_and_the_advice_names_the_scale():
    result = super_resolve(render_burst(), scale=1)
    assert (result.verdict, result.limited_by) == ("denoised", "none")
    assert "scale of 2" in result.advice


def test_single_frame_has_unit_gain_and_no_halves():
    result = super_resolve(render_burst(count=1))
    assert (result.verdict, result.resolution_gain, result.halves) == ("single-frame", 1, None)


def test_measurement_leaves_the_image_unchanged():
    config = parse_run_config(method="joint")
    model = register_burst(open_inputs(render_burst(), InputOptions()), config).model
    _, plain = reconstruction.reconstruct_region(model, config)
    _, measured = reconstruction.reconstruct_region(model, config, collects_patches=True)
    assert (len(plain.patches), len(measured.patches)) == (0, 1)
    np.testing.assert_array_equal(plain.image, measured.image)


def test_zoom_builds_no_patch(monkeypatch):
    monkeypatch.delattr(tile_outputs, "build_patch_equations")
    assert Zoom(render_burst(), scale=2)((0, 0, 32, 32)).shape == (64, 64)
