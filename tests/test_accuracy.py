"""Estimates against exact geometry."""

import math

import pytest
import reference
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold import datasets as ds

f64 = torch.float64

SHAPES = {
    "circle": lambda: ds.sphere(1000, 1),
    "ellipse": lambda: ds.ellipsoid(2000, (2.0, 1.0)),
    "dumbbell": lambda: ds.dumbbell(4000),
    "trefoil": lambda: ds.trefoil(2000),
    "trefoil in R^50": lambda: ds.trefoil(2000).lift(50),
    "sphere": lambda: ds.sphere(4000),
    "ellipsoid": lambda: ds.ellipsoid(16000),
    "torus": lambda: ds.torus(8000),
    "tight torus": lambda: ds.torus(16000, major=1.0),
    "swiss roll": lambda: ds.swiss_roll(16000),
    "clifford torus": lambda: ds.clifford_torus(8000),
    "klein bottle": lambda: ds.klein_bottle(16000),
    "torus in R^100": lambda: ds.torus(6000).lift(100),
    "3-sphere": lambda: ds.sphere(16000, 3),
    "SO(3)": lambda: ds.so3(16000),
}


@pytest.mark.parametrize("name", SHAPES)
def test_curvature_within_2_percent_and_reach_within_1(name):
    sample = SHAPES[name]()
    g = tm.estimate_geometry(sample.points, sample.dim)
    exact = sample.form_in(g.frames)
    assert (g.second_fundamental_form - exact).norm() < 0.02 * exact.norm()
    assert (g.projectors - sample.projectors).flatten(1).norm(dim=1).mean() < 2e-3
    reach = tm.estimate_reach(sample.points, sample.dim)
    assert reach.value.item() == pytest.approx(sample.reach, rel=0.01)
    assert reach.resolved
    assert reach.local.min() == reach.value


@pytest.mark.parametrize("name", ["circle", "trefoil", "torus", "klein bottle", "SO(3)"])
def test_dimension(name):
    sample = SHAPES[name]()
    assert tm.estimate_dimension(sample.points) == sample.dim
    assert tm.estimate_dimension(sample.lift(30).with_gaussian_noise(0.01).points) == sample.dim


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
def test_errors_fall_at_the_rates_of_the_theory(degree):
    errors = []
    for n in (2000, 8000):
        sample = ds.ellipsoid(n, dtype=f64)
        g = tm.estimate_geometry(sample.points, 2, k=3 * math.comb(degree + 2, 2), degree=degree)
        gaps = [g.projectors - sample.projectors]
        gaps += [g.second_fundamental_form - sample.form_in(g.frames)] if degree > 1 else []
        errors.append(torch.stack([gap.flatten(1).norm(dim=1).mean() for gap in gaps]))
    slopes = (errors[1] / errors[0]).log() / math.log(4)
    assert (slopes <= torch.tensor([-degree / 2, -(degree - 1) / 2])[: len(slopes)] + 0.15).all()


@pytest.mark.parametrize("dim", [2, 3])
def test_every_field_on_a_sphere(device, dim):
    sample = ds.sphere(4000, dim, radius=2.0, dtype=f64).to(device)
    g, outward = tm.estimate_geometry(sample.points, dim, k=70, degree=4), sample.points / 2
    identity = torch.eye(dim).to(outward)
    u, v = torch.randn(2, *outward.shape).to(outward)
    expectations = [
        (g.frames.mT @ g.frames, identity),
        (g.normals, outward),
        (g.foot_points, sample.points),
        (g.mean_curvature_vector, -outward / 2),
        (g.principal_curvatures, 0.5),
        (g.mean_curvature, 0.5),
        (g.max_curvature, 0.5),
        (g.gaussian_curvature, 0.5**dim),
        (g.scalar_curvature, dim * (dim - 1) / 4),
        (g.ricci_curvature, (dim - 1) / 4 * identity),
        (g.sectional_curvature(u, v), 0.25),
        (g.sectional_curvature(identity[0], identity[1]), 0.25),
        (g.shape_operator(outward), identity / 2),
        (g.principal_directions @ g.principal_directions.mT, sample.projectors),
        (g.residuals, 0.0),
    ]
    for i, (found, expected) in enumerate(expectations):
        assert (found - expected).abs().max() < 0.03, i
    distances, index = tm.knn(sample.points, 70)
    assert_close(g.radii, distances[:, -1])
    weights = 1 - (distances[0] / distances[0, -1]) ** 2
    covariance = sample.points[index[0]].T.cov(correction=0, aweights=weights)
    assert_close(g.eigenvalues[0], torch.linalg.eigvalsh(covariance).flip(0))
    assert (g.dim, g.k, g.degree) == (dim, 70, 4)


