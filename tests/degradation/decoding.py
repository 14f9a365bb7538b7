"""Decoding of a source, for the tests that call a detector directly."""

from formats.files import read_all_frames


def read_frames(source):
    """Return all frames of `source` as decoded, without their metadata."""
    return read_all_frames(source)[1]
