"""BatchEnsemble, MIMO and SNGP, each against a calculation that shares none of its code."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from flax import linen, nnx

import uq_jax as uq
from tests.training import toy
from uq_jax.methods import MIMO, SNGP, BatchEnsemble, mimo
from uq_jax.store import member_logits as predictions
from uq_jax.studies import compare
from uq_jax.studies.member_logits import MethodJob, predict_and_store
from uq_jax.training import Recipe, Trainer, Weights, loop
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch, Objective

pytestmark = pytest.mark.slow

METHODS = {"batch_ensemble": BatchEnsemble(), "mimo": MIMO(), "sngp": SNGP(num_features=64)}
RECIPE = Recipe(epochs=8, batch_size=20, learning_rate=0.05)
VECTORS, IMAGES = toy.vectors(toy.jitter), toy.images()
KEY = jax.random.key(0)


def train(make_model, data, method, num_members=3, recipe=RECIPE, **options):
    return uq.train_ensemble(
        make_model, data, method, num_members, recipe=recipe, progress=False, **options
    )


def as_floats(inputs, labels):
    """Data that is neither standardised nor held out."""
    split = np.float32(inputs), labels
    return uq.data.from_arrays(split, validation=split, preprocess=lambda x: x)


class TwoLayers(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(4, 5, bias_init=nnx.initializers.normal(1), rngs=rngs)
        self.last = nnx.Linear(5, 3, bias_init=nnx.initializers.normal(1), rngs=rngs)

    def __call__(self, x):
        return self.last(jnp.tanh(self.first(x)))


def two_layers(params, x):
    hidden = jnp.tanh(x @ params["first.kernel"] + params["first.bias"])
    return hidden @ params["last.kernel"] + params["last.bias"]


class Text(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(5, 4, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs)
        self.tag = nnx.Linear(4, 3, rngs=rngs)

    def __call__(self, x):
        hidden = self.embed(x["ids"])
        return self.tag(hidden + self.attention(hidden, mask=x["mask"][:, None, None]))


def with_rank_one_kernels(member):
    """An ordinary network's parameters, with each kernel `W ∘ (r sᵀ)` written out."""
    params = dict(member.params)
    for path in [name.removesuffix("input_factor") for name in params if "input_factor" in name]:
        r, s = (
            params.pop(path + name) + member.stats[path + name]
            for name in ("input_factor", "output_factor")
        )
        params[path + "kernel"] = params[path + "kernel"] * jnp.tensordot(r, s, 0)
    return params


@pytest.fixture(scope="module", params=METHODS)
def trained(request):
    return request.param, train(toy.CNN, IMAGES, METHODS[request.param])


def test_members_learn_and_differ_and_one_pass_gives_the_same_as_each_alone(trained):
    name, ensemble = trained

    logits = ensemble.predict(IMAGES.test.inputs)

    assert ((logits.argmax(-1) == IMAGES.test.labels).mean(1) > 0.6).all()
    assert abs(np.diff(scipy.special.softmax(logits, axis=-1), axis=0)).max((1, 2)).min() > 0.01
    predict, params = ensemble.as_function(per_member=True)
    np.testing.assert_allclose(jax.jit(predict)(params, IMAGES.test.inputs), logits, atol=1e-4)
    # No member can be had for less than all.
    assert ensemble.cost(1) == ensemble.cost()
    assert ensemble.cost().epochs == RECIPE.epochs * (3 if name == "batch_ensemble" else 1)


@pytest.mark.parametrize("trained", ["batch_ensemble"], indirect=True)
def test_a_batch_ensembles_member_is_the_network_with_its_rank_one_kernels(trained):
    ensemble, inputs = trained[1], IMAGES.test.inputs
    forward = jax.jit(Network(toy.CNN).logits)
    members = [ensemble.weights(index) for index in range(3)]

    want = [
        forward(Weights(with_rank_one_kernels(each), each.stats), IMAGES.preprocess(inputs), KEY)
        for each in members
    ]

    np.testing.assert_allclose(ensemble.predict(inputs), want, atol=1e-4)
    np.testing.assert_array_equal(members[0].params["fc.kernel"], members[1].params["fc.kernel"])
    assert (members[0].stats["norm.var"] != members[1].stats["norm.var"]).all()


