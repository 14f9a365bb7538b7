"""The `tone` and `resonance` commands, and a simulated OIS burst from simulation to report."""

import json
import re
import shlex
import wave
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import make_dead_leaves


def read_wav(path):
    """Return the samples in [-1, 1] and the sample rate of a 16-bit mono WAV file."""
    with wave.open(path) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32767, file.getframerate()


def find_peak_frequency(samples, sample_rate_hz):
    return np.abs(np.fft.rfft(samples * np.hanning(len(samples)))).argmax() * sample_rate_hz / len(samples)


def write_sweep_log(resonance_hz, sample_rate_hz, delay_seconds=0.0, amplitude=0.04, sweep_seconds=60):
    """Write log.csv: a driven oscillator, aliased, with timestamp jitter, bias and an impact at 9 s."""
    rng = np.random.default_rng(1)
    times = np.arange(0, sweep_seconds + 2, 1 / sample_rate_hz)
    sweep_times = times - delay_seconds
    frequencies_hz = 18_000 + 4_000 * sweep_times / sweep_seconds
    transfer = resonance_hz * 40 / (resonance_hz**2 - frequencies_hz**2 + 40j * frequencies_hz)
    response = amplitude * (transfer * np.exp(1j * np.pi * (18_000 + frequencies_hz) * sweep_times)).imag
    rates = np.outer(response, [0.6, 0.8, 0]) + rng.normal(0.01, 0.001, (len(times), 3))
    rates[:, 2] += 0.5 * np.exp(-(((times - 9) / 0.05) ** 2))
    timestamps = 500 + times + rng.uniform(-0.1, 0.1, len(times)) / sample_rate_hz
    np.savetxt("log.csv", np.c_[timestamps, rates], "%.6f", ",", header="t,gx,gy,gz", comments="")


def test_tone_has_the_requested_frequency_and_level_and_no_audible_energy(run_cli):
    assert run_cli("tone", "19600.5", "--seconds", "2").status == 0
    samples, sample_rate_hz = read_wav("tone-19600.5.wav")
    assert len(samples) == 2 * sample_rate_hz
    assert find_peak_frequency(samples, sample_rate_hz) == 19600.5
    assert np.abs(samples).max() == pytest.approx(0.3, abs=0.001)
    spectrum = np.abs(np.fft.rfft(samples))
    assert spectrum[: 2 * 16_000].max() < 1e-5 * spectrum.max()


def test_sweep_frequency_increases_linearly(run_cli):
    assert run_cli("tone", "--sweep", "--seconds", "4").status == 0
    samples, sample_rate_hz = read_wav("sweep.wav")
    frequencies_hz = [find_peak_frequency(segment, sample_rate_hz) for segment in np.split(samples, 20)]
    assert frequencies_hz[1:-1] == pytest.approx(18_100 + 200 * np.arange(1, 19), abs=10)


@pytest.mark.parametrize(
    ("resonance_hz", "sample_rate_hz", "delay_seconds"), [(19_430, 412.3, 1.4), (20_870, 199.1, 0.3)]
)
def test_resonance_is_found_and_tones_have_the_expected_aliases(
    run_cli, resonance_hz, sample_rate_hz, delay_seconds
):
    write_sweep_log(resonance_hz, sample_rate_hz, delay_seconds)
    _, stdout, _ = run_cli("resonance", "log.csv")
    assert float(re.search(r"Resonance +(\d+) Hz", stdout)[1]) == pytest.approx(resonance_hz, abs=3)
    tones_hz = np.array(re.findall(r"burstsharp tone ([\d.]+)", stdout), float)
    nyquist_hz = sample_rate_hz / 2
    assert np.abs(tones_hz - resonance_hz).max() < nyquist_hz
    aliases_hz = np.abs((tones_hz + nyquist_hz) % sample_rate_hz - nyquist_hz)
    assert aliases_hz == pytest.approx([2, 0.2], abs=0.03)
    assert "Resonance at" in "".join(ElementTree.parse("log-response.svg").getroot().itertext())


def test_unresponsive_gyroscope_yields_no_tone(run_cli):
    write_sweep_log(19_430, 100, amplitude=0)
    status, stdout, _ = run_cli("resonance", "log.csv")
    assert status == 0
    assert "none found" in stdout
    assert "burstsharp tone" not in stdout


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("tone", "either a frequency"),
        ("tone 19.6", "not a drive tone"),
        ("tone 19600 --level 2", "--level"),
        ("tone --sweep -o a.mp3", ".wav"),
        ("resonance missing.csv", "no such file"),
        ("resonance log.csv", "less than half of the 60 s sweep"),
        ("simulate a.png --night", "add --ois"),
        ("burst --gyro log.csv", "add --frame-times"),
        ("burst --gyro log.csv --frame-times times.csv", "no time for frame 0"),
        ("burst --keep 0", "--keep 0"),
        ("burst --exclude 6", "not among the frames"),
        ("burst --exclude 1-3", "not a frame index"),
        ("burst --exclude 0:6", "every frame"),
        ("burst --exclude 2 --reference 2", "the reference"),
    ],
)
def test_error_messages_name_the_cause(run_expecting_error, burst, command, expected_text):
    write_sweep_log(19_430, 100, sweep_seconds=3)
    Path("times.csv").write_text("frame,t\n" + "".join(f"{index + 1},{index / 30}\n" for index in range(6)))
    assert expected_text in run_expecting_error(*command.split())


def test_simulated_ois_burst_resolves_with_the_suggested_command(run_cli):
    Image.fromarray((255 * make_dead_leaves((96, 96))).astype(np.uint8)).save("a.png")
    _, simulate_stdout, _ = run_cli("simulate", "a.png", "--ois", "--format", "dng")
    suggested_arguments = shlex.split(simulate_stdout.splitlines()[-1])[2:]
    options = ["--method", "average", "--keep", "4", "--exclude", "5,9:11", "--report", "a.json"]
    status, stdout, _ = run_cli(*suggested_arguments, *options, "--report", "a.html")
    assert status == 0
    assert "4 of 16 used" in stdout
    assert "fits the image motion" in stdout
    report = json.loads(Path("a.json").read_text())
    assert report["gyro"]["used"]
    assert 0 < report["gyro"]["residual"] < 0.4
    excluded_indices = [i for i, frame in enumerate(report["frames"]) if "excluded" in frame["reason"]]
    assert excluded_indices == [5, 9, 10]
    assert "gyro.csv" in {Path(file["path"]).name for file in report["inputs"]}

    assert run_cli(*shlex.split(report["command"])[1:], "-o", "rerun.png").status == 0
    assert np.array_equal(Image.open("rerun.png"), Image.open(report["output"]["path"]))
