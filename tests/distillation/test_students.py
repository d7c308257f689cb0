import dataclasses
import functools

import jax
import numpy as np
import pytest
import scipy.special
from flax import nnx
from sklearn.metrics import silhouette_score

import uq_jax as uq
from tests.training import toy
from uq_jax.data.transforms import Standardise
from uq_jax.distillation import Distillation, Teacher, Teaching
from uq_jax.distillation.quality import QualityConfig, measure, observe
from uq_jax.distillation.students import PairedInputs, student_loss
from uq_jax.models import ModelConfig, build
from uq_jax.models.pretrained import Pretrained
from uq_jax.training import DeviceConfig, Recipe, Trainer, Weights
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch
from uq_jax.training.step import GroupStep, initial_state

KEY, RECIPE = jax.random.key(0), Recipe(epochs=3, batch_size=16, learning_rate=0.05)
KERNELS = np.random.default_rng(0).standard_normal((3, 4, 3), np.float32)


def linear_weights(kernel):
    return Weights({"kernel": kernel, "bias": np.zeros(3, np.float32)}, {})


def linear_teacher(*kernels):
    return Teacher(toy.linear, [linear_weights(kernel) for kernel in kernels])


def network(name, width):
    return functools.partial(build, ModelConfig(name, width), (6, 6, 1), 3)


def students(make_model, data, method, count=1, **options):
    options = {"recipe": RECIPE, "progress": False} | options
    return uq.train_ensemble(make_model, data, method, count, **options)


def test_every_response_term_together_matches_the_formula():
    train = toy.vectors().train
    inputs, one_hot = train.inputs.astype(np.float64), np.eye(3)[train.labels]
    softmax = functools.partial(scipy.special.softmax, axis=-1)
    # The gradient of the mixture's loss weighs each member by its share of the label's probability.
    members = softmax(inputs @ KERNELS[:2])
    shares = (members * one_hot).sum(-1, keepdims=True)
    gradient = ((shares / shares.sum(0) * (members - one_hot)) @ KERNELS[:2].mT).sum(0)
    reinforced = inputs - 0.3 * np.abs(inputs) * gradient
    target = softmax((reinforced @ KERNELS[:2] + 1.5 * one_hot) / 3).mean(0)
    logits = inputs @ KERNELS[2]
    label = -((0.8 * one_hot + 0.2 / 3) * np.log(softmax(logits))).sum(1).mean()
    response = 9 * scipy.special.rel_entr(target, softmax(logits / 3)).sum(1).mean()
    teaching = Teaching(0.1, 0.9, 3, gamma=0.3, logit_raise=1.5, label_smoothing=0.2)
    student = Network(toy.linear), linear_weights(KERNELS[2])

    batch = Batch(PairedInputs(train.inputs, train.inputs), train.labels)
    loss, _ = student_loss(teaching, linear_teacher(*KERNELS[:2]), *student, batch, KEY)

    assert loss == pytest.approx(0.1 * label + 0.9 * response, rel=1e-5)


def test_a_student_with_no_labels_learns_its_teacher():
    data, method = toy.vectors(), Distillation(linear_teacher(KERNELS[0]), Teaching(label_weight=0))
    recipe = Recipe(epochs=30, batch_size=25, weight_decay=0)

    logits = students(toy.linear, data, method, recipe=recipe).predict(data.test.inputs)[0]

    want = scipy.special.softmax(data.test.inputs @ KERNELS[0], axis=1)
    np.testing.assert_allclose(scipy.special.softmax(logits, axis=1), want, atol=0.02)


def shrunk(inputs):
    return (inputs - 1) / 3


def test_a_teacher_keeps_its_own_preprocessing_whatever_the_students():
    data = dataclasses.replace(toy.vectors(), preprocess=lambda inputs: inputs + 0.5)
    ensemble = uq.methods.Ensemble.from_weights(
        toy.linear, [linear_weights(KERNELS[0])], data.test.inputs, preprocess=shrunk
    )
    method = Distillation(Teacher.from_ensemble(ensemble), Teaching(label_weight=0))
    recipe = Recipe(epochs=30, batch_size=25, weight_decay=0)

    logits = students(toy.linear, data, method, recipe=recipe).predict(data.test.inputs)[0]

    want = scipy.special.softmax(shrunk(data.test.inputs) @ KERNELS[0], axis=1)
    np.testing.assert_allclose(scipy.special.softmax(logits, axis=1), want, atol=0.02)


