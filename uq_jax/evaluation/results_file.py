"""A table of scores as a file, with all that its intervals and verdicts rest on."""

from pathlib import Path

from uq_jax.evaluation.equivalent import Equivalent
from uq_jax.evaluation.estimate import Bounds, Estimate
from uq_jax.evaluation.half_widths import Units
from uq_jax.evaluation.metric_info import MetricInfo
from uq_jax.evaluation.results import Entry, Pair, Recorded, ScoreTable, Side
from uq_jax.evaluation.training_runs import Pool
from uq_jax.sampling import Sampling
from uq_jax.store.plain_data import read_plain, write_plain

RESULTS_FILE = "results.npz"
FORMAT_VERSION = 1
# The names of these types, and of their fields, are stored. Renaming one needs a migration.
_RECORDS = (
    *(ScoreTable, Entry, Pair, Side, Recorded, MetricInfo, Sampling),
    *(Estimate, Equivalent, Bounds, Units, Pool),
)


def write_table(table: ScoreTable, workdir: Path) -> None:
    write_plain(workdir / RESULTS_FILE, ScoreTable.of(table), _RECORDS, FORMAT_VERSION)


def read_table(workdir: Path) -> ScoreTable:
    return read_plain(workdir / RESULTS_FILE, _RECORDS, FORMAT_VERSION)
