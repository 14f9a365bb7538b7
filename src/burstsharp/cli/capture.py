"""The `burstsharp tone` and `burstsharp resonance` commands."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from burstsharp.cli import terminal
from burstsharp.cli.options import Force, Quiet
from burstsharp.errors import InputError

OutputOption = Annotated[Path | None, Parameter(alias="-o", metavar="FILE")]
SecondsOption = Annotated[float | None, Parameter(metavar="NUMBER")]
_WEAK_RESPONSE_FRACTION = 0.25  # Of the peak amplitude; a weaker tone gets a note about volume. Chosen.


def run_tone(
    hertz: float | None = None,
    /,
    *,
    sweep: Annotated[bool, Parameter(show_default=False)] = False,
    output: OutputOption = None,
    seconds: SecondsOption = None,
    level: Annotated[float, Parameter(metavar="NUMBER")] = 0.3,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Write the tone that moves a phone's stabilized lens, or the sweep that finds its frequency.

    Args:
        hertz: The tone's frequency, as 'burstsharp resonance' proposes it. Give exactly one of this and
            --sweep.
        sweep: Write a sweep from 18 to 22 kHz instead of a tone.
        output: The WAV file. By default tone-HERTZ.wav or sweep.wav.
        seconds: The duration in seconds. By default 10 for a tone, and 60 for the sweep.
        level: The peak amplitude, as a fraction of full scale.
        force: Replace earlier output.
        quiet: Print only warnings and errors.
    """
    if sweep == (hertz is not None):
        raise InputError("tone: give either a frequency in hertz, such as 19602, or --sweep")

    from burstsharp.capture.tone import Chirp, write_wav

    chirp = Chirp.create_sweep(seconds) if hertz is None else Chirp.create_tone(hertz, seconds)
    output_path = output or Path("sweep.wav" if sweep else f"tone-{hertz:.10g}.wav")
    write_wav(output_path, chirp, level, force=force)
    if not quiet:
        frequency_text = f"{chirp.start_hz:g} to {chirp.end_hz:g}" if sweep else f"{hertz:.10g}"
        terminal.print_field("Wrote", f"{output_path}: {frequency_text} Hz for {chirp.duration_seconds:g} s")
        terminal.print_field(
            "Note", "Children and animals may hear it. Play it briefly, and never on headphones."
        )


def run_resonance(
    log: Path,
    /,
    *,
    output: OutputOption = None,
    seconds: SecondsOption = None,
    start: Annotated[float, Parameter(metavar="NUMBER")] = 0.0,
    force: Force = False,
) -> None:
    """Find a gyroscope's resonance in a log recorded during the sweep, and propose drive tones.

    Args:
        log: The gyroscope log of a phone that lay still while it played the sweep.
        output: The plot of the frequency response, as SVG. By default NAME-response.svg.
        seconds: The sweep's duration in seconds, if it was not 60.
        start: The approximate start of the sweep, in seconds after the start of the log.
        force: Replace earlier output.
    """
    from burstsharp.capture.resonance import DAY_PERIOD_SECONDS, NIGHT_PERIOD_SECONDS, measure_response
    from burstsharp.capture.response_plot import render_response_svg
    from burstsharp.capture.tone import Chirp
    from burstsharp.formats import read_gyro_log, write_atomically

    output_path = output or Path(f"{log.stem}-response.svg")
    if output_path.suffix.lower() != ".svg":
        raise InputError(f"{output_path}: the output is an SVG file; use the extension .svg")
    response = measure_response(read_gyro_log(log), Chirp.create_sweep(seconds), start, str(log))
    with write_atomically(output_path, inputs=[log], force=force) as temporary_path:
        temporary_path.write_text(render_response_svg(response), "utf-8")

    terminal.print_field("Log", f"{response.sample_rate_hz:.3f} samples per second")
    if (peak := response.peak) is None:
        terminal.print_field(
            "Resonance", "none found. Keep the phone still, raise the volume, and check --seconds."
        )
    else:
        terminal.print_field(
            "Resonance",
            f"{peak.frequency_hz:.0f} Hz, {2 * peak.half_width_hz:.0f} Hz wide, {peak.amplitude:.2g} rad/s",
        )
        for label, period_seconds in (("Day", DAY_PERIOD_SECONDS), ("Night", NIGHT_PERIOD_SECONDS)):
            tone_hz = response.compute_tone_frequency(period_seconds)
            terminal.print_field(label, f"burstsharp tone {tone_hz:.2f}  (lens period {period_seconds:g} s)")
        day_tone_hz = response.compute_tone_frequency(DAY_PERIOD_SECONDS)
        fraction = float(peak.compute_amplitude(day_tone_hz)) / peak.amplitude
        if fraction < _WEAK_RESPONSE_FRACTION:
            terminal.print_field(
                "Note", f"These tones get only {fraction:.0%} of the peak response, and may need more volume."
            )
    terminal.print_field("Wrote", str(output_path))
