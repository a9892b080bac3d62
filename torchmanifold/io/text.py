"""Tables of text, through pandas: XYZ, PTS, CSV, TSV and TXT."""

import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import numpy as np
import pandas as pd

from torchmanifold.io.coordinates import Selection, choose, conventional, tabulate
from torchmanifold.io.layout import MISSING, Layout, find_layout
from torchmanifold.io.table import Columns, FormatError, Table, is_numeric

_SAMPLE = 200  # lines that decide the layout
_COMMENT = r"[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|//|%)[^\n]*"
_IGNORED = re.compile(rf"\n(?:[ \t,;|]+|{_COMMENT})(?=\n)")
_TOTAL = re.compile(r'(?i)\n[ \t,;"]*(?:grand )?(?:totals?|sum)\b[^\n]*\n*$')
_RECORD = re.compile(r'\n((?:(?<=[\n,;|\t])"(?:[^"]|""){0,9999}"|[^\n][^\n"]*)*)')
_COUNT = re.compile(r"\n[ \t]*(\d+)[ \t]*(?=\n)")
_PTS_NAMES = {
    4: ["intensity"],
    6: ["red", "green", "blue"],
    7: ["intensity", "red", "green", "blue"],
}


def read(path: Path, wanted: Selection) -> Table:
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise FormatError("it is not text. Save it as UTF-8")
    text = "\n" + str(decoded).replace("\r\n", "\n").replace("\r", "\n").replace("−", "-") + "\n"  # noqa: RUF001
    del decoded
    head = list(itertools.islice(_lines(text), _SAMPLE))
    comments = [line for line in head if re.fullmatch(_COMMENT, line[1])]
    text, suffix, counts = _IGNORED.sub("\n", text), path.suffix.lower(), []
    if total := _TOTAL.search(text, max(0, len(text) - 10_000)):  # a spreadsheet's last row
        text = text[: total.start() + 1]
    if suffix == ".pts":  # each scan begins with its number of points
        counts, text = [int(count) for count in _COUNT.findall(text)], _COUNT.sub("\n", text)
    lines = list(itertools.islice(_lines(text), _SAMPLE))
    if not lines:
        raise FormatError("it has no rows")
    layout = find_layout(lines, comments)
    columns, places = _parse(text, layout)

    count, rows = sum(counts) if counts else layout.announced, len(next(iter(columns.values())))
    if count not in (None, rows):
        raise FormatError(f"it announces {count:,} points and has {rows:,}. It may be cut short")
    if suffix in (".xyz", ".pts") and wanted is None and not conventional(columns):
        wanted = list(columns)[:3]
    if wanted is None and not layout.names[0] and all(layout.names[1:]) and len(columns) > 1:
        wanted = choose(dict(list(columns.items())[1:]), None)  # pandas' and R's row labels
    _check_cells(text, layout, columns, places, wanted)
    table = tabulate(columns, wanted)
    if (
        suffix == ".pts"
        and not any(layout.names)
        and len(columns) in _PTS_NAMES
        and len(table.names) == 3
    ):
        named = zip(_PTS_NAMES[len(columns)], table.attributes.values(), strict=True)
        table = replace(table, attributes=dict(named))
    return replace(table, points=table.points.astype(np.float64, copy=False))


def write(file: BinaryIO, suffix: str, table: Table, fields: Columns) -> None:
    columns = [*zip(table.axes, table.points.T, strict=True), *table.flat(fields).items()]
    frame = pd.DataFrame({place: _cells(column) for place, (_, column) in enumerate(columns)})
    names = _cells(np.array([name for name, _ in columns], object))
    frame.to_csv(file, header=list(names), index=False, na_rep="nan", lineterminator="\n")


def _cells(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind not in "OU":
        return column.astype(np.uint8) if column.dtype == bool else column
    # A spreadsheet would run text that begins like a formula.
    formula = r"^(?=[=@\t\r]|[+-](?![\d.,]+([eE][+-]?\d+)?$).)"
    return pd.Series(column, dtype=str).str.replace(re.compile(formula), "'", regex=True).to_numpy()


def _lines(text: str, start: int = 1) -> Iterator[tuple[int, str]]:
    """Those that are not blank. ``text`` begins with a line break of its own."""
    number = 1
    for match in _RECORD.finditer(text):  # a quoted cell may span lines
        if number >= start and match[1].strip():
            yield number, match[1]
        number += match[0].count("\n")


def _parse(text: str, layout: Layout) -> tuple[Columns, dict[str, int]]:
    """The columns, and the place of each in a line."""
    places = range(len(layout.names))
    numbers = [i for i in places if layout.numeric[i] and not layout.padded[i]]
    body = re.compile(rf"(?:\n[^\n]*){{{layout.start - 1}}}").match(text)
    assert body is not None
    try:
        frame = pd.read_csv(
            io.BytesIO(text[body.end() :].encode()),
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=layout.decimal,
            header=None,
            dtype={i: str for i in places if i not in numbers},
            na_values=dict.fromkeys(numbers, MISSING),
            keep_default_na=False,
            skipinitialspace=True,
            float_precision="round_trip",
            low_memory=False,
        )
    except pd.errors.ParserError:
        _check_widths(text, layout)
        raise
    last = frame[frame.columns[-1]]
    if frame.shape[1] != len(places) or last.isna().any() or last.eq("").any():
        _check_widths(text, layout)  # pandas pads a short row without a word
    columns, found = {}, {}
    for place, name in enumerate(layout.names):
        if name or frame[place].notna().any():  # a separator may end each line
            name = name or str(place + 1)
            name += f"_{place + 1}" if name in columns else ""
            columns[name], found[name] = frame[place].to_numpy(), place
    return columns, found


def _check_widths(text: str, layout: Layout) -> None:
    width = len(layout.names)
    for number, line in _lines(text, layout.start):
        if (found := len(layout.split(line))) != width:
            raise FormatError(f"line {number} has {found} values, and the others {width}")


def _check_cells(
    text: str, layout: Layout, columns: Columns, places: dict[str, int], wanted: Selection
) -> None:
    """Name the cell that spoils a column of coordinates."""
    spoilt = [
        name for name, c in columns.items() if layout.numeric[places[name]] and not is_numeric(c)
    ]
    if not spoilt:
        return
    stand_ins = columns | {name: np.zeros(len(columns[name])) for name in spoilt}
    for name in set(spoilt) & set(choose(stand_ins, wanted)):
        for number, line in _lines(text, layout.start):
            cell = layout.split(line)[places[name]]
            if not layout.is_number(cell):
                raise FormatError(f"line {number} has {cell[:40]!r} in column {name}, not a number")
        columns[name] = pd.to_numeric(pd.Series(columns[name]).str.replace(",", ".")).to_numpy()
