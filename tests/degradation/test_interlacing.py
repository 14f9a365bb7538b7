"""Detection of fields that the files do not flag, and of flags that the frames contradict."""

from functools import cache

import numpy as np
import pytest
from degradation.decoding import read_frames
from formats.files import write_video
from scenes.synthetic import BurstSimulator, compute_psnr

from burstsharp import InputError, super_resolve
from burstsharp.degradation.fields import FieldLayout, split_fields, weave_fields
from burstsharp.findings import DegradationOptions
from burstsharp.pipeline.inputs import InputOptions, open_inputs

SIMULATOR = BurstSimulator((96, 80))
TOP_FIRST, BOTTOM_FIRST = FieldLayout(1, 0), FieldLayout(1, 1)


@cache
def make_scene():
    return SIMULATOR.make_scene(grey=True, margin=40)


def render_views(shifts_lr):
    return [SIMULATOR.render_view(make_scene(), 2 * dx, 2 * dy) for dx, dy in shifts_lr]


def render_pan(velocity=(0.8, 0.3), count=8):
    return render_views(np.outer(np.arange(count), velocity))


def render_frames(views):
    SIMULATOR.random = np.random.default_rng(0)
    return SIMULATOR.render_frames(views)


def interlace_views(views, first_parity=0):
    """Weave each two consecutive views into one frame."""
    frames = render_frames(views)
    for first, second in zip(frames[::2], frames[1::2], strict=True):
        first[1 - first_parity :: 2] = second[1 - first_parity :: 2]
    return frames[::2]


def write_clip(path, frames, parameters):
    rgb_frames = [np.dstack([frame] * 3) for frame in frames]
    return write_video(path / "clip.mp4", rgb_frames, options={"crf": "14", "x264-params": parameters})


def load_sampling(source, **options):
    """Return the adopted hypotheses, and the frames or fields of index 0."""
    loader = open_inputs(source, InputOptions(reference=0, degradation=DegradationOptions(**options))).loader
    return loader.conversion.sampling, list(loader.read([0]))


@pytest.mark.parametrize("velocity", [(0.8, 0.3), (0, 0.8), (-2.5, 0)])
@pytest.mark.parametrize("first_parity", [0, 1])
def test_fields_and_their_order_are_detected_in_stills(velocity, first_parity):
    frames = interlace_views(render_pan(velocity), first_parity)
    sampling, fields = load_sampling(frames)
    assert [finding.kind for finding in sampling.findings] == ["interlacing"]
    assert [(field.pitch, field.origin) for field in fields] == [
        ((1, 2), (0, first_parity)),
        ((1, 2), (0, 1 - first_parity)),
    ]
    assert np.array_equal(fields[0].pixels[..., 0], frames[0][first_parity::2])


def test_rotated_frames_have_fields_of_columns():
    assert load_sampling([frame.T for frame in interlace_views(render_pan())])[0].field_layout == FieldLayout(
        0, 0
    )


def test_offset_of_a_bidirectional_scan_is_detected_on_a_tripod():
    sampling, _ = load_sampling(interlace_views(render_views([(0, 0), (0.3, 0)] * 4)))
    assert "alternate rows are displaced" in sampling.findings[0].description


def test_fast_subject_on_a_still_background_reveals_the_fields():
    views = render_views([(0, 0)] * 8)
    for index, view in enumerate(views):
        view[20:148, 8 * index : 128 + 8 * index] = make_scene()[:128, :128]
    assert load_sampling(interlace_views(views))[0].field_layout == TOP_FIRST


@pytest.mark.parametrize("frequency", [(0, 0), (0, 0.5), (0.06, 0.47), (0.2, 0.44)])
def test_progressive_frames_with_fine_stripes_have_no_fields(frequency):
    y, x = np.indices((80, 96))
    frames = [
        np.uint8(frame / 2 + 60 + 50 * np.cos(2 * np.pi * (frequency[0] * x + frequency[1] * y) + index))
        for index, frame in enumerate(render_frames(render_pan(count=4)))
    ]
    assert not load_sampling(frames)[0].findings


def test_correct_flag_is_no_finding_and_a_wrong_order_is_reversed(tmp_path):
    sampling, fields = load_sampling(write_clip(tmp_path, interlace_views(render_pan(), 1), "bff=1"))
    assert (sampling.findings, FieldLayout.from_fields(*fields)) == ((), BOTTOM_FIRST)
    sampling, fields = load_sampling(write_clip(tmp_path, interlace_views(render_pan(), 1), "tff=1"))
    assert (sampling.findings[0].override, FieldLayout.from_fields(*fields)) == (
        "--interlace tff",
        BOTTOM_FIRST,
    )
    assert [field.time for field in fields] == pytest.approx([0, 1 / 50])


def test_progressive_frames_are_woven_despite_their_flag(tmp_path):
    path = write_clip(tmp_path, render_frames(render_pan((1.6, 0.6), 4)), "tff=1")
    sampling, (frame,) = load_sampling(path)
    assert "progressive" in sampling.findings[0].description
    assert (frame.pixels.shape, frame.pitch, frame.origin) == ((80, 96, 1), (1, 1), (0, 0))
    assert len(load_sampling(path, interlace="tff")[1]) == 2


def test_option_forces_or_forbids_fields(tmp_path):
    combed = interlace_views(render_pan())
    assert not load_sampling(combed, interlace="off")[0].findings
    assert len(load_sampling(write_clip(tmp_path, combed, "tff=1"), interlace="off")[1]) == 1
    assert load_sampling([np.zeros((9, 8), np.uint8)], interlace="bff")[0].field_layout == BOTTOM_FIRST
    with pytest.raises(InputError, match="--interlace tff"):
        load_sampling(combed, interlace="tff", cfa="rggb")


@pytest.mark.parametrize("layout", [TOP_FIRST, BOTTOM_FIRST, FieldLayout(0, 1)])
def test_weaving_inverts_splitting(layout):
    pixels = np.random.default_rng(0).random((9, 11))
    pixels[3, 4] = np.nan
    (frame,) = read_frames([pixels])
    woven = weave_fields(split_fields(frame, layout, 0.02))
    assert np.array_equal(woven.pixels, frame.pixels)
    assert np.array_equal(woven.valid, frame.valid)
    assert np.array_equal(woven.to_display, frame.to_display)


def test_solving_the_fields_removes_the_combing():
    views = render_pan((1.7, 0.3))
    fields, whole = (
        super_resolve(interlace_views(views), reference=0, method="draft", interlace=option).image
        for option in ("auto", "off")
    )
    assert compute_psnr(fields, views[0]) > compute_psnr(whole, views[0]) + 3
