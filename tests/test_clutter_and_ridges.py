import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold.datasets import klein_bottle, sphere, torus, trefoil


@pytest.mark.parametrize(
    ("shape", "n", "noise"),
    [
        (torus, 6000, 0),
        (torus, 20_000, 0.02),
        (sphere, 2500, 0.005),
        (trefoil, 2500, 0.005),
        (klein_bottle, 5000, 0.01),
    ],
)
def test_half_clutter_is_removed(shape, n, noise):
    messy = shape(n, seed=11).with_gaussian_noise(noise, seed=11).with_clutter(0.5, seed=11)
    kept, on = tm.declutter(messy.points, messy.dim), messy.on_manifold
    gaps = tm.knn(shape(100_000).points, 1, queries=messy.points).distances[:, 0]
    assert kept[on].double().mean() >= 0.99
    assert kept[~on & (gaps > max(messy.reach / 10, 5 * noise))].double().mean() < 0.01


@pytest.mark.parametrize(("noise", "strays"), [(0.02, 0.02), (0.08, 0.1), (0.15, 1)])
def test_a_densely_sampled_thick_curve_survives_its_clutter(noise, strays):
    messy = sphere(6000, 1, seed=8).with_gaussian_noise(noise, seed=8).with_clutter(0.5, seed=8)
    kept, clear = tm.declutter(messy.points, 1), (messy.points.norm(dim=1) - 1).abs() > 5 * noise
    assert kept[messy.on_manifold].double().mean() >= 0.99
    assert kept[clear].double().mean() <= strays


def test_the_sparse_side_of_a_noisy_curve_is_no_clutter():
    points = sphere(12_000, 1).with_gaussian_noise(0.01).points
    assert tm.declutter(points[(points[:, 0] > 0) | (torch.arange(12_000) < 1200)], 1).all()


def test_clean_clouds_are_kept_whole(device):
    ball = sphere(8000, seed=2).points
    cube = ball / ball.abs().amax(1, keepdim=True)
    jump = torch.cat([ball[ball[:, 2] > 0], ball[ball[:, 2] < 0][:150]])
    fade = ball[torch.rand(8000) < (2 * ball[:, 2] - 2).exp()]
    grid = torch.cartesian_prod(torch.arange(30.0), torch.arange(30.0), torch.zeros(1))
    noisy = torus(4000).with_gaussian_noise(0.03).points
    for points in (cube, jump, fade, grid, noisy, torus(300).points, ball[:5], ball[:0]):
        assert tm.declutter(points.to(device), 2).all()


@pytest.mark.parametrize("n", [2000, 8000])
def test_a_thick_tube_is_no_clutter(n):
    assert tm.declutter(trefoil(n, seed=1).with_perpendicular_noise(0.15).points, 1).all()


def test_declutter_treats_clouds_apart_and_drops_broken_rows(device):
    clouds = torch.stack([sphere(1000).with_clutter(0.5).points, torus(2000).points]).to(device)
    clouds[1, 3] = torch.inf
    kept = tm.declutter(clouds, 2)
    assert kept.equal(torch.stack([tm.declutter(cloud, 2) for cloud in clouds]))
    assert (~kept[1]).nonzero().tolist() == [[3]]


def plain_mean_shift(start, samples, weights, dim, bandwidth):
    for _ in range(300):
        shares = weights * np.exp(-np.square(samples - start).sum(1) / (2 * bandwidth**2))
        across = np.linalg.eigh(np.cov(samples.T, aweights=shares, ddof=0))[1][
            :, : len(start) - dim
        ]
        start = start + across @ across.T @ (np.average(samples, 0, shares) - start)
    return start


@pytest.mark.parametrize(
    ("n", "dim", "ambient"), [(600, 1, 2), (600, 0, 2), (400, 1, 20), (9000, 1, 3)]
)
def test_the_ridge_is_that_of_the_plain_algorithm(device, n, dim, ambient):
    samples = sphere(n, 1, dtype=torch.float64).lift(ambient).with_gaussian_noise(0.04).points
    weights, starts = 1 + 3 * (samples[:, 0] + 1).square() * torch.rand(n), 1.05 * samples[:6]
    ridge = tm.density_ridge(
        samples.to(device),
        dim,
        bandwidth=0.25,
        weights=weights,
        starts=starts.to(device),
        min_density=0,
    )
    arrays = samples.numpy(), weights.numpy()
    expected = np.stack([plain_mean_shift(x, *arrays, dim, 0.25) for x in starts.numpy()])
    assert ridge.index.tolist() == list(range(6))
    assert_close(ridge.points.cpu().numpy(), expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize(("n", "noise"), [(500, 0.05), (2000, 0.1), (20_000, 0.1), (10_000, 0.01)])
def test_no_stray_ridge_in_clutter(n, noise):
    ring = sphere(n, 1, seed=5).with_gaussian_noise(noise, seed=5).with_clutter(0.2, seed=5)
    ridge = tm.density_ridge(ring.points, 1)
    assert tm.hausdorff_distance(ridge.points, sphere(20_000, 1).points, directed=True) < noise
    assert tm.hausdorff_distance(ring.clean, ridge.points, directed=True) < 0.15
    assert ridge.converged.double().mean() > 0.999
    assert (ridge.frames[..., 0] * ridge.points).sum(1).abs().median() < 0.1


def test_filaments_cross():
    t = 2 * torch.rand(4000) - 1
    cross = torch.stack([t, t * (-1) ** torch.arange(4000)], 1)
    points = torch.cat([cross + 0.03 * torch.randn(4000, 2), 2.4 * torch.rand(1000, 2) - 1.2])
    assert tm.hausdorff_distance(tm.density_ridge(points, 1).points, cross) < 0.06


def test_modes_far_from_the_origin():
    centres = torch.tensor([[0, 0], [1.3, 0], [0, 2]], dtype=torch.float64) + 5e6
    points = centres.repeat(600, 1) + 0.3 * torch.randn(1800, 2)
    points[0] = torch.nan
    ridge = tm.density_ridge(points, 0)
    assert tm.hausdorff_distance(ridge.points, centres) < 0.1
    assert ridge.frames.shape[1:] == (2, 0)
    assert 0 not in ridge.index


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dim": 2}, "below the 2"),
        ({"bandwidth": 0}, "positive length"),
        ({"weights": -torch.ones(50)}, "0 or more"),
        ({"weights": torch.zeros(50)}, "positive weight"),
        ({"starts": torch.ones(4, 3)}, "do not match"),
        ({"min_density": 5}, "0 to 1"),
        ({"points": torch.ones(50, 2)}, "Pass one"),
    ],
)
def test_ridge_mistakes_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        tm.density_ridge(**{"points": torch.randn(50, 2), "dim": 1, **options})


def test_starts_in_empty_space_give_no_ridge():
    for starts in (torch.full((3, 2), 50.0), torch.empty(0, 2)):
        assert not len(tm.density_ridge(sphere(500, 1).points, 1, starts=starts).points)


@pytest.mark.parametrize("distance", [-1e12, -1e5, 1e8])
def test_a_far_outlier_moves_no_ridge(distance):
    ring = tm.datasets.sphere(1000, 1).with_gaussian_noise(0.05).points
    alone = tm.density_ridge(ring, 1, bandwidth=0.1)
    beside = tm.density_ridge(torch.cat([ring, torch.full((1, 2), distance)]), 1, bandwidth=0.1)
    assert beside.index.equal(alone.index)
    assert (beside.points - alone.points).abs().max() < 1e-4
