"""Reader and writer of `.burst` packs: a zip of frames, a JSON manifest and gyroscope readings.

docs/formats.md specifies the format. Every stored key is an explicit string here, so that renaming a field
of a dataclass cannot change the format.
"""

import base64
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import tifffile
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.develop.tags import copy_output_tags
from burstsharp.errors import InputError
from burstsharp.formats.detection import PACK_SUFFIX
from burstsharp.formats.errors import FileError, describe_read_error
from burstsharp.formats.limits import check_frame_count, check_frame_size
from burstsharp.frames import BurstMetadata, Frame, UnreadableFrame

FORMAT_NAME = "burstsharp pack"
FORMAT_VERSION = 1
MANIFEST_NAME = "burst.json"
_MAX_MANIFEST_BYTES = 64_000_000  # Chosen; bounds the decompressed size.
_MAX_BYTES_PER_SAMPLE = 8  # float64.
_EXTRA_SAMPLE_COUNT = 100_000  # Chosen; leaves room for the headers of a small image.
_PNG_COMPRESSION_LEVEL = 3  # zlib's 0 to 9; chosen.
_DETERMINANT_RANGE = (1e-6, 1e6)  # Of a usable homography; chosen.
_BLUE_INDEX = 2  # The largest color index of a CFA pattern.


def check_pack_name(path: Path) -> None:
    """Raise InputError unless `path` has the `.burst` suffix."""
    if path.suffix.lower() != PACK_SUFFIX:
        raise InputError(f"{path}: a pack's file name ends in {PACK_SUFFIX}; change the suffix")


def write_pack(
    path: Path,
    frames: Sequence[Frame],
    metadata: BurstMetadata,
    gyro_readings: Array | None,
    keep_location: bool,
) -> None:
    """Write `frames` losslessly to a pack, in order of capture.

    Args:
        path: The file to create or overwrite.
        frames: The frames with their homographies; `frames[0]` is the reference.
        metadata: The metadata that the frames share.
        gyro_readings: Rows of (t, gx, gy, gz) on the frames' clock, stored as `gyro.csv`; or None.
        keep_location: Whether to store GPS and observatory coordinates.
    """
    output_tags = copy_output_tags(metadata, keep_location)
    sorted_frames = sorted(frames, key=lambda frame: (frame.index, frame.time or 0))
    with ZipFile(path, "w") as archive:
        manifest = {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "reference": sorted_frames.index(frames[0]),
            "size": metadata.size,
            "channels": metadata.channels,
            "rgb": metadata.rgb,
            "linear": metadata.linear,
            "white_balance": metadata.white_balance,
            "chroma_step": metadata.chroma_step,
            "compressed": metadata.compressed,
            "pixel_size": metadata.pixel_size,
            "video": metadata.video,
            "dtype": metadata.dtype.name,
            "frames": [_write_frame(archive, index, frame) for index, frame in enumerate(sorted_frames)],
            "tags": {key: value for key, value in output_tags.items() if key != "notes"},
        }
        archive.writestr(MANIFEST_NAME, json.dumps(manifest, default=_encode_json_value, indent=1))
        if gyro_readings is not None:
            with archive.open("gyro.csv", "w") as file:
                np.savetxt(file, gyro_readings, "%.17g", ",", header="t,gx,gy,gz", comments="")


def _write_frame(archive: ZipFile, frame_index: int, frame: Frame) -> dict[str, Any]:
    """Add the pixels and the validity mask of `frame` to `archive`, and return its manifest entry."""
    entry = {
        "name": frame.name,
        "clips": frame.can_saturate,
        "pitch": frame.pitch,
        "origin": frame.origin,
        "noise": frame.noise,
        "time": frame.time,
        "quality": frame.quality,
        "quantizer_step": frame.quantizer_step,
        "picture_type": frame.picture_type,
        "black": np.asarray(frame.black).tolist(),
        "white": np.asarray(frame.white).tolist(),
        "pattern": np.asarray(frame.cfa_pattern).tolist(),
        "homography": np.asarray(frame.initial_homography).tolist(),
        "predicted": np.asarray(frame.gyro_homography).tolist(),
        "file": _write_image(archive, f"frame{frame_index}", frame.pixels),
    }
    if frame.valid is not None:
        entry["valid"] = _write_image(archive, f"valid{frame_index}", np.uint8(255) * frame.valid[..., None])
    return entry


