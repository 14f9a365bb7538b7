"""LPIPS (Zhang et al. 2018), with torchvision's VGG-16 weights as timm publishes them."""

import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # huggingface_hub reads it once, when it is imported.

from functools import cache
from pathlib import Path

import lpips
import numpy as np
import torch
from captures import crop_border
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from burstsharp.arrays import Array
from burstsharp.simulation.recording import convert_srgb_to_camera_rgb

_DISPLAY_GAMMA = 2.2


@cache
def _load_metric() -> torch.nn.Module:
    """Build the LPIPS network, downloading the VGG-16 weights if they are not cached."""
    metric = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    # The package's linear layers are in torch's legacy format, which needs `weights_only=False`.
    linear_weights = torch.load(
        Path(lpips.__file__).parent / "weights/v0.1/vgg.pth", "cpu", weights_only=False
    )
    assert not metric.load_state_dict(linear_weights, strict=False).unexpected_keys
    vgg_weights = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    # LPIPS names a layer sliceN.INDEX, with the same INDEX as VGG's features.INDEX.
    metric.net.load_state_dict(
        {name: vgg_weights[f"features.{name.partition('.')[2]}"] for name in metric.net.state_dict()}
    )
    return metric


def compute_lpips(image: Array, truth: Array) -> float:
    """Compute LPIPS without the border, after white-balancing and gamma-encoding both linear RGB images."""
    balanced = np.array([crop_border(image), crop_border(truth)]) / convert_srgb_to_camera_rgb(np.ones(3))
    encoded = torch.from_numpy(balanced.clip(0, 1) ** (1 / _DISPLAY_GAMMA)).permute(0, 3, 1, 2)
    with torch.no_grad():
        return float(_load_metric()(encoded[:1], encoded[1:], normalize=True))
