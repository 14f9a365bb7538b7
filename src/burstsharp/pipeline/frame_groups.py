"""Reconstruction of a very long burst as the mean of several groups of its frames.

A tile holds all its frames' samples, so with thousands of frames it would shrink until its halo took most of
the time and the memory. Hundreds of frames already outweigh the prior, so the mean loses little to one solve.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from burstsharp.allocator import release_freed_memory
from burstsharp.estimation.model import BurstModel
from burstsharp.pipeline.config import RunConfig
from burstsharp.pipeline.progress import Progress, scale_progress
from burstsharp.pipeline.reconstruction import reconstruct_region
from burstsharp.pipeline.rectification import Rectification
from burstsharp.pipeline.tile_outputs import Reconstruction


def reconstruct_in_groups(
    model: BurstModel,
    config: RunConfig,
    progress: Progress,
    *,
    extras: Collection[str],
    rectification: Rectification | None,
) -> tuple[BurstModel, Reconstruction]:
    """Return what `reconstruct_region` does, with patches, but solve a limited number of frames at a time.

    Each group has the reference and every nth other frame, so that all groups are alike and count equally.
    The first determines the PSF, the shared parameters of the returned model, and the patches. A method that
    does not deconvolve is a linear mean whose weights are outputs, so it always takes one group.
    """
    frames, total = list(model.frames), None
    group_count = ceil(len(frames) / config.tiling.max_group_frame_count) if config.method.deconvolves else 1
    for group_index in range(group_count):
        if group_index:
            release_freed_memory()
        model_indices = [0, *range(1 + group_index, len(frames), group_count)]
        calibrated, reconstruction = reconstruct_region(
            replace(model, frames=tuple(model.frames[index] for index in model_indices)),
            config,
            scale_progress(progress, group_index / group_count, (group_index + 1) / group_count),
            collects_patches=total is None,
            extras=extras,
            rectification=rectification,
        )
        for index, frame in zip(model_indices, calibrated.frames, strict=True):
            frames[index] = frame
        reconstruction = _convert_model_indices(reconstruction, model_indices)
        if total is None:
            first_model, total, config = calibrated, reconstruction, replace(config, psf=calibrated.psf)
        else:
            total = _add_group(total, reconstruction, 1 / (group_index + 1))
    assert total is not None
    return replace(first_model, frames=tuple(frames)), total


def _convert_model_indices(reconstruction: Reconstruction, model_indices: Sequence[int]) -> Reconstruction:
    """Replace each model index of a group by the element of `model_indices` at that position."""
    return reconstruction._replace(
        tile_statistics=[
            tile._replace(contributions={model_indices[i]: part for i, part in tile.contributions.items()})
            for tile in reconstruction.tile_statistics
        ],
        field_patches=[
            patch._replace(model_index=model_indices[patch.model_index])
            for patch in reconstruction.field_patches
        ],
    )


def _add_group(total: Reconstruction, group: Reconstruction, weight: float) -> Reconstruction:
    """Blend the images of `group` into the running means of `total` by `weight`, and add its measurements."""
    for mean, image in ((total.image, group.image), (total.residual, group.residual)):
        if mean is not None and image is not None:
            mean += weight * (image - mean)
    return total._replace(
        coverage=total.coverage + np.maximum(group.coverage - 1, 0),  # the reference counts once
        tile_statistics=[*total.tile_statistics, *group.tile_statistics],
        field_patches=[*total.field_patches, *group.field_patches],
    )
