"""Record a formula as instructions on whole matrices, for sizes that are too large to unroll.

Every number lives in a slot of one memory, and a matrix is an array of slots. Slicing, transposing
and joining only rearrange slots, so they need neither instructions nor derivatives.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

DOT, PRODUCT, DIVIDE, SQRT, LESS, SELECT, EIGH = range(7)
TILE = 4  # rows and columns of a product that are summed in registers

_ZERO, _WASTE = 0, 1  # slots. A gradient at _ZERO is one that nobody wants.


class Script(NamedTuple):
    """A finished tape."""

    code: ndarray  # a row for each instruction: its operation, first operand and three sizes
    operands: ndarray  # slots
    constants: dict[int, float]
    slots: int
    gradients: int  # the last slots, which must start at 0


class Slots:
    """A matrix: ``places[0]`` has the slots of its values, and ``places[1]`` of their gradients."""

    def __init__(self, tape: "Tape", places: ndarray) -> None:
        self.tape, self.places, self.shape = tape, places, places.shape

    def __getitem__(self, key: Any) -> "Slots":
        return Slots(self.tape, self.places[key])

    @property
    def mT(self) -> "Slots":
        return Slots(self.tape, self.places.mT)

    def reshape(self, *shape: Any) -> "Slots":
        return Slots(self.tape, self.places.reshape(*shape))

    def sum(self, axis: int, keepdims: bool) -> "Slots":
        return self.tape.dot(self, 1.0) if axis == -1 else self.tape.dot(self.mT, 1.0).mT

    def __add__(self, other: "Operand") -> "Slots":
        return self.tape.multiply_add(self, 1.0, other)

    def __sub__(self, other: "Operand") -> "Slots":
        return self.tape.multiply_add(other, -1.0, self)

    def __rsub__(self, other: float) -> "Slots":
        return self.tape.multiply_add(self, -1.0, other)

    def __mul__(self, other: "Operand") -> "Slots":
        return self.tape.multiply_add(self, other, 0.0)

    def __truediv__(self, other: "Operand") -> "Slots":
        return self.tape.each(DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> "Slots":
        return self.tape.each(DIVIDE, other, self)

    def __matmul__(self, other: "Slots") -> "Slots":
        return self.tape.product(self, other)

    def __neg__(self) -> "Slots":
        return self * -1.0

    def __abs__(self) -> "Slots":
        return self.tape.each(SELECT, self.tape.each(LESS, self, 0.0), -self, self)

    __radd__, __rmul__, __and__ = __add__, __mul__, __mul__


Operand = Slots | float


class Tape:
    def __init__(self) -> None:
        self._values, self._gradients = 2, 0  # slots taken; gradients count down from the end
        self._constants = {0.0: _ZERO}
        self._code: list[tuple[int, ...]] = []
        self._operands: list[ndarray] = []
        self._taken = 0
        self._steps: list[tuple[int, ndarray, Sequence[ndarray]]] = []

    def blank(self, *shape: int, differentiable: bool = False) -> Slots:
        """Consecutive slots."""
        values = self._fresh(*shape)
        self._gradients += values.size * differentiable
        gradients = (values - (self._values - values.size) - self._gradients) * differentiable
        return Slots(self, np.stack([values, gradients]))

    def constant(self, row: Sequence[float]) -> Slots:
        return Slots(self, np.array([[list(map(self._slot_of, row))], [[_ZERO] * len(row)]]))

    def each(self, op: int, *operands: Operand) -> Slots:
        parts = self._broadcast(*operands)
        result = self._record(op, parts[0].shape[1:], parts)
        self._emit_each(op, result.places[0], *(part[0] for part in parts))
        return result

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> Slots:
        left, right, start = self._broadcast(a, b, c)
        return self._dot(left[..., None], right[..., None], start)

    def dot(self, a: Operand, b: Operand) -> Slots:
        """A column with the inner product of each pair of rows."""
        left, right = (part[:, :, None] for part in self._broadcast(a, b))
        return self._dot(left, right, np.zeros(left.shape[:3], int))

    def product(self, a: Slots, b: Slots) -> Slots:
        result = self._record(PRODUCT, (a.shape[1], b.shape[2]), (a.places, b.places))
        self._emit_product(result.places[0], 0 * result.places[0], a.places[0], b.places[0])
        return result

    def eigh(self, matrix: Slots) -> tuple[Slots, Slots]:
        size = matrix.shape[1]
        found = self.blank(1 + 2 * size, size)  # values, vectors, and room to work
        self._emit(EIGH, (size,), found.places[0, 0, :1], matrix.places[0])
        return found[:, :1], found[:, 1 : 1 + size].mT

    def overwrite(self, slots: ndarray, mask: Slots, sources: ndarray) -> None:
        """Copy the values at ``sources`` where a 1 x 1 mask holds, and 0 elsewhere."""
        self._emit_each(SELECT, slots, mask.places[0].item(), sources, _ZERO)

    def pull_back(self, outputs: Slots, seeds: Slots) -> None:
        """Add the instructions that fill in every gradient, from those of a row of outputs."""
        self._reached = np.zeros(self._gradients + 1, bool)
        self._gain(outputs.places[1], seeds.places[0], self._slot_of(1.0))
        for op, (values, gradients), parts in reversed(self._steps):
            live = self._reached[gradients]
            if op == PRODUCT and live.any():
                (a, to_a), (b, to_b) = parts
                self._gain_product(to_a, gradients, b.T)
                self._gain_product(to_b, a.T, gradients)
            elif live.any():
                self._pull_back(op, values[live], gradients[live], [x[:, live] for x in parts])

    def script(self) -> Script:
        slots = self._values + self._gradients
        operands = (np.concatenate(self._operands) % slots).astype(np.uint32)
        constants = {slot: value for value, slot in self._constants.items()}
        return Script(np.array(self._code), operands, constants, slots, self._gradients)

    def _pull_back(self, op: int, value: ndarray, gradient: ndarray, parts: list[ndarray]) -> None:
        one = self._slot_of(1.0)
        if op == DOT:
            (a, to_a), (b, to_b), (_, to_start) = parts
            self._gain(to_a, gradient[:, None], b)
            self._gain(to_b, gradient[:, None], a)
            self._gain(to_start, gradient, one)
        elif op == DIVIDE:
            (_, to_a), (b, to_b) = parts
            share = self._computed(DIVIDE, gradient, b)
            self._gain(to_a, share, one)
            self._gain(to_b, share, self._computed(DIVIDE, value, self._slot_of(-1.0)))
        elif op == SQRT:
            self._gain(parts[0][1], self._computed(DIVIDE, gradient, value), self._slot_of(0.5))
        else:
            (mask, _), (_, to_yes), (_, to_no) = parts
            self._gain(to_yes, self._computed(SELECT, mask, gradient, _ZERO), one)
            self._gain(to_no, self._computed(SELECT, mask, _ZERO, gradient), one)

    def _gain(self, targets: ndarray, a: Any, b: Any) -> None:
        """``targets += a * b``. Terms that share a target are summed in a register."""
        wanted = np.flatnonzero(targets)
        order = wanted[targets.flat[wanted].argsort(stable=True)]
        targets, a, b = (x.flat[order] for x in np.broadcast_arrays(targets, a, b))
        if len(targets):
            depth = np.gcd.reduce(np.flatnonzero(np.diff(targets, append=_ZERO)) + 1)
            sums = targets[::depth]
            self._emit_dot(sums, sums, a.reshape(-1, depth), b.reshape(-1, depth))
            self._reached[sums] = True

    def _gain_product(self, targets: ndarray, a: ndarray, b: ndarray) -> None:
        if targets.any():
            self._emit_product(np.where(targets, targets, _WASTE), targets, a, b)
            self._reached[targets[targets < 0]] = True

    def _dot(self, left: ndarray, right: ndarray, start: ndarray) -> Slots:
        result = self._record(DOT, start.shape[1:], (left, right, start))
        self._emit_dot(result.places[0], start[0], left[0], right[0])
        return result

    def _record(self, op: int, shape: tuple[int, ...], parts: Sequence[ndarray]) -> Slots:
        differentiable = op != LESS and any(part[1].any() for part in parts)
        result = self.blank(*shape, differentiable=differentiable)
        self._steps.append((op, result.places, parts))
        return result

    def _broadcast(self, *operands: Operand) -> Sequence[ndarray]:
        matrices = (x if isinstance(x, Slots) else self.constant([x]) for x in operands)
        return np.broadcast_arrays(*(matrix.places for matrix in matrices))

    def _fresh(self, *shape: int) -> ndarray:
        slots = self._values + np.arange(np.prod(shape)).reshape(shape)
        self._values += slots.size
        return slots

    def _slot_of(self, value: float) -> int:
        if value not in self._constants:
            self._constants[value] = self._fresh(1).item()
        return self._constants[value]

    def _computed(self, op: int, first: ndarray, *others: Any) -> ndarray:
        self._emit_each(op, result := self._fresh(*first.shape), first, *others)
        return result

    def _emit_each(self, op: int, results: ndarray, *parts: Any) -> None:
        rows = np.broadcast_arrays(results, *parts, *[_ZERO] * (3 - len(parts)))
        self._emit(op, (results.size,), np.stack(rows, -1))

    def _emit_dot(self, results: ndarray, starts: ndarray, a: ndarray, b: ndarray) -> None:
        rows = np.concatenate([results[..., None], starts[..., None], a, b], -1)
        self._emit(DOT, (results.size, a.shape[-1]), rows)

    def _emit_product(self, results: ndarray, starts: ndarray, a: ndarray, b: ndarray) -> None:
        if 1 in results.shape:
            return self._emit_dot(results, starts, *np.broadcast_arrays(a[:, None], b.T))
        if a.size < b.size:  # the first factor is read once, so it should be the larger
            results, starts, a, b = results.T, starts.T, b.T, a.T
        ends = np.stack([_in_tiles(_in_tiles(x, _WASTE), _WASTE, 1) for x in (results, starts)], -1)
        sizes = *ends.shape[:2], len(b)
        return self._emit(PRODUCT, sizes, _in_tiles(a, _ZERO), _in_tiles(b.T, _ZERO), ends)

    def _emit(self, op: int, sizes: tuple[int, ...], *operands: ndarray) -> None:
        self._code.append((op, self._taken, *sizes, 0, 0)[:5])
        self._operands += [part.ravel() for part in operands]
        self._taken += sum(part.size for part in operands)


def _in_tiles(slots: ndarray, filler: int, axis: int = 0) -> ndarray:
    """Cut an axis into runs of ``TILE``, which become the last axis."""
    count, before, after = slots.shape[axis], slots.shape[:axis], slots.shape[axis + 1 :]
    padding = np.full((*before, -count % TILE, *after), filler)
    runs = np.concatenate([slots, padding], axis).reshape(*before, -1, TILE, *after)
    return np.moveaxis(runs, axis + 1, -1)
