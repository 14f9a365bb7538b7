"""The samples that one frame contributes to one tile, with their coordinates and weights."""

from dataclasses import replace

import numpy as np

from burstsharp.arrays import Array, FloatArray, ToDevice, allocate_zeros, as_float32
from burstsharp.estimation.displacement_field import add_displacement
from burstsharp.estimation.model import BurstModel
from burstsharp.frames import Frame
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.filters import blur_gaussian, dilate_square
from burstsharp.imaging.grid import Grid
from burstsharp.imaging.preview import average_channels, demosaic_frame
from burstsharp.imaging.sampling import Prediction, SampleCoordinates, predict_samples
from burstsharp.registration.gauss_newton import CELLS_TO_PIXELS, compute_cell_centers, compute_cell_moments
from burstsharp.registration.registered_frame import RegisteredFrame

MISFIT_BLOCK_SIZE = 2
"""The side, in input pixels, of the blocks of `FrameSamples.misfit`."""

# Edge weights. All are tuned.
_REGISTRATION_SIGMA_FRACTION = 0.8
_MIN_REGISTRATION_SIGMA_LR = 0.01
_SATURATED_REGISTRATION_SIGMA_LR = 0.2
_SATURATED_RADIUS_LR = 2
_GRADIENT_WINDOW_SIGMA_LR = 0.7
# The initial robust weight is min(sharpness / (fraction * unblurred sharpness), 1) ** exponent. Tuned.
_SHARPNESS_FRACTION, _SHARPNESS_EXPONENT = 0.9, 8
_OVERLAY_SUPPRESSION = 0.999  # fraction of the weight; the rest keeps a fully covered pixel defined
# The reference's white level in a frame, relative to that frame's own, within which both clip alike. Tuned.
_MIN_WHITE_RATIO, _MAX_WHITE_RATIO = 0.9, 1.15


