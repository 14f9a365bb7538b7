"""Measurements of today's code against an earlier commit, under the same interpreter and libraries."""

import io
import subprocess
import tarfile
import tempfile
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import tifffile
from inputs import InputCache
from timing import ProcessCost, measure_process

from burstsharp import formats
from burstsharp.imaging.preview import demosaic_frame

BORDER_HR = 32  # excluded from the PSNR
SCRIPT_DIRECTORY = Path(__file__).parent


class CommitComparison:
    """Each `measure_` method prints one row, which is titled by its docstring."""

    def __init__(
        self, output_directory: Path, inputs: InputCache, commit: str, clip_frame_count: int
    ) -> None:
        self.output_directory, self.inputs = output_directory, inputs
        self.commit, self.clip_frame_count = commit, clip_frame_count

    @cached_property
    def environments(self) -> tuple[dict[str, str], dict[str, str]]:
        """The variables that select the earlier code, and today's. The first access compiles both."""
        command = "git", "archive", self.commit, "src"
        archive = subprocess.run(command, cwd=SCRIPT_DIRECTORY.parents[1], check=True, stdout=subprocess.PIPE)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(self.output_directory)
        environments = {"PYTHONPATH": str(self.output_directory / "src")}, {}
        for environment in environments:
            source = self.inputs.get_burst("video", 320, 240, 60) / "burst.mp4"
            self.run_command(environment, source, "--frames", "0:6", "--roi", "0,0,64,64")
        return environments

    def run_command(
        self, environment: dict[str, str], *arguments: object, suffix: str = ".jpg"
    ) -> ProcessCost:
        """Run `burstsharp` with `arguments` in a new process, and return its cost."""
        options = "-o", self.output_directory / f"out{suffix}", "-q", "--force"
        return measure_process("-m", "burstsharp", *arguments, *options, environment=environment)

    def compare_command(self, *arguments: object, suffix: str = ".jpg", run_count: int = 5) -> None:
        """Run the command with both versions in turn, and print the cost of each one's median run."""
        pairs = [
            [self.run_command(each, *arguments, suffix=suffix) for each in self.environments]
            for _ in range(run_count)
        ]
        self.print_costs(*(sorted(costs)[run_count // 2] for costs in zip(*pairs, strict=True)))

    def print_costs(self, earlier: ProcessCost, current: ProcessCost) -> None:
        """Print both costs, and the ratio of their times."""
        print(f"{current}: {current.seconds / earlier.seconds:.2f} of {self.commit}'s {earlier}", flush=True)

    @cached_property
    def recipe_cost(self) -> ProcessCost:
        """The cost of opencv_recipe.py on ten 12 MP JPEGs."""
        source, output_path = self.inputs.get_full_size_burst("jpeg"), self.output_directory / "recipe.jpg"
        return measure_process(SCRIPT_DIRECTORY / "opencv_recipe.py", source, output_path)

    def measure_full_size(self, *options: str) -> None:
        """Resolve ten 12 MP frames to 48 MP, from JPEG and from RAW."""
        for file_format, suffix in (("jpeg", ".jpg"), ("dng", ".dng")):
            source, costs = self.inputs.get_full_size_burst(file_format), []
            for environment in self.environments:
                costs.append(self.run_command(environment, source, "--reference", 0, *options, suffix=suffix))
                if self.inputs.harness_directory:
                    gain = compute_psnr_gain(self.output_directory / f"out{suffix}", source)
                    print(f"{self.commit if environment else 'today'}: {gain:.2f} dB over bicubic")
            self.print_costs(*costs)
            print(
                f"{costs[1].seconds / self.recipe_cost.seconds:.2f} of the OpenCV recipe's {self.recipe_cost}"
            )

    def measure_thorough(self) -> None:
        """Resolve the same with `--method thorough`."""
        self.measure_full_size("--method", "thorough")

    def measure_small_burst(self) -> None:
        """Resolve twenty 112x112 frames at scale 4."""
        self.compare_command(self.inputs.get_burst("png", 112, 112, 20, 4), "--scale", 4)

    def measure_m3cam(self) -> None:
        """Resolve twenty RAW frames of 112x112 at scale 4 with `--method m3cam`."""
        self.compare_command(self.inputs.get_burst("dng", 112, 112, 20, 4), "--scale", 4, "--method", "m3cam")

    def measure_tap(self) -> None:
        """Resolve a 96x72 region at scale 4 from 30 decoded frames of 1080p, as the page does."""
        source = self.inputs.get_burst("video", 1920, 1080, 30) / "burst.mp4"
        (_, earlier_seconds), current_seconds = (
            map(float, measure_process(SCRIPT_DIRECTORY / "tap.py", source, environment=each).output_lines)
            for each in self.environments
        )
        for name, seconds in zip(("first look", "result"), current_seconds, strict=True):
            ratio = seconds / earlier_seconds
            print(
                f"{name}: {seconds:.2f} s, {ratio:.2f} of {self.commit}'s result in {earlier_seconds:.2f} s"
            )

    def measure_long_video(self) -> None:
        """Resolve a 200x100 region from 30 frames in the middle of ten minutes of 1080p."""
        options = "--frames", "9000:9030", "--reference", 9015, "--roi", "800,500,200,100"
        self.compare_command(self.inputs.get_long_video(), *options)

    def measure_clip(self) -> None:
        """Write the frames of a 320x240 video as a video."""
        source = self.inputs.get_burst("video", 320, 240, 60) / "burst.mp4"
        self.compare_command(source, "--frames", f"0:{self.clip_frame_count}", suffix=".mp4", run_count=1)

    def measure_first_run(self) -> None:
        """Run the demo with no compiled kernels."""
        with tempfile.TemporaryDirectory() as directory:
            cache = {"NUMBA_CACHE_DIR": directory}
            self.print_costs(*(self.run_command(each | cache, "demo") for each in self.environments))


def compute_psnr_gain(output_path: Path, frames_directory: Path) -> float:
    """Compute the output's PSNR minus that of the bicubic first frame, in dB, against the harness's truth."""
    truth = np.load(frames_directory.with_name("truth.npy"))
    if output_path.suffix == ".dng":
        output = tifffile.imread(output_path) / np.float32(65535)
    else:
        output = cv2.imread(output_path)[..., ::-1] / np.float32(255)
    reference = next(formats.open_burst(frames_directory).read([0]))
    bicubic = cv2.resize(demosaic_frame(reference), truth.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    bicubic_mse, output_mse = (
        np.square(image.clip(0, 1) - truth)[BORDER_HR:-BORDER_HR, BORDER_HR:-BORDER_HR].mean(dtype=float)
        for image in (bicubic, output)
    )
    return 10 * np.log10(bicubic_mse / output_mse)
