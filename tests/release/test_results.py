"""`Results.load` on the work directories of releases that stored only CSV files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uq_jax as uq
from uq_jax.store.csv_files import read_csv
from uq_jax.studies import merge

_MEASURED = ["value", "lower", "upper", "interval", "joint_lower", "joint_upper", "verdict"]
_DIRECTED = {"cll": 1, "accuracy": 1, "nll": -1, "pooled_nll": -1, "pooled_miou": 1}


def columns_of(row):
    return row.drop(["model", "baseline", "metric", *_MEASURED], errors="ignore").dropna().to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("release", ["d639732", "6185cfd"])
def test_every_stored_score_difference_and_verdict_loads(release, stored):
    workdirs = [path.parent for path in Path().glob("*/results.csv")]
    assert len(workdirs) >= 5
    for workdir in workdirs:
        results, old = uq.Results.load(workdir), uq.load_results(workdir)
        new = results.to_frame()
        for column in ("value", "lower", "upper"):
            np.testing.assert_array_equal(np.sort(new[column]), np.sort(old[column]))
        assert results.title(results.models[0]) in repr(results)

        path = workdir / "differences.csv"
        for _, row in (read_csv(path) if path.exists() else pd.DataFrame()).iterrows():
            at = columns_of(row)
            against = {x[9:]: at.pop(x) for x in list(at) if x.startswith("baseline_")}
            pair = row.model, row.baseline, row.metric
            gap = results.difference(*pair, against=against, **at)
            np.testing.assert_array_equal(tuple(gap), [row.value, row.lower, row.upper])
            if isinstance(row.get("verdict"), str):
                assert results.verdict(*pair, against=against, **at) == row.verdict
            elif row.metric in _DIRECTED and "verdict" not in row and row.lower > 1e-5:
                want = "better" if _DIRECTED[row.metric] > 0 else "worse"
                assert results.verdict(*pair, against=against, **at) == want


@pytest.mark.parametrize("release", ["6185cfd"])
def test_merging_keeps_a_stored_verdict_on_a_difference_of_rounding(release, stored, monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)
    table = pd.read_csv("repeated/differences.csv")
    table.loc[0, ["value", "lower", "upper", "joint_lower", "joint_upper"]] = 9e-8
    table.to_csv("repeated/differences.csv", index=False)
    model, baseline, metric, verdict = table.loc[0, ["model", "baseline", "metric", "verdict"]]

    merge.run(["repeated", "subgroups"], "merged")

    merged = uq.Results.load("merged")
    assert merged.difference(model, baseline, metric).lower == 9e-8
    assert merged.verdict(model, baseline, metric) == verdict == "undecided"
