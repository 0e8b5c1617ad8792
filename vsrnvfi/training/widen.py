"""Initialisation of a wider network from trained weights."""

from pathlib import Path

import torch

from vsrnvfi.model.network import Network


@torch.no_grad()
def load_into_wider_network(network: Network, initial: Network, path: Path) -> None:
    """Copy the weights of `initial`, which was loaded from `path`, into `network`.

    Added channels keep their random weights. Their connections to the existing channels are zero-initialised, so the
    output does not change. A fusion stage that `initial` lacks keeps its random weights.
    """
    loaded, current = initial.state_dict(), network.state_dict()
    if not initial.fusion:
        current = {name: tensor for name, tensor in current.items() if not name.startswith("fusion.")}
    has_same_inputs = all(
        getattr(initial.architecture, name) == getattr(network.architecture, name) for name in ("context", "stretch")
    )
    shapes_fit = loaded.keys() == current.keys() and all(
        a <= b for name in current for a, b in zip(loaded[name].shape, current[name].shape, strict=True)
    )
    if not (has_same_inputs and shapes_fit):
        raise ValueError(f"--set changes the network's size, so {path} does not fit it; only widths may grow")
    for name, tensor in loaded.items():
        current[name][tuple(map(slice, tensor.shape[:1]))] = 0
        current[name][tuple(map(slice, tensor.shape))] = tensor
