"""End-to-end tests of the page in Chromium."""

import json
import re
import shlex
import shutil
from threading import Event

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from web.clients import TIMEOUT_SECONDS, write_uniform_burst

from burstsharp import InputError, OpenedBurst
from burstsharp.methods.registry import METHODS
from burstsharp.web import run_server

RED, BLUE = (200, 40, 40), (40, 40, 200)


def test_video_export_matches_the_displayed_command(tab, video_path, run_displayed_command):
    tab.open_paths(video_path)
    assert tab["method"].locator("option").all_text_contents() == list(METHODS)
    tab["frame-slider"].fill("1")
    tab["set-range-first"].click()
    expect(tab["film-strip"].locator("button")).to_have_count(7)
    tab["frame-slider"].fill("4")
    tab["previous-frame"].click()
    expect(tab["frame-label"]).to_have_text("Frame 3 · 0:00.10")
    tab["set-reference"].click()
    expect(tab["film-strip"].locator("[data-status=reference] b")).to_have_text("3")
    tab["film-strip"].get_by_text("6", exact=True).click()
    tab.drag_mouse(tab.map_to_page(10, 20), tab.map_to_page(50, 44))
    tab.wait_for_result("--roi=10,20,40,24", "--reference=3", "--frames=1:8:1", "--exclude=6", "--scale=4")
    expect(tab["usage-summary"]).to_contain_text("6 of 7 frames used")
    expect(tab["verdict-name"]).to_have_text("More detail")

    tab["export-open"].click()
    file_name, content = tab.download_file("export-start")
    command = tab["export-command"].text_content()
    assert file_name == "burst-at-10-20-x4.png"
    assert content == run_displayed_command(command, video_path.parent)
    report = json.loads(tab.download_file("export-json")[1])
    assert [frame["number"] for frame in report["frames"] if not frame["used"]] == [6]
    assert (report["inputs"][0]["path"], report["command"]) == ("burst.mp4", command)
    assert b"burst.mp4[3]" in tab.download_file("export-html")[1]


def test_dng_export_matches_the_displayed_command(tab, burst_directory, run_displayed_command):
    tab.open_paths(burst_directory / "dng")
    expect(tab["burst-metadata"]).to_contain_text("8 RAW frames")
    tab["scale"].select_option("2")
    tab["export-open"].click()
    for extension in ("dng", "bayer.dng"):
        tab["export-format"].select_option(extension)
        file_name, content = tab.download_file("export-start")
        assert file_name == f"dng-x2.{extension}"
        assert content == run_displayed_command(tab["export-command"].text_content(), burst_directory)


def test_popover_settings_apply_to_the_result(tab, burst_directory, tmp_path, run_displayed_command):
    input_directory = shutil.copytree(burst_directory / "png", tmp_path / "inputs/png").parent
    Image.fromarray(np.tri(72, 96, -50, bool)).save(input_directory / "mask.png")
    tab["directory-input"].set_input_files(input_directory / "png")
    tab["method"].select_option("average")
    tab.page.get_by_text("More", exact=True).click()
    tab["psf-size"].fill("0.6")
    tab["keep-count"].fill("3")
    tab["motion"].select_option("shift")
    tab["mask-input"].set_input_files(input_directory / "mask.png")
    expect(tab["choose-mask"]).to_have_text("mask.png")
    tab.page.keyboard.press("Escape")
    tab.click_frame(30, 45)
    tab.wait_for_result(
        "--psf=gaussian:0.6", "--keep=3", "--motion=shift", "--mask=mask.png", "--method=average"
    )
    # The caption has one prefix: the reason's own prefix is removed.
    caption = tab["film-strip"].locator("[data-status=unused] span").first
    expect(caption).to_have_text(re.compile(r"^Not used: [^:]+$"))
    tab["export-open"].click()
    expect(tab["export-format"]).not_to_contain_text("DNG")
    _, content = tab.download_file("export-start")
    assert content == run_displayed_command(tab["command"].text_content(), input_directory)


def test_draft_is_displayed_until_the_result_arrives(tab, tmp_path, monkeypatch):
    original_resolve, release_result = OpenedBurst.resolve, Event()

    def resolve_with_blue_draft(burst, **options):
        result = original_resolve(burst, **options)
        if options["method"] == "draft":
            result.image[:] = result.before[:] = 0, 0, 0.8
        else:
            release_result.wait(TIMEOUT_SECONDS)
        return result

    monkeypatch.setattr(OpenedBurst, "resolve", resolve_with_blue_draft)
    tab.open_paths(write_uniform_burst(tmp_path / "red", RED))
    tab.click_frame(30, 30)
    tab.wait_until(lambda: tab.read_pixel("comparison-canvas", 0.55) == (0, 0, 204))
    expect(tab["solve-stage"]).to_contain_text("First look")
    release_result.set()
    tab.wait_until(lambda: tab.read_pixel("comparison-canvas", 0.55) == RED)