def test_a_batch_ensembles_step_descends_the_mean_loss_of_a_loop_over_members():
    inputs, labels = VECTORS.train.inputs, VECTORS.train.labels

    def members_after_a_step(rate):
        recipe = Recipe(1, 100, rate, momentum=0.0, weight_decay=0.1)
        ensemble = train(TwoLayers, as_floats(inputs, labels), BatchEnsemble(0.3, 0.25), 2, recipe)
        return [ensemble.weights(index) for index in range(2)]

    @jax.jit
    @jax.grad
    def gradient(params, member):
        logits = two_layers(with_rank_one_kernels(member._replace(params=params)), inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean() / 2

    before, after = members_after_a_step(0.0), members_after_a_step(0.5)

    gradients = [gradient(member.params, member) for member in before]
    for old, new, own in zip(before, after, gradients, strict=True):
        for name, value in old.params.items():
            is_shared = name.endswith("kernel")
            slope = sum(each[name] for each in gradients) if is_shared else own[name]
            want = value - (0.5 if is_shared else 0.5 * 0.25) * (slope + 0.1 * value)
            np.testing.assert_allclose(new.params[name], want, atol=1e-5, err_msg=name)


def test_mimos_loss_pairs_each_head_with_its_own_input():
    rng = np.random.default_rng(0)
    shapes = {"first.kernel": (8, 5), "first.bias": 5, "last.kernel": (5, 6), "last.bias": 6}
    params = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    x, y = VECTORS.train.inputs[:4], np.array([0, 1, 2, 1])
    rows = np.array([[0, 1, 2, 3], [2, 3, 1, 0]])
    loss = functools.partial(mimo._loss, Objective(), "first", lambda *_: rows, Network(TwoLayers))

    got, _ = jax.jit(loss)(Weights(params, {}), Batch(x, y), KEY)

    heads = np.split(np.float64(two_layers(params, np.hstack([x[rows[0]], x[rows[1]]]))), 2, 1)
    log_probs = scipy.special.log_softmax(heads, axis=-1)
    want = -sum(log_probs[member, np.arange(4), y[rows[member]]].mean() for member in range(2))
    assert float(got) == pytest.approx(want, rel=1e-5)


def test_mimo_predicts_as_its_wide_network_does_from_copies_of_the_input(tmp_path):
    inputs, labels = VECTORS.train.inputs, VECTORS.train.labels
    data, method = as_floats(inputs, labels), MIMO(batch_repetitions=2)
    ensemble = train(TwoLayers, data, method, recipe=Recipe(1, 100), workdir=tmp_path)

    stored = Trainer(TwoLayers, data, workdir=tmp_path)._store.load("mimo/size3/0/1")
    params = {name.removeprefix("params."): array for name, array in stored.items()}
    want = np.split(two_layers(params, np.tile(inputs, 3)), 3, axis=1)

    np.testing.assert_allclose(ensemble.predict(inputs), want, atol=1e-5)
    assert ensemble.cost().epochs == 2


@pytest.mark.parametrize("share", [0.0, 0.6, 1.0])
def test_mimos_members_each_see_every_example_and_share_the_stated_rows(share):
    rows = np.asarray(jax.jit(functools.partial(mimo._rows, 3, 2, share, count=50))(KEY))

    np.testing.assert_array_equal(np.sort(rows), np.tile(np.arange(50).repeat(2), (3, 1)))
    assert (rows == rows[0]).all(0).mean() == pytest.approx(share, abs=0.025)


def test_sngp_on_a_single_layer_is_the_exact_gaussian_process():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(20, 2)), np.array([[0, 0], [1, 1], [-1, 0.5], [3, 0], [9, 9]])
    y = (x[:, 0] > 0).astype(int)
    method = SNGP(num_features=1500, length_scale=1.0, amplitude=2.0, normalise=False, scale=1.0)
    # With this decay, the loss's minimum is the mode under the prior β ~ N(0, I).
    recipe = Recipe(60, 20, 1.0, momentum=0.7, weight_decay=1 / 20)
    linear = lambda rngs: nnx.Linear(2, 2, rngs=rngs)  # noqa: E731

    logits = train(linear, as_floats(x, y), method, 1000, recipe).predict(new)

    def kernel(a, b):
        return 4 * np.exp(-np.mean((a[:, None] - b) ** 2, axis=-1) / 2)

    near, across, weights = kernel(x, x), kernel(new, x), np.zeros((20, 2))
    for _ in range(2000):  # At the mode, the weights of the examples are their residuals.
        weights += (np.eye(2)[y] - scipy.special.softmax(near @ weights, axis=-1) - weights) / 50
    variance = 4 - np.diag(across @ np.linalg.solve(near + np.eye(20), across.T))
    np.testing.assert_allclose(logits.mean(0), across @ weights, atol=0.2)
    np.testing.assert_allclose(logits.var(0).mean(-1), variance, rtol=0.2)
    assert variance[-1] > 10 * variance[0] and abs(across @ weights).max() > 1


