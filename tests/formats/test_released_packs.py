"""Packs that commit 13cb050 wrote still open completely, and are written back with the same keys."""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from burstsharp import super_resolve
from burstsharp.formats import open_burst
from burstsharp.formats.packs import write_pack

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "released"
PACK_PATHS = [FIXTURE_DIRECTORY / "color.burst", FIXTURE_DIRECTORY / "bayer_gyro.burst"]
parametrize_packs = pytest.mark.parametrize("path", PACK_PATHS, ids=lambda path: path.stem)


def read_manifest(path):
    with ZipFile(path) as archive:
        return json.loads(archive.read("burst.json"))


def test_color_pack_keeps_its_metadata():
    burst = open_burst(FIXTURE_DIRECTORY / "color.burst")
    metadata = burst.metadata
    assert (metadata.size, metadata.channels, metadata.dtype) == ((64, 48), 3, np.uint8)
    assert (metadata.rgb, metadata.linear, metadata.compressed, metadata.video) == (True, False, True, False)
    for frame in burst.read(range(4)):
        assert (frame.pixels.shape, frame.white, frame.cfa_pattern) == ((48, 64, 3), 255, None)
        assert frame.initial_homography.shape == (3, 3)


def test_bayer_pack_keeps_its_cfa_pattern_and_gyro_homographies():
    path = FIXTURE_DIRECTORY / "bayer_gyro.burst"
    burst = open_burst(path)
    assert burst.metadata.linear
    assert burst.metadata.tags["camera_from_xyz"].shape == (3, 3)
    for frame, entry in zip(burst.read(range(4)), read_manifest(path)["frames"], strict=True):
        assert frame.cfa_pattern.tolist() == [[0, 1], [1, 2]]
        assert frame.initial_homography.tolist() == entry["homography"]
        assert frame.gyro_homography.tolist() == entry["predicted"]
        assert frame.time == entry["time"]


@parametrize_packs
def test_rewriting_a_released_pack_preserves_every_key_and_value(path, tmp_path):
    expected = read_manifest(path)
    burst = open_burst(path)
    frames = list(burst.read(range(len(burst))))
    frames.insert(0, frames.pop(expected["reference"]))
    write_pack(tmp_path / "copy.burst", frames, burst.metadata, None, True)

    actual = read_manifest(tmp_path / "copy.burst")
    for actual_entry, expected_entry in zip(actual.pop("frames"), expected.pop("frames"), strict=True):
        assert {key: actual_entry[key] for key in expected_entry} == expected_entry
    assert {key: actual[key] for key in expected} == expected


@parametrize_packs
def test_released_pack_resolves_with_its_stored_reference(path):
    result = super_resolve(path, method="average", psf=0.4)
    assert result.reference == read_manifest(path)["reference"]
    assert [frame.used for frame in result.frames] == [True] * 4
    assert (result.image.shape, result.warnings) == ((96, 128, 3), ())
