"""The page's measurements, best view, rectification, sliders and merge mode, in Chromium."""

import pytest
from playwright.sync_api import expect
from web.clients import read_option

from burstsharp import OpenedBurst
from burstsharp.report.images import render_half_images
from burstsharp.web.descriptions import LIMIT_DESCRIPTIONS

pytestmark = pytest.mark.slow


def get_cached_result(server):
    (session,) = server.store.sessions.values()
    return session.cached_result.result


def test_measurements_halves_and_merge_mode_are_those_of_the_result(tab, server, burst_directory):
    tab.open_paths(burst_directory / "png", method="average")
    tab["more-open"].click()
    tab["merge"].select_option("consensus")
    expect(tab["merge-hint"]).to_contain_text("passers-by")
    tab.page.keyboard.press("Escape")
    tab.draw_box(10, 20, 40, 24)
    tab.wait_for_result("--merge=consensus")
    result = get_cached_result(server)
    expect(tab["resolution"].locator("strong")).to_contain_text(f"{result.resolution_gain:.1f}")
    expect(tab["resolution"]).to_contain_text(LIMIT_DESCRIPTIONS[result.limited_by])
    expect(tab["best-view"]).to_be_hidden()
    expect(tab["halves"]).to_be_hidden()
    tab["halves-toggle"].check()
    expect(tab["halves"]).to_be_visible()
    image_urls = [image.get_attribute("src") for image in tab["halves"].locator("img").all()]
    assert image_urls == render_half_images(result.halves, is_linear=False)


def test_best_view_becomes_the_reference_with_the_box_on_the_same_subject(tab, server, approach_path):
    tab.open_paths(approach_path, method="average")
    tab.set_reference(0)
    tab.draw_box(20, 20, 40, 30)
    tab.wait_for_result("--reference=0")
    best_index = get_cached_result(server).best_view_index
    assert best_index >= 3
    expect(tab["summary"]).to_contain_text(f"The best single view of the region is frame {best_index},")
    tab["best-view"].press("Enter")
    tab.wait_for_result(f"--reference={best_index}")
    expected_box = [value * (1 + best_index / 20) for value in (20, 20, 40, 30)]
    assert read_option(tab["command"].text_content(), "roi") == pytest.approx(expected_box, abs=1)
    expect(tab["frame-label"]).to_contain_text(f"Frame {best_index}")
    expect(tab["best-view"]).to_be_focused()


def test_dragged_corners_are_rectified(tab, video_path, run_displayed_command):
    def read_corners():
        return read_option(tab["command"].text_content(), "rectify")

    tab.open_paths(video_path, method="average")
    tab["tool-rectify"].click()
    tab.draw_box(20, 20, 40, 24)
    tab.wait_for_result("--roi=20,20,40,24")
    moves = {(20, 20): (16, 14), (60, 20): (62, 22), (60, 44): (58, 42), (20, 44): (18, 50)}
    with tab.hold_jobs("resolve"):
        for start, end in moves.items():
            tab.drag_mouse(tab.map_to_page(*start), tab.map_to_page(*end))
        tab["aspect"].fill("2:1")
        tab["aspect"].press("Enter")
    tab.wait_for_result("--rectify", "--aspect=2")
    # The server centers pixel j on position j.
    assert read_corners() == pytest.approx([value - 0.5 for end in moves.values() for value in end], abs=0.25)
    tab["export-open"].click()
    file_name, content = tab.download_file("export-start")
    assert "-rectified-" in file_name
    assert content == run_displayed_command(tab["export-command"].text_content(), video_path.parent)

    previous_command, previous_corners = tab["command"].text_content(), read_corners()
    tab.page.reload()
    tab.wait_for_result(previous_command)
    for key in ("ArrowRight", "Enter"):
        tab.page.get_by_label("Top right corner").press(key)
    expect(tab["command"]).not_to_have_text(previous_command)
    assert [new > old for new, old in zip(read_corners(), previous_corners, strict=True)] == [
        0,
        0,
        1,
        0,
        0,
        0,
        0,
        0,
    ]
    tab.drag_mouse(tab.map_to_page(16, 14), tab.map_to_page(46, 37))
    expect(tab["alert-text"]).to_contain_text(
        "Rectify: the outline crosses itself or is concave; drag each corner"
    )
    tab["tool-rectify"].click()
    tab.wait_for_result("--roi=")
    expect(tab["corner-handles"]).to_be_hidden()


def test_sliders_render_without_a_solve_and_reach_the_export(
    tab, video_path, monkeypatch, run_displayed_command
):
    def read_pixel_row():
        return [tab.read_pixel("comparison-canvas", column / 20) for column in range(11, 17)]

    tab.open_paths(video_path, method="draft")
    tab.draw_box(10, 20, 32, 24)
    tab.wait_for_result()
    original_row, job_names = read_pixel_row(), tab.record_jobs()
    with monkeypatch.context() as patch:
        patch.delattr(OpenedBurst, "resolve")
        with tab.hold_jobs("render") as routes:
            for value in ("1.5", "2", "2.5"):
                tab["sharpness"].fill(value)
            tab["denoise"].fill("0")
            tab.wait_until(lambda: routes)
        tab.wait_for_result("--sharpness=2.5", "--denoise=0")
        assert job_names == ["render", "render"]
        assert read_pixel_row() != original_row
        tab["export-open"].click()
        expect(tab["export-settings"]).to_contain_text("Sharpness 2.5 · Denoise 0")
        _, content = tab.download_file("export-start")
    assert content == run_displayed_command(tab["export-command"].text_content(), video_path.parent)
    tab["export-close"].click()
    tab["reset-sliders"].click()
    tab.wait_until(lambda: read_pixel_row() == original_row)
