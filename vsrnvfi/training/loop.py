"""The training loop, for one process or for several under torchrun."""

import copy
import itertools
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from vsrnvfi.model.network import Network
from vsrnvfi.model.weights import save_weights
from vsrnvfi.ops.colour import convert_yuv_to_rgb
from vsrnvfi.training.checkpoint import CHECKPOINT_NAME, TrainingState
from vsrnvfi.training.data.augment import augment_samples
from vsrnvfi.training.data.batches import LoadedBatch, collate_samples, move_to_device
from vsrnvfi.training.data.sampling import SampleStream
from vsrnvfi.training.data.splits import DataSplits, open_splits
from vsrnvfi.training.distributed import broadcast_elapsed_time, init_distributed, main_process_first
from vsrnvfi.training.loss import compute_loss
from vsrnvfi.training.optimiser import compute_learning_rate, create_optimiser
from vsrnvfi.training.recipes import Recipe
from vsrnvfi.training.step import TrainingStep

logger = logging.getLogger(__name__)

WEIGHTS_NAME = "weights.safetensors"
SAVE_MINUTES = 4.0
_LOG_INTERVAL_STEPS = 50


def train(
    recipe: Recipe,
    network: Network,
    data_directory: Path,
    output_directory: Path,
    initial_record: dict[str, Any] | None,
    save_minutes: float,
) -> None:
    """Train until the budget is spent, and resume from the checkpoint in `output_directory` if there is one.

    `initial_record` is the training record of the weights file that initialised `network`, if any.
    """
    with init_distributed() as (rank, world_size, device):
        if recipe.batch % world_size:
            raise ValueError(f"batch={recipe.batch} is not divisible by the number of processes, {world_size}")
        checkpoint, weights = output_directory / CHECKPOINT_NAME, output_directory / WEIGHTS_NAME
        if weights.exists() and not checkpoint.exists():
            raise ValueError(f"{weights} exists and has no checkpoint; use another --out directory")
        with main_process_first(rank, world_size):
            data = open_splits(recipe, data_directory, output_directory / "cache")
        output_directory.mkdir(parents=True, exist_ok=True)
        network = network.to(device).train()
        for name, parameter in network.named_parameters():
            if not recipe.is_trainable(name):
                parameter.requires_grad_(False)
        state = TrainingState(recipe, network, copy.deepcopy(network).eval(), create_optimiser(network, recipe))
        if checkpoint.exists():
            state.restore_checkpoint(checkpoint)
            logger.info("Resuming from step %d", state.step)

        run_step = TrainingStep(state, device, world_size)
        writer = SummaryWriter(str(output_directory / "tensorboard"), purge_step=state.step + 1) if rank == 0 else None
        step_count = recipe.steps or (recipe.epochs or 1) * max(1, data.epoch_size // recipe.batch)

        def validate_and_save() -> None:
            if writer:
                metric = _run_validation(state, data, device, writer)
                if state.best_validation_metric is None or metric > state.best_validation_metric:
                    state.best_validation_metric = metric
                    record = {
                        **asdict(recipe),
                        "steps_done": state.step,
                        "minutes_done": round(state.elapsed_seconds / 60, 1),
                    }
                    record |= {"validation": metric, "started_from": initial_record}
                    save_weights(weights, state.ema_network, record)
                state.save_checkpoint(checkpoint)

        if writer and not checkpoint.exists():
            state.save_checkpoint(checkpoint)  # The checkpoint marks the weights file as resumable.
        if initial_record and state.best_validation_metric is None:
            validate_and_save()  # The result must never be worse than the initial weights.
        start_time, last_save_seconds = time.monotonic() - state.elapsed_seconds, state.elapsed_seconds
        recent_metrics = []
        for samples in _load_batches(data, recipe, state.step, rank, world_size, device):
            progress = state.elapsed_seconds / 60 / recipe.minutes if recipe.minutes else state.step / step_count
            if progress >= 1:
                break
            recent_metrics.append(
                run_step(move_to_device(samples, device), compute_learning_rate(recipe, state.step, progress))
            )
            state.elapsed_seconds = broadcast_elapsed_time(time.monotonic() - start_time, world_size)
            if state.step == 1 or len(recent_metrics) == _LOG_INTERVAL_STEPS:
                (loss, metric, discarded_fraction), recent_metrics = torch.stack(recent_metrics).mean(0).tolist(), []
                if writer:
                    writer.add_scalar("training/loss", loss, state.step)
                    writer.add_scalar("training/score", metric, state.step)
                    logger.info("step %d, %.0f%%: loss %.3f, metric %.3f", state.step, progress * 100, loss, metric)
                    if discarded_fraction:
                        logger.warning(
                            "%.0f%% of the last gradients were not finite, and were discarded", discarded_fraction * 100
                        )
            if state.elapsed_seconds - last_save_seconds >= save_minutes * 60:
                validate_and_save()
                last_save_seconds = state.elapsed_seconds
        validate_and_save()
        if writer:
            writer.close()


def _load_batches(
    data: DataSplits, recipe: Recipe, step: int, rank: int, world_size: int, device: torch.device
) -> Iterator[LoadedBatch]:
    """Return this rank's part of every batch from `step` on."""
    per_rank_batch_size = recipe.batch // world_size
    indices = (
        range(n, n + per_rank_batch_size)
        for n in itertools.count(step * recipe.batch + rank * per_rank_batch_size, recipe.batch)
    )
    # On a CPU the cores are the training device, and loader workers would compete with it.
    on_gpu = device.type == "cuda"
    worker_count = max(1, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 2) if on_gpu else 0
    stream = SampleStream(data.training, recipe)
    loader = DataLoader(
        stream,
        batch_sampler=map(list, indices),
        collate_fn=collate_samples,
        num_workers=worker_count,
        pin_memory=on_gpu,
    )
    return iter(loader)


@torch.no_grad()
def _run_validation(state: TrainingState, data: DataSplits, device: torch.device, writer: SummaryWriter) -> float:
    """Return the mean metric of the EMA network on fixed validation samples, at every downscale factor in use."""
    recipe = replace(state.recipe, seed=2**31, batch=min(4, state.recipe.batch))
    stream, indices = SampleStream(data.validation, recipe), range(recipe.validation_samples)
    metrics_by_factor: dict[int, list[torch.Tensor]] = {}
    for samples in DataLoader(stream, recipe.batch, sampler=indices, collate_fn=collate_samples):
        batch = augment_samples(move_to_device(samples, device), recipe)
        loss_output = compute_loss(state.ema_network, recipe, batch)
        metrics_by_factor.setdefault(samples.downscale_factor, []).append(loss_output.metric)
    if loss_output.frame is not None:
        overlay, target = batch.frames[:, 1:3].mean(1), batch.frames[:, 4]
        images = convert_yuv_to_rgb(torch.cat([overlay, loss_output.frame, target], -1)).clamp(0, 1)
        writer.add_image("inputs, prediction, target", torch.cat(images.unbind(), 1), state.step)
    if len(metrics_by_factor) > 1:
        for factor, metrics in metrics_by_factor.items():
            metric = torch.stack(metrics).mean().item()
            writer.add_scalar(f"validation/score_at_reduction_{factor}", metric, state.step)
            logger.info("step %d: validation metric %.3f at reduction %d", state.step, metric, factor)
    metric = torch.stack([*itertools.chain(*metrics_by_factor.values())]).mean().item()
    writer.add_scalar("validation/score", metric, state.step)
    logger.info("step %d: validation metric %.3f", state.step, metric)
    return metric
