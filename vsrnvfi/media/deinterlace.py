"""Turns coded frames of any cadence into progressive frames, with Bwdif and VIVTC."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Literal, NamedTuple

import vapoursynth as vs

from vsrnvfi.timing import cadence
from vsrnvfi.timing.cadence import CYCLE_LENGTH, FILM_CYCLE_LENGTH, Cadence, FrameFlags, Section
from vsrnvfi.timing.rate_detection import estimate_nominal_rate

FieldOrder = Literal["auto", "progressive", "top", "bottom"]

_BOTTOM_FIRST, _TOP_FIRST = 1, 2
"""Values of `_FieldBased`."""
_MIN_INTERLACED_FRACTION = Fraction(1, 10)
"""With at least this fraction of frames tagged as interlaced, the nominal rate is the field rate."""
_TREATMENTS = {
    Cadence.INTERLACED: "each field becomes a frame",
    Cadence.SOFT_TELECINE: "the film frames are spaced evenly",
    Cadence.HARD_TELECINE: "the film frames are restored",
}


class ProgressiveVideo(NamedTuple):
    clip: vs.VideoNode
    frame_times: list[Fraction]
    """The start of each frame of `clip`, in seconds."""
    frame_rate: Fraction
    """The nominal rate of whole frames: the film's rate if most of the source is telecined."""
    fields_per_frame: int
    """2 if the nominal rate of `clip` is the field rate, and otherwise 1."""
    sections: list[Section]
    notes: list[str]


def make_progressive(
    clip: vs.VideoNode, flags: Sequence[int], boundaries: Sequence[Fraction], rate: Fraction, field_order: FieldOrder
) -> ProgressiveVideo:
    """Apply to each section the filter that its cadence needs. `flags`, `boundaries` and `rate` describe `clip`."""
    if field_order == "auto":
        sections = cadence.classify_frames(flags, boundaries)
        interlaced_count = sum(value & FrameFlags.TAGGED_INTERLACED.value for value in flags)
    else:
        interlaced_count = 0 if field_order == "progressive" else len(flags)
        sections = [Section(Cadence.INTERLACED if interlaced_count else Cadence.PROGRESSIVE, range(len(flags)))]
    durations = Counter[Cadence]()
    for section in sections:
        durations[section.cadence] += round((boundaries[section.frames.stop] - boundaries[section.frames.start]) * 1000)

    filtered = dict.fromkeys((Cadence.PROGRESSIVE, Cadence.SOFT_TELECINE), clip)
    film_frame_count = 0
    if Cadence.INTERLACED in durations or Cadence.HARD_TELECINE in durations:
        tagged = _tag_field_order(clip, flags, field_order)
        filtered[Cadence.INTERLACED] = tagged.bwdif.Bwdif(field=3)  # at double rate; `_FieldBased` sets the order
        if Cadence.HARD_TELECINE in durations:
            filtered[Cadence.HARD_TELECINE] = _inverse_telecine(tagged, filtered[Cadence.INTERLACED][::2], flags)
            film_frame_count = filtered[Cadence.HARD_TELECINE].num_frames
    section_times = [cadence.compute_frame_times(section, boundaries, film_frame_count) for section in sections]
    first_indices = list(accumulate(map(len, section_times), initial=0))
    ratios = {Cadence.INTERLACED: Fraction(2), Cadence.HARD_TELECINE: Fraction(FILM_CYCLE_LENGTH, CYCLE_LENGTH)}

    def select_frame(n: int) -> vs.VideoNode:
        index = bisect_right(first_indices, n) - 1
        kind, frames = sections[index]
        return filtered[kind][int(frames.start * ratios.get(kind, 1)) + n - first_indices[index]]

    if len(sections) == 1:
        clip = filtered[sections[0].cadence]
    else:
        clip = clip.std.BlankClip(length=first_indices[-1], keep=True).std.FrameEval(select_frame)

    film = Cadence.SOFT_TELECINE, Cadence.HARD_TELECINE
    is_film = 2 * sum(durations[kind] for kind in film) >= max(1, durations.total())
    if is_film:
        times = max((times for s, times in zip(sections, section_times, strict=True) if s.cadence in film), key=len)
        rate = estimate_nominal_rate(times, 1 / (times[1] - times[0]) if times[1:] else rate)
    notes = [
        f"{'The source' if len(durations) == 1 else 'Part of the source'} is {kind.value}, so {treatment}."
        " If it is not, pass --fields progressive."
        for kind, treatment in _TREATMENTS.items()
        if kind in durations
    ]
    fields_per_frame = 2 if not is_film and interlaced_count >= len(flags) * _MIN_INTERLACED_FRACTION else 1
    if fields_per_frame == 2 and Cadence.INTERLACED not in durations:
        notes.append("The source is tagged as interlaced, but its frames are progressive, so they are kept whole.")
    frame_times = [time for times in section_times for time in times]
    return ProgressiveVideo(clip.std.SetFieldBased(0), frame_times, rate, fields_per_frame, sections, notes)


