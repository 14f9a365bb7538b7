"""The page's explanations of the methods, the merge modes and the limits on resolution."""

from burstsharp.result import LimitingFactor

METHOD_DESCRIPTIONS = {
    "learned": "The best image, from a small network that is held to what the frames recorded.",
    "thorough": "Like learned, without the shortcuts for large images. They take three times as long.",
    "draft": "A fast preview, with rigid motion and no estimate of the blur.",
    "joint": "For evidence and measurement. It fits the image and the motion, with no trained prior.",
    "marginal": "For a few small, noisy frames. It allows for errors in their alignment.",
    "joint+marginal": "First joint, then marginal, as in Pickup et al.'s paper.",
    "map": "A baseline: edge-preserving deblurring on the first alignment.",
    "ml": "A baseline: it fits the frames with no smoothing, so it shows more noise.",
    "average": "The mean of the aligned frames. It lowers the noise, and does not deblur.",
    "m3cam": "Two networks merge four selected frames, as in the M3Cam paper. It cannot rectify.",
    "drizzle": "For astronomy: a linear stack that conserves each star's brightness.",
}
"""One entry for each key of `METHODS`."""

MERGE_DESCRIPTIONS = {
    "auto": "Shows the reference's moment. The other frames outvote only its noise and damage.",
    "reference": "Never outvotes the reference, so its damage stays.",
    "consensus": "Shows what most frames show, which removes passers-by and clouds.",
}
"""One entry for each of `MERGE_MODES`."""

LIMIT_DESCRIPTIONS: dict[LimitingFactor, str] = {
    "compression": "limited by compression",
    "noise": "limited by noise",
    "blur": "limited by blur",
    "no-motion": "limited by a lack of motion",
    "scene-motion": "limited by motion in the scene",
    "none": "near the most that this burst and scale allow",
}
"""The phrase that follows the resolution gain, for each value of `Result.limited_by`."""
