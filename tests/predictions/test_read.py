"""A reading is checked against the data, in the same way from Python and from the command line."""

import json
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import uq_jax as uq
from tests import reference
from uq_jax import cli
from uq_jax.predictions.flags import sources_from_flags

# The shape of test_evaluate.py, so that the scores are compiled once.
MEMBERS, LABELS = reference.problem(members=6, examples=400, classes=3)
LOGITS, RNG = MEMBERS[0], np.random.default_rng(0)
NAMES = ["cat", "dog", "fox"]
WORDS, PREDICTED = np.array(NAMES)[LABELS], LOGITS.argmax(1)
FRAME, SHUFFLE = pd.DataFrame(LOGITS, columns=NAMES), RNG.permutation(400)
NLL = reference.nll(LOGITS, LABELS)
ODDS = RNG.normal(0, 2, 400)
EVENTS = (RNG.random(400) < expit(ODDS)) * 1
ODDS_NLL = -np.log(expit(np.where(EVENTS, ODDS, -ODDS))).mean()


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nll(inputs):
    """Of each member of each model. One number, if they all agree."""
    members = [member for model in inputs.models.values() for member in model.each_member()]
    values = [reference.nll(member, inputs.labels) for member in members]
    return values[0] if np.allclose(values, values[0]) else values


def save(data, name):
    Path(name).parent.mkdir(exist_ok=True)
    if isinstance(data, pd.DataFrame):
        data.to_csv(name := f"{name}.csv", index=False)
    else:
        np.save(name := f"{name}.npy", data)
    return name


def both_ways(data, labels=None, probs=False):
    """What Python reads of the data, and what the command's flags read of their files."""
    path = save(data, "model")
    spec = labels if labels is None or isinstance(labels, str) else save(labels, "labels")
    flags = sources_from_flags(**{"probs" if probs else "logits": path})
    return [uq.read(data, labels, probs=probs), uq.read(flags, spec)]


def assert_nll(want, *arguments, **options):
    assert [nll(x) for x in both_ways(*arguments, **options)] == pytest.approx([want] * 2, 1e-5)


@pytest.fixture
def refused(capsys):
    def check(message, data, labels=None, axes=None):
        with pytest.raises(uq.InputError, match=message):
            uq.evaluate(data if axes is None else uq.Predictions(data, axes), labels)
        flags = [f"--logits={save(data, 'model')}", "--workdir=run"]
        flags += [] if labels is None else [f"--labels={save(labels, 'labels')}"]
        flags += [] if axes is None else [f"--axes={axes}"]
        assert cli.main(["evaluate", *flags]) == 2
        assert message in capsys.readouterr().err and not Path("run").exists()

    return check


class Tensor:
    """Behaves as a PyTorch tensor does, which NumPy cannot take with gradients or in bfloat16."""

    def __init__(self, array, requires_grad=False):
        self.array, self.requires_grad = array, requires_grad
        self.dtype = f"torch.{array.dtype}"

    def detach(self):
        return Tensor(self.array)

    def cpu(self):
        return self

    def float(self):
        return Tensor(self.array.astype(np.float32), self.requires_grad)

    def numpy(self):
        if self.requires_grad or self.dtype == "torch.bfloat16":
            raise TypeError("NumPy cannot take this tensor")
        return self.array

    def __array__(self, *_, **__):
        return self.numpy()


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_tensors_with_gradients_or_in_bfloat16(dtype):
    tensor = Tensor(LOGITS.astype(dtype), requires_grad=True)
    want = reference.nll(LOGITS.astype(dtype).astype(np.float64), LABELS)
    for model in (tensor, [tensor, tensor], uq.Predictions(tensor), LOGITS.astype(dtype)):
        assert nll(uq.read(model, Tensor(LABELS))) == pytest.approx(want)
    assert uq.Answers(Tensor(expit(ODDS).astype(dtype), True), Tensor(EVENTS)).shape.examples == 400
    assert uq.metrics.nll(tensor, Tensor(LABELS)) == pytest.approx(want, 1e-5)


def test_class_names_come_from_a_frame_or_from_the_user():
    probs = pd.DataFrame(softmax(LOGITS, 1), columns=NAMES)[["fox", "cat", "dog"]]
    for inputs in [
        uq.read(FRAME, list(WORDS)),
        uq.read(LOGITS, pd.Series(WORDS, dtype="category"), class_names=NAMES),
        uq.read({"a": FRAME, "b": uq.Predictions.from_probs(probs.assign(note="x"))}, WORDS),
        uq.read([FRAME, FRAME[NAMES[::-1]]], WORDS),
        uq.read(FRAME.add_suffix(" (logit)").assign(species=WORDS), "species"),
    ]:
        assert nll(inputs) == pytest.approx(NLL) and inputs.label_names == tuple(NAMES)


