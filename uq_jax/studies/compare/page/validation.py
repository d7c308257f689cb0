"""The validation scores beside the test scores."""

from collections.abc import Sequence

from uq_jax.evaluation.results import VALIDATION, ScoreTable, ranked
from uq_jax.report.page import Block
from uq_jax.report.tables import Row, beside_the_test, table


def section(results: ScoreTable, rows: Sequence[Row]) -> list[Block]:
    if not (ranking := ranked(results, "cll", **VALIDATION)):
        return []
    return [
        "Choose settings by the validation scores, and leave the test scores for the report. "
        f"{results.title(ranking[0])} has the best validation CLL. A method that tunes itself, as "
        "SWAG and Laplace do, has seen the validation set, so its scores there are optimistic.",
        table(results, rows, beside_the_test(results, ("cll", "accuracy", "nll", "ece"))),
    ]
