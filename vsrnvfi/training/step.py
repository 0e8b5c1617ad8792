"""One optimisation step. On a GPU it never synchronises with the host."""

from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.ops.convolution import supports_bfloat16
from vsrnvfi.ops.cuda_graphs import GraphedFunction, create_graph_pool
from vsrnvfi.training.checkpoint import TrainingState
from vsrnvfi.training.data.augment import augment_samples
from vsrnvfi.training.data.batches import LoadedBatch
from vsrnvfi.training.distributed import all_reduce_mean
from vsrnvfi.training.loss import compute_loss


class _GradientResult(NamedTuple):
    gradient: Tensor
    """The flattened and concatenated gradients of all trainable parameters."""
    metrics: Tensor
    """The loss and the quality metric, of shape (2,)."""


class TrainingStep:
    """Computes the gradient, as a CUDA graph on a GPU, and updates the weights and their EMA."""

    def __init__(self, state: TrainingState, device: torch.device, world_size: int) -> None:
        self._state, self._device, self._world_size = state, device, world_size
        self._trainable_parameters = [parameter for parameter in state.network.parameters() if parameter.requires_grad]
        self._uses_autocast = state.recipe.mixed_precision and supports_bfloat16(device)
        graph_pool = create_graph_pool(device) if state.network.supports_cuda_graphs else None
        self._graphed_gradient = GraphedFunction(self._compute_gradient, device, graph_pool)

    def __call__(self, samples: LoadedBatch, learning_rate: float) -> Tensor:
        """Update the weights. Returns (3,): the loss, the metric, and 1 if a non-finite gradient was discarded."""
        gradient, metrics = self._graphed_gradient(samples)
        gradient = all_reduce_mean(gradient, self._world_size)
        norm = gradient.norm()
        gradient = (gradient / norm.clamp(min=1)).where(norm.isfinite(), 0)
        parts = gradient.split([parameter.numel() for parameter in self._trainable_parameters])
        for parameter, part in zip(self._trainable_parameters, parts, strict=True):
            parameter.grad = part.view(parameter.shape)

        state = self._state
        for group in state.optimiser.param_groups:
            group["lr"] = learning_rate
        state.optimiser.step()
        decay = min(state.recipe.average, state.step / (state.step + 10))
        with torch.no_grad():
            torch._foreach_lerp_(list(state.ema_network.parameters()), list(state.network.parameters()), 1 - decay)
        state.step += 1
        return torch.cat([metrics, ~norm.isfinite()[None]])

    def _compute_gradient(self, samples: LoadedBatch) -> _GradientResult:
        batch = augment_samples(samples, self._state.recipe)
        # The flow network runs without gradients first, and a weight that was cast and cached then would get none.
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_autocast, cache_enabled=False):
            loss_output = compute_loss(self._state.network, self._state.recipe, batch)
        gradients = torch.autograd.grad(loss_output.loss, self._trainable_parameters)
        metrics = torch.stack([loss_output.loss.detach(), loss_output.metric])
        return _GradientResult(torch.cat([gradient.flatten() for gradient in gradients]), metrics)
