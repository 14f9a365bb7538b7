"""Detection of a defocus disk, or of one linear motion blur in all frames, by the zeros of its spectrum.

A blur must fit the pooled spectrum of the sharpest patches better than two null models: a smooth spectrum,
and a scene whose own shapes, such as strokes of equal width, make shallow minima at the same frequencies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Literal, NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.degradation.patch_spectra import (
    PATCH_SIDE,
    PatchSpectrum,
    measure_patch_spectrum,
    pool_spectra,
    render_gray_patch,
    render_patch_stack,
)
from burstsharp.degradation.spectrum_model import SpectrumModel
from burstsharp.estimation.model import BurstModel
from burstsharp.findings import Finding
from burstsharp.geometry import Box
from burstsharp.imaging.filters import blur_gaussian, compute_block_means, compute_laplacian
from burstsharp.imaging.psf import DEFAULT_BASE_SIGMA_LR, BlurGeometry, Psf, compute_grid_taps
from burstsharp.optimization.coordinate_search import minimize_on_lattice

type _Kind = Literal["disk", "line"]

# Lengths are in sensor pixels, and all values are tuned.
_MIN_AREA_SIDE, _MIN_AREA_MARGIN = 32, 3  # a small region is extended, as it is for registration
_MIN_PATCH_SIDE = 12
_MAX_PATCHES_PER_AXIS, _MAX_PATCH_COUNT, _PATCH_OVERLAP_FACTOR = 5, 9, 1.2
_MAX_VIEW_COUNT = 72  # patches times frames
_DISPLAY_GAMMA = 2.2
# A smaller blur has no zero well below the Nyquist frequency, and is left to the Gaussian.
_SIZE_RANGES = {"disk": (1.45, 8.0), "line": (2.7, 16.0)}
_SEARCH_STEPS = {"disk": 0.05, "line": 0.6}
_REFINEMENT_STEPS = {"disk": 0.05, "line": 0.2}
_FORCED_SIZES = {"disk": np.geomspace(0.5, 8, 25), "line": np.geomspace(1, 16, 9)}
_FORCED_DIRECTION_COUNT = 8
_BLUR_LEAKAGE_RANGE, _SCENE_LEAKAGE_RANGE = (0, 0.3), (1, np.inf)
# The null's misfit must exceed the blur's by an offset, for errors of the model, plus a fraction, for noise.
_MARGIN_OFFSET, _MARGIN_FRACTION = 0.02, 0.05
_MIN_UNREFINED_EVIDENCE = 0.2  # of that margin
# The least evidence, and the least misfit under the scene's leakage relative to that under the blur's.
_THRESHOLDS, _SOFT_IMAGE_THRESHOLDS = (1.0, 1.02), (0.35, 1.0)
_SOFT_IMAGE_SLOPE = -3.8
_MAX_SCENE_SLOPE = -0.9  # a flatter spectrum is that of sharp dots or bars. Photographs have -2 to -3.
_SCAN_BLOCK_SIDE, _SCAN_CELL_SIDE, _SCAN_SIGMA, _SHARP_PATCH_COUNT = 512, 16, 0.7, 3
_MAX_SHARP_PATCH_MISFIT_RATIOS = {"disk": 1.02, "line": 1.05}


class _Hypothesis(NamedTuple):
    """A disk or a line that acted on the frames' values raised to `exponent`."""

    kind: _Kind
    vector: Array
    """The extent (x, y) of a line, or (radius, 0)."""
    exponent: float
    evidence: float
    """Against the smooth null model."""


