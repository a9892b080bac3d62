"""The patch formula on batched tensors: any device, dimension and degree."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchmanifold._math import chunks, product_dtype, resident, squared_norms
from torchmanifold.fit.eigen import eigh
from torchmanifold.fit.monomials import coefficient_count
from torchmanifold.fit.patch import Model, Patch


def forward(
    model: Model, fields: tuple[str, ...], queries: Tensor, points: Tensor, index: Tensor, on: str
) -> Tensor:
    """``(m, 1 + entries)``: 1 for a valid fit, then each field, which is 0 if it is not."""
    entries = sum(math.prod(model.shape(field)) for field in fields)
    results = queries.new_empty(len(queries), 1 + entries)
    for rows in _chunks(model, index):
        neighbours = _gather(points, _sources(index[rows]))
        patch = _patch(model, queries[rows], neighbours, index[rows], on)
        values = torch.cat([patch.valid[:, 0], _entries(patch, fields)], 1)
        results[rows] = values.where(patch.valid[:, 0], 0)
    return results


def backward(
    model: Model,
    fields: tuple[str, ...],
    queries: Tensor,
    points: Tensor,
    index: Tensor,
    gradients: Tensor,
    on: str,
) -> tuple[Tensor, Tensor]:
    """The gradients of the queries and the points, from the ``(m, entries)`` of the fields."""
    to_queries, to_points = torch.empty_like(queries), torch.zeros_like(points)
    for rows in _chunks(model, index):
        sources = _sources(index[rows])
        inputs = queries[rows].detach().requires_grad_(), _gather(points, sources).requires_grad_()
        with torch.enable_grad():
            patch = _patch(model, *inputs, index[rows], on)
            entries = _entries(patch, fields)
        own, near = torch.autograd.grad(entries, inputs, gradients[rows].to(entries.dtype))
        to_queries[rows] = own.where(patch.valid[:, 0], 0)
        to_points.index_add_(0, sources.flatten(), near.where(patch.valid, 0).flatten(0, 1))
    return to_queries, to_points


def _chunks(model: Model, index: Tensor) -> list[slice]:
    width = max(model.ambient, coefficient_count(model.dim, model.degree))
    return chunks(index, index.shape[1] * width)


def _sources(index: Tensor) -> Tensor:
    return index.where(index >= 0, index[:, :1].clamp_min(0))


def _gather(points: Tensor, sources: Tensor) -> Tensor:
    return points.index_select(0, sources.flatten()).view(*sources.shape, -1)


def _patch(model: Model, queries: Tensor, neighbours: Tensor, index: Tensor, on: str) -> Patch:
    dtype = product_dtype(queries)
    algebra = _Batched(queries.dtype, dtype, queries.device, on)
    return Patch(
        algebra, model, queries[:, None].to(dtype), neighbours.to(dtype), index[..., None] >= 0
    )


def _entries(patch: Patch, fields: tuple[str, ...]) -> Tensor:
    return torch.cat([getattr(patch, field).flatten(1) for field in fields], 1)


class _Batched:
    """The :class:`Algebra` of ``(points, rows, columns)`` tensors."""

    def __init__(
        self, stored: torch.dtype, dtype: torch.dtype, device: torch.device, backend: str
    ) -> None:
        self.eps, self.tiny = torch.finfo(stored).eps, torch.finfo(stored).tiny
        self.dtype, self.device, self.backend = dtype, device, backend

    def constant(self, row: tuple[float, ...]) -> Tensor:
        return resident(row, self.dtype, self.device)[None]

    def take(self, x: Tensor, indices: tuple[int, ...], axis: int) -> Tensor:
        shape, index = list(x.shape), resident(indices, torch.int64, self.device)
        shape[axis] = len(indices)
        return x.gather(axis, (index if axis == -1 else index[:, None]).expand(shape))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def sqrt(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def less(self, a: Tensor, b: Tensor) -> Tensor:
        return a < b

    def where(self, mask: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(mask, a, b).to(self.dtype)

    def squared_norms(self, rows: Tensor) -> Tensor:
        return squared_norms(rows)[..., None]

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        return a.mT @ b

    def total(self, x: Tensor) -> Tensor:
        return x.sum(-2, keepdim=True)

    def largest(self, x: Tensor) -> Tensor:
        return x.amax(-2, keepdim=True)

    def detach(self, x: Tensor) -> Tensor:
        return x.detach()

    def variation(self, x: Tensor) -> Tensor:
        return x - x.detach()

    def eigh(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = eigh(matrix, self.backend)
        return values[:, None], vectors

    def whitener(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        factor, failed = torch.linalg.cholesky_ex(matrix)
        identity = torch.eye(matrix.shape[-1], dtype=self.dtype, device=self.device)
        pivots = factor.diagonal(0, -2, -1).square() / matrix.diagonal(0, -2, -1)
        inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
        return inverse, pivots.where(failed[:, None] == 0, 0)[:, None]

    def best_column(self, matrix: Tensor, scores: Tensor) -> Tensor:
        return matrix.take_along_dim(scores.argmax(-1, keepdim=True), -1)
