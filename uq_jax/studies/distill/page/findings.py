"""What a distillation study shows, in sentences. They only put the results' verdicts into words."""

from collections.abc import Iterator

from uq_jax.evaluation import results as core
from uq_jax.evaluation.results import Pair, Place, ScoreTable
from uq_jax.evaluation.verdicts import BETTER, UNDECIDED, WORSE
from uq_jax.report.outcomes import MOST_NAMES, describe_standings
from uq_jax.report.wording import amount, counted, in_words, listing, named, no_optimum, number_cell
from uq_jax.studies.distill.arms import SCRATCH, TEACHER

_CONTROLS = ("label_smoothing", "raised_logit")
_VERBS = {BETTER: "beats", WORSE: "loses to", UNDECIDED: "cannot be told apart from"}


def settings(results: ScoreTable, metric: str = "chosen") -> dict[str, Place]:
    """The columns of each arm, or with "target_accuracy" those of each kind of target."""
    return {entry.model: entry.at for entry in results.entries if entry.metric == metric}


def chosen(results: ScoreTable) -> dict[str, str]:
    """For each family, the arm that the validation set chose."""
    arms = settings(results).items()
    return {str(at["family"]): name for name, at in arms if float(results.get(name, "chosen"))}


def answer(results: ScoreTable) -> list[str]:
    if not _taught(results, "cll"):
        return [_teacher(results)]
    if (focus := results.focus[0].model) != SCRATCH:
        calibrated, raw = (
            describe_standings(results, core.standings(results, metric, focus))
            for metric in ("cll", "nll")
        )
        return [_advice(results), f"After calibration, {calibrated}.", f"As they stand, {raw}."]
    return [
        _advice(results),
        _against_scratch(results, "cll", "After calibration"),
        _against_scratch(results, "nll", "As they stand"),
        _oracle(results) or _teacher(results),
    ]


def controls(results: ScoreTable) -> str:
    arms = chosen(results)
    present = [arms[family] for family in _CONTROLS if family in arms]
    if not present:
        return ""
    unbeaten = [name for name in present if results.verdict(arms["oracle"], name) != BETTER]
    if not unbeaten:
        beaten = named(results, present)
        return f"By CLL the oracle beats {beaten}, so its gradient gives more than the label."
    return (
        f"By CLL the oracle is not shown to beat {named(results, unbeaten)}, so this run does not "
        "show that its gradient gives more than the label."
    )


def worth(results: ScoreTable) -> str:
    name = chosen(results).get("ensemble")
    units = {"dee": "of its teachers", "dee_scratch": "scratch students"}
    parts = [
        f"{in_words(number_cell(core.metric_of(results, 'dee'), dee))} {unit}"
        for metric, unit in units.items()
        if name and (dee := core.find(results, name, metric))
    ]
    return f"One student of the ensemble is worth {', or '.join(parts)}." if parts else ""


def caveats(results: ScoreTable) -> Iterator[str]:
    if float(results.get(SCRATCH, "seeds")) == 1:
        yield "With one seed, a verdict is about these very students, and not about the methods."
    scored = core.ranked(results)
    if unfitted := [name for name in scored if float(results.get(name, "converged")) < 1]:
        yield no_optimum(results, unfitted)


def choices_at_an_end(results: ScoreTable) -> Iterator[str]:
    arms = settings(results)
    for family, setting in (("oracle", "gamma"), ("raised_logit", "logit_raise")):
        tried = sorted(float(str(arm[setting])) for arm in arms.values() if arm["family"] == family)
        if len(tried) < 2:
            continue
        name = chosen(results)[family]
        ends = {tried[0]: "smallest", tried[-1]: "largest"}
        if end := ends.get(float(str(arms[name][setting]))):
            yield f"{results.title(name)} has the {end} value tried. A better one may lie beyond."


def _taught(results: ScoreTable, metric: str) -> list[str]:
    """The chosen arms other than scratch, from the best to the worst."""
    arms = set(chosen(results).values()) - {SCRATCH}
    return [name for name in core.ranked(results, metric) if name in arms]


def _judged(results: ScoreTable, metric: str, word: str, these_networks: bool = False) -> list[str]:
    """The chosen arms with this verdict against scratch."""
    return [
        name
        for name in _taught(results, metric)
        if core.decide(results, Pair(name, SCRATCH, metric), these_networks=these_networks).word
        == word
    ]


def _advice(results: ScoreTable) -> str:
    if not (winners := _judged(results, "cll", BETTER)):
        return "No way of teaching is shown to beat training from scratch."
    best = winners[0]
    others = [name for name in _taught(results, "cll") if name != best]
    equals = [results.title(name) for name in others if results.verdict(name, best) == UNDECIDED]
    advice = f"Teach by {results.title(best)}"
    if equals:
        return f"{advice}, though {listing(equals, MOST_NAMES, 'or')} may be as good."
    return f"{advice}."


def _against_scratch(results: ScoreTable, metric: str, opening: str) -> str:
    better, worse = (_judged(results, metric, word) for word in (BETTER, WORSE))
    parts = []
    if better:
        parts.append(f"loses to {named(results, better, MOST_NAMES)}")
    if worse:
        parts.append(f"beats {named(results, worse, MOST_NAMES)}")
    if parts:
        return f"{opening}, scratch {', and '.join(parts)}."
    if metric == "cll" and (ahead := _judged(results, metric, BETTER, these_networks=True)):
        seeds = counted(int(float(results.get(SCRATCH, "seeds"))), "seed")
        return (
            f"{opening}, these very students of {named(results, ahead, MOST_NAMES)} are ahead, but "
            f"{seeds} are too few to speak for the methods."
        )
    return f"{opening}, none can be told apart from scratch."


def _oracle(results: ScoreTable) -> str:
    arms = chosen(results)
    if not {"oracle", "response"} <= arms.keys():
        return ""
    verb = _VERBS[results.verdict(arms["oracle"], arms["response"])]
    return f"The oracle {verb} plain distillation of responses."


def _teacher(results: ScoreTable) -> str:
    verdict = core.decide(results, Pair(TEACHER, SCRATCH, "accuracy"))
    gain = amount(core.metric_of(results, "accuracy"), verdict.difference, "+")
    return f"In accuracy, the teacher {_VERBS[verdict.word]} scratch: they differ by {gain}."
