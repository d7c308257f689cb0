"""Which columns of a table hold a model's scores.

The labels name the classes if they can, and probabilities must sum to 1. Only then do the columns'
names decide. A column wrongly taken for a class gives plausible scores, so a doubt is a refusal.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.distributions import are_distributions
from uq_jax.predictions import column_names as names
from uq_jax.predictions.fit import ENOUGH_ROWS
from uq_jax.predictions.source import Source
from uq_jax.predictions.tables import InputColumn, select_columns

_NAME_THEM = "Name the classes' columns, as in PATH:cat,dog or PATH:logit_* or PATH:2,3,4."


class ScoreColumns(NamedTuple):
    """A table's scores.

    Attributes:
        values: `[N, C]`, or `[N, 1]` for a binary model.
        class_names: The heading or the name of each class.
        columns: Those that they were read from.
        how: Whose score a single one is.
    """

    values: np.ndarray
    class_names: tuple[str, ...] | None
    columns: list[InputColumn]
    how: str = ""

    @property
    def is_guess(self) -> bool:
        """Whether nothing in their headings says that they belong together."""
        return len(self.columns) > 1 and _suffixes(self.columns) is None


def find_scores(
    columns: list[InputColumn], key: str | None, source: Source, known: Sequence[InputColumn]
) -> ScoreColumns:
    """`key` names the columns, if the user did. `known` has the columns that the labels came in."""
    if key:
        chosen = select_columns(columns, key)
    else:
        _refuse_split_decimals(columns)
        labels = label_columns(columns)
        numeric = [c for c in columns if not (c.is_text or c in labels or _is_named_id(c))]
        if columns[0].name is None:
            chosen = _classes_without_header(numeric, source)
        elif prediction_column(columns) and len(fractions(numeric)) == 1:
            chosen = fractions(numeric)
        else:
            chosen = _named_classes(numeric, source, [*known, *columns], _shared(numeric, known))
    if not chosen:
        raise InputError(f"none of its columns holds scores. {_NAME_THEM}")
    for column in chosen:
        refuse_words(column)
    if len(chosen) == 1:
        rest = [column for column in columns if column not in chosen]
        return _of_two_classes(chosen[0], rest, known, source)
    chosen, class_names = _in_order(chosen)
    return ScoreColumns(_stacked(chosen, 0 if source.probs else -np.inf), class_names, chosen)


def label_columns(columns: Sequence[InputColumn]) -> list[InputColumn]:
    """Those that are named like labels."""
    named = [column for column in columns if names.is_label_name(column.name)]
    sure = [column for column in named if names.is_label_name(column.name, surely=True)]
    others = [column for column in named if column.is_discrete and column not in sure]
    if len(sure) == 1 and not sure[0].is_discrete and others:
        return others  # As in "target,y", where the first is a class.
    return sure + others


def prediction_column(columns: Sequence[InputColumn]) -> InputColumn | None:
    found = (each for each in columns if names.is_prediction_name(each.name) and each.is_discrete)
    return next(found, None)


def fractions(columns: Sequence[InputColumn]) -> list[InputColumn]:
    return [column for column in columns if not column.is_discrete]


def spellings(column: InputColumn) -> np.ndarray:
    """Its classes as text, so that 1, 1.0 and True are one, and so are Yes and yes."""
    cells = column.cells.tolist()
    texts = {
        cell: str(cell).lower() if np.isnan(number) else f"{number:.15g}"
        for cell, number in dict(zip(cells, column.numbers.tolist(), strict=True)).items()
    }
    texts = {cell: {"true": "1", "false": "0"}.get(text, text) for cell, text in texts.items()}
    return np.array([texts[cell] for cell in cells], object)


def classes_of(*columns: InputColumn) -> list[str]:
    return sorted({text for column in columns for text in spellings(column)})


def refuse_words(column: InputColumn) -> None:
    if column.cells.dtype.kind == "O" and np.isnan(column.numbers).any():
        row = int(np.isnan(column.numbers).argmax())
        raise InputError(
            f"{column} has {column.cells[row]!r} in row {row} (counting from 0), which is not a "
            "number. Correct or remove that row."
        )


def _is_named_id(column: InputColumn) -> bool:
    is_index = column.name == "" and column.position == 1
    is_like_one = is_index or column.is_discrete or column.cells.dtype == "O"
    return names.is_id_name(column.name) and is_like_one


def _shared(numeric: list[InputColumn], known: Sequence[InputColumn]) -> list[InputColumn]:
    """A single column of fractions that the labels' table has too is an id, and no score."""
    theirs = [np.sort(column.numbers) for column in fractions(known)]
    own = fractions(numeric)
    found = [c for c in own if any(np.array_equal(np.sort(c.numbers), x) for x in theirs)]
    return found if len(found) == len(theirs) == 1 < len(own) else []


