"""The automatic reference on bursts with one degraded frame."""

from dataclasses import replace

import numpy as np
import pytest
from scenes.synthetic import BurstSimulator, composite, make_dead_leaves

from burstsharp import formats
from burstsharp.pipeline.frame_loader import FrameLoader
from burstsharp.pipeline.reference_selection import select_reference


def render_frames(modify_view=lambda view: view, frame_index=3, seed=0):
    simulator = BurstSimulator((96, 96), count=8, shake=1, seed=seed)
    views = simulator.render_views(simulator.make_scene(seed, grey=True))
    views[frame_index] = modify_view(views[frame_index])
    return simulator.render_frames(views)


def select_index(frames, mask=None):
    burst = formats.open_burst(frames)
    masks = None if mask is None else formats.open_masks(mask, burst, burst.metadata.size)
    return select_reference(FrameLoader(burst, masks=masks), range(len(burst)))


@pytest.mark.parametrize("seed", range(3))
def test_frame_with_small_clouds_is_not_the_reference(seed):
    opacity = 20 * (make_dead_leaves((192, 192), 7, grey=True) - 0.72)
    assert select_index(render_frames(lambda view: composite(view, 0.95, opacity), seed=seed)) != 3


@pytest.mark.parametrize("seed", range(3))
def test_noisy_frame_is_not_the_reference(seed):
    noise = np.random.default_rng(seed).normal(0, 0.15, (192, 192)).astype(np.float32)
    assert select_index(render_frames(lambda view: view + noise, seed=seed)) != 3


def test_exposure_change_does_not_disqualify_the_best_frame():
    best_index = select_index(render_frames())
    assert select_index(render_frames(lambda view: 0.7 * view + 0.1, best_index)) == best_index


def test_heavily_masked_frame_is_not_the_reference():
    frames, masks = render_frames(), np.zeros((8, 96, 96), bool)
    best_index = select_index(frames)
    masks[best_index, :30] = True
    assert select_index(frames, masks) != best_index


def test_finely_quantized_frame_is_the_reference(monkeypatch):
    frames = render_frames()
    expected_index = (select_index(frames) + 1) % len(frames)
    burst = formats.open_burst(frames)
    coded_frames = [
        replace(frame, quantizer_step=0.02 if frame.index == expected_index else 0.08)
        for frame in burst.read(range(len(burst)))
    ]
    monkeypatch.setattr(burst, "read", lambda indices: (coded_frames[index] for index in indices))
    assert select_reference(FrameLoader(burst), range(len(burst))) == expected_index
