"""The stream of training samples. A sample depends only on the recipe and its index, so a run can resume exactly."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from vsrnvfi.training.data.crops import ShotCrops, Window
from vsrnvfi.training.data.synthetic.canvas import FRAME_COUNT, Graphics
from vsrnvfi.training.data.synthetic.graphics import Background, draw_graphics, sample_graphics_plan
from vsrnvfi.training.data.synthetic.scenes import LAYER_COUNT, SCENE_RANDOM_COUNT
from vsrnvfi.training.data.synthetic.variations import VARIATION_RANDOM_COUNT
from vsrnvfi.training.recipes import Recipe

_UNEVEN_GAPS = (2, 1), (1.5, 1), (2 / 3, 1), (0.5, 1), (1.5, 1.5), (2 / 3, 2 / 3), (0.5, 0.5), (1.5, 0.5)
"""The outer gaps of video whose rate was changed by dropping frames. Its timestamps rarely show them."""
_PHOTOMETRIC_RANDOM_COUNT = 32
_DOWNSCALED_CROP_RATIO = 1.25
_STILL_PROBABILITY = 0.03
_TIMING_JITTER_PROBABILITY = 0.3


class WindowSource(Protocol):
    def sample_window(self, random: Generator, index: int) -> Window: ...


class SampleTensors(NamedTuple):
    """The tensors that every sample has. Collation adds a leading dimension to each."""

    crops: Tensor
    """A window, or the textures of a synthetic scene, as uint8 of shape (5, 3, P, P)."""
    times: Tensor
    """The true times (5,) of the four inputs and the target, in intervals."""
    stated_gaps: Tensor
    """The gaps (2,) that the network receives: 0 for a missing frame, and sometimes 1 for an uneven gap."""
    is_compressed: Tensor
    scene_randoms: Tensor
    variation_randoms: Tensor
    photometric_randoms: Tensor
    seed: Tensor


class LoadedSample(NamedTuple):
    """The loader only crops and draws graphics. `augment_samples` does the rest on the training device."""

    tensors: SampleTensors
    graphics: Graphics | None
    is_synthetic: bool
    downscale_factor: int


class SampleStream(Dataset[LoadedSample]):
    """Sample `index` belongs to the training step `index // recipe.batch`."""

    def __init__(self, source: WindowSource, recipe: Recipe) -> None:
        self.source, self.recipe = source, recipe
        self._downscaled_source = source
        cell_size = 4 * recipe.architecture.reduction
        self._downscaled_crop_size = max(1, round(recipe.patch * _DOWNSCALED_CROP_RATIO / cell_size)) * cell_size
        if recipe.downscaled_step_fraction:
            assert isinstance(source, ShotCrops)
            self._downscaled_source = ShotCrops(source.shots, self._downscaled_crop_size, max_downscaling=1)

    def __getitem__(self, index: int) -> LoadedSample:
        recipe, step = self.recipe, index // self.recipe.batch
        # The optional augmentations have their own generator, so that disabling them does not change the rest.
        random, optional_random = (np.random.default_rng([recipe.seed, index, *suffix]) for suffix in ((), (1,)))
        is_downscaled = _is_selected(step, recipe.downscaled_step_fraction)
        source = self._downscaled_source if is_downscaled else self.source
        size = self._downscaled_crop_size if is_downscaled else recipe.patch
        downscale_factor = recipe.architecture.reduction * (2 if is_downscaled else 1)
        if recipe.downscaled_step_fraction or recipe.graphics_fraction:
            is_synthetic = _is_selected_in_batch(index, recipe.generated_share, recipe.batch)
        else:
            is_synthetic = _is_selected(index, recipe.generated_share)

        # The offset by `step` keeps the graphics from always coinciding with the synthetic scenes.
        has_graphics = _is_selected_in_batch(index + step, recipe.graphics_fraction, recipe.batch)
        plan = sample_graphics_plan(optional_random, is_synthetic) if has_graphics else None
        background: Background = plan.background if plan else "moving"
        if not plan and recipe.motion_variations and optional_random.random() < _STILL_PROBABILITY:
            background = "still"
        window = _load_window(random, source, index, size, is_synthetic, background)
        frames, t, gaps = _flip_window(random, window, can_transpose=recipe.camera_faults)
        stated_gaps = self._sample_stated_gaps(random, gaps)

        # Only the motion that is rendered here can follow a change of the frames' times.
        can_retime = recipe.motion_variations and (is_synthetic or background != "moving")
        if can_retime and optional_random.random() < _TIMING_JITTER_PROBABILITY:
            jitter = optional_random.uniform(0.02, 0.15, 2) * optional_random.choice([-1, 1], 2)
            gaps = gaps[0] * (1 + jitter[0]), gaps[1] * (1 + jitter[1])
        times = np.array([-gaps[0], 0, 1, 1 + gaps[1], t], np.float64)
        graphics = draw_graphics(optional_random, plan, size, times).export_graphics(downscale_factor) if plan else None
        # Compression would make the bars differ between frames.
        is_compressed = optional_random.random() < recipe.compression_fraction and not (plan and plan.has_bars)
        tensors = SampleTensors(
            crops=frames,
            times=torch.tensor(times, dtype=torch.float32),
            stated_gaps=stated_gaps,
            is_compressed=torch.tensor(float(is_compressed)),
            scene_randoms=torch.from_numpy(random.random(SCENE_RANDOM_COUNT, np.float32)),
            variation_randoms=torch.from_numpy(optional_random.random(VARIATION_RANDOM_COUNT, np.float32)),
            photometric_randoms=torch.from_numpy(random.random(_PHOTOMETRIC_RANDOM_COUNT, np.float32)),
            seed=torch.tensor(random.integers(2**62)),
        )
        return LoadedSample(tensors, graphics, is_synthetic, downscale_factor)

    def _sample_stated_gaps(self, random: Generator, gaps: tuple[float, float]) -> Tensor:
        recipe = self.recipe
        is_present = random.random(2) >= recipe.missing_share / 2
        is_present &= random.random() >= max(recipe.missing_share / 2, recipe.two_frame_fraction)
        stated_gaps = np.ones(2) if recipe.camera_faults and random.random() < 0.65 else np.array(gaps)
        return torch.tensor(stated_gaps * is_present, dtype=torch.float32)


def _is_selected(index: int, fraction: float) -> bool:
    """Select `fraction` of all indices, evenly spaced, so that all processes have the same work in every step."""
    return int((index + 1) * fraction) > int(index * fraction)


def _is_selected_in_batch(index: int, fraction: float, batch_size: int) -> bool:
    """Select evenly spaced indices, the same number in every batch, so that the count needs no new CUDA graph."""
    count = max(1, round(fraction * batch_size)) if fraction else 0
    return (index + 1) * count // batch_size > index * count // batch_size


def _load_window(
    random: Generator, source: WindowSource, index: int, size: int, is_synthetic: bool, background: Background
) -> Window:
    """Return the crops of a sample with their timing. Where no footage fixes the timing, it is random."""
    if not is_synthetic and background == "moving":
        return source.sample_window(random, index)
    gaps = _UNEVEN_GAPS[random.integers(len(_UNEVEN_GAPS))] if random.random() < 0.25 else (1.0, 1.0)
    t = 0.5 if random.random() < 0.3 else random.uniform(0.05, 0.95)
    assert isinstance(source, ShotCrops)
    if is_synthetic:
        return Window(source.sample_textures(random, LAYER_COUNT), t, gaps)
    if background == "still":
        return Window(source.sample_textures(random, 1).expand(FRAME_COUNT, -1, -1, -1), t, gaps)
    # The graphics layer holds the flat background, and hides these frames.
    return Window(torch.zeros(FRAME_COUNT, 3, size, size, dtype=torch.uint8), t, gaps)


def _flip_window(random: Generator, window: Window, can_transpose: bool) -> Window:
    """Apply random flips in space and time."""
    frames, t, gaps = window
    frames = frames.flip([axis for axis in (-1, -2) if random.random() < 0.5])
    if can_transpose and random.random() < 0.3:
        frames = frames.mT
    if random.random() < 0.5:
        frames, t, gaps = frames[[3, 2, 1, 0, 4]], 1 - t, gaps[::-1]
    return Window(frames.contiguous(), t, gaps)
