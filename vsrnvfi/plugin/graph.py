"""The filter graph: each run of output frames requests the source frames that it needs, for the engine."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import vapoursynth as vs

from vsrnvfi.engine.engine import Engine
from vsrnvfi.engine.frames import HostFrame
from vsrnvfi.engine.requests import Request, Result, StaticMask
from vsrnvfi.plugin.frames import LazyFrames, write_frame
from vsrnvfi.plugin.props import (
    SourceFrameProps,
    fill_missing_durations,
    get_scene_changes,
    read_duration,
    write_duration,
    write_scene_changes,
)
from vsrnvfi.plugin.runs import RunRenderer, build_run_clip
from vsrnvfi.plugin.source import Source
from vsrnvfi.plugin.timing import OutputTiming
from vsrnvfi.timing.replacement import ReplacedFrames
from vsrnvfi.timing.timeline import MAX_EXPOSURE, Exposure, compute_elapsed_time, compute_exposure

_MAX_RUN_LENGTH = 4
"""Longer runs would leave a host with 8 requests in flight too few of them to overlap."""
_POSITION_CACHE_SIZE = 128
_MAX_DETECTION_COUNT = 1024
_MAX_DETECTION_STRIDE = 8
"""Scene changes are detected between consecutive output frames that are at most this many source frames apart."""


class _FrameInputs(NamedTuple):
    """What one output frame needs of the source."""

    output_index: int
    position: Fraction
    window: Sequence[int]
    """The frames that its pixels depend on."""
    indices: Sequence[int]
    """Those, and the frames that its scene-change properties depend on."""
    neighbours: tuple[int, int, int]
    """The source frames at or before the previous output frame, this one and the next."""
    detection_indices: Sequence[int] = ()
    """The frames that are to be tested for ending their shot."""
    duration_indices: Sequence[int] = ()
    """The later frames of which only the duration is needed."""
    mask_index: int | None = None
    exposure: Exposure | None = None


class _FilterGraph:
    def __init__(
        self, name: str, clip: vs.VideoNode, timing: OutputTiming, engine: Engine, mask: vs.VideoNode | None
    ) -> None:
        self._name, self._timing, self._engine, self._mask = name, timing, engine, mask
        self._settings, self._frame_count = engine.settings, clip.num_frames
        self._template = clip.std.BlankClip(length=timing.timeline.frame_count, fpsnum=0, keep=True)
        self._view_frame = None
        if self._settings.view:
            self._template = self._template.std.BlankClip(format=vs.RGB24, color=[128] * 3, keep=True)
            self._view_frame = self._template.get_frame(0)
        max_stride = MAX_EXPOSURE if self._settings.shutter_angle else _MAX_DETECTION_STRIDE
        stride = min(clip.num_frames // timing.timeline.frame_count, max_stride)
        # A frame that is requested alone renders its whole run, which only a device that takes batches can afford.
        self._run_length = 1 if stride > 1 else min(engine.batch_size, _MAX_RUN_LENGTH)
        self._source = Source(clip, 2 * (self._settings.window_radius + stride + self._run_length) + 4, timing.loop)
        self._get_position = lru_cache(_POSITION_CACHE_SIZE)(timing.timeline.get_position)
        self._detected_scene_changes: dict[int, bool] = {}
        """Whether each recently tested frame ends its shot. The output frames on both sides need to know."""

    def build_clip(self) -> vs.VideoNode:
        template, rate = self._template, self._timing.rate
        if rate:
            template = template.std.AssumeFPS(fpsnum=rate.numerator, fpsden=rate.denominator)
        return build_run_clip(template, self._run_length, self._plan_run)

    def _select_inputs(self, n: int) -> _FrameInputs:
        timeline, settings = self._timing.timeline, self._settings
        frame_count = None if self._timing.loop else self._frame_count
        position, exposure = self._get_position(n), compute_exposure(timeline, n, settings.shutter_angle)
        window = settings.get_source_window(position, frame_count, exposure)
        previous, current, following = neighbours = self._find_neighbours(n, position)
        detection_indices: list[int] = []
        start, stop = window.start, window.stop
        for neighbour in (previous, following) if settings.cuts != "ignore" else ():
            if abs(neighbour - current) <= _MAX_DETECTION_STRIDE:
                for index in range(min(current, neighbour), max(current, neighbour)):
                    if detection_window := settings.get_scene_change_window(index, frame_count):
                        detection_indices.append(index)
                        start, stop = min(start, detection_window.start), max(stop, detection_window.stop)
        duration_stop = stop
        if self._timing.follows_source_durations and not self._timing.frame_boundaries:
            duration_stop = min(math.ceil(self._get_position(n + 1)), self._frame_count)
        indices, duration_indices = range(start, stop), range(stop, duration_stop)
        mask_index = self._find_mask_index(position, window)
        return _FrameInputs(
            n, position, window, indices, neighbours, detection_indices, duration_indices, mask_index, exposure
        )

    def _find_mask_index(self, position: Fraction, window: Sequence[int]) -> int | None:
        if self._mask is None or len(window) == 1:
            return None
        mask_count = self._mask.num_frames
        return round(position) % mask_count if self._timing.loop else min(round(position), mask_count - 1)

    def _find_neighbours(self, n: int, position: Fraction) -> tuple[int, int, int]:
        timeline, last_index = self._timing.timeline, self._frame_count - 1
        current = min(math.floor(position), last_index)

        def get_source_index(output_index: int) -> int:
            cycle, wrapped_index = divmod(output_index, timeline.frame_count)
            if cycle and not self._timing.loop:
                return current + cycle  # At either end of the output, the marks are the source's own.
            return min(math.floor(self._get_position(wrapped_index)), last_index) + cycle * self._frame_count

        return get_source_index(n - 1), current, get_source_index(n + 1)

    def _plan_run(self, output_indices: range) -> tuple[list[vs.VideoNode], RunRenderer]:
        run = list(map(self._select_inputs, output_indices))
        indices = sorted(set[int]().union(*(inputs.indices for inputs in run)))
        duration_indices = sorted(set[int]().union(*(inputs.duration_indices for inputs in run)).difference(indices))
        mask_indices = sorted({inputs.mask_index for inputs in run if inputs.mask_index is not None})
        nodes = [*self._source.list_frame_nodes(indices), *self._source.list_duration_nodes(duration_indices)]
        if self._mask is not None:
            nodes += [self._mask[index] for index in mask_indices]
        return nodes, partial(self._render_run, run, [*indices, *duration_indices], mask_indices)

    def _render_run(
        self, run: list[_FrameInputs], indices: list[int], mask_indices: list[int], input_frames: list[vs.VideoFrame]
    ) -> list[vs.VideoFrame]:
        """Render from `input_frames`: the source frames `indices`, and then the mask's frames `mask_indices`."""
        frames = dict(zip(indices, input_frames, strict=False))
        masks: dict[int | None, StaticMask] = {
            index: StaticMask(index, np.asarray(frame[0]))
            for index, frame in zip(mask_indices, input_frames[len(indices) :], strict=True)
        }
        try:
            requests, durations = zip(
                *(self._build_request(inputs, frames, masks.get(inputs.mask_index)) for inputs in run), strict=True
            )
            # The new frames measure the pairs that decide the scene changes, so all are awaited before any is written.
            results = [pending.wait() for pending in self._engine.submit_requests(requests)]
            return [self._write_output(frames, *item) for item in zip(run, requests, durations, results, strict=True)]
        except (ValueError, MemoryError) as error:
            raise vs.Error(f"{self._name}: {error}") from error

    def _build_request(
        self, inputs: _FrameInputs, frames: Mapping[int, vs.VideoFrame], mask: StaticMask | None
    ) -> tuple[Request, dict[int, Fraction]]:
        """Return the request for one output frame, and the exact durations of its source frames."""
        source_props = self._source.read_props(inputs.indices, frames)
        durations = self._get_durations(source_props, [frames[index] for index in inputs.duration_indices])
        seconds = {index: duration.numerator / duration.denominator for index, duration in durations.items()}
        request = Request(
            inputs.position,
            LazyFrames({index: frames[index] for index in inputs.window}),
            self._source.get_frame_format(source_props.get(inputs.neighbours[1], source_props[inputs.window[0]])),
            seconds,
            self._timing.nominal_duration or min(seconds.values(), default=None),
            get_scene_changes(source_props),
            mask,
            exposure=inputs.exposure,
        )
        return request, durations

    def _write_output(
        self,
        frames: Mapping[int, vs.VideoFrame],
        inputs: _FrameInputs,
        request: Request,
        durations: Mapping[int, Fraction],
        result: Result,
    ) -> vs.VideoFrame:
        scene_changes = request.scene_changes.union(
            index for index in inputs.detection_indices if self._detect_scene_change(index, request, frames)
        )
        like = self._view_frame or frames[result.nearest_index]
        frame = write_frame(result.frame, like) if isinstance(result.frame, HostFrame) else like.copy()
        is_new = inputs.position != result.nearest_index or (result.frame is not None and not self._settings.view)
        props = frame.props
        self._write_props(props, inputs.output_index, inputs.position, is_new, durations)
        write_scene_changes(props, scene_changes, *inputs.neighbours, self._settings.cuts != "ignore")
        return frame

    def _detect_scene_change(self, index: int, request: Request, frames: Mapping[int, vs.VideoFrame]) -> bool:
        if (is_cut := self._detected_scene_changes.get(index)) is not None:
            return is_cut
        window = self._settings.get_scene_change_window(index, None if self._timing.loop else self._frame_count)
        window_frames = LazyFrames({index: frames[index] for index in window})
        is_cut = self._engine.detect_scene_change(
            replace(request, position=Fraction(2 * index + 1, 2), frames=window_frames, exposure=None)
        )
        if len(self._detected_scene_changes) >= _MAX_DETECTION_COUNT:
            self._detected_scene_changes.clear()
        self._detected_scene_changes[index] = is_cut
        return is_cut

    def _get_durations(
        self, source_props: Mapping[int, SourceFrameProps], duration_frames: Sequence[vs.VideoFrame]
    ) -> dict[int, Fraction]:
        """Return the durations of all these frames, or nothing if they are unknown or assumed to be equal."""
        first_index = next(iter(source_props))
        if self._timing.frame_boundaries:
            return {index: self._get_stated_duration(index) for index in range(first_index, max(source_props) + 1)}
        if self._timing.assumes_constant_rate:
            return {}
        durations = [props.duration for props in source_props.values()]
        durations += [read_duration(frame.props) for frame in duration_frames]
        return dict(enumerate(fill_missing_durations(durations), first_index))

    def _get_stated_duration(self, index: int) -> Fraction:
        boundaries, index = self._timing.frame_boundaries, index % self._frame_count
        assert boundaries
        return boundaries[index + 1] - boundaries[index]

    def _write_props(
        self,
        props: MutableMapping[str, Any],
        n: int,
        position: Fraction,
        is_new: bool,
        durations: Mapping[int, Fraction],
    ) -> None:
        timing, last_index = self._timing, self._frame_count - 1
        props["RNVFINew"], props["RNVFIPosition"] = int(is_new), float(position)
        for stale_name in ["_PictType"] * is_new + ["_AbsoluteTime"] * (is_new or not timing.keeps_timestamps):
            if stale_name in props:
                del props[stale_name]

        if timing.follows_source_durations and durations:

            def get_duration(index: int) -> Fraction:
                index = min(index, last_index)
                return self._get_stated_duration(index) if timing.frame_boundaries else durations[index]

            write_duration(props, compute_elapsed_time(position, self._get_position(n + 1), get_duration))
        elif timing.rate:
            write_duration(props, 1 / timing.rate)


