"""The JSON report keeps every key that commit 13cb050 wrote."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from burstsharp.cli import main
from burstsharp.simulation import draw_chart

RELEASED_REPORT_PATH = Path(__file__).parents[1] / "fixtures" / "released" / "report.json"


def collect_key_paths(value, prefix=""):
    """Return the dotted path of every key in a JSON value. The items of a list share their parent's path."""
    if isinstance(value, list):
        return set().union(*(collect_key_paths(item, prefix) for item in value))
    if isinstance(value, dict):
        return {prefix + key for key in value}.union(
            *(collect_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
        )
    return set()


def test_report_has_every_released_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.rint(255 * draw_chart((128, 96))).astype(np.uint8)).save("chart.png")
    main(["simulate", "chart.png", "-o", "bayer", "--format", "dng", "--ois"])
    gyro_options = ["--gyro", "bayer/gyro.csv", "--frame-times", "bayer/frame_times.csv"]
    main(["bayer", "--method", "map", "--keep", "4", "--report", "report.json", *gyro_options])

    expected = collect_key_paths(json.loads(RELEASED_REPORT_PATH.read_bytes()))
    assert {"frames.predicted", "gyro.clock_offset", "prior.strength", "settings.frame_times"} <= expected
    assert expected - collect_key_paths(json.loads(Path("report.json").read_bytes())) == set()
