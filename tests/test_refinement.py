"""Optimisation on the Grassmannian: `refine_steps` and `TangentField`."""

import copy
import io

import geoopt
import numpy as np
import pytest
import scipy.optimize
import torch
from test_gradients import check
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold import datasets as ds

f64 = torch.float64


def objective(points, row, frame, k):
    """The joint objective at one point, with its tensors eliminated by NumPy."""
    offsets = points - points[row]
    offsets = offsets[np.argsort((offsets**2).sum(1))[:k]]
    offsets = offsets / np.linalg.norm(offsets[-1])
    roots = np.sqrt(np.maximum(1 - (offsets**2).sum(1, keepdims=True), 0))
    frame = np.linalg.qr(frame)[0]
    u, v = (offsets @ frame).T
    design = roots * np.stack([1 + 0 * u, u * u, u * v, v * v], 1)
    heights = roots * (offsets - offsets @ frame @ frame.T)
    misses = heights - design @ np.linalg.lstsq(design, heights)[0]
    return (misses**2).sum() / (roots**2).sum()


def objectives(points, frames, k):
    points, frames = points.cpu().numpy(), frames.detach().cpu().numpy()
    return np.array([objective(points, row, frame, k) for row, frame in enumerate(frames)])


def tangent_error(frames, sample):
    errors = (frames @ frames.mT - sample.projectors)[sample.on_manifold]
    return errors.square().sum((1, 2)).mean().sqrt()


def test_no_step_raises_the_objective_at_any_point(device):
    points = ds.torus(300, dtype=f64).with_gaussian_noise(0.05).points.to(device)
    runs = [tm.estimate_geometry(points, 2, k=30, refine_steps=n).frames for n in (0, 1, 2, 6)]
    values = np.stack([objectives(points, frames, 30) for frames in runs])
    assert (values[1:] <= values[:-1] * (1 + 1e-9)).all()
    assert values[-1].mean() < 0.99 * values[0].mean()


def test_it_finds_the_minimum_that_scipy_finds():
    points = ds.clifford_torus(600, dtype=f64).with_gaussian_noise(0.02).points
    start, found = (tm.estimate_geometry(points, 2, k=30, refine_steps=n) for n in (0, 30))
    for row in range(4):
        best = scipy.optimize.minimize(
            lambda x, row=row: 1e3 * objective(points.numpy(), row, x.reshape(4, 2), 30),
            start.frames[row].flatten().numpy(),
        )
        frame = torch.linalg.qr(torch.from_numpy(best.x).view(4, 2))[0]
        assert_close(found.projectors[row], frame @ frame.T, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("ambient", "degree"), [(3, 1), (3, 2), (3, 3), (40, 2)])
