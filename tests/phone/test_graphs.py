"""The phone app's bundled graphs, tested on known motion and on a simulated gyroscope."""

import json

import cv2
import numpy as np
import pytest
from scenes.synthetic import make_dead_leaves

from burstsharp.capture.phone import PhoneShot
from burstsharp.errors import InputError
from burstsharp.mobile.graphs import GRAPH_DIRECTORY, SEARCH_MARGIN_LR, WINDOW_SIDE_LR, run_graph
from burstsharp.simulation import Phone, simulate_burst

WIDE_SWEEP = np.array([18_000.0, 22_000, 60])
HALF_PIXEL_SHIFTS = [(0, 0), (0.5, 0), (0, 0.5), (0.5, 0.5)]
FRAME_SIZE = np.int32([320, 266])
RELEASED_INTERFACES = {  # File name: input names, output names.
    "thumbnail": ("frame", "thumbnail"),
    "track": ("thumbnails size", "drifts match"),
    "place": ("point size drifts reference", "order box corners"),
    "judge": ("windows drifts match times exposure", "reference advice"),
    "select": ("windows corners size", "chosen crops present shifts values"),
    "merge": ("crops present shifts chosen order", "merged used verdict gain"),
    "show": ("merged values", "before after"),
    "sound": ("sound second", "samples"),
    "resonance": ("sound log", "found hertz slow"),
    "tones": ("sound log", "found day night"),
}


