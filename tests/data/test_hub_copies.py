"""Downloads, by the hub's own client, from a server on loopback that answers as the hub does."""

import functools
import hashlib
import http.server
import io
import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.data.test_archives import write_cifar
from tests.data.tiny_sets import inputs
from uq_jax.data import DataConfig, hub_copies, load
from uq_jax.errors import InputError

SPLITS = {"train_split": "train[:80%]", "validation_split": "train[80%:]"}


class Hub(http.server.SimpleHTTPRequestHandler):
    """Hangs up halfway through every file, unless it is asked for the rest."""

    def do_HEAD(self):
        content = Path(self.translate_path(self.path)).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", len(content) - start)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        return content[start:] if start else content[: len(content) // 2]

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def use_hub(monkeypatch):
    download = huggingface_hub.hf_hub_download
    monkeypatch.setattr(huggingface_hub.constants, "DOWNLOAD_CHUNK_SIZE", 1000)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)

    def use(url):
        local = functools.partial(download, endpoint=url, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", local)

    return use


def write_parquet(folder, copy, images, labels, names):
    """The last 10 images are the test set."""
    folder.joinpath(copy.subfolder).mkdir(parents=True)
    features = {copy.label_column: {"names": names, "_type": "ClassLabel"}}
    for split, rows in {"train": np.s_[:-10], "test": np.s_[-10:]}.items():
        files = [io.BytesIO() for _ in images[rows]]
        for image, file in zip(images[rows], files, strict=True):
            Image.fromarray(image).save(file, "png")
        encoded = [{"bytes": file.getvalue(), "path": None} for file in files]
        table = pa.table(
            {copy.image_column: encoded, copy.label_column: labels[rows]},
            metadata={"huggingface": json.dumps({"info": {"features": features}})},
        )
        pq.write_table(table, folder / copy.subfolder / f"{split}-00000-of-00001.parquet")


def assert_holds(data, images, labels):
    parts = data.train, data.validation, data.test
    np.testing.assert_array_equal(np.concatenate([inputs(part) for part in parts]), images)
    np.testing.assert_array_equal(np.concatenate([part.labels for part in parts]), labels)


def test_a_download_resumes_and_is_made_once(tmp_path, use_hub, serve, dead_url):
    _, images, labels = write_cifar(tmp_path, 100)
    names = ["cra", *map(str, range(99))]
    served = tmp_path / "datasets/uoft-cs/cifar100/resolve/main"
    write_parquet(served, hub_copies.CIFAR100, images, labels, names)

    for url in (serve(tmp_path, Hub), dead_url):
        use_hub(url)
        data = load(DataConfig("cifar100", str(tmp_path / "new"), **SPLITS))

        assert_holds(data, images, labels)
        assert data.class_names[:2] == ("crab", "0")


def test_cifar10_gets_its_batches_back_in_order(tmp_path):
    _, images, labels = write_cifar(tmp_path, 10)
    for batch, start in enumerate(["69941", "16688", "85069", "06027", "18515"]):
        labels[10 * batch : 10 * batch + 5] = list(map(int, start))
    rows = np.arange(60).reshape(6, 10)[[3, 2, 1, 4, 0, 5]].ravel()
    for folder, order in {"whole": rows, "shuffled": rows[::-1]}.items():
        copy = tmp_path / folder / "uoft-cs/cifar10"
        write_parquet(copy, hub_copies.CIFAR10, images[order], labels[order], list("abcdefghij"))

    assert_holds(load(DataConfig("cifar10", str(tmp_path / "whole"), **SPLITS)), images, labels)
    with pytest.raises(InputError, match="five original batches"):
        load(DataConfig("cifar10", str(tmp_path / "shuffled")))


def test_grey_images_get_a_channel_and_a_damaged_file_is_named(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8)
    folder, labels = tmp_path / "zalando-datasets/fashion_mnist", np.arange(20) % 10
    write_parquet(folder, hub_copies.FASHION_MNIST, images, labels, list("abcdefghij"))
    config = DataConfig("fashion_mnist", str(tmp_path), **SPLITS)

    assert_holds(load(config), images[..., None], labels)
    next(folder.rglob("test-*")).write_bytes(b"<p>")
    with pytest.raises(InputError, match=r"test-00000-of-00001\.parquet is damaged"):
        load(config)


def test_with_no_network_the_error_says_where_the_files_go(tmp_path, use_hub, dead_url):
    use_hub(dead_url)
    with pytest.raises(InputError) as error:
        load(DataConfig("fashion_mnist", str(tmp_path)))
    assert f"t10k-labels-idx1-ubyte.gz in {tmp_path}" in str(error.value)
