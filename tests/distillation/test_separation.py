import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from uq_jax import InputError
from uq_jax.distillation import silhouette


def clusters(size, dimensions, classes, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=size)
    centres = rng.standard_normal((classes, dimensions), np.float32)
    return centres[labels] + rng.standard_normal((size, dimensions), np.float32), labels


@pytest.mark.parametrize(("size", "dimensions", "classes"), [(301, 2, 3), (100, 37, 40)])
def test_it_agrees_with_scikit_learn(size, dimensions, classes):
    points, labels = clusters(size, dimensions, classes)

    assert silhouette(points, labels) == pytest.approx(silhouette_score(points, labels), abs=1e-5)


_of_six_classes = jax.jit(functools.partial(silhouette, num_classes=6))


@given(st.integers(0, 10**6))
def test_under_jit_it_agrees_on_ties_and_on_empty_and_lone_classes(seed):
    rng = np.random.default_rng(seed)
    points, labels = rng.integers(2, size=(9, 2)), np.append(rng.integers(4, size=8), 5)

    want = silhouette_score(cdist(points, points), labels, metric="precomputed")
    assert _of_six_classes(points, labels) == pytest.approx(want, abs=1e-6)


def test_close_classes_far_from_the_origin_keep_their_distances():
    points, labels = clusters(301, 2, 4)
    points += np.where(labels < 2, 1e4, -1e4).astype(np.float32)[:, None]

    want = silhouette_score(cdist(points, points), labels, metric="precomputed")
    assert silhouette(points, labels) == pytest.approx(want, abs=1e-5)


def test_what_has_no_silhouette_is_nan():
    points, labels = clusters(9, 2, 3)
    spoiled = np.where(np.arange(9)[:, None] == 4, np.nan, points)

    assert np.isnan(_of_six_classes(points, np.zeros(9, int)))
    assert np.isnan(_of_six_classes(points, np.append(labels[1:], 6)))
    assert np.isnan(_of_six_classes(spoiled, labels))


def test_fifty_thousand_points_need_far_under_a_gigabyte():
    shapes = (
        jax.ShapeDtypeStruct((50_000, 100), np.float32),
        jax.ShapeDtypeStruct((50_000,), "int32"),
    )

    compiled = jax.jit(functools.partial(silhouette, num_classes=100)).lower(*shapes).compile()

    assert compiled.memory_analysis().temp_size_in_bytes < 200e6


def test_bad_arguments_are_refused():
    points, labels = clusters(9, 2, 3)
    with pytest.raises(InputError, match="Give num_classes"):
        jax.jit(silhouette)(points, labels)
    with pytest.raises(InputError, match=r"Give \[N, D\] and \[N\]"):
        silhouette(points, labels[1:])
    with pytest.raises(InputError, match="integers"):
        silhouette(points, labels / 2)
    with pytest.raises(InputError, match="from -1"):
        silhouette(points, labels - 1)
