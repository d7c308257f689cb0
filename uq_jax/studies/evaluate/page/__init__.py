"""The page of `evaluate` and `compare`."""

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.studies.evaluate.page import classifiers, multi_label, summaries

_BY_KIND = {"answers": summaries.AnswersPage, "tokens": summaries.TokensPage}


def make_page(results: ScoreTable) -> Page:
    fields = dict(results.context)
    kind = fields.pop("kind")
    if kind == "labels":
        own = {name: fields[name] for name in ("title", "about", "warnings")}
        return multi_label.MultiLabelPage(results, labels=fields["class_names"], **own)
    return _BY_KIND.get(kind, classifiers.ComparisonPage)(results, **fields)
