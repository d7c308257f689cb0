"""Estimates by model, size, metric and a study's columns, and the verdicts between them."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from uq_jax.errors import InputError
from uq_jax.evaluation import verdicts
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import UNLIMITED, Estimate, constant
from uq_jax.evaluation.half_widths import LEVEL
from uq_jax.evaluation.metric_info import MetricInfo, describe
from uq_jax.evaluation.verdicts import BETTER, WORSE, Needs, Rule, Verdict
from uq_jax.sampling import Sampling

# The values of columns, such as {"split": "test", "severity": 3}.
Place = Mapping[str, object]
ANYWHERE: Place = {}
DEES = ("dee", "dee_scratch")
DEFAULT_PLACE = {"split": "test", "calibrator": "none"}
TEST, VALIDATION = {"split": "test"}, {"split": "validation"}
# The column that tells the parts of a concatenated table apart.
RUN = "run"
_DEE = MetricInfo("dee", "DEE", higher_is_better=True)
# A difference of two large scores has their rounding, however small it is.
_ROUNDED_AS = {"calibration_loss": "nll"}
_LEAST_P_VALUE = 0.002  # One in a thousand draws, doubled for a mean over runs.


class Entry(NamedTuple):
    """A column of `at` whose value is a tuple, such as the sizes, is the estimate's axis."""

    model: str
    metric: str
    estimate: Estimate
    at: Place


class Side(NamedTuple):
    """One side of a comparison: a model, at some values of the columns."""

    model: str
    at: Place = ANYWHERE


class Pair(NamedTuple):
    """A difference that a study reports. The baseline is `at` the same, but for `against`."""

    model: str
    baseline: str
    metric: str
    at: Place = ANYWHERE
    against: Place = ANYWHERE

    @classmethod
    def of(cls, side: Side, baseline: Side, metric: str) -> "Pair":
        against = dict.fromkeys(side.at) | dict(baseline.at)
        return cls(side.model, baseline.model, metric, side.at, against)

    @property
    def sides(self) -> tuple[Side, Side]:
        return Side(self.model, self.at), Side(self.baseline, {**self.at, **self.against})


class Recorded(NamedTuple):
    """A difference whose resamples were not kept: with its own bounds, and with its verdict's."""

    pair: Pair
    difference: Estimate
    deciding: Estimate


class Standing(NamedTuple):
    """`verdict` is against the baseline. A table's bold marks what `is_unbeaten` by the best."""

    side: Side
    estimate: Estimate
    verdict: Verdict | None
    is_unbeaten: bool


class Standings(NamedTuple):
    """A family, from the best to the worst. The `baseline` is the focus, or else the best."""

    metric: str
    best: Side
    baseline: Side
    rows: list[Standing]


class _Address(NamedTuple):
    """Where an estimate is: its entry's position, and the points on that entry's axis, if any."""

    position: int
    points: int | tuple[int, ...] | None


