"""The compressive encoding in which a bracket's radiance is solved."""

from dataclasses import dataclass

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32


@dataclass(frozen=True, eq=False)
class RadianceEncoding:
    """The map asinh(gain * radiance / knee) / (gain * asinh(peak / knee)), for each channel's `gain`.

    It is linear below the knee and logarithmic above it. In linear light, the ringing of a deconvolved
    window would exceed the radiance of its frame, and the shadows would be too faint for the prior.
    """

    knee: float
    peak: float
    """The radiance that is encoded as 1. The unit of both is the reference's full scale."""
    gains: FloatArray
    """The white balance, (channels,). With it, a neutral color has the same ratios at every radiance."""

    def encode(self, radiance: Array | float, color_indices: Array | None = None) -> FloatArray:
        """Encode (..., channels) values or, with each one's `color_indices`, the samples of a mosaic."""
        gains = self.gains if color_indices is None else self.gains[color_indices]
        return as_float32(np.arcsinh(radiance * (gains / self.knee)) / (gains * self._log_range))

    def decode(self, encoded: FloatArray) -> FloatArray:
        """Convert (..., channels) encoded values to radiance, in a new array."""
        radiance = as_float32(encoded * (self.gains * self._log_range))
        np.sinh(radiance, out=radiance)
        radiance *= self.knee / self.gains
        return radiance

    @property
    def _log_range(self) -> float:
        """The value of asinh(peak / knee)."""
        return float(np.arcsinh(self.peak / self.knee))
