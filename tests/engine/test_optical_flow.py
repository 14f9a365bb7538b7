"""The chained optical flow, against the known motion of a square."""

import numpy as np

from burstsharp.imaging.filters import blur_gaussian
from burstsharp.registration.optical_flow import FlowChain
from burstsharp.registration.pyramid import RegistrationImage

STEP, FRAME_COUNT = 5, 9


def draw_frame(frame_index):
    """Draw a bright textured square that moves right by `STEP` pixels a frame, on a static texture."""
    background, square = blur_gaussian(np.random.default_rng(0).random((64, 96, 2), np.float32), 1).T.mT
    background[24:40, 8 + STEP * frame_index :][:, :16] = square[:16, :16] + 0.3
    return RegistrationImage(background[..., None], np.ones((64, 96), np.float32), np.eye(3), False, 0.002)


def compute_flows(request_order):
    """Return the flow of each frame after the reference, by frame index, requested in `request_order`."""
    chain = FlowChain(draw_frame(0))
    getters = {index: chain.add_frame(draw_frame(index), np.eye(3)) for index in range(1, FRAME_COUNT)}
    return {index: getters[index]() for index in request_order}


def test_fast_square_is_followed_in_any_order_of_requests():
    in_order, shuffled = compute_flows(range(1, FRAME_COUNT)), compute_flows([3, 1, 8, 5, 2, 7, 4, 6])
    for index, flow in shuffled.items():
        np.testing.assert_array_equal(flow.vectors, in_order[index].vectors)
        column, row, _ = np.rint(flow.from_frame @ [16 + STEP * index, 32, 1]).astype(int)
        np.testing.assert_allclose(flow.vectors[row, column], [-STEP * index, 0], atol=1)
