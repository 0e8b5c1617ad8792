import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from vsrnvfi.model.network import Network
from vsrnvfi.model.weights import DEFAULT_WEIGHTS_PATH, load_weights, read_tensors, write_tensors
from vsrnvfi.ops.warp import warp_backward
from vsrnvfi.training import step
from vsrnvfi.training.__main__ import app
from vsrnvfi.training.data.augment import augment_samples
from vsrnvfi.training.data.batches import collate_samples
from vsrnvfi.training.data.sampling import SampleStream
from vsrnvfi.training.data.splits import open_splits
from vsrnvfi.training.data.synthetic.scenes import LAYER_COUNT, SCENE_RANDOM_COUNT, Scenes
from vsrnvfi.training.loss import compute_loss, compute_sharpness_loss, compute_speckle_loss
from vsrnvfi.training.recipes import RECIPES, apply_settings

SMALL = ["patch=32", "batch=2", "warmup_steps=1", "mixed_precision=false", "validation_samples=4"]
NARROW = [f"{name}_widths=8" for name in ("confidence", "refinement", "range", "null")]
SINGLE_THREAD_CPU_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def build_arguments(recipe, data, output_directory, *extra_arguments, settings=()):
    return [
        "train",
        recipe,
        "--data",
        str(data),
        "--out",
        str(output_directory),
        *(f"--set={s}" for s in (*SMALL, *settings)),
        *map(str, extra_arguments),
    ]


def run_train(*parts, **options):
    return CliRunner().invoke(app, build_arguments(*parts, **options), catch_exceptions=False)


def load_first_batch(recipe, data, cache, count=2):
    stream = SampleStream(open_splits(recipe, data, cache).training, recipe)
    return augment_samples(collate_samples([stream[n] for n in range(count)]), recipe)


def read_optimiser_moments(output_directory):
    state = read_tensors(output_directory / "checkpoint.safetensors")[0]
    return torch.cat([state[name].flatten() for name in sorted(state) if name.endswith(("momentum", "exp_avg"))])


@pytest.fixture(scope="module")
def benchmarks(tmp_path_factory, write_images):
    directory = tmp_path_factory.mktemp("benchmarks")
    write_images(directory / "train/clip", (f"{n:04}.png" for n in range(65)))
    write_images(directory / "sequences/1/1", (f"im{n}.png" for n in range(1, 8)))
    (directory / "sep_trainlist.txt").write_text("1/1")
    return directory


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_takes_real_steps_and_its_loss_decreases(name, videos, benchmarks, tmp_path, monkeypatch):
    paper = RECIPES[name].dataset != "videos"
    data, settings = (benchmarks, ["batch=1", "validation_samples=1", "raft_iterations=1"]) if paper else (videos, [])
    # Repeat one batch, so that the loss decreases within a few steps.
    sample, losses = SampleStream.__getitem__, []
    monkeypatch.setattr(SampleStream, "__getitem__", lambda self, n: sample(self, n % self.recipe.batch))

    def record_loss(*arguments):
        loss_output = compute_loss(*arguments)
        losses.append(loss_output.loss.item())
        return loss_output

    monkeypatch.setattr(step, "compute_loss", record_loss)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert run_train(name, data, tmp_path, "--steps", 6, "--no-pretrained-raft", settings=settings).exit_code == 0
    assert len(losses) == 6 and losses[-1] < losses[0]
    assert load_weights(tmp_path / "weights.safetensors")[1]["dataset"] == RECIPES[name].dataset


def test_one_command_trains_and_scores_a_table(write_images, tmp_path):
    for directory in ("gopro/train/a", "gopro/test/a", "adobe240/a"):
        write_images(tmp_path / directory, (f"{n}.png" for n in range(25)))
    settings = [f"--set={setting}" for setting in (*SMALL, *NARROW, "flow=pyramid", "context=4", "steps=1")]
    command = ["table", "4", "--data", str(tmp_path), "--out", str(tmp_path / "runs"), *settings]
    table = CliRunner().invoke(app, command, catch_exceptions=False, env={"COLUMNS": "140"}).stdout
    assert table.count("(paper: 1500)") == 8
    assert "31.10 / 0.937" in next(line for line in table.splitlines() if "gopro, trajectory=linear" in line)
    assert load_weights(tmp_path / "runs/gopro-cubic/weights.safetensors")[0].architecture.trajectory == "cubic"


