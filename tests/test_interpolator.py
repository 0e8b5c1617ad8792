"""`Interpolator`, the interface for tensors and arrays."""

import gc
import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch

import vsrnvfi as rnvfi


def make_frames(shifts, seed=0, size=(32, 48)):
    """Return uint8 frames (N, 3, H, W) of a smooth texture, moved left by `shifts`."""
    noise = torch.rand(1, 3, size[0] // 4, size[1] // 2, generator=torch.Generator().manual_seed(seed))
    scene = torch.nn.functional.interpolate(noise * 180 + 40, scale_factor=4, mode="bicubic")[0].clamp(0, 255).byte()
    return torch.stack([scene[..., shift : shift + size[1]] for shift in shifts])


@pytest.fixture(scope="module")
def interpolator():
    return rnvfi.Interpolator(device="cpu")


@pytest.mark.parametrize(
    ("factor", "options", "is_float"),
    [(2, {}, False), (2.5, {"cuts": "blend"}, True), ("2/3", {"preset": "fast"}, False), (2, {"dedup": True}, False)],
)
def test_the_frames_equal_the_plugins(factor, options, is_float):
    import vapoursynth as vs

    from tests.clips import make_clip

    frames = torch.cat([make_frames([0, 2, 5, 5, 9, 12]), make_frames([0, 3, 6], seed=1)]).numpy()
    frames = (frames / 255).astype(np.float32) if is_float else frames
    clip = make_clip([list(frame if is_float else frame / 255) for frame in frames], vs.RGBS if is_float else vs.RGB24)
    expected = [np.stack(list(frame)) for frame in rnvfi.Interpolate(clip, factor, device="cpu", **options).frames()]
    np.testing.assert_array_equal(rnvfi.Interpolator(device="cpu", **options).interpolate(frames, factor), expected)


def test_vapoursynth_is_not_imported():
    script = (
        "import sys, torch, vsrnvfi\n"
        "vsrnvfi.Interpolator(device='cpu').interpolate(torch.rand(2, 3, 8, 8))\n"
        "print('vapoursynth' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize(
    "dtype",
    [
        *(torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64),
        *map(np.dtype, ("uint8", "float16", "float32", "float64")),
    ],
    ids=str,
)
def test_the_output_has_the_inputs_type_and_dtype(interpolator, dtype):
    reference, peak = make_frames([0, 2, 4]).double(), 255 if "uint8" in str(dtype) else 1
    frames = reference[::2] / (255 / peak)
    frames = frames.to(dtype) if isinstance(dtype, torch.dtype) else frames.numpy().astype(dtype)
    output = interpolator.interpolate(frames)
    assert (type(output), output.dtype, tuple(output.shape)) == (type(frames), dtype, (4, 3, 32, 48))
    assert (output[::2] == frames).all() and (output[3] == frames[1]).all()
    assert (torch.as_tensor(output[1]).double() * 255 / peak - reference[1])[..., 4:-4].abs().mean() < 3


def test_strided_and_read_only_input_works(interpolator):
    frames = make_frames([0, 3]).numpy()
    strided = np.ascontiguousarray(frames.transpose(0, 2, 3, 1)[..., ::-1])[..., ::-1].transpose(0, 3, 1, 2)
    strided.flags.writeable = False
    expected = interpolator.interpolate(frames)
    np.testing.assert_array_equal(interpolator.interpolate(strided), expected)
    channels_last = torch.from_numpy(frames).to(memory_format=torch.channels_last)
    np.testing.assert_array_equal(interpolator.interpolate(channels_last), expected)


@pytest.mark.parametrize("convert", [torch.as_tensor, np.asarray])
def test_the_caller_may_reuse_its_buffer_and_overwrite_the_output(interpolator, convert):
    frames, buffer = convert(make_frames([0, 2, 4, 6]) / 255), convert(torch.empty(3, 32, 48))

    def read_into_buffer():
        for frame in frames:
            buffer[:] = frame
            yield buffer

    for actual, expected in zip(interpolator.stream(read_into_buffer()), interpolator.interpolate(frames), strict=True):
        assert (actual == expected).all()
        actual[:] = 0


def test_interleaved_streams_share_no_frames(interpolator):
    clips = [make_frames([0, 2, 4], seed) for seed in (0, 1)]
    outputs = zip(*zip(*map(interpolator.stream, clips), strict=True), strict=True)
    for clip, output in zip(clips, outputs, strict=True):
        assert torch.equal(torch.stack(output), rnvfi.Interpolator(device="cpu").interpolate(clip))


def test_an_endless_stream_is_read_lazily_in_bounded_memory(interpolator):
    frames, read_counter = make_frames([0, 1, 2, 1], size=(12, 20)), itertools.count()
    output = interpolator.stream(frames[next(read_counter) % 4] for _ in itertools.count())
    assert sum(1 for _ in itertools.islice(output, 80)) == 80
    gc.collect()
    live_frames = [item for item in gc.get_objects() if type(item) is torch.Tensor and item.shape == (3, 12, 20)]
    assert len(live_frames) <= 12 and next(read_counter) <= 40 + 4


def test_the_shortest_inputs_work(interpolator):
    assert not list(interpolator.stream([]))
    assert torch.equal(interpolator.interpolate(make_frames([0]), 3), make_frames([0, 0, 0]))


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (torch.zeros(3, 8, 8), r"shape \(3, 8, 8\).*\(N, 3, H, W\)"),
        (np.zeros((2, 8, 8, 3)), r"shape \(2, 8, 8, 3\).*move the channel axis"),
        (torch.zeros(0, 3, 8, 8), r"shape \(0, 3, 8, 8\).*no empty axis"),
        (torch.zeros(2, 3, 8, 8, dtype=torch.int64), "dtype int64.*uint8"),
        (np.zeros((2, 3, 8, 8), np.uint16), "dtype uint16"),
        (torch.zeros(2, 3, 1, 20000), "20000 x 1.*16384"),
        ([np.zeros((3, 8, 8))], "tensor or an array.*not list"),
    ],
)
def test_invalid_frames_are_named(interpolator, frames, message):
    with pytest.raises((ValueError, TypeError), match=f"frames .*{message}"):
        interpolator.interpolate(frames)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (torch.zeros(3, 8, 9), r"\(3, 8, 9\)"),
        (torch.zeros(3, 8, 8).byte(), "uint8"),
        (np.zeros((3, 8, 8), "f"), "array"),
    ],
)
def test_a_frame_that_differs_from_the_first_is_named(interpolator, frame, message):
    with pytest.raises(ValueError, match=f"frame 1 .*{message}.*frame 0 is a float32 tensor"):
        list(interpolator.stream([torch.zeros(3, 8, 8), frame]))


def test_invalid_arguments_are_named_at_once(interpolator):
    with pytest.raises(ValueError, match="factor.*0"):
        interpolator.stream([], 0)
    with pytest.raises(TypeError, match="frames must be an iterable.*int"):
        interpolator.stream(3)
    with pytest.raises(ValueError, match="preset.*'slow'"):
        rnvfi.Interpolator("slow")


@pytest.mark.gpu
@pytest.mark.parametrize("is_float", [False, True])
@pytest.mark.parametrize(("device", "input_device"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_tensors_stay_on_their_device_and_match_the_cpu(interpolator, device, input_device, is_float):
    frames = make_frames(range(0, 60, 3), size=(96, 128))
    frames = frames / 255 if is_float else frames
    output = rnvfi.Interpolator(device=device).interpolate(frames.to(input_device), 3)
    assert (output.device.type, output.dtype) == (input_device, frames.dtype)
    error = (output.cpu().float() - interpolator.interpolate(frames, 3)).abs() * (255 if is_float else 1)
    assert error.mean() < 0.2 and error.quantile(0.99) <= 1
