"""The frames that `ReplaceFrames` rebuilds, and the intact frames around them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from numbers import Integral

_MAX_LISTED_COUNT = 5


class ReplacedFrames:
    """A validated set of frame indices. Its cost does not depend on the clip's length."""

    def __init__(self, indices: Iterable[int], frame_count: int, name: str = "frames") -> None:
        """`name` is the argument's, for the error."""
        if isinstance(indices, str | bytes) or not isinstance(indices, Iterable):
            raise ValueError(f"{name} must be a sequence of frame numbers, such as [17, 40, 41], not {indices!r}")
        values: list[object] = list(indices)
        if invalid := [repr(value) for value in values if not _is_frame_index(value, frame_count)]:
            remainder = f" and {len(invalid) - _MAX_LISTED_COUNT} more" * (len(invalid) > _MAX_LISTED_COUNT)
            listed = ", ".join(invalid[:_MAX_LISTED_COUNT]) + remainder
            raise ValueError(f"{name} has {listed}, but the clip's frames are the integers 0 to {frame_count - 1}")
        self.indices = frozenset(int(value) for value in values if isinstance(value, Integral))
        self._intact_count = frame_count - len(self.indices)
        if not self._intact_count:
            raise ValueError(f"{name} has all {frame_count} frames of the clip, which leaves none to rebuild them from")
        self._sorted_indices = sorted(self.indices)
        self._intact_counts_before = [index - rank for rank, index in enumerate(self._sorted_indices)]

    def list_intact_neighbours(self, index: int, count: int) -> list[int]:
        """Return up to `count` intact frames on each side of `index`, or only the nearest if one side has none."""
        next_rank = index - bisect_left(self._sorted_indices, index)
        if next_rank in (0, self._intact_count):
            count = 1
        ranks = range(max(0, next_rank - count), min(self._intact_count, next_rank + count))
        return [rank + bisect_right(self._intact_counts_before, rank) for rank in ranks]


def _is_frame_index(value: object, frame_count: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < frame_count
