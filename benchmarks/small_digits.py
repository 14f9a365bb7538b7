"""Draw reconstructions of digits down to sizes that the frames cannot resolve.

python benchmarks/small_digits.py [OUTPUT]
"""

from pathlib import Path

import cyclopts
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from burstsharp import super_resolve
from burstsharp.simulation import simulate_burst

SCALE = 4
DIGIT_HEIGHTS_LR = 5, 3.5, 2.5, 1.8, 1.3
DIGIT_HEIGHT_PER_FONT_SIZE = 0.72
SCENE_WIDTH_HR, SCENE_HEIGHT_HR = 144, 128
SUPERSAMPLING = 4  # canvas pixels per scene pixel
DISPLAY_ZOOM, TITLE_HEIGHT_HR = 2, 12


def draw_digits() -> np.ndarray:
    """Draw the uint8 scene: one row of digits for each height in `DIGIT_HEIGHTS_LR`."""
    canvas = Image.new("L", (SUPERSAMPLING * SCENE_WIDTH_HR, SUPERSAMPLING * SCENE_HEIGHT_HR), 230)
    for row_index, height_lr in enumerate(DIGIT_HEIGHTS_LR):
        font = ImageFont.load_default(SUPERSAMPLING * SCALE * height_lr / DIGIT_HEIGHT_PER_FONT_SIZE)
        center = canvas.width // 2, 76 + 94 * row_index
        ImageDraw.Draw(canvas).text(center, "3856093", 25, font, "mm", stroke_width=height_lr / 3)
    return np.asarray(canvas.reduce(SUPERSAMPLING))


def draw_figure(output: Path = Path("docs/figures/small-digits.png")) -> None:
    """Draw four panels: the scene, one frame, and the results of the joint and learned methods.

    Args:
        output: The image file to write.
    """
    burst = simulate_burst(draw_digits(), frames=12, scale=SCALE, psf=0.45, noise=0.015)
    panels = {"Scene": burst.truth, "One frame": burst.frames[0].repeat(SCALE, 0).repeat(SCALE, 1)}
    for method in ("joint", "learned"):
        panels[method] = super_resolve(burst.frames, scale=SCALE, reference=0, method=method).image
    pixels = np.pad(np.hstack(list(panels.values())), ((TITLE_HEIGHT_HR, 0), (0, 0)), constant_values=1)
    figure = Image.fromarray(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8))
    figure = figure.resize(
        (DISPLAY_ZOOM * figure.width, DISPLAY_ZOOM * figure.height), Image.Resampling.NEAREST
    )
    for column_index, title in enumerate(panels):
        center = DISPLAY_ZOOM * SCENE_WIDTH_HR * (column_index + 0.5), DISPLAY_ZOOM * TITLE_HEIGHT_HR / 2
        ImageDraw.Draw(figure).text(center, title, 0, ImageFont.load_default(16), "mm")
    figure.save(output)


if __name__ == "__main__":
    cyclopts.run(draw_figure)
