"""The diagnostics as a TorchMetrics metric."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from torchmanifold._cloud import as_integer, as_real
from torchmanifold.geometry.checks import check_dim
from torchmanifold.geometry.diagnostics import DIAGNOSTICS, diagnose


class GeometryMetrics(Metric):
    """Scale, effective rank, spacing, dimension, curvature, undersampling and reach.

    ``(N, D)`` updates are samples of one manifold, pooled over batches and ranks. ``(B, N, D)``
    updates are clouds of their own, and the result is their mean. The guide defines each number.

    Args:
        dim: The manifold's dimension. Found from the data by default.
        max_points: The most points to keep of a manifold. Which ones depends only on their
            values, and so not on the batches or the ranks.

    Examples:
        >>> metric = tm.lightning.GeometryMetrics()
        >>> for batch in tm.datasets.sphere(2000, radius=2.0).points.split(100):
        ...     metric.update(batch)
        >>> found = metric.compute()
        >>> [round(found[name].item(), 2) for name in ("dimension", "curvature", "reach")]
        [2.0, 0.5, 2.0]
    """

    is_differentiable, full_state_update = False, False
    pooled: list[Tensor]
    totals: Tensor
    counts: Tensor

    def __init__(self, dim: int | None = None, *, max_points: int = 4096, **options: Any) -> None:
        super().__init__(**options)
        self.dim = dim if dim is None else check_dim(dim)
        self.max_points = as_integer(max_points, "max_points", least=2)
        self.add_state("pooled", [], dist_reduce_fx="cat")
        for name in ("totals", "counts"):
            self.add_state(name, torch.zeros(len(DIAGNOSTICS)), dist_reduce_fx="sum")
        self.latest: tuple[Tensor, Tensor] | None = None  # points and curvatures, for a picture

    def update(self, points: Tensor) -> None:
        points = as_real(points, "points").detach()
        if points.ndim < 2 or (self.dim or 0) >= points.shape[-1]:
            raise ValueError(
                f"points must have shape (N, D) or (B, N, D) with D above dim={self.dim}, got "
                f"{tuple(points.shape)}."
            )
        if points.ndim == 2:
            self.pooled = [self._thinned(torch.cat([*self.pooled, points]))]
            return
        for cloud in points.flatten(0, -3):
            values = self._measure(cloud)
            self.totals = self.totals + values.where(~values.isnan(), 0)
            self.counts = self.counts + ~values.isnan()

    def compute(self) -> dict[str, Tensor]:
        pooled = len(self.pooled) > 0
        values = self._measure(dim_zero_cat(self.pooled)) if pooled else self.totals / self.counts
        return dict(zip(DIAGNOSTICS, values, strict=True))

    def _measure(self, points: Tensor) -> Tensor:
        points = self._thinned(points)
        found, curvatures = diagnose(points, self.dim)
        self.latest = points, curvatures
        return self.totals.new_tensor([found[name] for name in DIAGNOSTICS])

    def _thinned(self, points: Tensor) -> Tensor:
        """The rows with the smallest hashes: a uniform sample that two sets can be merged into."""
        salt = 2 * torch.arange(points.shape[1], device=points.device) + 0x2545F4914F6CDD1D
        hashes = (points.float().contiguous().view(torch.int32) * salt * salt).sum(1)
        hashes = hashes.where(points.isfinite().all(1), torch.iinfo(torch.int64).min)
        return points[hashes.argsort(stable=True)[: self.max_points]]