@pytest.fixture(scope="module")
def scene():
    return cv2.resize(make_dead_leaves((480, 400)), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


def render_shifted_frames(scene, shifts, **camera_options):
    """Render uint8 frames of 320x266 in which `scene` is translated by each (dx, dy) of `shifts`."""
    homographies = [np.array([[1, 0, -dx], [0, 1, -dy], [0, 0, 1]]) for dx, dy in shifts]
    return simulate_burst(scene, scale=3, homographies=homographies, **camera_options).quantize_frames()


def add_alpha_channel(frames):
    return np.pad(frames, [(0, 0)] * 3 + [(0, 1)])


def run_frame_selection(frames):
    """Run the "select" graph on the same window of every frame."""
    left, top = 70, 40
    windows = add_alpha_channel(frames)[:, top : top + WINDOW_SIDE_LR, left : left + WINDOW_SIDE_LR]
    corners = np.tile(np.int32([left, top]), (len(frames), 1))
    return run_graph("select", windows=windows, corners=corners, size=FRAME_SIZE)


def simulate_browser_log(phone, chirp, amplitude=0.05, seed=0):
    """Simulate polling the latest sample at 60 Hz, with delayed timestamps and one impact at 3 s."""
    rng = np.random.default_rng(seed)
    start_hz, end_hz, duration_seconds = chirp
    poll_times = np.arange(0, duration_seconds, 1 / 60)
    poll_times += rng.uniform(0, 0.003, len(poll_times))
    sample_times = np.floor(poll_times * phone.sample_rate) / phone.sample_rate
    frequencies_hz = start_hz + (end_hz - start_hz) * sample_times / duration_seconds
    rates = amplitude * phone.compute_resonance_response(
        (start_hz + frequencies_hz) / 2 * sample_times, frequencies_hz
    )
    rates += rng.normal(0.01, 0.001, rates.shape)
    rates[:, 2] += 0.2 * np.exp(-(((sample_times - 3) / 0.05) ** 2))
    return np.c_[poll_times + rng.uniform(0, 0.004, len(poll_times)), rates]


def test_alignment_recovers_shifts_across_the_search_margin(scene):
    shifts = np.array([(0, 0), (0.3, -0.6), (-17.25, 9.4), (SEARCH_MARGIN_LR - 3.6, -21.8)])
    selection = run_frame_selection(render_shifted_frames(scene, shifts, lighting=0.1))
    assert selection["shifts"] == pytest.approx(shifts - shifts.round(), abs=0.05)
    # The crops compensate the integer part of each shift.
    assert min(np.corrcoef(selection["crops"][..., 4:-4, 4:-4].reshape(4, -1))[0]) > 0.9


def test_selection_rejects_only_blurred_and_unrelated_frames(scene):
    shifts = [(0, 0), (1.05, 2), (3, -0.95), *HALF_PIXEL_SHIFTS[1:], *np.add(HALF_PIXEL_SHIFTS[1:], 2.04)]
    frames = render_shifted_frames(scene, shifts)
    frames[3], frames[4] = cv2.blur(frames[3], (4, 1)), frames[4][::-1]
    assert run_frame_selection(frames)["chosen"].tolist() == [0, 1, 2, 5, 6, 7, 8]


@pytest.mark.parametrize("frame_count", [1, 2, 3])
def test_short_bursts_are_merged_whole(scene, frame_count):
    frames = render_shifted_frames(scene, HALF_PIXEL_SHIFTS[:frame_count])
    region = PhoneShot(frames, reference=0).tap(160, 130)
    assert (region.frames, region.after.shape) == (list(range(frame_count)), (448, 448, 3))


def test_windows_follow_global_shifts_beyond_the_margin_and_regions_are_clamped(scene):
    shifts = np.add(HALF_PIXEL_SHIFTS, [(0, 0), (44, 0), (-40, 9), (5, -36)])
    burst = PhoneShot(render_shifted_frames(scene, shifts), reference=1)
    assert burst.tap(160, 130).frames == [1, 2, 3, 0]
    corner_region = burst.tap(319, 0)
    assert corner_region.box == (208, 0, 112, 112)
    assert np.abs(corner_region.after.astype(int) - corner_region.before).mean() < 10


def test_uniform_frames_give_a_uniform_image():
    region = PhoneShot(np.full((5, 120, 130, 3), 90, np.uint8)).tap(0, 0)
    assert len(region.frames) == 5
    assert np.abs(region.after.astype(int) - 90).mean() < 3


def test_advice_distinguishes_tremor_shake_low_light_and_no_motion(scene):
    times, trajectory = np.arange(6) / 30, np.arange(6)[:, None] * [1, -0.4]
    slow_frames = render_shifted_frames(scene, 3.3 * trajectory)
    fast_frames = render_shifted_frames(scene, 7.3 * trajectory)
    assert PhoneShot(slow_frames, times).advice == "none"
    assert PhoneShot(fast_frames, times, exposure=1 / 30).advice == "shaken"
    assert PhoneShot(slow_frames, 3 * times, exposure=1 / 15).advice == "dark"
    assert PhoneShot(render_shifted_frames(scene, 0 * trajectory), times).advice == "still"
    sharp_indices = (2, 4, 5)
    half_blurred = PhoneShot(
        [frame if i in sharp_indices else cv2.blur(frame, (6, 1)) for i, frame in enumerate(slow_frames)]
    )
    assert half_blurred.advice == "shaken"
    assert half_blurred.reference in sharp_indices


def test_empty_undersized_and_floating_point_bursts_are_rejected():
    for frames in ([], np.zeros((2, 100, 200, 3), np.uint8), np.zeros((2, 200, 200, 3))):
        with pytest.raises(InputError, match="8-bit RGB"):
            PhoneShot(frames)


@pytest.mark.parametrize(
    ("resonance_hz", "sample_rate_hz", "zero_alias_hz"), [(19_610, 400.0, 19_600), (20_585, 412.1, 20_605)]
)
def test_tones_are_offset_from_a_multiple_of_the_sensor_rate(resonance_hz, sample_rate_hz, zero_alias_hz):
    phone = Phone(resonance=resonance_hz, sample_rate=sample_rate_hz)
    resonance = run_graph("resonance", sound=WIDE_SWEEP, log=simulate_browser_log(phone, WIDE_SWEEP))
    assert resonance["found"]
    assert resonance["hertz"] == pytest.approx(resonance_hz, abs=5)
    tones = run_graph("tones", sound=resonance["slow"], log=simulate_browser_log(phone, resonance["slow"]))
    expected_hz = zero_alias_hz + np.sign(resonance_hz - zero_alias_hz) * np.array([2, 0.2])
    assert tones["found"]
    assert [tones["day"][0], tones["night"][0]] == pytest.approx(expected_hz, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_unresponsive_gyroscope_yields_no_resonance_and_no_tones(seed):
    for graph_name, sweep in (("resonance", WIDE_SWEEP), ("tones", np.array([19_570.0, 19_650, 16]))):
        log = simulate_browser_log(Phone(), sweep, amplitude=0, seed=seed)
        assert not run_graph(graph_name, sound=sweep, log=log)["found"]


def test_file_names_tensor_names_and_constant_keys_are_those_released():
    onnx = pytest.importorskip("onnx")
    interfaces = {}
    for path in GRAPH_DIRECTORY.glob("*.onnx"):
        graph = onnx.load(path).graph
        interfaces[path.stem] = tuple(
            " ".join(tensor.name for tensor in tensors) for tensors in (graph.input, graph.output)
        )
    assert interfaces == RELEASED_INTERFACES
    constants = json.loads((GRAPH_DIRECTORY / "constants.json").read_text())
    assert list(constants) == ["tapSide", "windowSide", "scale", "advice", "sampleRate", "sweep", "verdicts"]
    assert constants["advice"] == ["none", "shaken", "dark", "still"]


def test_bundled_graphs_match_their_torch_sources(scene):
    """If this fails, run `python -m burstsharp.training.phone`."""
    torch = pytest.importorskip("torch")
    from burstsharp.training.phone.export import APP_CONSTANTS, GRAPH_SPECS

    rng = np.random.default_rng(0)
    frames = add_alpha_channel(render_shifted_frames(scene, np.r_[[(0, 0)], rng.uniform(-9, 9, (7, 2))]))
    windows = frames[:, :WINDOW_SIDE_LR, :WINDOW_SIDE_LR]
    tensors = {
        "frame": frames[0],
        "thumbnails": windows[..., 0],
        "windows": windows,
        "size": FRAME_SIZE,
        "point": np.int32([20, 250]),
        "reference": np.int32([3]),
        "second": np.int32([59]),
        "times": np.arange(8, dtype="f4") / 30,
        "exposure": np.float32([0.01]),
        "sound": WIDE_SWEEP,
        "log": simulate_browser_log(Phone(), WIDE_SWEEP),
    }
    for graph_name, spec in GRAPH_SPECS.items():
        assert " ".join(spec.input_names) == RELEASED_INTERFACES[graph_name][0]
        expected = spec.function(*(torch.tensor(tensors[name]) for name in spec.input_names))
        actual = run_graph(graph_name, **tensors)
        assert list(actual) == list(expected)
        for name, value in actual.items():
            tolerance = 1 if value.dtype == np.uint8 else 1e-3
            np.testing.assert_allclose(
                value, expected[name].double(), rtol=0, atol=tolerance, err_msg=f"{graph_name}: {name}"
            )
        tensors |= actual
        if graph_name == "resonance":
            tensors |= {"sound": actual["slow"], "log": simulate_browser_log(Phone(), actual["slow"])}
    assert set(GRAPH_SPECS) == set(RELEASED_INTERFACES)
    assert (GRAPH_DIRECTORY / "constants.json").read_text().strip() == json.dumps(APP_CONSTANTS)
