"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariance.

Neighbouring pixels and channels are so strongly correlated that a few directions hold nearly all of a gradient and
most of its noise. In the eigenbasis, directions with small eigenvalues converge as fast as those with large ones.
"""

from typing import cast

import torch
from torch import Tensor, nn

_BETA1 = 0.95
_BETA2 = 0.99
_FIRST_PRECONDITIONER_STEP = 20
_PRECONDITIONER_INTERVAL = 200
"""Steps between eigendecompositions. The eigenbases converge early, and each update costs many steps on a GPU."""


class Soap(torch.optim.Optimizer):
    """Treats each layer as one matrix, with a row for each output channel and the bias as the last column."""

    def __init__(self, layers: list[list[nn.Parameter]], weight_decay: float) -> None:
        super().__init__([{"params": layer} for layer in layers], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            layer = group["params"]
            columns = [cast(Tensor, parameter.grad).reshape(len(parameter), -1) for parameter in layer]
            update = _compute_update(self.state[layer[0]], torch.cat(columns, 1))
            for parameter, part in zip(layer, update.split([part.shape[1] for part in columns], 1), strict=True):
                if parameter.ndim > 1:
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(part.reshape(parameter.shape), alpha=group["lr"])


def _compute_update(state: dict[str, Tensor], gradient: Tensor) -> Tensor:
    """Update a layer's `state` with its `gradient` (outputs, inputs), and return the step for a learning rate of 1.

    Checkpoints store the keys of `state`. `momentum` and `power` are Adam's first and second moments, the second in
    the eigenbasis. `*_spread` are the covariances, and `*_axes` their eigenbases, which start as the identity.
    """
    matrices = {"row": gradient, "column": gradient.T}
    if not state:
        state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(gradient), "power": torch.zeros_like(gradient)}
        for dimension, matrix in matrices.items():
            state[f"{dimension}_axes"] = torch.eye(len(matrix), device=matrix.device)
            state[f"{dimension}_spread"] = matrix.new_zeros(len(matrix), len(matrix))
    step, rows, columns = int(state["step"].add_(1)), state["row_axes"], state["column_axes"]
    state["momentum"].lerp_(gradient, 1 - _BETA1)
    rotated_gradient, momentum = rows.T @ torch.stack([gradient, state["momentum"]]) @ columns
    # The second moment restarts at the first preconditioner update. Later updates keep the eigenvectors sorted by
    # eigenvalue, so it remains approximately valid.
    average_length = step - _FIRST_PRECONDITIONER_STEP if step > _FIRST_PRECONDITIONER_STEP else step
    state["power"].lerp_(rotated_gradient.square(), max(1 - _BETA2, 1 / average_length))
    for dimension, matrix in matrices.items():
        covariance = state[f"{dimension}_spread"].addmm_(matrix, matrix.T, beta=_BETA2)
        if step % (_FIRST_PRECONDITIONER_STEP if step < _PRECONDITIONER_INTERVAL else _PRECONDITIONER_INTERVAL) == 0:
            # Contiguous, as from a checkpoint, so that a resumed run has the same rounding errors.
            state[f"{dimension}_axes"] = torch.linalg.eigh(
                covariance / (covariance.trace() + 1e-30)
            ).eigenvectors.contiguous()
    return rows @ (momentum / (state["power"].sqrt() + 1e-12)).clamp(-1, 1) @ columns.T
