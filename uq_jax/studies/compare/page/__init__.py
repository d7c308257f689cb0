"""The page of `compare`: that of `evaluate`, with what is known of the training."""

import dataclasses
import functools

import pandas as pd

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report import tables
from uq_jax.report.page import Page, Sections
from uq_jax.studies.compare.page import budgets, costs, published, regime, validation
from uq_jax.studies.evaluate.page.layout import ComparisonPage
from uq_jax.studies.evaluate.page.screening import ScreeningPage

_PUBLISHED = "Beside the published figures"
_BUDGETS = "The best choice at each budget"
_MOST_SENTENCES = 4


def make_page(results: ScoreTable) -> Page:
    context = results.context
    page = TrainingPage if context.get("positive") is None else TrainingScreeningPage
    return page(results, **{name: context[name] for name in ("title", "about", "warnings")})


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingPage(ComparisonPage):
    """The results' context has the `task`: the names of the data set and of the network."""

    def answer(self) -> list[str]:
        return self._sentences[0]

    def notes(self) -> list[str]:
        return [*regime.warnings(self.results), *self._sentences[1], *super().notes()]

    def sections(self) -> Sections:
        results = self.results
        times = [*tables.cost_columns(results), tables.TRAINING_ACCURACY]
        return {
            _BUDGETS: budgets.section(results),
            **super().sections(),
            "Validation scores": validation.section(results, self.rows),
            "Cost": [
                tables.table(results, self.rows, times),
                *costs.section(results, self._matches),
            ],
            "Diversity, or longer training?": regime.chains(results),
            _PUBLISHED: published.beside_the_paper(results, results.context["task"]),
        }

    def unfolded(self) -> list[str]:
        return [*super().unfolded(), _BUDGETS, _PUBLISHED]

    def files(self) -> dict[str, pd.DataFrame]:
        files = super().files()
        if "budgets" in self.results.context:
            files["budgets.csv"] = budgets.frame(self.results)
        return files | {"equal_cost.csv": costs.frame(self._matches)} if self._matches else files

    @functools.cached_property
    def _sentences(self) -> tuple[list[str], list[str]]:
        """Those of the answer, and any that had to make room there and become a note."""
        sentences = list(filter(None, [*super().answer(), budgets.sentence(self.results)]))
        displaced = [sentences.pop(-2)] if len(sentences) > _MOST_SENTENCES else []
        return sentences, displaced

    @functools.cached_property
    def _matches(self) -> list[costs.Match]:
        return list(costs.at_equal_cost(self.results))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingScreeningPage(TrainingPage, ScreeningPage):
    """For data with a positive class."""
