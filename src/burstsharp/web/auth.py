"""ASGI middleware for access control and security headers."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_HOST_HEADER_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")
_TOKEN_BYTES = 16  # 128 random bits.
_MAX_JSON_BODY_BYTES = 1 << 20  # Chosen. Uploads (PUT) are limited by `SessionStore` instead.
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; object-src 'none'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # The browser's disk cache would outlive the temporary directory.
}


class AuthMiddleware:
    """Checks the host, origin, token and body length of each request, and adds security headers.

    The token is the first path segment. A cookie is unsuitable: browsers send it to every port of a host.

    Attributes:
        token: The secret that grants access.
        one_time_token: A secret whose first use redirects to the URL with `token`.
    """

    def __init__(self, app: ASGIApp, host: str) -> None:
        """Wrap `app`, allowing `host` in addition to the loopback names and the server's IP address."""
        self.token = secrets.token_hex(_TOKEN_BYTES)
        self.one_time_token = secrets.token_hex(_TOKEN_BYTES)
        self._is_one_time_token_used = False
        self._app = app
        self._allowed_hosts = {*_LOOPBACK_HOSTS, host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Reject or redirect the request, or pass it to the wrapped app with the token as its root path."""

        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        handler = (
            self._check_host_and_origin(scope)
            or self._check_token(scope)
            or _check_body_length(scope)
            or self._app
        )
        await handler({**scope, "root_path": f"/{self.token}"}, receive, send_with_security_headers)

    def _check_host_and_origin(self, scope: Scope) -> Response | None:
        """Return a 403 response if `Host` is not allowed or `Origin` differs from it, otherwise None."""
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        match = _HOST_HEADER_PATTERN.fullmatch(host)
        # Accepting other host names would permit DNS rebinding.
        if not match or (match["ipv6"] or match["name"]) not in {*self._allowed_hosts, scope["server"][0]}:
            return PlainTextResponse("burstsharp does not accept requests for this host name.", 403)
        if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
            return PlainTextResponse("burstsharp accepts requests only from its own page.", 403)
        return None

    def _check_token(self, scope: Scope) -> Response | None:
        """Return None if the path starts with `/token/`, otherwise a redirect or a 403 response.

        The token without a trailing slash, and the first use of the one-time token, redirect to the page.
        """
        first_segment, slash, _ = scope["path"].removeprefix("/").partition("/")
        if not self._is_one_time_token_used and _is_same_token(first_segment, self.one_time_token):
            self._is_one_time_token_used = True
            return RedirectResponse(f"/{self.token}/")
        if not _is_same_token(first_segment, self.token):
            return PlainTextResponse("Open the whole address that 'burstsharp serve' printed.", 403)
        return None if slash else RedirectResponse(f"/{self.token}/")


def _check_body_length(scope: Scope) -> Response | None:
    """Return a 411 response for a chunked body, 413 for a non-PUT body over 1 MiB, otherwise None."""
    headers = Headers(scope=scope)
    # The HTTP server enforces Content-Length, so an oversized body can be rejected before it is read.
    if "transfer-encoding" in headers:
        return JSONResponse({"error": "The request must have a Content-Length header."}, 411)
    if scope["method"] != "PUT" and int(headers.get("content-length", 0)) > _MAX_JSON_BODY_BYTES:
        return JSONResponse({"error": f"The request body exceeds {_MAX_JSON_BODY_BYTES} bytes."}, 413)
    return None


def _is_same_token(candidate: str, token: str) -> bool:
    """Compare `candidate` with `token` in constant time."""
    return secrets.compare_digest(candidate.encode(errors="replace"), token.encode())
