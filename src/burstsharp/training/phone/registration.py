"""Joint estimation of the crops' motion, exposure and robust weights, and of the blurred image they share."""

from typing import NamedTuple

import torch
from torch import Tensor

from burstsharp.training.phone import filters
from burstsharp.training.phone.exposure import match_exposure
from burstsharp.training.phone.motion import refine_motion, register_pairwise
from burstsharp.training.phone.normal_equations import accumulate_samples
from burstsharp.training.phone.robust_weights import BLOCK_COUNT, NoiseEstimate, compute_robust_weights
from burstsharp.training.phone.solver import interpolate_samples

INTERPOLATION_SCALE = 2
"""Grid pixels per input pixel of the blurred image. Tuned: 3 is no more accurate."""

# These are tuned.
_SMOOTHNESS, _ITERATION_COUNT = 0.005, 6
_CORRELATION_AREA = 1.5  # Input pixels per independent residual.


class Samples(NamedTuple):
    """Every frame's crop, registered to the reference. Each tensor is (frames, channels, 120, 120)."""

    values: Tensor
    """In solved channels, at the reference's exposure."""
    positions: Tensor
    """(x, y) in the reference's crop, in input pixels."""
    weights: Tensor
    """The robust weights, and 0 outside the frame."""


def register_crops(values: Tensor, valid_mask: Tensor, shifts: Tensor) -> tuple[Samples, NoiseEstimate]:
    """Register and weight the crops against the reference, and then again against their own merge.

    The first pass keeps gross outliers out of the merge. The merge has no aliasing and little noise, so the
    second pass is the more exact.

    Args:
        values: The crops in solved channels, the reference first, (frames, 3, 120, 120).
        valid_mask: 1 where a pixel lies inside its frame, (frames, 1, 120, 120).
        shifts: The initial translations from the reference, (frames, 2).
    """
    valid_mask = valid_mask * valid_mask[:1]
    motion = register_pairwise(values[:, :1], valid_mask, shifts)
    # The reference's replicated edge counts, so that every grid pixel has a sample near it.
    valid_mask = torch.cat([0 * valid_mask[:1] + 1, valid_mask[1:]])
    positions, block_positions = motion.compute_positions(), motion.compute_positions(BLOCK_COUNT)

    def compare_frames(
        image: Tensor, weights: Tensor
    ) -> tuple[Samples, NoiseEstimate, Tensor, tuple[Tensor, Tensor]]:
        planes = torch.cat([image, *filters.compute_gradients(image[:, :1])], 1)
        predicted, dx, dy = filters.sample_bilinear(planes, positions).split([3, 1, 1], 1)
        matched = torch.cat([values[:1], match_exposure(values, predicted, weights)[1:]])
        residuals = (matched - predicted) * valid_mask
        weights, noise = compute_robust_weights(residuals, dx * dx + dy * dy, weights, block_positions)
        return Samples(matched, positions, weights * valid_mask), noise, residuals[:, :1], (dx, dy)

    reference = filters.upsample_bicubic(values[:1], INTERPOLATION_SCALE)
    samples, *_ = compare_frames(reference, valid_mask)
    merged = interpolate_samples(
        accumulate_samples(*samples, INTERPOLATION_SCALE), _SMOOTHNESS, _ITERATION_COUNT
    )
    samples, noise, residuals, gradients = compare_frames(merged, samples.weights)
    motion = refine_motion(motion, residuals, gradients, samples.weights, _CORRELATION_AREA)
    return samples._replace(positions=motion.compute_positions()), noise