def _tag_field_order(clip: vs.VideoNode, flags: Sequence[int], field_order: FieldOrder) -> vs.VideoNode:
    """Set `_FieldBased` on every frame. BestSource omits it from all frames of a file that has repeat flags."""
    if field_order != "auto":
        return clip.std.SetFieldBased(_TOP_FIRST if field_order == "top" else _BOTTOM_FIRST)
    top_count, bottom_count = (
        sum(bool(value & mask.value) for value in flags)
        for mask in (FrameFlags.MEASURED_TOP_FIRST, FrameFlags.MEASURED_BOTTOM_FIRST)
    )
    bottom_first, top_first = (clip.std.SetFieldBased(order) for order in (_BOTTOM_FIRST, _TOP_FIRST))

    def select_order(n: int, f: vs.VideoFrame) -> vs.VideoNode:
        is_tagged = flags[n] & FrameFlags.TAGGED_INTERLACED
        return top_first if (f.props["TopFieldFirst"] if is_tagged else top_count >= bottom_count) else bottom_first

    return clip.std.FrameEval(select_order, prop_src=clip)


def _inverse_telecine(clip: vs.VideoNode, deinterlaced: vs.VideoNode, flags: Sequence[int]) -> vs.VideoNode:
    """Match fields and drop the duplicate of each cycle. `deinterlaced` replaces frames that an edit left combed."""
    matrix = {"matrix": vs.MATRIX_BT709} if clip.format.color_family == vs.RGB else {}

    def convert_for_metrics(node: vs.VideoNode) -> vs.VideoNode:
        is_supported = node.format.id in (vs.YUV420P8, vs.YUV422P8, vs.YUV444P8, vs.GRAY8)
        return node if is_supported else node.resize.Bilinear(format=vs.YUV444P8, **matrix)

    matched = convert_for_metrics(clip).vivtc.VFM(order=1, clip2=clip)

    def select_uncombed(n: int, f: vs.VideoFrame) -> vs.VideoNode:
        is_orphan = f.props["_Combed"] and not cadence.has_regular_pulldown(flags, n // CYCLE_LENGTH)
        return deinterlaced if is_orphan else matched

    uncombed = matched.std.FrameEval(select_uncombed, prop_src=matched).std.SetFieldBased(0)
    tail_start = len(flags) - len(flags) % CYCLE_LENGTH
    metrics = convert_for_metrics(uncombed)[:tail_start]
    decimated = metrics.vivtc.VDecimate(clip2=uncombed[:tail_start])
    if tail_start == len(flags):
        return decimated
    # VDecimate would drop a frame from an incomplete cycle even if it has no duplicate.
    last_cycle = metrics.vivtc.VDecimate(dryrun=1)[-CYCLE_LENGTH:].frames(close=True)
    is_duplicate = [frame.props["VDecimateDrop"] for frame in last_cycle]
    tail = [uncombed[index] for index in range(tail_start, len(flags)) if not is_duplicate[index - tail_start]]
    return vs.core.std.Splice([decimated, *tail])
