"""The record that describes a method to the pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.profile import FULL_PROFILE, SolverProfile
from burstsharp.estimation.tile import Tile

type CalibrationStage = Callable[[BurstModel, Sequence[Tile]], BurstModel]
"""Estimates shared parameters from the calibration tiles, which it may update, and returns the new model."""
type TileStage = Callable[[BurstModel, Tile], None]
"""Updates one tile under a calibrated model."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """A reconstruction method. It holds no state, so runs and threads share one record."""

    calibration_stages: tuple[CalibrationStage, ...]
    """Run once, in order, on one tile that covers the output or on up to 8 textured sample tiles."""
    initialize_tile: TileStage
    """Brings a tile that calibration did not use to the state of those that it did."""
    reconstruct_tile: TileStage
    """Leaves the final image in `tile.estimate`."""
    min_scale: float = 2.0
    """A coarser grid cannot hold a narrow PSF, so a smaller scale is solved at this one and resized."""
    max_scale: float = 8.0
    """Likewise for a larger scale."""
    max_tile_pixels: int = 1_000_000
    """The largest tile that it is given, in output pixels, which bounds its memory."""
    profile: SolverProfile = FULL_PROFILE
    allows_fast_profile: bool = False
    """After calibration, a large output or a `Zoom` uses `FAST_PROFILE` instead of `profile`."""
    default_keep_count: int | None = None
    """The default of `--keep`. None keeps all frames."""
    reports_prior: bool = False
    """The result is a MAP estimate under the Huber prior, whose parameters belong in the report."""
    deconvolves: bool = True
    """False if the result keeps the frames' blur and has no prior, so that neither can be reduced."""
    supports_cuda: bool = False
    bind_models: Callable[[Method, Sequence[Path]], Method] | None = None
    """Returns the method with the networks in the user's `--model` files. None if it has no network."""
