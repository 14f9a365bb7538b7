"""HTTP routes: the JSON API and the static files. All paths are relative to the access token."""

import mimetypes
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Query, Request
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.staticfiles import StaticFiles

from burstsharp import InputError
from burstsharp.report.images import encode_image
from burstsharp.report.text import escape_control_characters
from burstsharp.web import export, handlers, opening
from burstsharp.web.jobs import JobRunner, JsonObject
from burstsharp.web.schemas import CreateSessionRequest, ExportRequest, PlanRequest, ResolveRequest
from burstsharp.web.session import NotFoundError, Session, validate_file_name
from burstsharp.web.session_store import SessionStore, TooLargeError

_MAX_PREVIEW_SIDE_LENGTH = 2048  # Pixels; chosen. static/tiled-image.js has the same limit.


def create_app(store: SessionStore, runner: JobRunner, input_paths: Sequence[Path]) -> FastAPI:
    """Create the application, without access control.

    Args:
        store: Holds the sessions.
        runner: Runs the long requests.
        input_paths: The burst for sessions of source type "command-line". May be empty.
    """
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        # Otherwise requests and error messages reach any OpenTelemetry exporter set in the environment.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for error_type in (InputError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error_type, _build_error_response)

    async def activate_session(session_id: str) -> Session:
        """Return the request's session. This is a coroutine so that the store is used on the event loop."""
        return store.activate_session(session_id)

    ActiveSession = Annotated[Session, Depends(activate_session)]  # noqa: N806
    ContentLength = Annotated[int, Header(alias="content-length")]  # noqa: N806

    @app.get("/api/config")
    async def get_config() -> JsonObject:
        """Return the page's startup configuration."""
        return opening.get_config(input_paths, store)

    @app.post("/api/sessions")
    async def create_session(request: CreateSessionRequest) -> JsonObject:
        """Create a session and return its ID."""
        session = store.create_session()
        session.is_demo = request.source_type == "demo"
        session.sources = input_paths if request.source_type == "command-line" else ()
        if request.directory_name is not None:
            session.begin_directory_upload(request.directory_name)
        return {"id": session.id}

    @app.post("/api/sessions/{session_id}/attachments")
    async def attach_page(session: ActiveSession) -> JsonObject:
        """Keep a session for one more page, and return the attachment's ID."""
        return {"id": store.attach_page(session)}

    @app.delete("/api/sessions/{session_id}/attachments/{attachment_id}", status_code=204)
    async def detach_page(session_id: str, attachment_id: str, may_return: bool) -> None:
        """End a page's attachment. The session and its files are deleted after the last one."""
        store.detach_page(session_id, attachment_id, may_return=may_return)

    @app.put("/api/sessions/{session_id}/frames")
    async def upload_frame(
        session: ActiveSession, name: str, size_bytes: ContentLength, request: Request
    ) -> JsonObject:
        """Store the request body as one of the burst's input files."""
        await store.save_upload(session, session.get_upload_path(name), size_bytes, request.stream())
        return {}

    @app.put("/api/sessions/{session_id}/auxiliary-files")
    async def upload_auxiliary_file(
        session: ActiveSession, name: str, size_bytes: ContentLength, request: Request
    ) -> JsonObject:
        """Store the request body as a mask, PSF or other auxiliary file, and return its ID."""
        path = session.create_subdirectory() / validate_file_name(name)
        await store.save_upload(session, path, size_bytes, request.stream())
        return {"id": session.register_auxiliary_file(path)}

    @app.post("/api/sessions/{session_id}/open")
    async def open_session_burst(session: ActiveSession) -> Response:
        """Stream a job that opens the burst and returns its metadata."""
        job = partial(opening.open_session_burst, session)
        return runner.stream_job("read", job, session.format_error)

    @app.post("/api/sessions/{session_id}/plan")
    async def plan_frames(session: ActiveSession, request: PlanRequest) -> Response:
        """Stream a job that selects the reference frame and the frame range."""
        job = partial(opening.plan_frames, session, request)
        return runner.stream_job("read", job, session.format_error)

    @app.post("/api/sessions/{session_id}/preload")
    async def preload_frames(session: ActiveSession, request: PlanRequest) -> Response:
        """Stream a job that decodes the selected frames into the cache."""
        job = partial(opening.preload_frames, session, request)
        return runner.stream_job("read", job, session.format_error)

    @app.post("/api/sessions/{session_id}/draft")
    async def resolve_draft(session: ActiveSession, request: ResolveRequest) -> Response:
        """Stream a job that computes a fast preview of a region."""
        job = partial(handlers.resolve_draft, session, request)
        return runner.stream_job("resolve", job, session.format_error)

    @app.post("/api/sessions/{session_id}/resolve")
    async def resolve_region(session: ActiveSession, request: ResolveRequest) -> Response:
        """Stream a job that reconstructs a region for display."""
        job = partial(handlers.resolve_region, session, request)
        return runner.stream_job("resolve", job, session.format_error)

    @app.post("/api/sessions/{session_id}/render")
    async def render_region(session: ActiveSession, request: ResolveRequest) -> Response:
        """Stream a job that renders the cached result again, or else reconstructs the region."""
        job = partial(handlers.render_region, session, request)
        return runner.stream_job("resolve", job, session.format_error)

    @app.post("/api/sessions/{session_id}/export")
    async def export_result(session: ActiveSession, request: ExportRequest) -> Response:
        """Stream a job that writes a result and its reports for download."""
        job = partial(export.export_result, session, request)
        return runner.stream_job("export", job, session.format_error)

    @app.get("/api/sessions/{session_id}/frames/{frame_index}")
    def get_frame_preview(
        session: ActiveSession,
        frame_index: int,
        shrink: Annotated[int, Query(ge=1)],
        box: Annotated[list[int] | None, Query(min_length=4, max_length=4)] = None,
    ) -> Response:
        """Return a frame, or its (x, y, width, height) `box`, downsampled by `shrink`, as PNG or JPEG."""
        if max(box[2:] if box else session.burst.facts.size) > _MAX_PREVIEW_SIDE_LENGTH * shrink:
            raise TooLargeError(
                f"A preview is limited to {_MAX_PREVIEW_SIDE_LENGTH} pixels per side; request it in tiles"
            )
        try:
            rgb = session.burst.preview(frame_index, box, shrink)
        except InputError as error:
            raise InputError(session.format_error(error)) from None
        content, media_type = encode_image(rgb)
        return Response(content, media_type=media_type)

    @app.get("/api/sessions/{session_id}/downloads/{download_id}")
    async def download_file(session: ActiveSession, download_id: str) -> Response:
        """Return a file that the session has registered for download."""
        if (path := session.downloads.get(download_id)) is None:
            raise NotFoundError("This file was replaced by a newer export; export it again")
        return FileResponse(path, filename=path.name)

    # The Windows registry can map .js to text/plain, which browsers refuse to run as a module.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app


async def _build_error_response(_request: Request, error: Exception) -> Response:
    """Return `{"error": message}` with status 404 for `NotFoundError`, 413 for `TooLargeError`, else 400."""
    message = str(error)
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"][1:]))
        message = f"{field_path or 'The request'}: {first_error['msg']}"
    status = 404 if isinstance(error, NotFoundError) else 413 if isinstance(error, TooLargeError) else 400
    return JSONResponse({"error": escape_control_characters(message)}, status)
