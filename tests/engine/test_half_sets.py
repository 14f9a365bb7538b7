"""The partition of the frames into two halves."""

from types import SimpleNamespace

import numpy as np
import pytest

from burstsharp.estimation.half_sets import split_frames
from burstsharp.frames import Frame
from burstsharp.geometry import Box, make_translation
from burstsharp.registration.registered_frame import RegisteredFrame


def build_model(frame_indices, picture_types=None, shifts=None):
    """Return the two attributes of a model that `split_frames` reads. Shifts are random by default."""
    shifts = np.random.default_rng(0).random((len(frame_indices), 2)) if shifts is None else shifts
    frames = [
        RegisteredFrame(
            Frame("", index, np.zeros((8, 8, 1)), picture_type=picture_types and picture_types[index]),
            make_translation(*shift),
        )
        for index, shift in zip(frame_indices, shifts, strict=True)
    ]
    return SimpleNamespace(frames=frames, region=Box(0, 0, 8, 8))


def test_each_half_gets_every_phase_of_a_repeated_pattern():
    shifts = np.repeat([[0, 0], [0.5, 0], [0, 0.5], [0.5, 0.5]], 2, 0)
    first, second, _ = split_frames(build_model(range(8), shifts=shifts))
    assert 0 in first
    assert {index // 2 for index in first} == {index // 2 for index in second} == {0, 1, 2, 3}


@pytest.mark.parametrize(("picture_types", "shares_errors"), [("IPBPIPBP", False), ("IPBPBPBP", True)])
def test_group_of_pictures_is_divided_only_if_it_holds_most_frames(picture_types, shares_errors):
    model = build_model([5, 0, 1, 2, 3, 4, 6, 7], picture_types)
    assert split_frames(model) == ({0, 5, 6, 7}, {1, 2, 3, 4}, shares_errors)


def test_fields_of_one_frame_stay_together():
    first, second, _ = split_frames(build_model(np.repeat(range(6), 2)))
    assert len(first) == len(second) == 6
    assert {index // 2 for index in first}.isdisjoint(index // 2 for index in second)


def test_long_sequence_is_bisected_in_time_at_half_of_its_weight():
    frame_weights = np.repeat([1.0, 0.0], 20)
    assert split_frames(build_model(range(40)), frame_weights).first == set(range(10))


def test_single_frame_has_an_empty_second_half():
    assert split_frames(build_model([3, 3])) == ({0, 1}, set(), False)
