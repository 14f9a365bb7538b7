"""Packs store frames losslessly, and resolve to the same image as the original files."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import BurstSimulator, compute_psnr_gain

import burstsharp
from burstsharp import InputError, super_resolve
from burstsharp.cli import main
from burstsharp.formats import open_burst
from burstsharp.simulation.recording import write_video


def write_burst(variant, directory):
    """Write a video, or simulate a burst with the options `variant`; return (source, gyro keywords)."""
    if variant == "video":
        simulator = BurstSimulator((48, 40), count=8)
        write_video(
            directory / "clip.mp4",
            simulator.render_frames(simulator.render_views(simulator.make_scene())),
            18,
        )
        return directory / "clip.mp4", {}
    Image.fromarray(np.uint8(255 * BurstSimulator((96, 96)).make_scene())).save(directory / "scene.png")
    main(
        [
            "simulate",
            str(directory / "scene.png"),
            "-o",
            str(directory / "burst"),
            "--quiet",
            *variant.split(),
        ]
    )
    gyro_options = {name: next(directory.rglob(f"{name}.csv"), None) for name in ("gyro", "frame_times")}
    return directory / "burst", gyro_options if "--ois" in variant else {}


@pytest.mark.parametrize("variant", ["video", "--format jpeg", "--format dng --ois"])
def test_pack_resolves_to_the_same_image_as_its_source(variant, tmp_path):
    source, gyro_options = write_burst(variant, tmp_path)
    existing_paths = sorted(tmp_path.rglob("*"))
    summary = burstsharp.pack(source, tmp_path / "a.burst", **gyro_options)
    assert sorted(tmp_path.rglob("*")) == sorted([*existing_paths, tmp_path / "a.burst"])
    expected = super_resolve(source, method="m3cam", **gyro_options)
    actual = super_resolve(tmp_path / "a.burst", method="m3cam")
    assert set(summary.frames) == {frame.name for frame in expected.frames if frame.used}
    assert len(actual.frames) == 4
    np.testing.assert_allclose(actual.image, expected.image, atol=1e-5)
    suffix = ".dng" if "dng" in variant else ".jpg"
    for name, result in {"actual": actual, "expected": expected}.items():
        result.save(tmp_path / f"{name}{suffix}")
    actual_metadata, expected_metadata = (
        open_burst(tmp_path / f"{name}{suffix}").metadata for name in ("actual", "expected")
    )
    assert repr(actual_metadata) == repr(expected_metadata)
    with zipfile.ZipFile(tmp_path / "a.burst") as archive:
        assert ("gyro.csv" in archive.namelist()) == bool(gyro_options)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_pixels_are_stored_unchanged(dtype, channels, tmp_path):
    simulator = BurstSimulator((32, 24), count=3)
    frames = np.array(simulator.render_frames(simulator.render_views(simulator.make_scene())))[
        ..., np.arange(channels) % 3
    ].astype(dtype)
    if dtype == "float32":
        frames[1, 3, 4] = np.nan
    burstsharp.pack(list(frames), tmp_path / "a.burst")
    frame_iterators = (open_burst(source).read(range(3)) for source in (tmp_path / "a.burst", list(frames)))
    for actual, expected in zip(*frame_iterators, strict=True):
        np.testing.assert_array_equal(actual.pixels, expected.pixels, strict=True)
        np.testing.assert_array_equal(actual.get_values(), expected.get_values())
        np.testing.assert_array_equal(actual.valid, expected.valid)


@pytest.mark.parametrize("keep_location", [False, True])
def test_observatory_location_is_stored_only_with_keep_location(keep_location, tmp_path):
    fits = pytest.importorskip("astropy.io.fits")
    fits.writeto(tmp_path / "a.fits", np.eye(16), fits.Header({"SITELAT": 51.5, "OBJECT": "M13"}))
    burstsharp.pack(tmp_path / "a.fits", tmp_path / "a.burst", keep_location=keep_location)
    cards = open_burst(tmp_path / "a.burst").metadata.tags["fits"]
    assert (cards["OBJECT"], "SITELAT" in cards) == ("M13", keep_location)


def write_minimal_pack(path, frames, /, **overrides):
    """Write a version 1 pack of RGB `frames` without our writer, with `overrides` applied to its manifest."""
    manifest = {"format": "burstsharp pack", "version": 1, "size": [48, 40], "channels": 3, "dtype": "uint8"}
    manifest |= {
        "rgb": True,
        "frames": [{"file": f"{index}.png", "white": 255} for index in range(len(frames))],
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("burst.json", json.dumps(manifest | overrides))
        for frame_index, frame in enumerate(frames):
            Image.fromarray(frame).convert("RGBA").save(file := io.BytesIO(), "PNG")
            archive.writestr(f"{frame_index}.png", file.getvalue())
    return path


def test_pack_from_an_independent_writer_opens(tmp_path):
    simulator = BurstSimulator((48, 40), count=4)
    views = simulator.render_views(simulator.make_scene())
    result = super_resolve(
        write_minimal_pack(tmp_path / "a.zip", simulator.render_frames(views), reference=2)
    )
    assert result.reference == 2
    assert compute_psnr_gain(result, views[2]) > 2


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"version": 2}, "upgrade burstsharp"),
        ({"size": [10**6, 10**6]}, "over the limit"),
        ({"size": [20, 20]}, "does not agree"),
        ({"reference": 5}, "reference is not among"),
        ({"frames": [{"file": "../0.png", "white": 255}]}, "damaged"),
    ],
)
def test_invalid_pack_is_rejected(overrides, expected_message, tmp_path):
    with pytest.raises(InputError, match=expected_message):
        super_resolve(
            write_minimal_pack(tmp_path / "a.burst", [np.zeros((40, 48, 3), np.uint8)], **overrides)
        )


def test_pack_command_derives_the_name_and_replaces_no_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source, _ = write_burst("video", tmp_path)
    main(["pack", str(source)])
    assert len(open_burst("clip.burst")) == 4
    for arguments, expected_message in [
        ([], "already exists"),
        (["-o", "clip.mp4", "--force"], "ends in .burst"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            main(["pack", str(source), *arguments])
        assert expected_message in capsys.readouterr().err
