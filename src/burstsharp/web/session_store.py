"""Least-recently-used session store that enforces the memory and disk limits."""

import asyncio
import shutil
from collections import OrderedDict
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from burstsharp import InputError
from burstsharp.pipeline.opened import get_default_cache_bytes
from burstsharp.web.session import NotFoundError, Session, generate_id

MAX_SESSIONS = 16
"""Number of sessions that may exist at once; chosen."""
MAX_CACHED_SESSIONS = 2
"""Number of most recently used sessions that keep decoded frames; chosen. The others decode on demand."""
RETENTION_SECONDS = 300
"""Time for which a session outlives its last page, so that a reload or Back can restore it; chosen."""
_MIN_FILE_BYTES = 4096  # A typical disk block, so that empty files also count against the upload limit.


class TooLargeError(InputError):
    """An upload or a requested preview exceeds its size limit (HTTP 413)."""


class SessionStore:
    """All open sessions. Only the server's event loop calls its methods, so there is no lock.

    Attributes:
        directory: Parent of the sessions' directories.
        max_upload_bytes: Limit on the uploads of all sessions together.
        max_cache_bytes: Limit on the decoded frames of all sessions together.
        retention_seconds: Time after which a session that its last page has left is deleted.
        sessions: Sessions by ID, least recently used first.
    """

    def __init__(self, directory: Path, max_upload_bytes: float) -> None:
        self.directory = directory
        self.max_upload_bytes = max_upload_bytes
        self.max_cache_bytes = get_default_cache_bytes()
        self.sessions: OrderedDict[str, Session] = OrderedDict()
        self.retention_seconds: float = RETENTION_SECONDS
        self._deletion_timers: dict[str, asyncio.TimerHandle] = {}

    def create_session(self) -> Session:
        """Add an empty session, evicting the least recently used one if the store is full."""
        while len(self.sessions) >= MAX_SESSIONS:
            self.delete_session(next(iter(self.sessions)))
        session = Session(self.directory)
        self.sessions[session.id] = session
        return session

    def activate_session(self, session_id: str) -> Session:
        """Return a session, mark it as most recently used, and redistribute the frame cache budget.

        The `MAX_CACHED_SESSIONS` most recently used sessions get equal parts of `max_cache_bytes`. The others
        drop their decoded frames and their cached result.

        Raises:
            NotFoundError: If no session has this ID.
        """
        if session_id not in self.sessions:
            raise NotFoundError("This burst was closed to make room for newer ones; open it again")
        self.sessions.move_to_end(session_id)
        for recency_rank, session in enumerate(reversed(self.sessions.values())):
            is_cached = recency_rank < MAX_CACHED_SESSIONS
            cache_bytes = self.max_cache_bytes / MAX_CACHED_SESSIONS if is_cached else 0
            if session.opened_burst is not None:
                session.opened_burst.limit_memory(cache_bytes)
            if not is_cached:
                session.cached_result = None
        return self.sessions[session_id]

    def attach_page(self, session: Session) -> str:
        """Keep `session` until the returned attachment ID is passed to `detach_page`."""
        self._cancel_deletion(session.id)
        attachment_id = generate_id()
        session.attachment_ids.add(attachment_id)
        return attachment_id

    def detach_page(self, session_id: str, attachment_id: str, *, may_return: bool) -> None:
        """End an attachment, and delete the session if it was the last. Unknown IDs are ignored.

        If the page `may_return`, the deletion waits for `retention_seconds`. A reload's new page may attach
        before the old one's request arrives here, which is why each page has its own ID.
        """
        session = self.sessions.get(session_id)
        if session is None or attachment_id not in session.attachment_ids:
            return
        session.attachment_ids.remove(attachment_id)
        if not session.attachment_ids:
            delay_seconds = self.retention_seconds if may_return else 0
            timer = asyncio.get_running_loop().call_later(delay_seconds, self.delete_session, session_id)
            self._deletion_timers[session_id] = timer

    def delete_session(self, session_id: str) -> None:
        """Close a session and delete its files. An unknown ID is ignored."""
        self._cancel_deletion(session_id)
        if session := self.sessions.pop(session_id, None):
            session.close()

    def _cancel_deletion(self, session_id: str) -> None:
        """Cancel the session's deletion timer, if it has one."""
        if timer := self._deletion_timers.pop(session_id, None):
            timer.cancel()

    async def save_upload(
        self, session: Session, path: Path, size_bytes: int, chunks: AsyncIterator[bytes]
    ) -> None:
        """Stream `chunks` to a new file at `path`, and count it against the upload limit.

        Other sessions may be evicted to stay within the limit. A partially written file is deleted.

        Raises:
            TooLargeError: If `size_bytes` exceeds the session's remaining quota or the free disk space.
            InputError: If `path` exists or cannot be written.
        """
        reserved_bytes = max(size_bytes, _MIN_FILE_BYTES)
        self._check_upload_size(session, path.name, reserved_bytes)
        self._evict_for_upload(session, reserved_bytes)
        session.uploaded_bytes += reserved_bytes
        try:
            async with await anyio.open_file(path, "xb") as file:
                async for chunk in chunks:
                    await file.write(chunk)
        except BaseException as error:
            session.uploaded_bytes -= reserved_bytes
            if isinstance(error, FileExistsError):
                raise InputError(f"{path.name}: two files have this name; rename one") from None
            path.unlink(missing_ok=True)
            if isinstance(error, OSError):
                raise InputError(f"{path.name}: cannot store the upload ({error.strerror})") from None
            raise

    def _check_upload_size(self, session: Session, file_name: str, size_bytes: int) -> None:
        """Raise `TooLargeError` if the upload takes `session` alone over the limit, or overfills the disk."""
        remedy = "name it on the command line instead: burstsharp serve INPUT"
        if session.uploaded_bytes + size_bytes > self.max_upload_bytes:
            limit = f"{self.max_upload_bytes / 1e9:g} GB"
            raise TooLargeError(f"{file_name}: over the upload limit of {limit}; {remedy}")
        if size_bytes > shutil.disk_usage(self.directory).free:
            raise TooLargeError(f"{file_name}: not enough disk space for a copy; {remedy}")

    def _evict_for_upload(self, session: Session, size_bytes: int) -> None:
        """Delete other sessions with uploads, least recently used first, until `size_bytes` more fit."""
        candidates = (
            other for other in list(self.sessions.values()) if other is not session and other.uploaded_bytes
        )
        while self._uploaded_bytes + size_bytes > self.max_upload_bytes:
            self.delete_session(next(candidates).id)

    @property
    def _uploaded_bytes(self) -> int:
        """Total size of the uploads of all sessions."""
        return sum(session.uploaded_bytes for session in self.sessions.values())
