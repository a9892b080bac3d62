"""Every backend's primitives against the obvious versions."""

import pytest
import reference
import torch
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold._cloud import pack
from torchmanifold.fit import eigh, fit_patches
from torchmanifold.geometry.result import all_fields
from torchmanifold.search import PairTest, arrange, pair_curvature, partners, split_chords

f32, f64 = torch.float32, torch.float64


def assert_nearest(points, k, queries=None):
    distances, indices = tm.knn(points, k, queries=queries)
    queries = points if queries is None else queries
    assert_close(distances, reference.nearest_distances(points, queries, k).to(points.dtype))
    assert_close(distances, (points[indices] - queries[:, None]).norm(dim=2))
    assert (indices.sort(1).values.diff(dim=1) > 0).all()


@pytest.mark.parametrize(
    ("ambient", "dtype"), [(1, f32), (2, f64), (3, f32), (5, f32), (12, f64), (70, f32), (70, f64)]
)
def test_nearest(any_device, ambient, dtype):
    points = torch.randn(70, ambient, dtype=dtype, device=any_device)
    assert_nearest(points, 7)
    assert_nearest(points, 3, 2 * torch.randn(20, ambient, dtype=dtype, device=any_device))


def test_nearest_beyond_one_list_with_ties(any_device):
    lattice = torch.cartesian_prod(*[torch.arange(5.0)] * 3).to(any_device)
    assert_nearest(lattice, 70, lattice[::9])


def test_neighbours_are_sorted_for_every_k(device):
    points = torch.randn(150, 3, device=device)
    for k in range(1, 140):
        assert_nearest(points, k)


@pytest.mark.parametrize("ambient", [3, 70])
def test_nearest_in_tight_clusters_far_apart(any_device, ambient):
    points = torch.randn(60, ambient, device=any_device)
    points[:30] += 1e5
    points[0] = -1e12
    assert_nearest(points, 5)


@pytest.mark.parametrize("ambient", [3, 70])
def test_nearest_stays_in_its_cloud(any_device, ambient):
    batch = torch.tensor([0] * 30 + [2] * 3 + [3] * 27, device=any_device)[torch.randperm(60)]
    points = torch.randn(60, ambient, device=any_device)
    points[4] = torch.nan
    distances, indices = tm.knn(points, 5, batch=batch)
    assert (indices[4] == -1).all()
    assert ((indices == -1) == distances.isinf()).all()
    for cloud in (0, 2, 3):
        rows = (batch == cloud) & points.isfinite().all(1)
        expected = reference.nearest_distances(points[rows], points[rows], 5)
        assert_close(distances[rows], expected.float())


@pytest.mark.parametrize("dtype", [f32, f64])
def test_copies_share_a_site(any_device, dtype):
    distinct = torch.randn(50, 3, dtype=dtype, device=any_device)
    distinct[0], distinct[1] = 0, 1e30
    points = distinct.repeat(6, 1)
    points[50] = -points[50]
    batch = (torch.arange(300, device=any_device) >= 200).long()
    sites, rows, of_row = arrange(pack(points, batch=batch))
    assert sites.sizes.tolist() == [50, 50]
    assert sites.points[of_row].equal(points)
    assert sites.ids[of_row].equal(batch)
    assert points[rows[:100]].equal(sites.points[:100])


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize(("ambient", "dim"), [(3, 2), (3, 1), (6, 2), (70, 2)])
def test_partners(any_device, ambient, dim, noisy):
    batch = (torch.arange(56, device=any_device) >= 37).long()
    sites = arrange(pack(torch.randn(56, ambient, dtype=f64, device=any_device), batch=batch)).sites
    axes = torch.linalg.qr(torch.randn(56, ambient, dim + 1, dtype=f64, device=any_device))[0]
    cuts, foot, tilt = torch.rand(3, 56, dtype=f64, device=any_device)
    test = PairTest(axes[..., :dim], axes[..., dim] if ambient == dim + 1 else None, cuts)
    if noisy:
        test = test._replace(foot_variance=foot / 300, tilt_variance=tilt / 300, margin=3.0)
    valid = cuts < 0.9
    own = torch.arange(56, device=any_device)[:, None]
    squared, across = split_chords(sites.points - sites.points[own], test.frames[own])
    allowed = (squared > cuts[own] ** 2) & (batch[own] == batch) & valid & valid[own]
    best, expected = (pair_curvature(test, squared, across, own, own.T) * allowed).max(1)
    assert partners(sites, test, valid, opening=1.0).equal(expected.where(best > 0, -1))


