import copy
import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from uq_jax.errors import InputError
from uq_jax.settings import Settings, StudySettings, with_field
from uq_jax.store.workdir import open_workdir, read_record, resumed


@dataclasses.dataclass
class Config:
    widths: tuple = (16, 32)
    report: dict = dataclasses.field(default_factory=lambda: {"bins": 15})
    report_seed: int = 0


def use(path, config=None, study="compare"):
    with open_workdir(path, study, config or Config(), free=["report"], device="cpu") as opened:
        (opened / "results.csv").write_text("kept")


def test_the_record_holds_the_config_its_format_and_the_versions(tmp_path):
    use(tmp_path / "new" / "run")
    record = read_record(tmp_path / "new" / "run")
    assert record.pop("versions")["numpy"] == np.__version__
    config = {"widths": [16, 32], "report.bins": 15, "report_seed": 0}
    assert record == {"format_version": 2, "study": "compare", "config": config, "device": "cpu"}


def test_only_free_fields_may_change(tmp_path):
    use(tmp_path)
    use(tmp_path, Config(report={"bins": 10}))
    before = (tmp_path / "config.json").read_text()
    with pytest.raises(InputError, match=r"widths from \[16, 32\] to \[8\], report_seed from 0 to"):
        use(tmp_path, Config(widths=(8,), report_seed=1))
    with pytest.raises(InputError, match="belongs to compare"):
        use(tmp_path, study="evaluate")
    assert (tmp_path / "config.json").read_text() == before
    assert json.loads(before)["config"]["report.bins"] == 10


def test_a_field_stays_on_record_through_a_run_that_lacks_it(tmp_path):
    use(tmp_path, {"a": 1})
    use(tmp_path, {"b": 1})
    with pytest.raises(InputError, match="a from 1 to 2"):
        use(tmp_path, {"a": 2})


def test_a_network_recorded_without_the_field_had_batch_norm(tmp_path):
    def config(**added):
        return {"teacher": {"model": {"name": "vgg16"} | added}, "student": {"name": "resnet8"}}

    use(tmp_path, config())
    (tmp_path / "config.json").write_text(json.dumps(read_record(tmp_path) | {"format_version": 1}))
    with pytest.raises(InputError, match=r"teacher\.model\.batch_norm from true to false, on"):
        use(tmp_path, config(batch_norm=False))
    use(tmp_path, config(batch_norm=True))


@dataclasses.dataclass
class Training(Settings):
    epochs: int = 10
    rate: float = 0.1


@dataclasses.dataclass
class Study(StudySettings):
    seed: int = 0
    widths: tuple = (16,)
    train: Training = dataclasses.field(default_factory=lambda: Training(epochs=60))


def test_what_is_not_given_comes_from_the_directory(tmp_path, capsys):
    stored = Study(3, (8, 4), Training(5, 0.2))
    assert resumed(Study(), tmp_path, "compare") == Study()
    use(tmp_path, stored)

    for config in (Study(), copy.deepcopy(Study()), pickle.loads(pickle.dumps(Study(3)))):
        assert resumed(config, tmp_path, "compare") == stored
        assert config.train.epochs == 60
    assert "seed=3, widths=[8, 4], train.epochs=5, train.rate=0.2" in capsys.readouterr().out
    assert resumed(Study(), tmp_path, "distill") == Study()


def test_what_is_given_is_refused_even_if_it_equals_the_default(tmp_path):
    use(tmp_path, Study(3, train=Training(5)))
    assigned = Study()
    assigned.train.epochs = 60
    by_flag = with_field(Study(), ("train", "epochs"), 60)

    for config in (Study(0), Study(seed=0), Study(train=Training()), assigned, by_flag):
        with pytest.raises(
            InputError, match=r"changes (seed from 3|train.epochs from 5) to \d+, on"
        ):
            use(tmp_path, resumed(config, tmp_path, "compare"))


def test_other_defaults_yield_to_what_is_given_or_stored(tmp_path):
    def defaults(config):
        return {"seed": 9, "train.epochs": 9, "train.rate": config.train.epochs / 100}

    use(tmp_path, {"train": {"epochs": 5}})
    assert resumed(Study(seed=0), tmp_path, "compare", defaults) == Study(train=Training(5, 0.05))


def test_what_a_killed_writer_left_is_removed(tmp_path):
    use(tmp_path)
    (left := tmp_path / "figures" / ".partial-0a1b-dee.png").parent.mkdir()
    left.touch()
    use(tmp_path)
    assert not left.exists()


def test_a_run_that_stored_nothing_binds_nothing(tmp_path):
    with open_workdir(tmp_path, "compare", {"learning_rate": 1e9}):
        pass
    use(tmp_path, {"learning_rate": 0.1})
    assert read_record(tmp_path)["config"] == {"learning_rate": 0.1}


def test_a_busy_directory_is_refused_and_a_stale_lock_is_not(tmp_path):
    with open_workdir(tmp_path, "compare", Config()):
        with pytest.raises(InputError, match="Another run is using"):
            use(tmp_path)
        assert not (tmp_path / "results.csv").exists()
    (tmp_path / ".lock").write_text("12345")
    use(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("thesis.tex", "", "holds other files"),
        ("config.json", '{"hidden_size": 768}', "not from uq_jax"),
        ("config.json", '{"format_version": 1, "stu', "damaged"),
        ("config.json", '{"format_version": 3}', "Upgrade uq_jax"),
    ],
)
def test_a_foreign_directory_is_refused_untouched(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        use(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == {name: text}


def test_a_file_is_no_work_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be a work directory"):
        use(tmp_path / "file")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("size", [1, 100_000])
def test_a_full_disk_is_explained(tmp_path, size):
    full = pytest.raises(InputError, match="is full")
    with full, open_workdir(tmp_path, "compare", {}), Path("/dev/full").open("wb") as file:
        np.save(file, np.zeros(size))


def test_other_errors_pass_through(tmp_path):
    with pytest.raises(FileNotFoundError), open_workdir(tmp_path, "compare", {}):
        (tmp_path / "missing").read_text()
