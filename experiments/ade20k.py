"""The ADE20K study of Wang et al. (2023), arXiv:2212.12053: SegFormer-B5 and its calibrators.

python -m experiments.ade20k --workdir=runs/ade20k --data=FOLDER \
    --config.encoder_weights='weights/{model}.safetensors'

FOLDER holds ADEChallengeData2016's images and annotations as `SPLIT/images` and `SPLIT/masks`.
`train` is its training set. Share its 2,000 validation images between `val` and `test`, since the
calibrators must not be scored on what they are fitted on. `weights/segformer_b5.safetensors` is
the ImageNet encoder `nvidia/mit-b5` as transformers saves it, and likewise for B0 and B2.

The training is that of Xie et al. (2021), except that colour changes only in brightness and
contrast, and a crop is not drawn again where one class fills it.

Run in full: no. Tests check its shapes and run a tiny variant.
"""

from experiments.launcher import launch
from uq_jax.models import SegmenterConfig
from uq_jax.segmentation import Inference
from uq_jax.studies import segment
from uq_jax.training import Recipe

_STEPS_PER_EPOCH = 20_210 // 16


def config() -> segment.Config:
    return segment.Config(
        data=segment.SceneConfig(class_values=tuple(range(1, 151)), void=(0,)),
        model=SegmenterConfig("segformer_b5"),
        encoder_weights="weights/{model}.safetensors",
        train=Recipe(
            epochs=round(160_000 / _STEPS_PER_EPOCH),
            batch_size=16,
            learning_rate=6e-5,
            schedule="ramp",
            warmup_epochs=1500 / _STEPS_PER_EPOCH,
            optimizer="adamw",
            weight_decay=0.01,
        ),
        crop=640,
        augment=segment.Augmentation(short_side=640, min_scale=0.5, max_scale=2.0),
        inference=Inference(short_side=640),
        sweep=segment.Sweep(
            models=("segformer_b0", "segformer_b2"),
            train_crops=(512,),
            test_crops=(416, 512, 640),
            scales=(0.75, 0.875, 1.0, 1.125, 1.25),
        ),
        num_bins=10,
    )


if __name__ == "__main__":
    launch(config(), "segment")
