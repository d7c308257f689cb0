"""What a segmentation study shows, in sentences. They only put the results' verdicts into words."""

import functools
from collections.abc import Mapping, Sequence

from uq_jax.evaluation import results as core
from uq_jax.evaluation.half_widths import MIN_UNITS, Units
from uq_jax.evaluation.results import ScoreTable, Side, Standings
from uq_jax.evaluation.verdicts import BETTER, WORSE
from uq_jax.report.outcomes import MOST_NAMES, describe_standings
from uq_jax.report.tables import Row, row
from uq_jax.report.wording import Cell, listing, percentage, sentences
from uq_jax.store.member_logits import REFERENCE
from uq_jax.studies.segment.scores import BRIER, ECE, NLL
from uq_jax.studies.titles import calibrator_title


def rows_of(results: ScoreTable) -> dict[str, Row]:
    """The main model under each calibrator, and then the deep ensemble."""
    main = results.models[0]
    names = dict.fromkeys(str(x.at["calibrator"]) for x in results.entries if x.model == main)
    rows = {name: Row(Cell(calibrator_title(name)), main, {"calibrator": name}) for name in names}
    if REFERENCE in results.models:
        rows[REFERENCE] = row(results, REFERENCE)._replace(at={"calibrator": "none"})
    return rows


def units_of(results: ScoreTable, splits: Sequence[str]) -> dict[str, Units]:
    """What is resampled in each split."""
    return {split: results.get(results.models[0], NLL, split=split).units for split in splits}


def too_few(units: Mapping[str, Units]) -> str:
    """Names the splits that get no interval, and what they lack."""
    few = {split: own for split, own in units.items() if not own.are_enough}
    if not few:
        return ""
    noun = next(iter(few.values())).noun
    counts = listing(f"{split} has {own.count}" for split, own in few.items())
    need = f"{MIN_UNITS} or more"
    if any(own.count >= MIN_UNITS for own in few.values()):
        need += ", and none that holds most of the images"
    text = f"Too few {noun} for an interval or a verdict: {counts}, and a split needs {need}."
    if noun == "images":
        return text
    return sentences(
        text,
        "Shorter groups, such as stretches of a video, give intervals that speak of these videos "
        "alone.",
    )


def answer(results: ScoreTable, splits: Sequence[str]) -> list[str]:
    units = units_of(results, splits)
    if len(rows_of(results)) == 1 or not units["test"].are_enough:
        return [_as_it_stands(results, "test"), _with_calibrator(results, "temperature")]
    decided = [split for split in splits if units[split].are_enough][:2]
    title_of = functools.partial(_title, results)
    by_nll = "; ".join(
        f"on {split}, {describe_standings(results, _standings(results, split), title_of)}"
        for split in decided
    )
    choice, equals = _choose(results, decided)
    return [
        _advice(results, choice, equals),
        _as_it_stands(results, "test"),
        _with_calibrator(results, choice),
        f"By NLL {by_nll}.",
    ]


def trade_offs(results: ScoreTable, split: str) -> str:
    """Names what buys a lower ECE with worse probabilities."""
    none, *others = rows_of(results).values()

    def verdict(row: Row, metric: str) -> str:
        return core.decide(results, row.pair(none, metric, {"split": split})).word

    names = [
        row.title.text
        for row in others
        if verdict(row, ECE) == BETTER and WORSE in (verdict(row, NLL), verdict(row, BRIER))
    ]
    if not names:
        return ""
    return (
        f"On {split}, ECE falls under {listing(names)} while NLL or Brier rises: the "
        "probabilities are worse than before."
    )


def _standings(results: ScoreTable, split: str) -> Standings:
    return core.standings(results, NLL, results.models[0], split=split, calibrator="none")


def _key(side: Side) -> str:
    """A side's key in `rows_of`."""
    return REFERENCE if side.model == REFERENCE else str(side.at["calibrator"])


def _title(results: ScoreTable, side: Side) -> str:
    if _key(side) == "none":
        return "the uncalibrated network"
    return rows_of(results)[_key(side)].title.text


def _choose(results: ScoreTable, splits: Sequence[str]) -> tuple[str, list[str]]:
    """The simplest of the rows that the best does not beat, and the others of them.

    The test split decides, and a shifted one breaks its ties.
    """
    tied = list(rows_of(results))
    for split in splits:
        unbeaten = [_key(row.side) for row in _standings(results, split).rows if row.is_unbeaten]
        tied = [name for name in unbeaten if name in tied] or tied
    calibrators = [name for name in tied if name != REFERENCE]
    simplest = [name for name in ("none", "temperature") if name in tied]
    choice = [*simplest, *calibrators, REFERENCE][0]
    return choice, [name for name in tied if name != choice]


def _advice(results: ScoreTable, choice: str, equals: Sequence[str]) -> str:
    rows, main = rows_of(results), results.title(results.models[0])
    if choice == "none":
        return f"Use {main} as it is: nothing here is shown to improve its NLL."
    if choice == "temperature":
        temperature = float(results.get(results.models[0], "temperature", calibrator=choice))
        advice = f"Use {main} with one temperature, {temperature:.2f}"
        return f"{advice}: nothing richer is shown to beat it." if equals else f"{advice}."
    if choice == REFERENCE:
        return "Use the deep ensemble."
    advice = f"Use {main} with the {rows[choice].title.text} calibrator"
    if equals:
        others = listing((rows[name].title.text for name in equals), MOST_NAMES, "or")
        return f"{advice}, though {others} may be as good."
    return f"{advice}."


def _as_it_stands(results: ScoreTable, split: str) -> str:
    main = results.models[0]
    count, hits, confidence = core.diagram_of(results, main, "raw", split=split).value.sum(-1)
    return (
        f"As it stands, {results.title(main)} has a pixel accuracy of {hits / count:.1%} at a mean "
        f"confidence of {confidence / count:.1%}."
    )


def _with_calibrator(results: ScoreTable, name: str) -> str:
    rows = rows_of(results)
    before = percentage(results.get(results.models[0], ECE))
    if name == "none" or name not in rows:
        return f"Its ECE per image is {before}."
    after = percentage(results.get(rows[name].model, ECE, None, **rows[name].at))
    return f"Its ECE per image is {before}, and {after} with {rows[name].title.text}."
