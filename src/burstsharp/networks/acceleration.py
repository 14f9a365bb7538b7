"""Mixed precision and kernel fusion, which accelerate training and leave inference unchanged."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, cast

import torch
from torch import Tensor


def autocast_for_training(tensor: Tensor, is_training: bool) -> torch.autocast:
    """Return a bfloat16 autocast context, enabled if `is_training` and `tensor`'s device has bfloat16."""
    # Without hardware support, bfloat16 is several times slower than float32.
    is_enabled = is_training and (tensor.is_cuda or bool(torch.cpu.get_capabilities().get("avx512_bf16")))
    return torch.autocast(tensor.device.type, torch.bfloat16, enabled=is_enabled, cache_enabled=False)


def compile_for_gpu_training[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate `function` to run through `torch.compile` on CUDA while gradients are enabled.

    Compilation fuses elementwise operations, which are bound by memory bandwidth on a GPU. `function` takes
    positional arguments only, and the last must be a tensor: it determines the device.
    """

    @cache
    def get_compiled_function() -> Callable[..., Any]:
        torch._dynamo.config.recompile_limit = 64
        return torch.compile(function, dynamic=False)

    @wraps(function)
    def dispatch(*arguments: Any) -> Any:
        use_compiled = arguments[-1].is_cuda and torch.is_grad_enabled() and not torch.compiler.is_compiling()
        return (get_compiled_function() if use_compiled else function)(*arguments)

    return cast(Function, dispatch)
