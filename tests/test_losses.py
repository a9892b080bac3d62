"""What every loss promises, and the value of each against analysis."""

import math
from functools import partial

import pytest
import reference
import torch
from test_gradients import check
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold import datasets as ds

f64 = torch.float64
SCALE_FREE = {
    "residual": tm.residual_loss,
    "form": tm.curvature_loss,
    "mean, l1": partial(tm.curvature_loss, kind="mean", penalty="l1"),
    "gaussian, huber": partial(tm.curvature_loss, kind="gaussian", penalty="huber"),
    "scalar": partial(tm.curvature_loss, kind="scalar"),
    "soft reach": tm.reach_loss,
}
LOSSES = SCALE_FREE | {
    "curvature hinge": partial(tm.curvature_loss, penalty="hinge", target=1.0),
    "reach hinge": partial(tm.reach_loss, target=0.8),
}
POINTWISE = {name: loss for name, loss in LOSSES.items() if name != "soft reach"}


def over(losses):
    return pytest.mark.parametrize("loss", losses.values(), ids=losses)


def blob(n=300, seed=0):
    return ds.ellipsoid(n, seed=seed, dtype=f64).with_gaussian_noise(0.01, seed=seed).points


def with_gradient(loss, points, *arguments, **options):
    points = points.detach().requires_grad_()
    value = loss(points, *arguments, **options)
    return value, torch.autograd.grad(value.nansum(), points)[0]


def knn_edges(points, k, queries=None):
    near = tm.knn(points, k, queries=queries).indices
    centres = torch.arange(len(near), device=near.device).repeat_interleave(k)
    return torch.stack([near.flatten(), centres])[:, torch.randperm(near.numel())]


@over(SCALE_FREE)
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_scaling_and_motion_change_nothing(device, loss, scale):
    points = blob()
    moved = scale * (points[torch.randperm(300)] @ reference.rotation(3).to(points) + 5)
    assert_close(loss(moved.to(device), 2), loss(points.to(device), 2))


@over(LOSSES)
@pytest.mark.parametrize("ambient", [3, 30])
def test_gradients(device, loss, ambient):
    points = torch.nn.functional.pad(blob(150), (0, ambient - 3))
    points = (points + 2e-3 * torch.randn_like(points)).to(device)
    assert check(lambda x: loss(x, 2), points)
    assert check(lambda x: loss(x[:40], 2, reference=x[20:]), points)


@over(LOSSES)
def test_shared_patches_graphs_and_ragged_batches_give_the_same(device, loss):
    points = blob().to(device)
    expected = with_gradient(loss, points, 2)
    assert_close(with_gradient(lambda x: loss(tm.local_patches(x, 2)), points), expected)
    assert_close(with_gradient(loss, points, 2, edge_index=knn_edges(points, 24)), expected)

    other = 3 * blob(200, 1).to(device)
    apart = loss(points, 2, reduction="sum") + loss(other, 2, reduction="sum")
    order, batch = torch.randperm(500), (torch.arange(500, device=device) >= 300).long()
    assert_close(
        loss(torch.cat([points, other])[order], 2, batch=batch[order], reduction="sum"), apart
    )
    padded = torch.stack([points, torch.cat([other, torch.full_like(other[:100], torch.nan)])])
    value, gradient = with_gradient(
        loss, padded, 2, mask=padded[..., 0].isfinite(), reduction="sum"
    )
    assert_close(value, apart)
    assert gradient.isfinite().all()


@over(POINTWISE)
def test_reductions_and_weights(loss):
    points, weights = torch.stack([blob(), blob(seed=1)]), torch.rand(2, 300, dtype=f64)
    terms = loss(points, 2, reduction="none")
    assert terms.shape == (2, 300)
    assert_close(loss(points, 2), terms.mean())
    assert_close(loss(points, 2, weights=weights), (terms * weights).sum() / weights.sum())
    assert_close(loss(points, 2, weights=weights, reduction="sum"), (terms * weights).sum())


@over(POINTWISE)
def test_a_reference_gives_a_small_batch_the_values_of_the_whole(device, loss):
    points = ds.ellipsoid(2000, dtype=f64).points.to(device)
    whole = loss(points, 2, reduction="none")[:16]
    assert_close(loss(points[:16], 2, reference=points, reduction="none"), whole, atol=1e-3, rtol=0)
    edges = knn_edges(points, 24, points[:16])
    found = loss(points[:16], 2, reference=points, edge_index=edges, reduction="none")
    assert_close(found, whole, atol=1e-3, rtol=0)


def test_a_reference_reveals_a_bottleneck(device):
    points = ds.dumbbell(3000).points.to(device)
    neck = points[(points[:, 0].abs() < 0.02) & (points[:, 1] > 0)]
    assert tm.reach_loss(neck, 1, target=0.2, reference=points).item() == pytest.approx(1, abs=0.01)


