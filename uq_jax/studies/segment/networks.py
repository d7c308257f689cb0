"""Training the networks of the segmentation study, and the ways in which each is run."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import jax
import optax
from flax import nnx
from jax.typing import ArrayLike

from uq_jax.data.scenes import STANDARDISE, SceneSet
from uq_jax.models.segmenters import build_segmenter, load_segformer
from uq_jax.segmentation.inference import Inference, predict_image
from uq_jax.segmentation.training import as_dataset, pixel_cross_entropy
from uq_jax.store.cache import digest
from uq_jax.store.paths import local_path
from uq_jax.studies.segment.config import Config
from uq_jax.studies.segment.models import SceneModel, SceneModels
from uq_jax.training import Trainer, Weights
from uq_jax.training.devices import compiler_options
from uq_jax.training.frameworks.flax_nnx import weights_of
from uq_jax.training.network import Network, random_weights
from uq_jax.training.runs import Run


class Networks:
    """Every network that `config` calls for. Making this checks them all, and trains none."""

    def __init__(self, config: Config, data: SceneSet, workdir: Path) -> None:
        self._config = config
        self._models = list(dict.fromkeys([config.model.name, *config.sweep.models]))
        self._crops = sorted({config.crop, *config.sweep.train_crops})
        kinds = [(name, config.crop) for name in self._models]
        kinds += [(config.model.name, crop) for crop in self._crops]
        self._trainers = {kind: _trainer(config, data, workdir, *kind) for kind in kinds}
        networks = {name: self._trainers[name, config.crop].network for name in self._models}
        self._forwards = {name: _forward(network) for name, network in networks.items()}
        self.parameters = {name: network.num_parameters for name, network in networks.items()}
        self.encoders = {name: self._check_encoder(name, data) for name in self._models}

    def train(self) -> SceneModels:
        """Trains what the work directory lacks."""
        config = self._config
        name, crop, usual = config.model.name, config.crop, config.inference
        runs = self._runs(name, crop, config.num_members)
        members = [self._model(name, name, run, usual) for run in runs]

        def trained(label: str, network: str, side: int) -> SceneModel:
            if (network, side) == (name, crop):
                return members[0]
            return self._model(label, network, self._runs(network, side, count=1)[0], usual)

        def seen(label: str, **changes: object) -> SceneModel:
            if (how := dataclasses.replace(usual, **changes)) == usual:
                return members[0]
            return self._model(f"{name}_{label}", name, runs[0], how)

        by_size = sorted(self._models, key=self.parameters.__getitem__)
        windows = sorted(
            {usual.window, *config.sweep.test_crops}, key=lambda side: (not side, side)
        )
        views = {"plain": ((1.0,), False), "flips": ((1.0,), True)}
        views |= {"scales": (config.sweep.scales, False), "both": (config.sweep.scales, True)}
        sweeps = {
            "capacity": {model: trained(model, model, crop) for model in by_size},
            "train_crop": {
                str(side): trained(f"{name}_crop{side}", name, side) for side in self._crops
            },
            "test_crop": {
                str(side or "whole"): seen(f"window{side}" if side else "whole", window=side)
                for side in windows
            },
            "views": {
                label: seen(label, scales=scales, flip=flip)
                for label, (scales, flip) in views.items()
                if config.sweep.scales
            },
        }
        return SceneModels(members, {factor: row for factor, row in sweeps.items() if len(row) > 1})

    def _encoder_file(self, name: str) -> Path | None:
        text = self._config.encoder_weights
        return local_path(text.replace("{model}", name)) if text else None

    def _check_encoder(self, name: str, data: SceneSet) -> str:
        """Returns a digest of the file, after a trial of loading it."""
        if (path := self._encoder_file(name)) is None:
            return "random"
        model = nnx.eval_shape(lambda: _maker(self._config, data, name)(nnx.Rngs(0)))
        load_segformer(model, path, encoder_only=True)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def _runs(self, name: str, crop: int, count: int) -> list[Run]:
        trainer = self._trainers[name, crop]
        plan = dataclasses.replace(trainer.ordinary_plan(), loss=pixel_cross_entropy)
        if (path := self._encoder_file(name)) is None:
            return trainer.train(plan, range(count))

        def start(index: int) -> Weights:
            key = trainer.key("head", index)
            model = trainer.network.build(random_weights(trainer.network, key), key)
            load_segformer(model, path, encoder_only=True)
            return weights_of(model)

        in_head = {key: not key.startswith("encoder.") for key in trainer.network.shapes.params}
        faster = optax.masked(optax.scale(self._config.head_rate), in_head)
        plan = dataclasses.replace(plan, optimizer=optax.chain(plan.optimizer, faster))
        return trainer.train(plan, range(count), start)

    def _model(self, label: str, model: str, run: Run, how: Inference) -> SceneModel:
        # The weights go to the device only if there is something left to predict.
        forward = functools.cache(
            lambda: functools.partial(self._forwards[model], jax.device_put(run.weights()))
        )
        return SceneModel(
            label,
            lambda _split, _index, scene: predict_image(forward(), scene.image, how),
            f"{digest(jax.tree.leaves(run.weights()))} {how}",
            {"parameters": self.parameters[model], "train_seconds": run.cost().seconds},
        )


def _maker(config: Config, data: SceneSet, name: str) -> Callable[[nnx.Rngs], nnx.Module]:
    model = dataclasses.replace(config.model, name=name)
    return functools.partial(build_segmenter, model, data.num_classes)


def _trainer(config: Config, data: SceneSet, workdir: Path, name: str, crop: int) -> Trainer:
    crops = as_dataset(data, crop, config.augment)
    shared = {"seed": config.seed, "devices": config.devices, "workdir": workdir}
    trainer = Trainer(_maker(config, data, name), crops, config.train, **shared)
    return trainer.named(f"{name}_crop{crop}")


def _forward(network: Network) -> Callable[[Weights, ArrayLike], jax.Array]:
    def forward(weights: Weights, images: jax.Array) -> jax.Array:
        return network.logits(weights, STANDARDISE(images), jax.random.key(0))

    return jax.jit(forward, compiler_options=compiler_options())
