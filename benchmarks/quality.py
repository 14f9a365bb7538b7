"""Measure each method's PSNR gain over bicubic upsampling, on bursts simulated from drawn scenes.

    python benchmarks/quality.py [--methods NAME...] [--suites NAME...] [--seed 0]

It needs no input files. It prints a Markdown table, and exits with status 1 if a gain is under its floor.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

import cv2
import cyclopts
import numpy as np
from PIL import Image, ImageFilter

from burstsharp import formats, super_resolve
from burstsharp.arrays import Array
from burstsharp.imaging.preview import demosaic_frame
from burstsharp.methods.registry import METHODS
from burstsharp.simulation import SimulatedBurst, draw_chart, simulate_burst
from burstsharp.simulation.recording import convert_srgb_to_camera_rgb, record_burst, write_video
from burstsharp.training.drawings import draw_dead_leaves, overlay_text

# The sizes are chosen so that a run of all methods takes a few minutes on two cores.
SCENE_SIDE_HR = 192
BORDER_HR = 16  # excluded from the scores, since not every frame covers it
BICUBIC, ALIGNED_MEAN = "Bicubic, dB", "Aligned mean"

FLOOR_SEED = 0
FLOORS_DB: dict[str, Sequence[float]] = {
    "learned": (3.85, 4.04, 5.65, 9.68, 1.51, 2.62),
    "thorough": (3.85, 4.04, 5.65, 9.68, 1.51, 2.62),
    "draft": (2.87, 2.88, 5.42, 7.51, 1.40, 2.20),
    "joint": (3.51, 4.29, 6.15, 10.34, 1.24, 2.52),
    "marginal": (3.61, 4.41, 6.19, 10.16, 1.32, 2.54),
    "joint+marginal": (3.52, 4.36, 6.17, 10.33, 1.24, 2.51),
    "map": (3.58, 4.33, 6.17, 10.17, 1.31, 2.56),
    "ml": (2.18, 1.46, 3.19, 4.63, 0.60, 1.85),
    "average": (-0.55, -0.54, -1.39, 1.29, -0.82, 0.38),
    "drizzle": (-0.26, -0.11, -4.14, 2.09, -0.53, 0.70),
    "m3cam": (2.86, 3.11, 4.23, 5.11, 0.90, 1.45),
}
"""The minimum gain of each method in each suite, in the order of `SUITES`: a little under a measured run."""

type Suite = Callable[[Array, Path, int], SimulatedBurst]
"""Simulates a burst from (scene, output_directory, seed), writes its files and returns its ground truth."""


def write_clean_burst(scene: Array, output_directory: Path, seed: int) -> SimulatedBurst:
    """Write 16 PNG frames at scale 4, with low noise."""
    burst = simulate_burst(scene, frames=16, scale=4, lighting=0.03, noise=0.005, seed=seed)
    record_burst(burst, output_directory, "png", {})
    return burst


def write_phone_burst(scene: Array, output_directory: Path, seed: int) -> SimulatedBurst:
    """Write 10 sharpened JPEG frames of quality 90 at scale 2."""
    burst = simulate_burst(scene, frames=10, psf=0.5, lighting=0.03, noise=0.01, seed=seed)
    write_jpeg_frames(burst, output_directory, quality=90, sharpening_percent=50)
    return burst


def write_moving_object_burst(scene: Array, output_directory: Path, seed: int) -> SimulatedBurst:
    """Write 10 PNG frames at scale 2, in which a 28x28-pixel square moves by (1.5, 0.5) pixels per frame."""
    burst = simulate_burst(scene, frames=10, seed=seed)
    texture = 1 - scene[-56:, -56:]
    scenes, frames = [], []
    for frame_index, homography in enumerate(burst.homographies):
        left, top = 48 + 3 * frame_index, 64 + frame_index
        scenes.append(scene.copy())
        scenes[-1][top : top + len(texture), left : left + len(texture)] = texture
        noise_seed = seed * len(burst.frames) + frame_index
        frames += simulate_burst(scenes[-1], homographies=[homography], seed=noise_seed).frames
    burst = replace(burst, frames=frames, truth=scenes[0])
    record_burst(burst, output_directory, "png", {})
    return burst


def write_raw_burst(scene: Array, output_directory: Path, seed: int) -> SimulatedBurst:
    """Write 14 Bayer DNG frames at scale 2, with shot and read noise. The truth is linear camera RGB."""
    burst = simulate_burst(
        convert_srgb_to_camera_rgb(scene), frames=14, mosaic="RGGB", noise=0.002, shot_noise=3e-4, seed=seed
    )
    record_burst(burst, output_directory, "dng", {})
    return burst


def write_video_burst(scene: Array, output_directory: Path, seed: int) -> SimulatedBurst:
    """Write 16 frames at scale 2 as an H.264 video with CRF 28."""
    burst = simulate_burst(scene, frames=16, seed=seed)
    write_video(output_directory / "burst.mp4", burst.quantize_frames(), 28)
    return burst


def write_low_light_burst(scene: Array, output_directory: Path, seed: int) -> SimulatedBurst:
    """Write 12 noisy JPEG frames of quality 85 at scale 2, at half the scene's brightness."""
    burst = simulate_burst(scene / 2, frames=12, psf=0.5, noise=0.03, shot_noise=0.004, seed=seed)
    write_jpeg_frames(burst, output_directory, quality=85, sharpening_percent=0)
    return burst


SUITES: dict[str, Suite] = {
    "clean-x4": write_clean_burst,
    "phone-x2": write_phone_burst,
    "moving-x2": write_moving_object_burst,
    "raw-x2": write_raw_burst,
    "h264-x2": write_video_burst,
    "low-light-x2": write_low_light_burst,
}