def test_a_ragged_graph_is_followed_point_by_point():
    points = blob(400)
    edges = (torch.cdist(points, points) < 0.6).nonzero().T
    found = tm.local_patches(points, 2, edge_index=edges)
    counts = edges[1].bincount()
    assert counts.max() > 1.5 * counts.min()
    for row in range(5):
        alone = tm.estimate_geometry(points, 2, k=int(counts[row]))
        assert_close(found.by_row(found.fit["offset"])[row], alone.foot_points[row] - points[row])


@over(LOSSES)
def test_degenerate_clouds_stay_finite_and_divergence_shows(device, loss):
    line = torch.linspace(0, 1, 50)[:, None] * torch.tensor([1.0, 2, 3])
    for points in (
        reference.grid(9).float(),
        blob(60).float().repeat(3, 1),
        line,
        torch.ones(50, 3),
    ):
        value, gradient = with_gradient(loss, points.to(device), 2)
        assert value.isfinite()
        assert gradient.isfinite().all()
    points = blob().to(device)
    broken = points.index_fill(0, torch.tensor(7, device=device), torch.inf)
    assert loss(broken, 2).isnan()
    assert loss(points, 2, reference=broken).isnan()
    assert loss(points[:0], 2) == 0


@over(LOSSES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(device, loss, dtype):
    points = blob().to(device, dtype)
    with torch.autocast(device.type, dtype):
        value, gradient = with_gradient(loss, points, 2)
    assert_close(value, loss(points.float(), 2))
    assert gradient.dtype == dtype


@pytest.mark.parametrize(
    ("kind", "exact", "dim"),
    [
        ("form", 2**0.5 / 2, 2),
        ("mean", 1 / 2, 2),
        ("gaussian", 1 / 4, 2),
        ("scalar", 6 / 4, 3),
        ("gaussian", 1 / 8, 3),
    ],
)
def test_the_hinge_starts_at_the_curvature_of_a_sphere(kind, exact, dim):
    ball = tm.local_patches(ds.sphere(20000, dim, radius=2.0, dtype=f64).points, dim)
    loss = partial(tm.curvature_loss, ball, kind=kind, roughness=0, reduction="none")
    assert loss(penalty="hinge", target=1.1 * exact).max() == 0
    assert loss(penalty="hinge", target=0.95 * exact).min() > 0
    # The penalties share one factor for uneven sampling, so their ratios are exact.
    squared, l1, huber = (loss(penalty=p, target=exact / 3) for p in ("squared", "l1", "huber"))
    size = squared / l1
    assert size.mean().item() == pytest.approx(3, rel=0.05)
    assert_close(huber / l1, (size - 0.5) / size)


def test_the_residual_is_the_noise_over_the_radius():
    plane = torch.nn.functional.pad(torch.rand(20000, 2, dtype=f64), (0, 1))
    noisy = plane + torch.tensor([0, 0, 1e-4]) * torch.randn_like(plane)
    inside = ((plane[:, :2] - 0.5).abs().amax(1) < 0.4).double()
    expected = 1e-8 / (100 / 20000 / math.pi)
    assert tm.residual_loss(noisy, 2, k=100, weights=inside).item() == pytest.approx(
        expected, rel=0.1
    )
    assert tm.residual_loss(plane, 2) < 1e-30


def test_the_reach_losses_on_a_circle_and_a_neck():
    circle = ds.sphere(3000, 1, radius=3.0).points
    assert tm.reach_loss(circle, 1).item() == pytest.approx(0, abs=0.03)
    assert tm.reach_loss(circle.double(), 1, target=6.0).item() == pytest.approx(1, rel=0.03)
    dumbbell = ds.dumbbell(3000, dtype=f64).points
    assert tm.reach_loss(dumbbell, 1, target=0.3, reduction="none").max().item() == pytest.approx(
        2, rel=0.01
    )
    both = torch.cat([circle, circle / 100 + 50])
    first = tm.reach_loss(both, 1, weights=torch.arange(6000) < 3000)
    assert first.item() == pytest.approx(tm.reach_loss(circle, 1).item(), abs=0.01)


def test_the_tangent_loss_of_a_linear_map(device):
    sample = ds.clifford_torus(3000, radius=3.0, dtype=f64).to(device)
    layer = torch.nn.Linear(4, 5).to(sample.points)
    exact = (layer.weight @ sample.frames).square().sum((1, 2)) * sample.points.var(0).sum()
    found = tm.nn.TangentLoss(2, reduction="none")(layer, sample.points)
    assert_close(found, exact, rtol=0.02, atol=0)
    gradients = (torch.autograd.grad(x.mean(), layer.weight)[0] for x in (found, exact))
    assert_close(*gradients, rtol=0.01, atol=0.01)


def test_tangent_steps_stay_on_the_manifold_and_leave_the_global_stream_alone(device):
    ball, steps = ds.sphere(4000).points.to(device), tm.nn.TangentSteps(2, length=0.5)
    state = torch.get_rng_state()
    first, saved, second = steps(ball), steps.state_dict(), steps(ball)
    assert state.equal(torch.get_rng_state())
    assert not first.equal(second)
    assert not first.equal(tm.nn.TangentSteps(2, seed=1)(ball))
    radius = math.sqrt(4 * 23 / 4000)
    assert (first - ball).square().sum(1).mean().sqrt().item() == pytest.approx(
        radius / 2, rel=0.05
    )
    assert ((first - ball) * ball).sum(1).abs().max() < 1e-3
    steps.load_state_dict(saved)
    assert steps(ball).equal(second)
    assert steps.eval()(ball) is ball


def test_the_laplacian_is_the_quadratic_form_of_the_smoothness_loss(device):
    points, values = blob().to(device), torch.randn(300, 2, dtype=f64, device=device)
    laplacian = tm.curvature_laplacian(points, 2).to_dense()
    assert_close(laplacian, laplacian.T)
    assert torch.linalg.eigvalsh(laplacian)[0].abs() < 1e-12
    loss = tm.nn.SmoothnessLoss(2, reduction="sum")
    assert_close(loss(values, points), (values.T @ laplacian @ values).trace())
    assert_close(loss(values, 7 * points + 1), loss(values, points))
    assert_close(loss(values, points, edge_index=knn_edges(points, 13)), loss(values, points))
    both = torch.stack([points, points])
    assert_close(tm.curvature_laplacian(both, 2).to_dense(), torch.block_diag(laplacian, laplacian))


def test_edges_are_damped_around_a_cylinder_and_not_along_it():
    angles, heights = torch.rand(2, 8000, dtype=f64) * torch.tensor([[2 * math.pi], [3]])
    points = torch.stack([angles.cos(), angles.sin(), heights], 1)
    (index, damped), (_, plain) = (tm.curvature_edge_weights(points, 2, strength=s) for s in (4, 0))
    real = plain > 0
    chords = torch.nn.functional.normalize(points[index[0]] - points[index[1]])[real]
    radius = tm.estimate_geometry(points, 2, k=24).radii.log().mean().exp()
    assert_close(
        damped[real] / plain[real],
        (-4 * radius * chords[:, :2].norm(dim=1)).exp(),
        atol=0.02,
        rtol=0,
    )


def test_the_memory_bank_keeps_the_latest_points_once_each(device):
    bank, points = tm.nn.MemoryBank(6, 2).to(device), torch.arange(20.0, device=device).view(10, 2)

    def offered(batch, ids):
        given = bank(batch, torch.tensor(ids, device=device))
        return given["reference"][given["reference_mask"]]

    assert offered(points[:4], [0, 1, 2, 3]).equal(points[:4])
    live = (points[2:6] + 100).requires_grad_()
    seen = offered(live, [2, 3, 4, 5])
    assert seen.equal(torch.cat([live, points[:2]]))
    assert seen.requires_grad
    offered(torch.stack([points[6], points[7] * torch.nan]), [6, 7])
    bank.eval()
    for _ in range(2):
        assert offered(points[8:], [8, 9]).equal(
            torch.cat([points[8:], points[6:7], live, points[:1]])
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tm.residual_loss(x), "dim is needed"),
        (lambda x: tm.residual_loss(x[:5], 2), "larger batches"),
        (lambda x: tm.residual_loss(x, 2, reduction="max"), "reduction"),
        (lambda x: tm.residual_loss(x, 2, weights=torch.ones(3)), "weights"),
        (lambda x: tm.residual_loss(x, 2, weights=-torch.ones(300)), "weights"),
        (lambda x: tm.residual_loss(x, 2, reference=x[:, :2]), "reference"),
        (lambda x: tm.residual_loss(x, 2, edge_index=torch.tensor([[0], [300]])), "edge_index"),
        (lambda x: tm.residual_loss(x, 2, edge_index=torch.zeros(5, 2).long()), "edge_index"),
        (lambda x: tm.nn.ResidualLoss(2, k=30)(tm.local_patches(x, 2)), "local_patches"),
        (lambda x: tm.nn.CurvatureLoss(2, penalty="hinge"), "target"),
        (lambda x: tm.nn.CurvatureLoss(1, kind="scalar"), "curve"),
        (lambda x: tm.curvature_loss(x, 1, kind="gaussian"), "hypersurface"),
        (lambda x: tm.nn.ReachLoss(2, target=0), "target"),
        (lambda x: tm.tangent_loss(torch.sum, x, 2), "value for each point"),
        (lambda x: tm.nn.MemoryBank(8, 4)(x), "shape"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(blob())
