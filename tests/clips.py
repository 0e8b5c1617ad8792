"""Small clips whose true motion is known, and measurements of the output."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np
import torch
import vapoursynth as vs
from scipy import fft, optimize

core = vs.core
HEIGHT, WIDTH = 128, 192


@cache
def _build_spectrum(seed, height, width, slope):
    frequency = np.hypot(fft.fftfreq(height)[:, None], fft.rfftfreq(width))
    spectrum = fft.rfft2(np.random.default_rng(seed).normal(size=(height, width)))
    spectrum *= (frequency + 0.01) ** -slope * (frequency > 0) * np.clip((0.4 - frequency) * 10, 0, 1)
    return spectrum * 0.13 / fft.irfft2(spectrum, (height, width)).std()


def render_texture(seed=0, x=0.0, y=0.0, size=(HEIGHT, WIDTH), slope=1.3):
    """Return a random texture from about 0 to 1, shifted right by `x` and down by `y` with subpixel accuracy."""
    height, width = size[0] + 64, 2 * size[1] + 64
    phase_shift = np.exp(-2j * np.pi * (fft.fftfreq(height)[:, None] * y + fft.rfftfreq(width) * x))
    spectrum = _build_spectrum(seed, height, width, slope) * phase_shift
    return 0.5 + fft.irfft2(spectrum, (height, width))[: size[0], : size[1]]


def quantise_plane(plane, video_format):
    if video_format.sample_type == vs.FLOAT:
        return plane.astype(np.float16 if video_format.bits_per_sample == 16 else np.float32)
    bit_depth = video_format.bits_per_sample
    values = np.clip(np.rint(plane * 255 * 2 ** (bit_depth - 8)), 0, 2**bit_depth - 1)
    return values.astype(np.uint8 if bit_depth == 8 else np.uint16)


def make_clip(images, format_id=vs.GRAY8, fps=24, props=None):
    """Return a clip of `images`, each a plane or a list of planes from 0 to 1. `props` has a dict for each."""
    video_format, fps = core.get_video_format(format_id), Fraction(fps)
    images = [image if isinstance(image, list) else [image] for image in images]
    height, width = images[0][0].shape
    blank = core.std.BlankClip(None, width, height, video_format.id, len(images), fps.numerator, fps.denominator)

    def fill_frame(n, f):
        frame = f.copy()
        for index, plane in enumerate(images[n]):
            np.asarray(frame[index])[:] = quantise_plane(plane, video_format)
        frame.props.update(props[n] if props else {})
        return frame

    return blank.std.ModifyFrame(blank, fill_frame)


def make_pan_clip(shifts, seed=0, size=(HEIGHT, WIDTH), **options):
    return make_clip([render_texture(seed, x, size=size) for x in shifts], **options)


def render_colour_planes(x, format_id, size=(HEIGHT, WIDTH), y=0.0):
    """Return planes that have different textures and the same shift."""
    video_format = core.get_video_format(format_id)
    chroma_steps = 2**video_format.subsampling_h, 2**video_format.subsampling_w
    subsampling = [(1, 1)] + [chroma_steps] * (video_format.num_planes - 1)
    return [
        render_texture(seed, x / step_x, y / step_y, (size[0] // step_y, size[1] // step_x), 1.3 + 0.4 * (step_x > 1))
        for seed, (step_y, step_x) in enumerate(subsampling)
    ]


def read_planes(clip, n):
    """Return the planes of frame `n`, from 0 to 1."""
    frame = clip.get_frame(n)
    peak = 1 if frame.format.sample_type == vs.FLOAT else 255 * 2 ** (frame.format.bits_per_sample - 8)
    return [np.asarray(frame[index]).astype(np.float64) / peak for index in range(frame.format.num_planes)]


def read_luma(clip, n):
    return read_planes(clip, n)[0]


def are_frames_equal(clip, n, other, m):
    """Compare exactly on a CPU. A GPU sums in no fixed order, so there a few samples may round differently."""
    pairs = list(zip(read_planes(clip, n), read_planes(other, m), strict=True))
    if torch.cuda.is_available():
        return all(error.max() < 1.01 and error.mean() < 0.05 for error in (np.abs(a - b) * 255 for a, b in pairs))
    return all(np.array_equal(a, b) for a, b in pairs)


def crop_borders(plane):
    height, width = plane.shape
    return plane[height // 6 : height - height // 6, width // 6 : width - width // 6]


def compute_mean_error(a, b):
    """Return the mean absolute difference, in 8-bit code values."""
    return np.abs(a - b).mean() * 255


def measure_shift(plane, estimate, seed=0, search_radius=6):
    """Return the horizontal shift of `render_texture(seed)` in `plane`, in pixels."""

    def compute_error(x):
        return crop_borders(plane - render_texture(seed, x, size=plane.shape)).var()

    start = min(np.arange(estimate - search_radius, estimate + search_radius + 0.1, 1), key=compute_error)
    return optimize.minimize_scalar(compute_error, bounds=(start - 1, start + 1), options={"xatol": 0.02}).x


def render_disc(x, y, radius, size=(HEIGHT, WIDTH)):
    rows, columns = np.indices(size)
    return np.clip(radius + 0.5 - np.hypot(columns - x, rows - y), 0, 1)


def render_text_masks(size=(HEIGHT, WIDTH), text="Still as a subtitle", scale=1):
    """Return the mask of the glyphs, and the mask of the glyphs with their outline."""
    blank = core.std.BlankClip(width=size[1], height=size[0], format=vs.GRAY8, length=1)
    glyph_mask = read_luma(blank.text.Text(text, alignment=2, scale=scale), 0) > 0.5
    glyph_mask |= np.roll(glyph_mask, 1, 0) | np.roll(glyph_mask, 1, 1)
    outline_mask = np.any([np.roll(glyph_mask, (y, x), (0, 1)) for y in (-1, 0, 1) for x in (-1, 0, 1)], 0)
    return glyph_mask, outline_mask


def compress_images(images):
    """Return `images` after H.264 compression at its default quality."""
    with av.open(file := io.BytesIO(), "w", format="h264") as container:
        stream = container.add_stream("libx264", 24, {"crf": "23"}, width=images[0].shape[1], height=len(images[0]))
        for image in images:
            container.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(quantise_plane(image, core.get_video_format(vs.GRAY8)), "gray")
                )
            )
        container.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue())) as container:
        return [frame.to_ndarray(format="gray") / 255 for frame in container.decode()]
