"""Random numbers that are drawn with each sample, so that they do not depend on the batch size or the device."""

import math
from collections.abc import Iterator

from torch import Tensor


class RandomTable:
    """Samples distributions from a table (B, N) of uniform random numbers, and consumes one column for each call.

    Each result has shape (B, 1, ...), with `trailing_dimensions` dimensions of size 1.
    """

    def __init__(self, table: Tensor, trailing_dimensions: int = 3) -> None:
        self._columns: Iterator[Tensor] = iter(table.view(*table.shape, *[1] * trailing_dimensions).unbind(1))

    def sample_uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        column = next(self._columns)
        return column if (low, high) == (0, 1) else column * (high - low) + low

    def sample_signed(self, limit: float = 1.0) -> Tensor:
        """Return the signed square of a uniform variable: values in ±`limit` that are concentrated near zero."""
        value = self.sample_uniform(-(limit**0.5), limit**0.5)
        return value * value.abs()

    def sample_log_uniform(self, low: float, high: float) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high)).exp()

    def sample_bernoulli(self, probability: float) -> Tensor:
        return (self.sample_uniform() < probability).float()
