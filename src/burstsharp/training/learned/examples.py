"""Examples for the learned prior: simulated bursts, registered and weighted by the production solver."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.profile import LEARNED_PROFILE
from burstsharp.estimation.psf_estimation import extract_psf_features, measure_fit, observe_psf
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import Box
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.grid import Grid
from burstsharp.imaging.psf import Psf
from burstsharp.methods.joint import calibrate_psf
from burstsharp.methods.learned import LEARNED, update_map_estimate_for_network
from burstsharp.methods.network_inputs import build_network_inputs
from burstsharp.networks.inputs import NetworkInputs
from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.frame_loader import FrameLoader
from burstsharp.pipeline.inputs import BurstInputs
from burstsharp.pipeline.reconstruction import calibrate
from burstsharp.pipeline.registration import register_burst
from burstsharp.pipeline.tiling import compute_output_size
from burstsharp.training.data_sources import DataSources
from burstsharp.training.example_loader import Example
from burstsharp.training.learned.bursts import sample_assumed_psf, simulate_burst
from burstsharp.training.rendering import (
    MARGIN_HR,
)
from burstsharp.training.sampling import (
    create_rng,
    sample_bernoulli,
)

EXAMPLE_SIZE_HR = 224
"""Side length of a stored example, in output grid pixels; chosen as twice that of a training crop."""
KERNEL_RADIUS_HR = 16
"""Radius at which blur kernels are truncated, in output grid pixels; chosen."""
_BURST_SIZE_HR = 228  # with the grid's halo, it leaves room for a random crop
_NARROW_SIGMA_LR = 0.29  # that of a full pixel
_MAX_MISFIT = 1e4  # within the range of float16


class SolvedBurst(NamedTuple):
    """A simulated burst after the solver stages that precede the network.

    Attributes:
        network_inputs: The normal equations, the MAP estimate and the conditioning scalars.
        ground_truth: Normalized intensities on the same grid, (3, height, width). NaN outside the reference.
        saturation_level: The normalized intensity at which the sensor clips.
        psf_features: The input of the PSF regression. None under the fast profile, or for a disk or a line.
        true_psf: The effective PSF of the simulation. The solver had an estimated or a perturbed one.
    """

    network_inputs: NetworkInputs
    ground_truth: FloatArray
    saturation_level: float
    psf_features: Array | None
    true_psf: Psf


def generate_example(
    sources: DataSources, seed: int, features_directory: Path | None, fast_fraction: float, index: int
) -> Example:
    """Simulate and solve the burst that `seed` and `index` determine, and return a random crop of it.

    Args:
        sources: The photographs and clips to sample from.
        seed: The seed of the run.
        features_directory: If given, a burst solved with the full profile writes its PSF features there.
        fast_fraction: The probability of solving with the fast profile, as `quick` needs.
        index: The index of the example within the run.
    """
    rng = create_rng(seed, index)
    solved = simulate_and_solve(sources, rng, sample_bernoulli(rng, fast_fraction))
    if features_directory is not None and solved.psf_features is not None:
        _write_psf_features(solved.psf_features, solved.true_psf, features_directory / f"{index:07}.npy")
    top, left = (int(rng.integers(2, size - EXAMPLE_SIZE_HR - 1)) for size in solved.ground_truth.shape[1:])
    return pack_example(solved, Box(left, top, EXAMPLE_SIZE_HR, EXAMPLE_SIZE_HR))


def _write_psf_features(features: Array, psf: Psf, path: Path) -> None:
    """Write the vector [features..., the two corrections that would give `psf`] to `path` atomically.

    Run directories store this layout, so it is a released format.
    """
    temporary_path = path.with_suffix(".part")
    with temporary_path.open("wb") as file:
        np.save(file, np.r_[features, np.log([psf.sigma, 1 + psf.sharpening_amount]) - features[:2]])
    temporary_path.replace(path)


def simulate_and_solve(sources: DataSources, rng: Generator, use_fast_profile: bool = False) -> SolvedBurst:
    """Simulate a random burst, and run the production pipeline on it up to the network.

    The method is `learned`, with the network replaced by a recording of its inputs. For about half of the
    bursts, a perturbed copy of the true PSF replaces its estimate, as when the user gives one.
    """
    simulated = simulate_burst(sources, rng, _BURST_SIZE_HR)
    burst, assumed_psf = simulated.burst, sample_assumed_psf(simulated, rng)
    estimates_psf = assumed_psf.kind == "pixel" and sample_bernoulli(rng, 0.6)
    profile = LEARNED_PROFILE
    if (
        not use_fast_profile
    ):  # a varying count keeps the network from depending on the MAP estimate's convergence
        profile = replace(
            profile, final_iteration_count=int(rng.integers(6, profile.final_iteration_count + 1))
        )
    psf_features: list[Array] = []
    recordings: list[tuple[NetworkInputs, Grid]] = []

    def assume_psf(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
        if not use_fast_profile and assumed_psf.kind == "pixel":
            psf_features.append(
                extract_psf_features([observe_psf(model, tiles[0])], measure_fit(model, tiles))
            )
        return calibrate_psf(model, tiles) if estimates_psf else model.replace_psf(assumed_psf)

    def record_network_inputs(model: BurstModel, tile: Tile) -> None:
        update_map_estimate_for_network(model, tile)
        recordings.append((build_network_inputs(model, tile, includes_subsets=True)[0], tile.grid))

    stages = tuple(assume_psf if stage is calibrate_psf else stage for stage in LEARNED.calibration_stages)
    method = replace(
        LEARNED, calibration_stages=stages, reconstruct_tile=record_network_inputs, profile=profile
    )
    config = replace(parse_run_config(scale=simulated.scale, psf="gaussian"), method=method)
    region = Box(0, 0, *burst.metadata.size)
    inputs = BurstInputs(
        FrameLoader(burst), burst.metadata, range(len(burst)), simulated.reference_index, region
    )
    model = register_burst(inputs, config).model
    # In production, a disk, a line and a narrow PSF are each found before the last motion and weights.
    if not estimates_psf and (assumed_psf.kind != "pixel" or assumed_psf.sigma < _NARROW_SIGMA_LR):
        model = model.replace_psf(assumed_psf)
    reconstructor = calibrate(model, config, is_interactive=use_fast_profile)
    reconstructor.reconstruct(region)

    ((network_inputs, grid),), intensity_scale = recordings, reconstructor.model.intensity_scale
    output_box = Box(0, 0, *compute_output_size(region, simulated.scale))
    ground_truth = np.full((3, *grid.shape), np.nan, np.float32)
    visible = simulated.ground_truth[MARGIN_HR:, MARGIN_HR:][output_box.slices].transpose(2, 0, 1)
    ground_truth[:, *output_box.relative_to(grid.window).slices] = intensity_scale.normalize(visible)
    return SolvedBurst(
        network_inputs,
        ground_truth,
        intensity_scale.saturation_level,
        next(iter(psf_features), None),
        simulated.psf,
    )


def pack_example(solved: SolvedBurst, box: Box) -> Example:
    """Crop `solved` to `box` as float16 images, with a single channel repeated three times.

    Returns:
        Fixed arrays `planes` (ground truth, MAP estimate, subset corrections and shares, and misfit),
        `scalars` (the conditioning, then the saturation level) and `color_matrices` (the matrix and its
        inverse). Ragged arrays have one item per frame group: its normal equations, and its blur kernels
        before and after normalization.
    """
    inputs = solved.network_inputs

    def crop_planes(planes: Array) -> Array:
        cropped = np.broadcast_to(planes, (3, *planes.shape[1:]))[:, *box.slices]
        return cropped.transpose(1, 2, 0).astype(np.float16, order="C")

    color_matrix = inputs.color_matrix if len(inputs.color_matrix) == 3 else np.eye(3)
    misfit = crop_planes(inputs.misfit[None].clip(0, _MAX_MISFIT))[..., :1]
    assert inputs.subset_corrections is not None and inputs.subset_shares is not None
    color_planes = solved.ground_truth, inputs.map_estimate, *inputs.subset_corrections, inputs.subset_shares
    fixed_arrays = {
        "planes": np.dstack([*map(crop_planes, color_planes), misfit]),
        "scalars": np.array([*inputs.conditioning, solved.saturation_level], np.float32),
        "color_matrices": np.array([color_matrix, np.linalg.inv(color_matrix)], np.float32),
    }
    ragged_arrays = {
        name: np.array([crop_planes(equations.stencil[:, index]) for equations, _ in inputs.groups])
        for index, name in enumerate(("density", "coupling_x", "coupling_y", "coupling_diagonal"))
    }
    ragged_arrays["rhs"] = np.array([crop_planes(equations.rhs) for equations, _ in inputs.groups])
    ragged_arrays["kernels"] = np.array(
        [
            np.dstack(
                [*_compute_impulse_response(blur), *_compute_impulse_response(blur.normalize_peak_gain())]
            )
            for _, blur in inputs.groups
        ]
    )
    return Example(fixed_arrays, ragged_arrays)


def _compute_impulse_response(blur: Blur) -> Array:
    """Compute the response of `blur` to a centered unit impulse, (3, 33, 33)."""
    kernel_size = 2 * KERNEL_RADIUS_HR + 1
    impulse = np.zeros((blur.channels.max() + 1, kernel_size, kernel_size), np.float32)
    impulse[:, KERNEL_RADIUS_HR, KERNEL_RADIUS_HR] = 1
    return np.broadcast_to(blur(impulse), (3, kernel_size, kernel_size))
