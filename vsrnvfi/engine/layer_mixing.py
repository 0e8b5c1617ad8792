"""Mixes the renders of a frame that has motion blur or held regions, on the device."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from vsrnvfi.engine.compositing import Compositor
from vsrnvfi.engine.frames import FrameFormat
from vsrnvfi.engine.layer_planning import HeldRun, Sample
from vsrnvfi.engine.requests import Request
from vsrnvfi.engine.runtime.cache import SlotCache
from vsrnvfi.engine.runtime.transfers import PendingFrame, download_frames
from vsrnvfi.ops.warp import resize_tensor

_REGION_PRIORITY_EXPONENT = 6
"""Where the masks of two regions overlap, the higher one wins almost outright."""


class LayerMixer:
    def __init__(self, frame_format: FrameFormat, compositor: Compositor, held_regions: SlotCache[HeldRun]) -> None:
        self._format, self._compositor, self._held_regions = frame_format, compositor, held_regions

    def render_frames(self, frames: Sequence[tuple[Request, list[Sample]]]) -> list[PendingFrame]:
        """Queue the rendering of the mean of each request's samples, and its copy to the request's output device."""
        layers = self._compositor.render_layers(
            [
                (plan, request)
                for request, samples in frames
                for sample in samples
                for plan in (sample.plan, *(plan for _, plan in sample.regions))
            ]
        )
        pending_frames = []
        for request, samples in frames:
            groups = self._average_samples(samples, layers)
            copy = download_frames(self._format.quantise_groups(groups), request.output_device)
            pending_frames.append(PendingFrame(copy, 0, self._format))
        return pending_frames

    def _composite_regions(self, sample: Sample, layers: Iterator[list[Tensor]]) -> list[Tensor]:
        """Take the sample's renders from `layers`, and lay those of its regions over the first."""
        groups = next(layers)
        if not sample.regions:
            return groups
        with self._held_regions.read_slots([run for run, _ in sample.regions]) as slots:
            masks = torch.stack([self._held_regions.storage.mask[:, slot] for slot in slots])
        priorities = masks**_REGION_PRIORITY_EXPONENT
        weights = priorities * masks.amax(0).clamp(max=1) / priorities.sum(0).clamp(min=1e-20)
        output = groups
        for weight in weights:
            output = [
                total.addcmul(layer - group, resize_tensor(weight, group.shape[-2:]))
                for total, layer, group in zip(output, next(layers), groups, strict=True)
            ]
        return output

    def _average_samples(self, samples: Sequence[Sample], layers: Iterator[list[Tensor]]) -> list[Tensor]:
        """Return the running mean, which is exact where all samples are equal. Alpha weights the colours."""
        mean, total_weight = self._composite_regions(samples[0], layers), samples[0].weight
        for sample in samples[1:]:
            total_weight += sample.weight
            groups, fraction = self._composite_regions(sample, layers), sample.weight / total_weight
            mean[-1].lerp_(groups[-1], fraction)
            for total, group in zip(mean[:-1], groups[:-1], strict=True):
                if self._format.has_alpha:
                    alpha, mean_alpha = (resize_tensor(item[-1], group.shape[-2:]) + 1e-6 for item in (groups, mean))
                    total.lerp_(group, alpha / mean_alpha * fraction)
                else:
                    total.lerp_(group, fraction)
        return mean