def test_the_papers_model_has_its_size_and_loads_rafts_weights(monkeypatch):
    from torchvision.models.optical_flow import Raft_Large_Weights, raft_large

    network, download = Network(RECIPES["gopro"].architecture), raft_large().state_dict()
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(10.1e6, rel=0.01)
    monkeypatch.setattr(Raft_Large_Weights, "get_state_dict", lambda *_, **__: download)
    network.flow.load_pretrained()
    torch.testing.assert_close(network.flow.raft.state_dict(), download)


def test_each_variant_of_table_4_makes_a_distinct_frame_and_learns(videos, tmp_path):
    start, frames = load_weights()[0].state_dict(), []
    trajectories = [f"trajectory={name}" for name in ("focalized", "linear", "quadratic2", "quadratic3", "cubic")]
    for variant in (*trajectories, "synthesis=range", "synthesis=null", "synthesis=unet"):
        recipe = apply_settings(RECIPES["shipped"], [*SMALL, "missing_share=0", variant])
        network = Network(recipe.architecture)
        network.load_state_dict(start)
        loss_output = compute_loss(network, recipe, load_first_batch(recipe, videos, tmp_path, 4))
        loss_output.loss.backward()
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters() if parameter.requires_grad)
        assert not any(torch.equal(loss_output.frame, other) for other in frames)
        frames.append(loss_output.frame)


def test_mixed_precision_gives_nearly_the_same_loss(videos, tmp_path):
    recipe = apply_settings(RECIPES["shipped"], SMALL)
    arguments = load_weights()[0], recipe, load_first_batch(recipe, videos, tmp_path, 4)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = compute_loss(*arguments).loss
    assert mixed.dtype == torch.float32 and mixed.item() == pytest.approx(compute_loss(*arguments).loss.item(), abs=0.1)


def test_a_killed_and_resumed_run_equals_an_uninterrupted_one(videos, tmp_path):
    settings = [*NARROW, "validation_samples=1"]

    def start_training(run_name):
        command = build_arguments(
            "shipped", videos, tmp_path / run_name, "--steps", 26, "--save-every", 0, settings=settings
        )
        return subprocess.Popen([sys.executable, "-m", "vsrnvfi.training", *command], env=SINGLE_THREAD_CPU_ENVIRONMENT)

    uninterrupted, interrupted, checkpoint = (
        start_training("uninterrupted"),
        start_training("resumed"),
        tmp_path / "resumed/checkpoint.safetensors",
    )
    while (
        not checkpoint.exists() or read_tensors(checkpoint)[1]["progress"]["step"] < 22
    ):  # After the first eigendecomposition.
        assert interrupted.poll() is None
        time.sleep(0.02)
    interrupted.kill()
    interrupted.wait()
    assert read_tensors(checkpoint)[1]["progress"]["step"] < 26
    assert start_training("resumed").wait() == uninterrupted.wait() == 0
    for file in ("checkpoint.safetensors", "weights.safetensors"):
        torch.testing.assert_close(
            *(read_tensors(tmp_path / run_name / file)[0] for run_name in ("resumed", "uninterrupted")), atol=0, rtol=0
        )


def test_a_checkpoint_is_never_half_written(tmp_path, monkeypatch):
    write_tensors(file := tmp_path / "checkpoint", {"a": torch.ones(1)}, {})
    monkeypatch.setattr(os, "fsync", lambda _: sys.exit())
    with pytest.raises(SystemExit):
        write_tensors(file, {"a": torch.zeros(1)}, {})
    assert read_tensors(file)[0]["a"] == 1


def test_two_processes_give_the_gradient_of_one_with_twice_the_batch(videos, tmp_path):
    def train_first_step(run_name, *launcher):
        command = build_arguments(
            "shipped",
            videos,
            tmp_path / run_name,
            "--steps",
            1,
            "--weights",
            DEFAULT_WEIGHTS_PATH,
            settings=["batch=4"],
        )
        subprocess.run(
            [sys.executable, *launcher, "-m", "vsrnvfi.training", *command],
            env=SINGLE_THREAD_CPU_ENVIRONMENT,
            check=True,
        )
        return read_optimiser_moments(tmp_path / run_name)

    loopback = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 {loopback}"
    one, two = train_first_step("one"), train_first_step("two", *torchrun.split())
    assert (one - two).norm() < 1e-3 * one.norm()


