"""The affine map between input values and the normalized intensities that the solver uses."""

from dataclasses import dataclass

import numpy as np

from burstsharp.arrays import FloatArray

MID_GRAY = 0.25
"""The normalized intensity at which noise models are compared. The shipped networks were trained with it."""
SATURATION_FRACTION = 0.995
"""The fraction of full scale from which a sample counts as saturated; chosen."""

_MAX_SAMPLE_COUNT = 200_000  # bounds the cost of the quantiles; chosen
_TAIL_FRACTION = 1e-4  # of the values, ignored at each end as outliers; chosen
_MIN_RELATIVE_SPAN = 1e-6  # a smaller range, relative to the maximum, counts as a constant image; chosen


@dataclass(frozen=True)
class IntensityScale:
    """The map (value - low) / span, which gives data in any units a range of about 1."""

    low: float
    span: float

    @classmethod
    def from_values(cls, values: FloatArray, linear: bool) -> IntensityScale:
        """Build the scale that maps the 0.01% and 99.99% quantiles of `values` to 0 and 1.

        If `linear`, `low` is 0, because shot noise is proportional to the value above black. If the range is
        negligible, `span` is the magnitude of the upper quantile, or 1 if that is 0.
        """
        if values.size == 0:
            return cls(0.0, 1.0)
        subsample = values.ravel()[:: values.size // _MAX_SAMPLE_COUNT + 1]
        low, high = np.quantile(subsample, [_TAIL_FRACTION, 1 - _TAIL_FRACTION]).tolist()
        low = 0.0 if linear else low
        return cls(low, high - low if high - low > _MIN_RELATIVE_SPAN * abs(high) else abs(high) or 1.0)

    def normalize(self, values: FloatArray) -> FloatArray:
        """Convert input values to normalized intensities: (values - low) / span."""
        return (values - np.float32(self.low)) / np.float32(self.span)

    def denormalize(self, values: FloatArray) -> FloatArray:
        """Convert normalized intensities to input values: values * span + low."""
        return values * np.float32(self.span) + np.float32(self.low)

    @property
    def saturation_level(self) -> float:
        """The normalized intensity from which a sample counts as saturated."""
        return (SATURATION_FRACTION - self.low) / self.span
