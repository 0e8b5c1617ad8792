"""Estimates the position of a shaking camera between two frames from its rolling shutter.

Most sensors read their rows one after another, so each frame is sheared by the camera's velocity at that time.
Positions alone cannot resolve a shake that is nearly as fast as the frame rate; positions and velocities can.

The camera's path is modelled as a Gaussian process. The read-out time and the shake's bandwidth and amplitude are
unknown, so the predictions of a grid of hypotheses are averaged, weighted by their likelihood.
"""

import math
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from vsrnvfi.ops.constants import cache_tensors, get_constant

SAMPLE_TIMES = 0.25, 0.5, 0.75
"""The times in the interval at which the path is predicted."""
_FRAME_TIMES = -1, 0, 1, 2

_READOUT_TIMES = 0, 0, 0, *(sign * time for sign in (1, -1) for time in (0.16, 0.21, 0.28, 0.37, 0.5, 0.67, 0.9))
"""In intervals. 0 is a global shutter or a rendering; a negative time is a flipped or reversed clip."""
_BANDWIDTHS = 0.5, 0.9, 1.4, 2.0, 2.6
"""In radians per frame."""
_ROLL_OFF_ORDERS = 4, 8
"""The slope of the power spectrum beyond the bandwidth: shallow for a hand, and steep for an animated camera."""
_AMPLITUDES = 1, 2.5, 6, 15, 40, 100
"""The standard deviation of a second difference, in units of the noise."""
_PARALLAX_AMPLITUDES = 0, 4, 16
"""The slowly varying shear that the scene's depth causes, in the same units."""

_GAP_RATIOS = 1, 3 / 2, 2 / 3, 2, 1 / 2
"""The true ratios of neighbouring intervals in a clip whose timestamps hide that frames were dropped."""
_GAP_RATIO_PRIORS = 0.4, 0.15, 0.15, 0.15, 0.15
_DROPPED_FRAMES_PRIOR = 0.1


class CameraMotion(NamedTuple):
    path_residual: Tensor
    """The shift and the shear (B, 3, 2, 2), in x and y, by which the path differs from a cubic at `SAMPLE_TIMES`."""
    confidence: Tensor
    """The probability (B, 1) that the second differences come from the camera, and not from dropped frames."""


class _Hypotheses(NamedTuple):
    """Tables with one entry for each combination of known outer frames, and each hypothesis."""

    whitening: Tensor
    gain: Tensor
    """Maps whitened observations to the path residual."""
    log_weight: Tensor


@cache_tensors
def _build_hypotheses(device: torch.device) -> _Hypotheses:
    """Build the tables. Each observed or predicted value is linear in the path: one complex factor per frequency."""
    choices = _READOUT_TIMES, _BANDWIDTHS, _ROLL_OFF_ORDERS, _AMPLITUDES, _PARALLAX_AMPLITUDES
    grid = torch.tensor(list(product(*choices)), dtype=torch.float64)
    readout_time, bandwidth, roll_off_order, amplitude, parallax = grid.T[..., None, None]
    frequency = torch.linspace(0.05, 12, 120, dtype=torch.float64)
    frame_times, times = (torch.tensor(values, dtype=torch.float64)[:, None] for values in (_FRAME_TIMES, SAMPLE_TIMES))
    phasors, second_difference = torch.exp(1j * frequency * frame_times), 2 * frequency.cos() - 2
    cubic = torch.linalg.solve(frame_times ** torch.arange(4), times ** torch.arange(4), left=False)
    power = 1 / (frequency**2 + 0.25) / (1 + (frequency / bandwidth) ** roll_off_order)
    spectrum = amplitude * (power / (power * second_difference**2).sum(-1, keepdim=True)).sqrt()

    def append_shear(shift: Tensor) -> Tensor:
        return torch.view_as_real(torch.cat([shift * spectrum, shift * spectrum * 1j * frequency * readout_time], 1))

    observed = append_shear(phasors * second_difference).flatten(2)
    predicted = append_shear(torch.exp(1j * frequency * times) - cubic.to(phasors.dtype) @ phasors).flatten(2)
    covariance = observed @ observed.mT + torch.eye(8)
    covariance[:, 4:, 4:] += parallax**2 * torch.exp(-((frame_times - frame_times.T) ** 2) / 4)
    covariance[:, 4:, 4:] += (0.02 * amplitude) ** 2 * torch.eye(4)

    is_known = torch.tensor([(before, 1, 1, after) * 2 for before, after in product((0, 1), (0, 1))])[:, None, None]
    factor = torch.linalg.cholesky(covariance * is_known * is_known.mT + torch.eye(8) * (1 - is_known))
    whitening = torch.linalg.inv(factor)
    log_weight = -2 * factor.diagonal(0, -2, -1).log().sum(-1) - math.log(len(grid))
    gain = (predicted @ observed.mT * is_known) @ whitening.mT
    return _Hypotheses(*(table.to(device, torch.float32) for table in (whitening, gain, log_weight)))


def estimate_camera_motion(accelerations: Tensor, velocities: Tensor, noise: Tensor, is_known: Tensor) -> CameraMotion:
    """Predict the path from the second differences at the frames -1 to 2, and their flows towards the interval.

    `accelerations` and `velocities` are (B, 4, 2, 2): for each frame the shift and then the shear along the scan, each
    in x and y. `noise` (B, 1) is their error, and `is_known` (B, 4) is 0 for a frame with no second difference.
    """
    scale = (is_known / noise)[..., None, None]
    accelerations, velocities = accelerations * scale, velocities * scale
    case_index = (2 * is_known[:, 0] + is_known[:, 3]).long()
    whitening, gain, log_weight = (table[case_index] for table in _build_hypotheses(accelerations.device))
    whitened = whitening @ accelerations.transpose(1, 2).flatten(1, 2)[:, None]
    log_evidence = log_weight - whitened.square().sum((2, 3)) / 2
    alternatives = _compute_dropped_frame_evidence(accelerations, velocities, is_known)
    posterior = torch.cat([log_evidence, alternatives], 1).softmax(1)[:, : log_evidence.shape[1]]
    path_residual = (posterior[:, None] @ (gain @ whitened).flatten(2))[:, 0] * noise
    path_residual = path_residual.unflatten(1, (2, len(SAMPLE_TIMES), 2)).transpose(1, 2)
    return CameraMotion(path_residual, posterior.sum(1, keepdim=True))


def _compute_dropped_frame_evidence(accelerations: Tensor, velocities: Tensor, is_known: Tensor) -> Tensor:
    """Return the log evidence (B, amplitudes) that each second difference is a multiple of its velocity plus noise."""
    multiples = get_constant(tuple(((ratio - 1,),) for ratio in _GAP_RATIOS), accelerations)
    timing_residuals = torch.addcmul(accelerations[:, :, None], velocities[:, :, None], multiples)
    variance = get_constant(tuple((1 + size**2, 1 + (0.15 * size) ** 2) for size in _AMPLITUDES), accelerations)
    log_priors = get_constant(tuple((math.log(prior),) for prior in _GAP_RATIO_PRIORS), accelerations)
    log_joint = log_priors - variance.log().sum(1) - timing_residuals.square().sum(-1) @ (0.5 / variance).T
    return (log_joint.logsumexp(2) * is_known[..., None]).sum(1) + math.log(_DROPPED_FRAMES_PRIOR / len(_AMPLITUDES))
