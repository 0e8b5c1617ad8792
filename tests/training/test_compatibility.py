"""Files in the format of release 0.1.0 (commit 10f71e7) still load.

That commit wrote `fixtures/` with `train shipped --steps 2` and `SETTINGS`, on the frames of the `videos` fixture.
"""

import lzma
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from vsrnvfi.model.weights import load_weights, read_tensors, write_tensors
from vsrnvfi.training.__main__ import app
from vsrnvfi.training.recipes import RECIPES

FIXTURES = Path(__file__).parent / "fixtures"
SETTINGS = [
    *("patch=32", "batch=2", "warmup_steps=1", "mixed_precision=false", "validation_samples=4"),
    *("context=4", "encoder_widths=2,2"),
    *(f"{name}_widths=2" for name in ("flow", "completion", "confidence", "refinement", "range", "null")),
]


@pytest.fixture
def checkpoint(tmp_path):
    for file in FIXTURES.glob("*.xz"):
        (tmp_path / file.stem).write_bytes(lzma.decompress(file.read_bytes()))
    return tmp_path / "checkpoint.safetensors"


def resume_training(videos, checkpoint, step_count, *extra_settings):
    command = ["train", "shipped", "--data", str(videos), "--out", str(checkpoint.parent), "--steps", str(step_count)]
    settings = [f"--set={setting}" for setting in (*SETTINGS, *extra_settings)]
    return CliRunner().invoke(app, [*command, *settings], catch_exceptions=False)


def test_released_weights_load_and_interpolate(checkpoint):
    path = checkpoint.with_name("weights.safetensors")
    (network, record), tensors = load_weights(path), read_tensors(path)[0]
    torch.testing.assert_close({name: network.state_dict()[name] for name in tensors}, tensors, atol=0, rtol=0)
    assert record["steps_done"] == 2
    frames = torch.rand(1, 4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    assert network(frames, torch.tensor([0.5])).frame.isfinite().all()


def test_a_released_checkpoint_restores_all_state_and_trains_on(videos, checkpoint):
    tensors, record = read_tensors(checkpoint)
    assert any(name.endswith("/column_spread") for name in tensors)

    # With no steps left, the run writes back exactly the state that it loaded.
    assert resume_training(videos, checkpoint, 2).exit_code == 0
    restored_tensors, restored_record = read_tensors(checkpoint)
    torch.testing.assert_close(restored_tensors, tensors, atol=0, rtol=0)
    assert restored_record["recipe"] == record["recipe"]
    assert restored_record["progress"]["seconds"] == record["progress"]["seconds"]
    assert restored_record["progress"]["best"] >= record["progress"]["best"]

    assert resume_training(videos, checkpoint, 3).exit_code == 0
    trained_tensors, trained_record = read_tensors(checkpoint)
    assert trained_record["progress"]["step"] == 3
    assert {name: tensor.shape for name, tensor in trained_tensors.items()} == {
        name: tensor.shape for name, tensor in tensors.items()
    }
    assert all(tensor == 3 for name, tensor in trained_tensors.items() if name.endswith("/step"))


def test_a_field_that_the_checkpoint_lacks_takes_its_default(videos, checkpoint, monkeypatch):
    tensors, record = read_tensors(checkpoint)
    del record["recipe"]["seed"], record["recipe"]["architecture"]["trajectory"]
    write_tensors(checkpoint, tensors, record)
    shipped = RECIPES["shipped"]
    architecture = replace(shipped.architecture, trajectory="cubic")
    monkeypatch.setitem(RECIPES, "shipped", replace(shipped, seed=7, architecture=architecture))
    assert "another seed" in resume_training(videos, checkpoint, 2, "seed=7").stderr
    assert resume_training(videos, checkpoint, 2).exit_code == 0