def _write_image(archive: ZipFile, stem: str, pixels: Array) -> str:
    """Add `pixels`, (height, width, channels), to `archive` losslessly and return the member's name.

    8-bit gray and RGB images are stored as PNG, and all others as TIFF.
    """
    buffer, channel_count = io.BytesIO(), pixels.shape[2]
    image = pixels[..., 0] if channel_count == 1 else pixels
    if pixels.dtype == np.uint8 and channel_count in (1, 3):
        member_name = f"{stem}.png"
        Image.fromarray(image).save(buffer, "PNG", compress_level=_PNG_COMPRESSION_LEVEL)
    else:
        member_name = f"{stem}.tif"
        tifffile.imwrite(
            buffer,
            image,
            photometric="rgb" if channel_count == 3 else "minisblack",
            planarconfig="contig" if channel_count > 1 else None,
            compression="zlib",
            predictor=pixels.dtype.kind in "ui",
            metadata=None,
        )
    archive.writestr(member_name, buffer.getvalue())
    return member_name


class PackBurst:
    """A burst whose frames are decoded on demand from a pack.

    Attributes:
        times: Each frame's capture time in seconds, or NaN where the manifest has none.
    """

    def __init__(self, path: Path) -> None:
        """Read and validate the manifest; raise FileError if `path` is not a supported pack."""
        self.name, self.paths = str(path), [path]
        manifest = _read_manifest(path)
        self.metadata = _parse_metadata(manifest)
        self._entries = manifest["frames"]
        check_frame_size(self.metadata.size, self.metadata.channels)
        check_frame_count(len(self._entries))
        if manifest.get("reference", 0) not in range(len(self)):
            raise FileError("its reference is not among its frames; pack the burst again")
        self.times = [
            np.nan if entry.get("time") is None else float(entry["time"]) for entry in self._entries
        ]

    def __len__(self) -> int:
        return len(self._entries)

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame | UnreadableFrame]:
        """Yield the frames at `frame_indices` in that order, decoding them in parallel."""
        return parallel.imap_parallel(self._read_frame, frame_indices)

    def _read_frame(self, frame_index: int) -> Frame | UnreadableFrame:
        """Decode and validate one frame; on any error, return the reason instead of raising."""
        entry = self._entries[frame_index]
        name = str(entry.get("name", f"{self.paths[0].name}[{frame_index}]"))
        try:
            pixels = self._read_image(entry["file"])
            cfa_pattern, mask_name = entry.get("pattern"), entry.get("valid")
            valid = None if mask_name is None else self._read_image(mask_name).reshape(pixels.shape[:2]) > 0
            frame = Frame(
                name=name,
                index=frame_index,
                pixels=pixels,
                black=_parse_level(entry.get("black", 0)),
                white=_parse_level(entry["white"]),
                can_saturate=entry.get("clips", True),
                cfa_pattern=None if cfa_pattern is None else np.array(cfa_pattern, np.uint8),
                valid=valid,
                pitch=entry.get("pitch", (1.0, 1.0)),
                origin=entry.get("origin", (0.0, 0.0)),
                noise=entry.get("noise"),
                time=entry.get("time"),
                quality=entry.get("quality", 1.0),
                quantizer_step=entry.get("quantizer_step"),
                picture_type=entry.get("picture_type"),
                initial_homography=_parse_homography(entry.get("homography")),
                gyro_homography=_parse_homography(entry.get("predicted")),
            )
            self._check_frame(frame)
        except Exception as error:
            return UnreadableFrame(name, frame_index, describe_read_error(error))
        return frame

    def _check_frame(self, frame: Frame) -> None:
        """Raise FileError if `frame` contradicts the manifest, or has invalid levels, quality or pixels."""
        display_size = np.multiply(frame.box[2:], frame.pitch)
        is_valid = (
            (np.abs(display_size - self.metadata.size) <= frame.pitch).all()
            and 0 < frame.quality <= 1
            and 0 <= (frame.quantizer_step or 0) < np.inf
            and frame.picture_type in (None, "I", "P", "B")
            and frame.pixels.shape[2] == (self.metadata.channels if frame.cfa_pattern is None else 1)
            and (
                frame.cfa_pattern is None
                or (frame.cfa_pattern.ndim == 2 and frame.cfa_pattern.max() == _BLUE_INDEX)
            )
            and np.all(frame.white > frame.black)
            and np.isfinite(frame.pixels).all()
        )
        if not is_valid:
            raise FileError(f"it does not agree with {MANIFEST_NAME}; pack the burst again")

    def _read_image(self, member_name: str) -> Array:
        """Decode one image of the archive to (height, width, channels).

        The header's size is checked against the manifest first, since a small zip can declare any size.
        """
        max_sample_count = 2 * int(np.prod(self.metadata.size)) * max(self.metadata.channels, 4)
        max_sample_count += _EXTRA_SAMPLE_COUNT
        with ZipFile(self.paths[0]) as archive, archive.open(member_name) as file:
            buffer = io.BytesIO(file.read(_MAX_BYTES_PER_SAMPLE * max_sample_count))
        if member_name.endswith(".tif"):
            with tifffile.TiffFile(buffer) as tiff:
                if tiff.pages.first.size <= max_sample_count:
                    return np.atleast_3d(tiff.pages.first.asarray())
        else:
            with Image.open(buffer) as image:
                if image.width * image.height <= max_sample_count:
                    is_gray_or_rgb = image.mode in ("L", "RGB")
                    return np.atleast_3d(np.array(image if is_gray_or_rgb else image.convert("RGB")))
        raise FileError(f"it is larger than the size in {MANIFEST_NAME}; pack the burst again")


