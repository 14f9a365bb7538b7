"""Examples for the PSF network: simulated bursts, merged under their true motion plus a simulated error.

Skipping the solver makes an example about twenty times cheaper. The parameters of the random distributions
were chosen.
"""

import numpy as np

from burstsharp.arrays import FloatArray, as_float32
from burstsharp.estimation.psf_observation import PsfObservation, WeightedSamples, build_psf_observation
from burstsharp.imaging.filters import sample_bilinear
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.psf import Psf
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.training.data_sources import DataSources
from burstsharp.training.example_loader import Example
from burstsharp.training.learned.bursts import simulate_burst
from burstsharp.training.rendering import MARGIN_HR, RenderedFrame, sample_smooth_noise
from burstsharp.training.sampling import create_rng, sample_log_uniform, sample_log_uniform_mixture

EXAMPLE_SIZE_HR = 160
"""Side length of a stored example, in grid pixels; chosen."""
_BORDER_HR = 6  # cropped from each side, where the fit has too few samples
_MAX_FRAME_COUNT = 24  # more frames add time, and little information on the PSF
_OCCLUDED_WEIGHT = 0.1


def generate_example(sources: DataSources, seed: int, index: int) -> Example:
    """Generate the example that `seed` and `index` determine, from the photographs of `sources`."""
    rng, size_hr = create_rng(seed, index), EXAMPLE_SIZE_HR + 2 * _BORDER_HR
    simulated = simulate_burst(
        DataSources(sources.photos), rng, size_hr, max_frame_count=_MAX_FRAME_COUNT, allows_defocus=False
    )
    burst, reference_index = simulated.burst, simulated.reference_index
    reference, reference_frame = simulated.rendered_frames[reference_index], burst.frames[reference_index]
    intensity_scale = IntensityScale.from_values(reference_frame.get_values(), burst.metadata.linear)
    error_sigma_lr = sample_log_uniform_mixture(rng, (0.6, 0.004, 0.04), (0.4, 0.04, 0.3))
    knot_count, size_lr = int(sample_log_uniform(rng, 3, 20)), burst.metadata.size[0]
    envelope = np.exp(rng.uniform(0, 0.8) * sample_smooth_noise(size_lr, 4, rng)[..., :1])
    frames = []
    for frame_index in np.roll(np.arange(len(burst)), -reference_index).tolist():
        frame, rendered = burst.frames[frame_index], simulated.rendered_frames[frame_index]
        if not rendered.has_reference_blur:  # the solver would model it as another group
            continue
        positions_hr, weight = _locate_samples(rendered, reference, simulated.scale)
        if frame_index != reference_index:
            errors_lr = error_sigma_lr * envelope * sample_smooth_noise(size_lr, knot_count, rng)
            positions_hr = as_float32(positions_hr + errors_lr * simulated.scale)
            weight *= rng.uniform(0.7, 1) * frame.quality
        x, y = np.ascontiguousarray(positions_hr.transpose(2, 0, 1), np.float32)
        colors = np.zeros(x.shape, np.uint8) if frame.cfa_pattern is None else frame.get_color_indices()
        values = intensity_scale.normalize(frame.get_values() / np.float32(simulated.gains[frame_index]))
        frames.append(WeightedSamples(SampleCoordinates(x, y, colors), values, weight))
    observation = build_psf_observation(
        frames, (size_hr, size_hr), simulated.scale, burst.metadata, reference_frame.cfa_pattern is not None
    )
    return pack_example(observation, simulated.psf)


def _locate_samples(
    frame: RenderedFrame, reference: RenderedFrame, scale: float
) -> tuple[FloatArray, FloatArray]:
    """Find each pixel's (x, y) on the reference's grid, and a weight that is low where it is occluded."""
    if len(frame.layer_positions) == 1:
        return frame.layer_positions[0] - MARGIN_HR, np.ones_like(frame.layer_alphas[0])
    layer_indices, reference_layer_indices = (
        np.max([index * (alpha > 0.5) for index, alpha in enumerate(source.layer_alphas)], 0)
        for source in (frame, reference)
    )
    positions_hr = np.choose(layer_indices[..., None], frame.layer_positions) - MARGIN_HR
    x_lr, y_lr = np.ascontiguousarray((positions_hr.transpose(2, 0, 1) + 0.5) / scale - 0.5, np.float32)
    is_visible = sample_bilinear(as_float32(reference_layer_indices), x_lr, y_lr) == layer_indices
    return positions_hr, as_float32(np.where(is_visible | (frame is reference), 1, _OCCLUDED_WEIGHT))


def pack_example(observation: PsfObservation, psf: Psf) -> Example:
    """Store the center of `observation` as float16, with the sigma and sharpening amount of `psf`."""
    top, left = ((side - EXAMPLE_SIZE_HR) // 2 for side in observation.planes.shape[1:])
    planes = observation.planes[:, top : top + EXAMPLE_SIZE_HR, left : left + EXAMPLE_SIZE_HR]
    return Example(
        {"planes": planes.transpose(1, 2, 0).astype(np.float16, order="C"), "settings": observation.settings},
        {"psf": np.array([[psf.sigma, psf.sharpening_amount]], np.float32)},
    )
