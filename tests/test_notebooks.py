import nbclient
import nbformat
import numpy as np
import pytest

from tests.data.test_archives import write_cifar
from tests.manual import ROOT
from tests.models.test_backbones import write_backbone, write_photos

# Each follows the notebook's cell of parameters.
SMALLER = {
    "calibration": "",
    "distillation": "EPOCHS, SEEDS, GAMMAS, TSNE_EXAMPLES = 1, 2, (0.1,), 50",
    "ensembles": "MEMBERS, EPOCHS = 2, 2",
    "flowers": (
        "PHOTOS, NETWORK, IMAGE_SIZE, MEMBERS, EPOCHS = 'photos', './vit', 32, 2, 1\n"
        "FROZEN = ('stem', 'cls_token', 'position_embeddings', 'blocks.0')"
    ),
    "gpu_hour": (
        "config.data = uq.data.DataConfig('cifar100', '.', 'train[:40]', 'train[40:]')\n"
        "config.model.width, config.train.epochs = 0.05, 1\n"
        "config.methods, config.num_members, config.tta = ('deep_ensemble',), 2, False"
    ),
    "pitfalls": "EPOCHS = {'short': 1, 'long': 2}",
    "segmentation": "SCENES, EPOCHS, CALIBRATORS = (16, 4, 4), 2, ('temperature', 'selective')",
    "shift": "NETWORKS, CORRUPTIONS, SEVERITIES, EPOCHS = NETWORKS[1:], ('fog',), (5,), 1",
}
NOTEBOOKS = sorted(ROOT.glob("colabs/*.ipynb"))


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def test_all_notebooks_have_one_set_up_and_no_stored_output():
    notebooks = [nbformat.read(path, as_version=4) for path in NOTEBOOKS]

    assert [path.stem for path in NOTEBOOKS] == list(SMALLER)
    assert len({tagged(notebook, "setup")[0].source for notebook in notebooks}) == 1
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook.cells)


def outputs_of(path, parameters, folder):
    notebook = nbformat.read(path, as_version=4)
    for cell in tagged(notebook, "parameters"):
        cell.source += f"\n{parameters}"
    # The set-up cell installs the package, which needs the network.
    nbclient.execute(notebook, cwd=folder, skip_cells_with_tag="setup", timeout=600)
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_shows_pictures_and_tables(path, tmp_path):
    write_cifar(tmp_path, 100)
    write_photos(tmp_path / "photos")
    write_backbone(tmp_path / "vit")

    outputs = outputs_of(path, SMALLER[path.stem], tmp_path)

    assert {"image/png", "text/html"} <= {kind for each in outputs for kind in each.get("data", ())}


@pytest.mark.slow
def test_the_pitfalls_take_saved_logits_and_then_train_nothing(tmp_path):
    rng = np.random.default_rng(0)
    truth = 2 * rng.standard_normal((500, 10))
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(-1)
    np.savez(tmp_path / "logits.npz", labels=labels, sure=2 * truth, surer=3 * truth)

    outputs = outputs_of(ROOT / "colabs/pitfalls.ipynb", "SAVED = 'logits.npz'", tmp_path)

    assert any("surer" in each.get("data", {}).get("text/html", "") for each in outputs)
    assert not (tmp_path / "runs").exists()
