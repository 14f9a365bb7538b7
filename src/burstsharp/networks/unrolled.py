"""The learned prior, unrolled with gradient steps on the data term, for both numpy arrays and torch tensors.

Each stage of the network reads the estimate and its residuals, and outputs an update and the sizes of two
gradient steps that restore consistency with the samples. The constants are chosen values. The shipped
networks were trained with them, so changing one requires retraining.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from burstsharp.networks.inputs import Conditioning

Planes = Any
"""An array or tensor of shape (batch, channels, height, width)."""

SIZE_MULTIPLE = 8
"""The height and width, in grid pixels, must be multiples of this."""
LOCAL_MEAN_SIGMA_LR = 1.2
"""The Gaussian sigma over which the local mean intensity and sample density are computed."""

_BILINEAR_VARIANCE_HR = 1 / 6  # squared grid pixels: the variance of the linear interpolation kernel
_MIN_PSF_VARIANCE_HR = 0.2  # squared grid pixels
_LOCAL_MEAN_WEIGHT = 0.25  # relative to the PSF-weighted samples; regularizes pixels with few samples
_INITIAL_STEP_SIZE = 0.6  # of the gradient step before the first stage
_LINEAR_CONTRAST_FACTOR, _LINEAR_CONTRAST_OFFSET = 0.25, 0.005  # contrast = factor * sqrt(level + offset)
_GAMMA_ENCODED_CONTRAST = 0.15  # normalized intensity
_LOW_FREQUENCY_SIGMA_LR = 3.0  # of the final residual correction


class PriorArchitecture(NamedTuple):
    """The size and the inputs of a learned prior."""

    channels: int
    stage_count: int
    reads_subsets: bool


PRIOR_NAMES = "wide", "learned", "quick"
PRIOR_ARCHITECTURES = {
    "wide 1": PriorArchitecture(96, 4, reads_subsets=True),
    "learned 1": PriorArchitecture(64, 3, reads_subsets=False),
    "learned 2": PriorArchitecture(64, 3, reads_subsets=True),
    "quick 1": PriorArchitecture(48, 1, reads_subsets=False),
}
"""By the model kind that files store."""


class UnrolledProblem(Protocol):
    """The normal equations of all blur groups, in recorded channels.

    Attributes:
        rhs: b, summed over the groups.
        density: The row sums of N, summed over the groups.
        map_estimate: The estimate under the Huber prior.
        misfit: The local squared residual of `map_estimate`, over the noise variance.
        subset_corrections: As in `NetworkInputs`, with 9 channels: 3 colors for each subset. Or None.
        subset_shares: Likewise, with 3 channels.
        conditioning: Values that broadcast against the planes.
    """

    rhs: Planes
    density: Planes
    map_estimate: Planes
    misfit: Planes
    subset_corrections: Planes
    subset_shares: Planes
    conditioning: Conditioning

    def blur_planes(self, planes: Planes, sigma_hr: Any, /) -> Planes:
        """Blur `planes` with a Gaussian of `sigma_hr` grid pixels."""

    def compute_residuals(self, estimate: Planes, /) -> tuple[Planes, Planes]:
        """Compute b - N B estimate and its back-projection through B', each summed over the groups."""


class StaticInputs(NamedTuple):
    """The inputs that are the same for every stage. Exported models depend on the order of the fields."""

    relative_density: Planes
    """density / (density + its local mean)."""
    level: Planes
    """The local mean intensity, over the typical contrast."""
    coverage: Planes
    """The local sample weight per input pixel."""
    noise_sigma: Planes
    """The noise of one sample, over the typical contrast."""
    misfit: Planes
    psf_sigma_hr: Planes


class StageOutputs(NamedTuple):
    """One stage's outputs. Exported models depend on the order of the fields."""

    state: Planes
    """The hidden features for the next stage."""
    change: Planes
    """The additive update of the estimate, over the typical contrast."""
    map_blend: Planes
    """The fraction by which the estimate moves toward the MAP estimate."""
    pre_step_size: Planes
    post_step_size: Planes
    """The step sizes for the data term's gradients, evaluated before and after the update."""