def _named_classes(
    numeric: list[InputColumn], source: Source, others: list[InputColumn], shared: list[InputColumn]
) -> list[InputColumn]:
    numeric = [column for column in numeric if column not in shared]
    if sets := _sets_named_by_labels(numeric, others):
        named, unnamed = sets[_choose([named + unnamed for named, unnamed in sets], source)]
        chosen = _settle(named, unnamed, source, are_named_by_labels=True)
    elif series := _series(numeric):
        chosen = series[_choose(series, source)]
        # A series from 1 may follow a class with a name of its own, such as "background".
        if "1" in (suffixes := _suffixes(chosen) or []) and "0" not in suffixes:
            rest = [c for c in fractions(numeric) if c not in chosen]
            rest = [column for column in rest if not names.is_by_product_name(column.name)]
            if rest and not source.probs:
                raise InputError(f"it is unclear whether {rest[0]} is a class. {_NAME_THEM}")
            chosen = _settle(chosen, rest, source)
    else:
        chosen = _settle([], numeric, source)
        _refuse_other_scales(chosen, source)
    return sorted(chosen, key=lambda column: column.position)


def _sets_named_by_labels(
    numeric: list[InputColumn], others: list[InputColumn]
) -> list[tuple[list[InputColumn], list[InputColumn]]]:
    """For each series of columns, those that a column of text names, and the rest of it."""
    texts = [c for c in others if c.is_text and 1 < c.distinct <= len(numeric)]
    headings = [str(column.name) for column in numeric]
    for text in sorted(texts, key=lambda column: -column.distinct):
        labels = sorted(set(text.cells) - {""})
        sets = [
            (
                [numeric[place] for name, place in series.items() if name in labels],
                [numeric[place] for name, place in series.items() if name not in labels],
            )
            for series in names.series_of(labels, headings)
        ]
        if sets:
            return sets
    return []


def _series(numeric: list[InputColumn]) -> list[list[InputColumn]]:
    """Such as logit_0, logit_1 or p_cat, p_dog."""
    found = collections.defaultdict(list)
    for column in numeric:
        parts = names.split_prefix(str(column.name))
        if parts and not names.is_by_product_name(column.name):
            found[parts[0]].append(column)
    return [series for series in found.values() if len(series) > 1]


def _choose(sets: list[list[InputColumn]], source: Source) -> int:
    """The one set that holds what the user said. A set of whole numbers is one-hot labels."""
    fitting = [place for place, columns in enumerate(sets) if fractions(columns)] or [0]
    if len(fitting) > 1:
        fitting = [p for p in fitting if _sum_to_one(sets[p]) == source.probs] or fitting
    if len(fitting) > 1:
        first, second = (sets[place][0] for place in fitting[:2])
        raise InputError(f"{first} and {second} each start a set of scores. {_NAME_THEM}")
    return fitting[0]


