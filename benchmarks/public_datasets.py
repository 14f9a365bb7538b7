"""Score burstsharp on your own copy of Vid4 or of PROBA-V, by each data set's metric.

    python benchmarks/public_datasets.py vid4 DIRECTORY [--degradation bi|bd] [--step N] [--method NAME]
    python benchmarks/public_datasets.py probav DIRECTORY [--masks] [--method NAME]

docs/benchmarks.md describes the layouts, and how the protocols differ from the published ones.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from burstsharp import InputError, super_resolve
from burstsharp.arrays import Array

VID4_SCALE, PROBAV_SCALE = 4, 3
BD_SIGMA_HR, BD_TAP_COUNT = 1.6, 14  # an even count centers the kernel on a block of 4x4 pixels
BT601_LUMA_WEIGHTS = np.array([65.481, 128.553, 24.966]) / 255  # studio range, from RGB in [0, 1]
PROBAV_MAX_SHIFT_HR = 3


class Score(NamedTuple):
    """The PSNRs of one clip or scene, in dB."""

    name: str
    bicubic: float
    burstsharp: float


def resize_bicubic(image: Array, factor: float) -> Array:
    """Resize (height, width[, channels]) by Keys' kernel, which is widened for a reduction as in MATLAB."""
    size = round(image.shape[1] * factor), round(image.shape[0] * factor)
    planes = np.atleast_3d(image).astype(np.float32).transpose(2, 0, 1)
    resized = [Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC) for plane in planes]
    return np.dstack(resized).reshape(*size[::-1], *image.shape[2:])


def degrade_frame(frame: Array, degradation: str) -> Array:
    """Reduce an RGB frame in [0, 1] four times, by bicubic (`bi`) or Gaussian (`bd`) filtering, to 8 bits."""
    if degradation == "bi":
        reduced = resize_bicubic(frame, 1 / VID4_SCALE)
    else:
        taps = cv2.getGaussianKernel(BD_TAP_COUNT, BD_SIGMA_HR)
        reduced = cv2.sepFilter2D(frame, -1, taps, taps)[2::VID4_SCALE, 2::VID4_SCALE]
    return np.rint(255 * reduced.clip(0, 1)).astype(np.uint8)


def compute_luma_psnr(image: Array, truth: Array) -> float:
    """Compute the PSNR of the BT.601 luma of two RGB images in [0, 1], with no border excluded."""
    return float(-10 * np.log10(np.mean(((image.clip(0, 1) - truth) @ BT601_LUMA_WEIGHTS) ** 2)))


def compute_corrected_psnr(image: Array, truth: Array, clear_mask: Array) -> float:
    """Compute ESA's cPSNR: on clear pixels, without the mean error, at the best shift within 3 pixels."""
    cropped = image[PROBAV_MAX_SHIFT_HR:-PROBAV_MAX_SHIFT_HR, PROBAV_MAX_SHIFT_HR:-PROBAV_MAX_SHIFT_HR]
    height, width = cropped.shape
    shifts = product(range(2 * PROBAV_MAX_SHIFT_HR + 1), repeat=2)
    windows = (np.s_[y : y + height, x : x + width] for y, x in shifts)
    variances = ((cropped - truth[window])[clear_mask[window]].var(dtype=float) for window in windows)
    return float(-10 * np.log10(min(variances)))


def score_vid4(directory: Path, degradation: str, step: int | None, method: str) -> Iterator[Score]:
    """Score each subdirectory of full-size PNG frames: its middle frame, or every `step`th one."""
    for clip_directory in sorted({path.parent for path in directory.glob("*/*.png")}):
        paths = sorted(clip_directory.glob("*.png"), key=lambda path: (len(path.name), path.name))
        frames = [np.asarray(Image.open(path).convert("RGB"), np.float32) / 255 for path in paths]
        height, width = (side - side % VID4_SCALE for side in frames[0].shape[:2])
        truths = [frame[:height, :width] for frame in frames]
        inputs = [degrade_frame(truth, degradation) for truth in truths]
        scores = []
        for index in range(0, len(inputs), step) if step else [len(inputs) // 2]:
            result = super_resolve(inputs, scale=VID4_SCALE, reference=index, method=method)
            images = resize_bicubic(inputs[index] / 255, VID4_SCALE), result.image
            scores.append([compute_luma_psnr(image, truths[index]) for image in images])
        yield Score(clip_directory.name, *np.mean(scores, 0))


def score_probav(directory: Path, uses_masks: bool, method: str) -> Iterator[Score]:
    """Score each scene under `directory` that has an `HR.png`. The baseline is that of the challenge."""
    for scene_directory in sorted(path.parent for path in directory.rglob("HR.png")):
        frames, quality_masks, (truth,), (clear_mask,) = (
            np.stack([np.asarray(Image.open(path)) for path in sorted(scene_directory.glob(pattern))])
            for pattern in ("LR*.png", "QM*.png", "HR.png", "SM.png")
        )
        clear_counts = np.count_nonzero(quality_masks, (1, 2))
        baseline = resize_bicubic(frames[clear_counts == clear_counts.max()].mean(0) / 65535, PROBAV_SCALE)
        mask = quality_masks == 0 if uses_masks else None
        result = super_resolve(list(frames), scale=PROBAV_SCALE, mask=mask, method=method)
        images = baseline, result.image
        scores = (compute_corrected_psnr(image, truth / 65535, clear_mask > 0) for image in images)
        yield Score(scene_directory.name, *scores)


def print_score(score: Score) -> None:
    """Print one row of the table."""
    gain = score.burstsharp - score.bicubic
    print(f"| {score.name} | {score.bicubic:.2f} | {score.burstsharp:.2f} | {gain:+.2f} |", flush=True)


def main() -> None:
    """Print a Markdown table with one row for each clip or scene, and their mean."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=("vid4", "probav"))
    parser.add_argument("directory", type=Path)
    parser.add_argument("--degradation", choices=("bi", "bd"), default="bi", help="Vid4's reduction")
    parser.add_argument("--step", type=int, help="score every Nth frame of Vid4, not only the middle one")
    parser.add_argument("--masks", action="store_true", help="give burstsharp PROBA-V's cloud masks")
    parser.add_argument("--method", default="learned")
    arguments = parser.parse_args()
    if arguments.dataset == "vid4":
        results = score_vid4(arguments.directory, arguments.degradation, arguments.step, arguments.method)
    else:
        results = score_probav(arguments.directory, arguments.masks, arguments.method)
    print("| Name | Bicubic, dB | burstsharp, dB | Gain |\n|---|---|---|---|")
    scores = []
    try:
        for score in results:
            print_score(score)
            scores.append(score[1:])
    except (InputError, OSError) as error:
        parser.error(str(error))
    if not scores:
        expected = "CLIP/*.png" if arguments.dataset == "vid4" else "SCENE/HR.png"
        parser.error(f"{arguments.directory}: holds no {expected}")
    print_score(Score("Mean", *np.mean(scores, 0)))


if __name__ == "__main__":
    main()
