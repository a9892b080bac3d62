"""Fit patches on the best backend for their size, with a backward pass that recomputes them."""

import math
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchmanifold._cloud import full_precision
from torchmanifold.fit import dense, traced
from torchmanifold.fit.monomials import coefficient_count
from torchmanifold.fit.patch import Model

# A fused kernel is straight-line code, so its compile time bounds its range.
_FUSED_AMBIENT = 4
_FUSED_COEFFICIENTS = 20
_FUSED_BACKWARD_COEFFICIENTS = 10

Fit = dict[str, Tensor]


class _Job(NamedTuple):
    model: Model
    fields: tuple[str, ...]
    backend: str

    def fused_runner(self, most_coefficients: int) -> Any:
        ambient, dim, degree, wide = self.model
        small = ambient <= _FUSED_AMBIENT and coefficient_count(dim, degree) <= most_coefficients
        if self.backend == "torch" or wide or not small:
            return None
        return import_module(f"torchmanifold._fuse.on_{self.backend}").run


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
    ambient = points.shape[1]
    job = _Job(Model(ambient, dim, degree, wide=ambient > index.shape[1]), fields, backend)
    return dict(zip(("valid", *fields), _Forward.apply(queries, points, index, job), strict=True))


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, points: Tensor, index: Tensor, job: _Job) -> Any:
        ctx.save_for_backward(queries, points, index)
        ctx.job = job
        ctx.set_materialize_grads(False)
        queries, points = queries.detach(), points.detach()
        shapes = [job.model.shape(field) for field in job.fields]
        widths = [1, *map(math.prod, shapes)]
        if not len(queries) or not len(points):
            results = queries.new_zeros(len(queries), sum(widths))
        elif run := job.fused_runner(_FUSED_COEFFICIENTS):
            program = traced.forward(job.model, job.fields, queries.dtype)
            results = run(program, queries, queries.new_empty(0, 0), points, index)[0].T
        else:
            with full_precision(points.device):
                results = dense.forward(job.model, job.fields, queries, points, index, job.backend)
        valid, *values = results.split(widths, 1)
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
        ctx: Any, job: _Job, queries: Tensor, points: Tensor, index: Tensor, *gradients: Tensor
    ) -> Any:
        queries, points = queries.detach(), points.detach()
        if not len(queries) or not len(points):
            return torch.zeros_like(queries), torch.zeros_like(points)
        seeds = torch.cat([gradient.reshape(len(queries), -1).T for gradient in gradients])
        if run := job.fused_runner(_FUSED_BACKWARD_COEFFICIENTS):
            program = traced.backward(job.model, job.fields, queries.dtype)
            to_queries, to_points = run(program, queries, seeds, points, index)
            return to_queries.T, to_points
        with full_precision(points.device):
            return dense.backward(
                job.model, job.fields, queries, points, index, seeds.T, job.backend
            )

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise NotImplementedError(
            "torchmanifold has exact first derivatives only, and this asks for a second. "
            "Take finite differences of the gradient instead."
        )
