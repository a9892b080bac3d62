"""Optimise each scale-free loss alone, with every freedom to cheat, and judge with other means."""

import pytest
import torch
from scipy.spatial import KDTree
from test_losses import SCALE_FREE, over

import torchmanifold as tm
from torchmanifold import datasets as ds


def measures(points):
    points = (points - points.mean(0)).detach()
    size, spreads = points.square().sum(1).mean().sqrt(), torch.linalg.svdvals(points)
    spacing = torch.from_numpy(KDTree(points).query(points, 2)[0][:, 1]).median() / size
    return torch.stack([size, spreads[-1] / spreads[0], spacing])


def optimised(loss, start, dim, rate, steps):
    points, mixing = start.clone().requires_grad_(), torch.eye(dim + 1).requires_grad_()
    log_scale = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.Adam([points, mixing, log_scale], rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(points @ mixing * log_scale.exp(), dim).backward()
        optimizer.step()
    return (points @ mixing * log_scale.exp()).detach()


@over(SCALE_FREE)
def test_no_inflating_flattening_or_clumping(loss):
    start = ds.sphere(500, seed=21).with_gaussian_noise(0.03).points
    size, flatness, spacing = measures(optimised(loss, start, 2, 0.01, 250)) / measures(start)
    assert 0.7 < size < 1.4
    assert flatness > 0.7
    assert spacing > 0.6


@pytest.mark.parametrize("loss", [tm.residual_loss, tm.curvature_loss, tm.reach_loss])
def test_no_zigzag_hides_in_the_residuals(loss):
    angles = torch.arange(200) * 2 * torch.pi / 200
    radii = 1 + 0.01 * (-1) ** torch.arange(200) + 0.002 * torch.randn(200)
    start = radii[:, None] * torch.stack([angles.cos(), angles.sin()], 1)

    def turning(polygon):
        """The total turn of the polygon, which is 2 pi if it is convex."""
        sides = torch.view_as_complex(polygon.roll(1, 0) - polygon)
        return (sides / sides.roll(1)).angle().abs().sum()

    assert turning(start) > 200
    assert turning(optimised(loss, start, 1, 3e-4, 300)) < 25
