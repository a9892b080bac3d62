"""Run a program on the CPU, one point to a SIMD lane."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray
from torch import Tensor

from torchmanifold._fuse.groups import gather, run_groups, scatter
from torchmanifold._fuse.program import Program, Recipe
from torchmanifold._fuse.symbols import Symbol, Value
from torchmanifold._kernels.lanes import WIDTH, call_llvm, row_address
from torchmanifold._kernels.threads import kernel

_FUSED = ("contract",)

# Numba's cache is keyed by a kernel's closure, which can hold a recipe's digest but no more.
_recipes: dict[str, Recipe] = {}


def run(
    recipe: Recipe, own: Tensor, extra: Tensor, table: Tensor, index: Tensor
) -> tuple[Tensor, Tensor | None]:
    """The ``(results, m)`` results, and the pushes summed into the shape of the table.

    ``own`` is ``(m, columns)``, ``extra`` is ``(columns, m)`` and ``index`` is ``(m, k)``.
    """
    launch = _kernel(recipe, own.shape[1], table.shape[1])
    return run_groups(launch, recipe.results, recipe.pushes, own, extra, table, index)


@functools.cache
def _kernel(recipe: Recipe, own_width: int, near_width: int) -> Any:
    digest, pushes = recipe.digest, recipe.pushes
    _recipes[digest] = recipe

    def launch(
        own: ndarray,
        extra: ndarray,
        table: ndarray,
        index: ndarray,
        results: ndarray,
        pushed: ndarray,
        start: int,
        stop: int,
    ) -> None:
        k = index.shape[1]
        inputs = np.empty((own_width + len(extra), WIDTH), own.dtype)
        near = np.empty((k, 1 + near_width, WIDTH), own.dtype)
        outputs = np.empty((len(results), WIDTH), own.dtype)
        pushing = np.empty((k, pushes, WIDTH), own.dtype)
        for base in range(start, stop, WIDTH):
            gather(own, extra, table, index, base, stop, inputs, near, own_width, near_width)
            _evaluate(digest, near_width, inputs, near, outputs, pushing, k)
            scatter(index, base, stop, outputs, pushing, results, pushed, pushes)

    launch.__qualname__ = f"fused_{digest}"  # a cache file of its own, so that processes don't race
    return kernel(launch)


@intrinsic(prefer_literal=True)
def _evaluate(
    _: Any, digest: Any, width: Any, inputs: Any, near: Any, outputs: Any, pushing: Any, k: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        buffers = zip(signature.args[2:6], values[2:6], strict=True)
        own, gathered, results, pushes = (
            row_address(context, builder, *buffer, cgutils.intp_t(0)) for buffer in buffers
        )
        writer = _Writer(builder, width.literal_value, own, gathered)
        writer.write(_recipes[digest.literal_value].trace(), results, pushes, values[6])

    return types.void(digest, width, inputs, near, outputs, pushing, k), emit


class _Writer:
    """Emits a program as LLVM vector instructions, far faster than Numba could type its source."""

    def __init__(self, builder: Any, near_width: int, inputs: Any, near: Any) -> None:
        self.builder, self.near_width, self.inputs, self.near = builder, near_width, inputs, near
        self.vector = inputs.type.pointee
        self.values: dict[Symbol, Any] = {}
        self.slot = cgutils.intp_t(0)

    def write(self, program: Program, outputs: Any, pushing: Any, k: Any) -> None:
        builder = self.builder
        for block in program.blocks:
            self.compute(block.straight)
            totals = [cgutils.alloca_once(builder, self.vector) for _ in block.reductions]
            for total in totals:
                builder.store(self.get(0.0), total)
            with cgutils.for_range(builder, k) as loop:
                self.slot = loop.index
                self.compute(block.loop)
                for reduction, total in zip(block.reductions, totals, strict=True):
                    so_far, term = builder.load(total), self.get(reduction.args[0])
                    if reduction.op == "sum":
                        builder.store(builder.fadd(so_far, term, flags=_FUSED), total)
                    else:
                        larger = builder.fcmp_ordered("<", so_far, term)
                        builder.store(builder.select(larger, term, so_far), total)
                if block is program.blocks[-1]:
                    for column, push in enumerate(program.pushes):
                        address = self.address(pushing, column, len(program.pushes))
                        builder.store(self.get(push), address, align=4)
            self.values.update(zip(block.reductions, map(builder.load, totals), strict=True))
        for column, result in enumerate(program.results):
            builder.store(self.get(result), self.address(outputs, column), align=4)

    def address(self, start: Any, column: Any, per_slot: int = 0) -> Any:
        offset = self.builder.mul(self.slot, cgutils.intp_t(per_slot))
        return self.builder.gep(start, [self.builder.add(offset, cgutils.intp_t(int(column)))])

    def get(self, value: Value) -> Any:
        if isinstance(value, Symbol):
            return self.values[value]
        return ir.Constant(self.vector, [float(value)] * WIDTH)

    def compute(self, symbols: list[Symbol]) -> None:
        for symbol in symbols:
            self.values[symbol] = self.instruction(symbol)

    def instruction(self, symbol: Symbol) -> Any:
        builder, args = self.builder, [self.get(arg) for arg in symbol.args]
        match symbol.op:
            case "own":
                return builder.load(self.address(self.inputs, symbol.args[0]), align=4)
            case "near":
                address = self.address(self.near, 1 + symbol.args[0], 1 + self.near_width)
                return builder.load(address, align=4)
            case "present":
                flag = builder.load(self.address(self.near, 0, 1 + self.near_width), align=4)
                return builder.fcmp_ordered(">", flag, self.get(0.0))
            case "sqrt":
                return call_llvm(builder, "sqrt", *args)
            case "abs":
                return call_llvm(builder, "fabs", *args)
            case "less":
                return builder.fcmp_ordered("<", *args)
            case "and":
                return builder.and_(*args)
            case "select":
                return builder.select(*args)
        return getattr(builder, f"f{symbol.op}")(*args, flags=_FUSED)
