"""The command `vsrnvfi doctor`. Each check imports what it needs, so that a broken package fails only that check."""

import platform
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, NamedTuple

import typer

from vsrnvfi.cli import vspipe

if TYPE_CHECKING:
    import torch

_PACKAGES = "vsrnvfi", "torch", "vapoursynth", "vapoursynth-bestsource", "av"
_INSTALL_TORCH = "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/"
_INSTALL_CUDA_12, _INSTALL_CUDA_13 = _INSTALL_TORCH + "cu126", _INSTALL_TORCH + "cu132"
_TORCH_BUILDS_URL = "https://pytorch.org/get-started/locally/"
_MIN_CUDA_12_CAPABILITY, _MIN_CUDA_13_CAPABILITY = (5, 0), (7, 5)


class Finding(NamedTuple):
    subject: str
    status: str
    fix: str | None = None


def diagnose_installation() -> None:
    """Show the versions, the devices and the kernels in use, and the command that fixes what is missing."""
    _print_finding(Finding("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"))
    checks: dict[str, Callable[[], Iterator[Finding]]] = {name: partial(_check_package, name) for name in _PACKAGES}
    checks |= {"Device": _check_devices, "vspipe": _check_vspipe, "Test frame": _check_filter}
    for subject, check in checks.items():
        try:
            for finding in check():
                _print_finding(finding)
        except Exception as error:  # This command is for broken installations, which fail with any exception.
            _print_finding(Finding(subject, f"failed: {type(error).__name__}: {' '.join(str(error).split())}"))


def _print_finding(finding: Finding) -> None:
    typer.echo(f"{finding.subject:24}{finding.status}")
    if finding.fix:
        typer.echo(f"{'':24}Fix: {finding.fix}")


def _check_package(name: str) -> Iterator[Finding]:
    yield Finding(name, version(name))


def _check_devices() -> Iterator[Finding]:
    import torch

    from vsrnvfi.engine.device_selection import diagnose_device, list_gpus

    if not (gpus := list_gpus()):
        yield _explain_missing_gpu()
    for device in gpus:
        get_name = getattr(torch.get_device_module(device), "get_device_name", None)  # MPS has none.
        name = get_name(device) if get_name else device.type.upper()
        if problem := diagnose_device(device):
            yield Finding(f"Device {device}", f"{name} cannot be used: {problem}", _suggest_gpu_fix(device))
        else:
            yield Finding(f"Device {device}", name)
            yield _check_kernels(device)


def _explain_missing_gpu() -> Finding:
    import torch

    if platform.system() == "Darwin":
        return Finding("Device", "CPU: torch's MPS backend does not support this Mac or this macOS")
    if torch.version.hip:
        return Finding("Device", f"CPU: ROCm {torch.version.hip} finds no supported AMD GPU", "check the amdgpu driver")
    if torch.version.xpu:
        return Finding("Device", "CPU: this XPU build of torch finds no Intel GPU", "install Intel's GPU driver")
    if not shutil.which("nvidia-smi"):
        advice = f"An AMD GPU needs torch's ROCm build, and an Intel GPU its XPU build: {_TORCH_BUILDS_URL}"
        return Finding("Device", f"CPU: there is no NVIDIA driver. {advice}")
    if torch.version.cuda is None:
        return Finding("Device", "CPU: there is an NVIDIA driver, but this torch has no CUDA", _INSTALL_CUDA_13)
    status = f"CPU: the NVIDIA driver does not start CUDA {torch.version.cuda}"
    return Finding("Device", status, "update the driver" + f", or {_INSTALL_CUDA_12}" * _is_cuda_13())


def _is_cuda_13() -> bool:
    import torch

    return int((torch.version.cuda or "0").split(".")[0]) >= 13


def _suggest_gpu_fix(device: torch.device) -> str:
    import torch

    from vsrnvfi.ops.kernels import is_nvidia

    if not is_nvidia(device):
        return f'update the driver and torch ({_TORCH_BUILDS_URL}), or pass device="cpu"'
    capability = torch.cuda.get_device_capability(device)
    if capability < _MIN_CUDA_12_CAPABILITY:
        return 'pass device="cpu"; no current torch supports this GPU'
    if capability < _MIN_CUDA_13_CAPABILITY:
        return _INSTALL_CUDA_12 if _is_cuda_13() else "update the driver"
    return "update the driver" if _is_cuda_13() else _INSTALL_CUDA_13


def _check_kernels(device: torch.device) -> Finding:
    from vsrnvfi.ops import kernels

    subject = f"Kernels on {device}"
    if not kernels.is_nvidia(device):
        return Finding(subject, "PyTorch; the fused kernels are for NVIDIA GPUs only")
    if device in kernels.disabled_devices:
        return Finding(subject, "PyTorch, which is slower: the CUDA kernels failed the self-test")
    if kernels.are_kernels_available(device):
        return Finding(subject, "CuPy")
    fix = f"uninstall any other CuPy, then {kernels.get_install_command()}"
    return Finding(subject, "PyTorch, which is slower: CuPy is missing or broken", fix)


def _check_vspipe() -> Iterator[Finding]:
    if not (executable := vspipe.find_executable()):
        yield Finding("vspipe", "not found", "pip install --force-reinstall vapoursynth")
    elif not vspipe.can_start(executable):
        yield Finding("vspipe", "cannot find this Python", "vsrnvfi setup-vspipe")
    else:
        yield Finding("vspipe", executable)


def _check_filter() -> Iterator[Finding]:
    from vsrnvfi import Interpolate
    from vsrnvfi.cli.scene import build_scene_clip
    from vsrnvfi.engine.device_selection import select_devices

    (device,) = select_devices("auto")
    Interpolate(build_scene_clip(2, 1), 2, device=device).get_frame(1)
    yield Finding("Test frame", f"rendered on {device}")
