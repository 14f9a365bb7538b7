"""Conversion of a tile into the inputs of the learned prior."""

from functools import partial, reduce

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.frame_samples import MISFIT_BLOCK_SIZE, FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.imaging.color import apply_color_matrix
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.filters import resize_bilinear
from burstsharp.imaging.intensity_scale import MID_GRAY
from burstsharp.imaging.normal_equations import NormalEquations
from burstsharp.imaging.splatting import WeightedSums
from burstsharp.methods.frame_subsets import compute_subset_corrections, split_frames_by_time
from burstsharp.networks.inputs import Conditioning, NetworkInputs

# The shipped networks were trained with this value.
_MISFIT_PRIOR_WEIGHT = 0.5  # samples with a misfit of 1 that are added at every position


def build_network_inputs(model: BurstModel, tile: Tile, *, includes_subsets: bool) -> list[NetworkInputs]:
    """Accumulate a tile's samples as the network reads them: one item for RGB, or else one for each band.

    Weights are relative to the reference's noise, and leave out the edge weights. The tile's robust weights
    must be current, and its estimate must be the Huber MAP one.
    """
    metadata, noise = model.metadata, model.noise

    def compute_weight(samples: FrameSamples) -> FloatArray:
        relative_variance = noise.compute_variance(
            np.array(MID_GRAY) * samples.get_frame(model).gain
        ) / noise.compute_variance(np.array(MID_GRAY))
        return as_float32(
            samples.base_weight
            * samples.robust_weight
            * samples.inside_mask
            / (relative_variance * samples.noise_factor)
        )

    tile.update_coordinates(model)
    corrections = shares = None
    if includes_subsets:
        subset_terms = parallel.map_parallel(
            partial(tile.build_data_term, model, compute_weight), split_frames_by_time(model, tile)
        )
        corrections, shares = compute_subset_corrections(model, tile, subset_terms)
        data_term = reduce(_add_data_terms, subset_terms)
    else:
        data_term = tile.build_data_term(model, compute_weight)
    group_weights = [float(equations.density.sum()) + 1e-9 for equations, _ in data_term.groups]
    pixel_sizes = [np.sqrt(np.prod(geometry.pixel_size)) for geometry in tile.get_blurs(model)]
    conditioning = Conditioning(
        scale=tile.grid.scale * float(np.average(pixel_sizes, weights=group_weights)),
        psf_sigma_lr=model.psf.sigma,
        shot_noise=noise.shot,
        read_noise=noise.read,
        registration_sigma_lr=model.registration_sigma_lr,
        sharpening_amount=model.psf.sharpening_amount,
        is_linear=metadata.linear,
        is_mosaic=model.is_mosaic,
        is_gray=not metadata.rgb,
        is_compressed=metadata.compressed,
        is_chroma_subsampled=metadata.chroma_step != (1, 1),
    )
    misfit = _compute_mean_misfit(tile)
    if metadata.rgb:
        map_estimate = apply_color_matrix(tile.color_matrix, tile.estimate)
        return [
            NetworkInputs(
                list(data_term.groups),
                data_term.color_matrix,
                map_estimate,
                misfit,
                conditioning,
                corrections,
                shares,
            )
        ]
    return [
        NetworkInputs(
            [
                (equations._replace(rhs=equations.rhs[band : band + 1]), blur.select_first_channel())
                for equations, blur in data_term.groups
            ],
            np.eye(1, dtype=np.float32),
            tile.estimate[band : band + 1],
            misfit,
            conditioning,
            None if corrections is None else corrections[:, band : band + 1],
            shares,
        )
        for band in range(metadata.channels)
    ]


def _add_data_terms(first: DataTerm, second: DataTerm) -> DataTerm:
    """Return the data term of the samples of both, whose groups must have the same blurs."""
    groups = [
        (NormalEquations(equations.rhs + other.rhs, equations.stencil + other.stencil), blur)
        for (equations, blur), (other, _) in zip(first.groups, second.groups, strict=True)
    ]
    return DataTerm(groups, first.color_matrix)


def _compute_mean_misfit(tile: Tile) -> FloatArray:
    """Compute the weighted mean of the frames' `misfit` on the grid. It tends to 1 where samples are few."""
    height, width = tile.grid.shape
    row_count, column_count = (
        max(round(side / (MISFIT_BLOCK_SIZE * tile.grid.scale)), 4) for side in (height, width)
    )
    totals = WeightedSums((row_count, column_count), tile.estimate)
    blocks = np.s_[::MISFIT_BLOCK_SIZE, ::MISFIT_BLOCK_SIZE]
    for samples in tile.frame_samples:
        assert samples.misfit is not None
        x = samples.coordinates.x[blocks] * (column_count / width)
        y = samples.coordinates.y[blocks] * (row_count / height)
        weight = samples.base_weight[blocks] * samples.robust_weight[blocks] * samples.inside_mask[blocks]
        totals.add_samples(x, y, samples.misfit, weight)
    mean_misfit = (totals.sums[..., 0] + _MISFIT_PRIOR_WEIGHT) / (totals.sums[..., 1] + _MISFIT_PRIOR_WEIGHT)
    return resize_bilinear(mean_misfit, (height, width))
