"""The HTML report."""

import base64
import hashlib
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from burstsharp.geometry import Box
from burstsharp.report import write_reports
from burstsharp.result import HalfImages


class ParsedReport(HTMLParser):
    """The elements and text nodes of a result's HTML report, which is written to `directory`."""

    def __init__(self, result, directory, **options):
        super().__init__()
        self.elements, self.texts = [], []
        path = directory / "report.html"
        write_reports(result, path, force=True, **options)
        self.size_bytes = path.stat().st_size
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def find_elements(self, tag_name):
        """Return the attributes of every element renamed_result `tag_name`."""
        return [attributes for name, attributes in self.elements if name == tag_name]

    def decode_images(self, alt):
        """Return the pixels of every embedded image whose alternative text is `alt`."""
        sources = [image["src"] for image in self.find_elements("img") if image["alt"] == alt]
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))) for url in sources]


def test_page_shows_both_halves_under_one_stretch_and_the_measurements(result, tmp_path):
    assert "Two halves" not in ParsedReport(result, tmp_path).texts
    ramp = np.tile(np.linspace(0.2, 0.6, 40, dtype=np.float32), (20, 1))
    halves = HalfImages(Box(7, 8, 20, 10), ramp, np.full_like(ramp, 0.3))
    page = ParsedReport(replace(result, halves=halves), tmp_path)
    (first,), (second,) = (
        page.decode_images(f"The estimate from the {name} half of the frames") for name in ("first", "second")
    )
    np.testing.assert_allclose(first[..., 0], (ramp - 0.2) / 0.4 * 255, atol=1)
    assert (second == 64).all()
    assert {"2 of 3 used, effectively 1.5", "1.6 times one frame's, limited by noise"} <= set(page.texts)


def test_page_shows_the_image_coverage_and_frame_status(result, tmp_path):
    page = ParsedReport(result, tmp_path)
    np.testing.assert_allclose(page.decode_images("The result"), [result.image * 255], atol=0.51)
    assert {"detail", "truncated.png", "unused", "the file ends early", "disk:1.4"} <= set(page.texts)
    assert hashlib.sha256(b"abc").hexdigest() in page.texts
    (coverage,) = page.decode_images("Coverage map")
    assert coverage[:15].mean() < coverage[15:].mean()


@pytest.mark.parametrize(
    ("settings", "expected_caption"),
    [
        ({}, "The whole picture."),
        ({"roi": "5,6,40,30"}, "The reference's 40x30 pixels at 5,6."),
        (
            {"rectify": "5,6,44,8,44,35,5,30"},
            "The reference's quadrilateral with the corners 5,6,44,8,44,35,5,30",
        ),
    ],
)
def test_caption_names_the_part_that_is_shown(result, tmp_path, settings, expected_caption):
    texts = ParsedReport(replace(result, settings=settings), tmp_path).texts
    (caption,) = (text for text in texts if "Drag the divider" in text)
    assert caption.startswith(expected_caption)


def test_phases_wrap_around_the_reference(result, tmp_path):
    dots = [
        (float(dot["cx"]), float(dot["cy"])) for dot in ParsedReport(result, tmp_path).find_elements("circle")
    ]
    assert set(dots) == {(50, 50), (75, 40)}


def test_page_is_self_contained_and_its_csp_allows_its_script(result, tmp_path):
    page = ParsedReport(result, tmp_path)
    links = [
        value
        for _, attributes in page.elements
        for key, value in attributes.items()
        if key in ("src", "href")
    ]
    assert {link[:11] for link in links} == {"data:image/"}
    (script,) = (text for text in page.texts if "querySelector" in text)
    (policy,) = (meta["content"] for meta in page.find_elements("meta") if "http-equiv" in meta)
    assert base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() in policy


def test_user_text_is_escaped(result, tmp_path):
    def render_with_name(name):
        frames = tuple(replace(frame, name=name, reason=name) for frame in result.frames)
        renamed_result = replace(
            result, frames=frames, warnings=(name,), notes=(name,), settings={"mask": name}
        )
        return ParsedReport(renamed_result, tmp_path, sources=[tmp_path / name], output=tmp_path / name)

    page = render_with_name('"><b>Tom &amp; Jerry</b>\udcff\n')
    assert page.elements == render_with_name("plain").elements
    assert '"><b>Tom &amp; Jerry</b>\\udcff\\n' in page.texts


def test_large_result_gets_an_overview_and_a_crop_of_its_most_changed_region(result, tmp_path):
    image = np.full((1800, 2400), 0.5, np.float32)
    image[1500:1700, 2100:2300] = np.random.default_rng(0).integers(0, 2, (200, 200))
    uniform = np.full((900, 1200), 0.5, np.float32)
    metadata = replace(result.metadata, channels=1, rgb=False)
    page = ParsedReport(
        replace(result, image=image, before=uniform, coverage=uniform, metadata=metadata), tmp_path
    )

    overview, detail = page.decode_images("The result")
    assert (overview.shape, detail.shape) == ((1200, 1600, 3), (640, 1024, 3))
    assert np.isin(detail[..., 0], (0, 255)).sum() == 200 * 200
    assert page.size_bytes < 1e6