def _read_manifest(path: Path) -> dict[str, Any]:
    """Return the decoded manifest of the pack at `path`; raise FileError if it is missing or unsupported."""
    with ZipFile(path) as archive:
        if MANIFEST_NAME not in archive.namelist():
            raise FileError(
                f"it holds no {MANIFEST_NAME}; extract it and name the directory, or use 'burstsharp pack'"
            )
        with archive.open(MANIFEST_NAME) as file:
            manifest: dict[str, Any] = json.loads(
                file.read(_MAX_MANIFEST_BYTES), object_hook=_decode_json_object
            )
    if (manifest["format"], manifest["version"]) != (FORMAT_NAME, FORMAT_VERSION):
        raise FileError(f"it is version {manifest['version']} of '{manifest['format']}'; upgrade burstsharp")
    return manifest


def _parse_metadata(manifest: dict[str, Any]) -> BurstMetadata:
    """Build the burst's metadata from `manifest`, with the format's defaults for optional keys."""
    tags = dict(manifest.get("tags", {}))
    if "exif" in tags:  # JSON turned the integer tag codes into strings.
        tags["exif"] = {
            group: {int(code): value for code, value in values.items()}
            for group, values in tags["exif"].items()
        }
    return BurstMetadata(
        size=manifest["size"],
        channels=manifest["channels"],
        dtype=np.dtype(manifest["dtype"]),
        rgb=manifest.get("rgb", False),
        linear=manifest.get("linear", False),
        white_balance=manifest.get("white_balance", (1.0, 1.0, 1.0)),
        chroma_step=manifest.get("chroma_step", (1, 1)),
        compressed=manifest.get("compressed", False),
        pixel_size=manifest.get("pixel_size", (1.0, 1.0)),
        video=manifest.get("video", False),
        tags=tags,
        pack_reference_index=manifest.get("reference", 0),
    )


def _parse_level(level: float | tuple[float, ...]) -> float | FloatArray:
    """Convert a stored black or white level to a float, or to a float32 array if it is per color."""
    return np.array(level, np.float32) if isinstance(level, tuple) else float(level)


def _parse_homography(rows: Any) -> Array | None:
    """Convert stored rows to a 3x3 matrix, or None to None; raise FileError if the matrix is degenerate."""
    if rows is None:
        return None
    homography = np.array(rows, float).reshape(3, 3)
    min_determinant, max_determinant = _DETERMINANT_RANGE
    if not min_determinant < abs(np.linalg.det(homography)) < max_determinant:
        raise FileError("its homography is degenerate; pack the burst again")
    return homography


def _encode_json_value(value: Any) -> Any:
    """Encode bytes, EXIF rationals and arrays as tagged JSON objects, and unknown types as strings."""
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, IFDRational):
        return {"ratio": [value.numerator, value.denominator]}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist(), "dtype": value.dtype.name}
    return value.item() if isinstance(value, np.generic) else str(value)


def _decode_json_object(fields: dict[str, Any]) -> Any:
    """Decode a tagged object of `_encode_json_value`; in any other object, convert lists to tuples."""
    if fields.keys() == {"base64"}:
        return base64.b64decode(fields["base64"])
    if fields.keys() == {"ratio"}:
        return IFDRational(*fields["ratio"])
    if fields.keys() == {"array", "dtype"}:
        return np.array(fields["array"], fields["dtype"])
    return {key: _convert_lists_to_tuples(value) for key, value in fields.items()}


def _convert_lists_to_tuples(value: Any) -> Any:
    """Convert nested lists to nested tuples, and return any other value unchanged."""
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value