class _ReplacementGraph(_FilterGraph):
    """Renders only the replaced frames, and never requests them from the source."""

    def __init__(self, replaced_frames: ReplacedFrames, name: str, clip: vs.VideoNode, *arguments: Any) -> None:
        super().__init__(name, clip, *arguments)
        self._replaced_frames, self._clip, self._run_length = replaced_frames, clip, 1

    def _select_inputs(self, n: int) -> _FrameInputs:
        window = self._replaced_frames.list_intact_neighbours(n, self._settings.window_radius + 1)
        mask_index = self._find_mask_index(Fraction(n), window)
        return _FrameInputs(n, Fraction(n), window, window, (n - 1, n, n + 1), mask_index=mask_index)

    def build_clip(self) -> vs.VideoNode:
        clip, indices, rendered_clip = self._clip, self._replaced_frames.indices, super().build_clip()
        return rendered_clip.std.FrameEval(lambda n: rendered_clip if n in indices else clip)


def build_graph(
    name: str,
    clip: vs.VideoNode,
    timing: OutputTiming,
    engine: Engine,
    mask: vs.VideoNode | None,
    replaced_frames: ReplacedFrames | None = None,
) -> vs.VideoNode:
    """Return the output clip of the filter `name`. `mask` is its static mask, as 8-bit gray."""
    graph_type = _FilterGraph if replaced_frames is None else partial(_ReplacementGraph, replaced_frames)
    return graph_type(name, clip, timing, engine, mask).build_clip()
