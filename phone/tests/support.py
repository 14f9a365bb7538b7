"""Generation of the browser tests' input files, and scoring of the app's output.

Usage: support.py COMMAND DATA_DIRECTORY [ARGUMENT...]. The command's result is printed as JSON.
"""

import json
import sys
import zipfile
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from burstsharp.mobile.graphs import REGION_SIDE_LR, SCALE
from burstsharp.mobile.pipeline import PhoneShot
from burstsharp.simulation import Phone, draw_chart, simulate_burst, simulate_ois_burst

SCENE_SIZE_HR = (1024, 768)
DISK_COLOR, DISK_RADIUS_LR = (60, 110, 190), 12


def generate_test_data(directory):
    """Write a handheld 256x192 burst as camera video, clip and photos, plus blurred and invalid files."""
    directory.mkdir(parents=True, exist_ok=True)
    unstabilized_phone = Phone(swing=0, follow=1e-3, shake=1.5, exposure=1 / 2000, readout=0)
    burst = simulate_ois_burst(draw_chart(SCENE_SIZE_HR), unstabilized_phone, frames=20, scale=SCALE).burst
    frames = burst.quantize_frames()
    np.savez(
        directory / "ground_truth.npz", frames=frames, truth=burst.truth, homographies=burst.homographies
    )
    write_video(directory / "camera.y4m", frames, "wrapped_avframe")
    write_video(directory / "clip.mp4", 2 * frames, "libx264")
    for frame_index, frame in enumerate(frames[:6]):
        Image.fromarray(frame).save(directory / f"photo{frame_index}.jpg", quality=95)
        shaken_frame = cv2.blur(frame, (6, 1)) if frame_index < 3 else frame
        Image.fromarray(shaken_frame).save(directory / f"shaken{frame_index}.png")
    Image.fromarray(frames[0][:90, :120]).save(directory / "<b>small.png")
    (directory / "corrupt.jpg").write_text("not an image")
    (directory / "corrupt.mp4").write_text("not a video")
    write_counter_videos(directory, frames)
    write_merge_photos(directory)


def write_merge_photos(directory):
    """Write two bursts of a gray 112x112 chart: a handheld one that a blue disk crosses, and a static one."""
    chart = draw_chart((SCALE * REGION_SIDE_LR,) * 2).mean(2, keepdims=True).repeat(3, 2)
    for frame_index, frame in enumerate(simulate_burst(chart, frames=8, scale=SCALE).quantize_frames()):
        cv2.circle(frame, (14 + 12 * frame_index, 56), DISK_RADIUS_LR, DISK_COLOR, cv2.FILLED)
        Image.fromarray(frame).save(directory / f"disk{frame_index}.png")
    tripod_burst = simulate_burst(chart, frames=4, scale=SCALE, shake=0, noise=0.02)
    for frame_index, frame in enumerate(tripod_burst.quantize_frames()):
        Image.fromarray(frame).save(directory / f"tripod{frame_index}.png")


def write_counter_videos(directory, frames):
    """Write 60 frames of 128x112, in which frame i has a white bar of 2 * i pixels on black, at the top left.

    The MP4's index precedes its frames, so a truncated copy still opens. The WebM states no duration.
    """
    counter_frames = np.stack(3 * frames)[:, :112, :128].copy()
    for frame_index, frame in enumerate(counter_frames):
        frame[:8] = 0
        frame[:8, : 2 * frame_index] = 255
    write_video(directory / "counter.mp4", counter_frames, "libx264", {"movflags": "faststart"})
    write_video(directory / "counter.webm", counter_frames, "libvpx", {"live": "1"})


def tile_camera_video(directory, width, height):
    """Rewrite the camera video at `width` x `height`, by tiling each frame."""
    frames = np.load(directory / "ground_truth.npz")["frames"]
    padding = [(0, int(height) - frames.shape[1]), (0, int(width) - frames.shape[2]), (0, 0)]
    tiled_frames = (np.pad(frame, padding, "wrap") for frame in frames)
    write_video(directory / "camera.y4m", tiled_frames, "wrapped_avframe")


