"""How the stored pixels relate to the sensor's samples: the hypotheses that precede registration.

They are tested in the reverse of the order in which they arise: a wrong interlacing flag, an enlargement,
and then interlacing of the native samples. A mosaic survives neither, so it excludes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from burstsharp.degradation.enlargement import Enlargement, detect_enlargement, fit_enlargement
from burstsharp.degradation.fields import FieldLayout, split_fields, weave_fields
from burstsharp.degradation.interlacing import FieldComparison
from burstsharp.degradation.mosaic import Mosaic, detect_mosaic, fit_mosaic, is_gray
from burstsharp.degradation.probes import TILE_SIDE
from burstsharp.errors import InputError
from burstsharp.findings import DegradationOptions, Finding
from burstsharp.frames import BurstMetadata, Frame
from burstsharp.geometry import Box
from burstsharp.registration.pyramid import get_stored_box

PROBE_COUNT = 4
"""Consecutive frames that are tested. Any four frames of 3:2 pulldown include a combed one."""
_MIN_TESTED_SIDE = 3 * TILE_SIDE  # stored pixels; a smaller region is tested with its surroundings
_FIELD_NAMES = ("left", "right"), ("top", "bottom")  # by axis and parity
_LINE_NAMES = "columns", "rows"


@dataclass(frozen=True)
class Sampling:
    """The adopted hypotheses. By default the frames are as their files state."""

    enlargement: Enlargement | None = None
    mosaic: Mosaic | None = None
    field_layout: FieldLayout | None = None
    """None for progressive frames. Without any finding, the files' flags apply instead."""
    field_delay_seconds: float = 0.0
    interlacing_finding: Finding | None = None

    @property
    def _models(self) -> list[Enlargement | Mosaic]:
        """The adopted hypotheses that convert a whole frame."""
        return [model for model in (self.enlargement, self.mosaic) if model]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The report of each adopted hypothesis."""
        findings = (model.finding for model in self._models)
        return (*findings, *filter(None, [self.interlacing_finding]))

    def convert_metadata(self, metadata: BurstMetadata) -> BurstMetadata:
        """Return the metadata of the frames that `convert_frames` returns."""
        for model in self._models:
            metadata = model.convert_metadata(metadata)
        return metadata

    def convert_frames(self, stored_frames: Sequence[Frame]) -> Sequence[Frame]:
        """Convert a decoded frame, or its two fields, to the sensor's frame or fields in the same display."""
        if not (self._models or self.interlacing_finding):
            return stored_frames
        frame = weave_fields(stored_frames)
        for model in self._models:
            frame = model.convert_frame(frame)
        return (
            split_fields(frame, self.field_layout, self.field_delay_seconds) if self.field_layout else [frame]
        )


def estimate_sampling(
    probes: Sequence[Sequence[Frame]], metadata: BurstMetadata, region: Box, options: DegradationOptions
) -> Sampling:
    """Test each hypothesis that `options` leaves at `auto`, and fit each that it forces.

    Args:
        probes: One or more consecutive frames as decoded, each as one whole frame or two fields.
        metadata: The metadata that the files state.
        region: The display pixels in which interlacing is tested, since only moving parts show it.
        options: The hypotheses that are forced or forbidden.

    Raises:
        InputError: A forced hypothesis does not apply to these frames.
    """
    frames = [weave_fields(fields) for fields in probes]
    flagged = next((FieldLayout.from_fields(*fields) for fields in probes if len(fields) == 2), None)
    options = _restrict_options(options, frames, metadata)
    sampling = Sampling(field_delay_seconds=_compute_field_period(frames) if metadata.video else 0.0)
    if options.cfa not in ("auto", "off"):
        return Sampling(mosaic=fit_mosaic(frames[0], options.cfa.upper()))
    if options.cfa == "auto" and not flagged and is_gray(frames) and (mosaic := detect_mosaic(frames)):
        return Sampling(mosaic=mosaic)
    if flagged:
        sampling = _test_flag(sampling, frames, region, flagged, options.interlace)
    if isinstance(options.native_scale, float):
        sampling = replace(sampling, enlargement=fit_enlargement(frames, options.native_scale))
    elif options.native_scale == "auto" and not sampling.field_layout:
        sampling = replace(sampling, enlargement=detect_enlargement(frames))
    if options.interlace == "off" or sampling.field_layout:
        return sampling
    if sampling.enlargement:
        frames = list(map(sampling.enlargement.convert_frame, frames))
    if options.interlace != "auto":
        return _force_fields(sampling, frames[0], options.interlace)
    return _test_fields(sampling, frames, region)