def test_sngp_bounds_each_hidden_layer_as_an_operator_and_leaves_a_smaller_one_alone():
    class Model(nnx.Module):
        def __init__(self, rngs):
            wide, narrow = nnx.initializers.normal(1), nnx.initializers.normal(0.01)
            self.conv = nnx.Conv(1, 2, (3, 3), kernel_init=wide, rngs=rngs)
            self.large = nnx.Linear(72, 6, kernel_init=wide, rngs=rngs)
            self.small = nnx.Linear(6, 6, kernel_init=narrow, rngs=rngs)
            self.fc = nnx.Linear(6, 3, rngs=rngs)

        def __call__(self, x):
            return self.fc(self.small(self.large(self.conv(x).reshape(len(x), -1))))

    method = SNGP(norm_bound=0.9, num_features=8, scale=1.0)

    params = train(Model, IMAGES, method, 1, Recipe(4, 4, learning_rate=0.0)).weights(0).params

    pixels, layout = np.eye(36, dtype=np.float32).reshape(36, 6, 6, 1), ("NHWC", "HWIO", "NHWC")
    conv = jax.lax.conv_general_dilated(
        pixels, params["conv.kernel"], (1, 1), "SAME", dimension_numbers=layout
    )
    matrices = np.reshape(conv, (36, -1)), params["large.kernel"], params["small.kernel"]
    *bounded, small = (np.linalg.norm(matrix, 2) for matrix in matrices)
    np.testing.assert_allclose(bounded, 0.9, rtol=0.02)
    assert 0.01 < small < 0.1


@pytest.mark.parametrize("method", [BatchEnsemble(), SNGP(num_features=64, scale=0.1)])
def test_tokens_with_a_mask_train_by_the_users_loss_and_optimiser(method):
    ids = np.random.default_rng(0).integers(5, size=(60, 4))
    inputs = {"ids": ids, "mask": np.tile(np.arange(4) < 3, (60, 1))}
    labels = np.where(inputs["mask"], ids % 3, -1)

    def next_class(logits, batch):
        wanted = jax.nn.one_hot((batch.labels + 1) % 3, 3)
        return optax.softmax_cross_entropy(logits, wanted).mean(where=batch.labels >= 0)

    recipe = Recipe(10, 18, optimizer=optax.lion(0.03))
    logits = train(Text, (inputs, labels), method, 2, recipe, loss=next_class).predict(inputs)

    assert logits.shape == (2, 60, 4, 3)
    assert (logits.argmax(-1) == (ids + 1) % 3)[:, :, :3].mean() > 0.9


@pytest.mark.parametrize("name", METHODS)
def test_each_size_is_stored_apart_and_each_repeat_is_its_own_run(name, tmp_path, monkeypatch):
    trainer = Trainer(TwoLayers, VECTORS, Recipe(1, 50), workdir=tmp_path, progress=False)

    def stored(size, repeats):
        entry = MethodJob(METHODS[name], size, repeats, {name: 0})
        predict_and_store(trainer, entry, tmp_path)
        model = predictions.load_model(tmp_path, "test", name)
        assert model.sampling.kind == "joint" and all(
            len(totals) == size for totals in model.costs.values()
        )
        return np.array(model.runs), model.costs["predict_seconds"]

    (three, seconds), (two, _) = stored(3, 2), stored(2, 1)

    assert (three.shape, two.shape) == ((2, 3, 61, 3), (1, 2, 61, 3))
    assert abs(three[0] - three[1]).max() > 0.01
    # One pass gives all the members, except BatchEnsemble's. SNGP's sizes share one network.
    assert (seconds[0] == seconds[-1]) == (name != "batch_ensemble")
    assert name == "sngp" or abs(two[0] - three[0, :2]).max() > 0.1
    monkeypatch.setattr(loop.Loop, "train", lambda *_: pytest.fail("A network was trained."))
    np.testing.assert_array_equal(stored(3, 2)[0], three)


