"""Estimates by model, size, metric and a study's columns, and all that follows from them."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.evaluation import verdicts
from uq_jax.evaluation.bootstrap import LEVEL
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate, mean_of, steadied
from uq_jax.evaluation.metric import Metric, ranks
from uq_jax.evaluation.verdicts import Needs

if TYPE_CHECKING:
    import pandas as pd

    from uq_jax.report.page import Page

# The values of columns, such as {"split": "test", "severity": 3}.
Place = Mapping[str, object]
ANYWHERE: Place = {}
_DEE = Metric("dee", label="DEE", higher_is_better=True)
DEES = ("dee", "dee_scratch")
DEFAULT_PLACE = {"split": "test", "calibrator": "none"}


class Entry(NamedTuple):
    """A column of `at` whose value is a tuple, such as the sizes, is the estimate's axis."""

    model: str
    metric: str
    estimate: Estimate
    at: Place


class Pair(NamedTuple):
    """A difference that a study reports. The baseline is `at` the same, but for `against`."""

    model: str
    baseline: str
    metric: str
    at: Place = ANYWHERE
    against: Place = ANYWHERE


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Results:
    """What `evaluate` and every study return. In a notebook it shows its finding and its table.

    Keywords choose among a study's own columns, as in `get("vit", "cll", severity=3)`. One that is
    left out has its first value in the table: the test split, clean images, no calibrator, all
    subgroups. `size` defaults to each model's full size.
    """

    _entries: Sequence[Entry]
    _diagrams: Sequence[Entry] = ()
    _metrics: Mapping[str, Metric] = dataclasses.field(default_factory=dict)
    _pairs: Sequence[Pair] = ()
    # The comparisons whose verdicts hold together. The default is all pairs that may have one.
    _family: Sequence[Pair] | None = None
    _reference: str | None = None
    _kind: str = "classes"  # of the predictions
    # Why the predictions could not give a score, by its name.
    _unavailable: Mapping[str, str] = dataclasses.field(default_factory=dict)
    _page: "Callable[[Results], Page] | None" = None

    @property
    def models(self) -> list[str]:
        """Their names, in the order given."""
        return list(dict.fromkeys(entry.model for entry in self._entries))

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
        if not any(entry.metric == "dee" for entry in self._entries):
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
        at = {**at, "size": size}
        return self._require(model, metric, at) - self._require(
            baseline, metric, {**at, **(against or {})}
        )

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

        It is about the methods if both have several training runs, and otherwise about these
        networks: the difference's `covers` says which.

        Args:
            model: One of `models`.
            baseline: The model to set it against.
            metric: A score with a direction and a value for each example. DEE is decided by CLL.
            size: The number of members. The default is all.
            against: The baseline's columns where they differ, as in `{"size": 1}`.
            simultaneous: Whether all verdicts of a page hold together 95 times in 100. Set it to
                False for one comparison that was planned.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            "better", "worse" or "undecided".
        """
        found = self._deciding(model, metric)
        pair = Pair(model, baseline, found.name, {**at, "size": size}, against or {})
        sign = int(direction(self, pair, None if simultaneous else LEVEL))
        return verdicts.WORDS[sign if found.higher_is_better else -sign]

    def tiers(self, metric: str = "cll", **at: object) -> list[list[str]]:
        """Ranks the models, as far as they can be told apart.

        Args:
            metric: As in `verdict`.
            **at: The study's own columns, such as `severity=3`.

        Returns:
            Their names from best to worst, in tiers within which no two can be told apart.
        """
        metric = self._deciding(self.models[0], metric).name
        return verdicts.tiers(
            ranked(self, metric, **at),
            lambda a, b: (
                self.verdict(a, b, metric, None, against=None, simultaneous=True, **at) == "better"
            ),
        )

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
        gap = difference(self, Pair(model, baseline, self._deciding(model, metric).name, at))
        if gap._shifts is None:
            raise InputError("needs rests on resamples, which a merged table lacks. Use evaluate.")
        return verdicts.needs(gap, self._level)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each number, as in `results.csv`."""
        from uq_jax.report.frames import results_frame

        return results_frame(self)

    def to_latex(
        self,
        metrics: Sequence[str | Metric] | None = None,
        digits: int | Mapping[str, int] | None = None,
        *,
        spread: str | None = None,
    ) -> str:
        """The table for a paper, for booktabs. The best is bold, with all that it does not beat.

        Args:
            metrics: The columns. The default is those of `table.tex`.
            digits: Decimals, for all columns or by metric. The default is 2 for percentages and
                DEE, and 3 for the rest.
            spread: "interval" for the 95% bounds, "std" for ± the standard deviation over runs, or
                "none". The default is "std" if every row is seeds of one network.

        Returns:
            The LaTeX source.
        """
        from uq_jax.report.latex import latex_table

        return latex_table(page_of(self), metrics, digits, spread)

    def save(self, workdir: str | os.PathLike[str]) -> None:
        """Writes the CSVs, `table.tex`, the figures and `report.html`.

        Args:
            workdir: The folder to write to.
        """
        from uq_jax.report.publish import save

        save(self, workdir)

    def save_figures(self, folder: str | os.PathLike[str], width: float = 3.25) -> None:
        """Writes each figure as a PDF, with text that prints at 7 to 8 pt.

        Args:
            folder: Where to write them.
            width: In inches. The default is one column of a two-column paper.
        """
        from uq_jax.report.publish import save_figures

        save_figures(self, folder, width)

    def __repr__(self) -> str:
        return page_of(self).as_text() if self._page else f"Results of {', '.join(self.models)}"

    def _repr_html_(self) -> str | None:
        return page_of(self).as_html() if self._page else None

    @functools.cached_property
    def _level(self) -> float:
        return verdicts.joint_level(difference(self, pair) for pair in family(self))

    @functools.cached_property
    def _index(self) -> dict[tuple[str, str], list[Entry]]:
        index: dict[tuple[str, str], list[Entry]] = {}
        for entry in itertools.chain(self._entries, self._diagrams):
            index.setdefault(entry[:2], []).append(entry)
        return index

    def _deciding(self, model: str, metric: str) -> Metric:
        # DEE rises with CLL, but stops at 1 and at the reference's size.
        if not ranks(found := metric_of(self, "cll" if metric in DEES else metric)):
            self._require(model, metric, ANYWHERE)
            raise InputError(
                f"No verdict rests on {metric}: it needs a direction and a value for each example. "
                "Binned errors are biased, so rank by cll."
            )
        return found

    def _require(self, model: str, metric: str, at: Place) -> Estimate:
        if (estimate := find(self, model, metric, **at)) is not None:
            return estimate
        if model not in self.models:
            raise InputError(f"{model!r} is not among the models: {', '.join(self.models)}.")
        if (model, metric) not in self._index:
            if reason := self._unavailable.get(metric):
                raise InputError(f"{model} has no {metric}: {reason}")
            own = dict.fromkeys(entry.metric for entry in self._entries if entry.model == model)
            raise InputError(f"{model} has no {metric!r}. Choose from {', '.join(own)}.")
        wanted = {name: value for name, value in at.items() if value not in (None, ...)}
        places = (dict(entry.at) for entry in self._index[model, metric])
        example = max(places, key=lambda place: len(place.keys() & wanted.keys()))
        raise InputError(f"{model} has no {metric} at {wanted}. It has one at {example}.")


