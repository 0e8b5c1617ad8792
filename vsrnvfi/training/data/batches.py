"""Collates loaded samples into a batch, and moves it to the training device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from vsrnvfi.training.data.flows import GroundTruthFlows
from vsrnvfi.training.data.sampling import LoadedSample, SampleTensors
from vsrnvfi.training.data.synthetic.canvas import Graphics


class LoadedBatch(NamedTuple):
    """A batch before augmentation. Its shapes and its integers are the key of the training step's CUDA graph."""

    samples: SampleTensors
    graphics: Graphics | None
    """The graphics of only those samples that have any, which saves most of their memory traffic."""
    graphics_indices: Tensor | None
    """The indices (G,) of those samples in the batch."""
    synthetic_count: int
    """The number of synthetic scenes, which come first in the batch."""
    downscale_factor: int


def collate_samples(samples: list[LoadedSample]) -> LoadedBatch:
    """Stack `samples`, which must be from one training step."""
    samples = sorted(samples, key=lambda sample: not sample.is_synthetic)
    graphics = {index: sample.graphics for index, sample in enumerate(samples) if sample.graphics is not None}
    return LoadedBatch(
        default_collate([sample.tensors for sample in samples]),
        default_collate(list(graphics.values())) if graphics else None,
        torch.tensor(list(graphics)) if graphics else None,
        sum(sample.is_synthetic for sample in samples),
        samples[0].downscale_factor,
    )


def move_to_device(batch: LoadedBatch, device: torch.device) -> LoadedBatch:
    def move_tensor(tensor: Tensor) -> Tensor:
        return tensor.to(device, non_blocking=True)

    batch = batch._replace(samples=SampleTensors(*map(move_tensor, batch.samples)))
    if batch.graphics is None or batch.graphics_indices is None:
        return batch
    graphics = Graphics(move_tensor(batch.graphics.layer), GroundTruthFlows(*map(move_tensor, batch.graphics.flows)))
    return batch._replace(graphics=graphics, graphics_indices=move_tensor(batch.graphics_indices))
