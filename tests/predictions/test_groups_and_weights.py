import numpy as np
import pytest

import uq_jax as uq
from uq_jax.errors import InputError

CLEAN = "id,site,weight\n1,north,1.5\n2,south,0.25\n3,north,2.5\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("model", logits=np.arange(6.0).reshape(3, 2), labels=[0, 1, 1])

    def columns(text):
        (tmp_path / "meta.csv").write_text(text)
        return uq.read("model.npz", by="meta.csv:site", weights="meta.csv:weight")

    return columns


@pytest.mark.parametrize(
    "text",
    [CLEAN, "Our data\n\n" + CLEAN.replace(",", ";").replace(".", ",").replace("site", "SITE")],
)
def test_columns_are_read_as_people_save_them(read, text):
    columns = read(text)
    assert columns.by.tolist() == ["north", "south", "north"]
    assert columns.weights.tolist() == [1.5, 0.25, 2.5]


def test_text_among_weights_is_named(read):
    with pytest.raises(InputError, match="'#DIV/0!' in row 1"):
        read(CLEAN.replace("0.25", "#DIV/0!"))


def test_two_spellings_of_a_subgroup_are_refused(read):
    with pytest.raises(InputError, match="'North' and 'north' look like two spellings"):
        read(CLEAN.replace("3,north", "3,North"))
