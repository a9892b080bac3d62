"""Inputs that break other libraries, through the functions and the layers."""

import pickle

import numpy as np
import pytest
import reference
import torch
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold import datasets as ds

f64 = torch.float64


def per_point(points, k=16, **clouds):
    """Everything with a value for each point, side by side."""
    g = tm.estimate_geometry(points, 2, k=k, **clouds)
    parts = [
        g.projectors,
        g.mean_curvature_vector,
        tm.estimate_geometry(points, 2, **clouds).mean_curvature_vector,
        tm.estimate_normals(points, k=k, orient="outward", **clouds),
        tm.nn.TangentProjector(2, k=k)(points, **clouds),
        tm.nn.SecondFundamentalForm(2, k=k)(points, **clouds),
    ]
    return torch.cat([part.flatten(g.valid.ndim) for part in parts], -1)


def per_cloud(points, **clouds):
    reaches = tm.estimate_reach(points, 2, **clouds).value, tm.nn.SoftReach(2)(points, **clouds)
    return torch.stack(reaches, -1)


@pytest.fixture
def ball(device):
    return ds.ellipsoid(600, dtype=f64).points.to(device)


@pytest.mark.parametrize("dtype", [torch.float32, f64])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_flat_grid(device, axis, dtype):
    points = reference.grid(9, axis).to(device, dtype)
    for k in (16, None):
        g = tm.estimate_geometry(points, 2, k=k)
        assert_close(g.normals, torch.eye(3).to(points)[axis].expand(81, 3))
        assert g.max_curvature.max() < 1e-12
    assert tm.estimate_reach(points, 2).value == torch.inf
    assert tm.estimate_reach(points, frames=g.frames).value == torch.inf
    tilted = (reference.grid(9) @ reference.rotation(3)).to(points)
    assert tm.estimate_reach(tilted, 2).value == torch.inf
    assert tm.soft_reach(points, 2) > 100


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1e3, 1e6])
def test_scale(ball, scale):
    base, scaled = (tm.estimate_geometry(x, 2, k=16) for x in (ball.float(), ball.float() * scale))
    assert_close(scaled.normals, base.normals, atol=1e-5, rtol=0)
    assert_close(scaled.principal_curvatures * scale, base.principal_curvatures, atol=1e-3, rtol=0)
    assert_close(scaled.curvature_error * scale, base.curvature_error, atol=1e-4, rtol=0)
    assert_close(
        per_cloud(ball.float() * scale) / scale, per_cloud(ball.float()), atol=0, rtol=1e-3
    )


def test_far_from_the_origin(ball):
    far = ball + ball.new_tensor([5e5, 5e6, 100])
    assert_close(per_point(far), per_point(ball), atol=1e-5, rtol=0)
    assert_close(per_cloud(far), per_cloud(ball), atol=1e-5, rtol=0)
    for estimate in (
        tm.estimate_normals,
        lambda x: tm.estimate_geometry(x, 2, k=16),
        tm.estimate_reach,
    ):
        with pytest.raises(ValueError, match=r"lost the detail.*float64"):
            estimate(far.float())
    assert tm.nn.TangentProjector(2)(far.float()).isnan().all()


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_beyond_the_range_of_float32(ball, scale):
    for function in (lambda x: tm.knn(x, 5), lambda x: tm.estimate_normals(x, k=16)):
        with pytest.raises(ValueError, match=r"squared distances.*Rescale"):
            function(ball.float() * scale)


def test_one_far_outlier_changes_nothing_else(ball):
    for distance in (1e6, 3e38):
        spoilt = torch.cat([ball, torch.full_like(ball[:1], distance)]).float()
        assert_close(
            per_point(spoilt)[:-1, :12], per_point(ball.float())[:, :12], atol=1e-4, rtol=0
        )


def test_one_far_outlier_barely_moves_the_reach(ball):
    for distance in (30, 1e3, 1e30):
        spoilt = torch.cat([ball, ball.new_tensor([[distance, distance / 3, 0]])])
        assert_close(per_cloud(spoilt), per_cloud(ball), atol=0, rtol=0.05)


