"""Helpers for the format tests. The input writers are independent of the package's own."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile

from burstsharp.formats import open_burst, write_image
from burstsharp.geometry import Box

SAMPLE_DIRECTORY = Path(__file__).parents[3] / "shared" / "formats"
needs_samples = pytest.mark.skipif(not SAMPLE_DIRECTORY.is_dir(), reason="the sample files are not here")

# From IEC 61966-2-1.
SRGB_FROM_XYZ = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]])
# The color matrix and white balance of an invented camera.
CAMERA_FROM_SRGB = np.array([[0.7, 0.24, 0.06], [0.1, 0.75, 0.15], [0.03, 0.27, 0.7]])
WHITE_BALANCE_GAINS = np.array([2.0, 1.0, 1.6])
# CFA patterns: 0 is red, 1 is green and 2 is blue.
RGGB = np.array([[0, 1], [1, 2]])
X_TRANS = np.array(
    [
        ["RGB".index(letter) for letter in row]
        for row in ["GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG"]
    ]
)


def make_random_array(shape, dtype=np.uint8, seed=0):
    """Return seeded random values: uniform from 0 to the maximum for integers, N(0, 50^2) for floats."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.normal(0, 50, shape).astype(dtype)
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def read_all_frames(source, **options):
    """Open `source` and return (metadata, list of all frames)."""
    burst = open_burst(source, **options)
    return burst.metadata, list(burst.read(range(len(burst))))


def read_single_frame(source, **options):
    """Open a `source` of exactly one frame and return (metadata, frame)."""
    metadata, (frame,) = read_all_frames(source, **options)
    return metadata, frame


def save_image(path, image, metadata, scale=1, region=None, **options):
    """Write `image` with the package's writer and return `path`. `region` defaults to the entire frame."""
    region = region or Box(0, 0, *metadata.size)
    write_image(path, np.asarray(image, np.float32), metadata, scale=scale, region=region, **options)
    return path


def tile_cfa_pattern(pattern, shape):
    """Return the color index of each pixel: the CFA `pattern` repeated to `shape[:2]`."""
    rows, columns = np.indices(shape[:2])
    return pattern[rows % pattern.shape[0], columns % pattern.shape[1]]


def make_mosaic(rgb, pattern=RGGB):
    """Sample `rgb`, (height, width, 3), through the CFA `pattern` to a (height, width) mosaic."""
    return np.take_along_axis(rgb, tile_cfa_pattern(pattern, rgb.shape)[..., None], 2)[..., 0]


def encode_rationals(values):
    """Encode `values` as a flat list of TIFF numerators and denominators, to 4 decimal places."""
    return [number for value in np.ravel(values) for number in (round(value * 10000), 10000)]


def encode_opcode_list(*opcodes):
    """Encode (opcode ID, parameter bytes) pairs as a DNG opcode list of mandatory version 1.3 opcodes."""
    parts = [struct.pack(">4I", code, 0x01030000, 0, len(body)) + body for code, body in opcodes]
    return struct.pack(">I", len(parts)) + b"".join(parts)


def write_dng(
    path, counts, pattern=RGGB, black=64, white=1023, tags=(), main_tags=(), sub_ifd=False, **options
):
    """Write a DNG of the sensor values `counts`: a mosaic or, if `pattern` is None, linear RAW.

    `tags` go in the RAW image's IFD and `main_tags` in IFD 0; both are (code, type, count, value) tuples.
    With `sub_ifd`, IFD 0 holds a thumbnail and the RAW image is its SubIFD. `options` go to tifffile.
    """
    is_color = pattern is not None or counts.ndim == 3
    main_tags = [(271, "s", 0, "Maker"), (272, "s", 0, "Model"), (50706, "B", 4, (1, 4, 0, 0)), *main_tags]
    main_tags += [(50708, "s", 0, "Maker Model")]
    if is_color:
        main_tags += [
            (
                50721,
                "2i",
                9,
                encode_rationals(CAMERA_FROM_SRGB @ SRGB_FROM_XYZ / WHITE_BALANCE_GAINS[:, None]),
            )
        ]
        main_tags += [(50728, "2I", 3, encode_rationals(1 / WHITE_BALANCE_GAINS)), (50778, "H", 1, 21)]
    raw_tags = [*tags, (50714, "2I", np.size(black), encode_rationals(black))]
    raw_tags += [(50717, "I", 1, white)] if white else []
    if pattern is not None:
        raw_tags += [(33421, "H", 2, pattern.shape), (33422, "B", pattern.size, pattern.ravel().tolist())]
    options |= {"photometric": 34892 if counts.ndim == 3 else 32803, "metadata": None, "subfiletype": 0}
    with tifffile.TiffWriter(path) as tiff:
        if sub_ifd:
            tiff.write(
                make_random_array((8, 8, 3)), subfiletype=1, subifds=1, extratags=main_tags, metadata=None
            )
        planar_config = "contig" if counts.ndim == 3 else None
        tiff.write(
            counts,
            extratags=raw_tags if sub_ifd else raw_tags + main_tags,
            planarconfig=planar_config,
            **options,
        )
    if not is_color:
        with tifffile.TiffFile(path, mode="r+") as tiff:
            tiff.pages.first.tags[262].overwrite(34892)
    return path


def write_ser(path, frames, color_id=0, bit_depth=8, little_endian_flag=0, ticks=()):
    """Write a SER video with the given ColorID, bit depth, LittleEndian field and 100 ns timestamps."""
    frame_count, height, width = frames.shape[:3]
    header = b"LUCAM-RECORDER" + struct.pack(
        "<7I", 0, color_id, little_endian_flag, width, height, bit_depth, frame_count
    )
    path.write_bytes(header.ljust(178, b"\0") + frames.tobytes() + np.array(ticks, "<i8").tobytes())
    return path


def write_video(
    path, frames, codec="libx264", pix_fmt="yuv420p", options=None, timestamps=None, configure_stream=None
):
    """Encode `frames`, RGB arrays or PyAV frames, as a 25 fps video and return `path`.

    `timestamps` are in units of 1/25 s. `configure_stream(stream)` is called before encoding.
    """
    frames = [
        av.VideoFrame.from_ndarray(frame, "rgb24") if isinstance(frame, np.ndarray) else frame
        for frame in frames
    ]
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 25, options or {}, width=frames[0].width, height=frames[0].height)
        stream.codec_context.pix_fmt, stream.codec_context.thread_count = pix_fmt, 1
        if configure_stream:
            configure_stream(stream)
        for timestamp, frame in zip(timestamps or range(len(frames)), frames, strict=True):
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def make_planar_frame(pix_fmt, *planes):
    """Return a PyAV frame in the planar_config format `pix_fmt` whose planes hold the 2-D arrays `planes`."""
    frame = av.VideoFrame(planes[0].shape[1], planes[0].shape[0], pix_fmt)
    for target, plane in zip(frame.planes, planes, strict=True):
        np.ndarray(plane.shape, plane.dtype, target, strides=(target.line_size, plane.itemsize))[:] = plane
    return frame
