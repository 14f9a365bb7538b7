"""Check that a refactoring changes no image: record outputs before it, and compare them after it.

    python benchmarks/compare_outputs.py record baseline/     # on the old commit
    python benchmarks/compare_outputs.py compare baseline/    # on the new commit

`record` also writes the simulated inputs, so that both commits read the same files. The cases use only the
public API, and cover every method, gray, Bayer and JPEG input, tiles, `Zoom`, a clip and a pack.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import burstsharp
from burstsharp.research import Problem
from burstsharp.simulation import draw_chart, simulate_burst

TOLERANCE = 1e-5
"""The largest accepted absolute difference, as a fraction of full scale."""
METHODS = "learned thorough draft joint marginal joint+marginal map ml average drizzle m3cam".split()  # noqa: SIM905

type Arrays = dict[str, np.ndarray]


def write_frames(directory: Path, frames: list[np.ndarray], suffix: str) -> None:
    """Write frames with values in [0, 1] as numbered 8-bit images."""
    directory.mkdir(parents=True)
    for index, frame in enumerate(frames):
        pixels = np.rint(255 * frame.clip(0, 1)).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{index:02}{suffix}", quality=90)


def write_inputs(directory: Path) -> None:
    """Simulate the bursts that the cases read."""
    write_frames(directory / "gray", simulate_burst(draw_chart(128, grey=True), frames=8).frames, ".png")
    aliased = simulate_burst(draw_chart(256), frames=10, scale=4, psf=0.18, seed=1)
    write_frames(directory / "aliased", aliased.frames, ".png")
    # A moving square, two motion-blurred frames and clipped highlights reach the local stages.
    for name, side, frame_count in (("jpeg", 192, 8), ("large", 1100, 4), ("huge", 2100, 3)):
        frames = list(simulate_burst(draw_chart(side), frames=frame_count, lighting=0.02, seed=2).frames)
        texture = cv2.resize(np.random.default_rng(0).random((6, 6, 3)), (24, 24))
        for index, frame in enumerate(frames):
            frame[30:54, 20 + 3 * index : 44 + 3 * index] = texture
            frames[index] = 1.15 * (cv2.blur(frame, (3, 1)) if index in (3, 6) else frame)
        write_frames(directory / name, frames, ".jpg")
    for name, options in (("bayer", ["--frames", "8"]), ("ois", ["--ois"])):
        command = [sys.executable, "-m", "burstsharp", "simulate", directory / "large" / "00.jpg", *options]
        subprocess.run([*command, "--scale", "4", "--format", "dng", "-o", directory / name], check=True)


def run_super_resolve(source: object, **options: object) -> Arrays:
    """Collect the image, the coverage and the estimated parameters of one run."""
    result = burstsharp.super_resolve(source, **options)
    registered = [frame for frame in result.frames if frame.homography is not None]
    return {
        "image": result.image,
        "coverage": result.coverage,
        "homographies": np.array([frame.homography for frame in registered]),
        "frames": np.array([[f.used, f.weight, f.gain, f.offset, f.uncertainty or 0] for f in registered]),
        "scalars": np.array([result.reference, result.psf_sigma, result.noise_sigma, *result.prior.values()]),
        "verdict": np.array(["detail", "denoised", "single-frame"].index(result.verdict)),
    }


def run_zoom(source: Path) -> Arrays:
    """Collect two regions from one `Zoom`."""
    zoom = burstsharp.Zoom(source)
    return {"first": zoom((10, 20, 50, 40)), "second": zoom((40, 40, 48, 48))}


def run_clip(source: Path, **options: object) -> Arrays:
    """Collect three frames of a resolved clip."""
    with tempfile.TemporaryDirectory() as directory:
        burstsharp.resolve_clip(source, f"{directory}/%02d.tif", frames="2:5", window=5, **options)
        return {path.stem: cv2.imread(str(path)) / 255 for path in sorted(Path(directory).iterdir())}


def run_pack(source: Path) -> Arrays:
    """Pack a burst, and resolve the pack."""
    with tempfile.TemporaryDirectory() as directory:
        burstsharp.pack(source, f"{directory}/shot.burst")
        return run_super_resolve(f"{directory}/shot.burst")


def run_research(source: Path) -> Arrays:
    """Solve the paper's model with each of its estimators."""
    homographies = [frame.homography for frame in burstsharp.super_resolve(source, reference=0).frames]
    problem = Problem(source, homographies, scale=2, psf=0.4, noise=0.005)
    return {method: problem.solve(method, rounds=3).image for method in ("ml", "map", "joint+marginal")}


def list_cases(inputs: Path) -> dict[str, Callable[[], Arrays]]:
    """Map the name of each case to the function that runs it."""
    gray, jpeg, aliased = inputs / "gray", inputs / "jpeg", inputs / "aliased"
    bayer, ois = (sorted((inputs / name).rglob("*.dng")) for name in ("bayer", "ois"))
    cases = {
        f"{method}-{name}": partial(run_super_resolve, source, method=method, **options)
        for name, source, options in (
            ("gray", gray, {}),
            ("jpeg", jpeg, {}),
            ("bayer", bayer, {"roi": "20,20,64,64"}),
        )
        for method in METHODS
    }
    gyro = {"gyro": inputs / "ois" / "gyro.csv", "frame_times": inputs / "ois" / "frame_times.csv"}
    return cases | {
        "aliased": partial(run_super_resolve, aliased, scale=4),
        "known-psf": partial(run_super_resolve, gray, scale=1.5, psf=0.4, method="joint", keep=5),
        "gyro": partial(run_super_resolve, ois, roi="40,40,64,64", keep=6, **gyro),
        "tiles": partial(run_super_resolve, inputs / "large"),
        "tiles-marginal": partial(run_super_resolve, inputs / "large", method="marginal"),
        "tiles-m3cam": partial(run_super_resolve, inputs / "large", method="m3cam", roi="0,0,160,160"),
        "tiles-draft": partial(run_super_resolve, inputs / "large", method="draft"),
        "tiles-fast": partial(run_super_resolve, inputs / "huge"),
        "zoom": partial(run_zoom, jpeg),
        "clip": partial(run_clip, jpeg),
        "clip-keep": partial(run_clip, gray, keep=3),
        "pack": partial(run_pack, jpeg),
        "research": partial(run_research, gray),
    }


def main() -> None:
    """Record or compare the cases, and exit with 1 if a difference exceeds `TOLERANCE`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("directory", type=Path)
    parser.add_argument("cases", nargs="*", help="run only the cases whose name contains one of these")
    arguments = parser.parse_args()
    inputs = arguments.directory / "inputs"
    if arguments.action == "record" and not inputs.exists():
        write_inputs(inputs)
    failure_count = 0
    for name, run_case in list_cases(inputs).items():
        if arguments.cases and not any(part in name for part in arguments.cases):
            continue
        actual, path = run_case(), arguments.directory / f"{name}.npz"
        if arguments.action == "record":
            np.savez(path, **actual)
            print(f"{name}: recorded", flush=True)
            continue
        difference = max(np.abs(actual[key] - expected).max() for key, expected in np.load(path).items())
        failure_count += not difference <= TOLERANCE
        print(f"{name}: largest difference {difference:.1e}", flush=True)
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
