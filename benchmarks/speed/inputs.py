"""Simulated inputs of any size and file format, cached in a directory."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path

import av
import numpy as np
import pillow_heif
import tifffile
from astropy.io import fits
from PIL import Image

import burstsharp
from burstsharp.simulation import draw_chart, simulate_burst
from burstsharp.simulation.recording import convert_srgb_to_camera_rgb, record_burst

_MAX_TILE_SIDE_LR, _TILE_MARGIN_LR = 1000, 8
_LONG_VIDEO_SECONDS = 600
_SIMULATOR_FORMATS = "png", "jpeg", "dng", "video"
FILE_FORMATS = *_SIMULATOR_FORMATS, "webp", "avif", "heic", "tif", "fits", "ser", "burst"


class InputCache:
    """Returns the paths of simulated inputs, and writes each one on first use."""

    def __init__(self, directory: Path, photo_path: Path | None, harness_directory: Path | None) -> None:
        self._directory, self.harness_directory = directory, harness_directory
        self._scene = np.asarray(Image.open(photo_path)) if photo_path else np.uint8(255 * draw_chart(1024))

    def crop_scene(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the scene in [0, 1], cropped or extended by reflection to (height, width)."""
        padding = [(0, missing) for missing in np.maximum(np.subtract(shape, self._scene.shape[:2]), 0)]
        return np.pad(self._scene, [*padding, (0, 0)], "reflect")[: shape[0], : shape[1]] / np.float32(255)

    def get_burst(
        self, file_format: str, width: int, height: int, frame_count: int, scale: int = 2, seed: int = 0
    ) -> Path:
        """Return the directory of a burst in one of the simulator's own formats.

        Frames with a side over 1000 pixels repeat one simulated tile, so their motion is pure translation.
        """
        column_count, row_count = (ceil(side / _MAX_TILE_SIDE_LR) for side in (width, height))

        def write_burst(path: Path) -> None:
            scene = self.crop_scene((height // row_count * scale, width // column_count * scale))
            if is_raw := file_format == "dng":
                scene = convert_srgb_to_camera_rgb(scene)
            simulate_scene = partial(
                simulate_burst, frames=frame_count, scale=scale, mosaic="RGGB" if is_raw else None, seed=seed
            )
            if column_count * row_count == 1:
                burst = simulate_scene(scene)
            else:
                margin = _TILE_MARGIN_LR
                periodic_scene = np.pad(scene, [(margin * scale,) * 2] * 2 + [(0, 0)], "wrap")
                burst = simulate_scene(periodic_scene, motion="shift")
                tiles = [frame[margin:-margin, margin:-margin] for frame in burst.frames]
                burst = replace(burst, frames=_TiledFrames(tiles, row_count, column_count))
            path.mkdir(parents=True)
            record_burst(burst, path, file_format, {})

        return self.get_or_create(f"{file_format}-{width}-{frame_count}/{seed}", write_burst)

    def get_full_size_burst(self, file_format: str) -> Path:
        """Return the directory of ten 12 MP `jpeg` or `dng` frames, from the harness if there is one."""
        if self.harness_directory is None:
            return self.get_burst(file_format, 4000, 3000, 10)
        return self.harness_directory / {"jpeg": "full2", "dng": "fullraw2"}[file_format] / "00" / "frames"

    def get_format_sample(self, file_format: str, side: int) -> Path:
        """Return the file or directory of eight square frames in any of `FILE_FORMATS`."""
        if file_format in _SIMULATOR_FORMATS:
            return self.get_burst(file_format, side, side, 8)
        png_directory = self.get_burst("png", side, side, 8)
        frames = np.array([Image.open(path) for path in sorted(png_directory.glob("*.png"))])

        def convert_frames(path: Path) -> None:
            match file_format:
                case "tif":
                    tifffile.imwrite(path, frames, photometric="rgb")
                case "fits":
                    fits.writeto(path, frames[..., 1])
                case "ser":
                    # The fields are camera ID, color ID (RGB), endianness, width, height, bits and frames.
                    header = struct.pack(
                        "<14s7I136x", b"LUCAM-RECORDER", 0, 100, 0, side, side, 8, len(frames)
                    )
                    path.write_bytes(header + frames.tobytes())
                case "burst":
                    burstsharp.pack(png_directory, path)
                case _:
                    path.mkdir()
                    pillow_heif.register_heif_opener()
                    for frame_index, frame in enumerate(frames):
                        Image.fromarray(frame).save(path / f"{frame_index}.{file_format}", quality=90)

        return self.get_or_create(f"{side}.{file_format}", convert_frames)

    def get_long_video(self) -> Path:
        """Return a ten-minute 1080p video, which repeats the packets of one simulated second."""

        def write_long_video(path: Path) -> None:
            clip_path = self.get_burst("video", 1920, 1080, 30) / "burst.mp4"
            with av.open(path, "w") as output, av.open(clip_path) as clip:
                input_stream = clip.streams.video[0]
                output_stream, time_base = (
                    output.add_stream_from_template(input_stream),
                    input_stream.time_base,
                )
                packets = [packet for packet in clip.demux(input_stream) if packet.size]
                for start_seconds, packet in product(range(_LONG_VIDEO_SECONDS), packets):
                    copy, offset = av.Packet(bytes(packet)), round(start_seconds / time_base)
                    copy.pts, copy.dts, copy.time_base = packet.pts + offset, packet.dts + offset, time_base
                    copy.stream, copy.is_keyframe = output_stream, packet.is_keyframe
                    output.mux(copy)

        return self.get_or_create("long.mp4", write_long_video)

    def get_or_create(self, name: str, write_input: Callable[[Path], None]) -> Path:
        """Return the path of the entry `name`, after calling `write_input` on it if it does not exist."""
        if not (path := self._directory / name).exists():
            write_input(path)
        return path


class _TiledFrames(list):
    """A list of tiles whose iterator repeats each into a full frame, so that few frames are in memory."""

    def __init__(self, tiles: list[np.ndarray], row_count: int, column_count: int) -> None:
        super().__init__(tiles)
        self._repeat_counts = (row_count, column_count, 1)[: tiles[0].ndim]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (np.tile(tile, self._repeat_counts) for tile in super().__iter__())
