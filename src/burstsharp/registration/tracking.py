"""Registration of each frame to the reference's region, working outward through the burst."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import LOCAL_MOTIONS, MOTION_DOF_COUNTS, Box, compute_pixel_size, transform_points
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.imaging.intensity_scale import IntensityScale
from burstsharp.imaging.noise import NoiseModel, estimate_single_frame_noise
from burstsharp.imaging.preview import render_preview
from burstsharp.registration.global_motion import estimate_interframe_homography
from burstsharp.registration.optical_flow import FlowChain
from burstsharp.registration.overlay import Overlay, find_overlay
from burstsharp.registration.pairwise import Match, refine_pair, register_pair
from burstsharp.registration.photometric import PhotometricModel, fit_photometric_model
from burstsharp.registration.pyramid import RegistrationImage, get_display_box, get_stored_box
from burstsharp.registration.registered_frame import RegisteredFrame, RejectionReason
from burstsharp.registration.subject_presence import compute_template_score, is_center_replaced

# All values are tuned. Lengths are in display pixels, and scores are correlations.
_MAX_REGISTRATION_PIXELS = 600_000  # a larger region is downsampled for registration
_MIN_TEMPLATE_SIDE, _MIN_TEMPLATE_MARGIN = 32, 3
_CROP_MARGIN = 24  # around the region: the solver's halo, and room for local motion
_MIN_SEARCH_SIDE = 8
_MIN_TEXTURED_PIXELS = 8
_MIN_OVERLAY_VOTES, _MIN_OVERLAY_FRACTION = 1.5, 0.3  # frames, and fraction of the frames
_MIN_GOOD_SCORE, _CERTAIN_SCORE, _NEIGHBOR_GOOD_SCORE = 0.5, 0.8, 0.3
_GOOD_SCORE_FRACTION, _WARM_START_SCORE_FRACTION, _SCORE_DECAY = 0.9, 0.8, 0.95  # of the typical score
_MIN_SCORE_IMPROVEMENT = 0.04  # by which a less expected start must win
_BLANK_CONTRAST_FRACTION = 0.02  # of the reference's contrast
_MIN_GAIN = 0.02
_MIN_SHARPNESS = 0.45  # relative to the reference's
MIN_MAGNIFICATION = 1 / 3  # frame pixels per reference pixel
_NOISE_ONLY_FRACTION = 0.35  # of the noise sigma; the test's blur leaves a fifth of it in a difference
_MIN_NOISE_ONLY_OVERLAP = 0.5  # of the template; a search far from the assumed position crops it away
_BAND_NOISE_FRACTION = 0.2  # of the noise sigma, left in the band-passed gradient


class RegistrationReference:
    """The reference frame, prepared for registering other frames to its region.

    Attributes:
        frame: The whole reference frame.
        registered: The reference cropped to the region, with identity parameters.
        box: The template that is matched: the region and a little of its surroundings, in display pixels.
        image: That template as a registration image.
        intensity_scale: The normalization of the run, derived from the region.
        is_bracket: The frames have been converted to one exposure, from exposures with unequal noise.
        is_still: It is a Motion Photo's still, and the other frames are its video's.
        has_uniform_frames: Neither holds, so that a sensor's defects and flicker look alike in all frames.
        is_featureless: The template has too little texture to register anything to.
    """

    def __init__(self, frame: Frame, metadata: BurstMetadata, region: Box, motion: str) -> None:
        self.frame, self.metadata, self.region, self.motion = frame, metadata, region, motion
        self.is_bracket, self.is_still = frame.noise_curve is not None, frame.index == metadata.still_index
        self.has_uniform_frames = not (self.is_bracket or self.is_still)
        image_box = Box(0, 0, *metadata.size)
        self.covers_whole_frame = region == image_box
        # The surroundings may move differently from the subject, so the template takes in few of them.
        margin = max(_MIN_TEMPLATE_MARGIN, (_MIN_TEMPLATE_SIDE - min(region[2:])) // 2)
        self.box = region.pad(margin).intersect(image_box)
        self._shrink_factor = int(np.ceil(np.sqrt(self.box.area / _MAX_REGISTRATION_PIXELS)))
        crop = self.crop_to_region(frame, np.eye(3))
        if self._shrink_factor > 1:
            values = render_preview(crop, self.box, self._shrink_factor)
        else:
            values = crop.get_values() if crop.valid is None else crop.get_values()[crop.valid]
        self.intensity_scale = IntensityScale.from_values(values, metadata.linear)
        self.image = RegistrationImage.from_frame(
            crop, metadata, self.box, self._shrink_factor, self.intensity_scale
        )
        self.registered = RegisteredFrame(crop)
        self.is_featureless = float(self.image.levels[0].weight.sum()) < _MIN_TEXTURED_PIXELS
        self._overlay_votes = np.zeros_like(self.image.valid)

    @cached_property
    def measured_noise(self) -> NoiseModel:
        """The noise of the reference around the region, estimated from it alone, in units of full scale."""
        return estimate_single_frame_noise(self.registered.frame, self.metadata.linear)

    def add_overlay_vote(self, overlay: Overlay) -> None:
        """Count one frame's evidence of which pixels stay fixed on the sensor."""
        self._overlay_votes += overlay.mask

    def build_overlay(self, frame_count: int) -> Overlay | None:
        """Return the pixels that stayed fixed in at least two and over 30% of the frames, or None."""
        mask = self._overlay_votes > max(_MIN_OVERLAY_VOTES, _MIN_OVERLAY_FRACTION * frame_count)
        return Overlay(mask.astype(np.float32), np.linalg.inv(self.image.to_display)) if mask.any() else None

    def crop_to_region(self, frame: Frame, homography: Array, margin: int = _CROP_MARGIN) -> Frame:
        """Copy the pixels that `homography` maps within `margin` of the region, so the rest can be freed."""
        if self.covers_whole_frame:
            return frame
        corners = transform_points(np.linalg.inv(homography), self.region.pad(margin).corners)
        crop = frame.crop(get_stored_box(frame, Box.from_points(corners)))
        return replace(
            crop, pixels=crop.pixels.copy(), valid=None if crop.valid is None else crop.valid.copy()
        )

    def build_image(self, frame: Frame) -> RegistrationImage:
        """Build the registration image of `frame`, with the reference's shrink factor and intensity scale."""
        box = get_display_box(frame, self.metadata)
        return RegistrationImage.from_frame(
            frame, self.metadata, box, self._shrink_factor, self.intensity_scale
        )


