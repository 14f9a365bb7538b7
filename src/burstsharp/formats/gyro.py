"""Gyroscope logs (plain, Gyroflow, Sensor Logger, phyphox, OpenCamera Sensors) and frame times."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import dropwhile
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.formats.errors import FileError, describe_read_error
from burstsharp.formats.tables import Table, parse_table, read_lines

# Factors to seconds and to rad/s, by case-folded unit. Case folding maps the micro sign to a Greek mu.
_TIME_SCALES = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
_RATE_SCALES = {"": 1.0, "rad/s": 1.0, "1/s": 1.0} | dict.fromkeys(("deg/s", "°/s", "dps"), np.pi / 180)
# The longest median intervals for which a time column without a unit is read as seconds. Chosen.
_MAX_GYRO_INTERVAL_SECONDS = 0.11
_MAX_FRAME_INTERVAL_SECONDS = 2.0
# OpenCamera Sensors writes nanoseconds without a header. 1e6 is above any rate, and below frame intervals.
_NANOSECONDS_PER_MILLISECOND = 1e6
_NANOSECONDS_PER_SECOND = 1e9
# Patterns of lowercase column names without punctuation, in order of preference. {} is the axis.
_SECONDS_COLUMN_PATTERNS = ("secondselapsed", "t")
_TIME_COLUMN_PATTERNS = (*_SECONDS_COLUMN_PATTERNS, "time(stamp)?")
_RATE_COLUMN_PATTERNS = ("(g|gyr[a-z]*|w|omega|rotationrate){}", "{}")
_FRAME_COLUMN_PATTERNS = ("frame(number|no|index)?", "index")
# The unit in a column name: in brackets, or as a suffix.
_UNIT_PATTERN = re.compile(r"[(\[](.*)[)\]]|[_ ](s|ms|us|ns|dps)$")


@dataclass(frozen=True, eq=False)
class GyroLog:
    """The samples of a three-axis gyroscope.

    Attributes:
        times: Strictly increasing seconds on the logger's clock, (sample_count,).
        rates: Angular rates in rad/s about the logger's x, y and z axes, (sample_count, 3).
    """

    times: Array
    rates: Array


class _Column(NamedTuple):
    """The position of a table column and its unit, which is empty if the header gives none."""

    column_index: int
    unit: str = ""


@contextmanager
def _report_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception to an InputError whose message starts with `path`."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file; check the name") from None
    except Exception as error:
        raise InputError(f"{path}: {describe_read_error(error)}") from error


def _find_column(table: Table, name_patterns: tuple[str, ...], axis: str = "") -> _Column | None:
    """Find the column whose name matches the earliest of `name_patterns`, with `axis` in place of {}.

    Raises:
        FileError: Two columns match that pattern.
    """
    for pattern in name_patterns:
        matches = []
        for column_index, title in enumerate(cell.casefold() for cell in table.header):
            name = re.sub("[^a-z0-9]", "", _UNIT_PATTERN.sub("", title))
            if re.fullmatch(pattern.format(axis), name):
                unit_match = _UNIT_PATTERN.search(title)
                unit = (unit_match[1] or unit_match[2] or "").replace(" ", "") if unit_match else ""
                matches.append(
                    _Column(column_index, unit or ("s" if pattern in _SECONDS_COLUMN_PATTERNS else ""))
                )
        if len(matches) > 1:
            raise FileError(f"two columns are named {table.header[matches[1].column_index]!r}; delete one")
        if matches:
            return matches[0]
    return None


def _get_unit_scale(unit: str, scales: dict[str, float]) -> float:
    """Return `scales[unit]`, or raise a FileError that lists the supported units."""
    if unit not in scales:
        raise FileError(f"{unit!r} is not a unit of this column; use {' or '.join(filter(None, scales))}")
    return scales[unit]


def _convert_to_finite_array(values: object, row_shape: tuple[int, ...], error_message: str) -> Array:
    """Convert `values` to finite float64 of shape (n, *row_shape), or raise InputError(error_message)."""
    try:
        array = np.asarray(values, float)
    except TypeError, ValueError:
        raise InputError(error_message) from None
    if not array.ndim or array.shape[1:] != row_shape or not np.isfinite(array).all():
        raise InputError(error_message)
    return array


def _find_gyro_columns(table: Table) -> list[_Column]:
    """Find the columns of the time and of the x, y and z rates, in that order."""
    if not table.header:
        if len(table.rows[0]) != 4:
            raise FileError(
                f"the file has {len(table.rows[0])} columns, not 4, and no header; add the header t,gx,gy,gz"
            )
        is_time_last = table.parse_columns(3).max() > _NANOSECONDS_PER_MILLISECOND
        return [_Column(column_index) for column_index in ((3, 0, 1, 2) if is_time_last else (0, 1, 2, 3))]
    columns = [
        _find_column(table, _TIME_COLUMN_PATTERNS),
        *(_find_column(table, _RATE_COLUMN_PATTERNS, axis) for axis in "xyz"),
    ]
    if None in columns:
        names = ", ".join(table.header)[:80]
        raise FileError(f"the columns ({names!r}) are not a time and three rates; name them t,gx,gy,gz")
    return [column for column in columns if column]


def _parse_gyroflow_scales(table: Table) -> tuple[float, float] | None:
    """Parse a Gyroflow log's factors to seconds (tscale) and to rad/s (gscale), or return None."""
    settings = {row[0].casefold(): row[1] for row in table.preamble if len(row) > 1}
    if not settings.keys() & {"tscale", "gscale"}:
        return None
    try:
        return float(settings["tscale"].replace(",", ".")), float(settings["gscale"].replace(",", "."))
    except KeyError, ValueError:
        raise FileError("a Gyroflow log needs numbers for both tscale and gscale; add them") from None


