"""Time burstsharp on large and small inputs, each against a baseline from the same run.

    python benchmarks/speed [ROW...] [--photo FILE] [--harness DIRECTORY] [--inputs DIRECTORY]

Commands are measured as whole processes, with their peak memory, on Linux. All rows take over an hour.
"""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Literal

import cyclopts
from comparisons import CommitComparison
from features import get_feature_input, list_command_options, list_features, run_feature
from inputs import FILE_FORMATS, InputCache
from timing import ProcessCost, measure_process, time_call

import burstsharp
from burstsharp import formats
from burstsharp.methods.registry import METHODS

COMPONENT_SIDES_LR, FEATURE_SIDES_LR = (128, 512), (128, 384)


class SpeedBenchmark:
    """The measurements. Each `measure_` method prints one row, which is titled by its docstring."""

    def __init__(self, output_directory: Path, inputs: InputCache) -> None:
        self.output_directory, self.inputs = output_directory, inputs

    def run_command(self, source: Path, *options: object, suffix: str = ".jpg") -> ProcessCost:
        """Run `burstsharp` on `source` in a new process, and return its cost."""
        output_path = self.get_output_path(suffix)
        return measure_process("-m", "burstsharp", source, "-o", output_path, "-q", "--force", *options)

    def get_output_path(self, suffix: str) -> Path:
        """Return the scratch output file with this suffix."""
        return self.output_directory / f"out{suffix}"

    def measure_scaling(self) -> None:
        """Compare more frames and larger frames with ten 12 MP frames."""
        baseline = self.run_command(self.inputs.get_burst("jpeg", 4000, 3000, 10))
        print(f"10 frames: {baseline}")
        for name, dimensions, pixel_ratio in (
            ("30 frames", (4000, 3000, 30), 3),
            ("48 MP", (8000, 6000, 10), 4),
        ):
            cost = self.run_command(self.inputs.get_burst("jpeg", *dimensions))
            print(
                f"{name}: {cost}, {cost.seconds / baseline.seconds:.2f}x the time, {pixel_ratio}x the pixels"
            )

    def measure_many_stills(self) -> None:
        """Compare 3,000 stills of 64x64 with 300."""
        few, many = (self.run_command(self.inputs.get_burst("png", 64, 64, count)) for count in (300, 3000))
        print(f"{many}: {many.seconds / few.seconds:.1f} times the time of 300 in {few}")

    def measure_region_request(self) -> None:
        """Resolve a 112x112 region at scale 4, from twenty RAW frames that are already open."""
        source, seconds = self.inputs.get_burst("dng", 336, 336, 20, 4), {}
        for method in ("m3cam", "learned"):
            zoom = burstsharp.Zoom(source, scale=4, method=method)
            seconds[method] = median(time_call(zoom, (x, x, 112, 112)) for x in range(20, 200, 35))
            print(f"{method}: {seconds[method]:.2f} s, {seconds[method] / seconds['m3cam']:.2f} of m3cam's")

    def measure_gpu(self) -> None:
        """Resolve ten 12 MP RAW frames to 48 MP on a GPU, from memory and after a warm-up run."""
        burst = burstsharp.OpenedBurst(self.inputs.get_full_size_burst("dng"))
        try:
            burst.resolve(reference=0, device="cuda")
        except burstsharp.InputError as error:
            print(f"not measured: {error}")
        else:
            print(f"{time_call(burst.resolve, reference=0, device='cuda'):.2f} s")

    def measure_batch(self) -> None:
        """Resolve twenty bursts of ten 128x128 frames, on one core and on two."""
        for seed in range(20):
            input_directory = self.inputs.get_burst("png", 128, 128, 10, seed=seed).parent
        for ground_truth_path in input_directory.glob("*/answer/*"):
            ground_truth_path.unlink()
        command = (
            "-m",
            "burstsharp",
            "batch",
            input_directory,
            "-o",
            self.output_directory / "batch",
            "-q",
            "--force",
        )
        serial_seconds, parallel_seconds = (
            measure_process(*command, core_count=count).seconds for count in (1, 2)
        )
        speedup = serial_seconds / parallel_seconds
        print(
            f"{serial_seconds:.1f} s on one core, {parallel_seconds:.1f} s on two: a speedup of {speedup:.2f}"
        )

    def measure_components(self) -> None:
        """Time each method, reader and writer on eight 128x128 and 512x512 frames: command, then API."""

        def get_sources(file_format: str) -> list[Path]:
            return [self.inputs.get_format_sample(file_format, side) for side in COMPONENT_SIDES_LR]

        sources = get_sources("png")
        burstsharp.super_resolve(sources[0])  # loads the compiled kernels
        for method in METHODS:
            costs = [self.run_command(source, "--method", method) for source in sources]
            api_seconds = [time_call(burstsharp.super_resolve, source, method=method) for source in sources]
            print_component_row(method, costs, api_seconds)
        for file_format in FILE_FORMATS:
            sources = get_sources(file_format)
            costs = [self.run_command(source, "--method", "draft") for source in sources]
            print_component_row(
                f"read {file_format}", costs, [time_call(read_frames, source) for source in sources]
            )
        sources = get_sources("dng")
        results = [burstsharp.super_resolve(source, method="draft") for source in sources]
        for suffix in (".png", ".jpg", ".tif", ".dng", ".fits"):
            costs = [self.run_command(source, "--method", "draft", suffix=suffix) for source in sources]
            api_seconds = [
                time_call(result.save, self.get_output_path(suffix), force=True) for result in results
            ]
            print_component_row(f"write {suffix}", costs, api_seconds)
        costs = [
            self.run_command(source, "--method", "draft", "--frames", "3:5", suffix=".mp4")
            for source in sources
        ]
        clip_path, options = self.get_output_path(".mp4"), {"method": "draft", "frames": "3:5", "force": True}
        api_seconds = [time_call(burstsharp.resolve_clip, source, clip_path, **options) for source in sources]
        print_component_row("two frames to .mp4", costs, api_seconds)

    def measure_features(self) -> None:
        """Time each feature on eight 128x128 and 384x384 frames: command, then API."""
        directory, tables = self.output_directory, {side: list_features(side) for side in FEATURE_SIDES_LR}
        burstsharp.super_resolve(self.inputs.get_burst("png", 32, 32, 3))  # loads the compiled kernels
        for name in tables[FEATURE_SIDES_LR[0]]:
            costs, api_seconds = [], []
            for side, features in tables.items():
                feature = features[name]
                source = get_feature_input(self.inputs, feature.input_name, side)
                costs.append(
                    self.run_command(source, *list_command_options(feature, directory), suffix=".tif")
                )
                api_seconds.append(time_call(run_feature, feature, source, directory))
            print_component_row(name, costs, api_seconds)


