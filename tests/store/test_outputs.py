import json

import pytest

from uq_jax.store.outputs import record_outputs


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return [folder / name for name in names]


def visible(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.*")}


def test_only_our_own_unchanged_files_of_the_same_group_are_deleted(tmp_path):
    record_outputs(tmp_path, "report", write(tmp_path, "a.csv", "figures/b.png", "edited.csv"))
    record_outputs(tmp_path, "sets", write(tmp_path, "sets.safetensors"))
    write(tmp_path, "figures/mine.png")
    (tmp_path / "edited.csv").write_text("with the user's notes")

    record_outputs(tmp_path, "report", write(tmp_path, "a.csv"))

    assert visible(tmp_path) == {"a.csv", "edited.csv", "figures/mine.png", "sets.safetensors"}


@pytest.mark.parametrize("damage", ["", "[1, 2]", '{"a.csv"'])
def test_a_damaged_record_deletes_nothing(tmp_path, damage):
    record_outputs(tmp_path, "report", write(tmp_path, "a.csv"))
    (tmp_path / ".report_files.json").write_text(damage)

    record_outputs(tmp_path, "report", write(tmp_path, "b.csv"))

    assert visible(tmp_path) == {"a.csv", "b.csv"}


def test_a_record_cannot_reach_outside_its_folder(tmp_path):
    record_outputs(tmp_path, "report", write(tmp_path, "a.csv"))
    (digest,) = json.loads((tmp_path / ".report_files.json").read_text()).values()
    (tmp_path / "run").mkdir()
    (tmp_path / "run/.report_files.json").write_text(json.dumps({"../a.csv": digest}))

    record_outputs(tmp_path / "run", "report", [])

    assert (tmp_path / "a.csv").exists()
