"""The reach from known tangent spaces: Federer's ratio, minimised over all pairs."""

from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._cloud import Cloud
from torchmanifold.geometry.checks import (
    check_dim,
    check_shape,
)
from torchmanifold.geometry.patches import rounding_variance
from torchmanifold.geometry.reach.result import Bounds, facing_bound
from torchmanifold.search import (
    PairTest,
    arrange,
    partners,
)


def plug_in_bounds(cloud: Cloud, dim: int | None, frames: Tensor) -> Bounds:
    check_shape(cloud)
    shape = (*cloud.row_shape, cloud.ambient)
    if frames.shape[:-1] != shape or dim not in (None, frames.shape[-1]):
        raise ValueError(
            f"frames must have the shape of the points, {shape}, and then one column for each of "
            f"the dim tangents. Got {tuple(frames.shape)}."
        )
    dim = check_dim(frames.shape[-1], cloud.ambient)
    tilt = torch.finfo(frames.dtype).eps * cloud.ambient**0.5
    frames = frames.to(cloud.points.device).reshape(-1, cloud.ambient, dim).double()
    known = frames.isfinite().flatten(1).all(1)
    arranged = arrange(replace(cloud, ids=cloud.ids.where(known, cloud.count)), merge=False)
    live = arranged.sites.ids < cloud.count
    anchors = arranged.sites.subset(live)
    rounding = rounding_variance(anchors.points.detach()).double()
    anchors, frames = replace(anchors, points=anchors.points.double()), frames[arranged.rows[live]]
    skew = frames.mT @ frames - torch.eye(dim, dtype=frames.dtype, device=frames.device)
    if (skew.abs() > 1e-2).any():
        raise ValueError("frames must have orthonormal columns. Pass torch.linalg.qr(frames).Q.")
    for _ in range(3):  # only their span should matter, down to the last bit
        frames = 1.5 * frames - 0.5 * frames @ (frames.mT @ frames)

    # Between close points, rounding alone makes any ratio. Choose net of it; report in full.
    zeros = torch.zeros_like(rounding)
    normals = _complement(frames.detach()) if cloud.ambient == dim + 1 else None
    exact = PairTest(frames, normals, zeros)
    net = PairTest(frames, normals, zeros, rounding, zeros + tilt**2, margin=2.0)
    partner = partners(anchors, net, zeros == 0, opening=0.0)
    of_row = arranged.of_row.where(live[arranged.of_row], -1)
    facing, doubts = facing_bound(anchors, exact, partner), torch.zeros_like(anchors.sizes)
    return Bounds(anchors, arranged.rows[live], of_row, zeros, facing, partner, doubts, frames)


def _complement(frames: Tensor) -> Tensor:
    across = (
        torch.eye(frames.shape[1], dtype=frames.dtype, device=frames.device) - frames @ frames.mT
    )
    longest = across.take_along_dim(across.diagonal(0, 1, 2).argmax(1)[:, None, None], 1)[:, 0]
    return longest / longest.norm(dim=1, keepdim=True)
