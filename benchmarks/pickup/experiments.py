"""The experiments. Each takes the seeds and a figure to draw on, and returns its results as lines of text."""

import tempfile
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import tipping_bishop
from matplotlib.figure import Figure
from setups import (
    PSF_SIGMA_LR,
    SCALE,
    Registration,
    Trial,
    build_translations,
    compute_rmse,
    draw_eye_chart,
)

from burstsharp import super_resolve
from burstsharp.research import Huber
from burstsharp.simulation import draw_chart, simulate_burst

LOG_STRENGTHS = np.arange(-3.75, -1.4, 0.375)  # log10(nu / beta)
HUBER_THRESHOLD, ROUND_COUNT = 0.04, 16
TUNED_SIGMAS = [0.02] * 8 + [0.01] * 2  # the root of C's diagonal: motion in pixels, then gain and offset


def build_prior(trial: Trial, log_strength: float) -> Huber:
    """Build the Huber prior with log10(nu / beta) = `log_strength`, where beta is the noise's precision."""
    return Huber(10**log_strength / trial.noise_sigma**2, HUBER_THRESHOLD)


def plot_images(figure: Figure, images: dict[str, np.ndarray]) -> None:
    """Plot grayscale images in one row, titled by their keys."""
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image, "gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()


def measure_ml_sensitivity(seeds: range, figure: Figure) -> list[str]:
    """Compare two ML images of one burst, whose shifts have independent errors of 0.04 pixels (fig. 2)."""
    scores = []
    for seed in seeds:
        trial, rng, images = Trial.from_seed(seed), np.random.default_rng([seed, 2]), []
        burst = trial.burst
        for shift_sigma_lr in (0, 0.04, 0.04):
            shifts = rng.normal(burst.homographies[:, :2, 2], shift_sigma_lr)
            problem = trial.build_problem(
                Registration(build_translations(shifts), burst.gains, burst.offsets)
            )
            images.append(problem.solve("ml", rounds=6).image.clip(0, 1))
        exact, first, second = images
        pairs = (exact, burst.truth), (first, burst.truth), (first, second)
        scores.append([compute_rmse(*pair) for pair in pairs])
    plot_images(
        figure, {"Truth": burst.truth, "ML 1": first, "ML 2": second, "Difference": 0.5 + first - second}
    )
    exact_rmse, perturbed_rmse, mutual_rmse = np.mean(scores, 0)
    return [
        f"ML RMSE {exact_rmse:.1f} with the true motion, {perturbed_rmse:.1f} with errors of 0.04 px; "
        f"two such images differ by {mutual_rmse:.1f}"
    ]


def sweep_prior_strength(seeds: range, figure: Figure) -> list[str]:
    """Measure each method's RMSE as a function of the prior's strength (figs. 4 and 10)."""
    lines = []
    for axes, has_grid_shifts in zip(figure.subplots(1, 2, sharey=True), (False, True), strict=True):
        names = ["fixed", "joint", "true registration"] + ["marginal", "marginal, tuned C"] * has_grid_shifts
        mean_rmse, joint_errors = (
            np.zeros((len(names), len(LOG_STRENGTHS))),
            np.zeros((len(LOG_STRENGTHS), 2)),
        )
        pairwise_errors = []
        for seed in seeds:
            trial = Trial.from_seed(seed, has_grid_shifts=has_grid_shifts)
            pairwise = trial.register_pairwise()
            pairwise_errors.append(
                (*trial.compute_registration_errors(pairwise), trial.compute_cramer_rao_bound())
            )
            pairwise_problem, true_problem = map(trial.build_problem, (pairwise, trial.true_registration))
            runs = [
                (pairwise_problem, "map", None),
                (pairwise_problem, "joint", None),
                (true_problem, "map", None),
            ]
            if has_grid_shifts:
                runs += [(pairwise_problem, "marginal", sigmas) for sigmas in (None, TUNED_SIGMAS)]
            for column, log_strength in enumerate(LOG_STRENGTHS):
                prior = build_prior(trial, log_strength)
                for row, (problem, method, sigmas) in enumerate(runs):
                    estimate = problem.solve(method, prior, rounds=ROUND_COUNT, deviations=sigmas)
                    mean_rmse[row, column] += compute_rmse(estimate.image, trial.burst.truth) / len(seeds)
                    if method == "joint":
                        joint_errors[column] += np.divide(
                            trial.compute_registration_errors(estimate), len(seeds)
                        )
        for name, curve in zip(names, mean_rmse, strict=True):
            axes.plot(LOG_STRENGTHS, curve, "k--" if name.startswith("true") else ".-", label=name)
        title = "Section 6, shifts on a grid" if has_grid_shifts else "Section 5, random shifts"
        axes.set(title=title, xlabel="log10(nu / beta)", ylabel="RMSE, gray levels")
        axes.legend()
        shift_error, level_error, bound = np.mean(pairwise_errors, 0)
        lines.append(
            f"{title}: pairwise {shift_error:.4f} px, {level_error:.2f} levels (bound {bound:.4f} px)"
        )
        shift_error, level_error = joint_errors[mean_rmse[names.index("joint")].argmin()]
        lines.append(f"  joint at its best prior {shift_error:.4f} px, {level_error:.2f} levels")
        for name, min_rmse in zip(names, mean_rmse.min(1), strict=True):
            lines.append(f"  best RMSE, {name}: {min_rmse:.2f} ({min_rmse / mean_rmse[0].min() - 1:+.1%})")
    return lines


