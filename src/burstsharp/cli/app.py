"""Command registration, and the translation of exceptions into messages and exit statuses."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CoercionError, CycloptsError, Group, Parameter

from burstsharp.cli import terminal
from burstsharp.cli.batch import batch
from burstsharp.cli.capture import run_resonance, run_tone
from burstsharp.cli.demo import run_demo
from burstsharp.cli.numeric_arguments import check_numeric_arguments, check_unconverted_number
from burstsharp.cli.pack import run_pack
from burstsharp.cli.resolve import run_resolve
from burstsharp.cli.serve import serve
from burstsharp.cli.simulate import run_simulate
from burstsharp.cli.train import export, train
from burstsharp.cli.verify import run_verify
from burstsharp.errors import InputError

_USAGE_ERROR_STATUS = 2  # The Unix convention, which argparse follows too.


def _get_version() -> str:
    """Return the installed version of burstsharp."""
    from importlib.metadata import version

    return version("burstsharp")


app = App(
    name="burstsharp",
    usage="burstsharp INPUT... [-o OUT] [OPTIONS]\n       burstsharp COMMAND [OPTIONS]",
    version=_get_version,
    help_format="plaintext",
    default_parameter=Parameter(negative=False),
    group_parameters=Group("Options"),
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_none",
)
app.default(run_resolve)
app.command(run_demo, name="demo")
app.command(serve, name="serve")
app.command(batch, name="batch")
app.command(run_verify, name="verify")
app.command(run_simulate, name="simulate")
app.command(run_tone, name="tone")
app.command(run_resonance, name="resonance")
app.command(run_pack, name="pack")
app.command(train, name="train")
app.command(export, name="export")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv[1:]`.

    Invalid input or usage prints one line to standard error and exits with status 2.
    """
    atexit.register(gc.freeze)  # Otherwise the interpreter's exit spends 0.3 s collecting numba's objects.
    try:
        _run_command(sys.argv[1:] if arguments is None else arguments)
    except CycloptsError as error:
        command = " ".join(["burstsharp", *(error.command_chain or ())])
        _exit_with_error(f"{error} See '{command} --help'.")
    except InputError as error:
        _exit_with_error(str(error))
    except MemoryError:
        _exit_with_error(
            "out of memory; reduce the workload with --roi, --frames, --threads or a smaller --scale"
        )
    except KeyboardInterrupt:
        # Terminating by the signal does not wait for running threads, and also stops a shell loop.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)


def _run_command(arguments: Sequence[str]) -> None:
    """Parse `arguments` and run the command, reporting a comma or a space in a number as InputError."""
    check_numeric_arguments(arguments)
    try:
        app(arguments)
    except CoercionError as error:
        check_unconverted_number(error)
        raise


def _exit_with_error(message: str) -> NoReturn:
    """Print `message` to standard error and exit with status 2."""
    terminal.print_error(message)
    sys.exit(_USAGE_ERROR_STATUS)
