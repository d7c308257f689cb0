"""A family's verdicts in words."""

from collections.abc import Callable

from uq_jax.evaluation.results import ScoreTable, Side, Standings
from uq_jax.evaluation.verdicts import BETTER, UNDECIDED, WORSE
from uq_jax.report.wording import listing

MOST_NAMES = 3


def describe_standings(
    results: ScoreTable, standings: Standings, title_of: Callable[[Side], str] | None = None
) -> str:
    """Whom the focus, or else the best, beats and loses to. It is a clause, with no full stop.

    Args:
        results: The table that the standings are of.
        standings: One family.
        title_of: What to call a row. The default is its model's title.
    """

    def title(side: Side) -> str:
        return title_of(side) if title_of else results.title(side.model)

    baseline = title(standings.baseline)
    others = [(row.side, row.verdict) for row in standings.rows if row.verdict]
    beaten, tied, winners = (
        [title(side) for side, verdict in others if verdict.word == word]
        for word in (WORSE, UNDECIDED, BETTER)
    )
    if len(tied) == len(others) == 1:
        return "the two cannot be told apart"
    if len(tied) == len(others):
        return f"none can be told apart from {baseline if results.focus else 'the best'}"
    if len(beaten) == len(others) > 2:
        return f"{baseline} beats all the others"
    groups = [("beats", beaten[::-1], "and"), ("loses to", winners, "and")]
    # Among many models, the table's bold says best which are tied.
    if results.focus or len(others) <= MOST_NAMES:
        groups.append(("cannot be told apart from", tied, "or"))
    groups = [group for group in groups if group[1]]
    most = MOST_NAMES + 1 - len(groups)
    *parts, last = (f"{verb} {listing(names, most, word)}" for verb, names, word in groups)
    return f"{baseline} {', '.join([*parts, f'and {last}']) if parts else last}"
