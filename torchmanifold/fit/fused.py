"""The patch formula on symbols, unrolled into one kernel: the fastest way for small patches."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmanifold._fuse.program import Program, Recipe, schedule
from torchmanifold._fuse.symbols import Graph, Value, apply, gradients
from torchmanifold.fit.algebra import Matrix, knockout, stepwise_whitener
from torchmanifold.fit.job import Job


def forward(job: Job, queries: Tensor, table: Tensor, index: Tensor) -> Tensor:
    """As ``dense.forward``."""
    return _run(job, False, queries, queries.new_empty(0, len(queries)), table, index)[0]


def backward(
    job: Job, queries: Tensor, table: Tensor, index: Tensor, gradients: Tensor
) -> tuple[Tensor, Tensor]:
    """As ``dense.backward``."""
    return _run(job, True, queries, gradients.T, table, index)


def _run(job: Job, backward: bool, queries: Tensor, *others: Tensor) -> Any:
    device = import_module(f"torchmanifold._fuse.on_{job.backend}")
    results, pushed = device.run(_recipe(job, queries.dtype, backward), queries, *others)
    return results.T, pushed


@functools.cache
def _recipe(job: Job, dtype: torch.dtype, backward: bool) -> Recipe:
    identity = backward, job.formula.__name__, job.model, job.fields, dtype, _source_digest()
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    sizes = (job.model.ambient, job.columns) if backward else (sum(job.widths), 0)
    return Recipe(digest, *sizes, functools.partial(_trace, job, dtype, backward))


@functools.cache
def _source_digest() -> str:
    """Of all the code that a program can depend on."""
    package = Path(__file__).parents[1]
    files = sorted(
        path for part in ("fit", "_fuse", "_kernels") for path in package.glob(f"{part}/*.py")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _trace(job: Job, dtype: torch.dtype, backward: bool) -> Program:
    """Going backward, the fields' gradients come as extra columns."""
    graph, ambient = Graph(), job.model.ambient
    point = [graph.symbol("own", axis) for axis in range(ambient)]
    neighbour = [graph.symbol("near", column) for column in range(job.columns)]
    inputs = map(_row, (point, neighbour, [graph.symbol("present")]))
    jet = job.formula(_Symbolic(dtype), job.model, *inputs)
    outputs = [entry for field in job.fields for entry in getattr(jet, field).flat]

    def if_valid(values: Sequence[Value]) -> list[Value]:
        return [apply("select", jet.valid.item(), value, 0.0) for value in values]

    if not backward:
        return schedule(if_valid([1.0, *outputs]))
    seeds = [(output, graph.symbol("own", ambient + i)) for i, output in enumerate(outputs)]
    pulled = if_valid(gradients(seeds, point + neighbour))
    return schedule(pulled[:ambient], pulled[ambient:])


def _row(values: Sequence[Value]) -> Matrix:
    return np.array([values], dtype=object)


def _each(op: str, *matrices: Matrix) -> Matrix:
    return np.frompyfunc(functools.partial(apply, op), len(matrices), 1)(*matrices)


class _Symbolic:
    """The ``Algebra`` of one point. A single row of symbols stands for every neighbour."""

    whitener, best_column = stepwise_whitener, knockout

    def __init__(self, dtype: torch.dtype) -> None:
        self.eps, self.tiny = torch.finfo(dtype).eps, torch.finfo(dtype).tiny

    def constant(self, row: tuple[float, ...]) -> Matrix:
        return _row(row)

    def identity(self, size: int) -> Matrix:
        return np.eye(size).astype(object)

    def take(self, x: Matrix, indices: tuple[int, ...], axis: int) -> Matrix:
        return x.take(indices, axis)

    def concat(self, parts: Sequence[Matrix], axis: int) -> Matrix:
        return np.concatenate(parts, axis)

    def sqrt(self, x: Matrix) -> Matrix:
        return _each("sqrt", x)

    def less(self, a: Matrix, b: Matrix) -> Matrix:
        return _each("less", a, b)

    def where(self, mask: Matrix, a: Matrix, b: Matrix) -> Matrix:
        return _each("select", mask, a, b)

    def squared_norms(self, rows: Matrix) -> Matrix:
        return (rows * rows).sum(-1, keepdims=True)

    def gram(self, a: Matrix, b: Matrix) -> Matrix:
        return self.total(a.mT @ b)

    def total(self, x: Matrix) -> Matrix:
        return _each("sum", x)

    def largest(self, x: Matrix) -> Matrix:
        return self.detach(_each("max", x))

    def detach(self, x: Matrix) -> Matrix:
        return _each("detach", x)

    def variation(self, x: Matrix) -> Matrix:
        return _each("variation", x)

    def eigh(self, matrix: Matrix) -> tuple[Matrix, Matrix]:
        """Cyclic Jacobi, with a fixed number of sweeps since lanes cannot stop early."""
        size = len(matrix)
        a = self.detach(np.where(np.tri(size, dtype=bool), matrix, matrix.T))
        vectors = self.identity(size)
        pairs = list(itertools.combinations(range(size), 2))
        sweeps = 1 if size == 2 else (4 if size == 3 else 5) + (self.eps < 1e-10)
        for p, q in pairs * sweeps:
            # Dropping what is negligible also keeps slow subnormal numbers away.
            coupling = apply("select", apply("less", self.eps**2, abs(a[p, q])), a[p, q], 0.0)
            half_gap = 0.5 * (a[q, q] - a[p, p])
            root = apply("sqrt", half_gap * half_gap + coupling * coupling) + self.eps**3
            root = apply("select", apply("less", half_gap, 0.0), -root, root)
            tangent = coupling / (half_gap + root)
            cosine = 1 / apply("sqrt", 1 + tangent * tangent)
            rotation = np.array([[cosine, tangent * cosine], [-(tangent * cosine), cosine]])
            diagonal = a[p, p] - tangent * coupling, a[q, q] + tangent * coupling
            vectors[:, [p, q]] = vectors[:, [p, q]] @ rotation
            a[:, [p, q]] = a[:, [p, q]] @ rotation
            a[[p, q], :] = a[:, [p, q]].T
            a[p, p], a[q, q], a[p, q], a[q, p] = *diagonal, 0.0, 0.0
        columns = np.vstack([a.diagonal(), vectors])
        for p, q in pairs:
            swap = self.less(columns[:1, [p]], columns[:1, [q]])
            columns[:, [p, q]] = self.where(swap, columns[:, [q, p]], columns[:, [p, q]])
        return self.detach(columns[:1]), self.detach(columns[1:])
