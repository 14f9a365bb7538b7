"""Compare `resolution_gain` and `limited_by` with planted truth, on simulated bursts of drawn scenes.

    python benchmarks/resolution_gain.py [--seed 1] [--count 40] [--method learned]

Each burst is 16 frames of 64x64 pixels in H.264, resolved at scale 2. Shake, blur, noise and bitrate all
vary, and at most one of them is drawn from its harmful range. That one is the planted cause. The thresholds
were tuned on seed 0.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2
import cyclopts
import numpy as np

from burstsharp.arrays import Array
from burstsharp.estimation.linear_patch import PatchEquations, estimate_patch, solve_linear
from burstsharp.estimation.resolution import NYQUIST_FREQUENCY, compute_spectrum, find_cutoff, sum_rings
from burstsharp.geometry import Box
from burstsharp.imaging.data_term import DataTerm
from burstsharp.parallel import use_thread_pool
from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.reconstruction import reconstruct_region
from burstsharp.pipeline.registration import register_burst
from burstsharp.pipeline.verdict import assess_reconstruction
from burstsharp.simulation import simulate_burst
from burstsharp.simulation.recording import write_video
from burstsharp.training.drawings import draw_dead_leaves, overlay_text
from burstsharp.training.sampling import sample_log_uniform

FRAME_COUNT, FRAME_SIDE, SCENE_SCALE, OUTPUT_SCALE = 16, 64, 4, 2
MAX_RELATIVE_ERROR = 0.2
# For each cause, the benign and the harmful range of its parameter. Values are drawn log-uniformly.
PARAMETER_RANGES = {
    "no-motion": ((1.0, 3.0), (0.001, 0.03)),  # the largest shift, in input pixels
    "blur": ((0.3, 0.45), (0.8, 1.5)),  # the PSF's sigma, in input pixels
    "noise": ((0.002, 0.008), (0.05, 0.12)),  # sigma, as a fraction of full scale
    "compression": ((1, 8), (28, 40)),  # x264's constant rate factor
}
CAUSES = (*PARAMETER_RANGES, "none")


class Burst(NamedTuple):
    """A simulated clip and its truth."""

    path: Path
    scene: Array
    """Gray, at `SCENE_SCALE` times the frames' size."""
    cause: str
    parameters: list[float]
    """In the order of `PARAMETER_RANGES`."""


def simulate_clip(path: Path, cause: str, rng: np.random.Generator) -> Burst:
    """Draw a scene, and write a clip of it in which only the parameter of `cause` is harmful."""
    scene = draw_dead_leaves(SCENE_SCALE * FRAME_SIDE, rng)
    scene = (overlay_text(scene, rng) if rng.random() < 0.5 else scene).mean(2)
    parameters = [
        sample_log_uniform(rng, *ranges[name == cause]) for name, ranges in PARAMETER_RANGES.items()
    ]
    shake, psf, noise, rate_factor = parameters
    burst = simulate_burst(
        scene,
        frames=FRAME_COUNT,
        scale=SCENE_SCALE,
        psf=psf,
        shake=shake,
        noise=noise,
        seed=int(rng.integers(2**31)),
    )
    write_video(path, [np.dstack([frame] * 3) for frame in burst.quantize_frames()], round(rate_factor))
    return Burst(path, burst.truth, cause, parameters)


def reduce_scene(scene: Array, box: Box, scale: int) -> Array:
    """Resample `box` of `scene` to `scale` pixels per input pixel, with an ideal low-pass filter."""
    side = scale * FRAME_SIDE
    reduced = cv2.idct(np.ascontiguousarray(cv2.dct(scene)[:side, :side]))
    return reduced[Box(*(scale * value for value in box)).slices]


def compute_true_gain(equations: PatchEquations, scene: Array) -> float:
    """Compute the ratio of the cutoffs of all frames and of the reference, each correlated with `scene`."""
    patch, (first, second) = estimate_patch(equations), equations.halves
    merged = solve_linear(DataTerm([*first.groups, *second.groups], first.color_matrix), patch.scale)
    truth = compute_spectrum(reduce_scene(scene, patch.box, patch.scale), patch)
    cutoffs = []
    for estimate in (merged, patch.reference):
        spectrum = compute_spectrum(estimate, patch)
        cross, power, true_power = (
            sum_rings((left * right.conj()).real, patch.scale)
            for left, right in ((spectrum, truth), (spectrum, spectrum), (truth, truth))
        )
        cutoffs.append(
            find_cutoff(np.maximum(cross, 0) ** 2 / (power * true_power), OUTPUT_SCALE * NYQUIST_FREQUENCY)
        )
    return cutoffs[0] / cutoffs[1]


def run_benchmark(*, seed: int = 1, count: int = 40, method: str = "learned") -> None:
    """Print each burst's measured and true gain and cause, and the two success counts."""
    config = parse_run_config(scale=OUTPUT_SCALE, method=method)
    accurate_count = correct_cause_count = 0
    print("shake   psf  noise  crf | gain  true | planted      limited_by   verdict")
    with tempfile.TemporaryDirectory() as directory, use_thread_pool(1):
        for index, rng in enumerate(np.random.default_rng(seed).spawn(count)):
            burst = simulate_clip(Path(directory, f"{index}.mp4"), CAUSES[index % len(CAUSES)], rng)
            registration = register_burst(open_inputs(burst.path, InputOptions(reference=0)), config)
            model, reconstruction = reconstruct_region(registration.model, config, collects_patches=True)
            assessment = assess_reconstruction(model, reconstruction, OUTPUT_SCALE)
            # Without a patch, only the reference has weight.
            true_gain = (
                compute_true_gain(reconstruction.patches[0], burst.scene) if reconstruction.patches else 1.0
            )
            accurate_count += abs(assessment.resolution_gain / true_gain - 1) <= MAX_RELATIVE_ERROR
            correct_cause_count += assessment.limited_by == burst.cause
            print(
                "{:5.2f} {:5.2f} {:6.3f} {:4.0f}".format(*burst.parameters),
                f"| {assessment.resolution_gain:4.2f} {true_gain:5.2f} |",
                f"{burst.cause:12} {assessment.limited_by:12} {assessment.verdict}",
            )
    print(
        f"resolution_gain is within {MAX_RELATIVE_ERROR:.0%} of the true gain for {accurate_count} of {count}"
    )
    print(f"limited_by names the planted cause for {correct_cause_count} of {count}")


if __name__ == "__main__":
    cyclopts.run(run_benchmark)
