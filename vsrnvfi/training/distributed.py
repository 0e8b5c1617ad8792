"""Data-parallel training under torchrun. Every function also works in a single process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


@contextmanager
def init_distributed() -> Iterator[tuple[int, int, torch.device]]:
    """Initialise the process group if torchrun started this process, and yield its rank, world size and device."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield 0, 1, device
        return
    if dist.is_initialized():
        yield dist.get_rank(), dist.get_world_size(), device
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield dist.get_rank(), dist.get_world_size(), device
    finally:
        dist.destroy_process_group()


@contextmanager
def main_process_first(rank: int, world_size: int) -> Iterator[None]:
    """Run the body on rank 0 before the other ranks, so that one process writes the cache that all read."""
    if rank:
        dist.barrier()
    yield
    if world_size > 1 and not rank:
        dist.barrier()


def broadcast_elapsed_time(seconds: float, world_size: int) -> float:
    """Return rank 0's `seconds`, so that all ranks use the same learning rate and stop at the same step."""
    if world_size == 1:
        return seconds
    elapsed = torch.tensor(seconds, dtype=torch.float64)
    dist.broadcast(elapsed, 0)
    return elapsed.item()


def all_reduce_mean(values: torch.Tensor, world_size: int) -> torch.Tensor:
    """Replace `values` in place by their mean over all ranks, and return them."""
    if world_size > 1:
        dist.all_reduce(values.div_(world_size))
    return values
