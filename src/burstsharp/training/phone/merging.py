"""The "merge" graph: registration, robust weights, reconstruction and verdict for one region."""

import numpy as np
import torch
from torch import Tensor

from burstsharp.frames import BurstMetadata
from burstsharp.imaging.color import build_color_matrix
from burstsharp.training.phone import filters
from burstsharp.training.phone.normal_equations import accumulate_samples
from burstsharp.training.phone.psf_estimation import OBSERVATION_SMOOTHNESS, estimate_psf
from burstsharp.training.phone.reconstruction import reconstruct_image
from burstsharp.training.phone.registration import INTERPOLATION_SCALE, register_crops
from burstsharp.training.phone.resolution import SUBSET_COUNT, assess_merge, split_frames
from burstsharp.training.phone.solver import interpolate_samples

# Nearly every frame that a browser provides has subsampled chroma.
_COLOR_MATRIX = build_color_matrix(BurstMetadata((1, 1), 3, np.dtype(np.uint8), rgb=True, chroma_step=(2, 2)))
_LUMA = slice(0, 1)
# These are chosen.
_MIN_SPAN = 0.25  # Of full scale. A smaller range is not stretched to normalized intensity 1.
_MIN_USED_WEIGHT = 0.02  # The mean robust weight from which a frame is listed as merged.
_INTERPOLATION_ITERATION_COUNT = 6


def merge_crops(
    crops: Tensor, valid_mask: Tensor, shifts: Tensor, selected: Tensor, frame_order: Tensor
) -> dict[str, Tensor]:
    """Super-resolve the region at 4x from all selected frames, and measure what that achieved.

    Args:
        crops: The "crops" of `imaging.select_frames`, (selected, 3, 120, 120).
        valid_mask: Its "present".
        shifts: Its "shifts".
        selected: Its "chosen".
        frame_order: The "order" of `imaging.locate_crops`.

    Returns:
        "merged": RGB in about [0, 1], (1, 3, 448, 448).
        "used": the indices in the burst of the frames that have weight, the reference first.
        "verdict": an index into `VERDICTS`, (1,).
        "gain": the cutoff frequency of the merged frames over the reference's, (1,).
    """
    solved = filters.mix_channels(torch.tensor(np.linalg.inv(_COLOR_MATRIX)), crops)
    samples, noise = register_crops(solved, valid_mask, shifts)
    low = crops[:1].amin((1, 2, 3))
    span = (crops[:1].amax((1, 2, 3)) - low).clamp(min=_MIN_SPAN)[0]
    samples = samples._replace(values=(samples.values - low * torch.tensor([[[1.0]], [[0]], [[0]]])) / span)
    noise = noise._replace(variance=noise.variance / span**2)

    frame_indices = frame_order[selected.long()]
    frame_weights = filters.crop_region(samples.weights).mean((1, 2, 3))
    subset_indices = split_frames(frame_indices, frame_weights)
    subsets = accumulate_samples(*samples, INTERPOLATION_SCALE, subset_indices, SUBSET_COUNT)
    is_new = ((crops - crops[:1]).abs().sum((1, 2, 3)) > 0).float()  # A copy of the reference adds nothing.
    verdict, gain = assess_merge(subsets.select_channels(_LUMA), 1 + (is_new * frame_weights).sum())

    equations = subsets.combine_subsets(tuple(range(SUBSET_COUNT)))
    blurred = interpolate_samples(equations, OBSERVATION_SMOOTHNESS, _INTERPOLATION_ITERATION_COUNT)
    reference_equations = subsets.select_channels(_LUMA).combine_subsets((0,))
    psf = estimate_psf(blurred[:, _LUMA], equations.density, reference_equations, noise.is_compressed)
    image = filters.crop_region(reconstruct_image(samples, equations, blurred, psf, noise))
    return {
        "merged": low + span * filters.mix_channels(torch.tensor(_COLOR_MATRIX), image),
        "used": frame_indices[(frame_weights >= _MIN_USED_WEIGHT).nonzero()[:, 0]],
        "verdict": verdict,
        "gain": gain,
    }
