"""The ImageNet study of Ashukha et al. (2020): 50 members of each method, on ResNet-50.

python -m experiments.imagenet --workdir=runs/imagenet --dry_run

It trains for about 9,000 epochs, so it is work for a cluster. TFDS needs the extra
`uq_jax[tensorflow]` and ImageNet's own archives, and the first run says where they go. The
official validation set is the test set.

The settings are those of the authors' scripts, except in these ways:

- 1% of the training set is held out, for tuning Laplace's scale.
- The rate follows the linear schedule of their CIFAR runs, where theirs falls in steps.
- Random crops come from each image's central square.

Run in full: no. Tests check its shapes and run a tiny variant.
"""

from experiments.launcher import launch
from uq_jax.data import DataConfig
from uq_jax.methods import Catalogue
from uq_jax.methods.fge import FGE
from uq_jax.methods.snapshots import Snapshots
from uq_jax.methods.variational import Variational
from uq_jax.models import ModelConfig
from uq_jax.studies import compare
from uq_jax.training import Recipe


def config() -> compare.Config:
    return compare.Config(
        data=DataConfig(
            "imagenet2012", test_split="validation", validation_share=0.01, image_size=224
        ),
        model=ModelConfig("resnet50"),
        train=Recipe(epochs=130, batch_size=256, learning_rate=0.1, weight_decay=1e-4),
        methods=("deep_ensemble", "snapshots", "fge", "vi", "laplace"),
        method=Catalogue(
            snapshots=Snapshots(cycle_epochs=45, learning_rate=0.1),
            fge=FGE(cycle_epochs=2, learning_rate=1e-3, min_learning_rate=1e-5),
            vi=Variational(
                epochs=45,
                kl_weight=1e-3,
                initial_log_sigma=-6.0,
                learning_rate=0.01,
                sigma_learning_rate=1e-3,
            ),
        ),
        num_members=50,
        repeats=1,
    )


if __name__ == "__main__":
    launch(config())
