"""Limits on the server's memory and disk use."""

import gc
import socket
import weakref
from urllib.parse import urlsplit

from web.clients import FRAME_SIZE, TIMEOUT_SECONDS, wait_until

from burstsharp.web import handlers
from burstsharp.web.session_store import MAX_CACHED_SESSIONS, MAX_SESSIONS

FRAME_BYTES = FRAME_SIZE[0] * FRAME_SIZE[1] * 3


def send_upload_headers(server, session_url, content_length):
    """Return a socket that has sent the headers of an upload of `big.mp4`, but no body."""
    url = urlsplit(server.url)
    connection = socket.create_connection((url.hostname, url.port), timeout=TIMEOUT_SECONDS)
    request_line = f"PUT {url.path}{session_url}/frames?name=big.mp4 HTTP/1.1"
    headers = f"Host: {url.netloc}\r\nContent-Length: {content_length}"
    connection.sendall(f"{request_line}\r\n{headers}\r\n\r\n".encode())
    return connection


def get_session(server, session_url):
    return server.store.sessions[session_url.split("/")[-1]]


def test_oversized_upload_is_rejected_before_its_body_is_sent(server, api):
    content_length = int(server.store.max_upload_bytes) + 1
    with send_upload_headers(server, api.create_session(), content_length) as connection:
        assert b" 413 " in connection.recv(4096)


def test_upload_is_streamed_to_disk_and_deleted_if_interrupted(server, api):
    def find_uploads():
        return list(server.store.directory.rglob("big.mp4"))

    with send_upload_headers(server, api.create_session(), 4_000_000) as connection:
        connection.sendall(bytes(1_000_000))
        wait_until(lambda: sum(path.stat().st_size for path in find_uploads()) > 900_000)
    wait_until(lambda: not find_uploads())
    assert [session.uploaded_bytes for session in server.store.sessions.values()] == [0]


def test_upload_limit_covers_all_files_and_sessions(server, api):
    server.store.max_upload_bytes = 25_000
    old_url, new_url = api.create_session(), api.create_session()
    statuses = [api.upload_file(old_url, f"{index}.png", bytes(10_000)).status_code for index in range(3)]
    assert statuses == [200, 200, 413]
    assert api.upload_file(new_url, "new.png", bytes(10_000)).status_code == 200
    assert [path.name for path in server.store.directory.rglob("*.png")] == ["new.png"]
    assert "closed to make room" in api.run_job(old_url, "open")["error"]


def test_chunked_body_and_oversized_json_body_are_rejected(api):
    assert api.upload_file(api.create_session(), "a.png", iter([b"in", b"chunks"])).status_code == 411
    assert api.http.post("api/sessions", content=b" " * (2**20 + 1)).status_code == 413


def test_frame_cache_and_session_count_are_bounded(server, api, burst_directory):
    store = server.store
    store.max_cache_bytes = MAX_CACHED_SESSIONS * 5 * FRAME_BYTES
    weak_bursts = []
    for _ in range(MAX_SESSIONS + 4):
        session_url = api.open_files(sorted((burst_directory / "png").glob("*.png")))
        assert "result" in api.run_job(session_url, "preload", reference=0)
        weak_bursts.append(weakref.ref(get_session(server, session_url).opened_burst))
        assert 0 < sum(burst().held_bytes for burst in weak_bursts if burst()) <= store.max_cache_bytes
    gc.collect()
    live_burst_count = sum(burst() is not None for burst in weak_bursts)
    assert live_burst_count == len(list(store.directory.iterdir())) == MAX_SESSIONS


def test_result_is_unchanged_after_cache_eviction(server, api, video_path):
    request = {"roi": [8, 8, 16, 16], "method": "average", "reference": 2}
    session_url = api.open_files([video_path])
    expected_image = api.run_job(session_url, "resolve", **request)["result"]["after"]
    for _ in range(MAX_CACHED_SESSIONS):
        api.open_files([video_path])
    session = get_session(server, session_url)
    assert (session.opened_burst.held_bytes, session.cached_result) == (0, None)
    assert api.run_job(session_url, "resolve", **request)["result"]["after"] == expected_image


def test_only_the_last_two_exports_are_kept(server, api, video_path):
    session_url = api.open_files([video_path])
    settings = {"roi": [8, 8, 16, 16], "method": "average", "reference": 0, "frames": [0, 2, 1]}
    downloads = [api.run_job(session_url, "export", settings=settings)["result"]["image"] for _ in range(3)]
    statuses = [api.http.get(f"{session_url}/downloads/{entry['id']}").status_code for entry in downloads]
    assert statuses == [404, 200, 200]
    assert len(list(server.store.directory.rglob("*.png"))) == 2


def test_result_over_the_display_limit_is_rejected(api, video_path, monkeypatch):
    monkeypatch.setattr(handlers, "MAX_DISPLAY_PIXELS", 100 * 100)
    response = api.run_job(api.open_files([video_path]), "resolve", roi=[0, 0, 64, 48], reference=0)
    assert "128x96 exceeds the display limit" in response["error"]
