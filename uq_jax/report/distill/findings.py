"""What a distillation study shows, in sentences. Every claim rests on a paired interval."""

import pandas as pd

from uq_jax.evaluation.bootstrap import sign
from uq_jax.report.page import Cell
from uq_jax.report.tables import Bounded, at_full_size
from uq_jax.report.wording import dee_cell, in_words, listing, number_cell

TEACHER, ENSEMBLE, SCRATCH, TARGETS = "teacher", "teacher_ensemble", "scratch", "targets"
CONTROLS = ("label_smoothing", "raised_logit")


class Outcome:
    """A study's two tables, ready to be looked up.

    Attributes:
        test: Each model's scores by name. `validation` and `train` are alike.
        arms: The `family`, `gamma` and `logit_raise` of each arm, by its name.
        targets: The `size`, `gamma` and `logit_raise` of each kind of target, by its name.
        chosen: For each family, the arm that the validation set chose.
    """

    def __init__(self, results: pd.DataFrame, differences: pd.DataFrame) -> None:
        splits = {split: at_full_size(rows) for split, rows in results.groupby("split")}
        self.test, self.validation, self.train = (
            splits[split] for split in ("test", "validation", "train")
        )
        models = results.drop_duplicates("model").set_index("model").to_dict("index")
        self.arms = {name: models[name] for name in self.validation}
        self.targets = {name: models[name] for name in self.train if name not in self.arms}
        self.chosen: dict[str, str] = {
            arm["family"]: name
            for name, arm in self.arms.items()
            if self.validation[name]["chosen"][0]
        }
        self.num_seeds = round(self.test[SCRATCH]["seeds"][0])
        self.num_teachers = int(max(results["size"]))
        self._gains: dict[tuple[str, str, str], Bounded] = {}
        for name, baseline, metric, value, lower, upper, _ in differences.itertuples(index=False):
            self._gains[name, baseline, metric] = value, lower, upper
            self._gains[baseline, name, metric] = -value, -upper, -lower

    def gain(self, name: str, baseline: str, metric: str) -> Bounded:
        return (0.0, 0.0, 0.0) if name == baseline else self._gains[name, baseline, metric]

    def gain_cell(self, name: str, baseline: str, metric: str) -> Cell:
        return number_cell(metric, self.gain(name, baseline, metric), "+")

    def verdict(self, name: str, baseline: str, metric: str) -> int:
        """For accuracy or CLL: 1 if better than the baseline, -1 if worse, 0 if nobody can tell."""
        return int(sign(self.gain(name, baseline, metric)))


def headline(outcome: Outcome) -> str:
    parts = [_teacher_lead(outcome), _against_scratch(outcome), _oracle(outcome)]
    return " ".join(filter(None, parts))


def controls(outcome: Outcome) -> str:
    oracle = outcome.chosen.get("oracle")
    present = [outcome.chosen[family] for family in CONTROLS if family in outcome.chosen]
    if oracle is None or not present:
        return ""
    unbeaten = [name for name in present if outcome.verdict(oracle, name, "cll") < 1]
    if not unbeaten:
        return (
            f"By CLL the oracle beats {listing(present)}: its gradient gives more than the label."
        )
    return (
        f"By CLL the oracle does not clearly beat {listing(unbeaten)}, so this run does not show "
        "that its gradient gives more than the label."
    )


def worth(outcome: Outcome) -> str:
    name = outcome.chosen.get("ensemble")
    if name is None:
        return ""
    sizes = {"dee": outcome.num_teachers, "dee_scratch": outcome.num_seeds}
    units = {"dee": "of its teachers", "dee_scratch": "scratch students"}
    parts = [
        f"{in_words(dee_cell(outcome.test[name][metric], size))} {units[metric]}"
        for metric, size in sizes.items()
        if metric in outcome.test[name]
    ]
    return f"One student of the ensemble is worth {', or '.join(parts)}." if parts else ""


def caveats(outcome: Outcome) -> list[str]:
    notes = []
    if outcome.num_seeds == 1:
        notes.append("With one seed, the intervals leave out the luck of training. Use more seeds.")
    for family, setting in (("oracle", "gamma"), ("raised_logit", "logit_raise")):
        tried = [arm[setting] for arm in outcome.arms.values() if arm["family"] == family]
        if len(tried) > 1:
            best = outcome.arms[outcome.chosen[family]][setting]
            if best in (min(tried), max(tried)):
                end = "smallest" if best == min(tried) else "largest"
                notes.append(
                    f"For {family}, validation chose the {end} value tried, {best:g}. "
                    "A better one may lie beyond it."
                )
    return notes


def _teacher_lead(outcome: Outcome) -> str:
    lead = in_words(outcome.gain_cell(TEACHER, SCRATCH, "accuracy"))
    if outcome.verdict(TEACHER, SCRATCH, "accuracy") == 1:
        return f"The teacher leads the scratch student by {lead} points of accuracy."
    return (
        f"The teacher does not clearly beat the scratch student, at {lead} points of accuracy, "
        "so it may have little to teach."
    )


def _against_scratch(outcome: Outcome) -> str:
    others = [name for name in outcome.chosen.values() if name != SCRATCH]
    words = {1: "better", 0: "not clearly different", -1: "worse"}
    groups = {
        word: [name for name in others if outcome.verdict(name, SCRATCH, "cll") == verdict]
        for verdict, word in words.items()
    }
    parts = [
        f"{listing(names)} {'is' if len(names) == 1 else 'are'} {word}"
        for word, names in groups.items()
        if names
    ]
    return f"Against scratch, by calibrated log-likelihood (CLL), {'; '.join(parts)}." * bool(parts)


def _oracle(outcome: Outcome) -> str:
    if not {"oracle", "response"} <= outcome.chosen.keys():
        return ""
    pair = outcome.chosen["oracle"], outcome.chosen["response"]
    accuracy, cll = (in_words(outcome.gain_cell(*pair, metric)) for metric in ("accuracy", "cll"))
    return f"Beside plain distillation, the oracle changes accuracy by {accuracy} and CLL by {cll}."
