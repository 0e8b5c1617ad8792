"""`python run.py`, in a copy of it whose programs are mocks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.skipif(os.name == "nt", reason="the mocks are shell scripts")
@pytest.mark.parametrize(
    ("shim", "expected"),
    [("echo pyenv: uv: command not found >&2; exit 127", "private uv"), ("echo uv on PATH $*", "uv on PATH")],
)
def test_the_uv_on_path_is_used_only_if_it_starts(tmp_path, shim, expected):
    shutil.copy(Path(__file__).parents[2] / "run.py", tmp_path)
    write_program(tmp_path / "shims/uv", shim)
    write_program(tmp_path / ".venv-uv/bin/uv", "echo private uv $*")
    write_program(tmp_path / ".venv/bin/python", "echo python $*")
    environment = os.environ | {"PATH": f"{tmp_path / 'shims'}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output([sys.executable, tmp_path / "run.py", "test"], env=environment, text=True)
    assert f"{expected} pip install" in output and output.splitlines()[-1].startswith("python -m pytest")
