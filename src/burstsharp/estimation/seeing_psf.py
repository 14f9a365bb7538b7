"""The PSF of frames that were stacked through turbulence.

Seeing has a narrow core and a wide halo, and a stack keeps traces of noise and compression that are sharper
than either. At the pixels' own spacing the PSF network sees only those. So it reads the stack as a camera
with coarser pixels would have recorded it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.psf_estimation import FitStatistics, extract_psf_features
from burstsharp.estimation.psf_observation import PsfObservation, WeightedSamples, build_psf_observation
from burstsharp.geometry import Box, make_translation
from burstsharp.imaging.psf import Psf
from burstsharp.imaging.psf_regression import predict_psf
from burstsharp.imaging.sampling import SampleCoordinates
from burstsharp.registration.pyramid import get_stored_box
from burstsharp.registration.registered_frame import RegisteredFrame

# All values are tuned.
_STRIDES = 2, 3, 4  # input pixels per coarse pixel
_SCALE = 3  # grid pixels per coarse pixel
_MIN_SIDE = 16  # coarse pixels
_MIN_RESOLVED_SIGMA = 0.37  # coarse pixels; under it, the estimate tells more of the stride than of the PSF
_SIGMA_FACTOR, _MAX_SIGMA_LR = 0.95, 2.0  # too wide a PSF rings
_TYPICAL_FIT = FitStatistics(
    registration_sigma_lr=0.02, rigid_fraction=1, mean_robust_weight=0.9, relative_noise=0.3
)


def estimate_seeing_psf(model: BurstModel, boxes: Sequence[Box]) -> BurstModel:
    """Return the model with the PSF that the coarsest stride which resolves it shows in `boxes`.

    `boxes` are in the reference's display pixels. If no stride resolves the PSF, the model is unchanged.
    """
    for stride in _STRIDES:
        observations = [
            _observe_box(model, box, stride) for box in boxes if min(box[2:]) >= _MIN_SIDE * stride
        ]
        if not observations:
            break
        sigma = predict_psf(extract_psf_features(observations, _TYPICAL_FIT), 1).sigma
        if sigma < _MIN_RESOLVED_SIGMA:
            break
        psf = Psf("pixel", min(_SIGMA_FACTOR * stride * sigma, _MAX_SIGMA_LR))
        model = model.replace_psf(psf, is_known=True)
    return model


def _observe_box(model: BurstModel, box: Box, stride: int) -> PsfObservation:
    """Build the network's input for `box`, as if the pixels were `stride` times as far apart."""
    zoom = _SCALE / stride
    to_grid = np.diag([zoom, zoom, 1]) @ make_translation(-box.x, -box.y)

    def get_samples(registered: RegisteredFrame, step: int) -> WeightedSamples:
        frame = registered.frame.crop(get_stored_box(registered.frame, box))
        values = np.ascontiguousarray(model.intensity_scale.normalize(frame.get_values()[::step, ::step]))
        color_indices = frame.get_color_indices()[::step, ::step].copy() if model.is_mosaic else None
        homography = to_grid @ registered.homography @ frame.to_display @ np.diag([step, step, 1])
        weight = np.full(values.shape[:2], (step / stride) ** 2, np.float32)
        if frame.valid is not None:
            weight *= frame.valid[::step, ::step]
        coordinates = SampleCoordinates.from_homography(homography, values.shape, color_indices)
        return WeightedSamples(coordinates, values, weight)

    frames = [get_samples(model.reference, stride), *(get_samples(frame, 1) for frame in model.frames)]
    metadata = replace(model.metadata, compressed=False, chroma_step=(1, 1))
    shape = int(box.height * zoom), int(box.width * zoom)
    return build_psf_observation(frames, shape, _SCALE, metadata, model.is_mosaic)
