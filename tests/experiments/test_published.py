import itertools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special
from PIL import Image
from safetensors.numpy import save_file

from experiments import cifar_resnet, published
from tests.models import numpy_networks
from uq_jax import InputError
from uq_jax.data import DataConfig
from uq_jax.data.sources import load_test
from uq_jax.evaluation.selection import FITTERS


def numpy_logits(tensors, depth, images):
    scaled = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.stack(
        [numpy_networks.cifar_resnet(tensors, x, depth) for x in scaled.transpose(0, 3, 1, 2)]
    )


def random_network(depth, folder):
    tensors = numpy_networks.Tensors()
    numpy_networks.cifar_resnet(tensors, np.zeros((3, 8, 8)), depth)
    save_file(tensors, folder / f"resnet{depth}.safetensors")
    return tensors


def shifts_and_mirrors(image):
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0)))
    crops = [padded[y : y + 8, x : x + 8] for y, x in itertools.product(range(9), repeat=2)]
    return np.stack([*crops, *(crop[:, ::-1] for crop in crops)])


# He et al. (2016), table 6.
@pytest.mark.parametrize(
    ("depth", "millions"), [(20, 0.27), pytest.param(56, 0.85, marks=pytest.mark.slow)]
)
def test_a_network_has_the_published_size(depth, millions):
    batch = np.zeros((2, 32, 32, 3), np.float32)

    init = cifar_resnet.ResNet(depth).init_with_output
    logits, variables = jax.eval_shape(init, jax.random.key(0), batch)

    assert logits.shape == (2, 10)
    assert round(sum(x.size for x in jax.tree.leaves(variables["params"])) / 1e6, 2) == millions


@pytest.mark.slow
def test_a_tiny_variant_agrees_with_numpy_and_resumes(tmp_path, monkeypatch):
    # The other calibrators have their own tests, and are slow to compile.
    for kind in set(FITTERS) - {"none", "temperature"}:
        monkeypatch.delitem(FITTERS, kind)
    rng, views, workdir = np.random.default_rng(0), {8: 2, 14: 1}, tmp_path / "run"
    for number, pixels in enumerate(rng.integers(256, size=(60, 8, 8, 3), dtype=np.uint8)):
        path = tmp_path / f"images/test/{number % 10}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    data = f"folder:{tmp_path / 'images'}"
    test, _ = load_test(DataConfig(data))
    networks = {depth: random_network(depth, tmp_path) for depth in views}

    results = published.run(tmp_path, data, workdir, views)

    want = {f"resnet{d}": numpy_logits(networks[d], d, test.inputs) for d in views}
    with np.load(workdir / "logits.npz") as stored:
        for name, logits in want.items():
            np.testing.assert_allclose(stored[name], logits, rtol=1e-4, atol=1e-4)
    seen = np.stack([np.load(workdir / f"views/resnet8_{view}.npy") for view in (1, 2)])
    possible = numpy_logits(networks[8], 8, shifts_and_mirrors(test.inputs[0]))
    gaps = np.abs(possible - seen[:, :1]).max(-1)
    assert gaps.min(1).max() < 1e-4
    assert len({*gaps.argmin(1), 40}) == 3  # Number 40 is the image as it is.
    for name, members in (("mixture", list(want.values())), ("resnet8_tta", seen)):
        probs = scipy.special.softmax(members, axis=-1).mean(0)
        nll = -np.log(probs[np.arange(60), test.labels]).mean()
        assert float(results.get(name, "nll")) == pytest.approx(nll, rel=1e-4)
    assert set(pd.read_csv(workdir / "calibrators.csv").model) == set(want)

    variables = cifar_resnet.load(8, tmp_path / "resnet8.safetensors")
    np.save(workdir / "views/resnet8_0.npy", np.zeros((60, 10), np.float32))
    assert not published.predict(8, variables, test, 0, workdir / "views").any()
    networks[8]["module.linear.bias"] += 1
    save_file(networks[8], tmp_path / "resnet8.safetensors")
    with pytest.raises(InputError, match="changes resnet8"):
        published.run(tmp_path, data, workdir, views)
