"""The weight of each frame for its coding quality and its sharpness."""

from dataclasses import replace

import numpy as np
import pytest
from scenes.synthetic import BurstSimulator

from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.registration import register_burst


@pytest.fixture(scope="module")
def compute_weights():
    simulator = BurstSimulator((32, 32), count=6)
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True)))
    model = register_burst(open_inputs(frames, InputOptions(reference=0)), parse_run_config()).model

    def compute_with_frames(picture_types, qualities, sharpness=(1,) * 6):
        frames = tuple(
            replace(each, frame=replace(each.frame, picture_type=kind, quality=quality), sharpness=value)
            for each, kind, quality, value in zip(
                model.frames, picture_types, qualities, sharpness, strict=True
            )
        )
        return replace(model, frames=frames, metadata=replace(model.metadata, compressed=True)).coding_weights

    return compute_with_frames


def test_one_keyframe_does_not_outweigh_its_predicted_frames(compute_weights):
    np.testing.assert_allclose(compute_weights("IPPPPP", [0.8, *[0.1] * 5]), 1)


def test_several_keyframes_outweigh_the_predicted_frames(compute_weights):
    weights = compute_weights("IPIPIP", [0.8, 0.1] * 3)
    assert weights[2] == pytest.approx(8 * weights[1])
    assert weights.sum() == pytest.approx(2.7**2 / 1.95)  # the effective frame count


def test_soft_lossy_frame_counts_less(compute_weights):
    weights = compute_weights([None] * 6, [1] * 6, [1, 1, 0.8, 1, 1, 1])
    assert weights[2] < 0.5 * weights[1]


def test_still_keeps_its_quality_among_video_frames(compute_weights):
    weights = compute_weights([*"PPPPP", None], [*[0.2] * 5, 1], [*[1] * 5, 0.6])
    assert weights[5] == pytest.approx(5 * weights[1])
