"""Tables of scores that are made from other tables."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from uq_jax.errors import InputError
from uq_jax.evaluation.equivalent import equivalent
from uq_jax.evaluation.estimate import Estimate, mean_of, with_shrunk_variance
from uq_jax.evaluation.results import RUN, Entry, ScoreTable, find


def merged(*parts: ScoreTable, entries: Iterable[Entry] = ()) -> ScoreTable:
    """The estimates of several tables, and then `entries`. It is no study's until it is named."""

    def joined(field: str) -> list[Any]:
        return [item for part in parts for item in getattr(part, field)]

    def united(field: str) -> dict[str, Any]:
        return {name: item for part in parts for name, item in getattr(part, field).items()}

    return ScoreTable(
        [*joined("entries"), *entries],
        joined("diagrams"),
        united("metrics"),
        comparisons=joined("comparisons"),
        focus=joined("focus"),
        recorded=joined("recorded"),
        titles=united("titles"),
        sampling=united("sampling"),
        unavailable=united("unavailable"),
    )


def concatenated(runs: Mapping[str, ScoreTable]) -> ScoreTable:
    """Tables told apart by a `run` column. Each keeps its families, and so its verdicts."""
    directions: dict[str, bool | None] = {}
    for metric in (metric for table in runs.values() for metric in table.metrics.values()):
        if directions.setdefault(metric.name, metric.higher_is_better) != metric.higher_is_better:
            raise InputError(
                f"The runs disagree on whether a higher {metric.name} is better. Give the two "
                "scores different names."
            )
    return merged(*(_as_run(table, name) for name, table in runs.items()))


def _as_run(table: ScoreTable, name: str) -> ScoreTable:
    def placed(item: Any) -> Any:
        inner = item.at.get(RUN)
        return item._replace(at={**item.at, RUN: name if inner is None else f"{name}: {inner}"})

    return dataclasses.replace(
        table,
        entries=list(map(placed, table.entries)),
        diagrams=list(map(placed, table.diagrams)),
        comparisons=list(map(placed, table.comparisons)),
        focus=list(map(placed, table.focus)),
        recorded=[each._replace(pair=placed(each.pair)) for each in table.recorded],
    )


def averaged(parts: Sequence[ScoreTable], **at: object) -> ScoreTable:
    """The mean of results on copies of the same examples, which are resampled together."""

    def means(tables: Iterable[Sequence[Entry]]) -> list[Entry]:
        return [
            twins[0]._replace(
                estimate=mean_of([e.estimate for e in twins]), at={**twins[0].at, **at}
            )
            for twins in zip(*tables, strict=True)
        ]

    entries, diagrams = means(p.entries for p in parts), means(p.diagrams for p in parts)
    return dataclasses.replace(parts[0], entries=entries, diagrams=diagrams)


def with_subgroups(whole: ScoreTable, parts: Sequence[ScoreTable]) -> ScoreTable:
    """The whole set's entries, and then each subgroup's, with its variance shrunk toward theirs."""

    def shrunk(entry: Entry, offset: int) -> Entry:
        columns = {name: x for name, x in entry.at.items() if name not in ("size", "subgroup")}
        of_all = find(whole, entry.model, entry.metric, **columns) or entry.estimate
        return entry._replace(estimate=with_shrunk_variance(entry.estimate, of_all, offset))

    entries = [shrunk(e, offset) for offset, part in enumerate(parts, 1) for e in part.entries]
    return dataclasses.replace(merged(whole, *parts), entries=[*whole.entries, *entries])


def dee_entries(
    entries: Iterable[Entry], reference: Estimate, metric: str = "dee"
) -> Iterator[Entry]:
    """Of every model, against a deep ensemble's CLL at each size."""
    for entry in entries:
        if entry.metric == "cll":
            yield entry._replace(metric=metric, estimate=equivalent(entry.estimate, reference))
