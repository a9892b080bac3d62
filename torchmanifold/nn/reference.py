"""More points than a batch holds: from earlier batches, and from other processes."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from torchmanifold._cloud import as_integer, as_real


class MemoryBank(nn.Module):
    """Keeps the latest ``size`` points of one manifold, to give small batches a reference.

    A call returns the keyword arguments ``reference`` and ``reference_mask``: the batch with its
    gradient, and the stored points without. In training mode it then stores the batch. Stored
    points age as the model moves, so keep the bank to a few dozen batches.

    Examples:
        >>> bank, loss = tm.nn.MemoryBank(2048, 3), tm.nn.CurvatureLoss(2)
        >>> for batch in tm.datasets.sphere(4096).points.split(32):
        ...     value = loss(batch, **bank(batch))
        >>> bool(1 < value < 4)  # |II|^2 is 2
        True
    """

    points: Tensor
    ids: Tensor
    filled: Tensor

    def __init__(self, size: int, ambient: int) -> None:
        super().__init__()
        size, ambient = as_integer(size, "size", least=1), as_integer(ambient, "ambient", least=1)
        self.register_buffer("points", torch.zeros(size, ambient))
        self.register_buffer("ids", torch.full((size,), -1))
        self.register_buffer("filled", torch.zeros(size, dtype=torch.bool))

    def forward(
        self, points: Tensor, ids: Tensor | None = None, mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        """``ids`` number the samples from 0, so that a point never meets its own stale copy."""
        points = as_real(points, "points")
        if points.shape[1:] != self.points.shape[1:] or (
            ids is not None and ids.shape != points.shape[:1]
        ):
            raise ValueError(
                f"This bank takes points of shape (N, {self.points.shape[1]}) and ids of shape "
                f"(N,), got points {tuple(points.shape)}. It holds one cloud."
            )
        ids = self.ids.new_full(points.shape[:1], -1) if ids is None else ids.long()
        repeated = ((self.ids[:, None] == ids) & (ids >= 0)).any(1)
        reference = torch.cat([points, self.points.to(points.dtype)])
        kept = self.filled & ~repeated
        mask = torch.cat([torch.ones_like(ids, dtype=torch.bool) if mask is None else mask, kept])
        if self.training:
            with torch.no_grad():
                # One overflow in half precision must not make every later loss NaN.
                filled = mask & reference.isfinite().all(1)
                latest = (~filled).argsort(stable=True)[: kept.shape[0]]
                self.points.copy_(reference[latest])
                self.ids.copy_(torch.cat([ids, self.ids])[latest])
                self.filled.copy_(filled[latest])
        return {"reference": reference, "reference_mask": mask}

    def extra_repr(self) -> str:
        return f"size={len(self.points)}, ambient={self.points.shape[1]}"


def gather(values: Tensor, *, even: bool = False) -> Tensor:
    """The rows of all ``torch.distributed`` ranks in order, with gradients back to their owners.

    Every rank must call it, and run backward. Learning how many rows each holds waits for the
    GPU, unless ``even`` promises that all hold as many. Without a process group it returns
    ``values``.
    """
    if not (dist.is_available() and dist.is_initialized()):
        return values
    return _Gather.apply(values, even)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, even: bool) -> Tensor:
        ctx.counts = [len(values)] * dist.get_world_size()
        if not even:
            counts = torch.zeros(len(ctx.counts), dtype=torch.long, device=values.device)
            counts[dist.get_rank()] = len(values)
            dist.all_reduce(counts)
            ctx.counts = counts.tolist()
        padding = values.new_zeros(max(ctx.counts) - len(values), *values.shape[1:])
        padded = torch.cat([values, padding])
        parts = [torch.empty_like(padded) for _ in ctx.counts]
        dist.all_gather(parts, padded)
        return torch.cat([part[:count] for part, count in zip(parts, ctx.counts, strict=True)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.split(ctx.counts)[dist.get_rank()], None
