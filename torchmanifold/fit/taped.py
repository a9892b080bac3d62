"""The patch formula on a tape: any size on a CPU, with nothing to compile for it."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torchmanifold._fuse import player
from torchmanifold._fuse.tape import LESS, SELECT, SQRT, Operand, Slots, Tape
from torchmanifold.fit.algebra import knockout, stepwise_whitener
from torchmanifold.fit.job import Job

_BAND = 8  # rows of a symmetric product at a time


def forward(job: Job, queries: Tensor, table: Tensor, index: Tensor) -> Tensor:
    """As ``dense.forward``."""
    recording = _record(job, index.shape[1], queries.dtype, backward=False)
    return player.run(recording, queries, queries.new_empty(0, len(queries)), table, index)[0].T


def backward(
    job: Job, queries: Tensor, table: Tensor, index: Tensor, gradients: Tensor
) -> tuple[Tensor, Tensor]:
    """As ``dense.backward``."""
    recording = _record(job, index.shape[1], queries.dtype, backward=True)
    own, pushed = player.run(recording, queries, gradients.T, table, index)
    assert pushed is not None
    return own.T, pushed


@functools.lru_cache(64)
def _record(job: Job, k: int, dtype: torch.dtype, *, backward: bool) -> player.Recording:
    xp, ambient, entries = _Taped(dtype), job.model.ambient, sum(job.widths) - 1
    inputs = xp.blank(1, ambient + entries * backward, differentiable=backward)
    near, pushing = xp.blank(k, 1 + job.columns), xp.blank(k, job.columns, differentiable=backward)
    neighbours = Slots(xp, np.stack([near.places[0, :, 1:], pushing.places[1]]))
    jet = job.formula(xp, job.model, inputs[..., :ambient], neighbours, near[..., :1])
    fields = [getattr(jet, field).reshape(2, 1, -1) for field in job.fields]
    if backward:
        xp.pull_back(xp.concat(fields, -1), inputs[..., ambient:])
        outputs, pushes = inputs.places[1, :, :ambient], pushing.places[1]
        xp.overwrite(outputs, jet.valid, outputs)
        xp.overwrite(pushes, jet.valid, pushes)
    else:
        outputs, pushes = xp.blank(1, 1 + entries).places[0], np.empty(0, int)
        xp.overwrite(outputs, jet.valid, xp.concat([jet.valid, *fields], -1).places[0])
    script, parts = xp.script(), (inputs.places[0], near.places[0], outputs, pushes)
    runs = [(part.flat[0] % script.slots if part.size else 0, part.size) for part in parts]
    return player.Recording(script, np.array(runs))


class _Taped(Tape):
    """The ``Algebra`` of one point, with a row for each neighbour."""

    whitener, best_column = stepwise_whitener, knockout

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.eps, self.tiny = torch.finfo(dtype).eps, torch.finfo(dtype).tiny

    def identity(self, size: int) -> Slots:
        return self.constant((0.0, 1.0))[:, 0, np.eye(size, dtype=int)]

    def take(self, x: Slots, indices: tuple[int, ...], axis: int) -> Slots:
        return Slots(self, x.places.take(indices, axis))

    def concat(self, parts: Sequence[Slots], axis: int) -> Slots:
        return Slots(self, np.concatenate([part.places for part in parts], axis))

    def sqrt(self, x: Slots) -> Slots:
        return self.each(SQRT, x)

    def less(self, a: Operand, b: Operand) -> Slots:
        return self.each(LESS, a, b)

    def where(self, mask: Slots, a: Operand, b: Operand) -> Slots:
        return self.each(SELECT, mask, a, b)

    def squared_norms(self, rows: Slots) -> Slots:
        return self.dot(rows, rows)

    def inner_products(self, rows: Slots) -> Slots:
        count = rows.shape[1]
        places = np.empty((2, count, count), int)
        for first in range(0, count, _BAND):
            band = slice(first, first + _BAND)
            places[:, band, first:] = (rows[:, band] @ rows[:, first:].mT).places
        return Slots(self, np.where(np.tri(count, dtype=bool), places.mT, places))

    def gram(self, a: Slots, b: Slots) -> Slots:
        return a.mT @ b

    def total(self, x: Slots) -> Slots:
        return x.sum(-2, keepdims=True)

    def largest(self, x: Slots) -> Slots:
        return self.best_column(x.mT, x.mT)

    def detach(self, x: Slots) -> Slots:
        return Slots(self, x.places * [[[1]], [[0]]])

    def variation(self, x: Slots) -> Slots:
        return Slots(self, x.places * [[[0]], [[1]]])
