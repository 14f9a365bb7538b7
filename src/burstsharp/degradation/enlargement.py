"""The hypothesis that the frames were enlarged on export, and the recovery of their native samples.

Along each axis, `lattice_search` proposes lattices. The model of one is that each line is an interpolation
of samples on that lattice, plus an error. The null model has as many samples, halfway between those. An
image that was never enlarged has no preferred phase, however soft it is, so both fit it equally well.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.degradation.interpolation import (
    BILINEAR,
    CATMULL_ROM,
    NEAREST_NEIGHBOR,
    SMOOTH_KERNELS,
    AxisInverse,
    Interpolation,
    Lattice,
)
from burstsharp.degradation.lattice_search import (
    Carrier,
    LineSpectra,
    estimate_run_pitch,
    fit_nearest_neighbor,
)
from burstsharp.degradation.probes import convert_to_luma
from burstsharp.errors import InputError
from burstsharp.findings import MAX_NATIVE_SCALE, Finding
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.options import MIN_SIDE_LENGTH_LR

# The size of the sample, for each frame and axis. All are chosen.
_PIXEL_COUNT, _MIN_LINE_COUNT = 16_000, 8
_MAX_BLOCK_COUNT, _RESIDUAL_MARGIN_LR = 4, 3
_PATTERN_RANK = 2  # a tilted grating is a sine and a cosine
_MIN_RELATIVE_VARIANCE = 1e-11  # of the mean square; above the rounding errors of float32
_MIN_PITCH = 1.1  # chosen
_MIN_NATIVE_LENGTH = 16  # chosen
# All are tuned on enlarged and native stills and clips, at several ratios and coding qualities.
_MIN_SIGNIFICANCE, _MIN_PAIRED_SIGNIFICANCE, _MIN_COHERENCE = 12, 6, 0.15
_MIN_AXIS_RATIO, _MIN_RATIO_PRODUCT, _MIN_STRICT_RATIO_PRODUCT = 1.4, 4, 8
# The weaker axis needs a variance ratio of (the stronger one's / knee) ^ exponent.
_WEAKER_AXIS_KNEE, _WEAKER_AXIS_EXPONENT = 4, 0.2
_MIN_WEAKER_AXIS_RATIO = 1.3
_MULTIPLE_EXPONENT = 0.5  # a multiple of the best pitch needs the best variance ratio to this power
_MIN_BLOCK_COHERENCE_FRACTION, _MIN_BLOCKED_AXIS_RATIO = 0.6, 2.8
_MIN_DISTINCTIVE_PITCH = 1.3
_MIN_EXACT_RUN_RATIO = 30  # runs with this variance ratio are equal pixels, and not merely similar ones
_MIN_WEAKENED_PITCH, _MAX_RESIDUAL_RATIO = 1.8, 1.3
_MIN_QUANTIZATION_Z_SCORE, _MAX_QUANTIZATION_SAMPLE_COUNT = 3, 100_000  # chosen
_PITCH_TOLERANCE = 0.015  # relative; exports round their size to an even number of pixels
_SNAP_TOLERANCE_LR = 0.08
_CODEC_BLOCK_SIZE = 8  # pixels, in JPEG and the MPEG family
_BLOCK_FREQUENCY_TOLERANCE = 0.5  # cycles per line
_MAX_INVALID_WEIGHT = 0.15  # of the magnitudes in a native sample's inverse filter; chosen


class AxisFit(NamedTuple):
    """The best model of one axis."""

    interpolation: Interpolation
    variance_ratio: float
    """The null model's residual variance over this model's: the median over the probe frames."""
    residual_variance: float
    """This model's, in squared stored units."""
    has_carrier: bool
    """Whether the lines have a significant carrier near this pitch."""

    @property
    def pitch(self) -> float:
        """Stored pixels per native pixel."""
        return self.interpolation.lattice.pitch

    @property
    def has_runs(self) -> bool:
        """Whether the kernel is nearest-neighbor."""
        return self.interpolation.kernel is NEAREST_NEIGHBOR

    @property
    def has_exact_runs(self) -> bool:
        """Whether the kernel is nearest-neighbor, and fits with almost no error."""
        return self.has_runs and self.variance_ratio >= _MIN_EXACT_RUN_RATIO

    @property
    def is_doubling(self) -> bool:
        """Whether the pitch is 2."""
        return abs(self.pitch / 2 - 1) < _PITCH_TOLERANCE


