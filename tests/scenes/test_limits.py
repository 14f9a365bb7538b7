"""The limits on channel count and output size, as `super_resolve` and `Zoom` enforce them."""

import numpy as np
import pytest
from scenes.synthetic import BurstSimulator

from burstsharp import InputError, Zoom, super_resolve
from burstsharp.formats import limits


@pytest.fixture
def frames():
    simulator = BurstSimulator((16, 16), count=2, shake=0.5)
    return np.array(simulator.render_frames(simulator.render_views(simulator.make_scene())))


def test_channel_count_is_accepted_up_to_the_limit_and_rejected_above_it(frames):
    frames = frames[..., np.arange(limits.MAX_CHANNEL_COUNT + 1) % 3]
    result = super_resolve(frames[..., 1:], method="draft")
    assert result.image.shape[2] == limits.MAX_CHANNEL_COUNT
    assert [report.used for report in result.frames] == [True, True]
    with pytest.raises(InputError, match="channels, over the limit"):
        super_resolve(frames)


def test_super_resolve_rejects_an_oversized_output_before_any_processing():
    def fail_on_progress(stage, fraction):
        pytest.fail(f"stage {stage!r} started before the output size was checked")

    frames = np.broadcast_to(np.uint8(0), (2, 8000, 8000))
    with pytest.raises(InputError, match=r"64000x64000 is over the limit.*--scale"):
        super_resolve(frames, scale=8, progress=fail_on_progress)


def test_zoom_rejects_an_oversized_region_and_still_resolves_one_at_the_limit(frames, monkeypatch):
    # A burst that reaches the real limit would take too long to register and calibrate.
    monkeypatch.setattr(limits, "MAX_OUTPUT_PIXELS", 32 * 16)
    zoom = Zoom(frames, method="average", psf=0.4)
    with pytest.raises(InputError, match=r"32x32 is over the limit.*--scale"):
        zoom((0, 0, 16, 16))
    assert zoom((0, 0, 16, 8)).shape == (16, 32, 3)
