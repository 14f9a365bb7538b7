"""Parsing of numeric CSV tables from loggers and spreadsheets, with any separator and decimal mark."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from burstsharp.arrays import Array
from burstsharp.formats.errors import FileError

# In order of preference. A comma may be a decimal mark, and a space may be padding, so they come last.
_SEPARATORS = "\t;|, "
# Unrestricted detection mistakes the "°" and "µ" of Windows-1252 for multibyte East Asian characters.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252", "latin_1"]
# A NUL among this many leading characters marks a binary file. Chosen.
_BINARY_PROBE_LENGTH = 8192
_NUMBER_PATTERN = re.compile(r"[+\-\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# A cell in a row of units: empty, "-", a time unit or a rate, optionally in brackets.
_UNIT_PATTERN = re.compile(r"-?|[(\[]?([mun\u00b5]?s|\S+/s\S*)[)\]]?")


@dataclass(frozen=True)
class Table:
    """The cells of a CSV file, as strings.

    Attributes:
        preamble: The rows above the header.
        header: The column names, or an empty list if there are none.
        rows: The data rows.
        line_numbers: The 1-based line of the file that holds each data row.
    """

    preamble: list[list[str]]
    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]

    def parse_columns(self, *column_indices: int) -> Array:
        """Parse the given columns into a float64 array of shape (row count, len(column_indices)).

        Raises:
            FileError: A cell is not a finite number, or the cells mix decimal points and commas.
        """
        decimal_marks: set[str] = set()
        values = np.empty((len(self.rows), len(column_indices)))
        for row_index, (row, line_number) in enumerate(zip(self.rows, self.line_numbers, strict=True)):
            for output_index, column_index in enumerate(column_indices):
                cell = row[column_index] if column_index < len(row) else ""
                if not _NUMBER_PATTERN.fullmatch(cell):
                    raise FileError(
                        f"line {line_number} has {cell[:30]!r} instead of a number; correct or delete it"
                    )
                decimal_marks.update(mark for mark in ".," if mark in cell)
                if len(decimal_marks) > 1:
                    raise FileError(
                        f"line {line_number} ({cell}) mixes decimal points and commas; use one decimal mark"
                    )
                values[row_index, output_index] = float(cell.replace(",", ".").replace("\u2212", "-"))
        if not (is_finite := np.isfinite(values).all(axis=1)).all():
            line_number = self.line_numbers[np.argmin(is_finite)]
            raise FileError(f"line {line_number} has a number that is too large; correct or delete it")
        return values


def read_lines(path: Path) -> list[str]:
    """Read the lines of a text file in UTF-8, UTF-16 (with a byte order mark) or Windows-1252."""
    text = str(from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=np.inf).best())
    if "\0" in text[:_BINARY_PROBE_LENGTH]:
        raise FileError("the file is binary, or UTF-16 without a byte order mark; save it as CSV in UTF-8")
    return text.splitlines()


def _detect_separator(lines: list[str]) -> str:
    """Detect the separator from the middle one of the lines with digits; a single column gives a tab."""
    numeric_lines = [line for line in lines if re.match(r"(?!#).*\d", line)] or [""]
    sample = numeric_lines[len(numeric_lines) // 2].strip(" ")
    # Commas inside space-separated numbers are decimal marks.
    if " " in sample and all(_NUMBER_PATTERN.fullmatch(cell) and cell[-1] != "," for cell in sample.split()):
        sample = sample.replace(",", ".")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(sample, _SEPARATORS).delimiter
    except csv.Error:
        return "\t"


def _split_line(line: str, separator: str) -> list[str]:
    """Split a line into unquoted, stripped cells, without trailing empty ones."""
    cells = [
        cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _count_numeric_cells(row: list[str]) -> int:
    """Count the cells that are numbers, with either decimal mark."""
    return sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in row)


def _pop_header(preamble: list[list[str]], min_column_count: int) -> list[str]:
    """Remove and return the last row of `preamble` if it has `min_column_count` cells, else return [].

    If that row holds only units, the row above it is removed too, and each name becomes "name (unit)".
    """
    header = preamble.pop() if preamble and len(preamble[-1]) >= min_column_count else []
    if header and preamble and len(preamble[-1]) == len(header) and all(map(_UNIT_PATTERN.fullmatch, header)):
        units = (unit.strip("-()[]") for unit in header)
        return [
            f"{name} ({unit})" if unit else name for name, unit in zip(preamble.pop(), units, strict=True)
        ]
    return header


def parse_table(lines: list[str], min_column_count: int, separator: str | None = None) -> Table:
    """Split the lines of a CSV file into preamble, header and data rows.

    Blank lines, "# " comments, repeated headers and a truncated last row are dropped from the data.

    Args:
        lines: All lines of the file.
        min_column_count: The number of numeric columns expected. The data starts at the first row with half
            as many numbers, so that an invalid cell in it is reported instead of being taken for a header.
        separator: The column separator, or None to detect it.

    Raises:
        FileError: There is no numeric row, or a row is longer than the header or the first row.
    """
    separator = separator or _detect_separator(lines)
    rows = {
        line_number: row for line_number, line in enumerate(lines, 1) if (row := _split_line(line, separator))
    }
    first_line_number = next(
        (
            line_number
            for line_number, row in rows.items()
            if 2 * _count_numeric_cells(row) >= min_column_count
        ),
        None,
    )
    if first_line_number is None:
        raise FileError("the file has no rows of numbers; save it as CSV")
    first_row = rows[first_line_number]
    preamble = [row for line_number, row in rows.items() if line_number < first_line_number]
    header = _pop_header(preamble, min(min_column_count, len(first_row)))
    data_rows = {first_line_number: first_row} | {
        line_number: row
        for line_number, row in rows.items()
        if line_number > first_line_number and row != header and not row[0].startswith("# ")
    }
    # A logger that is stopped may leave its last row incomplete.
    if len(data_rows[max(data_rows)]) < len(first_row):
        data_rows.popitem()
    column_count = len(header or first_row)
    for line_number, row in data_rows.items():
        if len(row) > column_count:
            raise FileError(
                f"line {line_number} has more than {column_count} columns; name every column in a header, "
                "and separate with semicolons if the decimal mark is a comma"
            )
    return Table(preamble, header, list(data_rows.values()), list(data_rows))
