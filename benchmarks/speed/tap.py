"""Print the seconds of a tap's first look and of its result, with the calls that the page's server makes.

python benchmarks/speed/tap.py VIDEO
"""

import sys
from statistics import median

from timing import time_call

import burstsharp

FIRST_LOOK_FRAME_COUNT = 5
BOXES = [(x, 500, 96, 72) for x in (200, 600, 1000, 1400)]  # the first is a warm-up


def print_tap_seconds(path: str) -> None:
    """Open and decode the video, and print the median time of each kind of request."""
    burst = burstsharp.OpenedBurst(path)
    burst.preload(plan := burst.plan(reference=len(burst) // 2))
    start = plan.reference - FIRST_LOOK_FRAME_COUNT // 2
    first_look = {"method": "draft", "frames": range(start, start + FIRST_LOOK_FRAME_COUNT)}
    for settings in (first_look, {"frames": plan.frames}):
        seconds = [
            time_call(burst.resolve, roi=box, scale=4, reference=plan.reference, **settings) for box in BOXES
        ]
        print(median(seconds[1:]))


if __name__ == "__main__":
    print_tap_seconds(sys.argv[1])
