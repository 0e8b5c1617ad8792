"""Resolves the argument `device`, and tests each GPU against the CPU before it renders a user's frame."""

import logging
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F

from vsrnvfi.engine.engine import Engine
from vsrnvfi.engine.frames import FrameFormat, HostFrame, Plane
from vsrnvfi.engine.requests import Request
from vsrnvfi.ops import kernels
from vsrnvfi.settings import Settings

logger = logging.getLogger("vsrnvfi")

DeviceName = str | int | torch.device
DeviceNames = DeviceName | Sequence[DeviceName]

_CPU = torch.device("cpu")
_TEST_FORMAT = FrameFormat("yuv", 64, 96, bit_depth=10, subsampling=(1, 1), chroma_offset=(-0.5, 0))
_MAX_MEAN_ERROR = 0.2
"""In 8-bit code values. Half-precision convolutions cause less than half of this."""


def select_devices(names: DeviceNames) -> list[torch.device]:
    """Return the devices for the argument `device`, or raise a ValueError that names the one that cannot be used."""
    devices = [_select_device(name) for name in (names if isinstance(names, list | tuple) else [names])]
    if not devices:
        raise ValueError(f"device={names!r} names no device")
    return devices


def list_gpus() -> list[torch.device]:
    """Return the devices of torch's accelerator, whichever that is."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return [torch.device(accelerator.type, n) for n in range(torch.accelerator.device_count())] if accelerator else []


def _select_device(name: object) -> torch.device:
    if name == "auto":
        return _select_default_device()
    gpus = list_gpus()
    try:
        if str(name).isdecimal():
            device = torch.device(gpus[0].type if gpus else "cuda", int(str(name)))
        else:
            device = torch.device(name)  # type: ignore[call-overload]
    except (RuntimeError, TypeError):
        raise ValueError(
            f'device must be "auto", "cpu", a GPU such as 0 or "cuda:1", or a list, not {name!r}'
        ) from None
    if device.type == "cpu":
        return _CPU
    device = torch.device(device.type, device.index or 0)
    if device not in gpus:
        available = ", ".join(map(str, gpus)) or "no GPU"
        raise ValueError(f"device={name!r} selects a GPU, but torch finds {available}; `vsrnvfi doctor` says why")
    if problem := diagnose_device(device):
        raise ValueError(f"device={name!r} cannot be used: {problem}; `vsrnvfi doctor` gives the fix")
    return device


@cache
def _select_default_device() -> torch.device:
    problems = []
    for device in list_gpus():
        if not (problem := diagnose_device(device)):
            return device
        problems.append(f"{device} cannot be used ({problem})")
    reason = "; ".join(problems) or "no GPU was found"
    logger.warning("vsrnvfi: %s, so the CPU is used, which is far slower. See `vsrnvfi doctor`.", reason)
    return _CPU


@cache
def diagnose_device(device: torch.device) -> str | None:
    """Return why a GPU cannot be used, or None if it can. If only its CUDA kernels are at fault, they are disabled."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except Exception as error:  # For example, this build of torch has no code for the GPU's architecture.
        return f"torch cannot run on it: {kernels.summarise_error(error)}"
    problem = _compare_with_cpu(device)
    if problem and kernels.are_kernels_available(device):
        kernels.disabled_devices.add(device)
        if not (remaining_problem := _compare_with_cpu(device)):
            logger.warning("vsrnvfi: %s runs slower, without its CUDA kernels, because with them %s.", device, problem)
        return remaining_problem
    return problem


def _compare_with_cpu(device: torch.device) -> str | None:
    expected = render_test_frame(_CPU)
    try:
        mean_error = np.abs(render_test_frame(device) - expected).mean()
    except Exception as error:  # A backend reports an unsupported operation with many types of exception.
        return f"a test frame failed: {kernels.summarise_error(error)}"
    if not mean_error <= _MAX_MEAN_ERROR:
        return f"a test frame differs from the CPU's by {mean_error:.2f} code values"
    return None


def render_test_frame(device: torch.device) -> Plane:
    """Interpolate an object that accelerates over a grainy pan. Returns all samples, in 8-bit code values."""
    height, width = _TEST_FORMAT.height, _TEST_FORMAT.width
    noise = torch.rand(2, 3, height // 4, width // 2, generator=torch.Generator().manual_seed(0), device=_CPU)
    background, foreground = F.interpolate(noise * 600 + 200, scale_factor=4, mode="bicubic").numpy().astype(np.uint16)
    frames = {}
    for index, left in enumerate((4, 11, 22, 37)):
        planes = background[..., 3 * index : 3 * index + width].copy()
        planes[:, 20:44, left : left + 32] = foreground[:, :24, :32]
        planes += np.random.default_rng(index).integers(0, 48, planes.shape, np.uint16)
        frames[index] = HostFrame([planes[0], *planes[1:, ::2, ::2]])
    engine = Engine(Settings(cuts="ignore"), [device], is_reference=device == _CPU)
    frame = engine.submit_requests([Request(Fraction(4, 3), frames, _TEST_FORMAT)])[0].wait().frame
    assert isinstance(frame, HostFrame)
    return np.concatenate([plane.ravel() for plane in frame.planes]) / 4
