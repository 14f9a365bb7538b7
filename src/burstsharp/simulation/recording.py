"""Writing a simulated burst as camera files. It is independent of the project's own writers."""

import json
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image

from burstsharp.arrays import Array
from burstsharp.simulation.camera import SimulatedBurst, quantize
from burstsharp.simulation.ois import OisBurst
from burstsharp.simulation.stabilizer import simulate_sweep_log

FileFormat = Literal["png", "jpeg", "dng", "video"]

GROUND_TRUTH_DIRECTORY = "answer"
"""A subdirectory, so that the ground-truth image is not read as a frame."""
TRUTH_FILE, MOTION_FILE = f"{GROUND_TRUTH_DIRECTORY}/truth.png", f"{GROUND_TRUTH_DIRECTORY}/motion.json"
GYRO_FILE, TIMES_FILE, SWEEP_FILE = "gyro.csv", "frame_times.csv", "sweep.csv"
_FLOW_FILE, _VIDEO_FILE = f"{GROUND_TRUTH_DIRECTORY}/flow.npy", "burst.mp4"
_FRAME_PATTERNS = "frame-*.png", "frame-*.jpg", "frame-*.dng", _VIDEO_FILE
FILE_PATTERNS = (*_FRAME_PATTERNS, TRUTH_FILE, MOTION_FILE, GYRO_FILE, TIMES_FILE, SWEEP_FILE, _FLOW_FILE)
"""Glob patterns for every file that a simulated burst can contain."""

_JPEG_QUALITY, _VIDEO_CRF, _VIDEO_FRAME_RATE_HZ = 92, 16, 30  # chosen
_BLACK_LEVEL, _WHITE_LEVEL = 512, 16383  # of a 14-bit sensor; chosen
_CAMERA_NEUTRAL = np.array([0.5, 1.0, 0.625])  # the response to white of a sensor with sRGB primaries; chosen
# IEC 61966-2-1, for linear sRGB.
_XYZ_TO_SRGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
_PHOTOMETRIC_CFA, _ILLUMINANT_D65 = 32803, 21  # tag values of TIFF/EP and EXIF
_COLORSPACE_BT709 = 1  # FFmpeg's AVCOL_SPC_BT709
_RATIONAL_DENOMINATOR = 10_000


def convert_srgb_to_camera_rgb(srgb: Array) -> Array:
    """Convert (..., 3) sRGB values in [0, 1] to the linear camera RGB of the simulated DNG sensor."""
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    camera_rgb: Array = (linear * _CAMERA_NEUTRAL).astype(np.float32)
    return camera_rgb


def record_burst(
    burst: SimulatedBurst,
    output_directory: Path,
    file_format: FileFormat,
    settings: dict[str, Any],
    exposure_seconds: float | None = None,
) -> None:
    """Write the frames to an existing directory, and the ground-truth image and motion to its `answer/`.

    Args:
        burst: The burst to write. It must be a mosaic for `dng`, and RGB for `video`.
        output_directory: An existing directory without an `answer/`.
        file_format: The format of the frames.
        settings: JSON-serializable values to include in motion.json.
        exposure_seconds: The ExposureTime tag of still frames, or None to omit it.
    """
    frame_indices = range(len(burst.frames))
    if file_format == "video":
        names = [f"{_VIDEO_FILE}[{frame_index}]" for frame_index in frame_indices]
        write_video(output_directory / _VIDEO_FILE, burst.quantize_frames(), _VIDEO_CRF)
    else:
        suffix = "jpg" if file_format == "jpeg" else file_format
        names = [f"frame-{frame_index:03}.{suffix}" for frame_index in frame_indices]
        for name, frame in zip(names, burst.frames, strict=True):
            if burst.pattern is None:
                _write_still(output_directory / name, quantize(frame), exposure_seconds)
            else:
                _write_dng(output_directory / name, frame, burst.pattern, exposure_seconds)

    (output_directory / GROUND_TRUTH_DIRECTORY).mkdir()
    _write_still(output_directory / TRUTH_FILE, quantize(burst.truth, np.uint16))
    frame_records = [
        {"name": name, "homography": homography.tolist(), "gain": gain, "offset": offset}
        for name, homography, gain, offset in zip(
            names, burst.homographies, burst.gains, burst.offsets, strict=True
        )
    ]
    motion_record = {**settings, "reference": 0, "frames": frame_records}
    (output_directory / MOTION_FILE).write_text(json.dumps(motion_record, indent=2))