def test_a_budget_of_minutes_ends_a_run_that_tensorboard_can_show(videos, tmp_path):
    assert run_train("finetune", videos, tmp_path, "--minutes", 0.02).exit_code == 0
    assert read_tensors(tmp_path / "checkpoint.safetensors")[1]["progress"]["seconds"] >= 1.2
    assert load_weights(tmp_path / "weights.safetensors")[1]["started_from"] == load_weights()[1]
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()
    assert {"training/loss", "validation/score"} <= set(tags["scalars"]) and tags["images"]
    assert "another seed" in run_train("finetune", videos, tmp_path, "--minutes", 1, settings=["seed=5"]).stderr


@pytest.mark.parametrize(
    ("setting", "is_trained"),
    [
        ("part=flow", lambda name: name.startswith("flow.")),
        ("frozen=flow", lambda name: not name.startswith("flow.")),
        ("frozen=flow.rescue", lambda name: not name.startswith("flow.rescue.")),
    ],
)
def test_a_run_on_one_part_does_not_change_the_other_parameters(setting, is_trained, videos, tmp_path):
    settings = ["frozen=none", setting, "generated_share=1"]
    assert run_train("finetune", videos, tmp_path, "--steps", 1, settings=settings).exit_code == 0
    after = read_tensors(tmp_path / "checkpoint.safetensors")[0]
    for name, before in read_tensors(DEFAULT_WEIGHTS_PATH)[0].items():
        assert before.equal(after[f"network/{name}"]) != is_trained(name), name


@torch.no_grad()
def test_a_widened_network_starts_with_the_same_output(videos, tmp_path):
    shipped = load_weights()[0]
    widths = {name: value for name, value in vars(shipped.architecture).items() if name.endswith("_widths")}
    wider = [f"{name}={' '.join(str(width + 8) for width in value)}" for name, value in widths.items()]
    with torch.enable_grad():
        zero_learning_rate = ["learning_rate=0", "final_learning_rate=0"]
        assert (
            run_train("finetune", videos, tmp_path, "--steps", 1, settings=[*wider, *zero_learning_rate]).exit_code == 0
        )
    network = load_weights(tmp_path / "weights.safetensors")[0]
    batch = load_first_batch(apply_settings(RECIPES["shipped"], SMALL), videos, tmp_path / "cache")
    assert network.architecture.null_widths[0] == shipped.architecture.null_widths[0] + 8
    frames = (each(batch.frames[:, :4], batch.t, batch.gaps).frame for each in (network, shipped))
    torch.testing.assert_close(*frames, atol=1e-3, rtol=0)


def test_a_checkpoint_with_an_unknown_setting_names_it_and_its_weights_start_a_new_run(videos, tmp_path):
    first, checkpoint = tmp_path / "first", tmp_path / "first" / "checkpoint.safetensors"
    assert run_train("finetune", videos, first, "--steps", 1).exit_code == 0
    tensors, record = read_tensors(checkpoint)
    record["recipe"]["optimiser"] = "unknown"
    write_tensors(checkpoint, tensors, record)
    assert "another optimiser" in run_train("finetune", videos, first, "--steps", 2).stderr
    weights = "--weights", first / "weights.safetensors"
    assert run_train("finetune", videos, tmp_path / "second", "--steps", 1, *weights).exit_code == 0


def test_weights_that_a_run_did_not_make_are_not_overwritten(videos, tmp_path):
    (tmp_path / "weights.safetensors").write_bytes(b"existing")
    assert "another --out" in run_train("finetune", videos, tmp_path, "--steps", 1).stderr
    assert (tmp_path / "weights.safetensors").read_bytes() == b"existing"


@pytest.mark.parametrize(
    "setting",
    [
        "speed=3",
        "graphics_fraction=2",
        "batch=0",
        "trajectory=spline",
        "patch=30",
        "context=16",
        "null_widths=",
        "null_widths=8,8",
        "encoder_widths=64",
    ],
)
def test_a_bad_setting_is_one_line(setting, videos, tmp_path):
    result = run_train("finetune", videos, tmp_path, settings=[setting])
    assert result.exit_code == 1 and result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1


