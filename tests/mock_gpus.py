"""Makes torch report a GPU that this machine lacks."""

import torch

from vsrnvfi.engine import device_selection
from vsrnvfi.ops import kernels


def reset_device_state():
    device_selection._select_default_device.cache_clear()
    device_selection.diagnose_device.cache_clear()
    kernels._compile_kernels.cache_clear()
    kernels.disabled_devices.clear()


def mock_accelerator(monkeypatch, device_type, errors=(None,), pixel_offset=0):
    """Report one device for each of `errors`, which is what every operation there raises. None means that it works.

    A working device renders the CPU's test frame plus `pixel_offset` code values.
    """
    create_ones = torch.ones

    def create_ones_on_cpu(*shape, device=None, **options):
        if getattr(device, "type", None) != device_type:
            return create_ones(*shape, device=device, **options)
        if errors[device.index]:
            raise errors[device.index]
        return create_ones(*shape, **options)

    def render_test_frame(device):
        return create_ones(8).numpy() + pixel_offset * (device.type != "cpu")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(device_type))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: len(errors))
    monkeypatch.setattr(torch, "ones", create_ones_on_cpu)
    monkeypatch.setattr(device_selection, "render_test_frame", render_test_frame)