def test_the_oracle_reinforces_the_teachers_own_mixed_inputs():
    def reverse(key, batch):
        return batch._replace(inputs=batch.inputs[::-1], labels=batch.labels[::-1])

    data, teaching = toy.vectors(), Teaching(label_weight=0, temperature=1, gamma=0.3)
    teacher = Teacher(toy.linear, [linear_weights(KERNELS[0])], preprocess=shrunk)
    trainer = Trainer(toy.linear, data, RECIPE, augment_batch=reverse)
    plan = Distillation(teacher, teaching).plan(trainer)
    batch = Batch(plan.preprocess(data.train.inputs), data.train.labels)

    loss, _ = plan.loss(trainer.network, linear_weights(KERNELS[2]), batch, KEY)

    softmax = functools.partial(scipy.special.softmax, axis=-1)
    own = shrunk(data.train.inputs.astype(np.float64))
    gradient = (softmax(own @ KERNELS[0]) - np.eye(3)[data.train.labels]) @ KERNELS[0].T
    target = softmax((own - 0.3 * np.abs(own) * gradient) @ KERNELS[0])
    want = scipy.special.rel_entr(target, softmax(data.train.inputs @ KERNELS[2])).sum(1).mean()
    assert loss == pytest.approx(want, rel=1e-5)


def test_a_teacher_whose_inputs_are_in_doubt_is_refused():
    images, model = toy.images(), toy.CNN(nnx.Rngs(0))
    on_floats = uq.methods.Ensemble.from_weights(toy.CNN, [model], images.test.inputs / 255)

    with pytest.raises(uq.InputError, match="Give the teacher preprocess="):
        students(toy.CNN, images, Distillation(Teacher.from_model(model)))
    with pytest.raises(uq.InputError, match="Only the student's raw inputs are uint8"):
        students(toy.CNN, images, Distillation(Teacher.from_ensemble(on_floats)))


def test_a_pretrained_teacher_resizes_and_standardises_as_it_was_trained():
    standardise = Standardise((100.0, 110.0, 120.0), (50.0,) * 3)
    network = toy.linear(nnx.Rngs(0)), toy.linear
    pretrained = Pretrained("resnet", 3, 12, np.asarray, standardise, *network)

    preprocess = Teacher.from_pretrained(pretrained).preprocess_for(toy.images())

    got = preprocess(np.full((2, 6, 6, 1), 200, np.uint8))
    np.testing.assert_allclose(got, np.broadcast_to([2.0, 1.8, 1.6], (2, 12, 12, 3)), atol=1e-5)


@pytest.mark.slow
def test_students_are_paired_by_seed_however_they_are_taught_and_placed():
    data, teacher = toy.vectors(toy.jitter), linear_teacher(KERNELS[0])
    scratch = Distillation(teacher, Teaching(response_weight=0), name="scratch")
    barely = Distillation(teacher, Teaching(response_weight=1e-7, gamma=0.1), name="barely")

    first = students(toy.MLP, data, scratch, 2).predict(data.test.inputs)
    together = students(toy.MLP, data, barely, 2, devices=DeviceConfig(members="vectorised"))

    np.testing.assert_allclose(together.predict(data.test.inputs), first, atol=1e-4)
    assert np.abs(first[0] - first[1]).max() > 0.1


def test_a_teacher_is_in_eval_mode_and_its_weights_are_arguments_of_the_step():
    data, model = toy.vectors(), toy.MLP(nnx.Rngs(0), width=512)
    teacher, batch = Teacher.from_model(model), Batch(data.test.inputs, data.test.labels)
    trainer = Trainer(toy.linear, data, RECIPE)
    plan = Distillation(teacher, Teaching(gamma=0.1)).plan(trainer)
    state = initial_state(plan, linear_weights(KERNELS[0]))

    step = GroupStep(trainer.network, data, plan, state, members=1)

    size = sum(leaf.nbytes for leaf in jax.tree.leaves(teacher))
    assert step.compiled.memory_analysis().argument_size_in_bytes > size
    model.eval()
    toy.assert_same(teacher.targets(batch, Teaching()).logits[0], model(batch.inputs), atol=1e-6)


