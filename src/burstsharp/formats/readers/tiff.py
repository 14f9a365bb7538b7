"""The TIFF reader: single images, multi-page files, and OME and ImageJ stacks with labeled axes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from burstsharp.arrays import Array
from burstsharp.develop.tags import Tags
from burstsharp.formats.errors import TRUNCATED_FILE_MESSAGE, FileError
from burstsharp.formats.exif import parse_capture_time, read_tiff_exif
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.readers import dng
from burstsharp.formats.readers.tiff_pages import check_page_complete
from burstsharp.formats.samples import build_frame, get_full_scale, get_output_dtype
from burstsharp.formats.stacks import compute_plane_indices, read_stack_tags
from burstsharp.formats.stills import StillHeader
from burstsharp.frames import BurstMetadata, Frame

_LOSSY_COMPRESSIONS = COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.JPEG_2000_LOSSY
_ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)

PlaneLoader = Callable[[], Array]
"""Decodes the samples of one page."""


def _read_palette(page: Any) -> Array:
    """Read a page's color map as uint8: (entries, 3), or (entries, 1) if every entry is gray."""
    colormap = page.colormap
    palette = (colormap >> 8 if colormap.max() > 255 else colormap).T.astype(np.uint8)
    return np.asarray(palette[:, :1] if (palette == palette[:, :1]).all() else palette[:, :3])


class _PageLayout:
    """The interpretation of a page's samples as a frame.

    Attributes:
        page: The tifffile page.
        metadata: The frame's metadata, before any orientation is applied.
        needs_pillow: Whether the color model is one that tifffile leaves unconverted: CMYK, Lab, or YCbCr
            without JPEG compression.
    """

    def __init__(self, page: Any, plane_count: int, file_tags: Tags) -> None:
        """Interpret `page`, for frames whose channels are spread over `plane_count` pages like it."""
        if page.dtype is None:
            raise FileError(
                f"{page.bitspersample}-bit samples of this format are not supported; save it as 16-bit"
            )
        if page.imagedepth > 1:
            raise FileError(
                f"it is a volume of depth {page.imagedepth}, not a burst; save one slice over time"
            )
        self.page, tags = page, file_tags.copy()
        self._has_alpha = plane_count == 1 and page.extrasamples[-1:] in _ALPHA_SAMPLES
        dtype, channel_count = (
            get_output_dtype(page.dtype),
            plane_count * page.samplesperpixel - self._has_alpha,
        )
        is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR
        is_rgb = (page.photometric == PHOTOMETRIC.RGB or is_ycbcr) and channel_count == 3
        self._white = get_full_scale(dtype)
        # In a scientific stack the palette is only a display aid, and the indices are the measurements.
        uses_palette = page.photometric == PHOTOMETRIC.PALETTE and "flavour" not in tags
        self._palette = _read_palette(page) if uses_palette and page.colormap is not None else None
        if self._palette is not None:
            dtype, channel_count = self._palette.dtype, self._palette.shape[1]
            is_rgb = channel_count == 3
        elif dtype.kind == "u" and self._white and page.bitspersample not in (8, 16):
            self._white = 2**page.bitspersample - 1
            if page.bitspersample > 8:
                tags["levels"] = (0, self._white)
        self.needs_pillow = page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB) or (
            is_ycbcr and page.compression != COMPRESSION.JPEG
        )
        if self.needs_pillow:
            dtype, channel_count, is_rgb = np.dtype(np.uint8), 3, True
        elif page.iccprofile and (is_rgb or channel_count == 1):
            tags["icc"] = page.iccprofile
        self.metadata = BurstMetadata(
            (page.imagewidth, page.imagelength),
            channel_count,
            dtype,
            rgb=is_rgb,
            chroma_step=(page.subsampling or (2, 2)) if is_ycbcr else (1, 1),
            compressed=page.compression in _LOSSY_COMPRESSIONS,
            tags=tags,
        )

    def load_frame(self, plane_loaders: Sequence[PlaneLoader]) -> Frame:
        """Decode the planes and join them as channels, applying the palette, alpha and min-is-white."""
        separate_count, _, height, width, contiguous_count = self.page.shaped
        channel_groups = [
            group
            for load in plane_loaders
            for group in load().reshape(separate_count, height, width, contiguous_count)
        ]
        samples = channel_groups[0] if len(channel_groups) == 1 else np.concatenate(channel_groups, 2)
        if self._palette is not None:
            return build_frame(self._palette.take(samples[..., 0], 0))
        frame = build_frame(samples, white_level=self._white, has_alpha=self._has_alpha)
        if self._has_alpha and self.page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA:
            # Premultiplied colors are too dark wherever they are not fully opaque.
            frame = replace(frame, valid=samples[..., -1] >= frame.white)
        if self.page.photometric == PHOTOMETRIC.MINISWHITE and frame.pixels.dtype.kind != "f":
            return replace(frame, pixels=(frame.white - frame.pixels).astype(frame.pixels.dtype))
        return frame