def test_principal_directions_of_a_torus():
    points = ds.torus(8000, dtype=f64).points
    g = tm.estimate_geometry(points, 2, k=40, degree=4, orient="outward")
    ring = points[:, :2].norm(dim=1)
    around = torch.stack([-points[:, 1], points[:, 0], 0 * ring], 1) / ring[:, None]
    exact = torch.stack([(ring - 2) / (0.7 * ring), torch.full_like(ring, 1 / 0.7)], 1)
    assert_close(g.principal_curvatures, exact, atol=0.02, rtol=0)
    assert (g.principal_directions[..., 0] * around).sum(1).abs().min() > 0.999


@pytest.mark.parametrize(("dim", "ambient"), [(2, 5), (3, 6), (4, 9)])
def test_max_curvature_above_codimension_one(dim, ambient):
    u = torch.rand(300, dim, dtype=f64)
    heights = torch.sin(3 * u @ torch.randn(dim, ambient - dim, dtype=f64))
    g = tm.estimate_geometry(torch.cat([u, 0.1 * heights], 1), dim, k=50)
    directions = torch.nn.functional.normalize(torch.randn(20000, dim, dtype=f64), dim=1)
    values = torch.einsum(
        "nabx,sab->nsx", g.second_fundamental_form, directions[:, None] * directions[..., None]
    )
    ratios = g.max_curvature / values.norm(dim=2).amax(1)
    assert 0.995 < ratios.min() <= ratios.max() < 1.02


def test_noise_and_standard_errors_match_what_was_added():
    sample = ds.sphere(20000, radius=5.0, dtype=f64).with_gaussian_noise(0.005)
    g = tm.estimate_geometry(sample.points, 2, k=60)
    tilt = (g.projectors - sample.projectors).flatten(1).norm(dim=1) / 2**0.5
    bend = (g.second_fundamental_form - sample.form_in(g.frames)).flatten(1).norm(dim=1)
    for found, claimed in (
        (0.005, g.residuals),
        (tilt, g.tangent_error),
        (bend, g.curvature_error),
    ):
        rms = torch.as_tensor(found).square().mean().sqrt()
        assert rms.item() == pytest.approx(claimed.square().mean().sqrt().item(), rel=0.1)


def test_automatic_scale_beats_a_small_k_under_noise():
    sample = ds.torus(8000).with_gaussian_noise(0.01)
    automatic, fixed = (tm.estimate_geometry(sample.points, k=k) for k in (None, 24))
    errors = [
        (g.mean_curvature_vector - sample.mean_curvature_vector).norm() for g in (automatic, fixed)
    ]
    assert errors[0] < errors[1] / 5
    assert tm.estimate_reach(sample.points).value.item() == pytest.approx(0.7, rel=0.05)


