"""What the page keeps across a reload, Back and Forward, and when the server deletes a burst."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from web.clients import FRAME_SIZE, wait_until, write_uniform_burst

from burstsharp import OpenedBurst

pytestmark = pytest.mark.slow


def list_uploads(server):
    return list(server.store.directory.rglob("*.png"))


def test_reload_and_history_restore_the_work_without_a_solve(tab, server, video_path, tmp_path, monkeypatch):
    Image.fromarray(np.tri(*FRAME_SIZE[::-1], -60, bool)).save(tmp_path / "mask.png")
    tab.open_paths(video_path, method="average")
    tab.set_reference(3)
    tab["range-first"].fill("1")
    tab["range-first"].press("Enter")
    tab["film-strip"].get_by_text("6", exact=True).click()
    tab["mask-input"].set_input_files(tmp_path / "mask.png")
    expect(tab["more-count"]).to_have_text("1")
    tab.draw_box(10, 20, 40, 24)
    tab.wait_for_result("--roi=10,20,40,24", "--frames=1:8:1", "--exclude=6", "--mask=mask.png")
    tab["sharpness"].fill("2")
    tab.wait_for_result("--sharpness=2")
    tab["frame-slider"].fill("5")
    tab["export-open"].click()
    tab["export-format"].select_option("tif")
    exported_file = tab.download_file("export-start")
    expected_command, expected_pixel = tab["command"].text_content(), tab.read_pixel("comparison-canvas", 0.7)
    (session,) = server.store.sessions.values()
    monkeypatch.delattr(OpenedBurst, "resolve")

    def leave_and_go_back():
        tab.page.goto(f"{server.url}icon.svg")
        tab.wait_until(lambda: not session.attachment_ids)
        tab.page.go_back()

    def go_back_and_forward():
        tab.page.go_back()
        tab.page.go_forward()

    for navigate in (tab.page.reload, leave_and_go_back, go_back_and_forward):
        navigate()
        tab.wait_for_result(expected_command)
        assert tab.read_pixel("comparison-canvas", 0.7) == expected_pixel
        expect(tab["film-strip"].locator("[data-status=excluded] b")).to_have_text("6")
        expect(tab["frame-label"]).to_contain_text("Frame 5")
        expect(tab["range-first"]).to_have_value("1")
        expect(tab["auto-range"]).to_be_enabled()
        expect(tab["choose-mask"]).to_have_text("mask.png")
    tab["export-open"].click()
    assert tab.download_file("export-image") == exported_file
    assert list(server.store.sessions.values()) == [session]


def test_uploads_are_deleted_after_the_stated_time_and_the_page_says_so(tab, server, tmp_path):
    expect(tab["open-prompt"]).to_contain_text(
        f"{server.store.retention_seconds / 60:g} minutes after you leave"
    )
    tab.open_paths(write_uniform_burst(tmp_path / "gray", "gray"))
    assert list_uploads(server)
    server.store.retention_seconds = 0
    tab.page.goto(f"{server.url}icon.svg")
    tab.wait_until(lambda: not list_uploads(server))
    tab.page.go_back()
    expect(tab["alert-text"]).to_contain_text("gray and your work on it could not be restored")
    expect(tab["choose-files"]).to_be_visible()


def test_session_outlives_all_but_its_last_attachment(server, api):
    def attach_page():
        return f"{session_url}/attachments/{api.http.post(f'{session_url}/attachments').json()['id']}"

    server.store.retention_seconds = 0
    session_url = api.create_session()
    api.upload_file(session_url, "a.png", b"data")
    first_url, second_url = attach_page(), attach_page()
    for may_return in (False, True):
        api.http.delete(first_url, params={"may_return": may_return}).raise_for_status()
    assert api.upload_file(session_url, "b.png", b"data").status_code == 200
    api.http.delete(second_url, params={"may_return": True})
    wait_until(lambda: not list_uploads(server))


def test_returning_page_cancels_the_deletion(server, api):
    session_url = api.create_session()
    attachment_id = api.http.post(f"{session_url}/attachments").json()["id"]
    api.http.delete(f"{session_url}/attachments/{attachment_id}", params={"may_return": True})
    (timer,) = server.store._deletion_timers.values()
    assert not timer.cancelled()
    api.http.post(f"{session_url}/attachments").raise_for_status()
    assert timer.cancelled()
