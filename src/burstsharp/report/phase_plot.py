"""The SVG scatter plot of the frames' sub-pixel phases. One input pixel spans 100 SVG units."""

from burstsharp.report.markup import Markup, render_element
from burstsharp.result import Result

_GRID_PATH = "M0 0H100V100H0Z M25 0V100 M50 0V100 M75 0V100 M0 25H100 M0 50H100 M0 75H100"
_DOT_RADIUS, _DENSE_DOT_RADIUS, _REFERENCE_RING_RADIUS = 2.2, 0.8, 3.6  # SVG units; chosen.
_DENSE_FRAME_COUNT = 200  # From this count on, the dots are smaller; chosen.


def render_phase_plot(result: Result) -> Markup:
    """Render an `<svg>` of one pixel, with a dot at the phase of each used frame.

    The reference is at the center and the axes wrap around, so phases of 0.01 and 0.99 are adjacent.
    """
    phases = [(frame.name, frame.phase) for frame in result.frames if frame.used and frame.phase is not None]
    radius = _DOT_RADIUS if len(phases) < _DENSE_FRAME_COUNT else _DENSE_DOT_RADIUS
    dots = [
        render_element(
            "circle",
            render_element("title", name),
            cx=_format_coordinate(x),
            cy=_format_coordinate(y),
            r=radius,
        )
        for name, (x, y) in phases
    ]
    tick_labels = [
        tick_label
        for position, text in ((0, "-½"), (50, "0"), (100, "+½"))
        for tick_label in (
            render_element("text", text, x=position, y=108, text_anchor="middle"),
            render_element("text", text, x=-4, y=position + 1.8, text_anchor="end"),
        )
    ]
    return render_element(
        "svg",
        render_element("path", d=_GRID_PATH),
        *tick_labels,
        *dots,
        render_element("circle", class_="reference", cx=50, cy=50, r=_REFERENCE_RING_RADIUS),
        class_="phases",
        viewBox="-14 -4 120 114",
        role="img",
        aria_label=f"Sub-pixel phases of {len(phases)} frames",
    )


def _format_coordinate(phase: float) -> str:
    """Format `phase`, in pixels, as the SVG coordinate 100 * ((phase + 0.5) mod 1)."""
    return f"{(phase + 0.5) % 1 * 100:.1f}"