@pytest.mark.parametrize("words", [(0, 1), (-1, 1), (False, True), ("no", "Yes"), ("ok", "bad")])
def test_a_binary_models_scores(words):
    labels = np.array(words)[EVENTS]
    assert_nll(ODDS_NLL, ODDS, labels)
    assert_nll(ODDS_NLL, expit(ODDS), labels, probs=True)
    for model in (uq.from_probs(expit(ODDS)), uq.Predictions.from_probs(pd.Series(expit(ODDS)))):
        assert nll(uq.read(model, EVENTS)) == pytest.approx(ODDS_NLL)
    assert uq.read(ODDS, labels).label_names == tuple(map(str, words))


def test_a_single_score_is_that_of_the_class_in_its_name():
    labels = np.where(EVENTS, "spam", "ham")
    spam, ham = pd.DataFrame({"p_spam": expit(ODDS)}), pd.DataFrame({"P(ham)": expit(-ODDS)})
    assert nll(uq.read({"a": spam, "b": ham}, labels, probs=True)) == pytest.approx(ODDS_NLL)


class PredictionOutput(NamedTuple):
    predictions: object
    label_ids: np.ndarray
    metrics: dict


def test_the_output_of_trainer_predict():
    output = PredictionOutput((LOGITS, RNG.normal(size=(400, 8))), LABELS, {"test_loss": 0.7})
    np.savez("out", **output._replace(predictions=LOGITS)._asdict())
    for model in (output, "out.npz", {"predictions": LOGITS, "label_ids": LABELS}):
        assert nll(uq.read(model)) == pytest.approx(NLL)


def bigram_model():
    """Logits `[8, 16, 20]` that predict each next token, and the tokens."""
    table, tokens = 3 * RNG.normal(size=(20, 20)), [RNG.integers(20, size=8)]
    for _ in range(15):
        tokens.append((table[tokens[-1]] + RNG.gumbel(size=(8, 20))).argmax(1))
    return table[np.transpose(tokens)].astype(np.float32), np.transpose(tokens)


def test_a_causal_models_labels_must_be_shifted(capsys):
    logits, tokens = bigram_model()
    np.savez("lm", predictions=logits, label_ids=tokens)
    cure = "For a causal model, shift them"

    assert cli.main(["evaluate", "--logits=lm.npz", "--workdir=run"]) == 2
    assert cure in capsys.readouterr().err
    with pytest.raises(uq.InputError, match=cure):
        uq.evaluate(logits, tokens)
    with pytest.raises(uq.InputError, match=cure):
        uq.Tokens.from_batches((logits[i : i + 1], tokens[i : i + 1]) for i in range(8))
    with pytest.raises(uq.InputError, match="These are probabilities"):
        uq.Tokens.from_batches([(softmax(logits, -1)[:, :-1], tokens[:, 1:])])
    assert len(uq.read(logits[:, :-1], tokens[:, 1:]).labels) == 120


