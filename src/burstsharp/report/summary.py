"""The short summary of a run, shared by the terminal, the HTML report and the web interface."""

from burstsharp.result import GyroReport, Result


def format_summary(result: Result) -> list[tuple[str, str]]:
    """Format (label, text) pairs for the frames, output, PSF, noise, resolution, findings and notes."""
    used_count = sum(frame.used for frame in result.frames)
    reference = next(frame for frame in result.frames if frame.number == result.reference)
    height, width = result.image.shape[:2]
    limit = "" if result.limited_by == "none" else f", limited by {result.limited_by}"
    return [
        (
            "Frames",
            f"{used_count} of {len(result.frames)} used, effectively {result.effective_frame_count:.1f}",
        ),
        ("Reference", f"{reference.name} (index {reference.number})"),
        ("Result", f"{width}x{height}, scale {result.scale:g}, by {result.method} in {result.seconds:.1f} s"),
        ("PSF", f"sigma {result.psf_sigma:.2f} input pixels"),
        ("Noise", f"{result.noise_sigma:.2%} of full scale"),
        ("Resolution", f"{result.resolution_gain:.1f} times one frame's{limit}"),
        *(("Found", finding.summary) for finding in result.findings),
        *([("Gyroscope", _format_gyro_fit(result.gyro))] if result.gyro else []),
        *(("Note", note) for note in result.notes),
    ]


def _format_gyro_fit(gyro: GyroReport) -> str:
    """Format the RMS residual of the gyroscope fit, or the reason why the log was ignored."""
    if not gyro.used:
        return f"ignored: {gyro.reason}"
    return f"fits the image motion within {gyro.residual:.2f} pixels"
