"""Measure simulated brackets and Motion Photos, and draw the figure of docs/guide-photographer.md.

python benchmarks/photographer.py [OUTPUT]
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import cyclopts
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from burstsharp import Result, super_resolve
from burstsharp.develop.color import encode_srgb
from burstsharp.formats import render_for_display
from burstsharp.simulation import SimulatedBurst, draw_chart
from burstsharp.simulation.bracket import SimulatedBracket, simulate_bracket
from burstsharp.simulation.motion_photo import record_motion_photo
from burstsharp.simulation.recording import convert_srgb_to_camera_rgb, record_burst

SCENE_SIZE = 384, 288
SEEDS = range(3)
ERROR_SIGMA_HR = 3  # output pixels; the blur that separates errors of radiance from those of resolution
BORDER_HR, TITLE_HEIGHT, PANEL_SIZE = 12, 22, (256, 192)
RGGB = np.array([[0, 1], [1, 2]])


def merge_bracket(
    texture: np.ndarray, file_format: str, **options: object
) -> tuple[SimulatedBracket, Result]:
    """Simulate a bracket at 0, -2 and +2 EV, write it as untagged `dng` or `jpeg` files, and merge it."""
    if is_raw := file_format == "dng":
        options |= {"mosaic": "RGGB", "sensitivities": convert_srgb_to_camera_rgb(np.ones(3))}
    bracket = simulate_bracket(texture, **options)
    frames = bracket.frames if is_raw else list(map(encode_srgb, bracket.frames))
    burst = SimulatedBurst(
        frames, texture, np.zeros((3, 3, 3)), np.ones(3), np.zeros(3), 2, RGGB if is_raw else None
    )
    with TemporaryDirectory() as directory:
        record_burst(burst, Path(directory), file_format, {})
        return bracket, super_resolve(directory, reference=0)


def measure_errors(bracket: SimulatedBracket, result: Result) -> list[float]:
    """Measure the relative error of the mean and the mean relative error, in highlights and then shadows."""
    image, truth = result.image.mean(2), bracket.radiance.mean(2)
    ratios = np.divide(*(cv2.GaussianBlur(plane, (0, 0), ERROR_SIGMA_HR) for plane in (image, truth)))
    return [
        error
        for mask in (bracket.highlights, bracket.shadows)
        for error in (abs(image[mask].mean() / truth[mask].mean() - 1), np.abs(ratios - 1)[mask].mean())
    ]


def compute_psnr(image: np.ndarray, truth: np.ndarray) -> float:
    """Compute the PSNR in dB against `truth`, which is first reduced to the size of `image`."""
    errors = image.clip(0, 1) - cv2.resize(truth, image.shape[1::-1], interpolation=cv2.INTER_AREA)
    return float(-10 * np.log10(np.mean(np.square(errors[BORDER_HR:-BORDER_HR, BORDER_HR:-BORDER_HR]))))


def print_motion_photo_scores(scene: np.ndarray) -> None:
    """Print the PSNR of bicubic enlargement, of the reference's kind of frame alone, and of all frames."""
    with TemporaryDirectory() as directory:
        truth = record_motion_photo(scene, path := Path(directory, "photo.jpg"), frame_count=12)
        for name, reference, frames, expected in (
            ("still", 12, "12:", truth.still),
            ("video", 0, "0:12", truth.video),
        ):
            result, alone = (super_resolve(path, reference=reference, frames=each) for each in (None, frames))
            bicubic = cv2.resize(result.before, result.image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
            scores = [compute_psnr(image, expected) for image in (bicubic, alone.image, result.image)]
            print(
                "{} reference: bicubic {:.1f} dB, alone {:.1f} dB, together {:.1f} dB".format(name, *scores)
            )


def draw_figure(texture: np.ndarray, output: Path) -> None:
    """Draw the frames of a JPEG bracket with a moving disk beside their tone-mapped merge."""
    bracket, result = merge_bracket(texture, "jpeg", has_moving_object=True)
    panels = {
        title: np.rint(255 * encode_srgb(bracket.frames[index])).astype(np.uint8)
        for title, index in (("-2 EV", 1), ("0 EV (reference)", 0), ("+2 EV", 2))
    }
    panels["Result"] = render_for_display(result.image, result.metadata)
    width, height = PANEL_SIZE
    figure = Image.new("RGB", (width * len(panels), height + TITLE_HEIGHT), "white")
    for index, (title, pixels) in enumerate(panels.items()):
        figure.paste(Image.fromarray(pixels).resize(PANEL_SIZE), (index * width, TITLE_HEIGHT))
        center = (index + 0.5) * width, TITLE_HEIGHT / 2
        ImageDraw.Draw(figure).text(center, title, "black", ImageFont.load_default(15), "mm")
    figure.save(output, quality=90)


def run_benchmark(output: Path = Path("docs/figures/bracket.jpg")) -> None:
    """Print the figures of the guide, and draw its picture.

    Args:
        output: The image file to write.
    """
    texture = draw_chart(SCENE_SIZE)
    for file_format in ("dng", "jpeg"):
        errors = np.max(
            [measure_errors(*merge_bracket(texture, file_format, seed=seed)) for seed in SEEDS], 0
        )
        print(
            "{}: highlights {:.1%} overall and {:.1%} locally; shadows {:.1%} and {:.1%}".format(
                file_format, *errors
            )
        )
    print_motion_photo_scores(texture)
    draw_figure(texture, output)


if __name__ == "__main__":
    cyclopts.run(run_benchmark)
