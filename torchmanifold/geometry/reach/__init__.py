"""The reach: how far the manifold is from its medial axis."""

from torchmanifold._cloud import Array, as_real, full_precision, pack
from torchmanifold.geometry.reach.fitted import fitted_bounds
from torchmanifold.geometry.reach.plug_in import plug_in_bounds
from torchmanifold.geometry.reach.result import Reach, summarise

__all__ = ["Reach", "estimate_reach"]


def estimate_reach(
    points: Array,
    dim: int | None = None,
    *,
    frames: Array | None = None,
    k: int | None = None,
    mask: Array | None = None,
    batch: Array | None = None,
) -> Reach:
    """The reach of each cloud: the radius of the largest ball that can roll all over it.

    Without ``frames``, this is 1 / the largest curvature or Federer ratio that noise cannot
    explain. It errs high at isolated peaks of curvature, so it is no guaranteed lower bound.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        dim: The manifold's dimension. Found from the data by default.
        frames: ``(..., N, D, d)`` exact tangent spaces, as orthonormal columns. They select the
            plug-in formula of Aamari et al., the minimum of Federer's ratio over all pairs. Do
            not pass estimated frames: their errors drive that minimum to 0.
        k: Points in a neighbourhood. Chosen for each cloud by default.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.

    Examples:
        >>> ring = tm.datasets.torus(8000, major=1.0, minor=0.7)  # the hole has radius 0.3
        >>> round(tm.estimate_reach(ring.points, 2).value.item(), 2)
        0.3
    """
    cloud = pack(points, mask, batch)
    with full_precision(cloud.points.device):
        if frames is None:
            return summarise(cloud, fitted_bounds(cloud, dim, k))
        if k is not None:
            raise ValueError("With frames nothing is fitted, so k has no use. Leave it out.")
        return summarise(cloud, plug_in_bounds(cloud, dim, as_real(frames, "frames")))
