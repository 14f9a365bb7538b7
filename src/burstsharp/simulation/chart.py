"""A procedurally drawn test chart, so that the demo and the tests need no image files."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from burstsharp.arrays import Array, FloatArray

Color = tuple[int, int, int]
Area = tuple[float, float, float, float]
"""A rectangle: (left, top, right, bottom), as fractions of the chart's width and height."""

_SUPERSAMPLING = 3  # canvas pixels per chart pixel, for antialiasing; chosen
# The colors avoid black and white, so that noise and gain changes seldom clip.
_BACKGROUND = (236, 232, 221)
_FOREGROUND = (27, 31, 42)
_NAVY = (30, 58, 110)
_RED = (196, 58, 48)
_YELLOW = (236, 196, 52)
_TEAL = (28, 128, 124)
_SWATCH_COLORS = (
    _RED,
    (226, 128, 48),
    _YELLOW,
    (92, 158, 74),
    _TEAL,
    (58, 106, 190),
    (124, 78, 160),
    (205, 150, 125),
)
_SAMPLE_TEXT = (
    "Hold still, or rather do not: every small shake lays the pixels on a new part of the scene, and many "
    "coarse frames together hold detail that none of them shows alone. Pack my box with five dozen liquor "
    "jugs. Gate 27 closes at 19:45. Sphinx of black quartz, judge my vow. Call 555 0138 for room 604. The "
    "quick brown fox jumps over the lazy dog. How vexingly quick daft zebras jump. The five boxing wizards "
    "jump quickly. Trains for the coast leave from platform 8 at 06:32, 11:07 and 23:51. Keep this ticket "
    "until the end of your journey. Jackdaws love my big sphinx of quartz. Waltz, bad nymph, for quick jigs."
)


