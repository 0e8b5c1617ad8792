"""Each pixel's trajectory: equations 6 to 9.

Time runs from the pixel's own frame (0) to the other frame of the interval (1), which is called the next frame.
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor


class TrajectoryFlows(NamedTuple):
    """The three flows (B, 2, H, W) that start at one frame, and the times (B, 1, 1, 1) of the outer two targets."""

    to_previous: Tensor
    to_next: Tensor
    to_second_next: Tensor
    previous_time: Tensor
    """This is -1 at a constant frame rate."""
    second_next_time: Tensor
    """This is 2 at a constant frame rate."""

    def compute_accelerations(self) -> tuple[Tensor, Tensor]:
        """Return equation 6's A for the parabola through the first two flows, and for that through the last two."""
        return (
            (self.to_previous / self.previous_time - self.to_next) / (self.previous_time - 1),
            (self.to_second_next / self.second_next_time - self.to_next) / (self.second_next_time - 1),
        )


class Trajectory(NamedTuple):
    """A polynomial that is 0 at time 0. Equation 6 is f(τ) = Bτ + Aτ²."""

    coefficients: tuple[Tensor, ...]
    """The coefficients (B, 2, H, W) of τ, τ² and so on."""

    def evaluate(self, t: Tensor) -> Tensor:
        """Return the flow from time 0 to time `t`."""
        return reduce(lambda total, term: torch.addcmul(term, total, t), reversed(self.coefficients)) * t

    def add(self, other: "Trajectory") -> "Trajectory":
        """Return the sum of two polynomials of any degrees."""
        sums = tuple(map(torch.add, self.coefficients, other.coefficients))
        return Trajectory(sums + self.coefficients[len(sums) :] + other.coefficients[len(sums) :])


def fit_focalized_quadratic(flows: TrajectoryFlows, logits: Tensor) -> Trajectory:
    """Solve equation 8, the weighted least-squares parabola, without a matrix inverse.

    `logits` (B, 4, H, W) holds the log weights of the three flows, then the logit of the straight line. The
    solution is a blend of the three parabolas through two flows each, where the pair at times i and j weighs
    w_i w_j (i²j - j²i)². As a softmax that cannot be singular. A missing flow has a logit of minus infinity;
    with the line's logit there, this is the paper's fit.
    """
    i, j = flows.previous_time, flows.second_next_time
    previous_logit, next_logit, second_next_logit, line_logit = logits.split(1, 1)

    def compute_log_determinant(first_time: Tensor | float, second_time: Tensor) -> Tensor:
        return 2 * (first_time * second_time * (first_time - second_time) / 2).abs().log()

    pair_logits = [
        previous_logit + next_logit + compute_log_determinant(1, i),
        previous_logit + second_next_logit + compute_log_determinant(i, j),
        next_logit + second_next_logit + compute_log_determinant(1, j),
    ]
    early_weight, outer_weight, late_weight, _ = torch.cat([*pair_logits, line_logit], 1).softmax(1).split(1, 1)
    early_acceleration, late_acceleration = flows.compute_accelerations()
    outer_acceleration = (flows.to_second_next / j - flows.to_previous / i) / (j - i)
    a = early_weight * early_acceleration + outer_weight * outer_acceleration + late_weight * late_acceleration
    # All but the outer parabola pass through `to_next`, where A + B is that flow.
    end_flow = torch.lerp(flows.to_next, flows.to_previous / i + outer_acceleration * (1 - i), outer_weight)
    return Trajectory((end_flow - a, a))


def fit_cubic(flows: TrajectoryFlows) -> Trajectory:
    """Return the cubic through all three flows."""
    early_acceleration, late_acceleration = flows.compute_accelerations()
    cubic = (late_acceleration - early_acceleration) / (flows.second_next_time - flows.previous_time)
    a = early_acceleration - cubic * (1 + flows.previous_time)
    return Trajectory((flows.to_next - a - cubic, a, cubic))