def find(results: Results, model: str, metric: str, **at: object) -> Estimate | None:
    """A column given as `...` keeps its axis. `size` defaults to its last, and others to all."""
    for entry in results._index.get((model, metric), ()):
        estimate, own = entry.estimate, {**DEFAULT_PLACE, **entry.at}
        for name, wanted in {"size": None, **at}.items():
            have = own.get(name)
            if isinstance(have, tuple) and isinstance(wanted, tuple) and set(wanted) <= set(have):
                estimate = estimate[np.array([have.index(point) for point in wanted])]
            elif isinstance(have, tuple) and wanted in have:
                estimate = estimate[have.index(wanted)]
            elif isinstance(have, tuple) and wanted is None and name == "size":
                estimate = estimate[-1]
            elif wanted not in (None, ..., have) and str(wanted) != have:
                break
        else:
            return limited(results, metric, estimate)
    return None


def diagram_of(results: Results, model: str, name: str, **at: object) -> Estimate:
    """The arrays behind a figure, whose name a user's score may share."""
    return Results(results._diagrams).get(model, name, None, **at)


def limited(results: Results, metric: str, estimate: Estimate) -> Estimate:
    if estimate._limits != Estimate._limits:
        return estimate
    return dataclasses.replace(estimate, _limits=metric_of(results, metric).limits)


