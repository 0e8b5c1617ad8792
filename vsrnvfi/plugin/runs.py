"""Builds a clip whose Python callbacks each render a run of consecutive frames.

A callback costs a node, the requests for its window of source frames and several transfers of the GIL. The frames of a
run share that cost. A callback can return only one frame, so they travel as the properties of a carrier frame, from
which native filters extract them.
"""

from collections.abc import Callable, Sequence

import vapoursynth as vs

from vsrnvfi.timing.timeline import MAX_FRAME_COUNT

type RunRenderer = Callable[[list[vs.VideoFrame]], list[vs.VideoFrame]]
type RunPlanner = Callable[[range], tuple[Sequence[vs.VideoNode], RunRenderer]]
"""Takes the output indices of a run. Returns nodes of one frame each, and the function that renders from those."""

_CACHED_RUN_COUNT = 4
"""A finished run is kept until the host has requested the rest of its frames."""


def build_run_clip(template: vs.VideoNode, run_length: int, plan_run: RunPlanner) -> vs.VideoNode:
    """Return a clip with the format, length and rate of `template`, in runs of at most `run_length` frames."""
    frame_count = template.num_frames
    # The last run is padded, which must not overflow the length.
    if run_length == 1 or frame_count > MAX_FRAME_COUNT - run_length:
        return _build_callback_clip(template, lambda n: plan_run(range(n, n + 1)), lambda _, frames: frames[0])
    names = [f"Frame{offset}" for offset in range(run_length)]
    # PropToClip reads frame 0 when it is built, so that carrier holds blank frames.
    blank_carrier = template.std.BlankClip(width=1, height=1, format=vs.GRAY8, length=1, keep=True)
    for name in names:
        blank_carrier = blank_carrier.std.ClipToProp(template[0], name)

    def fill_carrier(blank: vs.VideoFrame, frames: list[vs.VideoFrame]) -> vs.VideoFrame:
        carrier = blank.copy()
        carrier.props.update(zip(names, frames, strict=False))
        return carrier

    carriers = blank_carrier + _build_callback_clip(
        blank_carrier.std.BlankClip(length=-(-frame_count // run_length), keep=True),
        lambda n: plan_run(range(n * run_length, min((n + 1) * run_length, frame_count))),
        fill_carrier,
    )
    carriers.std.SetVideoCache(mode=1, fixedsize=1, maxsize=_CACHED_RUN_COUNT)
    lanes = [carriers.std.PropToClip(name)[1:] for name in names]
    return vs.core.std.Interleave(lanes, modify_duration=False)[:frame_count]


def _build_callback_clip(
    template: vs.VideoNode,
    plan_frame: Callable[[int], tuple[Sequence[vs.VideoNode], RunRenderer]],
    pack_frames: Callable[[vs.VideoFrame, list[vs.VideoFrame]], vs.VideoFrame],
) -> vs.VideoNode:
    """Return a clip whose frame n is `pack_frames` of the template's frame and of the run that `plan_frame` plans."""
    modify_template = template.std.ModifyFrame

    def build_node(n: int) -> vs.VideoNode:
        """Build a node for run `n` alone, because one ModifyFrame node runs its callback serially."""
        nodes, render_run = plan_frame(n)
        return modify_template([template, *nodes], lambda n, f: pack_frames(f[0], render_run(f[1:])))

    return template.std.FrameEval(build_node)
