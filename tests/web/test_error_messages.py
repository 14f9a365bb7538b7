"""Conversion of errors and advice to the page's vocabulary."""

import ast
import re
from pathlib import Path
from typing import get_args

import pytest

import burstsharp
from burstsharp import InputError
from burstsharp.web.messages import CONTROL_LABELS, PAGE_PHRASES, translate_message
from burstsharp.web.schemas import AuxiliaryOption, ResolveRequest
from burstsharp.web.session import Session

# Clips, lucky imaging, video output and a Motion Photo's still are not on the page.
MODULES_THAT_THE_PAGE_CANNOT_FAIL_IN = {"clips.py", "lucky_imaging.py", "video.py", "still_pairing.py"}
MESSAGES_THAT_THE_PAGE_CANNOT_CAUSE = [
    "--rectify already selects the region; omit one of them",
    "it applies only with --rectify; omit it",
    "the {} method is not linear, so its variance is too uncertain; choose --method {}",
    "the {} method has no drops; add --method drizzle, or omit it",
    "--keep {}",
    "--method drizzle",
]


@pytest.fixture
def session(tmp_path):
    return Session(tmp_path)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (InputError("too large", option="scale", value=9), "Scale: too large"),
        (
            InputError("no times, which --gyro needs; add --frame-times", option="frame_times"),
            "Frame times: no times, which a gyroscope log needs; add frame times under More",
        ),
        (InputError("unavailable", option="device", value="cuda"), "--device cuda: unavailable"),
        (InputError("a.png: unreadable"), "a.png: unreadable"),
    ],
)
def test_input_error_is_prefixed_with_its_control_label(session, error, expected):
    assert session.format_error(error) == expected


def test_every_request_option_has_a_control_label():
    options = ResolveRequest().build_resolve_options().keys() | set(get_args(AuxiliaryOption))
    assert options == CONTROL_LABELS.keys()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("it is damaged at this frame; choose other --frames", "it is damaged at this frame"),
        (
            "Use one scene, or mark the subject with --roi.",
            "Use one scene, or draw a box around the subject.",
        ),
        ("omit --keep-location", "omit --keep-location"),
        ("my --scale test.png: unreadable", "my --scale test.png: unreadable"),
    ],
)
def test_only_whole_phrases_are_translated(message, expected):
    assert translate_message(message) == expected


def list_string_literals(module_path):
    """Return a module's strings other than docstrings, with the fields of an f-string as `{}`."""
    nodes = list(ast.walk(ast.parse(module_path.read_text("utf-8"))))
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    return [
        "".join(
            part.value if isinstance(part, ast.Constant) else "{}" for part in getattr(node, "values", [node])
        )
        for node in nodes
        if node not in skipped
        and (isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", 0), str))
    ]


def test_catalog_matches_the_messages_of_the_library():
    package_directory = Path(burstsharp.__file__).parent
    messages = [
        message
        for package in ("formats", "pipeline")
        for path in (package_directory / package).rglob("*.py")
        if path.name not in MODULES_THAT_THE_PAGE_CANNOT_FAIL_IN
        for message in list_string_literals(path)
    ]
    flag_pattern = "|".join(f"--{option.replace('_', '-')}(?![\\w-])" for option in CONTROL_LABELS)
    untranslated = {message for message in messages if re.search(flag_pattern, translate_message(message))}
    assert untranslated == set(MESSAGES_THAT_THE_PAGE_CANNOT_CAUSE)
    # This one is joined from two strings.
    messages.append("it cannot be combined with --method drizzle; omit one of the two")
    assert [phrase for phrase in PAGE_PHRASES if not any(phrase in message for message in messages)] == []


def test_session_paths_are_stripped_and_control_characters_escaped(session):
    frame_path, mask_path = session.get_upload_path("a\n.png"), session.create_subdirectory() / "mask.png"
    error = InputError(f"{mask_path} does not match {frame_path}", option="mask", value=mask_path)
    assert session.format_error(error) == "Mask: mask.png does not match a\\n.png"


def test_internal_error_is_logged_and_its_text_is_not_shown(session, caplog):
    message = session.format_error(RuntimeError("private detail"))
    assert "RuntimeError" in message
    assert "private detail" not in message
    assert "private detail" in caplog.text
