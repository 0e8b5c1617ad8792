"""Runs one stage of the pipeline on batches of keys.

A stage reads its inputs from the caches of earlier stages. On a GPU, a batch then costs the host one small table of
slot indices and one graph replay, however many tensors are involved.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vsrnvfi.engine.runtime.cache import SlotCache, count_distinct, gather_batch
from vsrnvfi.engine.runtime.streams import get_stream
from vsrnvfi.ops import kernels
from vsrnvfi.ops.cuda_graphs import GraphedFunction
from vsrnvfi.ops.jit.tracer import fuse_operators


class Runtime(NamedTuple):
    device: torch.device
    graph_pool: Any
    """None disables CUDA graphs. Stages on different streams need different pools."""
    batch_size: int


class StageInput[K](NamedTuple):
    """One argument of a stage's function: a list with one batch for each of the keys that `get_keys` returns."""

    cache: SlotCache[Any]
    get_keys: Callable[[K], Sequence[Hashable]]
    select: Callable[[Any], Any] = lambda value: value
    """Selects the part of the cached value that the function needs."""


class Stage[K: Hashable, V]:
    """Calls `function` with one argument for each of `inputs`, and then a tensor (B, ·) of `get_scalars`, if given.

    `inputs` must list later stages first, because filling a cache can evict entries of the caches that it reads.
    """

    def __init__(
        self,
        runtime: Runtime,
        function: Callable[..., V],
        inputs: Sequence[StageInput[K]],
        get_scalars: Callable[[K], Sequence[float]] | None = None,
    ) -> None:
        self._runtime, self._function, self._inputs, self._get_scalars = runtime, function, inputs, get_scalars
        self._run_graph = GraphedFunction(self._run_table, runtime.device, runtime.graph_pool)
        self.max_batch_size = 0

    def run_batches(self, keys: Sequence[K]) -> Iterator[tuple[Sequence[K], V]]:
        """Yield batches of keys with their output, which may have extra rows and is valid until the next replay."""
        for start in range(0, len(keys), self._runtime.batch_size):
            yield from self._run_batch(keys[start : start + self._runtime.batch_size])

    def _run_batch(self, keys: Sequence[K]) -> Iterator[tuple[Sequence[K], V]]:
        input_keys = [list(map(item.get_keys, keys)) for item in self._inputs]
        if any(
            count_distinct(lists) > item.cache.capacity for item, lists in zip(self._inputs, input_keys, strict=True)
        ):
            yield from self._run_batch(keys[: len(keys) // 2])
            yield from self._run_batch(keys[len(keys) // 2 :])
            return
        with ExitStack() as reads:
            rows: list[list[float]] = [[] for _ in keys]
            for item, key_lists in zip(self._inputs, input_keys, strict=True):
                slots = iter(reads.enter_context(item.cache.read_slots(list(chain(*key_lists)))))
                for row, key_list in zip(rows, key_lists, strict=True):
                    row.extend(islice(slots, len(key_list)))
            if self._get_scalars:
                rows = [[*row, *self._get_scalars(key)] for row, key in zip(rows, keys, strict=True)]
            if self._runtime.graph_pool is not None:
                # Each batch size needs its own graph, which is slow to trace and to capture.
                padded_size = max(2 ** (len(rows) - 1).bit_length(), min(2, self._runtime.batch_size))
                rows += rows[-1:] * (padded_size - len(rows))
            table = torch.tensor(rows, dtype=torch.float32, pin_memory=self._runtime.device.type == "cuda")
            output = self._run_graph(table, bytes(len(key_lists[0]) for key_lists in input_keys))
        self.max_batch_size = max(self.max_batch_size, len(keys))
        yield keys, output

    def _run_table(self, table: Tensor, key_counts: bytes) -> V:
        if self._runtime.graph_pool is None or not kernels.are_kernels_available(table.device):
            return self._gather_and_call(table, key_counts)
        with fuse_operators(len(table), table.device):
            return self._gather_and_call(table, key_counts)

    def _gather_and_call(self, table: Tensor, key_counts: bytes) -> V:
        slot_groups = table[:, : sum(key_counts)].T.to(torch.long, memory_format=torch.contiguous_format)
        arguments: list[Any] = [
            [gather_batch(item.select(item.cache.storage), slots) for slots in group]
            for item, group in zip(self._inputs, slot_groups.split(list(key_counts)), strict=True)
        ]
        if self._get_scalars:
            arguments.append(table[:, sum(key_counts) :])
        return self._function(*arguments)


class CachedStage[K: Hashable](SlotCache[K]):
    """A `Stage` that stores its outputs, which are pytrees of batched tensors. It runs on the analysis stream."""

    def __init__(
        self,
        runtime: Runtime,
        capacity: int,
        function: Callable[..., Any],
        inputs: Sequence[StageInput[K]],
        get_scalars: Callable[[K], Sequence[float]] | None = None,
    ) -> None:
        super().__init__(capacity, get_stream(runtime.device, "analysis"))
        self._output_slots: dict[K, int] = {}

        def compute_and_store(*arguments: Any) -> None:
            *batches, scalars = arguments
            output = function(*batches, scalars[:, 1:]) if get_scalars else function(*batches)
            self.store_batch(output, scalars[:, 0].long())

        def get_slot_and_scalars(key: K) -> Sequence[float]:
            return self._output_slots[key], *(get_scalars(key) if get_scalars else ())

        self._stage = Stage(runtime, compute_and_store, inputs, get_slot_and_scalars)

    def fill_slots(self, slots: dict[K, int]) -> None:
        self._output_slots = slots
        for _ in self._stage.run_batches(list(slots)):
            pass
