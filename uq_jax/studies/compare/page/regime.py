"""Whether a comparison measures diversity, or only how long each method has trained."""

from collections.abc import Iterator

from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.results import ScoreTable, find
from uq_jax.evaluation.verdicts import BETTER, Rule
from uq_jax.report.page import Block
from uq_jax.report.tables import FITTED, Table
from uq_jax.report.wording import Cell, amount, number, number_cell

_ACCURACY, _CLL = BUILT_IN["accuracy"], BUILT_IN["cll"]


def warnings(results: ScoreTable) -> Iterator[str]:
    reference = str(results.reference)
    accuracy = find(results, reference, "train_accuracy")
    if accuracy is not None and float(accuracy) < FITTED:
        yield (
            f"Warning: the deep ensemble's members have an accuracy of "
            f"{number(_ACCURACY, accuracy)}% on their training set, so they may be undertrained, "
            "and methods that train on gain from that alone. "
            "Train until twice the epochs no longer improve validation CLL."
        )
    for name, last in _last_members(results).items():
        gap = (last - results.get(reference, "cll")).of_these_networks()
        if Rule().decide(gap, higher_is_better=True).word == BETTER:
            yield (
                f"Warning: the last member of {results.title(name)}, alone, beats the whole deep "
                f"ensemble by {amount(_CLL, gap)}. Its DEE measures training, and not diversity. "
                "Give the deep ensemble more epochs, or a better learning rate."
            )


def chains(results: ScoreTable) -> list[Block]:
    reference, rows = str(results.reference), []
    for name, last in _last_members(results).items():
        one, whole = (results.get(reference, "cll", size) for size in (1, None))
        gaps = last - one, last - whole, results.get(name, "cll") - last
        rows.append([Cell(results.title(name)), *(number_cell(_CLL, gap, "+") for gap in gaps)])
    header = [
        Cell("CLL", "nats"),
        Cell("Last member", "− one ordinary network"),
        Cell("Last member", "− the deep ensemble"),
        Cell("Whole chain", "− its last member"),
    ]
    text = (
        "A chain's later members have trained for longer. The first column is what that training "
        "gave, and the last is what ensembling adds to it."
    )
    return [text, Table(header, rows)] if rows else []


def _last_members(results: ScoreTable) -> dict[str, Estimate]:
    found = {name: find(results, name, "last_member_cll") for name in results.models}
    return {name: cll for name, cll in found.items() if cll is not None}
