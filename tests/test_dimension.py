import math

import pytest
import scipy.io
import torch
from shapes import scanned_torus

import torchmanifold as tm
from torchmanifold import datasets as ds


@pytest.mark.parametrize("dim", range(1, 9))
@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_curved_and_noisy_shapes(dim, noise):
    shape = ds.ellipsoid(2000, [1 + 0.5 * axis / dim for axis in range(dim + 1)], seed=3)
    assert tm.estimate_dimension(shape.lift(30).with_gaussian_noise(noise).points) == dim


def test_a_noisy_torus_in_fifty_dimensions():
    assert tm.estimate_dimension(ds.torus(5000).lift(50).with_gaussian_noise(0.01).points) == 2


def test_cyclo_octane(data):
    points = scipy.io.loadmat(data / "pointsCycloOctane.mat")["pointsCycloOctane"]
    assert tm.estimate_dimension(points) == 2


@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_pieces_of_several_dimensions(device, noise):
    shapes = ds.trefoil(1500), ds.torus(1500), ds.sphere(1500, 3), ds.sphere(1500, 5)
    pieces = [s.lift(8).with_gaussian_noise(noise).points + 9 * i for i, s in enumerate(shapes)]
    points = torch.cat([*pieces, torch.full((1, 8), torch.nan)]).to(device)
    found = tm.estimate_dimension(points, pointwise=True).cpu()
    assert (found[:-1].view(4, -1) == torch.tensor([[1], [2], [3], [5]])).float().mean(
        1
    ).min() > 0.97
    assert found[-1] == 0


def test_pointwise_dimensions_keep_clouds_apart():
    clouds = torch.stack([ds.trefoil(900).points, ds.torus(900).points, torch.randn(900, 3)])
    found = tm.estimate_dimension(clouds, pointwise=True)
    assert (found == torch.tensor([[1], [2], [0]])).float().mean(1).min() > 0.95


def test_scan_lines_make_a_surface_and_a_spiral_does_not():
    assert tm.estimate_dimension(scanned_torus(80, 600)[0]) == 2
    t = 3 + 6 * math.pi * torch.rand(20000)
    assert tm.estimate_dimension(torch.stack([t * t.cos(), t * t.sin(), 0 * t], 1)) == 1


def test_no_manifold_says_what_to_pass():
    with pytest.raises(ValueError, match="dim=2 for a surface"):
        tm.estimate_geometry(torch.randn(3000, 5))
