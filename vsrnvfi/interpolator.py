"""Interpolation of tensors and arrays, without VapourSynth."""

import itertools
import math
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vsrnvfi.engine.device_selection import DeviceNames, select_devices
from vsrnvfi.engine.engine import GPU_BATCH_SIZE, Engine, PendingResult
from vsrnvfi.engine.frames import FrameFormat, validate_size
from vsrnvfi.engine.requests import Request
from vsrnvfi.engine.runtime.devices import WeightsPath
from vsrnvfi.settings import Cuts, Preset, Settings, parse_shutter_angle
from vsrnvfi.timing.rates import Number, parse_factor
from vsrnvfi.timing.timeline import Exposure, build_factor_timeline, compute_exposure

_ENGINE_DTYPES = {
    "uint8": torch.uint8,
    "float16": torch.float16,
    "bfloat16": torch.float32,
    "float32": torch.float32,
    "float64": torch.float32,
}
_INDICES_PER_CLIP = 2**40
"""All clips share one engine, so that its CUDA graphs are reused. Each takes its own range of frame indices."""


class Interpolator:
    """Interpolates RGB frames that are tensors or NumPy arrays, with the same results as `Interpolate`.

        interpolator = rnvfi.Interpolator()
        output = interpolator.interpolate(frames, factor=2)

    Frames are uint8, or float with a nominal range of 0 to 1. The output has the input's type, dtype and device. The
    arguments are those of `Interpolate`.
    """

    def __init__(
        self,
        preset: Preset = "balanced",
        device: DeviceNames = "auto",
        *,
        cuts: Cuts = "hold",
        dedup: bool = False,
        grain: float = 1.0,
        shutter_angle: Number = 0,
        weights: WeightsPath = None,
    ) -> None:
        settings = Settings(preset, cuts, dedup, grain=grain, shutter_angle=parse_shutter_angle(shutter_angle))
        devices = select_devices(device)
        self._engine = Engine(settings, devices, weights)
        self._max_pending_count = 1 if devices[0].type == "cpu" else 2 * GPU_BATCH_SIZE * len(devices)
        self._first_indices = itertools.count(0, _INDICES_PER_CLIP)

    def interpolate[F: (Tensor, NDArray[Any])](self, frames: F, factor: Number = 2) -> F:
        """Return ceil(N × `factor`) frames for `frames` (N, 3, H, W). Output frame n shows position n / `factor`."""
        _validate_frames(frames, "frames", ("N", "3", "H", "W"))
        shape = build_factor_timeline(len(frames), parse_factor(factor)).frame_count, *frames.shape[1:]
        output = frames.new_empty(shape) if isinstance(frames, Tensor) else np.empty(shape, frames.dtype)
        for index, frame in enumerate(self.stream(frames, factor)):
            output[index] = frame
        return output

    def stream[F: (Tensor, NDArray[Any])](self, frames: Iterable[F], factor: Number = 2) -> Iterator[F]:
        """Yield the frames of `interpolate` for an iterable of frames (3, H, W), in bounded memory."""
        if not isinstance(frames, Iterable):
            raise TypeError(f"frames must be an iterable of tensors or arrays, not {type(frames).__name__}")
        return self._generate_frames(_SourceBuffer(frames), parse_factor(factor))

    def _generate_frames(self, source: "_SourceBuffer", factor: Fraction) -> Iterator[Any]:
        settings, first_index = self._engine.settings, next(self._first_indices)
        pending: deque[tuple[PendingResult, dict[int, Tensor]]] = deque()
        timeline = build_factor_timeline(_INDICES_PER_CLIP, factor)
        for output_index in itertools.count():
            position = timeline.get_position(output_index)
            exposure = compute_exposure(timeline, output_index, settings.shutter_angle)
            start, end = map(math.floor, exposure or (position, position))
            source.advance(start - settings.window_radius - bool(exposure), end + settings.window_radius + 2)
            if position >= source.frame_count:
                break
            window = settings.get_source_window(position, source.frame_count, exposure)
            originals = {first_index + n: source.originals[n] for n in window}
            frames = {first_index + n: source.converted[n] for n in window}
            exposure = exposure and Exposure(first_index + exposure.start, first_index + exposure.end)
            request = Request(
                first_index + position, frames, source.frame_format, output_device=source.device, exposure=exposure
            )
            pending.append((self._engine.submit_requests([request])[0], originals))
            if len(pending) >= self._max_pending_count:
                yield source.convert_result(*pending.popleft())
        while pending:
            yield source.convert_result(*pending.popleft())


