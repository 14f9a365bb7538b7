"""Degradations that a run found and modeled, and the options that force or forbid each."""

from dataclasses import dataclass
from typing import Literal

from burstsharp import options
from burstsharp.errors import InputError

FindingKind = Literal[
    "defocus",
    "motion-blur",
    "psf-variation",
    "enlargement",
    "interlacing",
    "mosaic",
    "hot-pixels",
    "line-offsets",
    "fixed-pattern",
    "bracket",
]

_SWITCH_VALUES = "auto", "off", "on"
_INTERLACE_VALUES = "auto", "off", "tff", "bff"
_CFA_VALUES = "auto", "off", "rggb", "bggr", "grbg", "gbrg"
MAX_NATIVE_SCALE = 8  # chosen


@dataclass(frozen=True)
class Finding:
    """A degradation of the frames that their files do not state."""

    kind: FindingKind
    description: str
    """What was measured and what was done about it, as a phrase with no final period."""
    override: str
    """The command-line option that forbids it, such as `--interlace off`."""

    @property
    def summary(self) -> str:
        """The description with its override, as the terminal and the reports show it."""
        return f"{self.description} ({self.override} overrides)"


@dataclass(frozen=True, kw_only=True)
class DegradationOptions:
    """For each hypothesis, `auto` to test it on the data, `off` to forbid it, or a value that forces it."""

    interlace: str = "auto"
    native_scale: str | float = "auto"
    """The number of stored pixels per native pixel along each axis, if forced."""
    cfa: str = "auto"
    sensor_defects: str = "auto"
    psf_variation: str = "auto"
    tone_map: str = "auto"
    """The hypothesis that the frames are an exposure bracket."""


def parse_degradation_options(
    *,
    interlace: str,
    native_scale: str | float,
    cfa: str,
    sensor_defects: str,
    psf_variation: str,
    tone_map: str,
) -> DegradationOptions:
    """Validate these options of `super_resolve`, and convert their text to lower case."""
    return DegradationOptions(
        interlace=options.parse_choice("interlace", interlace, _INTERLACE_VALUES),
        native_scale=_parse_native_scale(native_scale),
        cfa=options.parse_choice("cfa", cfa, _CFA_VALUES),
        sensor_defects=options.parse_choice("sensor_defects", sensor_defects, _SWITCH_VALUES),
        psf_variation=options.parse_choice("psf_variation", psf_variation, _SWITCH_VALUES),
        tone_map=options.parse_choice("tone_map", tone_map, _SWITCH_VALUES),
    )


def _parse_native_scale(native_scale: str | float) -> str | float:
    """Return `auto`, `off` or a ratio above 1 and up to 8. A ratio of 1 is `off`."""
    if (text := str(native_scale).lower()) in ("auto", "off"):
        return text
    options.reject_comma(native_scale, option="native_scale")
    if not 1 <= (ratio := options.parse_float_or_nan(native_scale)) <= MAX_NATIVE_SCALE:
        detail = f"not auto, off or a ratio from 1 to {MAX_NATIVE_SCALE}; give 3 for frames enlarged 3 times"
        raise InputError(detail, option="native_scale", value=native_scale)
    return ratio if ratio > 1 else "off"