@pytest.mark.slow
def test_features_pass_between_networks_of_different_shapes():
    data, make_teacher = toy.images(), network("resnet8", 0.25)
    teacher = Teacher(make_teacher, [Network(make_teacher).init(KEY)], preprocess=data.preprocess)
    teaching = Teaching(response_weight=0, hint_weight=10, attention_weight=100)
    method = Distillation(teacher, teaching)
    trainer = Trainer(network("small_cnn", 0.2), data, RECIPE, progress=False)
    batch = Batch(method.plan(trainer).preprocess(data.test.inputs), data.test.labels)
    first = method._with_adapter(trainer, batch, trainer.network.init(KEY), KEY)

    last = trainer.train(method.plan(trainer), [0], lambda _: first)[0].weights()

    loss = jax.jit(functools.partial(student_loss, teaching, teacher, trainer.network))
    before, after = (loss(weights, batch, KEY)[1][1] for weights in (first, last))
    assert after["hint_loss"] < 0.8 * before["hint_loss"]
    assert after["attention_loss"] < 0.8 * before["attention_loss"]
    assert last.params["_hint.kernel"].shape == (6, 16)
    assert not np.allclose(last.params["_hint.kernel"], first.params["_hint.kernel"], atol=1e-2)


@pytest.mark.parametrize(
    ("name", "sides"),
    [("small_cnn", [16, 8]), ("vgg16", [16, 8, 4, 2, 1]), ("resnet14", [32, 16, 8]),
     ("preresnet20", [32, 16, 8]), ("wrn10x2", [32, 16, 8])],
)  # fmt: skip
def test_every_network_shows_one_map_for_each_stage(name, sides):
    def maps(inputs):
        return build(ModelConfig(name, 0.1), (32, 32, 3), 5, nnx.Rngs(0)).feature_maps(inputs)

    assert [stage.shape[1] for stage in jax.eval_shape(maps, np.ones((2, 32, 32, 3)))] == sides


def test_another_teacher_cannot_resume_a_students_work_directory(tmp_path):
    method = Distillation(linear_teacher(KERNELS[0]))
    students(toy.linear, toy.vectors(), method, workdir=tmp_path)
    students(toy.linear, toy.vectors(), Distillation(linear_teacher(+KERNELS[0])), workdir=tmp_path)

    other = dataclasses.replace(method, teacher=linear_teacher(KERNELS[1]))
    with pytest.raises(uq.InputError, match=r"method\.distillation\.teacher"):
        students(toy.linear, toy.vectors(), other, workdir=tmp_path)
    other.teacher = Teacher(toy.linear, method.teacher.members, preprocess=shrunk)
    with pytest.raises(uq.InputError, match="teacher_inputs"):
        students(toy.linear, toy.vectors(), other, workdir=tmp_path)


@pytest.mark.parametrize(
    ("shape", "teaching", "message"),
    [
        ((4, 5), Teaching(), "the teacher's"),
        ((7, 3), Teaching(), "must take the student's inputs"),
        ((4, 3), Teaching(hint_weight=1), "feature_maps"),
        ((4, 3), Teaching(temperature=0), "temperature=0"),
        ((4, 3), Teaching(gamma=np.nan), "gamma=nan"),
        ((4, 3), Teaching(0, 0), "learn nothing"),
        ((4, 3), Teaching(response_weight=0, gamma=1), "would do nothing"),
    ],
)
def test_what_cannot_teach_is_refused_before_training(shape, teaching, message):
    teacher = Teacher.from_model(nnx.Linear(*shape, rngs=nnx.Rngs(0)))

    with pytest.raises(uq.InputError, match=message):
        students(toy.linear, toy.vectors(), Distillation(teacher, teaching))


@pytest.mark.slow
def test_knowledge_is_measured_on_what_the_oracle_sees():
    trainer, teacher = Trainer(toy.linear, toy.vectors(), RECIPE), linear_teacher(KERNELS[0])
    plain = observe(teacher, Teaching(), trainer, 70)

    knowledge = observe(teacher, Teaching(gamma=0.2), trainer, 70)
    scores = measure(knowledge, QualityConfig(70, 30, superclasses=(7, 2, 7)), num_bins=15)

    # A linear network's features are its inputs.
    seen = uq.distillation.reinforce(lambda x: x @ KERNELS[0], plain.features, plain.labels, 0.2)
    logits, labels = np.asarray(seen) @ KERNELS[0], plain.labels
    want = {
        "target_accuracy": (logits.argmax(1) == labels).mean(),
        "silhouette_logits": silhouette_score(logits, labels),
        "silhouette_features_superclass": silhouette_score(seen, labels == 1),
        "silhouette_tsne": silhouette_score(scores["embedding"], labels[:30]),
    }
    assert {name: float(scores[name]) for name in want} == pytest.approx(want, abs=1e-5)
    np.testing.assert_allclose(np.ptp(scores["embedding"], axis=0), 1, atol=1e-6)
