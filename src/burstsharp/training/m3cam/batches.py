"""The losses of M3Cam's networks on one batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from burstsharp.training.distortion import compute_distortion_loss
from burstsharp.training.m3cam.examples import BORDER_LR, FRAME_SIZE_LR, MERGE_SIZE_LR
from burstsharp.training.replay_buffer import BatchIndices, ReplayBuffer, compute_crop_indices, gather_crops

# All chosen.
_ITERATION_WEIGHTS = (0.3, 0.2, 0.3, 1.0)  # of the flow network's successive estimates
_RANK_ONE_WEIGHT = 0.5
_TEACHER_FRACTION = 0.75  # of the merge target
_ESTIMATED_FLOW_PROBABILITY = 0.7  # that a merge gets the flow network's output, not the jittered true flow
_ROBUST_WEIGHT_PROBABILITY = 0.5  # that a merge gets weights that mask gross flow errors


def compute_losses(
    networks: nn.ModuleDict, buffer: ReplayBuffer, indices: BatchIndices, teacher: nn.Module | None = None
) -> Tensor:
    """Compute one loss per network: the flow loss for `flow`, and the distortion loss for each merge.

    If `flow` is among `networks`, the merges mostly get its output, and so learn to tolerate its errors.

    Args:
        networks: The networks by name.
        buffer: Holds the examples.
        indices: The rows of the batch.
        teacher: A merge network whose output replaces three quarters of the ground truth. It lacks the
            unrecoverable detail, which only adds gradient noise to a short run.
    """
    burst_count, device = len(indices.fixed_rows), indices.fixed_rows.device
    frames, motion = (buffer.ragged_arrays[name][indices.ragged_rows] for name in ("frames", "motion"))
    values, sample_mask = frames.permute(0, 3, 1, 2).float().contiguous().split(3, 1)
    true_flow, in_view, initial_flow = motion.permute(0, 3, 1, 2).contiguous().split([2, 1, 2], 1)
    conditioning = buffer.fixed_arrays["conditioning"][indices.fixed_rows][indices.example_indices]
    membership = (
        indices.example_indices == torch.arange(burst_count, device=device)[:, None]
    ) * indices.valid_mask

    def sample_uniform_per_burst() -> Tensor:
        return torch.rand(burst_count, 1, 1, 1, device=device)[indices.example_indices]

    jitter = torch.randn_like(true_flow[..., :1, :1]) * 0.01 * (2.3 * sample_uniform_per_burst()).exp()
    flow, losses = true_flow + jitter, {}
    if "flow" in networks and len(frames) > burst_count:
        others = slice(burst_count, None)  # the non-reference frames
        initial_flow_sigma = buffer.ragged_arrays["initial_flow_sigma"][indices.ragged_rows]
        flows = networks["flow"](
            values,
            sample_mask,
            conditioning,
            torch.ones_like(in_view),
            initial_flow[others],
            initial_flow_sigma[others],
            indices.example_indices[others],
        )
        losses["flow"] = _compute_flow_loss(flows, true_flow[others], in_view[others], membership[:, others])
        estimated_flow = torch.cat([true_flow[:burst_count], flows[-1].detach()])
        flow = torch.where(sample_uniform_per_burst() < _ESTIMATED_FLOW_PROBABILITY, estimated_flow, flow)
    flow = torch.cat([torch.zeros_like(flow[:burst_count]), flow[burst_count:]])
    # The solver's robust weights mask most gross errors. The phone app has none, so both cases are trained.
    accuracy = in_view / (1 + (flow - true_flow).square().sum(1, keepdim=True).square())
    robust_weight = functional.avg_pool2d(accuracy, 5, 1, 2, False, False) ** 2
    robust_weight = torch.where(sample_uniform_per_burst() < _ROBUST_WEIGHT_PROBABILITY, robust_weight, 1)

    # Each frame's crop follows its mean flow, by a multiple of the Bayer period.
    shift = (2 * (flow.mean((2, 3)) / 2).round()).clamp(-BORDER_LR, BORDER_LR)
    pixel_indices = compute_crop_indices(BORDER_LR + shift.long(), MERGE_SIZE_LR, FRAME_SIZE_LR)
    crops = gather_crops(frames, torch.arange(len(frames), device=device), pixel_indices)
    flow, robust_weight = (
        planes[..., BORDER_LR:-BORDER_LR, BORDER_LR:-BORDER_LR]
        for planes in (flow - shift[..., None, None], robust_weight)
    )
    merge_inputs = *crops.split(3, 1), conditioning, flow, robust_weight, membership
    target = buffer.fixed_arrays["ground_truth"][indices.fixed_rows].permute(0, 3, 1, 2).float().contiguous()
    if teacher is not None:
        with torch.no_grad():
            target = target.lerp(teacher.to(device)(*merge_inputs), _TEACHER_FRACTION)
    saturation_level = buffer.fixed_arrays["saturation_level"][indices.fixed_rows]
    is_linear = conditioning[:burst_count, :1]
    for name, network in networks.items():
        if name != "flow":
            prediction = network(*merge_inputs).contiguous()
            losses[name] = compute_distortion_loss(prediction, target, saturation_level, is_linear)
    # A batch of single-frame bursts has no flow loss.
    return torch.stack([losses.get(name, _create_zero_loss(network)) for name, network in networks.items()])


def _create_zero_loss(network: nn.Module) -> Tensor:
    """Return a scalar 0 that depends on `network`, so that `backward` can be called on it."""
    return 0 * next(network.parameters()).sum()


def _compute_flow_loss(flows: list[Tensor], true_flow: Tensor, in_view: Tensor, membership: Tensor) -> Tensor:
    """Compute the weighted mean over `flows` of the mean over frames of log(error + 0.02).

    A frame's error is the mean of log(1 + endpoint error in pixels), in which pixels that are out of view
    weigh about 5%. The last flow is also penalized where its rank-one deviation exceeds the true flow's.
    """
    pixel_weight, valid_mask, total = in_view + 0.05, membership.sum(0), true_flow.new_zeros(())
    for iteration_weight, flow in zip(_ITERATION_WEIGHTS, flows, strict=True):
        pixel_error = ((flow - true_flow).square().sum(1, keepdim=True) + 1e-5).sqrt().log1p()
        error = (pixel_error * pixel_weight).sum((1, 2, 3)) / pixel_weight.sum((1, 2, 3))
        if flow is flows[-1]:
            excess = compute_rank_one_deviation(flow, membership) - compute_rank_one_deviation(
                true_flow, membership
            )
            error = error + _RANK_ONE_WEIGHT * excess.clamp(0, 0.1)
        total = total + iteration_weight * ((error + 0.02).log() * valid_mask).sum() / (
            valid_mask.sum() + 1e-6
        )
    return total / sum(_ITERATION_WEIGHTS)


def compute_rank_one_deviation(flows: Tensor, membership: Tensor) -> Tensor:
    """Compute each frame's mean |flow - shift * map|, in pixels, separately on the x and y axes.

    `shift` is the frame's mean flow, and `map` is the least-squares fit that all frames of its burst share.
    This replaces eq. 5 of the paper, which divides by one frame's flow, although that can be 0.

    Args:
        flows: (frames, 2, height, width).
        membership: 1 where a frame belongs to a burst, (bursts, frames).

    Returns:
        The mean over both axes, (frames,).
    """
    shifts, same_burst = flows.mean((2, 3), keepdim=True), membership.T @ membership

    def sum_over_burst(planes: Tensor) -> Tensor:
        return (same_burst @ planes.flatten(1)).view(planes.shape)

    shared_map = sum_over_burst(shifts * flows) / (sum_over_burst(shifts.square()) + 1e-6)
    return (flows - shifts * shared_map).abs().mean((1, 2, 3))
