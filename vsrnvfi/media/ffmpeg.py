"""Thin adapters for PyAV."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any

import av
from av.container import Flags, InputContainer


def to_fraction(value: av.AVRational | Fraction | None) -> Fraction:
    """Convert an FFmpeg rational. An unknown value gives 0."""
    return Fraction(value.numerator, value.denominator) if value else Fraction(0)


def open_input(url: str, options: Mapping[str, str] | None = None) -> InputContainer:
    """Open a file with the timestamps that FFmpeg's command line sees."""
    container = av.open(url, options=options)
    # PyAV enables generated timestamps, which are in decoding order for H.264 with B-frames in AVI.
    container.flags &= ~Flags.gen_pts.value
    return container


def read_packets(container: InputContainer, streams: list[Any]) -> Iterator[av.Packet[Any]]:
    """Yield the non-empty packets of `streams`, up to the end of the file or to data that the demuxer cannot pass."""
    with suppress(av.InvalidDataError, av.PatchWelcomeError, av.EOFError):
        yield from (packet for packet in container.demux(streams) if packet.size)


def describe_stream(stream: av.stream.Stream) -> str:
    """Return a stream's name for messages, such as "audio track 1 (aac)"."""
    return f"{stream.type} track {stream.index}{f' ({stream.cctx.name})' if stream.cctx else ''}"


@contextmanager
def capture_ffmpeg_errors(description: str) -> Iterator[None]:
    """Turn an FFmpeg error code into a ValueError with `description` and the reason from FFmpeg's log."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    try:
        with av.logging.Capture() as messages:
            yield
    except av.FFmpegError as error:
        reason = " ".join(" ".join(text.split()) for *_, text in messages[-3:]) or error.strerror
        raise ValueError(f"{description}: {reason}") from error
    finally:
        av.logging.set_level(level)
