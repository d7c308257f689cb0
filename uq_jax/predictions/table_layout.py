"""Where a text table starts and how it is written, judged from its first lines."""

import collections
import csv
import dataclasses
import re
from collections.abc import Iterable

from uq_jax.errors import InputError
from uq_jax.predictions.column_names import is_label_name

MISSING = ("nan", "-nan", "na", "n/a", "#n/a", "null", "none", "<na>")
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?|inf|infinity)", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?\d+")

Row = list[str]


@dataclasses.dataclass(frozen=True)
class Layout:
    """`separator` " " is any run of blanks, and `skip` counts the lines above the data."""

    separator: str
    decimal: str
    skip: int
    width: int
    header: Row | None


def find_layout(file: Iterable[str]) -> Layout:
    lines = _first_lines(file)
    if not lines:
        raise InputError("the file is empty. Save it again.")
    separator = _find_separator(list(lines.values()))
    rows = [_split(line, separator) for line in lines.values()]
    width = collections.Counter(map(len, _body(rows))).most_common(1)[0][0]
    start, header = _find_header(rows, width)
    if start == len(rows):
        raise InputError("the table has a header but no rows. Save it again.")
    numbers = [cell for row in rows[start:] for cell in row if _NUMBER.fullmatch(cell)]
    decimal = "," if sum(("," in cell) - ("." in cell) for cell in numbers) > 0 else "."
    return Layout(separator, decimal, list(lines)[start], width, header)


def _first_lines(file: Iterable[str]) -> dict[int, str]:
    """Lines that hold something, by number."""
    lines, size = {}, 0
    for number, line in enumerate(file):
        if line.strip(' \t\r\n,;|"'):
            lines[number] = line.rstrip("\r\n")
            size += len(line)
        if len(lines) >= 200 or (len(lines) >= 20 and size > 50_000):
            break
    return lines


def _body(rows: list) -> list:
    """The later half of the rows, which no title or header reaches."""
    return rows[len(rows) // 2 :]


def _split(line: str, separator: str) -> Row:
    line = line.removeprefix("# ")  # As np.savetxt marks its header.
    if separator == " ":
        line = line.strip()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _find_separator(lines: list[str]) -> str:
    """The one that splits most lines and leaves the largest share of cells as numbers."""
    shares = {}
    for separator in "\t;|, ":
        rows = [_split(line, separator) for line in _body(lines)]
        if 2 * sum(len(row) > 1 for row in rows) <= len(rows):
            continue
        cells = [cell for row in rows for cell in row]
        share = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) / len(cells)
        # Blanks part "a.png 3" and "0.1 0.9", but not the names "sea lion" or "stage 2".
        starts = [row[0] for row in rows if row and _is_word(row[0])]
        if separator != " " or (share > 0 and len(set(starts)) == len(starts)):
            shares[separator] = share
    return max(shares, key=shares.__getitem__, default="\t")


def _has_a_grade(row: Row, below: Row) -> bool:
    """Whether both rows say true or false in one column, as no heading does."""
    grades = {"true", "false", "yes", "no"}
    return any({a.lower(), b.lower()} <= grades for a, b in zip(row, below, strict=False))


def _find_header(rows: list[Row], width: int) -> tuple[int, Row | None]:
    """The index of the first row of data, and the header if there is one."""
    body = [row for row in _body(rows) if len(row) == width]
    numeric = [
        column
        for column in range(width)
        if 2 * sum(bool(_NUMBER.fullmatch(row[column])) for row in body) >= len(body)
    ]
    if not numeric or width == 1:
        for index, row in enumerate(rows[:10]):
            if any(is_label_name(cell, surely=index > 0 or width == 1) for cell in row):
                return index + 1, row
    if not numeric:
        return 0, None

    start = next(index for index, row in enumerate(rows) if _holds_data(row, numeric, width))
    while start > 1 and _has_a_grade(rows[start - 1], rows[start]):
        start -= 1  # Its one number is missing, or spoilt.
    first = rows[start]
    above = _as_header(rows[start - 1], body) if start else None
    if any(len(row) == width > 2 and all(row[1:]) for row in rows[: max(start - 1, 0)]):
        raise InputError("it has two rows of headings. Keep the one that names the columns.")
    if not any(map(_is_fraction, first)) and len(first) == width:
        # pandas numbers its columns by default, so a header can look much like data.
        has_words = any(_is_word(first[column]) for column in numeric)
        if _as_header(first, body) and not above and (has_words or (not first[0] and body[0][0])):
            return start + 1, first
        if not above and _numbers_the_columns(first, rows[start + 1 :]):
            return start + 1, first
    return start, above


def _holds_data(row: Row, numeric: list[int], width: int) -> bool:
    if len(row) != width:
        return 2 * sum(map(_is_fraction, row)) > len(row) or not any(map(_is_word, row))
    cells = [row[column] for column in numeric if row[column]]
    values = sum(not _is_word(cell) for cell in cells)
    return any(_is_fraction(cell) for cell in cells) or (values > 0 and 2 * values >= len(cells))


def _as_header(row: Row, body: list[Row]) -> Row | None:
    """The row as one name for each column, or None if it is only a title."""
    width = len(body[0])
    if len(row) == width - 1:
        # Either each row ends in a separator, or, as R does, the row names have no heading.
        row = ["", *row] if any(cells[-1] for cells in body) else [*row, ""]
    if len(row) != width:
        return None
    used = [column for column in range(width) if any(cells[column] for cells in body)]
    named = [column for column in used[1:] if row[column]]
    return row if 2 * len(named) > len(used[1:]) or len(used) < 2 else None


def _numbers_the_columns(first: Row, rest: list[Row]) -> bool:
    """Whether a first row such as 0,1,2 is a header."""
    rest = [row for row in rest if len(row) == len(first)]
    counting = [str(column) for column in range(len(first))]
    if first == counting and len(first) > 2:
        return True
    scores = [c for c in range(len(first)) if any(_is_fraction(row[c]) for row in rest)]
    names = [first[column] for column in scores]
    if not names or not all(map(_INTEGER.fullmatch, names)):
        return False
    if names != sorted(set(names), key=int) or (len(names) == 1 and first != counting):
        return False
    if not any(all(_INTEGER.fullmatch(row[column]) for column in scores) for row in rest):
        return True
    if first == counting:
        raise InputError(
            f"its first row, {','.join(first)}, could be a header or a prediction. Give the "
            "columns a header of words, such as p0,p1."
        )
    return False


def _is_word(cell: str) -> bool:
    return bool(cell) and not _NUMBER.fullmatch(cell) and cell.lower() not in MISSING


def _is_fraction(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and not _INTEGER.fullmatch(cell)