def _settle(
    sure: list[InputColumn],
    unsure: list[InputColumn],
    source: Source,
    are_named_by_labels: bool = False,
) -> list[InputColumn]:
    """`sure` are classes. Adds those of `unsure` that are classes too."""
    if are_named_by_labels:
        unsure = [column for column in unsure if not np.isnan(column.numbers).all()]
    extras = [column for column in unsure if names.is_by_product_name(column.name)]
    whole = [c for c in unsure if c.is_discrete and c not in extras and fractions(sure + unsure)]
    likely = [column for column in unsure if column not in extras + whole]
    if source.probs and not _is_multi_label(source):
        possible = [c for c in unsure if not ((c.numbers < 0) | (c.numbers > 1.01)).any()]
        zeros = [column for column in whole if not column.numbers.any()]
        first = [column for column in possible if column in likely + zeros]
        all_but_one = (x for cs in (first, possible) for x in _without_each(cs[:50], cs))
        for option in itertools.chain([first, possible], all_but_one, [[]]):
            if _sum_to_one(sure + option):
                return sure + option
        if not sure and len(single := [c for c in likely if c in possible]) == 1:
            return single if likely == single or not _are_near_probabilities(likely) else likely
    if are_named_by_labels:
        return sure + likely
    if not sure + likely and len(fractions(extras)) == 1:
        (only,) = fractions(extras)
        if names.is_prediction_name(only.name):
            return [only]
    # A logit may be constant: 0 for the reference class of a regression, or -1e9 if it is masked.
    doubtful = fractions(extras) + [
        column
        for column in whole
        if len(column.cells) < ENOUGH_ROWS or (column.distinct == 1 and column.numbers[0] <= 0)
    ]
    if doubtful:
        raise InputError(f"it is unclear whether {doubtful[0]} is a class. {_NAME_THEM}")
    return sure + likely


def _without_each(
    left_out: list[InputColumn], columns: list[InputColumn]
) -> list[list[InputColumn]]:
    return [[column for column in columns if column is not one] for one in left_out]


def _are_near_probabilities(columns: list[InputColumn]) -> bool:
    """Whether most cells of each lie from 0 to 1, so that the others are mistakes."""
    return all(np.mean((c.numbers >= 0) & (c.numbers <= 1)) > 0.5 for c in columns)


def _refuse_other_scales(columns: list[InputColumn], source: Source) -> None:
    """The logits of a softmax vary alike, and a column such as an age or a latency does not."""
    if source.probs or source.trusted or _is_multi_label(source) or len(columns) < 2:
        return
    rows = _stacked(columns, -np.inf)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) < ENOUGH_ROWS or _sum_to_one(columns):
        return
    if np.allclose(np.logaddexp.reduce(rows, axis=1), 0, atol=0.05):  # Log-probabilities.
        return
    spreads = rows.std(axis=0)
    if spreads.min() > 0 and spreads.max() > 6 * spreads.min():
        odd = columns[np.abs(np.log(spreads) - np.log(spreads).mean() + 1e-6).argmax()]
        raise InputError(f"{odd} is on another scale than the other scores. {_NAME_THEM}")


def _classes_without_header(columns: list[InputColumn], source: Source) -> list[InputColumn]:
    """Ids and labels are told from scores by being whole numbers."""
    if len(columns) < 2 or (source.probs and _sum_to_one(columns)):
        return columns
    first = columns[0]
    # A logit that is always 0 is the reference class of a logistic regression.
    whole = [c for c in columns if c.is_discrete and c.numbers.any() and fractions(columns)]
    is_long = len(first.cells) > len(columns)  # Then labels must repeat.
    ids = [first] if is_long and (first.counts_rows or first in whole) and first.is_unique else []
    whole = [column for column in whole if column not in ids]
    classes = [column for column in columns if column not in ids + whole]
    if not whole:
        return classes
    label = whole[0]
    is_inside = classes[0].position < label.position < classes[-1].position
    in_range = label.numbers.min() >= 0 and label.numbers.max() <= max(len(classes), 2)
    if len(whole) > 1 or is_inside or not in_range or (label is first and first.counts_rows):
        raise InputError(
            f"{label} holds only whole numbers, and no header says whether it is a class, an "
            f"index or the labels. Add a header. Or: {_NAME_THEM}"
        )
    return classes


def _of_two_classes(
    score: InputColumn, rest: list[InputColumn], known: Sequence[InputColumn], source: Source
) -> ScoreColumns:
    """A single score is that of class 1, of the class in its name, or of the predicted class."""
    values, predicted = score.numbers, prediction_column(rest)
    if predicted and ((values >= 0) & (values <= 1)).all():
        both = _of_predicted_class(score, predicted, label_columns(rest)[:1], source)
        if both is not None:
            return both
    for text in (c for c in (*known, *rest) if c.is_text and c.distinct == 2):
        labels = sorted(set(text.cells), key=len)
        named = [x for x in labels if f"_{names.plain(x)}_" in f"_{names.plain(score.name)}_"]
        if named and "" not in labels:
            (other,) = set(labels) - {named[-1]}
            return ScoreColumns(values[:, None], (other, named[-1]), [score], f"of {named[-1]}")
    return ScoreColumns(values[:, None], None, [score], "of class 1")


