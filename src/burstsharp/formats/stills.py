"""A burst of independently decodable images: files, pages or arrays."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import FloatArray
from burstsharp.develop.tags import get_tags
from burstsharp.errors import InputError
from burstsharp.formats.errors import describe_read_error
from burstsharp.formats.orientation import Orientation
from burstsharp.formats.orientation_matching import compute_similarity, compute_thumbnail
from burstsharp.formats.samples import apply_display_geometry, get_full_scale
from burstsharp.frames import BurstMetadata, Frame, UnreadableFrame


@dataclass(frozen=True, eq=False)
class StillHeader:
    """The header of one stored image, and a function that decodes it."""

    metadata: BurstMetadata
    """Metadata in the stored orientation."""
    load: Callable[[], Frame]
    """Decodes the image, in the stored orientation."""
    orientation: Orientation = Orientation()  # noqa: RUF009
    """The orientation tag: the transform from stored to upright pixels."""
    time: float | None = None
    """Capture time in seconds, from an arbitrary epoch."""
    read_full_metadata: Callable[[], BurstMetadata] | None = None
    """Reads the full metadata, where that is too slow to do for every frame (RAW color and shading)."""
    name: str = ""


def _format_signature(header: StillHeader, orientation: Orientation) -> str:
    """Describe what frames must share to be merged, such as "640x480 color", after `orientation`."""
    metadata = header.metadata
    width, height = orientation.transform_pair(metadata.size)
    channels = {1: "gray", 3: "color"}.get(metadata.channels, f"{metadata.channels}-channel")
    # 8-bit and 16-bit frames can be mixed, since both are normalized to their full scale.
    sample_type = "" if get_full_scale(metadata.dtype) else f" {metadata.dtype.name}"
    return f"{width}x{height} {'RAW' if metadata.linear else channels}{sample_type}"


def _read_full_metadata(header: StillHeader) -> BurstMetadata:
    """Return all metadata of an image in its stored orientation, reading the file if necessary."""
    return header.read_full_metadata() if header.read_full_metadata else header.metadata


class StillBurst:
    """A burst of the images that have the most common size and type.

    The other entries keep their frame indices and are read as unreadable frames. All frames are returned
    in one orientation, that of the most common tag. The burst's metadata is that of the template: the first
    frame with that tag. `ReferencedBurst` replaces both by the reference's.
    """

    def __init__(
        self, name: str, paths: Sequence[Path], entries: Sequence[StillHeader | UnreadableFrame]
    ) -> None:
        """Choose the template among `entries`, and reject the entries that do not match it.

        Raises:
            InputError: If no entry is readable.
        """
        self.name, self.paths, self._entries = name, paths, list(entries)
        self._template_index, template = self._find_template()
        self._template = template
        self.orientation = template.orientation
        self._signature = _format_signature(template, template.orientation)
        self._entries = [self._validate_entry(frame_index) for frame_index in range(len(entries))]
        self._headers = {
            frame_index: entry
            for frame_index, entry in enumerate(self._entries)
            if isinstance(entry, StillHeader)
        }
        self.has_mixed_orientations = any(
            header.orientation != template.orientation for header in self._headers.values()
        )
        self._orientations: dict[int, Orientation] = {}
        self._thumbnails: dict[int, FloatArray | None] = {}
        self.metadata = template.orientation.transform_metadata(
            self._merge_shared_metadata(template.metadata)
        )

    def _find_template(self) -> tuple[int, StillHeader]:
        """Return the index and the header, with full metadata, of the template frame."""
        headers = {
            index: entry for index, entry in enumerate(self._entries) if isinstance(entry, StillHeader)
        }
        signatures = {
            index: _format_signature(header, header.orientation) for index, header in headers.items()
        }
        signature_counts = Counter(signatures.values())
        signature = max(signature_counts, key=signature_counts.__getitem__, default="")
        candidates = [index for index in headers if signatures[index] == signature]
        tag_counts = Counter(headers[index].orientation for index in candidates)
        for frame_index in sorted(candidates, key=lambda index: -tag_counts[headers[index].orientation]):
            header = headers[frame_index]
            try:
                return frame_index, replace(header, metadata=_read_full_metadata(header))
            except Exception as error:
                self._entries[frame_index] = UnreadableFrame(
                    header.name, frame_index, describe_read_error(error)
                )
        failure = next(entry for entry in self._entries if isinstance(entry, UnreadableFrame))
        if len(self._entries) == 1:
            raise InputError(f"{self.name}: {failure.reason}")
        raise InputError(f"{self.name}: no frame can be used. {failure.name}: {failure.reason}")

    def _validate_entry(self, frame_index: int) -> StillHeader | UnreadableFrame:
        """Return the entry at `frame_index`, marked unreadable if its size or type is not the burst's."""
        entry = self._entries[frame_index]
        if isinstance(entry, UnreadableFrame):
            return UnreadableFrame(entry.name, frame_index, entry.reason)
        if self._list_candidate_orientations(entry):
            return entry
        reason = f"it is {_format_signature(entry, entry.orientation)} and the burst is {self._signature}"
        return UnreadableFrame(entry.name, frame_index, f"{reason}; leave it out")

    def _list_candidate_orientations(self, header: StillHeader) -> list[Orientation]:
        """List those of the template's tag and the image's own that give it the burst's size and type."""
        tags = dict.fromkeys((self._template.orientation, header.orientation))
        return [tag for tag in tags if _format_signature(header, tag) == self._signature]

    def _merge_shared_metadata(self, metadata: BurstMetadata) -> BurstMetadata:
        """Return one frame's metadata with the depth, compression and levels that hold for all frames."""
        all_metadata = [header.metadata for header in self._headers.values()]
        tags = get_tags(metadata).copy()
        if any(other.tags.get("levels") != tags.get("levels") for other in all_metadata):
            tags.pop("levels", None)
        return replace(
            metadata,
            dtype=max((other.dtype for other in all_metadata), key=lambda dtype: dtype.itemsize),
            compressed=any(other.compressed for other in all_metadata),
            chroma_step=max(other.chroma_step for other in all_metadata),
            tags=tags,
        )

    def __len__(self) -> int:
        """Return the frame count, including unreadable frames."""
        return len(self._entries)

    @property
    def frame_names(self) -> list[str]:
        """The name of each frame, including unreadable frames."""
        return [entry.name for entry in self._entries]

    @property
    def times(self) -> Sequence[float]:
        """The capture time of each frame in seconds, NaN where unknown."""
        return [
            np.nan if isinstance(entry, UnreadableFrame) or entry.time is None else entry.time
            for entry in self._entries
        ]

    def read(self, frame_indices: Sequence[int]) -> Iterator[Frame | UnreadableFrame]:
        """Decode the frames at these indices on the thread pool, and yield them in order."""
        return parallel.imap_parallel(self._decode_frame, frame_indices)

    def read_frame_metadata(self, frame_index: int) -> tuple[BurstMetadata, Orientation]:
        """Read the metadata that the output has when `frame_index` is the reference.

        Returns:
            The metadata, upright by that frame's own tag, and the transform from the orientation in which
            `read` returns frames to that one. For an unreadable frame, the burst's metadata and the identity.

        Raises:
            InputError: If the frame's metadata is damaged.
        """
        header = self._headers.get(frame_index)
        if header is None or frame_index == self._template_index:
            return self.metadata, Orientation()
        try:
            metadata = header.orientation.transform_metadata(
                self._merge_shared_metadata(_read_full_metadata(header))
            )
        except Exception as error:
            raise InputError(
                f"{header.name}: cannot be the reference ({describe_read_error(error)}); "
                "choose another --reference"
            ) from error
        return metadata, self._resolve_orientation(frame_index).invert().compose(header.orientation)

    def _decode_frame(self, frame_index: int) -> Frame | UnreadableFrame:
        """Decode one frame and transform it to the burst's orientation."""
        frame = self._decode_stored_frame(frame_index)
        if isinstance(frame, UnreadableFrame):
            return frame
        stored_size = self._headers[frame_index].metadata.size
        return self._resolve_orientation(frame_index, frame).transform_frame(frame, stored_size)

    def _decode_stored_frame(self, frame_index: int) -> Frame | UnreadableFrame:
        """Decode one frame in its stored orientation, or return why that failed."""
        header = self._entries[frame_index]
        if isinstance(header, UnreadableFrame):
            return header
        try:
            frame = replace(header.load(), name=header.name, index=frame_index, time=header.time)
        except Exception as error:
            return UnreadableFrame(header.name, frame_index, describe_read_error(error))
        height, width = frame.pixels.shape[:2]
        if (round(width * header.metadata.pixel_size[0]), height) != header.metadata.size:
            reason = f"it decodes to {width}x{height}, not the size that its header says; save it again"
            return UnreadableFrame(header.name, frame_index, reason)
        return apply_display_geometry(frame, header.metadata)

    def _resolve_orientation(self, frame_index: int, stored_frame: Frame | None = None) -> Orientation:
        """Return the transform that aligns a frame's stored pixels with the upright template.

        It is the template's tag or the frame's own. If both give the burst's size, the one that correlates
        better with the nearest frame that has the template's tag is chosen, and the template's on a tie.

        Args:
            frame_index: Index of a frame with a valid header.
            stored_frame: That frame, if it is decoded already.
        """
        candidates = self._list_candidate_orientations(self._headers[frame_index])
        if len(candidates) == 1:
            return candidates[0]
        if frame_index not in self._orientations:
            thumbnail = self._load_thumbnail(frame_index, stored_frame)
            neighbor = self._load_neighbor_thumbnail(frame_index)
            scores = [
                0
                if thumbnail is None or neighbor is None
                else compute_similarity(neighbor, tag.transform_array(thumbnail))
                for tag in candidates
            ]
            self._orientations[frame_index] = candidates[int(np.argmax(scores))]
        return self._orientations[frame_index]

    def _load_neighbor_thumbnail(self, frame_index: int) -> FloatArray | None:
        """Return the upright thumbnail of the nearest decodable frame that has the template's tag."""
        tag = self._template.orientation
        indices = [index for index, header in self._headers.items() if header.orientation == tag]
        for index in sorted(indices, key=lambda index: abs(index - frame_index)):
            if (thumbnail := self._load_thumbnail(index)) is not None:
                return tag.transform_array(thumbnail)
        return None

    def _load_thumbnail(self, frame_index: int, stored_frame: Frame | None = None) -> FloatArray | None:
        """Return the cached thumbnail of a frame in its stored orientation, or None if it is unreadable."""
        if frame_index not in self._thumbnails:
            frame = stored_frame or self._decode_stored_frame(frame_index)
            self._thumbnails[frame_index] = compute_thumbnail(frame) if isinstance(frame, Frame) else None
        return self._thumbnails[frame_index]
