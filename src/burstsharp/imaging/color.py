"""The transform between solved channels (luma and two chroma differences) and recorded channels (RGB)."""

import numpy as np

from burstsharp.arrays import FloatArray
from burstsharp.frames import BurstMetadata
from burstsharp.imaging.compilation import compile_kernel, dispatch_by_device

CODEC_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601
_CHROMA_SIGMA_PER_STEP = 0.45  # Gaussian sigma, as a fraction of the chroma sample spacing; chosen


def build_color_matrix(metadata: BurstMetadata) -> FloatArray:
    """Build the (channels, channels) matrix M with recorded = M solved; the identity unless frames are RGB.

    Its columns are the gray, red-blue and green-magenta axes, each of norm sqrt(3). Each row is then divided
    by that channel's white balance gain.
    """
    if not metadata.rgb:
        return np.eye(metadata.channels, dtype=np.float32)
    # Subsampled chroma has a wider blur than luma, so the chroma axes must not change the codec's luma.
    luma_weights = CODEC_LUMA_WEIGHTS if metadata.chroma_step != (1, 1) else np.ones(3)
    red_blue_axis = np.cross(luma_weights, [0, 1, 0])
    green_magenta_axis = np.cross(luma_weights, red_blue_axis)
    axes = np.stack([np.ones(3), red_blue_axis, green_magenta_axis], 1)
    axes *= np.sqrt(3) / np.linalg.norm(axes, axis=0)
    return np.ascontiguousarray(axes / np.array(metadata.white_balance)[:, None], np.float32)


def get_chroma_sigma(metadata: BurstMetadata) -> tuple[float, float]:
    """Return the sigma (x, y), in input pixels, of the extra blur from chroma subsampling; 0 without it."""
    sigma_x, sigma_y = (_CHROMA_SIGMA_PER_STEP * step if step > 1 else 0.0 for step in metadata.chroma_step)
    return sigma_x, sigma_y


def apply_color_matrix(matrix: FloatArray, planes: FloatArray) -> FloatArray:
    """Return a copy of `planes` (3, height, width) with each pixel multiplied by `matrix`.

    Planes with any other channel count are copied unchanged.
    """
    return apply_color_matrix_in_place(matrix, planes.copy())


def apply_color_matrix_in_place(matrix: FloatArray, planes: FloatArray) -> FloatArray:
    """Multiply each pixel of `planes` by `matrix` in place, if there are 3 channels, and return `planes`."""
    multiply_color_planes(planes, np.ascontiguousarray(matrix, np.float32))
    return planes


@dispatch_by_device
def multiply_color_planes(planes: FloatArray, matrix: FloatArray) -> None:
    """Multiply each pixel of 3-channel `planes` by a contiguous float32 `matrix` in place, on any device."""
    multiply_color_rows(matrix, planes, 0, planes.shape[1])


@compile_kernel
def multiply_color_rows(matrix: FloatArray, planes: FloatArray, row_start: int, row_stop: int) -> None:
    """Multiply each pixel in rows [row_start, row_stop) by `matrix` in place, if there are 3 channels."""
    if len(planes) != 3:
        return
    (m00, m01, m02), (m10, m11, m12), (m20, m21, m22) = matrix[0], matrix[1], matrix[2]
    for row in range(row_start, row_stop):
        channel0, channel1, channel2 = planes[0, row], planes[1, row], planes[2, row]
        for j in range(len(channel0)):
            v0, v1, v2 = channel0[j], channel1[j], channel2[j]
            channel0[j] = m00 * v0 + m01 * v1 + m02 * v2
            channel1[j] = m10 * v0 + m11 * v1 + m12 * v2
            channel2[j] = m20 * v0 + m21 * v1 + m22 * v2
