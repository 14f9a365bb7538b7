"""Examples for M3Cam's networks: a few frames, their true flow, and the ground truth at scale 4.

The parameters of the random distributions were chosen.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from burstsharp.arrays import Array, FloatArray
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.noise import NoiseModel, estimate_single_frame_noise
from burstsharp.imaging.psf import Psf
from burstsharp.networks.m3cam_inputs import (
    SCALE,
    UNKNOWN_FLOW_SIGMA_LR,
    encode_conditioning,
    expand_cfa,
    get_white_balance_gains,
)
from burstsharp.training.cameras import IspCamera, RawCamera
from burstsharp.training.captures import downscale_image, estimate_optical_flow, sample_clip_frames
from burstsharp.training.data_sources import DataSources
from burstsharp.training.example_loader import Example
from burstsharp.training.memory_burst import InMemoryBurst
from burstsharp.training.rendering import (
    MARGIN_HR,
    RenderedFrame,
    composite_layers,
    perturb_psf,
    render_frames,
    sample_layers,
    sample_psf,
)
from burstsharp.training.sampling import (
    create_rng,
    sample_bernoulli,
    sample_log_uniform,
    sample_log_uniform_mixture,
)
from burstsharp.training.scenes import sample_scene

FRAME_SIZE_LR, MERGE_SIZE_LR = 64, 48
"""Side lengths of a frame, which the flow network reads, and of the crop that a merge reads; chosen."""
BORDER_LR = (FRAME_SIZE_LR - MERGE_SIZE_LR) // 2
_PIXEL_GRID = np.moveaxis(np.mgrid[:FRAME_SIZE_LR, :FRAME_SIZE_LR][::-1], 0, -1).astype(np.float32, order="C")

Camera = RawCamera | IspCamera


class RenderedBurst(NamedTuple):
    """A burst before the sensor. The first frame is the reference.

    Attributes:
        irradiances: One (size, size, channels) array per frame.
        sharp_irradiance: The reference's unblurred irradiance at four times the resolution.
        flows: For each frame, (size, size, 3): the (x, y) flow from the reference in pixels, and 1 where
            the reference's pixel is visible in the frame.
        background_flows: For each frame, the flow of the background layer alone, (size, size, 2).
    """

    irradiances: list[FloatArray]
    sharp_irradiance: FloatArray
    flows: list[FloatArray]
    background_flows: list[FloatArray]


def generate_example(sources: DataSources, seed: int, index: int) -> Example:
    """Generate the example that `seed` and `index` determine: usually four frames, and at most 14."""
    rng = create_rng(seed, index)
    camera = RawCamera(rng, force_rggb=True) if sample_bernoulli(rng, 0.55) else IspCamera(rng)
    frame_count = (
        4
        if sample_bernoulli(rng, 0.76)
        else int(sample_log_uniform_mixture(rng, (0.45, 1, 4), (0.55, 5, 15)))
    )
    psf = sample_psf(SCALE, rng)
    if sources.should_use_clip(rng):
        rendered = _downscale_clip(sample_clip_frames(sources.clips, frame_count, rng), camera, psf)
    else:
        rendered = _render_burst(sources.photos, camera, psf, frame_count, rng)
    return _capture_example(rendered, camera, psf, rng)


def _render_burst(
    photos: Sequence[Path], camera: Camera, psf: Psf, frame_count: int, rng: Generator
) -> RenderedBurst:
    """Render a random layered scene along a random camera path, with its exact flows."""
    scene_size = FRAME_SIZE_LR * SCALE + 2 * MARGIN_HR + 1
    layers = sample_layers(
        lambda: camera.compute_irradiance(sample_scene(photos, scene_size, rng)), frame_count, SCALE, rng
    )
    path = _sample_filtered_path(frame_count, 2 if isinstance(camera, RawCamera) else 1, rng)
    frames = list(render_frames(layers, path, FRAME_SIZE_LR, SCALE, psf, 0, rng, allow_large_zoom=False))
    flows, background_flows = zip(*(_compute_true_flow(frames[0], frame) for frame in frames), strict=True)
    sharp_irradiance = composite_layers([layer.irradiance for layer in layers])[MARGIN_HR:, MARGIN_HR:]
    return RenderedBurst(
        [frame.irradiance for frame in frames], sharp_irradiance, list(flows), list(background_flows)
    )


def _downscale_clip(frames: list[FloatArray], camera: Camera, psf: Psf) -> RenderedBurst:
    """Downscale real frames by 4. Their flow is estimated at full size, which divides its error by 4."""
    flows = [
        downscale_image(estimate_optical_flow(frames[0], frame), FRAME_SIZE_LR, SCALE, Psf("pixel", 0.3))
        for frame in frames
    ]
    flows = [np.divide(flow, (SCALE, SCALE, 1), dtype=np.float32) for flow in flows]
    full_size = [camera.compute_irradiance(frame) for frame in frames]
    irradiances = [np.maximum(downscale_image(image, FRAME_SIZE_LR, SCALE, psf), 0) for image in full_size]
    return RenderedBurst(
        irradiances, full_size[0][MARGIN_HR:, MARGIN_HR:], flows, [flow[..., :2] for flow in flows]
    )


def _capture_example(rendered: RenderedBurst, camera: Camera, psf: Psf, rng: Generator) -> Example:
    """Capture `rendered` with flicker and dead pixels, and convert it to the networks' inputs and targets.

    Returns:
        Fixed arrays `ground_truth`, `conditioning` and `saturation_level`. Ragged arrays with one item per
        frame: `frames` (3 values, 3 sample masks), `motion` (true flow, visibility, initial flow) and
        `initial_flow_sigma`.
    """
    gains = np.exp(rng.normal(0, sample_log_uniform(rng, 0.001, 0.02), len(rendered.irradiances))).astype(
        np.float32
    )
    burst = camera.capture_burst(
        [irradiance * gain for irradiance, gain in zip(rendered.irradiances, gains / gains[0], strict=True)]
    )
    intensity_scale, noise = _estimate_scale_and_noise(burst, rng)
    assumed_psf = perturb_psf(Psf(psf.kind, psf.size, sharpening_amount=camera.sharpening_amount), rng)
    conditioning = encode_conditioning(
        burst.metadata,
        noise if sample_bernoulli(rng, 0.8) else None,
        assumed_psf if sample_bernoulli(rng, 0.7) else None,
    )
    white_balance, dead_pixel_fraction = (
        get_white_balance_gains(burst.metadata),
        sample_bernoulli(rng, 0.04) * 0.01,
    )
    frames = []
    for frame in burst.frames:
        color_indices = None if frame.cfa_pattern is None else frame.get_color_indices()
        valid_mask = rng.random((FRAME_SIZE_LR, FRAME_SIZE_LR)) >= dead_pixel_fraction
        values, sample_mask = expand_cfa(
            intensity_scale.normalize(frame.get_values()), color_indices, valid_mask
        )
        frames.append(np.vstack([values * white_balance, sample_mask]).transpose(1, 2, 0))
    interior = np.s_[BORDER_LR * SCALE : (FRAME_SIZE_LR - BORDER_LR) * SCALE]
    ground_truth = intensity_scale.normalize(
        camera.apply_response(rendered.sharp_irradiance[interior, interior])
    )
    fixed_arrays = {
        "ground_truth": (ground_truth * white_balance.T).astype(np.float16, order="C"),
        "conditioning": conditioning,
        "saturation_level": intensity_scale.saturation_level * white_balance,
    }
    initial_flows, initial_flow_sigma = _sample_initial_flows(np.array(rendered.background_flows), rng)
    ragged_arrays: dict[str, Array] = {
        "frames": np.array(frames, np.float16),
        "motion": np.concatenate([rendered.flows, initial_flows], -1, dtype=np.float32),
        "initial_flow_sigma": initial_flow_sigma,
    }
    return Example(fixed_arrays, ragged_arrays)


def _estimate_scale_and_noise(burst: InMemoryBurst, rng: Generator) -> tuple[IntensityScale, NoiseModel]:
    """Estimate the intensity scale and the normalized noise model from the first frame, as the solver would.

    A whole image spans a wider range than a crop, so the scale is blended randomly toward [0, 1].
    """
    reference, is_linear = burst.frames[0], burst.metadata.linear
    crop_scale = IntensityScale.from_values(reference.get_values(), is_linear)
    blend = rng.uniform(0, 1) if sample_bernoulli(rng, 0.8) else 1.0
    intensity_scale = IntensityScale(
        crop_scale.low * (1 - blend), crop_scale.span + blend * (1 - crop_scale.span)
    )
    noise = (
        NoiseModel(*reference.noise) if reference.noise else estimate_single_frame_noise(reference, is_linear)
    )
    return intensity_scale, NoiseModel(
        noise.shot / intensity_scale.span, noise.read / intensity_scale.span**2 + 1e-7
    )


def _sample_filtered_path(frame_count: int, period: int, rng: Generator) -> Array:
    """Sample (frames, 2) translations in input pixels, like those that M3Cam's frame filtering selects.

    Their phases modulo `period` pixels are the most evenly spread of 1, 6 or 40 random candidates. With
    probability 0.05, the camera barely moves instead.
    """
    translations = rng.normal(0, sample_log_uniform(rng, 0.7, 4.5), (frame_count, 2))
    if sample_bernoulli(rng, 0.05):
        return translations * sample_log_uniform(rng, 0.005, 0.2)
    candidates = rng.uniform(0, 1, (rng.choice([1, 6, 40], p=[0.3, 0.3, 0.4]), frame_count, 2))
    wrapped_differences = (candidates[:, None] - candidates[:, :, None] + 0.5) % 1 - 0.5
    squared_distances = np.square(wrapped_differences).sum(3) + np.eye(frame_count)
    phases = candidates[(1 / squared_distances).sum((1, 2)).argmin()]
    return np.asarray(period * (np.rint(translations / period) + phases))


def _compute_true_flow(reference: RenderedFrame, frame: RenderedFrame) -> tuple[FloatArray, FloatArray]:
    """Compute the flow from `reference` to `frame`, inverting each layer's warp by fixed-point iteration.

    Returns:
        The (x, y) flow in input pixels of the frontmost layer at each pixel with its visibility in `frame`,
        (size, size, 3), and the flow of the background layer, (size, size, 2).
    """
    flow = np.zeros((FRAME_SIZE_LR, FRAME_SIZE_LR, 3), np.float32)
    layer_positions = zip(reference.layer_positions, frame.layer_positions, strict=True)
    for layer_index, (reference_positions, frame_positions) in enumerate(layer_positions):
        frame_offsets, layer_flow = frame_positions / SCALE - _PIXEL_GRID, np.zeros_like(_PIXEL_GRID)
        reference_offsets = reference_positions / SCALE - _PIXEL_GRID
        for _ in range(4):
            layer_flow = np.asarray(reference_offsets - _warp_by_flow(frame_offsets, layer_flow), np.float32)
        is_visible = (np.abs(_PIXEL_GRID + layer_flow - (FRAME_SIZE_LR - 1) / 2) < FRAME_SIZE_LR / 2).all(2)
        for occluder_alpha in frame.layer_alphas[layer_index + 1 :]:
            is_visible &= _warp_by_flow(occluder_alpha, layer_flow) < 0.5
        is_opaque = reference.layer_alphas[layer_index][..., None] > 0.5
        flow = np.where(is_opaque, np.dstack([layer_flow, is_visible]), flow)
        if layer_index == 0:
            background_flow = layer_flow
    return flow, background_flow


def _warp_by_flow(image: Array, flow: FloatArray) -> FloatArray:
    """Sample `image` bilinearly at each pixel's position plus `flow`, replicating the border."""
    return np.asarray(
        cv2.remap(image, _PIXEL_GRID + flow, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    )


def _sample_initial_flows(background_flows: FloatArray, rng: Generator) -> tuple[Array, FloatArray]:
    """Sample the flow network's initial flows: zero (30%), a noisy translation (30%) or a noisy affine fit.

    Returns:
        The flows, (frames, size, size, 2), and a noisy estimate of their standard error in input pixels,
        (frames, 1, 1, 1).
    """
    frame_count, selector = len(background_flows), rng.random()
    if selector < 0.3:
        return np.zeros_like(background_flows), np.full(
            (frame_count, 1, 1, 1), UNKNOWN_FLOW_SIGMA_LR, np.float32
        )
    is_translation = selector < 0.6
    sigma = sample_log_uniform(rng, 0.04, 3) if is_translation else sample_log_uniform(rng, 0.01, 0.2)
    basis = np.dstack([np.ones((FRAME_SIZE_LR, FRAME_SIZE_LR)), _PIXEL_GRID / FRAME_SIZE_LR - 0.5])
    design_matrix = basis[..., : 1 if is_translation else 3].reshape(FRAME_SIZE_LR**2, -1)
    coefficients = np.linalg.pinv(design_matrix) @ background_flows.reshape(frame_count, -1, 2)
    flows = (design_matrix @ rng.normal(coefficients, sigma)).reshape(background_flows.shape)
    return flows, np.full((frame_count, 1, 1, 1), sigma * np.exp(rng.normal(0, 0.4)), np.float32)