def _get_variance_ratio(fit: AxisFit | None) -> float:
    """Return the variance ratio of `fit`, or 0 for None."""
    return fit.variance_ratio if fit else 0.0


class Enlargement:
    """An enlargement of one or both axes, and its inverse."""

    def __init__(self, interpolations: Sequence[Interpolation | None], size: tuple[int, int]) -> None:
        """Prepare the inverse of the (x, y) `interpolations`, for frames of `size` stored pixels.

        An axis that was not enlarged has None.
        """
        self._lattices = [each.lattice if each else Lattice(1.0, 0.0) for each in interpolations]
        self._pitches = np.array([lattice.pitch for lattice in self._lattices])
        self._native_size = list(map(Lattice.count_samples, self._lattices, size, strict=True))
        self._kernel_name = " and ".join(dict.fromkeys(each.kernel.name for each in interpolations if each))
        self._inverses = {1 - axis: AxisInverse(each) for axis, each in enumerate(interpolations) if each}

    @property
    def finding(self) -> Finding:
        """The report of this enlargement."""
        ratio_x, ratio_y = (f"{pitch:.3g}" for pitch in self._pitches)
        is_uniform = np.isclose(self._pitches[0], self._pitches[1], rtol=_PITCH_TOLERANCE)
        ratio = f"{ratio_x} times" if is_uniform else f"{ratio_x} times in width and {ratio_y} in height"
        width, height = self._native_size
        return Finding(
            "enlargement",
            f"the frames were enlarged {ratio}, by {self._kernel_name} interpolation or similar; solved on "
            f"their {width}x{height} native pixels, in which the PSF is measured",
            "--native-scale off",
        )

    def convert_metadata(self, metadata: BurstMetadata) -> BurstMetadata:
        """Return `metadata` with the pixel size and the chroma step of the native samples."""
        step_x, step_y = np.maximum(np.rint(metadata.chroma_step / self._pitches), 1).astype(int).tolist()
        width, height = np.multiply(metadata.pixel_size, self._pitches).tolist()
        return replace(metadata, pixel_size=(width, height), chroma_step=(step_x, step_y))

    def convert_frame(self, frame: Frame) -> Frame:
        """Return the native samples of `frame`, in its type and at their positions in its display."""
        pixels, valid = self._apply_inverse(frame.pixels), frame.valid
        if frame.pixels.dtype.kind != "f":
            limits = np.iinfo(frame.pixels.dtype)
            pixels = np.rint(pixels).clip(limits.min, limits.max)
        if valid is not None:
            valid = self._apply_inverse(~valid, is_absolute=True) < _MAX_INVALID_WEIGHT
        pitch_x, pitch_y = np.multiply(frame.pitch, self._pitches).tolist()
        x, y, _ = (frame.to_display @ [*(lattice.origin for lattice in self._lattices), 1]).tolist()
        # A native sample averages the coding error over its area.
        area, step = float(self._pitches.prod()), frame.quantizer_step
        return replace(
            frame,
            pixels=np.ascontiguousarray(pixels, frame.pixels.dtype),
            valid=None if valid is None else np.ascontiguousarray(valid),
            pitch=(pitch_x, pitch_y),
            origin=(x, y),
            quantizer_step=step and step / area**0.5,
        )

    def compare_quantization(self, other: Enlargement, frame: Frame) -> float:
        """Return a z-score of how much closer to whole numbers its samples of `frame` are than `other`'s.

        Each has the score |sum(exp(2 pi i x))| / sqrt(count), over the samples on which they disagree. Some
        resizers round after each axis, the vertical one last, so the best score of either stage counts.
        """
        images, scores = [frame.pixels[..., :1]] * 2, []
        for axis in sorted(self._inverses):
            images = [
                each._inverses[axis].apply(image, axis)
                for each, image in zip((self, other), images, strict=True)
            ]
            samples = np.array(
                [image[:: ceil(image.size / _MAX_QUANTIZATION_SAMPLE_COUNT)] for image in images]
            )
            samples = samples[:, np.abs(samples[0] - samples[1]) > 0.5]
            scores.append(np.abs(np.exp(2j * np.pi * (samples % 1)).sum(1)) / max(samples.shape[1], 1) ** 0.5)
        return float(np.subtract(*np.max(scores, 0)))

    def _apply_inverse(self, image: Array, *, is_absolute: bool = False) -> Array:
        """Apply the inverse along each enlarged axis, to rows first since they are contiguous."""
        for array_axis in sorted(self._inverses):
            image = self._inverses[array_axis].apply(image, array_axis, is_absolute=is_absolute)
        return image