def evaluate_cross_validation(seeds: range, figure: Figure) -> list[str]:
    """Compare the RMSE under the cross-validated prior with the best among seven nearby priors."""
    white_noise = np.random.default_rng(0).normal(size=(120, 120))
    clouds = sum(cv2.GaussianBlur(white_noise, (0, 0), sigma) * sigma for sigma in (1, 2, 4, 8))
    scenes = {"Eye chart": draw_eye_chart(), "Fine print": draw_chart(360, grey=True)[:120, :120]}
    scenes["Clouds"] = (0.5 + 0.15 * clouds / clouds.std()).astype(np.float32)
    strength_factors, lines = np.geomspace(1 / 9, 9, 5), []
    selected_index = len(strength_factors) // 2  # its factor is 1
    for axes, (name, scene) in zip(figure.subplots(1, 3, sharey=True), scenes.items(), strict=True):
        for snr_db in (20, 30, 40):
            scores = []
            for seed in seeds:
                trial = Trial.from_seed(seed, scene=scene, snr_db=snr_db)
                problem = trial.build_problem(trial.true_registration)
                selected = problem.solve("map").prior
                priors = [
                    Huber(selected.strength * factor, selected.threshold) for factor in strength_factors
                ]
                priors += [
                    Huber(selected.strength / factor, selected.threshold * factor) for factor in (1 / 4, 4)
                ]
                images = (problem.solve("map", prior).image for prior in priors)
                scores.append([compute_rmse(image, trial.burst.truth) for image in images])
            means = np.mean(scores, 0)
            axes.semilogx(
                strength_factors, means[: len(strength_factors)] / means.min(), ".-", label=f"{snr_db} dB"
            )
            excess = np.mean(np.array(scores)[:, selected_index] / np.min(scores, 1)) - 1
            lines.append(f"{name}, {snr_db} dB: RMSE {means[selected_index]:.2f}, {excess:.1%} over the best")
        axes.axvline(1, color="gray", linewidth=0.5)
        axes.set(
            title=name, xlabel="strength / selected strength", ylabel="RMSE / best RMSE", ylim=(0.98, 1.6)
        )
        axes.legend()
    return lines


def compare_psf_widths(seeds: range, figure: Figure) -> list[str]:
    """Compare fixed and joint registration with 0.8, 1 and 1.2 times the true PSF sigma (fig. 7)."""
    panels, lines = {}, []
    for sigma_lr in (0.8 * PSF_SIGMA_LR, PSF_SIGMA_LR, 1.2 * PSF_SIGMA_LR):
        scores = []
        for seed in seeds:
            trial = Trial.from_seed(seed, frame_count=10)
            problem, prior = (
                trial.build_problem(trial.register_pairwise(), sigma_lr),
                build_prior(trial, -2.6),
            )
            images = [problem.solve(method, prior, rounds=ROUND_COUNT).image for method in ("map", "joint")]
            scores.append([compute_rmse(image, trial.burst.truth) for image in images])
        panels |= {f"Fixed, {sigma_lr:.2f}": images[0], f"Joint, {sigma_lr:.2f}": images[1]}
        fixed_rmse, joint_rmse = np.mean(scores, 0)
        lines.append(f"PSF {sigma_lr:.2f}: RMSE {fixed_rmse:.2f} fixed, {joint_rmse:.2f} joint")
    plot_images(figure, panels)
    return lines


