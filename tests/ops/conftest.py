import pytest
import torch
from torch.utils._pytree import tree_map_only


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def call_with_kernel(request):
    """Return a caller of a function, which must use the named kernel, on a GPU or with the host build."""
    torch.manual_seed(0)

    def call_on_host(name, function, *arguments):
        with request.getfixturevalue("use_host_kernels")() as launched_names:
            result = function(*arguments)
        assert any(launched_name.startswith(name) for launched_name in launched_names)
        return result

    def call_on_gpu(name, function, *arguments):
        launched_names = request.getfixturevalue("record_gpu_launches")
        result = function(*tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments))
        assert any(launched_name.startswith(name) for launched_name in launched_names)
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)

    return call_on_host if request.param == "cpu" else call_on_gpu
