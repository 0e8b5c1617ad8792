"""One layer of a synthetic scene: its motion, its shape and its texture.

Points are x and y tensors that broadcast to (B, T, H, W), in pixels. Frame coordinates have their origin at the
frame's centre, and each layer has its own coordinate system.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.filters import apply_high_pass, downsample_by_two
from vsrnvfi.training.data.random_table import RandomTable

Points = tuple[Tensor, Tensor]


def sample_path(
    randoms: RandomTable, max_speed: Tensor, oscillates: Tensor, max_acceleration: Tensor | float = 0.45
) -> Tensor:
    """Return the five coefficients (5, B, 1, 1, 1) of a coordinate over time: a parabola and an optional sinusoid.

    The sinusoid models limbs and hand-held cameras.
    """
    speed, acceleration = (
        randoms.sample_uniform(-1, 1) * max_speed,
        randoms.sample_signed() * max_acceleration * max_speed * (1 - 0.7 * oscillates),
    )
    frequency, phase = randoms.sample_uniform(0.6, 2.0), randoms.sample_uniform(0, 2 * math.pi)
    return torch.stack(
        [speed, acceleration, frequency, phase, randoms.sample_signed(0.7) * max_speed * oscillates / frequency]
    )


def _evaluate_paths(paths: Tensor, time: Tensor) -> Tensor:
    """Return the values (K, B, T, 1, 1) of `paths` (K, 5, B, 1, 1, 1) at `time` (B, T, 1, 1)."""
    (speed, acceleration, frequency, phase, amplitude), time = paths.unbind(1), time - 0.5
    return (speed.addcmul(acceleration, time) * time).addcmul(amplitude, phase.addcmul(frequency, time).sin())


class SceneParameters(NamedTuple):
    """The parameters that all layers of a scene have in common."""

    size: int
    scene_speed: Tensor
    """The typical maximum speed, in pixels per frame interval."""
    oscillates: Tensor
    camera: Tensor
    """The camera's paths along x and y."""


class LayerType(NamedTuple):
    """The type of a layer. Each tensor is 0 or 1 for each scene."""

    is_background: bool
    is_small_fast_object: Tensor
    """The layer is small, like a ball or a hand, and moves several times its width per frame."""
    is_limb: Tensor
    """The layer rotates about one end, which is attached to the body layer."""


class _Pose(NamedTuple):
    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    zooms: Tensor
    shear: Tensor
    wave_amplitudes: Tensor


