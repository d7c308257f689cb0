"""Our pretrained networks beside timm's and transformers', from the image file to the logits.

python -m benchmarks.pretrained_agreement [MODEL ...] [--photos FILE ...]

A model is a name on the hub, or `random:ARCHITECTURE`, which the source library builds, gives
random weights and saves to a folder. scikit-learn's two photographs are always used, one of them
also upright and in grey. The exit status is 1 if an input differs, or a logit by over 1e-3.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from flax import nnx
from PIL import Image
from sklearn.datasets import load_sample_images

from uq_jax.models import load_pretrained

MODELS = ("timm/resnet50.a1_in1k", "google/vit-base-patch16-224", "random:mixer_b16_224")
LOGIT_TOLERANCE = 1e-3
INPUT_TOLERANCE = 1e-5  # One grey level is at least 0.007.

Transform = Callable[[Image.Image], torch.Tensor]


def peer(name: str, family: str) -> tuple[Callable[[torch.Tensor], Any], dict[str, Transform]]:
    """The source's network and its ways to preprocess. We follow the first."""
    if family != "vit":
        where = "local-dir" if Path(name).is_dir() else "hf-hub"
        model = timm.create_model(f"{where}:{name}", pretrained=True).eval()
        return model, {
            "timm": timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        }

    def transform(backend: str) -> Transform:
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend=backend)
        return lambda image: processor(image, return_tensors="pt").pixel_values[0]

    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    return lambda inputs: model(inputs).logits, {b: transform(b) for b in ("pil", "torchvision")}


def save_random(architecture: str, folder: str) -> None:
    torch.manual_seed(0)
    if architecture == "vit":
        config = transformers.ViTConfig(
            hidden_size=96, num_hidden_layers=3, num_attention_heads=3, image_size=96, num_labels=7
        )
        model = transformers.ViTForImageClassification(config)
    else:
        model = timm.create_model(architecture)
    # Biases, and some whole layers, start at 0, where a mistake would not show.
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor += torch.randn_like(tensor) * (0.1 if tensor.ndim == 1 else 0.01)
    if architecture == "vit":
        model.save_pretrained(folder)
        transformers.ViTImageProcessor(size=96, resample=3).save_pretrained(folder)
    else:
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)


def agrees(label: str, name: str, photos: list[Image.Image]) -> bool:
    ours = load_pretrained(name)
    inputs = ours.standardise(np.stack([ours.resize(photo) for photo in photos]))
    logits = np.asarray(nnx.jit(lambda model, inputs: model(inputs))(ours.model, inputs))
    model, transforms = peer(name, ours.family)
    gaps = []
    for how, transform in transforms.items():
        their_inputs = torch.stack([transform(photo.convert("RGB")) for photo in photos])
        their_logits = model(their_inputs).numpy()
        input_gap = np.abs(np.asarray(inputs) - their_inputs.permute(0, 2, 3, 1).numpy()).max()
        gaps.append((input_gap, np.abs(logits - their_logits).max()))
        print(
            f"{label} ({how}), {len(photos)} photographs: inputs differ by {input_gap:.1e}, "
            f"logits by {gaps[-1][1]:.1e}; the largest logit is {np.abs(their_logits).max():.1f}",
            flush=True,
        )
    return gaps[0][0] <= INPUT_TOLERANCE and gaps[0][1] <= LOGIT_TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--photos", nargs="*", default=[])
    arguments = parser.parse_args()
    photos = [Image.open(path) for path in (*load_sample_images().filenames, *arguments.photos)]
    photos += [photos[0].transpose(Image.Transpose.ROTATE_90), photos[0].convert("L")]
    torch.set_grad_enabled(False)
    print(f"timm {timm.__version__}, transformers {transformers.__version__}")
    verdicts = []
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            if is_random := name.startswith("random:"):
                save_random(name.removeprefix("random:"), folder)
            verdicts.append(agrees(name, folder if is_random else name, photos))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
