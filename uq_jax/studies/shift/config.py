"""The settings of the shift study."""

import dataclasses
from dataclasses import field

from uq_jax.data import CORRUPTIONS, DataConfig, Dataset
from uq_jax.errors import InputError, require_counts
from uq_jax.evaluation.catalogue import find_metrics
from uq_jax.evaluation.metric import Metric
from uq_jax.methods.finished import data_settings
from uq_jax.metrics.binning import check_num_bins
from uq_jax.metrics.inputs import check_choice
from uq_jax.settings import StudySettings
from uq_jax.studies.preparation import sample_defaults, uses_sample
from uq_jax.studies.shift.ensembles import EnsembleConfig
from uq_jax.studies.shift.networks import Candidate, Sweep
from uq_jax.training import DeviceConfig, Recipe

SEVERITIES = (1, 2, 3, 4, 5)


def _adam() -> Recipe:
    # One recipe that all four families learn by. Plain SGD leaves a small transformer far behind.
    return Recipe(
        epochs=40,
        batch_size=64,
        learning_rate=3e-3,
        schedule="cosine",
        warmup_epochs=1.0,
        optimizer="adam",
        weight_decay=1e-4,
    )


@dataclasses.dataclass
class Config(StudySettings):
    """Which models meet which images.

    By default every network fits its training set; `experiments/regime.py` chose the recipe on
    validation data. A field that you do not set takes the value that the work directory has stored.

    Attributes:
        data: The data set. By default 1,024 images of the embedded sample are trained on without
            augmentation, and the whole training split of any other data with it.
            With `ensembles.workdir`,
            the default is that run's data.
        networks: The networks to train: `NAME`, `NAME@WIDTH`, or your own `Candidate`.
        train: How they are trained, unless a `Candidate` has its own recipe.
        num_seeds: How often each is trained. Its scores are the mean over these runs.
        sweep: More networks, each of which differs from one network in one way.
        pretrained: ImageNet networks, by their names on the Hugging Face hub or their folders.
        ensembles: Those of a finished `compare` run.
        corruptions: Their names, or `all`.
        severities: From 1 to 5. The clean images, severity 0, are always scored.
        published: Read the corrupted images from `cifar10_corrupted`, `imagenet2012_corrupted`
            or `folder:PATH`, in place of making them.
        ood: Other data sets, to be told from this one: `digits`, `folder:PATH` or a data name.
        held_out_classes: Classes that no network learns, to be told from the rest likewise.
        calibration_share: The share of the clean test set that temperatures are fitted on.
        metrics: More scores for the tables: names from `uq.METRICS`, or your own.
        num_bins: The number of bins of ECE. Minderer et al. (2021) have 100, of equal mass.
        binning: For ECE: "mass" for equal counts, or "width" for equal intervals.
        pair: The two models whose costs of selective prediction are compared. By default they are
            the most accurate one and the best calibrated other one.
        seed: The same seed gives the same results.
        devices: How the work is spread over devices and hosts.
    """

    data: DataConfig = field(
        default_factory=lambda: DataConfig(train_split="train[:1024]", padding=0, flip=False)
    )
    networks: tuple[str | Candidate, ...] = ("lenet", "resnet8@0.5", "vit_xxs7", "mixer_xxs7")
    train: Recipe = field(default_factory=_adam)
    num_seeds: int = 3
    sweep: Sweep = field(default_factory=Sweep)
    pretrained: tuple[str, ...] = ()
    ensembles: EnsembleConfig = field(default_factory=EnsembleConfig)
    corruptions: tuple[str, ...] = (
        "gaussian_noise",
        "motion_blur",
        "fog",
        "contrast",
        "pixelate",
    )
    severities: tuple[int, ...] = SEVERITIES
    published: str = ""
    ood: tuple[str, ...] = ("digits",)
    held_out_classes: tuple[int, ...] = ()
    calibration_share: float = 0.2
    metrics: tuple[str | Metric, ...] = field(default=(), metadata={"alias": "metrics"})
    num_bins: int = 15
    binning: str = "width"
    pair: tuple[str, ...] = ()
    seed: int = 0
    devices: DeviceConfig = field(default_factory=DeviceConfig)

    def check(self) -> None:
        """Refuses a setting that cannot be used."""
        for name in ("networks", "pretrained", "corruptions", "ood", "pair"):
            if isinstance(value := getattr(self, name), str):
                raise InputError(f"{name} must be a tuple of names: write ({value!r},).")
        require_counts(num_seeds=self.num_seeds)
        find_metrics(self.metrics)
        check_num_bins(self.num_bins)
        check_choice("binning", self.binning, ("width", "mass"))
        for name in self.corruptions:
            check_choice("A corruption", name, ("all", *CORRUPTIONS))
        if not self.severities or not set(self.severities) <= set(SEVERITIES):
            raise InputError(f"severities={self.severities} cannot be used. Choose from 1 to 5.")
        if not 0 < self.calibration_share < 1:
            raise InputError(
                f"calibration_share={self.calibration_share} is no share. Use one like 0.2."
            )

    def chosen_corruptions(self) -> tuple[str, ...]:
        """Each once, in the published order."""
        return tuple(name for name in CORRUPTIONS if {name, "all"} & set(self.corruptions))


def suitable_defaults(config: Config, data: Dataset | None) -> dict[str, object]:
    """The defaults that take the place of those for the embedded sample."""
    defaults = dict[str, object](sample_defaults(config.data, data))
    if not uses_sample(config.data, data):
        defaults |= {"data.padding": DataConfig.padding, "data.flip": DataConfig.flip}
    if config.ensembles.workdir:
        defaults |= data_settings(config.ensembles.path, "ensembles.workdir", ("compare",))
    return defaults
