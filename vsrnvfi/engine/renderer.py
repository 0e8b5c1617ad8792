"""Renders batches of requests on one device: measure the frame pairs, plan each frame, render the plans."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from vsrnvfi.engine.compositing import Compositor, FrameKey
from vsrnvfi.engine.frames import FrameFormat, HostFrame, are_frames_equal
from vsrnvfi.engine.layer_mixing import LayerMixer
from vsrnvfi.engine.layer_planning import LayerPlanner, list_interval_requests
from vsrnvfi.engine.model_runner import ModelRunner
from vsrnvfi.engine.planning import (
    CONTINUOUS_MOTION,
    Pair,
    PairMetrics,
    Plan,
    is_last_of_shot,
    list_adjacent_pairs,
    list_key_pairs,
    plan_frame,
)
from vsrnvfi.engine.requests import Request
from vsrnvfi.engine.runtime.stage import Runtime
from vsrnvfi.engine.runtime.transfers import FrameCache, PendingFrame, ScalarReader
from vsrnvfi.model.network import Network
from vsrnvfi.ops.cuda_graphs import create_graph_pool
from vsrnvfi.settings import PRESET_PASSES, Settings

_SPECULATION_THRESHOLD = 8
"""After this many consecutive frames with no scene change or duplicate nearby, the next are assumed to have none."""
_SOURCE_CACHE_BYTES = 300 * 2**20
_MIN_SOURCE_COUNT, _MAX_SOURCE_COUNT = 8, 24
_MAX_KNOWN_PAIR_COUNT = 1024


class RenderedFrame(NamedTuple):
    frame: PendingFrame | None
    """None means a copy of the frame `nearest_index`."""
    nearest_index: int


class EngineStatistics(NamedTuple):
    """Counts of the work that a renderer has done."""

    upload_count: int
    encoding_count: int
    flow_pair_count: int
    max_batch_size: int


class Renderer:
    def __init__(
        self, network: Network, settings: Settings, device: torch.device, frame_format: FrameFormat, batch_size: int
    ) -> None:
        self._settings, self._batch_size = settings, batch_size
        analysis_runtime, rendering_runtime = (
            Runtime(device, create_graph_pool(device) if network.supports_cuda_graphs else None, batch_size)
            for _ in range(2)
        )
        source_count = _SOURCE_CACHE_BYTES // (frame_format.sample_count * frame_format.dtype.itemsize)
        self._sources = FrameCache(frame_format, min(max(source_count, _MIN_SOURCE_COUNT), _MAX_SOURCE_COUNT), device)
        self._runners = [
            ModelRunner(network, frame_format, inference_pass, self._sources, analysis_runtime)
            for inference_pass in PRESET_PASSES[settings.preset]
        ]
        self._compositor = Compositor(network, settings, frame_format, self._sources, self._runners, rendering_runtime)
        self._changes = ScalarReader(self._runners[0].changes, lambda value: value)
        self._match_ratios = ScalarReader(self._runners[0].flows, attrgetter("match_ratio"))
        self._region_areas = ScalarReader(self._runners[0].held_regions, attrgetter("area"))
        self._mixer = LayerMixer(frame_format, self._compositor, self._runners[0].held_regions)
        self._continuous_frame_count = 0
        self.known_metrics: dict[Pair, PairMetrics] = {}
        """The pairs that were measured lately. Any thread may read it."""

    def render_requests(self, requests: Sequence[Request]) -> list[RenderedFrame]:
        """Queue the rendering of `requests`. This waits for their measurements, but not for their frames."""
        with self._provide_frames(requests):
            if self._settings.shutter_angle or self._settings.has_regional_dedup:
                return self._measure_plan_and_mix(requests)
            return self._measure_plan_and_render(requests)

    def detect_scene_change(self, request: Request) -> bool:
        """Measure what `is_last_of_shot` needs. Most pairs match so well that their neighbours are irrelevant."""
        with self._provide_frames([request]):
            if not self._settings.dedup:
                index = math.floor(request.position)
                with suppress(KeyError):
                    return is_last_of_shot(request, self._settings, self._measure_key_pairs([(index, index + 1)]))
            return is_last_of_shot(request, self._settings, self._measure_pairs([request]))

    @contextmanager
    def _provide_frames(self, requests: Sequence[Request]) -> Iterator[None]:
        self._sources.available_frames = ChainMap(*(request.frames for request in requests))  # type: ignore[arg-type]
        masks = (request.static_mask for request in requests if request.static_mask)
        self._compositor.masks.available_frames = {mask.frame_index: HostFrame([mask.plane]) for mask in masks}
        try:
            yield
        finally:
            self._sources.available_frames = self._compositor.masks.available_frames = {}

    def _measure_plan_and_render(self, requests: Sequence[Request]) -> list[RenderedFrame]:
        assumed_metrics: Mapping[Pair, PairMetrics] = defaultdict(lambda: CONTINUOUS_MOTION)
        plans, assumed_keys = self._plan_frames(requests, assumed_metrics)
        frames: dict[FrameKey, PendingFrame] = {}
        # A GPU would be idle while the host waits for the measurements. So in continuous motion the frames are
        # rendered speculatively, and only those whose plan turns out differently are rendered again.
        if self._batch_size > 1 and self._continuous_frame_count >= _SPECULATION_THRESHOLD:
            self._changes.prefetch_values(_merge_pairs(map(list_adjacent_pairs, requests)))
            self._match_ratios.prefetch_values(self._list_key_pairs(requests, assumed_metrics))
            frames = self._compositor.render_frames(assumed_keys, requests[0].output_device)

        metrics, keys = self._measure_pairs(requests), assumed_keys
        if not all(pair_metrics.is_continuous for pair_metrics in metrics.values()):
            plans, keys = self._plan_frames(requests, metrics)
        frames |= self._compositor.render_frames([key for key in keys if key not in frames], requests[0].output_device)
        self._continuous_frame_count = self._continuous_frame_count + len(keys) if keys == assumed_keys else 0
        return [RenderedFrame(key and frames[key], plan.nearest_index) for plan, key in zip(plans, keys, strict=True)]

    def _measure_plan_and_mix(self, requests: Sequence[Request]) -> list[RenderedFrame]:
        """Render frames that may consist of several layers. They depend on too many measurements to speculate."""
        settings = self._settings
        metrics = self._measure_pairs(
            [item for request in requests for item in list_interval_requests(request, settings)]
        )
        planners = [LayerPlanner(request, settings, metrics) for request in requests]
        areas = self._region_areas.read_values(sorted({run for item in planners for run in item.list_held_runs()}))
        samples = [planner.plan_samples(areas) for planner in planners]
        mixed_frames = iter(
            self._mixer.render_frames([item for item in zip(requests, samples, strict=True) if item[1]])
        )
        keys = [
            None if frame_samples else self._compositor.get_frame_key(planner.centre_plan, request)
            for request, planner, frame_samples in zip(requests, planners, samples, strict=True)
        ]
        frames = self._compositor.render_frames(keys, requests[0].output_device)
        return [
            RenderedFrame(
                next(mixed_frames) if frame_samples else key and frames[key], planner.centre_plan.nearest_index
            )
            for key, planner, frame_samples in zip(keys, planners, samples, strict=True)
        ]

    def _measure_pairs(self, requests: Sequence[Request]) -> dict[Pair, PairMetrics]:
        """Measure what the plans of `requests` depend on. No flow is estimated between duplicates."""
        adjacent_changes = self._changes.read_values(_merge_pairs(map(list_adjacent_pairs, requests)))
        metrics = {pair: PairMetrics(change) for pair, change in adjacent_changes.items()}
        key_pairs = self._list_key_pairs(requests, metrics)
        metrics |= self._measure_key_pairs(key_pairs)
        indices, frames = {math.floor(request.position) for request in requests}, self._sources.available_frames
        for pair in key_pairs:
            if metrics[pair].max_change <= 0 and not indices.isdisjoint(range(*pair)):
                metrics[pair] = metrics[pair]._replace(is_identical=are_frames_equal(frames[pair[0]], frames[pair[1]]))
        return metrics

    def _measure_key_pairs(self, pairs: Sequence[Pair]) -> dict[Pair, PairMetrics]:
        metrics = {pair: PairMetrics(change) for pair, change in self._changes.read_values(pairs).items()}
        if self._settings.cuts != "ignore":
            ratios = self._match_ratios.read_values([pair for pair in pairs if not metrics[pair].is_duplicate])
            metrics |= {pair: metrics[pair]._replace(match_ratio=ratio) for pair, ratio in ratios.items()}
        if len(self.known_metrics) > _MAX_KNOWN_PAIR_COUNT:
            self.known_metrics.clear()
        self.known_metrics.update(metrics)
        return metrics

    def _list_key_pairs(self, requests: Sequence[Request], metrics: Mapping[Pair, PairMetrics]) -> list[Pair]:
        return _merge_pairs(list_key_pairs(request, self._settings, metrics) for request in requests)

    def _plan_frames(
        self, requests: Sequence[Request], metrics: Mapping[Pair, PairMetrics]
    ) -> tuple[list[Plan], list[FrameKey | None]]:
        plans = [plan_frame(request, self._settings, metrics) for request in requests]
        return plans, list(map(self._compositor.get_frame_key, plans, requests))

    def prefetch_frame(self, request: Request) -> Callable[[Any], object]:
        """Pack the request's last frame on the calling thread. Returns the callback that releases the packed copy."""
        index, prefetched = max(request.frames), self._sources.prefetched_frames
        if index in self._sources or index in prefetched:
            return lambda _: None
        prefetched[index] = None
        prefetched[index] = self._sources.pack_frame(request.frames[index])
        return lambda _: prefetched.pop(index, None)

    def get_statistics(self) -> EngineStatistics:
        return EngineStatistics(
            self._sources.miss_count,
            sum(runner.encodings.miss_count for runner in self._runners),
            sum(runner.flows.miss_count for runner in self._runners),
            self._compositor.max_batch_size,
        )


def _merge_pairs(pair_lists: Iterable[list[Pair]]) -> list[Pair]:
    return sorted(set[Pair]().union(*pair_lists))
