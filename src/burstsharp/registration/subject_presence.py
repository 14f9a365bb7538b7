"""Tests of whether a frame that was matched to a region really shows that region's subject.

The match score is a correlation over the frame's own textured pixels within the overlap. It is therefore high
if one line of an empty road fits one edge of a car, or if only the background fits.
"""

import cv2
import numpy as np

from burstsharp.arrays import Array
from burstsharp.imaging.filters import blur_gaussian
from burstsharp.registration.pyramid import RegistrationImage

# All values are tuned.
_CENTER_FRACTION = 0.6  # of each side of the template
_RESIDUAL_SIGMA = 1.5  # pixels; suppresses noise, aliasing and differences in sharpness
_MAX_CENTER_RESIDUAL = 0.5  # RMS, in standard deviations of the template
_MIN_CENTER_SCORE, _MIN_DISPLACED_CENTER_SCORE = 0.3, 0.6  # correlations; a search also finds chance matches


def compute_template_score(aligned: RegistrationImage, template: RegistrationImage) -> float:
    """Correlate the band-pass textures of two aligned images over the whole of `template`.

    Texture of the template that `aligned` lacks, or has out of view, lowers the score: a perfect match of a
    fraction f of it scores sqrt(f).
    """
    return _compute_correlation(_get_texture(aligned), _get_texture(template))


def is_center_replaced(aligned: RegistrationImage, template: RegistrationImage) -> bool:
    """Return whether the middle of `template` shows something else in `aligned`, which has its exposure.

    That requires both other intensities and another texture. Either alone is a shadow or noise. A center that
    has only moved against its background is not replaced, since local motion can model that.
    """
    margins = [round(length * (1 - _CENTER_FRACTION) / 2) for length in template.valid.shape]
    center = tuple(slice(margin, -margin or None) for margin in margins)
    valid = aligned.valid * template.valid
    if not valid[center].any():
        return False
    residual = blur_gaussian((aligned.gray - template.gray) * valid, _RESIDUAL_SIGMA)[center]
    contrast = blur_gaussian(template.gray, _RESIDUAL_SIGMA)[template.valid > 0].std()
    if np.sqrt(np.square(residual).sum() / valid[center].sum()) <= _MAX_CENTER_RESIDUAL * contrast:
        return False
    texture, center_texture = _get_texture(aligned), _get_texture(template)[center]
    if _compute_correlation(texture[center], center_texture * valid[center]) >= _MIN_CENTER_SCORE:
        return False
    scores = cv2.matchTemplate(texture, np.ascontiguousarray(center_texture), cv2.TM_CCORR_NORMED)
    return float(scores.max()) < _MIN_DISPLACED_CENTER_SCORE


def _get_texture(image: RegistrationImage) -> Array:
    """Return the finest band-pass level, (height, width), with 0 where it is invalid or only noise."""
    return np.asarray(image.levels[0].bandpass * image.levels[0].weight, np.float32)


def _compute_correlation(first: Array, second: Array) -> float:
    """Compute the cosine of the angle between two arrays, or 0 if either is zero."""
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))
