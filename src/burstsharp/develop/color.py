"""Color spaces and transfer functions."""

import numpy as np

from burstsharp.arrays import Array

# CIE 1931 (x, y) chromaticity of the D65 white point.
D65 = (0.3127, 0.3290)
# ColourPrimaries code points of ITU-T H.273.
SRGB, BT2020, DISPLAY_P3 = 1, 9, 12
# Red, green and blue chromaticities by code point. Callers treat SD primaries as sRGB, as players do.
PRIMARIES = {
    SRGB: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    DISPLAY_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}


def convert_xy_to_xyz(x: float, y: float) -> Array:
    """Convert the chromaticity (x, y) to the CIE XYZ vector with Y = 1."""
    return np.array([x / y, 1, (1 - x - y) / y])


def compute_xyz_from_rgb(primaries: int) -> Array:
    """Compute the (3, 3) matrix from linear RGB to CIE XYZ that maps (1, 1, 1) to D65 with Y = 1.

    Args:
        primaries: A key of PRIMARIES.
    """
    columns = np.transpose([convert_xy_to_xyz(*primary) for primary in PRIMARIES[primaries]])
    return np.asarray(columns * np.linalg.solve(columns, convert_xy_to_xyz(*D65)))


def transform_colors(image: Array, matrix: Array) -> Array:
    """Return `matrix @ pixel` for every pixel of a (height, width, 3) image."""
    import cv2

    return cv2.transform(image, matrix.astype(np.float32))


def encode_srgb(linear: Array) -> Array:
    """Clip linear values to [0, 1] and apply the sRGB transfer function (IEC 61966-2-1)."""
    linear = linear.clip(0, 1)
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def decode_srgb(encoded: Array) -> Array:
    """Convert sRGB-encoded values in [0, 1] to linear values (IEC 61966-2-1)."""
    return np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def compress_highlights(linear: Array, knee: float, peak: float) -> Array:
    """Compress values above `knee` with a continuous slope, so that `peak` maps to 1.

    With e = max(linear - knee, 0), the result is min(linear, knee) + e / (1 + c * e), where
    c = max(1 / (1 - knee) - 1 / (peak - knee), 0).
    """
    excess = np.maximum(linear - knee, 0)
    curvature = max(1 / (1 - knee) - 1 / (peak - knee), 0)
    return np.asarray(np.minimum(linear, knee) + excess / (1 + curvature * excess))
