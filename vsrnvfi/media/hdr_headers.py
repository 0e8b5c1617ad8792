"""Adds static HDR metadata to the header of a finished file, since PyAV cannot pass it to a muxer.

ProRes, DNxHR and FFV1 keep this metadata only in the container. The video must be the file's first track.
"""

import io
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from vsrnvfi.media import hdr

HEADER_PADDING = " " * 320
"""Appended to the title of a Matroska video track to reserve space. `patch_matroska` removes it."""
MATROSKA_OPTIONS = {"write_crc32": "0"}
"""Patching would invalidate the header's checksum."""

_SEGMENT, _TRACKS, _ENTRY, _NAME, _VIDEO, _COLOUR, _VOID = 0x18538067, 0x1654AE6B, 0xAE, 0x536E, 0xE0, 0x55B0, 0xEC
_MAX_CLL, _MASTERING = 0x55BC, 0x55D0


def patch_mp4(path: Path, props: Mapping[str, Any]) -> None:
    """Patch an MP4 or MOV file. The muxer writes the moov box last, so it can grow without moving any sample."""
    new_boxes = b""
    if display := hdr.read_mastering_display(props):
        new_boxes += struct.pack(">I4s8H2I", 32, b"mdcv", *display.encode_st2086())
    if levels := hdr.read_light_levels(props):
        new_boxes += struct.pack(">I4s2H", 12, b"clli", *levels)
    with path.open("r+b") as file:
        for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", None):
            start, size = _find_box(file, box_type)
            file.seek(start)
            file.write(struct.pack(">I", size + len(new_boxes)))
            # Skip the box's header, and the fixed fields of the sample description and of its entry.
            file.seek(start + 8 + {b"stsd": 8, None: 78}.get(box_type, 0))
        insertion_offset = sum(_find_box(file, None))
        file.seek(insertion_offset)
        remainder = file.read()
        file.seek(insertion_offset)
        file.write(new_boxes + remainder)


def _find_box(file: BinaryIO, expected_type: bytes | None) -> tuple[int, int]:
    """Return the offset and size of the next box of `expected_type`. None matches any type."""
    while True:
        start = file.tell()
        size, box_type, large_size = struct.unpack(">I4sQ", file.read(16))
        size = large_size if size == 1 else size
        if expected_type in (None, box_type):
            return start, size
        file.seek(start + size)


def patch_matroska(path: Path, props: Mapping[str, Any]) -> None:
    """Patch a Matroska file that was written with `HEADER_PADDING` and `MATROSKA_OPTIONS`."""
    with path.open("r+b") as file:
        for expected_id in (_SEGMENT, _TRACKS, _ENTRY):
            size = next(size for element_id, size in _iterate_elements(file) if element_id == expected_id)
        start, entry = file.tell(), _parse_elements(file.read(size))
        video = dict(_parse_elements(dict(entry)[_VIDEO]))
        colour = [(key, level.to_bytes(4)) for key, level in enumerate(hdr.read_light_levels(props) or (), _MAX_CLL)]
        if display := hdr.read_mastering_display(props):
            coordinates = (value for point in display.chromaticities for value in point)
            values = enumerate((*coordinates, display.max_luminance, display.min_luminance), _MASTERING + 1)
            colour.append((_MASTERING, _serialise_elements((key, struct.pack(">d", value)) for key, value in values)))
        video[_COLOUR] = video.get(_COLOUR, b"") + _serialise_elements(colour)

        title = dict(entry)[_NAME].removesuffix(HEADER_PADDING.encode())
        replacements = {_VIDEO: _serialise_elements(video.items()), _NAME: title}
        content = _serialise_elements((key, replacements.get(key, original)) for key, original in entry)
        void_size = size - len(content) - 9
        file.seek(start)
        file.write(content + _VOID.to_bytes() + (1 << 56 | void_size).to_bytes(8) + bytes(void_size))


def _iterate_elements(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yield each EBML element's ID and size, with `file` positioned at its content."""

    def read_variable_integer(first_byte: bytes) -> bytes:
        return first_byte + file.read(8 - first_byte[0].bit_length())

    while first_byte := file.read(1):
        element_id, coded_size = read_variable_integer(first_byte), read_variable_integer(file.read(1))
        size = int.from_bytes(coded_size) ^ 1 << 7 * len(coded_size)
        end = file.tell() + size
        yield int.from_bytes(element_id), size
        file.seek(end)


def _parse_elements(content: bytes) -> list[tuple[int, bytes]]:
    file = io.BytesIO(content)
    return [(element_id, file.read(size)) for element_id, size in _iterate_elements(file)]


def _serialise_elements(elements: Iterable[tuple[int, bytes]]) -> bytes:
    """Serialise pairs of an ID and its content, omitting those with no content."""
    return b"".join(
        element_id.to_bytes(-(-element_id.bit_length() // 8)) + (1 << 21 | len(content)).to_bytes(3) + content
        for element_id, content in elements
        if content
    )
