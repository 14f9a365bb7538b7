"""End-to-end comparisons of `--device cuda` with the CPU. Without a GPU, torch's CPU device replaces it."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest
from formats.files import RGGB, WHITE_BALANCE_GAINS, X_TRANS, make_mosaic, write_dng
from PIL import Image
from scenes.synthetic import BurstSimulator, composite, compute_psnr, compute_psnr_gain, make_dead_leaves

from burstsharp import InputError, Zoom, parallel, super_resolve
from burstsharp.pipeline import config, reconstruction, tile_outputs
from burstsharp.pipeline.tiling import TilingConfig
from burstsharp.simulation import simulate_burst

torch = pytest.importorskip("torch")
from burstsharp.backends import gpu  # noqa: E402
from burstsharp.backends.device_array import DeviceArray  # noqa: E402

DEVICE_NAMES = ("cpu", "cuda")
BLACK_LEVEL, WHITE_LEVEL = 64, 4095


class EmulatedGpu(gpu.Gpu):
    """Runs on torch's CPU device, where a tensor created without a device fails as it would with CUDA."""

    def __init__(self):
        super().__init__(torch.device("cpu"), memory_bytes=8e9)

    @contextmanager
    def activate(self):
        # torch's default device is thread-local, so all tiles must be solved on this thread.
        with super().activate(), torch.device("meta"), parallel.use_thread_pool(1):
            yield


@pytest.fixture
def host_transfer_sizes(monkeypatch):
    """Provide a device, and return the list of the element counts of all device-to-host copies."""
    sizes, copy_to_host, extract_images = [], DeviceArray.__array__, reconstruction.extract_images

    def record_copy(self, *arguments, **options):
        sizes.append(self.size)
        return copy_to_host(self, *arguments, **options)

    def check_tile_device(model, tile, *arguments, **options):
        assert all(type(samples.robust_weight) is type(tile.estimate) for samples in tile.frame_samples)
        return extract_images(model, tile, *arguments, **options)

    monkeypatch.setattr(DeviceArray, "__array__", record_copy)
    monkeypatch.setattr(reconstruction, "extract_images", check_tile_device)
    if not torch.cuda.is_available():
        monkeypatch.setattr(gpu, "open_first_gpu", EmulatedGpu)
    return sizes


def write_raw_burst(directory, simulator, views, pattern):
    """Write each view as a 12-bit DNG mosaic with shot and read noise."""
    rng = np.random.default_rng(0)
    for frame_index, view in enumerate(views):
        signal = np.maximum(make_mosaic(simulator.downsample_view(view.astype(np.float32)), pattern), 0)
        noisy = rng.normal(signal, np.sqrt(2e-4 * signal + 1e-6))
        counts = np.rint(BLACK_LEVEL + (WHITE_LEVEL - BLACK_LEVEL) * noisy).clip(0, WHITE_LEVEL)
        write_dng(
            directory / f"{frame_index}.dng", counts.astype(np.uint16), pattern, BLACK_LEVEL, WHITE_LEVEL
        )
    return directory


def convert_gray_to_camera_rgb(gray):
    return (gray[..., None] / WHITE_BALANCE_GAINS).astype(np.float32)


# Each of the following returns a source for `super_resolve`, and the ground truth of its first frame.


def make_moving_disk_burst(directory):
    simulator = BurstSimulator((80, 56), count=5)
    disk_texture, views = simulator.make_scene(1, margin=60), simulator.render_views(simulator.make_scene())
    for frame_index, (dx, dy) in enumerate(simulator.shifts - np.arange(5)[:, None] * (5.3, 0.7)):
        disk_mask = 28 - np.hypot(simulator.x + dx - 60, simulator.y + dy - 56)
        views[frame_index] = composite(
            views[frame_index], simulator.render_view(disk_texture, dx, dy), disk_mask
        )
    return simulator.render_frames(views), views[0]


def make_nonrigid_jpeg_burst(directory):
    simulator = BurstSimulator((72, 56), count=5)
    scene = 1.3 * simulator.make_scene()
    views = [
        simulator.render_view(scene, dx + (frame_index > 0) * np.sin(simulator.y / 20 + frame_index), dy)
        for frame_index, (dx, dy) in enumerate(simulator.shifts)
    ]
    for frame_index, frame in enumerate(simulator.render_frames(views)):
        Image.fromarray(frame).save(directory / f"{frame_index}.jpg", quality=92)
    return directory, views[0]


def make_alternating_gamma_burst(directory):
    simulator = BurstSimulator((56, 56), count=5)
    views = simulator.render_views(simulator.make_scene())
    tone_mapped = [view.clip(0) ** (1 + 0.7 * (frame_index % 2)) for frame_index, view in enumerate(views)]
    return simulator.render_frames(tone_mapped), views[0]


def make_two_band_burst(directory):
    simulator = BurstSimulator((48, 48), count=5)
    views = simulator.render_views(np.dstack([simulator.make_scene(seed, grey=True) for seed in range(2)]))
    return simulator.render_frames(views), views[0]


def make_saturated_x_trans_burst(directory):
    simulator = BurstSimulator((60, 60), count=5)
    views = simulator.render_views(convert_gray_to_camera_rgb(2.2 * simulator.make_scene(grey=True) ** 2))
    return write_raw_burst(directory, simulator, views, X_TRANS), views[0]