class _Group(NamedTuple):
    """A family, with the names of its members."""

    metric: str
    sides: Mapping[_Address, Side]
    family: verdicts.Family


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ScoreTable:
    """All that a study has found, as plain data.

    Keywords choose among a study's own columns, as in `get("vit", "cll", severity=3)`. One that is
    left out has its first value in the table: the test split, clean images, no calibrator, all
    subgroups. `size` defaults to each model's full size.

    Attributes:
        entries: The scores, costs and counts.
        diagrams: The arrays behind figures.
        metrics: What is known of the scores, by name.
        comparisons: The differences that the study reports. Models that they link on one score are
            a family, whose verdicts hold together.
        focus: In a family that has one of these, the others are set against it and not the best.
        recorded: Differences and verdicts of a run whose resamples were not kept.
        reference: The deep ensemble that DEE is counted in.
        titles: What pages and tables call the models, where that is not their name.
        sampling: How each model's members arose.
        unavailable: Why the predictions cannot give a score, by its name.
        study: The name of the study whose page shows these results, if any.
        context: What else that page needs: texts, numbers, arrays, and containers of them.
        settings: What the study was run with, by dotted names.
    """

    entries: Sequence[Entry]
    diagrams: Sequence[Entry] = ()
    metrics: Mapping[str, MetricInfo] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    comparisons: Sequence[Pair] = ()
    focus: Sequence[Side] = ()
    recorded: Sequence[Recorded] = ()
    reference: str | None = None
    titles: Mapping[str, str] = dataclasses.field(default_factory=dict)
    sampling: Mapping[str, Sampling] = dataclasses.field(default_factory=dict)
    unavailable: Mapping[str, str] = dataclasses.field(default_factory=dict)
    study: str = ""
    context: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, table: "ScoreTable") -> Self:
        """The same data, as this class."""
        return cls(**{field.name: getattr(table, field.name) for field in dataclasses.fields(cls)})

    @property
    def models(self) -> list[str]:
        """Their names, in the order given."""
        return list(dict.fromkeys(entry.model for entry in self.entries))

    def title(self, name: str) -> str:
        """What pages and tables call a model."""
        return self.titles.get(name, name)

    def with_focus(self, model: str, **at: object) -> Self:
        """The same results, for the question whether one model beats each of the others.

        Args:
            model: One of `models`.
            **at: The study's own columns, where they tell the compared rows apart.

        Returns:
            Results whose verdicts, tables and page follow that question.
        """
        if model not in self.models:
            raise InputError(f"focus={model} is not among the models: {', '.join(self.models)}.")
        return dataclasses.replace(self, focus=[Side(model, at)])

    def get(self, model: str, metric: str, size: int | None = None, **at: object) -> Estimate:
        """A score, or a cost or a count of `results.csv`.

        Args:
            model: One of `models`.
            metric: A score's name, as in `results.csv`.
            size: The number of members. The default is all.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            The value with its 95% bounds.
        """
        return self._require(model, metric, {**at, "size": size})

    def curve(self, model: str, metric: str, **at: object) -> Estimate:
        """A score at every size. Give its `interval()` to `uq.plots`.

        Args:
            model: One of `models`.
            metric: A score's name, as in `results.csv`.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            An estimate `[M]`, or `[1]` if the members were trained together.
        """
        return self._require(model, metric, {**at, "size": ...})

    def dee(self, model: str, size: int | None = None, **at: object) -> Estimate:
        """How many networks of the reference reach the same CLL.

        Args:
            model: One of `models`.
            size: The number of members. The default is all.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            An estimate from 1 to the reference's size, or `inf` if no size reaches it.

        Reference:
            Ashukha et al. (2020), arXiv:2002.06470.
        """
        if not any(entry.metric == "dee" for entry in self.entries):
            raise InputError("DEE needs a deep ensemble to count in. Name it as the reference.")
        return self.get(model, "dee", size, **at)

    def difference(
        self,
        model: str,
        baseline: str,
        metric: str,
        size: int | None = None,
        *,
        against: Place | None = None,
        **at: object,
    ) -> Estimate:
        """`model` − `baseline`, paired.

        Args:
            model: One of `models`.
            baseline: The model to set it against.
            metric: A score's name, as in `results.csv`.
            size: The number of members. The default is all.
            against: The baseline's columns where they differ, as in `{"size": 1}`.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            The difference, with an interval that holds on its own.
        """
        return difference(self, Pair(model, baseline, metric, {**at, "size": size}, against or {}))

    def verdict(
        self,
        model: str,
        baseline: str,
        metric: str = "cll",
        size: int | None = None,
        *,
        against: Place | None = None,
        simultaneous: bool = True,
        **at: object,
    ) -> str:
        """Whether `model` beats `baseline`.

        It is about the methods if both have known training runs, and otherwise about these
        networks: the difference's `covers` says which.

        Args:
            model: One of `models`.
            baseline: The model to set it against.
            metric: A score with a direction and a value for each example. DEE is decided by CLL.
            size: The number of members. The default is all.
            against: The baseline's columns where they differ, as in `{"size": 1}`.
            simultaneous: Whether the verdicts on this score hold together 95 times in 100. Set it
                to False for one comparison that was planned.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            "better", "worse" or "undecided".
        """
        pair = Pair(model, baseline, metric, {**at, "size": size}, against or {})
        return decide(self, pair, simultaneous=simultaneous).word

    def tiers(self, metric: str = "cll", **at: object) -> list[list[str]]:
        """Ranks the models, as far as they can be told apart.

        Args:
            metric: As in `verdict`.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            Their names from best to worst, in tiers within which no two can be told apart.
        """
        metric = self._deciding(self.models[0], metric).name

        def beats(model: str, baseline: str) -> bool:
            return decide(self, Pair(model, baseline, metric, at)).word == BETTER

        return verdicts.tiers(ranked(self, metric, **at), beats)

    def needs(self, model: str, baseline: str, metric: str = "cll", **at: object) -> Needs:
        """About how much data would decide a difference of the size seen.

        Args:
            model: One of `models`.
            baseline: The model to set it against.
            metric: As in `verdict`.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            The test `examples` and training `runs` in all, and which of them is the `limit` now.
        """
        pair = Pair(model, baseline, self._deciding(model, metric).name, at)
        gap = difference(self, pair)
        if gap.deviations is None:
            raise InputError("needs rests on resamples, which these results lack. Run them again.")
        return verdicts.needs(gap, self._rule(pair))

    def __repr__(self) -> str:
        return f"ScoreTable of {', '.join(self.models)}"

    @functools.cached_property
    def _all_entries(self) -> list[Entry]:
        return [*self.entries, *self.diagrams]

    @functools.cached_property
    def _positions(self) -> dict[tuple[str, str], list[int]]:
        positions: dict[tuple[str, str], list[int]] = {}
        for position, entry in enumerate(self._all_entries):
            positions.setdefault((entry.model, entry.metric), []).append(position)
        return positions

    def _locate(self, model: str, metric: str, at: Place) -> _Address | None:
        """A column given as `...` keeps its axis. `size` defaults to its last, others to all."""
        for position in self._positions.get((model, metric), ()):
            own, points = {**DEFAULT_PLACE, **self._all_entries[position].at}, None
            for name, wanted in {"size": None, **at}.items():
                have = own.get(name)
                is_axis = isinstance(have, tuple)
                if is_axis and isinstance(wanted, tuple) and set(wanted) <= set(have):
                    points = tuple(have.index(point) for point in wanted)
                elif is_axis and wanted in have:
                    points = have.index(wanted)
                elif is_axis and wanted is None and name == "size":
                    points = len(have) - 1
                elif wanted not in (None, ..., have) and str(wanted) != have:
                    break
            else:
                return _Address(position, points)
        return None

    def _estimate_at(self, address: _Address) -> Estimate:
        entry, points = self._all_entries[address.position], address.points
        estimate = entry.estimate
        if points is not None:
            estimate = estimate[np.array(points) if isinstance(points, tuple) else points]
        return limited(self, entry.metric, estimate)

    def _require(self, model: str, metric: str, at: Place) -> Estimate:
        return self._estimate_at(self._address(model, metric, at))

    def _address(self, model: str, metric: str, at: Place) -> _Address:
        if (address := self._locate(model, metric, at)) is not None:
            return address
        if model not in self.models:
            raise InputError(f"{model!r} is not among the models: {', '.join(self.models)}.")
        if (model, metric) not in self._positions:
            if reason := self.unavailable.get(metric):
                raise InputError(f"{model} has no {metric}: {reason}")
            own = dict.fromkeys(entry.metric for entry in self.entries if entry.model == model)
            raise InputError(f"{model} has no {metric!r}. Choose from {', '.join(own)}.")
        wanted = {name: value for name, value in at.items() if value not in (None, ...)}
        places = (dict(self._all_entries[i].at) for i in self._positions[model, metric])
        example = max(places, key=lambda place: len(place.keys() & wanted.keys()))
        raise InputError(f"{model} has no {metric} at {wanted}. It has one at {example}.")

    def _addresses(self, pair: Pair) -> tuple[_Address, _Address]:
        own, other = (self._address(model, pair.metric, at) for model, at in pair.sides)
        return own, other

    def _deciding(self, model: str, metric: str) -> MetricInfo:
        # DEE rises with CLL, but stops at 1 and at the reference's size.
        found = metric_of(self, "cll" if metric in DEES else metric)
        if not found.ranks:
            self._address(model, metric, ANYWHERE)
            raise InputError(
                f"No verdict rests on {metric}: it needs a direction and a confidence interval. "
                "Binned errors are biased, so compare calibration_loss or cll."
            )
        return found

    @functools.cached_property
    def _recorded(self) -> dict[tuple[_Address, _Address], tuple[Estimate, Estimate]]:
        found = {}
        for pair, gap, deciding in self.recorded:
            own, other = self._addresses(pair)
            found[own, other], found[other, own] = (gap, deciding), (-gap, -deciding)
        return found

    @functools.cached_property
    def _groups(self) -> list[_Group]:
        """The families of the study's comparisons."""
        linked: dict[_Address, dict[_Address, Side]] = {}
        for pair in self.comparisons:
            if metric_of(self, pair.metric).ranks:
                sides: dict[_Address, Side] = {}
                for address, side in zip(self._addresses(pair), pair.sides, strict=True):
                    sides |= linked.get(address, {address: side})
                linked |= dict.fromkeys(sides, sides)
        distinct = {min(sides, key=repr): sides for sides in linked.values()}
        return [self._group_of(sides) for sides in distinct.values()]

    def _group_of(self, sides: Mapping[_Address, Side]) -> _Group:
        sides = dict(sorted(sides.items(), key=lambda item: item[0].position))
        first = next(iter(sides))
        entry = self._all_entries[first.position]
        in_focus = [index for index, address in enumerate(sides) if self._is_focus(address)]
        larger = find(self, entry.model, _ROUNDED_AS.get(entry.metric, ""), **sides[first].at)
        family = verdicts.Family(
            [self._estimate_at(address) for address in sides],
            bool(metric_of(self, entry.metric).higher_is_better),
            focus=in_focus[0] if len(in_focus) == 1 else None,
            magnitude=0.0 if larger is None else float(np.mean(larger.value)),
        )
        return _Group(entry.metric, sides, family)

    def _is_focus(self, address: _Address) -> bool:
        entry = self._all_entries[address.position]
        own = {**DEFAULT_PLACE, **entry.at}
        return any(
            model == entry.model and all(own.get(name) == value for name, value in at.items())
            for model, at in self.focus
        )

    def _group_for(self, side: Side, metric: str, other: _Address | None = None) -> _Group:
        """The study's family that has this row, at any size. Failing that, all models there."""
        address = self._address(side.model, metric, side.at)
        near = [
            group
            for group in self._groups
            if group.metric == metric and any(x.position == address.position for x in group.sides)
        ]
        if near:
            return max(near, key=lambda group: (address in group.sides, other in group.sides))
        run = self._all_entries[address.position].at.get(RUN)
        at = side.at if run is None else {**side.at, RUN: run}
        found = {self._locate(model, metric, at): Side(model, at) for model in self.models}
        sides = {address: side for address, side in found.items() if address is not None}
        key = frozenset(sides)
        if key not in self._default_groups:
            self._default_groups[key] = self._group_of(sides)
        return self._default_groups[key]

    @functools.cached_property
    def _default_groups(self) -> dict[frozenset[_Address], _Group]:
        return {}

    def _rule(self, pair: Pair) -> Rule:
        own, other = self._addresses(pair)
        _, sides, family = self._group_for(pair.sides[0], pair.metric, other)
        is_asked = own in sides and other in sides and list(sides)[family.baseline] in (own, other)
        return family.rule(self._estimate_at(own), self._estimate_at(other), is_asked)


