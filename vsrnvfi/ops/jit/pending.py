"""Tracks the tensors whose values exist only as expressions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from vsrnvfi.ops.jit.expressions import (
    ACCESSORS,
    Grid,
    Output,
    Planes,
    build_loads,
    evaluate_expressions,
    walk_operands,
)


class _PendingTensor(NamedTuple):
    """It has no reference to its storage, so that a temporary is freed without ever being written."""

    grid: Grid
    planes: Planes
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]

    @property
    def byte_count(self) -> int:
        return self.shape.numel() * self.dtype.itemsize

    def find_plane_indices(self, view: Tensor, grid: Grid) -> Planes | None:
        """Return the flat indices (D, C) in `planes` of a view, or None if its pixels are those of other threads."""
        if view.dtype != self.dtype or self.dtype == torch.float16 or grid.batch_size != self.grid.batch_size:
            return None
        is_scalar = self.grid.height == self.grid.width == 1
        if grid != self.grid and not is_scalar:
            return None
        for dimension, extent, own_extent in zip((0, 2, 3), grid, self.grid, strict=True):
            if extent > 1 and view.stride(dimension) != (self.strides[dimension] if own_extent > 1 else 0):
                return None
        own_offsets = _list_plane_offsets(self.shape, self.strides, grid).ravel()
        offsets = int(view.storage_offset()) + _list_plane_offsets(view.shape, view.stride(), grid)
        indices = own_offsets.searchsorted(offsets).clip(max=len(own_offsets) - 1)
        return indices if (own_offsets[indices] == offsets).all() else None


def _list_plane_offsets(shape: torch.Size, strides: tuple[int, ...], grid: Grid) -> Planes:
    return np.add.outer(np.arange(0, shape[0], grid.batch_size) * strides[0], np.arange(shape[1]) * strides[1])


class PendingTensors:
    """All tensors here have four dimensions. A view of a pending tensor is recognised by its storage and strides."""

    def __init__(self) -> None:
        self._tensors: WeakKeyDictionary[torch.UntypedStorage, _PendingTensor] = WeakKeyDictionary()
        self._allocated_storages: list[torch.UntypedStorage] = []

    @contextmanager
    def allocate_storages(self, tensors: Iterable[Tensor]) -> Iterator[None]:
        """Let the context make views of `tensors`, which needs their memory. Otherwise a pending tensor has none."""
        for storage in (tensor.untyped_storage() for tensor in tensors):
            if (pending := self._tensors.get(storage)) and not storage.nbytes():
                self._allocated_storages.append(storage.resize_(pending.byte_count))
        yield
        while self._allocated_storages:
            if (storage := self._allocated_storages.pop()) in self._tensors:
                storage.resize_(0)

    def add_tensor(self, tensor: Tensor, planes: Planes, grid: Grid) -> None:
        """Define a newly allocated, dense `tensor` by `planes`."""
        planes = np.broadcast_to(planes, (len(tensor) // grid.batch_size, tensor.shape[1])).copy()
        pending = _PendingTensor(grid, planes, tensor.dtype, tensor.shape, tensor.stride())
        self._tensors[tensor.untyped_storage()] = pending
        self._allocated_storages.append(tensor.untyped_storage())

    def read_planes(self, tensor: Tensor, grid: Grid) -> Planes:
        pending = self._tensors.get(tensor.untyped_storage())
        if pending and (indices := pending.find_plane_indices(tensor, grid)) is not None:
            return pending.planes.take(indices)
        self.materialise([tensor])
        return build_loads(tensor, grid)

    def resolve_inputs(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return tensors in memory with the values of `tensors`, which a kernel only reads, for the least work."""
        inputs = [self._find_substitute(tensor) for tensor in tensors]
        self.materialise(inputs)
        return inputs

    def _find_substitute(self, tensor: Tensor) -> Tensor:
        if tensor.ndim != 4 or not (pending := self._tensors.get(tensor.untyped_storage())):
            return tensor
        grid = pending.grid
        if tensor.shape[2:] != grid[1:] or len(tensor) % grid.batch_size:
            return tensor
        if (indices := pending.find_plane_indices(tensor, grid)) is None:
            return tensor
        planes = pending.planes.take(indices)
        if planes[0, 0].is_load and (source := planes[0, 0].operands[0]).shape == tensor.shape:
            pairs = zip(planes.flat, build_loads(source, grid).flat, strict=True)
            if all(item.template == load.template and item.operands[0] is source for item, load in pairs):
                return cast(Tensor, source)
        if planes.size < pending.planes.size:
            tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
            self.add_tensor(tensor, planes, grid)
        return tensor

    def update_pending_planes(self, tensor: Tensor, planes: Planes, grid: Grid) -> bool:
        """Overwrite `tensor` with `planes`, if it is pending. Returns whether it was."""
        pending = self._tensors.get(tensor.untyped_storage())
        if not pending or pending.grid != grid or (indices := pending.find_plane_indices(tensor, grid)) is None:
            return False
        pending.planes.put(indices, np.broadcast_to(planes, indices.shape))
        return True

    def materialise(self, tensors: Iterable[Tensor]) -> None:
        """Write those of `tensors` that are pending to their memory."""
        self._write_storages([tensor.untyped_storage() for tensor in tensors])

    def materialise_readers(self, tensor: Tensor) -> None:
        """Write `tensor`, and all that is computed from its memory, which may then be overwritten."""
        self.materialise([tensor])
        storage = tensor.untyped_storage()

        def reads_storage(planes: Planes) -> bool:
            return any(isinstance(item, Tensor) and item.untyped_storage() is storage for item in walk_operands(planes))

        self._write_storages([key for key, pending in self._tensors.items() if reads_storage(pending.planes)])

    def materialise_all(self) -> None:
        self._write_storages(list(self._tensors))

    def _write_storages(self, storages: list[torch.UntypedStorage]) -> None:
        outputs_by_grid = defaultdict[Grid, list[Output]](list)
        for storage in storages:
            if pending := self._tensors.pop(storage, None):
                if not storage.nbytes():
                    storage.resize_(pending.byte_count)
                tensor = torch.empty(0, dtype=pending.dtype, device=storage.device)
                tensor.set_(storage, 0, pending.shape, pending.strides)
                outputs_by_grid[pending.grid].append(Output(tensor, pending.planes))
        for grid, outputs in outputs_by_grid.items():
            evaluate_expressions(outputs, grid)
            # Expressions that are still pending now load these values, and release what they were computed from.
            for tensor, planes, _ in (output for output in outputs if output.tensor.dtype in ACCESSORS):
                for expression, load in zip(planes.flat, build_loads(tensor, grid).flat, strict=True):
                    if expression.grid == grid and not expression.is_load:
                        expression.template, expression.operands = load.template, load.operands
