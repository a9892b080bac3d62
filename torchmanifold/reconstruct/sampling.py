"""New points near the surface of an atlas, uniform in its volume."""

from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._math import squared_norms
from torchmanifold.geometry.patches import farthest_of
from torchmanifold.reconstruct.atlas import Atlas

_MOST_TRIALS = 2**18  # at once


def sample_atlas(atlas: Atlas, n: int, seed: int) -> Tensor:
    """Draw from a disc around each anchor, and keep a point with its patch's weight there.

    The weights sum to 1, so overlapping discs add up to an even density. For one cloud.
    """
    anchors, dim = atlas.anchors, atlas.dim
    everyone = torch.arange(len(anchors), device=anchors.ids.device)
    index = atlas.around(anchors)
    radii = farthest_of(anchors, anchors, index).clamp_max(2 * atlas.extents)
    frames = atlas.read(everyone, anchors.points, "frames")["frames"]
    volumes = (radii / radii.max()).double().pow(dim).cumsum(0)
    if not volumes[-1] > 0:
        raise ValueError("This manifold has a single patch, and so no extent to sample.")
    random = torch.Generator().manual_seed(seed)
    found, missing = [anchors.points[:0]], n
    while missing > 0:
        trials = min(2 * index.shape[1] * missing + 64, _MOST_TRIALS * 4 // frames[0].numel())
        lots, chances = torch.rand(2, trials, generator=random, dtype=torch.float64).to(volumes)
        own = torch.searchsorted(volumes, lots.sort().values * volumes[-1])
        # The first d coordinates of a point on the sphere in R^(d + 2) are uniform in the ball.
        draws = torch.randn(trials, dim + 2, generator=random).to(radii)
        draws = draws[:, :dim] * (radii[own] / draws.norm(dim=1))[:, None]
        points = anchors.points[own] + (frames[own] * draws[:, None]).sum(2)
        fit = atlas.read(own, points, "offset")
        points += fit["offset"]
        blend = atlas.blend(points, atlas.around(replace(anchors, points=points, ids=0 * own)))
        weights = blend.mean((blend.patches == own[blend.queries]).to(radii), trials)
        inside = squared_norms(points - atlas.centroids[own]) < atlas.extents[own].square()
        found.append(points[fit["valid"] & inside & (chances < weights)])
        missing -= len(found[-1])
    points = torch.cat(found)
    return points[torch.randperm(len(points), generator=random)[:n].to(points.device)]
