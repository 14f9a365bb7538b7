"""The JSON report."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from burstsharp.errors import InputError
from burstsharp.report import write_reports


def write_and_parse_report(result, directory, **options):
    """Write the JSON report of `result` to `directory`, and parse it, failing on NaN or Infinity."""
    write_reports(result, directory / "report.json", **options)
    return json.loads((directory / "report.json").read_bytes(), parse_constant=pytest.fail)


def test_report_has_the_documented_values(result, tmp_path):
    report = write_and_parse_report(result, tmp_path)
    expected = {"method": "joint", "scale": 2, "reference": 0, "psf_sigma": 0.5, "noise_sigma": 0.01}
    assert report.items() >= (expected | {"seconds": 1.5, "verdict": "detail"}).items()
    assert [report[key] for key in ("resolution_gain", "effective_frame_count", "limited_by")] == [
        1.62,
        1.5,
        "noise",
    ]
    assert [(frame["name"], frame["used"], frame["reason"]) for frame in report["frames"]] == [
        ("a.png", True, ""),
        ("b c.png", True, ""),
        ("truncated.png", False, "the file ends early"),
    ]
    assert report["frames"][1]["homography"] == [[1, 0, 0.25], [0, 1, -0.1], [0, 0, 1]]
    assert report["frames"][2]["homography"] is None


def test_checksum_matches_the_fips_180_vector_and_is_null_for_a_deleted_file(result, tmp_path):
    result.inputs[1].unlink()
    readable_entry, deleted_entry = write_and_parse_report(result, tmp_path)["inputs"]
    assert readable_entry["sha256"] == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert (readable_entry["bytes"], deleted_entry["sha256"]) == (3, None)


def test_nan_and_undecodable_names_produce_strict_json(result, tmp_path):
    modified_result = replace(result, noise_sigma=float("nan"), warnings=("caf\udce9 写真",))
    report = write_and_parse_report(modified_result, tmp_path)
    assert report["noise_sigma"] is None
    assert report["warnings"] == ["caf\\udce9 写真"]


def test_command_quotes_inputs_that_resemble_commands_or_options(result, tmp_path):
    command = write_and_parse_report(result, tmp_path, sources=[Path("demo"), Path("-it's here")])["command"]
    options = ["--scale=2.0", "--reference=0", "--roi=5,6,40,30", "--psf=disk:1.4"]
    assert shlex.split(command) == ["burstsharp", "./demo", "./-it's here", *options]


def test_existing_report_requires_force(result, tmp_path):
    (tmp_path / "report.json").write_text("existing")
    with pytest.raises(InputError, match=r"report\.json"):
        write_and_parse_report(result, tmp_path)
    assert (tmp_path / "report.json").read_text() == "existing"
    assert write_and_parse_report(result, tmp_path, force=True)["method"] == "joint"
