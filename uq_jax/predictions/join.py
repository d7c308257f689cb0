"""Matches the rows of two inputs by the id that they share, which is found from its values."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions.column_names import is_by_product_name, is_id_name, is_nameless, plain
from uq_jax.predictions.tables import InputColumn

# Gives each row's class, true or predicted.
Classes = Callable[[], np.ndarray]


class _Link(NamedTuple):
    """A column of the inputs so far and one of a new input, with their cells spelled alike."""

    ours: InputColumn
    theirs: InputColumn
    our_ids: list[Any]
    their_ids: list[Any]
    overlap: float

    @property
    def share_a_name(self) -> bool:
        return not is_nameless(self.ours.name) and plain(self.ours.name) == plain(self.theirs.name)

    @property
    def counters(self) -> int:
        return self.ours.counts_rows + self.theirs.counts_rows

    @property
    def is_one_to_one(self) -> bool:
        is_unique = self.ours.is_unique and self.theirs.is_unique
        return is_unique and self.overlap == 1 and len(self.our_ids) == len(self.their_ids)

    @property
    def is_in_doubt(self) -> bool:
        """Whether it numbers the rows without being named as an id, as an index or a rank does."""
        is_named = self.share_a_name and is_id_name(self.ours.name)
        return _is_range(self.ours) and not is_named

    @property
    def is_an_id(self) -> bool:
        """Whether the two are one id, so that a row on one side alone is a mistake."""
        if self.share_a_name and is_id_name(self.ours.name):
            return True
        is_as_long = len(self.our_ids) == len(self.their_ids)
        for column in (self.ours, self.theirs):
            # A DataFrame's index has gaps where rows were dropped, and a new one has none.
            if column.counts_rows and is_nameless(column.name) and is_as_long:
                return self.is_one_to_one
        shares = [column.distinct / len(column.cells) for column in (self.ours, self.theirs)]
        if max(shares) < 0.9 or min(shares) < 0.5:
            return False
        is_telling = self.share_a_name or self.ours.is_text or self.theirs.is_text
        return self.overlap >= (0.5 if is_telling else 0.9)


@dataclasses.dataclass
class RowOrder:
    """The examples in the order of the first input, to which every other input is matched.

    Attributes:
        first: What messages call the first input.
        count: The number of rows.
        classes: The first input's predicted classes, if it has any.
        keys: Every column so far that may be an id or part of one, in that order of rows.
        joined: Those of them that were used to match rows.
        reordered: The inputs that came in another order.
        by_position: The inputs that have no id.
    """

    first: str
    count: int
    classes: Classes | None
    keys: list[InputColumn]
    joined: list[InputColumn] = dataclasses.field(default_factory=list)
    reordered: list[str] = dataclasses.field(default_factory=list)
    by_position: list[str] = dataclasses.field(default_factory=list)

    def match(
        self,
        name: str,
        keys: Sequence[InputColumn],
        classes: Classes | None = None,
        *,
        may_have_more: bool = False,
    ) -> tuple[np.ndarray | None, str]:
        """For each of these rows, its place in an input with the columns `keys`.

        Args:
            name: What messages call that input.
            keys: Its columns that may be ids.
            classes: Its classes, which decide whether a shuffled row counter is an id.
            may_have_more: Whether it may also describe examples that were not predicted.

        Returns:
            The places, or None if its rows are in this order, and a phrase that says how.
        """
        pairs = itertools.product(filter(_may_be_id, self.keys), filter(_may_be_id, keys))
        link = max(
            (x for x in itertools.starmap(_link, pairs) if x.is_an_id), key=_merit, default=None
        )
        if link is None or link.counters == 2 or not link.ours.is_unique:
            link = _joint_link(self.keys, keys) or link
        order = None
        if link is None:
            self.by_position.append(name)
        elif _are_mere_counters(link):
            link = None
        else:
            order = self._order(link, may_have_more)
            if order is not None and link.is_in_doubt and not self._is_id(link, order, classes):
                link, order = None, None
        # A later input may share an id with this one alone.
        own = [key for key in keys if not key.counts_rows or (link and key is link.theirs)]
        own = own if order is None else [key.take(order) for key in own]
        self.keys += [key for key in own if len(key.cells) == self.count]
        if order is not None:
            self.reordered.append(name)
        if link is None:
            return None, "rows matched by position"
        self.joined += [link.ours, link.theirs]
        if link.ours not in self.keys:
            self.keys.append(link.ours)
        return order, f"rows matched by {link.theirs}"

    def copy(self) -> "RowOrder":
        """To match one more input to, and leave these as they are."""
        return RowOrder(self.first, self.count, None, [*self.keys], reordered=[*self.reordered])

    def check_positions(self, others: Sequence[str] = ()) -> None:
        """Refuses an input without ids, if it is unclear whose order of rows it follows."""
        if self.reordered and (without_ids := [*self.by_position, *others]):
            raise InputError(
                f"{without_ids[0]} has no ids, and {self.first} and {self.reordered[0]} have "
                "their rows in different orders, so it is unclear which order it follows. Give it "
                "the ids too, or save all in one order."
            )

    @property
    def id(self) -> InputColumn | None:
        """The column that names the rows. The choice does not depend on their order."""
        unique = [
            key
            for key in self.keys
            if key.is_unique and (key in self.joined or (key.is_discrete and not _is_prose(key)))
        ]

        def merit(key: InputColumn) -> tuple[bool, ...]:
            is_named = not is_nameless(key.name)
            return (
                not _is_range(key),
                is_named and is_id_name(key.name),
                is_named,
                not key.counts_rows,
            )

        return max(unique, key=merit, default=None)

    def _order(self, link: _Link, may_have_more: bool) -> np.ndarray | None:
        if link.our_ids == link.their_ids:
            return None
        places = {value: place for place, value in enumerate(link.their_ids)}
        ours, problems = collections.Counter(link.our_ids), []
        for subject, counts in ((self.first, ours), ("it", collections.Counter(link.their_ids))):
            repeated = [value for value, count in counts.items() if count > 1]
            if repeated and not (may_have_more and counts is ours):
                problems.append(f"{subject} repeats {_listed(repeated)}")
        if missing := [value for value in ours if value not in places]:
            problems.append(f"it lacks {_listed(missing)}")
        if not may_have_more and (extra := [value for value in places if value not in ours]):
            problems.append(f"{self.first} lacks {_listed(extra)}")
        if problems:
            raise InputError(
                f"its rows cannot be matched to those of {self.first} by {link.theirs}: "
                f"{', and '.join(problems)}. Save every example once in each."
            )
        return np.array([places[value] for value in link.our_ids])

    def _is_id(self, link: _Link, order: np.ndarray, classes: Classes | None) -> bool:
        """Both sides number their rows, in different orders.

        The numbers may be ids, or the index that a shuffled DataFrame has kept beside a new one.
        """
        if self.classes and classes and len(theirs := classes()) == self.count:
            ours = self.classes()
            by_id, by_position = ours == theirs[order], ours == theirs
            lead = by_id.sum() - by_position.sum()
            if abs(lead) > 2 * np.sqrt((by_id != by_position).sum()):
                return bool(lead > 0)
        if not link.counters or not (is_nameless(link.ours.name) or is_nameless(link.theirs.name)):
            return True
        raise InputError(
            f"it and {self.first} number their rows in different orders, and it is unclear whether "
            "those numbers are ids. Name them id on both sides if they are, or else drop them."
        )


def canonical_order(ids: InputColumn) -> np.ndarray:
    """The rows sorted by id. Shorter text comes first, so that img_2 precedes img_10."""
    if ids.cells.dtype.kind != "O":
        return np.argsort(ids.cells, kind="stable")
    cells = ids.cells.tolist()
    return np.array(sorted(range(len(cells)), key=lambda row: (len(cells[row]), cells[row])))


def refuse_repeats(ids: InputColumn, cure: str) -> None:
    counts = collections.Counter(ids.cells.tolist())
    if repeated := [value for value, count in counts.items() if count > 1]:
        raise InputError(f"{ids} repeats {_listed(repeated)}. {cure}")


def _may_be_id(column: InputColumn) -> bool:
    return is_id_name(column.name) or 2 * column.distinct > len(column.cells)


def _joint_link(ours: Sequence[InputColumn], theirs: Sequence[InputColumn]) -> _Link | None:
    """The columns that both sides have, such as patient and slice, as one id.

    There is one only if they show that the rows are in different orders.
    """
    by_name = {plain(column.name): column for column in ours if not is_nameless(column.name)}
    pairs = [
        (own, column)
        for column in theirs
        if (own := by_name.get(plain(column.name))) and not is_by_product_name(column.name)
        if column.is_discrete and not (own.counts_rows and column.counts_rows)
        if collections.Counter(_as_text(own)) == collections.Counter(_as_text(column))
    ]
    if not any(a.distinct > 2 and _as_text(a) != _as_text(b) for a, b in pairs):
        return None

    def joint(columns: Sequence[InputColumn]) -> InputColumn:
        cells = np.array(
            ["/".join(row) for row in zip(*map(_as_text, columns), strict=True)], object
        )
        name = "/".join(str(column.name) for column in columns)
        return InputColumn(name, 0, cells, np.full(len(cells), np.nan))

    return _link(*map(joint, zip(*pairs, strict=True)))


def _merit(link: _Link) -> tuple[float, ...]:
    """Two row counters always agree, so they are the last resort."""
    is_identity = link.counters == 2
    is_complete = link.is_one_to_one or (link.our_ids == link.their_ids and link.ours.is_unique)
    return (
        not is_identity,
        is_complete,
        link.share_a_name and is_id_name(link.ours.name),
        link.share_a_name,
        link.ours.is_text,
        -link.counters,
        link.ours.distinct,
        link.overlap,
    )


def _are_mere_counters(link: _Link) -> bool:
    """Two counters are an id only under one name, and not if one starts at 0 and the other at 1."""
    is_offset = len(link.our_ids) == len(link.their_ids) and link.our_ids != link.their_ids
    return link.counters == 2 and (is_offset or not link.share_a_name)


def _link(ours: InputColumn, theirs: InputColumn) -> _Link:
    def compared(our_ids: list[Any], their_ids: list[Any]) -> _Link:
        first, second = set(our_ids), set(their_ids)
        overlap = len(first & second) / min(len(first), len(second))
        return _Link(ours, theirs, our_ids, their_ids, overlap)

    are_numbers = [column.cells.dtype.kind != "O" for column in (ours, theirs)]
    if all(are_numbers):
        return compared(ours.cells.tolist(), theirs.cells.tolist())
    exact = compared(_as_text(ours), _as_text(theirs))
    if exact.overlap >= 0.5 or _is_prose(ours) or _is_prose(theirs):
        return exact
    # The number in a name is its id only beside a column that is named as one.
    digits_only = any(are_numbers) and exact.share_a_name
    loose = compared(*([_stem(x, digits_only) for x in _as_text(c)] for c in (ours, theirs)))
    keeps_apart = len(set(loose.our_ids)) == ours.distinct
    return loose if keeps_apart and loose.overlap > exact.overlap else exact


def _as_text(column: InputColumn) -> list[str]:
    return [str(cell).removesuffix(".0") for cell in column.cells.tolist()]


def _stem(text: str, digits_only: bool) -> str:
    """A file's name without its folder and its extension, as images/007.JPG is 7."""
    stem = re.sub(r"^.*[/\\]|\.[a-z]\w{1,3}$", "", text.casefold())
    return (re.sub(r"\D", "", stem) if digits_only else stem).lstrip("0")


def _is_range(column: InputColumn) -> bool:
    """Whether it has the numbers of the rows, in any order."""
    return column.numbers.min() in (0, 1) and np.ptp(column.numbers) == len(column.cells) - 1


def _is_prose(column: InputColumn) -> bool:
    return column.is_text and bool(np.median([len(x.split()) for x in column.cells[:100]]) > 2)


def _listed(ids: list[Any]) -> str:
    texts = [repr(int(x) if isinstance(x, float) and x.is_integer() else x)[:60] for x in ids[:3]]
    more = f" and {len(ids) - 3:,} more" if len(ids) > 3 else ""
    return f"the id {texts[0]}" if len(ids) == 1 else f"the ids {', '.join(texts)}{more}"
