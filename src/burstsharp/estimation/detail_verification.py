"""The last step of every method with a prior: a check of the estimate's detail against the frames."""

from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.peak_clipping import spread_clipped_peaks
from burstsharp.estimation.reference_detail import restore_reference_detail
from burstsharp.estimation.reproducibility import remove_unreproduced_detail
from burstsharp.estimation.tile import Tile

_MIN_FRAME_COUNT = 6  # a half of fewer than three frames is too aliased to reproduce real detail; tuned


def verify_detail(model: BurstModel, tile: Tile) -> None:
    """Remove unreproduced detail, restore the reference's where the scene moves, and keep peaks under white.

    The sample coordinates must be current. The first step is skipped by the fast profile and for few frames.
    """
    if tile.profile.compares_halves and len(model.frames) >= _MIN_FRAME_COUNT:
        remove_unreproduced_detail(model, tile)
    restore_reference_detail(model, tile)
    spread_clipped_peaks(model, tile)