def detect_enlargement(frames: Sequence[Frame]) -> Enlargement | None:
    """Return the enlargement that the probe frames show, or None."""
    if min(frames[0].box[2:]) < _MIN_NATIVE_LENGTH:
        return None
    axes = [_AxisSample(frames, axis) for axis in (0, 1)]
    fits = [axis.search_lattice() for axis in axes]
    weaker_axis = int(np.argmin(list(map(_get_variance_ratio, fits))))
    if (stronger := fits[1 - weaker_axis]) is None:
        return None
    paired = axes[weaker_axis].fit_pitch(stronger.pitch)
    if any(frame.picture_type in ("P", "B") for frame in frames) and _is_weakened_pair(stronger, paired):
        fits[weaker_axis] = paired
        return _build_enlargement(fits, frames[0])
    weaker = max(fits[weaker_axis] or paired, paired, key=_get_variance_ratio)
    min_ratio = max(
        (stronger.variance_ratio / _WEAKER_AXIS_KNEE) ** _WEAKER_AXIS_EXPONENT, _MIN_WEAKER_AXIS_RATIO
    )
    fits[weaker_axis] = weaker if weaker.variance_ratio > min_ratio else None
    # Interlaced fields nearly repeat each other if the scene moves by one line between them.
    if sum(bool(fit and fit.is_doubling) for fit in fits) == 1:
        fits = [
            None if fit and fit.is_doubling and fit.has_runs and not fit.has_exact_runs else fit
            for fit in fits
        ]
    product = np.prod([fit.variance_ratio for fit in fits if fit])
    # A periodic scene can mimic one axis, or a pitch so small that the residual has few degrees of freedom.
    is_distinctive = all(fit and fit.pitch >= _MIN_DISTINCTIVE_PITCH for fit in fits)
    is_adopted = product >= (_MIN_RATIO_PRODUCT if is_distinctive else _MIN_STRICT_RATIO_PRODUCT)
    return _build_enlargement(fits, frames[0]) if is_adopted else None


def _is_weakened_pair(stronger: AxisFit, paired: AxisFit) -> bool:
    """Return whether predicted frames were enlarged along both axes, though only one shows it clearly.

    Motion compensation copies samples off their lattice, most of all along a pan. That axis then keeps only a
    faint carrier, but its residual is still no more than the coding error that the other axis leaves.
    """
    return (
        stronger.pitch >= _MIN_WEAKENED_PITCH
        and paired.has_carrier
        and paired.variance_ratio > 1
        and paired.residual_variance <= _MAX_RESIDUAL_RATIO * stronger.residual_variance
    )