def _of_predicted_class(
    score: InputColumn, predicted: InputColumn, labels: list[InputColumn], source: Source
) -> ScoreColumns | None:
    """The probability of class 1 is above some threshold just where class 1 is predicted."""
    classes, values = classes_of(predicted, *labels), score.numbers
    is_numbered = set(classes) <= {"0", "1"}
    if len(classes) > 2:
        raise InputError(
            f"it has {len(classes)} classes, and only the probability of the predicted one. "
            f"Pass it {source.passed_as('answers')}."
        )
    is_second = spellings(predicted) == ("1" if is_numbered else classes[-1])
    is_cut = values[~is_second].max(initial=0) <= values[is_second].min(initial=1)
    is_top = values.min() >= 0.5 and not (is_numbered and is_second.all())
    if not is_top and (is_cut or not is_numbered):
        return None
    if not source.probs:
        raise InputError(
            f"{score} holds probabilities, by {predicted}. Pass it {source.passed_as('probs')}."
        )
    is_plain = names.is_confidence_name(score.name) or not is_cut or not is_second.any()
    if not (is_top and is_plain and (is_numbered or len(classes) == 2)):
        raise InputError(
            f"by {predicted}, {score} may be the probability of the predicted class, or of one "
            f"fixed class. For the first, pass it {source.passed_as('answers')}. If it is that of "
            "class 1, drop the predictions."
        )
    both = np.stack([1 - values, values], axis=1)
    return ScoreColumns(
        np.where(is_second[:, None], both, both[:, ::-1]),
        None if is_numbered else (*classes,),
        [score, predicted],
        f"of the class in {predicted}",
    )


def _is_multi_label(source: Source) -> bool:
    return "l" in (source.axes or "")


def _stacked(columns: list[InputColumn], fill: float) -> np.ndarray:
    """A question with fewer choices than others rules the rest out."""
    filled = [
        c.numbers if c.absent is None else np.where(c.absent, fill, c.numbers) for c in columns
    ]
    return np.stack(filled, axis=1)


def _sum_to_one(columns: list[InputColumn]) -> bool:
    """In most rows. The others are mistakes, which the checks then name."""
    if len(columns) < 2:
        return False
    rows = _stacked(columns, 0)[:2000]
    return bool((are_distributions(rows) | np.isnan(rows).any(axis=1)).mean() > 0.99)


def _suffixes(columns: list[InputColumn]) -> list[str] | None:
    """The names without the prefix that they all share, if they do."""
    parts = [names.split_prefix(str(column.name)) for column in columns]
    if len({part and part[0] for part in parts}) > 1 or None in parts:
        return None
    return [str(int(part[1])) if part[1].isdecimal() else part[1] for part in parts if part]


def _in_order(columns: list[InputColumn]) -> tuple[list[InputColumn], tuple[str, ...] | None]:
    """Numbered classes go in numerical order, since as text p10 comes before p2."""
    headings = [column.name or "" for column in columns]
    if not all(headings):
        return columns, None
    if len(set(headings)) < len(headings):
        repeated = collections.Counter(headings).most_common(1)[0][0]
        raise InputError(f"two of its columns are named {repeated!r}. Give each its own name.")
    if all(stem.isdecimal() for stem in names.stems(headings)):
        numbers = [int(stem) for stem in names.stems(headings)]
        if max(numbers) - min(numbers) == len(numbers) - 1 and min(numbers) <= 1:
            columns = [columns[index] for index in np.argsort(numbers)]
    return columns, tuple(str(column.name) for column in columns)


def _refuse_split_decimals(columns: list[InputColumn]) -> None:
    if len(columns) == 2 and not columns[0].name and all(c.is_discrete for c in columns):
        digits = np.nan_to_num(columns[1].numbers)
        if digits.min() >= 0 and digits.max() >= 10:
            raise InputError(
                "it could be one column with decimal commas, or two of whole numbers. Save it "
                "with decimal points, or give both columns a heading."
            )
