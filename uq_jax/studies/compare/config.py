"""The settings of a comparison. By default members train until they fit their training set."""

import dataclasses
from dataclasses import field
from typing import Any

from uq_jax.data import DataConfig, Dataset
from uq_jax.errors import require_counts
from uq_jax.methods import FGE, Catalogue, Method, Snapshots
from uq_jax.methods.networks import pretrained_of
from uq_jax.models import ModelConfig
from uq_jax.settings import StudySettings, default_fields, with_defaults
from uq_jax.store.member_logits import REFERENCE
from uq_jax.studies.options import Options
from uq_jax.studies.preparation import sample_defaults, uses_sample
from uq_jax.training import DeviceConfig, Recipe
from uq_jax.training.fine_tuning import fine_tuning_recipe
from uq_jax.training.network import MakeModel

# Ashukha et al. (2020) have cycles of this length, for networks that train for 300 epochs.
_LONGEST_CYCLE = 40
_FINE_TUNING_SGD_RATE = 0.01


@dataclasses.dataclass
class Config(StudySettings):
    """What to compare.

    The defaults were chosen on validation data by `experiments/fashion_mnist_tuning.py`. A field
    that you do not set takes the value that the work directory has stored, if there is one.

    Attributes:
        data: The data set and its augmentation. By default 1,024 images of the embedded sample are
            trained on, and the whole training split of any other data.
        model: The network.
        train: How each member of the deep ensemble is trained. On other data the default batch
            size is 128. With other data, another network or another optimiser, the default
            learning rate is 0.1. A pretrained network has 5 epochs of Adam at a low rate.
        methods: Names of built-in methods, and your own `Method` objects. The deep ensemble is
            the yardstick, so it is trained whether it is listed or not. With a pretrained network
            the defaults are `heads`, `lora` and `laplace`.
        method: The settings of each built-in method. By default a cycle of snapshots is a third of
            the recipe's epochs, and at most 40.
        num_members: The largest size of each ensemble.
        repeats: Independent runs of each method, unless its members are independent runs already.
            A method that starts from the deep ensemble has at most one for each of its members.
        repeat_chains: Whether chains that start from nothing, as snapshots and cSGLD do, are
            repeated too.
        tta: Whether to score each method, and a single network, with test-time augmentation too.
        tta_draws: How many augmentations of each example a member then averages over.
        seed: The same seed gives the same results.
        devices: How the work is spread over devices and hosts.
        report: How predictions are scored and shown.
    """

    data: DataConfig = field(default_factory=lambda: DataConfig(train_split="train[:1024]"))
    model: ModelConfig = field(default_factory=ModelConfig)
    train: Recipe = field(
        default_factory=lambda: Recipe(epochs=60, batch_size=64, learning_rate=0.3)
    )
    methods: tuple[str | Method, ...] = (REFERENCE, "snapshots", "fge", "mc_dropout")
    method: Catalogue = field(
        default_factory=lambda: Catalogue(
            snapshots=Snapshots(cycle_epochs=20), fge=FGE(cycle_epochs=4)
        )
    )
    num_members: int = 8
    repeats: int = 3
    repeat_chains: bool = True
    tta: bool = True
    tta_draws: int = 1
    seed: int = 0
    devices: DeviceConfig = field(default_factory=DeviceConfig)
    report: Options = field(default_factory=Options)

    def check(self) -> None:
        """Refuses a setting that cannot be used."""
        require_counts(num_members=self.num_members, repeats=self.repeats, tta_draws=self.tta_draws)
        self.report.check()
        self.train.check()


def suitable_defaults(
    config: Config, data: Dataset | None, make_model: MakeModel | None
) -> dict[str, Any]:
    """The defaults that take the place of those that were tuned for the embedded sample."""
    recipe, defaults = config.train, dict[str, Any](sample_defaults(config.data, data))
    is_sample = uses_sample(config.data, data)
    if not is_sample:
        defaults["train.batch_size"] = Recipe.batch_size
    is_usual_network = make_model is None and config.model == ModelConfig()
    is_usual_optimizer = recipe.optimizer == "sgd" and isinstance(recipe.schedule, str)
    if not (is_sample and is_usual_network and is_usual_optimizer):
        defaults["train.learning_rate"] = Recipe.learning_rate
    if pretrained := pretrained_of(config.model, make_model):
        defaults["methods"] = (REFERENCE, "heads", "lora", "laplace")
        tuning = vars(fine_tuning_recipe(pretrained.family))
        if recipe.optimizer == "sgd" and "optimizer" not in default_fields(recipe):
            tuning["learning_rate"] = _FINE_TUNING_SGD_RATE
        defaults |= {f"train.{name}": value for name, value in tuning.items()}
        recipe = with_defaults(recipe, tuning)
    require_counts("train.", epochs=recipe.epochs)
    defaults["method.snapshots.cycle_epochs"] = min(max(recipe.epochs // 3, 1), _LONGEST_CYCLE)
    if recipe.epochs < 30:
        defaults["method.fge.cycle_epochs"] = FGE.cycle_epochs
    return defaults
