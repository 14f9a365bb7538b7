"""The offset pattern under a static scene, where only its flat spectrum distinguishes it from the scene.

The estimate is a local Wiener filter of the temporal mean. It is near the pattern where the scene is flat,
and tends to 0 where the scene's local power exceeds the pattern's, as on a star, an edge or a fence.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.degradation.sensor.floor import measure_line_steps
from burstsharp.degradation.sensor.offsets import ClassVariances, OffsetClass
from burstsharp.degradation.sensor.views import SensorView, get_cfa_period, sample_evenly
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.intensity_scale import IntensityScale

# All values are tuned. Lengths are in pixels of one CFA color.
_MAX_FRAME_COUNT = 32
_BAND_SIGMAS = (0.8, 1.4, 2.8)  # the successive blurs of a Laplacian stack
_WINDOW_SIGMA_FACTOR = {OffsetClass.PIXEL: 2, OffsetClass.COLUMN: 8, OffsetClass.ROW: 8}  # per band sigma
_IMPULSE_SIDE = 33  # covers the support of all bands


def estimate_static_pattern(
    views: Sequence[SensorView], intensity_scale: IntensityScale, variances: ClassVariances
) -> dict[OffsetClass, FloatArray]:
    """Estimate the classes in `variances`, in normalized intensity, on the box that all `views` have."""
    sampled, period = sample_evenly(views, _MAX_FRAME_COUNT), get_cfa_period(views[0].frame)
    mean = np.zeros(views[0].frame.pixels.shape, np.float32)
    for view in sampled:
        mean += view.read_intensities(intensity_scale)
    mean /= len(sampled)
    components = {}
    for offset_class in (key for key in OffsetClass if key in variances):  # lines first
        shape = [1 if axis in offset_class.constant_axes else side for axis, side in enumerate(mean.shape)]
        offsets = np.zeros(shape, np.float32)
        for y, x, channel in np.ndindex(period, period, mean.shape[2]):
            plane = mean[y::period, x::period, channel]
            if offset_class is not OffsetClass.PIXEL:
                profile = np.cumulative_sum(measure_line_steps(plane, offset_class), include_initial=True)
                plane = np.expand_dims(profile, offset_class.constant_axes)
            estimate = _filter_white_part(plane, variances[offset_class], _WINDOW_SIGMA_FACTOR[offset_class])
            # A mosaic's line has `period` profiles, one for each of its colors' positions.
            rows, columns = (
                slice(None) if axis in offset_class.constant_axes else slice(start, None, period)
                for axis, start in enumerate((y, x))
            )
            offsets[rows, columns, channel] += estimate / period ** len(offset_class.constant_axes)
        mean -= offsets
        components[offset_class] = offsets
    return components


def _filter_white_part(plane: FloatArray, variance: float, window_sigma_factor: float) -> FloatArray:
    """Estimate the white part of `plane` as sum(band * min(its expected energy / the local energy, 1)).

    The result is 0 at NaN. The plane may be a single row or column.
    """
    impulse = np.zeros([_IMPULSE_SIDE if side > 1 else 1 for side in plane.shape], np.float32)
    impulse.flat[impulse.size // 2] = 1
    is_known = np.isfinite(plane)
    filled = plane if is_known.all() else np.where(is_known, plane, _interpolate_known(plane, is_known))
    estimate = np.zeros(plane.shape, np.float32)
    for sigma, band, response in zip(_BAND_SIGMAS, _iter_bands(filled), _iter_bands(impulse), strict=True):
        expected_energy = np.float32(variance * np.square(response).sum())
        energy = blur_gaussian(np.square(band), window_sigma_factor * sigma)
        estimate += band * (expected_energy / np.maximum(energy, expected_energy))
    return np.asarray(estimate * is_known, np.float32)


def _interpolate_known(plane: FloatArray, is_known: Array) -> FloatArray:
    """Compute the normalized convolution of the known pixels of `plane`, which is 0 far from them."""
    total, density = (
        blur_gaussian(part.astype(np.float32), _BAND_SIGMAS[-1]) for part in (np.nan_to_num(plane), is_known)
    )
    return total / (density + np.float32(1e-12))


def _iter_bands(plane: FloatArray) -> Iterator[FloatArray]:
    """Yield the bands of the Laplacian stack of `plane`, finest first."""
    for sigma in _BAND_SIGMAS:
        blurred = blur_gaussian(np.ascontiguousarray(plane), sigma)
        yield plane - blurred
        plane = blurred
