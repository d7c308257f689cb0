"""Applies a saved calibrator without JAX.

This file needs only NumPy and safetensors, and imports nothing from uq_jax, so a service can also
take a copy of it.
"""

import os
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from safetensors import safe_open

__all__ = ["load"]

_Arrays = Mapping[str, np.ndarray]
_FORMAT_VERSION = 1
_EDGE_TOLERANCE = 1e-6  # A probability this close above a bin's edge counts as on it.


def load(path: str | os.PathLike[str]) -> Callable[[ArrayLike], np.ndarray]:
    """Reads any calibrator that `calibrate` can choose, as a NumPy function.

    Args:
        path: A file from `uq-jax calibrate` or `uq.save_calibrator`.

    Returns:
        A function from logits `[..., C]` to calibrated float64 probabilities. If the model gives
        probabilities, pass their logarithm. A multi-label model's logits are its log-odds.
    """
    with safe_open(path, "numpy") as file:
        about = file.metadata() or {}
        saved = {name: file.get_tensor(name).astype(np.float64) for name in file.keys()}  # noqa: SIM118
    kind = about.get("kind", "")
    if kind not in _MAPS or int(about["format_version"]) > _FORMAT_VERSION:
        raise ValueError(f"{path} holds {kind or 'no calibrator'}, which only uq_jax can apply.")
    classes, is_per_label = int(about["num_classes"]), "per_label" in about or "per_label" in kind

    def calibrated(logits: ArrayLike) -> np.ndarray:
        logits = np.asarray(logits, np.float64)
        if logits.shape[-1:] != (classes,):
            raise ValueError(f"The calibrator needs logits [..., {classes}], not {logits.shape}.")
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if about.get("input") == "log_probs":
                logits = _log_softmax(logits)
            mapped = _MAPS[kind](logits, saved)
            return np.exp(_log_sigmoid(mapped) if is_per_label else _log_softmax(mapped))

    return calibrated


def _vector(logits: np.ndarray, saved: _Arrays) -> np.ndarray:
    return np.where(np.isneginf(logits), logits, saved["weight"] * logits + saved["bias"])


def _dirichlet(logits: np.ndarray, saved: _Arrays) -> np.ndarray:
    log_probs = _log_softmax(logits)
    features = np.where(np.isneginf(log_probs), saved["log_floor"], log_probs)
    return features @ saved["weight"].T + saved["bias"]


def _ensemble_temperature(logits: np.ndarray, saved: _Arrays) -> np.ndarray:
    scaled, raw = (np.exp(_log_softmax(logits / t)) for t in (saved["temperature"], 1))
    weights = saved["weights"]
    return np.log(weights[0] * scaled + weights[1] * raw + weights[2] / logits.shape[-1])


def _meta_cal(logits: np.ndarray, saved: _Arrays) -> np.ndarray:
    log_probs = _log_softmax(logits)
    terms = np.where(np.isneginf(log_probs), 0, np.exp(log_probs) * log_probs)
    is_rejected = -terms.sum(-1, keepdims=True) > saved["max_entropy"]
    return np.where(is_rejected, 0, logits / saved["temperature"])


def _platt_line(log_odds: np.ndarray, saved: _Arrays) -> np.ndarray:
    limited = np.where(np.isinf(log_odds), np.sign(log_odds) * saved["limit"], log_odds)
    return saved["slope"] * limited + saved["intercept"]


def _platt(logits: np.ndarray, saved: _Arrays) -> np.ndarray:
    log_odds = _platt_line(logits[..., 1] - logits[..., 0], saved)
    return np.stack([np.zeros_like(log_odds), log_odds], -1)


def _histogram(logits: np.ndarray, saved: _Arrays) -> np.ndarray:
    def binned(log_probs: np.ndarray) -> np.ndarray:
        probs, (classes, bins) = np.exp(log_probs), saved["count"].shape
        index = np.ceil(np.nan_to_num(probs) * bins * (1 - _EDGE_TOLERANCE)).astype(int) - 1
        cell = np.arange(classes), index.clip(0, bins - 1)
        return np.where(saved["count"][cell] > 0, saved["frequency"][cell], probs)

    return _map_each_class(binned, logits, saved)


def _isotonic(logits: np.ndarray, saved: _Arrays) -> np.ndarray:
    def interpolated(log_probs: np.ndarray) -> np.ndarray:
        # The top class's complement is summed from the others, since 1 - p would round to 0.
        is_top = np.arange(log_probs.shape[-1]) == log_probs.argmax(-1, keepdims=True)
        others = np.logaddexp.reduce(np.where(is_top, -np.inf, log_probs), -1, keepdims=True)
        complement = np.where(is_top, others, np.log1p(-np.exp(log_probs)))
        return _through_knots(log_probs - complement, saved)

    if "log_odds" not in saved:
        raise ValueError("This isotonic calibrator is old. Load it with uq_jax and save it again.")
    return _map_each_class(interpolated, logits, saved)


def _per_label_isotonic(log_odds: np.ndarray, saved: _Arrays) -> np.ndarray:
    probs = _through_knots(log_odds, saved).clip(0, 1)
    return np.where(saved.get("scarce", 0), log_odds, np.log(probs) - np.log1p(-probs))


def _through_knots(log_odds: np.ndarray, saved: _Arrays) -> np.ndarray:
    """Each column through its own knots, linearly in the probability."""
    columns = []
    for index, (knots, outputs) in enumerate(zip(saved["log_odds"], saved["outputs"], strict=True)):
        odds = np.clip(log_odds[..., index], knots[0], knots[-1])
        right = np.searchsorted(knots, odds).clip(0, len(knots) - 1)
        left = np.maximum(right - 1, 0)
        low, high = knots[left], knots[right]
        share = np.exp(_log_sigmoid(odds) - _log_sigmoid(high)) * np.expm1(low - odds)
        share = share / np.where(high > low, np.expm1(low - high), 1)
        columns.append(outputs[left] + share * (outputs[right] - outputs[left]))
    return np.stack(columns, -1)


def _map_each_class(
    to_probs: Callable[[np.ndarray], np.ndarray], logits: np.ndarray, saved: _Arrays
) -> np.ndarray:
    """Scarce classes keep their probability. The others share the rest as `to_probs` says."""
    log_probs, scarce = _log_softmax(logits), saved.get("scarce", 0)
    others = np.where(scarce, -np.inf, logits)
    others = _log_softmax(np.where(np.isneginf(others).all(-1, keepdims=True), logits, others))
    mapped = np.where(scarce, 0, to_probs(others))
    mapped = np.where(mapped.sum(-1, keepdims=True) == 0, np.exp(others), mapped)
    total = np.where(scarce, 0, np.exp(log_probs)).sum(-1, keepdims=True)
    return np.where(scarce, log_probs, np.log(total * mapped / mapped.sum(-1, keepdims=True)))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    gaps = logits - logits.max(-1, keepdims=True)
    return gaps - np.logaddexp.reduce(gaps, -1, keepdims=True)


def _log_sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -log_odds)


_MAPS: dict[str, Callable[[np.ndarray, _Arrays], np.ndarray]] = {
    "none": lambda logits, saved: logits,
    "temperature": lambda logits, saved: logits / saved["temperature"],
    "platt": _platt,
    "vector": _vector,
    "dirichlet": _dirichlet,
    "ensemble_temperature": _ensemble_temperature,
    "histogram": _histogram,
    "isotonic": _isotonic,
    "meta_cal": _meta_cal,
    "per_label_platt": _platt_line,
    "per_label_isotonic": _per_label_isotonic,
    "changed_prior": lambda logits, saved: logits + saved["log_ratio"],
}
