import copy
from dataclasses import replace

import pytest
import torch

from vsrnvfi.model.architecture import Architecture
from vsrnvfi.model.network import Network
from vsrnvfi.model.weights import load_weights


@pytest.fixture(scope="module")
def network():
    return load_weights()[0]


@pytest.fixture
def window():
    """Return a smooth texture (1, 4, 3, 64, 96) that accelerates."""
    noise = torch.rand(1, 3, 16, 32, generator=torch.Generator().manual_seed(0))
    frame = torch.nn.functional.interpolate(noise, scale_factor=4, mode="bicubic")
    return torch.stack([frame[..., x : x + 96] for x in (0, 3, 9, 18)], 1)


@torch.no_grad()
def test_the_reversed_window_at_one_minus_t_gives_the_same_motion(network, window):
    gaps = torch.tensor([[0.8, 1.3]])
    forward = network(window, torch.tensor([0.3]), gaps).synthesis.motion
    backward = network(window.flip(1), torch.tensor([0.7]), gaps.flip(1)).synthesis.motion
    torch.testing.assert_close(tuple(forward), tuple(tensor.flip(0) for tensor in backward), atol=2e-3, rtol=0)


@torch.no_grad()
def test_a_missing_neighbour_has_no_influence(network, window):
    other, gaps = window.clone(), torch.tensor([[0.0, 1.0]])
    other[:, 0] = torch.rand_like(other[:, 0])
    assert torch.equal(*(network(frames, torch.tensor([0.5]), gaps).frame for frames in (window, other)))


@torch.no_grad()
@pytest.mark.parametrize("gap", [1, 2])
def test_occluded_pixels_keep_their_velocity(network, gap):
    """The background pans behind a still subject, and each flow gives what the subject hides the subject's motion."""
    noise = torch.rand(2, 3, 24, 64, generator=torch.Generator().manual_seed(0))
    background, subject = torch.nn.functional.interpolate(noise, scale_factor=4, mode="bicubic").chunk(2)
    covered = torch.zeros(48, 128, dtype=torch.bool)
    covered[12:36, 56:72] = True
    fine = covered.repeat_interleave(2, 0).repeat_interleave(2, 1)
    coarse = [network.context(subject.where(fine, background.roll(12 * t, 3))).coarse for t in (-gap, 0, 1, 1 + gap)]

    def make_flows(time):
        return torch.cat(
            [torch.tensor([x, 0.0]).view(1, 2, 1, 1) * ~(covered | covered.roll(-x, 1)) for x in (6 * time, -6 * time)]
        )

    pair_flows = [make_flows(time) for time in (gap, gap, 1, gap, gap)]
    estimate, _ = network.fit_trajectory(coarse, pair_flows, torch.tensor([[gap, gap, 0.0, 0.0]]))
    assert estimate.flow_to_next[0, 0, 14:34, 51:55].mean().item() == pytest.approx(6, abs=1.5)
    assert estimate.flow_to_next[1, 0, 14:34, 73:77].mean().item() == pytest.approx(-6, abs=1.5)
    assert estimate.flow_to_next[..., 14:34, 58:70].abs().mean() < 0.3


@torch.no_grad()
def test_sharpening_is_bounded_and_skips_static_pixels(network, window):
    def measure_detail_gain(frames, sharpening):
        changed = Network(replace(network.architecture, sharpening=sharpening))
        changed.load_state_dict(network.state_dict())
        return changed(frames, torch.tensor([0.5])).synthesis.warp_parameters.weights.sum(1)

    grain = torch.randn(window.shape, generator=torch.Generator().manual_seed(0)) * 0.03
    still, moving = window[:, :1] + grain, window + grain
    assert (measure_detail_gain(still, 0.06) / measure_detail_gain(still, 0)).mean() < 1.003
    torch.testing.assert_close(measure_detail_gain(moving, 0.06), measure_detail_gain(moving, 0) * 1.06)


@torch.no_grad()
def test_despeckling_leaves_a_clean_pan_unchanged(network, window):
    plain = Network(replace(network.architecture, despeckle=False)).eval()
    plain.load_state_dict(network.state_dict())
    actual, expected = (each(window, torch.tensor([0.5])).frame[..., 16:-16, 16:-16] for each in (network, plain))
    assert network.architecture.despeckle and (actual - expected).abs().max() * 255 < 0.5


def test_the_reconstruction_loss_reaches_every_parameter(window):
    network = Network(Architecture(stretch=True, completion_widths=(8, 8)))
    window[..., 32:, :] = window[..., 32:, :].flip(-1)  # One global translation would bypass the flow network.
    network(window, torch.tensor([0.4])).frame.square().mean().backward()
    assert [name for name, parameter in network.named_parameters() if not parameter.grad.any()] == []


@torch.no_grad()
def test_half_precision_convolutions_hardly_change_the_frame(network, window, use_host_kernels):
    half = copy.deepcopy(network).convert_convolutions(torch.float16)
    frames = [each(window, torch.tensor([0.5])).frame for each in (network, half)]
    with use_host_kernels() as launched_names:
        frames.append(half(window, torch.tensor([0.5])).frame)
    assert launched_names > {"add_bias_leaky_relu", "add_bias_upsample_add", "add_bias_to_planar"}
    for frame in frames[1:]:
        assert frame.dtype == torch.float32 and (frame - frames[0]).abs().mean() * 255 < 0.1


@torch.no_grad()
def test_six_frames_whose_outermost_are_missing_equal_four(network, window):
    padded = torch.cat([torch.rand_like(window[:, :1]), window, torch.rand_like(window[:, :1])], 1)
    actual = network(padded, torch.tensor([0.5]), torch.tensor([[1.0, 1.0, 0.0, 0.0]])).frame
    torch.testing.assert_close(actual, network(window, torch.tensor([0.5])).frame, atol=1e-4, rtol=0)
