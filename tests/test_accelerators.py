"""What can be known of a GPU or a TPU without one."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.extend.core
import numpy as np
import pytest
from flax import nnx

import uq_jax as uq
from tests import reference
from tests.training import toy
from uq_jax.calibrators import descent
from uq_jax.evaluation.plan import OF_POSITIVE_CLASS
from uq_jax.methods import Catalogue
from uq_jax.methods.fitting import fit_ensemble
from uq_jax.studies import compare
from uq_jax.training import DeviceConfig, Recipe, Trainer, devices, step

pytestmark = pytest.mark.slow
MEMBERS, LABELS = reference.problem(members=3, examples=400, classes=4)
SPLITS = reference.halves(400, repeats=5)
# These need two classes, or costs.
SCREENING = (*OF_POSITIVE_CLASS, "platt_cll", "expected_cost", "referral_rate")
SCORES = [name for name in uq.METRICS if name.removeprefix("calibrated_") not in SCREENING]
PRODUCTS = ("dot_general", "conv_general_dilated")


@pytest.fixture(scope="module", autouse=True)
def _as_on_an_accelerator():
    """Our code takes its paths for a GPU, and the CPU runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        jax.clear_caches()
        yield
    jax.clear_caches()


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def rounded_products(traced):
    """Where those of our own are written. A network's are left to its owner."""
    found = []
    for equation in equations(traced.jaxpr.jaxpr):
        is_exact = set(equation.params.get("precision") or ()) == {jax.lax.Precision.HIGHEST}
        if equation.primitive.name in PRODUCTS and not is_exact:
            frames = equation.source_info.traceback.frames
            frame = next(f for f in frames if "/site-packages/jax/" not in f.file_name)
            is_network = "/flax/" in frame.file_name or "/uq_jax/models/" in frame.file_name
            found += [f"{frame.file_name}:{frame.line_num}"] * (not is_network)
    return found


def check(traced):
    assert rounded_products(traced) == []
    for platform in ("cuda", "tpu"):
        assert "callback" not in traced.lower(lowering_platforms=(platform,)).as_text()


def test_the_walk_finds_a_rounded_product_however_deep():
    def nested(x):
        return jax.lax.map(jax.grad(lambda row: jax.jit(lambda y: y @ y)(row)), x)

    assert rounded_products(jax.jit(nested).trace(MEMBERS[0]))


def every_score(members, labels):
    return uq.ensemble_curve(members, labels, metrics=SCORES, is_ood=labels == 0)


def intervals(members, labels):
    values = uq.example_curve(members, labels)
    return uq.interval(values), uq.dee_interval(values, values), uq.noise_floor(members[0])


def fits(members, labels):
    names = ("temperature", "vector", "dirichlet", "ensemble_temperature", "histogram")
    fitted = [getattr(uq.calibrators, f"fit_{name}")(members[0], labels) for name in names]
    fitted += [uq.decisions.fit_sets(members[0], labels, score=x) for x in ("lac", "raps")]
    two, binary = members[0, :, :2], labels % 2
    others = uq.calibrators.fit_platt(two, binary)(two), uq.metrics.calibration_slope(two, binary)
    return (
        [each(members[1]) for each in fitted],
        others,
        uq.distillation.silhouette(two, binary, num_classes=2),
    )


@pytest.mark.parametrize("program", [every_score, intervals, fits])
def test_scores_lower_at_full_precision(program):
    check(jax.jit(program).trace(MEMBERS, LABELS))


def test_the_calibrators_of_pixels_fit_and_apply_at_full_precision(monkeypatch):
    steps, seen = descent._steps, []
    monkeypatch.setattr(descent, "_steps", lambda *x: seen.append(steps.trace(*x)) or steps(*x))
    logits, labels = MEMBERS[0].reshape(4, 10, 10, 4), LABELS.reshape(4, 10, 10)
    images = np.random.default_rng(0).integers(256, size=(4, 10, 10, 3), dtype=np.uint8)

    local = uq.segmentation.fit_local_temperature(logits, labels, images=images, num_steps=2)
    selective = uq.segmentation.fit_selective(logits, labels, num_steps=2)

    assert len(seen) >= 2
    for traced in (*seen, jax.jit(lambda x: local(x, image=images) + selective(x)).trace(logits)):
        check(traced)


def test_no_trick_for_a_cpu_is_on_their_path():
    def primitives(function, *shapes):
        arguments = (jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in shapes)
        return [
            each.primitive.name for each in equations(jax.make_jaxpr(function)(*arguments).jaxpr)
        ]

    large = ((2, 2**18, 20), "float32"), ((2**18,), "int32")
    for score in (uq.metrics.ece, uq.metrics.sce):
        assert not {"scan", "while", "uq_jax_native"} & {
            *primitives(lambda x, y, f=score: f(x[0], y), *large)
        }
    curve = primitives(functools.partial(uq.ensemble_curve, metrics=["nll"]), *large)
    assert "log1p" in curve and "uq_jax_native" not in curve
    model = nnx.eval_shape(
        lambda: uq.models.build(uq.models.ModelConfig(), (8, 8, 1), 3, nnx.Rngs(0))
    )
    assert model.conv1.conv_general_dilated is jax.lax.conv_general_dilated


