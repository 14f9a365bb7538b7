"""The export dialog and the exported report, in Chromium."""

import io

import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect
from web.clients import FRAME_SIZE

pytestmark = pytest.mark.slow
PRINTABLE_WIDTH = 700  # CSS pixels: A4 less margins of 12 mm.


def test_export_of_unmerged_photos_shows_the_verdict_and_waits(tab, tmp_path):
    directory = tmp_path / "mixed"
    directory.mkdir()
    for name, size in {"a.png": FRAME_SIZE, "b.png": (64, 48)}.items():
        Image.new("RGB", size, "gray").save(directory / name)
    downloads = []
    tab.page.on("download", lambda download: downloads.append(download))
    tab.open_paths(directory, method="average")
    for expected_text in ("Only one frame can be used", "b.png cannot be used: it is 64x48 color"):
        expect(tab["burst-warnings"]).to_contain_text(expected_text)
    expect(tab["film-strip"].locator("[data-status=unused]")).to_contain_text("64x48")
    tab["export-open"].click()
    expect(tab["export-notes"]).to_contain_text("Only one frame can be used")
    with tab.hold_jobs("export"):
        tab["export-start"].click()
        tab["export-close"].click()
    expect(tab["export-verdict-name"]).to_be_visible()
    expect(tab["export-verdict-name"]).to_have_text("One frame only")
    expect(tab["export-warnings"]).to_contain_text("b.png: it is 64x48 color")
    expect(tab["export-outcome"]).to_contain_text("Nothing was merged")
    assert tab.download_file("export-image")[0] == "mixed-x4.png"
    assert len(downloads) == 1


def test_reopened_dialog_describes_the_current_selection(tab, video_path):
    tab.open_paths(video_path, method="average")
    tab.set_reference(3)
    tab["film-strip"].get_by_text("6", exact=True).click()
    tab.draw_box(10, 20, 40, 24)
    tab.wait_for_result("--roi=10,20,40,24")
    tab["export-open"].click()
    expect(tab["export-frame"]).to_have_text("Frame 3 · 0:00.10, from frames 0 to 7, without 6")
    tab.download_file("export-start")
    expect(tab["export-verdict"]).to_have_text(tab["verdict"].text_content())
    tab["export-close"].click()
    tab["export-open"].click()
    expect(tab["export-image"]).to_be_visible()

    tab["export-close"].click()
    tab.draw_box(30, 30, 20, 16)
    tab["frame-slider"].fill("5")
    tab["export-open"].click()
    expect(tab["region-size"]).to_have_text("80×64")  # noqa: RUF001
    expect(tab["export-result"]).to_be_hidden()
    expect(tab["export-notes"]).to_contain_text("You are viewing frame 5")
    tab["export-full"].check()
    tab["export-close"].click()
    with tab.hold_jobs("plan"):
        tab["set-reference"].click()
        tab["export-open"].click()
        expect(tab["export-start"]).to_be_disabled()
    expect(tab["export-frame"]).to_contain_text("Frame 5")
    expect(tab["export-start"]).to_be_enabled()
    expect(tab["export-full"]).to_be_checked()


def test_repeated_enter_or_click_starts_one_export_and_cancel_says_so(tab, video_path):
    tab.open_paths(video_path, method="average")
    tab["scale"].select_option("1")
    job_names = tab.record_jobs()
    tab["export-open"].click()
    with tab.hold_jobs("export"):
        tab["export-start"].dblclick()
        expect(tab["export-status"]).to_be_visible()
        tab["export-cancel"].press("Enter")
        expect(tab["export-message"]).to_have_text("The export was canceled.")
        expect(tab["export-start"]).to_be_focused()
    with tab.page.expect_download(), tab.hold_jobs("export"):
        for _ in range(2):
            tab.page.keyboard.press("Enter")
        expect(tab["export-status"]).to_be_visible()
    assert job_names.count("export") == 2


def test_bit_depth_follows_the_format_and_reaches_the_file(tab, video_path, run_displayed_command):
    tab.open_paths(video_path, method="average")
    tab.draw_box(10, 20, 24, 16)
    tab.wait_for_result()
    tab["export-open"].click()
    tab["export-format"].select_option("tif")
    for bit_depth, expected_dtype in {"16": "uint16", "32": "float32"}.items():
        tab["export-depth"].select_option(bit_depth)
        _, content = tab.download_file("export-start")
        assert tifffile.imread(io.BytesIO(content)).dtype == expected_dtype
    assert content == run_displayed_command(tab["export-command"].text_content(), video_path.parent)
    tab["export-format"].select_option("jpg")
    expect(tab["export-depth"].locator("option")).to_have_text(["Automatic", "8 bits"])
    expect(tab["export-depth"]).to_have_value("")


def test_report_names_the_box_and_prints_whole_tables(tab, tmp_path):
    directory = tmp_path / "long"
    directory.mkdir()
    Image.new("RGB", FRAME_SIZE, "gray").save(directory / "a.png")
    for file_index in range(40):
        (directory / f"{'long_name_' * 8}{file_index}.png").write_bytes(b"corrupt")
    tab.open_paths(directory, method="average")
    tab.draw_box(10, 20, 40, 24)
    tab["export-open"].click()
    tab["export-start"].click()
    report = tab.page.context.new_page()
    report.set_viewport_size({"width": PRINTABLE_WIDTH, "height": 1000})
    report.set_content(tab.download_file("export-html")[1].decode())
    expect(report.locator("figcaption").first).to_contain_text("The reference's 40x24 pixels at 10,20.")

    def count_clipped_elements():
        script = """(elements) => elements.filter(
            (each) => each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight).length"""
        return report.locator(".scroll, pre").evaluate_all(script)

    assert count_clipped_elements() > 0
    report.emulate_media(media="print")
    assert count_clipped_elements() == 0
    assert report.evaluate("document.documentElement.scrollWidth") == PRINTABLE_WIDTH
