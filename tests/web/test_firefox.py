"""The page's main path in Firefox."""

import shutil

import pytest
from web.clients import read_option, wait_until
from web.firefox import launch_firefox

pytestmark = pytest.mark.slow
_FIREFOX_EXECUTABLES = ("firefox-esr", "firefox")
# The number of distinct values in the middle row of a canvas.
COUNT_LEVELS_SCRIPT = """new Promise(requestAnimationFrame).then(() => {{
    const canvas = document.getElementById("{}");
    return new Set(canvas.getContext("2d").getImageData(0, canvas.height / 2, canvas.width, 1).data).size;
}})"""


@pytest.fixture
def firefox(tmp_path):
    executable = next(filter(None, map(shutil.which, _FIREFOX_EXECUTABLES)), None)
    if executable is None:
        pytest.skip(f"requires Firefox: none of {', '.join(_FIREFOX_EXECUTABLES)} is on the PATH")
    (tmp_path / "downloads").mkdir()
    with launch_firefox(executable, tmp_path / "profile", tmp_path / "downloads") as tab:
        yield tab


def test_open_resolve_adjust_reload_and_export(firefox, server, video_path, tmp_path, run_displayed_command):
    firefox.send_tab_command("browsingContext.navigate", url=server.url, wait="complete")
    firefox.wait_for_selector("body[data-view=welcome]")
    firefox.send_tab_command(
        "input.setFiles", element=firefox.locate_element("file-input"), files=[str(video_path)]
    )
    firefox.wait_for_selector("#film-strip img[src]")
    firefox.press_mouse("frame-canvas", (-70, -50), (70, 50))
    firefox.wait_for_selector("#result[data-state=done]")
    x, y, width, height = read_option(firefox.read_text("command"), "roi")
    assert (x + width / 2, y + height / 2) == pytest.approx((48, 36), abs=1)
    assert firefox.read_text("after-label") == "Merged"
    firefox.press_mouse("sharpness")
    wait_until(lambda: "--sharpness=2" in firefox.read_text("command"))
    expected_command = firefox.read_text("command")

    firefox.send_tab_command("browsingContext.reload", wait="complete")
    firefox.wait_for_selector("#result[data-state=done]")
    assert firefox.read_text("command") == expected_command
    for canvas_id in ("frame-canvas", "comparison-canvas"):
        wait_until(lambda name=canvas_id: firefox.evaluate_script(COUNT_LEVELS_SCRIPT.format(name)) > 20)

    firefox.press_mouse("export-open")
    firefox.press_mouse("export-start")
    firefox.wait_for_selector("#export-result:not([hidden])")
    expected_content = run_displayed_command(firefox.read_text("export-command"), video_path.parent)
    download_path = tmp_path / "downloads" / firefox.read_text("export-image")
    wait_until(lambda: download_path.exists() and download_path.stat().st_size)
    assert download_path.read_bytes() == expected_content

    server.store.retention_seconds = 0
    firefox.send_tab_command("browsingContext.navigate", url="about:blank", wait="complete")
    wait_until(lambda: not server.store.sessions)
    assert firefox.errors == []
