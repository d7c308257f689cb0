import jax
import numpy as np
import pytest
from flax import nnx
from PIL import Image

from tests.models import numpy_networks
from tests.models.test_pretrained import MEAN, STD, VIT, save
from tests.training import toy
from uq_jax import InputError
from uq_jax.data import DataConfig, PadCropFlip, load
from uq_jax.methods import Ensemble
from uq_jax.methods.networks import network_of
from uq_jax.models import ModelConfig, load_pretrained
from uq_jax.store.member_logits import load_model
from uq_jax.store.workdir import read_record
from uq_jax.studies import compare


def write_backbone(folder):
    """A tiny Vision Transformer with random weights, as transformers saves one."""
    folder.mkdir()
    numpy_networks.vit(tensors := numpy_networks.Tensors(), np.zeros((3, 32, 32)), VIT)
    return save(folder, VIT, tensors=tensors)


def write_photos(folder, count=40):
    """Of many sizes. Each class is brighter in one channel."""
    rng = np.random.default_rng(0)
    for label, name in enumerate(["red", "green", "blue"]):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(180, size=(*rng.integers(30, 60, 2), 3)) + 60 * np.eye(3)[label]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("models") / "vit")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def test_a_new_head_leaves_the_backbone_as_it_was(vit):
    old, new = load_pretrained(vit), load_pretrained(vit, num_classes=3)
    assert (new.num_classes, new.model.fc.kernel.shape) == (3, (12, 3))
    old.model.fc = new.model.fc = None
    jax.tree.map(np.testing.assert_array_equal, nnx.state(old.model), nnx.state(new.model))
    with pytest.raises(InputError, match="num_classes=1 cannot"):
        load_pretrained(vit, num_classes=1)
    with pytest.raises(InputError, match="only images of side 32"):
        new.with_image_size(64)


def test_a_folder_is_preprocessed_as_the_network_expects(vit, photos):
    data = load(DataConfig(f"folder:{photos}", pretrained=str(vit), crop=False))
    images = [Image.open(path).resize((32, 32), 2) for path in sorted(photos.glob("blue/*"))]
    assert any(np.array_equal(data.test.inputs[0], image) for image in images)
    want = (data.test.inputs / 255 - MEAN) / STD
    np.testing.assert_allclose(data.preprocess(data.test.inputs), want, atol=1e-5)
    assert data.augment == PadCropFlip(padding=0)


def test_another_study_refuses_a_pretrained_network_without_its_preprocessing(vit):
    with pytest.raises(InputError, match=r"set data\.pretrained="):
        network_of(ModelConfig(str(vit)), toy.images(), None)


@pytest.mark.slow
def test_compare_fine_tunes_a_named_network(vit, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(compare.study, "_score_and_publish", lambda *_: None)
    config = compare.Config(num_members=2, methods=("heads",), tta=False)
    config.data.name, config.model.name = f"folder:{photos}", str(vit)
    config.model.frozen = ("stem", "cls_token", "position_embeddings", "blocks.0")

    compare.run(config, tmp_path)

    stored = read_record(tmp_path)["config"]
    assert (stored["train.optimizer"], stored["data.pretrained"]) == ("adam", str(vit))
    heads, ensemble = load_model(tmp_path, "test", "heads"), Ensemble.load(tmp_path, "heads")
    first, both = heads.costs["predict_seconds"]
    assert 0 < first == both
    toy.assert_same(ensemble.predict(ensemble.data.test.inputs), heads.runs[0][:], atol=1e-5)