def find(results: ScoreTable, model: str, metric: str, **at: object) -> Estimate | None:
    """A column given as `...` keeps its axis. `size` defaults to its last, and others to all."""
    address = results._locate(model, metric, at)
    return None if address is None else results._estimate_at(address)


def diagram_of(results: ScoreTable, model: str, name: str, **at: object) -> Estimate:
    """The arrays behind a figure, whose name a user's score may share."""
    return ScoreTable(results.diagrams).get(model, name, None, **at)


def has_diagram(results: ScoreTable, name: str) -> bool:
    return any(entry.metric == name for entry in results.diagrams)


def limited(results: ScoreTable, metric: str, estimate: Estimate) -> Estimate:
    if estimate.limits != UNLIMITED:
        return estimate
    return dataclasses.replace(estimate, limits=metric_of(results, metric).limits)


def metric_of(results: ScoreTable, name: str) -> MetricInfo:
    if name in results.metrics:
        return results.metrics[name]
    if name in BUILT_IN:
        return describe(BUILT_IN[name])
    return _DEE if name == "dee" else MetricInfo(name)


def sizes_of(results: ScoreTable, model: str, **at: object) -> tuple[int, ...]:
    """The ensemble sizes at which a model's first score is given."""
    known = (results._positions.get((model, metric)) for metric in ("cll", "nll", "accuracy"))
    positions = next(filter(None, known), None)
    entries = [results._all_entries[i] for i in positions] if positions else results.entries
    own = (entry.at for entry in entries if entry.model == model and at.items() <= entry.at.items())
    sizes = next(own).get("size", 1)
    return sizes if isinstance(sizes, tuple) else (int(str(sizes)),)


