"""RAW development in float: lens shading, white balance, highlights, color matrix, exposure, tone curve."""

import numpy as np

from burstsharp.arrays import Array
from burstsharp.develop.color import SRGB, compute_xyz_from_rgb, transform_colors
from burstsharp.develop.tags import get_tags
from burstsharp.frames import BurstMetadata

# The fraction of full scale at which highlights are clipped. Chosen: a reconstructed highlight rings around
# full scale, and clipping slightly lower keeps the ringing from tinting it.
HIGHLIGHT_CLIP_LEVEL = 0.97
# LibRaw's automatic brightness: 1% of the pixels reach white, with a gain of at most 256.
WHITE_PERCENTILE = 99
MAX_EXPOSURE_GAIN = 256


def interpolate_shading(metadata: BurstMetadata, x: Array, y: Array) -> Array | None:
    """Interpolate the lens-shading grid bilinearly at display columns `x` and rows `y`.

    Beyond the outermost cell centers, the gains are extrapolated linearly.

    Returns:
        Gains, (len(y), len(x), channels), or None if the metadata has no shading grid.
    """
    gains = get_tags(metadata).get("shading")
    if gains is None:
        return None
    width, height = metadata.size
    for axis, relative_positions in enumerate(((y + 0.5) / height, (x + 0.5) / width)):
        cell_positions = relative_positions * gains.shape[axis] - 0.5
        lower_indices = np.floor(cell_positions).astype(int).clip(0, gains.shape[axis] - 2)
        fractions = (cell_positions - lower_indices).astype(np.float32).reshape((-1,) + (1,) * (2 - axis))
        lower_gains = gains.take(lower_indices, axis)
        gains = lower_gains + fractions * (gains.take(lower_indices + 1, axis) - lower_gains)
    return gains


def convert_to_linear_srgb(
    values: Array, metadata: BurstMetadata, shading_gains: Array | None, clip_level: float = 1
) -> Array:
    """Apply white balance and lens shading to camera values, clip them, and convert to linear sRGB.

    The white balance gains are scaled so that the smallest is 1 / HIGHLIGHT_CLIP_LEVEL, which makes a pixel
    that is saturated in every channel white. A monochrome image skips the color matrix.

    Args:
        values: Camera values as fractions of full scale, (height, width, 1 or 3).
        metadata: Supplies the white balance and the `camera_from_xyz` tag.
        shading_gains: Lens-shading gains shaped like `values`, or None.
        clip_level: The upper bound of the white-balanced values.
    """
    gains = np.asarray(metadata.white_balance[: values.shape[2]], np.float32)
    gains /= gains.min() * HIGHLIGHT_CLIP_LEVEL
    balanced = np.minimum(values * (gains if shading_gains is None else gains * shading_gains), clip_level)
    if values.shape[2] == 1:
        return np.asarray(balanced)
    camera_from_srgb = get_tags(metadata)["camera_from_xyz"] @ compute_xyz_from_rgb(SRGB)
    # Rows that sum to 1 keep white-balanced neutrals neutral.
    balanced_from_srgb = camera_from_srgb / camera_from_srgb.sum(1, keepdims=True)
    return transform_colors(balanced, np.linalg.inv(balanced_from_srgb))


def compute_exposure_gain(linear: Array) -> float:
    """Compute the gain, in [1, MAX_EXPOSURE_GAIN], that maps the brightest channel's 99th percentile to 1.

    Args:
        linear: Linear values, (height, width, channels).
    """
    white = np.percentile(linear, WHITE_PERCENTILE, axis=(0, 1)).max()
    return float(1 / np.clip(white, 1 / MAX_EXPOSURE_GAIN, 1))


def encode_bt709(linear: Array) -> Array:
    """Clip linear values to [0, 1] and apply the ITU-R BT.709 transfer function, LibRaw's tone curve.

    On an sRGB display, this curve adds the contrast that is expected of a photograph.
    """
    linear = linear.clip(0, 1)
    return np.where(linear < 0.018, 4.5 * linear, 1.099 * linear**0.45 - 0.099)
