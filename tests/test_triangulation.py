import itertools
import math
from collections import Counter

import pytest
import torch
import trimesh
from scipy.spatial import Delaunay

import torchmanifold as tm
from torchmanifold.datasets import ellipsoid, klein_bottle, sphere, swiss_roll, torus, trefoil


def faces(mesh, size):
    rows = map(sorted, mesh.simplices.tolist())
    return Counter(face for row in rows for face in itertools.combinations(row, size))


def assert_closed(mesh, euler):
    corners = mesh.simplices.shape[1]
    assert set(faces(mesh, corners - 1).values()) == {2}
    assert len(faces(mesh, 1)) == len(mesh.vertices)
    assert sum((-1) ** i * len(faces(mesh, i + 1)) for i in range(corners)) == euler
    assert (mesh.euler_characteristic, len(mesh.boundary), len(mesh.inconsistent)) == (euler, 0, 0)


CLOSED = {
    "knot": (lambda: trefoil(1500, seed=7).with_gaussian_noise(0.01), 0),
    "sphere": (lambda: sphere(3000, seed=7), 2),
    "noisy torus": (lambda: torus(8000, seed=7).with_gaussian_noise(0.02), 0),
    "Klein bottle": (lambda: klein_bottle(6000, seed=7), 0),
    "torus in R^100": (lambda: torus(2000, seed=7).lift(100), 0),
    "3-sphere": (lambda: sphere(2000, 3, seed=7), 0),
    "3-ellipsoid": (lambda: ellipsoid(3000, (1.3, 1.2, 1, 0.9), seed=7), 0),
}


@pytest.mark.parametrize("spacing", [None, 0])
@pytest.mark.parametrize("name", CLOSED)
def test_closed_manifolds_are_watertight(name, spacing):
    sample, euler = CLOSED[name][0](), CLOSED[name][1]
    mesh = tm.triangulate(sample.points, spacing=spacing)
    assert_closed(mesh, euler)
    assert spacing is None or mesh.index.tolist() == list(range(len(sample.points)))


def test_a_torus_in_clutter():
    points = torus(8000).with_gaussian_noise(0.005).with_clutter(0.5).points
    assert_closed(tm.triangulate(points[tm.declutter(points, 2)]), 0)


def test_a_jump_in_density_leaves_no_crack():
    points = sphere(30_000).points
    assert_closed(tm.triangulate(torch.cat([points[points[:, 2] > 0], points[:600]])), 2)


def test_triangles_face_outward_and_vertices_have_gradients(device):
    points = (sphere(2000).points + 7).to(device).requires_grad_()
    mesh = tm.triangulate(points, spacing=0.1)
    solid = trimesh.Trimesh(mesh.vertices.detach().cpu(), mesh.simplices.cpu(), process=False)
    assert solid.is_winding_consistent
    assert solid.volume == pytest.approx(4 / 3 * math.pi, rel=0.02)
    assert torch.pdist(mesh.vertices).min() >= 0.1
    (mesh.vertices - 7).square().sum().backward()
    assert (points.grad * (points - 7)).sum().item() == pytest.approx(2 * len(mesh.index), rel=0.01)


def test_a_plane_gets_its_delaunay_triangles():
    flat = torch.rand(1500, 2, dtype=torch.float64)
    ours = set(faces(tm.triangulate(torch.nn.functional.pad(flat, (0, 1)), 2, spacing=0), 3))
    exact = {tuple(sorted(row)) for row in Delaunay(flat).simplices.tolist()}
    assert len(ours & exact) > 0.995 * len(ours) > 0.97 * len(exact)  # less slivers on the hull


def test_boundaries_and_holes_stay_open():
    grid = torch.cartesian_prod(torch.arange(30.0), torch.arange(30.0), torch.zeros(1))
    mesh = tm.triangulate(grid, 2, spacing=0)
    assert (len(mesh.simplices), len(mesh.boundary)) == (2 * 29**2, 4 * 29)
    ball = sphere(5000).points
    assert tm.triangulate(ball[ball[:, 2].abs() < 0.9]).euler_characteristic == 0
    assert tm.triangulate(swiss_roll(6000).points).euler_characteristic == 1


def test_the_bunny_scan_is_an_open_surface(data):
    mesh = tm.triangulate(tm.read_points(data / "bun000.ply"))
    assert set(faces(mesh, 2).values()) == {1, 2}
    assert len(mesh.inconsistent) < len(mesh.simplices) / 200


def test_a_crossing_is_reported():
    ball = sphere(4000).points
    assert len(tm.triangulate(torch.cat([ball, ball + 0.6]), 2).inconsistent) > 0


def test_mistakes_are_named():
    for points, options, cause in [
        (sphere(500).points, {"spacing": 9}, "Lower it"),
        (sphere(500).points, {"spacing": -1}, "0 or more"),
        (sphere(500, 6).points, {"dim": 6}, "limit"),
        (torch.ones(50, 3), {"dim": 2}, "more points"),
        (torch.randn(2, 50, 3), {}, "one cloud"),
    ]:
        with pytest.raises(ValueError, match=cause):
            tm.triangulate(points, **options)
