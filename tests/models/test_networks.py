import functools

import jax
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file, save_file

from tests.models import numpy_networks
from uq_jax.errors import InputError
from uq_jax.models import ModelConfig, build, load_weights
from uq_jax.training import Weights
from uq_jax.training.network import Network

KEY = jax.random.key(0)
TINY = ["small_cnn", "vgg16", "resnet8", "resnet50", "preresnet11", "wrn10x2"]
TINY += ["lenet", "vit_xxs4", "mixer_xxs5", "airbench", "airbench_small"]


def network(name, shape=(32, 32, 3), classes=10, **fields):
    return Network(functools.partial(build, ModelConfig(name, **fields), shape, classes))


def count(net):
    return sum(leaf.size for leaf in net.shapes.params.values())


@pytest.mark.parametrize(
    ("name", "classes", "published", "unit"),
    [
        # torchvision's vgg16_bn, with its head (25088-4096-4096-1000) swapped for 512-512-512-10.
        ("vgg16", 10, 138_365_992 - 123_642_856 + 2 * 513 * 512 + 513 * 10, 1),
        ("resnet50", 1000, 25_557_032, 1),  # torchvision.
        ("airbench", 10, 1.97e6, 1e4),  # Jordan, arXiv:2404.00498, section 3.1.
        ("resnet20", 10, 0.27e6, 1e4),  # He et al., arXiv:1512.03385, table 6.
        # That table's 0.85M has shortcuts without parameters. Ours have 2,752.
        ("resnet56", 10, 0.85e6 + 2_752, 1e4),
        # He et al., arXiv:1603.05027, table 4.
        pytest.param("preresnet164", 10, 1.7e6, 1e5, marks=pytest.mark.slow),
        ("wrn28x10", 10, 36.5e6, 1e5),  # Zagoruyko and Komodakis, arXiv:1605.07146, table 4.
    ],
)
def test_parameter_counts_are_the_published_ones(name, classes, published, unit):
    assert abs(count(network(name, classes=classes)) - published) < unit / 2


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "in_timm"),
    [
        ("vit_ti16", 5_717_416),
        slow("vit_s16", 22_050_664),
        slow("vit_b16", 86_567_656),
        slow("vit_l16", 304_326_632),
        slow("vit_h14", 632_045_800),
        ("mixer_s32", 19_104_624),
        slow("mixer_b16", 59_880_472),
        slow("mixer_l16", 208_196_168),
    ],
)
def test_networks_of_patches_have_timms_parameter_counts(name, in_timm):
    assert count(network(name, (224, 224, 3), 1000)) == in_timm


@pytest.mark.slow
def test_the_largest_mixer_has_the_published_count_without_its_classifier():
    # Tolstikhin et al., arXiv:2105.01601, table 1.
    assert round((count(network("mixer_h14", (224, 224, 3), 1)) - 1281) / 1e6) == 431


@pytest.mark.parametrize(
    ("name", "sides", "border", "forward", "size"),
    [
        ("lenet", (28, 28), [(2, 2), (2, 2)], numpy_networks.lenet, ()),
        ("mixer_xxs4", (6, 11), [(1, 1), (0, 1)], numpy_networks.mixer, (32, 2, 4)),
    ],
)
def test_a_padded_image_gives_the_logits_of_a_plain_pass(
    tmp_path, name, sides, border, forward, size
):
    image = np.random.default_rng(0).standard_normal((*sides, 2), np.float32)
    tensors = numpy_networks.Tensors()
    want = forward(tensors, np.pad(image, [*border, (0, 0)]).transpose(2, 0, 1), 10, *size)
    save_file(tensors, tmp_path / "net.safetensors")
    model = nnx.eval_shape(lambda: build(ModelConfig(name), image.shape, 10, nnx.Rngs(0)))
    load_weights(model, tmp_path / "net.safetensors")

    got = jax.jit(lambda model: model(image[None]))(model)

    np.testing.assert_allclose(got[0], want, atol=1e-5)


@pytest.mark.parametrize(("name", "stride"), [("airbench", 1), ("airbench_small", 2)])
def test_airbench_gives_the_logits_of_a_plain_pass(name, stride):
    rng, net = np.random.default_rng(0), network(name, (17, 20, 3), width=0.1)
    params, stats = (
        {path: rng.uniform(low, low + 0.6, x.shape).astype("f") for path, x in part.items()}
        for part, low in zip(net.shapes, (-0.25, 0.1), strict=True)
    )
    image = rng.standard_normal((17, 20, 3), np.float32)

    got = jax.jit(net.logits)(Weights(params, stats), image[None], KEY)

    want = numpy_networks.airbench(params | stats, image.transpose(2, 0, 1), stride)
    np.testing.assert_allclose(got[0], want, atol=1e-4 * np.abs(want).max())


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("lenet", [(14, 18, 6), (5, 7, 16)]),
        ("vit_xxs4", [(4, 10, 32), (1, 1, 32)]),
        ("mixer_xxs4", [(4, 10, 32)] * 2),
    ],
)
def test_feature_maps_are_images(name, shapes):
    def maps():
        model = build(ModelConfig(name), (13, 37, 2), 7, nnx.Rngs(0))
        return model.feature_maps(np.zeros((3, 13, 37, 2), np.float32))

    assert [stage.shape[1:] for stage in jax.eval_shape(maps)] == shapes


