"""Augmented crops of examples as a batch with a differentiable data term, and the loss of the priors."""

import torch
from torch import Tensor, nn

from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.prior_network import PriorNetwork
from burstsharp.networks.unrolled import run_unrolled_network
from burstsharp.training.distortion import compute_distortion_loss
from burstsharp.training.learned.examples import EXAMPLE_SIZE_HR, KERNEL_RADIUS_HR
from burstsharp.training.learned.numba_data_term import NumbaDataTerm
from burstsharp.training.learned.torch_data_term import FrameGroups, TorchDataTerm
from burstsharp.training.replay_buffer import (
    BatchIndices,
    ReplayBuffer,
    apply_dihedral_transform,
    compute_crop_indices,
    gather_crops,
)

_CROP_SIZE_HR = 112  # chosen


class Batch:
    """Crops of examples with their ground truth, as a problem for the unrolled network."""

    def __init__(
        self,
        buffer: ReplayBuffer,
        indices: BatchIndices,
        crop_size: int,
        corners: Tensor,
        flips: Tensor,
        gain: Tensor,
    ) -> None:
        """Crop and augment the examples at `indices`.

        Args:
            buffer: Holds the examples.
            indices: The rows of the batch.
            crop_size: The side length of the crops, in output grid pixels.
            corners: The top-left (x, y) of each crop, (batch, 2).
            flips: Whether to flip in x, flip in y and transpose each crop, (batch, 3).
            gain: Multiplies each crop's intensities and noise sigma, (batch, 1, 1, 1).
        """
        pixel_indices = apply_dihedral_transform(
            compute_crop_indices(corners, crop_size, EXAMPLE_SIZE_HR), flips
        )
        planes = gather_crops(buffer.fixed_arrays["planes"], indices.fixed_rows, pixel_indices)
        ground_truth, map_estimate, corrections, self.subset_shares, self.misfit = planes.split(
            [3, 3, 9, 3, 1], 1
        )
        self.subset_corrections = gain * corrections
        self.ground_truth, self.map_estimate = gain * ground_truth, gain * map_estimate
        *scalars, saturation_level = buffer.fixed_arrays["scalars"][indices.fixed_rows].T[
            ..., None, None, None
        ]
        self.saturation_level = gain * saturation_level
        conditioning = Conditioning(*scalars)
        self.conditioning = conditioning._replace(
            shot_noise=gain * conditioning.shot_noise, read_noise=gain**2 * conditioning.read_noise
        )
        self.groups = groups = _crop_frame_groups(buffer, indices, pixel_indices, flips, gain)
        self.rhs = groups.sum_per_example(groups.rhs, len(planes))
        self.density = groups.sum_per_example(groups.density, len(planes))
        self._data_term = TorchDataTerm(groups) if planes.is_cuda else NumbaDataTerm(groups)

    def blur_planes(self, planes: Tensor, sigma: Tensor) -> Tensor:
        """Blur square planes with a Gaussian of each crop's `sigma` in grid pixels, normalized at edges."""
        positions = torch.arange(planes.shape[-1], device=planes.device)
        taps = torch.exp(-0.5 * ((positions - positions[:, None]) / sigma).square().clamp(max=40))
        taps = taps / taps.sum(-1, keepdim=True)
        return taps @ planes @ taps.mT

    def compute_residuals(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the residual b - N B x and its back-projection. For gray crops, x is the channel mean."""
        return self._data_term(image.lerp(image.mean(1, keepdim=True), self.conditioning.is_gray))


def _crop_frame_groups(
    buffer: ReplayBuffer, indices: BatchIndices, pixel_indices: Tensor, flips: Tensor, gain: Tensor
) -> FrameGroups:
    """Apply each example's crop, flips and gain to its frame groups. Padding slots get zero equations."""
    example_indices = indices.example_indices
    pixel_indices, flips = pixel_indices[example_indices], flips[example_indices]
    valid_mask = indices.valid_mask[:, None, None, None]

    def gather_planes(name: str, positions: Tensor) -> Tensor:
        return gather_crops(buffer.ragged_arrays[name], indices.ragged_rows, positions) * valid_mask

    # A coupling is stored at the lowest index among its pixels, and transposition swaps the two directions.
    x_pairs = pixel_indices[..., 1:].minimum(pixel_indices[..., :-1])
    y_pairs = pixel_indices[:, 1:].minimum(pixel_indices[:, :-1])
    is_transposed = flips[:, 2, None, None, None]
    coupling_x = torch.where(
        is_transposed, gather_planes("coupling_y", x_pairs), gather_planes("coupling_x", x_pairs)
    )
    coupling_y = torch.where(
        is_transposed, gather_planes("coupling_x", y_pairs), gather_planes("coupling_y", y_pairs)
    )
    kernel_size, origins = 2 * KERNEL_RADIUS_HR + 1, torch.zeros_like(pixel_indices[:, 0, :2])
    tap_indices = apply_dihedral_transform(compute_crop_indices(origins, kernel_size, kernel_size), flips)
    kernels = gather_crops(buffer.ragged_arrays["kernels"], indices.ragged_rows, tap_indices)
    color_matrices = buffer.fixed_arrays["color_matrices"][indices.fixed_rows[example_indices]]
    return FrameGroups(
        rhs=gain[example_indices] * gather_planes("rhs", pixel_indices),
        density=gather_planes("density", pixel_indices),
        coupling_x=coupling_x,
        coupling_y=coupling_y,
        coupling_diagonal=gather_planes("coupling_diagonal", x_pairs[:, 1:].minimum(x_pairs[:, :-1])),
        kernels=kernels[:, :3],
        normalized_kernels=kernels[:, 3:],
        color_matrix=color_matrices[:, 0],
        inverse_color_matrix=color_matrices[:, 1],
        example_indices=example_indices,
    )


def compute_losses(networks: nn.ModuleDict, buffer: ReplayBuffer, indices: BatchIndices) -> Tensor:
    """Compute each prior's distortion loss on the same random crops, with random flips and gain."""
    batch_size, device = len(indices.fixed_rows), indices.fixed_rows.device
    corners = torch.randint(EXAMPLE_SIZE_HR - _CROP_SIZE_HR + 1, (batch_size, 2), device=device)
    flips = torch.rand(batch_size, 3, device=device) < 0.5
    gain = 1.15 - 0.5 * torch.rand(batch_size, 1, 1, 1, device=device).square()
    batch = Batch(buffer, indices, _CROP_SIZE_HR, corners, flips, gain)
    priors = [prior for prior in networks.values() if isinstance(prior, PriorNetwork)]
    predictions = [run_unrolled_network(batch, prior, prior.architecture) for prior in priors]
    return torch.stack(
        [
            compute_distortion_loss(
                prediction, batch.ground_truth, batch.saturation_level, batch.conditioning.is_linear
            )
            for prediction in predictions
        ]
    )
