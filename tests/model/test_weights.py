import lzma
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from vsrnvfi.model import weights
from vsrnvfi.model.architecture import Architecture
from vsrnvfi.model.network import Network
from vsrnvfi.model.weights import (
    DEFAULT_WEIGHTS_PATH,
    WeightsError,
    load_weights,
    read_tensors,
    save_weights,
    write_tensors,
)


def test_weights_round_trip_with_their_architecture_and_recipe(tmp_path):
    saved = Network(Architecture(context=4, null_widths=(8,), trajectory="cubic"))
    save_weights(tmp_path / "w.safetensors", saved, {"steps": 3})
    loaded, recipe = load_weights(tmp_path / "w.safetensors")
    assert (loaded.architecture, recipe) == (saved.architecture, {"steps": 3})
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), atol=0, rtol=0)


REPLACE_FOREVER = """
import itertools, os, sys
target, *versions = sys.argv[1:]
for version in itertools.cycle(versions):
    os.link(version, target + ".new")
    os.replace(target + ".new", target)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not replace an open file")
def test_a_file_that_another_process_replaces_is_read_as_one_version(tmp_path):
    target, *versions = paths = [tmp_path / f"{step}.safetensors" for step in range(3)]
    for step, path in enumerate(paths):
        write_tensors(path, {"step": torch.tensor([step])}, {"step": step})
    with subprocess.Popen([sys.executable, "-c", REPLACE_FOREVER, target, *versions]) as writer:
        try:
            previous_step, change_count = 0, 0
            while change_count < 100:
                tensors, metadata = read_tensors(target)
                assert (tensors["step"].item(), writer.poll()) == (metadata["step"], None)
                previous_step, change_count = metadata["step"], change_count + (metadata["step"] != previous_step)
        finally:
            writer.kill()


def test_a_field_that_a_file_lacks_takes_its_default(tmp_path):
    saved = Network(Architecture())
    save_weights(file := tmp_path / "w.safetensors", saved, {})
    tensors, record = read_tensors(file)
    for name in ("stretch", "completion_widths", "despeckle", "sharpening"):
        del record["architecture"][name]
    write_tensors(file, tensors, record)
    assert load_weights(file)[0].architecture == saved.architecture


def test_the_shipped_weights_are_small_and_record_their_training():
    assert DEFAULT_WEIGHTS_PATH.stat().st_size < 10e6
    assert load_weights()[1]["steps_done"] > 0


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("sharpening", float("nan"), "invalid sharpening=nan"),
        ("reduction", 0, "invalid reduction=0"),
        ("flow_widths", [], r"invalid flow_widths=\[\]"),
        ("range_widths", [4000, 4000], "invalid range_widths=4000"),
        ("range_widths", [2048] * 12, "widths do not match its tensor synthesis"),
        ("trajectory", "spline", "invalid trajectory=spline"),
        ("future_stage", True, "future_stage, which needs a newer vsrnvfi"),
    ],
)
def test_invalid_metadata_is_named_before_any_network_is_allocated(tmp_path, monkeypatch, field, value, message):
    def build_meta_network(architecture):
        assert torch.empty(0).is_meta
        return Network(architecture)

    tensors, metadata = read_tensors(DEFAULT_WEIGHTS_PATH)
    metadata["architecture"][field] = value
    write_tensors(path := tmp_path / "w.safetensors", tensors, metadata)
    monkeypatch.setattr(weights, "Network", build_meta_network)
    with pytest.raises(WeightsError, match=f"w.safetensors .*{message}") as error:
        load_weights(path)
    assert "\n" not in str(error.value)


def test_one_flipped_bit_fails_the_checksum(tmp_path):
    save_weights(path := tmp_path / "w.safetensors", Network(Architecture()), {})
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(WeightsError, match="corrupt.*checksum"):
        load_weights(path)


def test_weights_that_are_not_finite_are_rejected(tmp_path):
    network = Network(Architecture())
    name, parameter = next(network.named_parameters())
    parameter.data.fill_(torch.nan)
    save_weights(path := tmp_path / "w.safetensors", network, {})
    with pytest.raises(WeightsError, match=f"not finite in {name}"):
        load_weights(path)


@pytest.fixture
def format_1_path(tmp_path):
    """Return a weights file that release 0.1.0 wrote."""
    compressed_path = Path(__file__).parents[1] / "training/fixtures/weights.safetensors.xz"
    (path := tmp_path / "format-1.safetensors").write_bytes(lzma.decompress(compressed_path.read_bytes()))
    return path


def test_format_1_is_migrated_and_saved_as_format_2(format_1_path, tmp_path):
    stored, network = safetensors.torch.load_file(format_1_path), load_weights(format_1_path)[0]
    for old_name, new_name in (
        ("flow.log_sharpness", "flow.log_inverse_temperatures"),
        ("flow.rescue.log_weights", "flow.rescue.log_scales"),
    ):
        assert torch.equal(network.state_dict()[new_name], stored[old_name])
    save_weights(path := tmp_path / "w.safetensors", network, {})
    assert [read_tensors(each)[1]["format"] for each in (format_1_path, path)] == [1, 2]
    torch.testing.assert_close(load_weights(path)[0].state_dict(), network.state_dict(), atol=0, rtol=0)


def test_zeroed_tensors_are_found_without_a_checksum(format_1_path):
    content = format_1_path.read_bytes()
    header_length = 8 + int.from_bytes(content[:8], "little")
    format_1_path.write_bytes(content[:header_length].ljust(len(content), b"\0"))
    with pytest.raises(WeightsError, match=r"corrupt: \S+weight has only zeros"):
        load_weights(format_1_path)