def test_their_paths_give_the_float64_values():
    names = ("accuracy", "nll", "brier", "ece", "au_arc", "cll", "calibrated_ece", "sce", "ace")
    got = uq.ensemble_curve(MEMBERS, LABELS, splits=SPLITS, metrics=names)
    for name, want in reference.curve(MEMBERS, LABELS, SPLITS, names).items():
        np.testing.assert_allclose(got[name], want, rtol=1e-4, err_msg=name)


# A soup trains as FGE does, and a learned policy as the deep ensemble.
@pytest.mark.parametrize("name", sorted(vars(Catalogue()).keys() - {"soup", "tta_policy"}))
def test_each_method_lowers_and_is_vectorised_without_changing_its_members(name, monkeypatch):
    method, jit, seen, sizes = Catalogue().find(name), jax.jit, [], []
    for setting in {"epochs", "cycle_epochs"} & {*vars(method)}:
        setattr(method, setting, 4 if name == "csgld" else 2)

    def spy(function, **options):
        jitted = jit(function, **options)
        if getattr(function, "__name__", "") != "advance":
            return jitted

        def lower(*arguments):
            seen.append(jitted.trace(*arguments))
            sizes.append(arguments[2].shape[0])
            return seen[-1].lower()

        return type("Spy", (), {"lower": staticmethod(lower)})

    def last_repeat(members):
        trainer = Trainer(
            toy.MLP, toy.vectors(toy.jitter), Recipe(1, 50), devices=DeviceConfig(members)
        )
        trainer.reference(range(2))
        return fit_ensemble(trainer, method, 2, repeat=1, repeats=2)

    def watched(function):
        def call(*arguments, **keywords):
            bound = functools.partial(function, *arguments, **keywords)
            posterior.append(jit(bound).trace())
            return bound()

        return call

    module, posterior, inputs = sys.modules[type(method).__module__], [], toy.vectors().test.inputs
    for title, function in vars(module).items():
        if isinstance(function, jax.stages.Wrapped) or title.startswith("_outer_sum"):
            monkeypatch.setattr(module, title, watched(function))
    want = last_repeat("sequential").predict(inputs, tta=1)
    monkeypatch.setattr(
        step.jax, "jit", lambda *x, **options: spy(*x, **options) if x else jit(**options)
    )
    ensemble = last_repeat("auto")
    monkeypatch.setattr("uq_jax.methods.ensemble.member_logits", None)

    np.testing.assert_allclose(ensemble.predict(inputs, tta=1), want, atol=2e-4)
    # SWAG's search for a rate is in the first repeat alone.
    assert set(sizes) == ({1, 2} if name == "swag" else {2})
    assert posterior or name not in ("laplace", "swag", "sngp", "vi")
    assert [place for traced in posterior for place in rounded_products(traced)] == []
    predict, params = ensemble.as_function()
    for traced in (*seen, jit(predict).trace(params, inputs)):
        check(traced)


def test_the_gpu_presets_step_lowers_in_bfloat16_with_its_data_on_the_device(monkeypatch):
    config, members, traced = compare.preset("cifar100_gpu"), 100, []
    images, labels = np.zeros((1000, 32, 32, 3), np.uint8), np.arange(1000) % 100
    data = uq.data.from_arrays((images, labels), augment=uq.data.PadCropFlip(config.data.padding))
    make_model = functools.partial(uq.models.build, config.model, (32, 32, 3), 100)
    trainer = Trainer(make_model, data, config.train)
    plan = trainer.ordinary_plan()
    like = jax.eval_shape(functools.partial(step.initial_state, plan), trainer.network.shapes)

    def only_trace(function, **options):
        def lower(*arguments):
            traced.append(jit(function).trace(*arguments))
            return mock.Mock()

        return mock.Mock(lower=lower) if function.__name__ == "advance" else jit(function)

    jit = jax.jit
    monkeypatch.setattr(devices, "memory_limit", lambda: 2**36)
    with mock.patch.object(jax, "jit", only_trace):
        assert step.GroupStep(trainer.network, data, plan, like, members).holds_inputs

    convolutions = [x for x in equations(traced[0].jaxpr.jaxpr) if x.primitive.name == PRODUCTS[1]]
    # Six layers, of which the first needs no gradient of its inputs.
    assert len(convolutions) == 17
    assert {x.aval.dtype.name for each in convolutions for x in each.invars} == {"bfloat16"}
    for platform in ("cuda", "tpu"):
        text = traced[0].lower(lowering_platforms=(platform,)).as_text()
        assert "callback" not in text and "uq_jax_kernel" not in text
    # Jordan's network takes 236 MFLOP for an image, less its products with the padding.
    flops = traced[0].lower().cost_analysis()["flops"] / (members * plan.batch_size)
    assert 0.7 < flops / (3 * 236e6) < 1.1


def test_the_host_does_not_wait_for_each_step(monkeypatch):
    waits, get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: waits.append(tree) or get(tree))
    trainer = Trainer(toy.linear, toy.vectors(), Recipe(epochs=3, batch_size=1))
    trainer.reference([0])
    assert sum(map(len, waits)) == 300 and len(waits) < 30


def test_each_of_eight_devices_does_only_its_share():
    output = subprocess.run(
        [sys.executable, "-m", "tests.training.device_shares"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"},
        capture_output=True,
        check=True,
    )
    shares = json.loads(output.stdout)
    assert len(shares) == 7 and all(0.9 < share < 1.2 for share in shares.values()), shares
