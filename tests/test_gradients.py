import pytest
import reference
import torch
from torch.autograd import gradcheck

import torchmanifold as tm
from torchmanifold import datasets as ds

f64 = torch.float64
EVERYWHERE = (
    "frames projectors second_fundamental_form mean_curvature_vector max_curvature "
    "scalar_curvature ricci_curvature foot_points radii residuals eigenvalues tangent_error "
    "curvature_error"
).split()
HYPERSURFACE = (
    "normals principal_curvatures principal_directions mean_curvature gaussian_curvature"
).split()


def every_field(points, dim, k, degree=2, skip=()):
    g = tm.estimate_geometry(points, dim, k=k, degree=degree)
    names = EVERYWHERE + (HYPERSURFACE if points.shape[1] == dim + 1 else [])
    fields = [getattr(g, name) for name in names if name not in skip]
    fields += [g.shape_operator(points)]
    fields += [g.sectional_curvature(*torch.eye(dim)[:2])] if dim > 1 else []
    return torch.cat([field[g.valid].flatten() for field in fields])


def check(function, points, **options):
    """Along several random directions: `fast_mode` alone hides small errors among many outputs."""
    directions = torch.randn(4, *points.shape).to(points)
    steps = points.new_zeros(4, requires_grad=True)

    def reduced(steps):
        values = function(points + (steps[:, None, None] * directions).sum(0)).flatten()
        mixing = torch.randn(3, len(values), generator=torch.Generator().manual_seed(1))
        return mixing.to(values) @ values

    return gradcheck(
        reduced, steps, nondet_tol=1e-8, **{"eps": 1e-8, "rtol": 1e-4, "atol": 1e-4, **options}
    )


CASES = {
    "curve": (lambda: ds.ellipsoid(40, (2.0, 1.0), dtype=f64), 9, 2),
    "space curve": (lambda: ds.trefoil(80, dtype=f64), 10, 3),
    "surface": (lambda: ds.ellipsoid(120, dtype=f64), 16, 2),
    "quartic": (lambda: ds.ellipsoid(200, dtype=f64), 36, 4),
    "codimension 2": (lambda: ds.clifford_torus(200, dtype=f64), 16, 2),
    "3-manifold": (lambda: ds.ellipsoid(200, (1.4, 1.2, 1.0, 0.9), dtype=f64), 26, 2),
    "SO(3)": (lambda: ds.so3(400, dtype=f64), 26, 2),
    "wide": (lambda: ds.ellipsoid(100, dtype=f64).lift(30), 16, 2),
}


@pytest.mark.parametrize("case", CASES)
def test_geometry(device, case):
    make, k, degree = CASES[case]
    sample = make().with_gaussian_noise(0.003).to(device)
    assert check(lambda x: every_field(x, sample.dim, k, degree), sample.points)


@pytest.mark.parametrize("case", CASES)
def test_reaches(device, case):
    sample = CASES[case][0]().with_gaussian_noise(0.001).to(device)
    assert check(lambda x: tm.soft_reach(x, sample.dim), sample.points)
    assert check(lambda x: tm.estimate_reach(x, sample.dim).value, sample.points)
    assert check(lambda x: tm.estimate_reach(x, frames=sample.frames).local, sample.points)


def test_plug_in_reach_in_the_frames():
    sample = ds.ellipsoid(30, dtype=f64)
    frames = sample.frames.clone().requires_grad_()
    assert gradcheck(lambda frames: tm.estimate_reach(sample.points, frames=frames).value, frames)


def test_automatic_scale_and_orientation():
    points = ds.ellipsoid(300, dtype=f64).with_gaussian_noise(0.003).points
    assert check(lambda x: tm.estimate_geometry(x, orient="outward").principal_curvatures, points)


@pytest.mark.parametrize(
    "layer", [tm.nn.TangentProjector, tm.nn.SecondFundamentalForm, tm.nn.SoftReach]
)
@pytest.mark.parametrize("cloud", ["ellipsoid", "grid"])
def test_layers_pass_a_full_gradcheck(layer, cloud):
    points = ds.ellipsoid(40, dtype=f64).points if cloud == "ellipsoid" else reference.grid(6)
    assert gradcheck(layer(2, k=16), points.requires_grad_())


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_flat_grid(device, axis):
    # Where these tie or are 0, they have a kink, and finite differences have no one value.
    kinks = "radii", "eigenvalues", "principal_directions", "principal_curvatures", "max_curvature"
    kinks += "tangent_error", "curvature_error"
    assert check(lambda x: every_field(x, 2, 16, skip=kinks), reference.grid(9, axis).to(device))


@pytest.mark.parametrize("dtype", [torch.float32, f64])
@pytest.mark.parametrize(
    "cloud", ["grid", "tilted", "sphere", "copies", "line", "point", "flat in R^40"]
)
def test_finite_on_degenerate_clouds(device, cloud, dtype):
    points = (
        {
            "grid": reference.grid(9),
            "tilted": reference.grid(9) @ reference.rotation(3),
            "sphere": ds.sphere(200).points,
            "copies": ds.sphere(50).points.repeat(30, 1),
            "line": torch.linspace(0, 1, 50)[:, None] * torch.tensor([1.0, 2, 3]),
            "point": torch.ones(50, 3),
            "flat in R^40": torch.nn.functional.pad(reference.grid(9), (0, 37)),
        }[cloud]
        .to(device, dtype)
        .requires_grad_()
    )
    reaches = tm.soft_reach(points, 2), tm.estimate_reach(points, 2).value
    for output in (every_field(points, 2, 16), *reaches):
        assert torch.autograd.grad(output.sum(), points)[0].isfinite().all()


def test_copies_share_their_gradient():
    single = ds.ellipsoid(100, dtype=f64).points.requires_grad_()
    triple = single.detach().repeat(3, 1).requires_grad_()
    for points in (single, triple):
        tm.soft_reach(points, 2).backward()
    torch.testing.assert_close(triple.grad, single.grad.repeat(3, 1) / 3)


def test_backward_keeps_nothing_per_neighbour_but_the_indices(device):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        tm.nn.SecondFundamentalForm(2, k=50)(torch.randn(500, 3, device=device, requires_grad=True))
    assert max(x.numel() for x in saved if x.is_floating_point()) <= 500 * 3


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("layer", [tm.nn.SecondFundamentalForm(2), tm.nn.SoftReach(2)])
def test_other_modes_raise(device, layer):
    points = ds.ellipsoid(40, dtype=f64).points.to(device)

    def total(x):
        return layer(x).sum()

    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.functional.hvp(total, points, points)
    for transformed in (torch.func.grad(total), torch.func.jacfwd(total), torch.vmap(total)):
        with pytest.raises(RuntimeError, match="functorch"):
            transformed(points[None])
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        total(torch.autograd.forward_ad.make_dual(points, points))
