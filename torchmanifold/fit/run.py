"""Fit patches on the best backend for their size, with a backward pass that recomputes them."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from torchmanifold._backend import resolved
from torchmanifold._cloud import full_precision
from torchmanifold._operators import Tensors, composite, opaque
from torchmanifold.fit.jet import Borrowed, Model
from torchmanifold.fit.job import Job
from torchmanifold.fit.monomials import coefficient_count
from torchmanifold.fit.patch import Patch
from torchmanifold.fit.wide import WidePatch

Fit = dict[str, Tensor]

_TAPED = 2**17  # numbers in a neighbourhood: beyond it, a group of them outgrows the cache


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

    Returns ``valid`` and the named properties of ``Patch``, one row a query. Where a fit is
    not valid, the values and their gradients are 0.
    """
    # A polynomial's axes are eigenvectors, on which two kernels need not agree. Its forward and
    # backward passes must therefore run the very same code.
    may_fuse = not ("polynomial" in fields and torch.is_grad_enabled() and points.requires_grad)
    options = dim, degree, index.shape[1], " ".join(fields), backend, may_fuse, False
    return dict(zip(("valid", *fields), _fit(queries, points, index, *options), strict=True))


def borrow_patches(
    polynomials: Tensor,
    lenders: Tensor,
    queries: Tensor,
    *,
    dim: int,
    degree: int,
    fields: tuple[str, ...],
    backend: str,
) -> Fit:
    """The same from the ``polynomial`` of an earlier fit: row ``lenders``.

    The fields are those of ``Jet``.
    """
    options = dim, degree, 1, " ".join(fields), backend, True, True
    parts = _fit(queries, polynomials.contiguous(), lenders.int()[:, None], *options)
    return dict(zip(("valid", *fields), parts, strict=True))


def _job(
    queries: Tensor,
    dim: int,
    degree: int,
    k: int,
    fields: str,
    backend: str,
    may_fuse: bool,
    borrowed: bool,
) -> Job:
    """From the plain values that an operator can take."""
    ambient = int(queries.shape[1])
    model = Model(ambient, int(dim), int(degree), wide=bool(ambient > k and not borrowed))
    backend = resolved(backend, queries.device)
    formula = Borrowed if borrowed else WidePatch if model.wide else Patch
    return Job(formula, model, tuple(fields.split()), backend, may_fuse)


@composite
def _fit(
    queries: Tensor,
    table: Tensor,
    index: Tensor,
    dim: int,
    degree: int,
    k: int,
    fields: str,
    backend: str,
    may_fuse: bool,
    borrowed: bool,
) -> Tensors:
    options = dim, degree, k, fields, backend, may_fuse, borrowed
    return list(_Forward.apply(queries, table, index, options))


def _result_shapes(queries: Tensor, *arguments: Any) -> Tensors:
    _, _, seeds, *options = arguments
    if seeds is None:
        return [queries.new_empty(queries.shape[0], sum(_job(queries, *options).widths))]
    return [part.new_empty(part.shape) for part in (queries, arguments[0])]


@opaque(_result_shapes)
def _evaluate(
    queries: Tensor,
    table: Tensor,
    index: Tensor,
    seeds: Tensor | None,
    dim: int,
    degree: int,
    k: int,
    fields: str,
    backend: str,
    may_fuse: bool,
    borrowed: bool,
) -> Tensors:
    """The ``(m, 1 + entries)`` results or, from ``(entries, m)`` seeds, the inputs' gradients."""
    job = _job(queries, dim, degree, k, fields, backend, may_fuse, borrowed)
    if not len(queries) or not len(table):
        if seeds is None:
            return [queries.new_zeros(len(queries), sum(job.widths))]
        return [torch.zeros_like(queries), torch.zeros_like(table)]
    path = import_module(f"torchmanifold.fit.{_path(job, k, backward=seeds is not None)}")
    with full_precision(table.device):
        if seeds is None:
            return [path.forward(job, queries, table, index)]
        return list(path.backward(job, queries, table, index, seeds.T))


def _path(job: Job, k: int, *, backward: bool) -> str:
    ambient, dim, degree, wide = job.model
    coefficients = coefficient_count(dim, degree)
    # A fused kernel is straight-line code, so its compile time bounds its range.
    small = ambient <= 4 and coefficients <= (10 if backward else 20) and not wide
    if small and job.may_fuse and job.backend != "torch":
        return "fused"
    if job.backend == "numba" and k * (job.columns + coefficients) <= _TAPED:
        return "taped"
    return "dense"


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, index: Tensor, options: tuple) -> Any:
        ctx.save_for_backward(queries, table, index)
        ctx.options, job = options, _job(queries, *options)
        ctx.set_materialize_grads(False)
        (results,) = _evaluate(queries.detach(), table.detach(), index, None, *options)
        valid, *values = results.split(job.widths, 1)
        shaped = zip(values, map(job.model.shape, job.fields), strict=True)
        return valid[:, 0] > 0, *(value.view(value.shape[0], *shape) for value, shape in shaped)

    @staticmethod
    def backward(ctx: Any, _: None, *gradients: Tensor | None) -> Any:
        dim, degree, k, fields, *rest = ctx.options
        named = zip(fields.split(), gradients, strict=True)
        wanted = {field: gradient for field, gradient in named if gradient is not None}
        if not wanted:
            return None, None, None, None
        options = dim, degree, k, " ".join(wanted), *rest
        return *_Backward.apply(options, *ctx.saved_tensors, *wanted.values()), None, None


class _Backward(torch.autograd.Function):
    """A function of its own, so that a second derivative raises instead of being silently 0."""

    @staticmethod
    def forward(
        ctx: Any, options: tuple, queries: Tensor, table: Tensor, index: Tensor, *gradients: Tensor
    ) -> Any:
        seeds = torch.cat([gradient[..., None].flatten(1).T for gradient in gradients])
        return tuple(_evaluate(queries.detach(), table.detach(), index, seeds, *options))

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise NotImplementedError(
            "torchmanifold has exact first derivatives only, and this asks for a second. "
            "Take finite differences of the gradient instead."
        )