class FrameSamples:
    """One frame's pixels that fall on one tile's grid. Per-sample arrays are (height, width).

    The weight of a sample is the product of `base_weight`, `precision`, `robust_weight` and `edge_weight`.

    Attributes:
        model_index: The frame's index in `BurstModel.frames`.
        to_display: 3x3, from the sample arrays' pixels to the frame's display positions.
        color_indices: The CFA color of each sample; 0 if the frame is no mosaic.
        values: Normalized intensities, (height, width, depth). depth is 1 for a mosaic.
        base_weight: Validity times codec quality, known before any comparison.
        precision: The reciprocal of the noise variance.
        noise_factor: That variance relative to the model's: 1 unless the frame has a noise curve.
        robust_weight: In [0, 1]; low where the frame disagrees with the reference.
        edge_weight: In (0, 1]; low where a registration error would exceed the noise.
        misfit: The local squared residual over the noise variance, on blocks of `MISFIT_BLOCK_SIZE`, as of
            the last update of the robust weights.
        displacement_field: The motion on top of the homography, (cell rows, cell columns, 2), in the
            reference's pixels. None if the frame moves rigidly.
        smoothness_weight: The regularization of that field. None if the field is not being refined.
        coordinates: The sample positions on the grid, as of the last `update_coordinates`.
        inside_mask: True where the whole PSF of the sample lies on the grid, as of the same call.
        validation_mask: True where the sample is held out of every fit, or None.
    """

    precision: FloatArray
    noise_factor: FloatArray | float = 1.0
    edge_weight: FloatArray
    robust_weight: FloatArray
    misfit: FloatArray | None
    _margin_hr: int

    def __init__(
        self, model: BurstModel, model_index: int, grid: Grid, box: Box, to_device: ToDevice
    ) -> None:
        """Load the stored pixels in `box` from frame `model_index` onto the device."""
        registered = model.frames[model_index]
        frame, tone_curve = registered.frame.crop(box), registered.photometric.curve
        self.model_index, self.grid, self.to_display = model_index, grid, frame.to_display
        self.color_indices = to_device(
            frame.get_color_indices() if model.is_mosaic else np.zeros(frame.pixels.shape[:2], np.uint8)
        )
        values = replace(frame, pixels=to_device(frame.pixels)).get_values()
        self.values = model.intensity_scale.normalize(values)
        quality = 0 if registered.has_excessive_blur else float(model.coding_weights[model_index])
        self.base_weight = np.full_like(self.color_indices, quality, np.float32)
        if frame.valid is not None:
            self.base_weight *= frame.valid
        white_level = model.intensity_scale.saturation_level
        if frame.can_saturate and not self.is_reference:
            white_level = self._match_reference_saturation(registered, white_level)
        saturated_mask = (self.values >= np.float32(white_level)) & (
            frame.can_saturate and tone_curve is None
        )
        self._saturated_indices = np.flatnonzero(saturated_mask)
        if model.metadata.linear and model.metadata.rgb and self.has_saturation:
            self._neutralize_highlights(model, frame, saturated_mask)
        if registered.line_gains is not None:
            scale = model.intensity_scale
            self.values = scale.normalize(
                as_float32(scale.denormalize(self.values) / registered.line_gains.compute_gains(frame))
            )
        self._saturated_lower_bounds = self.values.flat[self._saturated_indices]
        if tone_curve is not None:
            self.values, precision_fraction = tone_curve.apply(self.values)
            self.base_weight *= precision_fraction
        self.reset_precision(model)
        self.validation_mask: Array | None = None
        self.reset_state(model)
        self._motion: tuple[object, ...] = ()
        self._update_positions(model)
        self.inside_mask = np.ones_like(self.color_indices, bool)
        self._roi_cell_mask: Array | None = None

    @property
    def is_reference(self) -> bool:
        """Whether these are the reference frame's samples."""
        return self.model_index == 0

    @property
    def has_saturation(self) -> bool:
        """Whether any sample is saturated."""
        return len(self._saturated_indices) > 0

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width) of the per-sample arrays."""
        return tuple(self.color_indices.shape)

    @property
    def valid_mask(self) -> Array:
        """True where a sample lies on the grid and has a positive base weight."""
        valid_mask: Array = self.inside_mask & (self.base_weight > 0)
        return valid_mask

    def get_frame(self, model: BurstModel) -> RegisteredFrame:
        """Return this frame's parameters in `model`."""
        return model.frames[self.model_index]

    def get_to_reference(self, model: BurstModel) -> Array:
        """Return the 3x3 homography from the sample arrays' pixels to the reference's display positions."""
        return np.asarray(self.get_frame(model).homography @ self.to_display)

    def get_roi_cell_mask(self, model: BurstModel) -> Array:
        """Return the mask of the cells that determine the homography: inside the region, under no overlay.

        It is computed once, so that the set of cells stays fixed while the homography is refined.
        """
        if self._roi_cell_mask is None:
            to_reference = self.get_to_reference(model)
            low, high = model.region.pad(1).corners[::2]
            positions = transform_points(to_reference, compute_cell_centers(self.shape))
            mask = ((positions >= low) & (positions <= high)).all(2)
            if model.overlay is not None:
                for to_display in (self.to_display, to_reference):
                    mask &= model.overlay.sample_mask(to_display @ CELLS_TO_PIXELS, mask.shape) == 0
            self._roi_cell_mask = np.asarray(mask)
        return self._roi_cell_mask

    def compute_weight(self) -> FloatArray:
        """Compute each sample's weight in the data term. It is 0 off the grid and for validation samples."""
        weight: FloatArray = self.base_weight * self.precision * self.robust_weight * self.edge_weight
        weight *= (
            self.inside_mask if self.validation_mask is None else self.inside_mask & ~self.validation_mask
        )
        return weight

    def predict(self, blurred: FloatArray) -> Prediction:
        """Interpolate a blurred estimate, (channels, grid height, grid width), at `coordinates`."""
        return predict_samples(blurred, self.coordinates, self.values.shape[2])

    def compute_residuals(self, model: BurstModel, prediction: Prediction) -> FloatArray:
        """Compute values - (gain * prediction + offset), (height, width, depth)."""
        frame = self.get_frame(model)
        return self.values - (np.float32(frame.gain) * prediction.value + np.float32(frame.offset))

    def compute_moments(self, model: BurstModel, prediction: Prediction, weight: FloatArray) -> FloatArray:
        """Compute the weighted Gauss-Newton moments of each cell, (cell rows, cell columns, 5, 5)."""
        frame = self.get_frame(model)
        return compute_cell_moments(
            prediction, self.values, weight, frame.gain, frame.offset, self.grid.scale
        )

    def transfer(self, to_device: ToDevice) -> None:
        """Move the values and the weights to a device."""
        self.color_indices, self.values = to_device(self.color_indices), to_device(self.values)
        self.base_weight, self.precision = to_device(self.base_weight), to_device(self.precision)
        self.edge_weight, self.robust_weight = to_device(self.edge_weight), to_device(self.robust_weight)
        self.misfit = None if self.misfit is None else to_device(self.misfit)
        if not isinstance(self.noise_factor, float):
            self.noise_factor = to_device(self.noise_factor)

    def exclude(self) -> None:
        """Set the base weight of every sample to 0."""
        self.base_weight[:] = 0

    def reset_precision(self, model: BurstModel) -> None:
        """Set `precision` from the model's noise at the recorded intensities."""
        self.precision = model.noise.compute_precision(average_channels(self.values))
        self._apply_noise_curve(model, self.values)

    def reset_state(self, model: BurstModel) -> None:
        """Discard all that was derived from the estimate: the field, the edge and the robust weights."""
        self.displacement_field: FloatArray | None = None
        self.smoothness_weight: float | None = None
        self.edge_weight = np.ones_like(self.base_weight)
        self.robust_weight = np.ones_like(self.base_weight)
        self.misfit = None
        if self.is_reference:
            return
        # Before the first comparison, soft frames must not outweigh a sharp reference.
        sharpness = model.compute_pixel_sharpness(self.get_frame(model))
        relative_sharpness = sharpness / (_SHARPNESS_FRACTION * model.unblurred_sharpness)
        self.robust_weight *= min(relative_sharpness, 1) ** _SHARPNESS_EXPONENT
        if model.overlay is not None:
            overlay_mask = model.overlay.sample_mask(self.to_display, self.shape)
            self.robust_weight *= 1 - np.float32(_OVERLAY_SUPPRESSION) * overlay_mask

    def set_displacement_field(self, field: FloatArray | None) -> None:
        """Replace the displacement field. `coordinates` is stale until `update_coordinates`."""
        self.displacement_field = field

    def update_coordinates(self, model: BurstModel, margin_hr: int) -> None:
        """Recompute `coordinates` from the motion, and `inside_mask` for a border of `margin_hr` pixels."""
        self._update_positions(model)
        if margin_hr == self._margin_hr:
            return
        height, width = self.grid.shape
        self._margin_hr = margin_hr
        x, y, margin = self.coordinates.x, self.coordinates.y, margin_hr
        self.inside_mask = (
            (x >= margin) & (y >= margin) & (x < width - 1 - margin) & (y < height - 1 - margin)
        )

    def impute_saturated_values(self, model: BurstModel, prediction: Prediction) -> None:
        """Overwrite each saturated value with max(recorded value, gain * prediction + offset).

        A saturated sample is only a lower bound. Fitting its recorded value would cause ringing.
        """
        frame = self.get_frame(model)
        expected = frame.gain * prediction.value.flat[self._saturated_indices] + frame.offset
        self.values.flat[self._saturated_indices] = np.maximum(self._saturated_lower_bounds, expected)

    def update_precision(self, model: BurstModel, prediction: Prediction) -> None:
        """Set `precision` from the model's noise at the predicted intensities, which are less noisy."""
        frame = self.get_frame(model)
        level = frame.gain * average_channels(prediction.value) + frame.offset
        self.precision = model.noise.compute_precision(level)
        self._apply_noise_curve(model, prediction.value)

    def update_edge_weight(self, model: BurstModel, prediction: Prediction) -> None:
        """Down-weight samples where a registration error would exceed the noise.

        edge_weight = noise_variance / (noise_variance + (sigma * gain * |gradient|)^2), with the gradient per
        input pixel. sigma is max(0.8 * registration_sigma_lr, 0.01), and at least 0.2 within 2 pixels of a
        saturated sample.
        """
        squared_gradient = average_channels(
            np.square(prediction.gradient_x) + np.square(prediction.gradient_y)
        )
        sigma_lr = np.full_like(
            squared_gradient,
            max(_REGISTRATION_SIGMA_FRACTION * model.registration_sigma_lr, _MIN_REGISTRATION_SIGMA_LR),
        )
        if self.has_saturation:
            sigma_lr = np.maximum(sigma_lr, _SATURATED_REGISTRATION_SIGMA_LR * self.compute_highlight_mask())
        registration_variance = blur_gaussian(squared_gradient, _GRADIENT_WINDOW_SIGMA_LR) * np.square(
            sigma_lr * np.float32(self.grid.scale * self.get_frame(model).gain)
        )
        self.edge_weight = np.reciprocal(1 + self.precision * registration_variance)

    def compute_highlight_mask(self) -> FloatArray:
        """Compute a mask that is 1 within 2 pixels of a saturated sample, and 0 elsewhere."""
        saturated = allocate_zeros(self.base_weight)
        saturated.flat[self._saturated_indices // self.values.shape[2]] = 1.0
        return dilate_square(saturated, _SATURATED_RADIUS_LR)

    def _apply_noise_curve(self, model: BurstModel, values: FloatArray) -> None:
        """Set `noise_factor` at the normalized intensities `values`, and divide `precision` by it."""
        if (curve := self.get_frame(model).frame.noise_curve) is not None:
            self.noise_factor = curve.compute_factors(
                model.intensity_scale.denormalize(values), self.color_indices
            )
            self.precision /= self.noise_factor

    def _update_positions(self, model: BurstModel) -> None:
        """Recompute `coordinates`, unless the arrays that define them are the same objects as last time."""
        homography = self.get_frame(model).homography
        motion = homography, self.displacement_field, model.channel_magnification, self.color_indices
        if list(map(id, motion)) != list(map(id, self._motion)):
            self.coordinates, self._motion, self._margin_hr = self._compute_coordinates(model), motion, -1

    def _compute_coordinates(self, model: BurstModel) -> SampleCoordinates:
        """Map the samples to the grid by the homography, the field and the chromatic aberration."""
        to_grid = self.grid.from_reference @ self.get_to_reference(model)
        coordinates = SampleCoordinates.from_homography(to_grid, self.shape, self.color_indices)
        if self.displacement_field is not None:
            add_displacement(coordinates, self.displacement_field, self.grid.scale)
        if model.channel_magnification.any():
            image_center = transform_points(self.grid.from_reference, Box(0, 0, *model.metadata.size).center)
            magnification = model.channel_magnification.astype(np.float32)[self.color_indices]
            for positions, center in zip(coordinates[:2], image_center.tolist(), strict=True):
                positions += magnification * (positions - center)
        return coordinates

    def _match_reference_saturation(self, frame: RegisteredFrame, saturation_level: float) -> float:
        """Make this frame saturate where the reference does, so that highlights keep one color.

        A darker frame is clipped at the reference's white level. A brighter one loses its saturated samples.

        Returns:
            The normalized intensity from which its samples then count as saturated.
        """
        photometric = frame.photometric
        reference_white = photometric.gain * saturation_level + photometric.offset
        if reference_white > _MAX_WHITE_RATIO * saturation_level or photometric.curve is not None:
            self.base_weight *= average_channels((self.values >= saturation_level).astype(np.float32)) == 0
        elif reference_white < _MIN_WHITE_RATIO * saturation_level:
            self.values = np.minimum(self.values, np.float32(reference_white))
            return reference_white
        return saturation_level

    def _neutralize_highlights(self, model: BurstModel, frame: Frame, saturated_mask: Array) -> None:
        """Raise each saturated RAW sample to the white-balanced level of the brightest color at its pixel.

        Green saturates first, which would leave a pink border on a highlight.
        """
        gains = np.array(model.metadata.white_balance, np.float32)
        brightest = (demosaic_frame(replace(frame, pixels=self.values, black=0.0, white=1.0)) * gains).max(2)
        sample_gains = gains[self.color_indices][..., None] if model.is_mosaic else gains
        neutral_values = np.maximum(self.values, brightest[..., None] / sample_gains)
        self.values = np.where(saturated_mask, neutral_values, self.values)
