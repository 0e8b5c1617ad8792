"""Stores an encoder's packets exactly as they are, and joins several such files into one stream.

A container would rewrite the bitstream and round the timestamps, and opening one decodes frames to probe it.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, Final

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from vsrnvfi.media import gif
from vsrnvfi.media.ffmpeg import to_fraction
from vsrnvfi.media.track import Packets

_HEADER = struct.Struct("<i?II")
"""A record's frame index within the file, whether it is a keyframe, and the sizes of its data and of its alpha."""
_EXTRADATA_INDEX = -1
_ALPHA: Final = "matroska_block_additional"


def write_extradata(file: BinaryIO, encoder: av.VideoCodecContext) -> None:
    """Write the first record, which has the encoder's global header."""
    extradata = encoder.extradata or b""
    file.write(_HEADER.pack(_EXTRADATA_INDEX, False, len(extradata), 0) + extradata)


def write_packets(file: BinaryIO, packets: Iterable[av.Packet[Any]], frame_duration: int) -> None:
    """Append `packets`, whose timestamps are multiples of `frame_duration` from 0."""
    for packet in packets:
        alpha = bytes(packet.get_sidedata(_ALPHA)) if packet.has_sidedata(_ALPHA) else b""
        file.write(_HEADER.pack((packet.pts or 0) // frame_duration, packet.is_keyframe, packet.size, len(alpha)))
        file.writelines((packet, alpha))


def join_packets(paths: Sequence[Path], stream: av.VideoStream, frame_rate: Fraction, start_time: Fraction) -> Packets:
    """Yield the packets of all files for `stream`, whose open encoder must be configured as theirs was."""
    encoder = stream.cctx
    # An encoder that gets few frames reorders less, so the decoding timestamps are derived anew for the whole stream.
    delay = max(map(_measure_reordering, paths)) if encoder.codec.reorder else 0
    time_base = gif.TIME_BASE if encoder.name == "gif" else to_fraction(encoder.time_base)
    first_timestamp, frame_duration = round(start_time / time_base), 1 / frame_rate / time_base

    def get_timestamp(index: int) -> int:
        return first_timestamp + index * frame_duration.numerator // frame_duration.denominator

    packet_count = 0
    for path in paths:
        first_index = packet_count
        with path.open("rb") as file:
            headers = _read_headers(file)
            if file.read(next(headers)[2]) != (encoder.extradata or b""):
                raise ValueError(f"{path} is from another version or device of {encoder.name}; delete it to redo it")
            for index, is_keyframe, size, alpha_size in headers:
                if encoder.name == "gif" and first_index and not index:
                    size -= len(file.read(gif.HEADER_SIZE))
                packet: av.Packet[Any] = av.Packet(size)
                if file.readinto(packet) != size:
                    raise ValueError(f"{path} is truncated; delete it to redo it")
                if alpha_size:
                    alpha = PacketSideData(packet_sidedata_type_from_literal(_ALPHA), alpha_size)  # type: ignore[call-arg]
                    file.readinto(alpha)
                    packet.set_sidedata(alpha)
                packet.stream, packet.time_base, packet.is_keyframe = stream, time_base, is_keyframe
                packet.pts, packet.dts = get_timestamp(first_index + index), get_timestamp(packet_count - delay)
                packet.duration = get_timestamp(first_index + index + 1) - packet.pts
                packet_count += 1
                yield packet


def _read_headers(file: BinaryIO) -> Iterator[tuple[int, bool, int, int]]:
    """Yield each record's header, with `file` positioned at its data."""
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        index, is_keyframe, size, alpha_size = _HEADER.unpack(header)
        end = file.tell() + size + alpha_size
        yield index, is_keyframe, size, alpha_size
        file.seek(end)


def _measure_reordering(path: Path) -> int:
    """Return the largest number of frames by which a packet is decoded later than it is presented."""
    with path.open("rb") as file:
        return max(order - header[0] for order, header in enumerate(_read_headers(file), _EXTRADATA_INDEX))
