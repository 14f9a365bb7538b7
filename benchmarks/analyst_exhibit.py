"""Measure `--rectify` and `verify` on a simulated plate, and draw the figure of the analyst's guide.

python benchmarks/analyst_exhibit.py [--seeds N] [--output FILE]
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import cyclopts
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from burstsharp import super_resolve, verify_report
from burstsharp.report import write_reports
from burstsharp.simulation import simulate_burst

SCALE, FRAME_COUNT = 4, 16
FRAME_SIZE_LR = 96, 64
PLATE_ASPECT, PLATE_HEIGHT_LR = 520 / 110, 16
FOCAL_LENGTH_LR = 300
SUPERSAMPLING = 2  # scene pixels per output pixel
TEXTURE_SIZE = 2080, 440
TEXTURE_MARGIN = 1600  # texture pixels of the surface around the plate


class View(NamedTuple):
    """The plate's orientation, in degrees."""

    yaw: float
    pitch: float
    roll: float


VIEWS = View(45, 0, 0), View(45, 15, 20)


def draw_surface(seed: int) -> np.ndarray:
    """Draw a plate with two lines of text on a mottled surface, as float32 gray."""
    rng = np.random.default_rng(seed)
    plate = Image.new("L", TEXTURE_SIZE, 225)
    draw = ImageDraw.Draw(plate)
    for row, font_size, length in ((150, 290, 10), (355, 130, 24)):
        text = "".join(rng.choice(list("ABDEGKMNRSZ0235689"), length))
        draw.text(
            (TEXTURE_SIZE[0] / 2, row), text, 25, ImageFont.load_default(font_size), "mm", stroke_width=3
        )
    size = tuple(side + 2 * TEXTURE_MARGIN for side in TEXTURE_SIZE)
    surface = cv2.resize(
        rng.uniform(0.2, 0.5, (24, 36)).astype(np.float32), size, interpolation=cv2.INTER_CUBIC
    )
    surface[TEXTURE_MARGIN:-TEXTURE_MARGIN, TEXTURE_MARGIN:-TEXTURE_MARGIN] = np.asarray(plate) / 255
    return surface


def project_corners(view: View) -> np.ndarray:
    """Project the plate's corners through a pinhole, to (4, 2) positions in the reference frame."""
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * (PLATE_ASPECT, 1, 0)
    for axis, angle in zip((1, 0, 2), np.radians(view), strict=True):
        corners = corners @ cv2.Rodrigues(angle * np.eye(3)[axis])[0].T
    depths = corners[:, 2:] + 2 * FOCAL_LENGTH_LR / PLATE_HEIGHT_LR
    return FOCAL_LENGTH_LR * corners[:, :2] / depths + (np.array(FRAME_SIZE_LR) - 1) / 2


def get_outer_corners(size: tuple[int, ...]) -> np.ndarray:
    """Return the (4, 2) outer corners of an image of `size` (width, height)."""
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size - 0.5


