"""The time of each feature, on frames that have the degradation which it is for."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from inputs import InputCache
from PIL import Image

import burstsharp
from burstsharp.report import write_reports
from burstsharp.simulation import simulate_burst
from burstsharp.simulation.bracket import simulate_bracket
from burstsharp.simulation.motion_photo import record_motion_photo

FRAME_COUNT = 8


class Feature(NamedTuple):
    """One row: an input, and the options of both interfaces."""

    input_name: str
    options: dict[str, Any]
    """Keywords of `super_resolve`."""
    output_option: tuple[str, str] | None = None
    """A further output of the command: its flag and its file name."""
    write_output: Callable[[burstsharp.Result, Path], object] | None = None
    """The API's way to write that."""


def list_features(side: int) -> dict[str, Feature]:
    """List the features by name, for square frames of `side` pixels."""
    corners = np.array([0.2, 0.25, 0.8, 0.2, 0.85, 0.75, 0.15, 0.7]) * side
    return {
        "none": Feature("clean", {}),
        "compressed video": Feature("video", {}),
        "defocus": Feature("defocused", {}),
        "enlarged export": Feature("enlarged", {}),
        "hidden interlacing": Feature("interlaced", {}),
        "mosaic as gray": Feature("mosaic", {}),
        "sensor defects": Feature("defective", {}),
        "exposure bracket": Feature("bracket", {}),
        "Motion Photo": Feature("motion-photo", {}),
        "--roi in a video": Feature("video", {"roi": ",".join(map(str, [side // 4] * 2 + [side // 2] * 2))}),
        "--rectify": Feature("clean", {"rectify": ",".join(map(str, corners.round()))}),
        "--merge consensus": Feature("clean", {"merge": "consensus"}),
        "--keep 50%": Feature("clean", {"keep": "50%"}),
        "--sharpness --denoise": Feature("clean", {"sharpness": 2, "denoise": 2}),
        "drizzle with variance": Feature("clean", {"method": "drizzle", "save_variance": True}),
        "--report": Feature("clean", {}, ("--report", "report.html"), write_reports),
        "--compare": Feature("clean", {}, ("--compare", "pair.png"), burstsharp.write_comparison),
        "--save-aligned": Feature(
            "clean", {"extras": ["aligned"]}, ("--save-aligned", "aligned"), burstsharp.write_aligned_frames
        ),
    }


def list_command_options(feature: Feature, output_directory: Path) -> list[object]:
    """Convert the options of `feature` to the command's arguments."""
    flags = {f"--{name.replace('_', '-')}": value for name, value in feature.options.items()}
    flags.pop("--extras", None)  # the output's flag implies it
    if feature.output_option:
        flags[feature.output_option[0]] = output_directory / feature.output_option[1]
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def run_feature(feature: Feature, source: Path, output_directory: Path) -> burstsharp.Result:
    """Do through the API what the command does."""
    result = burstsharp.super_resolve(source, renderable=False, **feature.options)
    result.save(output_directory / "api.tif", force=True)
    if feature.output_option:
        feature.write_output(result, output_directory / feature.output_option[1], force=True)
    return result


def get_feature_input(cache: InputCache, name: str, side: int) -> Path:
    """Return the file or directory of the input `name`, with frames of `side` pixels."""
    if name in ("clean", "video"):
        return cache.get_burst("png" if name == "clean" else name, side, side, FRAME_COUNT)
    scene = cache.crop_scene((2 * side, 2 * side))
    if name == "motion-photo":
        return cache.get_or_create(f"{name}-{side}.jpg", lambda path: record_motion_photo(scene, path))

    def write_frames(path: Path) -> None:
        path.mkdir()
        for index, frame in enumerate(simulate_degraded_frames(name, scene)):
            Image.fromarray(np.uint8(np.rint(255 * frame.clip(0, 1)))).save(path / f"{index}.png")

    return cache.get_or_create(f"{name}-{side}", write_frames)


def simulate_degraded_frames(name: str, scene: np.ndarray) -> Iterator[np.ndarray]:
    """Yield frames of half the scene's size, in [0, 1], with the degradation `name`."""
    match name:
        case "defocused":
            yield from simulate_burst(scene, frames=FRAME_COUNT, psf=2.5, psf_shape="disk").frames
        case "enlarged":
            for frame in simulate_burst(scene, frames=FRAME_COUNT, scale=4).frames:
                yield cv2.resize(frame, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        case "interlaced":
            fields = simulate_burst(scene, frames=2 * FRAME_COUNT).frames
            for top, bottom in zip(fields[::2], fields[1::2], strict=True):
                yield np.where(np.arange(len(top))[:, None, None] % 2, bottom, top)
        case "mosaic":
            yield from simulate_burst(scene * [0.5, 1, 0.7], frames=FRAME_COUNT, mosaic="RGGB").frames
        case "defective":
            rng, side = np.random.default_rng(0), len(scene) // 2
            pattern = 0.5 * (rng.random((side, side, 1)) < 0.002) + rng.normal(0, 0.02, (side, 1))
            yield from (frame + pattern for frame in simulate_burst(scene, frames=FRAME_COUNT).frames)
        case "bracket":
            yield from (frame ** (1 / 2.2) for frame in simulate_bracket(scene, (0, -2, 2) * 3).frames)
