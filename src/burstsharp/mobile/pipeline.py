"""The phone app's pipeline: burst analysis and 4x super-resolution of one region.

Like phone/src/pipeline.ts, this module only crops windows and passes tensors between the graphs by name.
All arithmetic is in the graphs, so both implementations give the same image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from burstsharp.arrays import Array
from burstsharp.errors import InputError
from burstsharp.geometry import Box
from burstsharp.mobile.graphs import ADVICE_CODES, REGION_SIDE_LR, VERDICTS, WINDOW_SIDE_LR, run_graph
from burstsharp.result import Verdict


class _RegionFields(NamedTuple):
    box: Box
    frames: list[int]
    before: Array
    after: Array


class ResolvedRegion(_RegionFields):
    """The result of `PhoneShot.tap`. As a tuple, it has only the first four attributes.

    Attributes:
        box: The region, in pixels of the reference frame.
        frames: Indices of the merged frames, the reference first.
        before: The reference's region upsampled bicubically, (448, 448, 3) uint8 RGB.
        after: The merged region, (448, 448, 3) uint8 RGB.
        verdict: "detail" if the frames resolve finer detail than the reference, "denoised" if they only lower
            its noise, or "single-frame" if they add nothing to it.
        resolution_gain: The finest frequency that the frames resolve, over the reference's. At least 1.
    """

    verdict: Verdict
    resolution_gain: float


class PhoneShot:
    """A burst, analyzed as the phone app does after capture, whose regions can be super-resolved.

    Attributes:
        reference: Index of the reference frame.
        advice: "none", "shaken", "dark" (motion blur in low light) or "still" (no sub-pixel motion).
    """

    def __init__(
        self,
        frames: Sequence[Array] | Array,
        times: Sequence[float] | Array | None = None,
        exposure: float = 0.0,
        reference: int | None = None,
    ) -> None:
        """Estimate each frame's global shift, then select the reference and the advice.

        Args:
            frames: Equally sized (height, width, 3) uint8 RGB images.
            times: Capture times in seconds. They affect only `advice`.
            exposure: Exposure time in seconds, or 0 if unknown. It affects only `advice`.
            reference: Index of the reference frame. By default the sharpest frame that matches frame 0.

        Raises:
            InputError: `frames` has the wrong type or shape, or `reference` is out of range.
        """
        if (
            len({frame.shape for frame in frames}) != 1
            or any(frame.dtype != np.uint8 or frame.shape[2:] != (3,) for frame in frames)
            or min(frames[0].shape[:2]) < REGION_SIDE_LR
        ):
            raise InputError(
                f"frames: expected 8-bit RGB images of equal size, at least {REGION_SIDE_LR} pixels per side"
            )
        if reference is not None and reference not in range(len(frames)):
            raise InputError(f"reference {reference}: not a frame index; give 0 to {len(frames) - 1}")
        self._rgba_frames = [np.pad(frame, [(0, 0), (0, 0), (0, 1)], constant_values=255) for frame in frames]
        self._frame_size = np.array(frames[0].shape[1::-1], np.int32)
        thumbnails = [run_graph("thumbnail", frame=frame)["thumbnail"] for frame in self._rgba_frames]
        self._global_motion = run_graph("track", thumbnails=np.array(thumbnails), size=self._frame_size)
        relative_times = np.zeros(len(frames)) if times is None else np.subtract(times, times[0])
        assessment = run_graph(
            "judge",
            **self._global_motion,
            **self._crop_windows(self._frame_size // 2, reference_index=0),
            times=relative_times.astype(np.float32),
            exposure=np.array([exposure], np.float32),
        )
        self.reference = int(assessment["reference"][0]) if reference is None else reference
        self.advice = ADVICE_CODES[assessment["advice"][0]]

    def tap(self, x: int, y: int) -> ResolvedRegion:
        """Super-resolve at 4x the 112x112 region centered on pixel (x, y) of the reference frame.

        A region that would cross the frame's edge is shifted inside. All usable frames are merged.
        """
        crops = self._crop_windows(np.array([x, y], np.int32), self.reference)
        selection = run_graph("select", **crops, size=self._frame_size)
        result = run_graph("merge", **crops, **selection)
        images = run_graph("show", **selection, **result)
        left, top = crops["box"].tolist()
        region = ResolvedRegion(
            box=Box(left, top, REGION_SIDE_LR, REGION_SIDE_LR),
            frames=result["used"].tolist(),
            before=images["before"][..., :3],
            after=images["after"][..., :3],
        )
        region.verdict, region.resolution_gain = VERDICTS[result["verdict"][0]], float(result["gain"][0])
        return region

    def _crop_windows(self, center: Array, reference_index: int) -> dict[str, Array]:
        """Crop from every frame the search window around `center`, an (x, y) pixel of the reference.

        The "place" graph (`training.phone.imaging.locate_crops`) moves the 112x112 region inside the
        reference, adds a 32-pixel margin, and offsets that window by each frame's global shift.

        Returns:
            "order": the frame indices, rotated so that `reference_index` is first, (frames,).
            "box": the (x, y) of the region's top-left pixel in the reference, (2,).
            "corners": the (x, y) of each window's top-left pixel in its frame, (frames, 2), as in "order".
            "windows": uint8 RGBA, (frames, 176, 176, 4), as in "order". Pixels outside a frame replicate
            its edge.
        """
        crops = run_graph(
            "place",
            point=center,
            size=self._frame_size,
            reference=np.array([reference_index], np.int32),
            **self._global_motion,
        )
        coordinates = crops["corners"][..., None] + np.arange(WINDOW_SIDE_LR)
        coordinates = coordinates.clip(0, self._frame_size[:, None] - 1)
        windows = [
            self._rgba_frames[frame_index][rows[:, None], columns]
            for frame_index, (columns, rows) in zip(crops["order"], coordinates, strict=True)
        ]
        return crops | {"windows": np.array(windows)}
