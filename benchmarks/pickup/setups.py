"""The paper's synthetic bursts, simulated from a drawn eye chart, and its pairwise registration."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from burstsharp.research import Estimate, Problem
from burstsharp.simulation import SimulatedBurst, simulate_burst

FRAME_SIDE_LR, SCALE, FRAME_COUNT, PSF_SIGMA_LR, SNR_DB = 30, 4, 16, 0.4, 30
BORDER_HR = SCALE  # excluded from every score, since not every frame covers it
FINITE_DIFFERENCE_STEP_LR = 1 / 8
ECC_BORDER_LR = 3
SUPERSAMPLING = 4  # canvas pixels per chart pixel
# Each line's text and letter height, in pixels of a chart of side 120.
CHART_LINES = (("E F P", 29), ("T O Z L", 21), ("P E D C F", 16), ("D E F P O T", 13), ("L E F O D P C", 11))


@cache
def draw_eye_chart(side_hr: int = FRAME_SIDE_LR * SCALE) -> np.ndarray:
    """Draw a square grayscale eye chart, with values in [0, 1]."""
    canvas_side = SUPERSAMPLING * side_hr
    canvas, pixels_per_unit = Image.new("L", (canvas_side, canvas_side), 235), canvas_side / 120
    top = 4 * pixels_per_unit
    for text, height in CHART_LINES:
        font = ImageFont.load_default(height * pixels_per_unit * 1.3)
        stroke_width = height * pixels_per_unit / 22
        ImageDraw.Draw(canvas).text((canvas_side // 2, top), text, 20, font, "mt", stroke_width=stroke_width)
        top += (height + 4.6) * pixels_per_unit
    return np.asarray(canvas.resize((side_hr, side_hr), Image.Resampling.BOX), np.float32) / 255


def compute_rmse(image: np.ndarray, truth: np.ndarray) -> float:
    """Compute the RMS error without the border, in 8-bit gray levels."""
    return 255 * float(np.sqrt(np.mean(np.square(image - truth)[BORDER_HR:-BORDER_HR, BORDER_HR:-BORDER_HR])))


def build_translations(shifts: np.ndarray) -> np.ndarray:
    """Build (frames, 3, 3) homographies from (frames, 2) shifts (dx, dy)."""
    homographies = np.tile(np.eye(3), (len(shifts), 1, 1))
    homographies[:, :2, 2] = shifts
    return homographies


@dataclass(frozen=True)
class Registration:
    """The motion and lighting of all frames, as in `SimulatedBurst`."""

    homographies: np.ndarray
    gains: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class Trial:
    """One simulated burst of an experiment."""

    burst: SimulatedBurst
    noise_sigma: float

    @classmethod
    def from_seed(
        cls,
        seed: int,
        *,
        has_grid_shifts: bool = False,
        scene: np.ndarray | None = None,
        frame_count: int = FRAME_COUNT,
        snr_db: float = SNR_DB,
    ) -> Trial:
        """Simulate a burst with section 5's random shifts, or section 6's 4x4 grid of shifts.

        `scene` defaults to the eye chart. `snr_db` is the ratio of frame 0's variance to the noise's.
        """
        shifts = np.random.default_rng(seed).uniform(-1, 1, (frame_count, 2))
        if has_grid_shifts:
            # The roll moves the zero shift to the front.
            shifts = np.roll(np.indices((4, 4)).reshape(2, -1).T / 4 - 0.5, -10, 0)
        shifts[0] = 0
        scene = draw_eye_chart() if scene is None else scene
        options = {"scale": SCALE, "psf": PSF_SIGMA_LR, "lighting": 0.1, "seed": seed}
        options["homographies"] = build_translations(shifts)
        noise_sigma = float(simulate_burst(scene, noise=0, **options).frames[0].std() * 10 ** (-snr_db / 20))
        return cls(simulate_burst(scene, noise=noise_sigma, **options), noise_sigma)

    @property
    def true_registration(self) -> Registration:
        """The motion and lighting that were simulated."""
        return Registration(self.burst.homographies, self.burst.gains, self.burst.offsets)

    def register_pairwise(self) -> Registration:
        """Fit each frame's shift to frame 0 by ECC, then its lighting: the paper's "fixed" registration.

        It was most accurate on frames without their borders, blurred by one pixel to suppress aliasing.
        """
        reference, *moving_frames = (cv2.GaussianBlur(frame, (0, 0), 1) for frame in self.burst.frames)
        criteria, border = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-8), ECC_BORDER_LR
        rows = [(0, 0, 1, 0)]  # dx, dy, gain, offset
        for frame in moving_frames:
            crop = frame[border:-border, border:-border].copy()
            warp = np.float32([[1, 0, border], [0, 1, border]])
            _, warp = cv2.findTransformECC(crop, reference, warp, cv2.MOTION_TRANSLATION, criteria, None, 1)
            flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
            prediction = cv2.warpAffine(reference, warp, crop.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
            rows.append((*(warp[:, 2] - border), *np.polyfit(prediction.ravel(), crop.ravel(), 1)))
        parameters = np.array(rows)
        return Registration(build_translations(parameters[:, :2]), parameters[:, 2], parameters[:, 3])

    def build_problem(self, registration: Registration, psf_sigma_lr: float = PSF_SIGMA_LR) -> Problem:
        """Build the reconstruction problem of this burst, starting from `registration`."""
        return Problem(
            self.burst.frames,
            registration.homographies,
            gains=registration.gains,
            offsets=registration.offsets,
            scale=SCALE,
            psf=psf_sigma_lr,
            noise=self.noise_sigma,
            motion="shift",
        )

    def compute_registration_errors(self, estimate: Registration | Estimate) -> tuple[float, float]:
        """Compute the mean absolute errors of the shifts, in pixels per axis, and of mid-gray, in levels."""
        shift_errors = (estimate.homographies - self.burst.homographies)[1:, :2, 2]
        level_errors = (estimate.gains - self.burst.gains) / 2 + estimate.offsets - self.burst.offsets
        return float(np.abs(shift_errors).mean()), 255 * float(np.abs(level_errors[1:]).mean())

    def compute_cramer_rao_bound(self) -> float:
        """Compute the bound on the mean absolute shift error, in pixels, for a known scene.

        The variance is doubled because the shifts are relative to frame 0, which has its own error.
        """
        steps = FINITE_DIFFERENCE_STEP_LR * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
        _, right, left, down, up = simulate_burst(
            self.burst.truth, scale=SCALE, psf=PSF_SIGMA_LR, noise=0, homographies=build_translations(steps)
        ).frames
        gradients = np.stack([(right - left).ravel(), (down - up).ravel()]) / (2 * FINITE_DIFFERENCE_STEP_LR)
        variances = 2 * self.noise_sigma**2 * np.diag(np.linalg.inv(gradients @ gradients.T))
        return float(np.sqrt(2 / np.pi * variances).mean())
