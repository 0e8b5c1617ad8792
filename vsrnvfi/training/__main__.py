"""The command line of `python -m vsrnvfi.training`."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from rich.console import Console

from vsrnvfi.console import report_user_errors, track_progress
from vsrnvfi.engine.device_selection import select_devices
from vsrnvfi.model.flow.raft import RaftFlow
from vsrnvfi.model.network import Network
from vsrnvfi.model.weights import DEFAULT_WEIGHTS_PATH, load_weights
from vsrnvfi.settings import Preset, Settings
from vsrnvfi.training import loop
from vsrnvfi.training.checkpoint import CHECKPOINT_NAME, adapt_recipe_to_checkpoint
from vsrnvfi.training.distributed import init_distributed
from vsrnvfi.training.evaluation import published, report
from vsrnvfi.training.evaluation.evaluate import Score, evaluate, open_test_sets
from vsrnvfi.training.recipes import RECIPES, apply_settings
from vsrnvfi.training.widen import load_into_wider_network

app = typer.Typer(help="Train and evaluate vsrnvfi's model.", add_completion=False, no_args_is_help=True)

SettingsOption = Annotated[list[str] | None, typer.Option("--set", help="NAME=VALUE, for any recipe setting.")]
PretrainedRaftOption = Annotated[bool, typer.Option(help="Download RAFT's weights, for the paper's recipes.")]
DatasetName = Literal["gopro", "adobe240", "x4k", "vimeo", "ucf101", "davis", "snu-film", "videos"]


@app.command("train")
def train_recipe(
    recipe: Annotated[Literal["gopro", "x4k", "vimeo", "flow", "shipped", "finetune"], typer.Argument()],
    data: Annotated[Path, typer.Option(help="The data set, or a directory of videos.")],
    out: Annotated[Path, typer.Option(help="Output directory for the weights, the checkpoint and the logs.")],
    minutes: Annotated[float | None, typer.Option(help="Training time. Overrides the recipe's budget.")] = None,
    steps: Annotated[int | None, typer.Option(help="Number of steps. Overrides the recipe's budget.")] = None,
    weights: Annotated[Path | None, typer.Option(help="Start from these weights, with their architecture.")] = None,
    settings: SettingsOption = None,
    save_every: Annotated[float, typer.Option(help="Minutes between checkpoints.")] = loop.SAVE_MINUTES,
    pretrained_raft: PretrainedRaftOption = True,
) -> None:
    """Train with a recipe. TrainingState the same command again to resume from the last checkpoint."""
    with report_user_errors():
        if minutes is not None and steps is not None:
            raise ValueError("pass --minutes or --steps, not both")
        budget = [f"{name}={value}" for name, value in (("minutes", minutes), ("steps", steps)) if value is not None]
        _run_training(recipe, [*(settings or []), *budget], data, out, pretrained_raft, weights, save_every)


@app.command("evaluate")
def evaluate_weights(
    dataset: Annotated[DatasetName, typer.Argument()],
    directory: Path,
    weights: Annotated[
        Path, typer.Option(help="Overrides the default weights.", show_default=False)
    ] = DEFAULT_WEIGHTS_PATH,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")] = False,
    preset: Preset = "balanced",
    device: str = "auto",
) -> None:
    """Evaluate on a test set by the paper's protocol."""
    with report_user_errors():
        scores = _evaluate_dataset(dataset, directory, weights, preset, device)
    if as_json:
        typer.echo(json.dumps(report.build_summary(scores)))
    else:
        Console().print(
            report.build_table((name, score, published.get_results(name)) for name, score in scores.items())
        )


@app.command("table")
def reproduce_table(
    number: Annotated[int, typer.Argument(min=1, max=4)],
    data: Annotated[Path, typer.Option(help="Has a directory for each data set, named as `evaluate` names them.")],
    out: Annotated[Path, typer.Option(help="Output directory. A run that several tables use is trained once.")],
    settings: SettingsOption = None,
    pretrained_raft: PretrainedRaftOption = True,
) -> None:
    """Train and evaluate every model in one of the paper's tables."""
    recipe, test_sets = published.TABLES[number]
    variants = [*published.VARIANTS, None] if number == 4 else [None]
    runs = {variant: out / (f"{recipe}-{variant.split('=')[1]}" if variant else recipe) for variant in variants}
    with report_user_errors():
        for dataset in test_sets:  # Report a missing test set before days of training.
            open_test_sets(dataset, data / dataset)
        with init_distributed() as (rank, _, _):
            for variant, directory in runs.items():
                _run_training(
                    recipe, [*(settings or []), *filter(None, [variant])], data / recipe, directory, pretrained_raft
                )
        if rank == 0:
            rows = [
                (f"{name}, {variant}" if variant else name, score, published.get_results(name, variant))
                for variant, directory in runs.items()
                for dataset in test_sets
                for name, score in _evaluate_dataset(dataset, data / dataset, directory / loop.WEIGHTS_NAME).items()
            ]
            Console().print(report.build_table(rows))


def _run_training(
    name: str,
    settings: list[str],
    data_directory: Path,
    output_directory: Path,
    pretrained_raft: bool,
    weights: Path | None = None,
    save_minutes: float = loop.SAVE_MINUTES,
) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    recipe = RECIPES[name]
    weights = weights or (DEFAULT_WEIGHTS_PATH if recipe.start == "shipped" else None)
    initial, initial_record = load_weights(weights) if weights else (None, None)
    if initial:
        recipe = replace(recipe, architecture=initial.architecture)
    if (checkpoint := output_directory / CHECKPOINT_NAME).exists():
        recipe, initial = adapt_recipe_to_checkpoint(recipe, checkpoint, initial is not None), None
    recipe = apply_settings(recipe, settings)

    torch.manual_seed(recipe.seed)
    network = Network(recipe.architecture)
    if initial and weights:
        load_into_wider_network(network, initial, weights)
    elif isinstance(network.flow, RaftFlow) and pretrained_raft and not checkpoint.exists():
        network.flow.load_pretrained()
    loop.train(recipe, network, data_directory, output_directory, initial_record, save_minutes)


def _evaluate_dataset(
    dataset: str, directory: Path, weights: Path, preset: Preset = "balanced", device: str = "auto"
) -> dict[str, Score]:
    test_sets, selected_device = open_test_sets(dataset, directory), select_devices(device)[0]
    return {
        name: evaluate(track_progress(examples, name, count), Settings(preset, grain=0), selected_device, weights)
        for name, (count, examples) in test_sets.items()
    }


if __name__ == "__main__":
    app()
