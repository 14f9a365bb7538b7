"""The joint least-squares fit of the scene and the offset pattern to the frames, on one tile of the scene.

With s the temporal noise variance, it minimizes

    sum w (y - gain * S x - f)^2 + sum smoothness * |gradient x|^2 + sum over classes (s / variance) |f_c|^2.

x is the scene as the lens and the pixel blur it. Its grid has twice the resolution of each recorded color, so
that aliasing is explained as scene and not as a pattern.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.degradation.sensor.offsets import ClassVariances
from burstsharp.degradation.sensor.views import SensorView, get_cfa_period
from burstsharp.geometry import Box, make_translation, transform_points
from burstsharp.imaging.compilation import compile_kernel
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.preview import average_channels
from burstsharp.imaging.sampling import SampleCoordinates

# All values are tuned.
_AVERAGE_SIGMA_HR, _GRADIENT_WINDOW_SIGMA_HR = 1.2, 2.0
_GRADIENT_VARIANCE_FACTOR = 3  # the scene's squared gradient over that of the average image, which is blurred
_MIN_SMOOTHNESS, _MAX_SMOOTHNESS = 0.02, 4.0
_RESIDUAL_WINDOW_SIGMA_LR, _RESIDUAL_TOLERANCE = 1.2, 2.0  # pixels, and noise variances
_EPSILON = 1e-12


@dataclass
class TileSamples:
    """One frame's pixels on a tile."""

    box: Box
    """In sensor coordinates."""
    coordinates: SampleCoordinates
    values: FloatArray
    """(height, width, depth): normalized intensities minus the frame's offset, and 0 where unknown."""
    is_valid: Array
    """(height, width): the sample is known and lies on the grid."""
    gain: float


class SceneTile(NamedTuple):
    """The samples of all frames that show one box of the scene."""

    samples: list[TileSamples]
    grid_shape: tuple[int, int, int]
    """(channels, height, width)."""
    grid_scale: int
    sensor_box: Box
    """Encloses the boxes of `samples`."""

    def compute_interior_mask(self, samples: TileSamples, margin_lr: int) -> Array:
        """Return the mask of the samples that lie at least `margin_lr` pixels inside the tile's box."""
        (x, y, _), (_, height, width) = samples.coordinates, self.grid_shape
        margin = margin_lr * self.grid_scale
        return np.asarray(
            (x >= margin) & (x < width - 1 - margin) & (y >= margin) & (y < height - 1 - margin)
        )


def load_scene_tile(
    views: Sequence[SensorView], anchor: SensorView, box: Box, intensity_scale: IntensityScale
) -> SceneTile:
    """Load the samples of `views` that show what `anchor` shows in its sensor `box`."""
    is_mosaic = get_cfa_period(anchor.frame) > 1
    scale, channel_count = (1, 3) if is_mosaic else (2, anchor.frame.pixels.shape[2])
    height, width = scale * box.height + 1, scale * box.width + 1
    anchor_to_grid = np.diag([scale, scale, 1]) @ make_translation(-box.x, -box.y)
    samples = []
    for view in views:
        to_anchor = view.compute_mapping(anchor)
        source_box = Box.from_points(transform_points(np.linalg.inv(to_anchor), box.corners))
        if not (source_box := source_box.intersect(view.box)).area:
            continue
        crop = view.crop(source_box)
        values = crop.read_intensities(intensity_scale) - np.float32(view.photometric.offset)
        coordinates = SampleCoordinates.from_homography(
            anchor_to_grid @ to_anchor @ make_translation(source_box.x, source_box.y),
            values.shape,
            crop.frame.get_color_indices() if is_mosaic else None,
        )
        x, y, _ = coordinates
        is_valid = np.isfinite(average_channels(values))
        is_valid &= (x >= 0) & (x < width - 1) & (y >= 0) & (y < height - 1)
        values[~is_valid] = 0
        samples.append(TileSamples(source_box, coordinates, values, is_valid, view.photometric.gain))
    sensor_box = Box.from_points(np.concatenate([box.corners, *(each.box.corners for each in samples)]))
    return SceneTile(samples, (channel_count, height, width), scale, sensor_box)


