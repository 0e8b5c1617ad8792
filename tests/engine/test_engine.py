"""The engine's caches and batches, and its GPU code path. Nothing here needs VapourSynth."""

import gc
from fractions import Fraction

import numpy as np
import pytest
import torch

from tests.engine.clips import flatten_planes, make_pan, render_clip, use_fake_graphs
from vsrnvfi.engine.frames import HostFrame
from vsrnvfi.model.network import Network
from vsrnvfi.ops import cuda_graphs, kernels


def compute_max_error(actual, expected):
    return np.abs(actual - expected).max()


@pytest.mark.parametrize(("factor", "batch_size"), [(2, 1), (3, 8)])
def test_n_frames_cost_n_encodings_and_one_flow_estimate_per_pair(factor, batch_size):
    assert render_clip(make_pan(30), factor, batch_size=batch_size)[1] == (30, 30, 29, min(batch_size, 4))


def test_speculation_still_finds_scene_changes_and_duplicates():
    frames = make_pan(30)
    frames[13], frames[24:] = frames[12], [HostFrame([plane[::-1] for plane in each.planes]) for each in frames[24:]]
    batched = render_clip(frames, batch_size=4)[0]
    assert compute_max_error(batched, render_clip(frames)[0]) <= 1
    assert all(np.array_equal(batched[n], flatten_planes(frames[n])) for n in (12, 23))


@pytest.mark.parametrize("dedup", [False, True])
def test_a_batch_may_need_more_frames_than_the_caches_hold(dedup):
    frames = make_pan(16, 16, 32)
    options = {"frames": (frames + frames[-2:0:-1]) * 3, "positions": [Fraction(n, 2) for n in range(9, 160, 20)]}
    batched = render_clip(**options, batch_size=8, dedup=dedup)[0]
    assert compute_max_error(batched, render_clip(**options, dedup=dedup)[0]) <= 1


@pytest.mark.parametrize("preset", ["fast", "best"])
def test_presets_render_nearly_the_same_frames(preset):
    frames = make_pan(4, 96, 128)
    assert 0 < np.abs(render_clip(frames, preset=preset)[0] - render_clip(frames)[0]).mean() < 2


def test_running_out_of_memory_lowers_the_batch_size_and_then_names_the_setting(monkeypatch):
    synthesise_frame, max_batch_size = Network.synthesise_frame, 1

    def raise_out_of_memory(self, frames, features, estimate, t):
        if len(t) > max_batch_size:
            raise torch.OutOfMemoryError
        return synthesise_frame(self, frames, features, estimate, t)

    expected = render_clip(make_pan(6))[0]
    monkeypatch.setattr(Network, "synthesise_frame", raise_out_of_memory)
    assert compute_max_error(render_clip(make_pan(6), batch_size=4)[0], expected) <= 1
    max_batch_size = 0
    with pytest.raises(MemoryError, match='preset="fast"'):
        render_clip(make_pan(2))


def test_replayed_graphs_render_the_same_frames(monkeypatch):
    expected = render_clip(make_pan(12), 3)[0]
    use_fake_graphs(monkeypatch)
    assert compute_max_error(render_clip(make_pan(12), 3, batch_size=8)[0], expected) <= 1


def test_the_kernels_render_the_same_frames(use_host_kernels):
    with use_host_kernels() as launched_names:
        actual = render_clip(make_pan(5), 3, batch_size=4)[0]
    assert "warp_backward" in launched_names
    assert compute_max_error(actual, render_clip(make_pan(5), 3)[0]) <= 1


@pytest.mark.gpu
@pytest.mark.parametrize(("bit_depth", "batch_size"), [(8, 1), (8, 8), (10, 8)])
def test_a_gpus_frames_match_the_cpus_with_every_inference_kernel(bit_depth, batch_size, record_gpu_launches):
    frames = make_pan(12, 268, 480, bit_depth)
    actual = render_clip(frames, 3, "cuda", batch_size, bit_depth)[0]
    error = np.abs(actual - render_clip(frames, 3, bit_depth=bit_depth)[0]) / 2 ** (bit_depth - 8)
    assert error.mean() < 0.1 and np.quantile(error, 0.999) <= 1
    assert set(kernels.list_kernel_names()) - record_gpu_launches == {"splat_sum_backward"}
    assert not kernels.disabled_devices


@pytest.mark.gpu
def test_a_gpu_follows_motion_past_x_2048():
    frames = make_pan(4, 128, 4096)
    assert np.quantile(np.abs(render_clip(frames, device="cuda")[0] - render_clip(frames)[0]), 0.999) <= 1


def build_graphed_function(function):
    return cuda_graphs.GraphedFunction(function, torch.device("cuda"), torch.cuda.graph_pool_handle())


@pytest.mark.gpu
def test_an_earlier_filters_garbage_does_not_invalidate_a_capture():
    ones, earlier = torch.ones(1, device="cuda"), [build_graphed_function(torch.neg)]
    earlier[0](ones)

    def create_garbage_cycle(values):
        if torch.cuda.is_current_stream_capturing():
            cycle = [earlier.pop()]
            cycle.append(cycle)
            del cycle
            values = values + len([[] for _ in range(100_000)])
        return values

    assert build_graphed_function(create_garbage_cycle)(ones).item() == 100_001
    assert gc.isenabled()


@pytest.mark.gpu
def test_a_graph_survives_the_loss_of_the_shared_cublas_workspace():
    left, right = torch.rand(64, 32768, device="cuda"), torch.rand(32768, 64, device="cuda")
    kept, destroyed = build_graphed_function(torch.matmul), build_graphed_function(torch.matmul)
    kept(left, right), destroyed(left, right)
    del destroyed
    torch._C._cuda_clearCublasWorkspaces()  # torch 2.12 to 2.14 do this for the stream when a graph is destroyed.
    torch.cuda.empty_cache()
    torch.testing.assert_close(kept(left, right), left @ right)
