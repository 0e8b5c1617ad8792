"""`python -m benchmarks.ablation`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
import typer

from vsrnvfi.model.network import Network
from vsrnvfi.model.weights import load_weights
from vsrnvfi.training import loop
from vsrnvfi.training.recipes import Recipe, apply_settings

VARIANTS = [
    "trajectory=focalized",
    "seed=1",
    "trajectory=linear",
    "trajectory=quadratic2",
    "trajectory=quadratic3",
    "synthesis=unet",
    "synthesis=range",
    "synthesis=null",
    "completion_widths=",
]
"""Each is one change to the full model. Another seed shows how much of a difference is noise."""


def main(
    data_directory: Annotated[Path, typer.Argument(help="A directory of videos to train on.")],
    output_directory: Annotated[Path, typer.Argument(help="Gets a subdirectory for each run.")],
    variant: Annotated[list[str] | None, typer.Option(help="Only these, as NAME=VALUE.")] = None,
    steps: int = 1500,
) -> None:
    """Train each variant briefly from scratch, on the frozen pretrained flow network. Prints Markdown."""
    pretrained, _ = load_weights()
    # With camera motion compensation, even the linear variant would curve.
    base_recipe = Recipe(
        replace(pretrained.architecture, camera=False, fusion_widths=()),
        frozen="flow",
        batch=3,
        patch=128,
        warmup_steps=20,
    )
    print("| Variant | Held-out clips, dB |\n|---|---|")
    for setting in variant or VARIANTS:
        recipe = apply_settings(base_recipe, [f"steps={steps}", "validation_samples=240", setting])
        run_directory = output_directory / setting.replace("=", "-")
        torch.manual_seed(recipe.seed)
        network = Network(recipe.architecture)
        network.flow = pretrained.flow
        # All runs share one copy of the decoded videos.
        (output_directory / "cache").mkdir(parents=True, exist_ok=True)
        if not run_directory.exists():
            run_directory.mkdir()
            (run_directory / "cache").symlink_to(Path("..", "cache"), target_is_directory=True)
        loop.train(recipe, network, data_directory, run_directory, None, torch.inf)
        psnr = load_weights(run_directory / loop.WEIGHTS_NAME)[1]["validation"]
        print(f"| `{setting}` | {psnr:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
