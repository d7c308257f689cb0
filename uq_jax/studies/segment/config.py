"""The settings of the segmentation study."""

import dataclasses
import math
import re
from dataclasses import field

from uq_jax.data.crops import Augmentation
from uq_jax.data.scenes import SceneConfig
from uq_jax.errors import InputError, require_counts
from uq_jax.evaluation.metric import Metric
from uq_jax.metrics.binning import check_num_bins
from uq_jax.models.segmenters import SegmenterConfig
from uq_jax.segmentation.inference import Inference
from uq_jax.segmentation.saved import SavedConfig
from uq_jax.settings import Settings, StudySettings
from uq_jax.studies.segment.calibrators import CALIBRATORS, USUAL_CALIBRATORS
from uq_jax.training import DeviceConfig, Recipe


@dataclasses.dataclass
class Sweep(Settings):
    """What is varied, one thing at a time, from the main network. An empty field varies nothing.

    Attributes:
        models: Networks of other capacities.
        train_crops: Other sides of the training crop, for as many steps.
        test_crops: Sides of a sliding window at test. 0 is the whole image.
        scales: For multi-scale testing, which is scored with and without flips.
    """

    models: tuple[str, ...] = ("unet4", "unet8")
    train_crops: tuple[int, ...] = (48,)
    test_crops: tuple[int, ...] = (32, 48)
    scales: tuple[float, ...] = (0.75, 1.0, 1.25)


@dataclasses.dataclass
class Config(StudySettings):
    """Which network is calibrated, and what it is set beside.

    A field that you do not set takes the value that the work directory has stored, if there is one.

    Attributes:
        data: The scenes.
        model: The main network.
        encoder_weights: A safetensors file that each SegFormer's encoder starts from. `{model}`
            in it stands for the network's name.
        head_rate: Multiplies the learning rate of what the file does not cover.
        train: How each network is trained. An epoch is one crop of each scene.
        crop: The side of a training crop.
        augment: What is done to a scene before it is cropped. By default the synthetic scenes are
            left as they are, so that the network fits them, and your own are augmented.
        inference: How the main network sees an image.
        num_members: Of the deep ensemble, whose first member is the main network. 1 means none.
        sweep: Capacity, crop sizes and scales.
        calibrators: Which to fit on the validation images.
        saved: How to read logits that were saved elsewhere.
        metrics: More scores for the tables. Each must be a mean over pixels: `overconfidence`,
            `predictive_entropy`, `confidence_nll`, `confidence_brier`, or your own `uq.Metric`.
        num_bins: The number of bins of ECE.
        boundary_radius: A boundary pixel has another class within this many rows and columns.
        seed: The same seed gives the same results.
        devices: How training is spread over devices and hosts.
        groups: A regular expression. Images whose names give the same match, such as a drive's
            frames with `^[^_]+`, are resampled as one. Empty takes images as independent.
    """

    data: SceneConfig = field(default_factory=SceneConfig)
    model: SegmenterConfig = field(default_factory=SegmenterConfig)
    encoder_weights: str = ""
    head_rate: float = 10.0
    train: Recipe = field(
        default_factory=lambda: Recipe(
            epochs=80,
            batch_size=4,
            learning_rate=0.01,
            schedule="ramp",
            warmup_epochs=2.0,
            optimizer="adamw",
            weight_decay=0.05,
        )
    )
    crop: int = 64
    augment: Augmentation = field(
        default_factory=lambda: Augmentation(min_scale=1.0, max_scale=1.0, flip=False, jitter=0.0)
    )
    inference: Inference = field(default_factory=Inference)
    num_members: int = 3
    sweep: Sweep = field(default_factory=Sweep)
    calibrators: tuple[str, ...] = tuple(USUAL_CALIBRATORS)
    saved: SavedConfig = field(default_factory=SavedConfig)
    metrics: tuple[str | Metric, ...] = field(default=(), metadata={"alias": "metrics"})
    num_bins: int = 15
    boundary_radius: int = 2
    seed: int = 0
    devices: DeviceConfig = field(default_factory=DeviceConfig)
    groups: str = field(default="", metadata={"alias": "groups"})

    def check(self) -> None:
        """Refuses a setting that cannot be used."""
        for section in (self.data, self.train, self.augment, self.inference):
            section.check()
        check_num_bins(self.num_bins)
        require_counts(
            crop=self.crop, num_members=self.num_members, boundary_radius=self.boundary_radius
        )
        require_counts("sweep.", train_crops=min(self.sweep.train_crops, default=1))
        if min((self.seed, *self.sweep.test_crops)) < 0:
            raise InputError("seed and sweep.test_crops cannot be negative. Give 0 or more.")
        if not all(0 < value < math.inf for value in (self.head_rate, *self.sweep.scales)):
            raise InputError("head_rate and sweep.scales take numbers above 0.")
        try:
            re.compile(self.groups)
        except re.error as error:
            raise InputError(f"groups={self.groups} is no regular expression: {error}.") from None
        if unknown := [name for name in self.calibrators if name not in CALIBRATORS]:
            raise InputError(
                f"calibrators has {unknown[0]!r}, which is unknown. "
                f"Choose from {', '.join(CALIBRATORS)}."
            )


def suitable_defaults(config: Config) -> dict[str, object]:
    """The defaults that take the place of those for the synthetic scenes."""
    usual = dataclasses.asdict(Augmentation()) if config.data.folder else {}
    return {f"augment.{name}": value for name, value in usual.items()}
