"""The CUDA kernels against their PyTorch definitions: built for the host, and on a GPU where there is one."""

import re
import subprocess
import sys
from importlib.metadata import files

import pytest
import torch

from tests.ops.programs import ELEMENTWISE_OPERATORS, apply_memory_operators
from vsrnvfi.ops import filters, kernels, warp
from vsrnvfi.ops.bilinear import resize_bilinear
from vsrnvfi.ops.candidates import CandidateOffset, compute_candidate_costs, mix_candidates
from vsrnvfi.ops.convolution import convert_to_half, convolve_leaky_relu, convolve_to_planar, convolve_upsample_add
from vsrnvfi.ops.correlation import compute_correlation, compute_soft_argmax
from vsrnvfi.ops.fusion import compute_fusion_weights
from vsrnvfi.ops.grain import add_grain
from vsrnvfi.ops.jit.tracer import fuse_operators
from vsrnvfi.ops.render import WarpParameters, render_candidates
from vsrnvfi.ops.splat import splat_softmax, splat_sum, splat_sum_in_pytorch

NVRTC = """
import ctypes, sys
for path in sys.argv[2:]:
    nvrtc = ctypes.CDLL(path)
program, size = ctypes.c_void_p(), ctypes.c_size_t()
assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"kernels.cu", 0, None, None)
failed = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(sys.argv[1].encode()))
kind = "ProgramLog" if failed else "PTX"
getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
getattr(nvrtc, f"nvrtcGet{kind}")(program, text := ctypes.create_string_buffer(size.value))
print(text.value.decode())
"""


OFFSETS = CandidateOffset(0, 0), CandidateOffset(2, -1), CandidateOffset(-5, 0), CandidateOffset(0, 0, has_motion=False)

# Each takes two frames of four channels, and a flow.
CASES = {
    "warp_backward": lambda a, b, flow: [
        warp.warp_backward(a, flow),
        warp.warp_backward(a, flow, "zeros", swap_source=True),
    ],
    "apply_box_blur": lambda a, b, flow: [filters.apply_box_blur(a), filters.apply_box_blur(a, 3)],
    "apply_high_pass": lambda a, b, flow: filters.apply_high_pass(a, 2),
    "compute_lucas_kanade_step": lambda a, b, flow: filters.compute_lucas_kanade_step(a[:, :1] / 50, b[:, :1] / 50),
    "compute_correlation": lambda a, b, flow: compute_correlation(a, b, 3),
    "compute_soft_argmax": lambda a, b, flow: compute_soft_argmax(compute_correlation(a, b, 2), a[0, 0, 0, 0].exp(), 2),
    "compute_candidate_costs": lambda a, b, flow: compute_candidate_costs(a, flow, OFFSETS),
    "mix_candidates": lambda a, b, flow: mix_candidates(a, flow, OFFSETS),
    "splat_softmax": lambda a, b, flow: splat_softmax(a, flow, b[:, :1] * 5),
    "render_candidates": lambda a, b, flow: [
        render_candidates(a[:, 1:], b[:, 1:], WarpParameters(*(x[..., ::n, ::n] for x in (b * 3, flow / 4, a[:, :3]))))
        for n in (1, 3)
    ],
    "add_grain": lambda a, b, flow: add_grain(
        a, b.round(), a.round(), a[..., :1, :1].expand(-1, -1, 4, 4).cumsum(3), b[..., :1, :1].abs()
    ),
}


def list_generated_sources(monkeypatch):
    """Return generated kernels that have every template, every kind of load and store, and element functions."""
    monkeypatch.setattr(kernels, "generated_sources", {})
    monkeypatch.setattr(kernels, "are_kernels_available", lambda _: True)
    monkeypatch.setattr(kernels, "_launch_threads", lambda *_: None)
    a, flow, cache = torch.ones(2, 8, 4, 4), torch.ones(2, 2, 4, 4), torch.ones(2, 3, 8, 4, 4)
    with fuse_operators(1, a.device):
        outputs = [operator(a, a) for operator in ELEMENTWISE_OPERATORS] + [apply_memory_operators(a, a, cache)]
        outputs += [CASES[name](a[:, :4], a[:, 4:], flow) for name in ("warp_backward", "add_grain")]
    return kernels.generated_sources


@pytest.mark.parametrize(("package", "architecture"), [("nvidia-cuda-nvrtc-cu12", 61), ("nvidia-cuda-nvrtc", 90)])
def test_the_source_compiles_with_nvrtc_12_and_13(package, architecture, monkeypatch):
    libraries = [file.locate() for file in files(package) if ".so." in file.name and ".alt." not in file.name]
    command = [sys.executable, "-c", NVRTC, f"-arch=compute_{architecture}", *sorted(libraries)]
    generated_sources = list_generated_sources(monkeypatch)
    source = kernels.read_source() + "".join(generated_sources.values())
    ptx = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert all(f".entry {name}(" in ptx for name in [*kernels.list_kernel_names(), *generated_sources]), ptx
    # A kernel that copies a TensorView to local memory is many times slower. sinf and cosf need 28 bytes there.
    assert all(int(size) < 48 for size in re.findall(r"__local_depot\d+\[(\d+)\]", ptx))


