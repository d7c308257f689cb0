"""The native kernel and the plain formulas, each against float64."""

import itertools
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import uq_jax as uq
from tests import reference
from tests.models.test_cpu_convolution import reference as float64_convolution
from uq_jax.evaluation import subset_sums
from uq_jax.metrics import ranking, row_sums
from uq_jax.models import winograd
from uq_jax.native import build

ROWS = 37  # No multiple of a vector's length.
BETA = 0.7
needs_kernel = pytest.mark.skipif(
    not shutil.which("c++") or os.environ.get("UQ_JAX_NATIVE") == "0", reason="No kernel here"
)


@pytest.fixture(params=[pytest.param("native", marks=needs_kernel), "plain"])
def run(request, monkeypatch):
    """Compiles a function anew, and checks that it takes the path that is asked for."""
    if request.param == "plain":
        monkeypatch.setattr(build, "is_available", lambda: False)

    def run(function, *arrays):
        lowered = jax.jit(lambda *arrays: function(*arrays)).lower(*arrays)
        assert (build.TARGET in lowered.as_text()) == (request.param == "native")
        return jax.device_get(lowered.compile()(*arrays))

    return run


def hard_members(classes, dtype, members=3):
    logits, labels = reference.problem(members=members, examples=ROWS, classes=classes)
    logits[:, :4] = logits[:, :4].round()
    logits[:, 4] = 1.5  # All classes tie.
    logits[:, 5, 1:] = -np.inf
    logits[0, 6:9, 0] = -np.inf
    logits[:, 9:12] *= 300  # Probabilities underflow.
    logits[:, 12, 0] = float(jnp.finfo(dtype).min) / 2
    logits[:, 13] *= 1e-5  # Subnormal in float16.
    return logits.astype(dtype), labels.astype(np.int32)


def float64_sums(logits):
    """The margin, and the fields of `survey` from its three sums on, and then of `moments`."""
    ordered = np.sort(np.asarray(logits, np.float64), -1)
    margin = ordered[:, -1] - ordered[:, -2]
    offset = np.where(margin < 1e30, ordered[:, -2], ordered[:, -1])
    gaps = np.maximum(ordered[:, :-1] - offset[:, None], -1e4)
    w, t = np.exp(gaps), BETA * gaps
    moments = [np.exp(power * t) * t**k for power in (1, 2) for k in range(5)]
    return margin, np.sum([w, w * w, w * gaps, *moments], -1)


@pytest.mark.parametrize(
    ("classes", "dtype"), [(2, "float32"), (19, "float16"), (16, "bfloat16"), (50_000, "float32")]
)
def test_the_sums_of_one_model(run, classes, dtype):
    (logits,), labels = hard_members(classes, jnp.dtype(dtype), members=1)

    def sums(logits, labels):
        survey = row_sums.survey(logits, labels)
        rows = logits, survey[0].astype(jnp.int32), row_sums.offset_of(*survey[1:3])
        moments = row_sums.moments(*rows, jnp.full(ROWS, BETA), squares=True)
        octaves = row_sums.octave_totals(*rows, jnp.float32([BETA / 4, 0.25]))
        return survey, moments, octaves, row_sums.top_class(logits)

    survey, moments, octaves, top = run(sums, logits, labels)

    exact, (_, want) = logits.astype(np.float64), float64_sums(logits)
    ordered, at_label = np.sort(exact, -1), exact[np.arange(ROWS), labels]
    np.testing.assert_array_equal(survey[:4], [exact.argmax(-1), *ordered.T[:-3:-1], at_label])
    np.testing.assert_allclose([*survey[4:], *moments], want, rtol=2e-5, atol=1e-7)
    np.testing.assert_allclose(octaves[4:8], want[[3, 0, 8, 1]], rtol=2e-5)
    np.testing.assert_allclose(top, [exact.argmax(-1), reference.probs(exact).max(-1)], rtol=3e-6)


@pytest.mark.parametrize(("classes", "dtype"), [(2, "float32"), (21, "float16")])
def test_the_sums_of_subsets(run, classes, dtype):
    members, labels = hard_members(classes, jnp.dtype(dtype))
    orders, order, size = [[0, 1, 2], [2, 1, 0]], [0, 0, 1, 1], [1, 3, 2, 1]
    subsets = subset_sums.Prefixes(*map(np.int32, (orders, order, size)))

    def both(members):
        summary = subset_sums.summarise(members, subsets, labels, jnp.full(4, BETA), True)
        return summary, subset_sums.mix(members, subsets)

    summary, (logits, diversity) = run(both, members)

    for s, chosen in enumerate([[0], [0, 1, 2], [2, 1], [2]]):
        own = members[chosen].astype(np.float64)
        want = reference.mixture(own) + np.log(len(own))
        np.testing.assert_allclose(logits[s], want, rtol=1e-6, atol=2e-6)
        prediction, first, second, at_label, *sums = (field[s] for field in summary.survey)
        margin, want_sums = float64_sums(want)
        is_clear = (margin > 1e-5) | (np.arange(ROWS) == 4)
        np.testing.assert_array_equal(prediction[is_clear], want.argmax(-1)[is_clear])
        np.testing.assert_allclose(first - second, margin, rtol=1e-6, atol=3e-6)
        np.testing.assert_allclose(at_label, want[np.arange(ROWS), labels], rtol=1e-6, atol=2e-6)
        sums += [moment[s] for moment in summary.moments]
        np.testing.assert_allclose(sums, want_sums, rtol=2e-4, atol=2e-5)
        entropies = scipy.special.entr(reference.probs(own)).sum((0, 2))
        pairs = sum((a != b for a, b in itertools.combinations(own.argmax(-1), 2)), np.zeros(ROWS))
        for got in (summary.diversity, diversity):
            np.testing.assert_allclose([got[1][s], got[2][s]], [entropies, pairs], atol=1e-5)


