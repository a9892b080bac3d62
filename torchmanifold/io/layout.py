"""How a text table is laid out: its separator, its decimal mark, its header and its first row."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from torchmanifold.io.table import FormatError

_NUMBER = r"(?i)[+-]?((\d+({0}\d+|{1})?|{0}\d+)(e[+-]?\d+)?|nan|inf|infinity)"
_NUMBERS = {".": re.compile(_NUMBER.format(r"\.", r"\.")), ",": re.compile(_NUMBER.format(",", ""))}
_SEPARATORS = ("\t", ";", ",", "|", " ")
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "-nan", "NAN", "null", "NULL", "None")

Lines = list[tuple[int, str]]  # numbered from 1


class Layout(NamedTuple):
    separator: str  # a space stands for any run of white space
    decimal: str
    names: list[str]  # an empty one where a column has none
    numeric: list[bool]
    padded: list[bool]  # with zeros that a number would lose, as in 007
    start: int  # the number of the first line of data
    announced: int | None  # the rows that a line above them announces

    def split(self, line: str) -> list[str]:
        return _split(line, self.separator)

    def is_number(self, cell: str) -> bool:
        return cell in MISSING or _is_number(cell, self.decimal)


def find_layout(lines: Lines, comments: Lines) -> Layout:
    """From the first lines that are neither blank nor comments, and the comments among them."""
    body = [line for _, line in lines[len(lines) // 2 :]][-16:]
    options = [(separator, decimal) for decimal in ".," for separator in _SEPARATORS]
    separator, decimal = max(options, key=lambda option: _score(body, *option))
    if separator == " ":  # spaces also part the words and numbers inside a cell of text
        separator, decimal = next((o for o in options if _is_clean(body, *o)), (" ", decimal))
    rows = [_split(line, separator) for _, line in lines]
    width = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    typical = [row for row in rows[len(rows) // 2 :] if len(row) == width]
    numeric = [_is_numeric(cells, decimal) for cells in zip(*typical, strict=True)]
    if not any(numeric):
        raise FormatError("it has no column of numbers. Separate them by commas, tabs or spaces")

    def is_data(row: list[str]) -> bool:
        """A row with a slip in it is data too, and gets an error where a title would not."""
        numbers = sum(_is_number(cell, decimal) for cell in row)
        if len(row) == width and all(cell in MISSING for cell in row):
            return True
        return numbers >= min(2, sum(numeric)) and 2 * numbers >= min(len(row), sum(numeric))

    first = next((i for i, row in enumerate(rows) if is_data(row)), 0)
    if _counts_columns(rows[first], typical) and first + 1 < len(rows):
        first += 1
    above = [[cell for cell in row if cell] for row in rows[:first]]
    count = next((int(row[0]) for row in above if len(row) == 1 and row[0].isdigit()), None)
    remarks = [
        _split(line.lstrip(" \t#/%"), separator) for n, line in comments if n < lines[first][0]
    ]
    names = _header(rows[:first], remarks, width, lines[first][0])
    padded = [
        any(re.fullmatch(r"0\d+", cell) for cell in cells) for cells in zip(*typical, strict=True)
    ]
    return Layout(separator, decimal, names, numeric, padded, lines[first][0], count)


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        if '"' not in line:
            return line.split()
        line = line.strip().replace("\t", " ")
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _is_number(cell: str, decimal: str) -> bool:
    return _NUMBERS[decimal].fullmatch(cell) is not None


def _is_numeric(cells: tuple[str, ...], decimal: str) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return not present or 2 * sum(_is_number(cell, decimal) for cell in present) > len(present)


def _score(lines: list[str], separator: str, decimal: str) -> tuple[float, float]:
    """How much of the text reads as numbers. Among equals, fewer cells are better."""
    try:
        cells = [cell for line in lines for cell in _split(line, separator)]
    except csv.Error:  # a cell too long to be one
        return 0, 0
    numbers = [cell for cell in cells if _is_number(cell, decimal)]
    return sum(len(cell) + 1 for cell in numbers), -len(cells)


def _is_clean(lines: list[str], separator: str, decimal: str) -> bool:
    """Whether every line has two numbers, and no cell that is several."""
    rows = [_split(line, separator) for line in lines if separator != " " and separator in line]
    words = (cell.split() for row in rows for cell in row if " " in cell or "\t" in cell)
    several = any(all(_is_number(w, ".") or _is_number(w, ",") for w in each) for each in words)
    numbers = [sum(_is_number(cell, decimal) for cell in row) for row in rows]
    return len(rows) == len(lines) and min(numbers) >= 2 and not several


def _counts_columns(row: list[str], typical: list[list[str]]) -> bool:
    """pandas names columns 0, 1, 2, ..., which is no point if the others are fractions."""
    cells = row[1:] if row[:1] == [""] else row
    whole = [str(i) for i in range(len(cells))]
    unlike = all(not other[-1].lstrip("-").isdigit() for other in typical)
    return cells == whole and len(cells) > 1 and unlike


def _header(titles: list[list[str]], remarks: list[list[str]], width: int, start: int) -> list[str]:
    """The line that names x and y, or else the last full line above the data."""
    for row in [*titles, *remarks]:
        if {"x", "y"} <= {cell.lower() for cell in row}:
            if len(row) in (width, width - 1) and (len(row) == width or row in titles):
                return row + [""] * (width - len(row))
            if all(len(cell) <= 1 for cell in row):
                raise FormatError(
                    f"its header has {len(row)} names, and line {start} {width} values"
                )
    full = [row for row in titles if len(row) == width and sum(map(bool, row)) >= width - 1]
    return full[-1] if full else [""] * width
