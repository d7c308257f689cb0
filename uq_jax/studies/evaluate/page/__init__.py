"""The page of `evaluate`."""

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.report.plain_page import PlainPage
from uq_jax.studies.evaluate.page.layout import ComparisonPage, can_show
from uq_jax.studies.evaluate.page.multi_label import MultiLabelPage
from uq_jax.studies.evaluate.page.screening import ScreeningPage


def make_page(results: ScoreTable) -> Page:
    context = results.context
    opening = {name: context[name] for name in ("title", "about", "warnings")}
    if not can_show(results):
        return PlainPage(results, **opening)
    if context["kind"] == "labels":
        return MultiLabelPage(results, **opening)
    if context.get("positive") is not None:
        return ScreeningPage(results, **opening)
    return ComparisonPage(results, **opening)
