"""Default arguments on data with outliers, uneven noise and wide patches."""

from dataclasses import replace

import pytest
import torch
from test_gradients import check
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold import datasets as ds
from torchmanifold._cloud import pack
from torchmanifold.geometry.patches import Fitter
from torchmanifold.search import arrange

f64 = torch.float64
SHAPES = {
    "trefoil": lambda: ds.trefoil(8000, seed=7),
    "torus": lambda: ds.torus(8000, major=1.5, minor=0.5, seed=7),
    "swiss roll": lambda: ds.swiss_roll(8000, seed=7),
    "klein bottle": lambda: ds.klein_bottle(8000, seed=7),
}


def curvature_error(sample):
    found = tm.estimate_geometry(sample.points, sample.dim).mean_curvature_vector
    return (found - sample.mean_curvature_vector).norm(dim=1).nanmean()


@pytest.mark.parametrize("name", SHAPES)
def test_outliers_barely_matter(name):
    clean = SHAPES[name]()
    noisy = clean.with_gaussian_noise(0.01 * clean.reach)
    assert curvature_error(noisy.with_clutter(0.05)) < 1.2 * curvature_error(noisy)
    for sample in (clean.with_clutter(0.01), noisy.with_clutter(0.01)):
        assert tm.estimate_reach(sample.points).value.item() == pytest.approx(clean.reach, rel=0.1)
        outliers = tm.estimate_geometry(sample.points).outliers
        assert outliers[~sample.on_manifold].float().mean() > 0.85
        assert outliers[sample.on_manifold].float().mean() < 0.002


@pytest.mark.parametrize("name", SHAPES)
def test_noise_that_varies_tenfold(name):
    clean = SHAPES[name]()
    x = clean.points[:, :1]
    sigma = 0.02 * clean.reach * (0.1 + 0.9 * (x - x.min()) / (x.max() - x.min()))
    uneven = replace(clean, points=clean.points + sigma * torch.randn_like(clean.points))
    assert curvature_error(uneven) < curvature_error(clean.with_gaussian_noise(sigma.max().item()))
    assert tm.estimate_reach(uneven.points).value.item() == pytest.approx(clean.reach, rel=0.1)


def test_sharp_edges_and_sparse_regions_are_no_outliers():
    cube = torch.rand(20000, 3) * 2 - 1
    torus = ds.torus(40000).points
    uneven = torus[(torus[:, 0] > 0) | (torch.arange(40000) % 10 == 0)]
    for points in (cube / cube.abs().amax(1, keepdim=True), uneven):
        assert tm.estimate_geometry(points, 2).outliers.float().mean() < 0.01


@pytest.mark.parametrize(("ambient", "degree"), [(3, 2), (3, 4), (130, 2)])
def test_a_shared_patch_is_the_exact_one_at_its_anchor(device, ambient, degree):
    sample = ds.ellipsoid(900, dtype=f64).lift(ambient).with_gaussian_noise(3e-3).to(device)
    points = sample.points
    fields = ("frames", "form", "offset", "radius")

    def fit(points, method):
        sites = arrange(pack(points)).sites
        return method(Fitter(sites, 2), sites, 120, degree, fields)

    shared, exact = fit(points, Fitter.shared), fit(points, Fitter.exact)
    anchors = Fitter(arrange(pack(points)).sites, 2).anchors(120)
    assert len(anchors) < 900
    for name in fields:
        assert_close(shared[name][anchors], exact[name][anchors])
    truth = sample.projectors[arrange(pack(points)).rows]
    errors = [(f["frames"] @ f["frames"].mT - truth).norm() for f in (shared, exact)]
    assert errors[0] < 1.5 * errors[1]
    assert check(lambda x: fit(x, Fitter.shared)["form"].square().sum(0), points)


def test_a_shared_patch_is_never_read_far_outside_itself():
    angles = torch.cat([0.01 * torch.rand(20000), 0.01 + 6 * torch.rand(30)]).double()
    sites = arrange(pack(torch.stack([angles.cos(), angles.sin()], 1))).sites
    sparse = sites.subset(sites.points[:, 0] < 0.9999)
    shared, exact = (
        f(Fitter(sites, 1), sparse, 200, 2, ("offset", "radius"))
        for f in (Fitter.shared, Fitter.exact)
    )
    assert (shared["radius"] >= 0.3 * exact["radius"]).all()


def test_a_patch_that_bridges_two_sheets_shrinks():
    clean = ds.swiss_roll(8000, seed=302)
    x = clean.points[:, :1]
    ramp = 0.2 + 1.8 * (x - x.min()) / (x.max() - x.min())
    noise = clean.with_gaussian_noise(0.01 * clean.reach, seed=302).points - clean.points
    reach = tm.estimate_reach(clean.points + ramp * noise)
    assert reach.value.item() == pytest.approx(clean.reach, rel=0.1)