class _SourceBuffer:
    """Holds a sliding window of validated copies of the caller's frames."""

    def __init__(self, frames: Iterable[Any]) -> None:
        self._frames = iter(frames)
        self._read_count = 0
        self.frame_count = sys.maxsize
        """This is unknown, and so unbounded, until the iterable ends."""
        self.originals: dict[int, Tensor] = {}
        self.converted: dict[int, Tensor] = {}
        """The frames in a dtype that the engine takes."""

    def advance(self, start: int, stop: int) -> None:
        """Read the frames before index `stop`, and release those before `start`."""
        while self._read_count < min(stop, self.frame_count):
            try:
                self._append_frame(next(self._frames))
            except StopIteration:
                self.frame_count = self._read_count
            while len(self.originals) > 1 and (oldest_index := next(iter(self.originals))) < start:
                del self.originals[oldest_index], self.converted[oldest_index]

    def _append_frame(self, frame: Any) -> None:
        index = self._read_count
        dtype_name = _validate_frames(frame, f"frame {index}", ("3", "H", "W"))
        is_array = isinstance(frame, np.ndarray)
        # The caller may reuse its buffer, so the frame is copied.
        tensor = torch.from_numpy(np.array(frame, dtype_name, order="C")) if is_array else frame.detach().clone()
        description = (
            f"{dtype_name} {'array' if is_array else f'tensor on {tensor.device}'} of shape {tuple(frame.shape)}"
        )
        if not index:
            dtype = _ENGINE_DTYPES[dtype_name]
            self.frame_format = FrameFormat("rgb", *frame.shape[1:], 8 * dtype.itemsize, dtype.is_floating_point)  # type: ignore[call-arg]
            self.device, self._is_array, self._description = tensor.device, is_array, description
        elif description != self._description:
            raise ValueError(f"frame {index} is a {description}, but frame 0 is a {self._description}")
        self.originals[index], self.converted[index] = tensor, tensor.to(self.frame_format.dtype).contiguous()
        if tensor.is_cuda:
            torch.cuda.current_stream(tensor.device).synchronize()  # The engine reads it on another stream.
        self._read_count += 1

    def convert_result(self, pending: PendingResult, originals: dict[int, Tensor]) -> Any:
        """Wait for a frame, and return it with the type and dtype of the caller's frames."""
        frame, nearest_index = pending.wait()
        original = originals[nearest_index]
        tensor = frame.to(original.dtype) if isinstance(frame, Tensor) else original.clone()
        return tensor.numpy() if self._is_array else tensor


def _validate_frames(frames: object, name: str, axes: tuple[str, ...]) -> str:
    """Check the type, the dtype and the shape of the argument `name`. Returns the name of its dtype."""
    expected_shape = f"({', '.join(axes)})"
    if not isinstance(frames, Tensor | np.ndarray):
        raise TypeError(f"{name} must be a tensor or an array of shape {expected_shape}, not {type(frames).__name__}")
    shape = tuple(frames.shape)
    if len(shape) != len(axes) or shape[-3] != 3 or 0 in shape:
        advice = (
            "; move the channel axis with movedim or moveaxis" if len(shape) == len(axes) and shape[-1] == 3 else ""
        )
        raise ValueError(f"{name} has shape {shape}, but must have shape {expected_shape} with no empty axis{advice}")
    validate_size(shape[-1], shape[-2], name)
    dtype_name = frames.dtype.name if isinstance(frames, np.ndarray) else str(frames.dtype).removeprefix("torch.")
    if dtype_name not in _ENGINE_DTYPES:
        raise ValueError(f"{name} has dtype {dtype_name}, but must have one of {', '.join(_ENGINE_DTYPES)}")
    return dtype_name
