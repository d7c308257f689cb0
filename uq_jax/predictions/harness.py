"""The sample logs of lm-evaluation-harness, which `--log_samples` writes for each task."""

from collections.abc import Callable
from typing import Any

import numpy as np

from uq_jax.errors import InputError

Record = dict[str, Any]


def is_sample_log(records: list[Record]) -> bool:
    return all("filtered_resps" in record and "target" in record for record in records)


def as_records(samples: list[Record]) -> list[Record]:
    """Each question's id, the log-likelihoods of its choices as logits, and the true choice.

    The text fields of the question come along, such as its subject, for `--by` and `--groups`.
    """
    logits = [_log_likelihoods(sample) for sample in samples]
    labels = _true_choices(samples, logits)
    return [
        {"doc_id": sample.get("doc_id", row), "logits": logits[row], "label": labels[row]}
        | {"doc": _text_fields(sample.get("doc"))}
        for row, sample in enumerate(samples)
    ]


def _text_fields(doc: object) -> Record:
    fields = doc.items() if isinstance(doc, dict) else ()
    return {name: value for name, value in fields if isinstance(value, str) and not value.isdigit()}


def _log_likelihoods(sample: Record) -> list[float]:
    """A response is a pair: the log-likelihood, and whether greedy decoding gives that choice."""
    responses = sample["filtered_resps"]
    if "acc_mutual_info" in sample:  # Each choice is then scored again, without the question.
        responses = responses[: len(responses) // 2]
    try:
        if len(responses) > 1 and all(isinstance(response, list) for response in responses):
            return [float(response[0]) for response in responses]
    except (IndexError, TypeError, ValueError):
        pass
    raise InputError(
        f"in this log of lm-evaluation-harness, doc_id {sample.get('doc_id')} has no "
        "log-likelihood for each of several choices. Give the log of a multiple-choice task."
    )


def _true_choices(samples: list[Record], logits: list[list[float]]) -> list[int]:
    """A task writes its target as a choice's number, its text or its letter. `acc` tells which."""
    predicted = [int(np.argmax(row)) for row in logits]

    def from_accuracy(sample: Record, row: int) -> int:
        if len(logits[row]) > 2:
            raise ValueError("acc names the true choice only among two")
        return predicted[row] if float(sample["acc"]) else 1 - predicted[row]

    def agrees(label: int, row: int) -> bool:
        is_right = label == predicted[row]
        accuracy = samples[row].get("acc")
        # Scores that are no numbers are refused later, with their row.
        can_tell = accuracy in (0, 1) and np.isfinite(logits[row]).all()
        return 0 <= label < len(logits[row]) and (accuracy == is_right or not can_tell)

    readings: list[Callable[[Record, int], int]] = [
        lambda sample, _: int(sample["target"]),
        lambda sample, _: _choices(sample).index(str(sample["target"]).strip()),
        lambda sample, _: ord(str(sample["target"]).strip(" ()")) - ord("A"),
        from_accuracy,
    ]
    for reading in readings:
        try:
            labels = [reading(sample, row) for row, sample in enumerate(samples)]
        except (KeyError, IndexError, TypeError, ValueError):
            continue
        if all(agrees(label, row) for row, label in enumerate(labels)):
            return labels
    raise InputError(
        "in this log of lm-evaluation-harness, `target` does not name one true choice that agrees "
        "with `acc`. Save each question's log-likelihoods as `logits`, and its answer as `label`."
    )


def _choices(sample: Record) -> list[str]:
    requests = sample["arguments"]
    if isinstance(requests, dict):
        return [str(request["arg_1"]).strip() for request in requests.values()]
    return [str(request[1]).strip() for request in requests]
