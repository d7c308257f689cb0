import json
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

import uq_jax as uq
from uq_jax.errors import InputError
from uq_jax.predictions.flags import sources_from_flags

RNG = np.random.default_rng(0)
MEMBERS = RNG.normal(0, 2, (3, 30, 3)).astype(np.float32)
LOGITS = MEMBERS[0]
PROBS = softmax(LOGITS.astype(np.float64), axis=1)
LABELS = (LOGITS + RNG.gumbel(size=(30, 3))).argmax(1)
NAMES = ["oak", "elm", "ash"]
FRAME = pd.DataFrame(LOGITS, columns=NAMES)
WORDS = np.array(NAMES)[LABELS]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def logits_of(spec):
    return uq.read(sources_from_flags(logits=str(spec)), labelled=False)


def probs_of(spec):
    return uq.read(sources_from_flags(probs=str(spec)), labelled=False)


def labels_of(spec, logits="model.csv"):
    """In the order of the file."""
    FRAME.to_csv("model.csv", index=False)
    inputs = uq.read(sources_from_flags(logits), spec)
    return inputs.labels[np.argsort(inputs.rows)]


def write(text, name="p.csv"):
    with open(name, "w", encoding="utf-8", newline="") as file:  # noqa: PTH123
        file.write(text)
    return name


def save(array, name="p.npy"):
    np.save(name, array)
    return name


def stacked(inputs):
    (model,) = inputs.models.values()
    return np.stack(list(model.each_member()))


ARRAY_WRITERS = {
    "c.npy": lambda path: np.save(path, MEMBERS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(MEMBERS)),
    "big_endian.npy": lambda path: np.save(path, MEMBERS.astype(">f8")),
    "plain.npz": lambda path: np.savez(path, MEMBERS),
    "packed.npz": lambda path: np.savez_compressed(path, out=MEMBERS, ids=np.arange(30), step=1.0),
    "p.safetensors": lambda path: safetensors.numpy.save_file({"x": MEMBERS}, path),
}


@pytest.mark.parametrize("mapped_bytes", [0, 2**20])
@pytest.mark.parametrize("name", ARRAY_WRITERS)
def test_arrays_give_any_rows_of_any_member(name, mapped_bytes, monkeypatch):
    monkeypatch.setattr("uq_jax.predictions.arrays._MAPPED_BYTES", mapped_bytes)
    ARRAY_WRITERS[name](name)
    (model,) = logits_of(name).models.values()
    assert model.shape == (1, *MEMBERS.shape)
    for member in (2, 0, 1, 0):
        np.testing.assert_array_equal(model.read(0, member, slice(4, 9)), MEMBERS[member, 4:9])


@pytest.mark.parametrize("name", [*ARRAY_WRITERS, "p.parquet"])
def test_a_cut_off_file_says_so(name, tmp_path):
    ARRAY_WRITERS.get(name, FRAME.to_parquet)(name)
    whole = (tmp_path / name).read_bytes()
    for size in (0, 5, 60, len(whole) - 30):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"--logits={name}: .*cut off"):
            logits_of(name)


def test_bfloat16_safetensors():
    rounded = MEMBERS.astype(ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"logits": rounded, "labels": LABELS}, "p.safetensors")
    np.testing.assert_array_equal(stacked(logits_of("p.safetensors")), rounded.astype(np.float32))
    np.testing.assert_array_equal(labels_of(None, "p.safetensors"), LABELS)


def test_an_npz_may_bring_labels_and_class_names_unless_they_are_pickled():
    np.savez("p.npz", logits=LOGITS, labels=WORDS, class_names=NAMES)
    np.testing.assert_array_equal(labels_of(None, "p.npz"), LABELS)
    np.savez(
        "p.npz", logits=LOGITS, labels=WORDS.astype(object), class_names=np.array(NAMES, object)
    )
    assert logits_of("p.npz").class_names is None
    with pytest.raises(InputError, match="no single column of labels"):
        labels_of(None, "p.npz")