ROWS = {
    "full": CommitComparison.measure_full_size,
    "thorough": CommitComparison.measure_thorough,
    "small": CommitComparison.measure_small_burst,
    "tap": CommitComparison.measure_tap,
    "long-video": CommitComparison.measure_long_video,
    "clip": CommitComparison.measure_clip,
    "m3cam": CommitComparison.measure_m3cam,
    "first-run": CommitComparison.measure_first_run,
    "stills": SpeedBenchmark.measure_many_stills,
    "growth": SpeedBenchmark.measure_scaling,
    "zoom": SpeedBenchmark.measure_region_request,
    "gpu": SpeedBenchmark.measure_gpu,
    "batch": SpeedBenchmark.measure_batch,
    "features": SpeedBenchmark.measure_features,
    "parts": SpeedBenchmark.measure_components,
}
"""By command-line name."""


def print_component_row(name: str, costs: Iterable[ProcessCost], api_seconds: Iterable[float]) -> None:
    """Print a Markdown row with the command's and the API's seconds for each frame size."""
    cells = (
        f"{cost.seconds:.1f} | {seconds:.3f} |" for cost, seconds in zip(costs, api_seconds, strict=True)
    )
    print(f"| {name} |", *cells, flush=True)


def read_frames(source: Path) -> None:
    """Decode every frame of `source`, and discard it."""
    burst = formats.open_burst(source)
    list(burst.read(range(len(burst))))


def run_benchmark(
    rows: Sequence[Literal[*ROWS]] = (*ROWS,),
    /,
    *,
    photo: Path | None = None,
    harness: Path | None = None,
    inputs: Path | None = None,
    commit: str = "13cb050",
    clip_frame_count: int = 60,
) -> None:
    """Time burstsharp.

    Args:
        rows: The measurements to run.
        photo: A photograph that replaces the test chart. It is extended by reflection to each scene's size.
        harness: The directory that contains the test harness's full2 and fullraw2 suites.
        inputs: A directory that caches the simulated inputs between runs.
        commit: The commit of this repository to compare with. By default that of version 0.1.0.
        clip_frame_count: The number of frames that the row `clip` writes, up to 60.
    """
    with tempfile.TemporaryDirectory() as directory:
        cache = InputCache(inputs or Path(directory), photo, harness)
        benchmark = SpeedBenchmark(Path(directory), cache)
        comparison = CommitComparison(Path(directory), cache, commit, clip_frame_count)
        benchmark.run_command(benchmark.inputs.get_burst("png", 32, 32, 3))  # compiles the kernels
        for name in rows:
            print(f"\n{ROWS[name].__doc__}", flush=True)
            ROWS[name](comparison if hasattr(CommitComparison, ROWS[name].__name__) else benchmark)


if __name__ == "__main__":
    cyclopts.run(run_benchmark)
