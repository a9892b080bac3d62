"""Scalars that record the arithmetic done with them."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Value: TypeAlias = "Symbol | float"

REDUCTIONS = ("sum", "max")  # over the neighbours
_COMMUTATIVE = ("add", "mul", "and")
_FOLDS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "sqrt": math.sqrt,
}


class Symbol:
    """One number for each point or, if it ``varies``, for each of a point's neighbours."""

    __slots__ = ("args", "graph", "number", "op", "parents", "varies")

    def __init__(self, graph: "Graph", op: str, args: tuple[Value, ...]) -> None:
        self.graph, self.op, self.args, self.number = graph, op, args, len(graph.symbols)
        self.parents = tuple(arg for arg in args if isinstance(arg, Symbol))
        self.varies: bool = op in ("near", "present") or (
            op not in REDUCTIONS and any(arg.varies for arg in self.parents)
        )

    def __add__(self, other: Value) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Value) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: Value) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Value) -> Value:
        return apply("mul", self, other)

    def __truediv__(self, other: Value) -> Value:
        return apply("div", self, other)

    def __rtruediv__(self, other: Value) -> Value:
        return apply("div", other, self)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __and__(self, other: Value) -> Value:
        return apply("and", self, other)

    __radd__, __rmul__ = __add__, __mul__


class Graph:
    """The symbols of one trace, in an order they can be computed in. Equal ones are shared."""

    def __init__(self) -> None:
        self.symbols: dict[tuple[str, tuple[Value, ...]], Symbol] = {}

    def symbol(self, op: str, *args: Value) -> Symbol:
        if op in _COMMUTATIVE and getattr(args[0], "number", -1) > getattr(args[1], "number", -1):
            args = args[::-1]
        symbol = self.symbols.get((op, args))
        if symbol is None:
            symbol = self.symbols[op, args] = Symbol(self, op, args)
        return symbol


def apply(op: str, *args: Value) -> Value:
    """Record an operation, unless its result is already known."""
    symbols = [arg for arg in args if isinstance(arg, Symbol)]
    first, last = args[0], args[-1]
    if not symbols:
        if op in _FOLDS:
            return _FOLDS[op](*args)
        assert op in ("variation", "detach") or first == 0, f"cannot fold {op}{args}"
        return first if op == "detach" else 0.0
    if (op == "mul" and 0 in args) or (op == "div" and first == 0):
        return 0.0
    if (op in ("add", "sub") and last == 0) or (op in ("mul", "div") and last == 1):
        return first
    if (op == "add" and first == 0) or (op == "mul" and first == 1):
        return last
    if op == "select" and args[1] == last:
        return last
    return symbols[0].graph.symbol(op, *args)


def ancestry(values: Iterable[Value], follow: Callable[[Symbol], bool]) -> list[Symbol]:
    """The symbols that ``values`` are computed from, in order, as far as ``follow`` allows."""
    found: set[Symbol] = set()
    pending = [value for value in values if isinstance(value, Symbol)]
    while pending:
        symbol = pending.pop()
        if symbol not in found and follow(symbol):
            found.add(symbol)
            pending += symbol.parents
    return sorted(found, key=lambda symbol: symbol.number)


def gradients(seeds: Iterable[tuple[Value, Value]], inputs: Iterable[Symbol]) -> list[Value]:
    """Reverse-mode derivatives, from pairs of an output and the gradient that it receives."""
    direct: dict[Value, Value] = {}
    from_neighbours: dict[Value, Value] = {}
    for output, seed in seeds:
        direct[output] = direct.get(output, 0.0) + seed
    for symbol in reversed(ancestry(direct, lambda symbol: symbol.op not in ("detach", "less"))):
        gradient = direct.get(symbol, 0.0) + apply("sum", from_neighbours.get(symbol, 0.0))
        direct[symbol] = gradient
        for arg, share in zip(symbol.args, _pull_back(symbol, gradient), strict=False):
            if isinstance(arg, Symbol):
                totals = from_neighbours if symbol.varies and not arg.varies else direct
                totals[arg] = totals.get(arg, 0.0) + share
    return [direct.get(symbol, 0.0) for symbol in inputs]


def _pull_back(symbol: Symbol, gradient: Value) -> tuple[Value, ...]:
    match symbol.op, symbol.args:
        case "add" | "sum" | "variation", _:
            return gradient, gradient
        case "sub", _:
            return gradient, -gradient
        case "neg", _:
            return (-gradient,)
        case "mul", (a, b):
            return gradient * b, gradient * a
        case "div", (_, b):
            return gradient / b, -(gradient / b) * symbol
        case "abs", (a,):
            return (apply("select", apply("less", a, 0.0), -gradient, gradient),)
        case "sqrt", _:
            return (0.5 * gradient / symbol,)
        case "select", (mask, _, _):
            return 0.0, apply("select", mask, gradient, 0.0), apply("select", mask, 0.0, gradient)
    assert gradient == 0 or not symbol.parents, f"{symbol.op} has no derivative: detach its input"
    return ()