def test_a_synthetic_scenes_flow_agrees_with_its_frames():
    random = torch.Generator().manual_seed(0)
    scenes = Scenes(torch.rand(8, SCENE_RANDOM_COUNT, generator=random), 128)
    textures = torch.nn.functional.interpolate(
        torch.rand(8 * LAYER_COUNT, 3, 8, 8, generator=random), 128, mode="bicubic"
    )
    times = torch.tensor([0, 1, 0.3]).expand(8, 3)
    first, second, new = scenes.render_frames(textures.view(8, LAYER_COUNT, 3, 128, 128), times).unbind(1)
    flow_t_to_source, forward_flow = (
        scenes.compute_flows(1, times[:, 2:], times[:, :2]),
        scenes.compute_flows(1, times[:, :2], times[:, 1:]),
    )
    assert scenes.compute_flows(1, times[:, 1:], times[:, 1:]).abs().max() < 1e-3
    for start, end, flow in (
        (first, second, forward_flow[:8]),
        (second, new, forward_flow[8:]),
        (new, first, flow_t_to_source[:8]),
        (new, second, flow_t_to_source[8:]),
    ):
        change = (end - start).abs()
        assert (warp_backward(end, flow) - start).abs()[change > 0.02].median() < 0.05 * change[change > 0.02].median()


@pytest.mark.parametrize("has_degradations", [False, True])
def test_only_degradations_hide_uneven_gaps(has_degradations, videos, tmp_path):
    recipe = apply_settings(
        RECIPES["shipped"],
        [
            *SMALL,
            "missing_share=0",
            "two_frame_fraction=0",
            "motion_variations=false",
            f"camera_faults={has_degradations}",
        ],
    )
    stream = SampleStream(open_splits(recipe, videos, tmp_path).training, recipe)
    samples = [stream[index].tensors for index in range(60)]
    hidden = [sample for sample in samples if not sample.times.diff()[:3:2].allclose(sample.stated_gaps)]
    assert bool(hidden) == has_degradations and all((sample.stated_gaps == 1).all() for sample in hidden)


@pytest.mark.gpu
def test_a_gpus_replayed_steps_match_the_cpus(videos, tmp_path, monkeypatch):
    def train_and_read_moments(run_name, *settings):
        settings = ["batch=8", "patch=64", "generated_share=0.3", "learning_rate=1e-6", *settings]
        assert run_train("finetune", videos, tmp_path / run_name, "--steps", 4, settings=settings).exit_code == 0
        return read_optimiser_moments(tmp_path / run_name)

    full, mixed = train_and_read_moments("full"), train_and_read_moments("mixed", "mixed_precision=true")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    expected = train_and_read_moments("cpu")
    assert torch.cosine_similarity(full, expected, 0) > 0.98 and torch.cosine_similarity(mixed, expected, 0) > 0.8


def test_a_gradient_that_is_not_finite_is_discarded(videos, tmp_path, monkeypatch, caplog):
    def return_infinite_loss(*arguments):
        loss_output = compute_loss(*arguments)
        return loss_output._replace(loss=loss_output.loss * torch.inf)

    monkeypatch.setattr(step, "compute_loss", return_infinite_loss)
    assert run_train("finetune", videos, tmp_path, "--steps", 1).exit_code == 0
    assert "not finite" in caplog.text and not read_optimiser_moments(tmp_path).any()


def test_only_detail_that_fusion_invents_counts_as_speckle():
    flat, noisy = torch.zeros(1, 3, 20, 20), torch.rand(1, 3, 20, 20, generator=torch.Generator().manual_seed(0))

    def compute_speckle(fused, unfused, target):
        return compute_speckle_loss(SimpleNamespace(frame=fused, unfused_frame=unfused), target)

    assert compute_speckle(noisy, flat, flat) > 1
    assert compute_speckle(noisy, noisy, flat) == compute_speckle(noisy, flat, noisy) == 0
    assert compute_speckle(flat, noisy, noisy) == 0


@torch.no_grad()
def test_hallucinated_detail_does_not_count_as_sharpness(videos, tmp_path):
    network, batch = load_weights()[0], load_first_batch(apply_settings(RECIPES["shipped"], SMALL), videos, tmp_path)
    network.fusion = None  # Its weights respond to the pattern, which changes the loss in either direction.
    baseline = network(batch.frames[:, :4], batch.t, batch.gaps)
    network.synthesis.null.head.weight[:6] = torch.linspace(-3, 3, network.architecture.null_widths[0]).view(-1, 1, 1)
    patterned, sharper = network(batch.frames[:, :4], batch.t, batch.gaps), batch.frames[:, 4] * 2
    assert (patterned.frame - baseline.frame).abs().mean() > 1e-3
    assert compute_sharpness_loss(patterned, sharper).item() == pytest.approx(
        compute_sharpness_loss(baseline, sharper).item(), abs=1e-4
    )
