import json

import huggingface_hub
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import save_file

from tests.models import numpy_networks
from uq_jax import InputError
from uq_jax.models import load_pretrained, mixer
from uq_jax.models.preprocessing import Resize
from uq_jax.models.pretrained import describe

BICUBIC = Image.Resampling.BICUBIC
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 73, 3), np.uint8))
MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]
DATA = {"input_size": [3, 32, 32], "crop_pct": 0.85, "mean": MEAN, "std": STD, "num_classes": 1000}
ARGS = {"in_chans": 3, "num_classes": 5, "img_size": [32, 32], "drop_path_rate": 0.1}
TIMM = {"architecture": "resnet18", "num_classes": 5, "model_args": ARGS, "pretrained_cfg": DATA}
VIT = {
    "model_type": "vit",
    "hidden_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 20,
    "image_size": 32,
    "patch_size": 8,
    "layer_norm_eps": 0.1,
    "id2label": dict(enumerate("abcde")),
}
PROCESSOR = {"size": {"height": 32, "width": 32}, "image_mean": MEAN, "image_std": STD}


def save(folder, config, processor=PROCESSOR, tensors=None):
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    save_file(tensors or {}, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("family", ["resnet", "mixer", "vit"])
def test_a_folder_gives_the_logits_of_a_plain_forward_pass(tmp_path, monkeypatch, family):
    monkeypatch.setitem(mixer.SIZES, "s", mixer.MixerSize(12, 2))
    # 32 / 0.85 = 37.6 and 73 * 37 / 50 = 54.02 round down, and the margin of 2.5 to even.
    pixels = np.asarray(PHOTO.resize((54, 37), BICUBIC))[2:34, 11:43]
    if family == "vit":
        pixels = np.asarray(PHOTO.resize((32, 32), Image.Resampling.BILINEAR))
    config, settings, forward = {
        "resnet": (TIMM, [5], numpy_networks.resnet18),
        "mixer": (TIMM | {"architecture": "mixer_s16_224"}, [5, 12, 2, 16], numpy_networks.mixer),
        "vit": (VIT, [VIT], numpy_networks.vit),
    }[family]
    tensors = numpy_networks.Tensors()
    want = forward(tensors, ((pixels / 255 - MEAN) / STD).transpose(2, 0, 1), *settings)

    got = load_pretrained(str(save(tmp_path, config, tensors=tensors)))

    assert (got.family, got.num_classes, got.image_size) == (family, 5, 32)
    np.testing.assert_array_equal(got.resize(PHOTO), pixels, strict=True)
    predict = jax.jit(lambda model, standardise, x: model(standardise(x)), static_argnums=1)
    with jax.numpy_rank_promotion("raise"):
        logits = predict(got.model, got.standardise, pixels[None])
    np.testing.assert_allclose(logits[0], want, atol=1e-5 * abs(want).max())
    assert vars(describe(tmp_path)).items() < vars(got).items()


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["RGB", "RGBA", "L", "P", "CMYK"]))
def test_a_plain_image_of_any_shape_and_mode_fills_the_square(width, height, mode):
    image = Image.new("RGB", (width, height), "white").convert(mode)
    want = np.full((16, 16, 3), 255, np.uint8)
    np.testing.assert_array_equal(Resize(16, 17, True, BICUBIC)(image), want, strict=True)


def test_sixteen_bits_are_not_clipped_silently():
    with pytest.raises(InputError, match="over 8 bits"):
        Resize(16, 17, True, BICUBIC)(Image.new("I;16", (20, 20), 3000))


def test_other_preprocessing_settings_are_followed(tmp_path):
    flat = describe(save(tmp_path, DATA | {"architecture": "resnet50", "crop_mode": "squash"}))
    want = np.asarray(PHOTO.resize((37, 37), BICUBIC))[2:34, 2:34]
    assert flat.num_classes == 1000
    np.testing.assert_array_equal(flat.resize(PHOTO), want)

    pixel = np.array([0, 51, 255], np.uint8)
    cases = [
        ({}, [-1, -0.6, 1]),
        ({"do_normalize": False}, [0, 0.2, 1]),
        ({"do_rescale": False}, [-1, 101, 509]),
    ]
    for processor, want in cases:
        standardise = describe(save(tmp_path, VIT, {"size": 32} | processor)).standardise
        np.testing.assert_allclose(standardise(pixel), want, atol=1e-6)


@pytest.mark.parametrize(
    ("config", "processor", "message"),
    [
        (TIMM | {"architecture": "resnet50d"}, {}, "architecture='resnet50d', which is not"),
        (TIMM | {"global_pool": "max"}, {}, "global_pool='max'"),
        (TIMM | {"model_args": {"act_layer": "silu"}}, {}, "act_layer"),
        (TIMM | {"model_args": {"img_size": 64}}, {}, "img_size=64"),
        (TIMM | {"num_classes": 0, "model_args": None}, {}, "0 outputs"),
        (TIMM | {"pretrained_cfg": DATA | {"crop_mode": "border"}}, {}, "crop_mode='border'"),
        (TIMM | {"pretrained_cfg": DATA | {"crop_pct": 1.15}}, {}, "crop_pct=1.15"),
        (TIMM | {"pretrained_cfg": DATA | {"input_size": [1, 32, 32]}}, {}, "input_size="),
        (TIMM | {"pretrained_cfg": DATA | {"mean": [0.5]}}, {}, "malformed"),
        (VIT | {"model_type": "deit"}, {}, "model_type='deit'"),
        (VIT | {"architectures": ["ViTModel"]}, {}, "ViTModel"),
        (VIT | {"hidden_act": "gelu_new"}, {}, "hidden_act='gelu_new'"),
        (VIT | {"patch_size": 7}, {}, "patch_size=7 with image_size=32"),
        (VIT, {"size": {"shortest_edge": 32}}, "shortest_edge"),
        (VIT, {"do_center_crop": True}, "do_center_crop=True"),
        (VIT, {"image_processor_type": "DeiTImageProcessor"}, "DeiTImageProcessor"),
        ({}, {}, "no 'model_type' in its config.json"),
        ([], {}, "config.json cannot be read as a JSON object"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused(tmp_path, config, processor, message):
    with pytest.raises(InputError, match=message):
        describe(save(tmp_path, config, PROCESSOR | processor))


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_a_missing_file_is_named(tmp_path, name):
    (save(tmp_path, VIT) / name).unlink()
    with pytest.raises(InputError, match=f"has no {name}"):
        describe(tmp_path)


def test_describing_a_name_fetches_its_configs_alone(tmp_path, monkeypatch):
    fetched = []

    def download(name, filename):
        fetched.append(f"{name}/{filename}")
        return str(save(tmp_path, VIT) / filename)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert describe("lab/vit").family == "vit"
    assert fetched == ["lab/vit/config.json", "lab/vit/preprocessor_config.json"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/vit", "neither cached nor to be had"),
        ("lab/v--it", "neither a folder nor a model"),
        ("resnet50", "Give a name like timm/resnet50.a1_in1k"),
        ("./no/folder", "neither a folder nor a model"),
        ("", "neither a folder nor a model"),
    ],
)
def test_offline_or_with_a_wrong_name_the_message_is_one_line(tmp_path, monkeypatch, name, message):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=rf"\A.*{message}.*\Z"):
        load_pretrained(name)


def test_a_broken_download_is_one_line(monkeypatch):
    def download(name, filename):
        raise RuntimeError("Connection\nreset")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=r"could not be downloaded \(Connection reset\)"):
        load_pretrained("lab/vit")
