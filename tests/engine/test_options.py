"""Property tests: every option value is parsed exactly, or rejected with an error that names the option."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from burstsharp import InputError, options

deterministic = settings(derandomize=True, deadline=None, max_examples=150, database=None)
option_texts = (
    st.text() | st.text("0123456789.,:-+e infdisk", max_size=14) | st.floats().map(str) | st.just("9" * 5000)
)
PARSERS = {
    "--scale": options.parse_scale,
    "--threads": options.parse_threads,
    "--psf": options.parse_psf,
    "--roi": lambda text: options.parse_roi(text, (640, 480), "clip"),
    "--reference": lambda text: options.parse_reference(text, range(0, 20, 2), "clip"),
    "--motion": lambda text: options.parse_choice("motion", text, ("auto", "shift")),
}


@pytest.mark.parametrize("option", PARSERS)
@deterministic
@given(text=option_texts)
def test_any_text_is_parsed_or_raises_input_error(option, text):
    try:
        PARSERS[option](text)
    except InputError as error:
        assert option in str(error)


@deterministic
@given(st.tuples(*[st.integers(-20, 700)] * 4), st.sampled_from([",", ", ", " ,"]))
def test_roi_is_accepted_only_inside_the_frame(box, separator):
    x, y, width, height = box
    text = separator.join(map(str, box))
    if min(x, y) >= 0 and min(width, height) >= 8 and x + width <= 640 and y + height <= 480:
        assert PARSERS["--roi"](text) == PARSERS["--roi"](box) == box
    else:
        with pytest.raises(InputError):
            PARSERS["--roi"](text)


@deterministic
@given(st.floats(0.2, 4), st.sampled_from(["", "disk:", "Disk:", "pixel:"]))
def test_psf_keeps_its_shape_and_size(size, shape):
    assert options.parse_psf(f" {shape}{size}") == (shape[:-1].lower() or "gaussian", size, 0)


@deterministic
@given(st.floats())
def test_scale_is_accepted_only_from_1_to_8(scale):
    if 1 <= scale <= 8:
        assert options.parse_scale(scale) == scale
    else:
        with pytest.raises(InputError):
            options.parse_scale(scale)