def make_chromatic_aberration_burst(directory):
    simulator = BurstSimulator((96, 96), count=4)
    scene = simulator.make_scene(grey=True) ** 2
    views = [
        np.dstack([simulator.render_rotated_view(scene, 0, zoom, shift) for zoom in (1.012, 1, 0.99)])
        / WHITE_BALANCE_GAINS
        for shift in simulator.shifts
    ]
    ground_truth = convert_gray_to_camera_rgb(simulator.render_view(scene, 0, 0))
    return write_raw_burst(directory, simulator, views, RGGB), ground_truth


@pytest.mark.parametrize(
    ("make_burst", "options"),
    [
        pytest.param(make_moving_disk_burst, {}, id="moving-disk"),
        pytest.param(make_nonrigid_jpeg_burst, {}, id="nonrigid-jpeg"),
        pytest.param(make_nonrigid_jpeg_burst, {"method": "thorough"}, id="nonrigid-jpeg-thorough"),
        pytest.param(make_alternating_gamma_burst, {"mask": np.eye(56)}, id="tone-curve-mask"),
        pytest.param(make_two_band_burst, {"psf": 0.28}, id="two-bands-narrow-psf"),
        pytest.param(make_saturated_x_trans_burst, {}, id="saturated-x-trans"),
        pytest.param(make_chromatic_aberration_burst, {"method": "draft"}, id="chromatic-aberration-draft"),
    ],
)
def test_device_tile_matches_cpu_tile(make_burst, options, tmp_path, host_transfer_sizes):
    source, ground_truth = make_burst(tmp_path)
    box = 0, 0, ground_truth.shape[1] // 2, ground_truth.shape[0] // 2
    cpu_image, device_image = (
        Zoom(source, reference=0, device=name, **options)(box) for name in DEVICE_NAMES
    )
    assert host_transfer_sizes
    assert abs(compute_psnr(device_image, ground_truth) - compute_psnr(cpu_image, ground_truth)) < 0.01
    assert compute_psnr(device_image, cpu_image) > 60


def test_untiled_run_transfers_calibration_tile_to_device(tmp_path, host_transfer_sizes):
    source, _ = make_saturated_x_trans_burst(tmp_path)
    cpu_result, device_result = (super_resolve(source, reference=0, device=name) for name in DEVICE_NAMES)
    assert host_transfer_sizes
    assert compute_psnr(device_result.image, cpu_result.image) > 60
    np.testing.assert_allclose(device_result.coverage, cpu_result.coverage, atol=0.01)


def test_tiled_run_copies_only_the_output_and_small_planes_to_host(host_transfer_sizes, monkeypatch):
    tiling = TilingConfig(
        max_untiled_samples=0, max_full_profile_pixels=0, max_tile_side=100, max_device_tile_side=150
    )
    monkeypatch.setattr(config, "DEFAULT_TILING", tiling)
    simulator = BurstSimulator((120, 100), count=6)
    views = simulator.render_views(simulator.make_scene())
    frames = simulator.render_frames(views)
    cpu_result, device_result = (super_resolve(frames, reference=0, device=name) for name in DEVICE_NAMES)
    assert abs(compute_psnr_gain(device_result, views[0]) - compute_psnr_gain(cpu_result, views[0])) < 0.05
    assert device_result.resolution_gain == pytest.approx(cpu_result.resolution_gain, rel=0.1)

    # The patches have a fixed maximum size, which is negligible only beside a large output.
    monkeypatch.setattr(tile_outputs, "build_patch_equations", lambda *_: None)
    host_transfer_sizes.clear()
    super_resolve(frames, reference=0, device="cuda")
    renderable_size = sum(host_transfer_sizes)
    host_transfer_sizes.clear()
    super_resolve(frames, reference=0, device="cuda", renderable=False)
    # A renderable result also holds the residual image.
    assert 1 <= (renderable_size - sum(host_transfer_sizes)) / device_result.image.size < 1.5
    # The test for scene changes runs on the host. It reads two planes at the input's resolution for each
    # frame and two more, from tiles whose halos add about half to the area.
    change_test_size = 1.6 * 2 * (len(frames) + 1) * frames[0][..., 0].size
    assert (
        device_result.image.size
        < sum(host_transfer_sizes)
        < 1.5 * device_result.image.size + change_test_size
    )


def test_cpu_only_method_is_rejected():
    with pytest.raises(InputError, match="joint method runs on the CPU only"):
        super_resolve(np.zeros((2, 16, 16)), method="joint", device="cuda")


def test_missing_cuda_device_is_reported(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no CUDA device"):
        super_resolve(np.zeros((2, 16, 16)), device="cuda")


def test_missing_torch_is_reported(monkeypatch):
    monkeypatch.delitem(sys.modules, gpu.__name__)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"needs torch.*burstsharp\[gpu\]"):
        super_resolve(np.zeros((2, 16, 16)), device="cuda")


def test_out_of_memory_is_reported():
    with pytest.raises(InputError, match=r"out of memory.*--device cpu"), EmulatedGpu().activate():
        raise torch.OutOfMemoryError


def test_rectified_tiles_and_their_residual_match_the_cpu(host_transfer_sizes):
    frames = simulate_burst(make_dead_leaves((96, 80)), frames=4).quantize_frames()
    settings = {
        "rectify": "8,6,40,10,38,30,9,34",
        "denoise": 0,
        "psf": 0.4,
        "motion": "local",
        "reference": 0,
    }
    images = [
        super_resolve(frames, device=name, extras=["aligned"], **settings).image for name in DEVICE_NAMES
    ]
    assert compute_psnr(*images) > 50
