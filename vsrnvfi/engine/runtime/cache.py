"""An LRU cache whose values are rows of preallocated tensors, so that CUDA graphs can address them by index."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from vsrnvfi.engine.runtime.streams import Stream, use_stream


class SlotCache[K: Hashable]:
    """Maps keys to slots of `storage`. Each value must be a pure function of its key.

    `storage` is a pytree of tensors (D, `capacity`, ...), where D is 2 for a bidirectional batch and otherwise 1.
    It is written on `stream`.
    """

    def __init__(self, capacity: int, stream: Stream) -> None:
        self.capacity, self.stream = capacity, stream
        self.storage: Any = None
        self.miss_count = 0
        self._slots: OrderedDict[K, int] = OrderedDict()
        self._free_slots = list(range(capacity))[::-1]
        self._read_events: dict[int, dict[torch.cuda.Stream, torch.cuda.Event]] = defaultdict(dict)
        """For each slot, the end of its last read on each other stream."""

    def __contains__(self, key: K) -> bool:
        return key in self._slots

    def get_slots(self, keys: Sequence[K]) -> list[int]:
        """Return the slots of at most `capacity` distinct keys, after computing the values that are missing."""
        missing_keys = []
        for key in dict.fromkeys(keys):
            if key in self._slots:
                self._slots.move_to_end(key)
            else:
                missing_keys.append(key)
        if missing_keys:
            while len(self._free_slots) < len(missing_keys):
                self._free_slots.append(self._slots.popitem(last=False)[1])
            # The keys are registered only after their values exist, so that an exception leaves no stale slot.
            new_slots = dict(zip(missing_keys, reversed(self._free_slots), strict=False))
            if self.stream is not None:
                for event in {event for slot in new_slots.values() for event in self._read_events[slot].values()}:
                    self.stream.wait_event(event)
            with use_stream(self.stream):
                self.fill_slots(new_slots)
            del self._free_slots[-len(new_slots) :]
            self._slots.update(new_slots)
            self.miss_count += len(new_slots)
        return [self._slots[key] for key in keys]

    @contextmanager
    def read_slots(self, keys: Sequence[K]) -> Iterator[list[int]]:
        """Yield the result of `get_slots`, for work that is queued on the current stream within the context."""
        slots = self.get_slots(keys)
        if not slots or self.stream is None or (reader := torch.cuda.current_stream(self.stream.device)) == self.stream:
            yield slots
            return
        reader.wait_stream(self.stream)
        yield slots
        event = reader.record_event()
        for slot in set(slots):
            self._read_events[slot][reader] = event

    def fill_slots(self, slots: dict[K, int]) -> None:
        """Compute the value of each key, and write it to its slot."""
        raise NotImplementedError

    def store_batch(self, batch: Any, slots: Tensor) -> None:
        """Write a pytree of tensors (D B, ...) to `slots` (B). The first call allocates the storage."""
        rows = tree_map(lambda tensor: tensor.unflatten(0, (-1, len(slots))), batch)
        if self.storage is None:
            self.storage = tree_map(lambda row: row.new_empty(len(row), self.capacity, *row.shape[2:]), rows)
        tree_map(lambda storage, row: storage.index_copy_(1, slots, row), self.storage, rows)


def gather_batch(storage: Any, slots: Tensor) -> Any:
    """Read `slots` (B) from a cache's storage, or from a part of it, as a pytree of tensors (D B, ...)."""
    return tree_map(lambda tensor: tensor.index_select(1, slots).flatten(0, 1), storage)


def count_distinct(key_lists: Iterable[Iterable[Hashable]]) -> int:
    return len(set().union(*key_lists))
