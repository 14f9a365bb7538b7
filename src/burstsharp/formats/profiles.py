"""ICC profiles for files that describe their color space with code points or chromaticities."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from burstsharp.arrays import Array
from burstsharp.develop.color import BT2020, D65, PRIMARIES, SRGB, decode_srgb
from burstsharp.develop.hdr import tone_map_hdr
from burstsharp.develop.tags import Tags

# The encoded values at which a profile's transfer function is tabulated. The count is chosen.
TRANSFER_CURVE_INPUTS = np.linspace(0, 1, 1024, dtype=np.float32)
# TransferCharacteristics code points of ITU-T H.273.
TRANSFER_LINEAR, TRANSFER_PQ, TRANSFER_HLG = 8, 16, 18
_D50 = 0.3457, 0.3585  # the white point to which an ICC profile adapts its colorants


def build_icc_profile(
    linear_values: Array,
    is_rgb: bool,
    primaries: Sequence[Sequence[float]] = PRIMARIES[SRGB],
    white_point: Sequence[float] = D65,
) -> bytes:
    """Build an RGB or gray ICC profile with a tabulated transfer function.

    Args:
        linear_values: The linear light of each value of TRANSFER_CURVE_INPUTS.
        is_rgb: False for a gray profile, which ignores `primaries`.
        primaries: The (x, y) chromaticities of red, green and blue.
        white_point: The (x, y) chromaticity of white.
    """
    import imagecodecs

    return imagecodecs.cms_profile(
        "rgb" if is_rgb else "gray",
        whitepoint=(*white_point, 1.0),
        primaries=[component for x, y in primaries for component in (x, y, 1.0)] if is_rgb else None,
        transferfunction=linear_values.astype(np.float32),
    )


def build_color_tags(primaries: int, transfer: int, is_rgb: bool) -> Tags:
    """Build color tags from the ITU-T H.273 code points that video, HEIF, AVIF and PNG files state.

    Returns:
        "hdr" and "primaries" for PQ or HLG; "icc" for linear values or for known primaries other than sRGB's;
        otherwise no tags, which means sRGB.
    """
    if transfer in (TRANSFER_PQ, TRANSFER_HLG):
        return {
            "hdr": "pq" if transfer == TRANSFER_PQ else "hlg",
            "primaries": primaries if primaries in PRIMARIES else BT2020,
        }
    primaries = primaries if primaries in PRIMARIES else SRGB
    if transfer == TRANSFER_LINEAR or (is_rgb and primaries != SRGB):
        linear_values = (
            TRANSFER_CURVE_INPUTS if transfer == TRANSFER_LINEAR else decode_srgb(TRANSFER_CURVE_INPUTS)
        )
        return {"icc": build_icc_profile(linear_values, is_rgb, PRIMARIES[primaries])}
    return {}


def build_linear_profile(tags: Tags, is_rgb: bool) -> bytes:
    """Build the profile of linear light with the primaries of the "icc" tag, or without one with sRGB's."""
    if not (is_rgb and "icc" in tags):
        return build_icc_profile(TRANSFER_CURVE_INPUTS, is_rgb)
    from PIL import ImageCms

    with suppress(OSError, TypeError):  # the profile is damaged, or has no matrix
        profile: Any = ImageCms.ImageCmsProfile(io.BytesIO(tags["icc"])).profile
        colorants = profile.red_colorant, profile.green_colorant, profile.blue_colorant
        return build_icc_profile(TRANSFER_CURVE_INPUTS, True, [xyy[:2] for _, xyy in colorants], _D50)
    return build_icc_profile(TRANSFER_CURVE_INPUTS, True)


def build_hdr_profile(tags: Tags, is_rgb: bool) -> bytes:
    """Build an ICC profile under which a viewer shows HLG or PQ values approximately as tone-mapped."""
    tone_mapped = tone_map_hdr(TRANSFER_CURVE_INPUTS[None, :, None], tags["hdr"], tags["primaries"]).ravel()
    return build_icc_profile(decode_srgb(tone_mapped), is_rgb, PRIMARIES[tags["primaries"]])
