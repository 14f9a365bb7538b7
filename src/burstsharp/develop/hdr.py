"""Tone mapping of HLG and PQ images (ITU-R BT.2100) to sRGB."""

import numpy as np

from burstsharp.arrays import Array
from burstsharp.develop.color import (
    SRGB,
    compress_highlights,
    compute_xyz_from_rgb,
    encode_srgb,
    transform_colors,
)

# HDR reference white (ITU-R BT.2408), and the nominal peak of an HLG display (BT.2100).
REFERENCE_WHITE_NITS = 203
DISPLAY_PEAK_NITS = 1000
# The fraction of reference white above which highlights are compressed. Chosen.
HIGHLIGHT_KNEE = 0.5

# Transfer function constants, named as in BT.2100.
_PQ_PEAK_NITS = 10000
_PQ_M1, _PQ_M2 = 0.1593017578125, 78.84375
_PQ_C1, _PQ_C2, _PQ_C3 = 0.8359375, 18.8515625, 18.6875
_HLG_A, _HLG_B, _HLG_C = 0.17883277, 0.28466892, 0.55991073
# The HLG system gamma minus 1, for a display of DISPLAY_PEAK_NITS.
_HLG_LUMINANCE_EXPONENT = 0.2


def _decode_to_nits(signal: Array, transfer_name: str, primaries: int) -> Array:
    """Apply the PQ or HLG EOTF to a (height, width, 1 or 3) signal in [0, 1]; the result is in cd/m^2."""
    signal = signal.clip(0, 1)
    if transfer_name == "pq":
        power = signal ** (1 / _PQ_M2)
        ratio = np.maximum(power - _PQ_C1, 0) / (_PQ_C2 - _PQ_C3 * power)
        return np.asarray(_PQ_PEAK_NITS * ratio ** (1 / _PQ_M1))
    scene_linear = np.where(signal < 0.5, signal**2 / 3, (np.exp((signal - _HLG_C) / _HLG_A) + _HLG_B) / 12)
    luminance_weights = compute_xyz_from_rgb(primaries)[1:2].T.astype(np.float32)
    luminance = scene_linear @ luminance_weights if scene_linear.shape[2] == 3 else scene_linear
    return np.asarray(DISPLAY_PEAK_NITS * luminance**_HLG_LUMINANCE_EXPONENT * scene_linear)


def tone_map_hdr(signal: Array, transfer_name: str, primaries: int) -> Array:
    """Convert an HDR signal to sRGB-encoded values in [0, 1], with DISPLAY_PEAK_NITS mapped to 1.

    Args:
        signal: Encoded values in [0, 1], (height, width, 1 or 3).
        transfer_name: "pq" or "hlg".
        primaries: The ITU-T H.273 code point of the signal's primaries.
    """
    linear = _decode_to_nits(signal, transfer_name, primaries) / REFERENCE_WHITE_NITS
    if linear.shape[2] == 3:
        srgb_from_source = np.linalg.solve(compute_xyz_from_rgb(SRGB), compute_xyz_from_rgb(primaries))
        linear = transform_colors(linear, srgb_from_source)
    return encode_srgb(compress_highlights(linear, HIGHLIGHT_KNEE, DISPLAY_PEAK_NITS / REFERENCE_WHITE_NITS))
