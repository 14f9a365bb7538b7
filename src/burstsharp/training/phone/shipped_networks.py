"""The package's trained networks as torch modules, whose weights the "merge" graph then contains."""

from functools import cache

from burstsharp.imaging.inference import get_shipped_model_path
from burstsharp.networks.prior_network import PriorNetwork, build_prior
from burstsharp.networks.psf_network import PsfNetwork
from burstsharp.networks.weights import load_onnx_network


@cache
def load_quick_prior() -> PriorNetwork:
    """Load models/quick.onnx. Its parameters are frozen, so that tracing stores them as constants."""
    path = get_shipped_model_path("quick")
    network = load_onnx_network(lambda weights: build_prior("quick", weights), "quick", path)
    return network.eval().requires_grad_(False)


@cache
def load_psf_network() -> PsfNetwork:
    """Load models/psf.onnx, frozen likewise."""
    network = load_onnx_network(lambda _: PsfNetwork(), "psf", get_shipped_model_path("psf"))
    return network.eval().requires_grad_(False)
