"""The smooth surface: projection, denoising and the module that keeps it."""

import copy
import io
import math

import pytest
import torch
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold.datasets import klein_bottle, sphere, torus, trefoil

DOUBLE = torch.float64


def off_torus(points):
    return (torch.hypot(points[:, :2].norm(dim=1) - 2, points[:, 2]) - 0.7).abs()


@pytest.fixture(scope="module")
def ring():
    return tm.nn.FittedManifold(torus(8000, dtype=DOUBLE).with_gaussian_noise(0.005).points)


@pytest.mark.parametrize("noise", [0.002, 0.01, 0.05])
def test_denoising_leaves_a_quarter_of_the_noise(noise):
    points = torus(20_000, seed=4).with_gaussian_noise(noise).points
    assert off_torus(tm.denoise(points)).square().mean().sqrt() < noise / 4


@pytest.mark.parametrize(
    "sample",
    [trefoil(1500), klein_bottle(3000), sphere(3000, 3), torus(2000).lift(40)],
    ids=["knot", "Klein bottle", "3-sphere", "torus in R^40"],
)
def test_normal_steps_are_undone_in_any_dimension(device, sample):
    queries = sample.with_perpendicular_noise(0.15).points[:300].to(device)
    feet = tm.project(queries, sample.points.to(device), sample.dim)
    assert_close(feet.cpu(), sample.clean[:300], atol=5e-3, rtol=0)


@pytest.mark.parametrize(("dim", "degree"), [(1, 1), (1, 3), (2, 1), (2, 2), (2, 3)])
def test_clean_fits_converge_at_the_minimax_rate(dim, degree):
    def error(n):
        samples, queries = (sphere(m, dim, seed=m, dtype=DOUBLE).points for m in (n, 8000))
        feet = tm.project(queries, samples, dim, k=20 * degree, degree=degree)
        return (feet.norm(dim=1) - 1).abs().max()

    # The widest gap grows with log n, which the theory allows for.
    expected = (32 * math.log(1000) / math.log(32_000)) ** (-(degree + 1) / dim)
    assert error(32_000) / error(1000) < 1.5 * expected


def test_far_queries_find_the_nearest_point(ring):
    queries = 3 * torch.randn(3000, 3, dtype=DOUBLE)
    queries[:2] = torch.tensor([[0.0, 0, 0], [2, 0, 0]])  # on the medial axis
    assert off_torus(ring(queries)).max() < 0.005
    assert_close(ring.distance(queries), off_torus(queries), atol=0.005, rtol=0)


def test_projection_is_idempotent_and_has_no_jump_or_kink(ring):
    t = torch.linspace(0, 1, 20_001, dtype=DOUBLE)
    feet = ring(torch.stack([2.8 * t.cos(), 2.8 * t.sin(), 0.2 + 0 * t], 1))
    assert_close(ring(feet), feet, atol=1e-4, rtol=0)  # a tenth of the fit's error
    # Halving the step quarters the second differences of a smooth path, and halves a kink's.
    fine, coarse = (feet[::step].diff(n=2, dim=0).norm(dim=1).max() for step in (1, 2))
    assert fine < 0.3 * coarse


def test_a_closed_curve_has_no_holes_at_the_gaps_between_samples():
    curve = trefoil(20_000, seed=9).points
    assert (tm.project(curve, trefoil(1000).points) - curve).norm(dim=1).max() < 1e-3


def test_the_surface_ends_with_the_samples():
    square = torch.rand(3000, 3) * torch.tensor([1.0, 1, 0])
    queries = torch.tensor([[0.5, 0.5, 1], [2, 0.5, 0], [-1, -1, 1]])
    expected = torch.tensor([[0.5, 0.5, 0], [1, 0.5, 0], [0, 0, 0]])
    assert_close(tm.project(queries, square, 2), expected, atol=0.1, rtol=0)


@pytest.mark.parametrize(("ambient", "degree"), [(3, 2), (3, 4), (30, 2)])
def test_gradients_in_queries_and_samples(device, ambient, degree):
    sample = sphere(200, dtype=DOUBLE).lift(ambient).with_gaussian_noise(0.002).to(device)
    queries = sample.points[:4] * sample.points.new_tensor([[0.6], [1.01], [1.2], [4]]) + 0.01
    inputs = queries.requires_grad_(), sample.points.requires_grad_()
    assert torch.autograd.gradcheck(
        lambda *x: tm.project(*x, 2, k=12 * degree, degree=degree),
        inputs,
        fast_mode=True,
        nondet_tol=1e-9,
    )


