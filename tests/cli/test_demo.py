"""The `burstsharp demo` command."""

from pathlib import Path

import numpy as np
from PIL import Image

from burstsharp.simulation import draw_chart


def test_result_has_under_a_third_of_the_reference_frame_mse(run_cli):
    status, stdout, _ = run_cli("demo")
    assert status == 0
    assert "detail" in stdout

    side_by_side, chart = np.asarray(Image.open("burstsharp-demo.png")) / 255, draw_chart((640, 480))
    before_mse, after_mse = (
        np.mean((side_by_side[44:524, left : left + 640] - chart) ** 2) for left in (12, 664)
    )
    assert after_mse < before_mse / 3


def test_existing_output_requires_force(run_expecting_error):
    Path("burstsharp-demo.png").write_text("existing")
    assert "--force" in run_expecting_error("demo")