class LayerMotion:
    """An invertible map from the frame to the layer: translation, rotation, zoom, shear and a sinusoidal warp."""

    def __init__(
        self, randoms: RandomTable, parameters: SceneParameters, layer_type: LayerType, body: "LayerMotion | None"
    ) -> None:
        (size, scene_speed, oscillates, camera), (is_background, is_small_fast_object, is_limb) = parameters, layer_type
        # A subject that the camera tracks does not have the camera's motion.
        is_tracked = randoms.sample_bernoulli(0 if is_background else 0.3) * (1 - is_small_fast_object)
        max_speed = scene_speed * randoms.sample_uniform(0, 0.1 if is_background else 1.3) * (1 - 0.7 * is_tracked)
        self.max_speed = max_speed.lerp(randoms.sample_uniform(0.1, 0.4) * size, is_small_fast_object)
        translation = [
            sample_path(
                randoms, self.max_speed, oscillates * (1 - is_small_fast_object), 0.45 - 0.25 * is_small_fast_object
            )
            for _ in "xy"
        ]
        self.translation_paths = torch.cat([torch.stack(translation), camera])
        self.translation_paths[2:, :2] *= 1 - is_tracked
        self.centre = (
            torch.stack([randoms.sample_uniform(-0.5, 0.5) for _ in "xy"])
            * size
            * (0.2 if is_background else 1 - 0.4 * is_small_fast_object)
        )
        self.motion_flags = torch.stack(
            [1 - randoms.sample_bernoulli(0.06), randoms.sample_bernoulli(0.04), randoms.sample_bernoulli(0.5)]
        )
        if body:
            self.translation_paths, self.motion_flags = (
                self.translation_paths.lerp(body.translation_paths, is_limb),
                self.motion_flags.lerp(body.motion_flags, is_limb),
            )
            self.centre = self.centre.lerp(body.centre + self.centre * 0.25, is_limb)

        deformation_rate = scene_speed / size * randoms.sample_uniform() * (0.4 if is_background else 2.0)
        self.initial_angle = randoms.sample_uniform(0, 2 * math.pi) * (
            1 - randoms.sample_bernoulli(0.35) * (1 - is_limb)
        )
        rotation = sample_path(
            randoms,
            (deformation_rate * 1.2).lerp(randoms.sample_log_uniform(0.06, 0.7), is_limb),
            oscillates.maximum(is_limb),
        )
        # A ground plane shears as the camera translates, and a body narrows as it rotates in depth.
        zoom, anisotropy, shear = (
            deformation_rate * 0.6,
            deformation_rate * randoms.sample_bernoulli(0.5) * 0.8,
            scene_speed / size * randoms.sample_bernoulli(0.3) * 0.6,
        )
        wave_amplitude = deformation_rate * size * 0.1
        self.shape = torch.stack(
            [
                rotation,
                *(
                    sample_path(randoms, each, oscillates)
                    for each in (zoom, anisotropy, shear, wave_amplitude, wave_amplitude)
                ),
            ]
        )
        self.camera_jitter: Tensor | None = None
        """The offsets (2, 2, B, 1, 1, 1) of the previous and the next outer frame along x and y, in pixels."""
        self.waves = [(randoms.sample_log_uniform(3, 12) / size, randoms.sample_uniform(0, 7)) for _ in "xy"]

    def _compute_pose(self, time: Tensor) -> _Pose:
        is_moving, on_twos, is_held = self.motion_flags
        centre = self.centre
        if self.camera_jitter is not None:
            centre = centre.addcmul(self.camera_jitter[0], (time < 0).float())
            centre = centre.addcmul(self.camera_jitter[1], (time > 1).float())
        # Animation on twos moves in the interval and not around it, or the other way round. It must not overshoot.
        time = time.lerp(time.clamp(0, 1).lerp(time - time.clamp(0, 1), is_held), on_twos)
        translation_paths, shape = (
            _evaluate_paths(self.translation_paths, time) * is_moving,
            _evaluate_paths(self.shape, time) * is_moving,
        )
        x, y = centre + translation_paths[:2] + translation_paths[2:]
        angle, zooms = self.initial_angle + shape[0], shape[1:3].cumsum(0).exp()
        return _Pose(x, y, angle.cos(), angle.sin(), zooms, shape[3], shape[4:])

    def evaluate_wave(self, axis: int, along: Tensor) -> Tensor:
        frequency, phase = self.waves[axis]
        return phase.addcmul(along, frequency).sin()

    def map_to_layer(self, points: Points, time: Tensor) -> Points:
        x, y, cos, sin, zooms, shear, wave_amplitudes = self._compute_pose(time)
        x, y = points[0] - x, points[1] - y
        u = x * (cos / zooms[0]) + y * (sin / zooms[0])
        v = y * (cos / zooms[1]) - x * (sin / zooms[1])
        # The deformations are shears, because those have exact inverses.
        u = u.addcmul(v, shear).addcmul(self.evaluate_wave(0, v), wave_amplitudes[0])
        return u, v.addcmul(self.evaluate_wave(1, u), wave_amplitudes[1])

    def map_to_frame(self, points: Points, time: Tensor) -> Points:
        x, y, cos, sin, zooms, shear, wave_amplitudes = self._compute_pose(time)
        u, v = points
        v = v - self.evaluate_wave(1, u) * wave_amplitudes[1]
        u, v = (u - v * shear - self.evaluate_wave(0, v) * wave_amplitudes[0]) * zooms[0], v * zooms[1]
        return x + u * cos - v * sin, y + u * sin + v * cos


