"""A model and a tile with the true parameters of a simulated burst, for direct tests of the estimators."""

from burstsharp.estimation.tile import Tile
from burstsharp.research import Problem


def build_problem(burst, *, homographies=None, psf=0.4, **options):
    """Return the `Problem` of a `SimulatedBurst`, by default with its true homographies."""
    homographies = burst.homographies if homographies is None else homographies
    known_parameters = {"gains": burst.gains, "offsets": burst.offsets, "scale": burst.scale}
    return Problem(burst.frames, homographies, psf=psf, **known_parameters, **options)


def build_model_and_tile(problem):
    """Return the problem's `BurstModel`, and a `Tile` with all its samples and an estimate of zeros."""
    model = problem._model
    tile = Tile(model, problem._grid)
    tile.update_coordinates(model)
    return model, tile
