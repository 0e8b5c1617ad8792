"""Selects the video encoder, its options and its pixel format for an output."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from typing import Any

import av
import vapoursynth as vs

from vsrnvfi.media import hdr, pixel_formats
from vsrnvfi.media.containers import CONTAINERS, Container
from vsrnvfi.media.ffmpeg import capture_ffmpeg_errors
from vsrnvfi.media.pixel_formats import FLOAT_DEPTH, PixelFormat
from vsrnvfi.media.rate_control import choose_rate_control

_ALIASES = {"h264": "libx264", "hevc": "libx265", "h265": "libx265", "vp9": "libvpx-vp9"}
_ALIASES |= {"prores": "prores_ks", "dnxhr": "dnxhd"}
_PRORES_PROFILES = "proxy", "lt", "standard", "hq", "4444", "4444xq"
_DNXHR_FORMATS = {"lb": "yuv422p", "sq": "yuv422p", "hq": "yuv422p", "hqx": "yuv422p10le", "444": "yuv444p10le"}
_LOSSLESS_ENCODERS = "ffv1", "png", "tiff", "exr", "rawvideo"
_X26X_ENCODERS = "libx264", "libx265"
_HARDWARE_FAMILIES = "nvenc", "qsv", "amf", "videotoolbox", "vaapi", "vulkan", "mf", "v4l2m2m"
_DEFAULT_OPTIONS = {
    "ffv1": {"level": "3"},
    "exr": {"compression": "zip16"},
    "tiff": {"compression_algo": "deflate"},
    "gif": {"global_palette": "0", "gifflags": "0"},  # each frame is then independent of the others
    "libvpx-vp9": {"row-mt": "1", "cpu-used": "3"},
}
_FLOAT_FORMATS = ["gbrpf32le", "gbrapf32le"]
_HDR_TRANSFERS = 16, 18


@dataclass(frozen=True)
class EncoderOptions:
    """The values of `--codec`, `--quality`, `--option` and `--bit-depth`."""

    codec: str | None = None
    quality: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    bit_depth: int | None = None


@dataclass(frozen=True)
class Encoding:
    """The complete configuration of a video encoder."""

    container: Container
    encoder: str
    options: dict[str, str]
    format_name: str
    pixel_format: PixelFormat
    colour_tags: dict[str, int]
    notes: list[str]

    @property
    def has_hdr_in_bitstream(self) -> bool:
        return self.encoder in _X26X_ENCODERS


def find_encoder(suffix: str, name: str) -> av.Codec:
    """Return the video encoder `name` for an output that ends in `suffix`, or raise a ValueError."""
    try:
        codec = av.Codec(_ALIASES.get(name, name), "w")
    except ValueError:
        codec = None
    container = CONTAINERS[suffix]
    if codec and not container.audio_encoder and codec.name != container.video_codec:
        raise ValueError(f"--codec {name} does not suit {suffix}, which holds only {container.video_codec}")
    if not codec or codec.type != "video":
        raise ValueError(f"--codec {name} is not a video encoder for {suffix}; try {', '.join(_ALIASES)} or ffv1")
    if codec.name.rpartition("_")[2] in _HARDWARE_FAMILIES:
        _probe_hardware_encoder(codec.name)
    return codec


@cache
def _probe_hardware_encoder(name: str) -> None:
    """Raise a ValueError if the device or its driver is missing. FFmpeg lists such encoders regardless."""
    encoder = av.CodecContext.create(av.Codec(name, "w"))
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width, encoder.height, encoder.time_base, encoder.framerate = 640, 480, Fraction(1, 25), 25
    encoder.pix_fmt = "nv12" if "nv12" in _list_formats(encoder.codec) else "yuv420p"
    with capture_ffmpeg_errors(f"--codec {name} is not available on this machine"):
        encoder.open()


def choose_encoding(suffix: str, request: EncoderOptions, clip: vs.VideoNode, props: dict[str, Any]) -> Encoding:
    """Configure the encoder for `clip`, whose first frame has the properties `props`."""
    source = preferred = pixel_formats.get_clip_format(clip, "_Alpha" in props)
    container, bit_depth = CONTAINERS[suffix], request.bit_depth
    needs_high_depth = (bit_depth or source.bit_depth) > 8 or (
        not bit_depth and props.get("_Transfer") in _HDR_TRANSFERS
    )
    codec = find_encoder(
        suffix, request.codec or ("hevc" if suffix == ".mp4" and needs_high_depth else container.video_codec)
    )

    encoder, quality = codec.name, request.quality and request.quality.lower()
    user_options = dict(request.options)
    requested_format = user_options.pop("pix_fmt", None)
    formats = _list_formats(codec)
    has_full_chroma = source.family != vs.GRAY and source.subsampling[0] == 0
    # Hardware decoders, and so browsers, phones and televisions, take only limited-range 4:2:0 of up to 10 bits.
    is_for_players = container.is_for_players and not requested_format and not user_options.keys() & {"profile"}
    if encoder == "prores_ks":
        needs_4444 = source.has_alpha or has_full_chroma or clip.width % 2
        profile = _validate_profile(quality or ("4444" if needs_4444 else "hq"), _PRORES_PROFILES)
        options = {"profile": profile, "vendor": "apl0"}
        formats = [name for name in formats if ("444" in name) == ("4444" in profile)]
    elif encoder == "dnxhd":
        default_profile = "444" if has_full_chroma and bit_depth != 8 else "hqx" if needs_high_depth else "hq"
        profile = _validate_profile(quality or default_profile, tuple(_DNXHR_FORMATS))
        options, formats = {"profile": f"dnxhr_{profile}"}, [_DNXHR_FORMATS[profile]]
    else:
        options = dict(_DEFAULT_OPTIONS.get(encoder, {}))
        if encoder not in _LOSSLESS_ENCODERS:
            options |= choose_rate_control(codec, quality, user_options)
            if source.family != vs.YUV or is_for_players:
                preferred = source._replace(family=vs.YUV, bit_depth=min(source.bit_depth, 10), subsampling=(1, 1))
        elif quality:
            raise ValueError(f"{encoder} is lossless, so it takes no --quality")
        if encoder == "tiff" and clip.format.sample_type == vs.FLOAT:
            preferred = source._replace(bit_depth=FLOAT_DEPTH)
        if encoder == "exr" and bit_depth == 16:  # the encoder converts single precision to half
            options["format"], bit_depth = "half", None
    if bit_depth:
        depths = {name: parsed.bit_depth for name in formats if (parsed := pixel_formats.parse_format(name))}
        formats = [name for name in depths if depths[name] == bit_depth]
        if not formats:
            choices = ", ".join(map(str, sorted({*depths.values(), *[16] * (encoder == "exr")})))
            raise ValueError(f"--bit-depth {bit_depth} does not suit {encoder}; with these options it takes {choices}")
    if requested_format:
        if requested_format not in (usable := [name for name in formats if pixel_formats.parse_format(name)]):
            raise ValueError(f"--option pix_fmt={requested_format} does not suit {encoder}; try {', '.join(usable)}")
        formats = [requested_format]
    closest = pixel_formats.find_closest_format(preferred, formats, clip.width, clip.height)
    if closest is None:
        raise ValueError(f"{encoder} cannot encode a frame of {clip.width} x {clip.height} at that quality")

    format_name, target = closest
    # ProRes and DNxHR cannot signal full range.
    force_limited_range = is_for_players or encoder in ("prores_ks", "dnxhd")
    tags = pixel_formats.choose_colour_tags(clip, props, target, force_limited_range)
    if encoder == "dnxhd" and pixel_formats.infer_matrix(clip, props) != 9:
        tags["_Matrix"] = 1  # DNxHR can signal only BT.709 and BT.2020
    notes = _describe_losses(clip, props, source, target, encoder)
    if is_for_players and (clip.width % 2 or clip.height % 2):
        notes.append(
            f"The size {clip.width} x {clip.height} is odd, so it needs {format_name}, which few players decode."
        )
    options |= user_options
    if encoder in _X26X_ENCODERS:
        key, log_level = f"{encoder.removeprefix('lib')}-params", ["log-level=error"] * (encoder == "libx265")
        options[key] = ":".join(filter(None, [*log_level, *_format_hdr_parameters(props, encoder), options.get(key)]))
    return Encoding(container, encoder, options, format_name, target, tags, notes)


def _validate_profile(quality: str, profiles: tuple[str, ...]) -> str:
    if quality not in profiles:
        raise ValueError(f"--quality must be one of {', '.join(profiles)} for this codec, not {quality}")
    return quality


def _list_formats(codec: av.Codec) -> list[str]:
    formats = [video_format.name for video_format in codec.video_formats or []]
    match codec.name:
        case "gif":
            return ["rgb24"]  # the input of the quantiser
        case "exr":
            return _FLOAT_FORMATS
        case "tiff":  # few programs read its YUV formats
            return [name for name in formats if not name.startswith("yuv")] + _FLOAT_FORMATS
        case "rawvideo":
            return pixel_formats.list_planar_formats()
    return formats or ["yuv420p"]


def _describe_losses(
    clip: vs.VideoNode, props: dict[str, Any], source: PixelFormat, target: PixelFormat, encoder: str
) -> list[str]:
    is_subsampled = any(map(int.__gt__, target.subsampling, source.subsampling, strict=True))
    losses = {
        "alpha": source.has_alpha and not target.has_alpha,
        f"{source.bit_depth}-bit depth, which becomes {target.bit_depth}": source.bit_depth > target.bit_depth,
        "float values outside 0 to 1": clip.format.sample_type == vs.FLOAT and not target.is_float,
        "the chroma's full resolution": source.family != vs.GRAY and is_subsampled,
    }
    notes = [f"Not kept by {encoder}: {name}." for name, applies in losses.items() if applies]
    if source.family == vs.YUV and target.family == vs.RGB and props.get("_Matrix", 2) == 2:
        name = "BT.709" if pixel_formats.infer_matrix(clip, props) == 1 else "BT.601"
        notes.append(f"The source has no colour matrix tag, so {name} is assumed, as players do at this size.")
    return notes


def _format_hdr_parameters(props: dict[str, Any], encoder: str) -> list[str]:
    """Return the static HDR metadata as parameters for x264 or x265."""
    display_key, levels_key = ("mastering-display", "cll") if encoder == "libx264" else ("master-display", "max-cll")
    parameters = []
    if display := hdr.read_mastering_display(props):
        parameters.append(display_key + "=G({},{})B({},{})R({},{})WP({},{})L({},{})".format(*display.encode_st2086()))
    if levels := hdr.read_light_levels(props):
        parameters.append(levels_key + "={},{}".format(*levels))
    return parameters