def warp_corners(
    image: np.ndarray, source: np.ndarray, target: np.ndarray, size: tuple[int, ...]
) -> np.ndarray:
    """Warp `image` to `size` by Lanczos interpolation, so that the points `source` land on `target`."""
    matrix = cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))
    return cv2.warpPerspective(image, matrix, size, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def simulate_frames(surface: np.ndarray, corners: np.ndarray, seed: int) -> list[np.ndarray]:
    """Simulate handheld 8-bit frames that show the plate of `surface` at `corners`."""
    factor = SCALE * SUPERSAMPLING
    scene = warp_corners(
        cv2.GaussianBlur(surface, (0, 0), 1.2),  # against aliasing in the warp
        get_outer_corners(TEXTURE_SIZE) + TEXTURE_MARGIN,
        (corners + 0.5) * factor - 0.5,
        tuple(factor * side for side in FRAME_SIZE_LR),
    )
    return simulate_burst(
        scene, frames=FRAME_COUNT, scale=factor, psf=0.45, noise=0.015, seed=seed
    ).quantize_frames()


def measure_corner_error(image: np.ndarray, truth: np.ndarray) -> float:
    """Fit a homography from `truth` to `image`, and return its largest displacement of a corner in pixels."""
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-7
    matrix = cv2.findTransformECC(
        truth, image, np.eye(3, dtype=np.float32), cv2.MOTION_HOMOGRAPHY, criteria, None, 5
    )[1]
    corners = get_outer_corners(truth.shape[::-1])
    return float(np.linalg.norm(cv2.perspectiveTransform(corners[None], matrix)[0] - corners, axis=1).max())


def compute_psnr(image: np.ndarray, truth: np.ndarray) -> float:
    """Compute the PSNR of `image`, clipped to [0, 1], in dB."""
    return float(-10 * np.log10(np.mean(np.square(image.clip(0, 1) - truth))))


def measure_view(view: View, seed: int, method: str) -> dict[str, np.ndarray]:
    """Print the figures of one burst, and return the panels of its picture by title."""
    surface, corners = draw_surface(seed), project_corners(view)
    frames = simulate_frames(surface, corners, seed)
    settings = {"scale": SCALE, "reference": 0, "method": method, "threads": 1}
    rectified = super_resolve(frames, rectify=corners, aspect=PLATE_ASPECT, **settings)
    upright = super_resolve(frames, roi=rectified.region, **settings)
    size = rectified.image.shape[::-1]
    warped = warp_corners(
        upright.image, (corners - upright.region[:2] + 0.5) * SCALE - 0.5, get_outer_corners(size), size
    )
    plate = surface[TEXTURE_MARGIN:-TEXTURE_MARGIN, TEXTURE_MARGIN:-TEXTURE_MARGIN]
    truth = cv2.resize(plate, size, interpolation=cv2.INTER_AREA)
    start_seconds = time.perf_counter()
    rectified.render(sharpness=1.5, denoise=0.5)
    render_seconds = time.perf_counter() - start_seconds
    print(
        f"{view}, seed {seed}: corner error {measure_corner_error(rectified.image, truth):.2f} px; "
        f"rectified {compute_psnr(rectified.image, truth):.2f} dB, "
        f"warped afterwards {compute_psnr(warped, truth):.2f} dB; "
        f"{rectified.seconds:.1f} s against {upright.seconds:.1f} s; rendered again in {render_seconds:.3f} s"
    )
    return {
        "One frame": cv2.resize(frames[0] / 255, None, fx=SCALE, fy=SCALE, interpolation=cv2.INTER_NEAREST),
        "That frame, rectified": cv2.resize(rectified.before, size, interpolation=cv2.INTER_CUBIC),
        f"{FRAME_COUNT} frames, --rectify": rectified.image,
    }


def measure_verification() -> None:
    """Print the outcome of `verify` on an untouched case, and after a change of one bit in each file."""
    corners = project_corners(VIEWS[0])
    with TemporaryDirectory() as name:
        paths = [Path(name, f"{index}.png") for index in range(FRAME_COUNT)]
        for path, frame in zip(paths, simulate_frames(draw_surface(0), corners, 0), strict=True):
            Image.fromarray(frame).save(path)
        result = super_resolve(paths, rectify=corners, aspect=PLATE_ASPECT, threads=1)
        output, report = Path(name, "plate.png"), Path(name, "plate.json")
        result.save(output)
        write_reports(result, report, output=output)
        print(f"verify, untouched: {verify_report(report, threads=1).status}")
        for label, path in (("input", paths[5]), ("output", output)):
            original_bytes, pixels = path.read_bytes(), np.array(Image.open(path))
            pixels[10, 10] ^= 1
            Image.fromarray(pixels).save(path)
            print(f"verify, changed {label}: {verify_report(report, threads=1).status}")
            path.write_bytes(original_bytes)


def draw_figure(panels: dict[str, np.ndarray], output: Path) -> None:
    """Draw the first panel on the left, and the other two on the right, each under its title."""
    (frame_height, frame_width), _, (height, width) = (panel.shape for panel in panels.values())
    figure = Image.new("L", (frame_width + width + 12, frame_height + 24), 255)
    positions = (0, 24), (frame_width + 12, 24), (frame_width + 12, frame_height + 24 - height)
    for (title, panel), (x, y) in zip(panels.items(), positions, strict=True):
        figure.paste(Image.fromarray(np.rint(255 * panel.clip(0, 1)).astype(np.uint8)), (x, y))
        ImageDraw.Draw(figure).text((x, y - 12), title, 0, ImageFont.load_default(16), "lm")
    figure.save(output, optimize=True)


def run_benchmark(
    *, seeds: int = 3, method: str = "learned", output: Path = Path("docs/figures/rectified-plate.png")
) -> None:
    """Compare `--rectify` with a Lanczos warp of the upright result, in each of `VIEWS`.

    Args:
        seeds: The number of bursts for each view.
        method: The method of both runs.
        output: The figure to write, which shows the last burst.
    """
    panels = [measure_view(view, seed, method) for view in VIEWS for seed in range(seeds)]
    draw_figure(panels[-1], output)
    measure_verification()


if __name__ == "__main__":
    cyclopts.run(run_benchmark)
