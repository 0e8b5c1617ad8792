"""Evaluates a test set through the plugin's engine, with its default settings."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from vsrnvfi.engine.engine import Engine
from vsrnvfi.engine.frames import FrameFormat, validate_size
from vsrnvfi.engine.requests import Request
from vsrnvfi.settings import Settings
from vsrnvfi.training.data import videos
from vsrnvfi.training.data.datasets import TEST_SETS, Sample
from vsrnvfi.training.data.images import RgbImage, read_rgb
from vsrnvfi.training.evaluation import metrics


class Example(NamedTuple):
    names: tuple[Hashable, ...]
    """Identifiers of the inputs, so that consecutive examples can reuse the engine's cache."""
    inputs: list[RgbImage]
    targets: list[tuple[Fraction, RgbImage]]


class TestSet(NamedTuple):
    sample_count: int
    examples: Iterable[Example]


class Score(NamedTuple):
    samples: int
    psnr: float
    ssim: float


def open_test_sets(dataset: str, directory: Path) -> dict[str, TestSet]:
    """Return the test sets of `dataset` by name. SNU-FILM has four, and every other data set has one."""
    if dataset == "videos":
        return {dataset: _open_video_test_set(directory)}
    samples_by_name = {name: read(directory) for name, read in TEST_SETS.items() if name.split()[0] == dataset}
    return {name: TestSet(len(samples), _load_examples(samples)) for name, samples in samples_by_name.items()}


def _load_examples(samples: list[Sample]) -> Iterator[Example]:
    read_input = lru_cache(maxsize=4)(read_rgb)
    for sample in samples:
        targets = [(t, read_rgb(file, sample.crop)) for t, file in zip(sample.times, sample.targets, strict=True)]
        yield Example(sample.inputs, [read_input(file, sample.crop) for file in sample.inputs], targets)


def _open_video_test_set(directory: Path) -> TestSet:
    """Return every shot in `directory` at its native size, sampled by the DAVIS protocol."""
    windows: dict[Path, dict[int, list[int]]] = {}
    for file in videos.find_video_files(directory):
        shots = videos.split_shots([videos.make_thumbnail(frame) for frame in videos.decode_frames(file)])
        windows[file] = {shot[s + 6]: list(shot[s : s + 7]) for shot in shots for s in range(0, len(shot) - 6, 2)}
    if not any(windows.values()):
        raise videos.make_no_shots_error(directory)

    def generate_examples() -> Iterator[Example]:
        for file, windows_by_last_index in windows.items():
            required_indices, recent = (
                {n for window in windows_by_last_index.values() for n in window},
                deque[RgbImage](maxlen=7),
            )
            for index, frame in enumerate(videos.decode_frames(file)):
                if index in required_indices:
                    recent.append(frame.to_ndarray(format="rgb24").astype(np.uint8, copy=False))
                if index in windows_by_last_index:
                    names = tuple((file, n) for n in windows_by_last_index[index][::2])
                    yield Example(names, list(recent)[::2], [(Fraction(1, 2), recent[3])])

    return TestSet(sum(map(len, windows.values())), generate_examples())


def evaluate(examples: Iterable[Example], settings: Settings, device: torch.device, weights: Path) -> Score:
    """Return the mean PSNR and SSIM over all interpolated frames."""
    engine = Engine(settings, [device], weights)
    scores, samples, start = [], 0, 0
    previous_names: tuple[Hashable, ...] = ()
    for example in examples:
        if len({image.shape for image in (*example.inputs, *(target for _, target in example.targets))}) > 1:
            raise videos.DataError(f"the images around {example.names[1]} differ in size")
        start += 1 if example.names[:3] == previous_names[1:] else 4
        previous_names, samples = example.names, samples + 1
        frames = {start + n: _to_planar_float(rgb) for n, rgb in enumerate(example.inputs)}
        height, width, _ = example.inputs[0].shape
        validate_size(width, height, str(example.names[1]))
        frame_format = FrameFormat("rgb", height, width, bit_depth=32, is_float=True)
        for t, target in example.targets:
            request = Request(start + 1 + t, frames, frame_format, output_device=device)
            frame, nearest_index = engine.submit_requests([request])[0].wait()
            actual = frame if isinstance(frame, torch.Tensor) else frames[nearest_index].to(device)
            expected = _to_planar_float(target).to(device)
            scores.append((metrics.compute_psnr(actual, expected), metrics.compute_ssim(actual, expected)))
    psnr, ssim = np.mean(scores, 0).tolist()
    return Score(samples, psnr, ssim)


def _to_planar_float(rgb: RgbImage) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32) / np.float32(255))
