import functools

import jax
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import save_file

from tests import reference
from tests.models import numpy_networks
from uq_jax import InputError
from uq_jax.models import SegmenterConfig, build_segmenter, load_segformer
from uq_jax.segmentation.training import pixel_cross_entropy
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch


def abstract(name, classes=5, **fields):
    config = SegmenterConfig(name, **fields)
    return nnx.eval_shape(lambda: build_segmenter(config, classes, nnx.Rngs(0)))


def millions(module):
    return sum(np.prod(x.shape) for x in jax.tree.leaves(nnx.state(module, nnx.Param))) / 1e6


# Xie et al. (2021), table 2, for the 150 classes of ADE20K.
@pytest.mark.parametrize(
    ("variant", "published"),
    [
        ("b0", 3.8),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in {"b1": 13.7, "b2": 27.5, "b3": 47.3, "b4": 64.1, "b5": 84.7}.items()
        ),
    ],
)
def test_parameter_counts_are_the_published_ones(variant, published):
    assert round(millions(abstract(f"segformer_{variant}", 150)), 1) == published


@pytest.mark.slow
def test_segformer_gives_the_logits_of_a_plain_forward_pass(tmp_path):
    image, tensors = np.random.default_rng(0).normal(size=(3, 45, 70)), numpy_networks.Tensors()
    want = numpy_networks.segformer_tiny(tensors, image, 5)
    save_file(tensors, tmp_path / "model.safetensors")
    model = abstract("segformer_tiny")

    load_segformer(model, tmp_path / "model.safetensors")

    model.eval()
    graph, state = nnx.split(model)
    state = jax.tree.map(lambda x: x if isinstance(x, jax.Array) else None, state)
    got = jax.jit(lambda state, x: nnx.merge(graph, state)(x))(
        state, image.transpose(1, 2, 0)[None]
    )
    np.testing.assert_allclose(got[0].transpose(2, 0, 1), want, atol=1e-4 * abs(want).max())


@pytest.mark.parametrize(("name", "stride"), [("unet4", 2), ("segformer_tiny", 4)])
@pytest.mark.parametrize("size", [(1, 1), (37, 50)])
def test_images_may_have_any_size(name, stride, size):
    network = Network(functools.partial(build_segmenter, SegmenterConfig(name), 5))
    images = jax.ShapeDtypeStruct((2, *size, 3), np.float32)

    logits = jax.eval_shape(network.logits, network.shapes, images, jax.random.key(0))

    assert logits.shape == (2, *(-(-side // stride) for side in size), 5)


def test_void_pixels_take_no_part_in_the_loss():
    network, key = Network(lambda rngs: nnx.Linear(3, 4, rngs=rngs)), jax.random.key(0)
    weights, rng = network.init(key), np.random.default_rng(0)
    images, labels = rng.standard_normal((2, 5, 6, 3), np.float32), rng.integers(4, size=(2, 5, 6))
    labels[0, :3] = 255

    @jax.jit
    @jax.value_and_grad
    def loss(images, labels):
        return pixel_cross_entropy(network, weights, Batch(images, labels), key)[0]

    value, gradient = loss(images, labels)

    logits, kept = np.asarray(network.logits(weights, images, key)), labels != 255
    assert value == pytest.approx(reference.nll(logits[kept], labels[kept]), rel=1e-5)
    np.testing.assert_array_equal(np.any(gradient, -1), kept)
    assert not any(map(np.any, loss(images, np.full_like(labels, 255))))


@pytest.mark.parametrize("name", ["unet", "unet0", "segformer_b6", "resnet20"])
def test_an_unknown_network_is_refused(name):
    with pytest.raises(InputError, match="no segmentation network"):
        abstract(name)