def _infer_gyro_time_scale(median_interval: float, unit: str) -> float:
    """Return the factor from gyroscope timestamps to seconds.

    Without a `unit`, it is the largest of s, ms, us and ns that makes `median_interval` at most 0.11 s.
    """
    if unit:
        return _get_unit_scale(unit, _TIME_SCALES)
    return next(
        (scale for scale in (1.0, 1e-3, 1e-6) if median_interval * scale <= _MAX_GYRO_INTERVAL_SECONDS), 1e-9
    )


def _parse_gyro_log(lines: list[str]) -> GyroLog:
    """Parse the lines of a gyroscope log, keeping the first of any samples that share a timestamp."""
    table = parse_table(lines, 4)
    time_column, *rate_columns = columns = _find_gyro_columns(table)
    values = table.parse_columns(*(column.column_index for column in columns))
    timestamps, rates = values[:, 0], values[:, 1:]
    intervals = np.diff(timestamps)
    if (intervals < 0).any():
        raise FileError(
            f"the time decreases at line {table.line_numbers[np.argmax(intervals < 0) + 1]}; sort the rows"
        )
    median_interval = float(np.median(intervals)) if len(intervals) else 0.0
    if median_interval == 0:
        raise FileError("most timestamps are equal, as when a spreadsheet rounds them; use the original log")
    time_scale, rate_scale = _parse_gyroflow_scales(table) or (
        _infer_gyro_time_scale(median_interval, time_column.unit),
        np.array([_get_unit_scale(column.unit, _RATE_SCALES) for column in rate_columns]),
    )
    if not 0 < median_interval * time_scale < 1:
        raise FileError(
            f"the samples are {median_interval * time_scale:g} s apart, but must be under 1 s; "
            "give the time unit in the header, as in 't (ms)'"
        )
    is_distinct = np.append(True, intervals > 0)
    return GyroLog(timestamps[is_distinct] * time_scale, rates[is_distinct] * rate_scale)


def read_gyro_log(path: str | PathLike[str] | Array) -> GyroLog:
    """Read a gyroscope log, converted to seconds and rad/s about the logger's axes.

    Args:
        path: A CSV file, or an array of rows (t, gx, gy, gz) in seconds and rad/s.

    Raises:
        InputError: The log is unreadable or malformed, or its times do not increase.
    """
    if not isinstance(path, str | PathLike):
        rows = _convert_to_finite_array(
            path, (4,), "gyro: not a log; give a file, or finite rows of (t, gx, gy, gz)"
        )
        if len(rows) < 2 or (np.diff(rows[:, 0]) <= 0).any():
            raise InputError("gyro: the times do not increase; give two or more rows, sorted by time")
        return GyroLog(rows[:, 0], rows[:, 1:])
    with _report_read_errors(Path(path)):
        return _parse_gyro_log(read_lines(Path(path)))


