"""Neighbourhoods from a radius, a graph or another cloud, and the PyG transform."""

import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

import torchmanifold as tm
from torchmanifold.datasets import sphere, torus


def close_pairs(points, radius):
    return (torch.cdist(points, points) < radius).fill_diagonal_(False).nonzero().T


def test_a_radius_and_its_graph_give_each_point_its_own_k(device):
    points = sphere(3000, dtype=torch.float64).points
    points = points[torch.rand(3000) < (1.5 * points[:, 2] - 1.5).exp()].to(device)
    edges = close_pairs(points, 0.4)
    sizes = edges[1].bincount(minlength=len(points)) + 1
    by_radius = tm.estimate_geometry(points, 2, radius=0.4)
    by_graph = tm.estimate_geometry(points, 2, edge_index=edges[:, torch.randperm(edges.shape[1])])
    assert_close(by_graph.mean_curvature, by_radius.mean_curvature, equal_nan=True)
    assert by_radius.valid.equal(sizes > 6)
    assert by_radius.k == by_graph.k == sizes.sort().values[len(sizes) // 2]
    for row in (sizes.argmax(), (sizes - 20).abs().argmin()):
        fixed = tm.estimate_geometry(points, 2, k=int(sizes[row]))
        assert_close(by_radius.mean_curvature[row], fixed.mean_curvature[row])


def test_the_graphs_of_torch_cluster():
    cluster = pytest.importorskip("torch_cluster")
    points = torch.cat([torus(900, dtype=torch.float64).points, sphere(500).points])
    batch = (torch.arange(1400) >= 900).long()
    graphs = {
        "k": (24, cluster.knn_graph(points, 23, batch)),
        "radius": (0.6, cluster.radius_graph(points, 0.6, batch, max_num_neighbors=999)),
    }
    for name, (size, edges) in graphs.items():
        expected = tm.estimate_normals(points, batch=batch, **{name: size})
        assert_close(tm.estimate_normals(points, batch=batch, edge_index=edges), expected)


def test_gradients_through_ragged_neighbourhoods():
    points = sphere(150, dtype=torch.float64).points.requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: tm.estimate_geometry(x, 2, radius=0.9).mean_curvature, points, fast_mode=True
    )


@pytest.mark.parametrize("options", [{}, {"k": 30}, {"radius": 0.4}])
def test_a_reference_lends_its_samples_and_its_outside(options):
    points = torus(5000, dtype=torch.float64).with_gaussian_noise(0.001).points
    whole = tm.estimate_geometry(points, orient="outward", **options)
    few = tm.estimate_geometry(points[:3], reference=points, orient="outward", **options)
    assert_close(few.principal_curvatures, whole.principal_curvatures[:3])


def test_neighbourhood_mistakes_are_named():
    points, none = sphere(70_000).points, torch.empty(2, 0, dtype=torch.long)
    for options, cause in [
        ({"k": 20, "radius": 1}, "Pass one"),
        ({"radius": 0}, "positive"),
        ({"radius": 9}, "limit"),
        ({"edge_index": none, "refine_steps": 1}, "Pass k"),
    ]:
        with pytest.raises(ValueError, match=cause):
            tm.estimate_geometry(points, 2, **options)
    for options in ({"edge_index": none}, {"radius": 1e-4}):
        assert not tm.estimate_geometry(points[:50], 2, **options).valid.any()
        assert tm.estimate_normals(points[:0], **options).shape == (0, 3)


def balls():
    return [Data(pos=sphere(300 * r, radius=r).points, x=torch.ones(300 * r, 1)) for r in (1, 2)]


def test_the_transform_treats_a_batch_as_its_parts():
    add = tm.pyg.AddGeometry(2, ["mean_curvature", "normals"], cat=True, k=16)
    parts = [*balls(), Data(pos=torch.ones(2, 3), x=torch.ones(2, 1))]
    batch = Batch.from_data_list(parts)
    for together, alone, exact in zip(
        add(batch).to_data_list(), map(add, parts), (1, 0.5, 0), strict=True
    ):
        assert_close(together.to_dict(), alone.to_dict(), atol=1e-4, rtol=0)
        assert together.x[:, 1].mean().item() == pytest.approx(exact, rel=0.06)
    assert "normals" not in batch.to_data_list()[0]


def test_the_transform_uses_edges_and_names_mistakes():
    data, add = balls()[0], tm.pyg.AddGeometry(2, "radii", use_edges=True)
    with pytest.raises(ValueError, match="edge_index"):
        add(data)
    data.edge_index = close_pairs(data.pos, 0.7)
    assert 0.68 < add(data).radii.median() < 0.7
    with pytest.raises(ValueError, match="It has valid"):
        tm.pyg.AddGeometry(2, ["curvature"])


def test_the_transform_runs_in_workers():
    add = pickle.loads(pickle.dumps(tm.pyg.AddGeometry(2)))
    expected = [add(data).max_curvature for data in balls()]

    class Balls(list):
        def __getitem__(self, place):
            return add(super().__getitem__(place))

    found = [
        batch.max_curvature for batch in DataLoader(Balls(balls()), num_workers=2, timeout=120)
    ]
    assert_close(found, expected)
