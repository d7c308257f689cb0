"""The page of `calibrate`."""

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.studies.calibrate.page.layout import CalibrationPage


def make_page(results: ScoreTable) -> Page:
    return CalibrationPage(results, **results.context["page"])