def test_degree_one_normals_of_the_bunny_are_weighted_pca(data):
    """Open3D's normals are PCA with equal weights, which differs from ours by the weights alone."""
    points = tm.read_points(data / "bun000.ply")
    distances, index = map(torch.from_numpy, KDTree(points).query(points, 24))

    def angles_to_pca(weights):
        weights = (weights / weights.sum(1, keepdim=True))[..., None]
        centred = points[index] - (weights * points[index]).sum(1, keepdim=True)
        normals = torch.linalg.eigh((weights * centred).mT @ centred)[1][..., 0]
        return torch.linalg.cross(ours, normals).norm(dim=1).asin().rad2deg()

    ours = tm.estimate_normals(points, k=24, degree=1)
    assert angles_to_pca(1 - (distances / distances[:, -1:]) ** 2).max() < 1e-6
    assert angles_to_pca(torch.ones_like(distances)).median() < 1


@pytest.mark.parametrize("shape", [ds.ellipsoid, ds.trefoil, ds.klein_bottle, ds.so3])
def test_plug_in_reach_is_the_minimum_over_all_pairs(device, shape):
    sample = shape(400, dtype=f64).to(device)
    ratios = reference.federer_ratios(sample.points, sample.frames)
    reach = tm.estimate_reach(sample.points, frames=sample.frames)
    assert_close(reach.local, ratios.amin(1))
    assert_close(reach.value, ratios.min())
    assert_close(ratios[tuple(reach.pair)], ratios.min())
    assert reach.value >= sample.reach * (1 - 1e-7)


def test_plug_in_reach_ignores_the_rounding_of_close_pairs():
    circle = ds.sphere(5000, 1)
    assert tm.estimate_reach(circle.points, frames=circle.frames).value.item() == pytest.approx(
        1, rel=1e-5
    )


@pytest.mark.parametrize("plug_in", [False, True])
def test_reach_names_its_cause(plug_in):
    dumbbell, ellipse = ds.dumbbell(4000, dtype=f64), ds.ellipsoid(2000, (2.0, 1.0), dtype=f64)
    neck, tip = (
        tm.estimate_reach(s.points, 1, frames=s.frames if plug_in else None)
        for s in (dumbbell, ellipse)
    )
    assert neck.is_bottleneck
    assert dumbbell.points[neck.pair, 1].sort().values.tolist() == pytest.approx(
        [-0.1, 0.1], abs=1e-3
    )
    assert not tip.is_bottleneck
    assert (ellipse.points[tip.pair, 0].abs() > 1.99).all()


def test_a_corner_is_unresolved():
    cube = torch.rand(6000, 3) * 2 - 1
    reach = tm.estimate_reach(cube / cube.abs().amax(1, keepdim=True), 2)
    assert not reach.resolved
    assert "corner" in reach.message


def test_soft_reach_of_an_ellipse_is_its_power_mean(device):
    t = torch.linspace(0, 2 * math.pi, 2001, dtype=f64)[:-1]
    speed = torch.hypot(2 * t.sin(), t.cos())
    tangents = torch.stack([-2 * t.sin(), t.cos()], 1) / speed[:, None]
    local = reference.federer_ratios(
        torch.stack([2 * t.cos(), t.sin()], 1), tangents[..., None]
    ).amin(1)
    points = ds.ellipsoid(3000, (2.0, 1.0), dtype=f64).points.to(device)
    thinned = points[(points[:, 0].abs() < 1.5) | (torch.arange(3000, device=device) % 5 == 0)]
    for temperature in (1 / 8, 1 / 32):
        exact = ((speed * local ** (-1 / temperature)).sum() / speed.sum()) ** -temperature
        for cloud in (points, thinned):
            assert tm.soft_reach(cloud, 1, temperature=temperature).item() == pytest.approx(
                exact.item(), rel=0.02
            )


def test_ascending_the_soft_reach_opens_a_neck():
    start = ds.dumbbell(400, dtype=f64).points
    points = start.clone().requires_grad_()
    neck = start[:, 0].abs() < 0.15
    optimiser = torch.optim.Adam([points], lr=2e-3)
    for _ in range(300):
        optimiser.zero_grad()
        (10 * (points - start).square().sum(1).mean() - tm.soft_reach(points, 1).log()).backward()
        optimiser.step()
    assert points[neck, 1].abs().min() > 1.5 * start[neck, 1].abs().min()