def write_jpeg_frames(
    burst: SimulatedBurst, output_directory: Path, *, quality: int, sharpening_percent: int
) -> None:
    """Write each frame as a 4:2:0 JPEG, after an unsharp mask with a sigma of 1 pixel."""
    unsharp_mask = ImageFilter.UnsharpMask(1, sharpening_percent, threshold=0)
    for frame_index, frame in enumerate(burst.quantize_frames()):
        image = Image.fromarray(frame).filter(unsharp_mask)
        image.save(output_directory / f"{frame_index:03}.jpg", quality=quality, subsampling="4:2:0")


def draw_scenes(seed: int) -> list[Array]:
    """Draw two RGB scenes: a crop of the test chart, and dead leaves with panels of text or lines."""
    rng = np.random.default_rng(seed)
    top, left = rng.integers(0, SCENE_SIDE_HR, 2)
    chart = draw_chart(2 * SCENE_SIDE_HR)[top : top + SCENE_SIDE_HR, left : left + SCENE_SIDE_HR]
    return [chart, overlay_text(draw_dead_leaves(SCENE_SIDE_HR, rng), rng)]


def compute_psnr(image: Array, truth: Array) -> float:
    """Compute the PSNR in dB for a peak of 1, over all channels and without the border."""
    errors = (image.clip(0, 1) - truth)[BORDER_HR:-BORDER_HR, BORDER_HR:-BORDER_HR]
    return float(-10 * np.log10(np.mean(np.square(errors, dtype=float))))


def compute_aligned_mean(frames: Sequence[Array], burst: SimulatedBurst) -> Array:
    """Average the frames on the output grid, after Lanczos warps by the true camera motion."""
    origin = (burst.scale - 1) / 2
    reference_to_output = np.array([[burst.scale, 0, origin], [0, burst.scale, origin], [0, 0, 1]])
    output_size = burst.truth.shape[1::-1]
    warped_frames = [
        cv2.warpPerspective(
            frame, reference_to_output @ matrix, output_size, None, cv2.INTER_LANCZOS4, cv2.BORDER_REPLICATE
        )
        for frame, matrix in zip(frames, burst.homographies, strict=True)
    ]
    return np.mean(warped_frames, 0)


def score_burst(suite: Suite, scene: Array, seed: int, methods: Sequence[str]) -> dict[str, float]:
    """Return bicubic's PSNR on one burst, and the gain over it of the aligned mean and each method, in dB."""
    with tempfile.TemporaryDirectory() as directory:
        burst = suite(scene, Path(directory), seed)
        source = next(Path(directory).glob("*.mp4"), Path(directory))
        reader = formats.open_burst(source)
        frames = [demosaic_frame(frame) for frame in reader.read(range(len(reader)))]
        images = {ALIGNED_MEAN: compute_aligned_mean(frames, burst)}
        for method in methods:
            images[method] = super_resolve(source, scale=burst.scale, reference=0, method=method).image
    bicubic = cv2.resize(frames[0], burst.truth.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    bicubic_psnr = compute_psnr(bicubic, burst.truth)
    gains = {name: compute_psnr(image, burst.truth) - bicubic_psnr for name, image in images.items()}
    return {BICUBIC: bicubic_psnr} | gains


def list_floor_violations(suite_name: str, gains_db: dict[str, float]) -> list[str]:
    """Return one message for each method whose gain in this suite is under its floor, or is NaN."""
    suite_index = list(SUITES).index(suite_name)
    return [
        f"{method} on {suite_name}: gain {gains_db[method]:.2f} dB < floor {floors[suite_index]:.2f} dB"
        for method, floors in FLOORS_DB.items()
        if method in gains_db and not gains_db[method] >= floors[suite_index]
    ]


def print_row(*cells: str) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def run_benchmark(
    *,
    methods: Annotated[Sequence[Literal[*METHODS]], cyclopts.Parameter(consume_multiple=True)] = (*METHODS,),
    suites: Annotated[Sequence[Literal[*SUITES]], cyclopts.Parameter(consume_multiple=True)] = (*SUITES,),
    seed: Annotated[int, cyclopts.Parameter(validator=cyclopts.validators.Number(gte=0))] = FLOOR_SEED,
) -> None:
    """Print each method's mean PSNR gain over bicubic upsampling, in dB.

    Args:
        methods: The methods to measure.
        suites: The suites to measure them on.
        seed: The seed of the scenes, the motion and the noise. The floors apply only to the default seed.
    """
    scenes, violations = draw_scenes(seed), []
    print_row("Suite", BICUBIC, ALIGNED_MEAN, *(f"`{method}`" for method in methods))
    print_row(*["---"] * (len(methods) + 3))
    for suite_name in suites:
        scores = [
            score_burst(SUITES[suite_name], scene, seed * len(scenes) + scene_index, methods)
            for scene_index, scene in enumerate(scenes)
        ]
        means = {column: fmean(score[column] for score in scores) for column in scores[0]}
        gain_cells = (f"{means[column]:+.2f}" for column in (ALIGNED_MEAN, *methods))
        print_row(suite_name, f"{means[BICUBIC]:.2f}", *gain_cells)
        violations += list_floor_violations(suite_name, means)
    if seed != FLOOR_SEED:
        print(f"The floors were not checked: they apply to --seed {FLOOR_SEED}.", file=sys.stderr)
    elif violations:
        sys.exit("\n".join(violations))


if __name__ == "__main__":
    cyclopts.run(run_benchmark)
