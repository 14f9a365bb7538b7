"""Time burstsharp against the paper's recipe (paper_recipe.py), on one simulated grayscale burst.

    python benchmarks/against_paper.py [--side 112] [--frames 16] [--picture FILE]

Both are given the true PSF width and all cores, and both register the frames and select their own prior.
The normal operator is timed on one core.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # BLAS threads would compete with the recipe's thread pool.

import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import cv2
import cyclopts
import numpy as np
from paper_recipe import PaperSolver, Registration, register_frames
from PIL import Image

from burstsharp import super_resolve
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.normal_equations import NormalEquations
from burstsharp.imaging.psf import BlurGeometry, Psf, compute_grid_taps
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.parallel import get_core_count
from burstsharp.simulation import SimulatedBurst, draw_chart, simulate_burst

SCALE, PSF_SIGMA_LR = 4, 0.4
BORDER_HR = 4 * SCALE  # excluded from the PSNR, since not every frame covers it


def run_benchmark(
    *,
    side: int = 112,
    frames: int = 16,
    photo_path: Annotated[Path | None, cyclopts.Parameter(name="--picture")] = None,
    seed: int = 0,
) -> None:
    """Time burstsharp against the paper's recipe.

    Args:
        side: The width and height of a frame, in pixels.
        frames: The frame count.
        photo_path: A photograph whose center replaces the test chart.
        seed: The seed of the motion, the lighting and the noise.
    """
    side_hr = side * SCALE
    if photo_path:
        photo = np.asarray(Image.open(photo_path).convert("L"))
        top, left = np.maximum(np.subtract(photo.shape, side_hr) // 2, 0)
        scene = photo[top : top + side_hr, left : left + side_hr]
    else:
        scene = draw_chart(side_hr, grey=True)
    burst = simulate_burst(
        scene, frames=frames, scale=SCALE, psf=PSF_SIGMA_LR, lighting=0.05, noise=0.01, seed=seed
    )
    height, width = burst.frames[0].shape
    print(f"{frames} frames of {width}x{height} at scale {SCALE}, {get_core_count()} cores")
    compare_normal_operators(burst)
    compare_solves(burst)


def compare_normal_operators(burst: SimulatedBurst) -> None:
    """Print the times of W'Wx in both implementations, on the same grid and motion, excluding their setup."""
    with ThreadPoolExecutor(1) as pool:
        registrations = [Registration(homography) for homography in burst.homographies]
        solver = PaperSolver(burst.frames, registrations, SCALE, PSF_SIGMA_LR, pool)
    image = np.zeros(solver.image_shape, np.float32)
    image[solver.output_slices] = burst.truth

    def apply_sparse_matrices() -> np.ndarray:
        total = np.zeros(image.size, np.float32)
        for operator in solver.operators:
            total += operator.matrix.T @ (operator.matrix @ image.ravel())
        return total

    # With every sample at zero, the negative half gradient is -W'Wx.
    equations, weights = NormalEquations.allocate(1, False, image.shape), np.ones_like(burst.frames[0])
    for operator in solver.operators:
        coordinates = SampleCoordinates.from_homography(operator.initial_homography, weights.shape)
        equations.accumulate(coordinates, 0 * weights[..., None], weights)
    blur = Blur.from_kernels([compute_grid_taps(Psf("gaussian", PSF_SIGMA_LR), BlurGeometry(), SCALE)])
    data_term = DataTerm([(equations, blur)], np.eye(1, dtype=np.float32))
    planes, negative_product = image[None], np.empty_like(image[None])
    scratch = np.empty((2, *planes.shape), np.float32)

    def apply_data_term() -> None:
        data_term.write_negative_half_gradient(planes, 0, len(image), scratch, negative_product)

    recipe_seconds = min(timeit.repeat(apply_sparse_matrices, number=1, repeat=20))
    burstsharp_seconds = min(timeit.repeat(apply_data_term, number=1, repeat=500))
    difference = apply_sparse_matrices() + negative_product.ravel()
    relative_difference = np.linalg.norm(difference) / np.linalg.norm(negative_product)
    nonzero_count = sum(operator.matrix.nnz for operator in solver.operators)
    comparison = f"{recipe_seconds / burstsharp_seconds:.0f}x faster, {relative_difference:.2%} difference"
    print(f"\nNormal operator, best time (W has {nonzero_count:,} entries)")
    print(f"  recipe      {1000 * recipe_seconds:8.3f} ms")
    print(f"  burstsharp  {1000 * burstsharp_seconds:8.3f} ms   {comparison}")


def compare_solves(burst: SimulatedBurst) -> None:
    """Print the time and the PSNR of the joint solve in both implementations, registration included."""

    def compute_psnr(image: np.ndarray) -> float:
        errors = (image.clip(0, 1) - burst.truth)[BORDER_HR:-BORDER_HR, BORDER_HR:-BORDER_HR]
        return float(-10 * np.log10(np.mean(errors**2)))

    def resolve_burst() -> np.ndarray:
        return super_resolve(burst.frames, scale=SCALE, method="joint", reference=0, psf=PSF_SIGMA_LR).image

    burstsharp_psnr = compute_psnr(resolve_burst())  # This run also loads the compiled kernels.
    burstsharp_seconds = float(np.median(timeit.repeat(resolve_burst, number=1, repeat=3)))

    history, start_seconds = [], time.perf_counter()

    def record_round(image: np.ndarray) -> None:
        history.append((time.perf_counter() - start_seconds, compute_psnr(image)))

    with ThreadPoolExecutor(get_core_count()) as pool:
        solver = PaperSolver(burst.frames, register_frames(burst.frames, pool), SCALE, PSF_SIGMA_LR, pool)
        record_round(solver.solve(record_round))
    recipe_seconds, recipe_psnr = history.pop()

    bicubic = cv2.resize(burst.frames[0], None, fx=SCALE, fy=SCALE, interpolation=cv2.INTER_CUBIC)
    print(f"\nJoint solve, registration included (bicubic gives {compute_psnr(bicubic):.2f} dB)")
    for round_number, (seconds, psnr) in enumerate(history, 1):
        print(f"    round {round_number}   {seconds:8.2f} s   {psnr:.2f} dB")
    print(f"  recipe      {recipe_seconds:8.2f} s   {recipe_psnr:.2f} dB")
    comparison = f"{recipe_seconds / burstsharp_seconds:.1f}x faster, {burstsharp_psnr - recipe_psnr:+.2f} dB"
    print(f"  burstsharp  {burstsharp_seconds:8.2f} s   {burstsharp_psnr:.2f} dB   {comparison}")
    if parity_seconds := next((seconds for seconds, psnr in history if psnr >= burstsharp_psnr), None):
        ratio = parity_seconds / burstsharp_seconds
        print(f"  The recipe reached burstsharp's PSNR after {parity_seconds:.2f} s, {ratio:.1f}x its time.")


if __name__ == "__main__":
    cyclopts.run(run_benchmark)
