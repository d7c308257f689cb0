"""A language model's predictions, reduced batch by batch to a few numbers for each token.

All that a score needs of the vocabulary is one sum, as a function of the temperature. That is kept
on a grid, and interpolated.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from uq_jax.calibrators.search import missing_gap
from uq_jax.calibrators.temperature import TemperatureScaling
from uq_jax.errors import InputError
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.evaluation.predictions import NO_EVENT, OF_ALL_CLASSES, Predictions
from uq_jax.metrics.inputs import as_array
from uq_jax.metrics.layouts import IGNORED_TOKEN
from uq_jax.metrics.outcomes import (
    OtherSums,
    Outcomes,
    Rows,
    at_least_one,
    outcomes_at,
    split_at_prediction,
)
from uq_jax.metrics.row_sums import OCTAVES, octave_totals
from uq_jax.predictions.checks import are_probabilities
from uq_jax.predictions.fit import check_shift

# The first tokens show whether the labels were shifted.
_CHECKED_TOKENS = 1000
_STEPS_IN_AN_OCTAVE, _OCTAVES, _NEIGHBOURS = 8, OCTAVES - 1, 8
_NODES = np.arange(_STEPS_IN_AN_OCTAVE * _OCTAVES + 1)
_CHUNK_ELEMENTS, _MAX_CHUNK = 2**22, 1024


class Tokens(Predictions):
    """All that `uq.evaluate` needs of a language model's logits, in 150 bytes for each token.

    Temperatures are found between 0.25 and 4.

    Attributes:
        labels: `[N]`, of the tokens that count, in the order given.
        sequences: `[N]`, the number of each token's sequence, from 0.
    """

    noun = "tokens"
    lacks: ClassVar[Mapping[str, str]] = {
        "event": NO_EVENT,
        **dict.fromkeys(
            (*OF_ALL_CLASSES, "calibrated squares"),
            "it needs all the logits, which Tokens do not keep. Score a sample of them as arrays.",
        ),
    }
    curve_metrics = (*Predictions.curve_metrics, "perplexity", "calibrated_perplexity")

    @classmethod
    def from_batches(cls, batches: Iterable[tuple[ArrayLike, ArrayLike]]) -> Self:
        """Reads each batch once, and keeps none.

        Args:
            batches: Pairs of logits `[B, T, V]` and labels `[B, T]`, where -100 marks a token to
                ignore. B and T may vary. `logits[b, t]` must predict `labels[b, t]`, so for a
                causal model pass `logits[:, :-1]` and `input_ids[:, 1:]`.

        Returns:
            The tokens of all batches.

        Example:
            >>> logits, labels = np.tile([0.5, 0], (4, 4, 1)), np.tile([0, 0, 1, -100], (4, 1))
            >>> tokens = uq.Tokens.from_batches([(logits, labels)])
            >>> tokens, round(float(tokens.fit_temperature().temperature), 3)
            (Tokens(tokens=12, sequences=4, classes=2), 0.721)
        """
        # Bytes grow in place, where joining the batches' tables would hold them twice.
        parts, tables, seen, classes = [], bytearray(), 0, None
        samples = []
        for logits, labels in batches:
            logits, labels = as_array(logits), np.asarray(as_array(labels))
            _check_batch(logits, labels, classes)
            places, classes = np.nonzero(labels != IGNORED_TOKEN), logits.shape[-1]
            own = labels[places].astype(np.int32)
            table = _tabulate(logits, places, own)
            if (is_spoiled := np.isnan(table[:, 2])).any():
                sequence, token = (axis[is_spoiled.argmax()] for axis in places)
                raise InputError(
                    f"The logits of token {token} in sequence {seen + sequence} hold NaN or +inf. "
                    f"Correct them, or give it the label {IGNORED_TOKEN}."
                )
            if sum(sample.shape[1] for sample in samples) < _CHECKED_TOKENS and len(own):
                samples.append(_checked_sample(logits, labels, places))
                predicted, *around = np.concatenate(samples, axis=1)
                check_shift(predicted, np.stack(around), are_tokens=True)
            parts.append((own, (seen + places[0]).astype(np.int32)))
            tables += table.tobytes()
            seen += len(labels)
            del logits  # Or two batches would be in memory at once.
        if classes is None or not any(len(part[0]) for part in parts):
            raise InputError("There is no token to score. A generator can be read only once.")
        labels, sequences = map(np.concatenate, zip(*parts, strict=True))
        table = np.frombuffer(tables, np.float32).reshape(len(labels), -1)
        tokens = cls.lazy(lambda *_: table, (1, 1, len(labels), classes))
        tokens.labels, tokens.sequences = labels, sequences
        return tokens

    def outcomes(
        self, run: int, members: Sequence[int], task: Task
    ) -> tuple[Outcomes, HeldOut, None]:
        return (*_outcomes(self.read(run), task), None)

    def fit_temperature(self) -> TemperatureScaling:
        """The temperature that minimises the NLL of all these tokens, as a calibrator."""
        (node,), converged = _best_nodes(self.read(), np.ones((1, self.shape.examples), bool))
        temperature = jnp.float32(1 / _beta(node))
        return TemperatureScaling(temperature, jnp.array(converged), num_classes=self.shape.classes)

    def __repr__(self) -> str:
        counts = self.shape.examples, len(np.unique(np.asarray(self.sequences))), self.shape.classes
        return "Tokens(tokens={}, sequences={}, classes={})".format(*counts)


def _check_batch(logits: np.ndarray, labels: np.ndarray, classes: int | None) -> None:
    if logits.ndim != 3 or labels.shape != logits.shape[:2] or logits.shape[-1] < 2:
        raise InputError(
            f"A batch needs logits [B, T, V] and labels [B, T], not {logits.shape} and "
            f"{labels.shape}. For one sequence, add a first axis."
        )
    if classes not in (None, logits.shape[-1]):
        raise InputError(f"A batch has {logits.shape[-1]} classes, but the first had {classes}.")
    own = labels[labels != IGNORED_TOKEN]
    if labels.dtype.kind not in "iu" or ((own < 0) | (own >= logits.shape[-1])).any():
        raise InputError(
            f"Labels must be integers in [0, {logits.shape[-1]}), or {IGNORED_TOKEN} to ignore a "
            f"token, not {labels.dtype} from {own.min(initial=0)} to {own.max(initial=0)}."
        )


def _checked_sample(logits: Any, labels: np.ndarray, places: tuple[np.ndarray, ...]) -> np.ndarray:
    """`[4, n]` for some tokens: the prediction, and the previous, the own and the next label."""
    count = min(max(_CHUNK_ELEMENTS // logits.shape[-1], 128), _CHECKED_TOKENS)
    sequences, positions = (axis[:count] for axis in places)
    rows = np.asarray(logits)[sequences, positions].astype(np.float32)
    if are_probabilities(rows):
        raise InputError(
            "These are probabilities: each token's row is non-negative and sums to 1. Give the "
            "logits, or uq.from_probs of these."
        )
    padded = np.pad(labels.astype(np.int64), ((0, 0), (1, 1)), constant_values=IGNORED_TOKEN)
    return np.stack([rows.argmax(-1), *(padded[sequences, positions + step] for step in range(3))])


def _tabulate(logits: np.ndarray, places: tuple[np.ndarray, ...], labels: np.ndarray) -> np.ndarray:
    """In chunks of one shape, so that batches of any length share one compilation."""
    size = min(max(_CHUNK_ELEMENTS // logits.shape[-1], 1), _MAX_CHUNK)
    parts = [np.zeros((0, 3 + len(_NODES)), np.float32)]
    for start in range(0, len(labels), size):
        rows = np.minimum(np.arange(start, start + size), len(labels) - 1)
        chunk = logits[places[0][rows], places[1][rows]]
        parts.append(np.asarray(_summarise(chunk, labels[rows])))
    return np.concatenate(parts)[: len(labels)]


@jax.jit
def _summarise(logits: Array, labels: Array) -> Array:
    """`[N, 3 + nodes]`: the fields of `Rows`, and the other classes' log sum at each node."""
    rows = split_at_prediction(logits, labels)
    betas = jnp.asarray(_beta(range(_STEPS_IN_AN_OCTAVE)), jnp.float32)
    totals = octave_totals(rows.logits, rows.prediction, rows.offset, betas)[: len(_NODES)]
    logs = jnp.log(at_least_one(jnp.stack(totals, -1)))
    return jnp.column_stack([rows.margin, rows.label_gap, rows.correct, logs])


