"""`vsrnvfi doctor` and `setup-vspipe`, on mocks of the GPUs that users own."""

import platform
import shutil
import sys

import pytest
import torch

from tests.mock_gpus import mock_accelerator
from vsrnvfi.cli import doctor
from vsrnvfi.engine import device_selection
from vsrnvfi.ops import kernels

pytestmark = pytest.mark.usefixtures("no_gpu")
NO_KERNEL_IMAGE = RuntimeError("CUDA error: no kernel image is available for execution on the device")


@pytest.fixture
def run_device_checks(runner, monkeypatch):
    """Return a function that gives the report, without the slow checks that do not concern the device."""
    for name in ("_check_vspipe", "_check_filter"):
        monkeypatch.setattr(doctor, name, list)
    for module in (torch.cuda, torch.xpu):
        monkeypatch.setattr(module, "get_device_name", lambda _: "Mock GPU")
    monkeypatch.setitem(sys.modules, "cupy", None)
    return lambda: runner.run_command("doctor").stdout


@pytest.mark.usefixtures("vspipe_set_up")
def test_a_working_installation_needs_no_fix(runner, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    report = runner.run_command("doctor").stdout
    assert "vapoursynth" in report and report.endswith("rendered on cpu\n")
    assert "Fix" not in report and "failed" not in report and "NVIDIA" not in report


@pytest.mark.parametrize(
    ("build", "driver", "expected", "unexpected"),
    [
        ({"cuda": None}, "nvidia-smi", "whl/cu132", "update the driver"),
        ({"cuda": "13.0"}, "nvidia-smi", "update the driver, or pip", "cu132"),
        ({"cuda": "12.6"}, "nvidia-smi", "update the driver", "whl/"),
        ({"cuda": None}, None, "an Intel GPU its XPU build", "Fix"),
        ({"cuda": None, "hip": "7.1"}, None, "amdgpu driver", "NVIDIA"),
        ({"cuda": None, "xpu": "20260000"}, None, "Intel's GPU driver", "NVIDIA"),
    ],
)
def test_a_missing_gpu_is_explained(run_device_checks, monkeypatch, build, driver, expected, unexpected):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(shutil, "which", lambda _: driver)
    for name, value in build.items():
        monkeypatch.setattr(torch.version, name, value)
    report = run_device_checks().partition("Device")[2]
    assert expected in report and unexpected not in report


@pytest.mark.parametrize(
    ("capability", "cuda_version", "expected"),
    [((6, 1), "13.0", "whl/cu126"), ((12, 0), "12.6", "whl/cu132"), ((3, 5), "13.0", 'device="cpu"')],
)
def test_a_gpu_that_torch_has_no_code_for_gets_the_right_build(
    run_device_checks, monkeypatch, capability, cuda_version, expected
):
    mock_accelerator(monkeypatch, "cuda", [NO_KERNEL_IMAGE])
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    report = run_device_checks()
    assert "Mock GPU cannot be used" in report and "no kernel image" in report
    assert expected in report and "cupy" not in report


@pytest.mark.parametrize(("device_type", "hip_version"), [("cuda", "7.1"), ("mps", None), ("xpu", None)])
@pytest.mark.parametrize("pixel_offset", [0, 5])
def test_other_vendors_gpus_get_no_cuda_advice(run_device_checks, monkeypatch, device_type, hip_version, pixel_offset):
    mock_accelerator(monkeypatch, device_type, pixel_offset=pixel_offset)
    monkeypatch.setattr(torch.version, "hip", hip_version)
    report = run_device_checks()
    assert f"Device {device_type}:0" in report and ("Fix" in report) == bool(pixel_offset)
    assert "cupy" not in report.lower() and "whl/cu" not in report and "failed" not in report


def test_missing_cupy_is_told_from_kernels_that_failed_the_self_test(run_device_checks, monkeypatch):
    mock_accelerator(monkeypatch, "cuda")
    assert kernels.get_install_command() in run_device_checks()
    monkeypatch.setattr(kernels, "are_kernels_available", lambda _: True)
    assert run_device_checks().endswith("CuPy\n")
    kernels.disabled_devices.add(torch.device("cuda", 0))
    assert run_device_checks().endswith("failed the self-test\n")


def test_a_check_that_raises_does_not_stop_the_report(runner, monkeypatch):
    def raise_driver_error():
        raise OSError("libcuda.so.1 is\ncorrupt")

    monkeypatch.setattr(device_selection, "list_gpus", raise_driver_error)
    lines = runner.run_command("doctor").stdout.splitlines()
    failed_subjects = [line[:24].strip() for line in lines if line.endswith("OSError: libcuda.so.1 is corrupt")]
    assert failed_subjects == ["Device", "Test frame"] and any(line.startswith("vspipe") for line in lines)


def test_a_vspipe_that_does_not_start_is_reported_with_its_fix(runner, monkeypatch, tmp_path):
    for name in ("XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path))
    broken = shutil.which("false")
    monkeypatch.setattr(shutil, "which", lambda name, **_: broken if name == "vspipe" else None)
    assert "Fix: vsrnvfi setup-vspipe" in runner.run_command("doctor").stdout
    assert "libpython" in runner.run_command("setup-vspipe", status=1).stderr
