"""What a user would run instead, from an array of points to an array of results."""

import contextlib

import numpy as np
import torch
from torch import Tensor


def pgeof_normals(points: np.ndarray, k: int) -> np.ndarray:
    import pgeof

    index = pgeof.knn_search(points, points, k)[0]
    starts = np.arange(0, index.size + 1, k, dtype=np.uint32)
    return pgeof.compute_features(points, index.ravel(), starts)[:, 4:7]


def open3d_normals(points: np.ndarray, k: int, *, orient: bool = False) -> np.ndarray:
    import open3d

    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(k))
    if orient:
        cloud.orient_normals_consistent_tangent_plane(k)
    return np.asarray(cloud.normals)


def pykdtree_index(points: Tensor, k: int) -> Tensor:
    from pykdtree.kdtree import KDTree

    array = points.numpy()
    return torch.from_numpy(KDTree(array).query(array, k)[1].view(np.int32))


def faiss_index(points: Tensor, k: int) -> np.ndarray:
    import faiss

    return faiss.knn(points.numpy(), points.numpy(), k)[1]


def fpsample_index(points: Tensor, count: int, height: int) -> np.ndarray:
    import fpsample

    return fpsample.bucket_fps_kdline_sampling(points.numpy(), count, h=height, start_idx=0)


def scipy_hausdorff(a: Tensor, b: Tensor) -> float:
    from scipy.spatial import KDTree

    return max(KDTree(x).query(y, workers=-1)[0].max() for x, y in ((a, b), (b, a)))


def sconce_ridge(points: Tensor, bandwidth: float) -> np.ndarray:
    """With our own stopping rule: a step below 1e-4 bandwidths."""
    from sconce.EucSCMS import SCMSLog

    options = {"h": bandwidth, "eps": 1e-4 * bandwidth, "stop_cri": "pts_diff"}
    with contextlib.redirect_stdout(None):
        return SCMSLog(points.numpy(), points.numpy(), d=1, **options)[..., -1]


def gudhi_complex(points: Tensor, perturbation: float) -> object:
    import gudhi

    mesh = gudhi.TangentialComplex(intrinsic_dim=2, points=points.double().tolist())
    mesh.compute_tangential_complex()
    mesh.fix_inconsistencies_using_perturbation(perturbation, 60)
    return mesh


def product_index(points: Tensor, k: int) -> Tensor:
    return torch.cat(
        [torch.cdist(x, points).topk(k, largest=False).indices for x in points.split(1024)]
    )


def cupy_index(points: Tensor, k: int) -> Tensor:
    import cupy
    from cupyx.scipy.spatial import KDTree

    array = cupy.from_dlpack(points)
    return torch.from_dlpack(KDTree(array).query(array, k)[1])


def dense_index(points: Tensor, k: int) -> Tensor:
    """For ``(B, N, D)`` points, as indices into the flattened rows."""
    index = torch.cdist(points.detach(), points.detach()).topk(k, largest=False).indices
    first_rows = torch.arange(len(points), device=points.device) * points.shape[1]
    return (index + first_rows[:, None, None]).flatten(0, 1)


def quadrics(points: Tensor, index: Tensor, dim: int = 2) -> Tensor:
    """``(n, d, d, c)`` Hessians of the heights over the PCA plane, by ``eigh`` and ``solve``."""
    a, b = torch.triu_indices(dim, dim, device=points.device)
    place = a.new_empty(dim, dim)
    place[a, b] = place[b, a] = torch.arange(len(a), device=points.device)
    hessians, step = [], 2**15 if points.is_cuda else 2**13
    for own, near in zip(points.split(step), index.split(step), strict=True):
        offsets = points.index_select(0, near.flatten()).view(*near.shape, -1) - own[:, None]
        radii = offsets[:, -1:].norm(dim=2, keepdim=True)
        offsets = offsets / radii
        centred = offsets - offsets.mean(1, keepdim=True)
        if points.shape[1] <= near.shape[1]:
            local = offsets @ torch.linalg.eigh(centred.mT @ centred)[1]
            u, heights = local[..., -dim:], local[..., :-dim]
        else:
            axes = centred.mT @ torch.linalg.eigh(centred @ centred.mT)[1][..., -dim:]
            u, heights = offsets @ (axes / axes.norm(dim=1, keepdim=True)), offsets
        design = torch.cat([torch.ones_like(u[..., :1]), u, u[..., a] * u[..., b]], 2)
        ridge = 1e-6 * torch.eye(design.shape[2], device=points.device)
        solved = torch.linalg.solve(design.mT @ design + ridge, design.mT @ heights) / radii
        doubled = 1 + torch.eye(dim, device=points.device)
        hessians.append(solved[:, 1 + dim + place] * doubled[..., None])
    return torch.cat(hessians)