@pytest.mark.parametrize("name", ["small_cnn", "vgg16", "resnet8", "preresnet11", "wrn10x2"])
def test_without_batch_norm_every_kernel_has_a_bias(name):
    params, stats = network(name, batch_norm=False).shapes
    kernels = {path for path in params if path.endswith(".kernel")}
    assert not stats
    assert params.keys() == kernels | {path.replace(".kernel", ".bias") for path in kernels}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vgg16", "resnet32", "preresnet47", "wrn28x1"])
def test_without_batch_norm_activations_start_at_the_scale_of_the_input(name):
    net = network(name, batch_norm=False, width=0.5)
    images = np.random.default_rng(0).standard_normal((4, 32, 32, 3), np.float32)
    last = jax.jit(lambda w: net.build(w, KEY).feature_maps(images)[-1])(net.init(KEY))
    assert 0.1 < np.sqrt(np.square(last).mean()) < 10


@pytest.mark.slow
def test_preresnet110_has_twelve_bottlenecks_a_stage():
    def bottleneck(inputs, width):
        shortcut = inputs * 4 * width if inputs != 4 * width else 0
        return 2 * inputs + inputs * width + 4 * width + 13 * width**2 + shortcut

    stages = ((16, 16), (64, 32), (128, 64))
    blocks = sum(bottleneck(i, w) + 11 * bottleneck(4 * w, w) for i, w in stages)
    assert count(network("preresnet110")) == 27 * 16 + blocks + 2 * 256 + 257 * 10


@pytest.mark.parametrize("name", TINY)
def test_bfloat16_networks_keep_float32_weights_and_logits_at_any_image_size(name):
    net = network(name, (13, 37, 2), 7, width=0.25, dtype="bfloat16", dropout=0.1)
    images = jax.ShapeDtypeStruct((3, 13, 37, 2), np.float32)

    traced = jax.make_jaxpr(net.logits)(net.shapes, images, KEY)

    assert [(out.shape, out.dtype) for out in traced.out_avals] == [((3, 7), np.float32)]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(net.shapes)} == {"float32"}
    assert "bf16" in str(traced)
    assert {layer.rate for layer in net.layers(nnx.Dropout).values()} == {0.1}


@pytest.mark.parametrize("name", ["small_cnn", "preresnet11"])
def test_every_parameter_gets_a_gradient_and_bfloat16_stays_close_to_it(name):
    rng = np.random.default_rng(0)
    images = rng.standard_normal((16, 8, 8, 3), np.float32)
    exact, rough = (
        network(name, (8, 8, 3), width=0.25, dtype=dtype) for dtype in ("float32", "bfloat16")
    )
    params = {k: rng.normal(0, 0.3, v.shape).astype("f") for k, v in exact.shapes.params.items()}
    stats = {k: jax.numpy.ones(v.shape, "f") for k, v in exact.shapes.stats.items()}

    def gradient(net):
        def loss(params):
            logits = net.build(Weights(params, stats), KEY, training=True)(images)
            return -jax.nn.log_softmax(logits)[np.arange(16), np.arange(16) % 10].mean()

        return jax.device_get(jax.jit(jax.grad(loss))(params))

    want, got = gradient(exact), gradient(rough)

    # Batch norm cancels the bias before it.
    assert all(abs(grad).max() > 1e-5 for path, grad in want.items() if path != "hidden.bias")
    want, got = (np.concatenate([g.ravel() for g in grads.values()]) for grads in (want, got))
    assert 0 < np.linalg.norm(got - want) < 0.2 * np.linalg.norm(want)


def test_a_network_without_dropout_has_no_such_layer():
    assert not network("resnet8").layers(nnx.Dropout)
    assert not network("small_cnn", dropout=0.0).layers(nnx.Dropout)


def test_resnet20_reproduces_the_logits_of_a_pytorch_checkpoint(real_data):
    folder, net = real_data / "oracle", network("resnet20", classes=100)
    stored = load_file(folder / "resnet20_cifar100.safetensors")
    names = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}

    def read(path):
        layer, kind = path.rsplit(".", 1)
        array = stored.pop(f"{layer}.{names.get(kind, kind)}")
        return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T

    weights = Weights(*({path: read(path) for path in part} for part in net.shapes))
    images = np.load(folder / "cifar100_test_2048.npz")["images"][:64] / 255
    images = (images - [0.5071, 0.4867, 0.4408]) / [0.2675, 0.2565, 0.2761]

    logits = jax.jit(net.logits)(weights, images, KEY)

    assert all(name.endswith("num_batches_tracked") for name in stored)
    want = np.load(folder / "expected_logits_first_64.npy")[0]
    np.testing.assert_allclose(logits, want, atol=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "alexnet"}, "'alexnet' is unknown"),
        ({"name": "resnet18"}, r"6n \+ 2. Use 14 or 20"),
        ({"name": "wrn4x1"}, "Use 10 or 16"),
        ({"name": "vit_m16"}, r"give a size \(xxs, xs, ti, s, b, l, h\)"),
        ({"name": "mixer_b0"}, "as in mixer_b16"),
        ({"width": 0}, "width=0"),
        ({"dropout": 1.0}, "dropout=1.0"),
        ({"dtype": "float16"}, "float32 or bfloat16"),
        ({"shape": (784,)}, r"takes images .* shape \(784,\)"),
    ],
)
def test_a_mistake_is_named(fields, message):
    with pytest.raises(InputError, match=message):
        network(**{"name": "small_cnn"} | fields)
