"""The commands `burstsharp train` and `burstsharp export`. Their parameter names are the option names."""

from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from cyclopts import Parameter

from burstsharp.cli import terminal
from burstsharp.cli.options import INTEGER_PARAMETER, Force, Quiet
from burstsharp.errors import InputError

_LOG_INTERVAL_STEPS = 100  # chosen
_MAX_OPTION_VALUE = 1e18  # within the range of int64


def train(
    photos: Path | None = None,
    /,
    *,
    bursts: Annotated[Path | None, Parameter(metavar="DIRECTORY")] = None,
    output: Annotated[Path, Parameter(alias="-o", metavar="DIRECTORY")] = Path("burstsharp-run"),
    networks: Annotated[str, Parameter(metavar="NAMES")] = "learned",
    minutes: Annotated[float, Parameter(metavar="NUMBER")] = 60.0,
    start: Annotated[str, Parameter(metavar="MODEL")] = "shipped",
    teacher: Annotated[str | None, Parameter(metavar="NAME")] = None,
    seed: Annotated[int, INTEGER_PARAMETER] = 0,
    batch: Annotated[int | None, INTEGER_PARAMETER] = None,
    rate: Annotated[float, Parameter(metavar="NUMBER")] = 6e-4,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    threads: Annotated[int | None, INTEGER_PARAMETER] = None,
    quiet: Quiet = False,
) -> None:
    """Train the networks on bursts that are simulated from photographs, or downscaled from your own.

    Args:
        photos: A directory of sharp 8-bit photographs.
        bursts: A directory of real bursts, with a subdirectory or a video for each scene.
        output: The run directory. If it holds a checkpoint, that run is resumed.
        networks: A list from learned, quick and wide; spectral; psf; m3cam; or a list from flow, swin, small
            and resnet.
        minutes: The total training time, summed over all resumptions.
        start: The initial weights: shipped, scratch, or a model file.
        teacher: small or swin. The merge networks are distilled from it, which speeds up a short run.
        seed: The random seed of the simulated bursts and of batch sampling.
        batch: The batch size in crops. The default depends on the networks and the device.
        rate: The peak learning rate.
        device: The device that trains the networks. Bursts are always simulated on the CPU.
        threads: The number of CPU threads. The default is one per core.
    """
    _require_training_dependencies()
    if photos is None and bursts is None:
        raise InputError("no training data; name a directory of photographs, or one of bursts with --bursts")
    for option, value in {"minutes": minutes, "rate": rate, "batch": batch, "seed": seed + 1}.items():
        if value is not None and not 0 < value < _MAX_OPTION_VALUE:
            raise InputError("out of range; give a positive number", option=option)

    from burstsharp.options import parse_threads
    from burstsharp.training.runs import run_training

    recent_losses: list[dict[str, float]] = []

    def report_progress(step: int, elapsed_fraction: float, losses: dict[str, float]) -> None:
        recent_losses.append(losses)
        if not quiet and (step % _LOG_INTERVAL_STEPS == 0 or elapsed_fraction == 1):
            means = [f"{name} {fmean(entry[name] for entry in recent_losses):.4f}" for name in losses]
            terminal.print_field(f"{elapsed_fraction:.0%}", f"step {step}, loss of {', '.join(means)}")
            recent_losses.clear()

    validation_losses = run_training(
        photos,
        output,
        burst_directory=bursts,
        networks=networks,
        duration_seconds=60 * minutes,
        start=start,
        teacher=teacher,
        seed=seed,
        batch_size=batch,
        learning_rate=rate,
        device=device,
        thread_count=parse_threads(threads),
        report_progress=report_progress,
    )
    if not quiet:
        for name, (initial_loss, final_loss) in validation_losses.items():
            terminal.print_field(
                "Held out", f"loss of {name} {initial_loss:.4f} at the start, and {final_loss:.4f} now"
            )
        terminal.print_field("Wrote", f"{output}; 'burstsharp export' converts it to a model")


def export(
    run: Path,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o", metavar="FILE")] = Path("model.onnx"),
    gauge: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Export a training run as a model for --model.

    Args:
        run: The directory that 'burstsharp train' wrote.
        output: The ONNX file. If the run has several networks, each one's name is appended.
        gauge: Also fit the regression behind --psf auto to the run's bursts, and write it to this JSON file.
    """
    _require_training_dependencies()
    from burstsharp.training.runs import export_run

    for path in export_run(run, output, gauge, force):
        if not quiet:
            terminal.print_field("Wrote", str(path))


def _require_training_dependencies() -> None:
    """Raise `InputError` unless torch and onnx are installed."""
    if not (find_spec("torch") and find_spec("onnx")):
        raise InputError("training needs torch and onnx; run: pip install 'burstsharp[train]'")
