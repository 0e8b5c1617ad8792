"""Launches the CUDA kernels with CuPy, on torch's memory and torch's current stream.

A function that has a kernel first calls `can_use_kernel` or `can_use_inference_kernel`. The PyTorch code that follows
that branch is the kernel's definition, and runs everywhere else.
"""

import hashlib
import logging
import re
import sys
from collections.abc import Callable, Container, Sequence
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

logger = logging.getLogger("vsrnvfi")

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bool: 2, torch.uint8: 2, torch.uint16: 3, torch.int64: 4}
"""The values of `DType` in common.cu."""
_TENSOR_VIEW = np.dtype([("data", "u8"), ("strides", "i4", 4), ("sizes", "i4", 4), ("dtype", "i8")])
"""The layout of `TensorView` in common.cu. CuPy passes an array of one record by value."""
_BLOCK_SIZE = 256
MAX_ELEMENT_COUNT = 2**29
"""Offsets have 32 bits, and an output may be a few times as large as its inputs."""

_ELEMENT_FUNCTION = re.compile(r"^ELEMENT_FUNCTION\(\s*(\w+), ([^)]*)\)", re.MULTILINE)
_KERNEL_PREFIX = 'extern "C" __global__ void'

Argument = Tensor | int | float

kernel_interceptor: ContextVar[Callable[[str, Tensor, Sequence[Argument]], bool]] = ContextVar("kernel_interceptor")
"""Is called before each launch of a named kernel, which is skipped if it returns True."""
generated_sources: dict[str, str] = {}
"""The source of each generated kernel, by name."""

disabled_devices: set[torch.device] = set()
"""Devices on which the kernels failed the self-test, and the PyTorch definitions run."""


@cache
def _read_files() -> str:
    paths = sorted((Path(__file__).parent / "cuda").glob("*.cu"), key=lambda path: (path.stem != "common", path))
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


@cache
def list_element_functions() -> dict[str, str]:
    """Return the name and the parameters of each `ELEMENT_FUNCTION`."""
    return dict(_ELEMENT_FUNCTION.findall(_read_files()))


def read_source() -> str:
    """Return the source of all named kernels as one translation unit, with a kernel for each element function."""
    source = _read_files()
    for name, parameters in list_element_functions().items():
        arguments = ", ".join(parameter.split()[-1] for parameter in parameters.split(","))
        dtypes = "".join(f"{tensor}.dtype = " for tensor in re.findall(r"TensorView (\w+)", parameters))
        source += f"""
{_KERNEL_PREFIX} {name}(TensorView output, {parameters}) {{
    UNRAVEL_THREAD_INDEX(output, b, c, y, x);
    {dtypes}FLOAT32;
    output(b, c, y, x) = {name}_element(b, c, y, x, output, {arguments});
}}"""
    return source


def read_header() -> str:
    """Return the definitions that generated kernels use. The named kernels become unused functions."""
    return _read_files().replace(_KERNEL_PREFIX, "__device__ inline void")


def list_kernel_names() -> list[str]:
    return re.findall(r"__global__ void (\w+)", read_source())


def get_install_command() -> str:
    """Return the command that installs CuPy for torch's CUDA version, with the CUDA headers that it needs."""
    # On Linux torch brings the headers, and pins a cuBLAS version that conflicts with CuPy's extra.
    package = f"cupy-cuda{(torch.version.cuda or '13').split('.')[0]}x"
    return f"pip install {package}" if sys.platform == "linux" else f'pip install "{package}[ctk]"'


def summarise_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, or else the name of its type."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@cache
def _compile_kernels(device: torch.device) -> dict[str, Any] | None:
    """Return the kernels for one NVIDIA GPU, or None if CuPy cannot compile them."""
    try:
        import cupy

        with torch.cuda.device(device), cupy.cuda.Device(device.index):
            module = cupy.RawModule(code=read_source())
            return {name: module.get_function(name) for name in list_kernel_names()}
    except Exception as error:  # A CuPy for another CUDA version fails in many ways, at import or at compilation.
        logger.warning(
            "vsrnvfi: %s is slower without CuPy (%s). Remove any other CuPy and run: %s",
            device,
            summarise_error(error),
            get_install_command(),
        )
        return None


def is_nvidia(device: torch.device) -> bool:
    """Return whether `device` is an NVIDIA GPU. torch for ROCm calls AMD's GPUs "cuda" too."""
    return device.type == "cuda" and torch.version.hip is None


def are_kernels_available(device: torch.device) -> bool:
    return is_nvidia(device) and device not in disabled_devices and _compile_kernels(device) is not None


def can_use_kernel(*tensors: Tensor, dtypes: Container[torch.dtype] = (torch.float32,)) -> bool:
    """Return whether a kernel that accepts `dtypes` can process `tensors`."""
    is_supported = all(tensor.dtype in dtypes and tensor.numel() < MAX_ELEMENT_COUNT for tensor in tensors)
    return is_supported and are_kernels_available(tensors[0].device)


def can_use_inference_kernel(*tensors: Tensor, dtypes: Container[torch.dtype] = (torch.float32,)) -> bool:
    """Return whether a kernel that has no backward pass can process `tensors`."""
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return not needs_gradient and can_use_kernel(*tensors, dtypes=dtypes)


def launch_kernel(name: str, output: Tensor, *arguments: Argument) -> Tensor:
    """Launch a kernel with one thread per element of `output`, which is its first argument and is returned."""
    intercept_kernel = kernel_interceptor.get(None)
    if not (intercept_kernel and intercept_kernel(name, output, arguments)):
        _launch_threads(name, output.numel(), output.device, (output, *arguments))
    return output


def launch_generated_kernel(code: str, threads: Tensor, *arguments: Argument) -> None:
    """Launch the kernel with the parameter list and the body `code`, with one thread per element of `threads`."""
    name = f"generated_{hashlib.sha256(code.encode()).hexdigest()[:16]}"
    generated_sources[name] = f"{_KERNEL_PREFIX} {name}{code}\n"
    _launch_threads(name, threads.numel(), threads.device, (threads, *arguments))


@cache
def _compile_generated_kernel(name: str, device: torch.device) -> Any:
    import cupy

    return cupy.RawModule(code=read_header() + generated_sources[name]).get_function(name)


def _describe_tensor(tensor: Tensor) -> tuple[Any, ...]:
    padding = 4 - tensor.ndim
    return tensor.data_ptr(), (0,) * padding + tensor.stride(), (1,) * padding + tensor.shape, DTYPE_CODES[tensor.dtype]


def pack_argument(argument: Argument) -> Any:
    """Return the NumPy value whose bytes a kernel receives for `argument`."""
    if isinstance(argument, Tensor):
        return np.array([_describe_tensor(argument)], _TENSOR_VIEW)
    return np.int32(argument) if isinstance(argument, int) else np.float32(argument)


def _launch_threads(name: str, thread_count: int, device: torch.device, arguments: tuple[Argument, ...]) -> None:
    import cupy

    kernels = _compile_kernels(device)
    assert kernels is not None
    with cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(torch.cuda.current_stream(device)):
        kernel = kernels.get(name) or _compile_generated_kernel(name, device)
        kernel((-(-thread_count // _BLOCK_SIZE),), (_BLOCK_SIZE,), tuple(map(pack_argument, arguments)))
