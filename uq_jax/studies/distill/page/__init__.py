"""The page of `distill`."""

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.studies.distill.page.figures import Embedding
from uq_jax.studies.distill.page.layout import DistillPage


def make_page(results: ScoreTable) -> Page:
    fields = dict(results.context)
    embeddings = {gamma: Embedding(*arrays) for gamma, arrays in fields.pop("embeddings").items()}
    return DistillPage(results, embeddings=embeddings, **fields)
