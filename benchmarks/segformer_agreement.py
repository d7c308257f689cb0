"""Our SegFormers beside transformers', with random weights that transformers saves.

python -m benchmarks.segformer_agreement [b0 b1 ...]

The exit status is 1 if a parameter count differs, or a logit by over 1e-3.
"""

import sys
import tempfile

import numpy as np
import torch
import transformers
from flax import nnx

from uq_jax.models import SegmenterConfig, build_segmenter, load_segformer
from uq_jax.models.segformer import SIZES

CLASSES = 150


def agrees(variant: str) -> bool:
    size = SIZES[variant]
    config = transformers.SegformerConfig(
        hidden_sizes=list(size.widths),
        depths=list(size.depths),
        decoder_hidden_size=size.decoder,
        num_labels=CLASSES,
    )
    theirs = transformers.SegformerForSemanticSegmentation(config).eval()
    # Biases start at 0, where a mistake would not show.
    for tensor in theirs.state_dict().values():
        if tensor.is_floating_point():
            tensor += torch.randn_like(tensor) * (0.1 if tensor.ndim == 1 else 0.02)
    name = SegmenterConfig(f"segformer_{variant}")
    ours = nnx.eval_shape(lambda: build_segmenter(name, CLASSES, nnx.Rngs(0)))
    with tempfile.TemporaryDirectory() as folder:
        theirs.save_pretrained(folder)
        load_segformer(ours, f"{folder}/model.safetensors")
    ours.eval()

    images = np.random.default_rng(0).standard_normal((2, 90, 130, 3), np.float32)
    want = theirs(torch.from_numpy(images).permute(0, 3, 1, 2)).logits.permute(0, 2, 3, 1).numpy()
    gap = np.abs(np.asarray(ours(images)) - want).max()
    count = sum(param.size for _, param in nnx.to_flat_state(nnx.state(ours, nnx.Param)))
    print(
        f"{variant}: {count:,} parameters against {theirs.num_parameters():,}; logits differ by "
        f"{gap:.1e}, and the largest is {np.abs(want).max():.1f}"
    )
    return count == theirs.num_parameters() and gap <= 1e-3


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(f"transformers {transformers.__version__}")
    verdicts = [agrees(variant) for variant in sys.argv[1:] or ("b0", "b2")]
    sys.exit(not all(verdicts))
