"""Run a program with Triton, one point to a thread, all in registers.

The source is compiled as Gluon, Triton's dialect with explicit layouts. There is only one layout
here, and inferring it takes Triton minutes on this much straight-line code. The interpreter has no
Gluon, and runs the same source as plain Triton.
"""

import functools
import linecache
from collections.abc import Iterator
from typing import Any

import torch
import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gluon_language

from torchmanifold._fuse.program import Program, Recipe, name
from torchmanifold._fuse.symbols import Symbol, Value
from torchmanifold._kernels.launch import launch

_BLOCK = 128
_LAYOUT = ", layout=tl.BlockedLayout([1], [32], [4], [0])"
_EXPRESSIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "abs": "tl.abs({})",
    "sqrt": "tl.sqrt({})",
    "less": "{} < {}",
    "and": "{} & {}",
    "select": "tl.where({}, {}, {})",
    "present": "other >= 0",
    "sum": "{1} + {0}",
    "max": "tl.maximum({1}, {0})",
}


def run(
    recipe: Recipe, own: Tensor, extra: Tensor, table: Tensor, index: Tensor
) -> tuple[Tensor, Tensor | None]:
    """The same as ``on_numba.run``."""
    rows, k = index.shape
    if recipe.pushes and torch.are_deterministic_algorithms_enabled():
        # Atomic sums have no fixed order. Give every push a row of its own, and let torch sum them.
        sources = index.where(index >= 0, index[:, :1].clamp_min(0)).flatten()
        slots = torch.arange(rows * k, dtype=index.dtype, device=index.device).view(rows, k)
        results, apart = _run(recipe, own, extra, table[sources], slots.where(index >= 0, -1))
        return results, torch.zeros_like(table).index_add_(0, sources, apart)
    results, pushed = _run(recipe, own, extra, table, index)
    return results, pushed if recipe.pushes else None


def _run(
    recipe: Recipe, own: Tensor, extra: Tensor, table: Tensor, index: Tensor
) -> tuple[Tensor, Tensor]:
    rows, k = index.shape
    results = own.new_empty(recipe.results, rows)
    pushed = torch.zeros_like(table) if recipe.pushes else results
    inputs = [part.contiguous() for part in (own, extra if extra.numel() else own, table, index.T)]
    kernel = _kernel(recipe, own.shape[1], table.shape[1])
    launch(kernel, triton.cdiv(rows, _BLOCK), *inputs, results, pushed, rows, k, num_warps=4)
    return results, pushed


@functools.cache
def _kernel(recipe: Recipe, own_width: int, near_width: int) -> Any:
    jit, language, layout = gluon.jit, gluon_language, _LAYOUT
    if triton.knobs.runtime.interpret:
        jit, language, layout = triton.jit, triton.language, ""
    lines = [f"{line}\n" for line in _source(recipe.trace(), own_width, near_width, layout)]
    filename = f"<fused_{recipe.digest}>"
    # Triton reads a kernel's source, through linecache. Entries without a time are never evicted.
    linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
    scope: dict[str, Any] = {"tl": language, "__name__": __name__}
    exec(compile("".join(lines), filename, "exec"), scope)
    return jit(scope["fused"], do_not_specialize=["rows", "k"])


def _source(program: Program, own_width: int, near_width: int, layout: str) -> Iterator[str]:
    def operand(value: Value) -> str:
        if isinstance(value, Symbol):
            return name(value)
        return f"tl.full([{_BLOCK}], {name(value)}, own.dtype.element_ty{layout})"

    def statement(symbol: Symbol) -> str:
        column = symbol.args[0] if symbol.args else None
        if symbol.op == "near":
            expression = f"tl.load(table + source * {near_width} + {column})"
        elif symbol.op == "own" and isinstance(column, int):
            expression = f"tl.load(extra + {column - own_width} * stride + row)"
            if column < own_width:
                expression = f"tl.load(own + row * {own_width} + {column})"
        else:
            expression = _EXPRESSIONS[symbol.op].format(*map(operand, symbol.args), name(symbol))
        return f"{name(symbol)} = {expression}"

    yield "def fused(own, extra, table, index, results, pushed, rows, k):"
    yield "    stride = rows.to(tl.int64)"
    yield f"    lane = tl.program_id(0) * {_BLOCK} + tl.arange(0, {_BLOCK}{layout})"
    yield "    row = tl.minimum(lane, rows - 1).to(tl.int64)"
    yield "    first = tl.maximum(tl.load(index + row), 0)"
    for block in program.blocks:
        pushes = program.pushes if block is program.blocks[-1] else []
        yield from (f"    {statement(symbol)}" for symbol in block.straight)
        yield from (f"    {name(total)} = {operand(0.0)}" for total in block.reductions)
        if block.reductions or pushes:
            yield "    for slot in range(k):"
            yield "        other = tl.load(index + slot * stride + row)"
            yield "        source = tl.where(other >= 0, other, first).to(tl.int64)"
            yield from (f"        {statement(s)}" for s in block.loop + block.reductions)
        for column, push in enumerate(pushes):
            target = f"pushed + source * {near_width} + {column}"
            yield f"        tl.atomic_add({target}, {operand(push)}, lane < rows, sem='relaxed')"
    for column, result in enumerate(program.results):
        yield f"    tl.store(results + {column} * stride + row, {operand(result)}, lane < rows)"
