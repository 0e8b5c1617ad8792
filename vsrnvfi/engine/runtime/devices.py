"""The one thread that drives each device, and the networks that are loaded on it."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path

import torch

from vsrnvfi.model.network import Network
from vsrnvfi.model.weights import DEFAULT_WEIGHTS_PATH, WeightsError, load_weights
from vsrnvfi.ops.convolution import supports_bfloat16

WeightsPath = str | os.PathLike[str] | None


def select_convolution_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest dtype that the hardware has."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if device.type == "cpu" and supports_bfloat16(device) else torch.float32


def get_network(device: torch.device, weights: WeightsPath, dtype: torch.dtype) -> Network:
    """Return the network for the argument `weights`. Networks have no state, so all filters share one for each file."""
    if not isinstance(weights, str | os.PathLike | None):
        raise ValueError(f"weights must be a file's path, not {weights!r}")
    path = DEFAULT_WEIGHTS_PATH if weights is None else Path(weights)
    status = path.stat() if path.is_file() else None
    try:
        return _load_network(device, dtype, path.absolute(), status and (status.st_mtime_ns, status.st_size))
    except WeightsError as error:
        raise WeightsError(f"weights: {error}") from None


@lru_cache(maxsize=16)
def _load_network(device: torch.device, dtype: torch.dtype, path: Path, file_version: object) -> Network:
    # Building a network draws random numbers, which must not disturb the script's seed.
    with torch.random.fork_rng([]):
        network = load_weights(path)[0]
        network.fusion = network.fusion or load_weights()[0].fusion
    network = network.requires_grad_(False).to(device).convert_convolutions(dtype)
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return network


@cache
def get_device_executor(device: torch.device) -> ThreadPoolExecutor:
    """Return the executor of the device's only thread.

    With one thread, torch keeps one pool of CPU threads and one set of plans, however many threads request frames.
    """

    def initialise_thread() -> None:
        if device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream(device))
            torch.cuda.set_device(device)

    return ThreadPoolExecutor(1, f"vsrnvfi-{device}", initialise_thread)
