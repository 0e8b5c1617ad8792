"""Loads and crops the images of a data set's samples."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from vsrnvfi.training.data.crops import Window
from vsrnvfi.training.data.datasets import Sample
from vsrnvfi.training.data.videos import DataError

RgbImage = NDArray[np.uint8]
"""An 8-bit RGB image of shape (H, W, 3)."""


def read_rgb(file: Path, crop: tuple[int, int] | None = None) -> RgbImage:
    """Read `file`, and apply a centre `crop` (height, width) if one is given."""
    try:
        with Image.open(file) as opened:
            image = np.asarray(opened.convert("RGB"))
    except OSError as error:
        raise DataError(f"cannot read {file}: {error}") from error
    if crop is None:
        return image
    top, left = (max(0, round((side - crop_side) / 2)) for side, crop_side in zip(image.shape, crop, strict=False))
    return image[top : top + crop[0], left : left + crop[1]]


@lru_cache(maxsize=4)
def _get_epoch_order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch, count]).permutation(count)


class SampleCrops:
    """Yields every sample once in each epoch, with one of its targets and a random crop."""

    def __init__(self, samples: list[Sample], crop_size: int, seed: int) -> None:
        self.samples, self.crop_size, self.seed = samples, crop_size, seed

    def sample_window(self, random: np.random.Generator, index: int) -> Window:
        epoch, position = divmod(index, len(self.samples))
        sample = self.samples[_get_epoch_order(self.seed, epoch, len(self.samples))[position]]
        target = random.integers(len(sample.targets))
        images = [read_rgb(file) for file in (*sample.inputs, sample.targets[target])]
        height, width, _ = images[0].shape
        if min(height, width) < self.crop_size:
            raise DataError(f"{sample.inputs[0]} is {width} x {height}, smaller than patch={self.crop_size}")
        top, left = random.integers([height - self.crop_size + 1, width - self.crop_size + 1])
        crops = np.stack([image[top : top + self.crop_size, left : left + self.crop_size] for image in images])
        return Window(torch.from_numpy(crops).permute(0, 3, 1, 2), float(sample.times[target]))
