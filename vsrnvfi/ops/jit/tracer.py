"""Defers per-pixel operators until another operator needs their result, and then runs them as one kernel.

Tracing takes far longer than the operators do, so it pays only inside a CUDA graph. It has no backward pass.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode_temporarily

from vsrnvfi.ops import kernels
from vsrnvfi.ops.convolution import CHANNEL_GROUP
from vsrnvfi.ops.jit.expressions import (
    ACCESSORS,
    Expression,
    Grid,
    Output,
    Planes,
    build_loads,
    describe_shape,
    evaluate_expressions,
)
from vsrnvfi.ops.jit.operators import (
    CHANNEL_OPERATORS,
    ELEMENTWISE_TEMPLATES,
    PREDICATES,
    apply_elementwise,
    resize_channels,
)
from vsrnvfi.ops.jit.pending import PendingTensors

_MAX_CHANNEL_COUNTS = {1: 1, 2: 1, 3: 32, 4: 96}
"""By a tensor's number of dimensions. A longer dimension 1 is a frame's size, which a kernel must not depend on."""
_MAX_DIRECTION_COUNT = 4
_SHAPE_ONLY_OPERATORS = {"_unsafe_view", "empty_like", "new_empty", "new_zeros", "ones_like", "zeros_like"}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _expand_to_4d(tensor: Tensor) -> Tensor:
    """Return a view (·, C, H, W) of (·), (·, W) or (·, C, W)."""
    return tensor[(slice(None),) * (2 if tensor.ndim > 2 else 1) + (None,) * (4 - tensor.ndim)]


def _list_tensors(values: Iterable[Any]) -> list[Tensor]:
    """Return the tensors among `values`, and in any lists among them."""
    items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in items if isinstance(item, Tensor)]


def _infer_dtype(name: str, arguments: dict[str, Any], shape: Sequence[int]) -> torch.dtype | None:
    """Return the dtype of an elementwise operator's result, or None if it is not one that expressions compute."""
    dtypes = {tensor.dtype for tensor in _list_tensors(arguments.values())}
    if name in PREDICATES:
        return torch.bool if dtypes == {torch.bool} or not name.startswith("bitwise") else None
    dtype = arguments.get("dtype") or (torch.float32 if torch.float32 in dtypes else None)
    if arguments.get("memory_format") == torch.channels_last:
        return dtype if dtype == torch.float16 and shape[1] % CHANNEL_GROUP == 0 else None
    return dtype if dtype == torch.float32 else None


