"""Constant tensors that are built once per device."""

from collections.abc import Callable, Hashable
from functools import cache, wraps

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes


def cache_tensors[**P, R](build: Callable[P, R]) -> Callable[P, R]:
    """Cache a function's tensors without eviction, because CUDA graphs keep reading them.

    Tracing bypasses the cache, since the fake tensors of `torch.export` would break later eager calls.
    """
    build_once = cache(_disable_current_modes()(torch.inference_mode(False)(build)))

    @wraps(build)
    def get_tensors(*arguments: P.args, **keywords: P.kwargs) -> R:
        function: Callable[..., R] = build if torch.compiler.is_compiling() else build_once
        return function(*arguments, **keywords)

    return get_tensors


def get_constant(values: Hashable, like: Tensor) -> Tensor:
    """Return nested tuples of numbers as a tensor with the dtype and device of `like`."""
    return _build_constant(values, like.dtype, like.device)


@cache_tensors
def _build_constant(values: Hashable, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)