def test_duplicates(device):
    circle = ds.sphere(200, 1).points.to(device).repeat(40, 1)
    g = tm.estimate_geometry(circle, 1, k=16)
    assert_close(g.mean_curvature_vector, -circle, atol=0.05, rtol=0)
    assert tm.nn.SecondFundamentalForm(1, k=16)(circle).equal(g.second_fundamental_form)
    assert tm.estimate_reach(circle).value.item() == pytest.approx(1, rel=1e-3)
    assert tm.soft_reach(circle, 1).item() == pytest.approx(1, rel=0.03)
    point = torch.ones(100, 3, device=device)
    assert not tm.estimate_geometry(point).valid.any()
    assert per_point(point).isnan().all()
    assert per_cloud(point).isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, f64])
@pytest.mark.parametrize("ambient", [3, 40])
def test_a_line_is_no_surface(device, dtype, ambient):
    line = (torch.rand(300, 1, dtype=f64) * torch.randn(ambient) + 5).to(device, dtype)
    for k in (16, None):
        assert not tm.estimate_geometry(line, 2, k=k).valid.any()
    assert tm.nn.TangentProjector(2)(line).isnan().all()
    assert not tm.estimate_reach(line, 2).resolved


def test_automatic_k_grows_until_it_spans(device):
    lines = torch.cartesian_prod(torch.linspace(0, 1, 300), torch.linspace(0, 1, 8))
    points = torch.nn.functional.pad(lines, (0, 1)).to(device)
    assert not tm.estimate_geometry(points, 2, k=16).valid.any()
    assert_close(tm.estimate_geometry(points, 2).normals[:, 2], torch.ones_like(points[:, 0]))


@pytest.mark.parametrize("few", [5, 12])
def test_fewer_points_than_k(ball, few):
    clouds = [ball[:200], ball[200 : 200 + few], ball[400:]]
    batch = torch.tensor([0] * 200 + [1] * few + [2] * 200, device=ball.device)
    together = per_point(torch.cat(clouds), batch=batch)
    assert_close(together, torch.cat([per_point(cloud) for cloud in clouds]), equal_nan=True)
    assert together[batch == 1, 0].isnan().all() == (few == 5)


def test_empty_clouds(ball):
    batch = 2 * (torch.arange(600, device=ball.device) >= 300)
    expected = torch.stack(
        [per_cloud(ball[:300]), ball.new_full((2,), torch.nan), per_cloud(ball[300:])]
    )
    assert_close(per_cloud(ball, batch=batch), expected, equal_nan=True)
    assert tm.estimate_reach(ball, batch=batch).pair[1].tolist() == [-1, -1]
    assert tm.soft_reach(ball, 2, batch=batch, batch_size=5).shape == (5,)
    for shape in ((0, 3), (2, 0, 3), (0, 7, 3)):
        empty = ball.new_zeros(shape, requires_grad=True)
        assert per_point(empty).shape == (*shape[:-1], 39)
        assert per_cloud(empty).shape == (*shape[:-2], 2)
        assert per_cloud(empty).isnan().all()
        assert tm.knn(empty, 3).indices.shape == (*shape[:-1], 3)
        assert tm.estimate_geometry(empty).principal_directions.shape == (*shape, 2)
        assert tm.estimate_reach(empty, frames=ball.new_zeros(*shape, 2)).local.shape == shape[:-1]
        (per_point(empty).sum() + per_cloud(empty).sum()).backward()


def test_unsorted_batch(ball):
    clouds = ball, 0.8 * ball.flip(0) + 0.3
    points, batch = torch.stack(clouds, 1).flatten(0, 1), torch.arange(1200, device=ball.device) % 2
    assert_close(
        per_point(points, batch=batch), torch.stack([*map(per_point, clouds)], 1).flatten(0, 1)
    )
    assert_close(per_cloud(points, batch=batch), torch.stack([*map(per_cloud, clouds)]))
    assert (batch[tm.estimate_reach(points, batch=batch).pair].T == batch[:2]).all()


@pytest.mark.parametrize("fill", [0.0, 1e9, torch.nan])
def test_padding(ball, fill):
    mask = torch.rand(2, 1, 600, device=ball.device) < 0.7
    padded = ball.expand(2, 1, 600, 3).where(mask[..., None], fill).requires_grad_()
    rows, clouds = per_point(padded, mask=mask), per_cloud(padded, mask=mask)
    assert_close(rows[1][mask[1]], per_point(ball[mask[1, 0]]))
    assert_close(clouds[1, 0], per_cloud(ball[mask[1, 0]]))
    assert rows[~mask].isnan().all()
    (rows[mask].sum() + clouds.sum()).backward()
    assert padded.grad[mask].isfinite().all()
    assert (padded.grad[~mask] == 0).all()


