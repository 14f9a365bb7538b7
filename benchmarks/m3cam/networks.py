"""M3Cam's flow and merge networks, evaluated in isolation on whole frames."""

import time
from collections.abc import Iterator

import cv2
import numpy as np
from captures import FRAME_SIDE_LR, Capture, compute_psnr

from burstsharp.arrays import Array
from burstsharp.geometry import transform_points
from burstsharp.imaging.inference import OnnxModel, get_shipped_model_path
from burstsharp.imaging.preview import demosaic_frame
from burstsharp.networks.m3cam_inputs import (
    MERGED_FRAME_COUNT,
    UNKNOWN_FLOW_SIGMA_LR,
    encode_conditioning,
    expand_cfa,
    get_white_balance_gains,
)
from burstsharp.pipeline.config import parse_run_config
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.registration import register_burst

_PIXEL_POSITIONS = np.moveaxis(np.mgrid[:FRAME_SIDE_LR, :FRAME_SIDE_LR][::-1], 0, -1).astype(np.float32)
_INTERIOR = np.s_[:, 8:-8, 8:-8]
_HOMOGRAPHY_SIGMA_LR = 0.1  # the assumed error of a pairwise homography


class RegisteredCapture:
    """A capture after pairwise registration, reduced to the four frames that M3Cam merges."""

    def __init__(self, capture: Capture) -> None:
        inputs = open_inputs(capture.frames_directory, InputOptions(**capture.input_options))
        model = register_burst(inputs, parse_run_config(method="m3cam", keep=MERGED_FRAME_COUNT)).model
        self._model, self._truth = model, capture.truth
        self._white_balance_gains = get_white_balance_gains(model.metadata)
        frames = [registered.frame for registered in model.frames]
        planes = [
            expand_cfa(model.intensity_scale.normalize(frame.get_values()), frame.get_color_indices(), None)
            for frame in frames
        ]
        values, recorded_mask = np.array(planes).swapaxes(0, 1)
        self._network_inputs = {
            "values": values * self._white_balance_gains,
            "recorded": recorded_mask,
            "settings": encode_conditioning(model.metadata, model.noise, None)[None],
        }
        self._true_flows = np.array([capture.get_true_flow(frame.index) for frame in frames])

    def measure_flow_errors(self) -> Iterator[tuple[str, float, float]]:
        """Yield each flow estimator's name, mean endpoint error in pixels, and seconds after a warm-up."""
        moving_frames = self._model.frames[1:]
        gyro_flows = _compute_homography_flows(
            [np.eye(3) if frame.gyro_homography is None else frame.gyro_homography for frame in moving_frames]
        )
        gyro_sigma_lr = self._model.gyro_residual_lr or UNKNOWN_FLOW_SIGMA_LR
        pairwise_flows = _compute_homography_flows([frame.homography for frame in moving_frames])
        estimators = {
            "Gyroscope only": lambda: gyro_flows,
            "OpenCV's DIS": self._estimate_dis_flows,
            "Network, images only": lambda: self._run_flow_network(0 * gyro_flows, UNKNOWN_FLOW_SIGMA_LR),
            "Network, from the gyroscope": lambda: self._run_flow_network(gyro_flows, gyro_sigma_lr),
            "Pairwise homography": lambda: pairwise_flows,
            "Network, from that homography": lambda: self._run_flow_network(
                pairwise_flows, _HOMOGRAPHY_SIGMA_LR
            ),
        }
        for name, estimate_flows in estimators.items():
            estimate_flows()
            start_seconds = time.perf_counter()
            flows, seconds = estimate_flows(), time.perf_counter() - start_seconds
            yield name, float(np.linalg.norm(flows - self._true_flows[1:], axis=3)[_INTERIOR].mean()), seconds

    def measure_merge_psnr(self, flow_error_lr: float, rng: np.random.Generator) -> float:
        """Merge with each true flow offset by `flow_error_lr` in a random direction, and return the PSNR."""
        angles = rng.uniform(0, 2 * np.pi, len(self._true_flows))
        flows = (
            self._true_flows + flow_error_lr * np.stack([np.cos(angles), np.sin(angles)], 1)[:, None, None]
        )
        flows[0] = 0
        flows = flows.transpose(0, 3, 1, 2).astype(np.float32)
        (merged,) = OnnxModel(get_shipped_model_path("swin"), "swin")(
            **self._network_inputs, flow=flows, trust=np.ones_like(flows[:, :1])
        )
        image = (merged[0] / self._white_balance_gains).transpose(1, 2, 0)
        return compute_psnr(self._model.intensity_scale.denormalize(image), self._truth)

    def _run_flow_network(self, initial_flows: Array, initial_sigma_lr: float) -> Array:
        """Refine (frames - 1, height, width, 2) flows whose expected error is `initial_sigma_lr`."""
        (flows,) = OnnxModel(get_shipped_model_path("flow"), "flow")(
            **self._network_inputs,
            present=np.ones((len(self._model.frames), 1, FRAME_SIDE_LR, FRAME_SIDE_LR), np.float32),
            start=initial_flows.transpose(0, 3, 1, 2),
            doubt=np.full((len(initial_flows), 1, 1, 1), initial_sigma_lr, np.float32),
        )
        return flows.transpose(0, 2, 3, 1)

    def _estimate_dis_flows(self) -> Array:
        """Estimate the flow from the reference to each other frame with OpenCV's dense inverse search."""
        estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        estimator.setFinestScale(0)
        reference, *moving_images = (
            np.uint8(255 * np.sqrt(demosaic_frame(registered.frame).mean(2).clip(0, 1)))
            for registered in self._model.frames
        )
        return np.array([estimator.calc(reference, image, None) for image in moving_images])


def _compute_homography_flows(homographies: list[Array]) -> Array:
    """Convert frame-to-reference homographies to flows from the reference, (frames, height, width, 2)."""
    positions = [transform_points(np.linalg.inv(matrix), _PIXEL_POSITIONS) for matrix in homographies]
    return (np.array(positions) - _PIXEL_POSITIONS).astype(np.float32)
