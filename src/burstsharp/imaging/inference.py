"""Loading, validating and running ONNX models with onnxruntime."""

from abc import ABC, abstractmethod
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import Array, FloatArray
from burstsharp.errors import InputError

KIND_METADATA_KEY = "burstsharp"
"""The ONNX metadata key whose value is the model's kind."""
MODEL_KINDS = {
    "wide": "wide 1",
    "learned": "learned 2",
    "quick": "quick 1",
    "spectral": "spectral 1",
    "psf": "psf 1",
    "flow": "flow 1",
    "swin": "merge 1",
    "small": "merge 1",
    "resnet": "merge 1",
}
"""The kind stored in each network's ONNX file: the name of its input interface, and that one's version."""
_EARLIER_KINDS = {"learned 1": "learned 2"}  # each is accepted wherever its successor is
SHIPPED_NETWORKS = "learned", "quick", "flow", "small", "swin"
"""The networks whose weights are installed with the package."""

_LOG_SEVERITY_FATAL = 4  # onnxruntime's least verbose level


def get_shipped_model_path(network_name: str) -> Path:
    """Return the path of a network's ONNX file inside the package, without checking that it exists."""
    return Path(__file__).parent.parent / "models" / f"{network_name}.onnx"


class ModelFile(ABC):
    """An ONNX file that holds one of the expected networks.

    Attributes:
        file: The path and its modification time in nanoseconds, which together are a cache key.
        kind: One of the values of `MODEL_KINDS`, or an earlier version of one.
    """

    def __init__(self, path: Path, *network_names: str) -> None:
        """Load the model at `path`.

        Raises:
            InputError: The file is unreadable, or its kind is not that of one of `network_names`.
        """
        try:
            self.file = path, path.stat().st_mtime_ns
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}); check the model path") from None
        try:
            self.kind = self._read_kind()
        except Exception:  # the parsers' exceptions have no narrower common base class
            raise InputError(f"{path}: not a burstsharp model; create one with 'burstsharp export'") from None
        if _EARLIER_KINDS.get(self.kind, self.kind) not in [MODEL_KINDS[name] for name in network_names]:
            expected = " or ".join(network_names)
            raise InputError(
                f"{path}: incompatible model kind '{self.kind}'; export one of the {expected} networks"
            )

    @abstractmethod
    def _read_kind(self) -> str:
        """Parse the file, and return the kind in its metadata."""


class OnnxModel(ModelFile):
    """A validated ONNX model that runs on the CPU."""

    def __call__(self, **inputs: Array) -> list[FloatArray]:
        """Run the model on arrays keyed by ONNX input name, and return all its outputs in graph order."""
        contiguous_inputs = {name: np.asarray(value, order="C") for name, value in inputs.items()}
        outputs: list[FloatArray] = self._get_session().run(None, contiguous_inputs)
        return outputs

    def _read_kind(self) -> str:
        """Create the session, and return the kind in its metadata."""
        return str(self._get_session().get_modelmeta().custom_metadata_map[KIND_METADATA_KEY])

    def _get_session(self) -> Any:
        """Return the cached inference session for the number of workers available to the calling thread."""
        # Concurrent tiles run on one thread each, whereas a single tile uses the whole pool.
        return _create_session(*self.file, parallel.get_worker_count())


@cache
def _register_shared_arena() -> None:
    """Register one memory arena for all sessions. An arena never shrinks, so separate ones would add up."""
    import onnxruntime

    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))


@lru_cache(8)
def _create_session(path: Path, mtime_ns: int, thread_count: int) -> Any:
    """Create a CPU inference session. `mtime_ns` only invalidates the cache when the file changes."""
    import onnxruntime

    _register_shared_arena()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.intra_op_num_threads, options.log_severity_level = thread_count, _LOG_SEVERITY_FATAL
    options.enable_mem_pattern = False  # preallocation would double the memory use
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
