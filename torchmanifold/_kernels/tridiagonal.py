"""Eigenvectors on the CPU, one matrix to a SIMD lane: Householder's reduction, then implicit QL.

LAPACK takes its matrices one at a time and on one thread, and small ones cannot fill its vectors.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from torchmanifold._kernels.lanes import (
    WIDTH,
    Lanes,
    absolute,
    any_of,
    full_like,
    load,
    sqrt,
    store,
    where,
)
from torchmanifold._kernels.threads import helper, kernel, run_all, spans

_MOST_SWEEPS = 30  # for one eigenvalue; two or three are usual


def tridiagonal_eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Descending eigenvalues and their eigenvectors, for ``(n, s, s)`` matrices."""
    source = matrices.flatten(1).contiguous().numpy()
    values, vectors = np.empty(matrices.shape[:2], source.dtype), np.empty_like(source)
    run_all(lambda span: _decompose(source, values, vectors, *span), spans(len(source), WIDTH))
    return torch.from_numpy(values), torch.from_numpy(vectors).view(matrices.shape).mT


@helper
def _reduce(a: ndarray, size: int, diagonal: ndarray, beside: ndarray, work: ndarray) -> None:
    """From the lower triangle. Row i keeps its reflector, scaled so that it is ``1 - v v^T``."""
    negligible = np.finfo(a.dtype).eps ** 2
    for i in range(size - 1, 0, -1):
        row, squared = i * size, full_like(a, 0)
        for j in range(i):
            squared = squared + load(a, row + j) * load(a, row + j)
        last, length = load(a, row + i - 1), sqrt(squared)
        signed = where(last < 0, length, 0 - length)
        scale = where(negligible < length, 1 / sqrt(squared - last * signed), 0)
        store(diagonal, i, load(a, row + i))
        store(beside, i - 1, where(negligible < length, signed, 0))
        store(a, row + i - 1, last - signed)
        for j in range(i):
            store(a, row + j, load(a, row + j) * scale)

        for j in range(i):
            own, total = load(a, row + j), full_like(a, 0)
            for column in range(j):
                entry = load(a, j * size + column)
                total = total + entry * load(a, row + column)
                store(work, column, load(work, column) + entry * own)
            store(work, j, total + load(a, j * size + j) * own)
        half = full_like(a, 0)
        for j in range(i):
            half = half + 0.5 * load(work, j) * load(a, row + j)
        for j in range(i):
            own = load(a, row + j)
            pull = load(work, j) - half * own
            store(work, j, pull)
            for column in range(j + 1):
                change = own * load(work, column) + pull * load(a, row + column)
                store(a, j * size + column, load(a, j * size + column) - change)
    store(diagonal, 0, load(a, 0))
    store(beside, size - 1, full_like(a, 0))


@helper
def _accumulate(a: ndarray, size: int) -> None:
    """Replace the reflectors by their product, with its columns as rows."""
    for i in range(size):
        row = i * size
        for j in range(i):
            along = full_like(a, 0)
            for column in range(i):
                along = along + load(a, j * size + column) * load(a, row + column)
            for column in range(i):
                place = j * size + column
                store(a, place, load(a, place) - along * load(a, row + column))
        for j in range(i):
            store(a, row + j, full_like(a, 0))
            store(a, j * size + i, full_like(a, 0))
        store(a, row + i, full_like(a, 1))


