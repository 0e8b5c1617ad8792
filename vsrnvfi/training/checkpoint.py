"""The state of a training run, and its checkpoint file."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from vsrnvfi.model.architecture import Architecture
from vsrnvfi.model.network import Network
from vsrnvfi.model.weights import WeightsError, read_tensors, write_tensors
from vsrnvfi.training.recipes import BUDGETS, Recipe

CHECKPOINT_NAME = "checkpoint.safetensors"


@dataclass
class TrainingState:
    """Everything that is needed to resume a run exactly."""

    recipe: Recipe
    network: Network
    ema_network: Network
    optimiser: torch.optim.Optimizer
    step: int = 0
    elapsed_seconds: float = 0.0
    best_validation_metric: float | None = None
    """The validation metric of the saved weights file."""
    restored_recipe: dict[str, Any] | None = None
    """The recipe record of the restored checkpoint. It is written back, so that absent fields stay absent."""

    def save_checkpoint(self, path: Path) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"average/{name}": tensor for name, tensor in self.ema_network.state_dict().items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser0/{index}/{name}": tensor for name, tensor in state.items()}
        recipe = (self.restored_recipe or asdict(self.recipe)) | {name: getattr(self.recipe, name) for name in BUDGETS}
        progress = {"step": self.step, "seconds": self.elapsed_seconds, "best": self.best_validation_metric}
        write_tensors(path, tensors, {"recipe": recipe, "progress": progress})

    def restore_checkpoint(self, path: Path) -> None:
        """Load the checkpoint at `path`, whose recipe may differ from `self.recipe` only in the budget."""
        tensors, record, stored_recipe = _read_checkpoint(path)
        current, stored = asdict(self.recipe), asdict(stored_recipe)
        if changed := [name for name, value in stored.items() if name not in BUDGETS and current[name] != value]:
            raise _make_mismatch_error(path, changed)

        def select_tensors(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.network.load_state_dict(select_tensors("network/"))
        self.ema_network.load_state_dict(select_tensors("average/"))
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in select_tensors("optimiser0/").items():
            index, name = key.split("/")
            state.setdefault(int(index), {})[name] = tensor
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        progress, self.restored_recipe = record["progress"], record["recipe"]
        self.step, self.elapsed_seconds = progress["step"], progress["seconds"]
        self.best_validation_metric = progress["best"]


def adapt_recipe_to_checkpoint(recipe: Recipe, path: Path, has_initial_weights: bool) -> Recipe:
    """Return `recipe` as it was defined when the run of the checkpoint at `path` started.

    A field that the checkpoint lacks was added later, so it takes its dataclass default, which changes nothing.
    With `has_initial_weights`, the architecture is the checkpoint's, since a release can replace the weights file.
    """
    _, record, stored = _read_checkpoint(path)

    def reset_absent_fields[T: (Recipe, Architecture)](current: T, defaults: T, present: dict[str, Any]) -> T:
        return replace(current, **{name: value for name, value in vars(defaults).items() if name not in present})

    architecture = stored.architecture
    if not has_initial_weights:
        architecture = reset_absent_fields(recipe.architecture, architecture, record["recipe"]["architecture"])
    return replace(reset_absent_fields(recipe, stored, record["recipe"]), architecture=architecture)


def _read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any], Recipe]:
    """Return a checkpoint's tensors, its metadata record, and its recipe with defaults for absent fields."""
    tensors, record = read_tensors(path)
    if "progress" not in record:
        raise WeightsError(f"{path} is not a checkpoint")
    try:
        return tensors, record, TypeAdapter(Recipe).validate_python(record["recipe"])
    except ValidationError as error:
        raise _make_mismatch_error(path, [str(detail["loc"][0]) for detail in error.errors()]) from None


def _make_mismatch_error(path: Path, field_names: list[str]) -> WeightsError:
    return WeightsError(
        f"{path} is from a run with another {', '.join(field_names)}; "
        "use another --out directory, and --weights to start from that run's weights"
    )