def test_compare_scores_them_at_their_full_sizes_alone(tmp_path):
    methods = BatchEnsemble(), MIMO(num_members=2), METHODS["sngp"]
    config = compare.Config(train=RECIPE, methods=methods, num_members=3, repeats=2)

    compare.run(config, tmp_path, make_model=toy.MLP, data=VECTORS)

    dee = uq.load_results(tmp_path).query("metric == 'dee'").groupby("model")["size"].agg(list)
    for name, size in {"batch_ensemble": 3, "mimo": 2, "sngp": 3}.items():
        assert dee[name] == dee[f"{name}_tta"] == [size]
        assert len(predictions.load_model(tmp_path, "test", name).runs) == 2


@pytest.mark.parametrize(
    "name",
    ["small_cnn", "vit_xxs3"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("lenet", "vgg16", "resnet8", "preresnet11", "wrn10x1", "mixer_xxs3")
    ],
)
def test_the_built_in_networks_are_accepted(name):
    config = uq.models.ModelConfig(name, width=0.25, dtype="bfloat16")
    trainer = Trainer(functools.partial(uq.models.build, config, (6, 6, 1), 3), IMAGES)
    for method in METHODS.values():
        assert method.check(trainer.named(method.name)) is None


def sequence(*makers):
    return lambda rngs: nnx.Sequential(*(make(rngs) for make in makers))


def dense(inputs, outputs):
    return lambda rngs: nnx.Linear(inputs, outputs, rngs=rngs)


class Shortcut(TwoLayers):
    def __call__(self, x):
        return self.last(self.first(x) + x[:, :1])


class Stacked(nnx.Module):
    def __init__(self, rngs):
        self.blocks = nnx.vmap(dense(4, 4))(rngs.split(2))
        self.fc = nnx.Linear(4, 3, rngs=rngs)

    def __call__(self, x):
        steps = nnx.scan(lambda x, block: block(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        return self.fc(steps(x, self.blocks))


EINSUM = sequence(lambda rngs: nnx.Einsum("bi,io->bo", (4, 4), rngs=rngs), dense(4, 3))
SOFTENED = sequence(dense(4, 4), dense(4, 3), lambda _: nnx.log_softmax)


@pytest.mark.parametrize(
    ("make_model", "method", "message"),
    [
        *((linen.Dense(3), method, "only in an NNX module") for method in METHODS.values()),
        (EINSUM, BatchEnsemble(), "layers.0, which is an nnx.Einsum"),
        (Stacked, BatchEnsemble(), "blocks, which is a stack"),
        (Stacked, SNGP(), "blocks, which is a stack"),
        (Stacked, MIMO(), "needs a first layer"),
        (toy.linear, MIMO(), "needs a first layer"),
        (Shortcut, MIMO(), "reach the logits around it"),
        (SOFTENED, MIMO(), "return, unchanged"),
        (SOFTENED, SNGP(), "return, unchanged"),
        (TwoLayers, MIMO(input_repetition=2), "is no share"),
        (TwoLayers, MIMO(num_members=2), "num_members is 2, but 3"),
        (TwoLayers, SNGP(length_scale=0), "length_scale=0"),
        (TwoLayers, BatchEnsemble(fast_rate=-1), "fast_rate=-1"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(make_model, method, message, monkeypatch):
    monkeypatch.setattr(Trainer, "train", lambda *_: pytest.fail("Training began."))
    with pytest.raises(uq.InputError, match=message) as caught:
        train(make_model, VECTORS, method)
    assert "\n" not in str(caught.value)
