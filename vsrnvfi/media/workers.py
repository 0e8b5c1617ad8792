"""Runs a job's segments in a pool of processes or on a Dask cluster. The results travel through the file system."""

import math
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import NamedTuple

import torch

from vsrnvfi.engine.device_selection import list_gpus
from vsrnvfi.media.fingerprints import fingerprint_renderer
from vsrnvfi.media.job import Job
from vsrnvfi.media.remote_call import call_pickled
from vsrnvfi.media.reporter import Reporter
from vsrnvfi.media.segments import SegmentStore, group_consecutive, render_segments
from vsrnvfi.media.video_encoder import VideoTrack

_POLL_SECONDS = 1
_CONNECTION_TIMEOUT_SECONDS = 5
_MAX_TASK_LENGTH = 16
"""In segment lengths. Each task starts with a seek, and a long one can leave the other workers idle."""

_process_devices: list[str] = []
"""The device of this process, if it belongs to a pool."""
_open_videos: dict[Path, VideoTrack] = {}
"""The most recent job's video, by its marker."""
_opening_lock = threading.Lock()


class _Task(NamedTuple):
    job: Job
    store: SegmentStore
    devices: list[str]
    renderer_fingerprint: str
    marker_path: Path
    """Exists for as long as the command that submitted the task wants its result."""


@dataclass(frozen=True)
class WorkerPool:
    executor: Executor
    count_workers: Callable[[], int]

    def render_segments(
        self,
        job: Job,
        store: SegmentStore,
        segments: Sequence[range],
        devices: list[str],
        min_task_length: int,
        set_pending_count: Callable[[int], None],
    ) -> None:
        """Return when all `segments` are in `store`. `min_task_length` and the pending count are in frames."""
        marker_path = store.directory / f"running-{os.urandom(4).hex()}"
        task = _Task(job, store, devices, fingerprint_renderer(job.options.weights), marker_path)
        runs = _divide_segments(
            segments, max(1, self.count_workers()), math.ceil(min_task_length / store.segment_length)
        )
        for stale_path in store.directory.glob("running-*"):  # stops the tasks of a command that was killed
            stale_path.unlink()
        marker_path.touch()
        futures = {self.executor.submit(call_pickled, pickle.dumps(partial(_run_task, task, run))) for run in runs}
        try:
            while futures:
                done, futures = wait(futures, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                set_pending_count(sum(map(len, store.find_pending(segments))))
        finally:
            marker_path.unlink()
            for future in futures:
                future.cancel()


@contextmanager
def start_processes(process_count: int, devices: list[str]) -> Iterator[WorkerPool]:
    """Start a pool whose processes take `devices` in turn, where "auto" stands for all GPUs."""
    if devices == ["auto"]:
        devices = list(map(str, list_gpus())) or devices
    context = multiprocessing.get_context("spawn")
    device_queue: SimpleQueue[str] = context.SimpleQueue()
    for device in islice(cycle(devices), process_count):
        device_queue.put(device)
    thread_count = max(1, torch.get_num_threads() // process_count)
    executor = ProcessPoolExecutor(process_count, context, _initialise_process, (device_queue, thread_count))
    try:
        yield WorkerPool(executor, lambda: process_count)
    except BrokenExecutor:
        raise OSError("a worker process was killed; if memory ran out, lower --jobs") from None
    finally:
        executor.kill_workers()


@contextmanager
def connect_to_cluster(address: str, reporter: Reporter) -> Iterator[WorkerPool]:
    """Connect to the Dask scheduler at `address`, with the security settings of Dask's configuration."""
    try:
        import distributed
    except ImportError:
        raise ValueError('--scheduler needs Dask: pip install "vsrnvfi[cluster]"') from None
    try:
        client = distributed.Client(address, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"--scheduler {address} cannot be used: {' '.join(str(error).split())}") from None
    with client:
        if not client.nthreads():
            reporter.print_note(f"The scheduler at {address} has no workers yet, so the job waits for one.")
        try:
            yield WorkerPool(client.get_executor(pure=False), lambda: sum(client.nthreads().values()))
        except CancelledError:
            raise OSError(f"the connection to --scheduler {address} was lost") from None
        except distributed.KilledWorker as error:
            raise OSError(
                f"a segment ended several workers in turn, most recently {error.last_worker.address}"
            ) from None


def _divide_segments(segments: Sequence[range], worker_count: int, min_size: int) -> Iterator[list[range]]:
    """Yield runs that shrink towards the end, so that the workers finish together (guided self-scheduling)."""
    remaining_count, max_size = len(segments), min_size * _MAX_TASK_LENGTH
    min_size = min(min_size, math.ceil(remaining_count / worker_count))
    for run in group_consecutive(segments):
        while run:
            size = min(len(run), max_size, max(min_size, math.ceil(remaining_count / (2 * worker_count))))
            yield run[:size]
            run, remaining_count = run[size:], remaining_count - size


def _initialise_process(device_queue: SimpleQueue[str], thread_count: int) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C, and ends the pool
    threading.Thread(target=exit_with_parent, daemon=True).start()
    torch.set_num_threads(thread_count)
    _process_devices.append(device_queue.get())


def _run_task(task: _Task, segments: list[range]) -> None:
    """Render those of `segments` that an earlier attempt has not finished."""
    if not task.marker_path.exists():
        raise ValueError(f"a worker cannot see {task.store.directory}; all machines need it at this path")
    with _opening_lock:
        if (video := _open_videos.get(task.marker_path)) is None:
            if fingerprint_renderer(task.job.options.weights) != task.renderer_fingerprint:
                raise ValueError("a worker has other weights, or another version of vsrnvfi or PyAV")
            _open_videos.clear()
            video, _ = task.job.build_video(task.job.open_source(Reporter()), _process_devices or task.devices)
            _open_videos[task.marker_path] = video
    with closing(render_segments(video, task.store, task.store.find_pending(segments))) as frames:
        for index, _ in enumerate(frames):
            if index % task.store.segment_length == 0 and not task.marker_path.exists():
                return
