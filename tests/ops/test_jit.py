"""Generated kernels against the PyTorch code that they are traced from."""

import random

import pytest
import torch

from tests.ops.programs import ELEMENTWISE_OPERATORS, IN_PLACE_OPERATORS, STRUCTURAL_OPERATORS, apply_memory_operators
from vsrnvfi.ops import kernels
from vsrnvfi.ops.jit.tracer import fuse_operators


def assert_fused_result_matches(call_with_kernel, program, batch_size, *inputs):
    @torch.inference_mode()
    def run_fused(*tensors):
        tensors = [tensor.clone() for tensor in tensors]
        with fuse_operators(batch_size, tensors[0].device):
            return program(*tensors)

    actual = call_with_kernel("generated", run_fused, *inputs)
    torch.testing.assert_close(actual, program(*inputs), atol=2e-4, rtol=2e-4, check_stride=False)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_with_views_and_mutation_matches_eager_execution(call_with_kernel, seed):
    def run_program(*tensors):
        generator, variables = random.Random(seed), list(tensors)
        operators = ELEMENTWISE_OPERATORS + STRUCTURAL_OPERATORS + IN_PLACE_OPERATORS * 2
        for operator in generator.sample(operators, len(operators)):
            variables[generator.randrange(len(variables))] = operator(*generator.sample(variables, 2))
        return variables

    batch_size, *size = [(1, 3, 5), (2, 4, 4), (3, 1, 6), (2, 1, 1)][seed]
    assert_fused_result_matches(call_with_kernel, run_program, batch_size, *torch.randn(4, 2 * batch_size, 8, *size))


def test_each_operator_matches_eager_execution(call_with_kernel):
    def run_program(a, b):
        return [
            operator(a * 1, b * 1) for operator in ELEMENTWISE_OPERATORS + STRUCTURAL_OPERATORS + IN_PLACE_OPERATORS
        ]

    assert_fused_result_matches(call_with_kernel, run_program, 2, *torch.randn(2, 4, 8, 3, 5))


def test_caches_and_integer_samples_match_eager_execution(call_with_kernel):
    inputs = *torch.randn(2, 4, 8, 3, 5), torch.randn(2, 3, 8, 3, 5)
    assert_fused_result_matches(call_with_kernel, apply_memory_operators, 2, *inputs)


def test_a_chain_is_one_launch_of_the_same_kernel_at_any_size(monkeypatch):
    launched_names = []
    monkeypatch.setattr(kernels, "_launch_threads", lambda name, *_: launched_names.append(name))
    for batch_size, *size in (1, 9, 16), (4, 27, 48):
        output = tensor = torch.ones(2 * batch_size, 8, *size)
        with fuse_operators(batch_size, tensor.device):
            for operator in ELEMENTWISE_OPERATORS + STRUCTURAL_OPERATORS[:4]:
                output = operator(output, tensor)
    assert len(launched_names) == 2 and len(set(launched_names)) == 1
