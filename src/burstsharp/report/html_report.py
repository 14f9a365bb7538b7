"""The HTML report: one self-contained page that loads no other resource."""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

from burstsharp.report.images import (
    Comparison,
    build_comparisons,
    render_coverage_color_bar,
    render_coverage_map,
    render_half_images,
)
from burstsharp.report.markup import Markup, join_markup, render_element
from burstsharp.report.phase_plot import render_phase_plot
from burstsharp.report.summary import format_summary
from burstsharp.result import FrameFate, Result

_SLIDER_SCRIPT = """
for (const slider of document.querySelectorAll(".compare input")) {
  slider.oninput = () => slider.parentElement.style.setProperty("--split", slider.value + "%");
}
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SLIDER_SCRIPT.encode()).digest()).decode()
_CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH}'"
)
_ZOOM_TARGET_LENGTH = 900  # CSS pixels; a smaller image is magnified by an integer factor up to this. Chosen.
_MAX_DISPLAY_HEIGHT = 1000  # CSS pixels; chosen.


def render_html_report(result: Result, report: Mapping[str, Any]) -> str:
    """Render the complete HTML document for `result` and its JSON `report`, with the images embedded."""
    output_path = report["output"]["path"]
    title = f"burstsharp report: {output_path}" if output_path else "burstsharp report"
    head = render_element(
        "head",
        render_element("meta", charset="utf-8"),
        render_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        render_element("meta", http_equiv="Content-Security-Policy", content=_CONTENT_SECURITY_POLICY),
        render_element("title", title),
        render_element("style", Markup(files(__package__).joinpath("page.css").read_text("utf-8"))),
    )
    verdict = render_element("strong", result.verdict), f": {result.advice}"
    plots = _render_coverage_section(result, report), _render_phase_section(result)
    body = render_element(
        "body",
        render_element("h1", title),
        render_element("p", *verdict, class_="verdict", style=f"--verdict-color: var(--{result.verdict})"),
        *(render_element("p", f"Warning: {warning}", class_="warning") for warning in result.warnings),
        _render_definition_list(format_summary(result)),
        *map(_render_comparison_section, build_comparisons(result)),
        _render_halves_section(result),
        render_element("div", *plots, class_="two-columns"),
        _render_frames_section(result),
        _render_reproduction_section(report),
        render_element("script", Markup(_SLIDER_SCRIPT)),
    )
    return f"<!doctype html>\n{render_element('html', head, body, lang='en')}\n"


def _render_comparison_section(comparison: Comparison) -> Markup:
    """Render the before and after images, overlaid, with a slider that moves the divider between them."""
    width, height = comparison.size
    zoom = max(_ZOOM_TARGET_LENGTH // max(comparison.size), 1)
    width_style = f"width: {zoom * width * min(_MAX_DISPLAY_HEIGHT / height, 1):.0f}px"
    slider_label = f"{comparison.title}: fraction that shows the reference frame"
    slider = render_element(
        "div",
        render_element("img", src=comparison.after_url, alt="The result"),
        render_element(
            "img", src=comparison.before_url, alt="The reference frame, enlarged", class_="before"
        ),
        render_element("input", type="range", autocomplete="off", aria_label=slider_label),
        class_="compare",
        style=width_style,
    )
    labels = render_element(
        "div",
        render_element("span", "One frame"),
        render_element("span", "Result"),
        class_="compare-labels",
        style=width_style,
    )
    caption = f"{comparison.caption} Drag the divider, or focus it and use the arrow keys."
    figure = render_element("figure", labels, slider, render_element("figcaption", caption))
    return _render_section(comparison.title, figure)


def _render_halves_section(result: Result) -> Markup:
    """Render the estimates from the two halves of the frames side by side, or nothing if there are none."""
    if result.halves is None:
        return Markup()
    image_urls = render_half_images(result.halves, is_linear=result.metadata.linear)
    images = (
        render_element("img", src=url, alt=f"The estimate from the {name} half of the frames")
        for name, url in zip(("first", "second"), image_urls, strict=True)
    )
    x, y, width, height = result.halves.region
    caption = (
        f"The reference's {width}x{height} pixels at {x},{y}, each from half of the frames, with no learned "
        "or edge-preserving prior. Trust only what both show. Select another part with --roi."
    )
    if result.limited_by == "compression":
        caption += " Frames that a codec predicted from each other can share an error."
    pair = render_element("div", *images, class_="halves")
    return _render_section(
        "Two halves", render_element("figure", pair, render_element("figcaption", caption))
    )


def _render_coverage_section(result: Result, report: Mapping[str, Any]) -> Markup:
    """Render the false-color map of the frame count per pixel, with its legend."""
    max_coverage = max(round(float(result.coverage.max())), 1)
    color_bar = render_element("img", src=render_coverage_color_bar(), alt="to")
    legend = render_element("span", 0, color_bar, max_coverage, class_="legend")
    caption = (
        f"The number of frames that contribute to each pixel: {report['coverage']['mean']:.1f} on average. "
        "Where it is 1, the result has no more detail than that frame."
    )
    image_url = render_coverage_map(result.coverage, max_coverage)
    image = render_element("img", src=image_url, alt="Coverage map", class_="coverage")
    figure = render_element("figure", image, render_element("figcaption", legend, caption))
    return _render_section("Coverage", figure)


def _render_phase_section(result: Result) -> Markup:
    """Render the scatter plot of the frames' sub-pixel phases, with its caption."""
    caption = (
        "Each frame's sampling position within a pixel; the ring is the reference. "
        "Spread dots add detail, and a cluster only lowers noise."
    )
    figure = render_element("figure", render_phase_plot(result), render_element("figcaption", caption))
    return _render_section("Sub-pixel phases", figure)


