"""Configures a video encoder, and supplies it with a clip's frames."""

import warnings
from collections.abc import Generator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import av
import vapoursynth as vs

from vsrnvfi.media import codecs, gif, pixel_formats
from vsrnvfi.media.codecs import EncoderOptions, Encoding
from vsrnvfi.media.ffmpeg import capture_ffmpeg_errors
from vsrnvfi.media.track import Packets
from vsrnvfi.timing.time_map import TimeMap

_MIN_TIMESCALE = 10_000
"""The time base has at least this many units per second, so that the video can start at any offset from the audio."""
_PROGRESSIVE = 1


@dataclass(frozen=True)
class VideoTrack:
    clip: vs.VideoNode
    """The frames to write, in the planar form of the encoding's pixel format."""
    props: dict[str, Any]
    encoding: Encoding
    frame_rate: Fraction

    @cached_property
    def frame_duration(self) -> int:
        """In units of `time_base`."""
        return round(1 / self.frame_rate / self.time_base)

    @cached_property
    def time_base(self) -> Fraction:
        if not self.encoding.container.has_timestamps:
            return 1 / self.frame_rate
        return Fraction(1, self.frame_rate.numerator * -(-_MIN_TIMESCALE // self.frame_rate.numerator))

    @property
    def sample_aspect_ratio(self) -> Fraction:
        return Fraction(self.props.get("_SARNum") or 1, self.props.get("_SARDen") or 1)

    def create_placeholder(self) -> Self:
        """Return a track of one blank frame in the same format, which costs no interpolation."""
        blank = self.clip.std.BlankClip(length=1)
        return replace(self, clip=blank.std.ClipToProp(blank.std.ShufflePlanes(0, vs.GRAY)))

    def create_encoder(self) -> av.VideoCodecContext:
        """Return an open encoder whose packets suit the container."""
        encoder = av.CodecContext.create(av.Codec(self.encoding.encoder, "w"))
        assert isinstance(encoder, av.VideoCodecContext)
        if (
            av.ContainerFormat(self.encoding.container.muxer or "image2", "w").flags
            & av.format.Flags.global_header.value
        ):
            encoder.flags |= av.codec.context.Flags.global_header
        self.open_encoder(encoder)
        return encoder

    def open_encoder(self, encoder: av.VideoCodecContext) -> None:
        """Configure and open `encoder`. Raises a ValueError if it rejects the format or an option."""
        self.configure_encoder(encoder, thread_count=0)
        with capture_ffmpeg_errors(f"cannot encode with {encoder.name}"), warnings.catch_warnings(action="ignore"):
            encoder.open()
        if encoder.options:
            raise ValueError(f"{self.encoding.encoder} has no option called {', '.join(encoder.options)}")

    def configure_encoder(self, encoder: av.VideoCodecContext, thread_count: int) -> None:
        encoding = self.encoding
        encoder.width, encoder.height = self.clip.width, self.clip.height
        encoder.pix_fmt = "pal8" if encoding.encoder == "gif" else encoding.format_name
        encoder.time_base, encoder.framerate, encoder.field_order = self.time_base, self.frame_rate, _PROGRESSIVE
        encoder.sample_aspect_ratio = self.sample_aspect_ratio
        self._set_colour_tags(encoder)
        if any(encoding.pixel_format.subsampling) and "_ChromaLocation" in self.props:
            encoder.chroma_sample_location = self.props["_ChromaLocation"] + 1
        if encoding.encoder == "libx265" and encoding.container.muxer in ("mp4", "mov"):
            encoder.codec_tag = "hvc1"  # Apple's software opens no other tag
        encoder.thread_type, encoder.thread_count, encoder.options = "AUTO", thread_count, dict(encoding.options)

    def render_frames(self, indices: range) -> Generator[av.VideoFrame]:
        """Yield the frames for the encoder, without timestamps."""
        encoding, clip = self.encoding, self.clip[indices.start : indices.stop]
        frames = pixel_formats.export_frames(clip, encoding.pixel_format, encoding.format_name)
        for frame in gif.quantise_frames(frames) if encoding.encoder == "gif" else frames:
            frame.duration, frame.time_base = self.frame_duration, self.time_base
            self._set_colour_tags(frame)
            yield frame

    def encode_frames(self, stream: av.VideoStream, start_time: Fraction) -> Packets:
        """Yield the packets of the whole clip. The first frame is presented at `start_time` seconds."""
        first_timestamp = round(start_time / self.time_base)
        for index, frame in enumerate(self.render_frames(range(self.clip.num_frames))):
            frame.pts = first_timestamp + index * self.frame_duration
            yield from stream.encode(frame)
        yield from stream.encode(None)

    def _set_colour_tags(self, target: av.VideoCodecContext | av.VideoFrame) -> None:
        tags = self.encoding.colour_tags
        target.colorspace, target.color_range = tags["_Matrix"], tags["_Range"] + 1
        target.color_primaries, target.color_trc = tags["_Primaries"], tags["_Transfer"]


def prepare_video(
    clip: vs.VideoNode, props: dict[str, Any], time_map: TimeMap, suffix: str, request: EncoderOptions
) -> VideoTrack:
    """Choose the encoding for an output that ends in `suffix`, and convert the frames that `time_map` selects."""
    encoding = codecs.choose_encoding(suffix, request, clip, props)
    clip = clip[time_map.frames.start : time_map.frames.stop]
    clip = pixel_formats.convert_clip(clip, props, encoding.pixel_format, encoding.colour_tags)
    return VideoTrack(clip, props, encoding, time_map.frame_rate)