class PreparedPair(NamedTuple):
    """The images of a frame and of the reference that are matched."""

    image: RegistrationImage
    overlay: Overlay | None
    moving: RegistrationImage
    fixed: RegistrationImage
    """`image` and the reference's image, without the pixels of `overlay`."""
    identity_match: Match | None = None
    """The match that starts from no motion, if it is known."""


class Tracker:
    """Registers the frames on one side of the reference, nearest first, each starting from the last."""

    def __init__(
        self, reference: RegistrationReference, *, requires_subject: bool = True, has_flow: bool = True
    ) -> None:
        """Start at the reference.

        Args:
            reference: What the frames are registered to.
            requires_subject: Reject a frame that matches a region's background but not its center.
            has_flow: Give the frames their `get_flow`. Otherwise `attach_flows` can, for a subset of them.
        """
        self._requires_subject = requires_subject and not reference.covers_whole_frame
        self._reference, self._dof_count = reference, MOTION_DOF_COUNTS[reference.motion]
        self._trajectory = [np.eye(3)]
        self._last_frame, self._last_aligned = reference.frame, reference.image
        self._typical_score = 1.0
        self._flow_chain = (
            FlowChain(reference.image) if has_flow and reference.motion in LOCAL_MOTIONS else None
        )

    def prepare_pair(self, frame: Frame) -> PreparedPair | None:
        """Do the part of `register_frame` that is independent of the other frames. Any thread may call it.

        It returns None for a region, whose crop depends on the track, and if there is nothing to match.
        """
        reference = self._reference
        if (
            not reference.covers_whole_frame
            or reference.is_featureless
            or min(frame.box[2:]) < _MIN_SEARCH_SIDE
        ):
            return None
        pair = self._build_pair(frame)
        if reference.metadata.video or frame.initial_homography is not None:
            return pair
        match = register_pair(pair.moving, pair.fixed, [np.eye(3)], self._dof_count, good_score=-np.inf)
        return pair._replace(identity_match=match)

    def register_frame(
        self, frame: Frame, initial_homography: Array | None = None, prepared: PreparedPair | None = None
    ) -> RegisteredFrame | RejectionReason:
        """Estimate the frame's homography, exposure and sharpness, or return why it is of no use.

        `initial_homography`, or the frame's own, replaces the search by a local refinement. `prepared` is
        the result of `prepare_pair`, which saves time and does not change the outcome.
        """
        reference, stored_homography = self._reference, None
        if reference.is_bracket and frame.noise_curve is None:  # it matched no other exposure
            return RejectionReason.UNMATCHED
        if frame.initial_homography is not None and reference.frame.initial_homography is not None:
            stored_homography = np.linalg.solve(reference.frame.initial_homography, frame.initial_homography)
            initial_homography = stored_homography
        assumed_homography = np.eye(3) if initial_homography is None else initial_homography
        if reference.is_featureless:
            return self._accept_untextured(frame, assumed_homography)
        image, match = self._find_match(frame, initial_homography, prepared)
        if stored_homography is not None:
            if reference.metadata.pack_reference_index is None:
                # The previous window of a clip may have followed something else.
                if match.score < max(_MIN_GOOD_SCORE, _WARM_START_SCORE_FRACTION * self._typical_score):
                    image, match = self._find_match(frame, None, prepared)
            elif reference.covers_whole_frame and reference.motion == "auto":
                match = match._replace(homography=stored_homography)  # the same fit, from more frames
        if image is None:
            return RejectionReason.OUT_OF_VIEW
        if _measure_contrast(image) < _BLANK_CONTRAST_FRACTION * _measure_contrast(reference.image):
            return RejectionReason.BLANK
        if match.score >= (min_score := self._compute_min_score()):
            aligned = image.warp_onto(match.homography, reference.image)
            if reference.covers_whole_frame or compute_template_score(aligned, reference.image) >= min_score:
                return self._accept_match(frame, aligned, match)
        if _differs_by_noise_only(image.warp_onto(assumed_homography, reference.image), reference.image):
            return self._accept_untextured(frame, assumed_homography)
        return RejectionReason.UNMATCHED

    def _accept_untextured(self, frame: Frame, homography: Array) -> RegisteredFrame:
        """Return the frame at an assumed homography, with a match score of 0."""
        return RegisteredFrame(self._reference.crop_to_region(frame, homography), homography, match_score=0.0)

    def _accept_match(
        self, frame: Frame, aligned: RegistrationImage, match: Match
    ) -> RegisteredFrame | RejectionReason:
        """Add a matched frame to the track, fit its exposure, and reject it if too distant or blurred."""
        reference, metadata = self._reference, self._reference.metadata
        saturation_level = reference.intensity_scale.saturation_level if frame.can_saturate else np.inf
        photometric = PhotometricModel()
        if not reference.is_bracket:
            photometric = fit_photometric_model(
                aligned, reference.image, saturation_level, metadata.rgb and not metadata.linear
            )
        aligned = _match_exposure(aligned, photometric)
        if self._requires_subject and is_center_replaced(aligned, reference.image):
            return RejectionReason.SUBJECT_ABSENT
        is_first_match = len(self._trajectory) == 1
        self._typical_score = (
            match.score if is_first_match else max(match.score, _SCORE_DECAY * self._typical_score)
        )
        self._trajectory.append(match.homography)
        self._last_frame, self._last_aligned = frame, aligned

        magnification = compute_magnification(match.homography, reference.region)
        magnification *= min(reference.frame.pitch) / min(frame.pitch)  # 1 but in a Motion Photo
        if magnification < MIN_MAGNIFICATION:
            return RejectionReason.TOO_DISTANT
        sharpness = _measure_relative_sharpness(aligned, reference.image)
        if reference.is_bracket:  # the noise of a dark frame would make the others look blurred
            sharpness = min(sharpness, 1)
        if sharpness < _MIN_SHARPNESS * min(magnification, 1) ** 2:
            return RejectionReason.BLURRED
        gain, offset = (1.0, 0.0) if photometric.curve is not None else photometric[:2]
        crop = reference.crop_to_region(frame, match.homography)
        registered = RegisteredFrame(
            crop, match.homography, photometric, gain, offset, sharpness=sharpness, match_score=match.score
        )
        if self._flow_chain is None:
            return registered
        return replace(registered, get_flow=self._flow_chain.add_frame(aligned, match.homography))

    def _compute_min_score(self) -> float:
        """Compute the lowest accepted correlation: 0.15 + 10 / sqrt(textured pixels + 500), which is tuned.

        Eight free parameters can make two small, unrelated images look somewhat alike.
        """
        return 0.15 + 10 / float(np.sqrt(self._reference.image.levels[0].weight.sum() + 500))

    def _find_match(
        self, frame: Frame, initial_homography: Array | None, prepared: PreparedPair | None
    ) -> tuple[RegistrationImage | None, Match]:
        """Refine `initial_homography` or, without one, search from each predicted start.

        Returns:
            The frame's registration image, which is None if the region is out of view, and the best match.
        """
        reference, good_score = (
            self._reference,
            max(_MIN_GOOD_SCORE, _GOOD_SCORE_FRACTION * self._typical_score),
        )
        best_image, best_match = None, Match(np.eye(3), -1.0)
        for start in self._predict_starts(frame) if initial_homography is None else [initial_homography]:
            crop = reference.crop_to_region(frame, start, max(reference.box[2:]) // 2)
            if min(crop.box[2:]) < _MIN_SEARCH_SIDE:
                continue
            image, overlay, moving, fixed, identity_match = prepared or self._build_pair(crop)
            if overlay:
                reference.add_overlay_vote(overlay)
            if initial_homography is not None:
                match = refine_pair(moving, fixed, start, self._dof_count)
            elif identity_match and identity_match.score >= min(good_score, _CERTAIN_SCORE):
                match = identity_match
            else:
                match = register_pair(
                    moving, fixed, self._extend_start(image, start), self._dof_count, good_score
                )
            if best_image is None or match.score > best_match.score + _MIN_SCORE_IMPROVEMENT:
                best_image, best_match = image, match
            if match.score >= min(good_score, _CERTAIN_SCORE):
                break
        return best_image, best_match

    def _build_pair(self, crop: Frame) -> PreparedPair:
        """Build the registration image of `crop`, and mask any overlay in it and in the reference's."""
        image, fixed = self._reference.build_image(crop), self._reference.image
        if overlay := find_overlay(image, fixed):
            return PreparedPair(image, overlay, overlay.mask_image(image), overlay.mask_image(fixed))
        return PreparedPair(image, None, image, fixed)

    def _predict_starts(self, frame: Frame) -> Iterator[Array]:
        """Yield likely homographies.

        First constant velocity, in a video; then the camera's motion since the last frame.
        """
        reference, last = self._reference, self._trajectory[-1]
        is_video = reference.metadata.video
        if is_video:
            yield last @ np.linalg.solve(self._trajectory[-2], last) if len(self._trajectory) > 1 else last
        if not reference.covers_whole_frame:
            dof_count = min(self._dof_count, MOTION_DOF_COUNTS["affine"])
            yield last @ estimate_interframe_homography(
                frame, self._last_frame, reference.metadata, dof_count
            )
            if not is_video:
                yield last
        elif not is_video:
            yield np.eye(3)

    def _extend_start(self, image: RegistrationImage, start: Array) -> Iterator[Array]:
        """Yield `start`, then the registration to the previous frame.

        The previous frame resembles this one more than the reference does.
        """
        yield start
        if len(self._trajectory) > 1:
            starts = [self._trajectory[-1]]
            yield register_pair(
                image, self._last_aligned, starts, self._dof_count, _NEIGHBOR_GOOD_SCORE
            ).homography


def attach_flows(
    reference: RegistrationReference, frames: Iterable[RegisteredFrame]
) -> list[RegisteredFrame]:
    """Return the frames of one side of the reference, nearest first, with a chained `get_flow`."""
    if reference.motion not in LOCAL_MOTIONS:
        return list(frames)
    chain, results = FlowChain(reference.image), []
    for frame in frames:
        if not frame.match_score:
            results.append(frame)
            continue
        aligned = reference.build_image(frame.frame).warp_onto(frame.homography, reference.image)
        get_flow = chain.add_frame(_match_exposure(aligned, frame.photometric), frame.homography)
        results.append(replace(frame, get_flow=get_flow))
    return results


def compute_magnification(homography: Array, region: Box) -> float:
    """Compute a frame's pixels per reference pixel at the center of `region`, along the coarser axis."""
    center = transform_points(np.linalg.inv(homography), region.center)
    return 1 / max(compute_pixel_size(homography, center))


def _match_exposure(aligned: RegistrationImage, photometric: PhotometricModel) -> RegistrationImage:
    """Return a frame's image at the reference's exposure."""
    noise_sigma = aligned.noise_sigma / max(photometric.gain, _MIN_GAIN)
    return replace(aligned, color=photometric.apply_inverse(aligned.color), noise_sigma=noise_sigma)


def _measure_contrast(image: RegistrationImage) -> float:
    """Measure the range of the gray values after a blur of 2 pixels, which suppresses the noise."""
    return float(np.ptp(blur_gaussian(image.gray, 2)))


def _differs_by_noise_only(image: RegistrationImage, reference: RegistrationImage) -> bool:
    """Return whether noise explains the blurred difference of two aligned images.

    A sky or a wall has nothing to register by, but its noise can still be averaged away.
    """
    overlap = image.valid * reference.valid
    if overlap.sum() <= _MIN_NOISE_ONLY_OVERLAP * reference.valid.sum():
        return False
    difference = blur_gaussian((image.gray - reference.gray) * overlap, 2)
    rms_difference = float(np.sqrt(np.square(difference).sum() / overlap.sum()))
    return rms_difference < _NOISE_ONLY_FRACTION * reference.noise_sigma


def _measure_relative_sharpness(aligned: RegistrationImage, reference: RegistrationImage) -> float:
    """Measure a frame's RMS band-passed gradient over the reference's, in the worst of four directions."""
    overlap = blur_gaussian(aligned.valid * reference.valid, 2)[1:-1, 1:-1] > 0.99
    if not overlap.any():
        return 1.0
    energies = []
    for image in (aligned, reference):
        bandpass = blur_gaussian(image.gray, 0.8) - blur_gaussian(image.gray, 1.6)
        dx = (bandpass[1:-1, 2:] - bandpass[1:-1, :-2])[overlap]
        dy = (bandpass[2:, 1:-1] - bandpass[:-2, 1:-1])[overlap]
        energies.append(
            np.array([part @ part for part in (dx, dy, 0.7 * (dx + dy), 0.7 * (dx - dy))]) / len(dx)
        )
    # The noise is subtracted, and a floor keeps a direction with no detail from deciding.
    floor = (_BAND_NOISE_FRACTION * reference.noise_sigma) ** 2 + 0.02 * energies[1].mean() + 1e-12
    frame_energy, reference_energy = (
        np.maximum(energy - (_BAND_NOISE_FRACTION * image.noise_sigma) ** 2, 0) + floor
        for energy, image in zip(energies, (aligned, reference), strict=True)
    )
    return float(np.sqrt((frame_energy / reference_energy).min()))
