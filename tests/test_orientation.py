import reference
import torch

import torchmanifold as tm
from torchmanifold import datasets as ds


def test_outward_on_separate_pieces(device):
    torus, ball = ds.torus(4000, major=1.0).points.to(device), ds.sphere(500).points.to(device)
    core = torch.nn.functional.normalize(torus * torus.new_tensor([1, 1, 0]), dim=1)
    normals = tm.estimate_normals(torch.cat([torus, ball + 9]), k=24, orient="outward")
    assert (normals * torch.cat([(torus - core) / 0.7, ball])).sum(1).min() > 0.99


def test_outward_on_a_thin_solid():
    axes = torch.tensor([1.0, 1.0, 0.08])
    points = ds.ellipsoid(20000, axes.tolist()).points
    normals = tm.estimate_normals(points, orient="outward")
    assert ((normals * points / axes**2).sum(1) > 0).float().mean() > 0.999


def test_an_open_sheet_gets_one_side():
    u, v, _ = reference.grid(40).unbind(1)
    wave = torch.stack([u, v, 0.05 * torch.sin(12 * u)], 1)
    assert tm.estimate_normals(wave, k=24, orient="outward")[:, 2].sign().unique().numel() == 1
    assert (tm.estimate_normals(reference.grid(9), orient="outward")[:, 2] > 0.99).all()


def test_curvatures_follow_each_cloud_s_viewpoint(device):
    cap = ds.sphere(4000).points.to(device)
    cap = cap[cap[:, 2] > 0.5].expand(2, -1, -1)
    g = tm.estimate_geometry(cap, 2, k=24, orient=[[0, 0, 9], [0, 0, 0]])
    assert g.mean_curvature.mean(1).round(decimals=1).tolist() == [1, -1]