def test_a_row_without_a_softmax_spoils_only_itself_and_the_subsets_that_hold_it(run):
    members, labels = hard_members(5, np.float32)
    members[1, 20:23] = [[0, np.nan, 1, 2, 3], [0, 1, np.inf, 2, 3], [-np.inf] * 5]
    members[1, 9, 4] = np.nan  # In a row that underflows too.
    subsets = subset_sums.Prefixes(*map(np.int32, ([[0, 1, 2]], [0, 0, 0], [1, 2, 3])))

    def spoiled(members):
        summary = subset_sums.summarise(members, subsets, labels, jnp.ones(3), False)
        logits, _ = subset_sums.mix(members, subsets)
        alone = row_sums.survey(members[1], labels)[0], row_sums.top_class(members[1])[0]
        return summary.survey[0] < 0, jnp.isnan(logits).any(-1), jnp.stack(alone) < 0

    want = np.isin(np.arange(ROWS), [9, 20, 21, 22])
    for got, clean in zip(run(spoiled, members), (1, 1, 0), strict=True):
        assert not got[:clean].any() and (got[clean:] == want).all()


def test_equal_rows_get_equal_sums_whatever_their_neighbours(run):
    members, labels = hard_members(7, np.float32)
    members[:, 14:], labels[14:] = members[:, 14:15], 0
    subsets = subset_sums.Prefixes(*map(np.int32, ([[0, 1, 2]], [0], [3])))

    got = run(lambda x: subset_sums.summarise(x, subsets, labels, jnp.ones(1), True), members)

    assert all(np.ptp(field[0, 14:]) == 0 for field in (*got.survey, *got.moments))


def test_sorting_is_stable_over_all_integers(run):
    keys = np.random.default_rng(0).integers(-(2**31), 2**31, 3000, np.int32)
    keys[:600] = np.tile([-(2**31), -1, 0, 1, 2**11, 2**31 - 1], 100)

    (alone,), (_, order) = run(lambda x: (ranking.sort(x), ranking.sort_with_order(x)), keys)

    np.testing.assert_array_equal([alone, order], [np.sort(keys), np.argsort(keys, stable=True)])


def test_under_vmap_and_grad_with_enough_rows_for_threads(run):
    members, labels = reference.problem(members=2, examples=3001, classes=100)
    members[:, :, 3] = np.where(labels == 3, 0, -np.inf)

    def nll(logits):
        _, first, second, at_label, total, _, _ = row_sums.survey(logits, labels)
        return (first - at_label + jnp.log1p(total * jnp.exp(second - first))).sum()

    labels = labels.astype(np.int32)
    values, gradient = run(
        lambda x: (jax.vmap(nll, 1)(x.swapaxes(0, 1)), jax.grad(nll)(x[0])), members
    )

    np.testing.assert_allclose(values / 3001, [reference.nll(x, labels) for x in members], 1e-5)
    np.testing.assert_allclose(
        gradient, reference.probs(members[0]) - np.eye(100)[labels], atol=1e-5
    )


@needs_kernel
def test_an_export_holds_the_formula_and_runs_anywhere():
    (logits,), labels = reference.problem(members=1)

    exported = jax.export.export(jax.jit(uq.metrics.ece), platforms=["cpu"])(logits, labels)

    assert build.TARGET not in exported.mlir_module()
    assert exported.call(logits, labels) == pytest.approx(reference.ece(logits, labels), rel=1e-5)


# The first has whole patches and vectors. The last has more patches than one block holds.
@pytest.mark.parametrize(
    ("shape", "outputs"), [((2, 8, 4, 32), 16), ((3, 1, 2, 1), 1), ((47, 7, 9, 13), 37)]
)
def test_winograds_convolution_and_its_gradients(run, shape, outputs):
    rng = np.random.default_rng(0)
    shapes = shape, (3, 3, shape[-1], outputs), (*shape[:-1], outputs)
    members = [rng.standard_normal((2, *each), np.float32) for each in shapes]
    # What one call leaves in the scratch memory must not reach the next.
    members[0][0] = np.nan

    def with_gradients(images, kernel, weights):
        def convolve(*arrays):
            return winograd.conv_general_dilated(*arrays, (1, 1), [(1, 1)] * 2)

        values, pull_back = jax.vjp(convolve, images, kernel)
        return values, *pull_back(weights)

    got = run(jax.vmap(with_gradients), *members)

    wanted = float64_convolution(*(each[1] for each in members), 1, 1)
    assert np.isnan(got[0][0]).all()
    for ours, want in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours[1], want, atol=1e-4 * np.sqrt(np.square(want).mean()))
