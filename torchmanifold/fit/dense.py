"""The patch formula on batched tensors: any device, dimension and degree."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchmanifold._cloud import is_free_to_read
from torchmanifold._math import chunks, product_dtype, resident, squared_norms
from torchmanifold.fit.eigen import eigh
from torchmanifold.fit.jet import Jet
from torchmanifold.fit.job import Job
from torchmanifold.fit.monomials import coefficient_count
from torchmanifold.fit.wide import WidePatch


def forward(job: Job, queries: Tensor, table: Tensor, index: Tensor) -> Tensor:
    """``(m, 1 + entries)``: 1 for a valid fit, then each field, which is 0 if it is not."""
    results = queries.new_empty(len(queries), sum(job.widths))
    for rows in _chunks(job, index):
        jet = _jet(job, queries[rows], _gather(table, _sources(index[rows])), index[rows])
        values = torch.cat([jet.valid[:, 0], _entries(jet, job.fields)], 1)
        results[rows] = values.masked_fill_(~jet.valid[:, 0], 0)
    return results


def backward(
    job: Job, queries: Tensor, table: Tensor, index: Tensor, gradients: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the queries and the table, from the ``(m, entries)`` of the fields."""
    to_queries, to_table = torch.empty_like(queries), torch.zeros_like(table)
    for rows in _chunks(job, index):
        sources = _sources(index[rows])
        inputs = queries[rows].detach().requires_grad_(), _gather(table, sources).requires_grad_()
        with torch.enable_grad():
            jet = _jet(job, *inputs, index[rows])
            entries = _entries(jet, job.fields)
        own, near = torch.autograd.grad(entries, inputs, gradients[rows].to(entries.dtype))
        to_queries[rows] = own.where(jet.valid[:, 0], 0)
        if not (is_free_to_read(near) and jet.valid.all()):
            near = near.where(jet.valid, 0)
        to_table.index_add_(0, sources.flatten(), near.flatten(0, 1))
    return to_queries, to_table


def _chunks(job: Job, index: Tensor) -> list[slice]:
    coefficients = coefficient_count(job.model.dim, job.model.degree)
    # A wide patch seldom touches its largest arrays, and has many small steps to pay for.
    columns = job.columns // 3 if job.formula is WidePatch else job.columns
    return chunks(index, index.shape[1] * max(columns, coefficients))


def _sources(index: Tensor) -> Tensor:
    return index.where(index >= 0, index[:, :1].clamp_min(0))


def _gather(table: Tensor, sources: Tensor) -> Tensor:
    return table.index_select(0, sources.flatten()).view(*sources.shape, -1)


def _jet(job: Job, queries: Tensor, neighbours: Tensor, index: Tensor) -> Jet:
    dtype = product_dtype(queries)
    algebra = Batched(queries.dtype, dtype, queries.device, job.backend)
    inputs = queries[:, None].to(dtype), neighbours.to(dtype), index[..., None] >= 0
    return job.formula(algebra, job.model, *inputs)


def _entries(jet: Jet, fields: tuple[str, ...]) -> Tensor:
    return torch.cat([getattr(jet, field).flatten(1) for field in fields], 1)


class Batched:
    """The ``Algebra`` of ``(points, rows, columns)`` tensors."""

    def __init__(
        self, stored: torch.dtype, dtype: torch.dtype, device: torch.device, backend: str
    ) -> None:
        self.eps, self.tiny = torch.finfo(stored).eps, torch.finfo(stored).tiny
        self.dtype, self.device, self.backend = dtype, device, backend

    def constant(self, row: tuple[float, ...]) -> Tensor:
        return resident(row, self.dtype, self.device)[None]

    def identity(self, size: int) -> Tensor:
        return torch.eye(size, dtype=self.dtype, device=self.device)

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

    def inner_products(self, rows: Tensor) -> Tensor:
        return _InnerProducts.apply(rows)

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

    def whitener(self, matrix: Tensor) -> Tensor:
        factor, failed = torch.linalg.cholesky_ex(matrix)
        inverse = torch.linalg.solve_triangular(
            factor, self.identity(matrix.shape[-1]), upper=False
        )
        return inverse.where(failed[:, None, None] == 0, torch.nan)

    def best_column(self, matrix: Tensor, scores: Tensor) -> Tensor:
        return matrix.take_along_dim(scores.argmax(-1, keepdim=True), -1)


class _InnerProducts(torch.autograd.Function):
    """``x @ x.mT``, whose gradient takes one product and not two."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return rows @ rows.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (gradient + gradient.mT) @ ctx.saved_tensors[0]
