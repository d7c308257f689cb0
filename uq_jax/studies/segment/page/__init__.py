"""The page of `segment`."""

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.page import Page
from uq_jax.studies.segment.page.layout import SegmentPage
from uq_jax.studies.segment.page.pictures import ScenePicture


def make_page(results: ScoreTable) -> Page:
    fields = dict(results.context)
    pictures = [ScenePicture(*picture) for picture in fields.pop("pictures")]
    return SegmentPage(results, pictures=pictures, **fields)
