"""The sample stream, the degradations and the variations of synthetic motion."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from vsrnvfi.ops.warp import warp_backward
from vsrnvfi.training.data import degradations
from vsrnvfi.training.data.augment import augment_samples
from vsrnvfi.training.data.batches import collate_samples
from vsrnvfi.training.data.random_table import RandomTable
from vsrnvfi.training.data.sampling import SampleStream
from vsrnvfi.training.data.splits import open_splits
from vsrnvfi.training.data.synthetic.graphics import GraphicsPlan
from vsrnvfi.training.data.synthetic.scenes import LAYER_COUNT, SCENE_RANDOM_COUNT, Scenes
from vsrnvfi.training.data.synthetic.variations import VARIATION_RANDOM_COUNT, MotionVariations
from vsrnvfi.training.recipes import RECIPES, apply_settings


@pytest.fixture
def open_stream(videos, tmp_path):
    def open_with_settings(*settings):
        recipe = apply_settings(RECIPES["shipped"], ["patch=32", "batch=8", *settings])
        return SampleStream(open_splits(recipe, videos, tmp_path).training, recipe)

    return open_with_settings


def load_step(stream, step):
    return collate_samples([stream[step * stream.recipe.batch + n] for n in range(stream.recipe.batch)])


def sample_table(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(shape[-1]))


def test_a_run_has_two_batch_signatures_and_the_stated_fractions(open_stream):
    stream = open_stream()
    batches = [load_step(stream, step) for step in range(20)]
    signatures = {tuple(getattr(leaf, "shape", leaf) for leaf in tree_leaves(batch)) for batch in batches}
    assert len(signatures) == 2
    assert [batch.downscale_factor for batch in batches].count(4) == 8
    assert {(len(batch.graphics_indices), batch.synthetic_count) for batch in batches} == {(3, 3)}
    is_two_frame = torch.cat([batch.samples.stated_gaps for batch in batches]).eq(0).all(1)
    assert 0.06 < is_two_frame.float().mean() < 0.2


@pytest.mark.parametrize(("step", "size", "scale", "working_size"), [(0, 32, 1, 16), (2, 40, 0.5, 10)])
def test_the_flow_grids_follow_the_downscale_factor(open_stream, step, size, scale, working_size):
    stream = open_stream()
    batch = augment_samples(load_step(stream, step), stream.recipe)
    assert (batch.frames.shape[-1], batch.scale) == (size, scale)
    expected = [working_size // 2, working_size // 2, working_size]
    assert [flow.shape[-1] for flow in batch.scene_flows] == expected
    assert [graphics.flow.shape[-1] for graphics in batch.graphics_flows] == expected


def test_bars_are_exactly_constant_under_all_degradations(open_stream, monkeypatch):
    plan = GraphicsPlan("bars", "moving", True)
    monkeypatch.setattr("vsrnvfi.training.data.sampling.sample_graphics_plan", lambda *_: plan)
    monkeypatch.setattr("vsrnvfi.training.data.synthetic.graphics._EXTRA_OVERLAY_PROBABILITY", 0)
    stream = open_stream("graphics_fraction=1", "grain_fraction=1", "compression_fraction=1")
    loaded = load_step(stream, 0)
    for frames, layer in zip(augment_samples(loaded, stream.recipe).frames, loaded.graphics.layer, strict=True):
        bars = frames[:, :, layer[0, :, :, 3] == 255]
        assert bars.numel() and (bars == bars[:1, :, :1]).all() and bars[0, 0, 0] < 0.07 and not bars[:, 1:].any()


def test_grain_has_the_stated_strength_and_is_independent_in_each_input():
    frames, seeds = torch.zeros(16, 5, 3, 64, 64), torch.arange(16) * 987_654_321_987
    degradations.add_film_grain(frames, RandomTable(sample_table(16, 8), 4), seeds, 1.0)
    sigmas = frames[:, :4, 0].std((1, 2, 3)) * 255
    assert 0.9 < sigmas.min() < 3 and 6 < sigmas.max() < 8.3 and not frames[:, 4].any()
    assert torch.cosine_similarity(frames[:, 1, 0].flatten(1), frames[:, 2, 0].flatten(1)).abs().max() < 0.12


def test_compression_changes_only_the_selected_inputs_and_each_frame_differently():
    original = F.interpolate(sample_table(2, 3, 12, 12), 36, mode="bicubic")[:, None].expand(2, 5, 3, 36, 36)
    frames = original.clone()
    degradations.add_compression_artefacts(frames, RandomTable(sample_table(2, 8), 4), torch.tensor([1.0, 0.0]))
    assert frames[1].equal(original[1]) and frames[0, 4].equal(original[0, 4])
    assert 0.5 < (frames[0, :4] - original[0, :4]).std() * 255 < 10
    assert not frames[0, 1].equal(frames[0, 2])


def test_synthetic_scenes_include_each_variation_of_motion():
    count, size = 400, 256
    variations = MotionVariations(sample_table(count, VARIATION_RANDOM_COUNT), size)
    scenes = Scenes(sample_table(count, SCENE_RANDOM_COUNT), size, variations)

    def compute_flow(end):
        return scenes.compute_flows(16, torch.zeros(count, 1), torch.full((count, 2), end))[:count].flatten(2) * 16

    previous, middle, forward = map(compute_flow, (-1.0, 0.5, 1.0))
    speed, is_linear = forward.norm(dim=1), (middle - forward / 2).norm(dim=1) < 0.02
    median_speed = speed.median(1).values
    assert ((median_speed > 0.1) & (median_speed < 2)).float().mean() > 0.15
    is_pan = (forward.std(2).amax(1) < 0.01) & is_linear.all(1)
    assert 0.2 * size < median_speed[is_pan].max() <= 0.25 * size
    jitter = (previous + forward).norm(dim=1)[is_pan, 0]
    assert ((jitter > 0.1) & (jitter < 3)).any() and (jitter < 0.01).any()
    is_on_twos = (previous.norm(dim=1) < 0.01) & (speed > 2) & is_linear
    is_on_ones = previous.norm(dim=1) > 2
    assert (is_on_twos.any(1) & (is_on_ones.float().mean(1) > 0.5)).any()


def test_the_flow_of_a_scene_with_variations_agrees_with_its_outer_frames():
    count, size = 16, 64
    variations = MotionVariations(sample_table(count, VARIATION_RANDOM_COUNT), size)
    scenes = Scenes(sample_table(count, SCENE_RANDOM_COUNT), size, variations)
    textures = F.interpolate(sample_table(count * LAYER_COUNT, 3, 6, 6), size, mode="bicubic").unflatten(0, (count, -1))
    # No flow explains changing shading. The error that remains is that of resampling at sub-pixel offsets.
    for layer in scenes.layers:
        layer.layer_texture.shading.zero_()
    times = torch.tensor([0, -1.1, 1.9]).expand(count, 3)
    start, *ends = scenes.render_frames(textures, times).unbind(1)
    for end, flow in zip(ends, scenes.compute_flows(1, times[:, :1], times[:, 1:]).chunk(2), strict=True):
        change = (end - start).abs()
        is_compared = (change > 0.02) & (warp_backward(torch.ones_like(end), flow, "zeros") > 0.99)
        assert (warp_backward(end, flow) - start).abs()[is_compared].median() < 0.1 * change[is_compared].median()