def loss(points: Tensor, dim: int, k: int, kind: str) -> Tensor:
    """Our losses of ``(B, N, D)`` points in plain torch, less their terms against cheating.

    The plane of each fit has no gradient, which is cheaper than ours and not exact.
    """
    table, index = points.flatten(0, 1), dense_index(points, k)
    size2 = points.var(1).sum(1).repeat_interleave(points.shape[1])
    offsets = table.index_select(0, index.flatten()).view(*index.shape, -1) - table[:, None]
    radii = offsets[:, -1:].norm(dim=2, keepdim=True)
    offsets = offsets / radii
    weights = (1 - offsets.square().sum(2, keepdim=True)).clamp_min(0)
    weights = weights / weights.sum(1, keepdim=True)
    with torch.no_grad():
        centred = weights.sqrt() * (offsets - weights.mT @ offsets)
        if points.shape[2] <= k:
            axes = torch.linalg.eigh(centred.mT @ centred)[1][..., -dim:]
        else:
            axes = centred.mT @ torch.linalg.eigh(centred @ centred.mT)[1][..., -dim:]
            axes = axes / axes.norm(dim=1, keepdim=True)
    u, (a, b) = offsets @ axes, torch.triu_indices(dim, dim, device=points.device)
    heights = offsets - u @ axes.mT
    design = torch.cat([torch.ones_like(u[..., :1]), u, u[..., a] * u[..., b]], 2)
    ridge = 1e-8 * torch.eye(design.shape[2], device=points.device)
    solved = torch.linalg.solve(
        (weights * design).mT @ design + ridge, (weights * design).mT @ heights
    )
    misfit = (weights * (heights - design @ solved).square()).sum((1, 2))
    if kind == "residual":
        return (misfit + solved[:, 0].square().sum(1)).mean() / 2
    bend2 = (solved[:, 1 + dim :].square().sum(2) * (2 + 2 * (a == b))).sum(1)
    bend2 = (bend2 + (0.3 * k ** (2 / dim)) ** 2 * misfit) / radii.flatten().square()
    if kind == "curvature":
        return (bend2 * size2).mean()
    with torch.no_grad():
        partners = []
        for cloud, frames, cuts in zip(
            points, *(x.split(points.shape[1]) for x in (axes, radii)), strict=True
        ):
            squared = torch.cdist(cloud, cloud).square()
            along = frames.mT @ cloud.T - frames.mT @ cloud[..., None]
            ratios = (squared - along.square().sum(1)) / squared.square()
            best = ratios.where(squared > cuts[:, 0].square(), 0).argmax(1)
            partners.append(best + len(partners) * len(cloud))
    chords = table[torch.cat(partners)] - table
    across = chords - (axes @ (axes.mT @ chords[..., None]))[..., 0]
    bend2 = torch.maximum(bend2, 4 * across.square().sum(1) / chords.square().sum(1).square())
    return (bend2 * size2).view(len(points), -1).pow(4).mean(1).log().mean() / 8


def principal_curvatures(points: Tensor, index: Tensor) -> Tensor:
    (a, b), (_, c) = quadrics(points, index)[..., 0].permute(1, 2, 0)
    middle, half = (a + c) / 2, torch.hypot((a - c) / 2, b)
    return torch.stack([middle - half, middle + half], 1)


def keops_ratios(points: Tensor, normals: Tensor, radii: Tensor) -> Tensor:
    """Each point's largest Federer ratio over all pairs. The normals come free."""
    from pykeops.torch import LazyTensor

    chords = LazyTensor(points[None]) - LazyTensor(points[:, None])
    squared = chords.sqnorm2()
    beyond = (squared - LazyTensor(radii.square()[:, None, None])).step()
    return (beyond * (chords | LazyTensor(normals[:, None])).abs() / (squared + 1e-30)).max(1)
