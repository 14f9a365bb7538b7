"""Calibration of the outlier test on the burst itself.

The test assumes white noise. Codecs and in-camera denoising leave errors that are correlated and that grow
with the texture, so that every frame would count as an outlier. The tolerance is therefore raised to the
disagreement that is typical of the burst, but only as far as a degradation can explain it: in a scene that
moves everywhere the frames disagree too, and there the reference must prevail.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array
from burstsharp.estimation.model import BurstModel, DegradationTolerance
from burstsharp.estimation.sample_updates import measure_disagreement
from burstsharp.estimation.tile import Tile

_WHITE_NOISE_DISAGREEMENT = 0.15  # the typical value on simulated bursts with white noise
# All values below are tuned.
_TYPICAL_QUANTILE = 0.4  # over a frame's samples, so that moving things of up to half the area do not count
_TEXTURE_QUANTILES = (0.15, 0.35, 0.6, 0.8, 0.95)  # the edges of the texture bins
_MAX_FRAME_COUNT, _MIN_BIN_COUNT = 8, 10
# Relative disagreements in flat areas that are put down to the scene rather than to a degradation.
_LOSSY_BASELINE, _LOSSLESS_BASELINE = 2, 6
_TEXTURE_NOISE_FACTOR = (
    4  # denoising leaves up to this much more noise variance on texture than in flat areas
)
_KNEES = np.geomspace(0.3, 3000, 17)


def calibrate_tolerance(model: BurstModel, tiles: Sequence[Tile]) -> BurstModel:
    """Return the model with `tolerance` fitted to the typical disagreement with the reference, by texture."""
    if len(model.frames) < 3 or model.merge == "reference":
        return model
    time_distances = [abs(frame.frame.index - model.reference.frame.index) for frame in model.frames[1:]]
    neighbor_indices = (1 + np.argsort(time_distances, kind="stable")[:2]).tolist()
    if (neighbor_table := _tabulate_by_texture(model, tiles, neighbor_indices)) is None:
        return model
    # Motion changes flat areas least, and adjacent frames least, so their disagreement is correlated noise.
    baseline = _LOSSY_BASELINE if model.metadata.compressed else _LOSSLESS_BASELINE
    correlated_noise = max(neighbor_table[1][:, 0].mean() - baseline, 0)
    max_variance = 1 + _TEXTURE_NOISE_FACTOR * correlated_noise + model.quantization_variance
    spread_indices = np.rint(np.linspace(1, len(model.frames) - 1, _MAX_FRAME_COUNT)).astype(int).tolist()
    if max_variance == 1 or (table := _tabulate_by_texture(model, tiles, spread_indices)) is None:
        return replace(model, tolerance=DegradationTolerance())
    textures, variances = table
    return replace(
        model, tolerance=_fit_tolerance(textures, np.clip(np.median(variances, 0), 1, max_variance))
    )


def _tabulate_by_texture(
    model: BurstModel, tiles: Sequence[Tile], model_indices: Sequence[int]
) -> tuple[Array, Array] | None:
    """Measure the typical disagreement of these frames with the reference, in six bins of texture.

    Returns:
        The median texture of each bin, and the disagreement over that of white noise, (frames, bins), for
        the frames that fill all bins. None if no frame does.
    """
    tile_rows = parallel.map_parallel(lambda tile: measure_disagreement(model, tile, model_indices), tiles)
    frame_rows = [
        np.concatenate([np.zeros((0, 2)), *(rows[index] for rows in tile_rows if index in rows)])
        for index in set(model_indices)
    ]
    all_textures = np.concatenate(frame_rows)[:, 0]
    if not len(all_textures):
        return None
    edges, table = np.quantile(all_textures, _TEXTURE_QUANTILES), []
    for rows in frame_rows:
        bins = np.digitize(rows[:, 0], edges)
        if np.bincount(bins, minlength=len(edges) + 1).min() >= _MIN_BIN_COUNT:
            table.append(
                [np.quantile(rows[bins == index, 1], _TYPICAL_QUANTILE) for index in range(len(edges) + 1)]
            )
    centers = np.convolve([0, *_TEXTURE_QUANTILES, 1], [0.5, 0.5], "valid")
    return (
        (np.quantile(all_textures, centers), np.array(table) / _WHITE_NOISE_DISAGREEMENT) if table else None
    )


def _fit_tolerance(textures: Array, variances: Array) -> DegradationTolerance:
    """Fit flat + textured * texture / (texture + knee) to `variances`, by least squared relative error."""
    candidates = []
    for knee in _KNEES:
        design = np.stack([np.ones_like(textures), textures / (textures + knee)], 1) / variances[:, None]
        textured = max(float(np.linalg.lstsq(design, np.ones(len(design)))[0][1]), 0)
        flat = max(float(design[:, 0] @ (1 - textured * design[:, 1]) / (design[:, 0] @ design[:, 0])), 1)
        error = np.square(design @ (flat, textured) - 1).sum()
        candidates.append((error, DegradationTolerance(flat, textured, float(knee))))
    return min(candidates)[1]
