from dataclasses import replace

import pytest
import torch

from vsrnvfi.training.optimiser import compute_learning_rate, create_optimiser
from vsrnvfi.training.recipes import Recipe

RECIPE = Recipe(learning_rate=0.1, warmup_steps=1, weight_decay=0)


def measure_fit_error(recipe, seed):
    """Return the relative error of a layer's weights after fitting on strongly correlated inputs."""
    torch.manual_seed(seed)
    layer, target_layer = torch.nn.Linear(12, 3), torch.nn.Linear(12, 3).requires_grad_(False)
    optimiser = create_optimiser(layer, recipe)
    for step in range(400):
        inputs = torch.randn(32, 1) + 0.1 * torch.randn(32, 12)
        optimiser.zero_grad()
        (layer(inputs) - target_layer(inputs)).square().mean().backward()
        optimiser.param_groups[0]["lr"] = compute_learning_rate(recipe, step, step / 400)
        optimiser.step()
    return ((layer.weight - target_layer.weight).norm() / target_layer.weight.norm()).item()


@pytest.mark.parametrize("seed", range(3))
def test_soap_converges_on_correlated_inputs_faster_than_adam(seed):
    assert measure_fit_error(RECIPE, seed) < measure_fit_error(replace(RECIPE, optimiser="adamw"), seed) / 20


def test_a_layer_that_gets_no_gradient_only_decays():
    layer = torch.nn.Conv2d(2, 3, 3)
    weight, bias = (parameter.detach().clone() for parameter in layer.parameters())
    optimiser = create_optimiser(layer, replace(RECIPE, weight_decay=0.1))
    optimiser.param_groups[0]["lr"] = 0.1
    for parameter in layer.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for _ in range(45):
        optimiser.step()
    torch.testing.assert_close((layer.weight, layer.bias), (weight * 0.99**45, bias))
