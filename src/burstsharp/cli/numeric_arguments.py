"""Diagnostics, for every command, of numeric arguments that contain a comma or an unquoted space."""

import re
from collections.abc import Sequence
from pathlib import Path

from cyclopts import CoercionError

from burstsharp.errors import InputError

# A value, or the part of one between two spaces: `4,`, `,20`, `disk:`, `10:14`, `1.5s-2s` or `-`.
_NUMERIC_FRAGMENT = re.compile(r"[A-Za-z]+:[\d.,]*|[-+.,:]*\d[-\d.,:s]*|[-,:]")
_LIST_OPTIONS = ("roi", "rectify", "exclude")  # Their values are comma-separated lists.
_VALUE_COUNTS = {"roi": 4, "rectify": 8}  # X, Y, W and H; and four corners.


def check_numeric_arguments(arguments: Sequence[str]) -> None:
    """Raise InputError if the shell split a numeric value at a space, or if `--frames` has a comma.

    This must run before parsing, which would take the `4,` and `20` of `--roi 4, 4, 20, 20` as inputs.
    """
    for index, argument in enumerate(arguments):
        if argument == "--":
            return
        if not argument.startswith("--"):
            continue
        option, has_inline_value, inline_value = argument.removeprefix("--").partition("=")
        tokens = [inline_value] if has_inline_value else []
        fragments = _collect_fragments(option, [*tokens, *arguments[index + 1 :]])
        value = " ".join(fragments)
        if len(fragments) > 1:
            is_list = option in _LIST_OPTIONS or value.lower().startswith("line:")
            joined = re.sub(r"(?<=\d) (?=\d)", "," if is_list else "", value).replace(" ", "")
            remedy = (
                "write it without spaces or commas" if "," in value and not is_list else f"write {joined}"
            )
            raise InputError(f"a space splits the value; {remedy}", option=option, value=value)
        if option == "frames" and "," in value:
            detail = "a comma is not allowed; write a count or a range, and times with a decimal point"
            raise InputError(detail, option=option, value=value)


def check_unconverted_number(error: CoercionError) -> None:
    """Raise InputError if the int or float argument that cyclopts failed to convert contains a comma."""
    if error.token is None or error.target_type not in (int, float):
        return
    from burstsharp.options import reject_comma

    option = error.token.keyword and error.token.keyword.lstrip("-")
    reject_comma(error.token.value, option=option, is_integer=error.target_type is int)


def _collect_fragments(option: str, tokens: Sequence[str]) -> list[str]:
    """Return the leading `tokens` that together form the numeric value of `option`; none if it is not one."""
    fragments: list[str] = []
    for token in tokens:
        if not _NUMERIC_FRAGMENT.fullmatch(token):
            break
        if fragments and not _is_continuation(option, fragments, token):
            break
        fragments.append(token)
    return fragments


def _is_continuation(option: str, fragments: Sequence[str], token: str) -> bool:
    """Return whether the numeric `token` continues the value in `fragments` instead of being a positional."""
    if fragments[-1].endswith(",") or token.startswith(","):
        return True
    if Path(token).exists():
        return False  # An input with a numeric name, as in `--frames 5: 2024`.
    if fragments[-1].endswith((":", "-")) or token.startswith(":") or token == "-":
        return True
    if option in _VALUE_COUNTS:
        return len(re.findall(r"[\d.]+", " ".join(fragments))) < _VALUE_COUNTS[option]
    return option == "exclude"
