"""The study of Minderer et al. (2021), arXiv:2106.07998: pretrained networks on ImageNet-C.

python -m experiments.shift_imagenet --workdir=runs/shift_imagenet

Nothing is trained. The weights come from the Hugging Face hub. TFDS must have prepared
`imagenet2012` and the 75 sets of `imagenet2012_corrupted`, and the first run says how. The stored
logits take 12 GB for each network.

The protocol is theirs: 20% of the validation set for the temperature, and ECE in 100 bins of equal
mass. The networks are two sizes of three of their families, with public weights, and not their
checkpoints. timm's ResNets were trained with binary cross-entropy and mixup, which changes their
calibration.

Run in full: no. Tests run a tiny variant. Of these weights, only ResNet-50's and ViT-B's have been
loaded.
"""

from experiments.launcher import launch
from uq_jax.data import DataConfig
from uq_jax.studies import shift


def config() -> shift.Config:
    return shift.Config(
        data=DataConfig("imagenet2012", test_split="validation"),
        networks=(),
        pretrained=(
            *("timm/resnet50.a1_in1k", "timm/resnet152.a1_in1k"),
            *("google/vit-base-patch16-224", "google/vit-large-patch16-224"),
            "timm/mixer_b16_224.goog_in21k_ft_in1k",
            "timm/mixer_l16_224.goog_in21k_ft_in1k",
        ),
        corruptions=("all",),
        published="imagenet2012_corrupted",
        ood=(),
        num_bins=100,
        binning="mass",
    )


if __name__ == "__main__":
    launch(config(), "shift")
