import gc

import jax.extend
import numpy as np

from uq_jax.evaluation import compilation


def live_programs(name):
    gc.collect()
    programs = jax.extend.backend.get_backend().live_executables()
    return sum(program.hlo_modules()[0].name == f"jit_{name}" for program in programs)


def test_many_shapes_keep_few_programs(monkeypatch):
    def total_of(values):
        return values.sum()

    monkeypatch.setattr(compilation, "MAX_PROGRAMS", 2)
    totals = [int(compilation.quick_jit(total_of)(np.ones(size, np.int32))) for size in range(1, 9)]

    assert totals == list(range(1, 9))
    assert 1 <= live_programs("total_of") <= 3
