"""The page of `shift`."""

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.studies.shift.page.layout import ShiftPage
from uq_jax.studies.shift.page.lineup import lineup_of


def make_page(results: ScoreTable) -> Page:
    fields = {name: value for name, value in results.context.items() if name != "lineup"}
    return ShiftPage(results, lineup=lineup_of, **fields)
