"""Where the reference is outvoted, and where it stands alone."""

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import BurstSimulator, composite, compute_psnr

from burstsharp import InputError, pack, super_resolve
from burstsharp.formats import open_burst


def compute_opacity(image, without, with_feature):
    """The least-squares fraction of (with_feature - without) that `image` shows."""
    feature = with_feature - without
    return float(np.sum((image - without) * feature) / np.sum(feature**2))


@pytest.mark.parametrize("method", ["learned", "joint"])
def test_correlated_noise_does_not_reject_frames(tmp_path, method):
    simulator, rng = BurstSimulator(size=(96, 96), count=8, noise=0.002), np.random.default_rng(1)
    views = simulator.render_views(simulator.make_scene())
    for index, frame in enumerate(simulator.render_frames(views)):
        blotches = cv2.GaussianBlur(rng.normal(0, 25, frame.shape), (0, 0), 1.2)
        Image.fromarray(np.uint8((frame + blotches).clip(0, 255))).save(tmp_path / f"{index}.jpg", quality=90)
    merged, vetoed = (
        super_resolve(tmp_path, method=method, reference=0, merge=merge) for merge in ("auto", "reference")
    )
    assert merged.coverage.mean() > 6.5 > vetoed.coverage.mean()
    assert compute_psnr(merged.image, views[0]) > compute_psnr(vetoed.image, views[0]) + 0.2


def test_badly_coded_reference_is_outvoted(tmp_path):
    simulator = BurstSimulator(count=12)
    views = simulator.render_views(simulator.make_scene(grey=True))
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        options = {"x264-params": "crf=18:keyint=1:zones=5,5,crf=33", "threads": "1"}
        stream = container.add_stream("libx264", 25, options, width=64, height=64)
        for frame in simulator.render_frames(views):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    damaged, intact = (super_resolve(tmp_path / "clip.mp4", reference=index) for index in (5, 6))
    assert compute_psnr(damaged.before, simulator.downsample_view(views[5])) < 24
    assert compute_psnr(damaged.image, views[5]) > compute_psnr(intact.image, views[6]) - 3


@pytest.mark.parametrize("changed_count", [11, 4])
def test_changed_segment_is_shown_from_the_reference(resolve, changed_count):
    simulator = BurstSimulator(count=12)
    unlit = simulator.make_scene(grey=True)
    unlit[70:106, 60:116] = 0.75
    for left in (72, 86, 100):
        cv2.rectangle(unlit, (left, 82), (left + 6, 94), 0.4, 1)
    lit = cv2.line(unlit.copy(), (87, 88), (91, 88), 0.3, 2)
    scenes = [unlit] * (12 - changed_count) + [lit] * changed_count
    views = [
        simulator.render_view(scene, *shift) for scene, shift in zip(scenes, simulator.shifts, strict=True)
    ]
    result = resolve(simulator.render_frames(views))
    assert abs(compute_opacity(result.image, views[0], simulator.render_view(lit, 0, 0))) < 0.15
    assert result.coverage[32, 32] < 12.5 - changed_count + 1
    assert np.median(result.coverage) > 10.5


@pytest.mark.parametrize(("merge", "is_removed"), [("auto", True), ("reference", False)])
def test_spike_in_the_reference_is_outvoted(resolve, merge, is_removed):
    simulator = BurstSimulator(count=10, noise=0.004)
    scene = simulator.make_scene(grey=True)
    scene[70:106, 70:106] = 0.2
    frames = simulator.render_frames(simulator.render_views(scene))
    frames[0][32, 32] += 120
    excess = resolve(frames, merge=merge).image[60:70, 60:70].max() - 0.2
    assert excess < 0.02 if is_removed else excess > 0.2


@pytest.mark.parametrize("is_transposed", [False, True])
def test_flicker_bands_are_divided_out(is_transposed):
    simulator, rng = BurstSimulator(count=10), np.random.default_rng(2)
    views = simulator.render_views(simulator.make_scene())
    rows = np.arange(128, dtype=np.float32)[:, None, None]
    phases = rng.permutation(10) / 10
    frames = simulator.render_frames(
        [
            view * (1 + 0.12 * np.sin(2 * np.pi * (rows / 50 + phase)))
            for view, phase in zip(views, phases, strict=True)
        ]
    )
    steady = super_resolve(simulator.render_frames(views), reference=0).image
    if is_transposed:
        image = super_resolve([frame.swapaxes(0, 1) for frame in frames], reference=0).image.swapaxes(0, 1)
    else:
        image = super_resolve(frames, reference=0).image
    # The reference's own bands have an RMS depth of 0.085. About 0.012 is in the mean light of these frames.
    assert (image.mean((1, 2)) / views[0].mean((1, 2)))[8:-8].std() < 0.02
    assert compute_psnr(image, views[0]) > compute_psnr(steady, views[0]) - 1.5


@pytest.mark.parametrize("method", ["learned", "joint", "average"])
def test_consensus_removes_a_passer_by(method):
    simulator = BurstSimulator(count=10)
    backgrounds = simulator.render_views(simulator.make_scene())
    views = [
        composite(
            background,
            np.float32([0.9, 0.2, 0.1]),
            9 - np.hypot(simulator.x - 20 - 10 * index, simulator.y - 64),
        )
        for index, background in enumerate(backgrounds)
    ]
    frames = simulator.render_frames(views)
    shown, removed = (
        super_resolve(frames, method=method, reference=4, merge=merge) for merge in ("auto", "consensus")
    )
    assert compute_opacity(shown.image, backgrounds[4], views[4]) > 0.8
    assert compute_opacity(removed.image, backgrounds[4], views[4]) < 0.05
    path = np.s_[52:76, 8:-8]
    clear = super_resolve(simulator.render_frames(backgrounds), method=method, reference=4).image
    assert compute_psnr(removed.image, backgrounds[4], path) > compute_psnr(clear, backgrounds[4], path) - 2


def test_unknown_merge_mode_is_rejected():
    with pytest.raises(InputError, match="auto, reference"):
        super_resolve(np.zeros((2, 32, 32)), merge="median")


def test_offsets_on_a_brightness_gradient_are_not_flicker_bands():
    simulator = BurstSimulator(count=8, noise=0.003)
    scene = simulator.make_scene(grey=True)
    views = simulator.render_views(scene * np.linspace(0.1, 1, len(scene), dtype=np.float32)[:, None])
    offsets = [0, 0.08, 0.04, 0.1, 0.05, 0.03, 0.12, 0.02]
    frames = simulator.render_frames([view + offset for view, offset in zip(views, offsets, strict=True)])
    row_biases = (super_resolve(frames, reference=0).image - views[0])[8:-8, 8:-8].mean(1)
    assert np.abs(row_biases).max() < 0.006


def test_pack_keeps_the_coding_parameters(tmp_path):
    simulator = BurstSimulator(count=8)
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "24", "threads": "1"}, width=64, height=64)
        for frame in simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True))):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    pack(tmp_path / "clip.mp4", tmp_path / "clip.burst", keep=8, reference=0)
    original, packed = (
        [(frame.quantizer_step, frame.picture_type) for frame in burst.read(range(len(burst)))]
        for burst in (open_burst(tmp_path / "clip.mp4"), open_burst(tmp_path / "clip.burst"))
    )
    assert len(packed) > 4 and set(packed) <= set(original)
    assert packed[0][0] > 0 and packed[0][1] == "I"
