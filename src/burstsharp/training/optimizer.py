"""Muon (orthogonalized momentum) for the hidden layers, and Adam for the other parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from burstsharp.networks.weights import get_stored_key

_MUON_MOMENTUM, _MUON_WEIGHT_DECAY = 0.95, 0.04  # chosen
_ADAM_BETAS = 0.9, 0.98  # chosen
_MAX_GRADIENT_NORM = 1.0  # per network; chosen

# Checkpoints store optimizer state by position. The two rules below and the order in which the networks
# register their parameters are therefore a released format.
_ADAM_KEY_SUBSTRINGS = ("read", "write", "position")  # of stored keys: input and output layers, bias tables
_MIN_MUON_DIMENSION = 16  # rows and columns of a flattened weight matrix


class MuonAdam:
    """An optimizer that updates hidden weight matrices with Muon and all other parameters with Adam.

    torch's Muon accepts no convolution weights, and computes in bfloat16, which is slow on most CPUs.
    A step never synchronizes with the device, so it can be captured in a CUDA graph.
    """

    def __init__(self, networks: nn.ModuleDict, learning_rate: Tensor) -> None:
        """Partition the parameters. `learning_rate` is a scalar tensor that the caller updates in place."""
        self._networks, self._learning_rate = networks, learning_rate
        muon_groups: dict[torch.Size, list[Tensor]] = {}
        adam_parameters = []
        for network in networks.values():
            for key, parameter in network.named_parameters():
                if _is_hidden_matrix(get_stored_key(key), parameter):
                    muon_groups.setdefault(parameter.shape, []).append(parameter)
                else:
                    adam_parameters.append(parameter)
        self._muon_groups = list(muon_groups.values())
        self._momenta = [torch.zeros_like(torch.stack(group).flatten(2)) for group in self._muon_groups]
        self._adam = torch.optim.Adam(
            adam_parameters, learning_rate, _ADAM_BETAS, capturable=learning_rate.is_cuda
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the Muon momenta and the Adam state, in the format that checkpoints store."""
        return {"momenta": self._momenta, "adam": self._adam.state_dict()["state"]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`, keeping the current learning rate tensor."""
        self._momenta = state["momenta"]
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state["adam"]})
        self._adam.param_groups[0]["lr"] = self._learning_rate

    @torch.no_grad()
    def step(self) -> None:
        """Update all parameters in place from their gradients.

        Missing and non-finite gradients become 0, and each network's gradient norm is clipped to 1. Muon
        computes W -= learning_rate * (0.2 sqrt(max(rows, columns)) * orthogonalize(M) + decay * W), where M
        is the Nesterov momentum.
        """
        for network in self._networks.values():
            for parameter in network.parameters():
                gradient = parameter.grad
                parameter.grad = (
                    torch.zeros_like(parameter) if gradient is None else gradient.nan_to_num_(0, 0, 0)
                )
            nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        self._adam.step()
        for group, momenta in zip(self._muon_groups, self._momenta, strict=True):
            gradients = torch.stack([_get_gradient(parameter) for parameter in group]).flatten(2)
            nesterov = gradients.lerp(momenta.lerp_(gradients, 1 - _MUON_MOMENTUM), _MUON_MOMENTUM)
            # The factor matches the RMS of the update to Adam's, so that both can share a learning rate.
            updates = _orthogonalize_matrices(nesterov) * (0.2 * max(nesterov.shape[1:]) ** 0.5)
            updates = self._learning_rate * (updates + _MUON_WEIGHT_DECAY * torch.stack(group).flatten(2))
            for matrix, update in zip(group, updates, strict=True):
                matrix.sub_(update.view(matrix.shape))


def _is_hidden_matrix(stored_key: str, parameter: Tensor) -> bool:
    """Return whether `parameter` is a hidden layer's weight of at least 16x16, which Muon updates."""
    return (
        parameter.ndim >= 2
        and not any(substring in stored_key for substring in _ADAM_KEY_SUBSTRINGS)
        and min(parameter.flatten(1).shape) >= _MIN_MUON_DIMENSION
    )


def _get_gradient(parameter: Tensor) -> Tensor:
    """Return `parameter.grad`, which must be set."""
    assert parameter.grad is not None
    return parameter.grad


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Approximate U V' for each matrix U S V' of (count, rows, columns) `matrices`.

    Runs five Newton-Schulz iterations, with the coefficients of Jordan et al.'s Muon.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT.contiguous()
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-9)
    matrices = matrices.bfloat16() if matrices.is_cuda else matrices
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices.float()
