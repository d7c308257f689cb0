"""The definitions, in plain float64. Nothing here shares code with the library."""

import numpy as np
import scipy.optimize
import scipy.special


def log_probs(logits):
    return scipy.special.log_softmax(np.asarray(logits, np.float64), axis=-1)


def probs(logits):
    return np.exp(log_probs(logits))


def mixture(members):
    return scipy.special.logsumexp(log_probs(members), axis=0) - np.log(len(members))


def correct(logits, labels):
    return np.argmax(logits, -1) == labels


def accuracy(logits, labels):
    return correct(logits, labels).mean()


def nll(logits, labels):
    return -log_probs(logits)[np.arange(len(labels)), labels].mean()


def brier(logits, labels):
    return ((probs(logits) - np.eye(logits.shape[-1])[labels]) ** 2).sum(-1).mean()


def bins(p, hits, num_bins=15, binning="width"):
    """Count, frequency and mean probability of each filled bin."""
    if binning == "width":
        index = np.maximum(np.ceil(p * num_bins), 1)
    else:
        ranks = -(-np.arange(1, num_bins) * len(p) // num_bins)
        index = np.searchsorted(np.sort(p)[ranks - 1], p) if len(p) else p
    rows = [((index == b).sum(), hits[index == b].mean(), p[index == b].mean()) for b in set(index)]
    return np.reshape(rows, (-1, 3)).T


def top_bins(logits, labels, **options):
    return bins(probs(logits).max(-1), correct(logits, labels), **options)


def ece(logits, labels, **options):
    count, frequency, confidence = top_bins(logits, labels, **options)
    return count @ abs(frequency - confidence) / len(labels)


def ece_mass(logits, labels):
    return ece(logits, labels, binning="mass")


def mce(logits, labels):
    _, frequency, confidence = top_bins(logits, labels)
    return abs(frequency - confidence).max()


def squared_calibration_error(logits, labels):
    total = 0
    for count, frequency, confidence in top_bins(logits, labels, binning="mass").T:
        if count > 1:
            noise = frequency * (1 - frequency) / (count - 1)
            total += count * ((frequency - confidence) ** 2 - noise)
    return total / len(labels)


def class_gaps(logits, labels, binning, threshold=-1):
    """For each class, the summed gap and the number of probabilities kept."""
    rows = []
    for index, p in enumerate(probs(logits).T):
        kept = p > threshold
        count, frequency, confidence = bins(p[kept], (labels == index)[kept], binning=binning)
        rows.append((count @ abs(frequency - confidence), kept.sum()))
    return np.transpose(rows)


def sce(logits, labels):
    return class_gaps(logits, labels, "width")[0].mean() / len(labels)


def ace(logits, labels):
    return class_gaps(logits, labels, "mass")[0].mean() / len(labels)


def tace(logits, labels):
    return class_gaps(logits, labels, "mass", 1e-3)[0].mean() / len(labels) / 15


def log_odds(logits):
    ordered = np.sort(np.asarray(logits, np.float64), -1)
    return ordered[:, -1] - scipy.special.logsumexp(ordered[:, :-1], axis=-1)


def kept_accuracies(logits, labels):
    _, group, size = np.unique(-log_odds(logits), return_inverse=True, return_counts=True)
    shared = np.repeat(np.bincount(group, correct(logits, labels)) / size, size)
    return shared.cumsum() / np.arange(1, len(labels) + 1)


def au_arc(logits, labels):
    return kept_accuracies(logits, labels).mean()


def selective_cost(logits, labels, ratio):
    abstains = ratio * (1 - probs(logits).max(-1)) > 1
    return np.where(abstains, 1, ratio * (logits.argmax(-1) != labels)).mean()


def predictive_entropy(logits, labels=None):
    return scipy.special.entr(probs(logits)).sum(-1).mean()


def temperature(logits, labels):
    shifted = np.asarray(logits, np.float64) - np.max(logits, -1, keepdims=True)
    own = shifted[np.arange(len(labels)), labels]
    shifted, own = shifted[np.isfinite(own)], own[np.isfinite(own)]
    finite = np.where(np.isfinite(shifted), shifted, 0)

    gap = -own.sum()
    if (own < 0).sum() < 10:  # With few mistakes, their summed gap has a floor.
        margins = -np.sort(shifted, -1)[:, -2]
        gap = max(gap, np.exp(np.log(margins[(margins > 0) & (margins < 1e8)]).mean()) / 4)

    def slope(log_beta):
        return (probs(np.exp(log_beta) * shifted) * finite).sum() + gap

    return np.exp(-scipy.optimize.brentq(slope, -20, 20, xtol=1e-10))


def held_out(logits, labels, splits):
    """Each split's calibrated logits, and the mean temperature."""
    fits = [[temperature(logits[half], labels[half]) for half in (s, ~s)] for s in splits]
    scaled = [
        np.asarray(logits, np.float64) / np.where(split, other, own)[:, None]
        for split, (own, other) in zip(splits, fits, strict=True)
    ]
    return scaled, np.mean(fits)


def scores(logits, labels, splits, names):
    scaled, mean_temperature = held_out(logits, labels, splits)

    def score(name):
        if name == "temperature":
            return mean_temperature
        if name == "cll":
            return -score("calibrated_nll")
        if name.startswith("calibrated_"):
            return np.mean([globals()[name.removeprefix("calibrated_")](z, labels) for z in scaled])
        return globals()[name](logits, labels)

    return {name: score(name) for name in names}


def curve(members, labels, splits, names):
    sizes = [scores(mixture(members[: k + 1]), labels, splits, names) for k in range(len(members))]
    return {name: np.array([size[name] for size in sizes]) for name in names}


def problem(seed=0, members=3, examples=600, classes=7, scale=1.5, signal=2.5):
    """Noisy copies of the logits that the labels were drawn from, `scale` times too sharp."""
    rng = np.random.default_rng(seed)
    truth = signal * rng.standard_normal((examples, classes))
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(-1)
    noisy = scale * (truth + rng.standard_normal((members, examples, classes)))
    return noisy.astype(np.float32), labels


def halves(examples, repeats=2):
    rng = np.random.default_rng(1)
    return np.array([rng.permutation(examples) < examples // 2 for _ in range(repeats)])


def dirichlet_information(alpha):
    """Malinin and Gales (2018), the entropy of the mean minus the expected entropy."""
    total = alpha.sum(-1, keepdims=True)
    expected = scipy.special.digamma(alpha + 1) - scipy.special.digamma(total + 1)
    return (alpha / total * (expected - np.log(alpha / total))).sum(-1)
