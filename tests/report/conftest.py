"""A constructed `Result` for the report tests."""

import numpy as np
import pytest

from burstsharp.frames import BurstMetadata
from burstsharp.geometry import Box
from burstsharp.result import FrameFate, Result
from burstsharp.simulation import draw_chart


@pytest.fixture
def result(tmp_path):
    """Return a constructed result with three frames: the reference, a shifted one and an unused one."""
    inputs = tmp_path / "a.png", tmp_path / "b c.png"
    inputs[0].write_bytes(b"abc")
    inputs[1].write_bytes(b"")
    translation = np.array([[1, 0, 0.25], [0, 1, -0.1], [0, 0, 1]])
    return Result(
        image=draw_chart((80, 60)),
        before=draw_chart((40, 30)),
        coverage=np.repeat(np.float32([1, 2]), 600).reshape(30, 40),
        method="joint",
        scale=2.0,
        reference=0,
        region=Box(5, 6, 40, 30),
        psf_sigma=np.float32(0.5),
        noise_sigma=0.01,
        prior={"strength": 0.25},
        verdict="detail",
        advice="The frames add real detail.",
        resolution_gain=1.62,
        effective_frame_count=1.5,
        limited_by="noise",
        notes=("Frames 0 to 2 were chosen.",),
        warnings=("truncated.png: the file ends early",),
        frames=(
            FrameFate("a.png", 0, True, "", np.eye(3), weight=1.0, phase=(0.0, 0.0)),
            FrameFate(
                "b c.png", 1, np.True_, "", translation, gain=np.float32(1.5), weight=0.9, phase=(0.25, 0.9)
            ),
            FrameFate("truncated.png", 2, False, "the file ends early"),
        ),
        settings={"scale": 2.0, "reference": 0, "roi": [5, 6, 40, 30], "psf": "disk:1.4", "mask": None},
        inputs=inputs,
        metadata=BurstMetadata((64, 48), 3, np.dtype(np.uint8), rgb=True),
        seconds=1.5,
    )
