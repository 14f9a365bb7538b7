"""Which bursts a batch treats as done, and which inputs and outputs it accepts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from burstsharp import InputError, resolve_batch, super_resolve

FAST_OPTIONS = {"method": "average", "psf": 0.4, "threads": 1}


@pytest.fixture(autouse=True)
def run_jobs_in_process(tmp_path, monkeypatch):
    """Replace the worker processes, whose start-up would dominate the run time."""

    def run_jobs(jobs, worker_count, thread_count):
        yield from enumerate(job(thread_count) for job in jobs)

    monkeypatch.setattr("burstsharp.batch.run.run_in_processes", run_jobs)
    monkeypatch.chdir(tmp_path)


def write_burst(directory, frames, capture_time=None):
    """Replace the contents of `directory` with `frames`."""
    shutil.rmtree(directory, ignore_errors=True)
    Path(directory).mkdir(parents=True)
    exif = Image.Exif()
    if capture_time:
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"2024:05:01 {capture_time}"
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{directory}/{index}.png", exif=exif.tobytes() if capture_time else b"")


def invert_frames(frames):
    return [np.invert(frame) for frame in frames]


def run_batch(source="card", output="out", **options):
    """Return each burst's status and output file name, by burst name."""
    outcomes = resolve_batch(source, output, **FAST_OPTIONS | options)
    return {
        Path(outcome.name).as_posix(): (outcome.status, outcome.picture and outcome.picture.name)
        for outcome in outcomes
    }


def delete_manifest():
    """Leave the output directory as versions without a manifest did."""
    Path("out/.burstsharp.jsonl").unlink(missing_ok=True)


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("force", [False, True])
def test_second_card_with_the_same_names_gets_its_own_output(frames, has_manifest, force):
    write_burst("card/a", frames)
    assert run_batch() == {"a": ("done", "a-x2.png")}
    first_output = Path("out/a-x2.png").read_bytes()
    if not has_manifest:
        delete_manifest()

    write_burst("card/a", invert_frames(frames))
    assert run_batch(force=force) == {"a": ("done", "a-2-x2.png")}
    assert Path("out/a-x2.png").read_bytes() == first_output
    super_resolve("card/a", **FAST_OPTIONS).save("expected.png")
    assert np.array_equal(Image.open("out/a-2-x2.png"), Image.open("expected.png"))
    assert run_batch() == {"a": ("skipped", "a-2-x2.png")}

    write_burst("copy/a", frames)
    assert run_batch("copy") == {"a": ("skipped", "a-x2.png")}


@pytest.mark.parametrize("options", [{}, {"format": "jpg"}, {"roi": "4,4,24,20"}])
def test_output_directory_without_manifest_resumes(frames, options):
    write_burst("card/a", frames)
    _, output_name = run_batch(**options)["a"]
    delete_manifest()
    write_burst("card/b", frames)
    outcomes = run_batch(**options)
    assert (outcomes["a"], outcomes["b"][0]) == (("skipped", output_name), "done")


def test_capture_time_separates_cards_that_show_the_same_scene(frames):
    write_burst("card/a", frames, "12:00:00")
    write_burst("other/a", frames, "13:00:00")
    run_batch()
    delete_manifest()
    assert run_batch("other") == {"a": ("done", "a-2-x2.png")}
    assert run_batch() == {"a": ("skipped", "a-x2.png")}


def test_numbered_name_avoids_the_name_of_another_burst(frames):
    write_burst("card/a", frames)
    run_batch()
    for name in ("a", "a-2"):
        write_burst(f"card/{name}", invert_frames(frames))
    assert run_batch() == {"a": ("done", "a-3-x2.png"), "a-2": ("done", "a-2-x2.png")}


def test_damaged_manifest_lines_are_ignored(frames):
    write_burst("card/a", frames)
    run_batch()
    with Path("out/.burstsharp.jsonl").open("ab") as file:
        file.write(b'[]\n\xff\n{"output": 3, "source": 4}\n{"output": "a-')
    assert run_batch() == {"a": ("skipped", "a-x2.png")}


@pytest.mark.parametrize("output", ["card/trip/b1", "card/trip", "link"])
def test_output_directory_that_contains_a_burst_is_rejected(frames, output):
    for name in ("trip/b1", "b2"):
        write_burst(f"card/{name}", frames)
    Path("link").symlink_to("card/trip/b1")
    expected_paths = set(Path("card").rglob("*"))
    with pytest.raises(InputError, match=r"contains a burst of the input .*0\.png"):
        run_batch(output=output)
    assert set(Path("card").rglob("*")) == expected_paths


def test_unmarked_results_in_an_output_directory_inside_the_input_are_not_a_burst(frames):
    for name in "ab":
        write_burst(f"card/{name}", frames)
    run_batch(output="out")
    Path("card/out").mkdir()
    for name in ("a-x2.png", "b-x2.png"):
        Image.fromarray(np.array(Image.open(f"out/{name}"))).save(f"card/out/{name}")
    assert run_batch(output="card/out") == {"a": ("skipped", "a-x2.png"), "b": ("skipped", "b-x2.png")}


def test_results_are_frames_only_in_a_directory_of_their_own(frames):
    write_burst("card/a", frames)
    Path("card/results").mkdir()
    result = super_resolve("card/a", scale=1, **FAST_OPTIONS)
    for name in ("a/out", "one", "two", "results/1", "results/2"):
        result.save(f"card/{name}.png")
    outcomes = resolve_batch("card", "out", **FAST_OPTIONS)
    assert {outcome.name: outcome.frames[1] for outcome in outcomes} == {"a": 4, "results": 2}


def test_wildcards_are_expanded_as_a_shell_would(frames):
    for name in ("day1/a", "day2/a", "other/a", "[day]/a"):
        write_burst(name, frames)
    assert run_batch("day*") == {"day1/a": ("done", "a-x2.png"), "day2/a": ("done", "a-x2.png")}
    assert {status for status, _ in run_batch(["day1", "day2"]).values()} == {"skipped"}
    assert run_batch("oth?r") == {"a": ("done", "a-x2.png")}
    assert run_batch("[day]") == {"a": ("skipped", "a-x2.png")}
    assert run_batch("other/a/*.png") == {"0": ("done", "0-x2.png")}
    with pytest.raises(InputError, match=r"night\*"):
        run_batch("night*")