def test_click_shows_reference_crop_and_second_click_cancels_the_solve(tab, tmp_path, stalled_solve):
    tab.open_paths(write_uniform_burst(tmp_path / "red", RED))
    tab.click_frame(30, 30)
    expect(tab["solve-stage"]).to_have_text("Stalling")
    tab.wait_until(lambda: tab.read_pixel("comparison-canvas") == RED)
    assert not stalled_solve.canceled.is_set()
    tab.click_frame(60, 40)
    assert stalled_solve.canceled.wait(TIMEOUT_SECONDS)
    tab.wait_for_result("--roi=32,19,56,42")


def test_export_shows_progress_and_can_be_canceled(tab, burst_directory, stalled_solve):
    tab.open_paths(burst_directory / "png")
    tab["method"].select_option("average")
    tab["export-open"].click()
    tab["export-start"].click()
    expect(tab["export-stage"]).to_have_text("Stalling, 47%")
    tab["export-close"].click()
    tab.drop_paths(burst_directory / "dng")
    expect(tab["alert"]).to_contain_text("An export is under way")
    tab["export-open"].click()
    tab["export-cancel"].click()
    assert stalled_solve.canceled.wait(TIMEOUT_SECONDS)
    assert tab.download_file("export-start")[0] == "png-x4.png"


def test_demo_is_operable_by_keyboard(tab):
    press_key = tab.page.keyboard.press
    for key in ("Tab", "Tab", "Tab", "Enter"):
        press_key(key)
    expect(tab["frame-canvas"]).to_be_focused()
    initial_reference = int(tab["frame-slider"].input_value())
    for key in (".", "ArrowLeft", "Shift+ArrowUp", "Enter"):
        press_key(key)
    tab.wait_for_result(f"--reference={initial_reference + 1}")
    roi_match = re.search(r"--roi=(\d+),(\d+),(\d+),(\d+)", tab["command"].text_content())
    x, y, width, height = map(int, roi_match.groups())
    # The default box is (52, 39, 56, 42). The keys moved it left and reduced its height.
    assert (y, width) == (39, 56)
    assert x < 52
    assert height < 42

    def read_pixel_row():
        return [tab.read_pixel("comparison-canvas", column / 20, 0.45) for column in range(3, 18)]

    tab["split-slider"].press("Home")
    result_row = read_pixel_row()
    press_key("End")
    reference_row = read_pixel_row()
    tab["coverage-toggle"].press("Space")
    assert result_row != reference_row != read_pixel_row()
    tab["film-strip"].locator("[tabindex='0']").press("ArrowRight")
    press_key("Enter")
    expect(tab["film-strip"].locator("[data-status=excluded] b")).to_have_text(str(initial_reference + 2))
    assert tab["demo-download"].get_attribute("href")


def test_touch_gestures_on_a_mobile_viewport_in_dark_mode(open_tab, burst_directory):
    viewport = {"width": 360, "height": 740}
    tab = open_tab(viewport=viewport, has_touch=True, is_mobile=True, color_scheme="dark")
    tab["file-input"].set_input_files(sorted((burst_directory / "png").glob("*.png")))
    tab["method"].select_option("average")
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(20, 23, 29)")
    tab.send_touch_gesture([(10, 20)], [(30, 30)], [(50, 44)])
    tab.wait_for_result("--roi=10,20,40,24")
    # The pinch doubles the zoom about the center, so a drag of the same length selects half the size.
    tab.send_touch_gesture(*([(48 - radius, 36), (48 + radius, 36)] for radius in (10, 15, 20)))
    tab.send_touch_gesture([(28, 26)], [(40, 40)], [(68, 50)])
    tab.wait_for_result("--roi=38,31,20,12")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == viewport["width"]


