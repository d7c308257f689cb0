import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

import uq_jax as uq
from tests import reference
from uq_jax.evaluation.catalogue import DEFAULT_METRICS
from uq_jax.evaluation.held_out import CrossValidation
from uq_jax.evaluation.metric import _MANY_EXAMPLES
from uq_jax.evaluation.splits import default_splits
from uq_jax.metrics.outcomes import split_at_prediction

N = 4096
SPLITS = reference.halves(N)
SMOOTH = ("accuracy", "nll", "brier", "cll", "calibrated_brier")


def assert_curve(got, want):
    for name, values in want.items():
        # An example on a bin's edge, or two that all but tie, may fall either way.
        rtol, atol = (1e-5, 0) if name in SMOOTH else (1e-4, 1e-7 if "temp" in name else 3e-4)
        np.testing.assert_allclose(got[name], values, rtol=rtol, atol=atol, err_msg=name)


def hard_problem(kind, classes=7):
    signal = 60 if kind == "separable" else 2.5
    members, labels = reference.problem(examples=N, classes=classes, signal=signal)
    if kind == "different":
        members *= np.float32([30, 0.02, 1])[:, None, None]
    if kind == "sharp":
        members *= 1000
    if kind == "zeros":
        members[0, :, 1] = members[:, ::2, 2] = -np.inf
        labels[labels < 3] = 0
    return members, labels, np.arange(N) < (61 if kind == "few" else N)


@pytest.mark.parametrize("kind", ["usual", "few", "separable", "different", "sharp", "zeros"])
@pytest.mark.parametrize("classes", [7, 16])  # From the logits, and from summaries.
def test_the_default_curve_matches_float64(kind, classes):
    members, labels, where = hard_problem(kind, classes)
    rubbish = np.where(where[:, None], members, np.nan), np.where(where, labels, 255)

    got = uq.ensemble_curve(*rubbish, splits=SPLITS, where=where)

    want = reference.curve(members[:, where], labels[where], SPLITS[:, where], DEFAULT_METRICS)
    if kind == "sharp":  # Votes that tie to within 1e-300 are ordered by rounding alone.
        want = {name: want[name] for name in ("nll", "cll", "temperature", "calibrated_brier")}
    assert set(got) == set(DEFAULT_METRICS)
    assert_curve(got, want)


@jax.jit
def cross_fit(logits, labels, where):
    protocol = CrossValidation(jnp.asarray(SPLITS))
    held_out = protocol(split_at_prediction(logits, labels), where, jnp.float32(1), False)
    cll = (held_out.outcomes.log_likelihood * where).mean(0).sum() / where.sum()
    return cll, held_out.temperature, held_out.shortcut


@given(seed=st.integers(0, 10**6), kept=st.integers(300, N), signal=st.sampled_from([1, 3, 10]))
def test_the_shortcut_is_exact_wherever_it_is_taken(seed, kept, signal):
    (logits,), labels = reference.problem(seed, members=1, examples=N, signal=signal)
    cll, temperature, _ = cross_fit(logits, labels, np.arange(N) < kept)
    want = reference.scores(logits[:kept], labels[:kept], SPLITS[:, :kept], ("cll", "temperature"))
    assert cll == pytest.approx(want["cll"], rel=5e-6)
    assert temperature == pytest.approx(want["temperature"], rel=5e-5)


@pytest.mark.parametrize("kind", ["usual", "few"])
def test_the_shortcut_serves_every_split_only_with_enough_examples(kind):
    members, labels, where = hard_problem(kind)
    assert (cross_fit(members[0], labels, where)[2] == 1) == (kind == "usual")


@pytest.mark.slow
def test_many_examples_are_scored_a_split_at_a_time_to_the_same_values():
    members, labels = reference.problem(members=1, examples=_MANY_EXAMPLES + 1, classes=3)
    splits, names = reference.halves(len(labels), repeats=2), ("cll", "calibrated_au_arc")

    got = uq.ensemble_curve(members, labels, splits=splits, metrics=names)

    assert_curve(got, reference.curve(members, labels, splits, names))


def test_a_half_without_an_optimum_gives_finite_scores_and_nan_spreads():
    members, _, where = hard_problem("few")
    labels = members[0].argmax(-1)
    labels[0] += 1 if labels[0] == 0 else -1
    assert np.isfinite(
        list(uq.ensemble_curve(members, labels, splits=SPLITS, where=where).values())
    ).all()
    members[1, 7, 3] = np.nan
    for name, values in uq.ensemble_curve(members, labels, splits=SPLITS, where=where).items():
        assert np.isnan(values).tolist() == [False, True, True], name


def test_the_scores_on_request():
    members, labels = reference.problem(examples=500)
    is_ood, splits = np.arange(500) >= 400, reference.halves(500)
    members[:, is_ood] *= 0.3
    names = ("sce", "calibrated_ace", "calibrated_tace", "mce", "ece_mass", "predictive_entropy")
    others = ("ood_auroc", "misclassification_aupr", "mutual_information", "disagreement")

    got = uq.ensemble_curve(
        members,
        np.where(is_ood, -1, labels),
        splits=splits,
        metrics=[*names, *others],
        is_ood=is_ood,
    )

    want = reference.curve(members[:, :400], labels[:400], splits[:, :400], names)
    for name, values in want.items():
        np.testing.assert_allclose(got[name], values, rtol=1e-3, err_msg=name)
    mixture = reference.mixture(members)
    doubt, wrong = -reference.log_odds(mixture), ~reference.correct(mixture, labels)
    want = [
        sklearn.metrics.roc_auc_score(is_ood, doubt),
        sklearn.metrics.average_precision_score(wrong[:400], doubt[:400]),
        uq.metrics.mutual_information(members[:, :400]).mean(),
        uq.metrics.disagreement(members[:, :400]).mean(),
    ]
    np.testing.assert_allclose([got[name][-1] for name in others], want, rtol=1e-4)


