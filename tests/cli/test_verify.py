"""The `burstsharp verify` command."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from burstsharp import super_resolve, verify_report
from burstsharp.report import write_reports

REPORT_PATH, OUTPUT_PATH = Path("case/results/r.json"), Path("case/results/out.png")
RELEASED_REPORT_PATH = Path(__file__).parents[1] / "fixtures" / "released" / "report.json"


@pytest.fixture
def case(run_cli, burst, tmp_path):
    """Write the directory `case`: frames, a dark frame, and a result whose report has absolute inputs."""
    shutil.copytree("burst", "case/frames")
    Path("case/results").mkdir()
    Path("case/darks").mkdir()
    Image.new("L", (48, 36), 3).save("case/darks/0.png")
    inputs = str(tmp_path / "case/frames"), "--dark", "case/darks/*.png"
    options = (
        "--method",
        "average",
        "--psf",
        "0.4",
        "--motion",
        "shift",
        "--sharpness",
        "1.5",
        "--bit-depth",
        "16",
    )
    assert run_cli(*inputs, *options, "-o", str(OUTPUT_PATH), "--report", str(REPORT_PATH)).status == 0


def edit_report(edit):
    report = json.loads(REPORT_PATH.read_text())
    edit(report)
    REPORT_PATH.write_text(json.dumps(report))


def flip_pixel_bits(path, bit_mask):
    pixels = np.array(Image.open(path))
    pixels[20, 30] ^= bit_mask
    Image.fromarray(pixels).save(path)


def forge_output_hash():
    edit_report(
        lambda report: report["output"].update(sha256=hashlib.sha256(OUTPUT_PATH.read_bytes()).hexdigest())
    )


def test_moved_case_is_identical_from_any_directory_and_nothing_is_written(
    run_cli, case, monkeypatch, tmp_path
):
    Path("case").rename("moved")
    shutil.copy("burst/3.png", "moved/frames/added.png")
    monkeypatch.chdir("burst")
    expected_paths = set(tmp_path.rglob("*"))
    status, stdout, _ = run_cli("verify", "../moved/results/r.json")
    assert (status, "identical" in stdout, "7 checked" in stdout) == (0, True, True)
    assert set(tmp_path.rglob("*")) == expected_paths


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("frames/2.png", "has changed"), ("darks/0.png", "has changed"), ("frames/4.png", "is missing")],
)
def test_changed_input_of_a_copy_is_caught_although_the_original_is_intact(
    run_cli, case, name, expected_message
):
    path = shutil.copytree(Path("case"), Path("copy")) / name
    if expected_message == "is missing":
        path.unlink()
    else:
        flip_pixel_bits(path, 1)
    status, stdout, _ = run_cli("verify", "copy/results/r.json", "--quiet")
    assert (status, f"{Path(name)} {expected_message}" in stdout) == (1, True)


def test_changed_output_is_caught_even_with_a_forged_hash(run_cli, case):
    flip_pixel_bits(OUTPUT_PATH, 1)
    status, stdout, _ = run_cli("verify", str(REPORT_PATH))
    assert (status, "out.png has changed" in stdout) == (1, True)
    forge_output_hash()
    assert verify_report(REPORT_PATH).status == "agrees"

    flip_pixel_bits(OUTPUT_PATH, 1024)
    forge_output_hash()
    status, stdout, _ = run_cli("verify", str(REPORT_PATH))
    assert (status, "at 30,20" in stdout) == (1, True)


def test_files_that_were_separated_from_the_report_can_be_named(run_cli, case):
    REPORT_PATH.rename("r.json")
    Path("case").rename("evidence")
    assert run_cli("verify", "r.json").status == 1
    assert (
        run_cli("verify", "r.json", "--inputs", "evidence", "--image", "evidence/results/out.png").status == 0
    )


def test_report_from_windows_is_verified_and_its_platform_named(run_cli, case, tmp_path):
    text = REPORT_PATH.read_text().replace(json.dumps(str(tmp_path))[1:-1], "C:")
    REPORT_PATH.write_text(text.replace("case/", r"case\\").replace("darks/", r"darks\\"))
    edit_report(lambda report: report["versions"].update(platform="Windows ARM32"))
    status, stdout, _ = run_cli("verify", str(REPORT_PATH))
    assert (status, "platform was Windows ARM32" in stdout) == (0, True)


def test_report_of_the_first_release_is_compared_without_an_output_hash(run_cli, case):
    def keep_released_keys(report):
        released = json.loads(RELEASED_REPORT_PATH.read_text())
        for entries, keys in ((report["output"], released["output"]), (report, released)):
            for key in entries.keys() - keys:
                del entries[key]

    assert (
        run_cli(
            "burst",
            "--method",
            "average",
            "--psf",
            "0.4",
            "-o",
            str(OUTPUT_PATH),
            "--report",
            str(REPORT_PATH),
            "--force",
        ).status
        == 0
    )
    edit_report(keep_released_keys)
    assert verify_report(REPORT_PATH).status == "identical"
    flip_pixel_bits(OUTPUT_PATH, 16)
    status, stdout, _ = run_cli("verify", str(REPORT_PATH))
    assert (status, "earlier release" in stdout) == (3, True)


def test_run_on_arrays_is_inconclusive(run_cli, burst):
    result = super_resolve(burst.frames, method="average", psf=0.4)
    result.save("out.png")
    write_reports(result, "r.json", output="out.png")
    assert run_cli("verify", "r.json").status == 3


def test_edited_report_is_rejected_in_one_line(run_expecting_error, case):
    original = REPORT_PATH.read_text()
    for edit, expected_message in [
        (lambda report: report["settings"].update(output="burst/0.png"), "'output' is unknown"),
        (lambda report: report["settings"].update(threads=1000), "'threads' is unknown"),
        (
            lambda report: report["settings"].update(mask="burst/0.png"),
            "'mask' does not name one of its inputs",
        ),
        (
            lambda report: report["settings"].update(psf="burst/0.png"),
            "'psf' does not name one of its inputs",
        ),
        (lambda report: report["settings"].update(scale=900), "--scale 900"),
        (lambda report: report["settings"].update(roi={"x": 1}), "'roi' is unknown or invalid"),
        (lambda report: report["output"]["options"].update(force=True), "not a JSON report"),
        (lambda report: report.update(inputs=[3]), "not a JSON report"),
        (dict.clear, "not a JSON report"),
    ]:
        REPORT_PATH.write_text(original)
        edit_report(edit)
        assert expected_message in run_expecting_error("verify", str(REPORT_PATH))
    assert "not a JSON report" in run_expecting_error("verify", "burst/0.png")
    assert "no such file" in run_expecting_error("verify", "burst")
