"""Seeded property tests of the equations."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck

from vsrnvfi.ops.affine import evaluate_affine, fit_affine
from vsrnvfi.ops.colour import convert_rgb_to_yuv, convert_yuv_to_rgb
from vsrnvfi.ops.correlation import compute_correlation
from vsrnvfi.ops.filters import apply_box_blur
from vsrnvfi.ops.render import WarpParameters, render_candidates
from vsrnvfi.ops.splat import splat_softmax, splat_sum
from vsrnvfi.ops.trajectory import Trajectory, TrajectoryFlows, fit_cubic, fit_focalized_quadratic
from vsrnvfi.ops.warp import compose_flows, warp_backward

pytestmark = pytest.mark.usefixtures("set_seed")


@pytest.fixture(params=range(3))
def set_seed(request):
    torch.manual_seed(request.param)


def sample_normal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def make_flows(times, flows=None):
    return TrajectoryFlows(
        *(sample_normal(3, 1, 2, 3, 4) if flows is None else flows), *torch.tensor(times).double().view(2, 1, 1, 1, 1)
    )


@pytest.mark.parametrize("times", [(-1, 2), (-0.3, 3.5)])
def test_the_fit_equals_a_weighted_least_squares_solve(times):
    flows, logits = make_flows(times), sample_normal(1, 3, 3, 4) * 3
    fit = fit_focalized_quadratic(flows, F.pad(logits, (0, 0, 0, 0, 0, 1), value=-torch.inf))
    moments = np.array([[tau**2, tau] for tau in (flows.previous_time.item(), 1, flows.second_next_time.item())])
    for y, x in np.ndindex(3, 4):
        root = logits[0, :, y, x].softmax(0).sqrt().numpy()[:, None]
        observed = np.array([flow[0, :, y, x].numpy() for flow in flows[:3]])
        a, b = np.linalg.lstsq(root * moments, root * observed)[0]
        assert np.allclose([term[0, :, y, x] for term in fit.coefficients], [b, a])


def test_with_no_neighbours_the_trajectory_is_straight():
    flows, logits = make_flows((-1, 2)), sample_normal(1, 4, 3, 4)
    logits[:, ::2] = -torch.inf
    assert torch.allclose(fit_focalized_quadratic(flows, logits).evaluate(torch.tensor(0.25)), flows.to_next / 4)


def test_the_cubic_passes_through_all_three_flows():
    flows = make_flows((-0.5, 2.5))
    for time, flow in zip((-0.5, 1.0, 2.5), flows[:3], strict=True):
        assert torch.allclose(fit_cubic(flows).evaluate(torch.tensor(time)), flow)


def test_trajectories_of_any_degrees_add():
    short, long, t = (
        Trajectory(sample_normal(2, 5).unbind()),
        Trajectory(sample_normal(4, 5).unbind()),
        sample_normal(5),
    )
    assert torch.allclose(short.add(long).evaluate(t), short.evaluate(t) + long.evaluate(t))
    assert torch.allclose(long.add(short).evaluate(t), short.evaluate(t) + long.evaluate(t))


def test_an_affine_fit_follows_the_majority():
    coefficients = sample_normal(2, 3, 4)
    tensors = evaluate_affine(coefficients, (20, 30))
    tensors[..., 5:15, 8:22] += sample_normal(2, 4, 1, 1) * 3
    assert torch.allclose(fit_affine(tensors, torch.ones_like(tensors[:, :1])).coefficients, coefficients, atol=0.01)


def test_splatting_is_the_adjoint_of_warping():
    x, y, flow = sample_normal(2, 3, 7, 9), sample_normal(2, 3, 7, 9), sample_normal(2, 2, 7, 9) * 4
    assert (splat_sum(x, flow) * y).sum().item() == pytest.approx((x * warp_backward(y, flow, "zeros")).sum().item())


def test_softmax_splatting_keeps_a_flat_frame_flat_up_to_its_holes():
    values, coverage = splat_softmax(
        torch.full((1, 1, 9, 9), 0.7).double(), sample_normal(1, 2, 9, 9) * 3, sample_normal(1, 1, 9, 9) * 3
    )
    assert torch.allclose(values[coverage > 1e-3], torch.tensor(0.7).double())
    assert (coverage == 0).any() and (values[coverage == 0] == 0).all()


def test_importance_puts_one_layer_over_another():
    values, flow = torch.tensor([[[[1.0, 5.0]]]]), torch.tensor([[[[1.0, 0.0]], [[0.0, 0.0]]]])
    assert splat_softmax(values, flow, torch.tensor([[[[1e4, -1e4]]]])).values[0, 0, 0, 1] == pytest.approx(1, abs=1e-5)


def test_gradients_pass_a_numerical_check():
    def check_gradient(function, *shapes):
        return gradcheck(function, [sample_normal(*shape).requires_grad_() for shape in shapes], fast_mode=True)

    assert check_gradient(lambda *inputs: tuple(splat_softmax(*inputs)), (1, 2, 4, 5), (1, 2, 4, 5), (1, 1, 4, 5))
    assert check_gradient(
        lambda f, logits: fit_focalized_quadratic(make_flows((-1, 2), f), logits).coefficients,
        (3, 1, 2, 3, 4),
        (1, 4, 3, 4),
    )
    assert check_gradient(lambda a, b: compute_correlation(a, b, 2), (1, 3, 5, 6), (1, 3, 5, 6))
    assert check_gradient(apply_box_blur, (1, 1, 4, 5))
    sources = sample_normal(2, 1, 1, 8, 6)
    assert check_gradient(
        lambda *tensors: render_candidates(*sources, WarpParameters(*tensors))[:3],
        (1, 4, 4, 3),
        (1, 2, 4, 3),
        (1, 1, 4, 3),
    )


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (8, 12)])
def test_correlation_is_a_dot_product_at_each_offset(size):
    first, second = sample_normal(2, 2, 3, *size)
    expected = (F.unfold(second, 7, padding=3).view(2, 3, 49, *size) * first[:, :, None]).sum(1)
    assert torch.allclose(compute_correlation(first, second, 3), expected.permute(0, 2, 3, 1))


def test_blur_is_a_box_mean():
    field = sample_normal(1, 2, 5, 6)
    assert torch.allclose(apply_box_blur(field, 2), F.avg_pool2d(F.pad(field, (2,) * 4, mode="replicate"), 5, 1))


def test_composed_flows_warp_as_one_after_the_other():
    frame, first, second = (
        sample_normal(1, 1, 12, 12),
        sample_normal(1, 2, 12, 12).clamp(-2, 2).round(),
        sample_normal(1, 2, 12, 12),
    )
    assert torch.allclose(
        warp_backward(frame, compose_flows(first, second))[..., 2:-2, 2:-2],
        warp_backward(warp_backward(frame, second), first)[..., 2:-2, 2:-2],
    )


def test_the_colour_transform_is_reversible():
    rgb = sample_normal(2, 3, 4, 4)
    assert torch.allclose(convert_yuv_to_rgb(convert_rgb_to_yuv(rgb)), rgb)