def test_several_candidates_need_a_key():
    np.savez("p.npz", val=MEMBERS[0], test=MEMBERS[1], labels=LABELS)
    with pytest.raises(InputError, match=r"val \(30, 3\), test \(30, 3\).*PATH:val"):
        logits_of("p.npz")
    np.testing.assert_array_equal(stacked(logits_of("p.npz:test"))[0], MEMBERS[1])
    np.testing.assert_array_equal(labels_of("p.npz"), LABELS)
    with pytest.raises(InputError, match="no array 'train'"):
        logits_of("p.npz:train")


@pytest.mark.parametrize(
    ("spec", "name"),
    [("lr=0.1.npy", "lr=0.1"), ("a=lr=0.1.npy", "a"), ("=1+1=lr=0.1.npy", "=1+1")],
)
def test_names_and_paths_may_hold_equals_signs(spec, name):
    save(LOGITS, "lr=0.1.npy")
    assert list(logits_of(spec).models) == [name]


def test_a_folder_is_read_in_natural_order_and_by_class_name(tmp_path):
    (folder := tmp_path / "net.v2").mkdir()
    pd.DataFrame(MEMBERS[0], columns=NAMES).to_csv(folder / "seed1.csv")
    pd.DataFrame(MEMBERS[1], columns=NAMES)[sorted(NAMES)].to_csv(folder / "seed2.csv")
    save(MEMBERS[2], folder / "seed10.npy")
    save(LABELS, folder / "test_labels.npy")
    for clutter in ("notes.txt", "._seed1.csv", "config.json"):
        write("clutter", folder / clutter)
    predictions = logits_of(folder)
    assert list(predictions.models) == ["net.v2"]
    np.testing.assert_allclose(stacked(predictions), MEMBERS, atol=1e-6)

    save(LOGITS[1:], folder / "seed11.npy")
    with pytest.raises(InputError, match=r"seed11.npy: its examples have shape \(29,\)"):
        logits_of(folder)


def test_a_second_model_adopts_the_first_ones_order_of_classes():
    FRAME.to_csv("a.csv")
    FRAME[NAMES[::-1]].assign(label=2 - LABELS).to_csv("b.csv")
    inputs = uq.read({"a": "a.csv", "b": "b.csv"})
    np.testing.assert_allclose(inputs.models["b"].read(), LOGITS, atol=1e-6)
    np.testing.assert_array_equal(inputs.labels, LABELS)


@pytest.mark.parametrize("name", ["p.npy", "p.npz", "packed.npz", "p.safetensors"])
def test_a_large_file_is_never_in_memory_as_a_whole(name):
    members = RNG.standard_normal((40, 500, 200), np.float32).astype(np.float16)
    writers = {"p.npy": np.save, "p.npz": np.savez, "packed.npz": np.savez_compressed}
    writers.get(name, lambda path, x: safetensors.numpy.save_file({"x": x}, path))(name, members)
    tracemalloc.start()
    for _ in logits_of(name).models[name.split(".")[0]].each_member():
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * members[0].nbytes