def _load_with_pillow(path: Path, page_index: int) -> Frame:
    """Decode one page with Pillow, which converts it to 8-bit RGB and applies its orientation."""
    from PIL import Image

    from burstsharp.formats.readers.raster_decoders import decode_pillow_image

    with Image.open(path) as image:
        image.seek(page_index)
        return decode_pillow_image(image, is_gray=False)


class _PageReader:
    """The pages of one TIFF file, which is open only during a decode: a burst may have thousands of files."""

    def __init__(self, path: Path, tiff: Any, file_tags: Tags) -> None:
        """Keep the parsed `tifffile.TiffFile`, whose handle the caller closes."""
        self._path, self._tiff, self._file_tags, self._lock = path, tiff, file_tags, Lock()

    def _decode_page(self, page: Any) -> Array:
        """Reopen the file, decode `page` and close the file. A lock serializes concurrent calls."""
        with self._lock:
            self._tiff.filehandle.open()
            try:
                check_page_complete(page)
                return np.asarray(page.asarray(maxworkers=1))
            finally:
                self._tiff.filehandle.close()

    def _build_header(self, layout: _PageLayout, plane_loaders: Sequence[PlaneLoader]) -> StillHeader:
        """Build the header of the frame that consists of these planes."""
        orientation = Orientation.from_exif(layout.page.tags.valueof("Orientation"))
        capture_time = parse_capture_time(self._file_tags["exif"])
        if layout.needs_pillow:  # Pillow applies the orientation itself.
            load = partial(_load_with_pillow, self._path, layout.page.index)
            return StillHeader(orientation.transform_metadata(layout.metadata), load, time=capture_time)
        return StillHeader(
            layout.metadata, partial(layout.load_frame, plane_loaders), orientation, capture_time
        )

    def read_page_headers(self) -> list[StillHeader]:
        """Return one header per page, skipping thumbnails and masks unless there are no other pages."""
        pages = [page.aspage() for page in self._tiff.pages]
        image_pages = [page for page in pages if not page.is_reduced and not page.is_mask] or pages
        return [
            self._build_header(_PageLayout(page, 1, self._file_tags), [partial(self._decode_page, page)])
            for page in image_pages
        ]

    def _build_plane_loaders(self, series: Any, plane_count: int) -> list[PlaneLoader | None]:
        """Build a loader for each plane of `series`, or None for a plane that is stored in another file."""
        if not series.is_truncated:
            return [None if page is None else partial(self._decode_page, page) for page in series]
        # In a very large stack, ImageJ writes an IFD only for the first of the contiguous planes.
        page = series.keyframe
        read_plane = partial(np.fromfile, self._path, self._tiff.byteorder + page.dtype.char, page.size)
        return [
            partial(read_plane, offset=series.dataoffset + index * page.nbytes)
            for index in range(plane_count)
        ]

    def read_series_headers(self, series: Any) -> Iterator[StillHeader]:
        """Yield one header per time point of a labeled stack, skipping those stored in other files."""
        plane_indices = compute_plane_indices(series)
        layout = _PageLayout(series.keyframe, plane_indices.shape[1], self._file_tags)
        loaders = self._build_plane_loaders(series, plane_indices.size)
        for frame_plane_indices in plane_indices:
            frame_loaders = [loader for index in frame_plane_indices if (loader := loaders[index])]
            if len(frame_loaders) == len(frame_plane_indices):
                yield self._build_header(layout, frame_loaders)
            elif frame_loaders:
                raise FileError("its channels are spread over several files; save them as one OME-TIFF")


def read_image_headers(path: Path) -> list[StillHeader]:
    """Read the header of every frame in a TIFF file, without decoding pixels. DNG content is delegated."""
    with tifffile.TiffFile(path, _multifile=False) as tiff, path.open("rb") as file:
        if not tiff.pages:
            raise FileError(TRUNCATED_FILE_MESSAGE)
        if tiff.is_dng:
            return dng.read_image_headers(path)
        tags = read_stack_tags(tiff)
        tags["exif"] = read_tiff_exif(file)
        reader = _PageReader(path, tiff, tags)
        if "flavour" not in tags and not tiff.is_shaped:
            return reader.read_page_headers()
        if tiff.is_ome and len(tiff.series) > 1:
            raise FileError(f"it holds {len(tiff.series)} separate images or positions; save one of them")
        return [header for series in tiff.series for header in reader.read_series_headers(series)]
