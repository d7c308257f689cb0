import jax.numpy as jnp
import numpy as np
import pytest

import uq_jax as uq
from uq_jax.store.csv_files import results_table, write_csv


def test_a_curve_has_a_row_for_each_size():
    band = uq.Interval(*jnp.array([[1.0, 2.5], [1.0, 2.0], [1.0, np.inf]]))

    table = uq.as_table({"cll": jnp.array([-0.5, -0.25]), "dee": band})

    assert table.to_dict("index") == {
        1: {"cll": -0.5, "dee": "1 (1 to 1)"},
        2: {"cll": -0.25, "dee": "2.5 (2 to inf)"},
    }


def test_models_curves_keep_their_names_and_sizes():
    table = uq.as_table({"b": {"cll": np.array([1.0, 2.0])}, "a": {"cll": 3.0}})
    assert table["cll"].to_dict() == {("b", 1): 1, ("b", 2): 2, ("a", 1): 3}


def test_stored_results_keep_their_names_and_come_back_side_by_side(tmp_path):
    rows = [
        {"model": name, "size": 1, "severity": severity} | {"metric": metric} | numbers
        for name in ("007", "NA", "=1")
        for severity in (0, 5)
        for metric, numbers in (
            ("nll", {"value": severity, "lower": -1, "upper": 9}),
            ("ece", {"value": severity / 10}),
        )
    ]
    write_csv(tmp_path / "results.csv", results_table(rows))

    table = uq.as_table(uq.load_results(str(tmp_path)))

    assert table.shape == (6, 2) and table.index.names == ["model", "severity"]
    for name in ("007", "NA", "=1"):
        assert table.loc[name, 5].to_dict() == {"nll": "5 (-1 to 9)", "ece": 0.5}


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(uq.InputError, match="Run its study to the end"):
        uq.load_results(tmp_path)


def test_a_score_for_each_class_is_not_read_as_a_curve():
    table = uq.as_table({"pooled_miou": 0.5, "pooled_class_iou": np.array([0.25, 0.75])})
    assert table.shape == (1, 3) and table["pooled_class_iou[1]"].item() == 0.75
