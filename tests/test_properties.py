"""Seeded mixes of shapes, dtypes, strides, batches and degenerate clouds, against float64.

Set TORCHMANIFOLD_SEEDS to try more of them.
"""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import reference
import torch
from torch.testing import assert_close

import torchmanifold as tm

TELLING = [40, 61, 63, 76, 103, 121, 231]  # singular patches, and a far outlier on a patch's rim
SEEDS = sorted({*range(int(os.environ.get("TORCHMANIFOLD_SEEDS", 24))), *TELLING})
f32, f64 = torch.float32, torch.float64
MODELS = [(2, 1, f64), (3, 2, f32), (3, 2, f64), (3, 1, f32), (6, 2, f32), (70, 2, f32)]


def sheet(n, ambient, dim):
    u = torch.rand(n, dim, dtype=f64)
    heights = 0.2 * torch.sin(u @ torch.randn(dim, ambient - dim, dtype=f64) + 1)
    return torch.cat([u, heights], 1) @ reference.rotation(ambient)


def some_rows(x, share, value):
    return x.where(torch.rand(len(x), 1) > share, value)


FLAWS = {
    "none": lambda x: x,
    "noise": lambda x: x + 0.01 * torch.randn_like(x),
    "no manifold": torch.randn_like,
    "a line": lambda x: x[:, :1] * x[:1],
    "nearly a line": lambda x: x[:, :1] * x[:1] + 1e-3 * x,
    "two lines": lambda x: x[:, :1] * x[:1] + some_rows(0 * x, 0.5, 0.05),
    "a lattice": lambda x: (6 * x).round(),
    "one point": lambda x: x[:1].expand_as(x),
    "copies": lambda x: x[torch.arange(len(x)) // 4],
    "near copies": lambda x: x[torch.arange(len(x)) // 4] * (1 + 1e-6 * torch.randn_like(x)),
    "a dense spot": lambda x: some_rows(x, 0.5, x / 1000),
    "far clusters": lambda x: some_rows(x, 0.5, x + 300),
    "an outlier": lambda x: torch.cat([x[1:], 1e12 * x[:1]]),
    "dropouts": lambda x: some_rows(some_rows(x, 0.1, torch.nan), 0.05, -torch.inf),
    "tiny": lambda x: 1e-6 * x,
    "huge": lambda x: 1e9 * x,
}


class Case(NamedTuple):
    points: torch.Tensor
    options: dict  # mask or batch
    clouds: list  # the flat rows of each
    dim: int

    def flat(self, values):
        return values.flatten(0, self.points.ndim - 2).cpu()

    def each_cloud(self):
        """The finite rows of each cloud, and their points in float64."""
        table = self.flat(self.points.detach()).double()
        for rows in self.clouds:
            rows = rows[table[rows].isfinite().all(1)]
            yield rows, table[rows]


def draw(seed, device, layouts=("one", "padded", "ragged")):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    ambient, dim, dtype = MODELS[seed % len(MODELS)]
    layout = choose(layouts)
    sizes = [
        choose([0, 1, 5, 16, 17, 33, 90, 90, 300, 300]) for _ in range(1 + 2 * (layout != "one"))
    ]
    parts = [FLAWS[choose(list(FLAWS))](sheet(n, ambient, dim)).to(dtype) for n in sizes]
    batch, points, options = torch.repeat_interleave(torch.tensor(sizes)), torch.cat(parts), {}
    if layout == "ragged":
        order = torch.randperm(len(batch))
        points, batch = points[order], batch[order]
        options = {"batch": batch.to(device)}
    elif layout == "padded":
        points = torch.nn.utils.rnn.pad_sequence(parts, True, choose([0.0, 1e9, torch.nan]))
        mask = torch.arange(max(sizes)) < torch.tensor(sizes)[:, None]
        batch, options = (
            torch.arange(3)[:, None].where(mask, -1).flatten(),
            {"mask": mask.to(device)},
        )
    restride = choose([lambda x: x, lambda x: x.mT.contiguous().mT, every_other_column])
    count = len(batch.bincount()) if layout == "ragged" else len(sizes)
    clouds = [(batch == cloud).nonzero()[:, 0] for cloud in range(count)]
    return Case(restride(points.to(device)), options, clouds, dim)


def every_other_column(x):
    return x.repeat_interleave(2, -1)[..., 1::2]


@contextlib.contextmanager
def or_refused(*causes):
    try:
        yield
    except ValueError as error:
        if not any(cause in str(error) for cause in ("transposed", "lost the detail", *causes)):
            raise


@pytest.mark.parametrize("seed", SEEDS)
def test_searches_are_exact(device, seed):
    case, k = draw(seed, device), (1, 7, 40)[seed % 3]
    distances = case.flat(tm.knn(case.points, k, **case.options).distances)
    count = min(12, case.points.shape[-2])
    chosen = tm.farthest_points(case.points, count, **case.options).cpu()
    for cloud, (rows, points) in enumerate(case.each_cloud()):
        expected = reference.nearest_distances(points, points, k)
        assert_close(distances[rows].double(), expected, rtol=1e-5, atol=0)
        own = chosen[cloud] if case.options else chosen
        own = own[own >= 0] + cloud * case.points.shape[-2] * ("mask" in case.options)
        assert len(own.unique()) == min(count, len(rows))
        taken = case.flat(case.points)[own].double()
        for turn in range(1, len(own)):
            gaps = (
                reference.nearest_distances(taken[:turn], x, 1) for x in (points, taken[[turn]])
            )
            assert_close(*(part.max() for part in gaps), rtol=1e-5, atol=0)
        if len(rows) > 1:
            halves = points[::2], points[1::2]
            expected = max(reference.nearest_distances(*x, 1).max() for x in (halves, halves[::-1]))
            found = tm.hausdorff_distance(*(half.to(case.points) for half in halves))
            assert_close(found.cpu().double(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_valid_fit_is_the_float64_one(device, seed):
    case = draw(seed, device)
    with or_refused():
        g = tm.estimate_geometry(case.points, case.dim, k=20, **case.options)
        valid, radii, feet, frames = map(case.flat, (g.valid, g.radii, g.foot_points, g.frames))
        assert frames.isfinite().all((1, 2)).equal(valid)
        share = 0.02 if case.points.dtype == f32 else 1e-5
        for rows, points in case.each_cloud():
            distinct, place = points.unique(dim=0, return_inverse=True) if len(rows) else ((), ())
            for own in valid[rows].nonzero()[:, 0][:: 1 + len(rows) // 30].tolist():
                foot, projector, _ = reference.patch(distinct, place[own], case.dim, 20, 2)
                row = rows[own]
                assert (frames[row] @ frames[row].T - projector).norm() < share
                rounding = torch.finfo(feet.dtype).eps * foot.norm()
                assert (feet[row] - foot).norm() < share * radii[row] + rounding
            valid[rows] = False
        assert not valid.any()


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_are_finite_and_stay_in_their_cloud(device, seed):
    case = draw(seed, device)
    points = case.points.requires_grad_()
    with or_refused():
        reach = tm.soft_reach(points, case.dim, **case.options).view(-1)
        if len(reach):
            reach[0].log().nan_to_num().backward()
            gradient = case.flat(points.grad)
            assert gradient.isfinite().all()
            assert not gradient.index_fill(0, next(case.each_cloud())[0], 0).any()


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_defaults_answer_or_refuse(seed):
    case = draw(seed + seed // 6 % 2, "cpu")
    points, options = case.points, case.options
    finite = torch.zeros(points.shape[:-1].numel(), dtype=torch.bool)
    for rows, _ in case.each_cloud():
        finite[rows] = True
    with or_refused():
        g = tm.estimate_geometry(points, case.dim, **options)
        for field in (g.max_curvature, g.residuals, g.tangent_error, g.curvature_error):
            assert field.isnan().equal(~g.valid)
        assert (g.frames.mT @ g.frames - torch.eye(case.dim))[g.valid].abs().le(0.01).all()
        assert not case.flat(g.valid)[~finite].any()
    with or_refused():
        reach = tm.estimate_reach(points, case.dim, **options)
        assert (reach.value > 0)[reach.resolved].all()
    with or_refused():
        assert tm.estimate_dimension(points, pointwise=True, **options).lt(points.shape[-1]).all()
        assert not case.flat(tm.declutter(points, case.dim, **options))[~finite].any()
        feet = case.flat(tm.denoise(points, case.dim, **options))
        assert feet[~finite].isnan().all()
        assert not feet.isinf().any()


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_meshes_and_ridges_answer_or_refuse(seed):
    points, _, _, dim = draw(seed + seed // 6 % 2, "cpu", ["one"])
    with or_refused("No point has neighbours", "too few for a mesh"):
        mesh = tm.triangulate(points, dim)
        assert mesh.vertices.isfinite().all()
        assert (mesh.simplices.sort(1).values.diff(dim=1) > 0).all()
        assert mesh.simplices.lt(len(mesh.vertices)).all()
    with or_refused("no finite row", "All the points are one"):
        ridge = tm.density_ridge(points, dim - 1)
        assert ridge.points.isfinite().all()
        assert points[ridge.index].isfinite().all()


def test_every_kernel_gives_the_same_from_several_threads():
    def everything(seed):
        torch.set_num_threads(2)
        points = tm.datasets.torus(6000, seed=seed).with_gaussian_noise(0.005).points
        wide = tm.datasets.sphere(1000, seed=seed).lift(40).points
        tm.soft_reach(points.requires_grad_(), 2).backward()
        return [
            points.grad,
            tm.estimate_normals(points, orient="outward"),
            tm.nn.TangentProjector(2)(wide),
            tm.farthest_points(points, 500),
            tm.triangulate(points, 2).simplices,
        ]

    before = torch.get_num_threads()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(4) as four:
        expected = list(one.map(everything, range(4)))
        found = list(four.map(everything, range(4)))
    torch.set_num_threads(before)
    assert_close(found, expected)
