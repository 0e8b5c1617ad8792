"""The model's stages for one inference pass, each with its cache.

Every cached value is a pure function of the source frames in its key, so no frame depends on earlier requests.
"""

from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vsrnvfi.engine.detection.duplicates import compute_max_change
from vsrnvfi.engine.detection.scene_changes import build_thumbnail, compute_match_ratio
from vsrnvfi.engine.frames import ALPHA_GUIDE_WEIGHT, FrameFormat
from vsrnvfi.engine.layer_planning import HeldRun
from vsrnvfi.engine.planning import Pair, Window
from vsrnvfi.engine.runtime.stage import CachedStage, Runtime, StageInput
from vsrnvfi.engine.runtime.transfers import FrameCache
from vsrnvfi.model.context import Context, compute_contrast_gain
from vsrnvfi.model.held_regions import find_held_region
from vsrnvfi.model.motion import TrajectoryEstimate
from vsrnvfi.model.network import MatchingFeatures, Network
from vsrnvfi.model.synthesis import Synthesis
from vsrnvfi.ops.constants import get_constant
from vsrnvfi.ops.render import WarpParameters
from vsrnvfi.ops.warp import downscale_frame
from vsrnvfi.settings import InferencePass

_PAIR_CACHE_CAPACITY = 32


class DownscaledFrame(NamedTuple):
    frame: Tensor
    guide: Tensor
    """The frame with its alpha added, on which motion is estimated."""
    contrast_gain: Tensor


class EncodedFrame(NamedTuple):
    context: Context
    matching_features: MatchingFeatures
    thumbnail: Tensor


class PairFlow(NamedTuple):
    flow: Tensor
    """The bidirectional flow."""
    match_ratio: Tensor


class ModelRunner:
    def __init__(
        self,
        network: Network,
        frame_format: FrameFormat,
        inference_pass: InferencePass,
        sources: FrameCache,
        runtime: Runtime,
    ) -> None:
        self._network, self._format, self._pass = network, frame_format, inference_pass
        self._size = network.architecture.compute_working_size(
            frame_format.height, frame_format.width, inference_pass.scale
        )
        # Requests from many threads arrive out of order, so the caches hold more than one batch's windows.
        frame_capacity = 16 + runtime.batch_size // 2
        stage = partial(CachedStage[Any], runtime)
        source_input = StageInput(sources, _get_own_key)
        self.downscaled = stage(frame_capacity, partial(self._downscale_frame, sources), [source_input])
        self.changes: CachedStage[Pair] = stage(
            _PAIR_CACHE_CAPACITY, _measure_change, [StageInput(self.downscaled, tuple, lambda value: value[1:])]
        )
        self.encodings = stage(frame_capacity, self._encode_frame, [StageInput(self.downscaled, _get_own_key)])
        self.flows: CachedStage[Pair] = stage(
            _PAIR_CACHE_CAPACITY, self._estimate_flow, [StageInput(self.encodings, tuple, lambda value: value[1:])]
        )
        trajectory_inputs = [
            StageInput[Window](self.flows, attrgetter("pairs"), attrgetter("flow")),
            StageInput[Window](self.encodings, attrgetter("frame_indices"), self._select_trajectory_inputs),
        ]
        self.trajectories: CachedStage[Window] = stage(
            2 * runtime.batch_size + 1, self._fit_trajectory, trajectory_inputs, attrgetter("gaps")
        )
        region_inputs = [
            StageInput[HeldRun](self.flows, attrgetter("outer_pairs"), attrgetter("flow")),
            StageInput[HeldRun](self.encodings, attrgetter("frame_indices"), attrgetter("context.frame")),
        ]
        self.held_regions: CachedStage[HeldRun] = stage(
            _PAIR_CACHE_CAPACITY,
            find_held_region,
            region_inputs,
            lambda run: (run.stop - run.start, not run.starts_shot),
        )

    def _flip_axes(self, tensor: Tensor) -> Tensor:
        return tensor.flip([-1 - axis for axis in self._pass.flipped_axes]) if self._pass.flipped_axes else tensor

    def _downscale_frame(self, sources: FrameCache, rows: list[Tensor]) -> DownscaledFrame:
        groups = sources.split_groups(rows[0])
        guide = frame = self._format.convert_to_working(groups, self._size)
        if self._format.has_alpha:
            alpha = downscale_frame(groups[-1].float(), self._size)
            guide = frame + alpha * (ALPHA_GUIDE_WEIGHT / self._format.max_value)
        return DownscaledFrame(self._flip_axes(frame), self._flip_axes(guide), compute_contrast_gain(guide))

    def _encode_frame(self, frames: list[DownscaledFrame]) -> EncodedFrame:
        frame, guide, contrast_gain = frames[0]
        return EncodedFrame(*self._network.encode_frame(frame, guide), build_thumbnail(guide, contrast_gain))

    def _estimate_flow(self, frames: list[tuple[MatchingFeatures, Tensor]]) -> PairFlow:
        features, thumbnails = zip(*frames, strict=True)
        estimate = self._network.estimate_flow(*features)
        # Fine stripes alias in a thumbnail, so the fraction that one translation explains counts as a match too.
        match_ratio = compute_match_ratio(torch.cat(thumbnails), estimate.flow).maximum(estimate.translation_fraction)
        return PairFlow(estimate.flow, match_ratio)

    def _select_trajectory_inputs(self, frame: EncodedFrame) -> tuple[Tensor, list[Tensor]]:
        needs_pyramid = self._network.architecture.flow == "raft"
        return frame.context.coarse, frame.matching_features.pyramid if needs_pyramid else []

    def _fit_trajectory(
        self, pair_flows: list[Tensor], frames: list[tuple[Tensor, list[Tensor]]], gaps: Tensor
    ) -> TrajectoryEstimate:
        contexts, pyramids = zip(*frames, strict=True)
        return self._network.fit_trajectory(contexts, pair_flows, gaps, pyramids)[0]

    def list_synthesis_inputs(self) -> list[StageInput[Any]]:
        """Return the stage inputs that give `synthesise_frame` its first two arguments, for keys with a `window`."""
        return [
            StageInput(self.trajectories, lambda key: [key.window]),
            StageInput(self.encodings, attrgetter("window.inner_pair"), lambda value: value.context[:2]),
        ]

    def synthesise_frame(
        self, estimates: list[TrajectoryEstimate], contexts: list[tuple[Tensor, Tensor]], t: Tensor
    ) -> Synthesis:
        """Synthesise the frames at times `t` (B), and undo the pass's flips in the inputs of the fusion stage."""
        frames, features = map(torch.cat, zip(*contexts, strict=True))
        synthesis = self._network.synthesise_frame(frames, features, estimates[0], t)
        flows, weights, base, features = map(self._flip_axes, (*synthesis.warp_parameters, synthesis.fusion_features))
        if self._pass.flipped_axes:
            signs = tuple(-1 if axis in self._pass.flipped_axes else 1 for axis in (0, 1, 0, 1))
            flows = flows * get_constant(signs, flows).view(4, 1, 1)
        return synthesis._replace(warp_parameters=WarpParameters(flows, weights, base), fusion_features=features)


def _get_own_key(index: int) -> list[int]:
    return [index]


def _measure_change(frames: list[tuple[Tensor, Tensor]]) -> Tensor:
    (first, first_gain), (second, second_gain) = frames
    return compute_max_change(first, second, first_gain.minimum(second_gain))