def score_saved_region(directory, saved_path, *frame_paths):
    """Compute PSNRs in dB of a region that the app saved as NAME-LEFT-TOP.png from these frames."""
    frames, ground_truth = [read_rgb(path) for path in frame_paths], np.load(directory / "ground_truth.npz")
    left, top = map(int, Path(saved_path).stem.split("-")[-2:])
    python_region = PhoneShot(frames).tap(left + REGION_SIDE_LR // 2, top + REGION_SIDE_LR // 2)
    reference = frames[python_region.frames[0]]
    crop = np.s_[SCALE * top : SCALE * (top + REGION_SIDE_LR), SCALE * left : SCALE * (left + REGION_SIDE_LR)]
    # The camera video loops, so any simulated frame may have become the reference.
    source_index = np.argmax([compute_psnr(f[..., 1], reference[..., 1]) for f in ground_truth["frames"]])
    lr_to_hr = np.array([[SCALE, 0, (SCALE - 1) / 2], [0, SCALE, (SCALE - 1) / 2], [0, 0, 1]])
    homography_hr = lr_to_hr @ ground_truth["homographies"][source_index] @ np.linalg.inv(lr_to_hr)
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    warped_truth = cv2.warpPerspective(ground_truth["truth"], homography_hr, SCENE_SIZE_HR, flags=flags)
    expected = 255 * warped_truth.clip(0, 1)[crop]
    bicubic = cv2.resize(reference, None, fx=SCALE, fy=SCALE, interpolation=cv2.INTER_CUBIC)[crop]
    actual = read_rgb(saved_path)
    return {
        "appVersusPython": compute_psnr(actual, python_region.after),
        "appVersusTruth": compute_psnr(actual, expected),
        "bicubicVersusTruth": compute_psnr(bicubic, expected),
    }


def measure_disk(_, saved_path):
    """Measure the blue disk's opaque area in disks, and its highest opacity over 4 input pixels from that."""
    image = cv2.blur(read_rgb(saved_path).astype(np.float32), (SCALE, SCALE))
    opacity = (image[..., 2] - image[..., 0]) / (DISK_COLOR[2] - DISK_COLOR[0])
    is_opaque = opacity > 0.5
    distances = cv2.distanceTransform(np.uint8(~is_opaque), cv2.DIST_L2, 5)
    return {
        "opaqueArea": is_opaque.sum() / (np.pi * (SCALE * DISK_RADIUS_LR) ** 2),
        "maxGhostOpacity": float(opacity[distances > 4 * SCALE].max()),
    }


def resolve_center_rows(_, *pack_paths):
    """Resolve each pack's center in Python, and return the RGBA values of row 224 of each result."""
    rows = []
    for pack_path in pack_paths:
        with zipfile.ZipFile(pack_path) as pack:
            manifest = json.loads(pack.read("burst.json"))
            frames = [read_rgb(pack.open(entry["file"])) for entry in manifest["frames"]]
        width, height = manifest["size"]
        region = PhoneShot(frames, reference=manifest["reference"]).tap(width // 2, height // 2)
        rows.append(np.pad(region.after[224], [(0, 0), (0, 1)], constant_values=255).ravel().tolist())
    return rows


def write_video(path, frames, codec, container_options=None):
    """Encode uint8 RGB `frames` as 4:2:0 video at 30 frames per second."""
    with av.open(path, "w", container_options=container_options) as container:
        stream = container.add_stream(codec, 30, pix_fmt="yuv420p")
        for frame_index, frame in enumerate(frames):
            if frame_index == 0:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def read_rgb(path):
    return np.array(Image.open(path).convert("RGB"))


def compute_psnr(first, second):
    return float(10 * np.log10(255**2 / (np.square(first.astype(float) - second).mean() + 1e-6)))


COMMANDS = {
    "generate": generate_test_data,
    "tile-camera": tile_camera_video,
    "score": score_saved_region,
    "measure-disk": measure_disk,
    "resolve-rows": resolve_center_rows,
}

if __name__ == "__main__":
    command, data_directory, *arguments = sys.argv[1:]
    print(json.dumps(COMMANDS[command](Path(data_directory), *arguments)))
