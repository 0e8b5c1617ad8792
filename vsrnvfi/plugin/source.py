"""Requests windows of source frames for the short-lived node of one run of output frames."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import vapoursynth as vs

from vsrnvfi.engine.frames import FrameFormat
from vsrnvfi.plugin.frames import get_clip_format, get_frame_format
from vsrnvfi.plugin.props import SourceFrameProps, read_props
from vsrnvfi.plugin.timing import extract_durations

_MAX_CACHED_PROPS_COUNT = 1024


class Source:
    """Indices wrap around the clip's ends, which only a loop makes use of."""

    def __init__(self, clip: vs.VideoNode, cache_size: int, loop: bool) -> None:
        self.frame_count, self._clip_format, self._loop = clip.num_frames, get_clip_format(clip), loop
        # The windows of neighbouring output frames overlap. The nodes that request them are short-lived, so
        # VapourSynth cannot detect that, and would decode a frame again for each.
        cached_clip = clip.std.SetFrameProps()
        cached_clip.std.SetVideoCache(mode=1, fixedsize=1, maxsize=cache_size)
        self._get_frame_node = lru_cache(cache_size)(cached_clip.__getitem__)
        self._duration_clip = extract_durations(cached_clip)
        self._props: dict[int, SourceFrameProps] = {}

    def list_frame_nodes(self, indices: Iterable[int]) -> list[vs.VideoNode]:
        return [self._get_frame_node(index % self.frame_count) for index in indices]

    def list_duration_nodes(self, indices: Iterable[int]) -> list[vs.VideoNode]:
        """Return nodes of one pixel that have only the frames' durations."""
        return [self._duration_clip[index % self.frame_count] for index in indices]

    def read_props(self, indices: Iterable[int], frames: Mapping[int, vs.VideoFrame]) -> dict[int, SourceFrameProps]:
        """Return the properties of frames from `list_frame_nodes`. Each is parsed once for all of its windows."""
        return {index: self._props.get(index) or self._parse_props(index, frames[index]) for index in indices}

    def _parse_props(self, index: int, frame: vs.VideoFrame) -> SourceFrameProps:
        clip_index = index % self.frame_count
        props = read_props(clip_index, frame)
        if self._loop:
            # Some detectors mark every clip's ends, which says nothing about whether they join.
            props = props._replace(
                starts_shot=props.starts_shot and clip_index > 0,
                ends_shot=props.ends_shot and clip_index < self.frame_count - 1,
            )
        if len(self._props) >= _MAX_CACHED_PROPS_COUNT:
            self._props.clear()
        self._props[index] = props
        return props

    def get_frame_format(self, props: SourceFrameProps) -> FrameFormat:
        return get_frame_format(self._clip_format, props.chroma_location, props.has_alpha)
