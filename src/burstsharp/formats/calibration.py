"""Dark-frame and flat-field calibration: (frame - dark) / flat, matched on the sensor's pixels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.reference import get_still_burst
from burstsharp.formats.samples import get_full_scale
from burstsharp.formats.selection import get_frame_times
from burstsharp.frames import Burst, BurstMetadata, Frame, UnreadableFrame

DEAD_PIXEL_RESPONSE = 0.05
"""A pixel whose flat-field response is at most this fraction of the mean is invalid. Chosen."""
HOT_PIXEL_LEVEL = 0.5
"""A pixel whose dark level reaches this fraction of full scale is invalid. Chosen."""

MasterFrames = dict[tuple[float, float], Frame]
"""Averaged frames by `Frame.origin`, which distinguishes the two fields of interlaced video."""


def read_all_frames(burst: Burst, frame_indices: Sequence[int] | None = None) -> Iterator[Frame]:
    """Yield these frames of a burst, or every frame, raising InputError at the first unreadable one."""
    for frame in burst.read(range(len(burst)) if frame_indices is None else frame_indices):
        if isinstance(frame, UnreadableFrame):
            raise InputError(f"{frame.name}: {frame.reason}")
        yield frame


def average_frames(frames: Iterable[Frame]) -> MasterFrames:
    """Average frames that have the same origin, as float32 fractions of full scale."""
    means: MasterFrames = {}
    counts = Counter[tuple[float, float]]()
    for frame in frames:
        counts[frame.origin] += 1
        if frame.origin in means:
            mean = means[frame.origin].pixels
            mean += (frame.get_values() - mean) / counts[frame.origin]
        else:
            means[frame.origin] = replace(frame, pixels=frame.get_values(), black=0.0, white=1.0)
    return means


def _reorient_frame(
    frame: Frame, size: tuple[int, int], orientation: Orientation, target_size: tuple[int, int]
) -> Frame:
    """Transform a frame of display size `size` so that it shows its stored pixels under `orientation`.

    The frame is returned unchanged if the result would not have `target_size`. Its file then holds rotated
    pixels rather than the sensor's, and only its upright form can match.
    """
    transform = Orientation(*frame.orientation).invert().compose(orientation)
    return transform.transform_frame(frame, size) if transform.transform_pair(size) == target_size else frame


def _get_white_level(metadata: BurstMetadata) -> float | None:
    """Return the stored value of full scale, or None for floats and 32-bit integers."""
    return float(metadata.tags["levels"][1]) if "levels" in metadata.tags else get_full_scale(metadata.dtype)


def _convert_units(values: Array, master_metadata: BurstMetadata, light_metadata: BurstMetadata) -> Array:
    """Convert the normalized values of a master frame to the units of the light frames.

    A float master is taken to hold counts if any value exceeds 1, and fractions of full scale otherwise.
    """
    light_white, master_white = _get_white_level(light_metadata), _get_white_level(master_metadata)
    if master_white and not light_white:
        return values * master_white
    if light_white and not master_white and values.max() > 1:
        return values / light_white
    return values


def _compute_flat_response(flat: Frame) -> Array:
    """Divide a flat by the mean of each channel or CFA color, giving (height, width, channels) gains."""
    if flat.cfa_pattern is None:
        return np.asarray(flat.pixels / flat.pixels.mean((0, 1), dtype=np.float64), np.float32)
    color_indices = flat.get_color_indices()[..., None]
    means = np.array([flat.pixels[color_indices == color].mean() for color in range(3)], np.float32)
    return np.asarray(flat.pixels / means[color_indices])


class _Master(NamedTuple):
    """The average of the frames given for `dark` or `flat`."""

    name: str
    metadata: BurstMetadata
    frames: MasterFrames
    """In the units of the light frames, and the orientation of the first calibration frame."""


def _load_master(burst: Burst, option: str, light_metadata: BurstMetadata) -> _Master:
    """Average the calibration frames given for `option` ("dark" or "flat") on their stored pixels.

    Raises:
        InputError: If a frame is unreadable, or cannot match the light frames in any orientation.
    """
    metadata = burst.metadata
    if (
        sorted(metadata.size) != sorted(light_metadata.size)
        or metadata.linear != light_metadata.linear
        or metadata.channels not in (1, light_metadata.channels)
    ):
        raise InputError(_describe_mismatch(burst.name, option, metadata, light_metadata))

    def iter_aligned_frames() -> Iterator[Frame]:
        first_orientation = None
        for frame in read_all_frames(burst):
            first_orientation = first_orientation or Orientation(*frame.orientation)
            yield _reorient_frame(frame, metadata.size, first_orientation, metadata.size)

    frames = {
        origin: replace(mean, pixels=_convert_units(mean.pixels, metadata, light_metadata))
        for origin, mean in average_frames(iter_aligned_frames()).items()
    }
    return _Master(burst.name, metadata, frames)


def _describe_mismatch(name: str, option: str, metadata: BurstMetadata, light_metadata: BurstMetadata) -> str:
    """Return the error message for calibration frames whose size or type differs from the burst's."""
    actual, expected = ("{}x{}x{}".format(*each.size, each.channels) for each in (metadata, light_metadata))
    return (
        f"{name}: --{option} is {actual} and the burst is {expected}; "
        "take both with the same camera mode and file format"
    )


