"""Device selection and the GPU self-test, on mocks."""

import sys
from contextlib import nullcontext

import pytest
import torch

from tests.mock_gpus import mock_accelerator
from vsrnvfi.engine import device_selection, engine
from vsrnvfi.engine.device_selection import diagnose_device, render_test_frame, select_devices
from vsrnvfi.ops import kernels

pytestmark = pytest.mark.usefixtures("no_gpu")
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
HOST_GPU = torch.device("cpu", 0)
"""Stands for an NVIDIA GPU, and runs the kernels that were built for the host."""


def test_without_a_gpu_one_line_says_so(caplog):
    assert select_devices("auto") == select_devices("auto") == [CPU]
    assert len(caplog.text.splitlines()) == 1 and "no GPU" in caplog.text and "vsrnvfi doctor" in caplog.text


def test_choosing_the_cpu_logs_nothing(caplog):
    assert select_devices(["cpu", CPU]) == [CPU, CPU] and not caplog.text


@pytest.mark.parametrize("source", ["raise ModuleNotFoundError('cupy')", "raise OSError('libnvrtc.so.12\\nand more')"])
def test_a_missing_or_broken_cupy_costs_one_line_with_the_fix(source, monkeypatch, caplog, tmp_path):
    (tmp_path / "cupy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert not any(kernels.are_kernels_available(GPU) for _ in range(2))
    assert len(caplog.text.splitlines()) == 1 and kernels.get_install_command() in caplog.text


@pytest.mark.parametrize(
    ("system", "cuda_version", "package"), [("linux", "12.6", "cupy-cuda12x"), ("win32", "13.2", '"cupy-cuda13x[ctk]"')]
)
def test_the_install_command_adds_the_cuda_headers_where_torch_lacks_them(monkeypatch, system, cuda_version, package):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    assert kernels.get_install_command() == f"pip install {package}"


@pytest.mark.parametrize("device_type", ["cuda", "mps", "xpu"])
def test_auto_and_an_index_select_torchs_accelerator(monkeypatch, caplog, device_type):
    mock_accelerator(monkeypatch, device_type, [None, None])
    assert select_devices(["auto", 0, "0", device_type]) == [torch.device(device_type, 0)] * 4
    assert select_devices(1) == [torch.device(device_type, 1)] and not caplog.text
    with pytest.raises(ValueError, match=f"device=2 .*{device_type}:0, {device_type}:1"):
        select_devices(2)


@pytest.mark.parametrize("name", [0, "0", "cuda"])
def test_selecting_a_gpu_without_one_is_an_error(name):
    with pytest.raises(ValueError, match=f"device={name!r} selects a GPU, but torch finds no GPU"):
        select_devices(name)


@pytest.mark.parametrize("has_second_gpu", [False, True])
def test_auto_skips_a_gpu_that_torch_has_no_code_for(monkeypatch, caplog, has_second_gpu):
    error = RuntimeError("CUDA error: no kernel image is available\nCUDA kernel errors might be reported later")
    mock_accelerator(monkeypatch, "cuda", [error] + [None] * has_second_gpu)
    assert select_devices("auto") == [torch.device("cuda", 1) if has_second_gpu else CPU]
    assert ["no kernel image" in line for line in caplog.text.splitlines()] == [True] * (not has_second_gpu)
    with pytest.raises(ValueError, match="device=0 cannot be used.*no kernel image"):
        select_devices(0)


def test_rocm_runs_without_cupy_and_without_advice_to_install_it(monkeypatch, caplog):
    mock_accelerator(monkeypatch, "cuda")
    monkeypatch.setattr(torch.version, "hip", "7.1")
    assert select_devices("auto") == [GPU] and not kernels.are_kernels_available(GPU) and not caplog.text


@pytest.mark.parametrize(("device_type", "pixel_offset"), [("mps", 1), ("xpu", float("nan"))])
def test_an_accelerator_with_a_wrong_test_frame_is_not_used(monkeypatch, caplog, device_type, pixel_offset):
    mock_accelerator(monkeypatch, device_type, pixel_offset=pixel_offset)
    assert select_devices("auto") == [CPU]
    assert len(caplog.text.splitlines()) == 1 and "differs from the CPU's" in caplog.text


def test_an_accelerator_that_lacks_an_operation_is_not_used(monkeypatch, caplog):
    def render_on_cpu_only(device):
        if device != CPU:
            raise NotImplementedError("aten::index_copy is not implemented for MPS")
        return render_test_frame(device)

    mock_accelerator(monkeypatch, "mps")
    monkeypatch.setattr(device_selection, "render_test_frame", render_on_cpu_only)
    assert select_devices("auto") == [CPU]
    assert len(caplog.text.splitlines()) == 1 and "aten::index_copy" in caplog.text


@pytest.mark.parametrize(("fault", "message"), [(None, None), ("exception", "failed"), ("wrong values", "differs")])
def test_a_faulty_kernel_falls_back_to_pytorch(use_host_kernels, host_build, monkeypatch, caplog, fault, message):
    def launch_with_fault(name, thread_count, device, arguments):
        host_build[0](name, thread_count, device, arguments)
        if name == "warp_backward" and fault == "exception":
            raise RuntimeError("too many resources requested for launch")
        if name == "warp_backward" and fault == "wrong values":
            arguments[0].add_(1)

    def are_kernels_available(device):
        return device == HOST_GPU and device not in kernels.disabled_devices

    def render_with_host_kernels(device):
        with use_host_kernels() if are_kernels_available(device) else nullcontext():
            monkeypatch.setattr(kernels, "_launch_threads", launch_with_fault)
            return render_test_frame(device)

    monkeypatch.setattr(kernels, "_launch_threads", launch_with_fault)
    monkeypatch.setattr(kernels, "are_kernels_available", are_kernels_available)
    monkeypatch.setattr(engine, "select_convolution_dtype", lambda _: torch.float32)
    monkeypatch.setattr(device_selection, "render_test_frame", render_with_host_kernels)
    assert diagnose_device(HOST_GPU) is None
    assert kernels.disabled_devices == ({HOST_GPU} if fault else set())
    assert [message in line for line in caplog.text.splitlines()] == [True] * bool(fault)


def test_disabled_kernels_are_not_launched(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(kernels, "_compile_kernels", lambda _: {})
        assert kernels.are_kernels_available(GPU)
        kernels.disabled_devices.add(GPU)
        assert not kernels.are_kernels_available(GPU)
