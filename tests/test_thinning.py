"""Farthest points and the Hausdorff distance."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, directed_hausdorff
from torch.testing import assert_close

import torchmanifold as tm


def greedy(points, count):
    distances, chosen = cdist(points, points), [0]
    while len(chosen) < count:
        chosen.append(int(distances[chosen].min(0).argmax()))
    return chosen


@pytest.mark.parametrize(("n", "ambient"), [(1, 3), (17, 1), (700, 3), (300, 40)])
def test_farthest_points_are_the_greedy_ones(device, n, ambient):
    points, count = torch.randn(n, ambient, dtype=torch.float64), min(n, 150)
    assert tm.farthest_points(points.to(device), count).tolist() == greedy(points, count)


def test_a_spacing_gives_a_net(device):
    points = tm.datasets.torus(3000, dtype=torch.float64).points
    net = points[tm.farthest_points(points.to(device), spacing=0.3).cpu()]
    assert cdist(points, net).min(1).max() < 0.3 <= np.sort(cdist(net, net))[:, 1].min()


def test_clouds_are_thinned_apart_and_copies_come_last(device):
    points, batch = torch.randn(400, 2, dtype=torch.float64), torch.arange(400) % 2 * 2
    batch[[5, 7, 9]], points[9], points[4] = 3, points[5], torch.nan
    found = tm.farthest_points(points.to(device), 20, batch=batch.to(device)).cpu()
    for cloud in (0, 2):
        rows = torch.nonzero((batch == cloud) & points.isfinite().all(1))[:, 0]
        assert found[cloud].tolist() == rows[greedy(points[rows], 20)].tolist()
    assert found[1].eq(-1).all()
    assert found[3].tolist() == [5, 7, 9] + [-1] * 17


def test_farthest_points_of_nothing_and_of_too_few():
    assert tm.farthest_points(torch.empty(2, 0, 3), spacing=1).shape == (2, 0)
    for arguments, cause in [((), "count"), ((11,), "10 rows")]:
        with pytest.raises(ValueError, match=cause):
            tm.farthest_points(torch.randn(10, 3), *arguments)


@pytest.mark.parametrize("ambient", [1, 3, 60])
def test_hausdorff_distance_matches_scipy(device, ambient):
    a, b = (torch.randn(2, n, ambient, dtype=torch.float64) + 1e5 for n in (500, 300))
    there, back = (
        torch.tensor([directed_hausdorff(*pair)[0] for pair in zip(x, y, strict=True)]).double()
        for x, y in ((a, b), (b, a))
    )
    a, b = a.to(device), b.to(device)
    assert_close(tm.hausdorff_distance(a, b, directed=True).cpu(), there)
    assert_close(tm.hausdorff_distance(a, b).cpu(), torch.maximum(there, back))


def test_hausdorff_distance_of_empty_and_broken_clouds():
    some, none = torch.tensor([[0.0], [torch.nan], [2.0]]), torch.empty(0, 1)
    assert tm.hausdorff_distance(some, some[:1]) == 2
    assert tm.hausdorff_distance(none, some, directed=True) == 0
    assert tm.hausdorff_distance(some, none) == torch.inf


def test_hausdorff_gradient():
    clouds = [torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (9, 14)]
    assert torch.autograd.gradcheck(tm.hausdorff_distance, clouds)
