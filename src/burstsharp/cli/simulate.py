"""The `burstsharp simulate` command."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from burstsharp.cli import terminal
from burstsharp.cli.options import INTEGER_PARAMETER, Quiet
from burstsharp.errors import InputError

_DEFAULT_SHAKE_LR = 2.0  # The maximum shift without --ois; chosen.


def run_simulate(
    image: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o", metavar="DIRECTORY")] = None,
    file_format: Annotated[Literal["png", "jpeg", "dng", "video"], Parameter(name="--format")] = "png",
    frames: Annotated[int, INTEGER_PARAMETER] = 16,
    scale: Annotated[float, Parameter(metavar="NUMBER")] = 2.0,
    psf: Annotated[str, Parameter(metavar="PSF")] = "0.4",
    motion: Literal["shift", "affine", "homography"] = "homography",
    shake: Annotated[float | None, Parameter(metavar="PIXELS")] = None,
    lighting: Annotated[float, Parameter(metavar="NUMBER")] = 0.03,
    noise: Annotated[float, Parameter(metavar="NUMBER")] = 0.005,
    ois: Annotated[bool, Parameter(show_default=False)] = False,
    night: Annotated[bool, Parameter(show_default=False)] = False,
    tone: Annotated[float | None, Parameter(metavar="HERTZ")] = None,
    interference: Annotated[float | None, Parameter(metavar="NUMBER")] = None,
    seed: Annotated[int, INTEGER_PARAMETER] = 0,
    force: Annotated[bool, Parameter(show_default=False)] = False,
    quiet: Quiet = False,
) -> None:
    """Simulate a burst with known motion from one image.

    Args:
        image: The scene: a gray or RGB image.
        output: The directory for the frames; the ground truth goes in its answer/. By default NAME-burst.
        file_format: PNG or JPEG images, Bayer DNG files, or one H.264 video.
        frames: The frame count.
        scale: The downsampling factor of the width and the height, from 1 to 8.
        psf: The blur, in frame pixels: a Gaussian's sigma (0.4) or a disk's radius (disk:1.4).
        motion: The camera's motion model.
        shake: The maximum shift, by default 2; 0 is a tripod. With --ois, the typical hand shift: 0.3.
        lighting: The range of the frames' gains around 1.
        noise: The noise's standard deviation, as a fraction of full scale.
        ois: Move a stabilized lens with a tone instead of using --motion, and write the gyroscope log.
        night: With --ois: a tripod, long exposures and a slower lens cycle.
        tone: With --ois: its frequency. The lens cycles at its offset from a multiple of 400 Hz.
        interference: With --ois: the level of another phone's sweep, relative to the tone's.
        seed: The random seed. The same seed gives the same burst.
        force: Replace a burst that was simulated earlier.
        quiet: Print only warnings and errors.
    """
    if not ois and (night or tone is not None or interference is not None):
        raise InputError("--night, --tone and --interference apply to a tone-driven lens; add --ois")
    if night and file_format == "video":
        raise InputError("a video cannot hold long exposures; choose another --format", option="night")

    from burstsharp.simulation import NIGHT, Phone, simulate_burst, simulate_ois_burst
    from burstsharp.simulation.output_directory import stage_output_directory, validate_output_directory
    from burstsharp.simulation.recording import GYRO_FILE, TIMES_FILE, record_burst, record_ois_burst
    from burstsharp.simulation.scene import read_scene

    settings: dict[str, Any] = {
        "scale": scale,
        **_parse_psf_settings(psf),
        **({} if ois else {"motion": motion, "shake": _DEFAULT_SHAKE_LR if shake is None else shake}),
        "lighting": lighting,
        "noise": noise,
        "seed": seed,
        "mosaic": "RGGB" if file_format == "dng" else None,
    }
    output_directory = output or Path(f"{image.stem}-burst")
    with terminal.show_progress(quiet=quiet) as progress:
        scene = read_scene(image, file_format)
        validate_output_directory(output_directory, image, force=force)
        if ois:
            phone_options: dict[str, Any] = {"shake": shake, "tone": tone, "interference": interference}
            overrides = {name: value for name, value in phone_options.items() if value is not None}
            phone = replace(NIGHT if night else Phone(), **overrides)
            ois_burst = simulate_ois_burst(scene, phone, frames=frames, progress=progress, **settings)
            burst = ois_burst.burst
        else:
            burst = simulate_burst(scene, frames=frames, progress=progress, **settings)
    with stage_output_directory(output_directory, image, force=force) as temporary_directory:
        if ois:
            record_ois_burst(ois_burst, temporary_directory, file_format, settings)
        else:
            record_burst(burst, temporary_directory, file_format, settings)

    if not quiet:
        height, width = burst.frames[0].shape[:2]
        contents = f"{frames} frames of {width}x{height}, and their ground truth and motion in answer/"
        terminal.print_field("Wrote", f"{output_directory}: {contents}")
        command = ["burstsharp", output_directory, "--scale", f"{scale:g}", "--reference", 0]
        if ois:
            command += [
                "--gyro",
                output_directory / GYRO_FILE,
                "--frame-times",
                output_directory / TIMES_FILE,
            ]
        terminal.print_field("Try", shlex.join(map(str, command)))


def _parse_psf_settings(text: str) -> dict[str, Any]:
    """Convert `0.4` or `disk:1.4` to the `psf` and `psf_shape` keywords of `simulate_burst`."""
    from burstsharp.options import reject_comma

    reject_comma(text, option="psf")
    try:
        return {"psf": float(text.removeprefix("disk:")), "psf_shape": "disk" if ":" in text else "gaussian"}
    except ValueError:
        detail = "not a sigma or a disk radius; write it like 0.4 or disk:1.4"
        raise InputError(detail, option="psf", value=text) from None
