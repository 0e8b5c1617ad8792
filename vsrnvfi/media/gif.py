"""What GIF needs that other formats do not: a palette for each frame, and times in hundredths of a second."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
from av.filter import Graph

TIME_BASE = Fraction(1, 100)
MAX_FRAME_RATE = Fraction(50)
"""Browsers show a frame with a shorter duration for a tenth of a second."""
HEADER_SIZE = 13
"""The bytes that precede the image in an encoder's first packet, if it writes no global palette."""


def quantise_frames(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Reduce each frame to its own 256 colours, with a dither pattern that is the same in all frames."""
    for frame in frames:
        frame.pts, frame.time_base = 0, TIME_BASE
        graph = Graph()
        split, apply_palette = graph.add("split"), graph.add("paletteuse", "dither=bayer:bayer_scale=4")
        graph.link_nodes(graph.add_buffer(frame), split, apply_palette, graph.add("buffersink"))
        generate_palette = graph.add("palettegen")
        split.link_to(generate_palette, 1)
        generate_palette.link_to(apply_palette, 0, 1)
        graph.vpush(frame)
        graph.vpush(None)
        yield graph.vpull()
