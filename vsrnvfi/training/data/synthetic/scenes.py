"""Synthetic scenes with known motion: textured layers that each move along their own trajectory.

Everything is batched tensor arithmetic, so scenes are rendered on the training device.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.training.data.random_table import RandomTable
from vsrnvfi.training.data.synthetic.layers import (
    LayerMotion,
    LayerShape,
    LayerTexture,
    LayerType,
    Points,
    SceneParameters,
    sample_path,
)
from vsrnvfi.training.data.synthetic.variations import MotionVariations

LAYER_COUNT = 5
SCENE_RANDOM_COUNT = 480
"""The number of random numbers that define a scene."""
_BODY_INDEX = 1


class _Layer(NamedTuple):
    motion: LayerMotion
    layer_shape: LayerShape | None
    """The background has no shape, and covers the frame."""
    layer_texture: LayerTexture
    has_body_texture: Tensor
    """This is 1 for a limb that uses the body's texture."""


class Scenes:
    """A batch of scenes, `size` pixels square, from a table (B, SCENE_RANDOM_COUNT) of uniform random numbers."""

    def __init__(self, table: Tensor, size: int, variations: MotionVariations | None = None) -> None:
        randoms = RandomTable(table)
        scene_speed = (randoms.sample_uniform() ** 1.15 * 0.24 + 0.004) * size
        if variations:
            scene_speed = variations.select_scene_speed(scene_speed)
        oscillates = randoms.sample_bernoulli(0.55)
        max_speed, is_articulated = (
            scene_speed * randoms.sample_uniform() * (1 - randoms.sample_bernoulli(0.2)),
            randoms.sample_bernoulli(0.4),
        )
        parameters = SceneParameters(
            size, scene_speed, oscillates, torch.stack([sample_path(randoms, max_speed, oscillates) for _ in "xy"])
        )
        self.size, self.layers = size, list[_Layer]()
        for depth in range(LAYER_COUNT):
            is_limb = is_articulated * randoms.sample_bernoulli(0.8 if depth > _BODY_INDEX else 0)
            layer_type = LayerType(
                depth == 0, randoms.sample_bernoulli(0.35 if depth >= LAYER_COUNT - 2 else 0) * (1 - is_limb), is_limb
            )
            motion = LayerMotion(
                randoms, parameters, layer_type, self.layers[_BODY_INDEX].motion if depth > _BODY_INDEX else None
            )
            layer_shape = None if layer_type.is_background else LayerShape(randoms, size, layer_type, motion.max_speed)
            self.layers.append(
                _Layer(
                    motion,
                    layer_shape,
                    LayerTexture(randoms, size, layer_type),
                    is_limb * randoms.sample_bernoulli(0.6),
                )
            )
        if variations:
            for depth, layer in enumerate(self.layers):
                variations.modify_motion(layer.motion, is_background=depth == 0)

    def _make_grid(self, step: int, like: Tensor) -> Points:
        coordinates = torch.arange(0, self.size, step, device=like.device) + (step - self.size) / 2
        return coordinates, coordinates[:, None]

    def render_frames(self, textures: Tensor, times: Tensor) -> Tensor:
        """Return frames (B, T, 3, size, size) at `times` (B, T), from `textures` (B, LAYER_COUNT, 3, P, P)."""
        frames, times = textures.new_zeros(()), times[..., None, None]
        images = [
            layer.layer_texture.prepare_image(textures[:, n], textures[:, n - 1]) for n, layer in enumerate(self.layers)
        ]
        for (motion, layer_shape, layer_texture, has_body_texture), image in zip(self.layers, images, strict=True):
            points = motion.map_to_layer(self._make_grid(1, times), times)
            colour = layer_texture.sample_colours(image.lerp(images[_BODY_INDEX], has_body_texture), points, times)
            frames = frames.lerp(colour, layer_shape.compute_opacity(points)[:, None]) if layer_shape else colour
        return frames.transpose(1, 2)

    def compute_flows(self, step: int, starts: Tensor, ends: Tensor) -> Tensor:
        """Return the flows (2B, 2, size / step, size / step) from the times `starts` to `ends`, both (B, 2).

        The unit is one pixel of that grid. `starts` may be (B, 1), if both flows start at the same time.
        """
        flow, starts, ends = starts.new_zeros(()), starts[..., None, None], ends[..., None, None]
        x, y = self._make_grid(step, ends)
        for motion, layer_shape, *_ in self.layers:
            points = motion.map_to_layer((x, y), starts)
            to_x, to_y = motion.map_to_frame(points, ends)
            layer_flow = torch.stack([to_x - x, to_y - y], 2)
            flow = (
                layer_flow.where(layer_shape.compute_opacity(points)[:, :, None] > 0.5, flow)
                if layer_shape
                else layer_flow
            )
        return flow.transpose(0, 1).flatten(0, 1) / step
