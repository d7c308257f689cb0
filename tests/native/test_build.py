import shutil
import subprocess
import sys

import pytest

from uq_jax.native import build


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """A tiny stand-in for the kernel, in a folder of its own."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("UQ_JAX_NATIVE", raising=False)
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    (tmp_path / "kernel.cc").write_text("int version = 1;")
    return tmp_path


@pytest.mark.parametrize("fault", ["no compiler", "headers that do not match", "no symbol"])
def test_a_build_that_fails_leaves_plain_jax(sources, monkeypatch, fault):
    if fault == "no compiler":
        monkeypatch.setenv("CXX", str(sources / "missing"))
    elif fault == "headers that do not match":
        (sources / "kernel.cc").write_text('#include "xla/no_such_header.h"')

    assert not build.is_available.__wrapped__()


@pytest.mark.skipif(not shutil.which("c++"), reason="No compiler")
def test_a_binary_is_reused_only_for_the_same_source(sources, monkeypatch):
    first = build._find_or_build()
    (sources / "rows.h").write_text("// A change.")
    second = build._find_or_build()
    monkeypatch.setenv("CXX", str(sources / "missing"))

    assert first != second == build._find_or_build()


@pytest.mark.skipif(not shutil.which("c++"), reason="No compiler")
def test_an_installation_that_cannot_be_written_to_builds_in_the_users_cache(sources):
    (sources / "__pycache__").touch()

    assert build._find_or_build().is_relative_to(sources / "cache")


ON_DEVICES = """
import jax, numpy as np, uq_jax as uq
from jax import P
from tests import reference

jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.make_mesh((2,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
members, labels = reference.problem(members=2, examples=4096, classes=16)
splits = reference.halves(4096)

def scores(own):
    curve = uq.ensemble_curve(own, labels, splits=splits, metrics=["cll", "au_arc"])
    temperature = uq.calibrators.fit_temperature(own[0], labels).temperature
    return curve | {"ece": uq.metrics.ece(own[0], labels)[None], "temperature": temperature[None]}

got = jax.jit(jax.shard_map(scores, mesh=mesh, in_specs=P("x"), out_specs=P("x")))(members)
for index, logits in enumerate(members):
    want = reference.scores(logits, labels, splits, ["cll", "au_arc", "ece"])
    for name, value in (want | {"temperature": reference.temperature(logits, labels)}).items():
        np.testing.assert_allclose(got[name][index], value, rtol=1e-4, err_msg=name)
sharded = jax.device_put(members[0], jax.NamedSharding(mesh, P("x")))
np.testing.assert_allclose(uq.metrics.nll(sharded, labels), reference.nll(members[0], labels), 1e-5)
"""


@pytest.mark.slow
def test_under_shard_map_and_on_sharded_arrays():
    subprocess.run([sys.executable, "-c", ON_DEVICES], check=True)
