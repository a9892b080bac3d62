import geoopt
import pytest
import torch
from scipy.linalg import subspace_angles
from torch.testing import assert_close

import torchmanifold as tm

f64 = torch.float64
manifold = tm.Grassmann()


@pytest.fixture(params=[(3, 2), (3, 1), (8, 3)])
def planes(request):
    x, y = torch.as_tensor(manifold.random(2, 5, *request.param, dtype=f64)).as_subclass(
        torch.Tensor
    )
    return x, y, manifold.proju(x, torch.randn_like(x))


def test_distance_is_the_norm_of_the_principal_angles(planes):
    x, y, _ = planes
    expected = [
        torch.from_numpy(subspace_angles(a, b).copy()).norm() for a, b in zip(x, y, strict=True)
    ]
    assert_close(manifold.dist(x, y), torch.stack(expected))
    turn = torch.linalg.qr(torch.randn(x.shape[-1], x.shape[-1], dtype=f64))[0]
    assert_close(manifold.dist(x @ turn, y), manifold.dist(y, x))


def test_exponential_and_logarithm_are_inverse(planes):
    x, y, u = planes
    there = manifold.expmap(x, manifold.logmap(x, y))
    assert_close(there @ there.mT, y @ y.mT)
    u = u / manifold.norm(x, u, keepdim=True)
    assert_close(manifold.logmap(x, manifold.expmap(x, u)), u)
    manifold.assert_check_vector_on_tangent(x, manifold.logmap(x, y))


def test_retraction_follows_the_geodesic_to_second_order(planes):
    x, _, u = planes
    manifold.assert_check_point_on_manifold(manifold.retr(x, 5 * u))
    assert manifold.dist(manifold.retr(x, 1e-3 * u), manifold.expmap(x, 1e-3 * u)).max() < 1e-7


def test_transport_is_parallel(planes):
    x, y, u = planes
    assert_close(manifold.transp(x, y, manifold.logmap(x, y)), -manifold.logmap(y, x))
    path, carried = manifold.logmap(x, y), u
    for t in torch.linspace(0, 1, 2001, dtype=f64):  # projecting along the way converges to it
        carried = manifold.proju(manifold.expmap(x, t * path), carried)
    end = manifold.expmap(x, path)
    assert_close(manifold.transp(x, y, u) @ y.mT, carried @ end.mT, atol=5e-3, rtol=0)


@pytest.mark.parametrize("angle", [1e-6, 1e-3, torch.pi / 2])
def test_small_and_right_angles_keep_their_digits_in_float32(angle):
    x, t = torch.eye(3)[:, :2], torch.tensor(angle)
    y = torch.tensor([[1, 0], [0, t.cos()], [0, t.sin()]])
    assert manifold.dist(x, y).item() == pytest.approx(angle, rel=1e-5)


@pytest.mark.parametrize("angle", [0.0, 0.4])
def test_gradients_where_angles_tie(angle):
    x = torch.eye(4, dtype=f64)[:, :2]
    y = manifold.expmap(x, angle * x.roll(2, 0)).requires_grad_()
    for function in (manifold.logmap, manifold.dist2, manifold.expmap):
        assert torch.autograd.gradcheck(lambda y, f=function: f(x, y), y)
        assert torch.autograd.gradgradcheck(lambda y, f=function: f(x, y), y)
    assert torch.autograd.grad(manifold.dist(x, y), y)[0].isfinite().all()


@pytest.mark.parametrize("optimiser", [geoopt.optim.RiemannianAdam, geoopt.optim.RiemannianSGD])
def test_optimisers_find_the_top_eigenspace(optimiser):
    matrix = torch.diag(torch.tensor([5.0, 4, 1, 0.5, 0]))
    plane = geoopt.ManifoldParameter(manifold.random(5, 2))
    step = optimiser([plane], lr=0.05)
    for _ in range(300):
        step.zero_grad()
        (-(plane.mT @ matrix @ plane).trace()).backward()
        step.step()
    assert manifold.dist(plane, manifold.origin(5, 2)) < 1e-2
