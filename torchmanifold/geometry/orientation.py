"""Give the normals of a hypersurface consistent signs."""

from typing import Any

import torch
from torch import Tensor

from torchmanifold._cloud import Cloud, as_real
from torchmanifold.fit import Fit
from torchmanifold.search import Sites, nearest

_LINKS = 24  # neighbours that a sign can pass to; fewer leave gaps along curves
_UNDECIDED = 1e-4  # a piece that encloses less than this, relative to its size, is flat


def check_orient(orient: Any, cloud: Cloud, dim: int) -> Tensor | None:
    """One viewpoint for each cloud, if ``orient`` gives any."""
    if orient is None:
        return None
    if cloud.ambient != dim + 1:
        raise ValueError(
            f"orient needs a single normal, and dim={dim} in R^{cloud.ambient} has several. "
            "Leave it out."
        )
    if isinstance(orient, str):
        if orient != "outward":
            raise ValueError(f"orient must be 'outward' or a viewpoint, got {orient!r}.")
        return None
    viewpoints = as_real(orient, "orient").detach().to(cloud.points)
    each = (*cloud.cloud_shape, cloud.ambient)
    if viewpoints.shape not in ((cloud.ambient,), each) or not viewpoints.isfinite().all():
        raise ValueError(
            f"orient must be a finite viewpoint of shape ({cloud.ambient},), or one for each "
            f"cloud, {each}. Got shape {tuple(viewpoints.shape)}."
        )
    return viewpoints.expand(each).reshape(cloud.count, cloud.ambient)


@torch.no_grad()
def orient_normals(sites: Sites, fit: Fit, viewpoints: Tensor | None) -> Tensor:
    """Which normals to flip, so that they face their viewpoint or else point outward."""
    if not fit["valid"].any():
        return fit["valid"]
    if viewpoints is not None:
        towards = viewpoints[sites.ids.clamp_max(sites.count - 1)] - sites.points
        return (towards * fit["normal"]).sum(1) < 0

    from torchmanifold.geometry.propagation import propagate_signs

    valid = fit["valid"]
    surface = sites.subset(valid)
    feet, normals = surface.points + fit["offset"][valid], fit["normal"][valid]
    pieces, flips = propagate_signs(feet, normals, nearest(surface, _LINKS))

    def over_piece(values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_add_(0, pieces, values)[pieces]

    # By the divergence theorem, outward normals enclose a positive volume.
    feet, normals = feet.double(), torch.where(flips[:, None], -normals, normals).double()
    radii = fit["radius"][valid].double()
    areas = (radii / radii.median()).clamp_max(10)[:, None] ** (feet.shape[1] - 1)
    arms = areas * (feet - over_piece(areas * feet) / over_piece(areas))
    volume = over_piece((arms * normals).sum(1))
    flat = volume.abs() <= _UNDECIDED * over_piece(arms.norm(dim=1))
    outvoted = over_piece(flips.double() - 0.5) > 0
    return valid.masked_scatter(valid, flips ^ torch.where(flat, outvoted, volume < 0))
