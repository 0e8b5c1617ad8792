"""Installs the checkout into .venv, then runs a command there. Any Python from 3.9 on can start it.

python run.py demo     or any other vsrnvfi command
python run.py test     more arguments go to pytest
python run.py check    ruff and mypy
python run.py bench    more arguments go to the benchmarks
python run.py gpu      all GPU tests and timings
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN_DIRECTORY = "Scripts" if os.name == "nt" else "bin"
ENVIRONMENT, UV_ENVIRONMENT = ROOT / ".venv", ROOT / ".venv-uv"
TEST_PROGRAMS = {"ffmpeg": "ffmpeg", "c++": "g++"}
"""The programs that only the tests need, with their Debian packages."""


def run_command(*command: object, working_directory: Path = ROOT) -> None:
    if status := subprocess.call([str(part) for part in command], cwd=working_directory):
        sys.exit(status)


def find_or_install_uv() -> str:
    """Return a uv that starts in the checkout. A pyenv shim on PATH fails if uv belongs to another Python."""
    for uv in filter(None, (shutil.which("uv"), shutil.which("uv", path=str(UV_ENVIRONMENT / BIN_DIRECTORY)))):
        if subprocess.run([uv, "--version"], cwd=ROOT, capture_output=True, check=False).returncode == 0:
            return uv
    venv.create(UV_ENVIRONMENT, with_pip=True)
    run_command(UV_ENVIRONMENT / BIN_DIRECTORY / "python", "-m", "pip", "install", "--quiet", "uv")
    return str(UV_ENVIRONMENT / BIN_DIRECTORY / "uv")


def install_project(*groups: str) -> None:
    uv = find_or_install_uv()
    paths = [ENVIRONMENT / BIN_DIRECTORY, os.environ["PATH"], Path(uv).parent]
    os.environ.update(VIRTUAL_ENV=str(ENVIRONMENT), PATH=os.pathsep.join(map(str, paths)))
    if not (ENVIRONMENT / "pyvenv.cfg").exists():
        run_command(uv, "venv", "--seed", ENVIRONMENT)  # finds or downloads the Python in .python-version
    project = ".[cuda13]" if shutil.which("nvidia-smi") else "."
    run_command(uv, "pip", "install", "--editable", project, *(f"--group={group}" for group in groups))


def install_test_programs() -> None:
    missing = [package for program, package in TEST_PROGRAMS.items() if not shutil.which(program)]
    if missing and not shutil.which("apt-get"):
        sys.exit(f"The tests need {' and '.join(missing)}. Install that, and run this again.")
    if missing:
        print(f"Installing {' and '.join(missing)}, which the tests need.", flush=True)
        apt = ["apt-get"] if os.geteuid() == 0 else ["sudo", "apt-get"]
        run_command(*apt, "update", "-qq")
        run_command(*apt, "install", "-y", "-qq", *missing)


def main(command: str = "--help", *arguments: str) -> None:
    python = ENVIRONMENT / BIN_DIRECTORY / "python"
    if command == "test":
        install_test_programs()
        install_project("dev")
        # The tests' frames are too small for torch's threads, so each core runs its own process.
        os.environ["OMP_NUM_THREADS"] = "1"
        run_command(python, "-m", "pytest", "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal", *arguments)
    elif command == "check":
        install_project("dev")
        for tool in ("ruff check", "ruff format --check", "mypy"):
            run_command(python, "-m", *tool.split())
    elif command == "bench":
        install_project("benchmarks")
        run_command(python, "-m", "benchmarks", *arguments)
    elif command == "gpu":
        install_project("dev", "benchmarks")
        run_command(python, "-m", "pytest", "-m", "gpu")
        run_command(python, "-m", "benchmarks", "speed", "memory", "splat", "--device", "cuda", *arguments)
    else:
        install_project()
        run_command(ENVIRONMENT / BIN_DIRECTORY / "vsrnvfi", command, *arguments, working_directory=Path.cwd())


if __name__ == "__main__":
    main(*sys.argv[1:])
