"""The figures and the picture of docs/guide-astronomer.md.

python benchmarks/astronomer_stack.py photometry
python benchmarks/astronomer_stack.py variance
python benchmarks/astronomer_stack.py lucky
python benchmarks/astronomer_stack.py stream 500 3000
"""

import os
import struct
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import cyclopts
import numpy as np
from drizzle.resample import Drizzle
from PIL import Image, ImageDraw

from burstsharp import super_resolve
from burstsharp.geometry import make_translation, transform_points
from burstsharp.simulation import draw_chart, simulate_burst
from burstsharp.simulation.star_field import add_detector_noise, add_transients, draw_star_field
from burstsharp.simulation.turbulence import Turbulence

FIGURE_PATH = Path(__file__).parent.parent / "docs" / "figures" / "lucky-imaging.png"
STAR_SIGMA = 0.42  # pixels: a FWHM of 1
BORDER = 16  # output pixels that are not compared

app = cyclopts.App(help=__doc__)


def draw_craters(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Draw a cratered surface of (width, height), lit from the left, in fractions of full scale."""
    y, x = np.indices(size[::-1], np.float32)
    heights = np.zeros_like(x)
    for radius in np.minimum(3 * (1 + rng.pareto(1.5, x.size // 400)), 36):
        center_x, center_y = rng.uniform(0, size)
        window = tuple(slice(max(int(c - 2 * radius), 0), int(c + 2 * radius)) for c in (center_y, center_x))
        distance = np.hypot(x[window] - center_x, y[window] - center_y) / radius
        heights[window] += radius * np.minimum(distance**2 - 0.8, 0.2 * np.exp(5 - 5 * distance))
    return (0.5 + 0.4 * np.tanh(0.6 * np.gradient(heights, axis=1))).astype(np.float32)


def expose_stars(rng: np.random.Generator):
    """Return a field of 36 stars, 16 dithered frames of it without noise, and their shifts."""
    field, shifts = draw_star_field(96, rng), np.vstack([(0, 0), rng.uniform(-2, 2, (15, 2))])
    return field, np.array([field.render_frame(shift, STAR_SIGMA) for shift in shifts]), shifts


@app.command(name="photometry")
def measure_photometry() -> None:
    """Print the errors of star fluxes, and the difference from the `drizzle` package."""
    rng = np.random.default_rng(0)
    field, clean_frames, shifts = expose_stars(rng)
    frames = add_detector_noise(clean_frames, rng)
    for label, burst, pixfrac in (
        ("clean", frames, 1.0),
        ("clean", frames, 0.6),
        ("with transients", add_transients(frames, rng), 1.0),
    ):
        result = super_resolve(list(burst), method="drizzle", pixfrac=pixfrac, reference=0, threads=1)
        errors = field.measure_fluxes(result.image) / field.fluxes - 1
        print(
            f"{label}, pixfrac {pixfrac}: flux error RMS {np.sqrt(np.mean(errors**2)):.2%}, "
            f"largest {np.abs(errors).max():.2%}"
        )
        for name, homographies in (
            ("true", [make_translation(*-shift) for shift in shifts]),
            ("estimated", [frame.homography for frame in result.frames]),
        ):
            expected = Drizzle(out_shape=result.image.shape)
            for frame, homography in zip(frames, homographies, strict=True):
                positions = transform_points(homography, np.stack(np.indices(frame.shape)[::-1], 2))
                expected.add_image(frame, exptime=1, pixmap=(positions + 0.5) * 2 - 0.5, pixfrac=pixfrac)
            difference = np.abs(result.image - expected.out_img).max() / result.image.max()
            print(
                f"    largest difference from the package on the {name} motion: {difference:.3%} of the peak"
            )


@app.command(name="variance")
def measure_variance(repeat_count: int = 8) -> None:
    """Print the variance map over the scatter of bursts that differ only in their noise."""
    rng = np.random.default_rng(0)
    chart = simulate_burst(draw_chart(192).mean(2), frames=10, noise=0).frames
    field, stars, _ = expose_stars(rng)
    scenes = {
        "chart": 2000 * np.array(chart),
        "stars": field.sky + (stars[:10] - field.sky) / 30,
    }
    for name, frames in scenes.items():
        results = [
            super_resolve(
                list(add_detector_noise(frames, rng)),
                method="drizzle",
                reference=0,
                save_variance=not index,
                threads=1,
            )
            for index in range(repeat_count)
        ]
        images, variance = np.array([result.image for result in results]), results[0].variance
        scatter, halves = images.var(0, ddof=1), np.array_split(np.argsort(images.mean(0), None), 2)
        dark, bright = (variance.flat[half].mean() / scatter.flat[half].mean() for half in halves)
        print(
            f"{name}: {variance.mean() / scatter.mean():.2f}; dark half {dark:.2f}, bright half {bright:.2f}"
        )


@app.command(name="lucky")
def measure_lucky_imaging() -> None:
    """Print the PSNR of 500 frames through turbulence, and write the guide's picture."""
    scene = draw_craters((224, 224), np.random.default_rng(0))
    frames = [frame.image for frame in Turbulence().iter_frames(scene, 2, 500)]

    def enlarge_image(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, scene.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def measure_psnr(image: np.ndarray) -> float:
        return -10 * np.log10(np.square(image - scene)[BORDER:-BORDER, BORDER:-BORDER].mean())

    panels = {
        "Best frame": max(map(enlarge_image, frames), key=measure_psnr),
        "Mean": enlarge_image(np.mean(frames, 0)),
        "--keep 20%": super_resolve(frames, keep="20%", threads=1).image,
    }
    all_frames = super_resolve(frames, keep="100%", threads=1).image
    for label, image in (panels | {"--keep 100%": all_frames}).items():
        print(f"{label}: {measure_psnr(image):.2f} dB")
    panels["Scene"] = scene
    picture = Image.fromarray(2 * np.uint8(np.rint(127 * np.clip(np.hstack(list(panels.values())), 0, 1))))
    for index, label in enumerate(panels):
        position = index * scene.shape[1] + 6, 4
        ImageDraw.Draw(picture).text(position, label, 255, font_size=14, stroke_width=2, stroke_fill=0)
    picture.save(FIGURE_PATH, optimize=True)


@app.command(name="stream")
def measure_streaming(*frame_counts: int) -> None:
    """Print the command's CPU time and peak memory on SER files of 640x480 frames, on one thread."""
    rng = np.random.default_rng(0)
    exposures = Turbulence(noise_sigma=0).iter_frames(draw_craters((640, 480), rng), 1, 20)
    images = [255 * exposure.image for exposure in exposures]
    noise = 5 * rng.standard_normal((960, 1280), np.float32)
    with TemporaryDirectory() as directory:
        path = Path(directory, "moon.ser")
        with path.open("wb") as file:
            file.write(struct.pack("<14s7I136x", b"LUCAM-RECORDER", 0, 0, 0, 640, 480, 8, max(frame_counts)))
            for index, (y, x) in enumerate(rng.integers(0, (480, 640), (max(frame_counts), 2))):
                frame = images[index % len(images)] + noise[y : y + 480, x : x + 640]
                file.write(frame.clip(0, 255).astype(np.uint8).tobytes())
        for count in frame_counts:
            arguments = f"--keep 20% --frames 0:{count} --threads 1 --force --verbose".split()
            command = [sys.executable, "-m", "burstsharp", path, "-o", path.with_suffix(".png"), *arguments]
            _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
            assert status == 0
            print(f"{count} frames: {usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    app()
