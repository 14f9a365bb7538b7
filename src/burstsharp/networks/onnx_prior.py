"""An exported learned prior, whose stages run on the device of their inputs."""

from functools import lru_cache
from pathlib import Path

from burstsharp.arrays import FloatArray
from burstsharp.errors import InputError
from burstsharp.imaging.compilation import dispatch_by_device
from burstsharp.networks.cpu_prior import CpuPrior
from burstsharp.networks.inputs import Conditioning
from burstsharp.networks.model_weights import ModelWeights
from burstsharp.networks.unrolled import (
    PRIOR_ARCHITECTURES,
    PRIOR_NAMES,
    StageInputs,
    StageOutputs,
    StaticInputs,
)


class OnnxPrior:
    """An exported learned prior. Calling it runs one stage on NumPy arrays or device arrays.

    Attributes:
        model: The ONNX file.
        architecture: That of the network that it holds.
        cpu_network: Its layers for the CPU.
    """

    def __init__(self, path: Path) -> None:
        """Open the model at `path`, or raise `InputError` if it holds no learned prior."""
        self.model = ModelWeights(path, *PRIOR_NAMES)
        self.architecture = PRIOR_ARCHITECTURES[self.model.kind]
        self.cpu_network = _build_cpu_network(*self.model.file)

    def __call__(
        self,
        stage_index: int,
        state: FloatArray | None,
        stage_inputs: StageInputs,
        static_inputs: StaticInputs,
        conditioning: Conditioning,
    ) -> StageOutputs:
        """Run one stage on a batch of one. Color inputs with a single channel stand for all three."""
        return run_stage(
            stage_inputs.detail, self, stage_index, state, stage_inputs, static_inputs, conditioning
        )


@lru_cache(2)
def _build_cpu_network(path: Path, mtime_ns: int) -> CpuPrior:
    """Prepare a file's weights. `mtime_ns` only invalidates the cache when the file changes."""
    model = ModelWeights(path, *PRIOR_NAMES)
    try:
        return CpuPrior(PRIOR_ARCHITECTURES[model.kind], model.get_arrays())
    except KeyError as error:
        raise InputError(f"{path}: it lacks the weight {error}; export it again") from None


@dispatch_by_device
def run_stage(
    detail: FloatArray,
    prior: OnnxPrior,
    stage_index: int,
    state: FloatArray | None,
    stage_inputs: StageInputs,
    static_inputs: StaticInputs,
    conditioning: Conditioning,
) -> StageOutputs:
    """Run one stage of `prior`. The type of `detail` only selects the CPU or GPU kernel."""
    return prior.cpu_network(stage_index, state, stage_inputs, static_inputs, conditioning)
