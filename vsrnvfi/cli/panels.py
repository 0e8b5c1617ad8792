"""Stacks the source, a linear blend and the interpolated clip side by side."""

from fractions import Fraction
from functools import partial

import vapoursynth as vs

from vsrnvfi.timing.timeline import Timeline

_MAX_PANEL_WIDTH = 1280
"""Three panels of this width fit the largest frame that players decode in hardware."""
_MIN_LABELLED_SIZE = 64


def stack_comparison(source: vs.VideoNode, interpolated: vs.VideoNode, timeline: Timeline) -> vs.VideoNode:
    """Return the three labelled panels. `timeline` maps the frames of `interpolated` to positions in `source`."""
    last_index = source.num_frames - 1

    def select_frame(is_blended: bool, n: int) -> vs.VideoNode:
        index, weight = divmod(min(timeline.get_position(n), Fraction(last_index)), 1)
        return vs.core.std.Merge(source[index], source[min(index + 1, last_index)], float(weight) * is_blended)

    clips = {
        "source": interpolated.std.FrameEval(partial(select_frame, False)),
        "blend": interpolated.std.FrameEval(partial(select_frame, True)),
        "vsrnvfi": interpolated,
    }
    scale = min(1, _MAX_PANEL_WIDTH / source.width)
    width, height = (max(4, round(size * scale / 4) * 4) for size in (source.width, source.height))
    scaled = {label: clip.resize.Spline36(width, height) for label, clip in clips.items()}
    panels = [
        clip.text.Text(label, scale=1 + width // 640) if min(width, height) >= _MIN_LABELLED_SIZE else clip
        for label, clip in scaled.items()
    ]
    return vs.core.std.StackHorizontal(panels)
