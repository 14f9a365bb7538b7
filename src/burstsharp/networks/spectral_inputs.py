"""Short-time spectra of an estimate and its residual, as the spectral network reads them.

Where the PSF's response is weak, gradient steps restore a frequency only after hundreds of iterations, even
if the samples hold it well above the noise. A Wiener filter of the residual restores it at once, along with
amplified noise. In the spectrum of a small patch, a fence or a row of letters stands out from that noise. The
shipped network was trained with the constants of this module.
"""

from functools import reduce
from operator import add

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from burstsharp.arrays import Array, FloatArray, as_float32
from burstsharp.imaging.blur import Blur
from burstsharp.networks.array_problem import ArrayProblem
from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.unrolled import LOCAL_MEAN_SIGMA_LR

PATCH_SIZE, PATCH_STRIDE = 24, 12
"""In grid pixels."""
FEATURE_COUNT, CANDIDATE_COUNT = 25, 6
"""Per frequency of a patch."""

_WHITENING_DAMPING, _WIENER_DAMPINGS = 3e-4, (0.03, 0.004, 0.0006)  # added to the PSF's power response
CANDIDATE_GAINS = np.array([0.2, 0.5, 0.3, 0.15, 0.5, 0.3], np.float32)  # bring the outputs to unit size
_TAPER = np.sin((np.arange(PATCH_SIZE, dtype=np.float32) + 0.5) * np.float32(np.pi / PATCH_SIZE))
_WINDOW = np.outer(_TAPER, _TAPER)  # its squares sum to 1 over the four patches that cover a pixel
_FREQUENCIES = as_float32(np.hypot(np.fft.fftfreq(PATCH_SIZE)[:, None], np.fft.rfftfreq(PATCH_SIZE)))


