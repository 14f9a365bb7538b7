"""Adaptation of a frame that another processing chain rendered, as a Motion Photo's still and video are.

They differ in magnification, tone curve, color and local tone mapping, and in their errors.
"""

from dataclasses import replace

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.frames import Frame, NoiseCurve
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.intensity_scale import SATURATION_FRACTION
from burstsharp.imaging.preview import average_channels
from burstsharp.registration.optical_flow import OpticalFlow
from burstsharp.registration.photometric import PhotometricModel
from burstsharp.registration.pyramid import RegistrationImage, get_stored_box
from burstsharp.registration.registered_frame import RegisteredFrame
from burstsharp.registration.tracking import RegistrationReference

# All values are chosen. Lengths are in pixels of the registration image, and values in full scale.
_PREFILTER_SIGMA, _GAIN_SIGMA = 1.5, 8.0
_MAX_SAMPLE_COUNT, _IRLS_ITERATION_COUNT = 20_000, 3
_OUTLIER_FACTOR = 3  # times the median error
_RIDGE_VARIANCE = 1e-5  # a color direction with less variance keeps its values
_GAIN_OFFSET = np.float32(0.05)  # added to both values of a ratio, so that it is stable near black
_ERROR_CROP_SIDE, _ERROR_QUANTILE = 768, 0.95  # display pixels; larger errors are moving objects
_MAX_NOISE_FACTOR = 1e3
_WHITE = 2**16 - 1


def limit_magnification(frame: Frame, max_magnification: float) -> Frame:
    """Downsample `frame` by area to at most `max_magnification` of its pixels per display pixel.

    Finer detail would not fit on the output grid, and would count as a mismatch.
    """
    factor = max_magnification * min(frame.pitch)
    if factor >= 1:
        return frame
    size = tuple(max(round(side * factor), 1) for side in frame.box[2:])
    pitch = np.multiply(frame.pitch, frame.box[2:]) / size
    (pitch_x, pitch_y), (x, y) = pitch.tolist(), (frame.origin + (pitch - frame.pitch) / 2).tolist()

    def resize_area(image: Array) -> Array:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA).reshape(*size[::-1], *image.shape[2:])

    valid = None if frame.valid is None else resize_area(frame.valid * np.uint8(255)) == 255
    return replace(
        frame, pixels=resize_area(frame.pixels), valid=valid, pitch=(pitch_x, pitch_y), origin=(x, y)
    )


def match_rendition(registered: RegisteredFrame, reference: RegistrationReference) -> RegisteredFrame:
    """Convert a frame's values to the reference's: by its tone curve, a color matrix and a smooth gain."""
    frame, scale, fixed = registered.frame, reference.intensity_scale, reference.image
    aligned = reference.build_image(frame).warp_onto(registered.homography, fixed)

    def apply_curve(normalized: FloatArray) -> FloatArray:
        return scale.denormalize(registered.photometric.apply_inverse(normalized))

    source = blur_gaussian(apply_curve(aligned.color), _PREFILTER_SIGMA)
    target = blur_gaussian(scale.denormalize(fixed.color), _PREFILTER_SIGMA)
    matrix, weights = _fit_color_matrix(source, target, aligned.valid * fixed.valid)
    numerator, denominator = (
        blur_gaussian(weights[..., None] * (np.maximum(image, 0) + _GAIN_OFFSET), _GAIN_SIGMA)
        + np.float32(1e-4)
        for image in (target, _apply_color_matrix(matrix, source))
    )
    to_image = np.linalg.solve(fixed.to_display, registered.stored_to_reference)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    gains = cv2.warpPerspective(
        numerator / denominator, to_image, frame.box[2:], None, flags, cv2.BORDER_REPLICATE
    )

    values = frame.get_values()
    is_unclipped = np.maximum.reduce(list(np.moveaxis(values, 2, 0))) < SATURATION_FRACTION
    values = _apply_color_matrix(matrix, apply_curve(scale.normalize(values)))
    values = (values + _GAIN_OFFSET) * gains.reshape(values.shape) - _GAIN_OFFSET
    converted = replace(
        frame,
        pixels=(values.clip(0, 1) * _WHITE + 0.5).astype(np.uint16),
        black=0.0,
        white=float(_WHITE),
        valid=is_unclipped if frame.valid is None else is_unclipped & frame.valid,
    )
    return replace(registered, frame=converted, photometric=PhotometricModel(), gain=1.0, offset=0.0)


