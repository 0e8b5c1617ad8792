import torch

from vsrnvfi.ops.constants import get_constant
from vsrnvfi.ops.warp import warp_backward


class WarpModule(torch.nn.Module):
    def forward(self, source, flow):
        return warp_backward(source, flow * get_constant((0.123, 0.456), flow).view(2, 1, 1))


def test_eager_calls_still_work_after_torch_export():
    # No other test has this size or this constant, so their cached tensors are first requested while tracing.
    inputs = tuple(torch.rand(2, 1, 2, 11, 43, generator=torch.Generator().manual_seed(0)))
    exported = torch.export.export(WarpModule(), inputs).module()
    output = WarpModule()(*inputs)
    assert type(output) is torch.Tensor
    torch.testing.assert_close(output, exported(*inputs))
