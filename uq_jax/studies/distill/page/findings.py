"""What a distillation study shows, in sentences. Every claim rests on a paired interval."""

from collections.abc import Iterator

from uq_jax.evaluation import results as core
from uq_jax.evaluation.results import Pair, Place, ScoreTable
from uq_jax.report.wording import (
    amount,
    in_words,
    listing,
    named,
    no_optimum,
    number_cell,
    sentences,
    spelled,
)

TEACHER, ENSEMBLE, SCRATCH, TARGETS = "teacher", "teacher_ensemble", "scratch", "targets"
CONTROLS = ("label_smoothing", "raised_logit")


def settings(results: ScoreTable, metric: str = "chosen") -> dict[str, Place]:
    """The columns of each arm, or with "target_accuracy" those of each kind of target."""
    return {entry.model: entry.at for entry in results.entries if entry.metric == metric}


def chosen(results: ScoreTable) -> dict[str, str]:
    """For each family, the arm that the validation set chose."""
    arms = settings(results).items()
    return {str(at["family"]): name for name, at in arms if float(results.get(name, "chosen"))}


def headline(results: ScoreTable) -> str:
    return sentences(_teacher(results), _against_scratch(results), _oracle(results))


def controls(results: ScoreTable) -> str:
    arms = chosen(results)
    present = [arms[family] for family in CONTROLS if family in arms]
    if "oracle" not in arms or not present:
        return ""
    unbeaten = [name for name in present if results.verdict(arms["oracle"], name) != "better"]
    if not unbeaten:
        return f"By CLL the oracle beats {named(results, present)}."
    return (
        f"By CLL the oracle does not clearly beat {named(results, unbeaten)}, so this run "
        "does not show that its gradient gives more than the label."
    )


def worth(results: ScoreTable) -> str:
    name, units = (
        chosen(results).get("ensemble"),
        {"dee": "of its teachers", "dee_scratch": "scratch students"},
    )
    parts = [
        f"{in_words(number_cell(core.metric_of(results, 'dee'), dee))} {unit}"
        for metric, unit in units.items()
        if name and (dee := core.find(results, name, metric))
    ]
    return f"One student of the ensemble is worth {', or '.join(parts)}." if parts else ""


def caveats(results: ScoreTable) -> Iterator[str]:
    if float(results.get(SCRATCH, "seeds")) == 1:
        yield "With one seed, the intervals leave out the variance between training runs."
    scored = core.ranked(results)
    if unfitted := [name for name in scored if float(results.get(name, "converged")) < 1]:
        yield no_optimum(results, unfitted)
    arms = settings(results)
    for family, setting in (("oracle", "gamma"), ("raised_logit", "logit_raise")):
        tried = sorted(float(str(arm[setting])) for arm in arms.values() if arm["family"] == family)
        if tried[1:] and (best := arms[chosen(results)[family]][setting]) in (tried[0], tried[-1]):
            yield (
                f"For {named(results, [family])}, validation chose the "
                f"{'smallest' if best == tried[0] else 'largest'} value tried, {best:g}. "
                "A better one may lie beyond it."
            )


def _gain(results: ScoreTable, name: str, baseline: str, metric: str) -> str:
    return amount(core.metric_of(results, metric), results.difference(name, baseline, metric), "+")


def _teacher(results: ScoreTable) -> str:
    gain = _gain(results, TEACHER, SCRATCH, "accuracy")
    if core.decide(results, Pair(TEACHER, SCRATCH, "accuracy"), these_networks=True).sign > 0:
        return f"The teacher is more accurate than these scratch students, by {gain}."
    return f"The teacher may have little to teach: it differs from scratch in accuracy by {gain}."


def _against_scratch(results: ScoreTable) -> str:
    words = {
        (1, 1): "better",
        (0, 1): "better with these seeds, which are too few to speak for the method",
        (0, 0): "not clearly different",
        (0, -1): "worse with these seeds, which are too few to speak for the method",
        (-1, -1): "worse",
    }
    groups: dict[str, list[str]] = {text: [] for text in words.values()}
    for name in (name for name in chosen(results).values() if name != SCRATCH):
        pair = Pair(name, SCRATCH, "cll")
        method, networks = (
            int(core.decide(results, pair, these_networks=x).sign) for x in (False, True)
        )
        groups[words[method, networks]].append(name)
    parts = [
        f"{named(results, x)} {'are' if x[1:] else 'is'} {text}" for text, x in groups.items() if x
    ]
    return f"Against scratch, by {spelled('CLL')}, {'; '.join(parts)}." * bool(parts)


def _oracle(results: ScoreTable) -> str:
    arms = chosen(results)
    if not {"oracle", "response"} <= arms.keys():
        return ""
    names = {"accuracy": "accuracy", "cll": "CLL"}
    gains = (
        f"{text} by {_gain(results, arms['oracle'], arms['response'], m)}"
        for m, text in names.items()
    )
    return f"Beside plain distillation, the oracle changes {listing(gains)}."