NUMBERED = pd.DataFrame(LOGITS)
FILES = [f"image {row}.png" for row in range(30)]
TABLES = {
    "header": FRAME.to_csv(index=False),
    "index": FRAME.to_csv(),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "no header": FRAME.to_csv(index=False, header=False),
    "index, no header": FRAME.to_csv(header=False),
    "shuffled index, no header": FRAME.set_axis(RNG.permutation(99)[:30]).to_csv(header=False),
    "numbered": NUMBERED.to_csv(index=False),
    "numbered, index": NUMBERED.to_csv(),
    "numbered out of order": NUMBERED.add_prefix("p")[["p2", "p0", "p1"]].to_csv(),
    "file names": FRAME.set_axis(FILES).to_csv(index_label="picture"),
    "file names, no header": FRAME.set_axis(FILES).to_csv(header=False),
    "ids": FRAME.assign(Patient_ID=LABELS + 100).to_csv(index=False),
    "whole numbers": FRAME.assign(site=LABELS, steps=np.arange(30) ** 2).to_csv(index=False),
    "lists": pd.DataFrame({"logits": LOGITS.tolist()}).to_csv(),
    "probabilities too": FRAME.add_prefix("logit_")
    .join(pd.DataFrame(PROBS, columns=NAMES).add_prefix("p_"))
    .to_csv(),
    "argmax": FRAME.assign(pred=LOGITS.argmax(1)).to_csv(index=False),
    "extras": NUMBERED.add_prefix("logit_").assign(age=40.5, confidence=0.5).to_csv(),
    "decimal commas": FRAME.to_csv(sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(decimal=",", index=False, header=False),
    "blanks, decimal commas": FRAME.to_csv(sep=" ", decimal=",", index=False, header=False),
    "tabs": FRAME.to_csv(sep="\t"),
    "aligned": FRAME.to_string(index=False, float_format="%.9f"),
    "savetxt": "# oak elm ash\n" + FRAME.to_csv(sep=" ", index=False, header=False),
    "R": FRAME.to_csv(index_label=False),
    "Windows": "\ufeff" + FRAME.to_csv(lineterminator="\r\n"),
    "title": "Run 7, final\n\n" + FRAME.to_csv(),
    "padded title": "Run 7,,,\n,,,\n" + FRAME.to_csv() + ",,,\n\n",
    "title, no header": "Run 7\n" + FRAME.to_csv(index=False, header=False),
    "trailing separators": FRAME.to_csv(index=False, lineterminator=",\n"),
}
LABELLED_TABLES = {
    "numbers": FRAME.assign(Label=LABELS).to_csv(),
    "whole floats": FRAME.assign(y=LABELS * 1.0).to_csv(index=False),
    "names": FRAME.assign(target=np.char.upper(WORDS)).to_csv(),
    "prefixed names": FRAME.add_prefix("logit_").assign(y_true=WORDS).to_csv(),
    "numbered": NUMBERED.assign(label=LABELS).to_csv(index=False),
    "numbered from 1": FRAME.set_axis([1, 2, 3], axis=1).assign(label=LABELS + 1).to_csv(),
    "last, no header": FRAME.assign(label=LABELS).to_csv(header=False),
    "first, no header": FRAME.set_axis(LABELS).to_csv(header=False),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(form):
    predictions = logits_of(write(TABLES[form]))
    np.testing.assert_allclose(stacked(predictions), LOGITS[None], atol=1e-6)


@pytest.mark.parametrize("form", LABELLED_TABLES)
def test_tables_with_a_label_column(form):
    predictions = logits_of(write(LABELLED_TABLES[form]))
    np.testing.assert_allclose(stacked(predictions), LOGITS[None], atol=1e-6)
    np.testing.assert_array_equal(labels_of(None, "p.csv"), LABELS)


def test_parquet_with_columns_or_lists():
    FRAME.set_axis(RNG.permutation(30)).assign(label=WORDS).to_parquet("columns.parquet")
    pd.DataFrame({"logits": list(LOGITS), "label": LABELS}).to_parquet("lists.parquet")
    for name in ("columns.parquet", "lists.parquet"):
        np.testing.assert_array_equal(stacked(logits_of(name)), LOGITS[None])
        np.testing.assert_array_equal(labels_of(None, name), LABELS)


@given(
    shape=st.tuples(st.integers(8, 40), st.integers(1, 5)),
    separator=st.sampled_from([",", ";", "\t"]),
    forms=st.tuples(*[st.booleans()] * 5),
)
def test_any_mix_of_table_options_reads_the_same(tmp_path_factory, shape, separator, forms):
    header, index, labelled, probs, decimal_comma = forms
    logits = np.random.default_rng(shape).normal(size=(shape[0], max(shape[1], 2)))
    logits -= logits[:, :1] * (shape[1] == 1)
    frame = pd.DataFrame((softmax(logits, axis=1) if probs else logits)[:, -shape[1] :])
    if labelled:
        frame["label"] = np.arange(shape[0]) % 2
    path = tmp_path_factory.mktemp("table") / "p.csv"
    decimal = "," if decimal_comma and frame.shape[1] > 1 else "."
    frame.to_csv(path, sep=separator, decimal=decimal, header=header, index=index)
    got = stacked((probs_of if probs else logits_of)(path))[0]
    np.testing.assert_allclose(log_softmax(got, axis=1), log_softmax(logits, axis=1), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FRAME.assign(site=LABELS)[:9].to_csv(), "whether column 'site' is a class"),
        (FRAME.assign(age=np.linspace(20, 90, 30)).to_csv(), "'age' is on another scale"),
        (FRAME.assign(entropy=0.5).to_csv(), "whether column 'entropy' is a class"),
        (FRAME.assign(a=LABELS, b=LABELS).to_csv(header=False), "column 5 holds only whole"),
        (FRAME.add_prefix("logit_").join(FRAME.add_prefix("p_")).to_csv(), "set of scores"),
        ("0,1\n0.5,0.25\n1,0\n", "could be a header or a prediction"),
        ("score\n0,53\n-1,25\n2,5\n", "decimal commas"),
        ("a,b\n0.5,oops\n0.1,0.2\n0.3,0.4\n", "column 'b' has 'oops' in row 0"),
        ("a,b\nNA,NA\n0.1,0.2\n0.3,0.4\n", "row 0 .* NaN"),
        ("a,b,c\n0.5,,0.1\n0.5,,0.2\n", "row 0 .* missing"),
        ("a,b\n0.1,0.2\n0.1,0.2\n0.1,0.2\n0.3", "row 3 .* cut off"),
        ("a,b\n0.1,0.2,0.3\n0.1,0.2\n0.1,0.2\n0.3,0.1", "same columns"),
        ("a,a\n0.1,0.2\n", "two of its columns"),
        ("a,b,label\nnats,nats,class\n0.1,0.2,0\n0.3,0.4,1\n", "two rows of headings"),
        ("id,a,b,label\n,-,-,\n0,0.1,0.2,0\n1,0.3,0.4,1\n", "two rows of headings"),
        ("a,,c,entropy\n0.1,0.2,0.3,0.4\n", "whether column 'entropy' is a class"),
        ("0.1,,0.2\n0.3,,0.4\n", "row 0 .* missing"),
        ("\n", "empty"),
    ],
)
def test_doubtful_tables_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        logits_of(write(text))