def attach_noise_factor(registered: RegisteredFrame, factor: float) -> RegisteredFrame:
    """Give the frame `factor` times the variance of the burst's noise model, at every level."""
    levels = np.zeros((registered.frame.pixels.shape[2], 1), np.float32)
    curve = NoiseCurve(levels, levels + np.float32(factor))
    return replace(registered, frame=replace(registered.frame, noise_curve=curve))


def measure_noise_factor(
    registered: RegisteredFrame, reference: RegistrationReference, noise_variance: float
) -> float:
    """Measure the error variance of a frame of lower magnification, in noise variances of the reference.

    The error is its difference from the downsampled reference, in the middle of the region. It includes
    what its codec removed. `noise_variance` is in normalized intensity.
    """
    box = Box.from_points(reference.region.center[None]).pad(_ERROR_CROP_SIDE // 2).intersect(reference.box)
    corners = transform_points(np.linalg.inv(registered.homography), box.corners)
    crop = registered.frame.crop(get_stored_box(registered.frame, Box.from_points(corners)))
    factor, scale = _MAX_NOISE_FACTOR, reference.intensity_scale
    if crop.box.area:
        assert crop.valid is not None
        recorded = RegistrationImage(
            scale.normalize(crop.get_values()), as_float32(crop.valid), crop.to_display, False, 0
        )
        sharp_crop = reference.frame.crop(get_stored_box(reference.frame, box))
        sharp = RegistrationImage.from_frame(sharp_crop, reference.metadata, box, 1, scale)
        expected = sharp.warp_onto(np.linalg.inv(registered.homography), recorded)
        errors = average_channels(np.square(recorded.color - expected.color))[
            recorded.valid * expected.valid > 0
        ]
        if errors.size:
            factor = float(errors[errors <= np.quantile(errors, _ERROR_QUANTILE)].mean()) / noise_variance
    return float(np.clip(factor, 1, _MAX_NOISE_FACTOR))


def absorb_placement(registered: RegisteredFrame, placement: Array) -> RegisteredFrame:
    """Move the frame's pitch and origin into its homography, from which the solver takes a pixel's size.

    `placement` is the 3x3 map that they include: from the file's display positions to the frame's.
    """
    to_display = registered.frame.to_display

    def get_flow() -> OpticalFlow | None:
        flow = registered.get_flow()
        return flow and flow._replace(from_frame=flow.from_frame @ to_display)

    return replace(
        registered,
        frame=replace(registered.frame, pitch=(1.0, 1.0), origin=(0.0, 0.0)),
        homography=registered.stored_to_reference,
        get_flow=get_flow,
        from_file=np.linalg.solve(to_display, placement),
    )


def _fit_color_matrix(source: FloatArray, target: FloatArray, valid: FloatArray) -> tuple[Array, FloatArray]:
    """Fit target = matrix (source, 1) to two (height, width, channels) images, with Cauchy weights.

    Returns:
        The (channels, channels + 1) matrix, and each pixel's weight, which is 0 outside `valid`.
    """
    channel_count, stride = source.shape[2], int(np.sqrt(valid.size / _MAX_SAMPLE_COUNT)) + 1
    inputs, outputs = (image[::stride, ::stride].reshape(-1, channel_count) for image in (source, target))
    design = np.c_[inputs, np.ones(len(inputs))]
    matrix, weights = np.eye(channel_count, channel_count + 1), valid
    for _ in range(_IRLS_ITERATION_COUNT):
        weighted = design.T * weights[::stride, ::stride].ravel()
        ridge = (_RIDGE_VARIANCE * weighted[-1].sum() + 1e-9) * np.eye(channel_count + 1)
        change = np.linalg.solve(weighted @ design + ridge, weighted @ (outputs - inputs))
        matrix = np.eye(channel_count, channel_count + 1) + change.T
        errors = average_channels(np.abs(_apply_color_matrix(matrix, source) - target))
        typical_error = np.median(errors[valid > 0]) if valid.any() else 0
        weights = as_float32(valid / (1 + np.square(errors / (_OUTLIER_FACTOR * typical_error + 1e-4))))
    return matrix, weights


def _apply_color_matrix(matrix: Array, image: FloatArray) -> FloatArray:
    """Compute matrix (pixel, 1) for each pixel of a (height, width, channels) image."""
    return as_float32(cv2.transform(image, matrix).reshape(image.shape))