def _beta(node: ArrayLike) -> np.ndarray:
    return 2 ** (np.divide(node, _STEPS_IN_AN_OCTAVE) - _OCTAVES / 2)


def _around(node: float) -> np.ndarray:
    first = np.clip(int(node) - _NEIGHBOURS // 2 + 1, 0, len(_NODES) - _NEIGHBOURS)
    return _NODES[first : first + _NEIGHBOURS]


def _log_total(table: np.ndarray, node: float) -> np.ndarray:
    """By Lagrange's polynomial through the nearest nodes."""
    near = _around(node)
    shares = [np.prod((node - near[near != own]) / (own - near[near != own])) for own in near]
    return table[:, 3 + near[0] : 4 + near[-1]] @ np.array(shares, np.float32)


def _rows_of(table: np.ndarray) -> Rows:
    return Rows._make([*np.zeros((3, 0), np.float32), *table[:, :3].T])


_missing_gap = jax.jit(missing_gap)


def _best_nodes(table: np.ndarray, subsets: np.ndarray) -> tuple[np.ndarray, bool]:
    """Where each subset `[K, N]` has its least regularised NLL, and if that is inside the grid."""
    is_possible = np.isfinite(table[:, 1])
    margin, gap = np.where(is_possible, table[:, :2].T, 0).astype(np.float64)
    missing = [_missing_gap(_rows_of(table), subset) for subset in subsets]
    losses = np.outer(missing, _beta(_NODES))
    for node in _NODES:
        loss = _beta(node) * gap - scipy.special.log_expit(
            _beta(node) * margin - table[:, 3 + node]
        )
        losses[:, node] += [(loss * is_possible) @ subset for subset in subsets]

    def minimum(losses: np.ndarray) -> float:
        near = _around(best := int(losses.argmin()))
        points = np.linspace(max(best - 1, 0), min(best + 1, _NODES[-1]), 20_001)
        return points[Polynomial.fit(near, losses[near], _NEIGHBOURS - 1)(points).argmin()]

    nodes = np.array([minimum(own) for own in losses])
    return nodes, bool(((nodes > 0) & (nodes < _NODES[-1])).all())


def _outcomes(table: np.ndarray, task: Task) -> tuple[Outcomes, HeldOut]:
    subsets = np.asarray(task.protocol.subsets(task.fitted))
    nodes, converged = _best_nodes(table, subsets.reshape(-1, len(table)))
    chosen = np.asarray(task.protocol.by_example(jnp.arange(nodes.size).reshape(subsets.shape[:2])))
    log_total = np.take_along_axis(np.stack([_log_total(table, x) for x in nodes]), chosen, 0)
    betas = _beta(nodes).astype(np.float32)
    rows = _rows_of(table)
    middle = 3 + len(_NODES) // 2
    raw = _at(rows, np.float32(1), table[:, middle], table[:, middle + _STEPS_IN_AN_OCTAVE])
    scaled = _at(rows, betas[chosen], log_total, np.float32(np.nan))
    facts = (1 / betas).mean(), converged, np.float32(0), betas[0]
    return raw, HeldOut(scaled, *map(jnp.asarray, (betas[chosen], *facts)))


@jax.jit
def _at(rows: Rows, beta: Array, log_total: Array, log_squares: Array) -> Outcomes:
    return outcomes_at(rows, beta, OtherSums(log_total, log_squares))