@helper
def _sweep(a: ndarray, size: int, diagonal: ndarray, beside: ndarray, low: int, end: Lanes) -> None:
    """One shifted QL step on the block from ``low`` to each lane's ``end``."""
    zero, one = full_like(a, 0), full_like(a, 1)
    first, coupling = load(diagonal, low), where(low < end, load(beside, low), 1)
    half = (load(diagonal, low + 1) - first) / (2 * coupling)
    root = sqrt(half * half + 1)
    shift = first - coupling / (half + where(half < 0, 0 - root, root))
    sine, cosine, moved, bulge = one, one, zero, zero
    for i in range(size - 2, low - 1, -1):
        active = i < end
        if not any_of(active):
            continue
        upper, link = load(diagonal, i + 1), load(beside, i)
        starting = end == i + 1
        bulge = where(starting, upper - shift, bulge)
        f, b = sine * link, cosine * link
        length = sqrt(f * f + bulge * bulge)
        turning = active & (np.finfo(a.dtype).eps ** 2 < length)
        store(beside, i + 1, where(active, where(starting, 0, length), load(beside, i + 1)))
        s, c = where(turning, f / length, 0), where(turning, bulge / length, 1)
        upper = upper - moved
        r = (load(diagonal, i) - upper) * s + 2 * c * b
        store(diagonal, i + 1, where(active, upper + s * r, load(diagonal, i + 1)))
        moved, bulge = where(active, s * r, 0), c * r - b
        sine, cosine = where(active, s, 1), c
        for column in range(i * size, (i + 1) * size):
            x, y = load(a, column), load(a, column + size)
            store(a, column, c * x - s * y)
            store(a, column + size, s * x + c * y)
    store(diagonal, low, first - moved)
    store(beside, low, where(low < end, bulge, 0))


@helper
def _block_end(size: int, beside: ndarray, low: int) -> Lanes:
    """Entries are at most 1, so a coupling below rounding splits the matrix."""
    end = full_like(beside, size - 1)
    for i in range(size - 2, low - 1, -1):
        end = where(absolute(load(beside, i)) <= np.finfo(beside.dtype).eps / 8, i, end)
    return end


@helper
def _normalise(a: ndarray, size: int) -> Lanes:
    """Scale the lower triangle to at most 1, and return the scale. What is not finite becomes 0."""
    largest = full_like(a, np.finfo(a.dtype).tiny)
    for i in range(size):
        for entry in range(i * size, i * size + i + 1):
            value = where(absolute(load(a, entry)) < np.inf, load(a, entry), 0)
            store(a, entry, value)
            largest = max(absolute(value), largest)
    for i in range(size):
        for entry in range(i * size, i * size + i + 1):
            store(a, entry, load(a, entry) / largest)
    return largest


@kernel
def eigh_in_lanes(a: ndarray, values: ndarray, vectors: ndarray) -> None:
    """Descending ``values``, and ``vectors`` one after another. It overwrites the flat matrix."""
    size = len(values)
    diagonal, beside = np.empty_like(values), np.empty_like(values)
    scale, found = _normalise(a, size), np.empty((2, WIDTH), a.dtype)
    _reduce(a, size, diagonal, beside, values)
    _accumulate(a, size)
    for low in range(size - 1):
        for _ in range(_MOST_SWEEPS):
            end = _block_end(size, beside, low)
            if not any_of(low < end):
                break
            _sweep(a, size, diagonal, beside, low, end)
    for i in range(size):
        own, rank = load(diagonal, i), full_like(a, 0)
        for j in range(size):
            ahead = own <= load(diagonal, j) if j < i else own < load(diagonal, j)
            rank = where(ahead, rank + 1, rank)
        store(found, 0, rank)
        store(found, 1, own * scale)
        for lane in range(WIDTH):
            place = int(found[0, lane])
            values[place, lane] = found[1, lane]
            for j in range(size):
                vectors[np.uint64(place * size + j), lane] = a[np.uint64(i * size + j), lane]


@kernel
def _decompose(source: ndarray, values: ndarray, vectors: ndarray, start: int, stop: int) -> None:
    size, entries = values.shape[1], source.shape[1]
    a, axes = np.empty((entries, WIDTH), source.dtype), np.empty((entries, WIDTH), source.dtype)
    spectrum = np.empty((size, WIDTH), source.dtype)
    for base in range(start, stop, WIDTH):
        for lane in range(WIDTH):
            for entry in range(entries):
                a[entry, lane] = source[min(base + lane, stop - 1), entry]
        eigh_in_lanes(a, spectrum, axes)
        for lane in range(min(WIDTH, stop - base)):
            for place in range(size):
                values[base + lane, place] = spectrum[place, lane]
            for entry in range(entries):
                vectors[base + lane, entry] = axes[entry, lane]