@pytest.mark.parametrize(("loss", "steps"), [("squared", 25), ("robust", 200)])
def test_the_gradient_is_that_of_the_minimum(ambient, degree, loss, steps):
    plane = torch.rand(45, 2, dtype=f64)
    points = torch.cat([plane, 0.2 * plane.prod(1, keepdim=True)], 1)
    points = torch.nn.functional.pad(points, (0, ambient - 3))
    points = points + 0.003 * torch.randn_like(points)

    def fields(points):
        g = tm.estimate_geometry(
            points, 2, k=39, degree=degree, refine_steps=steps, refine_loss=loss
        )
        parts = [g.frames, g.foot_points, *([g.second_fundamental_form] if degree > 1 else [])]
        return torch.cat([part.flatten(1) for part in parts], 1)

    assert check(fields, points, eps=1e-6, rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_refined_fields_are_consistent_without_autograd(device, mode):
    points = ds.sphere(1500, radius=2.0).with_gaussian_noise(0.002).points.to(device)
    points[0] = torch.nan
    with mode():
        g = tm.estimate_geometry(points, refine_steps=3, orient="outward")
    assert g.valid.tolist() == [False] + [True] * 1499
    assert_close(g.normals[1:], points[1:] / 2, atol=0.02, rtol=0)
    assert (g.normals[1:, None] @ g.frames[1:]).abs().max() < 1e-6
    assert g.principal_curvatures[1:].median().item() == pytest.approx(0.5, rel=0.03)


def test_the_robust_loss_discounts_outliers():
    sample = ds.torus(3000, major=1.0).with_gaussian_noise(0.005).with_clutter(0.1)
    plain, robust = (
        tm.estimate_geometry(sample.points, 2, k=48, refine_steps=n, refine_loss="robust").frames
        for n in (0, 15)
    )
    assert tangent_error(robust, sample) < 0.7 * tangent_error(plain, sample)


@pytest.mark.parametrize("options", [{"refine_steps": -1}, {"refine_loss": "huber"}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tm.estimate_geometry(ds.torus(100).points, 2, **options)


def train(field, parameters, loss, steps, lr):
    optimizer = geoopt.optim.RiemannianAdam([*field.parameters(), *parameters], lr=lr)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def test_the_field_has_the_joint_objective_and_its_gradient(device):
    points = ds.torus(200, dtype=f64).with_gaussian_noise(0.05).points.to(device)
    field = tm.nn.TangentField(points, 2)
    assert field().item() == pytest.approx(objectives(points, field.frames, 24).mean())
    assert check(tm.nn.TangentField(points, 2, smoothness=0.1), points)


@pytest.mark.parametrize("manifold", ["grassmann", "stiefel"])
def test_smoothness_improves_noisy_frames(manifold):
    sample = ds.sphere(1000).with_gaussian_noise(0.05)
    field = tm.nn.TangentField(sample.points, 2, smoothness=0.3, manifold=manifold)
    before = tangent_error(field.frames.detach(), sample)
    train(field, [], field, 40, 0.02)
    assert tangent_error(field.frames.detach(), sample) < 0.7 * before
    assert field.frames.manifold.check_point_on_manifold(field.frames)


def test_the_field_trains_together_with_its_points():
    noisy = ds.sphere(800).with_gaussian_noise(0.02).points
    points, field = noisy.clone().requires_grad_(), tm.nn.TangentField(noisy, 2)
    train(field, [points], lambda: field(points) + (points - noisy).square().mean(), 40, 2e-3)
    assert points.norm(dim=1).std() < 0.6 * noisy.norm(dim=1).std()


def test_padding_and_copies_leave_the_loss_finite():
    points = ds.torus(400).points.view(2, 200, 3).clone()
    points[0, :5], points[1, 150:] = points[0, 5], torch.nan
    field = tm.nn.TangentField(points, 2, smoothness=0.1, mask=points.isfinite().all(2))
    points.requires_grad_()
    field(points).backward()
    assert field.valid.sum() == 350
    assert points.grad.isfinite().all()
    assert field.frames.grad.isfinite().all()
    assert field(points * torch.inf).isnan()
    with pytest.raises(ValueError, match="same points"):
        field(points[0])


def test_a_checkpoint_brings_its_own_clouds():
    points = ds.torus(600).points
    field = tm.nn.TangentField(points, 2, batch=torch.arange(600) % 3)
    other = tm.nn.TangentField(points, 2)
    other.load_state_dict(field.state_dict())
    assert other() == field()


@pytest.mark.parametrize("assign", [False, True])
def test_the_field_survives_a_checkpoint(assign):
    field = tm.nn.TangentField(ds.torus(300).points, 2)
    train(field, [], field, 3, 0.01)
    file = io.BytesIO()
    torch.save(field.state_dict(), file)
    other = tm.nn.TangentField(ds.sphere(300).points, 2)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True), assign=assign)
    for restored in (other, copy.deepcopy(field), copy.deepcopy(field).double()):
        assert isinstance(restored.frames.manifold, tm.Grassmann)
        assert restored().item() == pytest.approx(field().item(), rel=1e-4)
