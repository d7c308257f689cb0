"""Tiny variants of the scripts that are no single study."""

import dataclasses

import numpy as np
import pytest

from experiments import nll_overfitting, regime
from uq_jax.data import load
from uq_jax.models import ModelConfig

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data():
    return load(dataclasses.replace(regime.PLAIN, train_split="train[:256]"))


def test_an_undertrained_network_gains_by_doubling(data, tmp_path):
    short, long = regime.doublings(data, ModelConfig("lenet"), regime.ADAM, (3, 6), tmp_path)
    assert short["gain_of_doubling"] > 0 and "gain_of_doubling" not in long
    assert short["train_accuracy"] < long["train_accuracy"]


def test_each_epoch_is_set_against_the_chosen_one(data, tmp_path):
    table = nll_overfitting.run(data, (1, 12), 2, tmp_path).query("metric == 'nll'")
    assert table.is_chosen.tolist() == [False, True]
    np.testing.assert_allclose(table.change, table.value - table.value.iloc[1], atol=1e-6)
