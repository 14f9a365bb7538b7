"""Pixel decoders for the raster formats: Pillow, and imagecodecs or OpenCV for high bit depths."""

import io
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import Image

from burstsharp.arrays import Array
from burstsharp.formats import limits
from burstsharp.formats.samples import build_frame
from burstsharp.frames import BurstMetadata, Frame

# Pillow's default limit is 89 megapixels, less than current cameras record.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.MAX_FRAME_PIXELS)

PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF", "JPEG2000")

FrameDecoder = Callable[[int], Frame]
"""Decodes the frame at an index within one file."""


def _apply_cmyk_profile(image: Image.Image) -> Image.Image:
    """Convert a CMYK image to sRGB through its ICC profile. An image without one is returned unchanged."""
    from PIL import ImageCms

    if not (profile := image.info.get("icc_profile")):
        return image
    srgb_profile = ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb_profile, outputMode="RGB") or image


def decode_pillow_image(image: Image.Image, is_gray: bool) -> Frame:
    """Decode a Pillow image to a one-channel or an RGB frame, in which transparent pixels are invalid.

    Integer ("I") and float ("F") modes give one uint16 or float32 channel. All other modes give uint8.
    """
    if image.mode == "CMYK":
        image = _apply_cmyk_profile(image)
    if image.mode.startswith(("I", "F")):
        return build_frame(np.asarray(image, np.float32 if image.mode == "F" else np.uint16))
    has_alpha = image.has_transparency_data
    mode = ("L" if is_gray else "RGB") + ("A" if has_alpha else "")
    return build_frame(np.asarray(image if image.mode == mode else image.convert(mode)), has_alpha=has_alpha)


def _get_jpeg_step(image: Image.Image) -> float | None:
    """Return the mean of a JPEG's 3x3 lowest-frequency luma quantizer steps in full scale, or else None."""
    tables = getattr(image, "quantization", None)
    return float(np.reshape(tables[min(tables)], (8, 8))[:3, :3].mean()) / 255 if tables else None


def create_pillow_decoder(path: Path, is_gray: bool, frame_count: int) -> FrameDecoder:
    """Create a thread-safe decoder that uses Pillow. An animation's file is held in memory."""
    if frame_count == 1:

        def decode_single_image(_frame_index: int) -> Frame:
            with Image.open(path, formats=PILLOW_FORMATS) as image:
                return replace(decode_pillow_image(image, is_gray), quantizer_step=_get_jpeg_step(image))

        return decode_single_image
    # Each frame of an animation depends on the previous ones, so all reads share one decoder state.
    animation, lock = Image.open(io.BytesIO(path.read_bytes()), formats=PILLOW_FORMATS), Lock()

    def decode_animation_frame(frame_index: int) -> Frame:
        with lock:
            animation.seek(frame_index)
            return decode_pillow_image(animation, is_gray)

    return decode_animation_frame


def create_imagecodecs_decoder(
    path: Path, codec: str, metadata: BurstMetadata, white_level: int | None, frame_count: int
) -> FrameDecoder:
    """Create a decoder that uses imagecodecs, which preserves bit depths above 8.

    An animation is decoded in full and cached, because requesting a single AVIF frame crashes the process.

    Args:
        path: The image file.
        codec: The prefix of an imagecodecs function, such as "png" for `png_decode`.
        metadata: Gives the size, and the count of channels to keep.
        white_level: The stored value of full scale, or None for the dtype's.
        frame_count: The count of frames in the file.

    Raises:
        FileError: If the frames would not fit in memory together.
    """
    limits.check_frame_size(metadata.size, metadata.channels, frame_count)

    def decode_file() -> Array:
        import imagecodecs

        return np.asarray(getattr(imagecodecs, f"{codec}_decode")(path.read_bytes()))

    decode_animation = cache(decode_file)

    def decode_frame(frame_index: int) -> Frame:
        samples = decode_animation()[frame_index] if frame_count > 1 else decode_file()
        has_alpha = samples.ndim == 3 and samples.shape[2] in (2, 4)
        frame = build_frame(samples, white_level=white_level, has_alpha=has_alpha)
        return replace(frame, pixels=np.ascontiguousarray(frame.pixels[..., : metadata.channels]))

    return decode_frame


def create_netpbm_decoder(path: Path, white_level: int) -> FrameDecoder:
    """Create a decoder for a 16-bit PGM or PPM that uses OpenCV, which does not rescale the samples."""

    def decode_frame(_frame_index: int) -> Frame:
        import cv2

        samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise OSError("too few samples")
        return build_frame(samples[..., ::-1] if samples.ndim == 3 else samples, white_level=white_level)

    return decode_frame
