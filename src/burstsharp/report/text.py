"""Escaping of untrusted text, such as file names and metadata, for display."""

import unicodedata

_SPACE_SEPARATOR = "Zs"  # The Unicode category of spaces, most of which `isprintable` rejects.


def escape_control_characters(text: str) -> str:
    """Replace control characters, direction overrides and undecodable bytes with backslash escapes.

    Newlines are escaped too, so the result is one line.
    """
    return "".join(
        character
        if character.isprintable() or unicodedata.category(character) == _SPACE_SEPARATOR
        else character.encode("unicode_escape").decode()
        for character in text
    )
