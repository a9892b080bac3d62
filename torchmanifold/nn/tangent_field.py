"""Tangent spaces as parameters."""

from typing import Any, Literal

import geoopt
import torch
from torch import Tensor, nn

from torchmanifold._cloud import Array, Cloud, as_real, check_amount, full_precision, pack
from torchmanifold._math import chunks, safe_divide
from torchmanifold.geometry import fixed_geometry
from torchmanifold.geometry.checks import check_dim, fixed_scale
from torchmanifold.geometry.refine import Objective, Solution
from torchmanifold.manifolds import Grassmann
from torchmanifold.search import arrange, nearest

_MANIFOLDS = {"grassmann": Grassmann, "stiefel": geoopt.EuclideanStiefel}


class TangentField(nn.Module):
    """A frame at each point, for a Riemannian optimizer to train together with a model.

    Calling it gives the loss of the fit: the mean squared residual of the best polynomial over
    each frame, in units of its neighbourhood's radius. The frames start from the usual estimate.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``. A copy is kept in the state.
        dim: The manifold's dimension.
        k: Points in a neighbourhood. By default four for each coefficient.
        degree: Of the polynomial.
        smoothness: The weight of the squared sines of the angles between neighbouring frames.
        manifold: ``"stiefel"`` if the model uses the basis itself, and not only its span.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.

    Attributes:
        frames: ``(..., N, D, d)``, a ``geoopt.ManifoldParameter``.
        valid: ``(..., N)``. Other points hold coordinate axes, and are left out of the loss.

    Examples:
        >>> import geoopt
        >>> ring = tm.datasets.torus(1000).with_gaussian_noise(0.05)
        >>> field = tm.nn.TangentField(ring.points, 2, smoothness=0.01)
        >>> optimizer = geoopt.optim.RiemannianAdam(field.parameters(), lr=0.01)
        >>> before = field()
        >>> for _ in range(10):
        ...     optimizer.zero_grad()
        ...     field().backward()
        ...     _ = optimizer.step()
        >>> bool(field() < before)
        True
    """

    points: Tensor
    clouds: Tensor
    valid: Tensor

    def __init__(
        self,
        points: Array,
        dim: int,
        *,
        k: int | None = None,
        degree: int = 2,
        smoothness: float = 0.0,
        manifold: Literal["grassmann", "stiefel"] = "grassmann",
        mask: Array | None = None,
        batch: Array | None = None,
    ) -> None:
        super().__init__()
        if manifold not in _MANIFOLDS:
            raise ValueError(f"manifold must be 'grassmann' or 'stiefel', got {manifold!r}.")
        points = as_real(points, "points").detach().clone()
        cloud = pack(points, mask, batch)
        self.dim, self.smoothness = check_dim(dim), check_amount(smoothness, "smoothness")
        self.k, self.degree = fixed_scale(self.dim, k, degree)
        self._count, self._manifold = cloud.count, manifold

        start = fixed_geometry(cloud, self.dim, self.k, self.degree, ("frames",))
        axes = torch.eye(cloud.ambient, self.dim, dtype=points.dtype, device=points.device)
        self._hold(start.frames.where(start.valid[..., None, None], axes))
        self.register_buffer("points", points)
        self.register_buffer("clouds", cloud.ids.clone())
        self.register_buffer("valid", start.valid)

    def forward(self, points: Tensor | None = None) -> Tensor:
        """The loss at the stored points, or at their new positions, such as a model's output."""
        points = self.points if points is None else as_real(points, "points")
        if points.shape != self.points.shape:
            raise ValueError(
                f"This field has one frame for each of the points {tuple(self.points.shape)}, got "
                f"{tuple(points.shape)}. Pass the same points in the same order."
            )
        table, valid = points.flatten(0, -2).contiguous(), self.valid.flatten()
        ids = self.clouds.where(valid, self._count)
        with full_precision(table.device):
            losses = self._losses(Cloud(table, ids, self._count, points.shape[-2], (), ()))
        losses = losses.where(table.isfinite().all(1), torch.nan).where(valid, 0)
        return safe_divide(losses.sum(), valid.sum()).to(table.dtype)

    def extra_repr(self) -> str:
        options = f"k={self.k}, degree={self.degree}, smoothness={self.smoothness}"
        return f"points={tuple(self.points.shape)}, dim={self.dim}, {options}"

    def _losses(self, cloud: Cloud) -> Tensor:
        sites, rows, of_row = arrange(cloud)
        index = nearest(sites, self.k)[of_row]
        frames = self.frames.flatten(0, -3).double()
        wholes = [sites.points[of_row], sites.points[index], index >= 0, frames]
        if self.smoothness:
            wholes.append(frames[rows[index]])
        step = chunks(index, 4 * self.k * cloud.ambient)[0].stop
        parts = zip(*(whole.split(step) for whole in wholes), strict=True)
        return torch.cat([self._part(*part) for part in parts])

    def _part(
        self,
        own: Tensor,
        near: Tensor,
        present: Tensor,
        frames: Tensor,
        others: Tensor | None = None,
    ) -> Tensor:
        objective = Objective(own, near, present, self.degree, robust=False)
        coefficients = objective.eliminate(frames, objective.weights)
        losses = objective(Solution(frames, coefficients, frames.new_zeros(())))
        if others is not None:
            cosines = frames[:, None].mT @ others
            sines2 = self.dim - cosines.square().sum((2, 3))
            losses = losses + self.smoothness * (objective.weights * sines2).sum(1)
        return losses

    def _hold(self, frames: Tensor) -> None:
        manifold = _MANIFOLDS[self._manifold]()
        self.frames = geoopt.ManifoldParameter(frames.detach(), manifold=manifold)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._count = int(self.clouds.max()) + 1 if len(self.clouds) else 0
        if not isinstance(self.frames, geoopt.ManifoldParameter):  # `assign=True` drops it
            self._hold(self.frames)