class StageInputs(NamedTuple):
    """The inputs that depend on the current estimate, each divided by the typical contrast."""

    detail: Planes
    """The estimate minus the samples' local mean."""
    residuals: Planes
    """(b - N B estimate) / (density + its local mean)."""
    map_difference: Planes
    """The MAP estimate minus the estimate."""
    subset_corrections: Planes = None
    subset_shares: Planes = None
    """Not divided. These two are the same for every stage, and None unless the network reads them."""


Stage = Callable[[int, Planes, StageInputs, StaticInputs, Conditioning], StageOutputs]
"""Runs one stage. The first arguments are its index and the previous stage's state, or None for stage 0."""


def run_unrolled_network(
    problem: UnrolledProblem, run_stage: Stage, architecture: PriorArchitecture
) -> Planes:
    """Reconstruct the image, in recorded channels, by alternating network stages and data term steps.

    A single stage starts from the MAP estimate. Several start from a weighted mean of the samples.
    """
    conditioning, density = problem.conditioning, problem.density
    psf_variance_hr = (conditioning.psf_sigma_lr * conditioning.scale) ** 2 - _BILINEAR_VARIANCE_HR
    psf_sigma_hr = psf_variance_hr.clip(_MIN_PSF_VARIANCE_HR) ** 0.5
    local_density = problem.blur_planes(density, LOCAL_MEAN_SIGMA_LR * conditioning.scale) + 1e-4
    local_mean = problem.blur_planes(problem.rhs, LOCAL_MEAN_SIGMA_LR * conditioning.scale) / local_density
    preconditioner = 1 / (problem.blur_planes(density, psf_sigma_hr) + _LOCAL_MEAN_WEIGHT * local_density)
    if architecture.stage_count == 1:  # one stage cannot converge from the weighted mean
        estimate = problem.map_estimate
    else:
        estimate = (
            problem.blur_planes(problem.rhs, psf_sigma_hr) + _LOCAL_MEAN_WEIGHT * local_density * local_mean
        ) * preconditioner
        estimate = estimate + _INITIAL_STEP_SIZE * preconditioner * problem.compute_residuals(estimate)[1]

    level = local_mean.mean(1)[:, None].clip(0)
    # The typical contrast, which for linear data is lower in the shadows.
    contrast = (
        conditioning.is_linear * _LINEAR_CONTRAST_FACTOR * (level + _LINEAR_CONTRAST_OFFSET) ** 0.5
        + (1 - conditioning.is_linear) * _GAMMA_ENCODED_CONTRAST
    )
    inverse_density = 1 / (density + local_density)
    static_inputs = StaticInputs(
        relative_density=density * inverse_density,
        level=local_mean / contrast,
        coverage=local_density * conditioning.scale**2,
        noise_sigma=(conditioning.shot_noise * level + conditioning.read_noise) ** 0.5 / contrast,
        misfit=problem.misfit,
        psf_sigma_hr=psf_sigma_hr,
    )
    subsets = (
        (problem.subset_corrections / contrast, problem.subset_shares) if architecture.reads_subsets else ()
    )
    state = None
    for stage_index in range(architecture.stage_count):
        residuals, back_projection = problem.compute_residuals(estimate)
        map_difference = problem.map_estimate - estimate
        stage_inputs = StageInputs(
            (estimate - local_mean) / contrast,
            residuals * inverse_density / contrast,
            map_difference / contrast,
            *subsets,
        )
        state, change, map_blend, pre_step_size, post_step_size = run_stage(
            stage_index, state, stage_inputs, static_inputs, conditioning
        )
        estimate = (
            estimate
            + change * contrast
            + map_blend * map_difference
            + pre_step_size * preconditioner * back_projection
        )
        estimate = estimate + post_step_size * preconditioner * problem.compute_residuals(estimate)[1]
    return correct_low_frequencies(problem, estimate)


def correct_low_frequencies(problem: UnrolledProblem, estimate: Planes) -> Planes:
    """Add the local mean residual to `estimate`, and for a gray burst replace its channels by their mean.

    The samples determine low frequencies without a prior, so this preserves their flux and color.
    """
    sigma_hr = _LOW_FREQUENCY_SIGMA_LR * problem.conditioning.scale
    estimate = estimate + problem.blur_planes(problem.compute_residuals(estimate)[0], sigma_hr) / (
        problem.blur_planes(problem.density, sigma_hr) + 1e-3
    )
    return estimate + problem.conditioning.is_gray * (estimate.mean(1)[:, None] - estimate)
