"""Properties of a decoded video frame that PyAV does not expose as attributes."""

import struct
from fractions import Fraction
from typing import Any

import numpy as np
from av import VideoFrame
from av.filter import Graph

from burstsharp.formats.orientation import Orientation

# Offset of delta_qp in FFmpeg's AVVideoBlockParams, after four 32-bit integers (x, y, width, height).
_DELTA_QP_OFFSET_BYTES = 16
# The H.264 quantizer step doubles with each increase of QP by this much.
_H264_QP_PER_DOUBLING = 6
# The H.264 QP whose step is one 8-bit level, and the levels from black to white in limited-range video.
_H264_UNIT_STEP_QP, _LUMA_RANGE = 4, 219


def read_orientation(video_frame: VideoFrame) -> Orientation:
    """Read the flips and transposition that are nearest to the frame's display matrix."""
    matrix = video_frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    x_from_x, y_from_x, _, x_from_y, y_from_y = struct.unpack_from("5i", bytes(matrix))
    if abs(y_from_x) > abs(x_from_x):
        return Orientation(y_from_x < 0, x_from_y < 0, True)
    return Orientation(x_from_x < 0, y_from_y < 0)


def compute_quantizer_step(video_frame: VideoFrame) -> float | None:
    """Compute the quantizer step from the mean quantization parameter (QP) of the frame's blocks.

    Returns:
        The step in units of full scale, or 0 for lossless H.264. None unless the codec is H.264, or MPEG-2 or
        one related to it, since other decoders export no QP.
    """
    parameters: Any = video_frame.side_data.get("VIDEO_ENC_PARAMS")
    if parameters is None or parameters.codec_type.name not in ("H264", "MPEG2"):
        return None
    qp_deltas = np.ndarray(
        parameters.nb_blocks,
        np.int32,
        buffer=bytes(parameters),
        offset=parameters.blocks_offset + _DELTA_QP_OFFSET_BYTES,
        strides=(parameters.block_size,),
    )
    mean_qp = parameters.qp + (float(qp_deltas.mean()) if len(qp_deltas) else 0)
    if mean_qp and parameters.codec_type.name == "H264":
        return float(2 ** ((mean_qp - _H264_UNIT_STEP_QP) / _H264_QP_PER_DOUBLING)) / _LUMA_RANGE
    return float(mean_qp) / _LUMA_RANGE


def is_bottom_field_first(video_frame: VideoFrame) -> bool:
    """Return whether the decoder flagged the frame as interlaced with its bottom field displayed first."""
    # PyAV has no accessor for AV_FRAME_FLAG_TOP_FIELD_FIRST, but FFmpeg's select filter can test it.
    graph = Graph()
    source = graph.add_buffer(
        width=video_frame.width, height=video_frame.height, format=video_frame.format, time_base=Fraction(1)
    )
    selector = graph.add("select", "eq(interlace_type,BOTTOMFIRST)")
    graph.link_nodes(source, selector, graph.add("buffersink")).configure()
    graph.push(video_frame)
    try:
        graph.pull()
    except BlockingIOError:
        return False
    return True
