"""Reproduce the experiments of Pickup et al. (2007).

python benchmarks/pickup [NAME...] [--output DIRECTORY] [--seeds 10]
"""

import io
import time
from pathlib import Path

import cyclopts
from experiments import EXPERIMENTS
from matplotlib.figure import Figure
from PIL import Image

PALETTE_SIZE = 64  # keeps the committed figures small


def run_experiments(*names: str, output: Path = Path("docs/figures"), seeds: int = 10) -> None:
    """Print each experiment's means over the seeds, and write its figure. Images show the last seed.

    Args:
        names: The experiments to run. By default, all.
        output: The directory for the figures.
        seeds: The number of bursts in each mean.
    """
    if unknown_names := set(names) - set(EXPERIMENTS):
        raise SystemExit(
            f"{', '.join(unknown_names)}: unknown experiment; choose from {', '.join(EXPERIMENTS)}"
        )
    output.mkdir(parents=True, exist_ok=True)
    for name in names or EXPERIMENTS:
        start_seconds, figure = time.perf_counter(), Figure((10, 3), layout="constrained")
        result_lines = EXPERIMENTS[name](range(seeds), figure)
        print(f"{name} ({time.perf_counter() - start_seconds:.0f} s)", *result_lines, sep="\n  ", flush=True)
        figure.savefig(png_buffer := io.BytesIO(), dpi=90, bbox_inches="tight")
        image = Image.open(png_buffer).convert("RGB")
        image.quantize(PALETTE_SIZE, Image.Quantize.MAXCOVERAGE).save(output / f"{name}.png")


if __name__ == "__main__":
    cyclopts.run(run_experiments)