def _restrict_options(
    options: DegradationOptions, frames: Sequence[Frame], metadata: BurstMetadata
) -> DegradationOptions:
    """Turn off the hypotheses that cannot apply to the frames, or raise InputError if one is forced."""
    is_tagged_mosaic, is_cfa_forced = frames[0].cfa_pattern is not None, options.cfa not in ("auto", "off")
    if is_cfa_forced and not is_gray(frames):
        raise InputError(
            "the frames are not gray, so they are no mosaic; leave it out",
            option="cfa",
            value=options.cfa.upper(),
        )
    is_forced = {
        name: getattr(options, name) not in ("auto", "off") for name in ("interlace", "native_scale")
    }
    reason = None
    if metadata.pack_reference_index is not None:
        reason = "a pack's frames are registered already; give it to 'burstsharp pack'"
    elif is_tagged_mosaic or is_cfa_forced:
        reason = "it does not apply to a mosaic; leave it out"
    if reason:
        for name in filter(is_forced.get, is_forced):
            raise InputError(reason, option=name, value=getattr(options, name))
        options = replace(options, interlace="off", native_scale="off")
    if options.cfa == "auto" and (is_tagged_mosaic or any(is_forced.values())):
        options = replace(options, cfa="off")
    return options


def _compute_field_period(frames: Sequence[Frame]) -> float:
    """Compute half the time between frames in seconds, or 0 if it is unknown."""
    first, last = frames[0], frames[-1]
    if first.time is None or last.time is None or first is last:
        return 0.0
    return (last.time - first.time) / (last.index - first.index) / 2


def _compare_fields(frames: Sequence[Frame], region: Box, axis: int) -> FieldComparison | None:
    """Compare the fields in and around the display `region`, or return None if the frames are too small."""
    box = get_stored_box(frames[0], region)
    box = box.pad(max(0, (_MIN_TESTED_SIDE - min(box[2:])) // 2)).intersect(frames[0].box)
    return FieldComparison(frames, box, axis) if min(box[2:]) >= TILE_SIDE else None


def _test_flag(
    sampling: Sampling, frames: Sequence[Frame], region: Box, flagged: FieldLayout, option: str
) -> Sampling:
    """Keep the `flagged` layout, unless `option` or the frames contradict it."""
    if option == "off":
        return _set_fields(
            sampling, None, "the frames are flagged as interlaced; solved as whole frames", "auto"
        )
    if option != "auto":
        return _force_fields(sampling, frames[0], option)
    if (comparison := _compare_fields(frames, region, flagged.axis)) is not None:
        if comparison.is_progressive():
            description = "the frames are progressive, though flagged as interlaced; solved as whole frames"
            return _set_fields(sampling, None, description, _get_flag_name(frames[0], flagged))
        if comparison.estimate_first_parity() == 1 - flagged.first_parity:
            layout = flagged._replace(first_parity=1 - flagged.first_parity)
            description = f"the flagged field order is wrong; solved {_describe_order(layout)}"
            return _set_fields(sampling, layout, description, _get_flag_name(frames[0], flagged))
    return replace(sampling, field_layout=flagged)


def _test_fields(sampling: Sampling, frames: Sequence[Frame], region: Box) -> Sampling:
    """Adopt fields if the alternate rows, or else the alternate columns, are displaced."""
    for axis in (1, 0):
        comparison = _compare_fields(frames, region, axis)
        if comparison is None or not comparison.has_displaced_fields:
            continue
        if (parity := comparison.estimate_first_parity()) is None:
            description = f"alternate {_LINE_NAMES[axis]} are displaced; solved as two fields of each frame"
            return _set_fields(sampling, FieldLayout(axis, 0), description, "off")
        layout = FieldLayout(axis, parity)
        description = f"the frames are interlaced; solved as fields, {_describe_order(layout)}"
        return _set_fields(sampling, layout, description, "off")
    return sampling


def _force_fields(sampling: Sampling, frame: Frame, option: str) -> Sampling:
    """Adopt the field order `option`, which is `tff` or `bff`."""
    layout = FieldLayout.from_stored_order(frame, is_bottom_first=option == "bff")
    return _set_fields(
        sampling, layout, f"the frames were solved as fields, {_describe_order(layout)}", "off"
    )


def _set_fields(sampling: Sampling, layout: FieldLayout | None, description: str, override: str) -> Sampling:
    """Return `sampling` with `layout`, and a finding that `--interlace override` undoes."""
    finding = Finding("interlacing", description, f"--interlace {override}")
    return replace(sampling, field_layout=layout, interlacing_finding=finding)


def _get_flag_name(frame: Frame, layout: FieldLayout) -> str:
    """Return the value of `--interlace` that forces `layout` on `frame`."""
    return "tff" if layout == FieldLayout.from_stored_order(frame, is_bottom_first=False) else "bff"


def _describe_order(layout: FieldLayout) -> str:
    """Return a phrase such as `top field first`, for the upright frame."""
    return f"{_FIELD_NAMES[layout.axis][layout.first_parity]} field first"