def _is_decimal_comma_column(lines: list[str]) -> bool:
    """Return whether lines such as "1,52" are times with a decimal comma, as opposed to `frame,t` rows.

    A header decides by its column count. Otherwise the interpretation in which the times increase is used.

    Raises:
        FileError: The times increase in both interpretations.
    """
    lines = [line.strip() for line in lines if line.strip() and not line.startswith("# ")]
    rows = list(dropwhile(lambda line: not re.match(r"-?\d", line), lines))
    if not all(re.fullmatch(r"-?\d+(,\d+)?", row) for row in rows) or "," not in "".join(rows):
        return False
    if len(rows) < len(lines):
        header = lines[-len(rows) - 1]
        return "," not in header
    # A `frame,t` row has two cells, no negative frame index, and no leading zero in its time.
    if not all(re.fullmatch(r"\d+,(0|[1-9]\d*)", row) for row in rows):
        return True
    pairs = np.array(sorted([float(cell) for cell in row.split(",")] for row in rows))
    if not (np.diff([float(row.replace(",", ".")) for row in rows]) > 0).all():
        return False
    if not (np.diff(pairs, axis=0) > 0).all():
        return True
    # Ten or more digits after the comma are a nanosecond clock.
    if pairs[-1, 1] >= _NANOSECONDS_PER_SECOND:
        return False
    before_comma, after_comma = rows[-1].split(",")
    raise FileError(
        f"the line {rows[-1]!r} is ambiguous: {before_comma}.{after_comma} seconds, or frame {before_comma} "
        f"at time {after_comma}; add the header t or frame,t"
    )


def _find_frame_time_columns(table: Table) -> tuple[_Column, _Column | None]:
    """Find the time column and, if there is one, the frame index column."""
    if table.header:
        time_column = _find_column(table, _TIME_COLUMN_PATTERNS)
        if time_column is None:
            names = ", ".join(table.header)[:80]
            raise FileError(
                f"the line above the numbers ({names!r}) names no time column; use the header t or frame,t"
            )
        return time_column, _find_column(table, _FRAME_COLUMN_PATTERNS)
    column_count = len(table.rows[0])
    if column_count > 2:
        raise FileError(
            f"the file has no header, and {column_count} columns instead of 1 or 2; add the header frame,t"
        )
    return (_Column(1), _Column(0)) if column_count == 2 else (_Column(0), None)


def _infer_frame_time_scale(timestamps: Array, unit: str) -> float:
    """Return the factor from frame timestamps to seconds.

    Without a `unit`, a median interval of at most 2 means seconds, and one of at least 1e6 nanoseconds.

    Raises:
        FileError: The interval is in between, where a time lapse and a fast video cannot be distinguished.
    """
    if unit:
        return _get_unit_scale(unit, _TIME_SCALES)
    median_interval = np.median(np.diff(np.sort(timestamps))) if len(timestamps) > 1 else 0
    if median_interval <= _MAX_FRAME_INTERVAL_SECONDS:
        return 1.0
    if median_interval >= _NANOSECONDS_PER_MILLISECOND:
        return _TIME_SCALES["ns"]
    raise FileError(
        f"the time unit is ambiguous: frames {median_interval:g} apart could be in seconds, milliseconds or "
        "microseconds; name the time column 't (s)', 't (ms)' or 't (us)' in a header line"
    )


def _parse_frame_times(lines: list[str]) -> dict[int, float]:
    """Parse the lines of a frame times file into seconds by frame index."""
    table = parse_table(lines, 1, "\t" if _is_decimal_comma_column(lines) else None)
    time_column, frame_column = _find_frame_time_columns(table)
    timestamps = table.parse_columns(time_column.column_index)[:, 0]
    frame_indices = (
        table.parse_columns(frame_column.column_index)[:, 0] if frame_column else np.arange(len(timestamps))
    )
    if (frame_indices % 1).any() or (frame_indices < 0).any() or len(set(frame_indices)) < len(frame_indices):
        raise FileError("the frame indices are not distinct non-negative integers; correct them")
    times_seconds = timestamps * _infer_frame_time_scale(timestamps, time_column.unit)
    return dict(zip(map(int, frame_indices), times_seconds.tolist(), strict=True))


def read_frame_times(path: str | PathLike[str] | Sequence[float] | Array) -> dict[int, float]:
    """Read the start time of each exposure, as seconds by frame index.

    Args:
        path: A CSV file of `frame,t` rows or of one time per line, or a sequence of seconds.

    Raises:
        InputError: The times are unreadable or malformed, or their unit or decimal mark is ambiguous.
    """
    if not isinstance(path, str | PathLike):
        message = (
            "frame_times: not a list of times; give a file, or a finite number of seconds for each frame"
        )
        return dict(enumerate(_convert_to_finite_array(path, (), message).tolist()))
    with _report_read_errors(Path(path)):
        return _parse_frame_times(read_lines(Path(path)))
