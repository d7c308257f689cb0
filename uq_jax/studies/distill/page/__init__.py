"""The page of `distill`."""

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.studies.distill.page.layout import DistillPage


def make_page(results: ScoreTable) -> Page:
    return DistillPage(results, **results.context)
