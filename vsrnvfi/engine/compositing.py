"""The last stage: renders planned frames at full size, in the clip's own format, and starts their download."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vsrnvfi.engine.frames import FrameFormat
from vsrnvfi.engine.model_runner import ModelRunner
from vsrnvfi.engine.plane_rendering import render_groups
from vsrnvfi.engine.planning import Plan, Window
from vsrnvfi.engine.requests import Request
from vsrnvfi.engine.runtime.stage import Runtime, Stage, StageInput
from vsrnvfi.engine.runtime.transfers import FrameCache, PendingFrame, download_frames
from vsrnvfi.engine.visualisation import draw_view
from vsrnvfi.model.motion_blur import BlurGuide, apply_motion_blur
from vsrnvfi.model.network import Network
from vsrnvfi.ops.warp import resize_tensor
from vsrnvfi.settings import Settings

_MAX_BATCH_SIZE = 4
_MAX_BATCH_AREA = 4 * 1920 * 1080
"""This stage sets the peak memory, and its kernels are large enough to fill a GPU with a small batch."""


class FrameKey(NamedTuple):
    """Everything that determines a rendered frame."""

    window: Window
    t: float
    has_motion: bool
    mask_indices: tuple[int, ...]
    """The index of the user's static mask, or nothing."""
    sweep: tuple[float, float] = (0.0, 0.0)


