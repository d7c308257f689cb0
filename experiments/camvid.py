"""Which calibrator repairs an overconfident network on CamVid, in daylight and at dusk?

python -m experiments.camvid_frames SOURCE frames
python -m experiments.camvid usual --workdir=runs/camvid --data=frames/camvid
python -m experiments.camvid spread --workdir=runs/camvid_spread --data=frames/camvid_spread

The network fits its 16 frames, and twice the epochs do not improve its CLL on `val`. All settings
were chosen without the frames of `test` and `dusk`.

Run in full: yes, in about 13 minutes of CPU time. `experiments/segmentation.md` has the result.
"""

import dataclasses

from experiments.camvid_frames import SIDE
from experiments.launcher import launch
from uq_jax.models import SegmenterConfig
from uq_jax.studies import segment

CLASSES = (
    *("Sky", "Building", "Pole", "Road", "Pavement", "Tree"),
    *("SignSymbol", "Fence", "Car", "Pedestrian", "Bicyclist"),
)


def config() -> segment.Config:
    settings = segment.Config(
        data=segment.SceneConfig(class_names=CLASSES),
        model=SegmenterConfig("unet16"),
        crop=SIDE,
        augment=segment.Augmentation(min_scale=1, max_scale=1, flip=False, jitter=0),
        # Each scored split is one drive, so the unit is a stretch of 1,000 video frames, or 33 s.
        groups=r".*(?=\d{3}$)",
        sweep=segment.Sweep(models=("unet4", "unet8"), train_crops=(64,), test_crops=(64,)),
    )
    settings.train.epochs, settings.train.batch_size = 200, 4
    settings.calibrators += ("vector_shrunk", "dirichlet_shrunk", "local_temperature_shrunk")
    return settings


def spread() -> segment.Config:
    """The main network alone, to be calibrated on frames from all over the training drives."""
    return dataclasses.replace(config(), num_members=1, sweep=segment.Sweep((), (), (), ()))


if __name__ == "__main__":
    launch({"usual": config(), "spread": spread()}, "segment")
