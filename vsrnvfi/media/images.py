"""Encodes one frame as an image file."""

from pathlib import Path

import av
import numpy as np
import tifffile

from vsrnvfi.media.video_encoder import VideoTrack


def is_float_tiff(video: VideoTrack) -> bool:
    return video.encoding.encoder == "tiff" and video.encoding.pixel_format.is_float


def write_image(path: Path, frame: av.VideoFrame, video: VideoTrack) -> None:
    """Write `frame`, which is one of the frames of `video`. Several threads may call this at once."""
    if is_float_tiff(video):
        _write_float_tiff(path, frame)
        return
    encoder = av.CodecContext.create(av.Codec(video.encoding.encoder, "w"))
    assert isinstance(encoder, av.VideoCodecContext)
    video.configure_encoder(encoder, thread_count=1)  # with one thread, the packet is returned at once
    path.write_bytes(b"".join(encoder.encode(frame)))


def _write_float_tiff(path: Path, frame: av.VideoFrame) -> None:
    """FFmpeg's encoder has only integer formats."""
    green, blue, red, *alpha = (
        np.frombuffer(plane, np.float32).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes
    )
    pixels = np.stack([red, green, blue, *alpha], axis=-1)
    tifffile.imwrite(path, pixels, photometric="rgb", extrasamples=["unassalpha"] * len(alpha), metadata=None)
