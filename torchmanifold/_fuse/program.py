"""Cut a trace into straight code and loops over the neighbours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchmanifold._fuse.symbols import REDUCTIONS, Graph, Symbol, Value, ancestry, apply


class Block(NamedTuple):
    """Straight code, then one pass over the neighbours that yields some reductions."""

    straight: list[Symbol]
    loop: list[Symbol]
    reductions: list[Symbol]


@dataclass(frozen=True, eq=False)
class Program:
    """A formula, ready to be written out as a kernel.

    Its inputs are ``own`` columns of the point's row, ``extra`` columns beside it, and ``near``
    columns of each neighbour's row. An absent neighbour repeats the first, with ``present`` false.
    The last block's loop computes ``pushes``, which are added to each neighbour's row of a table.
    """

    blocks: list[Block]
    results: list[Value]
    pushes: list[Value]


class Recipe(NamedTuple):
    """A program that is traced only if its kernel is not in the cache."""

    digest: str  # differs between any two programs
    results: int
    pushes: int
    trace: Callable[[], Program]


def schedule(results: Sequence[Value], pushes: Sequence[Value] = ()) -> Program:
    values = _without_markers([*results, *pushes])
    results, pushes = values[: len(results)], values[len(results) :]
    symbols = ancestry(values, lambda _: True)
    passes: dict[Symbol, int] = {}  # how many passes over the neighbours must come first
    for symbol in symbols:
        before = max((passes[parent] for parent in symbol.parents), default=0)
        passes[symbol] = before + (symbol.op in REDUCTIONS)

    blocks, last = [], max(passes.values(), default=0)
    for done in range(last + 1):
        ready = [s for s in symbols if passes[s] == done and s.op not in REDUCTIONS]
        reductions = [s for s in symbols if passes[s] == done + 1 and s.op in REDUCTIONS]
        needed = pushes if done == last else [reduction.args[0] for reduction in reductions]
        loop = ancestry(needed, lambda symbol: symbol.varies)  # recomputed, never stored
        blocks.append(Block([symbol for symbol in ready if not symbol.varies], loop, reductions))
    return Program(blocks, results, pushes)


def name(value: Value) -> str:
    return f"v{value.number}" if isinstance(value, Symbol) else repr(float(value))


def _without_markers(values: list[Value]) -> list[Value]:
    """Retrace without ``detach`` and ``variation``, which matter to derivatives alone."""
    graph = Graph()
    retraced: dict[Value, Value] = {}
    for symbol in ancestry(values, lambda symbol: symbol.op != "variation"):
        args = [retraced.get(arg, 0.0) if isinstance(arg, Symbol) else arg for arg in symbol.args]
        if not symbol.parents:
            retraced[symbol] = graph.symbol(symbol.op, *args)
        else:
            retraced[symbol] = args[0] if symbol.op == "detach" else apply(symbol.op, *args)
    return [retraced.get(value, 0.0) if isinstance(value, Symbol) else value for value in values]
