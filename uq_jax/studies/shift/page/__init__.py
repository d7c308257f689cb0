"""The page of `shift`."""

import dataclasses

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.studies.shift.page.layout import ShiftPage
from uq_jax.studies.shift.page.view import ShiftView


def make_page(results: ScoreTable) -> Page:
    fields = dict(results.context)
    names = [field.name for field in dataclasses.fields(ShiftView) if field.name != "results"]
    view = ShiftView(results, **{name: fields.pop(name) for name in names})
    return ShiftPage(results, view=view, **fields)
