"""Where a text table starts and how it is written, judged from its first lines."""

import collections
import csv
import dataclasses
import re
from typing import TextIO

from uq_jax.errors import InputError
from uq_jax.predictions.column_names import is_id_name, is_label_name

MISSING = ("nan", "-nan", "na", "n/a", "#n/a", "null", "none", "<na>")
# A number such as 007, which would lose some of its digits as a float.
IDENTIFIER = re.compile(r"0\d+|\d{16,}")
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?|inf|infinity)", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?\d+")

Row = list[str]


@dataclasses.dataclass(frozen=True)
class TableLayout:
    """What pandas needs to be told of a text table.

    Attributes:
        separator: Between cells. " " is any run of blanks.
        decimal: A point or a comma.
        skip: The number of lines above the data.
        width: The number of columns.
        header: Their names, if it has any.
        identifiers: The columns, from 0, whose numbers must be kept as they are written.
    """

    separator: str
    decimal: str
    skip: int
    width: int
    header: Row | None
    identifiers: list[int]


def find_layout(file: TextIO, heading: str | None = None) -> TableLayout:
    """`heading` is the name of a column that the user asks for, which shows where the header is."""
    readings = {separator: _first_rows(file, separator) for separator in "\t;|, "}
    separator = _find_separator({key: list(rows.values()) for key, rows in readings.items()})
    if not (rows := list(readings[separator].values())):
        raise InputError("the file is empty. Save it again.")
    width = _usual_width(rows)
    start, header = _find_header(rows, width, heading)
    if start == len(rows):
        raise InputError("the table has a header but no rows. Save it again.")
    numbers = [cell for row in rows[start:] for cell in row if _NUMBER.fullmatch(cell)]
    decimal = "," if sum(("," in cell) - ("." in cell) for cell in numbers) > 0 else "."
    columns = zip(*(row for row in rows[start:] if len(row) == width), strict=True)
    identifiers = [
        place
        for place, (name, cells) in enumerate(zip(header or [None] * width, columns, strict=False))
        if any(IDENTIFIER.fullmatch(x) or ("." in x and is_id_name(name)) for x in cells)
    ]
    skip = list(readings[separator])[start]
    return TableLayout(separator, decimal, skip, width, header, identifiers)


def _first_rows(file: TextIO, separator: str) -> dict[int, Row]:
    """The rows that hold something, by the number of the line that each starts on."""
    file.seek(0)
    lines = (line.strip() if separator == " " else line for line in file)
    # np.savetxt marks its header with "# ".
    lines = (line.removeprefix("# ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, size, line = {}, 0, 0
    try:
        for cells in reader:
            if "".join(cells).strip(' \t\n,;|"'):
                rows[line] = [cell.strip() for cell in cells]
                size += sum(map(len, cells))
            line = reader.line_num
            if len(rows) >= 200 or (len(rows) >= 20 and size > 50_000):
                break
    except csv.Error:
        pass  # A cell is longer than csv allows. The rows above it show the layout.
    return rows


def _body(rows: list[Row]) -> list[Row]:
    """The later half of the rows, which no title or header reaches."""
    return rows[len(rows) // 2 :]


def _usual_width(rows: list[Row]) -> int:
    return collections.Counter(map(len, _body(rows))).most_common(1)[0][0]


def _find_separator(readings: dict[str, list[Row]]) -> str:
    """The one that gives most rows one width, and leaves the largest share of cells as numbers."""
    merits = {}
    for separator, rows in readings.items():
        body = _body(rows)
        if 2 * sum(len(row) > 1 for row in body) <= len(body):
            continue
        cells = [cell for row in body for cell in row]
        share = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) / len(cells)
        width = _usual_width(rows)
        is_regular = sum(len(row) == width for row in body) > 0.75 * len(body)
        # Blanks part "a.png 3" and "0.1 0.9", but not the names "sea lion" or "stage 2".
        starts = [row[0] for row in body if _is_word(row[0])]
        is_aligned = share > 0 and len(set(starts)) == len(starts)
        has_other_separator = any(is_regular for is_regular, *_ in merits.values())
        if separator != " " or (is_aligned and (share >= 0.5 or not has_other_separator)):
            # A comma may be a decimal one, where another separator also parts off numbers.
            merits[separator] = is_regular, share > 0 and separator in "\t;|", share
    return max(merits, key=merits.__getitem__, default="\t")


def _recurs(row: Row, body: list[Row]) -> bool:
    """Whether it has a word that its column has again, such as north, as no heading does."""
    grades = {"true", "false", "yes", "no"}
    columns = zip(*body, strict=True)
    return any(
        _is_word(cell) and (cell in cells or {cell.lower(), cells[0].lower()} <= grades)
        for cell, cells in zip(row, columns, strict=False)
    )


def _heads_text(row: Row, body: list[Row]) -> bool:
    """Whether it heads a table of text: by naming an id, or by lacking the digits that ids have."""

    def has_digit(cell: str) -> bool:
        return any(map(str.isdecimal, cell))

    if len(row) != len(body[0]) or not all(row[1:]) or _recurs(row, body):
        return False
    columns = zip(row, zip(*body, strict=True), strict=True)
    lacks_digits = any(not has_digit(top) and all(map(has_digit, rest)) for top, rest in columns)
    return len(row) > 1 and (lacks_digits or any(map(is_id_name, row)))


def _find_header(rows: list[Row], width: int, heading: str | None) -> tuple[int, Row | None]:
    """The index of the first row of data, and the header if there is one."""
    body = [row for row in _body(rows) if len(row) == width]
    numeric = [
        column
        for column in range(width)
        if 2 * sum(bool(_NUMBER.fullmatch(row[column])) for row in body) >= len(body)
    ]
    if not numeric or width == 1:
        for index, row in enumerate(rows[:10]):
            is_sure = index > 0 or width == 1
            is_named = any(is_label_name(cell, surely=is_sure) for cell in row)
            is_asked_for = heading and heading.casefold() in map(str.casefold, row)
            if is_named or is_asked_for or _heads_text(row, body):
                return index + 1, _as_header(row, body) or row
    if not numeric:
        return next(index for index, row in enumerate(rows) if len(row) == width), None

    start = next(index for index, row in enumerate(rows) if _holds_data(row, numeric, width))
    while start > 1 and _recurs(rows[start - 1], body):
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
