"""The engine's interface: any number of threads submit requests, and each device renders them in batches."""

import gc
import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import lru_cache, partial
from typing import NamedTuple

import torch

from vsrnvfi.engine.frames import FrameFormat, replace_non_finite
from vsrnvfi.engine.planning import is_last_of_shot
from vsrnvfi.engine.renderer import RenderedFrame, Renderer
from vsrnvfi.engine.requests import Request, Result
from vsrnvfi.engine.runtime.devices import WeightsPath, get_device_executor, get_network, select_convolution_dtype
from vsrnvfi.model.network import Network
from vsrnvfi.settings import Settings

GPU_BATCH_SIZE = 8
_INTERVALS_PER_DEVICE = 8
"""Consecutive intervals that go to one device. Each change of device repeats the work on the frames in between."""
_CACHED_FORMAT_COUNT = 2
_MAX_BATCHES_IN_FLIGHT = 2


class PendingResult(NamedTuple):
    request: Request
    future: Future[RenderedFrame] | None
    """None for a copy of the request's only frame."""

    def wait(self) -> Result:
        """Block until the frame is rendered and downloaded."""
        request = self.request
        pending, nearest_index = self.future.result() if self.future else (None, next(iter(request.frames)))
        if pending:
            is_tensor = request.output_device is not None
            return Result(pending.wait_for_tensor() if is_tensor else pending.wait_for_host_frame(), nearest_index)
        if request.frame_format.is_float and request.position != nearest_index:
            # A copy that stands in for a new frame has to be finite too.
            return Result(replace_non_finite(request.frames[nearest_index]), nearest_index)
        return Result(None, nearest_index)


class _DeviceQueue:
    def __init__(self, network: Network, settings: Settings, device: torch.device, batch_size: int) -> None:
        self._settings, self._device, self._batch_size = settings, device, batch_size
        self._get_renderer = lru_cache(_CACHED_FORMAT_COUNT)(partial(Renderer, network, settings, device))
        self._executor = get_device_executor(device)
        self._lock = threading.Lock()
        self._queue: list[tuple[Request, Future[RenderedFrame]]] = []
        self._batch_events: deque[torch.cuda.Event] = deque(maxlen=_MAX_BATCHES_IN_FLIGHT)

    def get_renderer(self, frame_format: FrameFormat) -> Renderer:
        with self._lock:
            return self._get_renderer(frame_format, self._batch_size)

    def submit_requests(self, entries: Sequence[tuple[Request, Future[RenderedFrame]]]) -> None:
        for request, future in entries:
            if self._device.type == "cuda" and request.output_device is None:
                future.add_done_callback(self.get_renderer(request.frame_format).prefetch_frame(request))
        with self._lock:
            self._queue += entries
        for _ in entries:
            self._executor.submit(self._serve_batch)

    def detect_scene_change(self, request: Request) -> bool:
        # The frames before this one have usually measured its pair already, and then the device is not involved.
        try:
            return is_last_of_shot(request, self._settings, self.get_renderer(request.frame_format).known_metrics)
        except KeyError:
            function = partial(Renderer.detect_scene_change, request=request)
        return self._executor.submit(self._call_renderer, request.frame_format, function).result()

    def _serve_batch(self) -> None:
        """Render the earliest waiting requests, which keeps the caches' working set small."""
        if not self._queue:
            return
        # Requests accumulate meanwhile, so a busy GPU gets full batches and not many small ones.
        while len(self._queue) < self._batch_size and len(self._batch_events) >= _MAX_BATCHES_IN_FLIGHT:
            self._batch_events.popleft().synchronize()
        with self._lock:
            self._queue.sort(key=lambda entry: entry[0].position)
            first, batch = self._queue[0][0], list[tuple[Request, Future[RenderedFrame]]]()
            while self._queue and len(batch) < self._batch_size and first.can_batch_with(self._queue[0][0]):
                batch.append(self._queue.pop(0))
        function = partial(Renderer.render_requests, requests=[request for request, _ in batch])
        try:
            frames = self._call_renderer(first.frame_format, function)
        except BaseException as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            if self._device.type == "cuda":
                self._batch_events.append(torch.cuda.current_stream(self._device).record_event())
            for (_, future), frame in zip(batch, frames, strict=True):
                future.set_result(frame)

    @torch.inference_mode()
    def _call_renderer[R](self, frame_format: FrameFormat, function: Callable[[Renderer], R]) -> R:
        """Call `function`, halving the batch size for as long as the device runs out of memory."""
        while True:
            try:
                return function(self.get_renderer(frame_format))
            except torch.OutOfMemoryError as error:
                if self._batch_size == 1:
                    advice = 'Close other programs that use it, or pass preset="fast" or device="cpu"'
                    raise MemoryError(f"{self._device} is out of memory. {advice}") from error
            # This is outside the handler, whose traceback holds the tensors that are to be freed.
            self._batch_size //= 2
            self._get_renderer.cache_clear()
            gc.collect()


class Engine:
    """Interpolates one clip.

    `batch_size` defaults to 1 on a CPU, where more gains nothing and changes rounding. `is_reference` keeps the
    convolutions in fp32, for comparisons between devices.
    """

    def __init__(
        self,
        settings: Settings,
        devices: Sequence[torch.device],
        weights: WeightsPath = None,
        batch_size: int | None = None,
        is_reference: bool = False,
    ) -> None:
        self.settings = settings
        batch_sizes = [batch_size or (GPU_BATCH_SIZE if device.type == "cuda" else 1) for device in devices]
        self.batch_size = min(batch_sizes)
        """The number of requests that every device can render at once."""
        self._queues = [
            _DeviceQueue(
                get_network(device, weights, torch.float32 if is_reference else select_convolution_dtype(device)),
                settings,
                device,
                device_batch_size,
            )
            for device, device_batch_size in zip(devices, batch_sizes, strict=True)
        ]

    def submit_requests(self, requests: Sequence[Request]) -> list[PendingResult]:
        """Queue `requests` and return at once. Any number of threads may call this."""
        results = [PendingResult(request, Future() if len(request.frames) > 1 else None) for request in requests]
        for queue in self._queues:
            queue.submit_requests(
                [(item, future) for item, future in results if future and self._get_queue(item) is queue]
            )
        return results

    def detect_scene_change(self, request: Request) -> bool:
        """Return whether a scene change lies in the interval of the position, which must be between two frames.

        The request has the frames of `Settings.get_scene_change_window`. This blocks until they are measured.
        """
        return self._get_queue(request).detect_scene_change(request)

    def _get_queue(self, request: Request) -> _DeviceQueue:
        return self._queues[math.floor(request.position) // _INTERVALS_PER_DEVICE % len(self._queues)]

    def get_renderers(self, frame_format: FrameFormat) -> list[Renderer]:
        """Return each device's renderer, for its statistics."""
        return [queue.get_renderer(frame_format) for queue in self._queues]