@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_eigh(any_device, size):
    root = torch.randn(9, size, size, dtype=f64, device=any_device)
    matrices = root + root.mT
    matrices[0], matrices[1] = 0, torch.eye(size)
    values, vectors = eigh(matrices, arrange(pack(root[0])).sites.backend)
    assert_close(values, torch.linalg.eigvalsh(matrices).flip(1))
    assert_close(vectors * values[:, None] @ vectors.mT, matrices)
    assert_close(vectors.mT @ vectors, torch.eye(size).to(root).expand_as(root))


def bent_sample(n, ambient, dim, dtype):
    u = torch.rand(n, dim, dtype=f64)
    heights = 0.2 * torch.sin(u @ torch.randn(dim, ambient - dim, dtype=f64) + 1)
    points = torch.cat([u, heights + 1e-3 * torch.randn_like(heights)], 1)
    return (points @ reference.rotation(ambient)).to(dtype)


@pytest.mark.parametrize(
    ("ambient", "dim", "degree", "k"),
    [
        (2, 1, 2, 10),
        (3, 1, 3, 12),
        (3, 2, 1, 12),
        (3, 2, 2, 24),
        (3, 2, 4, 45),
        (3, 2, 6, 70),
        (4, 2, 2, 20),
        (4, 3, 2, 30),
        (9, 3, 2, 30),
        (40, 2, 3, 30),
    ],
)
def test_fit_against_lstsq(device, ambient, dim, degree, k):
    points = bent_sample(150, ambient, dim, f64).to(device)
    g = tm.estimate_geometry(points, dim, k=k, degree=degree)
    found = [g.foot_points, g.projectors]
    found += [reference.ambient_form(g.frames, g.second_fundamental_form)] if degree > 1 else []
    for row in range(0, 150, 15):
        for ours, expected in zip(
            found, reference.patch(points, row, dim, k, degree), strict=False
        ):
            assert_close(ours[row].cpu(), expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("ambient", "dim", "dtype"), [(3, 2, f32), (3, 2, f64), (3, 1, f64), (20, 1, f64)]
)
def test_fit_and_adjoint_against_float64(any_device, ambient, dim, dtype, deterministic):
    assert_fit_and_adjoint(any_device, ambient, dim, dtype, deterministic)


@pytest.mark.parametrize(("ambient", "dim", "dtype"), [(7, 2, f32), (9, 3, f64), (33, 2, f32)])
def test_larger_fits_and_adjoints_against_float64(device, ambient, dim, dtype):
    assert_fit_and_adjoint(device, ambient, dim, dtype, False)


def assert_fit_and_adjoint(device, ambient, dim, dtype, deterministic):
    points = bent_sample(40, ambient, dim, dtype)
    index = torch.cdist(points, points).topk(8 * dim, largest=False).indices.int()
    index[3, -2:], index[4, 2:], index[5] = -1, -1, -1
    fields = (*all_fields(ambient, dim), "unevenness")

    def run(points, backend):
        points = points.clone().requires_grad_()
        options = {"dim": dim, "degree": 2, "fields": fields, "backend": backend}
        fit = fit_patches(points, index.to(points.device), points, **options)
        total = sum(fit[name].sum() for name in ("form", "frames", "misfit", "unevenness"))
        (gradient,) = torch.autograd.grad(total, points)
        return {
            name: part.detach().cpu().double() for name, part in {**fit, "grad": gradient}.items()
        }

    expected, points = run(points.double(), "torch"), points.to(device)
    torch.use_deterministic_algorithms(deterministic, warn_only=True)
    try:
        found = run(points, arrange(pack(points)).sites.backend)
    finally:
        torch.use_deterministic_algorithms(False)
    assert (expected["valid"] == 0).nonzero()[:, 0].tolist() == [4, 5]
    for name, part in expected.items():
        error = (found[name] - part).norm() / part.norm()
        assert error < 2000 * torch.finfo(dtype).eps * (1 if dtype == f32 else 50), name


@pytest.mark.parametrize("size", [1, 2, 5, 17, 60])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_eigenvectors_in_lanes_match_lapack(size, dtype):
    factors = torch.randn(4, 9, size, size, dtype=dtype)
    factors[1, :, :, 2:] = 0
    factors[2] *= torch.logspace(0, -12, size)
    matrices = (factors @ factors.mT).flatten(0, 1)
    matrices[-4:-1] = torch.stack([torch.eye(size), torch.ones(size, size), -1e-20 * matrices[0]])
    matrices[-1] = 0
    values, vectors = eigh(matrices, "numba")
    unit = matrices.abs().amax((1, 2)).clamp_min(1e-30)[:, None]
    close = {"atol": 20 * size * torch.finfo(dtype).eps, "rtol": 0}
    assert_close(values / unit, eigh(matrices, "torch")[0] / unit, **close)
    assert_close(matrices @ vectors / unit[..., None], vectors * (values / unit)[:, None], **close)
    assert_close(vectors.mT @ vectors, torch.eye(size, dtype=dtype).expand_as(vectors), **close)
