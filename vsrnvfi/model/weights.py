"""The weights file: safetensors, with the format version, a checksum, the architecture and the recipe as metadata."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vsrnvfi.files import write_atomically
from vsrnvfi.model.architecture import Architecture
from vsrnvfi.model.network import Network

FORMAT_VERSION = 2
_METADATA_KEY = "vsrnvfi"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The wheel holds weights/ inside the package; a checkout holds it beside the package.
_WEIGHTS_PARENT = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "weights").is_dir() else _PACKAGE_DIRECTORY.parent
DEFAULT_WEIGHTS_PATH = _WEIGHTS_PARENT / "weights" / "rnvfi.safetensors"

_FORMAT_1_RENAMES = {
    "rescue.judge": "rescue.confidence_head",
    "completion.judge": "completion.selection_network",
    "chooser": "propagation_head",
    "log_sharpness": "log_inverse_temperatures",
    "log_weights": "log_scales",
    "narrow": "channel_projections",
    "bottom": "bottleneck",
}


class WeightsError(ValueError):
    """A file is not weights or a checkpoint that this release can read."""


def _compute_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the bytes of contiguous CPU tensors, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def _migrate_format_1_name(name: str) -> str:
    for old_name, new_name in _FORMAT_1_RENAMES.items():
        name = re.sub(rf"\b{re.escape(old_name)}\b", new_name, name)
    return name


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    """Replace `path` atomically, so that a crash leaves the old file or the new one."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({**metadata, "format": FORMAT_VERSION, "checksum": _compute_checksum(tensors)})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, {_METADATA_KEY: text}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the metadata that `write_tensors` of any release stored. Reading never runs code."""
    try:
        # The "mmap" backend opens `path` twice, so it could mix two files while training replaces a checkpoint.
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            metadata = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
            if not isinstance(metadata, dict) or "format" not in metadata:
                raise WeightsError(f"{path} is a safetensors file, but vsrnvfi.training did not make it")
            if metadata["format"] not in (1, FORMAT_VERSION):
                raise WeightsError(f"{path} has format {metadata['format']}, which needs a newer vsrnvfi")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError, json.JSONDecodeError) as error:
        cause = "is truncated, or is not a safetensors file" if path.is_file() else "is not a file"
        raise WeightsError(f"{path} {cause}") from error
    if metadata["format"] == 1:
        return {_migrate_format_1_name(name): tensor for name, tensor in tensors.items()}, metadata
    if metadata.get("checksum") != _compute_checksum(tensors):
        raise WeightsError(f"{path} is corrupt: its tensors do not match its checksum")
    return tensors, metadata


def save_weights(path: Path, network: Network, recipe: Mapping[str, Any]) -> None:
    write_tensors(path, network.state_dict(), {"architecture": asdict(network.architecture), "recipe": recipe})


def _parse_architecture(path: Path, metadata: Mapping[str, Any]) -> Architecture:
    if not isinstance(metadata.get("architecture"), dict):
        raise WeightsError(f"{path} does not hold a whole network; training names that file weights.safetensors")
    if unknown := metadata["architecture"].keys() - {field.name for field in fields(Architecture)}:
        raise WeightsError(f"{path} has the architecture field {min(unknown)}, which needs a newer vsrnvfi")
    try:
        return TypeAdapter(Architecture).validate_python(metadata["architecture"])
    except ValidationError as error:
        detail = error.errors()[0]
        raise WeightsError(f"{path} has an invalid {detail['loc'][0]}={detail['input']}: {detail['msg']}") from None


class _SkipInitialisation(TorchFunctionMode):
    """Skips in-place operations. On meta tensors they import torch's symbolic shapes, which takes over a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.endswith("_") and not func.__name__.startswith("_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def _validate_tensors(path: Path, tensors: Mapping[str, Tensor], architecture: Architecture) -> None:
    """Check names, shapes and values, without allocating the network that the metadata describes."""
    with torch.device("meta"), _SkipInitialisation():
        expected = Network(architecture).state_dict()
    for name in sorted(expected.keys() | tensors.keys()):
        if name not in tensors or name not in expected or tensors[name].shape != expected[name].shape:
            raise WeightsError(f"{path} has an architecture whose widths do not match its tensor {name}")
        if not tensors[name].isfinite().all():
            raise WeightsError(f"{path} has values that are not finite in {name}")
        # Format 1 has no checksum, and no convolution of a saved network is zero.
        if tensors[name].ndim == 4 and not tensors[name].any():
            raise WeightsError(f"{path} is corrupt: {name} has only zeros")


def load_weights(path: Path = DEFAULT_WEIGHTS_PATH) -> tuple[Network, dict[str, Any]]:
    """Return the network in a weights file, and the record of how it was trained."""
    tensors, metadata = read_tensors(path)
    architecture = _parse_architecture(path, metadata)
    _validate_tensors(path, tensors, architecture)
    network = Network(architecture)
    network.load_state_dict(tensors)
    return network.eval(), metadata.get("recipe", {})