def metric_of(results: Results, name: str) -> Metric:
    return (
        results._metrics.get(name)
        or BUILT_IN.get(name)
        or (_DEE if name == "dee" else Metric(name))
    )


def sizes_of(results: Results, model: str, **at: object) -> tuple[int, ...]:
    known = (results._index.get((model, metric)) for metric in ("cll", "nll", "accuracy"))
    entries = next(filter(None, known))
    sizes = next(entry for entry in entries if at.items() <= entry.at.items()).at["size"]
    return sizes if isinstance(sizes, tuple) else (int(str(sizes)),)


def page_of(results: Results) -> "Page":
    assert results._page is not None
    return results._page(results)


def ranked(results: Results, metric: str = "cll", **at: object) -> list[str]:
    """The models that have the score, best first."""
    found = {name: find(results, name, metric, **at) for name in results.models}
    values = {name: float(each) for name, each in found.items() if each is not None}
    return sorted(
        values, key=values.__getitem__, reverse=bool(metric_of(results, metric).higher_is_better)
    )


def difference(results: Results, pair: Pair) -> Estimate:
    own = results._require(pair.model, pair.metric, pair.at)
    return own - results._require(pair.baseline, pair.metric, {**pair.at, **pair.against})


def direction(
    results: Results, pair: Pair, level: float | None = None, networks: bool = False
) -> np.ndarray:
    """Of a difference beyond doubt: 1, -1 or 0. With `networks`, these are taken as given."""
    gap = difference(results, pair)
    baseline = results._require(pair.baseline, pair.metric, {**pair.at, **pair.against})
    gap = gap.of_these_networks() if networks else gap
    return verdicts.direction(gap, baseline, level or results._level)


def family(results: Results) -> list[Pair]:
    pairs = results._pairs if results._family is None else results._family
    return [pair for pair in pairs if ranks(metric_of(results, pair.metric))]


def all_pairs(models: Iterable[str], metrics: Sequence[str], **at: object) -> list[Pair]:
    return [
        Pair(*two, metric, at) for two in itertools.combinations(models, 2) for metric in metrics
    ]


def merged(*parts: Results, entries: Iterable[Entry] = ()) -> Results:
    """The estimates of several, and then `entries`."""
    return Results(
        [*(entry for part in parts for entry in part._entries), *entries],
        [entry for part in parts for entry in part._diagrams],
        {name: metric for part in parts for name, metric in part._metrics.items()},
    )


def averaged(parts: Sequence[Results], **at: object) -> Results:
    """The mean of results on copies of the same examples, which are resampled together."""

    def means(tables: Iterable[Sequence[Entry]]) -> list[Entry]:
        return [
            twins[0]._replace(
                estimate=mean_of([e.estimate for e in twins]), at={**twins[0].at, **at}
            )
            for twins in zip(*tables, strict=True)
        ]

    return Results(
        means(p._entries for p in parts), means(p._diagrams for p in parts), parts[0]._metrics
    )


def with_subgroups(whole: Results, parts: Sequence[Results]) -> Results:
    def steady(entry: Entry, turn: int) -> Entry:
        of_all = find(whole, entry.model, entry.metric) or entry.estimate
        return entry._replace(estimate=steadied(entry.estimate, of_all, turn))

    entries = [steady(e, turn) for turn, part in enumerate(parts, 1) for e in part._entries]
    return dataclasses.replace(merged(whole, *parts), _entries=[*whole._entries, *entries])


def dee_entries(
    entries: Iterable[Entry], reference: Estimate, metric: str = "dee"
) -> Iterator[Entry]:
    """Of every model, against a deep ensemble's CLL at each size."""
    for entry in entries:
        if entry.metric == "cll":
            sizes = slice(None) if np.ndim(entry.estimate.value) else None
            dee = verdicts.equivalent(entry.estimate[sizes], reference)
            yield entry._replace(metric=metric, estimate=dee[sizes or 0])