@dataclass(frozen=True)
class _Canvas:
    """A supersampled image, addressed by areas and by lengths that are relative to its size."""

    image: Image.Image

    @property
    def draw_context(self) -> ImageDraw.ImageDraw:
        """Pillow's drawing interface to `image`."""
        return ImageDraw.Draw(self.image)

    @property
    def pixels_per_unit(self) -> float:
        """Canvas pixels per chart unit, which is 1% of the height of the largest 4:3 rectangle that fits."""
        return min(self.image.width * 0.75, self.image.height) / 100

    def get_pixel_box(self, area: Area) -> tuple[int, int, int, int]:
        """Convert `area`, whose edges are fractions of the canvas's width and height, to canvas pixels.

        Returns:
            The rounded (left, top, right, bottom). Right and bottom are exclusive, so the width is
            right - left. Pillow's rectangle functions, however, also fill that column and row.
        """
        left, top, right, bottom = (round(value) for value in np.multiply(area, self.image.size * 2))
        return left, top, right, bottom

    def load_font(self, size_units: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
        """Load Pillow's default font at a size in chart units."""
        return ImageFont.load_default(max(size_units * self.pixels_per_unit, 1))

    def draw_centered_text(
        self, area: Area, text: str, size_units: float, color: Color, stroke_units: float = 0
    ) -> None:
        """Draw one line of text at the center of `area`, emboldened by an outline of `stroke_units`."""
        left, top, right, bottom = self.get_pixel_box(area)
        center = (left + right) / 2, (top + bottom) / 2
        stroke_width = stroke_units * self.pixels_per_unit
        self.draw_context.text(
            center, text, color, self.load_font(size_units), "mm", stroke_width=stroke_width
        )

    def fill_mask(self, area: Area, color: Color, mask: Array) -> None:
        """Set the pixels of `area` to `color` where the boolean `mask` of the same size is true."""
        self.image.paste(color, self.get_pixel_box(area)[:2], Image.fromarray(mask))

    def build_coordinates(self, area: Area) -> tuple[Array, Array]:
        """Return the x and y of the pixels of `area`, (height, width), in chart units from its center."""
        left, top, right, bottom = self.get_pixel_box(area)
        y, x = np.indices((bottom - top, right - left), np.float32)
        return (x - x.mean()) / self.pixels_per_unit, (y - y.mean()) / self.pixels_per_unit


def draw_chart(size: int | tuple[int, int], *, grey: bool = False) -> FloatArray:
    """Draw a test chart: text of decreasing size, a license plate, a Siemens star, gratings and swatches.

    Args:
        size: The side length, or (width, height), in pixels.
        grey: Return only the luma.

    Returns:
        Values in [0, 1], (height, width, 3), or (height, width) with `grey`.
    """
    width, height = (size, size) if isinstance(size, int) else size
    canvas = _Canvas(Image.new("RGB", (width * _SUPERSAMPLING, height * _SUPERSAMPLING), _BACKGROUND))

    banner_area = (0, 0, 1, 0.13)
    canvas.draw_context.rectangle(canvas.get_pixel_box(banner_area), _NAVY)
    canvas.draw_centered_text(banner_area, "CAN YOU READ THE LAST LINE?", 6.5, _BACKGROUND, stroke_units=0.1)
    _draw_text_block(canvas, (0.04, 0.16, 0.61, 0.68))
    _draw_siemens_star(canvas, (0.63, 0.16, 0.97, 0.62))
    _draw_license_plate(canvas, (0.66, 0.645, 0.94, 0.77))
    _draw_grating(canvas, (0.04, 0.70, 0.60, 0.77), _FOREGROUND, shear=0.1)
    _draw_grating(canvas, (0.04, 0.79, 0.60, 0.86), _RED, shear=-0.5)
    _draw_swatches(canvas, (0.04, 0.885, 0.60, 0.965), _SWATCH_COLORS)
    grays = tuple((level, level, level) for level in (40, 85, 130, 175, 210))
    _draw_swatches(canvas, (0.64, 0.885, 0.96, 0.965), grays)
    _draw_zone_plate(canvas, (0.64, 0.79, 0.96, 0.86))

    chart = canvas.image.reduce(_SUPERSAMPLING)
    return np.asarray(chart.convert("L") if grey else chart, np.float32) / np.float32(255)


def _draw_text_block(canvas: _Canvas, area: Area) -> None:
    """Fill `area` with wrapped text whose size decays line by line from 7.5 toward 2.3 chart units."""
    left, top, right, bottom = canvas.get_pixel_box(area)
    words = _SAMPLE_TEXT.split()
    baseline, size_units = float(top), 7.5
    while words and (baseline := baseline + 1.22 * size_units * canvas.pixels_per_unit) < bottom:
        font, line = canvas.load_font(size_units), words.pop(0)
        while words and font.getlength(f"{line} {words[0]}") < right - left:
            line += f" {words.pop(0)}"
        stroke_width = 0.012 * size_units * canvas.pixels_per_unit
        canvas.draw_context.text((left, baseline), line, _FOREGROUND, font, "ls", stroke_width=stroke_width)
        size_units = 2.3 + (size_units - 2.3) * 0.72


def _draw_siemens_star(canvas: _Canvas, area: Area, spoke_count: int = 36) -> None:
    """Draw the largest Siemens star that fits in `area`."""
    x, y = canvas.build_coordinates(area)
    is_inside = np.hypot(x, y) < min(x.max(), y.max())
    canvas.fill_mask(area, _FOREGROUND, is_inside & (np.sin(spoke_count * np.arctan2(y, x)) > 0))


def _draw_license_plate(canvas: _Canvas, area: Area) -> None:
    """Draw a yellow plate with one large and one small line of text."""
    left, top, right, bottom = area
    corner_radius, outline_width = 1.5 * canvas.pixels_per_unit, round(canvas.pixels_per_unit / 2)
    canvas.draw_context.rounded_rectangle(
        canvas.get_pixel_box(area), corner_radius, _YELLOW, _FOREGROUND, outline_width
    )
    split_y = top + 0.66 * (bottom - top)
    upper_area, lower_area = (left, top, right, split_y + 0.01), (left, split_y - 0.01, right, bottom)
    canvas.draw_centered_text(upper_area, "BR57 SHP", 6.2, _FOREGROUND, stroke_units=0.12)
    canvas.draw_centered_text(lower_area, "VALID 08/2031  No. 46958", 2.6, _FOREGROUND, stroke_units=0.03)


def _draw_grating(canvas: _Canvas, area: Area, color: Color, shear: float) -> None:
    """Draw bars whose frequency rises linearly from left to right, from a period of 5 chart units to 1.

    A bar's edges are the lines x + `shear` * y = constant, so a `shear` of 0 gives vertical bars.
    """
    x, y = canvas.build_coordinates(area)
    length = 2 * x.max()
    position = x + shear * y + length / 2
    phase_cycles = position / 5 + (1 - 1 / 5) * position**2 / (2 * length)
    canvas.fill_mask(area, color, phase_cycles % 1 < 0.5)


def _draw_zone_plate(canvas: _Canvas, area: Area) -> None:
    """Draw a strip of a zone plate, whose outer rings alias in a single frame."""
    x, y = canvas.build_coordinates(area)
    canvas.fill_mask(area, _TEAL, (0.4 * (x**2 + y**2) / x.max()) % 1 < 0.5)


def _draw_swatches(canvas: _Canvas, area: Area, colors: tuple[Color, ...]) -> None:
    """Draw a row of rounded rectangles across `area`, one for each color."""
    left, top, right, bottom = area
    pitch = (right - left) / len(colors)
    for index, color in enumerate(colors):
        swatch_area = (left + index * pitch, top, left + (index + 0.9) * pitch, bottom)
        canvas.draw_context.rounded_rectangle(
            canvas.get_pixel_box(swatch_area), canvas.pixels_per_unit, color
        )
