"""Local HTTP server over `OpenedBurst`, and its tap-to-zoom browser page. Requires the `web` extra."""

from burstsharp.web.server import RunningServer, run_server

__all__ = ["RunningServer", "run_server"]