def test_sensor_dropouts(ball):
    points = ball.clone()
    points[::10, 1], points[7, 0] = torch.nan, torch.inf
    good = points.isfinite().all(1)
    assert tm.estimate_geometry(points, k=16).valid.equal(good)
    assert tm.estimate_reach(points).local.isnan().equal(~good)
    assert_close(per_point(points)[good], per_point(ball[good]))
    assert_close(per_cloud(points), per_cloud(ball[good]))


@pytest.mark.parametrize("k", [100, 101, 512])
def test_large_k(ball, k):
    expected = reference.patch(ball, 3, 2, k, 2)[1]
    assert_close(tm.nn.TangentProjector(2, k=k)(ball)[3].cpu(), expected)


def test_ties_in_distance(device):
    lattice = torch.cartesian_prod(*[torch.arange(14.0)] * 3).to(device)
    assert_close(
        tm.knn(lattice, 12).distances, reference.nearest_distances(lattice, lattice, 12).float()
    )
    surface = lattice[(lattice - 6.5).abs().amax(1) == 6.5].requires_grad_()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        losses = [
            per_point(surface, k=23).nan_to_num().sum() + tm.soft_reach(surface, 2)
            for _ in range(2)
        ]
        first, second = (torch.autograd.grad(loss, surface)[0] for loss in losses)
    finally:
        torch.use_deterministic_algorithms(False)
    assert first.equal(second)


@pytest.mark.parametrize("ambient", [3, 60])
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision(ball, half, ambient):
    def outputs(x):
        g = tm.estimate_geometry(x, 2, k=24)
        fields = g.projectors, g.ricci_curvature, g.max_curvature, tm.nn.SecondFundamentalForm(2)(x)
        return torch.cat([x.flatten() for x in (*fields, per_cloud(x))])

    linear = torch.nn.Linear(3, ambient, device=ball.device)
    with torch.autocast(ball.device.type, half):
        points = linear(ball.float())
        found = outputs(points)
    assert_close(found, outputs(points.float()), atol=0, rtol=0, equal_nan=True)
    assert torch.autograd.grad(found.mean(), points)[0].dtype == half


def test_reduced_matmul_precision(device):
    points = ds.torus(1500).lift(64).points.to(device)
    expected = tm.estimate_geometry(points, 2, k=24).ricci_curvature
    torch.set_float32_matmul_precision("medium")
    try:
        found = tm.estimate_geometry(points, 2, k=24).ricci_curvature
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("k", [24, None])
def test_motion_and_shuffling(device, k):
    points = ds.torus(3000, dtype=f64).with_gaussian_noise(0.002).points.to(device)
    turn, order = reference.rotation(3).to(device), torch.randperm(3000, device=device)
    moved = points[order] @ turn + 7
    before, after = (tm.estimate_geometry(x, 2, k=k, orient="outward") for x in (points, moved))
    assert_close(after.projectors, turn.T @ before.projectors[order] @ turn)
    assert_close(after.mean_curvature_vector, before.mean_curvature_vector[order] @ turn)
    assert_close(after.normals, before.normals[order] @ turn)
    assert_close(per_cloud(moved), per_cloud(points))


