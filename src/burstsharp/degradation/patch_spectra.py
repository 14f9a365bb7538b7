"""Power spectra of aligned patches, split into what the frames share and what differs between them.

Positions are in *sensor pixels*: display positions divided by `BurstMetadata.pixel_size`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.model import BurstModel
from burstsharp.geometry import Box, make_translation, transform_points
from burstsharp.imaging.filters import compute_laplacian
from burstsharp.imaging.preview import average_channels, demosaic_frame
from burstsharp.registration.registered_frame import RegisteredFrame

PATCH_SIDE = 64
"""The largest side of a patch and the side of its FFT, in pixels: four times the widest blur."""

_INTERPOLATION_MARGIN = 4  # stored pixels, for demosaicing and the bicubic kernel


class PatchSpectrum(NamedTuple):
    """Spectra of the Laplacian of one or more patches, in the layout of `rfft2` with side `PATCH_SIDE`."""

    power: Array
    """The periodogram of the aligned mean of the frames."""
    noise_power: Array
    """The part of `power` that the variance between frames explains: noise, aliasing and misregistration."""
    windows: tuple[Array, Array]
    """The vertical and the horizontal factor of the window, whose lengths are the patch's sides."""


def render_gray_patch(model: BurstModel, registered: RegisteredFrame, box: Box) -> FloatArray:
    """Warp the channel mean of a frame onto `box` of the reference's sensor pixels, and divide by its gain.

    The result is (box.height, box.width), and NaN where the frame has no valid pixels.
    """
    patch_to_display = np.diag([*model.metadata.pixel_size, 1.0]) @ make_translation(box.x, box.y)
    patch_to_stored = np.linalg.solve(registered.stored_to_reference, patch_to_display)
    corners = transform_points(patch_to_stored, box.relative_to(box).corners)
    source_box = Box.from_points(corners).pad(_INTERPOLATION_MARGIN).intersect(registered.frame.box)
    if not source_box.area:
        return np.full((box.height, box.width), np.nan, np.float32)
    frame = registered.frame.crop(source_box)
    gray = average_channels(demosaic_frame(frame)) / np.float32(registered.gain)
    if frame.valid is not None:
        gray[~frame.valid] = np.nan
    # With a constant border of NaN, OpenCV's vector code spreads it over whole blocks of pixels.
    warped = cv2.warpPerspective(
        cv2.copyMakeBorder(gray, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=np.nan),
        make_translation(1 - source_box.x, 1 - source_box.y) @ patch_to_stored,
        (box.width, box.height),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return np.asarray(warped, np.float32)


def render_patch_stack(model: BurstModel, box: Box, max_frame_count: int) -> FloatArray:
    """Render `box` with a margin of 1 pixel from the best-coded frames of the reference's magnification."""
    frames = [frame for frame in model.frames if frame.blur_geometry == model.reference.blur_geometry]
    frames = sorted(frames, key=lambda registered: -registered.frame.quality)[:max_frame_count]
    return np.stack([render_gray_patch(model, frame, box.pad(1)) for frame in frames])


def measure_patch_spectrum(stack: FloatArray, exponent: float) -> PatchSpectrum:
    """Measure the spectra of the output of `render_patch_stack`, with its values raised to `exponent`.

    The Laplacian roughly whitens a blurred image, which limits the leakage of the sine window.
    """
    if exponent != 1:
        stack = np.maximum(stack, 0) ** np.float32(exponent)
    laplacians = np.stack([compute_laplacian(plane) for plane in stack])[:, 1:-1, 1:-1]
    window_y, window_x = (np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in laplacians.shape[1:])
    windowed = np.where(np.isnan(laplacians), 0, laplacians) * np.outer(window_y, window_x).astype(np.float32)
    transforms = np.fft.rfft2(windowed, (PATCH_SIDE, PATCH_SIDE))
    power = np.abs(transforms.mean(0)) ** 2
    noise_power = transforms.var(0) / max(len(stack) - 1, 1)
    return PatchSpectrum(power.astype(float), noise_power.astype(float), (window_y, window_x))


def pool_spectra(spectra: Sequence[PatchSpectrum]) -> PatchSpectrum:
    """Pool spectra of equally sized patches by a weighted mean of their amplitudes.

    Under a mean of powers, one patch's periodic texture or high contrast would dominate.
    """
    amplitudes = np.sqrt([(spectrum.power, spectrum.noise_power) for spectrum in spectra])
    weights = (np.square(amplitudes[:, 0]).mean((1, 2)) + 1e-30) ** -0.25
    power, noise_power = np.average(amplitudes, 0, weights) ** 2
    return PatchSpectrum(power, noise_power, spectra[0].windows)