class Compositor:
    def __init__(
        self,
        network: Network,
        settings: Settings,
        frame_format: FrameFormat,
        sources: FrameCache,
        runners: Sequence[ModelRunner],
        runtime: Runtime,
    ) -> None:
        self._network, self._settings, self._format = network, settings, frame_format
        self._sources, self._runners = sources, runners
        size = frame_format.height, frame_format.width
        batch_size = min(runtime.batch_size, _MAX_BATCH_SIZE, max(1, _MAX_BATCH_AREA // (size[0] * size[1])))
        runtime = runtime._replace(batch_size=1 << batch_size.bit_length() - 1)
        self.masks = FrameCache(FrameFormat("gray", *size), runtime.batch_size, runtime.device)
        self._output_format = FrameFormat("rgb", *size) if settings.view else frame_format

        def build_stage(function: Any, inputs: list[StageInput[FrameKey]]) -> Stage[FrameKey, Tensor]:
            return Stage(runtime, function, inputs, lambda key: (key.t, *key.window.gaps[:2], *key.sweep))

        blend_inputs = [StageInput[FrameKey](sources, attrgetter("window.inner_pair"))]
        if settings.view:
            self._motion_stage = build_stage(self._draw_view, runners[0].list_synthesis_inputs())
        else:
            inputs = [item for runner in runners for item in runner.list_synthesis_inputs()]
            inputs.append(StageInput(sources, attrgetter("window.frame_indices")))
            inputs.append(StageInput(self.masks, attrgetter("mask_indices")))
            self._motion_stage = build_stage(_chain(self._interpolate_frames, frame_format.quantise_groups), inputs)
            self._layer_stages = {
                True: build_stage(_chain(self._interpolate_frames, _pack_groups), inputs),
                False: build_stage(_chain(self._blend_frames, _pack_groups), blend_inputs),
            }
        self._blend_stage = build_stage(_chain(self._blend_frames, frame_format.quantise_groups), blend_inputs)

    @property
    def max_batch_size(self) -> int:
        return self._motion_stage.max_batch_size

    def get_frame_key(self, plan: Plan, request: Request) -> FrameKey | None:
        """Return the key of the frame to render for `plan`, or None if there is nothing to render."""
        if plan.window is None or (self._settings.view and not plan.has_motion):
            return None
        return _build_key(plan, request)

    def render_frames(
        self, keys: Sequence[FrameKey | None], output_device: torch.device | None
    ) -> dict[FrameKey, PendingFrame]:
        """Queue the rendering of the frames, and their copy to `output_device` or the host."""
        unique_keys, frames = [key for key in dict.fromkeys(keys) if key], dict[FrameKey, PendingFrame]()
        motion_keys = [key for key in unique_keys if key.has_motion]
        # The earlier stages take larger batches than this one, so they run first, on all windows together.
        for runner in self._runners[: 1 if self._settings.view else None]:
            for windows in batched(dict.fromkeys(key.window for key in motion_keys), runner.trajectories.capacity):
                runner.trajectories.get_slots(windows)
        blend_keys = [key for key in unique_keys if not key.has_motion]
        for stage, stage_keys in ((self._motion_stage, motion_keys), (self._blend_stage, blend_keys)):
            for batch, packed in stage.run_batches(stage_keys):
                copy = download_frames(packed[: len(batch)], output_device)
                frames |= {key: PendingFrame(copy, row, self._output_format) for row, key in enumerate(batch)}
        return frames

    def render_layers(self, layers: Sequence[tuple[Plan, Request]]) -> Iterator[list[Tensor]]:
        """Yield the fp32 groups (1, C, H, W) of each plan in turn, with its motion blur. They stay on the device."""
        for has_motion, keys in groupby((_build_key(*layer) for layer in layers), attrgetter("has_motion")):
            for batch, packed in self._layer_stages[has_motion].run_batches(list(keys)):
                yield from map(self._format.split_groups, packed[: len(batch)].clone().split(1))

    def _interpolate_frames(self, *arguments: Any) -> list[Tensor]:
        *pass_inputs, source_rows, mask_rows, scalars = arguments
        t = scalars[:, 0]
        syntheses = [
            runner.synthesise_frame(estimates, contexts, t)
            for runner, (estimates, contexts) in zip(self._runners, batched(pass_inputs, 2), strict=True)
        ]
        sources = list(map(self._sources.split_groups, source_rows))
        # Limited-range black and white count in full too, since masks seldom say which range they have.
        mask = ((self.masks.split_groups(mask_rows[0])[0].float() - 16) / 219).clamp(0, 1) if mask_rows else None
        groups = render_groups(
            self._network, self._format, sources, syntheses, t, scalars[:, 1:3], mask, float(self._settings.grain)
        )
        if not self._settings.shutter_angle:
            return groups
        guide = BlurGuide(sources, self._format.nominal_peak, mask, self._format.has_alpha)
        return apply_motion_blur(groups, syntheses[0], guide, t, scalars[:, 3:5])

    def _blend_frames(self, source_rows: list[Tensor], scalars: Tensor) -> list[Tensor]:
        first, second = map(self._sources.split_groups, source_rows)
        t = scalars[:, 0, None, None, None]
        return [a.float().lerp(b.float(), t) for a, b in zip(first, second, strict=True)]

    def _draw_view(self, estimates: list[Any], contexts: list[Any], scalars: Tensor) -> Tensor:
        assert self._settings.view
        synthesis = self._runners[0].synthesise_frame(estimates, contexts, scalars[:, 0])
        image = draw_view(self._settings.view, estimates[0], synthesis)
        return self._output_format.quantise_groups(
            [resize_tensor(image, (self._format.height, self._format.width)) * 255]
        )


def _build_key(plan: Plan, request: Request) -> FrameKey:
    """Return the key for `plan`. That of a copy blends a frame with itself."""
    mask_indices = (request.static_mask.frame_index,) if request.static_mask else ()
    window = plan.window or Window(((plan.nearest_index,) * 2,) * 5)
    return FrameKey(window, plan.t, plan.has_motion and plan.window is not None, mask_indices, plan.sweep)


def _chain(render: Callable[..., list[Tensor]], pack: Callable[[list[Tensor]], Tensor]) -> Callable[..., Tensor]:
    return lambda *arguments: pack(render(*arguments))


def _pack_groups(groups: list[Tensor]) -> Tensor:
    return torch.cat([group.flatten(1) for group in groups], 1)