def test_gradients_with_defaults_skip_broken_rows():
    points = sphere(2000).with_gaussian_noise(0.01).points
    points[7] = torch.nan
    feet = tm.denoise(points.requires_grad_())
    assert feet.isnan().any(1).nonzero().tolist() == [[7]]
    feet.nansum().backward()
    # Moving every point alike moves every foot with it.
    assert_close(points.grad.sum(0), torch.full((3,), 1999.0), rtol=1e-3, atol=0)


def test_a_batch_gives_the_results_of_its_clouds():
    clouds = [torus(2000, dtype=DOUBLE).points, sphere(1500, dtype=DOUBLE).points]
    clouds = [clouds[0], clouds[1] + 0.05 * torch.randn_like(clouds[1]), clouds[0][:2]]
    batch = torch.tensor([0, 2, 3]).repeat_interleave(torch.tensor([2000, 1500, 2]))
    apart = torch.cat([tm.denoise(cloud, 2) for cloud in clouds])
    assert_close(tm.denoise(torch.cat(clouds), 2, batch=batch), apart, equal_nan=True)
    assert apart[-2:].isnan().all()


def test_projection_follows_a_motion_and_a_change_of_unit():
    points = torus(3000, dtype=DOUBLE).with_gaussian_noise(0.01).points
    turn, order = torch.linalg.qr(torch.randn(3, 3, dtype=DOUBLE))[0], torch.randperm(3000)
    moved = tm.denoise(1e3 * points[order] @ turn + 5e6)
    assert_close((moved - 5e6) @ turn.T / 1e3, tm.denoise(points)[order], atol=1e-7, rtol=0)


def test_new_samples_are_uniform_whatever_the_old_ones():
    points = sphere(30_000).points
    fitted = tm.nn.FittedManifold(points[torch.rand(30_000) < (1.5 * points[:, 2] - 1.5).exp()])
    new = fitted.sample(20_000, seed=1)
    assert (new.norm(dim=1) - 1).abs().max() < 1e-3
    assert_close(new[:, 2].histc(4, -1, 1), torch.full((4,), 5000.0), rtol=0.06, atol=0)
    assert fitted.sample(50).equal(fitted.sample(50))


def test_frames_and_the_gradient_of_the_distance(ring):
    exact = torus(200, seed=3, dtype=DOUBLE)
    frames = ring.frames(exact.points.view(4, 50, 3)).flatten(0, 1)
    assert_close(frames @ frames.mT, exact.projectors, atol=0.03, rtol=0)
    query = torch.tensor([3.5, 0, 0], dtype=DOUBLE, requires_grad=True)
    ring.distance(query).backward()
    assert_close(query.grad, query.new_tensor([1, 0, 0]), atol=0.02, rtol=0)


def test_the_module_survives_saving_and_copying(ring):
    file, restored = io.BytesIO(), torch.nn.Sequential(tm.nn.FittedManifold())
    torch.save(torch.nn.Sequential(ring).state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    queries = torch.randn(50, 3, dtype=DOUBLE)
    assert restored(queries).equal(ring(queries))
    assert copy.deepcopy(ring)(queries).equal(ring(queries))


def test_the_stored_format_keeps_its_meaning():
    """One patch, y = 1 + x^2 / 8: point, centre, axis, spread, radius, normal, coefficients."""
    row = [0, 0.75, 0, 0.25, 1, 0, 0.5, 4, 0, 1, 0, 0, 0, 0, 0, 0.125]
    state = {
        "anchors": torch.tensor([[0.0, 1]]),
        "polynomials": torch.tensor([row]),
        "centroids": torch.tensor([[0.0, 1]]),
        "extents": torch.tensor([9.0]),
        "model": torch.tensor([1, 2]),
    }
    parabola = tm.nn.FittedManifold()
    parabola.load_state_dict(state)
    assert_close(parabola(torch.tensor([2.5, 0.5])), torch.tensor([2, 1.5]), atol=1e-3, rtol=0)


def test_mistakes_are_named(ring):
    line = torch.arange(200.0)[:, None] * torch.ones(3)
    for call, cause in [
        (lambda: tm.nn.FittedManifold()(line), "empty"),
        (lambda: tm.nn.FittedManifold(line, 2), "Lower dim"),
        (lambda: tm.nn.FittedManifold(line.view(2, 100, 3)), "one cloud"),
        (lambda: ring(line[:, :2]), r"\(..., 3\)"),
        (lambda: tm.project(line[:, :2], line), "do not match"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert tm.project(line[:0], line, 1).shape == ring(line[:0]).shape == (0, 3)
    assert tm.denoise(line[:0]).shape == (0, 3)
