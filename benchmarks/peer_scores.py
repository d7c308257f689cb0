"""The size curve as a careful PyTorch user writes it, with probmetrics and torchmetrics."""

import torch
from probmetrics.calibrators import TemperatureScalingCalibrator
from probmetrics.distributions import CategoricalLogits
from torch import Tensor
from torch.nn import functional
from torchmetrics.functional.classification import multiclass_calibration_error


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    calibrator = TemperatureScalingCalibrator()
    calibrator.fit_torch(CategoricalLogits(logits), labels)
    return 1 / calibrator.invtemp_


def ece(logits: Tensor, labels: Tensor) -> Tensor:
    return multiclass_calibration_error(logits, labels, logits.shape[1], validate_args=False)


def curve(members: Tensor, labels: Tensor, splits: Tensor, all_scores: bool) -> dict[str, Tensor]:
    """A loop over sizes and halves. It keeps a running sum, so it too is linear in the members."""
    total, sizes = torch.zeros_like(members[0]), []
    for size, member in enumerate(members, 1):
        total += member.softmax(1)
        logits = (total / size).log()
        by_split = [_held_out(logits, labels, split, all_scores) for split in splits]
        scores = {name: sum(one[name] for one in by_split) / len(splits) for name in by_split[0]}
        if all_scores:
            scores |= {"nll": functional.nll_loss(logits, labels), **_scores(logits, labels)}
        sizes.append(scores)
    return {name: torch.tensor([size[name] for size in sizes]) for name in sizes[0]}


def _held_out(logits: Tensor, labels: Tensor, split: Tensor, all_scores: bool) -> dict[str, Tensor]:
    own, other = (fit_temperature(logits[half], labels[half]) for half in (split, ~split))
    scaled = logits / torch.where(split, other, own)[:, None]
    scores = {"cll": -functional.cross_entropy(scaled, labels)}
    if all_scores:
        scores |= {f"calibrated_{name}": x for name, x in _scores(scaled, labels).items()}
        scores["temperature"] = torch.tensor((own + other) / 2)
    return scores


def _scores(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    probs = logits.softmax(1)
    confidence, prediction = probs.max(1)
    correct = (prediction == labels).float()
    kept = correct[confidence.argsort(descending=True)].cumsum(0) / torch.arange(1, len(labels) + 1)
    return {
        "accuracy": correct.mean(),
        "brier": (probs.square().sum(1) - 2 * probs[torch.arange(len(labels)), labels] + 1).mean(),
        "ece": ece(probs, labels),
        "au_arc": kept.mean(),
    }
