"""The model of Pickup et al. by itself, for known motion and for priors of your own.

Nothing is estimated unasked: there are no robust weights, no local motion, and the noise and PSF are given.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from burstsharp import formats, options
from burstsharp.arrays import Array, FloatArray
from burstsharp.errors import InputError
from burstsharp.estimation.cross_validation import (
    clear_validation_mask,
    create_validation_mask,
    cross_validate_prior,
)
from burstsharp.estimation.image_estimation import (
    estimate_initial_prior,
    run_initial_ml_iterations,
    run_map_iterations,
    run_ml_iterations,
    set_average_estimate,
)
from burstsharp.estimation.marginalization import marginalize_registration
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.motion_refinement import refine_model
from burstsharp.estimation.tile import Tile
from burstsharp.frames import Frame
from burstsharp.geometry import MOTION_DOF_COUNTS, Box, MotionBasis, is_plausible_homography, transform_points
from burstsharp.imaging.grid import Grid
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.noise import NoiseModel
from burstsharp.imaging.psf import BlurGeometry, compute_support_radius
from burstsharp.imaging.sampling import Prediction, add_sampling_adjoint
from burstsharp.optimization.huber import Huber
from burstsharp.optimization.nu_method import Prior
from burstsharp.pipeline.config import load_psf
from burstsharp.pipeline.tiling import compute_output_size
from burstsharp.registration.photometric import PhotometricModel
from burstsharp.registration.registered_frame import RegisteredFrame
from burstsharp.result import squeeze_single_channel

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

__all__ = ["Estimate", "Huber", "OwnPrior", "Problem"]

_METHODS = ("average", "ml", "map", "joint", "marginal", "joint+marginal")
_ITERATIONS_PER_ROUND, _CROSS_VALIDATION_ROUND_COUNT = 10, 4  # chosen


@dataclass(frozen=True)
class OwnPrior:
    """Any smooth cost on the image, which is added to the sum of (residual / noise)^2."""

    gradient: Callable[[FloatArray], Array]
    """The gradient of the cost, for an image of shape (channels, height, width)."""
    largest_curvature: float
    """A bound on the eigenvalues of the cost's Hessian."""

    def compute_curvature_bound(self, channel_count: int, weight_map: FloatArray) -> FloatArray:
        """Return half of `largest_curvature` at every pixel, (height, width)."""
        return np.full_like(weight_map, self.largest_curvature / 2)

    def add_negative_half_gradient(
        self, estimate: FloatArray, weight_map: FloatArray, top: int, bottom: int, out: FloatArray
    ) -> None:
        """Add -1/2 `gradient(estimate)` to rows `top` to `bottom` - 1 of `out`."""
        out[:, top:bottom] -= 0.5 * self.gradient(estimate)[:, top:bottom]


class Estimate(NamedTuple):
    """The outcome of `Problem.solve`. The arrays after `image` have one entry for each frame."""

    image: FloatArray
    homographies: Array
    gains: Array
    offsets: Array
    uncertainties: Array
    """The RMS error of the motion, in input pixels; 0 where it was not estimated."""
    prior: Prior | None


