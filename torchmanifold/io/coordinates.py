"""Which of a file's columns are the coordinates."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchmanifold.io.table import Columns, FormatError, Table, is_numeric

Selection = Sequence[str | int] | str | None

_MATRIX_NAMES = ("points", "pos", "xyz", "vertices")
_ID = re.compile(r"(?i)(.*[_ .-])?(id|idx|index|label|class|target)")
_LISTED = 30


def tabulate(columns: Columns, wanted: Selection, **more: Any) -> Table:
    """Split named columns into the coordinates and the rest. ``more`` goes to the table."""
    if wanted is not None and len(columns) == 1 and _terms(wanted) != list(columns):
        (only,) = columns.values()
        if only.ndim == 2:
            columns = {str(i + 1): column for i, column in enumerate(only.T)}
    names = choose(columns, wanted)
    parts = [columns[name] for name in names]
    for name, part in zip(names, parts, strict=True):
        if not is_numeric(part) or part.ndim > 2:
            shape = f"{part.dtype} of shape {part.shape}" if part.ndim > 1 else "text"
            raise FormatError(f"{name} holds {shape}, and coordinates must be (N, D) real numbers")
    points = parts[0] if len(parts) == 1 and parts[0].ndim == 2 else np.column_stack(parts)
    attributes = {name: column for name, column in columns.items() if name not in names}
    return Table(points, tuple(names), attributes, **more)


def choose(columns: Columns, wanted: Selection) -> list[str]:
    if wanted is not None:
        names = [name for term in _terms(wanted) for name in _named(list(columns), term)]
        if not names or len(set(names)) < len(names):
            raise FormatError("--columns must name each coordinate once")
        return names
    if names := conventional(columns):
        return names
    matrices = [name for name, c in columns.items() if c.ndim > 1 and is_numeric(c)]
    if len(matrices) == 1:
        return matrices
    if matrices or not all(map(is_numeric, columns.values())) or _has_ids(columns):
        raise FormatError(f"it is not clear which are the coordinates. {_ask(list(columns))}")
    return list(columns)


def conventional(columns: Columns) -> list[str]:
    """A matrix with a usual name, or else x, y and z, in any case."""
    lower = {name.strip().lower(): name for name in reversed(columns)}
    for name in _MATRIX_NAMES:
        if name in lower and columns[lower[name]].ndim > 1:
            return [lower[name]]
    axes = [lower[axis] for axis in "xyz" if axis in lower]
    if "x" not in lower or "y" not in lower or any(columns[axis].ndim > 1 for axis in axes):
        return []
    return axes


def _has_ids(columns: Columns) -> bool:
    """Whether a column is named like a label, or counts the rows beside fractional numbers."""
    if any(_ID.fullmatch(name) for name in columns):
        return True
    counters = [c for c in columns.values() if c.dtype.kind in "iu" and len(c) > 4]
    fractional = any(c.dtype.kind == "f" for c in columns.values())
    return fractional and any((np.diff(c) == 1).all() for c in counters)


def _terms(wanted: Sequence[str | int] | str) -> list[str | int]:
    return [term.strip() for term in wanted.split(",")] if isinstance(wanted, str) else list(wanted)


def _named(names: list[str], term: str | int) -> list[str]:
    """An index from 0, a name, a number from 1 as text, or a range ``first:last`` of those."""
    if not isinstance(term, str):
        matches = names[term : term + 1 or None]
    elif term in names:
        matches = [term]
    else:
        matches = [name for name in names if name.strip().lower() == term.lower()]
        if not matches and term.isdigit():
            matches = names[int(term) - 1 : int(term)]
        if not matches and term.count(":") == 1:
            first, last = (names.index(_named(names, end)[0]) for end in term.split(":"))
            return names[first : last + 1]
    if len(matches) != 1:
        raise FormatError(f"it has no column {term!r}. {_ask(names)}")
    return matches


def _ask(names: list[str]) -> str:
    shown = names if len(names) <= _LISTED else [*names[: _LISTED - 2], "...", names[-1]]
    return f"Choose with --columns (columns= in Python) among: {', '.join(shown)}"