def _build_enlargement(fits: Sequence[AxisFit | None], frame: Frame) -> Enlargement:
    """Build the enlargement of `fits`, with the bilinear kernel if the quantization of `frame` shows it.

    At a ratio of 2, Catmull-Rom interpolation equals bilinear interpolation of sharpened samples, so their
    residuals are the same. Only the right kernel recovers whole numbers.
    """
    interpolations = [fit.interpolation if fit else None for fit in fits]
    enlargement = Enlargement(interpolations, frame.box[2:])
    if frame.pixels.dtype.kind == "f" or not any(
        each.kernel is CATMULL_ROM for each in filter(None, interpolations)
    ):
        return enlargement
    bilinear = Enlargement(
        [each and each._replace(kernel=BILINEAR) for each in interpolations], frame.box[2:]
    )
    z_score = bilinear.compare_quantization(enlargement, frame)
    return bilinear if z_score > _MIN_QUANTIZATION_Z_SCORE else enlargement


def fit_enlargement(frames: Sequence[Frame], ratio: float) -> Enlargement:
    """Fit the phase and the kernel of an enlargement by `ratio`. Without a carrier, it is taken as uncropped.

    Raises:
        InputError: The native frames would be too small.
    """
    width, height = size = frames[0].box[2:]
    if min(size) < MIN_SIDE_LENGTH_LR * ratio:
        detail = f"{width}x{height} pixels would leave a side under {MIN_SIDE_LENGTH_LR}; give a lower ratio"
        raise InputError(detail, option="native_scale", value=f"{ratio:g}")
    uncropped = Lattice(ratio, (ratio - 1) / 2)
    return _build_enlargement(
        [_AxisSample(frames, axis).fit_pitch(ratio, uncropped) for axis in (0, 1)], frames[0]
    )


