"""The burst of `burstsharp demo` and of the web page's demo."""

from burstsharp.arrays import Array
from burstsharp.simulation.camera import simulate_burst
from burstsharp.simulation.chart import draw_chart

DEMO_SCALE = 4
_CHART_SIZE_HR, _FRAME_COUNT = (640, 480), 24  # chosen


def simulate_demo_frames() -> list[Array]:
    """Simulate 24 frames of the test chart, each (120, 160, 3) uint8. Every call gives the same frames."""
    burst = simulate_burst(draw_chart(_CHART_SIZE_HR), frames=_FRAME_COUNT, scale=DEMO_SCALE, lighting=0.03)
    return burst.quantize_frames()