class Problem:
    """Eq. 1: frame k is gains[k] * W(homographies[k]) x + offsets[k], plus noise. Frame 0 is the reference.

    Args:
        source: As for `super_resolve`. Values are fractions of full scale, or a float array's own.
        homographies: (frames, 3, 3), from each frame's pixels to the reference's.
        scale: Pixels of x per input pixel.
        psf: A Gaussian's sigma in input pixels, "disk:RADIUS", or an image of the PSF.
        noise: The standard deviation of a sample.
        gains: One for all frames, or one for each.
        offsets: Likewise.
        motion: What `joint` and `marginal` may change: `shift`, `affine` or `homography`.
    """

    def __init__(
        self,
        source: formats.Source,
        homographies: Sequence[Array] | Array,
        *,
        scale: float,
        psf: options.PsfOption,
        noise: float,
        gains: Sequence[float] | Array | float = 1.0,
        offsets: Sequence[float] | Array | float = 0.0,
        motion: str = "homography",
    ) -> None:
        burst = formats.open_burst(source)
        frames = [frame for frame in burst.read(range(len(burst))) if isinstance(frame, Frame)]
        region, frame_count, scale = Box(0, 0, *burst.metadata.size), len(frames), options.parse_scale(scale)
        motion = options.parse_choice("motion", motion, ("shift", "affine", "homography"))
        matrices = np.array(homographies, float)
        if matrices.shape != (frame_count, 3, 3):
            raise InputError(f"homographies: not {frame_count} matrices of 3x3; give one for each frame")
        if not all(is_plausible_homography(matrix, region) for matrix in matrices):
            raise InputError("homographies: one mirrors, folds or flattens its frame; check its entries")
        if {np.size(gains), np.size(offsets)} - {1, frame_count} or not (np.min(gains) > 0 and noise > 0):
            raise InputError(
                f"gains, offsets or noise: give 1 or {frame_count} each, with gains and noise above 0"
            )
        if (known_psf := load_psf(psf)) is None:
            raise InputError("psf auto: a Problem needs a known PSF; give a width or an image")
        exposures = np.stack([np.broadcast_to(part, frame_count) for part in (gains, offsets)], 1).tolist()
        geometry, noise_model = BlurGeometry(burst.metadata.pixel_size), NoiseModel(0, noise**2)
        self._model = BurstModel(
            frames=tuple(
                RegisteredFrame(
                    frame, matrix, PhotometricModel(gain, offset), gain, offset, blur_geometry=geometry
                )
                for frame, matrix, (gain, offset) in zip(frames, matrices, exposures, strict=True)
            ),
            # The recorded channels are solved as they are, so that W and a prior act on plain images.
            metadata=replace(burst.metadata, rgb=False, linear=False, chroma_step=(1, 1)),
            region=region,
            intensity_scale=IntensityScale(0, 1),
            motion=motion,
            noise=noise_model,
            min_noise=noise_model,
            single_frame_noise=noise_model,
            registration_sigma_lr=0,
        ).replace_psf(known_psf, is_known=True)
        corners = np.concatenate([transform_points(matrix, region.corners) for matrix in matrices])
        margin_hr = compute_support_radius(known_psf, geometry, scale) + ceil(2 * scale) + 2
        self._grid = Grid(scale, (0, 0), Box.from_points((corners + 0.5) * scale - 0.5).pad(margin_hr))

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of x: (channels, height, width).

        It extends past the reference, to all that any frame sees.
        """
        return self._model.metadata.channels, *self._grid.shape

    def image_of(self, x: Array) -> FloatArray:
        """Return the part of x that the reference shows, laid out as `Result.image`."""
        box = Box(0, 0, *compute_output_size(self._model.region, self._grid.scale)).relative_to(
            self._grid.window
        )
        return squeeze_single_channel(
            np.asarray(np.moveaxis(np.reshape(x, self.shape), 0, 2)[box.slices], np.float32)
        )

    def samples(self) -> FloatArray:
        """Return y minus the offsets: every frame's values, flattened and concatenated."""
        model = self._model
        frame_samples = Tile(model, self._grid).frame_samples
        return np.concatenate(
            [(each.values - np.float32(each.get_frame(model).offset)).ravel() for each in frame_samples]
        )

    def operator(self) -> LinearOperator:
        """Return W, gains included, as an operator from a flattened x to `samples()`.

        `.T` is its transpose.
        """
        try:
            from scipy.sparse.linalg import LinearOperator
        except ImportError:
            raise InputError("the operator needs scipy; run: pip install 'burstsharp[research]'") from None
        model, tile = self._model, Tile(self._model, self._grid)
        blur = tile.get_blur(model, model.reference.blur_geometry)
        stops = np.cumsum([samples.values.size for samples in tile.frame_samples])

        def apply_forward(x: Array) -> Array:
            blurred = blur(np.ascontiguousarray(x, float).reshape(self.shape))
            return np.concatenate(
                [
                    each.get_frame(model).gain * each.predict(blurred).value.ravel()
                    for each in tile.frame_samples
                ]
            )

        def apply_adjoint(y: Array) -> Array:
            total: Array = np.zeros(self.shape)
            for samples, part in zip(tile.frame_samples, np.split(np.ravel(y), stops[:-1]), strict=True):
                values = samples.get_frame(model).gain * part.astype(float).reshape(samples.values.shape)
                add_sampling_adjoint(Prediction(values, 0 * values, 0 * values), samples.coordinates, total)
            return blur(total, transpose=True).ravel()

        return LinearOperator(
            (int(stops[-1]), int(np.prod(self.shape))), apply_forward, apply_adjoint, dtype=float
        )

    def solve(
        self,
        method: str = "map",
        prior: Prior | None = None,
        *,
        rounds: int = 10,
        deviations: Sequence[float] | Array | None = None,
    ) -> Estimate:
        """Estimate the image and, for the joint methods, the motion and the lighting.

        Args:
            method: `average`, `ml`, `map`, `joint`, `marginal` or `joint+marginal`.
            prior: A `Huber` or an `OwnPrior`. By default a Huber prior is cross-validated.
            rounds: Each has about ten iterations on the image, and a step on the motion if it is estimated.
            deviations: The root of C's diagonal, for marginalizing: eight motion parameters in pixels, gain
                and offset. By default they come from the registration.
        """
        method, model, tile = (
            options.parse_choice("method", method, _METHODS),
            self._model,
            Tile(self._model, self._grid),
        )
        set_average_estimate(model, tile)
        if method == "ml":
            run_ml_iterations(model, tile, _ITERATIONS_PER_ROUND * rounds)
        elif method != "average":
            run_initial_ml_iterations(model, tile)
            if prior is None:
                model = _cross_validate(model, tile, is_joint="joint" in method)
                prior = model.prior
            model = _minimize_map_cost(model, tile, prior, rounds, is_joint="joint" in method)
            if "marginal" in method:
                variances = None if deviations is None else self._parse_variances(deviations)
                model = marginalize_registration(model, [tile], prior, rounds, variances)
        basis = MotionBasis(model.region)
        rows = [
            (f.homography, f.gain, f.offset, basis.compute_rms_displacement(f.covariance))
            for f in model.frames
        ]
        homographies, gains, offsets, uncertainties = map(np.array, zip(*rows, strict=True))
        return Estimate(self.image_of(tile.estimate), homographies, gains, offsets, uncertainties, prior)

    def _parse_variances(self, deviations: Any) -> Array:
        """Square ten standard deviations, and set those of the motion parameters that are not free to 0."""
        if np.shape(deviations) != (10,):
            raise InputError("deviations: not ten numbers; give eight for the motion, then gain and offset")
        variances: Array = np.square(deviations, dtype=float)
        variances[MOTION_DOF_COUNTS[self._model.motion] : 8] = 0
        return variances


def _minimize_map_cost(
    model: BurstModel, tile: Tile, prior: Prior, round_count: int, *, is_joint: bool
) -> BurstModel:
    """Minimize eq. 6 over the tile's estimate.

    If `is_joint`, also minimize over the returned model's motion and lighting.
    """
    for _ in range(round_count if is_joint else 0):
        run_map_iterations(model, tile, _ITERATIONS_PER_ROUND, prior)
        model = refine_model(model, [tile], updates_weights=False, updates_noise=False).model
    run_map_iterations(model, tile, _ITERATIONS_PER_ROUND * (round_count // 2 + 1), prior)
    return model


def _cross_validate(model: BurstModel, tile: Tile, *, is_joint: bool) -> BurstModel:
    """Return the model with a cross-validated Huber prior, after a short fit to the training samples."""
    create_validation_mask(model, tile)
    model = replace(model, prior=estimate_initial_prior(model, [tile]))
    model = _minimize_map_cost(model, tile, model.prior, _CROSS_VALIDATION_ROUND_COUNT, is_joint=is_joint)
    model = cross_validate_prior(model, [tile])
    clear_validation_mask(tile)
    return model