def test_a_key_names_the_columns():
    write(FRAME.assign(site=LABELS).to_csv())
    np.testing.assert_allclose(stacked(logits_of("p.csv:oak,elm,ash"))[0], LOGITS, atol=1e-6)
    np.testing.assert_array_equal(labels_of("p.csv:site"), LABELS)
    write(FRAME.assign(a=LABELS, b=LABELS).to_csv(header=False))
    np.testing.assert_allclose(stacked(logits_of("p.csv:2,3,4"))[0], LOGITS, atol=1e-6)


def test_an_index_inside_an_array_is_refused():
    with pytest.raises(InputError, match="first column holds only whole numbers"):
        logits_of(save(FRAME.reset_index().to_numpy()))


def test_each_flag_refuses_the_other_kind():
    with pytest.raises(InputError, match="Pass them as --val_probs"):
        uq.read(sources_from_flags(save(PROBS), prefix="--val_"), labelled=False)
    with pytest.raises(InputError, match="pass them as --logits"):
        probs_of(save(LOGITS))
    with pytest.raises(InputError, match="percentages"):
        probs_of(save(100 * PROBS))


def test_logits_between_0_and_1_stay_logits_unless_every_row_sums_to_1():
    logits = np.array([[0.9, 0.1]] * 9 + [[0.3, 0.6]], np.float32)
    np.testing.assert_array_equal(stacked(logits_of(save(logits)))[0], logits)


def test_probabilities_are_renormalised_and_keep_zeros_and_tiny_values():
    got = stacked(probs_of(save([[0.33, 0.33, 0.33], [1, 0, 1e-200]])))[0]
    want = [[-np.log(3)] * 3, [0, -np.inf, -200 * np.log(10)]]
    np.testing.assert_allclose(log_softmax(got, axis=1), want, rtol=1e-6)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3, 1)])
def test_a_single_column_is_read_as_its_flag_says(shape):
    save(np.reshape([0.25, 1, 0], shape))
    np.testing.assert_array_equal(stacked(logits_of("p.npy"))[0], [[0, 0.25], [0, 1], [0, 0]])
    got = np.exp(stacked(probs_of("p.npy"))[0])
    np.testing.assert_allclose(got, [[0.75, 0.25], [0, 1], [1, 0]], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("value", "problem"),
    [(np.nan, "NaN"), (-np.nan, "NaN"), (np.inf, r"\+inf"), (-np.inf, "-inf for every class")],
)
def test_the_first_unusable_row_is_named(dtype, value, problem):
    members = MEMBERS.astype(dtype)
    members[0, 0, 0] = -np.inf  # Legal.
    members[2, [7, 9]] = value
    with pytest.raises(InputError, match=f"member 2: row 7 .*{problem}"):
        logits_of(save(members))


