"""Search at sizes where the trees have work to do."""

import pytest
import reference
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold._cloud import pack
from torchmanifold.search import PairTest, arrange, partners


def awkward_cloud(kind):
    points = tm.datasets.torus(6000).points
    if kind == "outlier":
        points[17] = 1e15
    elif kind == "uneven":
        points = points * 10 ** (-6 * torch.rand(6000, 1))
    elif kind == "copies":
        points = points[:20].repeat(300, 1)
    elif kind == "line":
        points = torch.arange(6000.0)[:, None] * torch.tensor([1.0, 0, 0])
    return points


@pytest.mark.parametrize("kind", ["plain", "outlier", "uneven", "copies", "line"])
@pytest.mark.parametrize("k", [1, 24, 100, 101, 512])
def test_distances_match_scipy(device, kind, k):
    points = awkward_cloud(kind)
    expected = torch.from_numpy(KDTree(points).query(points[::7], k)[0]).float().view(-1, k)
    assert_close(tm.knn(points.to(device), k).distances[::7].cpu(), expected, atol=0, rtol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "outlier", "uneven"])
@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_order_keeps_leaves_tight_whatever_the_density(backend, kind):
    """The tree prunes, and so is not quadratic, as long as its leaves are neighbourhoods."""
    if backend == "triton":
        pytest.importorskip("triton")
    points = awkward_cloud(kind)
    with tm.backend(backend):
        on_gpu = backend == "triton" and torch.cuda.is_available()
        ordered = arrange(pack(points.cuda() if on_gpu else points)).sites.points.cpu()
    leaves = ordered.view(-1, 16, 3)
    reach_of_16 = torch.from_numpy(KDTree(points).query(leaves[:, 0], 16)[0][:, -1])
    assert ((leaves.amax(1) - leaves.amin(1)).norm(dim=1) / reach_of_16).median() < 4


def test_padded_and_ragged_queries(device):
    points, queries = torch.randn(2, 50, 3, device=device), torch.randn(2, 9, 3, device=device)
    mask = torch.arange(50, device=device) < torch.tensor([[50], [20]], device=device)
    padded = tm.knn(points, 4, queries=queries, mask=mask)
    expected = reference.nearest_distances(points[1, :20], queries[1], 4)
    assert_close(padded.distances[1], expected.float())
    ids = torch.tensor([0, 1], device=device)
    ragged = tm.knn(
        points[mask],
        4,
        queries=queries.flatten(0, 1),
        batch=ids.repeat_interleave(mask.sum(1)),
        query_batch=ids.repeat_interleave(9),
    )
    assert ragged.indices.view(2, 9, 4).equal(padded.indices + 50 * ids[:, None, None])


def test_distances_are_differentiable_twice():
    points, queries = (torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (12, 5))

    def distances(points, queries):
        return tm.knn(points, 3, queries=queries).distances

    assert torch.autograd.gradcheck(distances, (points, queries))
    assert torch.autograd.gradgradcheck(distances, (points, queries))
    assert torch.autograd.gradcheck(lambda points: tm.knn(points, 3).distances, points)


@pytest.mark.parametrize("shape", [tm.datasets.ellipsoid, tm.datasets.klein_bottle])
def test_sampled_boxes_give_nearly_the_best_partner(device, shape):
    sample = shape(6000, dtype=torch.float64).to(device)
    sites, rows, _ = arrange(pack(sample.points))
    frames, cuts = sample.frames[rows], torch.full_like(sample.points[:, 0], 0.3)
    normals = torch.linalg.cross(*frames.unbind(2)) if frames.shape[1] == 3 else None
    found = partners(sites, PairTest(frames, normals, cuts), cuts > 0, opening=1.0)[::20]
    chords = sites.points - sites.points[::20, None]
    lengths = chords.norm(dim=2)
    ratios = ((chords - chords @ sample.projectors[rows][::20]).norm(dim=2) / lengths**2).where(
        lengths > 0.3, 0
    )
    assert (ratios.gather(1, found[:, None])[:, 0] / ratios.amax(1)).min() > 0.98


@pytest.mark.parametrize("k", [1, 7, 300])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_few_far_apart_queries_among_ragged_clouds(device, k, dtype):
    sizes = torch.tensor([3000, 5, 1500, 310])
    batch, asked = torch.repeat_interleave(sizes), torch.arange(40) % 4
    points = (20 * torch.rand(len(batch), 3, dtype=dtype)).round()  # many ties
    queries = torch.cat([points[:20], 30 * torch.randn(20, 3, dtype=dtype)])
    exact = (queries[:, None] - points).norm(dim=2).where(asked[:, None] == batch, torch.inf)
    points, queries, batch, asked = (x.to(device) for x in (points, queries, batch, asked))
    found = tm.knn(points, k, queries=queries, batch=batch, query_batch=asked).distances
    torch.testing.assert_close(found.cpu(), exact.topk(k, largest=False).values)
