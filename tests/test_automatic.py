"""Default arguments on data with outliers, uneven noise and wide patches."""

from dataclasses import replace

import pytest
import shapes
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


def errors(g, sample):
    """At each point: of the tangents, and of the second fundamental form."""
    tilts = g.frames - sample.projectors @ g.frames
    bends = g.second_fundamental_form - sample.form_in(g.frames)
    return torch.stack([tilts.flatten(1).norm(dim=1), bends.flatten(1).norm(dim=1)])


def degrees_between(a, b):
    return torch.linalg.cross(a, b).norm(dim=1).clamp_max(1).asin().rad2deg()


@pytest.mark.parametrize("family", ["loop in R^3", "blob", "ring in R^4"])
@pytest.mark.parametrize("noise", [0.001, 0.02])
def test_the_scale_is_near_the_best_and_the_errors_are_calibrated(family, noise):
    sample = shapes.FAMILIES[family](2000, 50).with_gaussian_noise(noise)
    fixed = [
        tm.estimate_geometry(sample.points, sample.dim, k=k, degree=degree)
        for degree in (2, 4)
        for k in (30, 60, 120, 240, 480)
    ]
    best = torch.stack([errors(g, sample).mean(1) for g in fixed]).amin(0)
    chosen = tm.estimate_geometry(sample.points)
    assert (errors(chosen, sample).mean(1) < 1.5 * best).all()
    for g in (chosen, fixed[0], fixed[2]):
        scores = errors(g, sample) / torch.stack([g.tangent_error, g.curvature_error])
        assert ((scores < 2).float().mean(1) > 0.9).all()
        assert (scores.median(1).values > 0.4).all()


@pytest.mark.parametrize("grid", [(80, 600), (1000, 30)])
@pytest.mark.parametrize("noise", [0.0, 0.002])
def test_scan_lines(grid, noise):
    points, normals = shapes.scanned_torus(*grid)
    points = points + noise * torch.randn_like(points)
    assert degrees_between(tm.estimate_normals(points), normals).quantile(0.99) < 1
    assert tm.estimate_reach(points).value.item() == pytest.approx(0.7, rel=0.02)


@pytest.mark.parametrize(("noise", "share"), [(0.0, 0.7), (0.005, 1.0)])
def test_edges_stay_sharper_than_with_any_pca(device, noise, share):
    points, normals = (part.to(device) for part in shapes.cube(10000))
    points = points + noise * torch.randn_like(points)

    def rms(**options):
        angles = degrees_between(tm.estimate_normals(points, **options), normals)
        return angles.square().mean().sqrt()

    assert rms() < share * min(rms(k=k, degree=1) for k in (8, 12, 18, 27, 40))


def test_automatic_fits_are_differentiable_beside_edges():
    points = shapes.cube(900)[0].double()
    points = points + 1e-3 * torch.randn_like(points)
    assert check(lambda x: tm.estimate_geometry(x, 2).projectors, points)


def spheres(gap, noise):
    inner, outer = ds.sphere(2000).points, ds.sphere(2000, radius=1 + gap, seed=1).points
    return torch.cat([inner, outer]) + noise * torch.randn(4000, 3)


def graph(height, noise=0.0):
    plane = 2 * torch.rand(6000, 2) - 1
    return torch.cat([plane, height(plane)[:, None]], 1) + noise * torch.randn(6000, 3)


def figure_eight():
    t = 2 * torch.pi * torch.rand(3000)
    return torch.stack([t.sin(), (2 * t).sin() / 2], 1)


UNRESOLVED = {
    "cube": (lambda: shapes.cube(6000)[0], 2, "corner"),
    "cone": (lambda: graph(lambda x: x.norm(dim=1)), 2, "corner"),
    "shallow crease": (lambda: graph(lambda x: 0.2 * x[:, 0].abs(), 0.002), 2, "corner"),
    "crossing": (figure_eight, 1, "crossing"),
    "merged sheets": (lambda: spheres(0.4, 0.06), 2, "merged"),
    "close sheets": (lambda: spheres(0.05, 0.004), 2, "two sheets"),
    "a dozen points": (lambda: ds.sphere(12).points, 2, "thick"),
    "too few": (lambda: ds.ellipsoid(2000, (1.5, 1.4, 1.3, 1.1, 1, 0.9)).points, 5, "too few"),
}


@pytest.mark.parametrize("name", UNRESOLVED)
def test_an_unresolved_reach_says_why(name):
    make, dim, cause = UNRESOLVED[name]
    reach = tm.estimate_reach(make(), dim)
    assert not reach.resolved
    assert cause in reach.message


def test_doubts_are_for_each_cloud():
    clouds = [spheres(0.4, 0.004), spheres(0.05, 0.004), shapes.cube(4000)[0]]
    clouds.append(ds.torus(4000).with_perpendicular_noise(0.02).points)
    reach = tm.estimate_reach(torch.stack(clouds), 2)
    assert reach.resolved.tolist() == [True, False, False, True]
    assert_close(reach.value[[0, 3]], torch.tensor([0.2, 0.7]), rtol=0.05, atol=0)


def test_undergrowth_does_not_set_the_scale_for_the_ground():
    ground = graph(lambda x: 0.1 * (4 * x).sin().prod(1), 0.002)
    bushes = torch.rand(2000, 3) * torch.tensor([0.5, 2, 0.3]) + torch.tensor([1.0, -1, 0])
    x, y = (4 * ground[:, :2]).T
    slopes = torch.stack([-0.4 * x.cos() * y.sin(), -0.4 * x.sin() * y.cos(), 1 + 0 * x], 1)
    found = tm.estimate_normals(torch.cat([ground, bushes]))[:6000]
    # A scale that suits the bushes smooths the hills away, at a cost of several degrees.
    assert degrees_between(found, torch.nn.functional.normalize(slopes)).median() < 1


def test_bent_patches_do_not_prove_a_cloud_flat():
    reach = tm.estimate_reach(ds.sphere(12).points, 2, k=12)
    assert reach.value.isinf()
    assert "too sparse" in reach.message
