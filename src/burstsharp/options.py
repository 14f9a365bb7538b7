"""Parsing and validation of the options that the Python API and the command line share.

Each parser accepts the option's Python type or its command-line text, and raises InputError if it is invalid.
"""

import math
import operator
import re
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.geometry import Box

PsfOption = str | float | PathLike[str] | Array
MIN_SIDE_LENGTH_LR = 8  # Of a frame or a region of interest; chosen.
_MIN_SCALE, _MAX_SCALE = 1, 8  # Chosen.
_MAX_STRENGTH = 4  # Of `sharpness` and `denoise`; chosen.
_BIT_DEPTHS = 8, 16, 32
_MAX_THREAD_COUNT = 1024  # Chosen.
_PSF_SIGMA_RANGE_LR = (0.1, 4.0)  # Chosen.
_DISK_RADIUS_PER_SIGMA = 2  # A uniform disk of radius r has a standard deviation of r / 2 along each axis.
_PSF_FAMILIES = "auto", "gaussian", "disk", "line"
_LINE_LENGTH_RANGE_LR = (0.5, 16.0)  # Chosen.


class PsfShape(NamedTuple):
    """A parametric `psf` option."""

    kind: str
    size_lr: float
    """The radius of a disk, the length of a line, and otherwise a sigma."""
    angle_degrees: float = 0.0


def parse_scale(scale: float) -> float:
    """Return the magnification `scale` as a float from 1 to 8."""
    reject_comma(scale, option="scale")
    value = parse_float_or_nan(scale)
    if not _MIN_SCALE <= value <= _MAX_SCALE:
        detail = f"not a number from {_MIN_SCALE} to {_MAX_SCALE}; 2 doubles the width and the height"
        raise InputError(detail, option="scale", value=str(scale))
    return value


def parse_strength(option: str, strength: float) -> float:
    """Return the value of `option`, which is `sharpness` or `denoise`, as a float from 0 to 4."""
    reject_comma(strength, option=option)
    value = parse_float_or_nan(strength)
    if not 0 <= value <= _MAX_STRENGTH:
        detail = f"not a number from 0 to {_MAX_STRENGTH}; 0 is none, and 1 is the default"
        raise InputError(detail, option=option, value=str(strength))
    return value


def check_bit_depth(bit_depth: int | None) -> None:
    """Raise InputError unless `bit_depth` is None, 8, 16 or 32."""
    if bit_depth is not None and bit_depth not in _BIT_DEPTHS:
        detail = "not 8, 16 or 32; omit it to keep the input's depth"
        raise InputError(detail, option="bit_depth", value=repr(bit_depth))


def parse_choice(option: str, value: str, choices: Collection[str]) -> str:
    """Return `value` in lower case if it is one of `choices`. `option` names it in the error message."""
    if str(value).lower() not in choices:
        raise InputError(
            f"unknown value; choose one of {', '.join(choices)}", option=option, value=str(value)
        )
    return value.lower()


def parse_threads(threads: int | None) -> int | None:
    """Return the thread count as an int from 1 to 1024, or None (all cores) if `threads` is None."""
    if threads is None:
        return None
    reject_comma(threads, option="threads", is_integer=True)
    thread_count = parse_float_or_nan(threads)
    if not (thread_count.is_integer() and 1 <= thread_count <= _MAX_THREAD_COUNT):
        detail = f"not an integer from 1 to {_MAX_THREAD_COUNT}; omit it to use all cores"
        raise InputError(detail, option="threads", value=threads)
    return int(thread_count)


def parse_reference(reference: int | None, frame_indices: range, burst_name: str) -> int | None:
    """Return the reference frame's index, which must be in `frame_indices`. None stays None."""
    if reference is None:
        return None
    reject_comma(reference, option="reference", is_integer=True)
    index = parse_float_or_nan(reference)
    if not index.is_integer() or int(index) not in frame_indices:
        step_text = f" in steps of {frame_indices.step}" if frame_indices.step > 1 else ""
        raise InputError(
            f"{burst_name}: --reference {reference} is not among the frames; "
            f"choose from {frame_indices[0]} to {frame_indices[-1]}{step_text}"
        )
    return int(index)