def test_pickles_are_refused_with_a_line_that_converts_them(tmp_path):
    (tmp_path / "p.pkl").write_bytes(pickle.dumps(LOGITS))
    save(LOGITS.astype(object), "objects.npy")
    for name, converted in [("p.pkl", "p.npy"), ("objects.npy", "converted.npy")]:
        with pytest.raises(InputError, match="never loaded") as refusal:
            logits_of(name)
        exec(str(refusal.value).split("convert it: ")[1], {"np": np, "pandas": pd})
        np.testing.assert_array_equal(stacked(logits_of(converted))[0], LOGITS)
    with pytest.raises(InputError, match=r"torch\.load"):
        logits_of(write("", "p.pt"))


@pytest.mark.parametrize(
    "labels",
    [
        LABELS.astype(np.uint8),
        LABELS.astype(np.float16),
        LABELS[:, None],
        LABELS.astype(str),
        np.eye(3)[LABELS],
        np.eye(3, dtype=bool)[LABELS],
        WORDS,
        WORDS.astype(bytes),
    ],
)
def test_labels_in_arrays(labels):
    np.testing.assert_array_equal(labels_of(save(labels)), LABELS)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(LABELS),
        pd.Series(LABELS * 1.0, name="label"),
        pd.Series(WORDS),
        pd.Series(WORDS, name="species"),
        pd.Series(WORDS, FILES, name="Label"),
        pd.DataFrame(np.eye(3, dtype=int)[LABELS]),
    ],
)
def test_labels_in_tables(labels, header, index):
    labels.to_csv("labels.csv", header=header, index=index)
    np.testing.assert_array_equal(labels_of("labels.csv"), LABELS)


def test_one_hot_columns_are_matched_by_name():
    pd.get_dummies(WORDS).to_csv("labels.csv")
    np.testing.assert_array_equal(labels_of("labels.csv"), LABELS)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS + 1, "run from 1 to 3.*Subtract 1"),
        (np.r_[LABELS[:-1], -1], "row 29 .* is -1.* 0 to 2"),
        (np.r_[0, 1.5, LABELS[2:]], r"row 1 .* is 1\.5"),
        (np.r_[np.nan, LABELS[1:]], "row 0 .* NaN"),
        (LABELS[1:], r"29 labels, but model.csv has examples of shape \(30,\)"),
        (PROBS, "not one-hot"),
        (np.r_[WORDS[:-1], ["fir"]], "'fir' in row 29 .* oak, elm, ash"),
    ],
)
def test_unusable_labels_are_refused(labels, message):
    with pytest.raises(InputError, match=f"--labels=p.npy: .*{message}"):
        labels_of(save(labels))


def test_class_names_are_never_sorted_into_columns():
    with pytest.raises(InputError, match="head the predictions' columns"):
        labels_of(save(WORDS, "labels.npy"), save(LOGITS))


def test_labels_that_differ_from_those_saved_with_the_predictions_are_refused():
    write(FRAME.assign(label=LABELS).to_csv(index=False))
    with pytest.raises(InputError, match="its labels differ from the other labels"):
        labels_of(save(LABELS[::-1]), "p.csv")


@pytest.mark.parametrize(
    "name", ["cifar100_resnet20", "cifar100_resnet56", "cifar10", "imdb", "20news"]
)
def test_published_predictions(real_data, name):
    folder = real_data / "predictions"
    path = next(folder.glob(f"{name}_[lp][or][go]*.npy"))
    labels = folder / f"{name.split('_')[0]}_labels.npy"
    inputs = uq.read(path, labels, probs="probs" in path.name)
    labels, log_probs = inputs.labels, log_softmax(stacked(inputs)[0].astype(np.float64), axis=1)
    assert not inputs.warnings
    expected = json.loads((folder / "expected.json").read_text())[name]
    expected = expected.get("first_member", expected)
    assert (log_probs.argmax(1) == labels).mean() == pytest.approx(expected["accuracy"])
    nll = -log_probs[np.arange(len(labels)), labels].mean()
    assert nll == pytest.approx(float(expected["nll"]), rel=1e-6)
