"""The page of `calibrate`."""

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.studies.calibrate.page.decisions import Promises
from uq_jax.studies.calibrate.page.layout import CalibrationPage


def make_page(results: ScoreTable) -> Page:
    fields = dict(results.context)
    return CalibrationPage(results, promises=Promises(**fields.pop("promises")), **fields)
