import os
from pathlib import Path

import jax
import numpy as np
import pytest
from absl import flags
from hypothesis import settings

import uq_jax as uq

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure():
    flags.FLAGS.mark_as_parsed()


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, np=np, uq=uq)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real predictions, weights and images, which is not part of the project."""
    if "UQ_JAX_TEST_DATA" not in os.environ:
        pytest.skip("UQ_JAX_TEST_DATA is not set")
    return Path(os.environ["UQ_JAX_TEST_DATA"])