class LayerShape:
    """A layer's alpha mask: a blob, a bar, periodic bars as in a fence, or a perforated shape as in foliage."""

    def __init__(self, randoms: RandomTable, size: int, layer_type: LayerType, speed: Tensor) -> None:
        _, is_small_fast_object, is_limb = layer_type
        is_regular, object_size = 1 - is_small_fast_object - is_limb, randoms.sample_log_uniform(0.025, 0.09)
        self.length = size * (
            is_regular * randoms.sample_log_uniform(0.05, 0.6)
            + is_small_fast_object * object_size * randoms.sample_log_uniform(1, 1.8)
            + is_limb * randoms.sample_log_uniform(0.06, 0.25)
        )
        width = size * (
            is_regular * randoms.sample_log_uniform(0.012, 0.35)
            + is_small_fast_object * object_size
            + is_limb * randoms.sample_log_uniform(0.01, 0.06)
        )
        self.pivot = is_limb * 0.8
        is_perforated = randoms.sample_bernoulli(0.15) * is_regular
        self.lobes = [
            (
                randoms.sample_uniform(0, 0.25) + is_perforated * 0.4,
                *(randoms.sample_signed(6) * (1 + 3 * is_perforated) for _ in "uv"),
                randoms.sample_uniform(0, 7),
            )
            for _ in range(2)
        ]
        self.is_periodic, self.period = (
            randoms.sample_bernoulli(0.12) * is_regular,
            randoms.sample_log_uniform(0.08, 0.4) * size,
        )
        self.width = width.lerp(width.minimum(self.period * 0.2), self.is_periodic)
        # Fast layers have motion blur at their edges.
        softness = randoms.sample_log_uniform(0.8, 2.0) + speed * randoms.sample_uniform() ** 3 * (
            0.3 - 0.2 * is_small_fast_object
        )
        self.steepness = self.width.minimum(self.length) / softness / (1 + 2 * is_perforated)
        # Smoke, spray and shadows are translucent.
        self.max_opacity = randoms.sample_bernoulli(0.78).maximum(is_limb) * (
            1 - randoms.sample_bernoulli(0.05) * randoms.sample_uniform(0.2, 0.8)
        )

    def compute_opacity(self, points: Points) -> Tensor:
        u, v = points
        v = v.addcmul((v / self.period).round(), -self.period * self.is_periodic) / self.width
        u = (-self.pivot).addcdiv(u, self.length * (1 + 2 * self.is_periodic))
        depth = 1 - u.hypot(v)
        for height, frequency_u, frequency_v, phase in self.lobes:
            depth = depth.addcmul(phase.addcmul(u, frequency_u).addcmul(v, frequency_v).sin(), height)
        return (depth * self.steepness + 0.5).clamp(0, 1) * self.max_opacity


class LayerTexture:
    """A layer's colours: a crop of footage, with optional fine detail, periodic stripes and changing shading."""

    def __init__(self, randoms: RandomTable, size: int, layer_type: LayerType) -> None:
        self.magnification = randoms.sample_log_uniform(0.75, 1.7)
        self.contrast = randoms.sample_log_uniform(0.5, 2.0) * (
            1 - randoms.sample_bernoulli(0.07 if layer_type.is_background else 0.12)
        )
        self.tint = torch.cat(
            [randoms.sample_uniform(-0.3, 0.3), randoms.sample_signed(0.1), randoms.sample_signed(0.1)], 1
        )
        self.grain = randoms.sample_bernoulli(0.45) * randoms.sample_log_uniform(0.5, 3)
        self.stripes, self.pitch = (
            randoms.sample_bernoulli(0.1) * randoms.sample_uniform(0.03, 0.2),
            2 * math.pi / randoms.sample_log_uniform(6, 40),
        )
        self.shading, self.ripple = (
            randoms.sample_bernoulli(0.3) * randoms.sample_signed(0.1),
            randoms.sample_log_uniform(3, 40) / size,
        )

    def prepare_image(self, texture: Tensor, other: Tensor) -> Tensor:
        """Return the layer's image (B, 3, P, P). `other` adds detail as fine as grass, which most footage lacks."""
        mean = texture.mean((2, 3), keepdim=True)
        texture = (texture - mean) * self.contrast + mean + self.tint
        texture[:, :1] += (
            apply_high_pass(downsample_by_two(other[:, :1]), 2).repeat(1, 1, 2, 2).clamp(-0.1, 0.1) * self.grain
        )
        return texture.clamp(-0.5, 1)

    def sample_colours(self, image: Tensor, points: Points, time: Tensor) -> Tensor:
        """Return the colours (B, 3, T, H, W) of `image` at `points`, which are in the layer's coordinates."""
        grid = torch.stack(points, -1).flatten(1, 2) * (2 / image.shape[-1] / self.magnification)
        # Bilinear samples are sharp or soft by their phase, which would hide what sub-pixel precision is worth.
        colour = F.grid_sample(image, grid, "bicubic", "reflection", align_corners=False)
        colour = colour.unflatten(2, points[0].shape[1:3])
        colour[:, 0].addcmul_((points[0] * self.pitch).sin(), self.stripes)
        colour[:, 0].addcmul_((points[1] * self.ripple).cos(), self.shading * (time - 0.5))
        return colour
