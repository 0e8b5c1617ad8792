"""The output formats, and what each can hold."""

from typing import NamedTuple


class Container(NamedTuple):
    muxer: str
    """FFmpeg's name for the format. It is empty for an image sequence."""
    video_codec: str
    """The default."""
    audio_encoder: str | None = None
    """For audio that cannot be copied. None if the format has no audio."""
    subtitle_encoder: str | None = None
    """For text that cannot be copied. None if the format has no subtitles, and no chapters either."""
    is_for_players: bool = False
    """Whether the file is expected to play on hardware decoders."""
    is_streamable: bool = False

    @property
    def has_timestamps(self) -> bool:
        """Whether a stream can start after 0. Otherwise the format only counts frames and samples."""
        return self.subtitle_encoder is not None

    @property
    def is_matroska(self) -> bool:
        return self.muxer in ("matroska", "webm")


CONTAINERS = {
    ".mp4": Container("mp4", "h264", "aac", "mov_text", is_for_players=True),
    ".mov": Container("mov", "prores", "pcm_s24le", "mov_text"),
    ".mkv": Container("matroska", "ffv1", "pcm_s24le", "ass", is_streamable=True),
    ".webm": Container("webm", "vp9", "libopus", "webvtt", is_for_players=True, is_streamable=True),
    ".mxf": Container("mxf", "dnxhr", "pcm_s24le"),
    ".gif": Container("gif", "gif"),
    ".y4m": Container("yuv4mpegpipe", "rawvideo", is_streamable=True),
    ".png": Container("", "png"),
    ".exr": Container("", "exr"),
    ".tif": Container("", "tiff"),
    ".tiff": Container("", "tiff"),
}
"""By file name suffix."""
CONTAINERS_BY_MUXER = {container.muxer: container for container in CONTAINERS.values()}
