"""Copies between the host and a device. On a GPU they are asynchronous, through pinned memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vsrnvfi.engine.frames import Frame, FrameFormat, HostFrame, Plane
from vsrnvfi.engine.runtime.cache import SlotCache
from vsrnvfi.engine.runtime.streams import get_stream, use_stream

_MAX_HALF = 65504.0
_SCALAR_HISTORY_LENGTH = 256


class FrameCache(SlotCache[int]):
    """Holds packed frames on a device, as bytes. It uploads the missing ones from `available_frames`."""

    def __init__(self, frame_format: FrameFormat, capacity: int, device: torch.device) -> None:
        super().__init__(capacity, get_stream(device, "upload"))
        self._format, self._device = frame_format, device
        self.available_frames: Mapping[int, Frame] = {}
        self.prefetched_frames: dict[int, Tensor | None] = {}
        """Frames that other threads have packed, or are packing, so that the device's thread need not."""

    def pack_frame(self, frame: Frame) -> Tensor:
        """Return `frame` as one row of samples. A host frame for a GPU is copied to pinned memory."""
        if isinstance(frame, Tensor):
            return frame.flatten()
        frame_format = self._format
        packed = torch.empty(
            frame_format.sample_count, dtype=frame_format.dtype, pin_memory=self._device.type == "cuda"
        )
        target = frame_format.split_planes(packed.numpy())
        for target_plane, plane in zip(target.planes, frame.planes, strict=True):
            np.copyto(target_plane, plane)
        if target.alpha is not None:
            target.alpha[:] = frame_format.max_value if frame.alpha is None else frame.alpha
        return packed

    def fill_slots(self, slots: dict[int, int]) -> None:
        dtype = self._format.dtype
        if self.storage is None:
            # torch cannot index unsigned 16-bit integers on every device, so the storage has bytes.
            byte_count = self._format.sample_count * dtype.itemsize
            self.storage = torch.empty(1, self.capacity, byte_count, dtype=torch.uint8, device=self._device)
        for index, slot in slots.items():
            if (packed := self.prefetched_frames.get(index)) is None:
                packed = self.pack_frame(self.available_frames[index])
            row = self.storage[0, slot].view(dtype).copy_(packed, non_blocking=self._device.type == "cuda")
            if dtype.is_floating_point:
                row.nan_to_num_(0, 0, 0).clamp_(-_MAX_HALF, _MAX_HALF)

    def split_groups(self, rows: Tensor) -> list[Tensor]:
        """Return the groups (B, C, H, W) of rows that were gathered from the storage."""
        return self._format.split_groups(rows.view(self._format.dtype))


class AsyncCopy:
    """A copy of a tensor that may still be in flight. Only the thread that reads it waits."""

    def __init__(self, tensor: Tensor, device: torch.device) -> None:
        self._tensor = tensor.to(device, non_blocking=tensor.is_cuda, copy=True)
        self._event = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    @cached_property
    def tensor(self) -> Tensor:
        if self._event is not None:
            self._event.synchronize()
        return self._tensor

    @cached_property
    def array(self) -> Plane:
        return self.tensor.numpy()


def download_frames(packed: Tensor, device: torch.device | None) -> AsyncCopy:
    """Start copying packed frames to `device` or the host. The current stream may overwrite `packed` at once."""
    device = device or torch.device("cpu")
    if (stream := get_stream(packed.device, "download")) is None or device == packed.device:
        return AsyncCopy(packed, device)
    packed = packed.clone()
    packed.record_stream(stream)
    stream.wait_stream(torch.cuda.current_stream(packed.device))
    with use_stream(stream):
        return AsyncCopy(packed, device)


class PendingFrame(NamedTuple):
    """One row of a batch of packed frames that is being copied."""

    batch: AsyncCopy
    row: int
    frame_format: FrameFormat

    def wait_for_host_frame(self) -> HostFrame:
        return self.frame_format.split_planes(self.batch.array[self.row])

    def wait_for_tensor(self) -> Tensor:
        """Return a tensor (C, H, W) that belongs to the calling thread's stream."""
        batch = self.batch.tensor
        if batch.is_cuda:
            batch.record_stream(torch.cuda.current_stream(batch.device))
        return batch[self.row].view(self.frame_format.group_shapes[0]).clone()


class ScalarReader[K: Hashable]:
    """Reads one number for each key from the part of a cache's values that `select` returns."""

    def __init__(self, cache: SlotCache[K], select: Callable[[Any], Tensor]) -> None:
        self._cache, self._select = cache, select
        self._copies: OrderedDict[K, tuple[AsyncCopy, int]] = OrderedDict()

    def prefetch_values(self, keys: Sequence[K]) -> list[tuple[AsyncCopy, int]]:
        """Start computing and copying the values, without waiting. Returns each one's copy and its index there."""
        for missing_keys in batched((key for key in keys if key not in self._copies), self._cache.capacity):
            slots = self._cache.get_slots(missing_keys)
            with use_stream(self._cache.stream):
                copy = AsyncCopy(self._select(self._cache.storage), torch.device("cpu"))
            self._copies.update((key, (copy, slot)) for key, slot in zip(missing_keys, slots, strict=True))
        copies = [self._copies[key] for key in keys]
        while len(self._copies) > _SCALAR_HISTORY_LENGTH:
            self._copies.popitem(last=False)
        return copies

    def read_values(self, keys: Sequence[K]) -> dict[K, float]:
        """Wait for the values."""
        copies = self.prefetch_values(keys)
        return {key: copy.array.item(slot) for key, (copy, slot) in zip(keys, copies, strict=True)}