class _Tracer(TorchDispatchMode):
    def __init__(self, batch_size: int, device: torch.device) -> None:
        super().__init__()
        self._batch_size, self._device = batch_size, device
        self.pending = PendingTensors()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing here runs under torch.compile, and the default wrapper imports Dynamo, which takes over a second."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, schema = func.overloadpacket.__name__, kwargs or {}, func._schema.arguments
        arguments = {item.name: item.default_value for item in schema}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        tensors = _list_tensors(arguments.values())
        with self.pending.allocate_storages(tensors):
            if name in ("index_select", "index_copy_") and (output := self._access_slots(arguments)) is not None:
                return output
            is_supported = all(tensor.dtype in ACCESSORS and tensor.device == self._device for tensor in tensors)
            if tensors and is_supported and (output := self._defer_operator(name, arguments)) is not None:
                return output
            if not torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
                if not func.is_view and name not in _SHAPE_ONLY_OPERATORS:
                    self.pending.materialise(tensors)
                    written = [arguments[item.name] for item in schema if item.alias_info and item.alias_info.is_write]
                    for tensor in _list_tensors(written):
                        self.pending.materialise_readers(tensor)
                return func(*args, **kwargs)
        with self:  # In inference mode, composite operators arrive here before they are decomposed.
            return func._op_dk(_COMPOSITE, *args, **kwargs)

    def _get_grid(self, shape: Sequence[int]) -> Grid | None:
        """Return the threads for a tensor of `shape`, or None if it does not suit a per-pixel kernel."""
        if len(shape) not in _MAX_CHANNEL_COUNTS or 0 in shape:
            return None
        count, channels, height, width = _expand_to_4d(describe_shape(shape, self._device)).shape
        if channels > _MAX_CHANNEL_COUNTS[len(shape)] or count * channels * height * width >= kernels.MAX_ELEMENT_COUNT:
            return None
        is_batched = count % self._batch_size == 0 and count <= _MAX_DIRECTION_COUNT * self._batch_size
        return Grid(self._batch_size if is_batched else count, height, width)

    def _read_planes(self, tensor: Tensor, grid: Grid) -> Planes:
        return self.pending.read_planes(_expand_to_4d(tensor), grid)

    def _allocate_tensor(self, shape: Sequence[int], dtype: torch.dtype, planes: Planes, grid: Grid) -> Tensor:
        layout = torch.channels_last if dtype == torch.float16 else torch.contiguous_format
        tensor = torch.empty(tuple(shape), dtype=dtype, device=self._device, memory_format=layout)
        self.pending.add_tensor(_expand_to_4d(tensor), planes, grid)
        return tensor

    def _defer_operator(self, name: str, arguments: dict[str, Any]) -> Tensor | None:
        """Return the operator's pending output, or None if it has to run as it is."""
        if "out" in arguments or arguments.get("rounding_mode") or arguments.get("decimals"):
            return None
        if name.removesuffix("_") in ELEMENTWISE_TEMPLATES:
            return self._defer_elementwise(name.removesuffix("_"), arguments, name.endswith("_"))
        if name == "cat":
            return self._defer_concatenation(arguments["tensors"], arguments["dim"])
        tensor = arguments.get("self")
        if not isinstance(tensor, Tensor) or tensor.ndim < 3 or not (grid := self._get_grid(tensor.shape)):
            return None
        if name == "roll" and arguments["dims"] == [0] and arguments["shifts"][0] % grid.batch_size == 0:
            planes = np.roll(self._read_planes(tensor, grid), arguments["shifts"][0] // grid.batch_size, 0)
            return self._allocate_tensor(tensor.shape, tensor.dtype, planes, grid)
        if name == "constant_pad_nd" and list(arguments["pad"][:-1]) == [0] * (2 * tensor.ndim - 3):
            planes = resize_channels(self._read_planes(tensor, grid), arguments["pad"][-1], arguments["value"], grid)
            return self._allocate_tensor((len(tensor), planes.shape[1], *tensor.shape[2:]), tensor.dtype, planes, grid)
        is_along_channels = arguments.get("dim") in (1, [1]) and arguments.get("keepdim", True)
        if name in CHANNEL_OPERATORS and is_along_channels and tensor.dtype == torch.float32:
            planes = CHANNEL_OPERATORS[name](self._read_planes(tensor, grid), grid)
            return self._allocate_tensor((len(tensor), planes.shape[1], *tensor.shape[2:]), tensor.dtype, planes, grid)
        return None

    def _defer_elementwise(self, name: str, arguments: dict[str, Any], is_in_place: bool) -> Tensor | None:
        tensors = {key: value for key, value in arguments.items() if isinstance(value, Tensor)}
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors.values()))
        grid, dtype = self._get_grid(shape), _infer_dtype(name, arguments, shape)
        if not grid or not dtype or arguments.get("device") not in (None, self._device):
            return None

        def compute_planes() -> Planes:
            operands = {key: self._read_planes(tensor.expand(shape), grid) for key, tensor in tensors.items()}
            return apply_elementwise(name, arguments | operands, grid)

        if not is_in_place:
            return self._allocate_tensor(shape, dtype, compute_planes(), grid)
        target = _expand_to_4d(tensors["self"])
        if target.dtype == torch.bool != dtype:
            return None
        if target.dtype != dtype or not self.pending.update_pending_planes(target, compute_planes(), grid):
            self.pending.materialise_readers(target)
            evaluate_expressions([Output(target, compute_planes())], grid)
        return tensors["self"]

    def _defer_concatenation(self, tensors: list[Tensor], dimension: int) -> Tensor | None:
        tensors, shape = [tensor for tensor in tensors if tensor.numel()], list(tensors[0].shape)
        dimension %= len(shape)
        shape[dimension] = sum(tensor.shape[dimension] for tensor in tensors)
        if dimension > (len(shape) > 2) or not (grid := self._get_grid(shape)):
            return None
        if any(self._get_grid(tensor.shape) != grid or tensor.dtype != tensors[0].dtype for tensor in tensors):
            return None
        planes = np.concatenate([self._read_planes(tensor, grid) for tensor in tensors], dimension)
        return self._allocate_tensor(shape, tensors[0].dtype, planes, grid)

    def _access_slots(self, arguments: dict[str, Any]) -> Tensor | None:
        """Gather from a cache (D, capacity, C, H, W), or write to it, without a temporary."""
        cache, slots, source = arguments["self"], arguments["index"], arguments.get("source")
        shape = len(cache) * len(slots), *cache.shape[2:]
        if cache.ndim != 5 or arguments["dim"] != 1 or cache.dtype != torch.float32 or slots.dtype != torch.int64:
            return None
        if not (grid := self._get_grid(shape)) or grid.batch_size != len(slots) or cache[0].numel() >= 2**31:
            return None
        self.pending.materialise([cache, slots])
        if source is None:
            planes = np.concatenate([build_loads(part, grid, slots) for part in cache])
            return self._allocate_tensor(shape, cache.dtype, planes, grid).unflatten(0, (len(cache), -1))
        self.pending.materialise_readers(cache)
        parts = zip(cache, source, strict=True)
        evaluate_expressions([Output(part, self._read_planes(rows, grid), slots) for part, rows in parts], grid)
        return cast(Tensor, cache)

    def defer_kernel(self, name: str, output: Tensor, arguments: Sequence[kernels.Argument]) -> bool:
        """Defer a kernel that has an element function, or else write its pending inputs. Returns whether it did."""
        tensors = _list_tensors(arguments)
        with _pop_mode_temporarily(), self.pending.allocate_storages(tensors):
            if name not in kernels.list_element_functions() or not (grid := self._get_grid(output.shape)):
                self.pending.materialise([output, *tensors])
                return False
            field_numbers = iter(range(1, len(tensors) + 1))
            fields = ", ".join(
                f"{{{next(field_numbers)}}}" if isinstance(item, Tensor) else repr(+item) for item in arguments
            )
            tensors = self.pending.resolve_inputs(tensors)
            operands = describe_shape(output.shape, self._device), *tensors
            planes = np.empty((len(output) // grid.batch_size, output.shape[1]), object)
            for indices in np.ndindex(planes.shape):
                template = f"{name}_element({grid.format_indices(*indices)}, {{0}}, {fields})"
                planes[indices] = Expression(template, operands, grid)
            self.pending.add_tensor(output, planes, grid)
            return True


@contextmanager
def fuse_operators(batch_size: int, device: torch.device) -> Iterator[None]:
    """Fuse the per-pixel operators within the context, on tensors whose length is mostly a multiple of `batch_size`."""
    tracer = _Tracer(batch_size, device)
    token = kernels.kernel_interceptor.set(tracer.defer_kernel)
    try:
        with tracer:
            yield
    finally:
        kernels.kernel_interceptor.reset(token)
    tracer.pending.materialise_all()
