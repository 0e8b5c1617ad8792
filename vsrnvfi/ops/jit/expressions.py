"""Per-pixel expressions, and the CUDA source that evaluates them.

A thread handles one pixel of one sample. A tensor (D B, C, H, W) is then D x C scalars, so that concatenating,
splitting or reducing channels and directions needs no memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vsrnvfi.ops.constants import get_constant
from vsrnvfi.ops.convolution import CHANNEL_GROUP
from vsrnvfi.ops.kernels import DTYPE_CODES, launch_generated_kernel

ACCESSORS = {torch.float32: "", torch.bool: ".at_uint8", torch.uint8: ".at_uint8", torch.uint16: ".at_uint16"}
"""The methods of `TensorView` for the dtypes that expressions can load and store."""

Planes = NDArray[Any]
"""The expressions (D, C) of a tensor."""


class Grid(NamedTuple):
    """The threads of a kernel."""

    batch_size: int
    height: int
    width: int

    def format_indices(self, direction: int, channel: int, slots: str = "") -> str:
        """Return a plane's four indices, where the tensor `slots` may map each sample to its row.

        The indices in a grid of one pixel are constant, and so its expressions suit any other grid.
        """
        row = f"{slots}.at_int64(b)" if slots else f"b + {direction} * grid.batch_size"
        return f"{row}, {channel}, {'0, 0' if self.height == self.width == 1 else 'y, x'}"


@dataclass(eq=False, slots=True)
class Expression:
    """A float in CUDA C++. `template` has a field for each operand, where a tensor is a `TensorView`."""

    template: str
    operands: Sequence["Expression | Tensor"]
    grid: Grid

    @property
    def is_load(self) -> bool:
        return len(self.operands) == 1 and isinstance(self.operands[0], Tensor)


class Output(NamedTuple):
    """A tensor (D B, C, H, W) and its values. fp16 must be channels-last, in whole groups."""

    tensor: Tensor
    planes: Planes
    slots: Tensor | None = None
    """The rows (B) of `tensor` to write, if not all."""


def build_loads(tensor: Tensor, grid: Grid, slots: Tensor | None = None) -> Planes:
    """Return the expressions that read `tensor` (D B, C, H, W), or only its rows `slots` (B)."""
    operands, slots_field = ((tensor,), "") if slots is None else ((tensor, slots), "{1}")
    planes = np.empty((1 if slots_field else len(tensor) // grid.batch_size, tensor.shape[1]), object)
    for direction, channel in np.ndindex(planes.shape):
        template = f"{{0}}{ACCESSORS[tensor.dtype]}({grid.format_indices(direction, channel, slots_field)})"
        planes[direction, channel] = Expression(template, operands, grid)
    return planes


def walk_operands(planes: Planes) -> Iterator[Expression | Tensor]:
    """Yield the expressions of `planes`, and all that they depend on."""
    stack, visited = list(planes.flat), set[int]()
    while stack:
        if id(item := stack.pop()) not in visited:
            visited.add(id(item))
            yield item
            stack.extend(item.operands if isinstance(item, Expression) else ())


class _KernelBuilder:
    """The source names no size, so one compilation serves every resolution and batch size."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.statements: list[str] = []
        self._names: dict[object, str] = {}

    def declare(self, item: Expression | Tensor) -> str:
        """Return the name of a variable or a parameter that holds `item`."""
        if isinstance(item, Tensor):
            key = item.untyped_storage(), item.storage_offset(), item.stride(), item.shape
            if key not in self._names:
                self._names[key] = f"t{len(self.tensors)}"
                self.tensors.append(item)
                self.statements.append(f"{self._names[key]}.dtype = {DTYPE_CODES[item.dtype]};")
            return self._names[key]
        if item not in self._names:
            code = item.template.format(*map(self.declare, item.operands))
            if code not in self._names:
                self._names[code] = f"v{len(self.statements)}"
                self.statements.append(f"float {self._names[code]} = {code};")
            self._names[item] = self._names[code]
        return self._names[item]

    def add_stores(self, output: Output, grid: Grid) -> None:
        tensor, planes, slots = output
        name, is_half = self.declare(tensor), tensor.dtype == torch.float16
        slots_name = "" if slots is None else self.declare(slots)
        for direction, row in enumerate(planes):
            for channel in range(0, len(row), CHANNEL_GROUP if is_half else 1):
                indices = grid.format_indices(direction, channel, slots_name)
                if is_half:
                    halves = (f"float_to_half({self.declare(item)})" for item in row[channel:][:CHANNEL_GROUP])
                    statement = f"at_half8({name}, {indices}) = {{{{{', '.join(halves)}}}}};"
                else:
                    statement = f"{name}{ACCESSORS[tensor.dtype]}({indices}) = {self.declare(row[channel])};"
                self.statements.append(statement)


def evaluate_expressions(outputs: Sequence[Output], grid: Grid) -> None:
    """Write all `outputs` in one launch."""
    builder = _KernelBuilder()
    for output in outputs:
        builder.add_stores(output, grid)
    parameters = "".join(f", TensorView t{index}" for index in range(len(builder.tensors)))
    body = "\n".join(["UNRAVEL_THREAD_INDEX(grid, b, c, y, x);", *builder.statements])
    threads = describe_shape((grid.batch_size, 1, grid.height, grid.width), outputs[0].tensor.device)
    launch_generated_kernel(f"(TensorView grid{parameters}) {{\n{body}\n}}", threads, *builder.tensors)


def describe_shape(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return a tensor of `shape` that takes no memory."""
    return get_constant(0, torch.empty(0, device=device)).expand(*shape)
