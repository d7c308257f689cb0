import numpy as np
import pytest
import scipy.special
import scipy.stats
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import uq_jax as uq
from uq_jax import cli
from uq_jax.evaluation.examples import to_fit_on
from uq_jax.evaluation.ood import DETECTION_SCORES, Uncertainty, detection_table

RNG = np.random.default_rng(0)
TRUTH = 3 * RNG.standard_normal((400, 3))
LABELS = (TRUTH + RNG.gumbel(size=TRUTH.shape)).argmax(-1)
MODELS = {"deep": TRUTH + 0.3 * RNG.standard_normal((3, 400, 3)), "one": TRUTH}
OOD = {"deep": RNG.standard_normal((3, 200, 3)), "one": 3 * RNG.standard_normal((200, 3))}


def scikit_learn(inside, outside, weights=None):
    is_ood, values = np.arange(len(inside) + len(outside)) >= len(inside), np.r_[inside, outside]
    if weights is not None:
        weights = np.r_[weights / weights.mean(), np.ones(len(outside))]
    fpr, tpr, _ = roc_curve(is_ood, values, sample_weight=weights, drop_intermediate=False)
    return [
        roc_auc_score(is_ood, values, sample_weight=weights),
        average_precision_score(is_ood, values, sample_weight=weights),
        fpr[np.argmax(tpr >= 0.95)],
    ]


def scores(inside, outside, weights=None):
    """Each of the two has a row for each model."""
    both = (
        {str(i): Uncertainty([{"entropy": row}], 1, str(i)) for i, row in enumerate(rows)}
        for rows in (inside, outside)
    )
    return detection_table(*both, to_fit_on(np.zeros(inside.shape[1]), weights), "ood")


@pytest.mark.parametrize("digits", [0, 8])  # Whole numbers tie.
@pytest.mark.parametrize("count", [100, 137])
def test_weighted_scores_match_scikit_learn(digits, count):
    rng = np.random.default_rng(count)
    inside, outside = rng.normal(0, 2, 300).round(digits), rng.normal(3, 2, count).round(digits)
    weights = rng.uniform(1, 9, 300)

    table = scores(inside[None], outside[None], weights)

    got = [table.get("0", metric).value for metric in DETECTION_SCORES]
    np.testing.assert_allclose(got, scikit_learn(inside, outside, weights), rtol=1e-9)


@pytest.mark.slow
def test_intervals_of_scores_and_of_paired_differences_cover_the_truth():
    rng = np.random.default_rng(0)

    def draw(size, shift):
        shared = rng.normal(shift, 1, size)
        return shared + np.array([[0.2], [0.7]]) * rng.standard_normal((2, size))

    truths = np.array(list(map(scikit_learn, draw(300_000, 0), draw(150_000, 1.5))))
    covered = []
    for _ in range(200):
        table = scores(draw(600, 0), draw(300, 1.5))
        found = [table.get("0", metric) for metric in DETECTION_SCORES]
        found += [table.difference("0", "1", metric) for metric in DETECTION_SCORES]
        wanted = np.r_[truths[0], truths[0] - truths[1]]
        covered.append(
            [x.lower <= truth <= x.upper for x, truth in zip(found, wanted, strict=True)]
        )

    coverage = np.mean(covered, axis=0)
    assert (coverage >= 0.9).all() and (coverage < 1).all(), coverage


@pytest.mark.slow
def test_the_command_and_the_function_score_detection_alike(tmp_path):
    np.save(tmp_path / "labels.npy", LABELS)
    flags = [f"--labels={tmp_path}/labels.npy", f"--workdir={tmp_path}/run"]
    for name in MODELS:
        np.save(tmp_path / f"{name}.npy", MODELS[name])
        np.save(tmp_path / f"{name}_ood.npy", scipy.special.softmax(OOD[name], -1))
        flags += [f"--logits={tmp_path}/{name}.npy", f"--ood_probs={tmp_path}/{name}_ood.npy"]

    assert cli.main(["evaluate", *flags]) == 0

    probs = [scipy.special.softmax(each["deep"], -1) for each in (MODELS, OOD)]
    entropy = [scipy.stats.entropy(x.mean(0), axis=-1) for x in probs]
    expected = [scipy.stats.entropy(x, axis=-1).mean(0) for x in probs]
    detectors = {
        "confidence": [-x.mean(0).max(-1) for x in probs],
        "entropy": entropy,
        "mutual_information": [a - b for a, b in zip(entropy, expected, strict=True)],
    }
    for results in (uq.Results.load(tmp_path / "run"), uq.evaluate(MODELS, LABELS, ood=OOD)):
        for detector, values in detectors.items():
            got = [results.get("deep", x, detector=detector).value for x in DETECTION_SCORES]
            np.testing.assert_allclose(got, scikit_learn(*values), atol=1e-4)
        assert {results.verdict("deep", "one", x) for x in DETECTION_SCORES} == {"better"}
        with pytest.raises(uq.InputError, match="one has no ood_auroc at"):
            results.get("one", "ood_auroc", detector="mutual_information")
    assert "In AUROC by entropy, deep beats one." in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("ood", "message"),
    [
        ({"deep": OOD["deep"]}, r"but ood has \['deep'\]"),
        (OOD | {"deep": OOD["deep"][:2]}, "same runs, members and classes"),
        (OOD | {"one": np.full((200, 3), np.nan)}, "ood.*NaN"),
        (MODELS, "same predictions on ood as on test"),
    ],
)
def test_ood_predictions_that_do_not_fit_are_refused(ood, message):
    with pytest.raises(uq.InputError, match=message):
        uq.evaluate(MODELS, LABELS, ood=ood)
