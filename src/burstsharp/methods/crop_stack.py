"""A tile's frames as a stack of equally sized crops, which is how M3Cam's networks read them."""

from typing import NamedTuple

import cv2
import numpy as np

from burstsharp.arrays import Array, FloatArray
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.tile import Tile
from burstsharp.geometry import make_translation, transform_points
from burstsharp.networks.m3cam_inputs import SCALE, SIZE_MULTIPLE, expand_cfa, get_white_balance_gains
from burstsharp.registration.gauss_newton import compute_cell_centers

_MAX_DISTORTION = 0.2  # the largest entry of (Jacobian - identity) between a frame and the reference; chosen
_FLOW_INVERSION_ITERATION_COUNT = 3  # fixed-point iterations; chosen


class Crop(NamedTuple):
    """One frame's part of the stack."""

    samples: FrameSamples
    origin: Array
    """The (x, y) of the crop's first pixel in the sample arrays. It may lie outside them."""


class CropStack:
    """Crops that follow each frame's motion by whole CFA tiles. Flows are in the crops' pixels.

    Attributes:
        crops: The reference's comes first.
        distorted_samples: The frames that are rotated or scaled too much for the networks. They have no crop.
    """

    def __init__(self, model: BurstModel, tile: Tile) -> None:
        self._model, self._grid, reference = model, tile.grid, tile.reference
        origin = self._align_to_red(reference, np.zeros(2))
        size = -((origin - reference.shape[::-1]) // SIZE_MULTIPLE) * SIZE_MULTIPLE
        self._positions = np.moveaxis(np.mgrid[: size[1], : size[0]][::-1], 0, -1).astype(
            np.float32, order="C"
        )
        self._to_reference = reference.get_to_reference(model) @ make_translation(*origin)
        self.crops, self.distorted_samples = [Crop(reference, origin)], list[FrameSamples]()
        for samples in tile.frame_samples[1:]:
            to_samples = np.linalg.solve(samples.get_to_reference(model), self._to_reference)
            center, right, below = transform_points(to_samples, size / 2 + np.array([[0, 0], [1, 0], [0, 1]]))
            if np.abs(np.array([right, below]) - center - np.eye(2)).max() < _MAX_DISTORTION:
                self.crops.append(Crop(samples, self._align_to_red(samples, center - size / 2 + 0.5)))
            else:
                self.distorted_samples.append(samples)

    def build_frame_stacks(self) -> list[tuple[FloatArray, FloatArray]]:
        """Build (values, recorded mask), each (frames, 3, height, width): once for RGB, or else per band.

        Values are normalized, white-balanced, and corrected for each frame's gain and offset.
        """
        model, metadata = self._model, self._model.metadata
        stacks = []
        for bands in (
            [np.s_[:]] if metadata.rgb else [np.s_[band : band + 1] for band in range(metadata.channels)]
        ):
            planes = []
            for crop in self.crops:
                samples, frame = crop.samples, crop.samples.get_frame(model)
                white_level = model.intensity_scale.saturation_level if frame.frame.can_saturate else np.inf
                values = samples.values[..., bands].clip(max=white_level)
                values = (values - np.float32(frame.offset)) / np.float32(frame.gain)
                color_indices = samples.color_indices if model.is_mosaic else None
                values, recorded = expand_cfa(values, color_indices, samples.base_weight > 0)
                balanced = values * get_white_balance_gains(metadata)
                planes.append([self._extract_crop(crop, part, "reflect") for part in (balanced, recorded)])
            stacks.append(tuple(np.array(planes, np.float32).swapaxes(0, 1)))
        return stacks

    def build_valid_masks(self) -> FloatArray:
        """Build (frames, 1, height, width): 0 on invalid samples and beyond a frame's edge, otherwise 1."""
        masks = [
            self._extract_crop(crop, crop.samples.base_weight[None] > 0, "constant") for crop in self.crops
        ]
        return np.array(masks, np.float32)

    def compute_rigid_flows(self) -> FloatArray:
        """Express the homographies as flows from the reference's crop to each crop.

        The shape is (frames, 2, height, width).
        """
        flows = [
            transform_points(self._get_to_crop(crop), self._positions) - self._positions
            for crop in self.crops
        ]
        return np.array(flows, np.float32).transpose(0, 3, 1, 2)

    def convert_to_fields(self, flows: FloatArray) -> list[FloatArray]:
        """Convert `flows` to the displacement field of each frame but the reference, by inverting them."""
        fields = []
        for crop, flow, rigid_flow in list(zip(self.crops, flows, self.compute_rigid_flows(), strict=True))[
            1:
        ]:
            from_crop = np.linalg.inv(self._get_to_crop(crop))
            residual_flow = np.ascontiguousarray((flow - rigid_flow).transpose(1, 2, 0))
            cells = compute_cell_centers(crop.samples.shape) - crop.origin
            rigid_positions = positions = transform_points(from_crop, cells)
            for _ in range(_FLOW_INVERSION_ITERATION_COUNT):
                positions = transform_points(
                    from_crop, cells - _sample_image(residual_flow, positions, cv2.BORDER_REPLICATE)
                )
            fields.append(
                ((positions - rigid_positions) * np.diag(self._to_reference)[:2]).astype(np.float32)
            )
        return fields

    def warp_robust_weights(self, flows: FloatArray) -> FloatArray:
        """Warp each frame's robust weights onto the reference's crop: (frames, 1, height, width)."""
        weights = [
            _sample_image(
                samples.robust_weight * (samples.base_weight > 0),
                self._positions + flow.transpose(1, 2, 0) + origin,
            )
            for (samples, origin), flow in zip(self.crops, flows, strict=True)
        ]
        weights[0][:] = 1
        return np.array(weights)[:, None]

    def resample_to_grid(self, image: FloatArray) -> FloatArray:
        """Resample (channels, height, width), at `SCALE` times the crop's size, onto the tile's grid."""
        to_crop = np.array([[1, 0, (1 - SCALE) / 2], [0, 1, (1 - SCALE) / 2], [0, 0, SCALE]]) / SCALE
        to_grid, size = (self._grid.from_reference @ self._to_reference @ to_crop)[:2], self._grid.shape[::-1]
        return np.array(
            [
                cv2.warpAffine(
                    plane, to_grid, size, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE
                )
                for plane in image
            ]
        )

    def _get_to_crop(self, crop: Crop) -> Array:
        """Return the 3x3 homography from the reference's crop to `crop`."""
        to_reference = crop.samples.get_to_reference(self._model) @ make_translation(*crop.origin)
        return np.linalg.solve(to_reference, self._to_reference)

    def _extract_crop(self, crop: Crop, planes: Array, pad_mode: str) -> Array:
        """Cut `crop` from (channels, height, width), padded by `np.pad`. Reflection keeps a Bayer phase."""
        low, high = crop.origin[::-1], crop.origin[::-1] + self._positions.shape[:2]
        before, after = np.maximum(-low, 0), np.maximum(high - planes.shape[1:], 0)
        padded = np.pad(planes, [(0, 0), *zip(before, after, strict=True)], pad_mode)  # type: ignore[call-overload]
        return np.asarray(padded[:, *map(slice, low + before, high + before, strict=True)])

    def _align_to_red(self, samples: FrameSamples, position: Array) -> Array:
        """Round an (x, y) position down to a whole pixel, and for a Bayer mosaic to a red one."""
        origin, cfa_pattern = np.floor(position).astype(int), samples.get_frame(self._model).frame.cfa_pattern
        if cfa_pattern is None or cfa_pattern.shape != (2, 2):
            return origin
        return np.asarray(origin - (origin - np.argwhere(samples.color_indices[:2, :2] == 0)[0, ::-1]) % 2)


def _sample_image(image: FloatArray, positions: Array, border_mode: int = cv2.BORDER_CONSTANT) -> FloatArray:
    """Interpolate `image` bilinearly at (x, y) positions of shape (rows, columns, 2)."""
    return np.asarray(
        cv2.remap(image, positions.astype(np.float32), None, cv2.INTER_LINEAR, None, border_mode)
    )
