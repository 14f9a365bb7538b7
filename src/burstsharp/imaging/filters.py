"""OpenCV filters that dispatch by device and return float32.

A `plane` is (height, width). An `image` is (height, width) or (height, width, channels).
"""

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.compilation import dispatch_by_device

_GAUSSIAN_RADIUS_SIGMAS = 2.5  # truncation of the kernel; chosen
_MAX_DIRECT_SIGMA = 2.9  # pixels; a wider blur is faster at half the resolution; tuned


def blur_gaussian(image: Array, sigma: float) -> FloatArray:
    """Blur `image` with a Gaussian of `sigma` pixels, truncated at 2.5 sigma, with a reflected border."""
    return filter_gaussian(image, sigma, int(_GAUSSIAN_RADIUS_SIGMAS * sigma + 0.5), cv2.BORDER_REFLECT)


def blur_gaussian_multiscale(plane: FloatArray, sigma: float) -> FloatArray:
    """Blur a (height, width) array by a Gaussian.

    A wide Gaussian is applied at half size, where the resamplings add a variance of 1.
    """
    if sigma < _MAX_DIRECT_SIGMA:
        return filter_gaussian(plane, sigma, int(3.3 * sigma + 1), cv2.BORDER_REFLECT_101)
    blurred = blur_gaussian_multiscale(compute_block_means(plane, 2), (sigma**2 - 1) ** 0.5 / 2)
    return resize_bilinear(blurred, plane.shape)


@dispatch_by_device
def filter_gaussian(image: Array, sigma: float, radius: int, border_type: int) -> FloatArray:
    """Blur `image` with a Gaussian of `sigma` pixels, 2 * radius + 1 taps and a `cv2.BORDER_*` mode."""
    blurred = cv2.GaussianBlur(image, (2 * radius + 1,) * 2, sigma, borderType=border_type)
    return np.asarray(blurred, np.float32).reshape(image.shape)


@dispatch_by_device
def compute_laplacian(plane: FloatArray) -> FloatArray:
    """Compute the 5-point Laplacian: the sum of a pixel's four neighbors minus four times the pixel."""
    return np.asarray(cv2.Laplacian(plane, -1), np.float32)


@dispatch_by_device
def dilate_square(plane: FloatArray, radius: int) -> FloatArray:
    """Compute the maximum over the square of 2 * radius + 1 pixels per side around each pixel."""
    return np.asarray(cv2.dilate(plane, np.ones((2 * radius + 1,) * 2)), np.float32)


@dispatch_by_device
def downsample_pyramid(image: FloatArray) -> FloatArray:
    """Compute the next Gaussian pyramid level: blur, then halve the height and width, rounding up."""
    return np.asarray(cv2.pyrDown(image), np.float32)


@dispatch_by_device
def resize_bilinear(image: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Resize `image` bilinearly to the height and width in `shape[:2]`, keeping its channels."""
    return np.asarray(cv2.resize(image, shape[1::-1]), np.float32).reshape(*shape[:2], *image.shape[2:])


@dispatch_by_device
def compute_block_means(plane: FloatArray, block_size: int) -> FloatArray:
    """Compute the mean of each square block of `block_size` pixels, padding partial ones by replication."""
    padding_y, padding_x = (-length % block_size for length in plane.shape)
    padded = cv2.copyMakeBorder(plane, 0, padding_y, 0, padding_x, cv2.BORDER_REPLICATE)
    output_size = padded.shape[1] // block_size, padded.shape[0] // block_size
    return np.asarray(cv2.resize(padded, output_size, interpolation=cv2.INTER_AREA), np.float32)


@dispatch_by_device
def sample_bilinear(image: FloatArray, x: FloatArray, y: FloatArray) -> FloatArray:
    """Interpolate `image` bilinearly at the 2-D coordinate arrays `x` and `y`, clamped to its border."""
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), np.float32)
