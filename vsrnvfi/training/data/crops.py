"""Samples training windows from shots of video."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vsrnvfi.training.data.videos import Shot

Position = NDArray[np.int64]
"""The top and left coordinates of a crop, in pixels. Both are even."""


class Window(NamedTuple):
    frames: Tensor
    """The four inputs and then the target, as uint8 of shape (5, 3, P, P)."""
    t: float
    gaps: tuple[float, float] = (1.0, 1.0)


class ShotCrops:
    """Samples crops that track the motion, so that fast scenes fit in a small crop."""

    def __init__(self, shots: list[Shot], crop_size: int, max_downscaling: float = 2.4) -> None:
        """A crop is resized from a region that is up to `max_downscaling` times as large."""
        self.shots, self.crop_size, self._max_downscaling = shots, crop_size, max_downscaling
        # The frames of long shots and of high frame rates are redundant, so the weight is sublinear in the duration.
        weights = np.array(
            [(len(s.frame_indices) / max(s.frame_rate, 24)) ** 0.8 * (s.height * s.width) ** 0.5 for s in shots]
        )
        self.probabilities = weights / weights.sum()

    def _sample_shot(self, random: np.random.Generator) -> tuple[Shot, int]:
        shot = self.shots[random.choice(len(self.shots), p=self.probabilities)]
        short_side = min(shot.height, shot.width)
        source_size = self.crop_size * np.exp(
            random.uniform(0, np.log(np.clip(short_side / self.crop_size / 1.25, 1, self._max_downscaling)))
        )
        return shot, min(short_side, int(source_size) // 2 * 2)

    def _read_crops(self, shot: Shot, indices: list[int], positions: Position, source_size: int) -> Tensor:
        """Return the uint8 crops (N, 3, P, P) of the frames `indices`, at `positions` (N, 2)."""
        frames, resized_planes = [shot.read_planes(index) for index in indices], []
        for planes, step in zip(zip(*frames, strict=True), (1, 2), strict=True):
            size = source_size // step
            regions = [
                plane[:, y : y + size, x : x + size] for plane, (y, x) in zip(planes, positions // step, strict=True)
            ]
            channels = torch.from_numpy(np.concatenate(regions))[None]
            if size != self.crop_size:
                # torch resizes uint8 images as RGBA, so four channels cost little more than one.
                groups = [
                    F.interpolate(group, (self.crop_size,) * 2, mode="bicubic", antialias=True)
                    for group in channels.split(4, 1)
                ]
                channels = torch.cat(groups, 1)
            resized_planes.append(channels[0].unflatten(0, (len(indices), -1)))
        return torch.cat(resized_planes, 1)

    def sample_textures(self, random: np.random.Generator, count: int) -> Tensor:
        """Return unrelated uint8 crops (count, 3, P, P), each the most detailed of four candidates."""
        crops = []
        for _ in range(count):
            shot, source_size = self._sample_shot(random)
            index = int(random.integers(len(shot.frame_indices)))
            luma = shot.read_planes(index)[0][0]
            positions = _sample_positions(random, shot, source_size, 4)
            detail = [np.abs(np.diff(_subsample_luma(luma, position, source_size))).mean() for position in positions]
            crops.append(self._read_crops(shot, [index], positions[[np.argmax(detail)]], source_size))
        return torch.cat(crops)

    def sample_window(self, random: np.random.Generator, index: int) -> Window:
        # Most crops of most footage are nearly static, so select the one that changes most among a few proposals.
        proposals = [self._propose_window(random) for _ in range(random.integers(1, 5))]
        _, shot, source_size, indices, position = max(proposals, key=lambda proposal: proposal[0])
        gap = indices[2] - indices[1]
        offsets = np.array(indices) - indices[4]
        positions = _sample_crop_path(random, shot, indices, offsets, position, source_size)
        frames = self._read_crops(shot, indices, positions, source_size)
        return Window(frames, -offsets[1] / gap, ((indices[1] - indices[0]) / gap, (indices[3] - indices[2]) / gap))

    def _propose_window(self, random: np.random.Generator) -> tuple[float, Shot, int, list[int], Position]:
        shot, source_size = self._sample_shot(random)
        count = len(shot.frame_indices)
        max_gap = min((count - 1) // 3, int(np.clip(round(shot.frame_rate / 7.5), 2, 8)))
        gap = int(random.integers(2, max_gap + 1))
        before = after = gap
        if random.random() < 0.2:
            before, after = random.integers((gap + 1) // 2, min(max_gap, 2 * gap) + 1, 2).tolist()
        first = int(random.integers(before, count - gap - after))
        indices = [first - before, first, first + gap, first + gap + after, first + int(random.integers(1, gap))]
        position = _sample_positions(random, shot, source_size, 1)[0]
        a, b = (_subsample_luma(shot.read_planes(index)[0][0], position, source_size) for index in indices[1:3])
        return min(float(np.abs(a - b).mean()), 12.0) + random.random(), shot, source_size, indices, position


def _sample_positions(random: np.random.Generator, shot: Shot, source_size: int, count: int) -> Position:
    return (
        random.integers(0, [(shot.height - source_size) // 2 + 1, (shot.width - source_size) // 2 + 1], (count, 2)) * 2
    )


def _subsample_luma(luma: NDArray[np.uint8], position: Position, source_size: int) -> NDArray[np.int16]:
    top, left = position
    return luma[top : top + source_size : 8, left : left + source_size : 8].astype(np.int16)


def _sample_crop_path(
    random: np.random.Generator, shot: Shot, indices: list[int], offsets: Position, position: Position, source_size: int
) -> Position:
    """Return each frame's crop position (5, 2), on a parabola through whole pixels.

    Rounding the target's position would add label noise.
    """
    gap = offsets[2] - offsets[1]
    limit = np.array([shot.height - source_size, shot.width - source_size])
    first, second = (shot.read_planes(index)[0][0] for index in indices[1:3])
    low, high = np.maximum(position - 96, position % 8), np.minimum(position + 96, limit) + source_size
    views = np.lib.stride_tricks.sliding_window_view(
        second[low[0] : high[0] : 8, low[1] : high[1] : 8], (-(-source_size // 8),) * 2
    )[..., ::2, ::2]
    errors = np.abs(views - _subsample_luma(first, position, source_size)[::2, ::2]).mean((2, 3))
    shifts = np.moveaxis(np.indices(errors.shape), 0, -1) * 8 + low - position
    shift = shifts.reshape(-1, 2)[np.argmin(errors + np.abs(shifts).sum(-1) * 0.01)]

    has_shake = random.random() < 0.6
    velocity = np.rint((shift + random.normal(0, source_size * 0.05 * random.random(), 2) * has_shake) / gap / 2) * 2
    curvature = np.rint(random.normal(0, source_size * 0.006, 2) * has_shake * random.random()) * 2
    parabola = (offsets - offsets[1]) * (offsets - offsets[2]) / (offsets[1] * offsets[2])
    path = np.rint((offsets[:, None] * velocity + parabola[:, None] * curvature) / 2).astype(np.int64) * 2
    path *= np.ptp(path, axis=0) <= limit
    return np.asarray(np.clip(position, -path.min(0), limit - path.max(0)) + path)