def parse_keep(keep: int | str | None) -> int | None:
    """Return the number of frames to merge as a positive int, or None if `keep` is None."""
    if keep is None:
        return None
    reject_comma(keep, option="keep", is_integer=True)
    frame_count = parse_float_or_nan(keep)
    if not (frame_count.is_integer() and frame_count >= 1):
        detail = (
            "not a positive integer; give the number of frames to merge, such as 4, or a share, such as 20%"
        )
        raise InputError(detail, option="keep", value=keep)
    return int(frame_count)


def parse_exclude_ranges(exclude: str | Collection[int] | None) -> dict[str, range]:
    """Map the text of each item of `exclude` to its range of frame indices, without checking bounds.

    `"3,10:14"` gives `{"3": range(3, 4), "10:14": range(10, 14)}`. None gives an empty dictionary.
    """
    if exclude is None:
        return {}
    items = exclude.replace(",", " ").split() if isinstance(exclude, str) else exclude
    ranges = {}
    for item in map(str, items if isinstance(items, Collection) else [items]):
        if not (match := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", item)):
            detail = "not a frame index; write 3,7 or a range such as 10:14"
            raise InputError(detail, option="exclude", value=item)
        ranges[item] = range(int(match[1]), int(match[2] or int(match[1]) + 1))
    return ranges


def parse_exclude(exclude: str | Collection[int] | None, frame_count: int, burst_name: str) -> list[int]:
    """Return the sorted, unique frame indices that `exclude` lists. Each must be below `frame_count`."""
    excluded_indices: set[int] = set()
    for item, frame_indices in parse_exclude_ranges(exclude).items():
        if not frame_indices or frame_indices.stop > frame_count:
            raise InputError(
                f"{burst_name}: --exclude {item} is not among the frames; choose from 0 to {frame_count - 1}"
            )
        excluded_indices.update(frame_indices)
    return sorted(excluded_indices)


def parse_roi(roi: str | Sequence[int] | None, frame_size: tuple[int, int], burst_name: str) -> Box:
    """Return the region of interest as a box inside the frame; the entire frame if `roi` is None.

    Args:
        roi: `"X,Y,W,H"` or four integers, in upright input pixels.
        frame_size: The frame's (width, height); each must be at least 8.
        burst_name: Names the burst in error messages.
    """
    width, height = frame_size
    frame_box = Box(0, 0, width, height)
    if min(frame_size) < MIN_SIDE_LENGTH_LR:
        raise InputError(
            f"{burst_name}: {width}x{height} pixels is too small; the minimum side is {MIN_SIDE_LENGTH_LR}"
        )
    if roi is None:
        return frame_box
    if (box := parse_box(roi)).intersect(frame_box) != box:
        detail = f"extends outside {burst_name}; keep it within {width}x{height} upright pixels"
        raise InputError(detail, option="roi", value=roi)
    return box


def parse_box(roi: str | Sequence[int]) -> Box:
    """Convert `"X,Y,W,H"` or four integers to a box of at least 8x8 pixels, without checking its position."""
    try:
        box = Box(*(map(int, roi.split(",")) if isinstance(roi, str) else map(operator.index, roi)))
    except TypeError, ValueError:
        detail = "not four whole numbers; write X,Y,W,H, such as 812,440,96,48"
        raise InputError(detail, option="roi", value=roi) from None
    if min(box.width, box.height) < MIN_SIDE_LENGTH_LR:
        detail = f"too small; make its width and height {MIN_SIDE_LENGTH_LR} pixels or more"
        raise InputError(detail, option="roi", value=roi)
    return box


def parse_psf(psf: PsfOption) -> PsfShape | Path | Array | None:
    """Classify the `psf` option as a parametric shape, a measured PSF or `auto`. No file is read.

    Returns:
        The shape for `0.45`, `gaussian:0.45`, `pixel:0.4`, `disk:1.4` or `line:5,30`; the path or the array
        of a measured PSF; or None if the size is to be estimated: for `auto`, `gaussian`, `disk` or `line`.
    """
    if isinstance(psf, PathLike):
        return Path(psf)
    if isinstance(psf, np.ndarray) and psf.ndim:
        return psf
    text = str(psf).strip().lower()
    if text in _PSF_FAMILIES:
        return None
    shape, _, size_text = text.rpartition(":")
    if shape == "line":
        return _parse_line(size_text, psf)
    size_lr = parse_float_or_nan(size_text)
    if shape in ("", "gaussian", "disk", "pixel") and not math.isnan(size_lr):
        min_size, max_size = get_psf_size_range(shape)
        if not min_size <= size_lr <= max_size:
            detail = f"out of range; give a size from {min_size:g} to {max_size:g} input pixels"
            raise InputError(detail, option="psf", value=psf)
        return PsfShape(shape or "gaussian", size_lr)
    if not Path(str(psf)).is_file():
        reject_comma(psf, option="psf")
        detail = "no such shape or file; use auto, a sigma such as 0.45, disk:1.4, line:5,30 or an image file"
        raise InputError(detail, option="psf", value=str(psf))
    return Path(str(psf))


def get_psf_size_range(shape: str) -> tuple[float, float]:
    """Return the least and the greatest size, in input pixels, of a `gaussian`, `pixel` or `disk` PSF."""
    size_per_sigma = _DISK_RADIUS_PER_SIGMA if shape == "disk" else 1
    return _PSF_SIGMA_RANGE_LR[0] * size_per_sigma, _PSF_SIGMA_RANGE_LR[1] * size_per_sigma


def parse_psf_family(psf: PsfOption) -> str:
    """Return the family that a `psf` option with no size forces, and otherwise `auto`."""
    text = psf.strip().lower() if isinstance(psf, str) else "auto"
    return text if text in _PSF_FAMILIES else "auto"


def _parse_line(parameters: str, psf: PsfOption) -> PsfShape:
    """Parse the `LENGTH,DEGREES` of a line. `psf` is the whole option, for the error message."""
    numbers = [parse_float_or_nan(text) for text in parameters.split(",")]
    if len(numbers) != 2 or not all(map(math.isfinite, numbers)):
        detail = "not two numbers; write line:LENGTH,DEGREES with decimal points, such as line:5.5,30"
        raise InputError(detail, option="psf", value=psf)
    (length_lr, angle_degrees), (min_length, max_length) = numbers, _LINE_LENGTH_RANGE_LR
    if not min_length <= length_lr <= max_length:
        detail = f"out of range; give a length from {min_length:g} to {max_length:g} input pixels"
        raise InputError(detail, option="psf", value=psf)
    return PsfShape("line", length_lr, angle_degrees % 180)


def reject_comma(value: object, *, option: str | None, is_integer: bool = False) -> None:
    """Raise InputError if `value` is a number written with a comma, such as `1,5` or `disk:1,4`.

    The comma is never interpreted: `19,602` is 19.602 in some locales and 19602 in others.

    Args:
        value: The option's value, of any type. Values without such a number are ignored.
        option: The option to name in the message, or None for a positional argument.
        is_integer: Whether the option takes only integers, so that no decimal point is suggested.
    """
    text = str(value).strip()
    if "," not in text or not (match := re.fullmatch(r"([A-Za-z]+:)?([-+]?[\d.,]+)", text)):
        return
    prefix, number = match[1] or "", match[2]
    suggestions = []
    if not is_integer and re.fullmatch(r"[-+]?\d*,\d+", number):
        suggestions.append(prefix + number.replace(",", "."))
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", number):
        suggestions.append(prefix + number.replace(",", ""))
    remedy = " or ".join(suggestions) or ("one integer" if is_integer else "one number, with a decimal point")
    detail = f"a number cannot contain a comma; write {remedy}"
    raise InputError(detail if option else f"{text}: {detail}", option=option, value=value)


def parse_float_or_nan(value: object) -> float:
    """Return `str(value)` as a float, or NaN if it is not a number."""
    try:
        return float(str(value))
    except ValueError:
        return math.nan