def ranked(results: ScoreTable, metric: str = "cll", **at: object) -> list[str]:
    """The models that have the score, best first."""
    found = {name: find(results, name, metric, **at) for name in results.models}
    values = {name: float(each) for name, each in found.items() if each is not None}
    return sorted(
        values, key=values.__getitem__, reverse=bool(metric_of(results, metric).higher_is_better)
    )


def difference(results: ScoreTable, pair: Pair) -> Estimate:
    """With a 95% interval that holds on its own."""
    own, other = results._addresses(pair)
    if (own, other) in results._recorded:
        return results._recorded[own, other][0]
    return results._estimate_at(own) - results._estimate_at(other)


def decide(
    results: ScoreTable, pair: Pair, *, these_networks: bool = False, simultaneous: bool = True
) -> Verdict:
    """The verdict on a pair, with the interval that decides it.

    Args:
        results: The table.
        pair: DEE is decided by CLL.
        these_networks: Whether to leave out the variance between training runs.
        simultaneous: False decides this pair alone, at 95%.
    """
    metric = results._deciding(pair.model, pair.metric)
    pair = pair._replace(metric=metric.name)
    gap, addresses = difference(results, pair), results._addresses(pair)
    if simultaneous and addresses in results._recorded:
        return Verdict(results._recorded[addresses][1], bool(metric.higher_is_better))
    rule = results._rule(pair)
    if not simultaneous:
        rule = rule._replace(level=LEVEL, prior=None)
    gap = gap.of_these_networks() if these_networks else gap
    return rule.decide(gap, bool(metric.higher_is_better))