class _Correction(NamedTuple):
    """Master frames for light frames of one orientation. Either may be empty."""

    darks: MasterFrames
    flat_responses: MasterFrames


class CalibratedBurst:
    """A burst whose frames are (light - dark) / flat, as float32 fractions of full scale.

    Calibration frames are matched to each light frame by stored pixel, whatever their orientation tags.
    Hot pixels of the dark and dead pixels of the flat are marked invalid.
    """

    def __init__(self, lights: Burst, dark: Burst | None, flat: Burst | None) -> None:
        """Read and average the frames of `dark` and of `flat`.

        Raises:
            InputError: If they are unreadable, or differ from `lights` in size or type.
        """
        self._lights, self.name, self.metadata = lights, lights.name, lights.metadata
        self.still_burst = get_still_burst(lights)
        self.paths = [path for burst in (lights, dark, flat) if burst is not None for path in burst.paths]
        self._dark = None if dark is None else _load_master(dark, "dark", lights.metadata)
        self._flat = None if flat is None else _load_master(flat, "flat", lights.metadata)
        self._corrections: dict[Orientation, _Correction] = {}
        if self._flat is not None:
            # The flat measures the lens shading, so the file's own map would correct it twice.
            tags = {key: value for key, value in self.metadata.tags.items() if key != "shading"}
            self.metadata = replace(self.metadata, tags=tags)
        if self.still_burst is not None:  # Report a black flat before any work starts.
            self._get_correction(self.still_burst.orientation)

    def __len__(self) -> int:
        """Return the count of light frames."""
        return len(self._lights)

    @property
    def times(self) -> Sequence[float]:
        """The capture time of each light frame in seconds, NaN where unknown."""
        return get_frame_times(self._lights)

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame | UnreadableFrame]:
        """Yield the calibrated frames at these indices."""
        for frame in self._lights.read(frame_indices):
            yield frame if isinstance(frame, UnreadableFrame) else self._calibrate_frame(frame)

    def _orient_master(self, master: _Master, option: str, orientation: Orientation) -> MasterFrames:
        """Transform a master to match light frames that were made upright by `orientation`."""
        size, light_size = master.metadata.size, self.metadata.size
        oriented = {}
        for mean in master.frames.values():
            transform = Orientation(*mean.orientation).invert().compose(orientation)
            # A pack stores upright frames without their tag, so an upright master is the best match.
            if size == light_size and self.metadata.pack_reference_index is not None:
                frame = mean
            elif light_size in (size, transform.transform_pair(size)):
                frame = _reorient_frame(mean, size, orientation, light_size)
            else:
                raise InputError(_describe_mismatch(master.name, option, master.metadata, self.metadata))
            oriented[frame.origin] = frame
        return oriented

    def _get_correction(self, orientation: Orientation) -> _Correction:
        """Return the dark and the flat response for light frames of one orientation, computing them once."""
        if orientation not in self._corrections:
            darks = {} if self._dark is None else self._orient_master(self._dark, "dark", orientation)
            responses = {} if self._flat is None else self._build_responses(self._flat, darks, orientation)
            self._corrections[orientation] = _Correction(darks, responses)
        return self._corrections[orientation]

    def _build_responses(self, flat: _Master, darks: MasterFrames, orientation: Orientation) -> MasterFrames:
        """Compute the relative response of each pixel from a flat. Dead pixels get 1 and are invalid.

        The dark is subtracted from a flat that has the light frames' dtype. A flat of another dtype is taken
        to be a master that is dark-subtracted already.
        """
        responses = {}
        for origin, mean in self._orient_master(flat, "flat", orientation).items():
            if origin in darks and flat.metadata.dtype == self.metadata.dtype:
                mean = replace(mean, pixels=mean.pixels - darks[origin].pixels)
            if mean.pixels.mean((0, 1)).min() <= 0:
                raise InputError(f"{flat.name}: the flat is black; photograph an evenly lit surface")
            response = _compute_flat_response(mean)
            is_responsive = response.min(2) > DEAD_PIXEL_RESPONSE
            responses[origin] = replace(
                mean,
                pixels=np.where(is_responsive[..., None], response, 1),
                valid=is_responsive if mean.valid is None else is_responsive & mean.valid,
            )
        return responses

    def _calibrate_frame(self, frame: Frame) -> Frame | UnreadableFrame:
        """Compute (frame - dark) / flat. Saturated samples stay at or above 1."""
        correction = self._get_correction(Orientation(*frame.orientation))
        if any(masters and frame.origin not in masters for masters in correction):
            return UnreadableFrame(
                frame.name, frame.index, "only one of it and its dark or flat is interlaced"
            )
        values = frame.get_values()
        is_saturated = (values >= 1) & frame.can_saturate
        masks = [frame.valid]
        if dark := correction.darks.get(frame.origin):
            values -= dark.pixels
            masks += [dark.valid, dark.pixels.max(2) < HOT_PIXEL_LEVEL if frame.can_saturate else None]
        if response := correction.flat_responses.get(frame.origin):
            values /= response.pixels
            masks.append(response.valid)
        np.maximum(values, 1, out=values, where=is_saturated)
        partial_masks = [mask for mask in masks if mask is not None and not mask.all()]
        valid = np.logical_and.reduce(partial_masks) if partial_masks else None
        return replace(frame, pixels=values, black=0.0, white=1.0, valid=valid)
