"""A burst that is solved in groups of frames, against the same burst solved at once."""

import numpy as np
import pytest
from scenes.synthetic import BurstSimulator, compute_psnr

from burstsharp import super_resolve
from burstsharp.estimation.tile import Tile


def test_groups_match_one_solve_and_report_each_frame(set_tiling, monkeypatch):
    simulator = BurstSimulator(size=(32, 32), count=61, noise=0.01)
    views = simulator.render_views(simulator.make_scene(grey=True))
    frames = simulator.render_frames(views)
    frames[40][8:24, 8:24] = 255
    whole = super_resolve(frames, reference=0, threads=1)

    loaded_counts, load_samples = [], Tile._load_samples

    def count_and_load(tile, model):
        loaded_counts.append(len(model.frames))
        return load_samples(tile, model)

    monkeypatch.setattr(Tile, "_load_samples", count_and_load)
    set_tiling(max_group_frame_count=31)
    grouped = super_resolve(frames, reference=0, threads=1)
    assert loaded_counts == [31, 31]
    assert compute_psnr(grouped.image, views[0]) > compute_psnr(whole.image, views[0]) - 0.5
    assert grouped.effective_frame_count == pytest.approx(whole.effective_frame_count, rel=0.03)
    assert [frame.number for frame in grouped.frames] == list(range(61))
    shifts = np.array([frame.homography[:2, 2] for frame in grouped.frames])
    assert np.median(np.abs(shifts - simulator.shifts / simulator.scale), 0).max() < 0.05
    for actual, expected in zip(grouped.frames, whole.frames, strict=True):
        assert actual.weight == pytest.approx(expected.weight, abs=0.1)