def record_ois_burst(
    ois_burst: OisBurst, output_directory: Path, file_format: FileFormat, settings: dict[str, Any]
) -> None:
    """Write the frames and ground truth, the gyroscope log, the frame times, a sweep's log and the true flow.

    `settings` goes into motion.json with the phone's parameters. Its `seed` seeds the sweep's log.
    """
    phone, frame_count = ois_burst.shutter.phone, len(ois_burst.frame_times)
    settings = {**settings, "phone": asdict(phone)}
    record_burst(ois_burst.burst, output_directory, file_format, settings, phone.exposure)
    sweep_log = simulate_sweep_log(phone, np.random.default_rng(settings["seed"]))
    for name, log in ((GYRO_FILE, ois_burst.log), (SWEEP_FILE, sweep_log)):
        np.savetxt(
            output_directory / name, np.column_stack(log), "%.7f", ",", header="t,gx,gy,gz", comments=""
        )
    time_rows = np.c_[np.arange(frame_count), ois_burst.frame_times]
    np.savetxt(output_directory / TIMES_FILE, time_rows, ["%d", "%.7f"], ",", header="frame,t", comments="")
    np.save(output_directory / _FLOW_FILE, [ois_burst.flow(index) for index in range(frame_count)])


def write_video(path: Path, frames: list[Array], crf: int) -> None:
    """Encode uint8 RGB frames as a 30 fps H.264 MP4 with the constant rate factor `crf`.

    Chroma is 4:2:0, or 4:4:4 if a side is odd.
    """
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        encoder_options = {"crf": str(crf), "threads": "1"}
        stream = container.add_stream("libx264", rate=_VIDEO_FRAME_RATE_HZ, options=encoder_options)
        codec = stream.codec_context
        codec.height, codec.width = frames[0].shape[:2]
        codec.pix_fmt = pixel_format = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
        codec.colorspace = _COLORSPACE_BT709
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            container.mux(stream.encode(frame.reformat(format=pixel_format, dst_colorspace="ITU709")))
        container.mux(stream.encode())


def _write_still(path: Path, pixels: Array, exposure_seconds: float | None = None) -> None:
    """Write gray or RGB integer pixels as PNG or JPEG, with an ExposureTime tag if one is given."""
    if exposure_seconds is not None:
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.ExposureTime: exposure_seconds}
        Image.fromarray(pixels).save(path, quality=_JPEG_QUALITY, exif=exif)
        return
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY] if path.suffix == ".jpg" else []
    _, encoded = cv2.imencode(path.suffix, pixels[..., ::-1] if pixels.ndim == 3 else pixels, options)
    path.write_bytes(encoded.tobytes())


def _write_dng(path: Path, mosaic: Array, cfa_pattern: Array, exposure_seconds: float | None) -> None:
    """Write a (height, width) mosaic, in fractions of full scale, as an uncompressed Bayer DNG."""
    tags: list[Any] = [
        ("Make", "s", 0, "burstsharp", True),
        ("Model", "s", 0, "simulated camera", True),
        ("Orientation", "H", 1, 1, True),
        ("CFARepeatPatternDim", "H", 2, (2, 2), True),
        ("CFAPattern", "B", 4, cfa_pattern.ravel().tolist(), True),
        ("DNGVersion", "B", 4, (1, 4, 0, 0), True),
        ("UniqueCameraModel", "s", 0, "burstsharp simulated camera", True),
        ("BlackLevel", "H", 1, _BLACK_LEVEL, True),
        ("WhiteLevel", "H", 1, _WHITE_LEVEL, True),
        ("ColorMatrix1", "2i", 9, _encode_rationals(_CAMERA_NEUTRAL[:, None] * _XYZ_TO_SRGB), True),
        ("AsShotNeutral", "2I", 3, _encode_rationals(_CAMERA_NEUTRAL), True),
        ("CalibrationIlluminant1", "H", 1, _ILLUMINANT_D65, True),
    ]
    if exposure_seconds is not None:
        exposure_ratio = Fraction(exposure_seconds).limit_denominator().as_integer_ratio()
        tags.append((ExifTags.Base.ExposureTime, "2I", 1, exposure_ratio, True))
    levels = np.rint(_BLACK_LEVEL + mosaic * (_WHITE_LEVEL - _BLACK_LEVEL))
    pixels = levels.clip(0, _WHITE_LEVEL).astype(np.uint16)
    tifffile.imwrite(path, pixels, photometric=_PHOTOMETRIC_CFA, subfiletype=0, metadata=None, extratags=tags)


def _encode_rationals(values: Array) -> list[int]:
    """Encode values as TIFF rationals: a flat list of alternating numerators and denominators."""
    return [
        part
        for value in values.flat
        for part in (round(value * _RATIONAL_DENOMINATOR), _RATIONAL_DENOMINATOR)
    ]