class _AxisSample:
    """Evenly spaced lines of the probe frames along one axis: 0 for x, 1 for y."""

    def __init__(self, frames: Sequence[Frame], axis: int) -> None:
        self._length, total_count = frames[0].box[2 + axis], frames[0].box[3 - axis]
        self._frame_count = len(frames)
        count = min(total_count, max(_MIN_LINE_COUNT, _PIXEL_COUNT // self._length))
        # Each frame contributes other lines.
        indices = (
            np.linspace(0, total_count - 1, count * len(frames)).round().astype(int).reshape(count, -1).T
        )
        self._lines: FloatArray = np.concatenate(
            [
                convert_to_luma(frame.pixels.swapaxes(0, axis)[line_indices])
                for frame, line_indices in zip(frames, indices, strict=True)
            ]
        )
        self._spectra = LineSpectra(self._lines)

    def search_lattice(self) -> AxisFit | None:
        """Return the best fit among the significant carriers, or None if none beats its null model."""
        max_pitch = min(MAX_NATIVE_SCALE, self._length / _MIN_NATIVE_LENGTH)
        if max_pitch <= _MIN_PITCH:
            return None
        fits, previous_pitch = [], np.inf
        for carrier in self._spectra.scan_carriers(_MIN_PITCH, max_pitch):
            pitch = carrier.lattice.pitch
            is_repeat = previous_pitch < pitch * (1 + _PITCH_TOLERANCE)  # adjacent bands overlap
            if is_repeat or carrier.significance < _MIN_SIGNIFICANCE or carrier.coherence < _MIN_COHERENCE:
                continue
            previous_pitch, min_ratio = pitch, self._get_min_ratio(carrier)
            if min_ratio < np.inf and (fit := self.fit_pitch(pitch)).variance_ratio >= min_ratio:
                fits.append(fit)
        run_pitch = estimate_run_pitch(self._lines, _MIN_PITCH, max_pitch)
        if run_pitch and (fit := self.fit_pitch(run_pitch)).has_exact_runs:
            fits.append(fit)
        if (best := max(fits, key=_get_variance_ratio, default=None)) is None:
            return None
        # Nearest-neighbor fits the fractions of its pitch too, and better if they absorb coding errors.
        return next(
            fit
            for fit in sorted(fits, key=lambda fit: -fit.pitch)
            if fit is best or (fit.has_runs and fit.variance_ratio > best.variance_ratio**_MULTIPLE_EXPONENT)
        )

    def fit_pitch(self, pitch: float, default_lattice: Lattice | None = None) -> AxisFit:
        """Fit the lattice and the kernel near `pitch`, and compare them with the null model.

        Without a significant carrier, the smooth kernels are tried on `default_lattice`, or not at all.
        """
        carrier, lattice = self._spectra.find_carrier(pitch, _PITCH_TOLERANCE), default_lattice
        if carrier and carrier.significance >= _MIN_PAIRED_SIGNIFICANCE:
            lattice = carrier.lattice.snap_to_uncropped(self._length, _SNAP_TOLERANCE_LR * pitch)
        models = [
            Interpolation.from_lattice(lattice, kernel, self._length) for kernel in SMOOTH_KERNELS if lattice
        ]
        models.append(fit_nearest_neighbor(self._lines, pitch, _PITCH_TOLERANCE))
        variances = np.array(list(map(self._compute_residual_variances, models)))
        best_index = int(variances.sum(1).argmin())
        found, kernel, _ = models[best_index]
        null_lattice = Lattice.from_phase(found.pitch, found.origin + found.pitch / 2)
        null_variances = [
            self._compute_residual_variances(Interpolation.from_lattice(null_lattice, each, self._length))
            for each in {kernel, SMOOTH_KERNELS[-1]}
        ]
        ratios = np.min(null_variances, 0) / variances[best_index]
        return AxisFit(
            models[best_index],
            float(np.median(ratios)),
            float(np.median(variances[best_index])),
            has_carrier=lattice is not default_lattice,
        )

    @cached_property
    def _aperiodic_lines(self) -> FloatArray:
        """The lines without the two principal components of each frame's detail.

        A grating at the native Nyquist frequency also fits only one phase, but it is all in those components.
        Combinations of lines are still interpolations of the same lattice.
        """
        lines = self._lines.reshape(self._frame_count, -1, self._length)
        details = np.diff(lines.astype(float), 2)
        components = np.linalg.eigh(details @ details.mT)[1][..., -_PATTERN_RANK:]
        return as_float32(lines - components @ (components.mT @ lines)).reshape(self._lines.shape)

    def _compute_residual_variances(self, model: Interpolation) -> Array:
        """Compute each frame's mean of (y - U x)^2 for the least-squares x, on a few blocks of its lines."""
        blocks, margin = model.split_samples(), int(_RESIDUAL_MARGIN_LR * model.lattice.pitch)
        variances = []
        for block in map(model.build_block, blocks[:: ceil(len(blocks) / _MAX_BLOCK_COUNT)]):
            lines = self._aperiodic_lines[:, block.pixels]
            residuals = (lines - lines @ block.inverse.T @ block.weights.T)[:, margin:-margin]
            variances.append(np.square(residuals).reshape(self._frame_count, -1).mean(1, dtype=float))
        return np.asarray(
            np.maximum(np.mean(variances, 0), _MIN_RELATIVE_VARIANCE * np.square(self._lines).mean() + 1e-30)
        )

    def _get_min_ratio(self, carrier: Carrier) -> float:
        """Return the variance ratio that `carrier` needs, which is higher if a codec's blocks may cause it.

        They cause carriers at the multiples of 1/8 cycle per pixel, the strongest at 7/8. Up to 4/8 they do
        not join as smoothly as an interpolation. Above that, no variance ratio tells the two apart.
        """
        harmonic = _CODEC_BLOCK_SIZE / carrier.lattice.pitch
        if abs(harmonic - round(harmonic)) / _CODEC_BLOCK_SIZE * self._length > _BLOCK_FREQUENCY_TOLERANCE:
            return _MIN_AXIS_RATIO
        highest = self._spectra.find_carrier(_CODEC_BLOCK_SIZE / (_CODEC_BLOCK_SIZE - 1), 0)
        if highest is None or highest.coherence < _MIN_BLOCK_COHERENCE_FRACTION * carrier.coherence:
            return _MIN_AXIS_RATIO
        return _MIN_BLOCKED_AXIS_RATIO if round(harmonic) <= _CODEC_BLOCK_SIZE / 2 else np.inf