def harness_log(samples):
    Path("samples.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return uq.read(sources_from_flags("samples.jsonl"))


@pytest.mark.parametrize("pairs", [[["-2.3", "False"], ["-0.4", "True"]], [[-2.3, 0], [-0.4, 1]]])
def test_one_row_of_lm_evaluation_harness(pairs):
    row = {"doc_id": 0, "doc": {"label": 1}, "target": 1, "filtered_resps": pairs, "acc": 1.0}
    assert nll(harness_log([row | {"acc_norm": 1.0}])) == pytest.approx(0.139387, abs=1e-6)


@pytest.mark.parametrize("targets", ["012", "123", "ABC"])
def test_a_harness_target_is_read_so_that_it_agrees_with_acc(targets):
    choices = {f"gen_args_{i}": {"arg_0": "Q", "arg_1": f" {i + 1}"} for i in range(3)}
    samples = [
        {
            "doc_id": int(row),
            "target": targets[LABELS[row]],
            "arguments": choices,
            "filtered_resps": [[str(score - 20), "False"] for score in LOGITS[row]],
            "acc": float(PREDICTED[row] == LABELS[row]),
        }
        for row in SHUFFLE
    ]
    inputs = harness_log(samples)
    assert nll(inputs) == pytest.approx(NLL) and inputs.labels.tolist() == LABELS.tolist()
    with pytest.raises(uq.InputError, match="multiple-choice"):
        harness_log([{"doc_id": 0, "target": "4", "filtered_resps": ["4"]}])


@pytest.mark.parametrize("classes", [np.arange(3), np.array(["fern", "moss", "ivy"])])
def test_labels_that_are_the_predictions_are_not_taken_unless_named(classes, refused):
    table = pd.DataFrame(LOGITS, columns=[f"prediction_{name}" for name in classes])
    table = table.assign(label=classes[PREDICTED], species=classes[LABELS])

    refused("column 'label' equals the predicted class in every row", table)

    assert_nll(NLL, table, "species")
    for labels in ("model.csv:species", save(classes[LABELS], "truth")):
        assert nll(uq.read("model.csv", labels)) == pytest.approx(NLL)
    assert uq.read(table, "label").labels.tolist() == PREDICTED.tolist()


IDS = {
    "id": np.arange(400),
    "Barcode": 10**17 + RNG.permutation(400),
    "case": [f"{number:08x}" for number in RNG.choice(2**32, 400, replace=False)],
    "no.": [f"{number:05d}" for number in range(400)],
    "taken": 1.7e9 + np.arange(400) / 8,
    "question": [f'Is "{number}" odd,\nor not?' for number in range(400)],
}


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("name", IDS)
def test_rows_are_joined_by_any_id_beside_a_row_counter(name, renamed):
    table = FRAME.assign(row=range(400), **{name: IDS[name]})
    labels = pd.DataFrame({"key" if renamed else name: IDS[name], "label": WORDS}).iloc[SHUFFLE]
    labels = labels.reset_index(drop=True).assign(row=range(400))
    if name == "id" and renamed:
        table = table.drop(columns="row")
    assert_nll(NLL, table, labels)


def test_an_id_may_take_two_columns(refused):
    ids = {"patient": np.arange(400) // 8, "slice": np.arange(400) % 8}
    labels = pd.DataFrame(ids).assign(label=WORDS).iloc[SHUFFLE].reset_index(drop=True)
    assert_nll(NLL, FRAME.assign(**ids), labels)
    refused("repeats the ids", FRAME.assign(patient=ids["patient"]), labels.drop(columns="slice"))


@pytest.mark.parametrize("name", ["id", "case"])
def test_several_seeds_in_one_long_table_are_no_more_examples(name, refused):
    seeds = [FRAME.assign(label=WORDS, seed=seed, **{name: IDS[name]}) for seed in range(3)]
    refused(f"column {name!r} repeats the ids", pd.concat(seeds, ignore_index=True))


def test_ids_may_be_paths_on_one_side():
    table = FRAME.assign(image=[f"test/{number:04d}.png" for number in range(1000, 1400)])
    assert_nll(NLL, table, pd.DataFrame({"id": range(1000, 1400), "y": LABELS}).iloc[SHUFFLE])


def test_each_models_own_ranking_of_the_rows_is_no_id():
    models = {name: FRAME.assign(id=range(400), rank=RNG.permutation(400)) for name in "ab"}
    assert nll(uq.read(models, WORDS)) == pytest.approx(NLL)


def test_the_data_decide_whether_a_shuffled_index_is_an_id():
    assert nll(uq.read(FRAME.iloc[SHUFFLE], pd.Series(WORDS))) == pytest.approx(NLL)
    # As sample, train_test_split and dropna leave it.
    for index in (SHUFFLE, RNG.permutation(2000)[:400], np.delete(np.arange(403), [5, 50, 99])):
        assert nll(uq.read(FRAME, pd.Series(WORDS, index))) == pytest.approx(NLL)


@pytest.mark.parametrize("name", ["id", "case"])
def test_a_lost_and_a_repeated_row_are_refused_by_name(name, refused):
    ids = np.array(IDS[name]).tolist()
    table = FRAME.assign(**{name: ids}).iloc[[*range(7), *range(8, 400), 11]]
    labels = pd.DataFrame({name: ids, "label": WORDS})
    refused(f"repeats the id {ids[11]!r}", table.reset_index(drop=True), labels)
    refused(f"lacks the id {ids[7]!r}", table[:-1].reset_index(drop=True), labels)


def test_an_input_without_ids_is_refused_beside_two_orders_of_rows():
    labels = pd.DataFrame({"id": range(400), "label": WORDS}).iloc[SHUFFLE]
    with pytest.raises(uq.InputError, match="groups has no ids"):
        uq.read(FRAME.assign(id=range(400)), labels, groups=np.arange(400) // 4)
    meta = pd.DataFrame({"id": range(900), "patient": np.arange(900) // 4})[::-1]
    inputs = uq.read(FRAME.assign(id=range(400)), labels, groups=f"{save(meta, 'meta')}:patient")
    assert inputs.groups.tolist() == (inputs.ids // 4).tolist()


def test_members_are_matched_by_the_names_of_their_classes():
    save(FRAME, "net/1")
    save(FRAME[["cat", "fox", "dog"]].rename(columns=str.title), "net/2")
    assert nll(uq.read("net", WORDS)) == pytest.approx(NLL)
    save(FRAME.rename(columns={"fox": "wolf"}), "net/3")
    with pytest.raises(uq.InputError, match=r"3.csv: its columns are cat, dog, wolf"):
        uq.read("net", LABELS)


@pytest.mark.parametrize(
    "latency",
    [RNG.gamma(4, 1, 400), RNG.normal(50, 5, 400), RNG.random(400), RNG.normal(0, 9, 400)],
)
def test_a_column_on_another_scale_is_no_class(latency, refused):
    refused("on another scale", FRAME.assign(latency=latency), WORDS)
    refused("on another scale", np.c_[LOGITS, latency], LABELS)
    assert nll(uq.read(f"{save(FRAME.assign(latency=latency), 'p')}:cat,dog,fox", WORDS)) > 0


def test_a_feature_beside_the_scores_is_no_class(refused):
    refused(
        "with 'bmi' as a class", pd.DataFrame({"s": ODDS, "bmi": RNG.normal(25, 4, 400)}), EVENTS
    )
    table = pd.DataFrame(softmax(LOGITS, 1), columns=NAMES).assign(age=ODDS + 50, auc=expit(ODDS))
    assert_nll(NLL, table, LABELS, probs=True)
    with pytest.raises(uq.InputError, match=r"never under 0\.5"):
        uq.read(expit(abs(ODDS)), EVENTS, probs=True)


@pytest.mark.parametrize("axes", [None, "nc"])
def test_naming_the_usual_axes_changes_nothing(axes, refused):
    refused("last column holds only whole numbers", np.c_[LOGITS, LABELS], LABELS, axes)
    assert nll(uq.read(FRAME.assign(species=WORDS), axes=axes)) == pytest.approx(NLL)


def test_ordinary_tables():
    patients = [f"P-{number}" for number in range(400)]
    save(FRAME.assign(patient=patients), "p")
    save(pd.DataFrame({"patient": patients, "diagnosis": WORDS}).iloc[SHUFFLE], "y")
    save(pd.read_csv("y.csv").assign(ward=np.where(EVENTS, "east", "west")), "more")
    for labels in ("y.csv:diagnosis", "y.csv", "more.csv"):
        assert nll(uq.read("p.csv", labels)) == pytest.approx(NLL)

    sizes = np.array(["XS", "S", "M", "L"])
    probs = softmax(np.c_[LOGITS, LOGITS.mean(1)], 1)
    caret = pd.DataFrame({"rownames": range(1, 401), "obs": sizes[LABELS]})
    caret = caret.assign(pred=sizes[probs.argmax(1)], **dict(zip(sizes, probs.T, strict=True)))
    caret["Resample"] = [f"Fold{row // 40 + 1:02d}" for row in range(400)]
    assert_nll(reference.nll(np.log(probs), LABELS), caret, probs=True)

    for texts in (["one,\n\ntwo 3"] + ["plain"] * 399, [f'a "b"\n{i}; 0.5, c' for i in SHUFFLE]):
        table = FRAME.assign(label=WORDS)
        table.insert(0, "text", texts)
        assert_nll(NLL, table)
        assert uq.read("model.csv").rows.tolist() == list(range(400))


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (MEMBERS[2, SHUFFLE], "member 2 is no better than chance"),
        (softmax(MEMBERS[2], 1), "member 2: these are probabilities"),
        (expit(MEMBERS[2]), "member 2: these are read as logits, yet all lie from 0 to 1"),
        (np.roll(MEMBERS[2], 1, 0), "member 2: the labels fit only when shifted"),
        (MEMBERS[2][:, [0, 2, 1]], "member 2: the examples labelled class 1 have high scores"),
    ],
)
def test_one_bad_member_is_named(member, message, refused):
    members = np.stack([*MEMBERS[:2], member, MEMBERS[3]])
    refused(message, members, LABELS)
    assert uq.read(members, LABELS, trust=True).models["model"].shape.members == 4


def test_a_class_that_the_examples_lack_stays_a_class():
    inputs = uq.read(FRAME[LABELS < 2], WORDS[LABELS < 2])
    assert inputs.class_names == tuple(NAMES) and "no example of fox" in inputs.describe()


def test_a_model_that_is_sure_and_at_chance_is_refused(refused):
    refused("is sure of its predictions, and yet no better", 4 * LOGITS[SHUFFLE], LABELS)
    refused("number the classes in another order", -ODDS, EVENTS)
    with pytest.raises(uq.InputError, match="b is sure of its predictions"):
        uq.read({"a": LOGITS, "b": LOGITS[SHUFFLE]}, LABELS)


def test_validation_and_test_logits_in_one_folder_are_refused():
    save(LOGITS, "net/test_logits")
    save(LOGITS[SHUFFLE], "net/val_logits")
    with pytest.raises(uq.InputError, match="different splits"):
        uq.read("net", LABELS)
    Path("net/val_logits.npy").rename("net/z.npy")
    with pytest.raises(uq.InputError, match=r"z.npy is no better than chance.*validation"):
        uq.read("net", LABELS)


@pytest.mark.parametrize("rows", [2, 10, 50, 300, 3000])
def test_weak_tiny_and_imbalanced_models_are_never_refused(rows):
    rng = np.random.default_rng(rows)
    for classes, skill, rarity, sharpness in rng.choice(4, (40, 4)):
        count = (2, 3, 10, 30)[classes]
        truth = (0.3, 0.5, 1, 3)[skill] * rng.standard_normal((rows, count))
        truth[:, -1] -= 2 * rarity
        labels = (truth + rng.gumbel(size=truth.shape)).argmax(1)
        noise = 0.3 * truth.std(0).min() * rng.standard_normal((3, rows, count))
        uq.read({"weak": (0.5, 1, 2, 4)[sharpness] * (truth + noise), "best": truth}, labels)


@given(rows=st.permutations(range(400)).map(np.array), classes=st.permutations(NAMES))
def test_shuffling_rows_with_their_ids_or_columns_with_their_names_changes_nothing(rows, classes):
    table = FRAME.assign(case=IDS["case"])
    labels = pd.DataFrame({"case": IDS["case"], "label": WORDS, "site": np.arange(400) % 7})
    want = uq.read(table, labels, groups="site")

    moved = table.iloc[rows][["case", *classes]].reset_index(drop=True)
    got = uq.read(moved, labels.iloc[rows[::-1]].reset_index(drop=True), groups="site")

    # Scoring then gets the same arrays, but for the order of the classes.
    columns = [NAMES.index(name) for name in classes]
    np.testing.assert_array_equal(
        got.models["model"].read(), want.models["model"].read()[:, columns]
    )
    assert [classes[label] for label in got.labels] == [NAMES[label] for label in want.labels]
    assert got.groups.tolist() == want.groups.tolist()


@pytest.mark.slow
def test_shuffled_tables_get_the_same_scores_and_intervals():
    table = FRAME.assign(case=IDS["case"], label=WORDS)
    moved = table.iloc[SHUFFLE][["fox", "label", "cat", "case", "dog"]].reset_index(drop=True)
    got, want = (uq.evaluate(each).to_frame() for each in (moved, table))
    assert "cll" in set(got.metric)
    pd.testing.assert_frame_equal(got, want, rtol=1e-3, atol=1e-5)


def test_new_examples_keep_their_order_and_take_the_given_order_of_classes():
    table = FRAME.assign(case=IDS["case"])[["case", *NAMES[::-1]]]
    inputs = uq.read(table, class_names=NAMES, labelled=False)
    np.testing.assert_array_equal(inputs.models["model"].read(), LOGITS)
    assert inputs.ids.tolist() == IDS["case"]


def test_one_line_says_how_each_input_was_read():
    save(FRAME.assign(case=IDS["case"], note="ok", fold=SHUFFLE % 5), "net")
    save(pd.DataFrame({"key": IDS["case"], "species": WORDS}).iloc[SHUFFLE], "truth")
    assert uq.read("net.csv", "truth.csv").describe().splitlines() == [
        "Read net: 400 rows of logits; 3 classes (cat, dog, fox); ids from column 'case'; "
        "ignored note, fold.",
        "Read the labels: column 'species'; cat, dog, fox; rows matched by column 'key'.",
    ]
