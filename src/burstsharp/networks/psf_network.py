"""The network that estimates the PSF from a `PsfObservation`, as a torch module."""

import torch
from torch import Tensor, nn
from torch.nn import functional

PLANE_COUNT, SETTING_COUNT = 6, 6
"""The channel counts of the two fields of `PsfObservation`."""

_HEAD_COUNT, _HEAD_CHANNELS = 4, 15
_NULL_WEIGHT = 0.02  # of a featureless cell per real cell: an empty image gives the prior's estimate; chosen
_OUTPUT_OFFSETS = -0.8, 0.0, -1.7  # typical values


class PsfNetwork(nn.Module):
    """A convolutional encoder, attention pooling over the image, and a two-layer head.

    The pooling lets the sharpest and cleanest edges decide, however small a part of the image they are.
    """

    def __init__(self) -> None:
        """Create the layers. Each position of the encoder's output is a cell of 8x8 grid pixels."""
        super().__init__()
        self.input_projection = nn.Conv2d(PLANE_COUNT, 24, 4, 2)
        self.encoder = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(24, 32, 3, 2),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3),
            nn.ReLU(),
            nn.Conv2d(32, 48, 2, 2),
        )
        self.encoder_conditioning = nn.Linear(SETTING_COUNT, 24 + 48)
        self.bottleneck = nn.Sequential(
            nn.ReLU(), nn.Conv2d(48, 64, 3), nn.ReLU(), nn.Conv2d(64, _HEAD_COUNT * (_HEAD_CHANNELS + 1), 1)
        )
        pooled_count = _HEAD_COUNT * _HEAD_CHANNELS + SETTING_COUNT
        self.decoder = nn.Sequential(nn.Linear(pooled_count, 96), nn.ReLU())
        self.output_projection = nn.Linear(pooled_count + 96, len(_OUTPUT_OFFSETS))
        self.output_projection.weight.data *= 0.1
        for module in self.modules():  # with no skip connections, torch's default would attenuate the signal
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)

    def forward(self, planes: Tensor, settings: Tensor) -> Tensor:
        """Map (batch, 6, height, width) and (batch, 6) to (batch, 3).

        The outputs are log(sigma in input pixels), log(1 + sharpening amount), and the logarithm of the
        expected absolute error of the first.
        """
        fine_bias, coarse_bias = self.encoder_conditioning(settings)[..., None, None].split([24, 48], 1)
        features = self.encoder(self.input_projection(planes) + fine_bias) + coarse_bias
        cells = self.bottleneck(features).flatten(2)
        logits, values = cells.split([_HEAD_COUNT, _HEAD_COUNT * _HEAD_CHANNELS], 1)
        weights = functional.softplus(logits).square()
        means = (values.unflatten(1, (_HEAD_COUNT, _HEAD_CHANNELS)) * weights[:, :, None]).mean(3)
        pooled = (means / (weights.mean(2, keepdim=True) + _NULL_WEIGHT)).flatten(1)
        pooled = torch.cat([pooled, settings], 1)
        outputs = self.output_projection(torch.cat([pooled, self.decoder(pooled)], 1))
        log_sigma, sharpening, log_error = (
            output + offset for output, offset in zip(outputs.split(1, 1), _OUTPUT_OFFSETS, strict=True)
        )
        return torch.cat([log_sigma, sharpening, log_error], 1)