def test_only_visible_tiles_of_a_large_frame_are_fetched(tab, tmp_path):
    pixels = np.zeros((3000, 4400), np.uint8)
    pixels[:, ::2] = 200  # Only full-resolution tiles resolve these stripes.
    Image.fromarray(pixels).save(tmp_path / "large.png")
    request_urls = []

    def get_full_resolution_urls():
        return {url for url in request_urls if "shrink=1&" in url}

    tab.page.on("request", lambda request: request_urls.append(request.url))
    tab.open_paths(tmp_path / "large.png")
    tab.wait_until(lambda: tab.read_pixel("frame-canvas") == (100, 100, 100))
    assert not get_full_resolution_urls()
    for _ in range(10):
        tab["frame-canvas"].press("+")
    tab.wait_until(lambda: {tab.read_pixel("frame-canvas", x / 37)[0] for x in range(1, 9)} == {0, 200})
    urls_before_pan = get_full_resolution_urls()
    assert 0 < len(urls_before_pan) <= 16
    tab["tool-pan"].click()
    for _ in range(14):
        tab.drag_mouse((600, 300), (60, 300))
    tab.wait_until(lambda: get_full_resolution_urls() > urls_before_pan)
    expect(tab["result"]).to_have_attribute("data-state", "empty")


def test_errors_are_displayed_and_the_burst_stays_open(tab, server, burst_directory, tmp_path):
    tab.open_paths(burst_directory / "png")
    tab["method"].select_option("average")
    (tmp_path / "corrupt.mp4").write_bytes(b"not a video")
    tab.drop_paths(tmp_path / "corrupt.mp4")
    expect(tab["alert-text"]).to_have_text(re.compile(r"^corrupt\.mp4: "))
    tab["film-strip"].locator("[data-status=reference]").click()
    expect(tab["alert-text"]).to_contain_text("The reference cannot be left out")
    tab.click_frame(40, 40)
    tab.wait_for_result("./png")
    expect(tab["alert"]).to_be_hidden()
    tab.page.get_by_text("More", exact=True).click()
    tab["psf-size"].fill("7")
    tab["psf-size"].blur()
    expect(tab["alert-text"]).to_contain_text("PSF")
    expect(tab["alert-text"]).not_to_contain_text("--")
    tab.wait_until(lambda: len(server.store.sessions) == 1)


def test_option_error_is_displayed_with_its_control_label(tab, tmp_path, monkeypatch):
    def reject_keep_option(burst, **options):
        raise InputError("too many; lower --scale or select a region with --roi", option="keep", value=99)

    monkeypatch.setattr(OpenedBurst, "resolve", reject_keep_option)
    tab.open_paths(write_uniform_burst(tmp_path / "red", RED))
    tab.click_frame(40, 40)
    label = tab.page.locator("label[for=keep-count]").text_content()
    expect(tab["alert-text"]).to_have_text(f"{label}: too many; choose a lower scale, or draw a box.")
    expect(tab["solve-stopped"]).to_be_visible()


def test_oversized_drop_and_stopped_server_are_reported(open_tab, burst_directory):
    with run_server([burst_directory / "video"], max_upload_bytes=1000) as server:
        tab = open_tab(server.url)
        expect(tab["burst-name"]).to_contain_text("burst.mp4")
        tab.drop_paths(burst_directory / "png")
        expect(tab["alert-text"]).to_contain_text("over the upload limit")
    tab.click_frame(40, 40)
    expect(tab["alert-text"]).to_contain_text("burstsharp has stopped")


def test_file_names_are_not_interpreted_as_html_or_shell_syntax(tab, burst_directory, tmp_path):
    name = '<b id=markup>it\'s $(bold) "a"'
    directory = shutil.copytree(burst_directory / "png", tmp_path / "inputs" / name)
    (directory / f"{name}.png").write_bytes(b"corrupt")
    tab.open_paths(directory)
    tab["method"].select_option("average")
    tab.click_frame(40, 40)
    expect(tab["warnings"]).to_contain_text(f"{name}.png: ")
    assert name in tab["film-strip"].locator("[data-status=unused]").get_attribute("title")
    assert shlex.split(tab["command"].text_content())[1] == f"./{name}"
    tab["export-open"].click()
    assert "it's $(bold)" in tab.download_file("export-start")[0]
    expect(tab["export-image"]).to_contain_text(name)
    assert tab["markup"].count() == 0


def test_tabs_have_independent_sessions(open_tab, server, tmp_path):
    tabs_by_color = {RED: open_tab(), BLUE: open_tab()}
    for color, tab in tabs_by_color.items():
        tab.open_paths(write_uniform_burst(tmp_path / str(color[0]) / "same-name", color))
    for tab in tabs_by_color.values():
        tab.click_frame(40, 40)
    for color, tab in tabs_by_color.items():
        tab.wait_for_result()
        assert tab.read_pixel("frame-canvas") == color
        assert tab.read_pixel("comparison-canvas", 0.7) == pytest.approx(color, abs=3)
    server.store.retention_seconds = 0
    tab.page.close()
    tab = tabs_by_color[RED]
    tab.wait_until(lambda: len(server.store.sessions) == 1)
