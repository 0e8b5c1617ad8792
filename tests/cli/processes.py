"""Runs the command and a Dask cluster as processes of their own."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

TIMEOUT_SECONDS = 120


@contextmanager
def start_python(*arguments, **options):
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def start_command(command):
    script = "from vsrnvfi.cli.main import app; app()"
    return start_python("-c", script, *command.split(), stderr=subprocess.PIPE, text=True)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def list_segments():
    return sorted(Path().glob("*.vsrnvfi-parts/frames-*/[0-9]*"))


@contextmanager
def start_cluster(worker_count):
    """Yield the scheduler's address and the workers' processes. All listen on loopback only."""
    options, path = (
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        Path("cluster.json"),
    )
    options += ["--scheduler-file", path]
    with ExitStack() as stack:
        stack.enter_context(start_python("-m", "distributed.cli.dask_scheduler", "--port", "0", *options))
        address = json.loads(wait_until(lambda: path.exists() and path.read_text()))["address"]
        command = [
            "-m",
            "distributed.cli.dask_worker",
            "--no-nanny",
            "--nthreads",
            "1",
            "--memory-limit",
            "0",
            *options,
        ]
        yield address, [stack.enter_context(start_python(*command)) for _ in range(worker_count)]
