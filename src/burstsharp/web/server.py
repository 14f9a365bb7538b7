"""Server lifecycle: the listening socket, the server thread and the temporary directory."""

import ipaddress
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

import uvicorn

from burstsharp import InputError, OpenedBurst
from burstsharp.web.auth import AuthMiddleware
from burstsharp.web.jobs import JobRunner
from burstsharp.web.routes import create_app
from burstsharp.web.session_store import SessionStore

_SHUTDOWN_TIMEOUT_SECONDS = 2  # Chosen.
_MAX_PORT = 65535  # TCP port numbers have 16 bits.


@dataclass(frozen=True)
class RunningServer:
    """The URLs and the state of a running server.

    Attributes:
        url: URL of the page. It contains the access token.
        one_time_url: Redirects to `url` once. The browser is launched with this URL, because other users of
            the machine can read its command line.
        is_loopback: Whether the socket is bound to a loopback address.
        store: The server's sessions.
    """

    url: str
    one_time_url: str
    is_loopback: bool
    store: SessionStore


@contextmanager
def run_server(
    input_paths: Sequence[Path] = (), *, host: str = "127.0.0.1", port: int = 0, max_upload_bytes: float = 8e9
) -> Iterator[RunningServer]:
    """Run the server on a background thread. On exit, stop it and delete all uploads and exports.

    Args:
        input_paths: A burst that each browser tab opens at startup. May be empty.
        host: Host name or IP address to listen on.
        port: TCP port, or 0 for any free port.
        max_upload_bytes: Limit on the uploads of all sessions together.

    Raises:
        InputError: If `input_paths` cannot be opened, or the socket cannot be bound.
    """
    if input_paths:
        OpenedBurst(input_paths)  # Report invalid input in the terminal, before the server starts.
    with (
        _create_listener(host, port) as listener,
        tempfile.TemporaryDirectory(prefix="burstsharp-", ignore_cleanup_errors=True) as directory,
    ):
        bound_host, bound_port = listener.getsockname()[:2]
        bound_address = ipaddress.ip_address(bound_host)
        host_name = socket.gethostname() if bound_address.is_unspecified else host
        store, runner = SessionStore(Path(directory), max_upload_bytes), JobRunner()
        app = AuthMiddleware(create_app(store, runner, input_paths), host_name)
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_level="error", proxy_headers=False, server_header=False
        )
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=([listener],), name="server", daemon=True)
        thread.start()
        url_host = f"[{host_name}]" if ":" in host_name else host_name
        origin = f"http://{url_host}:{bound_port}"
        try:
            with closing(runner):
                yield RunningServer(
                    url=f"{origin}/{app.token}/",
                    one_time_url=f"{origin}/{app.one_time_token}/",
                    is_loopback=bound_address.is_loopback,
                    store=store,
                )
        finally:
            server.should_exit = True
            thread.join(_SHUTDOWN_TIMEOUT_SECONDS)


def _create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on the first address of `host`, or raise `InputError`."""
    if not 0 <= port <= _MAX_PORT:
        raise InputError(
            f"not a valid port; choose one from 0 to {_MAX_PORT}, or omit the option",
            option="port",
            value=port,
        )
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((address[0], port), family=family)
    except (OSError, UnicodeError) as error:
        # `create_server` appends "(while attempting to bind on address ...)", which would repeat the address.
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(
            f"{host}:{port}: cannot listen on this address ({cause}); choose another --port or --host"
        ) from None
    # Accepted sockets inherit this. Otherwise Nagle's algorithm can delay a response's last line by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
