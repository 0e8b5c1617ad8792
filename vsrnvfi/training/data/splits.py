"""The training and validation splits of a recipe's data."""

from pathlib import Path
from typing import NamedTuple

from vsrnvfi.training.data.crops import ShotCrops
from vsrnvfi.training.data.datasets import TRAINING_SETS
from vsrnvfi.training.data.images import SampleCrops
from vsrnvfi.training.data.sampling import WindowSource
from vsrnvfi.training.data.videos import read_shots
from vsrnvfi.training.recipes import Recipe

_VALIDATION_INTERVAL = 12


class DataSplits(NamedTuple):
    training: WindowSource
    validation: WindowSource
    epoch_size: int
    """The number of samples in one epoch."""


def open_splits(recipe: Recipe, directory: Path, cache: Path) -> DataSplits:
    if recipe.dataset != "videos":
        samples = TRAINING_SETS[recipe.dataset](directory)
        # The paper trains on all of a training split, and its test splits must not influence model selection.
        crops = SampleCrops(samples, recipe.patch, recipe.seed)
        return DataSplits(crops, crops, len(samples))
    shots = read_shots(directory, cache)
    names = sorted({shot.name for shot in shots})
    held_out = set(names[_VALIDATION_INTERVAL // 2 :: _VALIDATION_INTERVAL])
    training = [shot for shot in shots if shot.name not in held_out]
    # With too few files to hold one out, validation uses fixed crops of the training files.
    validation = [shot for shot in shots if shot.name in held_out] or training
    frame_count = sum(len(shot.frame_indices) for shot in training)
    return DataSplits(ShotCrops(training, recipe.patch), ShotCrops(validation, recipe.patch), frame_count)
