"""The test for an exposure bracket, and the estimation of its response, exposures and noise."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, as_float32
from burstsharp.develop.radiance import RadianceEncoding
from burstsharp.errors import InputError
from burstsharp.frames import BurstMetadata, Frame, NoiseCurve
from burstsharp.geometry import MOTION_DOF_COUNTS
from burstsharp.imaging.noise import NoiseModel, compute_rounding_variance, estimate_single_frame_noise
from burstsharp.pipeline.bracket import exposure_chain
from burstsharp.pipeline.bracket.conversion import Bracket, BracketFrame
from burstsharp.pipeline.bracket.reference import complete_reference
from burstsharp.pipeline.bracket.response import CameraResponse, fit_response, match_stated_exposures
from burstsharp.registration.pyramid import RegistrationImage

type _ReadFrames = Callable[[Sequence[int]], Iterable[Frame]]

# All values are chosen.
_MAX_FRAME_COUNT = 64
_SAME_LEVEL_RATIO = 1.3  # of two exposures, up to which one cannot replace the other
_KNEE_QUANTILE, _LINEAR_KNEE_FACTOR, _DISPLAY_KNEE_FACTOR = 0.3, 3.0, 0.5  # of the scene's radiance
_MIN_KNEE_FRACTION = 0.02  # of the brightest frame's white
_KNOT_COUNT = 96
# The recorded values from which a sample's weight falls to 0 at the ends of the usable range. A camera's
# tone curve and color processing are least consistent there.
_LINEAR_SHOULDER, _DISPLAY_SHOULDER, _DISPLAY_TOE = 0.85, 0.8, 0.12
_COMPLETED_VARIANCE_FACTOR = 8.0  # of the reference's completed samples, which are interpolated duplicates
_VARIANCE_FACTOR_RANGE = (0.25, 1e4)


def check_bracket_support(metadata: BurstMetadata, frame_count: int, has_fields: bool, mode: str) -> bool:
    """Return whether frames of this kind can be a bracket.

    Raises:
        InputError: They cannot, and `mode`, the value of `--tone-map`, is `on`.
    """
    unsupported_inputs = {
        "a video or interlaced frames": metadata.video or has_fields,
        "a Motion Photo": metadata.still_index is not None,
        "HLG or PQ frames": "hdr" in metadata.tags,
        "separate channels": metadata.channels > 1 and not metadata.rgb,
        f"a frame count of {frame_count} (not 2 to {_MAX_FRAME_COUNT})": not 2
        <= frame_count
        <= _MAX_FRAME_COUNT,
    }
    unsupported_input = next(filter(unsupported_inputs.get, unsupported_inputs), None)
    if unsupported_input and mode == "on":
        raise InputError(
            f"it does not apply to {unsupported_input}; leave it out", option="tone_map", value=mode
        )
    return unsupported_input is None


def may_be_bracket(probes: Sequence[Frame], metadata: BurstMetadata) -> bool:
    """Return whether a few frames differ enough in exposure to test all. It is False if none can saturate."""
    if not any(frame.can_saturate for frame in probes):
        return False
    histograms = parallel.map_parallel(
        lambda frame: exposure_chain.compute_histogram(frame, metadata), probes
    )
    return exposure_chain.has_exposure_step(histograms, metadata.linear)


def estimate_bracket(
    read_frames: _ReadFrames,
    frame_indices: Sequence[int],
    reference_index: int,
    metadata: BurstMetadata,
    read_stated_exposure: Callable[[int], float],
    *,
    is_forced: bool,
) -> Bracket | None:
    """Return the bracket that the frames form, or None if they form none.

    Args:
        read_frames: Yields the usable frames among these indices.
        frame_indices: The frames to test.
        reference_index: One of them.
        metadata: That of the frames.
        read_stated_exposure: Returns the exposure that a frame's file states, in any unit, or NaN.
        is_forced: Accept any exposures.

    Raises:
        InputError: `is_forced`, but the reference matches no other frame.
    """
    histograms = dict(
        parallel.imap_parallel(
            lambda frame: (frame.index, exposure_chain.compute_histogram(frame, metadata)),
            read_frames(frame_indices),
        )
    )
    stops = dict(
        zip(
            histograms, exposure_chain.estimate_stops(list(histograms.values()), metadata.linear), strict=True
        )
    )

    def includes_reference(indices: Sequence[int]) -> bool:
        is_included = len(indices) > 1 and reference_index in indices
        if is_forced and not is_included:
            detail = "the reference matches no other frame; choose another --reference, or leave it out"
            raise InputError(detail, option="tone_map", value="on")
        return is_included

    indices = [index for index in histograms if np.isfinite(stops[index])]
    if not includes_reference(indices):
        return None
    if not (is_forced or exposure_chain.has_wide_span(np.array([stops[index] for index in indices]))):
        return None
    may_be_linear = metadata.linear or (metadata.dtype.itemsize > 1 and not metadata.compressed)
    chain_metadata = replace(metadata, linear=may_be_linear)
    images = dict(
        parallel.imap_parallel(
            lambda frame: (frame.index, exposure_chain.build_chain_image(frame, chain_metadata)),
            read_frames(indices),
        )
    )
    indices.sort(key=stops.__getitem__)
    links = exposure_chain.link_frames(
        [images[index] for index in indices],
        MOTION_DOF_COUNTS["homography"],
        exposure_chain.get_usable_range(may_be_linear),
    )
    if not includes_reference(chain := [indices[position] for position in links]):
        return None
    if not (is_forced or exposure_chain.is_bracket([histograms[index] for index in chain], metadata.linear)):
        return None
    response, log_ratios = fit_response(
        [link.pairs for link in links.values() if link],
        is_linear=metadata.linear or (None if may_be_linear else False),
    )
    response, log_exposures = match_stated_exposures(
        response, np.cumsum([0, *log_ratios]), np.array([read_stated_exposure(index) for index in chain])
    )
    log_exposures -= log_exposures[chain.index(reference_index)]
    exposures = dict(zip(chain, np.exp(log_exposures).tolist(), strict=True))
    to_darkest = [np.eye(3)]
    for link in filter(None, links.values()):
        to_darkest.append(to_darkest[-1] @ np.linalg.inv(link.homography))
    homographies = np.linalg.solve(to_darkest[chain.index(reference_index)], to_darkest)

    (reference,) = read_frames([reference_index])
    bracket = _build_bracket(
        reference,
        images[reference_index],
        metadata,
        response,
        exposures,
        dict(zip(chain, homographies / homographies[:, 2:, 2:], strict=True)),
    )
    return replace(bracket, completed_reference=complete_reference(bracket, reference, read_frames))


def _build_bracket(
    reference: Frame,
    image: RegistrationImage,
    metadata: BurstMetadata,
    response: CameraResponse,
    exposures: dict[int, float],
    homographies: dict[int, Array],
) -> Bracket:
    """Choose the encoding, and derive each frame's usable range and noise. `image` is the reference's."""
    darkest, brightest = min(exposures.values()), max(exposures.values())
    is_linear = response.table is None
    radiance = response.linearize_values(image.color[::4, ::4])
    knee_factor = _LINEAR_KNEE_FACTOR if metadata.linear else _DISPLAY_KNEE_FACTOR
    knee = max(knee_factor * float(np.quantile(radiance, _KNEE_QUANTILE)), _MIN_KNEE_FRACTION / brightest)
    encoding = RadianceEncoding(knee, 1 / darkest, np.array(metadata.white_balance[: metadata.channels], "f"))
    noise = (
        NoiseModel(*reference.noise) if reference.noise else estimate_single_frame_noise(reference, is_linear)
    )
    noise = NoiseModel(noise.shot, max(noise.read, compute_rounding_variance(reference), 1e-10))

    low, high = exposure_chain.get_usable_range(is_linear)
    # A camera changes the colors of its darkest tones, so the reference must not decide them.
    reference_low = low if is_linear else _DISPLAY_TOE
    ranges = {
        index: (
            (reference_low if index == reference.index else low)
            if exposure * _SAME_LEVEL_RATIO < brightest
            else -np.inf,
            high if exposure > darkest * _SAME_LEVEL_RATIO else np.inf,
        )
        for index, exposure in exposures.items()
    }
    levels = as_float32(np.linspace(0, 1, _KNOT_COUNT)[:, None] * encoding.encode(encoding.peak))
    variances = {
        index: _compute_encoded_variance(levels, encoding, response, noise, exposure, ranges[index])
        for index, exposure in exposures.items()
    }
    lowest = np.min(list(variances.values()), 0)
    black, shoulder = encoding.encode(
        response.linearize_values(np.array([[reference_low], [_DISPLAY_SHOULDER]]))
    )
    variances[reference.index] = np.where(
        (levels < black) | (levels > shoulder),
        np.minimum(variances[reference.index], _COMPLETED_VARIANCE_FACTOR * lowest),
        variances[reference.index],
    )
    # The solver's noise model has the shape of the best frame's variance, at the levels of the scene.
    nominal = levels + levels[1] if metadata.linear else np.ones_like(levels)
    scene_levels = encoding.encode(radiance).reshape(-1, metadata.channels)
    nominal = nominal * np.median(
        [np.interp(*part) for part in zip(scene_levels.T, levels.T, (lowest / nominal).T, strict=True)]
    )
    frames = {
        index: BracketFrame(
            exposure,
            ranges[index],
            NoiseCurve(levels.T, as_float32((variances[index] / nominal).clip(*_VARIANCE_FACTOR_RANGE).T)),
            homographies[index],
        )
        for index, exposure in exposures.items()
    }
    noise_sigma = float(np.sqrt(noise.compute_variance(image.color.mean())))
    return Bracket(frames, response, encoding, reference.index, noise_sigma)


def _compute_encoded_variance(
    levels: Array,
    encoding: RadianceEncoding,
    response: CameraResponse,
    noise: NoiseModel,
    exposure: float,
    usable_range: tuple[float, float],
) -> Array:
    """Compute a frame's noise variance at the encoded `levels`, (knots, channels), in encoded units.

    It is noise(value) * (d level / d value)^2 for the recorded value, and rises without bound toward the
    ends of `usable_range`.
    """
    light = encoding.decode(levels) * exposure
    values, shoulder, toe = light, _LINEAR_SHOULDER, 0.0
    if response.table is not None:
        values = np.interp(light, response.table, np.linspace(0, 1, len(response.table)))
        shoulder, toe = _DISPLAY_SHOULDER, _DISPLAY_TOE
    slopes = np.gradient(values, axis=0) / np.gradient(levels, axis=0)
    low, high = usable_range
    taper = np.ones_like(values)
    if np.isfinite(high):
        taper *= np.interp(values, (shoulder, high), (1, 0))
    if np.isfinite(low) and toe > 0:
        # One dark channel of a saturated color is no reason to distrust a pixel, so this end stays above 0.
        taper *= np.interp(values, (0, toe), (0.3, 1))
    return np.asarray(noise.compute_variance(values) / np.maximum(np.square(slopes * taper), 1e-12))
