import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from tests import host_kernels, mock_gpus
from vsrnvfi.ops import kernels


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def vspipe_set_up(tmp_path, monkeypatch):
    """Run `setup-vspipe`, with VapourSynth's settings in a temporary directory."""
    for name in ("XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "settings"))
    subprocess.run([sys.executable, "-c", "from vsrnvfi.cli.main import app; app()", "setup-vspipe"], check=True)


@pytest.fixture(scope="session")
def host_build(tmp_path_factory):
    return host_kernels.build_launcher(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def use_host_kernels(host_build, monkeypatch):
    """Return a context in which CPU tensors use the kernels. It yields the names of those that were launched."""
    launch, launched_names = host_build

    @contextmanager
    def activate():
        with monkeypatch.context() as patch:
            patch.setattr(kernels, "are_kernels_available", lambda _: True)
            patch.setattr(kernels, "_launch_threads", launch)
            launched_names.clear()
            yield launched_names

    return activate


@pytest.fixture
def record_gpu_launches(monkeypatch):
    """Return the set of the names of the kernels that CuPy launches during the test."""
    launch, launched_names = kernels._launch_threads, set()

    def record_launch(name, *arguments):
        launch(name, *arguments)
        launched_names.update(host_kernels.list_executed_names(name))

    monkeypatch.setattr(kernels, "_launch_threads", record_launch)
    return launched_names


@pytest.fixture
def no_gpu(monkeypatch):
    """Hide any real GPU, and forget what was found out about devices before and during the test."""
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    for name, value in (("cuda", "13.0"), ("hip", None), ("xpu", None)):
        monkeypatch.setattr(torch.version, name, value)
    mock_gpus.reset_device_state()
    yield
    mock_gpus.reset_device_state()
