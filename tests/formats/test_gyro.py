"""Parsing of gyroscope logs and frame time files."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from burstsharp.errors import InputError
from burstsharp.formats import read_frame_times, read_gyro_log

TIMES_SECONDS = 12.5 + np.arange(20) / 200
RATES = np.random.default_rng(0).normal(size=(20, 3))
PHYPHOX_RATE_COLUMNS = [f'"Gyroscope {axis} (deg/s)"' for axis in "xyz"]
# The header rows and the data of the same log in each supported layout.
LAYOUTS = {
    "plain": ([["t", "gx", "gy", "gz"]], np.c_[TIMES_SECONDS, RATES]),
    "units row": ([["time", *"xyz"], ["ms", *["deg/s"] * 3]], np.c_[TIMES_SECONDS * 1e3, np.degrees(RATES)]),
    "symbols": ([["time", *"xyz"], ["µs", *["°/s"] * 3]], np.c_[TIMES_SECONDS * 1e6, np.degrees(RATES)]),
    "titled": ([["Recording"]], np.c_[TIMES_SECONDS, RATES]),
    "no header": ([], np.c_[TIMES_SECONDS, RATES]),
    "milliseconds": ([["Gyro_X", "Gyro_Y", "Gyro_Z", "timestamp"]], np.c_[RATES, TIMES_SECONDS * 1e3]),
    "phyphox": ([['"Time (s)"', *PHYPHOX_RATE_COLUMNS]], np.c_[TIMES_SECONDS, np.degrees(RATES)]),
    "sensor logger": (
        [["time", "seconds_elapsed", *"zyx"]],
        np.c_[TIMES_SECONDS * 1e9 + 1e18, TIMES_SECONDS, RATES[:, ::-1]],
    ),
    "opencamera": ([], np.c_[RATES, TIMES_SECONDS * 1e9]),
    "gyroflow": (
        [["GYROFLOW IMU LOG"], ["tscale", "1e-3"], ["gscale", "5e-3"], ["t", "gx", "gy", "gz", "ax"]],
        np.c_[TIMES_SECONDS * 1e3, RATES * 200, TIMES_SECONDS],
    ),
}


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    layout=st.sampled_from(sorted(LAYOUTS)),
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "|"]),
    decimal_mark=st.sampled_from(".,"),
    number_format=st.sampled_from([".9f", ".12E", "+.9f"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_log_is_read_with_any_layout_separator_and_encoding(
    tmp_path_factory, layout, separator, decimal_mark, number_format, line_ending, encoding
):
    header_rows, values = LAYOUTS[layout]
    quote = '"' * (decimal_mark in separator)
    rows = [
        [quote + format(value, number_format).replace(".", decimal_mark) + quote for value in row]
        for row in values
    ]
    path = tmp_path_factory.getbasetemp() / "gyro.csv"
    path.write_bytes(line_ending.join(separator.join(row) for row in header_rows + rows).encode(encoding))
    log = read_gyro_log(path)
    assert np.allclose(log.times, TIMES_SECONDS, rtol=0, atol=1e-7) and np.allclose(log.rates, RATES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("t,gx,gy,gz\nNaN,1,2,3\n0.02,1,2,3", "line 2 has 'NaN'"),
        ("t,gx,gy,gz\n0,1,2,3\n0.01,1,oops,3\n0.02,1,2,3", "line 3 has 'oops'"),
        ("t,gx,gy,gz\n0,00,0,1,0,2,0,3\n0,01,0,1,0,2,0,3", "line 2 has more than 4 columns"),
        ("t;gx;gy;gz\n0.5;1;2;3\n1,000;1;2;3", "mixes decimal"),
        ("t,gx,gy,gz\n0.02,1,2,3\n0.01,1,2,3", "decreases at line 3"),
        ("t,gx,gy,gz\n0,1,2,3\n5,1,2,3", r"t \(ms\)"),
        ("1,2,3,1.1E+15\n1,2,3,1.1E+15", "spreadsheet"),
        ("Time (s),X (m/s^2),Y (m/s^2),Z (m/s^2)\n0,1,2,3\n0.01,1,2,3", "not a unit"),
        ("t,ax,ay,az\n0,1,2,3\n0.01,1,2,3", "name them t,gx,gy,gz"),
    ],
)
def test_malformed_log_is_rejected_with_the_cause(tmp_path, text, message):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=rf"log\.csv: .*{message}"):
        read_gyro_log(tmp_path / "log.csv")


@pytest.mark.parametrize(
    "text",
    [
        "frame,t\n0,2.5\n1,2.54\n2,2.58",
        "t (ms);Frame\n2580;2\n2500;0\n2540;1",
        "2500000000\n2540000000\n2580000000\n",
        "0\t2,5\n1\t2,54\n2\t2,58",
        "2.5\n2.54\n2.58",
    ],
)
def test_frame_times_are_read_in_any_layout(tmp_path, text):
    (tmp_path / "times.csv").write_text(text)
    assert read_frame_times(tmp_path / "times.csv") == pytest.approx({0: 2.5, 1: 2.54, 2: 2.58})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("title", ["", "Gerät \u2013 Zürich\r\n"])
def test_unit_symbols_are_read_in_any_encoding(tmp_path, encoding, title):
    text = title + "t (µs);gx (°/s);gy (°/s);gz (°/s)\r\n0;180;0;-90\r\n5000;180;0;-90\r\n"
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    log = read_gyro_log(tmp_path / "log.csv")
    assert np.allclose(log.times, [0, 0.005]) and np.allclose(log.rates, [np.pi, 0, -np.pi / 2])


@pytest.mark.parametrize(
    ("text", "expected_seconds"),
    [
        ("0,5\n1,52\n2,49", [0.5, 1.52, 2.49]),
        ("0\n0,04\n0,08", [0, 0.04, 0.08]),
        ("0,01\n1,02\n2,03", [0.01, 1.02, 2.03]),
        ("t\n0,1\n1,2\n2,3", [0.1, 1.2, 2.3]),
        ("Time (s)\n0.1\n1.2\n2.3", [0.1, 1.2, 2.3]),
        ("frame,t\n0,1\n1,2\n2,3", [1, 2, 3]),
        ("0, 1\n1, 2\n2, 3", [1, 2, 3]),
        ("0,0.5\n1,1.5\n2,2.5", [0.5, 1.5, 2.5]),
        ("0,2500000000\n1,2540000000\n2,2580000000", [2.5, 2.54, 2.58]),
        ("t\n0\n5\n10\n15", [0, 5, 10, 15]),
        ("t (ms)\n0\n5\n10\n15", [0, 0.005, 0.01, 0.015]),
    ],
)
def test_frame_times_with_one_valid_interpretation(tmp_path, text, expected_seconds):
    (tmp_path / "times.csv").write_text(text)
    assert read_frame_times(tmp_path / "times.csv") == pytest.approx(dict(enumerate(expected_seconds)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n5\n10\n15", "5 apart could be in seconds, milliseconds"),
        ("frame;timestamp\n0;0\n1;5000\n2;10000", "5000 apart"),
        ("0,1\n1,2\n2,3", "'2,3' is ambiguous: 2.3 seconds, or frame 2 at time 3"),
    ],
)
def test_ambiguous_frame_times_are_rejected_with_the_cause(tmp_path, text, message):
    (tmp_path / "times.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_frame_times(tmp_path / "times.csv")