class JointFit:
    """The solution for one tile.

    Attributes:
        pattern: f on the tile's sensor box, (height, width, depth), in normalized intensity.
        weights: w for each item of the tile's samples, (height, width), in [0, 1].
    """

    def __init__(
        self, tile: SceneTile, variances: ClassVariances, noise_variance: float, iteration_count: int
    ) -> None:
        """Solve for the scene and the classes in `variances`. `tile` must have samples.

        The weights are estimated after a third of the `iteration_count` steps of conjugate gradients.
        """
        self._tile = tile
        self._pattern_shape = tile.sensor_box.height, tile.sensor_box.width, tile.samples[0].values.shape[2]
        self._precisions = {key: noise_variance / variance for key, variance in variances.items()}
        self.weights = [samples.is_valid.astype(np.float32) for samples in tile.samples]
        densities = self._compute_densities()
        scene = self._compute_average_image(densities[0])
        self._smoothness = _compute_smoothness(scene, noise_variance)
        self._unknowns = [scene, *(key.reduce_sum(self._sum_components([])) for key in variances)]
        self._run_conjugate_gradients(densities, iteration_count // 3)
        self._update_weights(noise_variance)
        self._run_conjugate_gradients(self._compute_densities(), iteration_count - iteration_count // 3)

    def compute_residuals(self, samples: TileSamples) -> FloatArray:
        """Compute y - gain * S x - f, (height, width, depth), which is 0 for invalid samples."""
        residuals = np.empty_like(samples.values)
        scratch = np.zeros_like(self._unknowns[0]), np.zeros_like(self.pattern)
        weight = samples.is_valid.astype(np.float32)
        self._backproject_frame(samples, weight, 1, (self._unknowns[0], self.pattern), scratch, residuals)
        return residuals

    def _sum_components(self, components: Sequence[FloatArray]) -> FloatArray:
        """Add up the classes' components to a pattern, (height, width, depth)."""
        return sum(components, np.zeros(self._pattern_shape, np.float32))

    def _backproject_frame(
        self,
        samples: TileSamples,
        weight: FloatArray,
        value_factor: float,
        inputs: tuple[FloatArray, FloatArray],
        sums: tuple[FloatArray, FloatArray],
        residuals: FloatArray,
    ) -> None:
        """Call `_accumulate_residuals` for one frame. `inputs` and `sums` are (scene, pattern) pairs."""
        left, top, _, _ = samples.box.relative_to(self._tile.sensor_box)
        factors = np.float32(samples.gain), np.float32(value_factor)
        _accumulate_residuals(
            *samples.coordinates, samples.values, weight, *factors, left, top, *inputs, *sums, residuals
        )

    def _backproject_residuals(
        self, scene: FloatArray, pattern: FloatArray, value_factor: float
    ) -> tuple[FloatArray, FloatArray]:
        """Sum w (value_factor * y - gain * S scene - pattern) onto the grid and onto the sensor."""
        sums = np.zeros_like(scene), np.zeros_like(pattern)
        for samples, weight in zip(self._tile.samples, self.weights, strict=True):
            residuals = np.empty_like(samples.values)
            self._backproject_frame(samples, weight, value_factor, (scene, pattern), sums, residuals)
        return sums

    def _compute_densities(self) -> tuple[FloatArray, FloatArray]:
        """Sum the weights onto the grid, times gain^2, and onto the sensor, times gain."""
        return self._backproject_residuals(
            np.full(self._tile.grid_shape, -1, np.float32), self._sum_components([]), 0
        )

    def _compute_average_image(self, densities: FloatArray) -> FloatArray:
        """Compute the normalized convolution of the samples, (channels, height, width)."""
        totals, _ = self._backproject_residuals(np.zeros_like(densities), self._sum_components([]), 1)
        return np.stack(
            [
                blur_gaussian(total, _AVERAGE_SIGMA_HR) / (blur_gaussian(density, _AVERAGE_SIGMA_HR) + 1e-6)
                for total, density in zip(totals, densities, strict=True)
            ]
        )

    def _compute_descent(self, unknowns: Sequence[FloatArray], value_factor: float) -> list[FloatArray]:
        """Compute the cost's negative half gradient; with a `value_factor` of 0, minus the normal product."""
        scene, *components = unknowns
        scene_sum, pattern_sum = self._backproject_residuals(
            scene, self._sum_components(components), value_factor
        )
        _add_smoothness_descent(scene, self._smoothness, scene_sum)
        return [scene_sum] + [
            key.reduce_sum(pattern_sum) - np.float32(precision) * component
            for (key, precision), component in zip(self._precisions.items(), components, strict=True)
        ]

    def _run_conjugate_gradients(
        self, densities: tuple[FloatArray, FloatArray], iteration_count: int
    ) -> None:
        """Update the unknowns and `pattern`, preconditioned by the output of `_compute_densities`."""
        grid_density, sensor_density = densities
        inverse_diagonals = [1 / (grid_density + 4 * self._smoothness)] + [
            1 / (key.reduce_sum(sensor_density) + np.float32(precision))
            for key, precision in self._precisions.items()
        ]
        descent = self._compute_descent(self._unknowns, 1)
        directions, previous_norm = [np.zeros_like(part) for part in descent], 1.0
        for _ in range(iteration_count):
            scaled = [part * factor for part, factor in zip(descent, inverse_diagonals, strict=True)]
            norm = _compute_inner_product(descent, scaled)
            _add_scaled(scaled, directions, norm / (previous_norm + _EPSILON))
            directions, previous_norm = scaled, norm
            change = self._compute_descent(directions, 0)
            step = norm / (_EPSILON - _compute_inner_product(directions, change))
            _add_scaled(self._unknowns, directions, step)
            _add_scaled(descent, change, step)
        self.pattern = self._sum_components(self._unknowns[1:])

    def _update_weights(self, noise_variance: float) -> None:
        """Set w = min(2 s / local squared residual, 1), which discounts moving objects and overlays."""
        tolerance = np.float32(_RESIDUAL_TOLERANCE * noise_variance)
        for samples, weight in zip(self._tile.samples, self.weights, strict=True):
            energy = average_channels(np.square(self.compute_residuals(samples)))
            weight *= tolerance / np.maximum(blur_gaussian(energy, _RESIDUAL_WINDOW_SIGMA_LR), tolerance)


def _compute_smoothness(average: FloatArray, noise_variance: float) -> FloatArray:
    """Compute the prior's weight, (height, width): noise variance / the scene's local squared gradient."""
    energy = np.mean([np.square(np.gradient(average, axis=axis)).mean(0) for axis in (1, 2)], 0)
    gradient_variance = _GRADIENT_VARIANCE_FACTOR * blur_gaussian(energy, _GRADIENT_WINDOW_SIGMA_HR)
    smoothness = np.float32(noise_variance) / (gradient_variance + np.float32(_EPSILON))
    return np.asarray(smoothness.clip(_MIN_SMOOTHNESS, _MAX_SMOOTHNESS), np.float32)


def _compute_inner_product(first: Sequence[FloatArray], second: Sequence[FloatArray]) -> float:
    """Compute the inner product of two vectors that are stored as lists of arrays."""
    return sum(float(np.vdot(left, right)) for left, right in zip(first, second, strict=True))


def _add_scaled(targets: Sequence[FloatArray], sources: Sequence[FloatArray], factor: float) -> None:
    """Add `factor` times each array of `sources` to the corresponding one of `targets`."""
    for target, source in zip(targets, sources, strict=True):
        target += np.float32(factor) * source


@compile_kernel
def _add_smoothness_descent(scene: FloatArray, smoothness: FloatArray, out: FloatArray) -> None:
    """Add the negative half gradient of sum(smoothness * |forward differences of scene|^2) to `out`."""
    channel_count, height, width = scene.shape
    for channel in range(channel_count):
        plane, total = scene[channel], out[channel]
        for row in range(height):
            for column in range(width - 1):
                total[row, column] += smoothness[row, column] * (plane[row, column + 1] - plane[row, column])
            for column in range(width - 1):
                total[row, column + 1] -= smoothness[row, column] * (
                    plane[row, column + 1] - plane[row, column]
                )
        for row in range(height - 1):
            for column in range(width):
                flux = smoothness[row, column] * (plane[row + 1, column] - plane[row, column])
                total[row, column] += flux
                total[row + 1, column] -= flux


@compile_kernel
def _accumulate_residuals(
    x: FloatArray,
    y: FloatArray,
    color_index: Array,
    values: FloatArray,
    weight: FloatArray,
    gain: np.float32,
    value_factor: np.float32,
    left: int,
    top: int,
    scene: FloatArray,
    pattern: FloatArray,
    scene_sum: FloatArray,
    pattern_sum: FloatArray,
    residuals: FloatArray,
) -> None:
    """Write r = value_factor * values - gain * S scene - pattern to `residuals`, and backproject weight * r.

    gain * S' (weight * r) is added to `scene_sum`, and weight * r to `pattern_sum`, in which the samples
    start at (`left`, `top`). r is 0 where `weight` is, and all other samples must lie on the grid.
    """
    height, width, depth = values.shape
    one = np.float32(1)
    for row in range(height):
        for column in range(width):
            if weight[row, column] == 0:
                for layer in range(depth):
                    residuals[row, column, layer] = 0
                continue
            # Unsigned indices spare numba the test for negative ones.
            x0, y0 = np.uint32(x[row, column]), np.uint32(y[row, column])
            x1, y1 = np.uint32(x0 + 1), np.uint32(y0 + 1)
            sensor_x, sensor_y = np.uint32(left + column), np.uint32(top + row)
            right, lower = x[row, column] - np.float32(x0), y[row, column] - np.float32(y0)
            upper_gain, lower_gain = gain * (one - lower), gain * lower
            tap00, tap01 = upper_gain * (one - right), upper_gain * right
            tap10, tap11 = lower_gain * (one - right), lower_gain * right
            for layer in range(depth):
                channel = np.uint32(color_index[row, column] + layer)
                prediction = tap00 * scene[channel, y0, x0] + tap01 * scene[channel, y0, x1]
                prediction += tap10 * scene[channel, y1, x0] + tap11 * scene[channel, y1, x1]
                prediction += pattern[sensor_y, sensor_x, layer]
                residual = value_factor * values[row, column, layer] - prediction
                residuals[row, column, layer] = residual
                weighted = weight[row, column] * residual
                pattern_sum[sensor_y, sensor_x, layer] += weighted
                scene_sum[channel, y0, x0] += tap00 * weighted
                scene_sum[channel, y0, x1] += tap01 * weighted
                scene_sum[channel, y1, x0] += tap10 * weighted
                scene_sum[channel, y1, x1] += tap11 * weighted