@pytest.mark.parametrize("side", [21, 81])
def test_curvature_does_not_depend_on_density(device, side):
    u, v, _ = (reference.grid(side).to(device) - 0.5).unbind(1)
    cylinder = torch.stack([2 * u.cos(), 2 * u.sin(), 2 * v], 1)
    found = tm.estimate_geometry(cylinder, 2, k=24).principal_curvatures
    assert_close(found, found.new_tensor([0, 0.5]).expand_as(found), atol=0.01, rtol=0)
    found = tm.estimate_geometry(torch.stack([u, v, u**2 - v**2], 1), 2, k=24).principal_curvatures
    assert found[side**2 // 2].tolist() == pytest.approx([-2, 2], rel=1e-3)


def test_strides_arrays_and_integers():
    points = (ds.ellipsoid(300).points * 1000).round().double()
    expected = per_point(points)
    frozen = points.numpy().copy()
    frozen.flags.writeable = False
    strided = points.T.contiguous().T, points.repeat_interleave(2, 1)[:, ::2]
    for same in (*strided, points.long(), frozen, points.numpy().astype(">f8"), points.tolist()):
        assert per_point(same).equal(expected)
    assert_close(per_point(np.flip(points.numpy(), 0)).flip(0), expected)


def test_thousands_of_coordinates():
    sample = ds.sphere(500).lift(3000)
    g = tm.estimate_geometry(sample.points, k=30)
    assert_close(g.mean_curvature_vector, -sample.points, atol=0.02, rtol=0)


def test_results_and_layers_pickle_and_leave_the_random_state_alone(ball):
    state = torch.get_rng_state()
    results = tm.estimate_geometry(ball), tm.estimate_reach(ball), tm.nn.SoftReach(2, k=20)
    g, reach, layer = pickle.loads(pickle.dumps(results))
    ds.torus(10).lift(5).with_gaussian_noise(0.1).with_clutter(0.5)
    assert g.frames.equal(results[0].frames)
    assert (repr(reach), layer.k) == (repr(results[1]), 20)
    assert torch.get_rng_state().equal(state)


POINTS = torch.zeros(50, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tm.estimate_geometry(POINTS, 3), "dim .* below the 3 coordinates.*Pass"),
        (lambda: tm.nn.SoftReach(3)(POINTS), "dim .* below the 3 coordinates"),
        (lambda: tm.nn.TangentProjector(0), "dim must be at least 1"),
        (lambda: tm.estimate_geometry(POINTS, 2.0), "dim must be an integer"),
        (lambda: tm.estimate_geometry(POINTS, 2, k=5), "k=5 is too small.*k >= 7"),
        (lambda: tm.nn.SecondFundamentalForm(2, k=12, degree=4), "k=12 is too small"),
        (lambda: tm.nn.SecondFundamentalForm(2, degree=1), "degree=1 .* no curvature"),
        (lambda: tm.estimate_geometry(POINTS, 2, k=10**9), "k is .* the limit"),
        (lambda: tm.estimate_geometry(POINTS, 2, degree=10**9), "degree .* limit"),
        (lambda: tm.estimate_geometry(POINTS.T, 2), "transposed.*points.mT"),
        (lambda: tm.nn.TangentProjector(2)(POINTS.T), "transposed"),
        (lambda: tm.estimate_normals(POINTS[:, 0]), r"shape \(..., N, D\)"),
        (lambda: tm.estimate_normals([POINTS, POINTS[:9]]), "batch vector"),
        (lambda: tm.estimate_normals(POINTS.cfloat()), "must be real"),
        (lambda: tm.soft_reach(POINTS, 2, mask=torch.ones(50, 3) > 0), r"mask .* shape \(50,\)"),
        (lambda: tm.soft_reach(POINTS, 2, mask=torch.ones(50)), r"mask.bool\(\)"),
        (lambda: tm.soft_reach(POINTS, 2, batch=torch.zeros(50)), r"batch.long\(\)"),
        (lambda: tm.soft_reach(POINTS, 2, batch=torch.arange(50) - 1), "batch must hold ids"),
        (lambda: tm.soft_reach(POINTS, 2, batch=torch.arange(50) << 40), "Renumber"),
        (lambda: tm.soft_reach(POINTS, 2, temperature=0), "temperature must be positive"),
        (lambda: tm.estimate_reach(POINTS, frames=torch.ones(50, 2, 3)), "frames must have"),
        (lambda: tm.estimate_reach(POINTS, frames=torch.ones(50, 3, 2)), "orthonormal"),
        (lambda: tm.estimate_geometry(POINTS, 1).normals, "no single normal"),
        (lambda: tm.estimate_geometry(POINTS, 1, orient="outward"), "single normal"),
        (lambda: tm.estimate_normals(POINTS, orient="up"), "'outward' or a viewpoint"),
        (lambda: tm.estimate_geometry(POINTS, 2, degree=1).max_curvature, "degree >= 2"),
        (lambda: tm.estimate_geometry(torch.randn(2000, 3)), "no manifold.*dim=2"),
        (lambda: tm.knn(POINTS, 3, queries=POINTS[:, :2]), "do not match"),
        (lambda: tm.backend("cuda").__enter__(), "Choose one of"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
