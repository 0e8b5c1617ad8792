"""Kinds of motion that replace the default motion in some synthetic scenes."""

import math

import torch
from torch import Tensor

from vsrnvfi.ops.constants import get_constant
from vsrnvfi.training.data.random_table import RandomTable
from vsrnvfi.training.data.synthetic.layers import LayerMotion

VARIATION_RANDOM_COUNT = 16


class MotionVariations:
    """Slow motion, rigid pans, animation on twos and camera jitter, from a table (B, VARIATION_RANDOM_COUNT)."""

    def __init__(self, table: Tensor, size: int) -> None:
        randoms = RandomTable(table)
        self._is_slow, self._slow_speed = randoms.sample_bernoulli(0.25), randoms.sample_log_uniform(0.2, 3)

        self._is_pan = randoms.sample_bernoulli(0.12)
        pan_speed = (randoms.sample_uniform() ** 1.5 * (0.25 * size)).lerp(self._slow_speed * 0.6, self._is_slow)
        # Half of the pans follow an axis, so that straight edges run along the motion.
        angle = randoms.sample_uniform(0, 4)
        angle = angle.lerp(angle.floor(), randoms.sample_bernoulli(0.5)) * (math.pi / 2)
        self._pan_velocity = torch.stack([angle.cos(), angle.sin()]) * pan_speed

        self._foreground_on_twos = randoms.sample_bernoulli(0.15)
        self._background_on_twos = self._foreground_on_twos * randoms.sample_bernoulli(0.3).maximum(self._is_pan)
        self._is_held = randoms.sample_bernoulli(0.25)

        amplitude = randoms.sample_bernoulli(0.3) * randoms.sample_log_uniform(0.3, 2)
        offsets = torch.stack([randoms.sample_uniform(-1, 1) for _ in range(4)])
        self._camera_jitter = offsets.unflatten(0, (2, 2)) * amplitude

    def select_scene_speed(self, default_speed: Tensor) -> Tensor:
        """Return `default_speed` (B, 1, 1, 1), or a speed of a few pixels per interval at most for slow scenes."""
        return default_speed.lerp(self._slow_speed, self._is_slow)

    def modify_motion(self, motion: LayerMotion, is_background: bool) -> None:
        """Apply the variations to a layer's `motion` in place, after all layers of the scene have been created."""
        on_twos = self._background_on_twos if is_background else self._foreground_on_twos
        # A path's coefficients are velocity, acceleration, frequency, phase and amplitude.
        is_nonlinear_term = get_constant((0, 1, 0, 0, 1), on_twos).view(5, 1, 1, 1, 1)
        is_motion_term = get_constant((1, 1, 0, 0, 1), on_twos).view(5, 1, 1, 1, 1)
        path_gain = (1 - is_nonlinear_term * on_twos) * (1 - is_motion_term * self._is_pan)
        motion.translation_paths, motion.shape = motion.translation_paths * path_gain, motion.shape * path_gain
        motion.translation_paths[2:, 0] += self._pan_velocity * self._is_pan

        flags = torch.stack([torch.ones_like(on_twos), on_twos, self._is_held])
        motion.motion_flags = motion.motion_flags.lerp(flags, self._foreground_on_twos.maximum(self._is_pan))
        motion.camera_jitter = self._camera_jitter
