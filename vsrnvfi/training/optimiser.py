"""The optimiser and its learning rate schedule."""

import math

import torch
from torch import nn

from vsrnvfi.training.recipes import Recipe
from vsrnvfi.training.soap import Soap


def create_optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """Create the recipe's optimiser for the parameters that require gradients. Checkpoints store their order."""
    parameters_by_module = (
        [parameter for parameter in module.parameters(recurse=False) if parameter.requires_grad]
        for module in network.modules()
    )
    layers = [layer for layer in parameters_by_module if layer]
    if recipe.optimiser == "soap":
        return Soap(layers, recipe.weight_decay)
    trained = [parameter for layer in layers for parameter in layer]
    return torch.optim.AdamW(trained, betas=(0.9, 0.999), weight_decay=recipe.weight_decay)


def compute_learning_rate(recipe: Recipe, step: int, progress: float) -> float:
    """Return the rate of a linear warm-up and cosine annealing. `progress` is the spent fraction of the budget."""
    cosine_factor = (1 + math.cos(math.pi * min(progress, 1.0))) / 2
    rate = recipe.final_learning_rate + (recipe.learning_rate - recipe.final_learning_rate) * cosine_factor
    return rate * min(1.0, (step + 1) / max(recipe.warmup_steps, 1))
