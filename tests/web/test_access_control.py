"""Authentication, host and origin checks, path validation and session isolation."""

import socket
import stat
from urllib.parse import urlsplit

import httpx
import pytest
from web.clients import ApiClient

from burstsharp.web import run_server


def list_stored_file_names(server):
    return sorted(path.name for path in server.store.directory.rglob("*") if path.is_file())


def get_token(server):
    return urlsplit(server.url).path.strip("/")


def test_every_path_requires_the_token(server, api, video_path):
    session_url, token = api.open_files([video_path]), get_token(server)
    for path in ("", "main.js", "api/config", f"{session_url}/frames/0?shrink=1"):
        assert api.http.get(path).status_code == 200
        for invalid_prefix in ("", token[:-1] + "/", token + "0/", "0" * len(token) + "/", "é/"):
            response = api.http.get(server.url.replace(token + "/", invalid_prefix) + path)
            assert response.status_code == 403
            assert token not in response.text


def test_each_server_has_a_distinct_128_bit_token(server):
    with run_server() as second_server:
        assert get_token(second_server) != get_token(server)
    assert len(get_token(server)) >= 32


def test_one_time_url_redirects_only_once(server, api):
    assert get_token(server) not in server.one_time_url
    assert api.http.get(server.one_time_url, follow_redirects=True).url == server.url
    assert api.http.get(server.one_time_url).status_code == 403


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [
        ("localhost", 200),
        ("[::1]", 200),
        ("other.test", 403),
        ("localhost.other.test", 403),
        ("a@localhost", 403),
    ],
)
def test_host_header_is_validated(server, api, host, expected_status):
    headers = {"Host": f"{host}:{urlsplit(server.url).port}"}
    assert api.http.get("api/config", headers=headers).status_code == expected_status


@pytest.mark.parametrize("origin", ["http://other.test", "null", "http://127.0.0.1:1", "http://127.0.0.1"])
def test_cross_origin_request_is_rejected(server, api, origin):
    def post_with_origin(origin):
        return api.http.post("api/sessions", json={"source_type": "upload"}, headers={"Origin": origin})

    assert post_with_origin(origin).status_code == 403
    assert not server.store.sessions
    assert post_with_origin(f"http://{urlsplit(server.url).netloc}").status_code == 200


def test_server_binds_to_loopback_by_default(monkeypatch):
    listeners, create_server = [], socket.create_server

    def record_listener(*args, **kwargs):
        listeners.append(create_server(*args, **kwargs))
        return listeners[-1]

    monkeypatch.setattr(socket, "create_server", record_listener)
    with run_server() as server:
        assert listeners[0].getsockname()[0] == "127.0.0.1"
        assert server.is_loopback


def test_content_security_policy_forbids_framing_and_external_resources(api):
    policy = api.http.get("").headers["content-security-policy"]
    assert "default-src 'self'" in policy
    assert "frame-ancestors 'none'" in policy


@pytest.mark.parametrize(
    "name", ["../up.png", "{}/absolute.png", "a/b.png", "..\\up.png", "..", "", "a\0", "x" * 300]
)
def test_invalid_file_name_is_rejected(server, api, tmp_path, name):
    session_url, name = api.create_session(), name.format(tmp_path)
    for collection in ("frames", "auxiliary-files"):
        assert api.upload_file(session_url, name, b"data", collection).status_code == 400
    response = api.http.post("api/sessions", json={"source_type": "upload", "directory_name": name})
    assert response.status_code == 400
    assert list_stored_file_names(server) == []
    assert list(tmp_path.iterdir()) == []


def test_no_request_field_accepts_a_path(api, burst_directory, video_path):
    session_url, path = api.open_files([video_path]), str(burst_directory / "png/frame-000.png")
    for name in ("psf", "psf_shape", "psf_size", "mask", "dark", "flat", "model", "gyro", "frames", "source"):
        assert api.http.post(f"{session_url}/resolve", json={name: path}).status_code == 400
    response = api.run_job(session_url, "resolve", auxiliary_file_ids={"mask": path[-60:]})
    assert "not found" in response["error"]
    export_request = {"settings": {}, "format": "/../x.png"}
    assert api.http.post(f"{session_url}/export", json=export_request).status_code == 400
    assert api.http.post("api/sessions", json={"source_type": path}).status_code == 400


@pytest.mark.parametrize("path", ["%2e%2e/auth.py", "..%2fauth.py", "{}/downloads/burst.mp4"])
def test_only_static_files_and_registered_downloads_are_served(api, video_path, path):
    session_url = api.open_files([video_path])
    assert api.http.get(path.format(session_url)).status_code == 404


def test_upload_directory_is_private_and_deleted_on_exit():
    with run_server() as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        api = ApiClient(client)
        api.upload_file(api.create_session(), "a.png", b"data")
        assert list_stored_file_names(server) == ["a.png"]
        assert stat.S_IMODE(server.store.directory.stat().st_mode) == 0o700
    assert not server.store.directory.exists()


def test_duplicate_file_name_does_not_overwrite_the_first_upload(server, api):
    session_url = api.create_session()
    api.upload_file(session_url, "a.png", b"first")
    assert "two files have this name" in api.upload_file(session_url, "a.png", b"second").json()["error"]
    assert next(server.store.directory.rglob("a.png")).read_bytes() == b"first"


def test_download_is_accessible_only_from_its_own_session(api, video_path):
    owner_url, other_url = (api.open_files([video_path]) for _ in range(2))
    settings = {"roi": [8, 8, 16, 16], "method": "average"}
    download_id = api.run_job(owner_url, "export", settings=settings)["result"]["image"]["id"]
    assert api.http.get(f"{owner_url}/downloads/{download_id}").status_code == 200
    assert api.http.get(f"{other_url}/downloads/{download_id}").status_code == 404
