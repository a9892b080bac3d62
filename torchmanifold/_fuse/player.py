"""Play a tape on the CPU, one point to a SIMD lane. One kernel serves every size."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from torchmanifold._fuse.groups import gather, run_groups, scatter
from torchmanifold._fuse.tape import DIVIDE, DOT, EIGH, LESS, PRODUCT, SQRT, TILE, Script
from torchmanifold._kernels.lanes import WIDTH, Lanes, full_like, load, sqrt, store, where
from torchmanifold._kernels.threads import helper, kernel
from torchmanifold._kernels.tridiagonal import eigh_in_lanes


class Recording(NamedTuple):
    """A script, with the runs of slots that ``groups`` fills and reads."""

    script: Script
    runs: ndarray  # the first slot and the length of the inputs, neighbours, outputs and pushes


def run(
    recording: Recording, own: Tensor, extra: Tensor, table: Tensor, index: Tensor
) -> tuple[Tensor, Tensor | None]:
    """The same as ``on_numba.run``."""
    script, runs = recording

    def launch(*arguments: object) -> None:
        # Vectors that straddle two cache lines would halve the speed.
        room = np.empty((script.slots + 1) * WIDTH, own.numpy().dtype)
        first = -room.ctypes.data % 64 // room.itemsize
        memory = room[first : first + script.slots * WIDTH].reshape(-1, WIDTH)
        memory[list(script.constants)] = np.array([*script.constants.values()])[:, None]
        _play(script.code, script.operands, memory, script.gradients, runs, *arguments)

    results, pushes = runs[2:, 1]
    return run_groups(launch, results, pushes, own, extra, table, index, torch.get_num_threads())


@kernel
def _play(
    code: ndarray,
    operands: ndarray,
    memory: ndarray,
    gradients: int,
    runs: ndarray,
    own: ndarray,
    extra: ndarray,
    table: ndarray,
    index: ndarray,
    results: ndarray,
    pushed: ndarray,
    start: int,
    stop: int,
) -> None:
    k, width = index.shape[1], table.shape[1]
    inputs, outputs = _rows(memory, runs[0]), _rows(memory, runs[2])
    near = _rows(memory, runs[1]).reshape(k, 1 + width, WIDTH)
    pushing = _rows(memory, runs[3]).reshape(k, runs[3, 1] // k, WIDTH)
    for base in range(start, stop, WIDTH):
        gather(own, extra, table, index, base, stop, inputs, near, own.shape[1], width)
        for slot in range(len(memory) - gradients, len(memory)):
            store(memory, slot, full_like(memory, 0))
        for line in range(len(code)):
            op, slots, count = code[line, 0], operands[code[line, 1] :], code[line, 2]
            if op == DOT:
                _dots(memory, slots, count, code[line, 3])
            elif op == PRODUCT:
                _product(memory, slots, count, code[line, 3], code[line, 4])
            elif op == EIGH:
                _eigh(memory, slots, count)
            else:
                _each(memory, slots, count, op)
        scatter(index, base, stop, outputs, pushing, results, pushed, pushing.shape[1])


@helper
def _rows(memory: ndarray, run: ndarray) -> ndarray:
    return memory[run[0] : run[0] + run[1]]


@helper
def _at(memory: ndarray, slots: ndarray, place: int) -> Lanes:
    return load(memory, slots[np.uint64(place)])


@helper
def _each(memory: ndarray, slots: ndarray, count: int, op: int) -> None:
    for row in range(0, 4 * count, 4):
        a, b = _at(memory, slots, row + 1), _at(memory, slots, row + 2)
        if op == DIVIDE:
            result = a / b
        elif op == SQRT:
            result = sqrt(a)
        elif op == LESS:
            result = where(a < b, full_like(a, 1), 0)
        else:
            result = where(0 < a, b, _at(memory, slots, row + 3))
        store(memory, slots[np.uint64(row)], result)


@helper
def _dots(memory: ndarray, slots: ndarray, count: int, depth: int) -> None:
    """A row of slots is a result, where its sum starts, the first factors and the second."""
    if depth == 1:
        for row in range(0, 4 * count, 4):
            term = _at(memory, slots, row + 2) * _at(memory, slots, row + 3)
            store(memory, slots[np.uint64(row)], _at(memory, slots, row + 1) + term)
        return
    for row in range(0, count * (2 + 2 * depth), 2 + 2 * depth):
        total = _at(memory, slots, row + 1)
        for place in range(row + 2, row + 2 + depth):
            total = total + _at(memory, slots, place) * _at(memory, slots, place + depth)
        store(memory, slots[np.uint64(row)], total)


@helper
def _product(memory: ndarray, slots: ndarray, rows: int, columns: int, depth: int) -> None:
    """The slots are tiles of the first factor, of the second, and of results with their starts."""
    zero, end = full_like(memory, 0), (rows + columns) * depth * TILE
    for row in range(rows):
        for column in range(rows, rows + columns):
            first = second = third = fourth = (zero, zero, zero, zero)
            for step in range(depth):
                a = _four(memory, slots, (row * depth + step) * TILE)
                b = _four(memory, slots, (column * depth + step) * TILE)
                first, second = _added(first, a[0], b), _added(second, a[1], b)
                third, fourth = _added(third, a[2], b), _added(fourth, a[3], b)
            for totals in (first, second, third, fourth):
                for total in totals:
                    store(memory, slots[np.uint64(end)], _at(memory, slots, end + 1) + total)
                    end += 2


@helper
def _four(memory: ndarray, slots: ndarray, place: int) -> tuple:
    a, b = _at(memory, slots, place), _at(memory, slots, place + 1)
    return a, b, _at(memory, slots, place + 2), _at(memory, slots, place + 3)


@helper
def _added(totals: tuple, a: Lanes, b: tuple) -> tuple:
    return totals[0] + a * b[0], totals[1] + a * b[1], totals[2] + a * b[2], totals[3] + a * b[3]


@helper
def _eigh(memory: ndarray, slots: ndarray, size: int) -> None:
    vectors = slots[0] + size
    matrix = vectors + size * size
    for entry in range(size * size):
        store(memory, matrix + entry, _at(memory, slots, 1 + entry))
    eigh_in_lanes(memory[matrix:], memory[slots[0] : vectors], memory[vectors:matrix])
