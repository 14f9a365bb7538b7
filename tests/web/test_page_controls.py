"""The page's warnings, frame range, settings and Cancel button, in Chromium."""

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from web.clients import FRAME_SIZE, read_option, write_uniform_burst

from burstsharp.methods.registry import METHODS
from burstsharp.web.descriptions import METHOD_DESCRIPTIONS

pytestmark = pytest.mark.slow


def write_noise_video(path, *, kept_fraction=1.0):
    """Write 40 frames of noise with the index first, keep `kept_fraction` of the bytes, and return `path`."""
    frames = np.random.default_rng(0).integers(0, 256, (40, *FRAME_SIZE[::-1], 3), np.uint8)
    with av.open(path, "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        stream = container.add_stream("libx264", rate=30, options={"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    return path


def get_strip_indices(tab):
    return tab["film-strip"].locator("b")


def type_into(tab, element_id, text):
    tab[element_id].fill(text)
    tab[element_id].press("Enter")


def test_faults_are_reported_on_opening_in_the_words_of_the_page(tab, tmp_path):
    Image.new("RGB", FRAME_SIZE, "gray").save(tmp_path / "one.png")
    tab.open_paths(tmp_path / "one.png", method="average")
    expect(tab["burst-warnings"]).to_contain_text("There is only one frame, so nothing can be merged")
    tab.click_frame(40, 40)
    expect(tab["after-label"]).to_have_text("Not merged")
    expect(tab["halves-toggle"]).to_be_disabled()
    tab["burst-warnings-close"].click()
    for name in ("cut.mkv", "cut.mp4"):
        tab.open_paths(write_noise_video(tmp_path / name, kept_fraction=0.3))
        expect(tab["burst-warnings"]).to_be_visible()
        expect(tab["burst-warnings"]).to_contain_text("The video is truncated")
    caption = tab["film-strip"].locator("[data-status=unused] span").last
    expect(caption).to_have_text("Not used: the video is damaged or truncated at this frame")
    for name in ("whole.mkv", "whole.mp4"):
        tab.open_paths(write_noise_video(tmp_path / name))
        expect(tab["burst-warnings"]).to_be_hidden()


def test_long_reasons_in_the_strip_are_not_cut_off(tab, tmp_path):
    directory = write_uniform_burst(tmp_path / "gray", "gray")
    (directory / "2.png").write_bytes(b"corrupt")
    Image.new("L", (640, 480)).save(directory / "3.png")
    tab.open_paths(directory)
    captions = tab["film-strip"].locator("[data-status=unused] span")
    expect(captions).to_have_count(2)
    script = "(node) => [node.scrollWidth - node.clientWidth, node.scrollHeight - node.clientHeight]"
    assert [caption.evaluate(script) for caption in captions.all()] == [[0, 0], [0, 0]]
    assert tab["film-strip"].evaluate(script) == [0, 0]
    last_cell = tab["film-strip"].locator("button").last
    expected_x = last_cell.bounding_box()["x"]
    tab["film-strip"].get_by_text("2", exact=True).click()
    expect(captions).to_have_count(1)
    assert last_cell.bounding_box()["x"] == expected_x


def test_typed_range_survives_a_plan_that_arrives_meanwhile(tab, tmp_path):
    keyboard = tab.page.keyboard
    tab.open_paths(write_noise_video(tmp_path / "noise.mp4"))
    tab.set_reference(22)
    # The plan arrives between the two digits of the last frame.
    with tab.hold_jobs("plan") as routes:
        tab["range-first"].fill("20")
        keyboard.press("Tab")
        keyboard.type("2")
        tab.wait_until(lambda: routes)
    expect(get_strip_indices(tab)).to_have_count(20)
    keyboard.type("5\n")
    expect(get_strip_indices(tab)).to_have_text([str(index) for index in range(20, 26)])
    # No plan arrives until both numbers are typed.
    with tab.hold_jobs("plan"):
        tab["range-first"].fill("21")
        for key in ("Tab", "2", "3", "Tab"):
            keyboard.press(key)
    expect(get_strip_indices(tab)).to_have_text(["21", "22", "23"])


def test_step_does_not_change_the_first_frame(tab, video_path):
    tab.open_paths(video_path)
    tab.set_reference(5)
    type_into(tab, "range-step", "3")
    expect(get_strip_indices(tab)).to_have_text(["2", "5"])
    expect(tab["range-first"]).to_have_value("0")
    expect(tab["range-note"]).to_contain_text("Starts at 2")
    type_into(tab, "range-step", "1")
    expect(get_strip_indices(tab)).to_have_count(8)
    tab["auto-range"].press("Enter")
    expect(tab["auto-range"]).to_be_disabled()
    expect(tab["auto-range"]).to_be_focused()


def test_box_follows_its_subject_or_is_unselected_when_the_range_moves_the_reference(tab, approach_path):
    tab.open_paths(approach_path, method="average")
    tab.set_reference(0)
    type_into(tab, "range-last", "4")
    tab.draw_box(20, 20, 40, 30)
    tab.wait_for_result("--roi=20,20,40,30", "--frames=0:5:1")
    type_into(tab, "range-first", "4")
    tab.wait_for_result("--reference=4")
    assert read_option(tab["command"].text_content(), "roi") == pytest.approx([24, 24, 48, 36], abs=1)
    expect(tab["alert-text"]).to_have_text("Frame 4 is now the reference. The box has followed its subject.")
    # No result has registered frame 5.
    type_into(tab, "range-first", "5")
    expect(tab["alert-text"]).to_contain_text(
        "Frame 5 is now the reference, but the box was drawn on frame 4"
    )
    expect(tab["result"]).to_have_attribute("data-state", "empty")
    tab["frame-canvas"].press("Enter")
    tab.wait_for_result("--reference=5")


def test_more_settings_are_counted_checked_in_view_and_reset_for_the_next_burst(tab, video_path, tmp_path):
    tab.open_paths(video_path, method="average")
    tab["more-open"].click()
    type_into(tab, "psf-size", "5")
    expect(tab["alert-text"]).to_have_text("PSF width: enter 0.1 to 4 pixels, or clear the field.")
    tab["alert-text"].click(trial=True)  # It fails if another element covers the text.
    tab["psf-shape"].select_option("disk")
    expect(tab["psf-size"]).to_have_attribute("max", "8")
    expect(tab["alert"]).to_be_hidden()
    type_into(tab, "keep-count", "0")
    expect(tab["more-settings"]).to_contain_text("Frames to keep: enter a whole number")
    tab.page.keyboard.press("Escape")
    expect(tab["alert"]).to_be_visible()
    expect(tab["more-count"]).to_have_text("3")

    tab.open_paths(write_uniform_burst(tmp_path / "gray", "gray"))
    expect(tab["more-count"]).to_be_hidden()
    tab.click_frame(40, 40)
    tab.wait_for_result("./gray", "--method=average", "--psf=auto")
    expect(tab["command"]).not_to_contain_text("--keep")

    tab["method-help-open"].click()
    expect(tab["method-list"].locator("dt")).to_have_text(list(METHODS))
    expect(tab["method-list"].locator("[aria-current=true] + dd")).to_have_text(
        METHOD_DESCRIPTIONS["average"]
    )
    expect(tab["method-list"]).to_be_visible()


def test_cancel_keeps_the_first_look_labeled_and_keeps_the_focus(tab, tmp_path):
    tab.open_paths(write_uniform_burst(tmp_path / "gray", "gray"))
    with tab.hold_jobs("resolve") as routes:
        tab.draw_box(20, 20, 16, 16)
        tab.wait_until(lambda: routes)
        tab["solve-cancel"].press("Enter")
        expect(tab["stopped-text"]).to_contain_text("Stopped at the first look")
        expect(tab["after-label"]).to_be_visible()
        expect(tab["after-label"]).to_have_text("First look")
        expect(tab["solve-retry"]).to_be_focused()
        with tab.hold_jobs("draft") as routes:
            tab.page.keyboard.press("Enter")
            tab.wait_until(lambda: routes)
            expect(tab["result"]).to_be_focused()
            tab["solve-cancel"].click()
            expect(tab["stopped-text"]).to_have_text("Not merged.")
            expect(tab["after-label"]).to_be_hidden()