class PatchSpectra:
    """The luma of one estimate and of its residuals, in half-overlapping patches.

    Attributes:
        row_count: The number of rows of patches.
        power: The PSF's power response at the frequencies of a patch, (24, 13).
    """

    def __init__(self, problem: ArrayProblem, estimate: FloatArray) -> None:
        """Filter the residual of `estimate`, (1, 3, height, width). Device arrays are copied to the host."""
        conditioning, sigma_hr = problem.conditioning, LOCAL_MEAN_SIGMA_LR * problem.conditioning.scale
        assert problem.subset_corrections is not None and problem.subset_shares is not None
        luma, density, back_projection, map_difference, reference_correction, misfit, reference_share = (
            np.asarray(planes.mean(1, keepdims=True))
            for planes in (
                estimate,
                problem.density,
                problem.compute_residuals(estimate)[1],
                problem.map_estimate - estimate,
                problem.subset_corrections[:, :3],
                problem.misfit,
                problem.subset_shares[:, :1],
            )
        )
        density, level = problem.blur_planes(density, sigma_hr) + 1e-4, problem.blur_planes(luma, sigma_hr)
        noise_variance = conditioning.shot_noise * level.clip(0) + conditioning.read_noise
        channel_count = 3 - 2 * conditioning.is_gray
        maps = (
            np.log(noise_variance / (channel_count * density) + 1e-10),
            np.log(misfit.clip(0.1, 100)),
            0.7 * np.log((density * conditioning.scale**2).clip(0.05, 64)) - 1.3,
            3 * reference_share - 0.5,
        )
        self._maps = split_into_patches(pad_to_patches(np.concatenate(maps, 1)[0])).mean((3, 4))
        self.row_count = self._maps.shape[1]

        # Dividing by the root of the density on both sides keeps the noise stationary within the filter.
        root_density = pad_to_patches(np.sqrt(density[0]))
        shape = root_density.shape[1:]
        power = _compute_power_response(problem, shape)
        spectrum = np.fft.rfft2(pad_to_patches(back_projection[0]) / root_density)
        filters = (power + _WHITENING_DAMPING) ** -0.5, *(1 / (power + d) for d in _WIENER_DAMPINGS[1:])
        filtered = np.fft.irfft2(spectrum * np.stack(filters), shape) / root_density
        others = pad_to_patches(np.concatenate([luma - level, map_difference, reference_correction], 1)[0])
        self._patches = split_into_patches(np.concatenate([others[:1], filtered, others[1:]]))
        self.power = power[:: shape[0] // PATCH_SIZE, :: shape[1] // PATCH_SIZE]
        self._conditioning = Conditioning(*(scalar.item() for scalar in conditioning))

    def encode_row(self, row: int) -> tuple[FloatArray, Array]:
        """Compute the network's features, and the spectra that its outputs multiply, for one row of patches.

        Returns:
            (FEATURE_COUNT, patches, 24, 13), and complex (CANDIDATE_COUNT, patches, 24, 13). The candidates
            are the estimate's detail, three Wiener filters of its residual, its difference from the MAP
            estimate, and what the reference alone would change in that.
        """
        spectra, power = transform_patches(self._patches[:, row]), self.power
        conditioning = self._conditioning
        log_noise_variance, *local_features = self._maps[:, row, :, None, None]
        whitened = spectra[[0, 1, 4, 5]] * (np.exp(-0.5 * log_noise_variance) / PATCH_STRIDE)
        # Powers over the noise's, then the cross spectra of four pairs.
        first, second = [0, 1, 2, 3, 1, 1, 2, 3], [0, 1, 2, 3, 0, 2, 0, 0]
        products = np.ascontiguousarray((whitened[first] * whitened[second].conj()).real)
        smoothed = _smooth_spectra(products)
        coherences = 2 * smoothed[4:] / np.sqrt(smoothed[first[4:]] * smoothed[second[4:]] + 1e-6)
        detail_power, residual_power = products[:2]
        features = (
            *(0.4 * np.log(response + 1e-4) + 1.5 for response in (power, _smooth_spectra(power))),
            0.7 * np.log(residual_power + 0.1),
            np.log(smoothed[1] + 0.05),
            np.log((residual_power * power).sum((1, 2), keepdims=True) / power.sum() + 0.05),
            np.log(residual_power.mean((1, 2), keepdims=True) + 0.05),
            *(
                0.3 * np.log(values + 0.3) - 1
                for values in (detail_power, smoothed[0], detail_power.mean((1, 2), keepdims=True))
            ),
            *0.5 * np.log(smoothed[2:4] + 0.1),
            *coherences,
            *local_features,
            conditioning.scale * _FREQUENCIES - 0.7,
            4 * _FREQUENCIES - 1.5,
            0.3 * log_noise_variance + 3.3,
            0.7 * np.log(conditioning.registration_sigma_lr + 0.01) + 2.3,
            conditioning.is_linear,
            conditioning.is_compressed,
            conditioning.is_chroma_subsampled,
        )
        spectra[1] *= np.sqrt(power + _WHITENING_DAMPING) / (power + _WIENER_DAMPINGS[0])
        return np.stack(np.broadcast_arrays(*features), dtype=np.float32), spectra * CANDIDATE_GAINS[
            :, None, None, None
        ]


def pad_to_patches(planes: FloatArray) -> FloatArray:
    """Pad (channels, height, width) to multiples of `PATCH_SIZE`, so that four patches cover each pixel."""
    paddings = [(PATCH_STRIDE, PATCH_STRIDE + -side % PATCH_SIZE) for side in planes.shape[1:]]
    return np.pad(planes, [(0, 0), *paddings], "reflect")


def split_into_patches(planes: FloatArray) -> FloatArray:
    """View padded planes as (channels, patch rows, patch columns, 24, 24)."""
    return sliding_window_view(planes, (PATCH_SIZE, PATCH_SIZE), (1, 2))[:, ::PATCH_STRIDE, ::PATCH_STRIDE]


def transform_patches(patches: FloatArray) -> Array:
    """Compute the windowed real FFT of each patch."""
    return np.fft.rfft2(patches * _WINDOW)


def synthesize_plane(spectra: Array, shape: tuple[int, ...]) -> FloatArray:
    """Invert the padding, the splitting and the transform: (patch rows, patch columns, 24, 13) to `shape`."""
    patches = np.fft.irfft2(spectra, _WINDOW.shape) * _WINDOW
    head, tail = np.s_[:PATCH_STRIDE], np.s_[PATCH_STRIDE:]
    rows = patches[:-1, :, tail] + patches[1:, :, head]
    blocks = rows[:, :-1, :, tail] + rows[:, 1:, :, head]
    return as_float32(blocks.swapaxes(1, 2).reshape(len(blocks) * PATCH_STRIDE, -1)[: shape[0], : shape[1]])


def _smooth_spectra(spectra: FloatArray) -> FloatArray:
    """Filter the last two axes with [1, 2, 1] / 4. Rows of frequencies wrap around, and columns replicate."""
    rows = 2 * spectra + np.roll(spectra, 1, -2) + np.roll(spectra, -1, -2)
    taps = np.array([[1, 2, 1]], np.float32) / 16
    smoothed = cv2.filter2D(rows.reshape(-1, rows.shape[-1]), -1, taps, borderType=cv2.BORDER_REPLICATE)
    return as_float32(smoothed.reshape(spectra.shape))


def _compute_power_response(problem: ArrayProblem, shape: tuple[int, ...]) -> FloatArray:
    """Compute the mean of the groups' luma |H|^2, each over its peak, on the real FFT's grid for `shape`."""
    weights = [float(equations.density.sum()) + 1e-9 for equations, _ in problem.groups]
    powers = (np.abs(compute_transfer_function(blur, shape)) ** 2 for _, blur in problem.groups)
    return as_float32(
        reduce(add, (power * (weight / power.max()) for weight, power in zip(weights, powers, strict=True)))
        / sum(weights)
    )


def compute_transfer_function(blur: Blur, shape: tuple[int, ...]) -> Array:
    """Compute the frequency response of the first channel of `blur`, on the real FFT's grid for `shape`."""
    response_y, response_x = (
        blur.select_first_channel().compute_axis_responses(axis, frequencies).astype(np.complex64)
        for axis, frequencies in enumerate((np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1])))
    )
    return np.asarray(response_y.T @ response_x)
