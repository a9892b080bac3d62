"""The patch formula as fused kernels, and the sizes at which they pay."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from torchmanifold._fuse.program import Recipe
from torchmanifold.fit import traced
from torchmanifold.fit.eigen import eigh
from torchmanifold.fit.job import Job
from torchmanifold.fit.monomials import coefficient_count
from torchmanifold.fit.patch import Patch

# A kernel is straight-line code, so its compile time bounds its range. These are the largest D,
# and the most coefficients going forward and backward.
_QUICK = 4, 20, 10
_PATIENT = 16, 35, 15  # on a CPU, for work that repays a longer compilation
_MUCH_WORK = 2**17  # neighbours
_STAGED_NUMBERS = 2**23  # of eigenvectors at once


def serves(job: Job, index: Tensor, *, backward: bool) -> bool:
    ambient, dim, degree, wide = job.model
    if job.backend == "torch" or wide or not job.may_fuse:
        return False
    patient = job.backend == "numba" and index.numel() >= _MUCH_WORK
    widest, *most = _PATIENT if patient else _QUICK
    return ambient <= widest and coefficient_count(dim, degree) <= most[backward]


def forward(job: Job, queries: Tensor, table: Tensor, index: Tensor) -> Tensor:
    """As :func:`dense.forward`."""
    recipe = traced.forward(job, queries.dtype)
    return _run(job, recipe, queries, queries.new_empty(0, len(queries)), table, index)[0]


def backward(
    job: Job, queries: Tensor, table: Tensor, index: Tensor, gradients: Tensor
) -> tuple[Tensor, Tensor]:
    """As :func:`dense.backward`."""
    return _run(job, traced.backward(job, queries.dtype), queries, gradients.T, table, index)


def _run(
    job: Job, recipe: Recipe, queries: Tensor, seeds: Tensor, table: Tensor, index: Tensor
) -> Any:
    run, ambient = import_module(f"torchmanifold._fuse.on_{job.backend}").run, job.model.ambient
    if ambient <= traced.UNROLLED_EIGH or job.formula is not Patch:
        results, pushed = run(recipe, queries, seeds, table, index)
        return results.T, pushed
    parts, total, step = [], None, _STAGED_NUMBERS // ambient**2
    for own, near, seed in zip(
        queries.split(step), index.split(step), seeds.split(step, 1), strict=True
    ):
        matrices = run(traced.scatter(ambient, own.dtype), own, seed[:0], table, near)[0]
        values, vectors = eigh(matrices.T.unflatten(1, (ambient, ambient)), job.backend)
        extra = torch.cat([values.T, vectors.permute(1, 2, 0).flatten(0, 1), seed])
        results, pushed = run(recipe, own, extra, table, near)
        parts.append(results)
        total = pushed if total is None else total + pushed
    return torch.cat(parts, 1).T, total
