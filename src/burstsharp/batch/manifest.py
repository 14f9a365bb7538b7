"""The record, kept in a batch's output directory, of which burst each output was made from.

Names do not identify a burst: two cards can hold the same file names, and be mounted at the same path.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from burstsharp.batch.discovery import BurstLocation
from burstsharp.batch.matching import is_output_of_burst
from burstsharp.formats.naming import append_scale_suffix

MANIFEST_NAME = ".burstsharp.jsonl"
IMAGE_FORMATS = "png", "tif", "jpg", "dng", "fits"
"""The values of `--format`, which are also the suffixes of a batch's output images."""

# Chosen, so that resuming reads 128 KiB of each file and not the whole card. Stored fingerprints depend on
# both values.
_BLOCK_BYTES = 2**14
_BLOCK_COUNT = 8


class Manifest:
    """The source fingerprint of each output stem. A stem is an output's path without its suffix.

    The file has one JSON object per line, with the keys `output` (the stem, relative to the directory) and
    `source`. It is only appended to, and a later line overrides an earlier one.
    """

    def __init__(self, output_directory: Path) -> None:
        """Load the manifest of `output_directory`, ignoring a missing file and damaged lines."""
        self._directory = output_directory
        self._fingerprint_by_stem: dict[Path, str] = {}
        self._fingerprint_by_burst: dict[BurstLocation, str] = {}
        with suppress(OSError):
            for line in (output_directory / MANIFEST_NAME).read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    self._fingerprint_by_stem[output_directory / entry["output"]] = str(entry["source"])

    def assign_stems(
        self, bursts: Sequence[BurstLocation], scale: float, roi: str | Sequence[int] | None
    ) -> dict[BurstLocation, Path]:
        """Give each burst an output stem at which there is no image of another burst.

        A burst keeps the stem recorded for it. Otherwise it takes the first of `NAME-xSCALE`,
        `NAME-2-xSCALE`, ... that has no image, or has an unrecorded image that shows the region `roi` of
        this burst. Such an image is then recorded.
        """
        stems_by_fingerprint = defaultdict(list)
        for stem, fingerprint in self._fingerprint_by_stem.items():
            stems_by_fingerprint[fingerprint].append(stem)

        stems: dict[BurstLocation, Path] = {}
        used_stems: set[str] = set()  # Case-folded, as the file system may ignore case.
        for burst in bursts:
            name_pattern = re.escape(str(self._directory / burst.name)) + r"(-\d+)?"
            for stem in stems_by_fingerprint[self._get_fingerprint(burst)]:
                is_own_name = re.fullmatch(
                    name_pattern + re.escape(append_scale_suffix("", scale)), str(stem)
                )
                if is_own_name and str(stem).casefold() not in used_stems:
                    stems[burst] = stem
                    used_stems.add(str(stem).casefold())
                    break

        plain_stems = {str(next(self._iter_stems(burst, scale))).casefold() for burst in bursts}
        for burst in bursts:
            if burst in stems:
                continue
            for index, stem in enumerate(self._iter_stems(burst, scale)):
                key = str(stem).casefold()
                is_reserved = key in used_stems or (index > 0 and key in plain_stems)
                if not is_reserved and self._claim_stem(stem, burst, roi):
                    stems[burst] = stem
                    used_stems.add(key)
                    break
        return stems

    def record_output(self, stem: Path, burst: BurstLocation) -> None:
        """Record that the outputs at `stem` were made from `burst`."""
        self._fingerprint_by_stem[stem] = fingerprint = self._get_fingerprint(burst)
        entry = {"output": stem.relative_to(self._directory).as_posix(), "source": fingerprint}
        # A lost entry loses no work: the next run compares that image with its burst.
        with suppress(OSError), (self._directory / MANIFEST_NAME).open("a", encoding="ascii") as file:
            file.write(json.dumps(entry) + "\n")

    def _iter_stems(self, burst: BurstLocation, scale: float) -> Iterator[Path]:
        """Yield `NAME-xSCALE`, `NAME-2-xSCALE`, `NAME-3-xSCALE`, ... in the output directory."""
        yield self._directory / append_scale_suffix(str(burst.name), scale)
        for ordinal in count(2):
            yield self._directory / append_scale_suffix(f"{burst.name}-{ordinal}", scale)

    def _claim_stem(self, stem: Path, burst: BurstLocation, roi: str | Sequence[int] | None) -> bool:
        """Return whether `stem` has no image, or an unrecorded image of `burst`, which is then recorded."""
        image_path = find_existing_output(stem, [f".{image_format}" for image_format in IMAGE_FORMATS])
        if image_path is None:
            return True
        if stem in self._fingerprint_by_stem or not is_output_of_burst(image_path, burst, roi):
            return False
        self.record_output(stem, burst)
        return True

    def _get_fingerprint(self, burst: BurstLocation) -> str:
        """Return the fingerprint of `burst`, computing it on first use."""
        if burst not in self._fingerprint_by_burst:
            self._fingerprint_by_burst[burst] = compute_fingerprint(burst.files)
        return self._fingerprint_by_burst[burst]


def find_existing_output(stem: Path, suffixes: Sequence[str]) -> Path | None:
    """Return the first file that exists among `stem` with each of `suffixes` appended, or None."""
    return next(filter(Path.is_file, (Path(f"{stem}{suffix}") for suffix in suffixes)), None)


def compute_fingerprint(paths: Sequence[Path]) -> str:
    """Compute a SHA-256 hex digest of the size and of evenly spaced blocks of each readable file.

    It does not depend on paths or modification times, so a copy of a burst has the same fingerprint.
    """
    digest = hashlib.sha256()
    for path in filter(Path.is_file, paths):  # Opening a named pipe would block.
        with suppress(OSError), path.open("rb") as file:
            size_bytes = file.seek(0, os.SEEK_END)
            digest.update(size_bytes.to_bytes(8))
            for block_index in range(_BLOCK_COUNT):
                file.seek(max(size_bytes - _BLOCK_BYTES, 0) * block_index // (_BLOCK_COUNT - 1))
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
