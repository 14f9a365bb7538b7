"""A comma or an unquoted space in a numeric argument is named in the error, in every command."""

from pathlib import Path

import pytest
from PIL import Image

from burstsharp import InputError, super_resolve
from burstsharp.cli.app import app

REQUIRED_ARGUMENTS = {
    "batch": ["burst", "-o", "out"],
    "simulate": ["a.png"],
    "resonance": ["a.csv"],
    "verify": ["a.json"],
}


def list_numeric_options():
    """Return [command..., option] for every int or float option of every command."""
    commands = [[], *([name] for name in app if not name.startswith("-"))]
    return [
        [*command, *REQUIRED_ARGUMENTS.get("".join(command), []), argument.name]
        for command in commands
        for argument in (app[command[0]] if command else app).assemble_argument_collection()
        if argument.hint in (int, float, int | None, float | None) and argument.name.startswith("--")
    ]


def test_every_numeric_option_names_a_comma_or_a_space(run_expecting_error):
    options = list_numeric_options()
    assert len(options) > 30
    for arguments in options:
        message = run_expecting_error(*arguments, "1,5")
        assert f"{arguments[-1]} 1,5: " in message
        assert "comma" in message
        assert f"{arguments[-1]} 1, 5: a space" in run_expecting_error(*arguments, "1,", "5")


@pytest.mark.usefixtures("burst")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("burst --scale 1,5", "--scale 1,5: a number cannot contain a comma; write 1.5\n"),
        ("burst --psf 0,45", "--psf 0,45: a number cannot contain a comma; write 0.45\n"),
        ("burst --psf=disk:1,4", "comma; write disk:1.4\n"),
        ("burst --reference 1,560", "comma; write 1560\n"),
        ("burst --frames 1,5s-2,5s", "a comma is not allowed"),
        ("batch burst -o out --psf 0,45", "comma; write 0.45\n"),
        ("simulate burst/0.png --psf 0,45", "comma; write 0.45\n"),
        ("tone 19,602", "19,602: a number cannot contain a comma; write 19.602 or 19602\n"),
        ("burst --roi 4, 4, 20, 20", "--roi 4, 4, 20, 20: a space splits the value; write 4,4,20,20\n"),
        ("--roi=4 , 4 ,20,20 burst", "a space splits the value; write 4,4,20,20\n"),
        ("batch burst -o out --roi 4 4 20 20", "a space splits the value; write 4,4,20,20\n"),
        ("pack burst --exclude 1, 3", "a space splits the value; write 1,3\n"),
        ("burst --exclude 1 3:5", "a space splits the value; write 1,3:5\n"),
        ("burst --frames 1.5 - 2.5", "a space splits the value; write 1.5-2.5\n"),
        ("burst --psf disk: 1.4", "a space splits the value; write disk:1.4\n"),
        ("burst --psf line:5, 30", "a space splits the value; write line:5,30\n"),
    ],
)
def test_error_names_the_separator_and_the_correction(run_expecting_error, arguments, expected):
    assert expected in run_expecting_error(*arguments.split())


@pytest.mark.parametrize("keyword", ["scale", "psf", "keep", "threads", "reference"])
def test_python_api_names_a_comma(burst, keyword):
    with pytest.raises(InputError, match=f"--{keyword} 1,5: a number cannot contain a comma"):
        super_resolve(burst.frames, **{keyword: "1,5"})


@pytest.mark.usefixtures("burst")
@pytest.mark.parametrize("option", [("--frames", "1:"), ("--exclude", "3"), ("--roi", "4, 4, 20, 20")])
def test_input_with_a_numeric_name_may_follow_a_value(run_cli, option):
    Path("burst").rename("2024")
    assert run_cli("--method", "average", "--psf", "0.4", *option, "2024").status == 0
    assert Image.open("2024-x2.png").size == ((40, 40) if "--roi" in option else (96, 72))


def test_numeric_positional_may_follow_a_value(run_cli):
    assert run_cli("tone", "--seconds", "1", "19602").status == 0
    assert Path("tone-19602.wav").exists()