def compare_tipping_bishop(seeds: range, figure: Figure) -> list[str]:
    """Compare fixed, marginal, and Tipping and Bishop's method, each at the best of 3 priors (fig. 11)."""
    scores, shift_errors = [], []
    for seed in seeds:
        trial = Trial.from_seed(seed, frame_count=10)
        pairwise = trial.register_pairwise()
        refined = tipping_bishop.refine_registration(trial, pairwise, radius_hr=2)
        shift_errors.append(trial.compute_registration_errors(refined)[0])
        problem = trial.build_problem(pairwise)
        priors = [build_prior(trial, log_strength) for log_strength in (-3, -2.6, -2.2)]
        images = {
            name: [problem.solve(method, prior, rounds=ROUND_COUNT).image for prior in priors]
            for name, method in {"Fixed": "map", "Marginal": "marginal"}.items()
        }
        images["Tipping and Bishop"] = [
            tipping_bishop.compute_posterior_mean(trial, refined, radius_hr) for radius_hr in (1, 2, 3)
        ]
        scores.append([[compute_rmse(image, trial.burst.truth) for image in row] for row in images.values()])
    means = dict(zip(images, np.mean(scores, 0), strict=True))
    best_images = {name: images[name][means[name].argmin()] for name in images}
    plot_images(figure, {"Truth": trial.burst.truth} | best_images)
    lines = [f"{name}: RMSE {row.min():.2f}" for name, row in means.items()]
    return [*lines, f"Tipping and Bishop's mean shift error: {np.mean(shift_errors):.4f} px"]


def resolve_anamorphic_clip(seeds: range, figure: Figure) -> list[str]:
    """Run `super_resolve` on nine MPEG-2 I-frames with a pixel aspect ratio of 3:2 (fig. 8)."""
    truth, scores = np.pad(draw_eye_chart(), ((12, 12), (36, 36)), "edge"), []
    # The simulator's square pixels on this narrowed chart are equivalent to wide pixels on the original.
    scene = cv2.resize(truth, None, fx=2 / 3, fy=1, interpolation=cv2.INTER_LANCZOS4)
    for seed in seeds:
        burst = simulate_burst(scene, frames=9, scale=SCALE, motion="shift", noise=0.008, seed=seed)
        with tempfile.TemporaryDirectory() as directory:
            write_anamorphic_mpeg2(clip_path := Path(directory, "clip.ts"), burst.quantize_frames())
            fixed, joint = (
                super_resolve(clip_path, scale=SCALE, reference=0, psf=PSF_SIGMA_LR, method=method)
                for method in ("map", "joint")
            )
        bicubic = cv2.resize(fixed.before, truth.shape[::-1], interpolation=cv2.INTER_CUBIC)
        images = {"One frame, bicubic": bicubic, "Fixed": fixed.image, "Joint": joint.image}
        scores.append([compute_rmse(image, truth) for image in images.values()])
    plot_images(figure, {"Truth": truth} | images)
    return [f"{name}: RMSE {score:.2f}" for name, score in zip(images, np.mean(scores, 0), strict=True)]


def write_anamorphic_mpeg2(path: Path, frames: list[np.ndarray]) -> None:
    """Encode uint8 grayscale frames as MPEG-2 I-frames, with quantizer 2 and a pixel aspect ratio of 3:2."""
    with av.open(str(path), "w") as container:
        height, width = frames[0].shape
        options = {"g": "1", "qmin": "2", "qmax": "2"}
        stream = container.add_stream("mpeg2video", 25, options, width=width, height=height)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def sweep_noise_and_frame_count(seeds: range, figure: Figure) -> list[str]:
    """Compare four methods of `super_resolve` on 24x24 frames under homographies, by noise and count."""
    methods, frame_counts, lines = ("map", "marginal", "joint", "joint+marginal"), (3, 8), []
    truth, options = draw_eye_chart()[24:, 12:108], {"scale": SCALE, "psf": PSF_SIGMA_LR}
    for axes, noise_sigma in zip(figure.subplots(1, 3, sharey=True), (0.01, 0.04, 0.1), strict=True):
        means = []
        for frame_count in frame_counts:
            scores = []
            for seed in seeds:
                burst = simulate_burst(
                    truth, frames=frame_count, shake=1, noise=noise_sigma, seed=seed, **options
                )
                results = (
                    super_resolve(burst.frames, reference=0, method=name, **options) for name in methods
                )
                scores.append([compute_rmse(result.image, truth) for result in results])
            means.append(np.mean(scores, 0))
            cells = (f"{name} {score:.2f}" for name, score in zip(methods, means[-1], strict=True))
            lines.append(f"{frame_count} frames of 24x24, noise {noise_sigma}: RMSE {', '.join(cells)}")
        axes.plot(frame_counts, [row / row[0] for row in means], ".-", label=methods)
        axes.set(
            title=f"Noise {noise_sigma}", xlabel="frames", ylabel="RMSE / map's RMSE", xticks=frame_counts
        )
    axes.legend()
    return lines


EXPERIMENTS = {
    "sensitivity": measure_ml_sensitivity,
    "strengths": sweep_prior_strength,
    "cross-validation": evaluate_cross_validation,
    "psf-widths": compare_psf_widths,
    "against-tipping-bishop": compare_tipping_bishop,
    "anamorphic": resolve_anamorphic_clip,
    "where-it-pays": sweep_noise_and_frame_count,
}
"""By command-line name, which is also the name of the figure in docs/figures."""