def test_the_mean_over_orders_under_jit_and_vmap():
    members, labels = reference.problem()
    splits, orders = reference.halves(600), np.array([[2, 0, 1], [1, 2, 0]])

    def cll(members, orders):
        return uq.ensemble_curve(members, labels, splits=splits, metrics=("cll",), orders=orders)[
            "cll"
        ]

    mapped = jax.jit(jax.vmap(cll, (0, None)))
    models = np.stack([members, 2 * members])
    for got, model in zip(mapped(models, orders), models, strict=True):
        want = [reference.curve(model[order], labels, splits, ("cll",))["cll"] for order in orders]
        np.testing.assert_allclose(got, np.mean(want, axis=0), rtol=1e-5)
    assert np.isnan(mapped(models, orders + 1)).all()


def test_the_gradient_of_cll_follows_the_temperatures():
    (logits,), labels = reference.problem(members=1, examples=80)
    logits[np.arange(80), (labels + 1) % 7] = -np.inf
    splits, direction = reference.halves(80), np.random.default_rng(0).standard_normal(logits.shape)

    grad = jax.jit(jax.grad(lambda z: uq.calibrated_log_likelihood(z, labels, splits=splits)))(
        logits
    )

    up, down = (
        reference.scores(logits + h * direction, labels, splits, ["cll"]) for h in (1e-4, -1e-4)
    )
    assert np.sum(grad * direction) == pytest.approx((up["cll"] - down["cll"]) / 2e-4, rel=1e-3)


@pytest.mark.slow
def test_a_summarised_curve_under_vmap_and_grad():
    members, labels, _ = hard_problem("usual", classes=16)
    direction = np.random.default_rng(0).standard_normal(members.shape)

    def cll(members):
        return uq.ensemble_curve(members, labels, splits=SPLITS, metrics=["cll"])["cll"][-1]

    def want(members):
        return reference.scores(reference.mixture(members), labels, SPLITS, ["cll"])["cll"]

    values = jax.jit(jax.vmap(cll))(np.stack([members, 3 * members]))
    slope = np.sum(jax.jit(jax.grad(cll))(members) * direction)

    np.testing.assert_allclose(values, [want(members), want(3 * members)], rtol=1e-5)
    up, down = want(members + 1e-4 * direction), want(members - 1e-4 * direction)
    assert slope == pytest.approx((up - down) / 2e-4, rel=2e-3)


@pytest.mark.parametrize("classes", [7, pytest.param(16, marks=pytest.mark.slow)])
def test_in_64_bit_mode(classes):
    (members, labels, _), splits = hard_problem("usual", classes), SPLITS
    with jax.enable_x64(True):
        got = uq.ensemble_curve(members.astype(np.float64), labels, splits=splits)
    assert_curve(got, reference.curve(members, labels, splits, DEFAULT_METRICS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ("clll",)}, "Choose from accuracy"),
        ({"metrics": "cll"}, "tuple of names"),
        ({"metrics": ("ood_auroc",)}, "is_ood"),
        ({"splits": np.ones(600, bool)}, r"bool \(repeats, 600\)"),
        ({"orders": np.arange(3)}, r"\(repeats, 3\)"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        uq.ensemble_curve(*reference.problem(), **options)


def test_default_splits_are_fixed_independent_halves_that_ignore_masked_examples():
    splits = np.asarray(default_splits(np.ones(N, bool)))
    assert np.packbits(splits[:, :8]).tolist() == [86, 149, 165, 150, 154]
    assert (splits.sum(1) == N // 2).all()
    assert np.abs(np.corrcoef(splits) - np.eye(5)).max() < 0.08
    where = np.random.default_rng(0).random(N) < 0.5
    np.testing.assert_array_equal(default_splits(where)[:, where], splits[:, : where.sum()])


def test_orders_are_balanced_permutations():
    orders = np.asarray(uq.make_orders(jax.random.key(0), 5))
    assert (np.sort(orders) == np.arange(5)).all()
    assert all(np.bincount(place).tolist() == [4] * 5 for place in orders.T)


@pytest.mark.parametrize(
    ("method", "curve", "want"),
    [
        ([-2, -1, -0.9, -0.8, -0.7], [-1, -0.8], [1, 1, 1.5, 2, np.inf]),
        ([-0.85, -0.75], [-1, -0.8, -0.9, -0.7], [1.75, 3.75]),
        ([np.nan, -0.9, -0.7], [-1, -0.8, np.nan, -0.6], [np.nan, 1.5, np.nan]),
        ([-np.inf, -3], [-np.inf, -1], [1, 2]),
    ],
)
def test_dee_takes_the_first_crossing_and_never_extrapolates(method, curve, want):
    got = jax.vmap(uq.deep_ensemble_equivalent, (0, None))(np.array([method]), np.array(curve))
    np.testing.assert_allclose(got[0], want, rtol=1e-5)


def test_rounding_does_not_lift_an_ensemble_past_itself():
    cll = np.float32([-0.5, -0.4, -0.35])
    assert uq.deep_ensemble_equivalent(np.nextafter(cll, 0), cll).tolist() == [1, 2, 3]
    assert uq.deep_ensemble_equivalent(cll[-1] + 1e-5, cll) == np.inf