@pytest.mark.parametrize(("size", "flow_scale"), [((9, 13), 0.7), ((16, 7), 6), ((1, 2), 0.5)])
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_matches_its_definition(call_with_kernel, name, size, flow_scale):
    inputs = (
        torch.randn(4, 6, *size)[:, 2:],
        torch.randn(4, *size, 4).movedim(3, 1),
        torch.randn(4, 2, *size) * flow_scale,
    )
    torch.testing.assert_close(call_with_kernel(name, CASES[name], *inputs), CASES[name](*inputs), atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize(("shape", "flow_scale"), [((2, 3, 9, 13), 0.5), ((1, 5, 16, 7), 8), ((3, 1, 1, 1), 0.4)])
def test_the_splat_kernel_matches_its_definition_forward_and_backward(call_with_kernel, shape, flow_scale):
    def run_forward_and_backward(function, values, flow, output_gradient):
        total = function(values.requires_grad_(), flow.requires_grad_())
        return total.detach(), *torch.autograd.grad(total, (values, flow), output_gradient)

    inputs = torch.randn(shape), torch.randn(shape[0], *shape[2:], 2).movedim(3, 1) * flow_scale, torch.randn(shape)
    actual = call_with_kernel("splat_sum_backward", run_forward_and_backward, splat_sum, *inputs)
    torch.testing.assert_close(actual, run_forward_and_backward(splat_sum_in_pytorch, *inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [(12, 20), (3, 5), (7, 23), (1, 1)])
def test_the_bilinear_kernel_matches_its_definition_forward_and_backward(call_with_kernel, size):
    def run_forward_and_backward(tensor, output_gradient):
        resized = resize_bilinear(tensor.requires_grad_(), size)
        return resized.detach(), *torch.autograd.grad(resized, tensor, output_gradient)

    inputs = torch.randn(2, 6, 10, 3).movedim(3, 1), torch.randn(2, 3, *size)
    torch.testing.assert_close(
        call_with_kernel("resize_bilinear", run_forward_and_backward, *inputs),
        run_forward_and_backward(*inputs),
        atol=1e-4,
        rtol=1e-4,
    )


CONVOLUTIONS = {
    "add_bias_leaky_relu": lambda tensor, layer, skip: [
        convolve_leaky_relu(tensor, layer, 0.1, residual) for residual in (None, skip[..., :5, :7])
    ],
    "add_bias_upsample_add": convolve_upsample_add,
    "add_bias_to_planar": lambda tensor, layer, _: convolve_to_planar(tensor, layer),
}


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolutions_kernel_matches_its_definition(call_with_kernel, name, layout):
    convert_to_half(layer := torch.nn.Conv2d(3, 21, 3, 2, 1).requires_grad_(False))
    inputs = [torch.randn(2, channels, 9, 14).to(torch.half, memory_format=layout) for channels in (8, 24)]

    def convolve(tensor, skip):
        return CONVOLUTIONS[name](tensor, layer.to(tensor.device), skip)

    expected = convolve(*inputs)
    torch.testing.assert_close(call_with_kernel(name, convolve, *inputs), expected, atol=1e-2, rtol=0)


def test_non_finite_and_huge_flows_splat_nothing(call_with_kernel):
    flow = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -1e30]).repeat(1, 2, 3, 1)
    assert not call_with_kernel("splat_sum_forward", splat_sum, torch.ones(1, 1, 3, 5), flow).any()
    assert not splat_sum_in_pytorch(torch.ones(1, 1, 3, 5), flow).any()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_fusion_weights_kernel_matches_its_definition(call_with_kernel, is_sparse):
    layers = [torch.nn.Linear(*channels).requires_grad_(False) for channels in ((12, 16), (16, 4))]
    tensors = torch.randn(2, 8, 8, 12).half(), torch.randn(2, 64, 2, 3).half()

    def compute_weights(inputs, cell_logits):
        return compute_fusion_weights(inputs, cell_logits, *(layer.to(inputs.device) for layer in layers), is_sparse)

    expected = compute_weights(*tensors)
    torch.testing.assert_close(call_with_kernel("compute_fusion_weights", compute_weights, *tensors), expected)


def test_a_kernel_without_a_gradient_is_bypassed_in_training(use_host_kernels):
    tensor = torch.rand(1, 1, 4, 4, requires_grad=True)
    with use_host_kernels():
        filters.apply_box_blur(tensor).sum().backward()
    assert tensor.grad.sum().item() == pytest.approx(16)
