"""The options of drizzle, of lucky imaging and of the uncertainty maps, and what they rule out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from burstsharp import options
from burstsharp.errors import InputError
from burstsharp.findings import DegradationOptions
from burstsharp.geometry import LOCAL_MOTIONS
from burstsharp.imaging.adjustment import Adjustment
from burstsharp.methods.drizzle import DEFAULT_PIXFRAC

_VARIANCE_METHODS = ("drizzle",)  # for the nonlinear methods, propagated noise misses the scatter by over 20%
_MIN_PIXFRAC = 0.05  # chosen; a smaller drop is a point in effect


@dataclass(frozen=True, kw_only=True)
class StackingOptions:
    """The validated options."""

    pixfrac: float | None = None
    """None unless the method is drizzle."""
    keep_fraction: float | None = None
    """The share of the frames that lucky imaging keeps, or None without it."""
    saves_weights: bool = False
    saves_variance: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are set, as keywords of `super_resolve`."""
        values = {
            "pixfrac": self.pixfrac,
            "keep": self.keep_fraction and f"{100 * self.keep_fraction:.10g}%",
            "save_weights": self.saves_weights,
            "save_variance": self.saves_variance,
        }
        return {name: value for name, value in values.items() if value}

    @property
    def is_lucky(self) -> bool:
        """Whether the run is lucky imaging."""
        return self.keep_fraction is not None

    @property
    def allows_still(self) -> bool:
        """Whether a Motion Photo's still may be a frame. Drizzle and lucky imaging need uniform frames."""
        return self.pixfrac is None and not self.is_lucky

    def check_supported_by(self, entry_point: str) -> None:
        """Raise InputError for an option that only `super_resolve` has. `entry_point` is for the message."""
        for name in self.settings:
            if name != "pixfrac":
                remedy = "give a frame count" if name == "keep" else "omit it"
                detail = f"it applies to a single image, not to {entry_point}; {remedy}"
                raise InputError(detail, option=name, value=self.settings["keep"] if name == "keep" else None)

    def check_conflicts(
        self,
        motion: str,
        merge: str,
        degradation: DegradationOptions,
        adjustment: Adjustment,
        *,
        is_rectified: bool,
    ) -> None:
        """Raise InputError if one of the other validated options cannot be combined with these."""
        rules = [
            ("keep", "motion", motion not in LOCAL_MOTIONS),
            ("keep", "merge", merge == "reference"),
            ("keep", "sensor_defects", degradation.sensor_defects == "on"),
            ("keep", "tone_map", degradation.tone_map == "on"),
            ("keep", "save_variance", self.saves_variance),
            ("pixfrac", "motion", motion == "local"),
            ("pixfrac", "tone_map", degradation.tone_map == "on"),
            ("save_weights", "rectify", is_rectified),
            ("save_variance", "rectify", is_rectified),
            ("save_variance", "sharpness", adjustment.sharpness != 1),
            ("save_variance", "denoise", adjustment.denoise != 1),
        ]
        self._check_rules(rules)

    def check_streaming(self, *, has_gyro: bool, saves_aligned: bool) -> None:
        """Raise InputError if lucky imaging is combined with an option that needs the frames in memory."""
        self._check_rules([("keep", "gyro", has_gyro), ("keep", "save_aligned", saves_aligned)])

    def _check_rules(self, rules: Iterable[tuple[str, str, bool]]) -> None:
        """Raise InputError for the first (setting, other option, whether they conflict) that applies."""
        flags = {"keep": f"--keep {self.settings.get('keep')}", "pixfrac": "--method drizzle"}
        for name, other_name, is_conflicting in rules:
            if is_conflicting and name in self.settings:
                flag = flags.get(name, f"--{name.replace('_', '-')}")
                raise InputError(f"it cannot be combined with {flag}; omit one of the two", option=other_name)


def parse_stacking_options(
    method_name: str, keep: int | str | None, pixfrac: float | None, save_weights: bool, save_variance: bool
) -> StackingOptions:
    """Validate these options of `super_resolve`. A `keep` that is no percentage is left to `parse_keep`."""
    if save_variance and method_name not in _VARIANCE_METHODS:
        detail = (
            f"the {method_name} method is not linear, so its variance is too uncertain; "
            f"choose --method {' or '.join(_VARIANCE_METHODS)}"
        )
        raise InputError(detail, option="save_variance")
    return StackingOptions(
        pixfrac=_parse_pixfrac(method_name, pixfrac),
        keep_fraction=parse_keep_fraction(keep),
        saves_weights=bool(save_weights),
        saves_variance=bool(save_variance),
    )


def _parse_pixfrac(method_name: str, pixfrac: float | None) -> float | None:
    """Return the drop size from 0.05 to 1 for drizzle, and None for any other method."""
    if pixfrac is None:
        return DEFAULT_PIXFRAC if method_name == "drizzle" else None
    if method_name != "drizzle":
        detail = f"the {method_name} method has no drops; add --method drizzle, or omit it"
        raise InputError(detail, option="pixfrac", value=pixfrac)
    options.reject_comma(pixfrac, option="pixfrac")
    if not _MIN_PIXFRAC <= (value := options.parse_float_or_nan(pixfrac)) <= 1:
        detail = f"not a number from {_MIN_PIXFRAC} to 1; 0.7 shrinks each pixel's side to 70%"
        raise InputError(detail, option="pixfrac", value=pixfrac)
    return value


def parse_keep_fraction(keep: int | str | None) -> float | None:
    """Return the fraction in (0, 1] that a percentage such as "20%" gives, or None for any other value."""
    if not (text := str(keep).strip()).endswith("%"):
        return None
    if not 0 < (percentage := options.parse_float_or_nan(text[:-1])) <= 100:
        detail = "not a percentage over 0 and up to 100, with a decimal point; 20% suits average seeing"
        raise InputError(detail, option="keep", value=keep)
    return percentage / 100