def select_psf_family(model: BurstModel, family: str) -> BurstModel:
    """Return the model with a disk or a line as its known PSF and a finding, or unchanged if neither wins.

    Args:
        model: After pairwise registration.
        family: `auto` tests both, `gaussian` neither, and `disk` or `line` is adopted in any case.
    """
    area = _get_sensor_area(model)
    if family == "gaussian" or (family == "auto" and min(area[2:]) < _MIN_PATCH_SIDE):
        return model
    boxes = _select_patches(model, area)
    stacks = [render_patch_stack(model, box, _MAX_VIEW_COUNT // len(boxes)) for box in boxes]
    # Optical blur acts on linear light, but blur that was added in an editor acts on the encoded values.
    patch_spectra = {
        exponent: [measure_patch_spectrum(stack, exponent) for stack in stacks]
        for exponent in ((1.0,) if model.metadata.linear else (1.0, _DISPLAY_GAMMA))
    }
    spectra = {exponent: pool_spectra(each) for exponent, each in patch_spectra.items()}
    kinds: list[_Kind] = [kind for kind in ("disk", "line") if family in (kind, "auto")]
    best = _find_winner({key: _build_spectrum_model(model, value) for key, value in spectra.items()}, kinds)
    if family != "auto":
        vector = best.vector if best else _fit_main_lobe(model, spectra[1], kinds[0])
        return _adopt_psf(model, _build_psf(kinds[0], vector))
    if best is None:
        return model
    # The other patches may show a sharp subject that moves.
    quietest = min(patch_spectra[best.exponent], key=lambda spectrum: spectrum.noise_power.sum())
    if _has_sharp_patch(model, area, best, len(stacks[0]) * quietest.noise_power):
        return model
    return _adopt_psf(model, _build_psf(best.kind, best.vector))


def _get_sensor_area(model: BurstModel) -> Box:
    """Return the region in sensor pixels, with a margin that is larger for a small region."""
    margin = max(_MIN_AREA_MARGIN, (_MIN_AREA_SIDE - min(model.region[2:])) // 2)
    box = model.region.pad(margin).intersect(Box(0, 0, *model.metadata.size))
    return Box.from_points(box.corners / model.metadata.pixel_size)


def _build_patch_box(area: Box, center: Array) -> Box:
    """Return the largest patch inside `area` whose center is nearest to `center` (x, y)."""
    size = np.minimum(area[2:], PATCH_SIDE)
    corner = np.clip(center - size / 2, area[:2], np.add(area[:2], area[2:]) - size)
    return Box(*corner.astype(int).tolist(), *size.tolist())


def _select_patches(model: BurstModel, area: Box) -> list[Box]:
    """Select the 9 patches with the most Laplacian energy in the reference, from a lattice of up to 5x5."""
    centers = []
    for start, length in zip(area[:2], area[2:], strict=True):
        count = np.clip(round(_PATCH_OVERLAP_FACTOR * length / PATCH_SIDE), 1, _MAX_PATCHES_PER_AXIS)
        centers.append(start + (np.arange(count) + 0.5) * length / count)
    return sorted(
        (_build_patch_box(area, np.array(center)) for center in product(*centers)),
        key=lambda box: -np.nansum(compute_laplacian(render_gray_patch(model, model.reference, box)) ** 2),
    )[:_MAX_PATCH_COUNT]


def _build_spectrum_model(
    model: BurstModel, spectrum: PatchSpectrum, *, absorbs_smooth_blur: bool = True
) -> SpectrumModel:
    """Build the model of `spectrum` on the frequencies that the reference's stored pixels resolve."""
    nyquist_frequencies = 0.5 * np.divide(model.metadata.pixel_size, model.reference.frame.pitch)
    return SpectrumModel(spectrum, nyquist_frequencies, absorbs_smooth_blur=absorbs_smooth_blur)


def _list_search_vectors(kind: _Kind) -> Array:
    """List the (count, 2) lattice points whose lengths lie in the range of `kind`."""
    (min_size, max_size), step = _SIZE_RANGES[kind], _SEARCH_STEPS[kind]
    offsets = step * np.arange(round(max_size / step) + 1)
    x, y = np.meshgrid(*((offsets, [0.0]) if kind == "disk" else (np.r_[-offsets[:0:-1], offsets], offsets)))
    lengths = np.hypot(x, y)
    return np.asarray(np.stack([x, y], 2)[(lengths >= min_size) & (lengths < max_size + step / 2)])


def _find_winner(spectrum_models: dict[float, SpectrumModel], kinds: Sequence[_Kind]) -> _Hypothesis | None:
    """Return the best blur of `kinds` if it beats both null models. `spectrum_models` is by exponent."""
    null_misfits = {exponent: each.fit().misfit for exponent, each in spectrum_models.items()}

    def evaluate_hypothesis(kind: _Kind, vector: Array, exponent: float) -> _Hypothesis:
        misfit = spectrum_models[exponent].fit(kind, vector, _BLUR_LEAKAGE_RANGE).misfit
        return _Hypothesis(kind, vector, exponent, _compute_evidence(null_misfits[exponent], misfit))

    def refine_vector(start: _Hypothesis) -> Iterator[_Hypothesis]:
        steps = _REFINEMENT_STEPS[start.kind] * np.eye(2)[: 1 if start.kind == "disk" else 2]
        offset, _ = minimize_on_lattice(
            lambda point: (
                -evaluate_hypothesis(start.kind, start.vector + point @ steps, start.exponent).evidence
            ),
            len(steps),
        )
        for exponent in spectrum_models:
            yield evaluate_hypothesis(start.kind, start.vector + offset @ steps, exponent)

    # A free noise floor would absorb the only side lobe of a small blur.
    score_fit = spectrum_models[1].fit(fits_floor=False)
    hypotheses: list[_Hypothesis] = []
    for kind in kinds:
        vectors = _list_search_vectors(kind)
        vector = vectors[spectrum_models[1].compute_scores(score_fit, kind, vectors).argmax()]
        start = max(
            (evaluate_hypothesis(kind, vector, exponent) for exponent in spectrum_models),
            key=lambda hypothesis: hypothesis.evidence,
        )
        if start.evidence > _MIN_UNREFINED_EVIDENCE:
            hypotheses += refine_vector(start)
    best = max(hypotheses, key=lambda hypothesis: hypothesis.evidence, default=None)
    return best if best and _is_winner(spectrum_models[best.exponent], best) else None


def _is_winner(spectrum_model: SpectrumModel, hypothesis: _Hypothesis) -> bool:
    """Return whether a blur beats both null models, and leaves a plausible scene.

    A disk needs less evidence if the image is soft under the smooth null model too: defocus is then the
    likeliest cause, and the alternative is a Gaussian of similar width.
    """
    if hypothesis.evidence < _SOFT_IMAGE_THRESHOLDS[0]:
        return False
    null_fit = spectrum_model.fit(restarts=True)
    blur_fit, scene_fit = (
        spectrum_model.fit(hypothesis.kind, hypothesis.vector, leakage_range, restarts=True)
        for leakage_range in (_BLUR_LEAKAGE_RANGE, _SCENE_LEAKAGE_RANGE)
    )
    is_soft = hypothesis.kind == "disk" and spectrum_model.compute_scene_slope(null_fit) < _SOFT_IMAGE_SLOPE
    direction = hypothesis.vector if hypothesis.kind == "line" else None
    min_evidence, min_misfit_ratio = _SOFT_IMAGE_THRESHOLDS if is_soft else _THRESHOLDS
    return (
        _compute_evidence(null_fit.misfit, blur_fit.misfit) >= min_evidence
        and scene_fit.misfit > min_misfit_ratio * blur_fit.misfit
        and spectrum_model.compute_scene_slope(blur_fit, direction) < _MAX_SCENE_SLOPE
    )


def _compute_evidence(null_misfit: float, blur_misfit: float) -> float:
    """Compute the decrease of the misfit under a blur, in units of the margin that it needs to win."""
    return (null_misfit - blur_misfit) / (_MARGIN_OFFSET + _MARGIN_FRACTION * blur_misfit)


def _fit_main_lobe(model: BurstModel, spectrum: PatchSpectrum, kind: _Kind) -> Array:
    """Return the vector of the blur that best turns a power law into `spectrum`, which shows no zeros."""
    spectrum_model = _build_spectrum_model(model, spectrum, absorbs_smooth_blur=False)
    direction_count = 1 if kind == "disk" else _FORCED_DIRECTION_COUNT
    angles = np.pi * np.arange(direction_count) / direction_count
    directions = np.stack([np.cos(angles), np.sin(angles)], 1)
    vectors: list[Array] = [size * direction for size in _FORCED_SIZES[kind] for direction in directions]
    return min(vectors, key=lambda vector: spectrum_model.fit(kind, vector, _BLUR_LEAKAGE_RANGE).misfit)


def _has_sharp_patch(model: BurstModel, area: Box, hypothesis: _Hypothesis, noise_power: Array) -> bool:
    """Return whether the smooth null model wins on one of the reference's sharpest patches.

    A PSF acts on the whole image, so such a patch shows a subject in focus before a blurred background. The
    reference is tested alone, since a moving subject is blurred in the mean of the frames.
    `noise_power` is the spectrum of one frame's noise.
    """
    kind, vector, exponent, _ = hypothesis
    for center in _find_sharpest_points(model, area, _build_psf(kind, vector)):
        patch = render_gray_patch(model, model.reference, _build_patch_box(area, center).pad(1))
        spectrum = measure_patch_spectrum(patch[None], exponent)
        spectrum_model = _build_spectrum_model(model, spectrum._replace(noise_power=noise_power))
        misfit = spectrum_model.fit(kind, vector, _BLUR_LEAKAGE_RANGE, restarts=True).misfit
        if misfit > _MAX_SHARP_PATCH_MISFIT_RATIOS[kind] * spectrum_model.fit(restarts=True).misfit:
            return True
    return False


def _find_sharpest_points(model: BurstModel, area: Box, psf: Psf) -> Iterator[Array]:
    """Yield up to 3 separate points (x, y) of the reference with the most fine detail that `psf` removes."""
    taps = compute_grid_taps(psf, BlurGeometry(), 1)

    def measure_block(x: int, y: int) -> FloatArray:
        box = Box(x, y, _SCAN_BLOCK_SIDE, _SCAN_BLOCK_SIDE).intersect(area)
        gray = render_gray_patch(model, model.reference, box)
        detail = compute_laplacian(blur_gaussian(gray, _SCAN_SIGMA))
        detail[np.isnan(detail)] = 0
        return compute_block_means(np.square(detail - cv2.filter2D(detail, -1, taps)), _SCAN_CELL_SIDE)

    xs, ys = (
        range(start, start + length, _SCAN_BLOCK_SIDE)
        for start, length in zip(area[:2], area[2:], strict=True)
    )
    energy = np.block([[measure_block(x, y) for x in xs] for y in ys])
    rows, columns = np.indices(energy.shape)
    for _ in range(_SHARP_PATCH_COUNT):
        row, column = np.unravel_index(energy.argmax(), energy.shape)
        if energy[row, column] <= 0:
            return
        yield area[:2] + (np.array([column, row]) + 0.5) * _SCAN_CELL_SIDE
        energy[np.hypot(rows - row, columns - column) * _SCAN_CELL_SIDE < PATCH_SIDE] = 0


def _build_psf(kind: _Kind, vector: Array) -> Psf:
    """Build the PSF of a camera with the default aperture and lens, behind a disk or a line of `vector`."""
    angle_degrees = float(np.degrees(np.arctan2(-vector[1], vector[0])) % 180)
    size = min(float(np.hypot(*vector)), _SIZE_RANGES[kind][1])
    return Psf(kind, size, angle_degrees=angle_degrees, base_sigma=DEFAULT_BASE_SIGMA_LR)


def _adopt_psf(model: BurstModel, psf: Psf) -> BurstModel:
    """Return the model with `psf` as its known PSF, and with the finding that reports it."""
    if psf.kind == "disk":
        finding = Finding(
            "defocus", f"defocus with a radius of {psf.size:.1f} pixels, deconvolved", "--psf gaussian"
        )
    else:
        description = (
            f"motion blur of {psf.size:.1f} pixels at {round(psf.angle_degrees) % 180} degrees "
            "in all frames, deconvolved"
        )
        finding = Finding("motion-blur", description, "--psf gaussian")
    return replace(model.replace_psf(psf, is_known=True), findings=(*model.findings, finding))
