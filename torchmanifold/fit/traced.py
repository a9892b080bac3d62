"""The patch formula on symbols: the programs behind the fused kernels."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from torchmanifold._fuse.program import Program, Recipe, schedule
from torchmanifold._fuse.symbols import Graph, Symbol, Value, apply, gradients
from torchmanifold.fit.algebra import Matrix
from torchmanifold.fit.jet import Model
from torchmanifold.fit.job import Job
from torchmanifold.fit.patch import Patch

UNROLLED_EIGH = 4  # a larger eigenproblem is solved between two programs


@functools.cache
def forward(job: Job, dtype: torch.dtype) -> Recipe:
    """Results: 1 for a valid fit, then the entries of each field, which are 0 if it is not."""

    def program(trace: _Trace) -> Program:
        return schedule(trace.if_valid([1.0, *trace.outputs]))

    return _recipe("forward", program, job, dtype, sum(job.widths))


@functools.cache
def backward(job: Job, dtype: torch.dtype) -> Recipe:
    """From the fields' gradients, as extra columns, to the point's and its neighbours'."""
    ambient = job.model.ambient

    def program(trace: _Trace) -> Program:
        seeds = trace.algebra.inputs(len(trace.outputs))
        pulled = gradients(zip(trace.outputs, seeds, strict=True), trace.point + trace.neighbour)
        pulled = trace.if_valid(pulled)
        return schedule(pulled[:ambient], pulled[ambient:])

    return _recipe("backward", program, job, dtype, ambient, job.columns)


@functools.cache
def scatter(ambient: int, dtype: torch.dtype) -> Recipe:
    """The matrix whose eigenvalues and eigenvectors the other programs take as first extras."""
    job = Job(Patch, Model(ambient, 1, 1, wide=False), (), "")
    return _recipe("scatter", lambda t: schedule(t.algebra.matrix), job, dtype, ambient**2)


def _recipe(
    kind: str,
    program: Callable[["_Trace"], Program],
    job: Job,
    dtype: torch.dtype,
    results: int,
    pushes: int = 0,
) -> Recipe:
    identity = repr((kind, job.formula.__name__, job.model, job.fields, dtype, _source_digest()))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    return Recipe(digest, results, pushes, lambda: program(_Trace(job, dtype)))


@functools.cache
def _source_digest() -> str:
    """Of all the code that a program can depend on."""
    package = Path(__file__).parents[1]
    files = sorted(
        path for part in ("fit", "_fuse", "_kernels") for path in package.glob(f"{part}/*.py")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


class _Trace:
    def __init__(self, job: Job, dtype: torch.dtype) -> None:
        self.algebra = _Symbolic(dtype)
        graph, self.point = self.algebra.graph, self.algebra.inputs(job.model.ambient)
        self.neighbour = [graph.symbol("near", column) for column in range(job.columns)]
        inputs = map(_row, (self.point, self.neighbour, [graph.symbol("present")]))
        jet = job.formula(self.algebra, job.model, *inputs)
        self.outputs = [entry for field in job.fields for entry in getattr(jet, field).flat]
        self.valid = jet.valid.item()

    def if_valid(self, values: Sequence[Value]) -> list[Value]:
        return [apply("select", self.valid, value, 0.0) for value in values]


def _row(values: Sequence[Value]) -> Matrix:
    return np.array([values], dtype=object)


def _each(op: str, *matrices: Matrix) -> Matrix:
    return np.frompyfunc(functools.partial(apply, op), len(matrices), 1)(*matrices)


class _Symbolic:
    """The :class:`Algebra` of one point. A single row of symbols stands for every neighbour."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.eps, self.tiny = torch.finfo(dtype).eps, torch.finfo(dtype).tiny
        self.graph, self._columns = Graph(), itertools.count()
        self.matrix: list[Value] = []

    def inputs(self, count: int) -> list[Symbol]:
        """The next columns of the point's own row."""
        return [self.graph.symbol("own", next(self._columns)) for _ in range(count)]

    def constant(self, row: tuple[float, ...]) -> Matrix:
        return _row(row)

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
        if size > UNROLLED_EIGH:
            self.matrix = list(a.flat)
            return _row(self.inputs(size)), _row(self.inputs(size * size)).reshape(size, size)
        vectors = np.eye(size).astype(object)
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

    def whitener(self, matrix: Matrix) -> tuple[Matrix, Matrix]:
        size = len(matrix)
        factor, inverse = np.zeros((size, size), object), np.zeros((size, size), object)
        pivots = []
        for j in range(size):
            column = matrix[j:, [j]] - factor[j:, :] @ factor[[j], :].T
            pivots.append(column[0, 0] / matrix[j, j])
            scale = 1 / self.sqrt(column[:1])
            inverse[[j]] = (np.eye(size)[[j]] - factor[[j]] @ inverse) * scale
            factor[j:, [j]] = column * scale
        return inverse, _row(pivots)

    def best_column(self, matrix: Matrix, scores: Matrix) -> Matrix:
        columns = np.vstack([scores, matrix])
        best = columns[:, :1]
        for j in range(1, columns.shape[1]):
            best = self.where(self.less(best[:1], scores[:, [j]]), columns[:, [j]], best)
        return best[1:]