def _render_frames_section(result: Result) -> Markup:
    """Render the table of per-frame diagnostics."""
    headings = (
        "Index",
        "Name",
        "Time",
        "Type",
        "Quantizer",
        "Status",
        "Weight",
        "Gain",
        "Motion",
        "Uncertainty",
        "Reason",
    )
    rows = (_render_frame_row(frame, result.reference) for frame in result.frames)
    return _render_section("Frames", _render_table("Frames", headings, rows))


def _render_frame_row(frame: FrameFate, reference_index: int) -> Markup:
    """Render one row of the frames table. An unused frame has no fitted values."""
    stated = (
        frame.number,
        frame.name,
        "" if frame.time is None else f"{frame.time:.3f} s",
        frame.picture_type or "",
        "" if frame.quantizer is None else f"{frame.quantizer:.1f}",
    )
    if not frame.used:
        return _render_row((*stated, "unused", "", "", "", "", frame.reason), class_="unused")
    cells = (
        *stated,
        "reference" if frame.number == reference_index else "used",
        f"{frame.weight:.2f}",
        f"{frame.gain:.3f}",
        "local" if frame.local_motion else "global",
        f"{frame.uncertainty or 0:.3f} px",
        frame.reason,
    )
    return _render_row(cells)


def _render_reproduction_section(report: Mapping[str, Any]) -> Markup:
    """Render the command, the parameters, the versions and the checksums that reproduce the run."""
    parameters = {
        "version": report["version"],
        **{name: value for name, value in report["settings"].items() if value is not None},
        "region shown": "{x},{y},{width},{height}".format(**report["region"]),
        **{f"prior {name}": f"{value:.4g}" for name, value in report["prior"].items() if value is not None},
    }
    outputs = [file for file in (report["output"], *report["extra_outputs"]) if file["path"]]
    model_rows = [
        _render_row((name, render_element("code", checksum))) for name, checksum in report["models"].items()
    ]
    return _render_section(
        "Reproducing this run",
        render_element("pre", report["command"], tabindex=0) if report["command"] else "",
        _render_definition_list(parameters.items()),
        _render_file_table("Input", report["inputs"]),
        _render_file_table("Output", outputs),
        _render_table("Shipped models", ("Shipped model", "SHA-256"), model_rows),
        _render_definition_list(report["versions"].items()),
    )


def _render_file_table(role: str, entries: Iterable[Mapping[str, Any]]) -> Markup:
    """Render the paths, sizes and checksums of the files with this role, or nothing if there are none."""
    rows = [
        _render_row((file["path"], f"{file['bytes']:,}", render_element("code", file["sha256"])))
        if file["sha256"]
        else _render_row((file["path"], "", "unreadable"))
        for file in entries
    ]
    return _render_table(f"{role} files", (f"{role} file", "Bytes", "SHA-256"), rows) if rows else Markup()


def _render_section(title: str, *content: str) -> Markup:
    """Render a `<section>` with `title` as its heading."""
    return render_element("section", render_element("h2", title), *content)


def _render_definition_list(items: Iterable[tuple[str, object]]) -> Markup:
    """Render (label, value) pairs as a `<dl>`."""
    entries = (
        join_markup(render_element("dt", label), render_element("dd", value)) for label, value in items
    )
    return render_element("dl", *entries)


def _render_row(cells: Iterable[object], **attributes: str) -> Markup:
    """Render a `<tr>` with `attributes` and one `<td>` per cell."""
    return render_element("tr", *(render_element("td", cell) for cell in cells), **attributes)


def _render_table(label: str, headings: Iterable[str], rows: Iterable[Markup]) -> Markup:
    """Render a table inside a focusable, scrollable region whose accessible name is `label`."""
    header_row = render_element("tr", *(render_element("th", heading, scope="col") for heading in headings))
    table = render_element("table", render_element("thead", header_row), render_element("tbody", *rows))
    return render_element("div", table, class_="scroll", tabindex=0, role="region", aria_label=label)
