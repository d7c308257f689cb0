"""The scores of a segmentation study, and what they show in words."""

import dataclasses
from collections.abc import Mapping

from uq_jax.evaluation import results as core
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.half_widths import MIN_UNITS, Units
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.tables import Row
from uq_jax.report.wording import Cell, amount, listing, number, sentences, spelled
from uq_jax.segmentation.intervals import is_binned
from uq_jax.store.member_logits import REFERENCE
from uq_jax.studies.titles import calibrator_title

ECE, NLL, BRIER, MIOU = "image_mean_ece", "pooled_nll", "pooled_brier", "pooled_miou"


def metric_of(name: str) -> Metric:
    """The mean of the images' own ECEs is a plain mean, and so may have a verdict."""
    score = name.removeprefix("pooled_").removeprefix("image_mean_")
    if is_binned(name) or score in ("accuracy", "nll", "brier"):
        return dataclasses.replace(BUILT_IN.get(score, BUILT_IN["ece"]), name=name)
    if score == name and not name.startswith("detector_"):
        return Metric(name)
    title, higher = {"miou": ("mIoU", True), "ece": ("ECE per image", False)}.get(score, ("", None))
    return Metric(name, higher_is_better=higher, label=title, percent=True, limits=(0, 1))


def splits_of(results: ScoreTable) -> list[str]:
    """`test`, and then the shifted domains."""
    return list(dict.fromkeys(str(entry.at["split"]) for entry in results.entries))


def rows_of(results: ScoreTable) -> dict[str, Row]:
    """The main model under each calibrator, and then the deep ensemble."""
    main = results.models[0]
    names = dict.fromkeys(str(e.at["calibrator"]) for e in results.entries if e.model == main)
    rows = {name: Row(Cell(calibrator_title(name)), main, {"calibrator": name}) for name in names}
    ensemble = Row(Cell("Deep ensemble"), REFERENCE, {"calibrator": "none"})
    return rows | ({REFERENCE: ensemble} if REFERENCE in results.models else {})


def units_of(results: ScoreTable) -> dict[str, Units]:
    """What is resampled in each split."""
    main = results.models[0]
    return {split: results.get(main, NLL, split=split).units for split in splits_of(results)}


def too_few(units: Mapping[str, Units]) -> str:
    """Names the splits that get no interval, and what they lack."""
    few = {split: own for split, own in units.items() if not own.are_enough}
    if not few:
        return ""
    noun = next(iter(few.values())).noun
    counts = listing(f"{split} has {own.count}" for split, own in few.items())
    need = f"{MIN_UNITS} or more" + ", and none that holds most of the images" * any(
        own.count >= MIN_UNITS for own in few.values()
    )
    cure = (
        ""
        if noun == "images"
        else "Shorter groups, such as stretches of a video, give intervals that speak of these "
        "videos alone."
    )
    return sentences(
        f"Too few {noun} for an interval or a verdict: {counts}, and a split needs {need}.", cure
    )


def headline(results: ScoreTable) -> str:
    rows, main, found = rows_of(results), results.models[0], []

    def score(row: Row, split: str, metric: str) -> Estimate:
        return results.get(row.model, metric, None, split=split, **row.at)

    def value(row: Row, split: str, metric: str) -> str:
        return number(metric_of(metric), score(row, split, metric))

    for split, units in units_of(results).items():
        miou, ece = ("an mIoU", "ECE") if found else (f"a {spelled('mIoU')}", spelled("ECE"))
        found.append(
            f"On {split}, {main} has {miou} of {value(rows['none'], split, MIOU)}% and an {ece} "
            f"per image of {value(rows['none'], split, ECE)}%. {_confidence(results, split)}"
        )
        sound = [
            r for r in rows.values() if max(_change(results, r, split, m) for m in (ECE, NLL)) < 0
        ]
        if "temperature" in rows:
            pair = rows["temperature"].pair(rows["none"], ECE, {"split": split})
            gain = amount(metric_of(ECE), core.difference(results, pair), "+")
            found.append(f"One temperature changes its ECE by {gain}.")
        if sound:
            best = min(sound, key=lambda row: float(score(row, split, ECE)))
            found.append(
                f"Both ECE and NLL are lowered by {listing(row.title.text for row in sound)}, "
                f"ECE {f'furthest by {best.title.text}, ' * (len(sound) > 1)}"
                f"to {value(best, split, ECE)}%."
            )
        elif units.are_enough and len(rows) > 1:
            found.append(
                "Once the comparisons of a score must hold together, its "
                f"{units.count:,} {units.noun} show no gain in both ECE and NLL."
            )
    return sentences(*found, too_few(units_of(results)))


def trade_offs(results: ScoreTable, split: str) -> str:
    """Names what buys a lower ECE with worse probabilities."""
    names = [
        row.title.text
        for row in rows_of(results).values()
        if _change(results, row, split, ECE)
        < 0
        < max(_change(results, row, split, m) for m in (NLL, BRIER))
    ]
    if not names:
        return ""
    return (
        f"On {split}, ECE falls under {listing(names)} while NLL or Brier rises: the "
        "probabilities are worse than before."
    )


def _confidence(results: ScoreTable, split: str) -> str:
    count, hits, probability = results.get(results.models[0], "raw", split=split).value.sum(-1)
    return (
        f"Its pixels are {hits / count:.1%} right, at a mean confidence of "
        f"{probability / count:.1%}."
    )


def _change(results: ScoreTable, row: Row, split: str, metric: str) -> int:
    return int(
        core.decide(results, row.pair(rows_of(results)["none"], metric, {"split": split})).sign
    )