def standings(
    results: ScoreTable, metric: str, model: str | None = None, **at: object
) -> Standings:
    """The family that `model` is in at those columns. The default is the first with the score."""
    scored = (name for name in results.models if results._locate(name, metric, at))
    model = model or next(scored, results.models[0])
    metric = results._deciding(model, metric).name
    return _standings(results, results._group_for(Side(model, at), metric))


def all_standings(results: ScoreTable) -> list[Standings]:
    """Of each family among the study's comparisons, but for those of whole curves."""
    return [
        _standings(results, group)
        for group in results._groups
        if not np.ndim(group.family.estimates[0].value)
        and metric_of(results, group.metric).higher_is_better is not None
    ]


def _standings(results: ScoreTable, group: _Group) -> Standings:
    family, sides = group.family, list(group.sides.values())
    rows = [_standing(results, group, sides[index]) for index in family.ranking]
    return Standings(group.metric, rows[0].side, sides[family.baseline], rows)


def standing_of(results: ScoreTable, side: Side, metric: str) -> Standing:
    """One row of the standings of its family."""
    group = results._group_for(side, metric)
    return _standing(results, group, side)


def _standing(results: ScoreTable, group: _Group, side: Side) -> Standing:
    metric, family = group.metric, group.family
    own, members = results._address(side.model, metric, side.at), list(group.sides.items())

    def against(index: int) -> Verdict | None:
        address, other = members[index]
        return None if address == own else decide(results, Pair.of(side, other, metric))

    best, verdict, estimate = family.ranking[0], against(family.baseline), results._estimate_at(own)
    of_best = verdict if family.baseline == best else against(best)
    # An infinite loss has no interval, and yet is never among the best.
    is_beaten = not np.isfinite(estimate.value) or (of_best is not None and of_best.word == WORSE)
    return Standing(side, estimate, verdict, not is_beaten)


def gains_from_calibration(results: ScoreTable, model: str, calibrated: str = "cll") -> bool:
    """Whether a `calibrated` log-likelihood clearly beats the model's own, for these networks."""
    if find(results, model, calibrated) is not None:
        loss, gain = results.get(model, "nll"), results.get(model, calibrated)
    else:  # Answers have a likelihood only of being right.
        loss, gain = (results.get(model, f"{x}confidence_nll") for x in ("", "calibrated_"))
        gain = -gain
    rule = Rule(magnitude=np.abs(loss.value))
    return rule.decide((loss + gain).of_these_networks(), higher_is_better=True).word == BETTER


def leaning(results: ScoreTable, model: str) -> str:
    """How a model is miscalibrated: "over", "under", "both" ways or "none". "" if it is untested.

    The tests of all models hold together, by Bonferroni's rule.
    """
    p_value = find(results, model, "miscalibration_p_value")
    if p_value is None:
        return ""
    # However many models there are, the least p-value that the test can give must count.
    if float(p_value) > max((1 - LEVEL) / len(results.models), _LEAST_P_VALUE):
        return "none"
    _, lower, upper = results.get(model, "overconfidence").of_these_networks()
    return "over" if lower > 0 else "under" if upper < 0 else "both"


def entries_of(model: str, scores: Mapping[str, Any], at: Place) -> list[Entry]:
    """A model's entries at one place, from estimates or plain numbers by name."""
    return [
        Entry(model, metric, score if isinstance(score, Estimate) else constant(score), at)
        for metric, score in scores.items()
    ]


def all_pairs(models: Iterable[str], metrics: Sequence[str], **at: object) -> list[Pair]:
    return [
        Pair(*two, metric, at) for two in itertools.combinations(models, 2) for metric in metrics
    ]
