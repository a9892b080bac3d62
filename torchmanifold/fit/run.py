"""Fit patches on the best backend for their size, with a backward pass that recomputes them."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from torchmanifold._cloud import full_precision
from torchmanifold.fit import dense, traced
from torchmanifold.fit.jet import Borrowed, Model
from torchmanifold.fit.job import Job
from torchmanifold.fit.monomials import coefficient_count
from torchmanifold.fit.patch import Patch

# A fused kernel is straight-line code, so its compile time bounds its range.
_FUSED_AMBIENT = 4
_FUSED_COEFFICIENTS = 20
_FUSED_BACKWARD_COEFFICIENTS = 10

Fit = dict[str, Tensor]


def fit_patches(
    points: Tensor,
    index: Tensor,
    queries: Tensor,
    *,
    dim: int,
    degree: int,
    fields: tuple[str, ...],
    backend: str,
) -> Fit:
    """Fit a patch around each query, through the ``points`` that its row of ``index`` names.

    Returns ``valid`` and the named properties of :class:`Patch`, one row a query. Where a fit is
    not valid, the values and their gradients are 0.
    """
    model = _model(queries, dim, degree, index.shape[1])
    # A polynomial's axes are eigenvectors, on which two kernels need not agree. Its forward and
    # backward passes must therefore run the very same code.
    may_fuse = not ("polynomial" in fields and torch.is_grad_enabled() and points.requires_grad)
    return _run(Job(Patch, model, fields, backend, may_fuse), queries, points, index)


def borrow_patches(
    polynomials: Tensor,
    lenders: Tensor,
    queries: Tensor,
    *,
    k: int,
    dim: int,
    degree: int,
    fields: tuple[str, ...],
    backend: str,
) -> Fit:
    """The same from the ``polynomial`` of an earlier fit with ``k`` neighbours: row ``lenders``.

    The fields are those of :class:`Jet`.
    """
    job = Job(Borrowed, _model(queries, dim, degree, k), fields, backend)
    return _run(job, queries, polynomials.contiguous(), lenders.int()[:, None])


def _model(queries: Tensor, dim: int, degree: int, k: int) -> Model:
    return Model(queries.shape[1], dim, degree, wide=queries.shape[1] > k)


def _run(job: Job, queries: Tensor, table: Tensor, index: Tensor) -> Fit:
    return dict(
        zip(("valid", *job.fields), _Forward.apply(queries, table, index, job), strict=True)
    )


def _fused_runner(job: Job, most_coefficients: int) -> Any:
    ambient, dim, degree, wide = job.model
    small = ambient <= _FUSED_AMBIENT and coefficient_count(dim, degree) <= most_coefficients
    if job.backend == "torch" or wide or not small or not job.may_fuse:
        return None
    return import_module(f"torchmanifold._fuse.on_{job.backend}").run


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, index: Tensor, job: Job) -> Any:
        ctx.save_for_backward(queries, table, index)
        ctx.job = job
        ctx.set_materialize_grads(False)
        queries, table = queries.detach(), table.detach()
        shapes = [job.model.shape(field) for field in job.fields]
        if not len(queries) or not len(table):
            results = queries.new_zeros(len(queries), sum(job.widths))
        elif run := _fused_runner(job, _FUSED_COEFFICIENTS):
            program = traced.forward(job, queries.dtype)
            results = run(program, queries, queries.new_empty(0, 0), table, index)[0].T
        else:
            with full_precision(table.device):
                results = dense.forward(job, queries, table, index)
        valid, *values = results.split(job.widths, 1)
        shaped = zip(values, shapes, strict=True)
        return valid[:, 0] > 0, *(value.view(len(value), *shape) for value, shape in shaped)

    @staticmethod
    def backward(ctx: Any, _: None, *gradients: Tensor | None) -> Any:
        named = zip(ctx.job.fields, gradients, strict=True)
        wanted = {field: gradient for field, gradient in named if gradient is not None}
        if not wanted:
            return None, None, None, None
        job = ctx.job._replace(fields=tuple(wanted))
        return *_Backward.apply(job, *ctx.saved_tensors, *wanted.values()), None, None


class _Backward(torch.autograd.Function):
    """A function of its own, so that a second derivative raises instead of being silently 0."""

    @staticmethod
    def forward(
        ctx: Any, job: Job, queries: Tensor, table: Tensor, index: Tensor, *gradients: Tensor
    ) -> Any:
        queries, table = queries.detach(), table.detach()
        if not len(queries) or not len(table):
            return torch.zeros_like(queries), torch.zeros_like(table)
        seeds = torch.cat([gradient.reshape(len(queries), -1).T for gradient in gradients])
        if run := _fused_runner(job, _FUSED_BACKWARD_COEFFICIENTS):
            program = traced.backward(job, queries.dtype)
            to_queries, to_table = run(program, queries, seeds, table, index)
            return to_queries.T, to_table
        with full_precision(table.device):
            return dense.backward(job, queries, table, index, seeds.T)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise NotImplementedError(
            "torchmanifold has exact first derivatives only, and this asks for a second. "
            "Take finite differences of the gradient instead."
        )
