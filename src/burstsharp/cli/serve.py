"""The `burstsharp serve` command."""

import signal
import time
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Annotated

from cyclopts import Parameter

from burstsharp.cli import terminal
from burstsharp.cli.options import INTEGER_PARAMETER
from burstsharp.errors import InputError

_MAX_UPLOAD_LIMIT_GB = 1e6  # Chosen. A larger value was probably meant as bytes.
_SIGNAL_POLL_INTERVAL_SECONDS = 0.1  # Chosen.


def serve(
    *input_names: Annotated[str, Parameter(name="INPUT")],
    port: Annotated[int | None, INTEGER_PARAMETER] = None,
    host: Annotated[str, Parameter(metavar="ADDRESS")] = "127.0.0.1",
    max_upload: Annotated[float, Parameter(metavar="GB")] = 8.0,
    no_open: Annotated[bool, Parameter(show_default=False)] = False,
) -> None:
    """Open a page in your browser: drop a burst or a video there, and tap to zoom.

    Args:
        input_names: A directory of frames, frame files or a video, which the page opens at startup.
        port: TCP port. By default, any free port.
        host: Address to listen on. By default only this machine can connect.
        max_upload: Limit on the total size of uploaded files.
        no_open: Print the URL without opening a browser.
    """
    if "" in input_names or not host:
        raise InputError("INPUT or --host is an empty string; give a value or omit it")
    if not 0 < max_upload < _MAX_UPLOAD_LIMIT_GB:
        raise InputError(
            "out of range; give a size in gigabytes, such as 8", option="max_upload", value=f"{max_upload:g}"
        )
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("serve requires the web extra; run this in the checkout: pip install '.[web]'")

    import webbrowser

    from burstsharp.web import run_server

    input_paths = [Path(name) for name in input_names]
    with run_server(input_paths, host=host, port=port or 0, max_upload_bytes=max_upload * 1e9) as server:
        received_signals = _install_stop_handlers()
        print(server.url, flush=True)
        if not server.is_loopback:
            terminal.print_error("other machines can connect, unencrypted; anyone with this URL has access")
        if not no_open:  # On a thread, because a text-mode browser blocks until it exits.
            Thread(target=webbrowser.open, args=(server.one_time_url,), daemon=True).start()
        Thread(target=_warm_up_solver, daemon=True).start()
        while not received_signals:
            time.sleep(_SIGNAL_POLL_INTERVAL_SECONDS)
    # Terminate by the signal's default action, because a normal exit would wait for running jobs.
    signal.signal(received_signals[0], signal.SIG_DFL)
    signal.raise_signal(received_signals[0])


def _install_stop_handlers() -> list[int]:
    """Catch SIGINT, SIGTERM and SIGHUP, so that uploads can be deleted before the process exits.

    Returns:
        An initially empty list, to which the handlers append each signal number they receive.
    """
    received_signals: list[int] = []
    stop_signals = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, SIGHUP is ignored and must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        stop_signals.append(signal.SIGHUP)
    for stop_signal in stop_signals:
        signal.signal(stop_signal, lambda signal_number, _frame: received_signals.append(signal_number))
    return received_signals


def _warm_up_solver() -> None:
    """Reconstruct a small simulated burst, to load the kernels and the network before the first request."""
    from burstsharp import super_resolve
    from burstsharp.simulation import draw_chart, simulate_burst

    super_resolve(simulate_burst(draw_chart(128), frames=4, scale=4).quantize_frames(), scale=4, threads=1)
